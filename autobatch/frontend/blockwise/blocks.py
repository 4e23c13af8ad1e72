"""Cut a call's arrays into blocks that line up with each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import optree

from autobatch.backends import backend_of_tensor
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.blockwise.detection import TREE, is_dask_array, with_fields
from autobatch.frontend.options import Options
from autobatch.frontend.structures import closed
from autobatch.instructions import Array, TensorType

Given = tuple[tuple[Any, ...], dict[str, Any]]
# The lengths of the blocks along one axis. One that is not known is NaN.
Chunks = tuple[Any, ...]
FIND_SIZES = "Call compute_chunk_sizes() on the Dask array first."


@dataclass(frozen=True)
class Slot:
    """Stands for an array among the arguments. `axis` is its batch axis, if it has one.

    Its blocks have the batch axes first, and then one member's `type`. `batch` is the whole
    array's shape on those axes.
    """

    name: str
    type: TensorType
    axis: int | None
    batch: tuple[float, ...]


@dataclass(frozen=True)
class Template:
    """A call's arguments, with a `Slot` in the place of each array that comes in blocks."""

    tree: optree.PyTreeSpec
    leaves: tuple[Any, ...]
    keywords: tuple[str, ...]

    @property
    def slots(self) -> list[Slot]:
        return [x for x in self.leaves if isinstance(x, Slot)]

    def filled(self, blocks: Sequence[Array]) -> Given:
        """The arguments, given a block for each slot."""
        waiting = iter(blocks)
        leaves = [
            (np.moveaxis(next(waiting), 0, x.axis) if x.axis else next(waiting))
            if isinstance(x, Slot)
            else x
            for x in self.leaves
        ]
        values = closed(self.tree.unflatten(leaves))
        count = len(values) - len(self.keywords)
        return values[:count], dict(zip(self.keywords, values[count:], strict=True))

    def example(self) -> Given:
        """Arguments of the same signature, which take no memory."""
        return self.filled(
            [
                np.broadcast_to(np.zeros((), x.type.dtype), (1,) * len(x.batch) + x.type.sizes)
                for x in self.slots
            ]
        )


class Blocks:
    """`arrays` has a Dask array for each slot of `template`, and `chunks` are the batch's."""

    def __init__(self, names: Sequence[str], given: Given, options: Options) -> None:
        args, kwargs = given
        values = with_fields((*args, *kwargs.values()))
        paths, leaves, tree = optree.tree_flatten_with_path(values, **TREE)
        called = [*_positional(names, len(args)), *kwargs]
        self._ndim = options.batch_ndim
        arrays = []
        for at, axis in enumerate(_axes(options.in_axes, names, called, values)):
            name = called[paths[at][0]] + "".join(f"[{step!r}]" for step in paths[at][1:])
            if (array := _as_array(name, leaves[at], axis)) is not None:
                leaves[at], array = self._slot(name, array, axis if array.ndim else None)
                arrays.append(array)
        self.template = Template(tree, tuple(leaves), tuple(kwargs))
        pairs = list(zip(self.template.slots, arrays, strict=True))
        ndim = max(len(slot.batch) for slot, _ in pairs)
        # As in NumPy, the last batch axes line up.
        own = {slot.name: _chunks(array)[: len(slot.batch)] for slot, array in pairs}
        self.chunks = [
            _common_chunks({name: x[axis] for name, x in own.items() if len(x) >= -axis})
            for axis in range(-ndim, 0)
        ]
        self.arrays = [self._aligned(slot, array) for slot, array in pairs]

    def _slot(self, name: str, array: Any, axis: int | None) -> tuple[Slot, Any]:
        if axis is not None and not -array.ndim <= axis < array.ndim:
            raise ValueError(f"in_axes is {axis}, but {name} has shape {array.shape}")
        array = np.moveaxis(array, axis, 0) if axis else array
        batch_ndim = 0 if axis is None else min(self._ndim, array.ndim)
        if any(map(math.isnan, shape := array.shape[batch_ndim:])):
            raise ValueError(f"only the batch size of {name} may be unknown. {FIND_SIZES}")
        return Slot(name, TensorType(array.dtype, shape), axis, array.shape[:batch_ndim]), array

    def _aligned(self, slot: Slot, array: Any) -> Any:
        """Each block has whole members. An axis of length one stays so, and broadcasts."""
        common = self.chunks[len(self.chunks) - len(slot.batch) :]
        batch = ((1,) if n == 1 else x for n, x in zip(array.shape, common, strict=False))
        chunks = (*batch, *((size,) for size in slot.type.sizes))
        if isinstance(array, da.Array):
            return array.rechunk({at: x for at, x in enumerate(chunks) if _is_known(x)})
        return as_dask(array, chunks)

    def ends(self) -> list[Any]:
        """For each batch axis, a Dask array with the position at which each block ends."""
        return [
            da.from_array(np.cumsum(x), 1) if _is_known(x) else self._counted(axis)
            for axis, x in enumerate(self.chunks)
        ]

    def _counted(self, axis: int) -> Any:
        for slot, array in zip(self.template.slots, self.arrays, strict=True):
            own = axis - len(self.chunks) + len(slot.batch)
            if own >= 0 and not _is_known(array.chunks[own]):
                break
        line = array.blocks[tuple(slice(None) if at == own else 0 for at in range(array.ndim))]
        others = [at for at in range(array.ndim) if at != own]
        chunks = ((1,) * array.numblocks[own],)
        meta = np.empty(0, np.int64)
        lengths = da.map_blocks(_length, line, own, drop_axis=others, chunks=chunks, meta=meta)
        return lengths.cumsum(0)

    def first(self) -> Given:
        """The arguments of the first block, computed."""
        blocks = (x.blocks[(0,) * x.ndim] if x.ndim else x for x in self.arrays)
        return self.template.filled(da.compute(*blocks))


def as_dask(array: Array, chunks: Any = -1) -> Any:
    """Of a copy, so that the caller may go on to change the array."""
    return da.from_array(np.array(array), chunks)


def _positional(names: Sequence[str], count: int) -> list[str]:
    return [*names, *(f"args[{at}]" for at in range(count))][:count]


def _axes(
    in_axes: Any, names: Sequence[str], called: Sequence[str], values: tuple[Any, ...]
) -> list[int | None]:
    """The batch axis of each leaf. Binding an example finds any fault in `in_axes`."""
    if isinstance(in_axes, tuple | list):
        # Entries go by position, also for arguments that were passed by keyword.
        entries = dict(zip(_positional(names, len(in_axes)), in_axes, strict=True))
        in_axes = tuple(entries.get(name, 0) for name in called)
    elif not isinstance(in_axes, int | None):
        in_axes = 0
    return optree.broadcast_prefix(in_axes, values, **TREE)  # type: ignore[arg-type]


def _as_array(name: str, leaf: Any, axis: int | None) -> Any:
    """A leaf as a Dask or NumPy array, or `None` if it is to reach each block as it is."""
    if is_dask_array(leaf):
        return da.asarray(leaf)
    if backend_of_tensor(leaf):
        raise TypeError(f"{name} is a tensor, beside a Dask array; convert it to NumPy or Dask")
    if type(leaf) is np.ndarray:
        return leaf
    # A shared list holds Python's numbers, whose rules are not those of an array's.
    if axis is None and isinstance(leaf, list | range):
        return None
    # Binding it alone refuses whatever would be refused in any call.
    is_array = Arguments([name], (leaf,), {}, Options()).shape is not None
    return np.asarray(leaf) if is_array else None


def _chunks(array: Any) -> Sequence[Chunks]:
    return array.chunks if isinstance(array, da.Array) else [(n,) for n in array.shape]


def _is_known(chunks: Chunks) -> bool:
    return not math.isnan(sum(chunks))


def _common_chunks(given: Mapping[str, Chunks]) -> Chunks:
    """The blocks of one batch axis, which end wherever those of any argument do."""
    given = {name: x for name, x in given.items() if sum(x) != 1}
    if not all(map(_is_known, given.values())):
        if any(map(_is_known, given.values())) or len({len(x) for x in given.values()}) > 1:
            raise ValueError(
                f"some chunk sizes are unknown, so {' and '.join(given)} cannot be lined up. "
                + FIND_SIZES
            )
        return next(iter(given.values()))
    if len({sum(x) for x in given.values()}) > 1:
        found = ", ".join(f"{name} has {sum(x)}" for name, x in given.items())
        raise ValueError(f"the batch sizes differ: {found}. To share an array, use in_axes=None.")
    ends = np.unique(np.concatenate([[0], *map(np.cumsum, [*given.values()] or [(1,)])]))
    return tuple(np.diff(ends).tolist()) or (0,)


def _length(block: Array, axis: int) -> Array:
    return np.array([block.shape[axis]])
