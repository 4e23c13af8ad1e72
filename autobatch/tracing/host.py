"""What the tracer asks of its caller, about code and arrays that belong to others."""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from autobatch.instructions import Foreign, TensorType
from autobatch.type_inference import Type


class Host:
    """The answers where there is only plain Python and NumPy."""

    # Whether the arguments are a framework's tensors, of which even a scalar has a dtype.
    has_tensors = False
    # Whether the code so far has used a framework. There `+=` makes a new tensor, as it does not
    # for NumPy's arrays.
    uses_framework = False
    # Functions that these names stand for, whatever they are bound to.
    named: Mapping[str, Any] = {}

    def tensor_type(self, value: Any) -> TensorType | None:
        """The type of `value`, if it is a framework's tensor."""
        return None

    def operation(self, callee: Any) -> str | None:
        """NumPy's name for a framework's function, if that is an elementwise one."""
        return None

    def is_frameworks(self, value: Any) -> bool:
        """Whether `value` is a framework's function or object, which is used and never traced."""
        return False

    def is_foreign(self, callee: Any) -> bool:
        """Whether to call `callee`, rather than trace it."""
        return False

    def takes_batches(self, callee: Any) -> bool:
        """Whether `callee` is foreign, and is written for arguments with a batch axis."""
        return False

    def foreign(
        self, callee: Any, args: Sequence[Type], kwargs: Mapping[str, Type]
    ) -> tuple[Foreign, Type]:
        """How to run a foreign call, and its result's type.

        Each `NumberType` among the arguments is an operand, in order. A shared array is the
        `Static` of its `Shared`.
        """
        raise NotImplementedError

    def declared_result(self, function: FunctionType, params: Sequence[Type]) -> Any:
        """What the user declared about a result, in the form that `refine` takes."""
        return None
