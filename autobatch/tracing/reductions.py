"""NumPy's functions along axes: reductions, running totals, sorting and products."""

import math
import string
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import opt_einsum

from autobatch.instructions import UnsupportedError
from autobatch.primops import Term, core
from autobatch.tracing.arrays import as_array, numbered, picked, rearranged, reshaped, spread
from autobatch.tracing.frame import Frame, numpy_value
from autobatch.tracing.math_module import Rule
from autobatch.tracing.values import NONE, Value, known_value
from autobatch.type_inference import Static

_NO, _LAST = Static(False), Static(-1)


def _axes(frame: Frame, axis: Value, rank: int) -> tuple[int, ...]:
    """Counted from the end."""
    try:
        axes = (
            range(rank)
            if axis == NONE
            else np.lib.array_utils.normalize_axis_tuple(known_value(axis), rank)
        )
    except ValueError as error:
        frame.fail(ValueError, str(error))
    return tuple(sorted(x - rank for x in axes))


def _reduced(x: Term, how: str, axes: tuple[int, ...], keep: bool = False) -> Term:
    kept = tuple(1 if at in axes else size for at, size in enumerate(x.shape, -len(x.shape)))
    found = x.apply(core.reduce, attrs=(how, axes)) if axes else x
    return reshaped(found, kept) if keep else found


def _reduction(
    function: Any,
    how: str,
    logical: str,
    frame: Frame,
    a: Value,
    axis: Value = NONE,
    *,
    keepdims: Value = _NO,
) -> Value:
    x = as_array(frame, a)
    axes, keep = _axes(frame, axis, len(x.shape)), bool(known_value(keepdims))
    if 0 in x.shape:
        try:
            return numpy_value(
                Term.of(frame.builder, function(np.empty(x.shape, x.dtype), axes, keepdims=keep))
            )
        except ValueError as error:
            frame.fail(ValueError, str(error))
    x = x.cast(function(np.ones(1, x.dtype)).dtype)
    return numpy_value(_reduced(x, logical if x.dtype.kind == "b" else how, axes, keep))


def _along(frame: Frame, a: Value, axis: Value) -> tuple[Term, int]:
    """An array and one of its axes. With no axis, it is the flat array."""
    x = as_array(frame, a)
    if axis == NONE:
        return reshaped(x, (math.prod(x.shape),)), -1
    return x, _axes(frame, axis, len(x.shape))[0]


def _steps(x: Term, axis: int) -> Any:
    """The position along an axis, shaped to broadcast."""
    return np.arange(x.shape[axis]).reshape(-1, *(1,) * (-1 - axis))


def _position_of(how: str, frame: Frame, a: Value, axis: Value = NONE) -> Value:
    x, along = _along(frame, a, axis)
    if not x.shape[along]:
        frame.fail(ValueError, "an empty array has no extreme")
    x = x.cast(np.int8) if x.dtype.kind == "b" else x
    wins = x.equals(_reduced(x, how, (along,), keep=True)) | x.is_nan()
    steps = Term.of(frame.builder, _steps(x, along))
    return numpy_value(_reduced(wins.select(steps, x.shape[along]), "minimum", (along,)))


def _running(op: Any, frame: Frame, a: Value, axis: Value = NONE) -> Value:
    """Each step doubles the reach, so that there are few steps on whole arrays."""
    x, along = _along(frame, a, axis)
    x, reach = x.cast(np.cumsum(np.ones(1, x.dtype)).dtype), 1
    while reach < x.shape[along]:
        earlier = picked(x, np.roll(numbered(x.shape), reach, along))
        x = Term.of(frame.builder, _steps(x, along) >= reach).select(earlier.apply(op, x), x)
        reach *= 2
    return numpy_value(x)


def _sorted(part: int, frame: Frame, a: Value, axis: Value = _LAST, kind: Value = NONE) -> Value:
    """A bitonic network. Equal elements keep their order, and NaN comes last."""
    x, along = _along(frame, a, axis)
    size, dtype = x.shape[along], x.dtype
    x = x.cast(np.int8) if dtype.kind == "b" else x
    order, steps = spread(Term.of(frame.builder, _steps(x, along)), x.shape), np.arange(size)
    for level in range(1, max(size - 1, 0).bit_length() + 1):
        for flip in ((1 << level) - 1, *(1 << bit for bit in range(level - 2, -1, -1))):
            partner = np.where(steps ^ flip < size, steps ^ flip, steps)
            y, theirs = (picked(z, numbered(x.shape).take(partner, along)) for z in (x, order))
            tied = x.equals(y) | (x.is_nan() & y.is_nan())
            smaller = tied.select(order < theirs, (x < y) | y.is_nan())
            stays = smaller.equals(
                Term.of(frame.builder, (steps < partner).reshape(_steps(x, along).shape))
            )
            x, order = stays.select(x, y), stays.select(order, theirs)
    return numpy_value((x.cast(dtype), order)[part])


def _simplified(x: Term, letters: str, needed: str) -> tuple[Term, str]:
    """Take diagonals where a letter repeats, and sum over the letters that are not needed."""
    unique = "".join(dict.fromkeys(letters))
    x = picked(x, np.einsum(f"{letters}->{unique}", numbered(x.shape)))
    axes = tuple(at for at, letter in enumerate(unique, -len(unique)) if letter not in needed)
    return _reduced(x, "add", axes), "".join(letter for letter in unique if letter in needed)


def contracted(frame: Frame, subscripts: str, terms: list[Term]) -> Term:
    """`np.einsum`, as products of two operands in the order that opt_einsum finds."""
    dtype = np.result_type(*(x.dtype for x in terms))
    if dtype.kind == "b":
        return contracted(frame, subscripts, [x.cast(np.int64) for x in terms]).differs(0)
    try:
        models = [np.broadcast_to(0.0, x.shape) for x in terms]
        np.einsum_path(subscripts, *models, optimize=False)
        inputs, output, _ = opt_einsum.parser.parse_einsum_input([subscripts, *models])
        path = (
            opt_einsum.contract_path(subscripts, *models)[0]
            if len(terms) > 2
            else [tuple(range(len(terms)))]
        )
    except ValueError as error:
        frame.fail(ValueError, str(error))
    used = dict.fromkeys(inputs.replace(",", ""))
    if len(used) > 26:
        raise UnsupportedError("this product has more than 26 indices", "Split it in two.")
    letters = str.maketrans(dict(zip(used, string.ascii_lowercase, strict=False)))
    names, output = inputs.translate(letters).split(","), output.translate(letters)
    sizes: dict[str, int] = {}
    for x, own in zip(terms, names, strict=True):
        sizes |= {c: n for c, n in zip(own, x.shape, strict=True) if sizes.get(c, 1) == 1}
    waiting = [
        (spread(x.cast(dtype), tuple(sizes[c] for c in own)), own)
        for x, own in zip(terms, names, strict=True)
    ]
    for step in path:
        (x, own), *others = [waiting.pop(at) for at in sorted(step, reverse=True)]
        while others:
            y, theirs = others.pop()
            needed = output + "".join(rest for _, rest in (*waiting, *others))
            (x, own), (y, theirs) = (
                _simplified(x, own, needed + theirs),
                _simplified(y, theirs, needed + own),
            )
            kept = "".join(
                c for c in dict.fromkeys(output + own + theirs) if c in needed and c in own + theirs
            )
            x, own = x.apply(core.contract, y, attrs=(f"{own},{theirs}->{kept}",)), kept
        waiting.append((x, own))
    x, own = _simplified(*waiting[0], output)
    return picked(x, np.einsum(f"{own}->{output}", numbered(x.shape)))


def _product(
    subscripts: Callable[[int, int], str | None], frame: Frame, a: Value, b: Value
) -> Value:
    """`subscripts` takes the two ranks."""
    x, y = as_array(frame, a), as_array(frame, b)
    if (text := subscripts(len(x.shape), len(y.shape))) is None:
        frame.fail(ValueError, "this product needs two arrays")
    first, second = (part.replace("...", "") for part in text.split("->")[0].split(","))
    if (
        "j" in first
        and x.shape[first.index("j") - len(first)] != y.shape[second.index("j") - len(second)]
    ):
        frame.fail(ValueError, f"the shapes {x.shape} and {y.shape} do not line up")
    return numpy_value(contracted(frame, text, [x, y]))


def _matmul(a: int, b: int) -> str | None:
    rows, columns = "i" * (a > 1), "k" * (b > 1)
    return f"...{rows}j,...j{columns}->...{rows}{columns}" if a and b else None


def _dot(a: int, b: int) -> str:
    if not (a and b):
        return "...,...->..."
    rows, stack, columns = "abcdefgh"[: a - 1], "mnopqrst"[: max(b - 2, 0)], "k" * (b > 1)
    return f"{rows}j,{stack}j{columns}->{rows}{stack}{columns}"


def _einsum(frame: Frame, subscripts: Value, *operands: Value, optimize: Value = _NO) -> Value:
    text, arrays = known_value(subscripts), [as_array(frame, x) for x in operands]
    result = contracted(frame, text, arrays)
    frame.session.has_other_orders |= len(result.shape) > 1
    if len(arrays) == 1 and result.shape:
        model = numbered(arrays[0].shape)
        if np.may_share_memory(np.einsum(text, model), model):
            return rearranged(frame, operands[0], partial(np.einsum, text))
    return numpy_value(result)


RULES: dict[Any, Rule] = {
    **{
        function: partial(_reduction, function, how, logical)
        for functions, how, logical in (
            ((np.sum,), "add", ""),
            ((np.prod,), "multiply", ""),
            ((np.min, np.amin, np.all), "minimum", "bitwise_and"),
            ((np.max, np.amax, np.any), "maximum", "bitwise_or"),
        )
        for function in functions
    },
    np.argmax: partial(_position_of, "maximum"),
    np.argmin: partial(_position_of, "minimum"),
    np.argsort: partial(_sorted, 1),
    np.cumprod: partial(_running, core.multiply),
    np.cumsum: partial(_running, core.add),
    np.dot: partial(_product, _dot),
    np.einsum: _einsum,
    np.matmul: partial(_product, _matmul),
    np.sort: partial(_sorted, 0),
}
