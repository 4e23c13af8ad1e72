"""Rewrite a program on arrays as one on scalars and buffers."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from autobatch.instructions import (
    NOWHERE,
    Apply,
    Block,
    Builder,
    Call,
    Function,
    Jump,
    Operand,
    Program,
    Return,
    TensorType,
    Var,
)
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import map_jumps, rename_block, size_of
from autobatch.lowering.buffers.assignment import (
    Assignment,
    Homes,
    arrays_in,
    buffer_type,
    find_homes,
)
from autobatch.lowering.buffers.elements import Elements
from autobatch.lowering.buffers.operations import ALLOCATE, RELEASE, SEND
from autobatch.lowering.regular_form import flattened, regularise
from autobatch.primops import Term, core

# A member's argument is copied to a buffer, where it is quicker to read, unless it is larger.
_MOST_COPIED = 256
_ADDRESS = TensorType(np.uint64)


def use_buffers(program: Program) -> Program:
    """The entry takes an address for each array, and one more for each array that it returns."""
    program = regularise(program)
    flat = (
        replace(f, blocks=tuple(flattened(f.blocks, _is_on_arrays)))
        for f in program.functions.values()
    )
    program = with_functions(
        program, (_copying_in(f) if f.name == program.entry else f for f in flat)
    )
    homes = find_homes(program)
    return with_functions(
        program, (_Rewriter(f, homes, f is program.main).result for f in program.functions.values())
    )


def _is_on_arrays(x: Apply) -> bool:
    return any(operand.type.shape for operand in (x.result, *x.args))


def _copying_in(entry: Function) -> Function:
    first, *others = entry.blocks
    given = {x: Var(x.type, x.name) for x in arrays_in(first.params) if size_of(x) <= _MOST_COPIED}
    copies = (Apply(x, core.reshape, (row,), (x.type.shape,), NOWHERE) for x, row in given.items())
    params = tuple(given.get(x, x) for x in first.params)
    return replace(
        entry, blocks=(replace(first, params=params, body=(*copies, *first.body)), *others)
    )


def _scalars(operands: Iterable[Operand]) -> list[Operand]:
    return [x for x in operands if not x.type.shape]


class _Rewriter:
    def __init__(self, function: Function, homes: Mapping[str, Homes], is_entry: bool) -> None:
        self._homes, outside = homes, arrays_in(function.params) if is_entry else []
        self._assigned = assigned = Assignment(function, homes, outside)
        given = [
            *function.params,
            *(x for x in assigned.results.values() if x not in function.params),
        ]
        passed: dict[Operand, Var] = {
            x: Var(_ADDRESS if is_entry else buffer_type(x.type), x.name) for x in arrays_in(given)
        }
        self._builder = builder = Builder(passed.get(x) or x for x in given)
        self._start = builder.current
        self._addresses: dict[Operand, Operand] = {**passed} if is_entry else {}
        named = {} if is_entry else {assigned.owner[x]: passed[x] for x in arrays_in(given)}
        self._buffers: dict[Operand, Operand] = {}
        for x, owner in assigned.owner.items():
            if x not in self._addresses:
                self._buffers[x] = named[owner] = named.get(owner) or self._allocate(x)
        self._elements = Elements(builder, self._buffers, self._addresses, assigned.fused)
        self._params = {block.label: block.params for block in function.blocks}
        self._drafts = {
            block.label: builder.block(x for x in block.params if not x.type.shape and at)
            for at, block in enumerate(function.blocks)
        }
        self._names: dict[Operand, Operand] = {}
        builder.end(self._drafts[function.blocks[0].label].jump())
        for block in function.blocks:
            self._block(block)
        built = builder.finish(function.name, (x for x in function.result_types if not x.shape))
        self.result = replace(
            built, blocks=tuple(rename_block(x, self._names) for x in built.blocks)
        )

    def _allocate(self, x: Operand) -> Var:
        tensor = buffer_type(x.type)
        attrs = tensor.dtype, tensor.sizes[0]
        self._start.body.append(Apply(buffer := Var(tensor), ALLOCATE, (), attrs, NOWHERE))
        return buffer

    def _spare_copy(self, x: Operand) -> Var:
        """A new array with the elements of `x`, in a buffer of its own."""
        self._buffers[copy := Var(x.type)] = self._allocate(x)
        self._elements.copy(self._buffers[copy], x)
        return copy

    def _move(self, pairs: Iterable[tuple[Operand, Operand]]) -> None:
        """Copy the second array of each pair to the buffer of the first, all as if at once."""
        moves = {self._buffers[new]: old for new, old in pairs if new.type.shape}
        moves = {buffer: x for buffer, x in moves.items() if self._buffers.get(x) is not buffer}
        safe = {
            buffer: self._spare_copy(x) if self._buffers.get(x) in moves else x
            for buffer, x in moves.items()
        }
        for buffer, x in safe.items():
            self._elements.copy(buffer, x)

    def _block(self, block: Block) -> None:
        builder = self._builder
        builder.current = self._drafts[block.label]
        for x in block.body:
            if isinstance(x, Call):
                self._call(x)
            elif not isinstance(x, Apply) or not _is_on_arrays(x):
                builder.current.body.append(x)
            elif x.result not in self._assigned.fused:
                builder.location = x.location
                if x.result.type.shape:
                    self._elements.compute(x)
                else:
                    value = self._elements.scalar(x)
                    self._names[x.result] = self._names.get(value, value)
        if isinstance(block.terminator, Return):
            return self._return(block.terminator)
        last = builder.current
        last.terminator = map_jumps(block.terminator, self._edge)

    def _edge(self, jump: Jump) -> Jump:
        self._builder.current = edge = self._builder.block()
        self._move(zip(self._params[jump.target], jump.args, strict=True))
        self._builder.end(self._drafts[jump.target].jump(*_scalars(jump.args)))
        return edge.jump()

    def _call(self, call: Call) -> None:
        homes, args = self._homes[call.callee], list(call.args)
        self._move((call.results[at], args[param]) for at, param in homes.items())
        for at, result in enumerate(call.results):
            if at in homes:
                args[homes[at]] = result
            elif result.type.shape:
                args.append(result)
        args = [
            self._buffers[x if x in self._buffers else self._spare_copy(x)] if x.type.shape else x
            for x in args
        ]
        results = tuple(x for x in call.results if not x.type.shape)
        self._builder.current.body.append(replace(call, results=results, args=tuple(args)))

    def _return(self, end: Return) -> None:
        pairs = [(home, end.values[at]) for at, home in self._assigned.results.items()]
        for home, x in pairs if self._addresses else ():
            self._send(self._addresses[home], x)
        self._move(() if self._addresses else pairs)
        if self._buffers:
            self._builder.apply(RELEASE)
        self._builder.end(Return(tuple(_scalars(end.values))))

    def _send(self, address: Operand, x: Operand) -> None:
        attrs = x.type.dtype, size_of(x)

        def send(at: Term) -> None:
            value = self._elements.read(x, at)
            self._builder.apply(SEND, address, at.operand, value.operand, attrs=attrs)

        self._elements.repeat(size_of(x), send)
