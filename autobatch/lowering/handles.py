"""Keep large arrays behind addresses, and gather the work on them into kernels.

An array becomes an int64, so choosing, passing and returning one moves no elements. Each run of
instructions on arrays becomes a call to a `RowKernel`, which loops over its rows and elements.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autobatch.instructions import (
    INT,
    NOWHERE,
    Apply,
    Block,
    Builder,
    Call,
    Function,
    Instruction,
    Label,
    Operand,
    PrimOp,
    Program,
    Return,
    Shared,
    TensorType,
    Undefined,
    Var,
)
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import defined_in, nodes, reads, rename, rename_block, writes
from autobatch.lowering.hoisting import Hoisted
from autobatch.primops import Term, core
from autobatch.primops.families import ELEMENTWISE

# In a kernel: copy an array to an address, and give a shared array's address.
DELIVER, ADDRESS = (
    PrimOp(name, ELEMENTWISE, lambda *dtypes: dtypes[0]) for name in ("deliver", "address_of")
)


@dataclass(eq=False)
class RowKernel:
    """Straight-line work for each row. Only the sizes of its arrays matter, not their shapes.

    A `take` has the count and the width of rows as its attributes, a `reduce` its primop and the
    length that it runs along, and a `contract` the sizes of `bmk,bnk->bmn`, or `None` for a vector
    times a shared matrix.
    """

    params: tuple[Var, ...]
    body: tuple[Apply, ...]
    results: tuple[Var, ...]
    host_only = shareable = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("only the native engine runs a kernel")


def use_handles(program: Program, hoisted: Hoisted) -> Program:
    """The entry gets one more parameter for each array that it returns: where to put it."""
    program = hoisted.hoist(program)
    functions = [
        replace(f, blocks=tuple(map(_regular, f.blocks))) for f in program.functions.values()
    ]
    program = hoisted.hoist(with_functions(program, functions))
    kernels: list[Function] = []
    functions = [
        _Grouper(f, f is program.main, kernels).function for f in program.functions.values()
    ]
    return with_functions(program, functions + kernels)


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
    """`x` with attributes that need no shapes."""
    attrs: Any = x.attrs
    first = x.args[0].type.sizes
    if x.op is core.take:
        attrs = math.prod(first[: attrs[0]]), math.prod(first[attrs[0] :])
    elif x.op is core.reduce:
        attrs = attrs[0], math.prod(first[-len(attrs[1]) :])
    elif x.op is core.contract:
        attrs = (None,) if len(first) == 1 else (*x.result.type.sizes, first[-1])
    return replace(x, attrs=attrs)


def _is_array(x: Operand) -> bool:
    return bool(x.type.shape)


def _flat(tensor: TensorType) -> TensorType:
    return INT if tensor.shape else tensor


class _Grouper:
    def __init__(self, function: Function, is_entry: bool, kernels: list[Function]) -> None:
        self._kernels = kernels
        blocks = self._delivering(function) if is_entry else function.blocks
        # A reshaped array is the same memory.
        same: dict[Operand, Operand] = {}
        for x in (x for block in blocks for x in block.body if isinstance(x, Apply)):
            if x.op is core.reshape and _is_array(x.result) == _is_array(x.args[0]):
                same[x.result] = same.get(x.args[0], x.args[0])
        blocks = [
            rename_block(
                replace(
                    b,
                    body=tuple(
                        _sized(x) if isinstance(x, Apply) and _needs_kernel(x) else x
                        for x in b.body
                        if same.keys().isdisjoint(writes(x))
                    ),
                ),
                same,
            )
            for b in blocks
        ]
        self._readers: dict[Operand, int] = {}
        for operand in (x for block in blocks for node in nodes(block) for x in reads(node)):
            self._readers[operand] = self._readers.get(operand, 0) + 1
        blocks = [self._block(block) for block in blocks]
        used = (x for block in blocks for node in nodes(block) for x in reads(node))
        names: dict[Operand, Operand] = {
            x: Undefined(INT) for x in used if isinstance(x, Undefined) and _is_array(x)
        }
        names |= {x: Var(INT, x.name) for x in defined_in(blocks) if _is_array(x)}
        types = [_flat(x) for x in function.result_types if not (is_entry and x.shape)]
        self.function = Function(
            function.name, tuple(rename_block(x, names) for x in blocks), tuple(types)
        )

    def _delivering(self, function: Function) -> Sequence[Block]:
        places = {at: Var(INT, "out") for at, x in enumerate(function.result_types) if x.shape}
        blocks = [
            replace(function.blocks[0], params=(*function.params, *places.values())),
            *function.blocks[1:],
        ]
        for number, block in enumerate(blocks):
            if isinstance(end := block.terminator, Return):
                copies = [
                    Apply(Var(INT), DELIVER, (place, end.values[at]), (), NOWHERE)
                    for at, place in places.items()
                ]
                rest = Return(tuple(x for at, x in enumerate(end.values) if at not in places))
                blocks[number] = Block(block.label, block.params, (*block.body, *copies), rest)
        return blocks

    def _block(self, block: Block) -> Block:
        body: list[Instruction] = []
        group: list[Apply] = []

        def close() -> None:
            body.extend(self._call(group))
            group.clear()

        def addressed(operands: Iterable[Operand]) -> dict[Operand, Operand]:
            found: dict[Operand, Operand] = {
                x: Var(x.type) for x in operands if isinstance(x, Shared) and _is_array(x)
            }
            group.extend(
                Apply(var, ADDRESS, (x,), (), NOWHERE)
                for x, var in found.items()
                if isinstance(var, Var)
            )
            self._readers |= dict.fromkeys(found.values(), 1)
            return found

        for x in block.body:
            if isinstance(x, Apply) and _needs_kernel(x):
                alone = x.op is core.contract and x.attrs == (None,)
                close() if alone else None
                group.append(x)
                close() if alone else None
                continue
            if not (isinstance(x, Apply) and x.op is core.take):
                x = rename(x, addressed(reads(x)))
            if isinstance(x, Call) or any(step.result in reads(x) for step in group):
                close()
            body.append(x)
        end = rename(block.terminator, addressed(reads(block.terminator)))
        close()
        return Block(block.label, block.params, tuple(body), end)

    def _call(self, group: list[Apply]) -> list[Call]:
        if not group:
            return []
        read = [x for step in group for x in step.args]
        made = [step.result for step in group]
        params = tuple({x: None for x in read if isinstance(x, Var) and x not in made})
        results = tuple(x for x in made if self._readers.get(x, 0) > read.count(x))
        types = tuple(_flat(x.type) for x in results)
        entry = Block(
            Label(),
            tuple(Var(_flat(x.type)) for x in params),
            (),
            Return(tuple(map(Undefined, types))),
        )
        name = f"kernel {len(self._kernels)}"
        self._kernels.append(
            Function(name, (entry,), types, RowKernel(params, tuple(group), results))
        )
        return [Call(results, name, params, group[0].location)]


def _needs_kernel(x: Apply) -> bool:
    if x.op is core.select and not _is_array(x.args[0]) and all(map(_is_array, x.args[1:])):
        return False
    if x.op is core.take and isinstance(x.args[0], Shared) and not _is_array(x.result):
        return False
    return any(map(_is_array, (x.result, *x.args)))
