import itertools

import numpy as np
import pytest

from autobatch import NumpyBackend, TensorFlowBackend
from autobatch.engines import MaskedEngine
from tests.primops.test_records import DTYPES, every_primop, samples
from tests.reference import assert_close_to_loop, assert_matches_loop
from tests.tracing import test_numpy
from tests.tracing.test_operators import CLOSE, EXACT, case


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype("i2"), np.dtype("u2")], ids=str)
def test_tensorflow_agrees_with_numpy_on_every_primop(dtype, jit_compile):
    names, program = every_primop(dtype)
    a, b = np.array(list(itertools.product(samples(dtype), repeat=2)), dtype).T.copy()
    wanted, found = (
        MaskedEngine(program, x).run(len(a), [x.convert(a), x.convert(b)], [], 1, False).results
        for x in (NumpyBackend(), TensorFlowBackend(jit_compile))
    )
    for name, mine, theirs in zip(names, found, wanted, strict=True):
        defined_for = b != 0 if name in ("floor_divide", "remainder") else slice(None)
        np.testing.assert_array_equal(mine.numpy()[defined_for], theirs[defined_for], name)


def normal(function, *columns):
    """Without the members that hold or give subnormal floats, which TensorFlow reads as zero."""
    keep = np.all(
        [(x == 0) | ~((abs(x * 1.0) < 1e-300) | (abs(x * 1.0) == 1e308)) for x in columns], 0
    )
    return [x[keep] for x in columns]


@pytest.mark.parametrize("name", EXACT)
def test_an_operator_is_an_exact_copy_of_pythons(batch_on_tensorflow, name):
    texts = [x for x in EXACT[name] if not any(word in x for word in ("-1060", "ulp", "nextafter"))]
    function, *columns = case(name.split()[0], *texts)
    xla = batch_on_tensorflow.keywords["backend"].jit_compile
    assert_matches_loop(batch_on_tensorflow(function), *normal(function, *columns), ulps=int(xla))


@pytest.mark.parametrize("name", CLOSE)
def test_a_library_function_is_close_and_has_pythons_errors(batch_on_tensorflow, name):
    function, *columns = case(name.split()[0], *CLOSE[name])
    assert_matches_loop(
        batch_on_tensorflow(function),
        *normal(function, *columns),
        ulps=2000 if "gamma" in name or batch_on_tensorflow.keywords["backend"].jit_compile else 8,
    )


@pytest.mark.parametrize("name", test_numpy.EXPRESSIONS)
def test_numpys_functions_run_on_tensorflow(batch_on_tensorflow, name):
    function, *columns = test_numpy.case(test_numpy.EXPRESSIONS[name])
    assert_close_to_loop(batch_on_tensorflow(function), *columns, same_dtypes=True)
