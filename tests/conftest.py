import functools

import pytest

import autobatch
from autobatch.engines.native.target import available_targets


@pytest.fixture(autouse=True)
def always_packed(monkeypatch):
    """Batches in tests are too small to earn a large program its packed form."""
    monkeypatch.setattr("autobatch.engines.native.engine._FREE_SECONDS", 1e9)


@pytest.fixture(params=list(available_targets()))
def target(request, monkeypatch):
    """Each form of native code that this processor runs."""
    monkeypatch.setenv("AUTOBATCH_TARGET", request.param)
    return request.param


@pytest.fixture(params=["native", "stackless", "masked"])
def batch(request):
    """The decorator, for each engine."""
    return functools.partial(autobatch.batch, engine=request.param)


@pytest.fixture(params=["in lanes", *available_targets(), "stackless", "masked"])
def batch_arrays(request, monkeypatch):
    """The decorator, for each engine and for each way in which native code keeps arrays."""
    if request.param in available_targets():
        monkeypatch.setenv("AUTOBATCH_TARGET", request.param)
        monkeypatch.setattr("autobatch.engines.native.forms._LANE_ELEMENTS", -1)
    engine = request.param if request.param in ("stackless", "masked") else "native"
    return functools.partial(autobatch.batch, engine=engine)


@pytest.fixture(params=[*available_targets(), "stackless", "masked"])
def batch_everywhere(request, monkeypatch):
    """The decorator, for each engine and each form of native code."""
    if request.param not in available_targets():
        return functools.partial(autobatch.batch, engine=request.param)
    monkeypatch.setenv("AUTOBATCH_TARGET", request.param)
    return functools.partial(autobatch.batch, engine="native")
