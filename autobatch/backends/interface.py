"""What the masked engine needs from an array library."""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, Protocol

from autobatch.instructions import Array, PrimOp, TensorType

# An array of the backend's own kind.
Tensor = Any
State = list[Tensor]


class Backend(Protocol):
    """Control flow goes through the backend too, so that a graph library can stage it."""

    @property
    def primops(self) -> Container[PrimOp]:
        """Those that `apply` takes. The others are replaced by their definitions."""

    def apply(self, op: PrimOp, args: Sequence[Tensor], attrs: tuple[Hashable, ...]) -> Tensor: ...

    def constant(self, array: Array) -> Tensor: ...

    def fill(self, rows: Tensor, value: Tensor, tensor: TensorType) -> Tensor:
        """`value` broadcast to `rows` rows of one member's type."""

    def arange(self, count: Tensor) -> Tensor:
        """The int32 numbers below `count`."""

    def least(self, values: Tensor) -> Tensor: ...

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        """The given rows of `table`. A row out of range gives some row."""

    def scatter(self, table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        """`table` with distinct rows replaced, at a cost that does not depend on its length.

        The caller gives `table` up, so it may be changed in place.
        """

    def while_loop(
        self, more: Callable[[State], Tensor], body: Callable[[State], State], state: State
    ) -> State: ...

    def switch(
        self, index: Tensor, branches: Sequence[Callable[[State], State]], state: State
    ) -> State: ...
