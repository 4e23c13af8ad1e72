"""Calls to a framework's functions for one example, which the framework itself maps over rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autobatch.backends import Tensor, is_librarys_own
from autobatch.backends.interface import Flat
from autobatch.frontend.foreign import ForeignCall, ResultError
from autobatch.frontend.sampling import ObjectReturned, tried_type
from autobatch.frontend.structures import leaves
from autobatch.instructions import TensorType, UnsupportedError
from autobatch.tracing import Decorated
from autobatch.tracing.host import Examined
from autobatch.type_inference import Static

_PAD = "Pad it to a fixed size, or use autobatch.per_example."


@dataclass(frozen=True)
class Use:
    """Makes an object, and reads its attribute `name`, or calls that if it is a special method."""

    maker: Any
    name: str

    def __call__(self, given: Any, named: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(self.maker(*given, **named), self.name)
        return found(*args, **kwargs) if self.name.startswith("__") else found

    @property
    def __name__(self) -> str:
        made = getattr(self.maker, "__name__", type(self.maker).__name__)
        return made if self.name.startswith("__") else f"{made}.{self.name}"


def root_of(callee: Any) -> Any:
    """The framework's function or object with which a chain of uses starts."""
    return root_of(callee.maker) if isinstance(callee, Use) else callee


class VectorizedCall(ForeignCall):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._maps: dict[tuple[bool, ...], Flat] = {}

    def examined(self) -> Examined:
        """Try the call. The user's own code that cannot be mapped is traced instead."""
        root = root_of(self.function)
        source = self.backend.dialect.source_of(self.function)
        if isinstance(getattr(source, "__func__", None), Decorated):
            return Examined(self, None, source=source)
        try:
            self.result, self.traits = tried_type(self, root, batch=())
        except Exception as error:
            if source:
                return Examined(self, None, source=source)
            if isinstance(error, ObjectReturned) and is_librarys_own(root):
                return Examined(self, None)
            if isinstance(error, UnsupportedError):
                raise
            raise UnsupportedError(
                f"{self.name} does not take these arguments: {error}",
                "It sees one member's values, with no batch axis.",
            ) from error
        if source and not self.traits.maps:
            return Examined(self, None, source=source)
        if any(x.is_batched for x in self.result_types):
            raise UnsupportedError(
                f"the size of what {self.name} returns depends on the data", _PAD
            )
        # The user's own code may read what we cannot guard, so it runs again at each call.
        given = (x.value for x in leaves(self.signature) if isinstance(x, Static))
        code = [root, *(x for x in given if callable(x) and not isinstance(x, type))]
        self.shareable = self.traits.is_pure and all(map(is_librarys_own, code))
        return Examined(self, self.result, self.traits.makes_views)

    def flat(self, *inputs: Tensor) -> list[Tensor]:
        results = [self.backend.convert(x) for x in self.parts(self.apply(*inputs))]
        for result, tensor in zip(results, self.result_types, strict=True):
            if (found := self.backend.type_of(result)) != tensor and not found.is_batched:
                raise ResultError(
                    f"{self.name} returned {tensor} on a sample, and now {found}. {_PAD}"
                )
        return results

    def invoke(
        self, rows: Any, args: list[Tensor], batched: Sequence[bool], shared: list[Tensor]
    ) -> list[Tensor]:
        backend, mode = self.backend, self.backend.mode()
        if self.traits.has_index and mode == "compiled":
            raise UnsupportedError(
                f"{self.name} takes an index, and under XLA a bad one would go unnoticed",
                "Index with x[i], which is checked, or mark a function with autobatch.primitive.",
            )
        if rows is None:
            return self.flat(*args, *shared)
        if mode == "eager" and (rows == 1 or not self.traits.maps):
            # Without the map, so that an exception is the function's own.
            each = [
                self.flat(*(x[at] if b else x for x, b in zip(args, batched, strict=True)), *shared)
                for at in range(rows)
            ]
            return [
                backend.concatenate([x[None] for x in part]) for part in zip(*each, strict=True)
            ]
        if (key := tuple(batched)) not in self._maps:
            types = [
                TensorType(x.dtype, (None,) * b + x.shape)
                for x, b in zip(self.params, key, strict=True)
            ]
            self._maps[key] = backend.dialect.vectorize(self.flat, [*types, *self.slot_types])
        with backend.users_settings():
            results = self._maps[key](rows, *args, *shared)
        # A squeeze inside may have taken the batch axis too.
        return [
            backend.reshape(x, (rows, *t.sizes))
            for x, t in zip(results, self.result_types, strict=True)
        ]
