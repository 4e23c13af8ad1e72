"""The TensorFlow backend: eagerly, in graphs, and under XLA."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from autobatch.backends.interface import Backend, Flat, State, Tensor
from autobatch.backends.tensorflow_dialect import TensorFlowDialect, specs
from autobatch.backends.tensorflow_primops import OPERATIONS, current_mode, gather
from autobatch.instructions import Array, PrimOp, TensorType

# A small array is quicker to copy than to share, and TensorFlow shares only aligned ones.
_COPIED_BYTES, _ALIGNMENT = 1 << 16, 64


def _floats(values: Sequence[Any]) -> list[Tensor]:
    return [x for x in values if tf.is_tensor(x) and x.dtype.is_floating]


@dataclass(frozen=True)
class TensorFlowBackend(Backend):
    """With `jit_compile`, the masked engine runs as one XLA computation."""

    jit_compile: bool = False
    primops = frozenset(OPERATIONS)
    name, dialect = "TensorFlow", TensorFlowDialect()
    has_gradients = True
    stop_gradient = "tf.stop_gradient"
    gradient_remedy = 'Call the function eagerly with engine="stackless" or "auto"'

    @property
    def always_stages(self) -> bool:
        return self.jit_compile

    def apply(self, op: PrimOp, args: Sequence[Tensor], attrs: tuple[Hashable, ...]) -> Tensor:
        return OPERATIONS[op](*args, *attrs)

    def convert(self, value: Any) -> Tensor:
        if isinstance(value, np.ndarray) and not value.dtype.isnative:
            value = value.astype(value.dtype.newbyteorder("="))
        return value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value)

    def adopt(self, value: Any) -> Tensor:
        if (
            isinstance(value, np.ndarray)
            and value.nbytes > _COPIED_BYTES
            and value.flags.writeable
            and not value.ctypes.data % _ALIGNMENT
        ):
            return tf.experimental.dlpack.from_dlpack(value.__dlpack__())
        return self.convert(value)

    def to_numpy(self, value: Tensor) -> Array:
        return np.asarray(
            memoryview(value) if self.is_on_host(value) and value.shape.num_elements() else value
        )

    def type_of(self, value: Tensor) -> TensorType:
        shape = tf.TensorShape(value.shape)
        if shape.rank is None:
            raise ValueError("a tensor's rank is not known; set it with tf.ensure_shape")
        return TensorType(tf.as_dtype(value.dtype).as_numpy_dtype, shape.as_list())

    def shape(self, value: Tensor) -> list[Any]:
        sizes = enumerate(value.shape.as_list())
        return [tf.shape(value, tf.int64)[at] if size is None else size for at, size in sizes]

    def reshape(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        return tf.reshape(value, list(shape))

    def transpose(self, value: Tensor, axes: Sequence[int]) -> Tensor:
        return tf.transpose(value, axes)

    def broadcast(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        return tf.broadcast_to(value, tf.convert_to_tensor(list(shape), tf.int64))

    def broadcast_shapes(self, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        vectors = [tf.convert_to_tensor(list(shape), tf.int64) for shape in shapes]
        return tuple(tf.unstack(reduce(tf.broadcast_dynamic_shape, vectors), max(map(len, shapes))))

    def complex(self, real: Tensor, imag: Tensor) -> Tensor:
        return tf.complex(real, imag)

    def concatenate(self, values: Sequence[Tensor]) -> Tensor:
        return tf.concat(values, 0) if len(values) > 1 else values[0]

    def arange(self, count: Tensor) -> Tensor:
        return tf.range(count, dtype=tf.int64)

    def packing(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        return tf.reshape(tf.where(mask), [-1]), tf.cumsum(tf.cast(mask, tf.int64), exclusive=True)

    def least(self, values: Tensor) -> Tensor:
        return tf.reduce_min(values)

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        if tf.executing_eagerly() and not isinstance(table, tf.Variable):
            # The reshape makes the gradient a tensor, where it would be IndexedSlices.
            table = tf.reshape(table, table.shape)
        return gather(table, tf.convert_to_tensor(rows))

    def table(self, rows: Tensor, row: TensorType) -> Tensor:
        zeros = self.broadcast(tf.zeros((), row.dtype), (rows, *row.sizes))
        # An eager tensor would be copied at each write.
        return tf.Variable(zeros, trainable=False) if tf.executing_eagerly() else zeros

    def scatter(self, table: Tensor, rows: Tensor, values: Tensor, needed: Tensor = None) -> Tensor:
        if isinstance(table, tf.Variable):
            table.scatter_nd_update(rows[:, None], values)
            return table
        if needed is not None and self.mode() == "graph":
            # A row costs far more to scatter than to pick.
            picked = tf.where(needed)
            rows, values = tf.gather_nd(rows, picked), tf.gather_nd(values, picked)
        return tf.tensor_scatter_nd_update(table, tf.expand_dims(rows, 1), values)

    def while_loop(
        self, more: Callable[[State], Tensor], body: Callable[[State], State], state: State
    ) -> State:
        if tf.executing_eagerly():
            return super().while_loop(more, body, state)

        def turn(*now: Tensor) -> State:
            after = body(list(now))
            for new, old in zip(after, now, strict=True):
                new.set_shape(old.shape)
            return after

        return list(tf.while_loop(lambda *now: more(list(now)), turn, state, parallel_iterations=1))

    def mode(self) -> Literal["eager", "graph", "compiled"]:
        return current_mode()

    def stage(self, function: Flat, types: Sequence[TensorType], opaque: bool) -> Flat | None:
        if not self.jit_compile and (opaque or not tf.executing_eagerly()):
            return None
        staged = tf.function(
            lambda *args: [tf.stop_gradient(x) for x in function(*args)],
            input_signature=specs(types),
            autograph=False,
            jit_compile=self.jit_compile,
        ).get_concrete_function()

        def run(*args: Tensor) -> list[Tensor]:
            # The caller knows of its own arguments, but not of what foreign code closed over.
            hidden = [*staged.captured_inputs, *map(self.convert, staged.variables)]
            results: list[Tensor] = staged(*args)
            return (
                self.without_gradient(results, hidden, "the masked engine") if hidden else results
            )

        return run

    def fail_where(
        self, codes: Tensor, reasons: Sequence[str], results: list[Tensor]
    ) -> list[Tensor]:
        # The last entry stands for no failure, and keeps an empty batch from being a special case.
        codes = tf.concat([codes, [len(reasons) + 1]], 0)
        first = tf.reduce_min(tf.where(tf.not_equal(codes, 0)))
        # XLA has no strings, and so refuses this graph. Its message shows the scope's name.
        with tf.name_scope("under_XLA_autobatch_needs_errors_status"):
            reason = tf.gather([*reasons, ""], codes[first] - 1)
            text = tf.strings.join(
                [reason, "\nraised for member ", tf.as_string(first), " of the batch"]
            )
        with tf.control_dependencies([tf.debugging.Assert(codes[first] > len(reasons), [text])]):
            return [tf.identity(x) for x in results]

    def is_on_host(self, value: Tensor) -> bool:
        return "CPU" in value.device

    def is_watched(self, values: Sequence[Tensor]) -> bool:
        if not (values := _floats(values)):
            return False
        # A tape keeps the gradient function of what it records, and forward mode calls it.
        kept, called = [], []

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def probe(*args: Tensor) -> Any:
            def gradient(upstream: Tensor) -> list[Tensor]:
                called.append(True)
                return [tf.zeros_like(x) * tf.cast(upstream, x.dtype) for x in args]

            kept.append(weakref.ref(gradient))
            return tf.constant(0.0), gradient

        result = probe(*values)
        watched = bool(called) or kept[0]() is not None
        del result
        return watched

    def without_gradient(
        self, results: list[Tensor], sources: Sequence[Tensor], why: str, tangents: bool = False
    ) -> list[Tensor]:
        message = self.no_gradient(why)
        if not (floats := _floats(results)):
            return results

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def linked(*args: Tensor) -> Any:
            def gradient(*upstream: Tensor) -> Any:
                raise LookupError(message)

            return list(args[: len(floats)]), gradient

        if tf.executing_eagerly():
            guarded = iter(linked(*floats, *_floats(sources)))
        else:
            # An empty slice ties each result to the sources, even one that the loop did not use.
            ties = [tf.reshape(x, [-1])[:0] for x in _floats(sources)]
            tied = (
                tf.concat([tf.reshape(x, [-1]), *(tf.cast(t, x.dtype) for t in ties)], 0)
                for x in floats
            )
            guarded = (
                tf.ensure_shape(
                    tf.reshape(tf.raw_ops.PreventGradient(input=x, message=message), tf.shape(y)),
                    y.shape,
                )
                for x, y in zip(tied, floats, strict=True)
            )
        return [next(guarded) if x.dtype.is_floating else x for x in results]
