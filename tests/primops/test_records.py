import contextlib
import itertools

import numpy as np
import pytest

from autobatch import NumpyBackend, TensorType
from autobatch.engines import MaskedEngine, NativeEngine
from autobatch.instructions import Builder, Program, Return, Var, interpret, limits
from autobatch.primops import LIBRARY, PRIMOPS, core, defined

DTYPES = [np.dtype(x) for x in "? i1 i4 i8 u1 u4 u8 f4 f8".split()]
# Defined for int64 alone, or with rules of their own that other tests cover.
SPECIAL = {
    core.divide_integers,
    defined.rounding_error,
    *defined.CHECKED.values(),
    core.cast,
    core.reinterpret,
    core.take,
    core.concatenate,
    defined.checked_cast,
}


def samples(dtype):
    if dtype.kind == "f":
        return np.array([0.0, -0.0, 0.5, -2.5, 3.0, 1e30, np.inf, np.nan], dtype)
    low, high = limits(dtype)
    return np.array(
        [x for x in (low, -7, -1, 0, 1, 3, 64, high // 2 + 1, high) if low <= x <= high], dtype
    )


def every_primop(dtype):
    """A program that applies each primop which takes one or two operands of `dtype`."""
    builder = Builder(params := [Var(TensorType(dtype)) for _ in range(2)])
    results = {}
    for op, count in itertools.product(PRIMOPS.values(), (2, 1)):
        if op not in SPECIAL and op.name not in LIBRARY:
            with contextlib.suppress(TypeError):
                results[op.name] = builder.apply(op, *params[:count])
    for target in DTYPES if dtype.kind != "f" else DTYPES[-2:]:
        results[f"cast to {target}"] = builder.apply(core.cast, params[0], attrs=(target,))
    builder.end(Return(tuple(results.values())))
    return list(results), Program(
        {"main": builder.finish("main", [x.type for x in results.values()])}, "main"
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_engines_agree_with_the_interpreter_on_every_primop(target, dtype):
    names, program = every_primop(dtype)
    a, b = np.array(list(itertools.product(samples(dtype), repeat=2)), dtype).T.copy()
    expected = np.array([interpret(program, pair) for pair in zip(a, b, strict=True)], object).T
    for engine in (NativeEngine(program), MaskedEngine(program, NumpyBackend())):
        results = engine.run(len(a), [a, b], [], 1, False).results
        for name, found, wanted in zip(names, results, expected, strict=True):
            defined_for = b != 0 if name in ("floor_divide", "remainder") else slice(None)
            np.testing.assert_array_equal(
                found[defined_for], wanted.astype(found.dtype)[defined_for], name
            )


@pytest.mark.parametrize("dtype", [x for x in DTYPES if x.kind in "iu"], ids=str)
def test_overflow_tests_agree_with_pythons_integers(dtype):
    names, program = every_primop(dtype)
    low, high = limits(dtype)
    for a, b in itertools.product(samples(dtype).tolist(), repeat=2):
        found = dict(zip(names, interpret(program, [a, b]), strict=True))
        for name, exact in (("add", a + b), ("subtract", a - b), ("multiply", a * b)):
            assert found[f"{name}_overflows"] == (not low <= exact <= high), (name, a, b)
