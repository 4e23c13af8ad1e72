"""Put the work on arrays in a few forms that need only sizes, and not shapes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autobatch.instructions import Apply, Block, Builder, Operand, Program, Shared
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import applies, rename_block, writes
from autobatch.primops import Term, core
from autobatch.primops.families import ELEMENTWISE


def regularise(program: Program) -> Program:
    functions = (
        replace(f, blocks=tuple(map(_regular, f.blocks))) for f in program.functions.values()
    )
    return with_functions(program, functions)


def flattened(blocks: Sequence[Block], is_on_arrays: Callable[[Apply], bool]) -> list[Block]:
    """Regular blocks in which a reshaped array is the array itself.

    Where `is_on_arrays` holds, a `take` gets the count and the width of rows as its attributes, a
    `reduce` its primop and the length that it runs along, and a `contract` the sizes of
    `bmk,bnk->bmn`, or `None` for a vector times a shared matrix.
    """
    same: dict[Operand, Operand] = {}
    for x in applies(blocks):
        if x.op is core.reshape and bool(x.result.type.shape) == bool(x.args[0].type.shape):
            same[x.result] = same.get(x.args[0], x.args[0])

    def flat(block: Block) -> Block:
        kept = (x for x in block.body if same.keys().isdisjoint(writes(x)))
        body = tuple(_sized(x) if isinstance(x, Apply) and is_on_arrays(x) else x for x in kept)
        return rename_block(replace(block, body=body), same)

    return [flat(block) for block in blocks]


def _picked(x: Term, change: Any) -> Term:
    base = np.arange(math.prod(x.shape)).reshape(x.shape)
    places = change(base)
    if places.size == base.size and np.array_equal(places.ravel(), base.ravel()):
        return x.apply(core.reshape, attrs=(places.shape,))
    return x.apply(core.take, Term.of(x.emitter, np.ascontiguousarray(places)), attrs=(base.ndim,))


def _regular(block: Block) -> Block:
    """Spell out broadcasting, and move the axes that are summed over to the end."""
    builder = Builder()
    for x in block.body:
        if isinstance(x, Apply):
            builder.location = x.location
            x = _regular_apply(x, [Term(builder, arg) for arg in x.args])
        builder.current.body.append(x)
    return replace(block, body=tuple(builder.current.body))


def _regular_apply(x: Apply, args: list[Term]) -> Apply:
    shape = x.result.type.sizes
    attrs: Any = x.attrs
    if x.op.family is ELEMENTWISE:
        args = [
            a if a.shape in ((), shape) else _picked(a, lambda p: np.broadcast_to(p, shape))
            for a in args
        ]
    elif x.op is core.reduce:
        axes, last = attrs[1], tuple(range(-len(attrs[1]), 0))
        args, attrs = (
            [_picked(args[0], lambda p: np.moveaxis(p, axes, last))],
            (attrs[0], last),
        )
    elif x.op is core.contract:
        return _regular_product(x, args)
    return replace(x, args=tuple(a.operand for a in args), attrs=attrs)


def _regular_product(x: Apply, args: list[Term]) -> Apply:
    inputs, output = str(x.attrs[0]).split("->")
    pairs = sorted(
        zip(args, inputs.split(","), strict=True),
        key=lambda pair: isinstance(pair[0].operand, Shared),
    )
    (a, first), (b, second) = pairs
    size = dict(zip(first + second, a.shape + b.shape, strict=True))
    both = [c for c in output if c in first and c in second]
    rows, columns = ([c for c in output if c in own and c not in both] for own in (first, second))
    summed = [c for c in first if c not in output]

    def arranged(term: Term, own: str, *groups: list[str]) -> Term:
        sizes = [math.prod(size[c] for c in group) for group in groups]
        return _picked(
            term, lambda p: p.transpose([own.index(c) for g in groups for c in g]).reshape(sizes)
        )

    if isinstance(b.operand, Shared) and columns and not both and not rows:
        product = arranged(a, first, summed).apply(
            core.contract, arranged(b, second, summed, columns), attrs=("k,kn->n",)
        )
    else:
        a, b = arranged(a, first, both, rows, summed), arranged(b, second, both, columns, summed)
        product = a.apply(core.contract, b, attrs=("bmk,bnk->bmn",))
    order = both + rows + columns
    found = _picked(
        product,
        lambda p: p.reshape([size[c] for c in order]).transpose([order.index(c) for c in output]),
    )
    return replace(x, op=core.reshape, args=(found.operand,), attrs=(found.shape,))


def _sized(x: Apply) -> Apply:
    attrs: Any = x.attrs
    first = x.args[0].type.sizes
    if x.op is core.take:
        attrs = math.prod(first[: attrs[0]]), math.prod(first[attrs[0] :])
    elif x.op is core.reduce:
        attrs = attrs[0], math.prod(first[-len(attrs[1]) :])
    elif x.op is core.contract:
        attrs = (None,) if len(first) == 1 else (*x.result.type.sizes, first[-1])
    return replace(x, attrs=attrs)
