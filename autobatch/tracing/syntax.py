"""Facts about a function's variables that its syntax alone settles."""

import functools
from collections import defaultdict

import gast

from autobatch.tracing.source import Node

_REPEATING = (gast.For, gast.While, gast.FunctionDef, gast.Lambda)
_COMPREHENSIONS = (gast.ListComp, gast.DictComp, gast.GeneratorExp)


def compared_with_none(node: Node) -> str | None:
    """The `x` of `x is None` or `x is not None`."""
    match node:
        case gast.Compare(
            left=gast.Name(id=name),
            ops=[gast.Is() | gast.IsNot()],
            comparators=[gast.Constant(value=None)],
        ):
            return str(name)
    return None


@functools.lru_cache(maxsize=1024)
def nullable_names(definition: Node) -> frozenset[str]:
    return frozenset(filter(None, map(compared_with_none, gast.walk(definition))))


@functools.lru_cache(maxsize=1024)
def names_read_once(definition: Node) -> frozenset[str]:
    """Those that are assigned in one place and read in one, with no loop around just one."""
    places: dict[str, list[Node]] = defaultdict(list)
    waiting = [(definition, None)]
    while waiting:
        node, around = waiting.pop()
        if isinstance(node, gast.Name):
            places[node.id].append(around)
        # What a loop runs over is evaluated once.
        first = node.generators[0] if isinstance(node, _COMPREHENSIONS) else node
        once = getattr(first, "iter", None)
        inside = node if isinstance(node, (*_REPEATING, *_COMPREHENSIONS)) else around
        for child in gast.iter_child_nodes(node):
            parts = gast.iter_child_nodes(child) if child is first else [child]
            waiting += [(x, around if x is once else inside) for x in parts]
    return frozenset(name for name, at in places.items() if len(at) == 2 and at[0] is at[1])


def is_computed(definition: Node, name: str) -> bool:
    """Whether the variable is assigned nothing but constants and the results of operators."""
    computed, bound = set(), set()
    for node in gast.walk(definition):
        match node:
            case gast.AugAssign():
                computed.add(node.target)
            case gast.Assign(value=gast.BinOp() | gast.UnaryOp() | gast.Constant()):
                computed.update(node.targets)
            case gast.Name(ctx=gast.Store() | gast.Param()) if node.id == name:
                bound.add(node)
    return bound <= computed
