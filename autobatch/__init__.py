"""Run Python written for one example, with its branches, loops and recursion, over a batch."""

from autobatch.backends import NumpyBackend
from autobatch.frontend import Batched, Status, batch
from autobatch.instructions import TensorType, UnsupportedError
from autobatch.type_inference import TypeMismatchError

__all__ = [
    "Batched",
    "NumpyBackend",
    "Status",
    "TensorType",
    "TypeMismatchError",
    "UnsupportedError",
    "batch",
]
