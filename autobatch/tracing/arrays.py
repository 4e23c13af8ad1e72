"""Reading and writing the elements of one member's arrays, directly and through views."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autobatch.instructions import INT, Array, Const, UnsupportedError
from autobatch.instructions.builder import check_size
from autobatch.primops import Term, core
from autobatch.tracing.arithmetic import known_type, natural
from autobatch.tracing.differences import difference
from autobatch.tracing.frame import Frame, number, numpy_value
from autobatch.tracing.heap import Ref, ref_of
from autobatch.tracing.math_module import truncated
from autobatch.tracing.values import (
    NONE,
    Number,
    SizeError,
    Value,
    array_shape,
    convert,
    items_of,
    number_type_of,
    type_of,
    window_of,
)
from autobatch.type_inference import Static, Structure, describe

_NOT_WHOLE = "an index must be an integer"
_CUT_SHORT = "this slice runs past an end of the array, so its length would depend on the data"


def position(frame: Frame, index: Value, size: int) -> Term:
    """A checked integer index, or an array of them, counted from the start."""
    i = convert(frame.builder, index, np.int64)
    i = (i < 0).select(i + size, i)
    (i.cast(np.uint64) >= size).fails(IndexError, f"index out of range for a length of {size}")
    if size == 0 and 0 not in i.shape:
        frame.fail(IndexError, "index into something empty")
    return i


def as_array(frame: Frame, value: Value, dtype: Any = None) -> Term:
    """What `np.asarray` makes of a number, an array, or nested sequences of them."""
    value = frame.peek(value)
    if known := number_type_of(value):
        return converted(frame, value, known.tensor.dtype if dtype is None else dtype)
    if (
        isinstance(value, Structure)
        and value.kind is range
        and all(isinstance(x, Static) for x in value.items)
    ):
        return Term.of(frame.builder, np.arange(*(x.value for x in value.items), dtype=dtype))  # type: ignore[union-attr]
    if (items := items_of(value)) is None:
        raise UnsupportedError(
            f"{describe(type_of(value))} cannot be made an array", "Use numbers."
        )
    parts = [as_array(frame, item, dtype) for item in items]
    if not parts:
        return Term.of(frame.builder, np.empty(0, dtype))
    if len({part.shape for part in parts}) > 1:
        frame.fail(ValueError, "the items of this array differ in shape")
    return reshaped(flattened(parts), (len(parts), *parts[0].shape))


def converted(frame: Frame, value: Value, dtype: Any) -> Term:
    """A number or an array as NumPy stores it in `dtype`."""
    known = known_type(value)
    if np.dtype(dtype).kind in "iu" and known.tensor.dtype.kind == "f" and not known.tensor.shape:
        value = truncated(frame, value)
    if np.dtype(dtype).kind == "b" or known.python is False:
        return natural(frame, value).cast(dtype)
    return convert(frame.builder, value, dtype)


def reshaped(x: Term, shape: tuple[int, ...]) -> Term:
    return x if x.shape == shape else x.apply(core.reshape, attrs=(shape,))


def flattened(parts: list[Term]) -> Term:
    """All the elements of `parts` in one row, in the dtype that they meet in."""
    dtype = np.result_type(*(part.dtype for part in parts))
    first, *others = (reshaped(part.cast(dtype), (math.prod(part.shape),)) for part in parts)
    return first.apply(core.concatenate, *others) if others else first


def picked(x: Term, places: Array) -> Term:
    """The elements of `x` at known flat positions."""
    if places.size == math.prod(x.shape) and np.array_equal(places.ravel(), np.arange(places.size)):
        return reshaped(x, places.shape)
    if not places.size:
        return Term.of(x.emitter, np.empty(places.shape, x.dtype))
    x = x if x.shape else reshaped(x, (1,))
    return x.apply(core.take, Term.of(x.emitter, places.astype(np.int64)), attrs=(len(x.shape),))


def numbered(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def spread(x: Term, shape: tuple[int, ...]) -> Term:
    """`x` broadcast to `shape`."""
    if x.shape == shape:
        return x
    check_size(shape)
    return Term.of(x.emitter, np.ones(shape, bool)).select(x, 0)


def rearranged(frame: Frame, array: Value, change: Callable[[Array], Array]) -> Value:
    """What a NumPy function that only moves elements gives. It is a view if NumPy's would be."""
    x = as_array(frame, array)
    places = _noted(frame, change(base := numbered(x.shape)))
    if (ref := ref_of(array)) and x.shape:
        if frame.session.has_other_orders and np.may_share_memory(places, base):
            other = np.asfortranarray(base)
            if not np.may_share_memory(change(other), other):
                # Whether this is a view depends on the order of memory, which is not followed.
                return frame.borrowed(numpy_value(picked(x, places)), ref.cell)
        layout = _layout(frame, ref)
        if np.may_share_memory(moved := change(layout), layout):
            assert isinstance(array, Structure)
            return _view(frame, array, layout, moved, None)
    copy = numpy_value(picked(x, np.asarray(places)))
    return frame.borrowed(copy) if window_of(array) and np.may_share_memory(places, base) else copy


def _noted(frame: Frame, places: Array) -> Array:
    """Tells the session if the axes of `places` are out of their order in memory."""
    steps = [abs(x) for x, size in zip(places.strides, places.shape, strict=True) if x and size > 1]
    frame.session.has_other_orders |= steps != sorted(steps, reverse=True)
    return places


def _layout(frame: Frame, ref: Ref) -> Array:
    """A NumPy array laid out as the reference is, of each element's distance from the first."""
    if ref.shape is None:
        return numbered(array_shape(frame.peek(Structure(ref, ()))))
    places = ref.places()
    low, high = (int(places.min(initial=0)), int(places.max(initial=0)))
    return np.lib.stride_tricks.as_strided(
        np.arange(low, high + 1)[-low:],
        ref.shape,
        [8 * x for x in ref.strides],
        writeable=ref.writable,
    )


def _view(
    frame: Frame, array: Structure[Value], base: Array, moved: Array, shift: Term | None
) -> Value:
    offset = convert(frame.builder, array.items[0] if array.items else Static(0), np.int64)
    offset = offset + (int(moved.flat[0]) if moved.size else 0) + (0 if shift is None else shift)
    strides = tuple(
        x // base.itemsize if size > 1 else 0
        for x, size in zip(moved.strides, moved.shape, strict=True)
    )
    start = number(offset) if offset.constant is None else Static(offset.constant)
    return Structure(Ref(array.kind.cell, moved.shape, strides, moved.flags.writeable), (start,))


class _Index:
    """An index into an array. `known` is as NumPy takes it, with zeros for what is computed."""

    def __init__(self, frame: Frame, index: Value, shape: tuple[int, ...]) -> None:
        self._frame, self._shape = frame, shape
        self.parts = list(
            index.items if isinstance(index, Structure) and index.kind is tuple else (index,)
        )
        self.known = [self._constant(at) for at in range(len(self.parts))]
        self.is_basic = not any(isinstance(x, np.ndarray) for x in self.known)
        try:
            # On a view of no memory, so that NumPy checks the constants.
            np.broadcast_to(0, shape)[tuple(self.known)]
        except (IndexError, TypeError, ValueError) as error:
            frame.fail(type(error), str(error))

    def _constant(self, at: int) -> Any:
        frame, part = self._frame, self._frame.peek(self.parts[at])
        if isinstance(part, Static) and (part.value is None or part.value is ...):
            return part.value
        if isinstance(part, Structure) and part.kind is slice:
            bounds = [x.value for x in part.items if isinstance(x, Static)]
            return slice(*bounds) if len(bounds) == 3 else self._window(at, *part.items)
        x = as_array(frame, part)
        if x.dtype.kind == "f" and 0 not in x.shape:
            if not isinstance(part, Number) or part.narrow is None or part.narrow.kind == "f":
                frame.fail(IndexError, _NOT_WHOLE)
            (~frame.term(part.narrowed)).fails(IndexError, _NOT_WHOLE)
        if isinstance(x.operand, Const):
            self.parts[at] = Static(None)
            return (
                x.operand.array.astype(int if x.dtype.kind != "b" else bool)
                if x.shape or x.dtype.kind == "b"
                else int(x.constant)
            )
        if x.dtype.kind == "b":
            raise SizeError("the size of what a mask selects depends on the data")
        self.parts[at] = numpy_value(x)
        return np.zeros(x.shape, int) if x.shape else 0

    def _window(self, at: int, start: Value, stop: Value, step: Value) -> slice:
        """A slice that starts at a computed place. Its part becomes that start."""
        ends = [x.operand for x in (start, stop) if isinstance(x, Number) and x.operand.type == INT]
        length = difference(self._frame.builder, *ends[::-1]) if len(ends) == 2 else None
        is_plain = length is not None and length > 0 and step in (NONE, Static(1))
        # Unrolling is better, since a slice at a known place may be cut short.
        if not is_plain or self._frame.session.can_unroll:
            raise SizeError("the length of this slice depends on the data")
        self.parts[at] = start
        return slice(0, length)

    def shift(self, strides: tuple[int, ...]) -> Term | None:
        """How far the computed parts move each element, in an array with these strides."""
        used = [
            x.ndim
            if isinstance(x, np.ndarray) and x.dtype.kind == "b"
            else x is not None and x is not ...
            for x in self.known
        ]
        total = None
        for at, part in enumerate(self.parts):
            if not isinstance(part, Number):
                continue
            after_ellipsis = any(x is ... for x in self.known[:at])
            axis = len(self._shape) - sum(used[at:]) if after_ellipsis else sum(used[:at])
            if isinstance(window := self.known[at], slice):
                start, size = natural(self._frame, part), self._shape[axis]
                last = (start < 0).select(start.like(-1), size) - window.stop
                ((start < -size) | (start > last)).fails(IndexError, _CUT_SHORT, limit=True)
            moved = position(self._frame, part, self._shape[axis]) * strides[axis]
            if moved.shape:
                # Which element of the index each element of the result follows.
                sizes = [*self._shape[:axis], math.prod(moved.shape), *self._shape[axis + 1 :]]
                along = np.broadcast_to(np.indices(sizes, sparse=True)[axis], sizes)
                moved = picked(
                    moved, along[(*self.known[:at], numbered(moved.shape), *self.known[at + 1 :])]
                )
            total = moved if total is None else total + moved
        return total


def _strides(layout: Array) -> tuple[int, ...]:
    return tuple(x // layout.itemsize for x in layout.strides)


def array_item(frame: Frame, array: Value, key: Value) -> Value:
    held = frame.peek(array)
    index = _Index(frame, key, shape := array_shape(held))
    if (ref := ref_of(array)) and index.is_basic and isinstance(array, Structure):
        layout = _layout(frame, ref)
        view = _view(
            frame,
            array,
            layout,
            layout[(*index.known, *([] if ... in index.known else [...]))],
            index.shift(_strides(layout)),
        )
        return view if ref_of(view).shape else frame.peek(view)  # type: ignore[union-attr]
    leading = next((at for at, x in enumerate(index.known) if type(x) is not int), len(index.known))
    if leading and index.is_basic:
        parts = [
            Static(x) if isinstance(part, Static) else part
            for x, part in zip(index.known[:leading], index.parts, strict=False)
        ]
        rows = _rows(frame, held, parts)
        rest = key.items[leading:] if isinstance(key, Structure) and key.kind is tuple else ()
        return array_item(frame, rows, Structure(tuple, rest)) if rest else rows
    if len(index.parts) == 1 and isinstance(index.parts[0], Number) and not index.is_basic:
        chosen = position(frame, index.parts[0], shape[0])
        return numpy_value(natural(frame, held).apply(core.take, chosen, attrs=(1,)))
    x, layout = natural(frame, held), numbered(shape)
    places = _noted(frame, np.asarray(layout[tuple(index.known)]))
    shift = index.shift(_strides(layout))
    if shift is None or not places.size:
        part = numpy_value(picked(x, places))
    else:
        part = numpy_value(
            x.apply(core.take, shift + Term.of(frame.builder, places), attrs=(len(shape),))
        )
    return frame.borrowed(part) if index.is_basic and isinstance(held, Structure) else part


def _rows(frame: Frame, array: Value, indices: list[Value]) -> Value:
    shape = array_shape(array)
    flat = convert(
        frame.builder, array.items[0] if isinstance(array, Structure) else Static(0), np.int64
    )
    for index, size in zip(indices, shape, strict=False):
        flat = flat * size + position(frame, index, size)
    if not isinstance(array, Structure):
        return numpy_value(natural(frame, array).apply(core.take, flat, attrs=(len(indices),)))
    part = Structure(replace(array.kind, axes=array.kind.axes + len(indices)), (number(flat),))
    return (
        part
        if len(indices) < len(shape)
        else Number(natural(frame, part).operand, Const.of(array.kind.python))
    )


def set_array_item(frame: Frame, array: Value, key: Value, value: Value) -> None:
    ref = frame.cell_of(array)
    assert isinstance(array, Structure)
    if not ref.writable:
        frame.fail(ValueError, "assignment destination is read-only")
    whole = natural(frame, frame.peek(Structure(Ref(ref.cell), ())))
    new, layout = as_array(frame, value, whole.dtype), _layout(frame, ref)
    mask = number_type_of(frame.peek(key))
    if (
        mask
        and mask.tensor.dtype.kind == "b"
        and mask.tensor.shape == layout.shape
        and not new.shape
    ):
        new = natural(frame, frame.peek(key)).select(new, natural(frame, frame.peek(array)))
        key = Static(...)
    index = _Index(frame, key, layout.shape)
    places, shift = np.asarray(layout[tuple(index.known)]), index.shift(_strides(layout))
    try:
        np.empty(places.shape, bool)[...] = np.empty(new.shape, bool)
    except ValueError as error:
        frame.fail(ValueError, str(error))
    new = spread(reshaped(new, new.shape[max(0, len(new.shape) - places.ndim) :]), places.shape)
    flat = convert(frame.builder, array.items[0] if array.items else Static(0), np.int64)
    flat = (flat if shift is None else flat + shift) + Term.of(frame.builder, places)
    if isinstance(flat.operand, Const) and np.array_equal(
        flat.operand.array, numbered(whole.shape)
    ):
        frame.write(ref, numpy_value(new))
    elif places.size:
        frame.write(ref, numpy_value(whole.apply(core.put, flat, new)))
