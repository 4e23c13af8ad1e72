"""Pickle a traced program for a worker, which then needs neither the source nor the globals."""

import copy
import functools
import io
import linecache
import marshal
import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from autobatch.backends import NUMPY
from autobatch.frontend.compilation import Compiled
from autobatch.instructions import Array
from autobatch.primops import PRIMOPS
from autobatch.tracing import Decorated, Host, remember_source
from autobatch.tracing.captures import Captures

# These are told apart by identity, so they go by name.
_SINGLETONS: dict[str, Any] = {**PRIMOPS, "NumPy": NUMPY}
_NAMES = {id(x): name for name, x in _SINGLETONS.items()}
_MOST_PROGRAMS = 64
_LOADING = threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`sources` has the text of scripts and cells, as a primitive may call a batched function."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, str] = {}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _NAMES:
            return _singleton, (_NAMES[id(value)],)
        if isinstance(value, CodeType):
            # cloudpickle drops the file's name. This version of marshal always gives equal bytes.
            return marshal.loads, (marshal.dumps(value, 2),)
        if isinstance(value, FunctionType) and value.__module__ == "__main__":
            self.sources[value.__code__.co_filename] = remember_source(value)
        if isinstance(value, Decorated) and hasattr(value, "by_value"):
            return value.by_value()
        return super().reducer_override(value)


def _singleton(name: str) -> Any:
    return _SINGLETONS[name]


def dumps(value: Any) -> bytes:
    """Functions that a worker could not import go whole, with their globals as they are now."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(value)
    return pickle.dumps((pickler.sources, file.getvalue()))


def loads(data: bytes) -> Any:
    sources, value = pickle.loads(data)
    for file, text in sources.items():
        if text and not linecache.getlines(file):
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    return pickle.loads(value)


def with_arrays(compiled: Compiled, arrays: Sequence[Array | None]) -> Compiled:
    """`compiled` with these for the arrays that it captured, and no guards. Engines are shared."""
    captures = Captures(Host())
    readers = (functools.partial(arrays.__getitem__, at) for at in range(len(arrays)))
    captures.arrays = dict(zip(compiled.traced.captures.arrays, readers, strict=True))
    other = copy.copy(compiled)
    other.traced = replace(compiled.traced, captures=captures)
    return other


def dump_program(compiled: Compiled) -> bytes:
    """Of one that has never run, and without the arrays that it captured."""
    try:
        return dumps(with_arrays(compiled, [None] * len(compiled.traced.captures.arrays)))
    except (TypeError, pickle.PicklingError) as error:
        error.add_note("Dask runs a copy of each primitive and per_example function, by pickling.")
        raise


def load_program(data: bytes) -> Compiled:
    """All the threads of a process get one object for equal data, and so compile it once."""
    with _LOADING:
        return _load_program(data)


_load_program: Callable[[bytes], Compiled] = functools.lru_cache(_MOST_PROGRAMS)(loads)
