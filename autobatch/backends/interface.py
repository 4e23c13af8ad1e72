"""What the engines and the frontend need from an array library."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, Self

from autobatch.backends.dialect import Dialect
from autobatch.instructions import Array, DType, PrimOp, TensorType

# An array of the backend's own kind.
Tensor = Any
State = list[Tensor]
Flat = Callable[..., list[Tensor]]


class UnusableTensor(TypeError):
    """Its message says what is wrong with a tensor, and goes after the tensor's name."""


class Backend:
    """The methods that have a body here suit a library with no graphs and no gradients."""

    name = "NumPy"
    dialect = Dialect()
    # Those that `apply` takes. The others are replaced by their definitions.
    primops: Container[PrimOp]
    has_gradients = False
    # Whether a failed member can raise from inside the caller's compiled computation.
    raises_when_compiled = False
    # Whether it has `calling_back`.
    calls_back = False
    # How users cut a value off from its gradient, and how they get one from us.
    stop_gradient = gradient_remedy = ""
    # How users get the dtypes that are `narrowed`.
    widening_remedy = ""

    @property
    def narrowed(self) -> Mapping[DType, DType]:
        """The dtypes that the user's settings rule out, each with the one that stands for it."""
        return {}

    @property
    def always_stages(self) -> bool:
        """Whether the user asked for one compiled computation."""
        return False

    def beside(self, values: Sequence[Any]) -> Self:
        """This backend for a call made now on the tensors `values`: on their device, for one."""
        return self

    def computing(self) -> AbstractContextManager[Any]:
        """The library's settings for our own operations, which may be on any supported dtype."""
        return nullcontext()

    def users_settings(self) -> AbstractContextManager[Any]:
        """Inside `computing`, the settings for the user's code."""
        return nullcontext()

    def register(self, container: type) -> None:
        """Let a class with `tree_flatten` and `tree_unflatten` into and out of graphs."""

    def apply(self, op: PrimOp, args: Sequence[Tensor], attrs: tuple[Hashable, ...]) -> Tensor:
        raise NotImplementedError

    def convert(self, value: Any) -> Tensor:
        """The tensor for an array, or for the present value of a variable."""
        raise NotImplementedError

    def adopt(self, value: Any) -> Tensor:
        """Like `convert`, for an array that nothing else will use."""
        return self.convert(value)

    def copy(self, value: Tensor) -> Tensor:
        """A tensor that may be written to without changing `value`."""
        return value

    def to_numpy(self, value: Tensor) -> Array:
        """The same memory, where the processor can reach it."""
        raise NotImplementedError

    def type_of(self, value: Tensor) -> TensorType:
        """A size that is not known yet is `None`."""
        raise NotImplementedError

    def shape(self, value: Tensor) -> list[Any]:
        """An int for each size that is known, and a scalar tensor for each that is not."""
        return list(value.shape)

    def reshape(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        raise NotImplementedError

    def transpose(self, value: Tensor, axes: Sequence[int]) -> Tensor:
        raise NotImplementedError

    def broadcast(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        raise NotImplementedError

    def broadcast_shapes(self, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        """For shapes with sizes that are not known yet."""
        raise NotImplementedError

    def complex(self, real: Tensor, imag: Tensor) -> Tensor:
        raise NotImplementedError

    def concatenate(self, values: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError

    def arange(self, count: Tensor) -> Tensor:
        """The int64 numbers below `count`."""
        raise NotImplementedError

    def packing(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The rows where `mask` holds, and for each row its place among those.

        It is not called where shapes must be fixed.
        """
        raise NotImplementedError

    def least(self, values: Tensor) -> Tensor:
        raise NotImplementedError

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        """The given rows of `table`. A row out of range gives some row."""
        raise NotImplementedError

    def table(self, rows: Tensor, row: TensorType) -> Tensor:
        """Zeros, to `scatter` into."""
        raise NotImplementedError

    def scatter(self, table: Tensor, rows: Tensor, values: Tensor, needed: Tensor = None) -> Tensor:
        """`table` with distinct rows replaced, at a cost that does not depend on its length.

        The caller gives `table` up, so it may be changed in place. Rows outside the mask
        `needed` may be left out.
        """
        raise NotImplementedError

    def while_loop(
        self, more: Callable[[State], Tensor], body: Callable[[State], State], state: State
    ) -> State:
        while more(state):
            state = body(state)
        return state

    def mode(self) -> Literal["eager", "graph", "compiled"]:
        """Whether operations run now, or join a graph, or join one in which nothing can raise."""
        return "eager"

    def stage(self, function: Flat, types: Sequence[TensorType], opaque: bool) -> Flat | None:
        """`function` as a graph of our own, or `None` to run it one operation at a time.

        An `opaque` function calls the user's code, which may expect to run each time.
        """
        return None

    def calling_back(self, on_host: Callable[..., list[Array]], staged: Flat) -> Flat:
        """In a graph: `staged`, for which `on_host` stands in on the CPU."""
        raise NotImplementedError

    def fail_where(
        self, codes: Tensor, reasons: Sequence[str], results: list[Tensor]
    ) -> list[Tensor]:
        """In a graph: `results`, by way of an operation that raises for the first nonzero code."""
        raise NotImplementedError

    def is_on_host(self, value: Tensor) -> bool:
        return True

    def is_tracing(self) -> bool:
        """Whether a transformation is in progress whose tensors must not outlive it."""
        return False

    def is_transient(self, value: Tensor) -> bool:
        """Whether `value` is one of those tensors."""
        return False

    def prefers_graph(self, values: Sequence[Tensor]) -> bool:
        """Whether a graph of our own is the best way to run a call on `values`, if not natively."""
        return False

    def is_watched(self, values: Sequence[Tensor]) -> bool:
        """Whether a gradient with respect to one of `values` is being recorded."""
        return False

    def without_gradient(
        self, results: list[Tensor], sources: Sequence[Tensor], why: str, tangents: bool = False
    ) -> list[Tensor]:
        """`results`, such that asking for their gradient with respect to `sources` is an error.

        With `tangents`, they came from the library's operations, so forward mode may stand.
        """
        return results

    def no_gradient(self, why: str) -> str:
        """The message of that error."""
        return (
            f"{why} gives no gradient. {self.gradient_remedy}, with {self.name} code throughout; "
            f"or cut its result off with {self.stop_gradient}."
        )
