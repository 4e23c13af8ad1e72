"""Calls to NumPy and `scipy.special`, on one member's values."""

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from autobatch.instructions import Const, UnsupportedError, is_supported
from autobatch.tracing import numpy_prelude, reductions, ufuncs
from autobatch.tracing.arrays import (
    as_array,
    flattened,
    numbered,
    picked,
    rearranged,
    spread,
)
from autobatch.tracing.frame import Frame, numpy_value
from autobatch.tracing.impurity import impurity_remedy, module_of
from autobatch.tracing.math_module import Rule
from autobatch.tracing.sequences import unpack
from autobatch.tracing.values import (
    NONE,
    SizeError,
    Value,
    array_shape,
    known_value,
    number_type_of,
)
from autobatch.type_inference import Static, Structure

# An array that is built while tracing has at most this many elements.
_MOST_CONSTANTS = 1 << 22
_CONSTANT = Static("constant")
# These give an array, and not a scalar, even where it has no axes.
_ALWAYS_ARRAYS = {np.array, np.asarray, np.copy, np.squeeze, np.empty, np.full, np.ones, np.zeros}
_ALWAYS_ARRAYS |= {np.empty_like, np.full_like, np.ones_like, np.zeros_like}


def is_numpy(function: Any) -> bool:
    """Its source is no use to follow, and a refusal in it would not be at the user's line."""
    return isinstance(function, np.ufunc) or module_of(function).partition(".")[0] == "numpy"


def _on_constants(frame: Frame, function: Any, *args: Value, **kwargs: Value) -> Any:
    given = [known_value(frame.snapshot(x)) for x in args]
    named = {name: known_value(frame.snapshot(x)) for name, x in kwargs.items()}
    try:
        return function(*given, **named)
    except (TypeError, ValueError, IndexError, MemoryError) as error:
        frame.fail(type(error) if type(error).__module__ == "builtins" else ValueError, str(error))


def _planned_size(function: Any, given: list[Any]) -> float:
    """About how many elements a call would make, so that it need not be made to find out."""
    if function is np.arange and 0 < len(given) < 4:
        start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
        return float((stop - start) / (step or 1))
    if function in (np.eye, np.identity, np.tri):
        return float(math.prod((given[:2] * 2)[:2]))
    shapes = given[2:3] if function in (np.geomspace, np.linspace, np.logspace) else given[:1]
    return float(np.prod(shapes, dtype=float))


def _created(function: Any, frame: Frame, *args: Value, **kwargs: Value) -> Value:
    sized = [
        *args,
        *(kwargs[name] for name in ("shape", "N", "n", "stop", "num") if name in kwargs),
    ]
    with suppress(TypeError, ValueError):
        _refuse_large(_planned_size(function, [known_value(frame.snapshot(x)) for x in sized]))
    array = _on_constants(frame, np.zeros if function is np.empty else function, *args, **kwargs)
    _dtype(Static(array.dtype))
    _refuse_large(array.size)
    return numpy_value(frame.term(Const.of(array)))


def _refuse_large(size: float) -> None:
    if size > _MOST_CONSTANTS:
        raise UnsupportedError(
            f"this makes an array of {size:.0f} elements, and the limit is {_MOST_CONSTANTS}",
            "Make it outside the function, to be shared, or work on it in parts.",
        )


def _dtype(dtype: Value) -> Any:
    if dtype == NONE:
        return None
    if not is_supported(found := np.dtype(known_value(dtype))):
        raise UnsupportedError(
            f"{found} is not supported", "Use bools, integers, float32 or float64."
        )
    return found


def _array(frame: Frame, items: Value, dtype: Value = NONE) -> Value:
    return numpy_value(as_array(frame, items, _dtype(dtype)))


def _asarray(frame: Frame, a: Value, dtype: Value = NONE) -> Value:
    known, wanted = number_type_of(frame.peek(a)), _dtype(dtype)
    same = known and known.tensor.shape and (wanted is None or wanted == known.tensor.dtype)
    return a if same else _array(frame, a, dtype)


def _astype(frame: Frame, x: Value, dtype: Value) -> Value:
    return numpy_value(as_array(frame, x).cast(_dtype(dtype)))


def _full(frame: Frame, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    sizes = _on_constants(frame, np.empty, shape, Static(bool)).shape
    return numpy_value(spread(as_array(frame, fill_value, _dtype(dtype)), sizes))


def _full_like(frame: Frame, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    model = as_array(frame, a)
    return numpy_value(
        spread(as_array(frame, fill_value, _dtype(dtype) or model.dtype), model.shape)
    )


def _moved(function: Any, frame: Frame, a: Value, *args: Value, **kwargs: Value) -> Value:
    """A function that only moves the elements of its first argument."""
    return rearranged(
        frame, a, lambda places: _on_constants(frame, partial(function, places), *args, **kwargs)
    )


def _joined(function: Any, frame: Frame, arrays: Value, *args: Value, **kwargs: Value) -> Value:
    """A function that only moves the elements of a sequence of arrays."""
    parts = [as_array(frame, x) for x in unpack(frame, arrays)]
    starts = np.cumsum([0, *(math.prod(x.shape) for x in parts)])
    places = [numbered(x.shape) + start for x, start in zip(parts, starts, strict=False)]
    found = _on_constants(frame, partial(function, places), *args, **kwargs)
    return numpy_value(picked(flattened(parts), found))


def _padded(function: Any, frame: Frame, a: Value, *args: Value, **kwargs: Value) -> Value:
    """A function that moves the elements of its first argument, and puts zeros elsewhere."""
    x = as_array(frame, a)
    if function is np.diag and len(x.shape) == 2:
        return _moved(function, frame, a, *args, **kwargs)
    places = _on_constants(frame, partial(function, numbered(x.shape) + 1), *args, **kwargs)
    return numpy_value(picked(flattened([x.like(0), x]), places))


def _pad(frame: Frame, array: Value, pad_width: Value, mode: Value = _CONSTANT) -> Value:
    if known_value(mode) not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise UnsupportedError("this mode of np.pad computes its values", "Use np.concatenate.")
    return _padded(np.pad, frame, array, pad_width, mode)


def _where(frame: Frame, condition: Value, x: Value, y: Value) -> Value:
    a, b = ufuncs.promoted(frame, x, y)
    test = as_array(frame, condition, bool)
    ufuncs.check_shapes(frame, test, a, b)
    return numpy_value(test.select(a, b))


def _fact(function: Any, frame: Frame, a: Value) -> Value:
    found = function(np.broadcast_to(0, as_array(frame, a).shape))
    return (
        Structure(tuple, tuple(map(Static, found))) if isinstance(found, tuple) else Static(found)
    )


def _ragged(frame: Frame, *args: Value, **kwargs: Value) -> Value:
    raise SizeError("the size of this result depends on the data")


def _each(rule: Any, names: str) -> dict[Any, Rule]:
    return {getattr(np, name): partial(rule, getattr(np, name)) for name in names.split()}


def _like(fill: int) -> Rule:
    return lambda frame, a, dtype=NONE: _full_like(frame, a, Static(fill), dtype)


RULES: dict[Any, Rule] = {
    **_each(_created, "arange empty eye geomspace identity linspace logspace ones tri zeros"),
    **_each(_moved, "broadcast_to diagonal expand_dims flip fliplr flipud moveaxis ravel repeat"),
    **_each(_moved, "reshape roll rot90 squeeze swapaxes tile transpose atleast_1d atleast_2d"),
    **_each(_joined, "column_stack concatenate hstack stack vstack"),
    **_each(_padded, "diag tril triu"),
    **_each(_fact, "ndim shape size"),
    **dict.fromkeys((np.argwhere, np.flatnonzero, np.nonzero, np.unique), _ragged),
    **{
        kind: partial(_asarray, dtype=Static(kind))
        for kind in set(np.sctypeDict.values())
        if is_supported(np.dtype(kind))
    },
    np.array: _array,
    np.asarray: _asarray,
    np.astype: _astype,
    np.copy: _array,
    np.empty_like: _like(0),
    np.full: _full,
    np.full_like: _full_like,
    np.ones_like: _like(1),
    np.pad: _pad,
    np.where: _where,
    np.zeros_like: _like(0),
    **reductions.RULES,
}


def call_numpy(
    frame: Frame, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    name = getattr(function, "__name__", "")
    if function in (np.finfo, np.iinfo, np.dtype, np.result_type):
        return Static(_on_constants(frame, function, *args, **kwargs))
    written = numpy_prelude.FUNCTIONS.get(function)
    if function is np.linspace and not all(isinstance(x, Static) for x in args[:2]):
        written = numpy_prelude.linspace
    if function is np.where and len(args) == 1:
        return _ragged(frame)
    if isinstance(function, np.ufunc) and function not in RULES:
        if kwargs or len(args) != function.nin:
            raise UnsupportedError(
                f"{name}() takes only its {function.nin} operands here", "Assign its result."
            )
        return ufuncs.call_ufunc(frame, function, args)
    if not written and function not in RULES:
        remedy = (
            impurity_remedy(function)
            or "Write it out, or mark a function that calls it with autobatch.per_example."
        )
        raise UnsupportedError(f"numpy.{name}() cannot be batched", remedy)
    try:
        inspect.signature(written or partial(RULES[function], frame)).bind(*args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(
            f"this form of numpy.{name}() is not supported: {error}", "Leave out that argument."
        ) from None
    if written:
        return frame.call(written, *args, **kwargs)
    result = RULES[function](frame, *args, **kwargs)
    if function in _ALWAYS_ARRAYS and frame.is_users and not array_shape(frame.peek(result)):
        frame.session.has_arrays_of_no_axes = True
    return result
