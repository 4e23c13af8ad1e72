"""Replace each of a member's arrays with its elements, so that they can live in lanes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from autobatch.instructions import (
    Apply,
    Array,
    Block,
    Branch,
    Builder,
    Call,
    Check,
    Const,
    Foreign,
    Function,
    Jump,
    Operand,
    Program,
    Return,
    Shared,
    TensorType,
    Undefined,
    Var,
)
from autobatch.instructions.flow import with_functions
from autobatch.instructions.traversal import applies, defined_in, map_jumps
from autobatch.primops import PRIMOPS, Term, core


def array_sizes(program: Program) -> list[int]:
    """The number of elements in each array that the program defines."""
    values = (x for function in program.functions.values() for x in defined_in(function.blocks))
    return [math.prod(x.type.sizes) for x in values if x.type.shape]


def product_size(x: Apply) -> int:
    """How many multiplications a `contract` makes."""
    letters = str(x.attrs[0]).split("->")[0].replace(",", "")
    sizes = zip(letters, (size for arg in x.args for size in arg.type.sizes), strict=True)
    return math.prod(dict(sizes).values())


def element_count(program: Program) -> int:
    """Roughly how many instructions `scalarise` makes out of those on arrays."""
    count = sum(array_sizes(program))
    for function in program.functions.values():
        for x in applies(function.blocks):
            first, last = x.args[0].type.sizes, x.result.type.sizes
            if x.op is core.contract:
                count += 2 * product_size(x)
            elif x.op is core.put and not isinstance(x.args[1], Const):
                count += math.prod(last) * math.prod(x.args[1].type.sizes)
            elif x.op is core.reduce:
                count += math.prod(first)
            elif (
                x.op is core.take
                and not isinstance(x.args[0], Shared)
                and isinstance(x.args[1], Var)
            ):
                count += math.prod(last) * math.prod(first[: int(str(x.attrs[0]))])
    return count


def scalarise(program: Program) -> Program:
    """Arrays are passed and returned as their elements, in C order. Shared ones stay whole."""
    if not element_count(program) and not any(x.shape for x in program.main.result_types):
        return program
    return with_functions(program, (_Scalariser().function(f) for f in program.functions.values()))


def to_columns(arrays: Iterable[Array]) -> list[Array]:
    """For each element of a member, a contiguous array of it across the batch."""
    columns: list[Array] = []
    for array in arrays:
        columns += (
            [array]
            if array.ndim == 1
            else list(np.ascontiguousarray(array.reshape(len(array), -1).T))
        )
    return columns


def from_columns(rows: int, columns: Iterable[Array], types: Iterable[TensorType]) -> list[Array]:
    waiting, arrays = iter(columns), []
    for tensor in types:
        if not tensor.shape:
            arrays.append(next(waiting))
            continue
        elements = np.array([next(waiting) for _ in range(math.prod(tensor.sizes))], tensor.dtype)
        arrays.append(np.ascontiguousarray(elements.T).reshape(rows, *tensor.sizes))
    return arrays


@dataclass(frozen=True)
class _Regrouped:
    """Foreign code on arrays, as a function of their elements."""

    foreign: Foreign
    types: Sequence[TensorType]
    host_only = True
    shareable = False

    def __call__(
        self, rows: Any, args: Sequence[Any], batched: Sequence[bool], shared: Mapping[Operand, Any]
    ) -> list[Any]:
        arrays = from_columns(rows, args, self.types)
        return to_columns(map(np.asarray, self.foreign(rows, arrays, [True] * len(arrays), shared)))


def _array_of(shape: tuple[int, ...], make: Callable[[int], Operand]) -> Array:
    elements = np.empty(math.prod(shape), object)
    elements[:] = [make(at) for at in range(elements.size)]
    return elements.reshape(shape)


class _Scalariser:
    """Keeps each value as a NumPy array of scalar operands."""

    def __init__(self) -> None:
        self._elements: dict[Operand, Array] = {}
        self._builder = Builder()

    def function(self, function: Function) -> Function:
        blocks = tuple(map(self._block, function.blocks))
        types = [
            TensorType(x.dtype) for x in function.result_types for _ in range(math.prod(x.sizes))
        ]
        foreign = function.foreign and _Regrouped(
            function.foreign, [x.type for x in function.params]
        )
        return Function(function.name, blocks, tuple(types), foreign)

    def _define(self, variables: Iterable[Var]) -> tuple[Var, ...]:
        fresh: list[Var] = []
        for var in variables:
            scalar = partial(Var, TensorType(var.type.dtype), var.name)
            self._elements[var] = _array_of(var.type.sizes, lambda _: scalar())  # noqa: B023
            fresh += self._elements[var].flat
        return tuple(fresh)

    def _read(self, x: Operand) -> Array:
        shape = x.type.sizes
        match x:
            case Const():
                return _array_of(shape, lambda at: Const.of(x.array.flat[at]))
            case Undefined():
                return _array_of(shape, lambda _: Undefined(TensorType(x.type.dtype)))
            case Shared():
                return _array_of(shape, lambda at: self._element(x, Const.of(at)) if shape else x)
        return self._elements[x]

    def _element(self, array: Shared, index: Operand) -> Operand:
        return self._builder.apply(core.take, array, index, attrs=(len(array.type.shape),))

    def _flat(self, operands: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(element for x in operands for element in self._read(x).flat)

    def _block(self, block: Block) -> Block:
        self._builder = builder = Builder()
        params, body = self._define(block.params), builder.current.body
        for x in block.body:
            match x:
                case Apply():
                    builder.location = x.location
                    self._elements[x.result] = np.asarray(self._apply(x), object).reshape(
                        x.result.type.sizes
                    )
                case Check(failed, failure):
                    body.append(Check(self._read(failed).item(), failure))
                case Call(results, callee, args, location):
                    flat = self._flat(args)
                    body.append(Call(self._define(results), callee, flat, location))
        end = map_jumps(block.terminator, lambda jump: Jump(jump.target, self._flat(jump.args)))
        if isinstance(end, Branch):
            end = replace(end, condition=self._read(end.condition).item())
        elif isinstance(end, Return):
            end = Return(self._flat(end.values))
        return Block(block.label, params, tuple(body), end)

    def _each(self, op: Any, arity: int, attrs: tuple[Any, ...] = ()) -> Any:
        return np.frompyfunc(partial(self._builder.apply, op, attrs=attrs), arity, 1)

    def _apply(self, x: Apply) -> Any:
        attrs: tuple[Any, ...] = x.attrs
        if x.op is core.take:
            return self._take(x.args[0], self._read(x.args[1]), attrs[0])
        args = [self._read(arg) for arg in x.args]
        if x.op is core.reshape:
            return args[0]
        if x.op is core.concatenate:
            return np.concatenate(args)
        if x.op is core.put:
            return self._put(*args)
        if x.op is core.reduce:
            return self._fold(PRIMOPS[attrs[0]], args[0], attrs[1], x.result.type)
        if x.op is core.contract:
            inputs, output = attrs[0].split("->")
            letters = output + "".join(dict.fromkeys(c for c in inputs if c not in f"{output},"))
            spread = [
                array.transpose(np.argsort([letters.index(c) for c in own]))[
                    tuple(slice(None) if c in own else None for c in letters)
                ]
                for array, own in zip(args, inputs.split(","), strict=True)
            ]
            products = self._each(core.multiply, 2)(*spread)
            return self._fold(
                core.add, products, tuple(range(len(output) - len(letters), 0)), x.result.type
            )
        return self._each(x.op, len(args), attrs)(*args)

    def _fold(self, op: Any, array: Array, axes: tuple[int, ...], result: TensorType) -> Array:
        rows = np.moveaxis(np.asarray(array, object), axes, range(-len(axes), 0))
        rows = rows.reshape(math.prod(result.sizes), math.prod(rows.shape[len(result.sizes) :]))
        combine, zero = partial(self._builder.apply, op), Const.of(0, result.dtype)
        return _array_of(result.sizes, lambda at: reduce(combine, [*rows[at]] or [zero]))

    def _put(self, array: Array, indices: Array, values: Array) -> Array:
        elements = array.flatten()
        for operand, value in zip(indices.flat, values.flat, strict=True):
            index = Term(self._builder, operand)
            for at in (
                range(elements.size) if index.constant is None else [index.constant % elements.size]
            ):
                chosen = self._builder.apply(
                    core.select, index.equals(at).operand, value, elements[at]
                )
                elements[at] = chosen if index.constant is None else value
        return elements

    def _take(self, array: Operand, indices: Array, axes: int) -> Array:
        count, width = math.prod(array.type.sizes[:axes]), math.prod(array.type.sizes[axes:])
        rows = None if isinstance(array, Shared) else self._read(array).reshape(count, width)

        def element(at: int) -> Operand:
            index, column = Term(self._builder, indices.flat[at // width]), at % width
            if isinstance(array, Shared):
                return self._element(array, (index * width + column).operand)
            assert rows is not None
            if index.constant is not None:
                return Term(
                    self._builder, rows[min(max(index.constant, 0), count - 1), column]
                ).operand
            found = Term(self._builder, rows[0, column])
            for row in range(1, count):
                found = index.equals(row).select(Term(self._builder, rows[row, column]), found)
            return found.operand

        return _array_of((indices.size * width,), element)
