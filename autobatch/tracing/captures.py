"""What a program reads from outside its arguments, and the guards that keep that current."""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from autobatch.instructions import Array, Shared, TensorType, UnsupportedError, is_supported
from autobatch.instructions.flow import unused_name
from autobatch.tracing.host import Host
from autobatch.tracing.values import SharedList, Value, check_container, constant, whole_array
from autobatch.type_inference import UNBOUND, Structure

Reader = Callable[[], Any]
# What a reader gives for a name, attribute or key that is not there.
MISSING = UNBOUND.value


class Captures:
    """Globals, closure cells, defaults and attributes, as one trace saw them.

    Numbers and functions are compiled in, and guarded. Arrays are read again at each call.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self.arrays: dict[Shared, Reader] = {}
        self._guards: list[Callable[[], bool]] = []
        self._values: dict[Hashable, Value] = {}
        self._tables: dict[Hashable, Shared] = {}

    def are_current(self) -> bool:
        for guard in self._guards:
            if not guard():
                return False
        return True

    def read(self, owner: object, key: Hashable, name: str, reader: Reader) -> Value:
        """The value that `reader` finds under `key` in `owner`, which `reader` keeps alive."""
        if (id(owner), key) not in self._values:
            self._values[id(owner), key] = self._capture(name, reader)
        return self._values[id(owner), key]

    def table(self, array: Array) -> Value:
        """A shared array of constant Python numbers."""
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._tables:
            self._tables[key] = self._share(
                "table", TensorType(array.dtype, array.shape), lambda: array
            )
        return whole_array(self._tables[key], python=True)

    def _share(self, name: str, tensor: TensorType, reader: Reader) -> Shared:
        shared = Shared(tensor, unused_name(name, (x.name for x in self.arrays)))
        self.arrays[shared] = reader
        return shared

    def _capture(self, name: str, reader: Reader) -> Value:
        found = reader()
        if isinstance(found, np.ndarray):
            return self._array(name, reader, found)
        if tensor := self._host.tensor_type(found):
            self._guards.append(lambda: self._host.tensor_type(reader()) == tensor)
            return whole_array(self._share(name, tensor, reader))
        if isinstance(found, list | tuple):
            kind, items = type(found), tuple(found)

            def unchanged() -> bool:
                now = reader()
                return now is items or (
                    type(now) is kind
                    and len(now) == len(items)
                    and all(map(operator.is_, now, items))
                )

            self._guards.append(unchanged)
            return self._constant(name, found, nested=False)
        value = UNBOUND if found is MISSING else constant(found)
        self._guards.append(lambda: (now := reader()) is found or constant(now) == value)
        return value

    def _constant(self, name: str, found: Any, nested: bool = True) -> Value:
        """The value of an object whose identity is already guarded."""
        if nested and (isinstance(found, np.ndarray | list) or self._host.tensor_type(found)):
            return self.read(found, None, name, lambda: found)
        if type(found) in (list, tuple) or (isinstance(found, tuple) and hasattr(found, "_fields")):
            check_container(type(found))
            kind = SharedList if type(found) is list else type(found)
            return Structure(kind, tuple(self._constant(name, item) for item in found))
        return constant(found)

    def _array(self, name: str, reader: Reader, found: Array) -> Value:
        layout = kind, dtype, shape = type(found), found.dtype, found.shape
        if kind not in (np.ndarray, np.memmap) or not is_supported(dtype):
            raise UnsupportedError(
                f"{name} is a {kind.__name__} of {dtype}",
                "Use a plain NumPy array of bools, integers, float32 or float64.",
            )
        self._guards.append(
            lambda: type(now := reader()) is kind and (kind, now.dtype, now.shape) == layout
        )
        return whole_array(self._share(name, TensorType(dtype.newbyteorder("="), shape), reader))
