"""Calls from generated code back into Python, once for all the rows in a queue."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autobatch.engines.native.assembly import NO, YES, Code, Reg, listed, word
from autobatch.engines.native.layout import INTERRUPTED, Context, Job, field
from autobatch.instructions import Array, Function, Operand

_SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64)
)

# One type for every column, since ctypes is slow to make one.
_Unbounded: Any = ctypes.c_char * (1 << 40)


def call_back(code: Code, number: int) -> None:
    """Fill in the function of rows for a foreign function, all of whose parameters are columns."""
    context, count, *columns = code.params
    table = code.slot(f"[{len(columns)} x ptr]").address
    for at, column in enumerate(columns):
        field(code, table, at, "ptr").set(column)
    job: Reg = field(code, context, Context.JOB, "ptr").get()
    answered = field(code, job, Job.ANSWERED)
    answered.set(word(0))
    args = listed([answered.address, word(number), count, table])
    code.do(f"call void {field(code, job, Job.CALLBACK, 'ptr').get().name}({args})")
    with code.when(code.test("ne", answered.get(), 0)):
        code.end(f"ret {NO}")
    field(code, job, Job.FIRST_FAILURE).set(word(INTERRUPTED))
    field(code, context, Context.CODE).set(word(0))
    code.end(f"ret {YES}")


class Callback:
    """Runs a program's foreign functions during one call. `error` is what stopped the job."""

    def __init__(self, functions: Sequence[Function], shared: Mapping[Operand, Array]) -> None:
        # ctypes swallows an interrupt that lands just before the `try`.
        errors: list[BaseException] = [KeyboardInterrupt()]

        def answer(sign: int, number: int, rows: int, table: Any) -> None:
            try:
                _run(functions[number], rows, table, shared)
                ctypes.c_int64.from_address(sign).value = 1
            except BaseException as error:
                errors.append(error)

        self._errors, self._pointer = errors, _SIGNATURE(answer)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

    @property
    def error(self) -> BaseException:
        return self._errors[-1]


def _run(function: Function, rows: int, table: Any, shared: Mapping[Operand, Array]) -> None:
    assert function.foreign is not None
    types = [*(x.type for x in function.params), *function.result_types]
    columns = [
        np.frombuffer(_Unbounded.from_address(table[at]), x.dtype, rows)
        for at, x in enumerate(types)
    ]
    count = len(function.params)
    results = function.foreign(rows, columns[:count], [True] * count, shared)
    for column, result in zip(columns[count:], results, strict=True):
        column[:] = result
