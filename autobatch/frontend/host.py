"""Tell the tracer about frameworks and foreign code."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autobatch.backends import NUMPY, Backend, Tensor, backend_of_code, backend_of_tensor, combined
from autobatch.backends.tables import is_method
from autobatch.frontend.arguments import Signature
from autobatch.frontend.foreign import ForeignCall, PerExampleCall, PrimitiveCall
from autobatch.frontend.markers import Marked, PerExample, Primitive
from autobatch.frontend.sampling import declared_type, sampled_type, tensors_type
from autobatch.frontend.structures import from_structure, leaves
from autobatch.frontend.vectorized import Use, VectorizedCall, root_of
from autobatch.instructions import TensorType, UnsupportedError, is_supported
from autobatch.tracing import Decorated, Host
from autobatch.tracing.captures import Captures
from autobatch.tracing.host import Attribute, Examined
from autobatch.tracing.narrowing import Narrowing
from autobatch.tracing.numpy_functions import is_numpy
from autobatch.type_inference import NumberType, Static, Structure, Type, number_type

_Answer = TypeVar("_Answer")
# A Context's functions by name, and how to infer the type of each.
Registry = tuple[Mapping[str, Any], Mapping[Any, Callable[..., Any] | None]]


class Findings(NamedTuple):
    """What is known about the libraries that a program uses."""

    backend: Backend
    # Whether the backend's own tensors appear, and whether its functions do.
    meets_tensors: bool
    meets_code: bool
    # The same for NumPy.
    meets_arrays: bool
    meets_numpy: bool


class FrontendHost(Host):
    """`backend` starts as that of the arguments, and becomes that of any framework met."""

    def __init__(self, signature: Signature, registry: Registry | None) -> None:
        self._found = Findings(
            signature.backend, signature.has_tensors, False, signature.has_arrays, False
        )
        self.has_tensors = signature.backend != NUMPY
        self._in_context, self._is_finished = registry is not None, False
        self.named, self._inference = registry or ({}, {})
        self._calls: dict[Hashable, Examined] = {}
        self._uses: dict[Hashable, Use] = {}
        # Each answer that rests on the findings, with a way to work it out again.
        self._answers: list[tuple[Any, Callable[[], Any]]] = []

    @property
    def backend(self) -> Backend:
        return self._found.backend

    def start_again(self, captures: Captures) -> bool:
        """Whether the trace that just ended found something which changes an answer that it got."""
        if any(isinstance(x := read(), np.ndarray) and x.ndim for read in captures.arrays.values()):
            self._found = self._found._replace(meets_arrays=True)
        answers, self._answers = self._answers, []
        self._is_finished = all(ask() == answer for answer, ask in answers)
        return not self._is_finished

    def _answer(self, ask: Callable[[], _Answer]) -> _Answer:
        self._answers.append((answer := ask(), ask))
        return answer

    def _meet(self, backend: Backend | None, tensors: Sequence[Tensor], **found: bool) -> None:
        if backend not in (None, NUMPY):
            backend = combined(self.backend, backend).beside(tensors)
            self._found = self._found._replace(backend=backend, **found)
            self.uses_framework |= backend.dialect.rebinds

    def _meet_code(self, callee: Any) -> Backend | None:
        if backend := backend_of_code(callee):
            self._meet(backend, backend.dialect.parameters(callee), meets_code=True)
        return backend

    def tensor_type(self, value: Any) -> TensorType | None:
        if (backend := backend_of_tensor(value)) is None:
            return None
        # Once the trace is over, only its guards ask.
        if not self._is_finished:
            self._meet(backend, [value], meets_tensors=True)
        tensor = tensors_type("a shared tensor", backend, value)
        if tensor.is_batched or not is_supported(tensor.dtype):
            raise UnsupportedError(
                f"a shared tensor is {tensor.dtype} with shape {tensor.shape}",
                "Give it a known shape, and make it bool, integer, float32 or float64.",
            )
        return tensor

    def operation(self, callee: Any) -> str | None:
        backend = backend_of_code(callee) if is_method(callee) else self._meet_code(callee)
        return backend.dialect.operation(callee) if backend else None

    def attribute(self, name: str, tensor: TensorType) -> Attribute | None:
        return self._answer(partial(self._attribute, name, tensor))

    def _attribute(self, name: str, tensor: TensorType) -> Attribute | None:
        found, dialect = self._found, self.backend.dialect
        if not (found.meets_tensors or found.meets_code):
            return None
        if name in ("dtype", "size") and found.meets_numpy and not found.meets_code:
            # The program was written for NumPy, and was only given tensors.
            return None
        if (fact := dialect.fact(self.backend, name, tensor)) is not None:
            return Attribute(fact)
        if (method := dialect.method(name)) is None:
            return None
        return Attribute(method, name not in dialect.properties, name in dialect.properties)

    def narrowing(self, callee: Any) -> Narrowing:
        on_host = callee is print or isinstance(callee, PerExample | np.ufunc)
        return Narrowing({} if on_host else self.backend.narrowed, self.backend.widening_remedy)

    def settings(self, callee: Any) -> frozenset[Any]:
        backend = backend_of_code(root := root_of(callee))
        return frozenset([backend and backend.dialect.settings(root)])

    def use_of(self, maker: Any, name: str) -> Any:
        return self._uses.setdefault((Static(maker), name), Use(maker, name))

    def is_frameworks(self, value: Any) -> bool:
        return isinstance(value, Use) or (
            backend_of_code(value) is not None and not self.takes_batches(value)
        )

    def is_foreign(self, callee: Any) -> bool:
        if is_numpy(callee):
            self._found = self._found._replace(meets_numpy=True)
        return (
            isinstance(callee, Marked)
            or self.takes_batches(callee)
            or backend_of_code(callee) is not None
        )

    def takes_batches(self, callee: Any) -> bool:
        if isinstance(callee, Marked):
            return isinstance(callee, Primitive)
        traced = isinstance(callee, Decorated) or any(callee is x for x in self._inference)
        own = isinstance(callee, Use) or is_method(callee)
        return self._in_context and callable(callee) and not (traced or own)

    def foreign(self, callee: Any, args: Sequence[Type], kwargs: Mapping[str, Type]) -> Examined:
        self._meet_code(callee.function if isinstance(callee, Marked) else callee)
        if self._answer(partial(self._is_ambiguous, callee, kwargs)):
            name, library = callee.__name__, self.backend.name
            raise UnsupportedError(
                f".{name}() differs between NumPy and {library}, and both have arrays here",
                f"Call the function of the one that you mean, such as np.{name}(x).",
            )
        key = (self._answer(lambda: self.backend), Static(callee), *args, *kwargs.items())
        if key not in self._calls:
            self._calls[key] = self._examined(callee, args, kwargs)
        return self._calls[key]

    def _is_ambiguous(self, callee: Any, keywords: Container[str]) -> bool:
        return (
            is_method(callee)
            and callee.__name__ in self.backend.dialect.false_friends
            and "dim" not in keywords
            and (self._found.meets_arrays or self._found.meets_numpy)
        )

    def _examined(self, callee: Any, args: Sequence[Type], kwargs: Mapping[str, Type]) -> Examined:
        function = callee.function if isinstance(callee, Marked) else callee
        call: ForeignCall
        if isinstance(callee, PerExample) or callee is print:
            call = PerExampleCall(function, args, kwargs, self.backend)
        elif isinstance(callee, np.ufunc) or self.takes_batches(callee):
            call = PrimitiveCall(function, args, kwargs, self.backend)
            call.host_only = isinstance(callee, np.ufunc)
        else:
            return VectorizedCall(function, args, kwargs, self.backend).examined()
        if callee is print:
            call.result = Static(None)
        elif (declared := callee.returns if isinstance(callee, Marked) else None) is not None:
            call.result = declared_type(
                declared(_patterns(args)) if callable(declared) else declared
            )
        else:
            call.result = sampled_type(call)
        if self.backend == NUMPY != call.backend:
            self._found = self._found._replace(backend=call.backend, meets_tensors=True)
        return Examined(call, call.result)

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
