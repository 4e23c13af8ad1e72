"""Attributes, methods, and the instances of plain classes."""

import dataclasses
import enum
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from autobatch.instructions import UnsupportedError
from autobatch.tracing import math_prelude, numpy_prelude, prelude, sequences
from autobatch.tracing.arrays import set_array_item
from autobatch.tracing.captures import MISSING
from autobatch.tracing.equivalents import call_elementwise
from autobatch.tracing.foreign_calls import Recipe, call_foreign, use_recipe
from autobatch.tracing.frame import Frame
from autobatch.tracing.heap import Entries, ref_of, shared_write
from autobatch.tracing.identity import fail_if_unsettled
from autobatch.tracing.impurity import impurity_remedy
from autobatch.tracing.rule import Rule as Rule
from autobatch.tracing.values import (
    NONE,
    SizeError,
    Value,
    array_shape,
    class_of,
    items_of,
    name_of,
    number_type_of,
)
from autobatch.type_inference import UNBOUND, Instance, Keys, Static, Structure

# The kind of a structure of a function and its first argument.
METHOD = "method"
_OF_NUMBERS = {
    "bit_length": ("bi", int, math_prelude.bit_length),
    "bit_count": ("bi", int, math_prelude.bit_count),
    "is_integer": ("f", float, math_prelude.is_integer),
}
# An array's methods that are NumPy's function of the same name.
_OF_ARRAYS = (
    "all any argmax argmin astype clip copy cumprod cumsum diagonal dot max mean min prod ravel "
    "repeat round searchsorted squeeze std sum swapaxes take trace var"
).split()
_CUSTOM = ("__new__", "__getattr__", "__getattribute__", "__del__")


def dictionary(pairs: Sequence[tuple[Value, Value]]) -> Value:
    entries = {key.value: value for key, value in pairs if isinstance(key, Static)}
    if not all(isinstance(key, Static) for key, _ in pairs):
        raise SizeError("the keys of this dict depend on the data")
    return Structure(Keys(tuple(entries)), tuple(entries.values()))


def _method(function: Any, owner: Value) -> Value:
    return Structure(METHOD, (Static(function), owner))


def attribute(frame: Frame, owner: Value, name: str) -> Value:
    held = frame.peek(owner)
    found = None
    if number_type_of(held):
        found = _of_tensor(frame, owner, name) or _of_number(frame, owner, held, name)
    elif class_of(held) is Recipe:
        found = (
            _method(Recipe.__call__, owner) if name == "__call__" else use_recipe(name, frame, held)
        )
    elif isinstance(held, Structure) and held.kind is complex:
        found = {
            "real": held.items[0],
            "imag": held.items[1],
            "conjugate": _method(prelude.conjugate, held),
        }.get(name)
    elif isinstance(held, Structure) and name in (fields := _fields(held)):
        found = fields[name]
    elif items_of(held) is not None and name in _OF_SEQUENCES:
        found = _method(_OF_SEQUENCES[name], owner)
    elif name in _OF_DICTS and sequences.as_dict(frame, held):
        found = _method(_OF_DICTS[name], owner)
    elif isinstance(held, Static) and (
        _is_stored(target := held.value, name) or _is_foreign(frame, target, name)
    ):
        found = frame.session.captures.read(
            target, f".{name}", name, lambda: getattr(target, name, MISSING)
        )
    elif isinstance(held, Static) and isinstance(held.value, type):
        found = _of_class(frame, held.value, None, name)
    elif kind := class_of(held) or (items_of(held) is not None and held.kind):  # type: ignore[union-attr]
        found = _of_class(frame, kind, owner, name)
    if found is UNBOUND:
        frame.fail(AttributeError, f"no attribute {name!r}")
    if found is None:
        source = held.value if isinstance(held, Static) else None
        remedy = impurity_remedy(source if isinstance(source, type) else type(source))
        raise UnsupportedError(
            f".{name} is not supported on {name_of(held)}",
            remedy or "Use a plain function, or mark one with autobatch.per_example.",
        )
    return found


def _fields(value: Structure[Value]) -> dict[str, Value]:
    names = (
        value.kind.names
        if isinstance(value.kind, Instance)
        else getattr(value.kind, "__match_args__", ())
    )
    return dict(zip(names, value.items, strict=False))


def _of_tensor(frame: Frame, owner: Value, name: str) -> Value | None:
    """An attribute that a framework's tensors have, where NumPy's arrays lack it or differ."""
    host, known = frame.session.host, number_type_of(frame.peek(owner))
    assert known is not None
    if not frame.is_users or (known.python and not host.has_tensors):
        return None
    if (found := host.attribute(name, known.tensor)) is None:
        return None
    if found.is_property:
        return call_foreign(frame, found.value, [owner], {})
    if found.is_method:
        return Structure(METHOD, (Static(_TENSOR_METHOD), Static(found.value), owner))
    return Static(found.value)


def _call_tensor_method(frame: Frame, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    assert isinstance(function, Static)
    method, name = function.value, frame.session.host.operation(function.value)
    result = (
        call_elementwise(frame, name, [*map(frame.peek, args)]) if name and not kwargs else None
    )
    result = result or call_foreign(frame, method, args, kwargs)
    if not method.__name__.endswith("_"):
        return result
    # PyTorch's mark of a write. The function gave the new values, and left its argument alone.
    if not array_shape(frame.peek(args[0])):
        remedy = f"Write x = x.{method.__name__[:-1]}(...)."
        raise UnsupportedError("a tensor with no axes cannot be changed in place", remedy)
    if array_shape(frame.peek(result)) != array_shape(frame.peek(args[0])):
        raise UnsupportedError("a tensor cannot change its shape in place", "Leave out the _.")
    set_array_item(frame, args[0], Static(...), result)
    return args[0]


_TENSOR_METHOD = Rule(_call_tensor_method)


def _of_number(frame: Frame, owner: Value, held: Value, name: str) -> Value | None:
    known = number_type_of(held)
    assert known is not None
    shape, dtype = known.tensor.sizes, known.tensor.dtype
    if name in _OF_NUMBERS and dtype.kind in _OF_NUMBERS[name][0]:
        return _method(_OF_NUMBERS[name][2], frame.call(_OF_NUMBERS[name][1], held))
    if name == "real":
        return owner
    if known.python and not frame.session.host.has_tensors:
        return Static(dtype.type(0).item()) if name == "imag" else None
    if name in _OF_ARRAYS:
        return _method(getattr(np, name), owner)
    if name == "T":
        return frame.call(np.transpose, owner)
    if name in ("fill", "flatten", "item", "reshape", "sort", "tolist", "transpose"):
        return _method(getattr(numpy_prelude, f"array_{name}"), owner)
    facts: dict[str, Value] = {
        "shape": Structure(tuple, tuple(map(Static, shape))),
        "ndim": Static(len(shape)),
        "size": Static(math.prod(shape)),
        "dtype": Static(dtype),
    }
    return facts.get(name)


def _of_class(frame: Frame, kind: type, instance: Value | None, name: str) -> Value | None:
    found = frame.session.captures.read(
        kind, f"class.{name}", name, lambda: inspect.getattr_static(kind, name, MISSING)
    )
    raw = found.value if isinstance(found, Static) else None
    function = getattr(raw, "__wrapped__", raw) if hasattr(raw, "autograph_info__") else raw
    if isinstance(raw, staticmethod):
        return Static(raw.__func__)
    if isinstance(raw, classmethod):
        return _method(raw.__func__, Static(kind))
    if isinstance(function, FunctionType):
        return _method(function, instance) if instance else found
    if isinstance(raw, property) and instance:
        return frame.call(raw.fget, instance)
    if isinstance(raw, MemberDescriptorType):
        return UNBOUND
    return (
        None
        if hasattr(type(raw), "__get__") or (found is UNBOUND and hasattr(kind, "__getattr__"))
        else found
    )


def inherited(frame: Frame, after: type, instance: Value, name: str) -> Value:
    """An attribute of `super()`, in a method of the class `after`."""
    kind = class_of(frame.peek(instance))
    order = kind.__mro__ if kind else ()
    later = order[order.index(after) + 1 :] if after in order else ()
    base = next((x for x in later if name in vars(x)), None)
    if base is object and name == "__init__":
        return Static(Rule(lambda frame: NONE))
    if base is None or (found := _of_class(frame, base, instance, name)) is None:
        raise UnsupportedError(f"super().{name} is not supported here", "Name the base class.")
    return found


def _is_foreign(frame: Frame, owner: Any, name: str) -> bool:
    """Whether to take the attribute as Python gives it, without following the code behind it."""
    host = frame.session.host
    if host.is_frameworks(owner) or isinstance(
        owner, np.dtype | np.finfo | np.iinfo | enum.Enum | enum.EnumType
    ):
        return True
    method = inspect.getattr_static(owner, name, None)
    return isinstance(method, FunctionType) and host.is_foreign(getattr(owner, name))


def _is_stored(owner: Any, name: str) -> bool:
    """Whether reading the attribute runs none of the user's code, which might be impure."""
    if isinstance(owner, ModuleType):
        return True
    found = inspect.getattr_static(owner, name, MISSING)
    if found is MISSING:
        return not hasattr(type(owner), "__getattr__")
    own = name in getattr(owner, "__dict__", ()) and not isinstance(owner, type)
    return own or isinstance(found, MemberDescriptorType) or not hasattr(type(found), "__get__")


def set_attribute(
    frame: Frame, owner: Value, name: str, value: Value, initialising: bool = False
) -> None:
    held = frame.peek(owner)
    if not (isinstance(held, Structure) and isinstance(held.kind, Instance)):
        raise shared_write()
    kind = held.kind.cls
    if isinstance(setter := inspect.getattr_static(kind, name, None), property):
        frame.call(setter.fset, owner, value) if setter.fset else frame.fail(AttributeError, name)
        return
    if (
        not initialising
        and inspect.getattr_static(kind, "__setattr__") is not vars(object)["__setattr__"]
    ):
        if dataclasses.is_dataclass(kind):
            frame.fail(dataclasses.FrozenInstanceError, f"cannot assign to field {name!r}")
        raise UnsupportedError(f"{kind.__name__} has its own __setattr__", "Use a plain class.")
    fields = _fields(held) | {name: frame.own(value)}
    frame.write(
        frame.cell_of(owner), Structure(Instance(kind, tuple(fields)), tuple(fields.values()))
    )


def is_plain_class(kind: Any) -> bool:
    """Whether its instances are just their fields."""
    if not isinstance(kind, type) or kind is object or type(kind).__call__ is not type.__call__:
        return False
    written = all(base is object or base.__flags__ & 1 << 9 for base in kind.__mro__)
    return written and not any(name in vars(base) for base in kind.__mro__[:-1] for name in _CUSTOM)


def instantiate(
    frame: Frame, kind: type, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    instance = frame.allocate(Structure(Instance(kind, ()), ()))
    initialiser = kind.__init__  # type: ignore[misc]
    generated = dataclasses.is_dataclass(kind) and initialiser.__code__.co_filename == "<string>"
    if not generated:
        if initialiser is not object.__init__:
            frame.call(initialiser, instance, *args, **kwargs)
        elif args or kwargs:
            frame.fail(TypeError, f"{kind.__name__}() takes no arguments")
        return instance
    try:
        given = dict(inspect.signature(kind).bind(*args, **kwargs).arguments)
    except TypeError as error:
        frame.fail(TypeError, f"{kind.__name__}(): {error}")
    for field in dataclasses.fields(kind):
        if field.name in given:
            set_attribute(frame, instance, field.name, given.pop(field.name), True)
        elif field.default is not dataclasses.MISSING:
            default = frame.session.captures.read(
                field, None, field.name, partial(getattr, field, "default")
            )
            set_attribute(frame, instance, field.name, default, True)
        elif field.default_factory is not dataclasses.MISSING:
            set_attribute(frame, instance, field.name, frame.call(field.default_factory), True)
    if hasattr(kind, "__post_init__"):
        frame.call(kind.__post_init__, instance, *given.values())
    return instance


def _changing(change: Callable[..., Value | None]) -> Rule:
    """A list's method, given as a function that changes a Python list of values."""

    def apply(frame: Frame, owner: Value, *args: Value) -> Value:
        ref, items = frame.cell_of(owner), list(sequences.unpack(frame, owner))
        try:
            result = change(frame, items, *args)
        except IndexError as error:
            frame.fail(IndexError, str(error))
        frame.write(ref, Structure(list, tuple(items)))
        return result or NONE

    return Rule(apply)


def _known(index: Value) -> Any:
    if not isinstance(index, Static):
        raise SizeError("this position depends on the data")
    return index.value


def _of_entries(name: str) -> Rule:
    def apply(frame: Frame, owner: Value) -> Value:
        entries = sequences.as_dict(frame, owner)
        assert entries is not None
        return Structure(Entries(name), (owner,)) if ref_of(owner) else Entries(name).of(entries)

    return Rule(apply)


def _searching(search: Any) -> Rule:
    def rule(frame: Frame, items: Value, wanted: Value) -> Value:
        fail_if_unsettled(frame, [(x, wanted) for x in sequences.unpack(frame, items)])
        return frame.call(search, items, wanted)

    return Rule(rule)


_OF_SEQUENCES: dict[str, Any] = {
    "append": _changing(lambda frame, items, x: items.append(x)),
    "extend": _changing(lambda frame, items, more: items.extend(sequences.unpack(frame, more))),
    "insert": _changing(lambda frame, items, at, x: items.insert(_known(at), x)),
    "pop": _changing(lambda frame, items, at=Static(-1): items.pop(_known(at))),  # noqa: B008
    "reverse": _changing(lambda frame, items: items.reverse()),
    "copy": list,
    "count": _searching(prelude.count),
    "index": _searching(prelude.index),
    "sort": prelude.sort_list,
}
_OF_DICTS: dict[str, Any] = {
    **{name: _of_entries(name) for name in ("keys", "values", "items")},
    "get": prelude.get,
    "copy": dict,
}
