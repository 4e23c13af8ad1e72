"""Call foreign code on the rows that wait at it, and find out which of them make it fail."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from autobatch.backends import Backend, Tensor, backend_of_tensor
from autobatch.backends.interface import Flat
from autobatch.frontend.structures import from_structure, leaves, paired
from autobatch.instructions import Operand, Shared, TensorType
from autobatch.primops import core
from autobatch.type_inference import Keys, NumberType, Static, Structure, Type


@dataclass
class Log:
    """What foreign code did during one batched call."""

    error: BaseException | None = None
    # Where the engine would cut them off from their gradients, the results that have one.
    watched: list[Tensor] | None = None


LOG: ContextVar[Log] = ContextVar("autobatch_log")


class ResultError(TypeError):
    """Foreign code gave something other than the type that the program was compiled for."""


class ForeignCall:
    """One callee, with arguments of one signature. It works on the tensors of `backend`."""

    host_only = shareable = False
    result: Type

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Type],
        kwargs: Mapping[str, Type],
        backend: Backend,
    ) -> None:
        self.function, self.backend = function, backend
        self.name = getattr(function, "__name__", type(function).__name__)
        keywords = Structure(Keys(tuple(kwargs)), tuple(kwargs.values()))
        self._signature: Type = Structure(tuple, (Structure(tuple, tuple(args)), keywords))
        parts = leaves(self._signature)
        self.params = [x.tensor for x in parts if isinstance(x, NumberType)]
        self.slots = [
            x.value for x in parts if isinstance(x, Static) and isinstance(x.value, Shared)
        ]

    @property
    def result_types(self) -> list[TensorType]:
        return [x.tensor for x in leaves(self.result) if isinstance(x, NumberType)]

    def apply(self, *inputs: Any) -> Any:
        """Call the function itself, on a value for each of `params` and then each of `slots`."""
        shared = dict(zip(self.slots, inputs[len(self.params) :], strict=True))
        args, kwargs = from_structure(self._signature, iter(inputs), shared.__getitem__)
        return self.function(*args, **kwargs)

    def invoke(
        self, rows: Any, args: list[Tensor], batched: Sequence[bool], shared: list[Tensor]
    ) -> list[Tensor]:
        """The results for all rows, as tensors of `result_types`."""
        raise NotImplementedError

    def __call__(
        self, rows: Any, args: Sequence[Any], batched: Sequence[bool], shared: Mapping[Operand, Any]
    ) -> list[Any]:
        backend = self.backend
        inputs = [backend.convert(x) for x in args]
        arrays = [_read_only(backend.convert(shared[slot])) for slot in self.slots]
        batch = () if rows is None else (rows,)
        try:
            results, failed = self.invoke(rows, inputs, batched, arrays), False
        except ResultError:
            raise
        except Exception as error:
            if backend.mode() != "eager":
                raise
            if rows is not None and rows > 1:
                halves = [
                    self(
                        len(range(rows)[part]),
                        [x[part] if b else x for x, b in zip(inputs, batched, strict=True)],
                        batched,
                        shared,
                    )
                    for part in (slice(rows // 2), slice(rows // 2, None))
                ]
                return [backend.concatenate(pair) for pair in zip(*halves, strict=True)]
            LOG.get(Log()).error, failed = error, True
            results = [
                backend.convert(np.zeros((*batch, *x.sizes), x.dtype)) for x in self.result_types
            ]
        if (watched := LOG.get(Log()).watched) is not None and backend.is_watched(results):
            watched += results
        return [*results, backend.broadcast(backend.convert(np.array(failed)), batch)]

    def conformed(self, value: Any, tensor: TensorType, rows: Any) -> Tensor:
        """One leaf of a result, with `rows` rows of `tensor`. A constant is broadcast."""
        backend = self.backend
        self.refuse_lost_gradient(value)
        if backend_of_tensor(value) is None:
            # A copy, since the function may write to the same buffer next time.
            value = np.array(
                value, tensor.dtype if type(value) is float and tensor.dtype.kind == "f" else None
            )
            fits = value.dtype.kind in "biuf" and (
                value.dtype.kind != "f" or tensor.dtype.kind == "f"
            )
            if fits and (
                tensor.dtype.kind == "f" or np.array_equal(value.astype(tensor.dtype), value)
            ):
                value = value.astype(tensor.dtype, copy=False)
        found = backend.type_of(value := backend.convert(value))
        if found.dtype != tensor.dtype and np.can_cast(found.dtype, tensor.dtype):
            found = backend.type_of(value := backend.apply(core.cast, [value], (tensor.dtype,)))
        wanted = (rows if isinstance(rows, int) else None, *tensor.sizes)
        matches = len(found.shape) == len(wanted) and all(
            None in (a, b) or a == b for a, b in zip(found.shape, wanted, strict=True)
        )
        if found.dtype != tensor.dtype or not (
            matches or found.shape in (tensor.shape, (1, *tensor.shape))
        ):
            raise ResultError(
                f"{self.name} returned {found} for {wanted[0] or 'all'} rows, but a row should be "
                f"{tensor}. If that is not its type, declare the right one with returns=."
            )
        return backend.broadcast(value, (rows, *tensor.sizes))

    def refuse_lost_gradient(self, value: Any) -> None:
        """For a result that is about to be read as NumPy, unless it is the backend's own."""
        owner = backend_of_tensor(value)
        if (
            owner
            and (self.host_only or not self.backend.has_gradients)
            and owner.is_watched([owner.convert(value)])
        ):
            raise ResultError(
                f"{self.name} returned a tensor whose gradient would be lost. Make it a primitive "
                f"and pass tensors or backend=TensorFlowBackend(), or use tf.stop_gradient in it."
            )

    def parts(self, result: Any) -> list[Any]:
        try:
            return paired(self.result, result)
        except TypeError as error:
            raise ResultError(f"{self.name}: {error}") from None

    def untracked(self, results: list[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Results that were computed outside the framework, which would seem to be constant."""
        return self.backend.without_gradient(
            results, inputs, f"{self.name}, which is not TensorFlow code,"
        )


def _read_only(array: Tensor) -> Tensor:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


class PrimitiveCall(ForeignCall):
    def invoke(
        self, rows: Any, args: list[Tensor], batched: Sequence[bool], shared: list[Tensor]
    ) -> list[Tensor]:
        spread = [
            self.backend.broadcast(x, (rows, *t.sizes))
            for x, t in zip(args, self.params, strict=True)
        ]
        # Copies, which the function may keep or change.
        spread = [x.copy() if isinstance(x, np.ndarray) else x for x in spread]
        parts = self.parts(self.apply(*spread, *shared))
        results = [
            self.conformed(x, t, rows) for x, t in zip(parts, self.result_types, strict=True)
        ]
        for at, part in enumerate(parts):
            if isinstance(part, np.ndarray) and part.ndim > len(self.result_types[at].shape):
                (results[at],) = self.untracked([results[at]], [*args, *shared])
        return results


class PerExampleCall(ForeignCall):
    host_only = True

    def __call__(
        self, rows: Any, args: Sequence[Any], batched: Sequence[bool], shared: Mapping[Operand, Any]
    ) -> list[Any]:
        backend, types = self.backend, self.result_types
        inputs = [*args, *(shared[slot] for slot in self.slots)]
        arrays = [np.asarray(x) for x in inputs]
        columns = [
            np.broadcast_to(x, (rows, *t.sizes)) for x, t in zip(arrays, self.params, strict=False)
        ]
        whole = [_read_only(x) for x in arrays[len(args) :]]
        results, failed = [np.zeros((rows, *x.sizes), x.dtype) for x in types], np.zeros(rows, bool)
        for row in range(rows):
            try:
                found = self.apply(*(as_member(x[row]) for x in columns), *whole)
            except Exception as error:
                LOG.get(Log()).error, failed[row] = error, True
                continue
            for column, part, tensor in zip(results, self.parts(found), types, strict=True):
                self.refuse_lost_gradient(part)
                array = np.asarray(part)
                if (
                    array.shape != tensor.shape
                    or not np.can_cast(array.dtype, tensor.dtype, "same_kind")
                    or (tensor.dtype.kind != "f" and (array.astype(tensor.dtype) != array).any())
                ):
                    raise ResultError(
                        f"{self.name} returned {part!r}, which is not {tensor}. Declare the type "
                        f"that covers all its results with returns=."
                    )
                column[row] = array
        return [*self.untracked([backend.convert(x) for x in results], inputs), failed]


def as_member(row: Any) -> Any:
    """A row as the loop passes it: an array of its own, or a Python number."""
    return row.copy() if row.ndim or row.dtype.kind == "u" else row.item()


class VectorizedCall(ForeignCall):
    """A framework's function for one example, which the framework itself maps over the rows."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._maps: dict[tuple[bool, ...], Flat] = {}
        self._settings: list[Static] = []

    def flat(self, *inputs: Tensor) -> list[Tensor]:
        return [self.backend.convert(x) for x in self.parts(self.apply(*inputs))]

    def invoke(
        self, rows: Any, args: list[Tensor], batched: Sequence[bool], shared: list[Tensor]
    ) -> list[Tensor]:
        if rows is None:
            return self.flat(*args, *shared)
        if self._settings != (settings := _settings(self.function)):
            self._settings, self._maps = settings, {}
        if (key := tuple(batched)) not in self._maps:
            types = [
                TensorType(x.dtype, (None,) * b + x.shape)
                for x, b in zip(self.params, key, strict=True)
            ]
            self._maps[key] = self.backend.vectorize(
                self.flat, [*types, *(x.type for x in self.slots)]
            )
        count = self.backend.convert(np.int64(rows) if isinstance(rows, int) else rows)
        results = self._maps[key](count, *args, *shared)
        # A squeeze inside may have taken the batch axis too.
        return [
            self.backend.reshape(x, (rows, *t.sizes))
            for x, t in zip(results, self.result_types, strict=True)
        ]


def _settings(function: Any) -> list[Static]:
    """The attributes of a layer, and of the layers in it, that tracing would make constant."""
    owner = getattr(function, "__self__", function)
    found = [Static(x) for name, x in getattr(owner, "__dict__", {}).items() if name[0] != "_"]
    inner = [*getattr(owner, "layers", ()), *(x.value for x in found if hasattr(x.value, "built"))]
    return found + [x for layer in inner if layer is not owner for x in _settings(layer)]
