"""The options of a batched function."""

import operator
from dataclasses import dataclass
from typing import Any

from autobatch.backends import Backend

_CHOICES: dict[str, tuple[Any, ...]] = {
    "engine": ("auto", "native", "stackless", "masked"),
    "errors": ("raise", "status"),
    "progress": (None, True, False),
}
# In a caller's graph, stacks cannot grow.
_DEFAULT_DEPTH, _GRAPH_DEPTH = 10_000, 64
# Far past what any engine has the memory for.
_LARGEST_DEPTH = 2**31 - 1


@dataclass(frozen=True)
class Options:
    in_axes: Any = 0
    batch_ndim: int = 1
    engine: str = "auto"
    backend: Backend | None = None
    max_stack_depth: int | None = None
    errors: str = "raise"
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        for name in ("batch_ndim", "max_stack_depth"):
            if getattr(self, name) is not None and operator.index(getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
        if not isinstance(self.backend, Backend | None):
            raise TypeError(
                f"backend must be an instance such as NumpyBackend(), not {self.backend!r}"
            )

    def depth(self, eager: bool) -> int:
        return min(
            int(self.max_stack_depth or (_DEFAULT_DEPTH if eager else _GRAPH_DEPTH)), _LARGEST_DEPTH
        )
