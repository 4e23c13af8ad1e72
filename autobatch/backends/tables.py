"""The parts that the frameworks' tables of primops and of functions have in common."""

import functools
from collections.abc import Callable
from typing import Any

from autobatch.backends.interface import Tensor
from autobatch.instructions import PrimOp
from autobatch.primops import LIBRARY

Operations = dict[PrimOp, Callable[..., Tensor]]
# The functions of the C library that every framework has, under the same names.
_LIBRARY = (
    "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 lgamma log log1p nextafter "
    "pow sin sinh tan tanh"
).split()
_ELEMENTWISE = [*_LIBRARY, *"abs add ceil divide floor multiply negative sqrt subtract".split()]


def library_of(module: Any) -> Operations:
    """The library primops, as the functions of `module`. No framework has an exact version."""

    def inexact(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *args: function(*(x for x in args if not isinstance(x, str)))

    return {LIBRARY[name]: inexact(getattr(module, name)) for name in _LIBRARY}


def elementwise_names(module: Any) -> dict[int, str]:
    """NumPy's name for each elementwise function of `module` that has a primop, by identity."""
    found = (name for name in _ELEMENTWISE if hasattr(module, name))
    return {id(getattr(module, name)): "absolute" if name == "abs" else name for name in found}


def with_rows(shape: tuple[int | None, ...], value: Tensor) -> list[int]:
    """The attribute of a reshape, with the batch size of `value` filled in."""
    return [value.shape[0] if size is None else size for size in shape]


@functools.cache
def method_of(package: str, name: str, is_property: bool) -> Callable[..., Any]:
    """An attribute of a framework's tensors, as a function that counts as the framework's own.

    A method that writes, which PyTorch marks with an underscore, writes to a copy.
    """

    def method(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(tensor.clone() if name.endswith("_") else tensor, name)
        return found if is_property else found(*args, **kwargs)

    method.__name__, method.__module__ = name, package
    return method


def is_method(callee: Any) -> bool:
    """Whether `method_of` made it."""
    return getattr(callee, "__globals__", None) is globals()


def unrewritten(where: Callable[..., Tensor], a: Tensor, b: Tensor, nan: Tensor) -> list[Tensor]:
    """The operands of a division, in a form that XLA leaves alone.

    It would multiply by a reciprocal or regroup two divisions, and `int(x / 49)` would change.
    """
    is_nan = a != a
    return [where(is_nan, nan, a), where(is_nan, nan, b)]
