"""A framework's functions and methods, in the forms where they mean what NumPy's do.

Those forms become primops, which every engine has. Any other form is left to the framework.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from autobatch.instructions import FALSE
from autobatch.primops import LIBRARY, core, defined
from autobatch.tracing import arithmetic, numpy_prelude
from autobatch.tracing.arithmetic import natural
from autobatch.tracing.frame import Frame, numpy_value
from autobatch.tracing.heap import ref_of
from autobatch.tracing.sequences import subscript
from autobatch.tracing.values import (
    Number,
    Value,
    array_shape,
    convert,
    items_of,
    number_type_of,
    window_of,
)
from autobatch.type_inference import Static, Structure

_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_OF_FLOATS = {
    op.name: op
    for op in (core.sqrt, core.floor, core.ceil, core.absolute, core.negative, *LIBRARY.values())
}
_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}


def call_elementwise(frame: Frame, name: str, args: Sequence[Value]) -> Value | None:
    """The primops for a framework's function on floats, where there are any."""
    types = [number_type_of(x) for x in args if not isinstance(x, Static)]
    if not all(map(number_type_of, args)) or {x and x.tensor.dtype.kind for x in types} != {"f"}:
        return None
    if name in _OPERATORS and len(args) == 2:
        # A framework divides by zero as NumPy does. Its scalars still take the other's precision.
        dtype = arithmetic.Pair(frame, *args).dtype
        left, right = (Number(convert(frame.builder, x, dtype).operand, FALSE) for x in args)
        return arithmetic.binary(frame, _OPERATORS[name], left, right)
    if len(args) != 1:
        return None
    x = natural(frame, args[0])
    if name == "lbeta" and x.shape[-1:] > (0,):
        return numpy_value(defined.log_beta(x.cast(np.float64)).cast(x.dtype))
    if name in ("relu", "square"):
        return numpy_value((x <= 0).select(0, x) if name == "relu" else x * x)
    if name not in _OF_FLOATS:
        return None
    wide = x.cast(np.float64) if name in LIBRARY else x
    return numpy_value(wide.apply(_OF_FLOATS[name]).cast(x.dtype))


def call_equivalent(
    frame: Frame, name: str, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value | None:
    if name not in _FORMS or not args:
        return None
    rule, most, keywords = _FORMS[name]
    named = {_KEYWORDS.get(key, key): x for key, x in kwargs.items()}
    if len(args) > most or not named.keys() <= set(keywords.split()):
        return None
    return rule(frame, *args, **named)


def _dtypes(frame: Frame, values: Sequence[Value]) -> set[Any]:
    """With `None` for anything but a number or an array that is computed."""
    types = (None if isinstance(x, Static) else number_type_of(frame.peek(x)) for x in values)
    return {x and x.tensor.dtype for x in types}


def _on_array(
    function: Any, kinds: str, frame: Frame, x: Value, *args: Value, **kwargs: Value
) -> Any:
    known = number_type_of(frame.peek(x))
    fits = known and known.tensor.shape and known.tensor.dtype.kind in kinds
    return frame.call(function, x, *args, **kwargs) if fits else None


def _product(function: Any, frame: Frame, *args: Value) -> Value | None:
    alike = len(args) == 2 and len(_dtypes(frame, args)) == 1
    return _on_array(function, "f", frame, *args) if alike else None


def _joined(function: Any, frame: Frame, arrays: Value, *args: Value, **kwargs: Value) -> Any:
    dtypes = _dtypes(frame, items_of(frame.peek(arrays)) or ())
    alike = len(dtypes) == 1 and None not in dtypes
    return frame.call(function, arrays, *args, **kwargs) if alike else None


def _reshape(frame: Frame, x: Value, *shape: Value) -> Value | None:
    # PyTorch's `view` also takes a dtype.
    sizes = shape and all(items_of(frame.peek(n)) is not None or number_type_of(n) for n in shape)
    return _on_array(numpy_prelude.array_reshape, "biuf", frame, x, *shape) if sizes else None


def _squeeze(frame: Frame, x: Value) -> Value | None:
    return _reshape(frame, x, _known(tuple(n for n in array_shape(frame.peek(x)) if n != 1)))


def _detach(frame: Frame, x: Value) -> Value:
    term = natural(frame, frame.peek(x))
    return (
        view_of(frame, [x], numpy_value(term.apply(core.detach))) if term.dtype.kind == "f" else x
    )


def _item(frame: Frame, x: Value) -> Value:
    return frame.call(numpy_prelude.array_item, _detach(frame, x))


def _known(fact: int | tuple[int, ...]) -> Value:
    return Structure(tuple, tuple(map(Static, fact))) if isinstance(fact, tuple) else Static(fact)


def _size(frame: Frame, x: Value, axis: Value | None = None) -> Value:
    shape = _known(array_shape(frame.peek(x)))
    return shape if axis is None else subscript(frame, shape, axis)


def _each(rule: Callable[..., Any], names: str, most: int, keywords: str, *fixed: Any) -> Any:
    return {x: (partial(rule, getattr(np, x), *fixed), most, keywords) for x in names.split()}


# For each name: its rule, which may decline, how many positional arguments that takes, and which
# keywords.
_FORMS: dict[str, tuple[Callable[..., Value | None], float, str]] = {
    **_each(_on_array, "all any prod sum", 2, "axis keepdims", "bif"),
    **_each(_on_array, "mean", 2, "axis keepdims", "f"),
    **_each(_on_array, "argmax argmin expand_dims", 2, "axis", "biuf"),
    **_each(_on_array, "copy max min ravel", 1, "", "biuf"),
    **_each(_on_array, "swapaxes", 3, "", "biuf"),
    **_each(_product, "dot matmul outer", 2, ""),
    **_each(_joined, "concatenate stack", 2, "axis"),
    "asarray": (lambda frame, x: x, 1, ""),
    "detach": (_detach, 1, ""),
    "dim": (lambda frame, x: _known(len(array_shape(frame.peek(x)))), 1, ""),
    "item": (_item, 1, ""),
    "numel": (lambda frame, x: _known(math.prod(array_shape(frame.peek(x)))), 1, ""),
    "reshape": (_reshape, math.inf, ""),
    "size": (_size, 2, "axis"),
    "squeeze": (_squeeze, 1, ""),
}


def view_of(frame: Frame, sources: Sequence[Value], copy: Value) -> Value:
    """A copy of what may be a view of `sources`. A write to either side is then refused."""
    for source in sources:
        if ref := ref_of(source):
            copy = frame.borrowed(copy, ref.cell)
        elif window_of(source):
            copy = frame.borrowed(copy)
    return copy
