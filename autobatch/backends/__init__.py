"""One thin adapter for each array library."""

from autobatch.backends.interface import Backend, State, Tensor
from autobatch.backends.numpy_backend import NumpyBackend

__all__ = ["Backend", "NumpyBackend", "State", "Tensor"]
