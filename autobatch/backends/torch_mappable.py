"""Common functions of PyTorch that `torch.vmap` cannot map, written in others that it can."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import linear

from autobatch.backends.interface import Tensor


def _lstm_cell(x: Tensor, state: Any, w: Tensor, u: Tensor, b: Any = None, c: Any = None) -> Any:
    enter, forget, new, leave = (linear(x, w, b) + linear(state[0], u, c)).chunk(4, -1)
    cell = forget.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell


def _gru_cell(x: Tensor, state: Tensor, w: Tensor, u: Tensor, b: Any = None, c: Any = None) -> Any:
    given, kept = linear(x, w, b).chunk(3, -1), linear(state, u, c).chunk(3, -1)
    reset, update = ((given[at] + kept[at]).sigmoid() for at in range(2))
    new = (given[2] + reset * kept[2]).tanh()
    return new + update * (state - new)


def _rnn_cell(activation: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, state, w, u, b=None, c=None: activation(linear(x, w, b) + linear(state, u, c))


def _tensors_in(data: Any) -> list[Tensor]:
    if isinstance(data, list | tuple):
        return [x for item in data for x in _tensors_in(item)]
    return [data] if isinstance(data, torch.Tensor) else []


def _stacked(data: Any, dtype: Any, device: Any) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(x, dtype, device) for x in data])
    if isinstance(data, torch.Tensor):
        return data.detach().to(device, dtype)
    return torch.tensor(data, dtype=dtype, device=device)


def _building(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def build(data: Any, dtype: Any = None, device: Any = None, **others: Any) -> Tensor:
        parts = _tensors_in(data)
        if not parts or others or (original is torch.as_tensor and parts[0] is data):
            return original(data, dtype=dtype, device=device, **others)
        if dtype is None and any(x.dtype == torch.float64 for x in parts):
            dtype = torch.float64
        return _stacked(data, dtype, device or parts[0].device).clone()

    return build


_REWRITTEN: dict[Any, Callable[..., Any]] = {
    torch.lstm_cell: _lstm_cell,
    torch.gru_cell: _gru_cell,
    torch.rnn_relu_cell: _rnn_cell(torch.relu),
    torch.rnn_tanh_cell: _rnn_cell(torch.tanh),
    torch.tensor: _building(torch.tensor),
    torch.as_tensor: _building(torch.as_tensor),
}


class Mappable(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While this is entered, those functions are the ones here."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _REWRITTEN.get(function, function)(*args, **(kwargs or {}))
