"""One thin adapter for each array library. A library is imported only once it is in use."""

import functools
import importlib
from types import FunctionType
from typing import Any

import numpy as np

from autobatch.backends.interface import Backend, State, Tensor
from autobatch.backends.numpy_backend import NUMPY, NumpyBackend
from autobatch.instructions import Array

# The adapter for each package.
_ADAPTERS = {
    **dict.fromkeys(("tensorflow", "keras", "tf_keras"), "tensorflow_backend.TensorFlowBackend"),
    **dict.fromkeys(("jax", "jaxlib"), "jax_backend.JaxBackend"),
    "torch": "torch_backend.TorchBackend",
}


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
    if not hasattr(kind, "__array__") or kind.__module__ == "numpy":
        return None
    return _from_modules(*(base.__module__ for base in kind.__mro__))


def backend_of_code(value: Any) -> Backend | None:
    """The backend of a framework's function, or of an instance or method of one of its classes."""
    if isinstance(value, FunctionType):
        # What `jax.grad` makes has the module of the function that it wraps.
        return _from_modules(value.__module__, value.__globals__.get("__name__"))
    owner = getattr(value, "__self__", value)
    modules = (base.__module__ for base in type(owner).__mro__)
    return _from_modules(getattr(value, "__module__", None), *modules)


def is_librarys_own(callee: Any) -> bool:
    """Whether a framework itself defines `callee`, as it does not a subclass or a wrapper."""
    owner = callee if getattr(callee, "__self__", None) is None else callee.__self__
    return _from_modules(getattr(owner, "__module__", None)) is not None


def combined(*backends: Backend | None) -> Backend:
    """The first that is a framework's. NumPy goes with any, but no two others go together."""
    first, *others = [x for x in backends if x and x != NUMPY] or [NUMPY]
    for other in others:
        if other.name != first.name:
            raise TypeError(
                f"this call mixes {first.name} and {other.name}. Convert the arrays of one to the "
                f"other, or to NumPy, and call the functions of only one."
            )
    return first


def as_numpy(value: Any) -> Array:
    """The values in an array of any library."""
    backend = backend_of_tensor(value)
    return backend.to_numpy(backend.convert(value)) if backend else np.asarray(value)


__all__ = [
    "NUMPY",
    "Backend",
    "NumpyBackend",
    "State",
    "Tensor",
    "adapter",
    "as_numpy",
    "backend_of_code",
    "backend_of_tensor",
    "combined",
    "is_librarys_own",
]
