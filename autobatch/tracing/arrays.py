"""Indexing and products of one member's arrays."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from autobatch.instructions import FALSE, Const, UnsupportedError
from autobatch.primops import Term, core
from autobatch.tracing.arithmetic import Pair, known_type, natural
from autobatch.tracing.frame import Frame, number
from autobatch.tracing.values import Number, Value, array_shape, convert, number_type_of, type_of
from autobatch.type_inference import Static, Structure, describe

_NOT_WHOLE = "an index must be an integer"


def position(frame: Frame, index: Value, size: int) -> Term:
    """A checked integer index, counted from the start."""
    i = convert(frame.builder, index, np.int64)
    i = (i < 0).select(i + size, i)
    (i.cast(np.uint64) >= size).fails(IndexError, f"index out of range for a length of {size}")
    if size == 0:
        frame.fail(IndexError, "index into something empty")
    return i


def array_item(frame: Frame, array: Value, index: Value) -> Value:
    """Basic indexing: integers, which may be computed, and constant slices, `None` and `...`."""
    indices = index.items if isinstance(index, Structure) and index.kind is tuple else (index,)
    shape, known = array_shape(array), [_constant_index(frame, x) for x in indices]
    try:
        # On a view of no memory: NumPy checks the constants, and finds the result's shape.
        np.broadcast_to(0, shape)[tuple(known)]
    except (IndexError, TypeError, ValueError) as error:
        frame.fail(type(error), str(error))
    leading = next((at for at, x in enumerate(known) if type(x) is not int), len(known))
    if leading:
        array = _rows(frame, array, indices[:leading])
    if leading == len(known):
        return array
    return _rearranged(frame, natural(frame, array), known[leading:], indices[leading:])


def _constant_index(frame: Frame, index: Value) -> Any:
    """`index` as NumPy takes it, with zero for a computed integer."""
    if (
        (known := number_type_of(index))
        and not known.tensor.shape
        and known.tensor.dtype.kind != "b"
    ):
        if known.tensor.dtype.kind == "f":
            if not isinstance(index, Number) or index.narrow is None or index.narrow.kind == "f":
                frame.fail(IndexError, _NOT_WHOLE)
            (~frame.term(index.narrowed)).fails(IndexError, _NOT_WHOLE)
        return int(index.value) if isinstance(index, Static) else 0
    if index in (Static(None), Static(...)) and isinstance(index, Static):
        return index.value
    if isinstance(index, Structure) and index.kind is slice:
        if len(bounds := [x.value for x in index.items if isinstance(x, Static)]) == 3:
            return slice(*bounds)
    raise UnsupportedError(
        f"an array cannot be indexed by this {describe(type_of(index))}",
        "Index it by integers and constant slices, in a loop if you need several elements.",
    )


def _rows(frame: Frame, array: Value, indices: tuple[Value, ...]) -> Value:
    shape = array_shape(array)
    flat = convert(
        frame.builder, array.items[0] if isinstance(array, Structure) else Static(0), np.int64
    )
    for index, size in zip(indices, shape, strict=False):
        flat = flat * size + position(frame, index, size)
    if not isinstance(array, Structure):
        return Number(
            natural(frame, array).apply(core.take, flat, attrs=(len(indices),)).operand, FALSE
        )
    part = Structure(replace(array.kind, axes=array.kind.axes + len(indices)), (number(flat),))
    return (
        part
        if len(indices) < len(shape)
        else Number(natural(frame, part).operand, Const.of(array.kind.python))
    )


def _rearranged(frame: Frame, x: Term, known: list[Any], indices: tuple[Value, ...]) -> Value:
    """Index the flat positions of the elements, and read those."""
    size = math.prod(x.shape)
    places = np.arange(size).reshape(x.shape)[tuple(known)]
    flat, computed = Term.of(frame.builder, places), False
    taking = [at for at, index in enumerate(known) if index is not None]
    for count, at in enumerate(taking):
        if isinstance(indices[at], Number):
            axis = len(x.shape) - len(taking) + count if ... in known[:at] else count
            flat += position(frame, indices[at], x.shape[axis]) * math.prod(x.shape[axis + 1 :])
            computed = True
    if not computed and np.array_equal(places.ravel(), np.arange(size)):
        return Number(x.apply(core.reshape, attrs=(places.shape,)).operand, FALSE)
    return Number(x.apply(core.take, flat, attrs=(len(x.shape),)).operand, FALSE)


def matrix_product(frame: Frame, left: Value, right: Value) -> Value:
    ranks = [len(array_shape(x)) for x in (left, right)]
    if not all(ranks):
        frame.fail(ValueError, "@ needs two arrays")
    if max(ranks) > 2 or any(known_type(x).tensor.dtype.kind == "b" for x in (left, right)):
        raise UnsupportedError(
            "@ takes only vectors and matrices of numbers", "Loop over the first axis."
        )
    rows, columns = "i" * (ranks[0] - 1), "k" * (ranks[1] - 1)
    a, b = Pair(frame, left, right).terms()
    if a.shape[-1] != b.shape[0]:
        frame.fail(ValueError, f"the shapes {a.shape} and {b.shape} do not line up for @")
    return Number(
        a.apply(core.contract, b, attrs=(f"{rows}j,j{columns}->{rows}{columns}",)).operand, FALSE
    )
