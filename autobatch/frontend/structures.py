"""Between Python's containers and the tracer's structures."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import optree

from autobatch.backends import backend_of_tensor
from autobatch.instructions import FLOAT, Shared
from autobatch.tracing import Input, check_container
from autobatch.type_inference import Instance, Keys, NumberType, Static, Structure, Type

NAMESPACE = "autobatch"


class Fields(tuple[Any, ...]):
    """The fields of a dataclass, or the parts of complex numbers, as a node of an optree tree."""

    kind: Any


def fields(kind: Any, items: Iterable[Any]) -> Fields:
    made = Fields(items)
    made.kind = kind
    return made


optree.register_pytree_node(
    Fields, lambda x: (tuple(x), vars(x)["kind"]), fields, namespace=NAMESPACE
)


def opened(value: Any) -> Any:
    """A leaf as `Fields`, if it is a dataclass or complex."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Input | Static):
        names = tuple(x.name for x in dataclasses.fields(value))
        return fields(Instance(type(value), names), (getattr(value, name) for name in names))
    if backend_of_tensor(value):
        is_complex = "complex" in str(value.dtype) and hasattr(value, "imag")
        return fields(complex, (value.real, value.imag)) if is_complex else value
    if isinstance(value, list) or hasattr(type(value), "imag"):
        with suppress(ValueError):
            if np.iscomplexobj(value):
                array = np.asarray(value, complex)
                return fields(
                    complex, (x if x.ndim else x.item() for x in (array.real, array.imag))
                )
    return value


def closed(value: Any) -> Any:
    """A tree with its `Fields` made dataclasses and complex numbers again."""
    parts: list[Any] = []
    known = to_structure(value, lambda x: parts.append(x) or NumberType(FLOAT))  # type: ignore[func-returns-value]
    return from_structure(known, iter(parts))


def to_structure(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """Tuples, lists and dicts as structures, with `leaf` of everything else."""
    if type(value) is dict:
        return Structure(Keys(tuple(value)), tuple(to_structure(x, leaf) for x in value.values()))
    if isinstance(value, Fields):
        return Structure(value.kind, tuple(to_structure(x, leaf) for x in value))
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
            if isinstance(kind, Instance):
                instance: Any = object.__new__(kind.cls)
                for name, value in zip(kind.names, values, strict=True):
                    object.__setattr__(instance, name, value)
                return instance
            if kind in (complex, slice):
                return _complex(*values) if kind is complex else slice(*values)
            return getattr(kind, "_make", kind)(values)
    assert isinstance(known, Static)
    return shared(known.value) if shared and isinstance(known.value, Shared) else known.value


def _complex(real: Any, imag: Any) -> Any:
    if backend := backend_of_tensor(real):
        return backend.complex(real, imag)
    both = np.array(real, complex)
    both.imag = imag
    return both if both.ndim else both.item()


def leaves(known: Type) -> list[Type]:
    return (
        [x for item in known.items for x in leaves(item)]
        if isinstance(known, Structure)
        else [known]
    )


def paired(known: Type, value: Any) -> list[Any]:
    """The parts of `value` where `known` has numbers. Raises `TypeError` if they differ in form."""
    if not isinstance(known, Structure):
        if known == Static(None) and value is not None and not hasattr(value, "control_inputs"):
            raise TypeError("it returned None on a sample, and now does not; declare returns=")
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
