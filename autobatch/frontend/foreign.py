"""Call foreign code on the rows that wait at it, and find out which of them make it fail."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from autobatch.backends import NUMPY, Backend, Tensor, as_numpy, backend_of_tensor, combined
from autobatch.backends.dialect import Traits
from autobatch.frontend.structures import from_structure, leaves, paired
from autobatch.instructions import Operand, Shared, TensorType
from autobatch.primops import core
from autobatch.type_inference import Keys, NumberType, Static, Structure, Type


@dataclass
class Log:
    """What foreign code did during one batched call."""

    error: BaseException | None = None
    # Where the engine takes results as NumPy's, which cuts off their gradients: those with one.
    watched: list[Tensor] | None = None


LOG: ContextVar[Log] = ContextVar("autobatch_log")


class ResultError(TypeError):
    """Foreign code gave something other than the type that the program was compiled for."""


class ForeignCall:
    """One callee, with arguments of one signature. It works on the tensors of `backend`."""

    host_only = shareable = False
    result: Type
    traits = Traits(is_pure=False)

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
        self.signature: Type = Structure(tuple, (Structure(tuple, tuple(args)), keywords))
        parts = leaves(self.signature)
        self.params = [x.tensor for x in parts if isinstance(x, NumberType)]
        self.slots = [
            x.value for x in parts if isinstance(x, Static) and isinstance(x.value, Shared)
        ]

    @cached_property
    def result_types(self) -> list[TensorType]:
        return [x.tensor for x in leaves(self.result) if isinstance(x, NumberType)]

    @property
    def slot_types(self) -> list[TensorType]:
        """Those of the shared arrays, as the function gets them."""
        narrowed = {} if self.host_only else self.backend.narrowed
        return [
            TensorType(narrowed.get(x.type.dtype, x.type.dtype), x.type.shape) for x in self.slots
        ]

    def apply(self, *inputs: Any) -> Any:
        """Call the function itself, on a value for each of `params` and then each of `slots`."""
        shared = dict(zip(self.slots, inputs[len(self.params) :], strict=True))
        args, kwargs = from_structure(self.signature, iter(inputs), shared.__getitem__)
        with self.backend.users_settings():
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
        arrays = [
            _read_only(self._as(tensor, backend.convert(shared[slot])))
            for slot, tensor in zip(self.slots, self.slot_types, strict=True)
        ]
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
                return [
                    (NUMPY if isinstance(pair[0], np.ndarray) else backend).concatenate(pair)
                    for pair in zip(*halves, strict=True)
                ]
            LOG.get(Log()).error, failed = error, True
            results = [
                backend.convert(np.zeros((*batch, *x.sizes), x.dtype)) for x in self.result_types
            ]
        if (watched := LOG.get(Log()).watched) is not None:
            watched += results if backend.is_watched(results) else []
            results = [*map(as_numpy, results)]
        if backend.mode() == "eager":
            # It stays on the host, which has no need to ask a device for it.
            return [*results, np.full(batch, failed)]
        return [*results, backend.broadcast(backend.convert(np.array(failed)), batch)]

    def _as(self, tensor: TensorType, value: Tensor) -> Tensor:
        same = self.backend.type_of(value).dtype == tensor.dtype
        return value if same else self.backend.apply(core.cast, [value], (tensor.dtype,))

    def conformed(self, value: Any, tensor: TensorType, rows: Any) -> Tensor:
        """One leaf of a result, with `rows` rows of `tensor`. A constant is broadcast."""
        backend = self.backend
        if type(value) is np.ndarray and backend is NUMPY and value.dtype == tensor.dtype:
            if value.shape == (rows, *tensor.shape):
                return value.copy()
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
        if np.can_cast(found.dtype, tensor.dtype):
            found = backend.type_of(value := self._as(tensor, value))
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
        if owner and not self.host_only:
            combined(self.backend, owner)
        if (
            owner
            and (self.host_only or not self.backend.has_gradients)
            and owner.is_watched([owner.convert(value)])
        ):
            raise ResultError(
                f"{self.name} returned a tensor whose gradient would be lost. Make it a primitive "
                f"and pass tensors or backend={type(owner).__name__}(), or use "
                f"{owner.stop_gradient} in it."
            )

    def parts(self, result: Any) -> list[Any]:
        try:
            return paired(self.result, result)
        except TypeError as error:
            raise ResultError(f"{self.name}: {error}") from None

    def untracked(self, results: list[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Results that were computed outside the framework, which would seem to be constant."""
        return self.backend.without_gradient(
            results, inputs, f"{self.name}, which is not {self.backend.name} code,"
        )


def _read_only(array: Tensor) -> Tensor:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


class PrimitiveCall(ForeignCall):
    def given(self, value: Tensor) -> Any:
        """A copy, which the function may keep or change. One for the host gets NumPy's."""
        return as_numpy(value).copy() if self.host_only else self.backend.copy(value)

    def invoke(
        self, rows: Any, args: list[Tensor], batched: Sequence[bool], shared: list[Tensor]
    ) -> list[Tensor]:
        spread = [
            self.backend.broadcast(x, (rows, *t.sizes))
            for x, t in zip(args, self.params, strict=True)
        ]
        parts = self.parts(self.apply(*map(self.given, spread), *shared))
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
        arrays = [*map(as_numpy, inputs)]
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
                array = as_numpy(part)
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
        if LOG.get(Log()).watched is None:
            results = self.untracked([backend.convert(x) for x in results], inputs)
        return [*results, failed]


def as_member(row: Any) -> Any:
    """A row as the loop passes it: an array of its own, or a Python number."""
    return row.copy() if row.ndim or row.dtype.kind == "u" else row.item()
