"""Run Python written for one example, with its branches, loops and recursion, over a batch."""

from typing import TYPE_CHECKING, Any

from autobatch.backends import NumpyBackend, adapter
from autobatch.frontend import (
    Batched,
    Context,
    Status,
    batch,
    batchify,
    per_example,
    primitive,
    truthy,
    unbatchify,
)
from autobatch.instructions import TensorType, UnsupportedError
from autobatch.type_inference import TypeMismatchError

if TYPE_CHECKING:
    from autobatch.backends.tensorflow_backend import TensorFlowBackend as TensorFlowBackend

__all__ = [
    "Batched",
    "Context",
    "NumpyBackend",
    "Status",
    "TensorType",
    "TypeMismatchError",
    "UnsupportedError",
    "batch",
    "batchify",
    "per_example",
    "primitive",
    "truthy",
    "unbatchify",
]


def __getattr__(name: str) -> Any:
    """TensorFlow is imported only when its backend is asked for."""
    if name == "TensorFlowBackend":
        return adapter("tensorflow")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
