"""Keep large arrays behind addresses, and gather the work on them into kernels.

An array becomes an int64, so choosing, passing and returning one moves no elements. Each run of
instructions on arrays becomes a call to a `RowKernel`, which loops over its rows and elements.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autobatch.instructions import (
    INT,
    NOWHERE,
    Apply,
    Block,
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
from autobatch.instructions.traversal import defined_in, nodes, reads, rename, rename_block
from autobatch.lowering.hoisting import Hoisted
from autobatch.lowering.regular_form import flattened, regularise
from autobatch.primops import core
from autobatch.primops.families import ELEMENTWISE

# In a kernel: copy an array to an address, and give a shared array's address.
DELIVER, ADDRESS = (
    PrimOp(name, ELEMENTWISE, lambda *dtypes: dtypes[0]) for name in ("deliver", "address_of")
)


@dataclass(eq=False)
class RowKernel:
    """Straight-line work for each row. Only the sizes of its arrays matter, not their shapes."""

    params: tuple[Var, ...]
    body: tuple[Apply, ...]
    results: tuple[Var, ...]
    host_only = shareable = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("only the native engine runs a kernel")


def use_handles(program: Program, hoisted: Hoisted) -> Program:
    """The entry gets one more parameter for each array that it returns: where to put it."""
    program = hoisted.hoist(regularise(hoisted.hoist(program)))
    kernels: list[Function] = []
    functions = [
        _Grouper(f, f is program.main, kernels).function for f in program.functions.values()
    ]
    return with_functions(program, functions + kernels)


def _is_array(x: Operand) -> bool:
    return bool(x.type.shape)


def _flat(tensor: TensorType) -> TensorType:
    return INT if tensor.shape else tensor


class _Grouper:
    def __init__(self, function: Function, is_entry: bool, kernels: list[Function]) -> None:
        self._kernels = kernels
        blocks = self._delivering(function) if is_entry else function.blocks
        blocks = flattened(blocks, _needs_kernel)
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
