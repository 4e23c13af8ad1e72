import functools

import numpy as np
import pytest

import autobatch


@pytest.fixture(params=["auto", "stackless", "masked", "xla", "function", "session"])
def run(request):
    """Runs a function on NumPy arguments in one of TensorFlow's modes, and gives NumPy back."""
    from tests.backends.tensorflow_modes import MODES, as_numpy

    def call(function, *args, **options):
        return as_numpy(MODES[request.param](function, *map(np.asarray, args), **options))

    call.mode = request.param
    return call


@pytest.fixture(params=["stackless", "masked", "xla"])
def batch_on_tensorflow(request):
    engine = "masked" if request.param == "xla" else request.param
    backend = autobatch.TensorFlowBackend(jit_compile=request.param == "xla")
    return functools.partial(autobatch.batch, engine=engine, backend=backend)
