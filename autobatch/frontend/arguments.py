"""Sort a call's arguments into batched, shared and static ones."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optree

from autobatch.backends import NUMPY, Backend, Tensor, as_numpy, backend_of_tensor, combined
from autobatch.backends.interface import UnusableTensor
from autobatch.frontend.foreign import as_member
from autobatch.frontend.options import Options
from autobatch.frontend.structures import NAMESPACE, closed, opened, to_structure
from autobatch.instructions import Array, TensorType, is_supported
from autobatch.tracing import Argument, Input
from autobatch.type_inference import Static

_flatten = partial(optree.tree_flatten, none_is_leaf=True, namespace=NAMESPACE)
_PLAIN = (bool, int, float)
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


def _is_real(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind != "c"


def _is_leaf(value: Any) -> bool:
    """A list of numbers, or of such lists, is one array. Any other list is a structure."""
    while type(value) is list and value:
        value = value[0]
        if isinstance(value, _NUMBERS):
            return True
    return type(value) is list or (type(value) is not dict and isinstance(value, Mapping))


class Signature(NamedTuple):
    """Calls with equal signatures can share a compiled program."""

    tree: Any
    keywords: tuple[str, ...]
    kinds: tuple[Hashable, ...]
    backend: Backend
    # Whether any argument is a framework's tensor, and whether any is a NumPy array of rows.
    has_tensors: bool
    has_arrays: bool

    @property
    def holds_objects(self) -> bool:
        plain = str | bytes | int | None
        return any(isinstance(x, Static) and not isinstance(x.value, plain) for x in self.kinds)


class Arguments:
    """One call's arguments. `shape` is that of the batch, or `None` if nothing is batched."""

    def __init__(
        self, names: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> None:
        self._names, self._keywords = names, tuple(kwargs)
        values: Any = (*args, *kwargs.values())
        self._leaves, self._tree = _flatten(values, _is_leaf)
        while not all(type(x) in _PLAIN or _is_real(x) or opened(x) is x for x in self._leaves):
            values = self._tree.unflatten(map(opened, self._leaves))
            self._leaves, self._tree = _flatten(values, _is_leaf)
        args, kwargs = values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
        self._count = len(args)
        self.backend: Backend = options.backend or NUMPY
        if tensors := [
            x for x in self._leaves if type(x) is not np.ndarray and backend_of_tensor(x)
        ]:
            self.backend = combined(self.backend, *map(backend_of_tensor, tensors))
        self.backend = self.backend.beside(tensors)
        # For each leaf that is batched: its array, with the batch axes first.
        self._arrays: dict[int, Tensor] = {}
        self._ndim = options.batch_ndim
        for at, axis in enumerate(self._axes(options.in_axes, args, kwargs)):
            if (
                axis is not None
                and _is_array(self._leaves[at])
                and len((array := self._as_array(at)).shape)
            ):
                self._arrays[at] = self._batch_first(at, array, axis) if axis else array
        self.shape = self._batch_shape() if self._arrays else None
        self.batched: list[Tensor] = []
        self.shared: list[Tensor] = []
        self._kinds = [self._sort(at) for at in range(len(self._leaves))] if self._arrays else []
        has_arrays = self.backend != NUMPY and any(
            isinstance(x, np.ndarray) and x.ndim > (self._ndim if at in self._arrays else 0)
            for at, x in enumerate(self._leaves)
        )
        self.signature = Signature(
            self._tree, self._keywords, tuple(self._kinds), self.backend, bool(tensors), has_arrays
        )

    def is_batched(self, leaf: int) -> bool:
        return leaf in self._arrays

    def _axes(
        self, in_axes: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[int | None]:
        if in_axes is None or isinstance(in_axes, int):
            return [in_axes] * len(self._leaves)
        if not isinstance(in_axes, tuple | list):
            raise TypeError(f"in_axes must be an int, None or a tuple, not {in_axes!r}")
        # Entries for arguments that were passed by keyword still go by position.
        by_name = dict(zip(self._names[len(args) :], in_axes[len(args) :], strict=False))
        if len(in_axes) < len(args) or len(in_axes) > max(len(args), len(self._names)):
            raise ValueError(
                f"in_axes has {len(in_axes)} entries, for {len(args)} positional arguments"
            )
        axes: list[int | None] = []
        entries = (*in_axes[: len(args)], *(by_name.get(name, 0) for name in kwargs))
        for entry, value in zip(entries, (*args, *kwargs.values()), strict=True):
            axes += optree.broadcast_prefix(
                entry, value, _is_leaf, none_is_leaf=True, namespace=NAMESPACE
            )
        return axes

    def _name(self, at: int) -> str:
        position, *path = self._tree.paths()[at]
        if position >= self._count:
            name = self._keywords[position - self._count]
        else:
            name = (
                self._names[position]
                if position < len(self._names)
                else f"args[{position - len(self._names)}]"
            )
        return str(name) + "".join(f"[{step!r}]" for step in path)

    def _as_array(self, at: int) -> Tensor:
        leaf = self._leaves[at]
        if type(leaf) is np.ndarray and is_supported(leaf.dtype):
            return leaf
        if backend_of_tensor(leaf):
            try:
                return self._checked(at, self.backend.convert(leaf))
            except UnusableTensor as error:
                raise TypeError(f"{self._name(at)} {error}") from None
        if isinstance(leaf, np.ma.MaskedArray):
            raise TypeError(
                f"{self._name(at)} is a masked array; fill or drop its masked entries first"
            )
        if isinstance(leaf, range) and max(abs(leaf.start), abs(leaf.stop)) < 2**62:
            return np.arange(len(leaf)) * (leaf.step if len(leaf) > 1 else 0) + leaf.start
        try:
            array = np.asarray(leaf)
        except ValueError:
            raise ValueError(
                f"{self._name(at)} is a ragged list; pad its rows to one length"
            ) from None
        if (
            isinstance(leaf, list | range)
            and array.dtype.kind in "ufO"
            and _loses_integers(leaf, array)
        ):
            raise OverflowError(
                f"{self._name(at)} holds an integer that its array type cannot hold exactly"
            )
        return self._checked(at, array.astype(np.float64) if array.dtype == np.float16 else array)

    def _checked(self, at: int, array: Tensor) -> Tensor:
        if not is_supported(dtype := self._backend_of(array).type_of(array).dtype):
            raise TypeError(
                f"{self._name(at)} has dtype {dtype}; use bools, integers, float32 or float64"
            )
        return array

    def _backend_of(self, array: Tensor) -> Backend:
        return NUMPY if isinstance(array, np.ndarray) else self.backend

    def _batch_first(self, at: int, array: Tensor, axis: int) -> Tensor:
        axes = list(range(len(array.shape)))
        if not -len(axes) <= axis < len(axes):
            raise ValueError(f"in_axes is {axis}, but {self._name(at)} has shape {array.shape}")
        return self._backend_of(array).transpose(array, [axes.pop(axis), *axes])

    def _batch_shape(self) -> tuple[Any, ...]:
        shapes = [tuple(x.shape)[: self._ndim] for x in self._arrays.values()]
        try:
            known = [tuple(1 if n is None else n for n in shape) for shape in set(shapes)]
            whole = known[0] if len(known) == 1 else np.broadcast_shapes(*known)
        except ValueError:
            found = ", ".join(
                f"{self._name(at)} has {x}" for at, x in zip(self._arrays, shapes, strict=True)
            )
            raise ValueError(
                f"the batch sizes differ: {found}. To share an array, use in_axes=None."
            ) from None
        if not any(None in shape for shape in shapes):
            return whole
        return self.backend.broadcast_shapes(
            [self._backend_of(x).shape(x)[: self._ndim] for x in self._arrays.values()]
        )

    def _sort(self, at: int) -> Hashable:
        """Put a leaf among the batched or the shared. Gives what a program depends on in it."""
        if at in self._arrays:
            array, shape = self._arrays[at], self.shape or ()
            tensor = self._type(at, array, self._ndim)
            if len(shape) > 1 or type(shape[0]) is not int or array.shape[0] != shape[0]:
                backend = self._backend_of(array) if type(shape[0]) is int else self.backend
                array = backend.broadcast(array, (*shape, *tensor.shape))
                array = backend.reshape(array, (math.prod(shape), *tensor.shape))
            self.batched.append(array)
            return tensor, not tensor.shape and tensor.dtype.kind != "u", False
        leaf = self._leaves[at]
        number = type(leaf) in (bool, float) or (type(leaf) is int and -(2**63) <= leaf < 2**63)
        if not (number or _is_array(leaf) or isinstance(leaf, np.number | np.bool_)):
            if isinstance(leaf, Mapping):
                raise TypeError(
                    f"{self._name(at)} is a {type(leaf).__name__}; use a dict or a named tuple"
                )
            return Static(leaf)
        self.shared.append(array := self._as_array(at))
        return self._type(at, array, 0), number or isinstance(leaf, list | range), True

    def _type(self, at: int, array: Tensor, batch_axes: int) -> TensorType:
        whole = self._backend_of(array).type_of(array)
        if None in (shape := whole.shape[batch_axes:]):
            raise ValueError(
                f"{self._name(at)} has shape {whole.shape}, and only the batch size may be unknown"
            )
        return TensorType(whole.dtype, shape)

    def described(self) -> tuple[list[Argument], dict[str, Argument]]:
        """The positional and keyword arguments, as the tracer takes them."""
        leaves = [
            Input(self._name(at), x[0], x[1], x[2], at) if isinstance(x, tuple) else x
            for at, x in enumerate(self._kinds)
        ]
        return self._split([to_structure(x, _known_leaf) for x in self._tree.unflatten(leaves)])

    def member(self, at: int, tensors: bool = False) -> tuple[list[Any], dict[str, Any], list[Any]]:
        """The arguments that the loop would pass for one member, and which of them are shared.

        A framework's arrays become NumPy's, unless they are to stay `tensors`.
        """
        leaves = [
            as_numpy(x) if backend_of_tensor(x) and not (tensors or n in self._arrays) else x
            for n, x in enumerate(self._leaves)
        ]
        shared = list(leaves)
        for leaf, array in zip(self._arrays, self.batched, strict=True):
            leaves[leaf] = as_member(as_numpy(array[at])[()])
            if tensors and backend_of_tensor(array):
                leaves[leaf] = self.backend.convert(as_numpy(array[at]).copy())
        return *self._split(list(closed(self._tree.unflatten(leaves)))), shared

    def _split(self, values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        return values[: self._count], dict(zip(self._keywords, values[self._count :], strict=True))


def _is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | list | range):
        return True
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, np.generic)


def _loses_integers(items: Any, array: Array) -> bool:
    """Whether NumPy rounded some Python int, or made it unsigned so that it would wrap."""
    if array.dtype.kind != "O" and not (np.abs(array) >= 2**53).any():
        return False
    whole = [x for x in np.array(items, object).flat if type(x) is int]
    return any(
        not -(2**63) <= x < 2**63 or (array.dtype.kind == "f" and float(x) != x) for x in whole
    )


def _known_leaf(value: Any) -> Argument:
    if not isinstance(value, Input | Static):
        raise TypeError(f"an argument holds a {type(value).__name__}; use a tuple or a dict")
    return value
