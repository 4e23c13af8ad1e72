"""What the tracer asks of its caller, about code and arrays that belong to others."""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from autobatch.instructions import Foreign, TensorType
from autobatch.tracing.narrowing import Narrowing
from autobatch.type_inference import Type


class Examined(NamedTuple):
    """How to run a foreign call. With a `source`, that is to be traced in its place."""

    foreign: Foreign
    # `None` for an object that is not data, and that may be made again for each use.
    result: Type | None
    makes_views: bool = False
    source: Any = None


class Attribute(NamedTuple):
    """A tensor's attribute: a known value, or a function that takes the tensor first."""

    value: Any
    is_method: bool = False
    is_property: bool = False


class Host:
    """The answers where there is only plain Python and NumPy."""

    # Whether the arguments are a framework's tensors, of which even a scalar has a dtype.
    has_tensors = False
    # Whether the code so far has used a framework in which `+=` makes a new tensor, as it does not
    # for NumPy's arrays.
    uses_framework = False
    # Functions that these names stand for, whatever they are bound to.
    named: Mapping[str, Any] = {}

    def tensor_type(self, value: Any) -> TensorType | None:
        """The type of `value`, if it is a framework's tensor."""
        return None

    def operation(self, callee: Any) -> str | None:
        """NumPy's name for a framework's function, if it has one that may mean the same."""
        return None

    def attribute(self, name: str, tensor: TensorType) -> Attribute | None:
        """An attribute of an array in the user's code, unless it is to be read as NumPy's."""
        return None

    def narrowing(self, callee: Any) -> Narrowing:
        """The dtypes in which a foreign `callee` gets its arguments."""
        return Narrowing({})

    def settings(self, callee: Any) -> frozenset[Any]:
        """What the type of a foreign call depends on, other than its arguments."""
        return frozenset()

    def use_of(self, maker: Any, name: str) -> Any:
        """A foreign callee that calls `maker` on a tuple and a dict, and uses what that gives."""
        raise NotImplementedError

    def is_frameworks(self, value: Any) -> bool:
        """Whether `value` is a framework's function or object, which is used and never traced."""
        return False

    def is_foreign(self, callee: Any) -> bool:
        """Whether to call `callee`, rather than trace it."""
        return False

    def takes_batches(self, callee: Any) -> bool:
        """Whether `callee` is foreign, and is written for arguments with a batch axis."""
        return False

    def foreign(self, callee: Any, args: Sequence[Type], kwargs: Mapping[str, Type]) -> Examined:
        """Each `NumberType` among the arguments is an operand, in order.

        A shared array is the `Static` of its `Shared`.
        """
        raise NotImplementedError

    def declared_result(self, function: FunctionType, params: Sequence[Type]) -> Any:
        """What the user declared about a result, in the form that `refine` takes."""
        return None
