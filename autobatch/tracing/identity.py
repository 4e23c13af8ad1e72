"""Inside a container, Python takes an object to equal itself, even if it is NaN."""

from collections.abc import Sequence

from autobatch.instructions import FALSE, Apply
from autobatch.primops import core
from autobatch.tracing.arithmetic import natural
from autobatch.tracing.frame import Frame
from autobatch.tracing.values import Number, Value, number_type_of
from autobatch.type_inference import Static

_UNKNOWN = (
    "two NaNs meet inside containers, where Python asks whether they are one object, and that is "
    "not known here; test for them with math.isnan"
)


def is_one_float(a: Value, b: Value) -> bool:
    """Whether they are known to be the same float object."""
    if isinstance(a, Static) and isinstance(b, Static):
        return a.value is b.value and isinstance(a.value, float)
    return a == b and _may_be_nan(a)


def fail_if_unsettled(frame: Frame, pairs: Sequence[tuple[Value, Value]]) -> None:
    """Fail the members for which a pair is two NaNs that may or may not be one object."""
    for a, b in pairs:
        if _may_be_nan(a) and _may_be_nan(b) and not _are_two(frame, a, b):
            (natural(frame, a).is_nan() & natural(frame, b).is_nan()).fails(
                ValueError, _UNKNOWN, True
            )


def _may_be_nan(value: Value) -> bool:
    if isinstance(value, Static):
        return bool(number_type_of(value) and value.value != value.value)
    known = number_type_of(value)
    return bool(known and known.tensor.dtype.kind == "f" and not known.tensor.shape)


def _are_two(frame: Frame, a: Value, b: Value) -> bool:
    """Arithmetic makes a new object, and no two of the batch's own arguments are one."""
    if isinstance(a, Static) and isinstance(b, Static):
        return a.value is not b.value
    operands = [x.operand for x in (a, b) if isinstance(x, Number)]
    if a == b:
        return False
    if frame.session.is_outermost() and set(operands) <= set(frame.builder.params):
        return True
    made = {x.result: x.op for x in frame.builder.current.body if isinstance(x, Apply)}
    return any(
        isinstance(x, Number)
        and x.operand in made
        and made[x.operand] not in (core.select, core.take if x.python != FALSE else None)
        for x in (a, b)
    )
