"""PyTorch's functions, tensor methods and modules in single-example code."""

import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from autobatch.backends.dialect import Dialect, Traits
from autobatch.backends.interface import Flat, Tensor
from autobatch.backends.tables import elementwise_names, method_of
from autobatch.backends.torch_mappable import Mappable
from autobatch.backends.torch_primops import DTYPES
from autobatch.instructions import TensorType, UnsupportedError

_AS_IN_NUMPY = (
    "all any argmax argmin concatenate dot matmul max mean min outer prod ravel relu reshape "
    "square squeeze stack sum swapaxes"
)
_RENAMED = {"cat": "concatenate", "clone": "copy", "mul": "multiply", "neg": "negative"}
_RENAMED |= {"sub": "subtract", "unsqueeze": "expand_dims", "view": "reshape", "detach": "detach"}
_RENAMED |= {"data": "detach", "from_numpy": "asarray", "numpy": "asarray"}
_RENAMED |= {name: name for name in (*_AS_IN_NUMPY.split(), "dim", "item", "numel", "size")}
_FUNCTIONS = {
    **elementwise_names(torch),
    **{id(getattr(torch, x)): name for x, name in _RENAMED.items() if hasattr(torch, x)},
    id(torch.nn.functional.relu): "relu",
}
_PROPERTIES = frozenset({"data", "mT"})
_METHODS = {
    name: method_of("torch", name, name in _PROPERTIES)
    for name in dir(torch.Tensor)
    if name[0] != "_" and name != "tolist"
    if name in _PROPERTIES or callable(getattr(torch.Tensor, name))
}
_FUNCTIONS |= {
    id(method): name
    for x, method in _METHODS.items()
    if (name := _RENAMED.get(x) or _FUNCTIONS.get(id(getattr(torch, x, None))))
}
# Each is a value for floats, one to add along a diagonal, and one for integers. Most functions
# take one of them: the first is a probability, a positive definite matrix, and an index.
_SAMPLES = ((0.5, 0.25, 0), (1.0, 1.0, 1))


def _module_of(callee: Any) -> Any:
    owner = getattr(callee, "__self__", callee)
    return owner if isinstance(owner, torch.nn.Module) else None


def _sample(tensor: TensorType, fill: float, diagonal: float, whole: int) -> Any:
    if tensor.dtype.kind != "f":
        return np.full(tensor.sizes, whole, tensor.dtype)
    sample = np.full(tensor.sizes, fill, tensor.dtype)
    if sample.ndim > 1:
        sample += diagonal * np.eye(*sample.shape[-2:], dtype=tensor.dtype)
    return sample


@contextmanager
def _leaving_no_trace(callee: Any, device: Any) -> Iterator[None]:
    """A trial draws nothing from the user's generator, and leaves a module's buffers alone."""
    module = _module_of(callee)
    buffers = [] if module is None else [x for x in module.buffers() if not is_lazy(x)]
    before = [x.clone() for x in buffers]
    devices = [] if device.type in ("cpu", "meta") else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                yield
    finally:
        if not all(torch.allclose(a, b, 0, 0, True) for a, b in zip(buffers, before, strict=True)):
            for buffer, saved in zip(buffers, before, strict=True):
                buffer.copy_(saved)
            raise UnsupportedError(
                "this module writes to its buffers, which all members share",
                "Call .eval() on it first, or call it outside the batch.",
            )


class TorchDialect(Dialect):
    properties = _PROPERTIES
    false_friends = frozenset("max min repeat sort std transpose var".split())

    def operation(self, callee: Any) -> str | None:
        return _FUNCTIONS.get(id(callee))

    def method(self, name: str) -> Callable[..., Any] | None:
        return _METHODS.get(name)

    def fact(self, backend: Any, name: str, tensor: TensorType) -> Any:
        return {"dtype": DTYPES[tensor.dtype], "device": backend.device}.get(name)

    def is_constant(self, value: Any) -> bool:
        return isinstance(value, torch.dtype | torch.device)

    def can_remake(self, value: Any) -> bool:
        if isinstance(value, torch.nn.Module):
            return not value.state_dict()
        kinds = torch.distributions.Distribution | torch.finfo | torch.iinfo
        return isinstance(value, kinds) or inspect.isroutine(value)

    def source_of(self, callee: Any) -> Callable[..., Any] | None:
        module = _module_of(callee)
        if module is None or (
            callee is module and module._forward_hooks | module._forward_pre_hooks
        ):
            return None
        method = module.forward if callee is module else callee
        home = getattr(method, "__globals__", {}).get("__name__", "")
        return None if home.partition(".")[0] == "torch" else method

    def parameters(self, callee: Any) -> list[Any]:
        return [] if (module := _module_of(callee)) is None else list(module.parameters())

    def settings(self, callee: Any) -> Hashable:
        layers = () if (module := _module_of(callee)) is None else module.modules()
        return (
            *((id(x), x.training) for x in layers),
            *((x.dtype, x.shape, x.device) for x in self.parameters(callee)),
        )

    def examine(
        self, backend: Any, callee: Any, function: Flat, types: Sequence[TensorType]
    ) -> Traits:
        views = False

        def watched(*args: Tensor) -> list[Tensor]:
            nonlocal views
            plain = [torch.func.debug_unwrap(x) for x in args]
            versions, results = [x._version for x in plain], function(*args)
            if versions != [x._version for x in plain]:
                raise UnsupportedError(
                    "this call writes to its argument",
                    "Use the form that returns a new tensor: inplace=False, and no out=.",
                )
            memory = {x.untyped_storage() for x in plain}
            views = any(torch.func.debug_unwrap(x).untyped_storage() in memory for x in results)
            return results

        samples = [[_sample(x, *values) for x in types] for values in _SAMPLES]
        errors: list[Exception] = []
        with torch.inference_mode(False), _leaving_no_trace(callee, backend.device):
            # Mapped first, since that stops at control flow which a sample might never leave.
            for randomness in ("error", "different", None):
                if randomness is None and self.source_of(callee):
                    return Traits(is_pure=False, maps=False)
                for sample in samples:
                    args = [backend.convert(x.copy()) for x in sample]
                    try:
                        if randomness is None:
                            watched(*args)
                        else:
                            _mapped(
                                watched, [0] * len(args), randomness, 1, [x[None] for x in args]
                            )
                    except UnsupportedError:
                        raise
                    except Exception as error:
                        errors.append(error)
                    else:
                        return Traits(randomness == "error", views, maps=randomness is not None)
        raise errors[-len(samples)]

    def vectorize(self, function: Flat, types: Sequence[TensorType]) -> Flat:
        axes = [0 if x.is_batched else None for x in types]
        return lambda count, *args: _mapped(function, axes, "different", count, args)


def _mapped(
    function: Flat, axes: Sequence[int | None], randomness: str, count: int, args: Sequence[Tensor]
) -> list[Tensor]:
    # The first argument gives the map its size, and its result, when no other does.
    def one(row: Tensor, *args: Tensor) -> list[Tensor]:
        with Mappable():
            return [row, *function(*args)]

    rows = torch.empty(count, device="meta")
    return list(torch.vmap(one, (0, *axes), randomness=randomness)(rows, *args)[1:])
