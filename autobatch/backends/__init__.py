"""One thin adapter for each array library. A library is imported only once it is in use."""

import functools
import importlib
from typing import Any

from autobatch.backends.interface import Backend, State, Tensor
from autobatch.backends.numpy_backend import NUMPY, NumpyBackend

_TENSORFLOW = "tensorflow_backend.TensorFlowBackend"
# The adapter for each package.
_ADAPTERS = {"tensorflow": _TENSORFLOW, "keras": _TENSORFLOW, "tf_keras": _TENSORFLOW}


def adapter(package: str) -> Any:
    """The class of a package's backend."""
    module, name = _ADAPTERS[package].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


@functools.lru_cache(maxsize=1024)
def _from_modules(*modules: Any) -> Backend | None:
    packages = (str(module).partition(".")[0] for module in modules)
    return next((adapter(x)() for x in packages if x in _ADAPTERS), None)


def backend_of_tensor(value: Any) -> Backend | None:
    """The backend of a framework's tensor or variable."""
    kind = type(value)
    return (
        backend_of_code(value)
        if hasattr(kind, "__array__") and kind.__module__ != "numpy"
        else None
    )


def backend_of_code(value: Any) -> Backend | None:
    """The backend of a framework's function, or of an instance or method of one of its classes."""
    owner = getattr(value, "__self__", value)
    modules = (base.__module__ for base in type(owner).__mro__)
    return _from_modules(getattr(value, "__module__", None), *modules)


__all__ = [
    "NUMPY",
    "Backend",
    "NumpyBackend",
    "State",
    "Tensor",
    "adapter",
    "backend_of_code",
    "backend_of_tensor",
]
