import pytest

import autobatch
from tests.backends.agreement import EVERY_DTYPE, assert_primops_agree, normal
from tests.reference import assert_close_to_loop, assert_matches_loop
from tests.tracing import test_numpy
from tests.tracing.test_operators import CLOSE, EXACT, case

pytest.importorskip("tensorflow")


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_tensorflow_agrees_with_numpy_on_every_primop(dtype, jit_compile):
    assert_primops_agree(autobatch.TensorFlowBackend(jit_compile), dtype)


@pytest.mark.parametrize("name", EXACT)
def test_an_operator_is_an_exact_copy_of_pythons(batch_on_tensorflow, name):
    texts = [x for x in EXACT[name] if not any(word in x for word in ("-1060", "ulp", "nextafter"))]
    function, *columns = case(name.split()[0], *texts)
    xla = batch_on_tensorflow.keywords["backend"].jit_compile
    assert_matches_loop(batch_on_tensorflow(function), *normal(*columns), ulps=int(xla))


@pytest.mark.parametrize("name", CLOSE)
def test_a_library_function_is_close_and_has_pythons_errors(batch_on_tensorflow, name):
    function, *columns = case(name.split()[0], *CLOSE[name])
    assert_matches_loop(
        batch_on_tensorflow(function),
        *normal(*columns),
        ulps=2000 if "gamma" in name or batch_on_tensorflow.keywords["backend"].jit_compile else 8,
    )


@pytest.mark.parametrize("name", test_numpy.EXPRESSIONS)
def test_numpys_functions_run_on_tensorflow(batch_on_tensorflow, name):
    function, *columns = test_numpy.case(test_numpy.EXPRESSIONS[name])
    assert_close_to_loop(batch_on_tensorflow(function), *columns, same_dtypes=True)
