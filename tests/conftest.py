import functools
import importlib
import os

import pytest

import autobatch
from autobatch.engines.native.target import available_targets

FRAMEWORKS = ("dask", "distributed", "jax", "keras", "tensorflow", "torch")


def pytest_addoption(parser):
    parser.addoption(
        "--require-frameworks",
        action="store_true",
        help="fail, rather than skip, each test that needs a package which is not installed",
    )


def pytest_configure(config):
    os.environ["AUTOBATCH_CACHE"] = ""
    if config.getoption("--require-frameworks"):
        patch = pytest.MonkeyPatch()
        patch.setattr(pytest, "importorskip", lambda name, **_: importlib.import_module(name))
        config.add_cleanup(patch.undo)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """The manual's code, for one, imports its frameworks as a user would."""
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if error.name in FRAMEWORKS:
            pytest.importorskip(error.name)
        raise


@pytest.fixture(autouse=True)
def always_packed(monkeypatch):
    """Batches in tests are too small to earn a large program its packed form."""
    monkeypatch.setattr("autobatch.engines.native.launching._FREE_SECONDS", 1e9)


@pytest.fixture(params=list(available_targets()))
def target(request, monkeypatch):
    """Each form of native code that this processor runs."""
    monkeypatch.setenv("AUTOBATCH_TARGET", request.param)
    return request.param


@pytest.fixture(params=["native", "stackless", "masked"])
def batch(request):
    """The decorator, for each engine."""
    return functools.partial(autobatch.batch, engine=request.param)


@pytest.fixture(params=["as chosen", "buffers", *available_targets(), "stackless", "masked"])
def batch_arrays(request, monkeypatch):
    """The decorator, for each engine and for each way in which native code keeps arrays."""
    if request.param in available_targets():
        monkeypatch.setenv("AUTOBATCH_TARGET", request.param)
    if request.param in ("buffers", *available_targets()):
        strategy = "buffers" if request.param == "buffers" else "handles"
        monkeypatch.setattr(
            "autobatch.engines.native.strategy.array_strategy",
            lambda program: "lanes" if program.foreign else strategy,
        )
    engine = request.param if request.param in ("stackless", "masked") else "native"
    return functools.partial(autobatch.batch, engine=engine)


@pytest.fixture(params=[*available_targets(), "stackless", "masked"])
def batch_everywhere(request, monkeypatch):
    """The decorator, for each engine and each form of native code."""
    if request.param not in available_targets():
        return functools.partial(autobatch.batch, engine=request.param)
    monkeypatch.setenv("AUTOBATCH_TARGET", request.param)
    return functools.partial(autobatch.batch, engine="native")
