"""The PyTorch backend: eagerly, on the device of the inputs, with autograd."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch.autograd import forward_ad

from autobatch.backends.interface import Backend, Tensor, UnusableTensor
from autobatch.backends.numpy_backend import NUMPY
from autobatch.backends.torch_dialect import TorchDialect
from autobatch.backends.torch_primops import DTYPES, OPERATIONS, gather, on_bits
from autobatch.instructions import Array, PrimOp, TensorType
from autobatch.primops import core

_NUMPY_DTYPES = {own: dtype for dtype, own in DTYPES.items()}
_CPU = torch.device("cpu")


class _Underived(torch.autograd.Function):  # type: ignore[misc]
    """Takes a message, a result, and the tensors that it depends on."""

    @staticmethod
    def forward(message: str, result: Tensor, *sources: Tensor) -> Tensor:
        return result.clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.message = inputs[0]

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        raise NotImplementedError(context.message)

    jvp = backward


@dataclass(frozen=True)
class TorchBackend(Backend):
    """`device` is where a call runs when none of its tensors is on an accelerator."""

    device: Any = _CPU
    # Each call fills this in, since the types of what foreign code returns depend on it.
    defaults: Hashable = field(default=None, repr=False)
    name, dialect = "PyTorch", TorchDialect()
    primops = frozenset(OPERATIONS)
    has_gradients = True
    stop_gradient = ".detach()"
    gradient_remedy = 'Use engine="stackless" or "auto"'

    def beside(self, values: Sequence[Any]) -> Self:
        if len(devices := {x.device for x in values} - {_CPU}) > 1:
            found = " and ".join(sorted(map(str, devices)))
            raise ValueError(f"this call has tensors on {found}; move them to one device")
        device = devices.pop() if devices else torch.device(self.device)
        return type(self)(device, torch.get_default_dtype())

    def apply(self, op: PrimOp, args: Sequence[Tensor], attrs: tuple[Hashable, ...]) -> Tensor:
        return OPERATIONS[op](*args, *attrs)

    def convert(self, value: Any) -> Tensor:
        if not isinstance(value, torch.Tensor):
            array = NUMPY.convert(value)
            # PyTorch has no tensors that are read-only, and none that run backwards.
            shares = array.flags.writeable and min(array.strides, default=0) >= 0
            value = torch.from_numpy(array if shares else array.copy())
        elif value.layout != torch.strided or value.is_nested:
            raise UnusableTensor("is a sparse or nested tensor; make it a dense one")
        # A copy from the host need not wait for the device to catch up.
        return value.to(self.device, non_blocking=True) if value.device == _CPU else value

    def copy(self, value: Tensor) -> Tensor:
        return value.clone(memory_format=torch.contiguous_format)

    def to_numpy(self, value: Tensor) -> Array:
        # Inside one of torch.func's transformations, only the tensor within has memory.
        inner = torch.func.debug_unwrap(value)
        if inner.shape != value.shape:
            raise TypeError(
                "torch.vmap hides the values that control flow needs; use batch_ndim=2 instead"
            )
        with torch._C._DisableFuncTorch():
            return inner.numpy(force=True)  # type: ignore[no-any-return]

    def type_of(self, value: Tensor) -> TensorType:
        if value.dtype not in _NUMPY_DTYPES:
            raise UnusableTensor(
                f"has dtype {value.dtype}; use bools, integers, float32 or float64"
            )
        return TensorType(_NUMPY_DTYPES[value.dtype], value.shape)

    def reshape(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        return value.reshape(shape)

    def transpose(self, value: Tensor, axes: Sequence[int]) -> Tensor:
        return value.permute(axes)

    def broadcast(self, value: Tensor, shape: Sequence[Any]) -> Tensor:
        return self.convert(value).expand(shape)

    def complex(self, real: Tensor, imag: Tensor) -> Tensor:
        return torch.complex(real, imag)

    def concatenate(self, values: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(values))

    def arange(self, count: Tensor) -> Tensor:
        return torch.arange(count, device=self.device)

    def packing(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        return mask.nonzero()[:, 0], mask.cumsum(0) - 1

    def least(self, values: Tensor) -> Tensor:
        return values.min()

    def gather(self, table: Tensor, rows: Tensor) -> Tensor:
        if isinstance(rows, np.ndarray):
            return gather(table, self.convert(rows.clip(0, len(table) - 1)))
        return self.apply(core.take, [table, rows], (1,))

    def table(self, rows: Tensor, row: TensorType) -> Tensor:
        return torch.zeros((rows, *row.sizes), dtype=DTYPES[row.dtype], device=self.device)

    def scatter(self, table: Tensor, rows: Tensor, values: Tensor, needed: Tensor = None) -> Tensor:
        return on_bits(lambda table, values: table.index_copy_(0, rows, values))(table, values)

    def is_on_host(self, value: Tensor) -> bool:
        return bool(value.device == self.device == _CPU)

    def is_watched(self, values: Sequence[Tensor]) -> bool:
        return any(
            (x.requires_grad and torch.is_grad_enabled())
            or torch.func.debug_unwrap(x) is not x
            or forward_ad.unpack_dual(x).tangent is not None
            for x in values
            if isinstance(x, torch.Tensor)
        )

    def without_gradient(
        self, results: list[Tensor], sources: Sequence[Tensor], why: str, tangents: bool = False
    ) -> list[Tensor]:
        watched = [x for x in sources if self.is_watched([x])]
        return [
            _Underived.apply(self.no_gradient(why), x, *watched)
            if x.is_floating_point() and self.is_watched([x, *watched])
            else x
            for x in results
        ]
