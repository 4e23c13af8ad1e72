"""What the tracer needs to know about single-example code that is written in a framework."""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from autobatch.instructions import TensorType

if TYPE_CHECKING:
    from autobatch.backends.interface import Backend, Flat


class Traits(NamedTuple):
    """What a trial shows about a call."""

    # Whether it gives one result for the same arguments, and does nothing else.
    is_pure: bool
    # Whether a result may share its memory with an argument.
    makes_views: bool = False
    # Whether it can be mapped over rows. If not, it is called for one row at a time.
    maps: bool = True
    # Whether it has an index that the library checks, but not once XLA has compiled it.
    has_index: bool = False
    # The positions of the results that are known to depend on the arguments.
    varying: Container[int] = ()


class Dialect:
    """The answers for a library whose arrays have NumPy's methods, and no others."""

    # Whether `x += y` makes a new array, rather than writing to `x`.
    rebinds = False
    # Whether an index out of range gives some element, rather than raising.
    clamps = False
    # Those of the attributes that `method` gives which are read, rather than called.
    properties: Container[str] = ()
    # The methods that NumPy's arrays have too, with another meaning for the same arguments.
    false_friends: Container[str] = ()

    def operation(self, callee: Any) -> str | None:
        """NumPy's name for one of the library's functions or methods, if they mean the same."""
        return None

    def method(self, name: str) -> Callable[..., Any] | None:
        """A tensor's method as a function, if NumPy's arrays lack it or may mean something else."""
        return None

    def fact(self, backend: "Backend", name: str, tensor: TensorType) -> Any:
        """A tensor's attribute that its type settles, if NumPy's would differ. Else `None`."""
        return None

    def is_constant(self, value: Any) -> bool:
        """Whether `value` is one of the library's constants, such as a dtype."""
        return False

    def can_remake(self, value: Any) -> bool:
        """Whether `value` has no state, so that it may as well be made again for each use."""
        return False

    def source_of(self, callee: Any) -> Callable[..., Any] | None:
        """The user's own Python that calling `callee` amounts to, if there is any."""
        return None

    def parameters(self, callee: Any) -> list[Any]:
        """The tensors that `callee` is known to hold, whose device a call should follow."""
        return []

    def settings(self, callee: Any) -> Hashable:
        """What a trial of `callee` depended on, other than its arguments."""
        return None

    def examine(
        self, backend: "Backend", callee: Any, function: "Flat", types: Sequence[TensorType]
    ) -> Traits:
        """Try `function`, which calls `callee`, on stand-ins for tensors of `types`.

        There is no `callee` if the function is not to be mapped over rows.
        """
        raise NotImplementedError

    def vectorize(self, function: "Flat", types: Sequence[TensorType]) -> "Flat":
        """Takes a count of rows, then the arguments. Maps `function` over the batched ones."""
        raise NotImplementedError
