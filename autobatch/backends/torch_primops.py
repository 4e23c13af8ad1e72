"""The core primops in PyTorch's operations, without the traps that those have."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from autobatch.backends.interface import Tensor
from autobatch.backends.tables import Operations, library_of, with_rows
from autobatch.primops import LIBRARY, core

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
DTYPES = {np.dtype(name): getattr(torch, name) for name in _NAMES}
# PyTorch stores these, but has few operations on them.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
Operation = Callable[..., Tensor]


def on_bits(function: Operation) -> Operation:
    """An operation that gives the same bits for signed operands, in its first operand's dtype."""

    def apply(*args: Any) -> Tensor:
        dtype = args[0].dtype
        if dtype not in _SIGNED:
            return function(*args)
        signed = (x.view(_SIGNED[dtype]) if getattr(x, "dtype", None) == dtype else x for x in args)
        return function(*signed).view(dtype)

    return apply


def _flipped(x: Tensor) -> Tensor:
    """A signed value that is in the same order as `x`."""
    if x.dtype not in _SIGNED:
        return x
    return x.view(signed := _SIGNED[x.dtype]) ^ torch.iinfo(signed).min


def _comparing(function: Operation) -> Operation:
    return lambda a, b: function(_flipped(a), _flipped(b))


def _logical_shift(x: Tensor, count: Tensor) -> Tensor:
    """The first step clears the sign, which the others then have no way to spread."""
    return torch.where(count == 0, x, ((x >> 1) & torch.iinfo(x.dtype).max) >> (count - 1))


def _unsigned_quotient(a: Tensor, b: Tensor) -> Tensor:
    """For the bits of unsigned operands. Half of `a` is not negative, and gives all but one bit."""
    half = _logical_shift(a, torch.ones_like(a))
    quotient = torch.where(b > 0, half // b.clamp(min=1), 0) << 1
    sign = torch.iinfo(a.dtype).min
    return quotient + (((a - quotient * b) ^ sign) >= (b ^ sign))


def _floor_divide(a: Tensor, b: Tensor, *hints: str) -> Tensor:
    if a.dtype in _SIGNED:
        return on_bits(_unsigned_quotient)(a, b)
    # Dividing by zero raises, and the least integer over -1 can trap.
    tame = b > 1 if a.dtype == torch.uint8 else (b > 1) | (b < -1)
    return torch.where(tame, a // torch.where(tame, b, 1), a * b)


def _remainder(a: Tensor, b: Tensor, *hints: str) -> Tensor:
    if a.dtype in _SIGNED:
        return on_bits(lambda a, b: a - _unsigned_quotient(a, b) * b)(a, b)
    return a % torch.where(b == 0, 1, b if a.dtype == torch.uint8 else torch.where(b == -1, 1, b))


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    """In steps, since the vector version gives NaN where the quotient would overflow."""
    step = 2.0 ** (700 if a.dtype == torch.float64 else 93)
    larger = b * step
    return torch.fmod(torch.fmod(torch.fmod(a, larger * step), larger), b)


def _hyperbolic(function: Operation, is_odd: bool) -> Operation:
    """The vector version overflows a little before its result would."""

    def apply(x: Tensor, *exact: str) -> Tensor:
        is_large = x.abs() > 700
        root = torch.exp(torch.where(is_large, x.abs(), 0) / 2)
        large = root / 2 * (root.copysign(x) if is_odd else root)
        return torch.where(is_large, large, function(torch.where(is_large, 0, x)))

    return apply


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """For rows that are in range."""
    return on_bits(lambda table: table.index_select(0, rows))(table)


def _take(array: Tensor, index: Tensor, axes: int) -> Tensor:
    count, rest = math.prod(array.shape[:axes]), array.shape[axes:]
    rows = gather(array.reshape(count, *rest), index.reshape(-1).clamp(0, count - 1))
    return rows.reshape((*index.shape, *rest))


def _put(array: Tensor, index: Tensor, values: Tensor) -> Tensor:
    size, index = array.numel(), index.reshape(-1)
    # Where positions repeat the last must win, and a scatter would leave that to chance.
    turns = torch.arange(len(index), device=index.device)
    last = index.new_full((size,), -1).scatter_reduce(0, index.clamp(0, size - 1), turns, "amax")
    written = gather(values.reshape(-1), last.clamp(min=0))
    return _select(last >= 0, written, array.reshape(-1)).reshape(array.shape)


def _select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return on_bits(lambda a, b: torch.where(condition, a, b))(a, b)


def _product(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True, dtype=x.dtype)
    return x.squeeze(axes)


def _extreme(function: Operation) -> Operation:
    def apply(x: Tensor, axes: tuple[int, ...]) -> Tensor:
        found = function(_flipped(x), axes)
        return _flipped(found.view(x.dtype)).view(x.dtype) if x.dtype in _SIGNED else found

    return apply


_REDUCTIONS = {
    "add": on_bits(lambda x, axes: x.sum(axes, dtype=x.dtype)),
    "multiply": on_bits(_product),
    "minimum": _extreme(torch.amin),
    "maximum": _extreme(torch.amax),
    "bitwise_and": torch.all,
    "bitwise_or": torch.any,
}


def _contract(a: Tensor, b: Tensor, subscripts: str) -> Tensor:
    if a.is_floating_point():
        return torch.einsum(subscripts, a, b)
    # An accelerator has no matrix product of integers.
    inputs, output = subscripts.split("->")
    letters = "".join(dict.fromkeys(output + inputs.replace(",", "")))

    def aligned(x: Tensor, own: str) -> Tensor:
        x = x.permute([own.index(c) for c in letters if c in own])
        return x[tuple(slice(None) if c in own else None for c in letters)]

    first, second = map(aligned, (a, b), inputs.split(","))
    axes = tuple(range(len(output), len(letters)))
    return (first * second).sum(axes, dtype=a.dtype) if axes else first * second


_SAME_BITS = "add bitwise_and bitwise_or bitwise_xor multiply negative subtract"
OPERATIONS: Operations = {
    **{getattr(core, name): on_bits(getattr(torch, name)) for name in _SAME_BITS.split()},
    **{getattr(core, x): getattr(torch, x) for x in "absolute ceil divide floor sqrt".split()},
    **{
        getattr(core, name): _comparing(getattr(torch, own))
        for name, own in dict(equal="eq", not_equal="ne", less="lt", less_equal="le").items()
    },
    **library_of(torch),
    LIBRARY["cosh"]: _hyperbolic(torch.cosh, is_odd=False),
    LIBRARY["sinh"]: _hyperbolic(torch.sinh, is_odd=True),
    core.fmod: _fmod,
    core.rint: torch.round,
    core.floor_divide: _floor_divide,
    core.remainder: _remainder,
    core.invert: on_bits(torch.bitwise_not),
    core.left_shift: on_bits(torch.bitwise_left_shift),
    core.right_shift: lambda x, count: (
        on_bits(_logical_shift)(x, count) if x.dtype in _SIGNED else x >> count
    ),
    core.select: _select,
    core.cast: lambda x, dtype: x.to(DTYPES[dtype]),
    core.reinterpret: lambda x, dtype: x.detach().view(DTYPES[dtype]),
    core.detach: torch.detach,
    core.take: _take,
    core.put: _put,
    core.concatenate: lambda *rows: torch.cat(rows, -1),
    core.reshape: lambda x, shape: x.reshape(with_rows(shape, x)),
    core.reduce: lambda x, how, axes: _REDUCTIONS[how](x, axes),
    core.contract: on_bits(_contract),
}
