"""Tell the tracer about frameworks and foreign code."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from autobatch.backends import NUMPY, Backend, backend_of_code, backend_of_tensor
from autobatch.frontend.foreign import ForeignCall, PerExampleCall, PrimitiveCall, VectorizedCall
from autobatch.frontend.markers import Marked, PerExample, Primitive
from autobatch.frontend.sampling import declared_type, examined_type, sampled_type
from autobatch.frontend.structures import from_structure, leaves
from autobatch.instructions import Foreign, TensorType, UnsupportedError, is_supported
from autobatch.tracing import Decorated, Host
from autobatch.type_inference import NumberType, Static, Structure, Type, number_type

# A Context's functions by name, and how to infer the type of each.
Registry = tuple[Mapping[str, Any], Mapping[Any, Callable[..., Any] | None]]


class FrontendHost(Host):
    """`backend` starts as that of the arguments, and becomes that of any framework met."""

    def __init__(self, backend: Backend, registry: Registry | None) -> None:
        self.backend, self.has_tensors = backend, backend != NUMPY
        self._in_context = registry is not None
        self.named, self._inference = registry or ({}, {})
        self._calls: dict[Hashable, ForeignCall] = {}

    def _meet(self, backend: Backend | None) -> None:
        self.uses_framework |= backend not in (None, NUMPY)
        if backend and self.backend == NUMPY:
            self.backend = backend

    def tensor_type(self, value: Any) -> TensorType | None:
        if (backend := backend_of_tensor(value)) is None:
            return None
        self._meet(backend)
        tensor = backend.type_of(value)
        if tensor.is_batched or not is_supported(tensor.dtype):
            raise UnsupportedError(
                f"a shared tensor is {tensor.dtype} with shape {tensor.shape}",
                "Give it a known shape, and make it bool, integer, float32 or float64.",
            )
        return tensor

    def operation(self, callee: Any) -> str | None:
        backend = backend_of_code(callee)
        self._meet(backend)
        return backend.operation(callee) if backend else None

    def is_frameworks(self, value: Any) -> bool:
        return backend_of_code(value) is not None and not self.takes_batches(value)

    def is_foreign(self, callee: Any) -> bool:
        return (
            isinstance(callee, Marked)
            or self.takes_batches(callee)
            or backend_of_code(callee) is not None
        )

    def takes_batches(self, callee: Any) -> bool:
        if isinstance(callee, Marked):
            return isinstance(callee, Primitive)
        traced = isinstance(callee, Decorated) or any(callee is x for x in self._inference)
        return self._in_context and callable(callee) and not traced

    def foreign(
        self, callee: Any, args: Sequence[Type], kwargs: Mapping[str, Type]
    ) -> tuple[Foreign, Type]:
        key = (Static(callee), *args, *kwargs.items())
        if key not in self._calls:
            function = callee.function if isinstance(callee, Marked) else callee
            self._meet(backend_of_code(function))
            kind = (
                PrimitiveCall
                if callee is not print
                and (self.takes_batches(callee) or isinstance(callee, np.ufunc))
                else PerExampleCall
                if isinstance(callee, PerExample) or callee is print
                else VectorizedCall
            )
            call = kind(function, args, kwargs, self.backend)
            call.host_only |= isinstance(callee, np.ufunc)
            if callee is print:
                call.result = Static(None)
            elif (declared := callee.returns if isinstance(callee, Marked) else None) is not None:
                call.result = declared_type(
                    declared(_patterns(args)) if callable(declared) else declared
                )
            else:
                call.result = examined_type(call) if kind is VectorizedCall else sampled_type(call)
            self.backend = call.backend
            self._calls[key] = call
        return self._calls[key], self._calls[key].result

    def declared_result(self, function: FunctionType, params: Sequence[Type]) -> Any:
        inference = self._inference.get(function)
        return inference and inference(_patterns(params))


def _patterns(types: Sequence[Type]) -> list[Any]:
    """The arguments' types as users write them: `TensorType`s, in Python's containers."""

    def plain(known: Type) -> Type:
        if number := number_type(known):
            return number
        return (
            Structure(known.kind, tuple(map(plain, known.items)))
            if isinstance(known, Structure)
            else known
        )

    whole = plain(Structure(list, tuple(types)))
    tensors = (x.tensor for x in leaves(whole) if isinstance(x, NumberType))
    return list(from_structure(whole, tensors, lambda slot: slot.type))
