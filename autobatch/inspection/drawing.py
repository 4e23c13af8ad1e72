"""Draw a program's control-flow graph. Graphviz, which pygraphviz bundles, lays it out."""

import html
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from autobatch.instructions import Apply, Block, Branch, Call, Function, Program
from autobatch.instructions.printer import Printer
from autobatch.instructions.traversal import jumps, nodes

_MOST_LINES, _MOST_CHARACTERS = 16, 72
_FONT = {"fontname": "Courier", "fontsize": 10}
_SOURCE_COLOUR = "#1f6fb2"


@dataclass(frozen=True, repr=False)
class Drawing:
    """A picture, which a notebook shows. `svg` is its text."""

    svg: str

    def _repr_svg_(self) -> str:
        return self.svg


def draw(program: Program) -> Drawing:
    """A frame for each function, and a box for each block. Calls are dashed."""
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, nodesep=0.3, ranksep=0.3, **_FONT)
    graph.node_attr.update(shape="box", style="rounded,filled", fillcolor="white", **_FONT)
    graph.edge_attr.update(arrowsize=0.7, **_FONT)
    blocks = [block for function in program.functions.values() for block in function.blocks]
    number = {block.label: at for at, block in enumerate(blocks)}
    for at, function in enumerate(program.functions.values()):
        frame = graph.add_subgraph(
            name=f"cluster{at}", label=f"<{html.escape(function.name)}>", labeljust="l"
        )
        frame.graph_attr.update(style="filled", color="#f0f0f0")
        printer = Printer(block.label for block in function.blocks)
        for block in function.blocks:
            frame.add_node(number[block.label], label=_label(printer, function, block))
    for block in blocks:
        for target, style in _edges(program, block):
            graph.add_edge(number[block.label], number[target], **style)
    document = graph.draw(format="svg", prog="dot").decode()
    return Drawing(document[document.index("<svg") :])


def _edges(program: Program, block: Block) -> Iterator[tuple[Any, dict[str, str]]]:
    sides = (" true", " false") if isinstance(block.terminator, Branch) else ("",)
    for jump, side in zip(jumps(block.terminator), sides, strict=False):
        yield jump.target, {"label": side}
    for callee in dict.fromkeys(x.callee for x in block.body if isinstance(x, Call)):
        yield program.functions[callee].blocks[0].label, {"style": "dashed", "color": "#999999"}


def _label(printer: Printer, function: Function, block: Block) -> str:
    """The block's instructions, each run of them under the line of source that it came from."""
    lines, source = [f"<b>{_escaped(printer.heading(function, block))}</b>"], ""
    for node in () if function.foreign else nodes(block):
        if isinstance(node, Apply | Call):
            text = linecache.getline(node.location.file, node.location.line).strip()
            if text and text != source:
                lines.append(f'<font color="{_SOURCE_COLOUR}">{_escaped(f"# {text}")}</font>')
            source = text
        lines.append(_escaped(printer.node(node)))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 2 : -1] = [f"... {len(lines) - _MOST_LINES + 1} more lines"]
    return "<" + "".join(f'{line}<br align="left"/>' for line in lines) + ">"


def _escaped(text: str) -> str:
    """Graphviz gives a meaning to backslashes, as in \\N, besides HTML's characters."""
    shortened = text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."
    return html.escape(shortened).replace("\\", "\\\\")
