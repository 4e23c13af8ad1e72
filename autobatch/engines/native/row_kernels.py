"""The code of a kernel: for each row in turn, loops over its arrays' elements, in vectors."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from autobatch.engines.native.assembly import NO, YES, Module, Reg, word
from autobatch.engines.native.collector import Heap, define_collector, slot_bytes
from autobatch.engines.native.lanes import Lanes, stored_type
from autobatch.engines.native.layout import spend
from autobatch.engines.native.matrix_product import multiply_add, multiply_rows
from autobatch.engines.native.memory import clamped
from autobatch.engines.native.operations import OPERATIONS
from autobatch.engines.native.scalar import Scalars, Unit
from autobatch.instructions import INT, Apply, Const, DType, Function, Operand, Shared, Var, limits
from autobatch.instructions.traversal import size_of
from autobatch.lowering.handles import DELIVER, RowKernel
from autobatch.primops import core
from autobatch.primops.families import ELEMENTWISE


def _bytes(x: Operand) -> int:
    return size_of(x) * x.type.dtype.itemsize


def kernel_module(unit: Unit, hoisted: Mapping[Shared, Apply | Const]) -> Module:
    kernels = [
        (f, f.foreign) for f in unit.program.functions.values() if isinstance(f.foreign, RowKernel)
    ]
    module, heap = (
        Module(),
        Heap(_bytes(x) for _, kernel in kernels for x in kernel.results if x.type.shape),
    )
    define_collector(module)
    for function, kernel in kernels:
        _Kernel(unit, module, heap, hoisted, function, kernel)
    return module


class _Kernel:
    def __init__(
        self,
        unit: Unit,
        module: Module,
        heap: Heap,
        hoisted: Mapping[Shared, Apply | Const],
        function: Function,
        kernel: RowKernel,
    ) -> None:
        self._code = code = unit.define_rows(module, "scalar", function)
        self._kernel, self._heap, self._hoisted = kernel, heap, hoisted
        self._scalars, self._lanes = (
            Scalars(unit, code),
            Lanes(code, unit.target, unit.target.width),
        )
        self._one, self._arrays = self._scalars.lanes, dict[Operand, Reg]()
        context, count, *columns = code.params
        inputs, outputs, stop = (
            columns[: len(kernel.params)],
            columns[len(kernel.params) :],
            code.label(),
        )
        work = sum(
            size_of(arg)
            for x in kernel.body
            for arg in (x.result, *x.args)
            if x.op is not core.take
        )
        spend(code, context, code.op("mul", count, 2 + work // 32), stop)
        for size, number in Counter(
            slot_bytes(_bytes(x)) for x in kernel.results if x.type.shape
        ).items():
            heap.reserve(code, size, code.op("mul", count, number), stop)
        is_product = kernel.body[0].op is core.contract and kernel.body[0].attrs == (None,)
        with code.count(count) as row:
            for x, column in zip(kernel.params, inputs, strict=True):
                if x.type.shape:
                    self._arrays[x] = code.load("ptr", code.offset(column, "ptr", row))
                else:
                    self._scalars.values[x] = self._one.load(column, row, x.type.dtype)
            self._place(kernel.results[0]) if is_product else self._body()
            for x, column in zip(kernel.results, outputs, strict=True):
                value = (
                    code.convert("ptrtoint", self._arrays[x], "i64")
                    if x.type.shape
                    else self._scalars.read(x)
                )
                self._one.store(value, column, row, INT.dtype if x.type.shape else x.type.dtype)
        if is_product:
            matrix = kernel.body[0].args[1]
            shape = size_of(matrix) // size_of(kernel.results[0]), size_of(kernel.results[0])
            multiply_rows(
                self._lanes,
                count,
                inputs[0],
                self._address(matrix),
                outputs[0],
                shape,
                matrix.type.dtype,
            )
        code.end(f"ret {NO}")
        code.begin(stop)
        code.end(f"ret {YES}")

    def _address(self, x: Operand) -> Reg:
        """Where an array is. A scalar is put in memory, as an array of one."""
        if x in self._arrays:
            return self._arrays[x]
        if isinstance(x, Shared) and x.type.shape:
            return self._scalars.read(x)
        place = self._code.slot(f"[{slot_bytes(_bytes(x))} x i8], align 64").address
        if not x.type.shape:
            self._one.store(self._scalars.read(x), place, word(0), x.type.dtype)
        return place

    def _place(self, x: Var) -> Reg:
        """Room for a result: on the heap if it outlives the row's turn."""
        if x.type.shape and x in self._kernel.results:
            self._arrays[x] = self._heap.allocate(self._code, _bytes(x))
        else:
            self._arrays[x] = self._code.slot(f"[{slot_bytes(_bytes(x))} x i8], align 64").address
        return self._arrays[x]

    def _body(self) -> None:
        def length(x: Apply) -> int | None:
            return size_of(x.result) if x.op.family is ELEMENTWISE and x.op in OPERATIONS else None

        for size, group in groupby(self._kernel.body, length):
            steps = list(group)
            if size is not None:
                self._elementwise(size, steps)
            for x in steps if size is None else ():
                getattr(self, f"_{x.op.name}")(x, *x.attrs)
                if not x.result.type.shape and x.op is not DELIVER:
                    self._scalars.values[x.result] = self._one.load(
                        self._arrays.pop(x.result), word(0), x.result.type.dtype
                    )

    def _vectors(self, size: int, body: Callable[[Reg, Reg | None], None]) -> None:
        """Call `body` with each vector's position, and for a short last one with its mask."""
        width = self._lanes.width
        if whole := size - size % width:
            with self._code.count(word(whole), width) as at:
                body(at, None)
        if size % width:
            body(word(whole), self._lanes.below(word(size % width)))

    @contextmanager
    def _each(self, count: int) -> Iterator[Reg]:
        with self._code.when(YES if count else NO), self._code.count(word(count)) as at:
            yield at

    def _elementwise(self, size: int, steps: Sequence[Apply]) -> None:
        lanes, made = self._lanes, {x.result for x in steps}
        later = {arg for x in self._kernel.body if x not in steps for arg in x.args}
        kept = {
            x.result: self._place(x.result)
            for x in steps
            if x.result in later or x.result in self._kernel.results
        }
        given = {
            arg: self._address(arg) if arg.type.shape else lanes.splat(self._scalars.read(arg))
            for x in steps
            for arg in x.args
            if arg not in made
        }

        def body(at: Reg, mask: Reg | None) -> None:
            values = {
                x: lanes.load(v, at, x.type.dtype, mask) if x.type.shape else v
                for x, v in given.items()
            }
            for x in steps:
                values[x.result] = OPERATIONS[x.op](
                    lanes, x, mask or lanes.all, *(values[a] for a in x.args)
                )
            for var, place in kept.items():
                lanes.store(values[var], place, at, var.type.dtype, mask)

        self._vectors(size, body)

    def _copy(self, target: Reg, source: Reg, size: int) -> None:
        self._code.call("void", "llvm.memcpy.p0.p0.i64", target, source, word(size), NO)

    def _address_of(self, x: Apply) -> None:
        self._arrays[x.result] = self._address(x.args[0])

    def _deliver(self, x: Apply) -> None:
        target = self._code.convert("inttoptr", self._scalars.read(x.args[0]), "ptr")
        self._copy(target, self._address(x.args[1]), _bytes(x.args[1]))

    def _reshape(self, x: Apply, shape: Any) -> None:
        self._copy(self._place(x.result), self._address(x.args[0]), _bytes(x.result))

    def _concatenate(self, x: Apply) -> None:
        place = self._place(x.result)
        for part in x.args:
            self._copy(place, self._address(part), _bytes(part))
            place = self._code.offset(place, "i8", _bytes(part))

    def _bounded(self, indices: Reg, at: Reg, count: int) -> Reg:
        return clamped(self._one, self._one.load(indices, at, INT.dtype), count)

    def _take(self, x: Apply, count: int, width: int) -> None:
        code, source, row = (
            self._code,
            self._address(x.args[0]),
            f"[{width * x.result.type.dtype.itemsize} x i8]",
        )
        indices, known = self._address(x.args[1]), self._hoisted.get(x.args[1])  # type: ignore[arg-type]
        run = (
            known.array.ravel()
            if isinstance(known, Const) and known.array.size
            else np.array([-2, -2])
        )
        if size_of(x.args[1]) == 1 or (
            (np.diff(run) == 1).all() and 0 <= run[0] and run[-1] < count
        ):
            # One stretch of the source, which is used where it lies unless it must outlive that.
            start = code.offset(source, row, self._bounded(indices, word(0), count))
            if (
                x.result in self._kernel.results
                and x.result.type.shape
                and not isinstance(x.args[0], Shared)
            ):
                return self._copy(self._place(x.result), start, _bytes(x.result))
            self._arrays[x.result] = start
            return None
        place = self._place(x.result)
        with self._each(size_of(x.args[1])) as at:
            start = code.offset(source, row, self._bounded(indices, at, count))
            self._copy(code.offset(place, row, at), start, width * x.result.type.dtype.itemsize)
        return None

    def _put(self, x: Apply) -> None:
        (array, indices, values), place, dtype = (
            map(self._address, x.args),
            self._place(x.result),
            x.result.type.dtype,
        )
        self._copy(place, array, _bytes(x.result))
        with self._each(size_of(x.args[1])) as at:
            self._one.store(
                self._one.load(values, at, dtype),
                place,
                self._bounded(indices, at, size_of(x.result)),
                dtype,
            )

    def _folded(
        self, size: int, how: str, dtype: DType, step: Callable[[Reg, Reg | None, Reg], Reg]
    ) -> Reg:
        """Run `step` along `size` elements with a total in each lane, and combine the lanes."""
        lanes = self._lanes
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else limits(dtype)
        start = {"multiply": 1, "bitwise_and": 1, "minimum": high, "maximum": low}.get(how, 0)
        total = self._code.variable(lanes.constant(start, dtype))

        def body(at: Reg, mask: Reg | None) -> None:
            new = step(at, mask, old := total.get())
            total.set(new if mask is None else lanes.select(mask, new, old))

        self._vectors(size, body)
        stored = lanes.to_stored(total.get(), dtype)
        parts = [
            self._one.from_stored(lanes.lane(stored, word(at)), dtype) for at in range(lanes.width)
        ]
        while len(parts) > 1:
            parts = [
                _combine(self._one, how, dtype, a, b)
                for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    def _reduce(self, x: Apply, how: str, length: int) -> None:
        code, lanes, dtype = self._code, self._lanes, x.result.type.dtype
        source, place = self._address(x.args[0]), self._place(x.result)
        with self._each(size_of(x.result)) as row:
            line = code.offset(source, stored_type(dtype), code.op("mul", row, length))
            total = self._folded(
                length,
                how,
                dtype,
                lambda at, mask, old: _combine(
                    lanes, how, dtype, old, lanes.load(line, at, dtype, mask)
                ),
            )
            self._one.store(total, place, row, dtype)

    def _contract(self, x: Apply, batch: int, rows: int, columns: int, depth: int) -> None:
        code, lanes, dtype = self._code, self._lanes, x.result.type.dtype
        (a, b), place = map(self._address, x.args), self._place(x.result)
        with self._each(batch * rows) as row, self._each(columns) as column:
            other = code.op(
                "add", code.op("mul", code.op("udiv", row, max(rows, 1)), columns), column
            )
            lines = [
                code.offset(p, stored_type(dtype), code.op("mul", at, depth))
                for p, at in ((a, row), (b, other))
            ]

            def step(at: Reg, mask: Reg | None, old: Reg) -> Reg:
                first, second = (lanes.load(line, at, dtype, mask) for line in lines)
                return multiply_add(lanes, first, second, old, dtype)

            self._one.store(
                self._folded(depth, "add", dtype, step),
                place,
                code.op("add", code.op("mul", row, columns), column),
                dtype,
            )


def _combine(lanes: Lanes, how: str, dtype: DType, a: Reg, b: Reg) -> Reg:
    if how in ("minimum", "maximum"):
        return lanes.intrinsic(
            how if dtype.kind == "f" else ("u" if dtype.kind == "u" else "s") + how[:3], a, b
        )
    opcode = {"add": "add", "multiply": "mul", "bitwise_and": "and", "bitwise_or": "or"}[how]
    return lanes.op("f" * (dtype.kind == "f") + opcode, a, b)
