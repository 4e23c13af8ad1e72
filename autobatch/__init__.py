"""Run Python written for one example, with its branches, loops and recursion, over a batch."""

import importlib
from typing import TYPE_CHECKING, Any

from autobatch.backends import NumpyBackend, adapter
from autobatch.frontend import (
    Batched,
    Context,
    Status,
    batch,
    batchify,
    check,
    per_example,
    primitive,
    truthy,
    unbatchify,
)
from autobatch.inspection import DifferenceError
from autobatch.instructions import TensorType, UnsupportedError
from autobatch.type_inference import TypeMismatchError

if TYPE_CHECKING:
    from autobatch import mcmc as mcmc
    from autobatch import random as random
    from autobatch.backends.jax_backend import JaxBackend as JaxBackend
    from autobatch.backends.tensorflow_backend import TensorFlowBackend as TensorFlowBackend
    from autobatch.backends.torch_backend import TorchBackend as TorchBackend

__all__ = [
    "Batched",
    "Context",
    "DifferenceError",
    "NumpyBackend",
    "Status",
    "TensorType",
    "TypeMismatchError",
    "UnsupportedError",
    "batch",
    "batchify",
    "check",
    "per_example",
    "primitive",
    "truthy",
    "unbatchify",
]


_BACKENDS = {"JaxBackend": "jax", "TensorFlowBackend": "tensorflow", "TorchBackend": "torch"}


def __getattr__(name: str) -> Any:
    """A framework is imported only when its backend is asked for."""
    if name in _BACKENDS:
        return adapter(_BACKENDS[name])
    if name in ("mcmc", "random"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
