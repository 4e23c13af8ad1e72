"""Recognise a call that is like the last one, so that its arguments need no sorting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autobatch.backends import NUMPY
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.compilation import Compiled
from autobatch.frontend.options import Options
from autobatch.instructions import Array

_NUMBERS = (bool, int, float)


class Repeat:
    """A native call on plain arrays and numbers, whose failures raise."""

    def __init__(
        self, args: Sequence[Any], arguments: Arguments, compiled: Compiled, options: Options
    ) -> None:
        self.compiled, self.depth = compiled, options.depth(eager=True)
        self.engine = compiled.engine("native", NUMPY)
        self._captures = compiled.traced.captures
        # For each argument: its class, and for an array its dtype, a member's shape, and whether
        # it is batched.
        self._forms = [
            (np.ndarray, x.dtype, x.shape[is_batched:], is_batched)
            if type(x) is np.ndarray
            else (type(x), None, (), False)
            for x, is_batched in zip(args, map(arguments.is_batched, range(len(args))), strict=True)
        ]

    @staticmethod
    def suits(args: Sequence[Any], compiled: Compiled, options: Options) -> bool:
        axes = options.in_axes if isinstance(options.in_axes, tuple | list) else [options.in_axes]
        return (
            (options.batch_ndim, options.errors, compiled.backend) == (1, "raise", NUMPY)
            and options.engine in ("auto", "native")
            and not compiled.has_foreign
            and all(axis in (0, None) for axis in axes)
            and all(map(_is_plain, args))
        )

    def inputs(self, args: Sequence[Any]) -> tuple[int, list[Array], list[Array]] | None:
        """The size of the batch, and the batched and shared inputs, if `args` are like those."""
        if len(args) != len(self._forms):
            return None
        size, batched, shared = -1, [], []
        for x, (kind, dtype, shape, is_batched) in zip(args, self._forms, strict=True):
            if type(x) is not kind:
                return None
            if dtype is None:
                if kind is int and not -(2**63) <= x < 2**63:
                    return None
                shared.append(np.array(x))
            elif x.dtype != dtype:
                return None
            elif is_batched:
                size = len(x) if size < 0 and x.ndim else size
                if x.shape != (size, *shape):
                    return None
                batched.append(NUMPY.convert(x))
            elif x.shape == shape:
                shared.append(NUMPY.convert(x))
            else:
                return None
        if not (size and self._captures.are_current()):
            return None
        shared += [NUMPY.convert(read()) for read in self._captures.arrays.values()]
        return size, batched, shared


def _is_plain(x: Any) -> bool:
    if type(x) is np.ndarray:
        return x.dtype.kind in "biu" or x.dtype.char in "fd"
    return type(x) in _NUMBERS and -(2**63) <= x < 2**63
