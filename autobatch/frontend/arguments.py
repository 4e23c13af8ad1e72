"""Sort a call's arguments into batched, shared and static ones."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import optree

from autobatch.frontend.options import Options
from autobatch.instructions import Array, TensorType, is_supported
from autobatch.tracing import Argument, Input
from autobatch.type_inference import Static, Structure

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


def clean(array: Array) -> Array:
    """`array` as engines read it: in C order, aligned, and in this machine's byte order."""
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _is_leaf(value: Any) -> bool:
    """A list of numbers, or of such lists, is one array. Any other list is a structure."""
    while type(value) is list and value:
        value = value[0]
        if isinstance(value, _NUMBERS):
            return True
    return type(value) is list or isinstance(value, Mapping)


class Arguments:
    """One call's arguments. `shape` is that of the batch, or `None` if nothing is batched.

    Calls with equal `signature` can share a compiled program.
    """

    def __init__(
        self, names: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> None:
        self._names, self._keywords = names, tuple(kwargs)
        values: Any = (*args, *kwargs.values())
        self._leaves, self._tree = optree.tree_flatten(values, _is_leaf, none_is_leaf=True)
        self._count = len(args)
        # For each leaf that is batched: its array, with the batch axes first.
        self._arrays: dict[int, Array] = {}
        for at, axis in enumerate(self._axes(options.in_axes, args, kwargs)):
            leaf = self._leaves[at]
            if axis is not None and _is_array(leaf) and (array := self._as_array(at)).ndim:
                self._arrays[at] = self._batch_first(at, array, axis, options.batch_ndim)
        self.shape = self._batch_shape(options.batch_ndim) if self._arrays else None
        self.batched: list[Array] = []
        self.shared: list[Array] = []
        self._kinds = [self._sort(at) for at in range(len(self._leaves))] if self._arrays else []
        self.signature: Hashable = (self._tree, self._keywords, *self._kinds)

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
            axes += optree.broadcast_prefix(entry, value, _is_leaf, none_is_leaf=True)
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

    def _as_array(self, at: int) -> Array:
        leaf = self._leaves[at]
        if type(leaf) is np.ndarray and is_supported(leaf.dtype):
            return leaf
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
        if array.dtype == np.float16:
            return array.astype(np.float64)
        if not is_supported(array.dtype):
            raise TypeError(
                f"{self._name(at)} has dtype {array.dtype}; use bools, integers, float32 or float64"
            )
        return array

    def _batch_first(self, at: int, array: Array, axis: int, ndim: int) -> Array:
        if axis:
            if not -array.ndim <= axis < array.ndim:
                raise ValueError(f"in_axes is {axis}, but {self._name(at)} has shape {array.shape}")
            array = np.moveaxis(array, axis, 0)
        if array.ndim > ndim:
            raise ValueError(
                f"{self._name(at)} has shape {array.shape}, which would give each member an array. "
                f"Batch over more axes with batch_ndim, or share it with in_axes=None."
            )
        return array

    def _batch_shape(self, ndim: int) -> tuple[int, ...]:
        shapes = {array.shape[:ndim] for array in self._arrays.values()}
        try:
            return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            found = ", ".join(
                f"{self._name(at)} has {x.shape[:ndim]}" for at, x in self._arrays.items()
            )
            raise ValueError(
                f"the batch sizes differ: {found}. To share an array, use in_axes=None."
            ) from None

    def _sort(self, at: int) -> Hashable:
        """Put a leaf among the batched or the shared. Gives what a program depends on in it."""
        leaf = self._leaves[at]
        if at in self._arrays:
            array = self._arrays[at]
            if array.shape != self.shape:
                array = self._arrays[at] = np.broadcast_to(array, self.shape or ())
            self.batched.append(array := clean(array).reshape(-1))
            return array.dtype, (), array.dtype.kind != "u", False
        python = type(leaf) in (bool, float) or (type(leaf) is int and -(2**63) <= leaf < 2**63)
        if type(leaf) is list or not (
            python or _is_array(leaf) or isinstance(leaf, np.number | np.bool_)
        ):
            if isinstance(leaf, Mapping) or (
                dataclasses.is_dataclass(leaf) and not isinstance(leaf, type)
            ):
                raise TypeError(f"{self._name(at)} is a {type(leaf).__name__}; use a named tuple")
            if type(leaf) is not list:
                return Static(leaf)
        self.shared.append(array := clean(self._as_array(at)))
        return array.dtype, array.shape, python, True

    def described(self) -> tuple[list[Argument], dict[str, Argument]]:
        """The positional and keyword arguments, as the tracer takes them."""

        def argument(value: Any) -> Argument:
            if isinstance(value, Input | Static):
                return value
            if not isinstance(value, tuple | list):
                raise TypeError(f"an argument holds a {type(value).__name__}; use a tuple")
            return Structure(type(value), tuple(map(argument, value)))

        leaves = [
            Input(self._name(at), TensorType(*kind[:2]), *kind[2:])
            if isinstance(kind, tuple)
            else kind
            for at, kind in enumerate(self._kinds)
        ]
        return self._split(list(map(argument, self._tree.unflatten(leaves))))

    def member(self, flat_index: int) -> tuple[list[Any], dict[str, Any]]:
        """The arguments that the loop would pass for one member."""
        leaves = list(self._leaves)
        for at, array in self._arrays.items():
            value = array[np.unravel_index(flat_index, array.shape)]
            leaves[at] = value if value.dtype.kind == "u" else value.item()
        return self._split(list(self._tree.unflatten(leaves)))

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
