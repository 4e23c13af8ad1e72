"""Take a function's result apart, guided by the type that tracing found for it."""

from collections.abc import Iterator
from typing import Any

from autobatch.backends import as_numpy
from autobatch.instructions import Array, TensorType
from autobatch.type_inference import Instance, Keys, NumberType, Static, Structure, Type


class FormError(TypeError):
    """A value does not have the structure of its type."""


def with_whole_complex(known: Type) -> Type:
    """`known` as the caller sees it, to whom the two parts of a complex number are one array."""
    if not isinstance(known, Structure):
        return known
    if known.kind is complex:
        return NumberType(TensorType(complex))
    return Structure(known.kind, tuple(map(with_whole_complex, known.items)))


def numbers_in(known: Type, value: Any, path: str = "result") -> Iterator[tuple[str, Array]]:
    """Each number or array in `value`, on the host, with the expression that leads to it."""
    match known:
        case NumberType():
            yield path, as_numpy(value)
        case Structure(kind, items) if (parts := _parts(kind, value)) is not None and (
            len(parts) == len(items)
        ):
            for item, (step, part) in zip(items, parts.items(), strict=True):
                yield from numbers_in(item, part, path + step)
        case Static(constant) if type(value) is type(constant) and value == constant:
            pass
        case _:
            raise FormError(path)


def _parts(kind: Any, value: Any) -> dict[str, Any] | None:
    match kind:
        case Keys(keys) if isinstance(value, dict) and value.keys() == set(keys):
            return {f"[{key!r}]": value[key] for key in keys}
        case Instance(cls, names) if type(value) is cls:
            return {f".{name}": getattr(value, name) for name in names if hasattr(value, name)}
        case type() if isinstance(value, kind) and isinstance(value, tuple | list):
            return {f"[{at}]": item for at, item in enumerate(value)}
    return None
