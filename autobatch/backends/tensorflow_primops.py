"""The core primops in TensorFlow's operations, without the traps that those have."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from autobatch.backends.interface import Tensor
from autobatch.backends.tables import library_of, unrewritten
from autobatch.instructions import PrimOp
from autobatch.primops import LIBRARY, core

_REDUCTIONS = {
    "add": tf.reduce_sum,
    "multiply": tf.reduce_prod,
    "minimum": tf.reduce_min,
    "maximum": tf.reduce_max,
    "bitwise_and": tf.reduce_all,
    "bitwise_or": tf.reduce_any,
}


def _bitwise(logical: Any, bits: Any) -> Callable[..., Tensor]:
    return lambda *args: (logical if args[0].dtype == tf.bool else bits)(*args)


def _in_order(name: str) -> Callable[..., Tensor]:
    """Grappler regroups float arithmetic, but not across an operation that it does not know."""

    def apply(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype.is_floating:
            first, second = (x.op.type if tf.is_symbolic_tensor(x) else "" for x in (a, b))
            factored = name == "AddV2" and first == second in ("Mul", "RealDiv")
            a = tf.ensure_shape(a, a.shape) if first == name or factored else a
            b = tf.ensure_shape(b, b.shape) if second in (name, "Sqrt") else b
        return getattr(tf.raw_ops, name)(x=a, y=b)

    return apply


def current_mode() -> Literal["eager", "graph", "compiled"]:
    if tf.executing_eagerly():
        return "eager"
    return "graph" if tf.__internal__.get_enclosing_xla_context() is None else "compiled"


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if current_mode() == "compiled":
        a, b = unrewritten(tf.where, a, b, tf.constant(np.nan, a.dtype))
    return _in_order("RealDiv")(a, b)


def _select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if condition.shape.rank == 1 and condition.shape == a.shape == b.shape:
        # It does not broadcast, and takes half the time.
        return tf.raw_ops.Select(condition=condition, x=a, y=b)
    return tf.where(condition, a, b)


def _width(x: Tensor) -> Tensor:
    return tf.constant(8 * x.dtype.size, x.dtype)


def _fits(count: Tensor) -> Tensor:
    return tf.logical_and(tf.greater_equal(count, tf.zeros((), count.dtype)), count < _width(count))


def _left_shift(x: Tensor, count: Tensor) -> Tensor:
    return tf.where(_fits(count), tf.bitwise.left_shift(x, count), tf.zeros((), x.dtype))


def _right_shift(x: Tensor, count: Tensor) -> Tensor:
    if x.dtype.is_unsigned:
        return tf.where(_fits(count), tf.bitwise.right_shift(x, count), tf.zeros((), x.dtype))
    return tf.bitwise.right_shift(x, tf.where(_fits(count), count, _width(x) - 1))


def _negative(x: Tensor) -> Tensor:
    return tf.bitwise.invert(x) + 1 if x.dtype.is_unsigned else tf.negative(x)


def _dividing(quotient: bool) -> Callable[..., Tensor]:
    def divide(a: Tensor, b: Tensor, *hints: str) -> Tensor:
        # Dividing by zero raises, and the least integer over -1 can trap.
        one = tf.ones((), b.dtype)
        tame = b > one if b.dtype.is_unsigned else tf.logical_or(b > one, b < -one)
        result = (tf.math.floordiv if quotient else tf.math.floormod)(a, tf.where(tame, b, one))
        return tf.where(tame, result, a * b) if quotient else result

    return divide


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    # The operation has no gradient, so a term that is zero supplies it.
    rest = tf.stop_gradient(tf.raw_ops.Mod(x=a, y=b))
    return _with_slope(rest, a, b) if tf.executing_eagerly() else rest


def _with_slope(rest: Tensor, a: Tensor, b: Tensor) -> Tensor:
    line = a - b * tf.stop_gradient(tf.math.rint((a - rest) / b))
    return tf.where(tf.math.is_finite(line), rest - (tf.stop_gradient(line) - line), rest)


def _cast(x: Tensor, dtype: Any) -> Tensor:
    return (
        tf.not_equal(x, tf.zeros((), x.dtype))
        if dtype.kind == "b" and x.dtype != tf.bool
        else tf.cast(x, dtype)
    )


def _reshape(x: Tensor, shape: tuple[int | None, ...]) -> Tensor:
    return tf.reshape(x, [tf.shape(x)[0] if size is None else size for size in shape])


def gather(table: Tensor, rows: Tensor) -> Tensor:
    last = table.shape[0] - 1 if table.shape[0] else tf.shape(table, rows.dtype)[0] - 1
    return tf.gather(table, tf.maximum(tf.minimum(rows, last), 0))


def _take(array: Tensor, index: Tensor, axes: int) -> Tensor:
    shape = array.shape.as_list()
    return gather(tf.reshape(array, [math.prod(shape[:axes]), *shape[axes:]]), index)


def _reduce(x: Tensor, how: str, axes: tuple[int, ...]) -> Tensor:
    if how in ("minimum", "maximum") and x.dtype.is_floating:
        # Whether these keep a NaN depends on the device.
        return tf.where(
            tf.reduce_any(tf.math.is_nan(x), axes),
            tf.constant(np.nan, x.dtype),
            _REDUCTIONS[how](x, axes),
        )
    return _REDUCTIONS[how](x, axes)


def _put(array: Tensor, index: Tensor, values: Tensor) -> Tensor:
    flat = tf.reshape(array, [-1])
    index = tf.clip_by_value(tf.reshape(index, [-1, 1]), 0, tf.size(flat, tf.int64) - 1)
    return tf.reshape(
        tf.tensor_scatter_nd_update(flat, index, tf.reshape(values, [-1])), tf.shape(array)
    )


def _contract(a: Tensor, b: Tensor, subscripts: str) -> Tensor:
    wide = a.dtype if a.dtype.is_floating else np.int64
    return tf.cast(tf.einsum(subscripts, tf.cast(a, wide), tf.cast(b, wide)), a.dtype)


def _tamed(x: Tensor) -> Tensor:
    return tf.where(tf.abs(x) > 30, tf.sign(x) * 30, x)


OPERATIONS: dict[PrimOp, Callable[..., Tensor]] = {
    core.add: _in_order("AddV2"),
    core.subtract: _in_order("Sub"),
    core.multiply: _in_order("Mul"),
    core.divide: _divide,
    core.negative: _negative,
    core.absolute: tf.abs,
    core.sqrt: tf.sqrt,
    core.fmod: _fmod,
    core.floor: tf.floor,
    core.ceil: tf.math.ceil,
    core.rint: tf.math.rint,
    core.floor_divide: _dividing(quotient=True),
    core.remainder: _dividing(quotient=False),
    core.bitwise_and: _bitwise(tf.logical_and, tf.bitwise.bitwise_and),
    core.bitwise_or: _bitwise(tf.logical_or, tf.bitwise.bitwise_or),
    core.bitwise_xor: _bitwise(tf.not_equal, tf.bitwise.bitwise_xor),
    core.invert: _bitwise(tf.logical_not, tf.bitwise.invert),
    core.left_shift: _left_shift,
    core.right_shift: _right_shift,
    core.equal: tf.equal,
    core.not_equal: tf.not_equal,
    core.less: tf.less,
    core.less_equal: tf.less_equal,
    core.select: _select,
    core.cast: _cast,
    core.reinterpret: lambda x, dtype: tf.bitcast(tf.stop_gradient(x), dtype),
    core.detach: tf.stop_gradient,
    core.take: _take,
    core.put: _put,
    core.concatenate: lambda *rows: tf.concat(rows, -1),
    core.reshape: _reshape,
    core.reduce: _reduce,
    core.contract: _contract,
    **library_of(tf.math),
    # These two give NaN for an infinity.
    LIBRARY["erf"]: lambda x, *exact: tf.math.erf(_tamed(x)),
    LIBRARY["erfc"]: lambda x, *exact: tf.math.erfc(_tamed(x)),
}
