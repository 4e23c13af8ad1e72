"""Between Python's containers and the tracer's structures."""

from collections.abc import Callable, Iterator
from typing import Any

from autobatch.instructions import Shared
from autobatch.tracing import check_container
from autobatch.type_inference import Keys, NumberType, Static, Structure, Type


def to_structure(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """Tuples, lists and dicts as structures, with `leaf` of everything else."""
    if type(value) is dict:
        return Structure(Keys(tuple(value)), tuple(to_structure(x, leaf) for x in value.values()))
    if isinstance(value, tuple | list):
        check_container(type(value))
        return Structure(type(value), tuple(to_structure(x, leaf) for x in value))
    return leaf(value)


def from_structure(
    known: Type, operands: Iterator[Any], shared: Callable[[Shared], Any] | None = None
) -> Any:
    """The Python value of a type, with the next of `operands` for each number or array."""
    match known:
        case NumberType():
            return next(operands)
        case Structure(kind, items):
            values = [from_structure(item, operands, shared) for item in items]
            if isinstance(kind, Keys):
                return dict(zip(kind.keys, values, strict=True))
            return getattr(kind, "_make", kind)(values)
    assert isinstance(known, Static)
    return shared(known.value) if shared and isinstance(known.value, Shared) else known.value


def leaves(known: Type) -> list[Type]:
    return (
        [x for item in known.items for x in leaves(item)]
        if isinstance(known, Structure)
        else [known]
    )


def paired(known: Type, value: Any) -> list[Any]:
    """The parts of `value` where `known` has numbers. Raises `TypeError` if they differ in form."""
    if not isinstance(known, Structure):
        return [value] if isinstance(known, NumberType) else []
    if (
        isinstance(known.kind, Keys)
        and isinstance(value, dict)
        and value.keys() == set(known.kind.keys)
    ):
        value = [value[key] for key in known.kind.keys]
    if not isinstance(value, tuple | list) or len(value) != len(known.items):
        raise TypeError("its result changed in structure")
    return [x for item, part in zip(known.items, value, strict=True) for x in paired(item, part)]
