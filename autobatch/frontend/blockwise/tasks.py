"""What a worker does with one block."""

import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.base import tokenize

from autobatch.engines.native.workers import THREAD_SHARE
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.blockwise.blocks import FIND_SIZES, Slot, Template
from autobatch.frontend.blockwise.shipping import (
    dump_program,
    dumps,
    load_program,
    loads,
    with_arrays,
)
from autobatch.frontend.calling import BatchedCall
from autobatch.frontend.compilation import Compiled
from autobatch.frontend.options import Options
from autobatch.frontend.results import numbers_in, with_whole_complex
from autobatch.instructions import Array, TensorType

_MEMBER = re.compile(r"(?<=^raised for member )(\d+|\([\d, ]+\))")


@dataclass(frozen=True)
class Job:
    """A call as it was made, less its arrays, in bytes that nothing can change afterwards.

    Each method takes where the block ends on each batch axis, then a block for each slot, and
    then the arrays that the program captured.
    """

    name: str
    names: tuple[str, ...]
    program: bytes
    call: bytes
    # The plain function, which gives a failed member its own exception.
    function: bytes | None

    @staticmethod
    def of(
        name: str,
        names: Sequence[str],
        plain: Callable[..., Any] | None,
        compiled: Compiled,
        template: Template,
        options: Options,
    ) -> "Job":
        function = None
        # Without it an exception has the right class and line, and a plainer message.
        with suppress(TypeError, pickle.PicklingError):
            function = plain and dumps(plain)
        return Job(name, tuple(names), dump_program(compiled), dumps((template, options)), function)

    def __dask_tokenize__(self) -> Any:
        return tokenize(*vars(self).values())

    def results(self, ndim: int, *inputs: Array) -> list[Array]:
        """Each array of the result, and then `ok` if there is a status."""
        known = with_whole_complex(load_program(self.program).traced.result)
        with self._calling(ndim, inputs) as (call, starts, options):
            try:
                outcome = call.result()
            except Exception as error:
                _renumber(error, starts)
                raise
        if options.errors == "raise":
            return [x for _, x in numbers_in(known, outcome)]
        return [*(x for _, x in numbers_in(known, outcome[0])), np.asarray(outcome[1].ok)]

    def error(self, member: Sequence[int], *inputs: Array) -> list[BaseException | None]:
        """The exception of a member of this block, which goes by its index in the whole batch."""
        with self._calling(len(member), inputs) as (call, starts, _):
            error = call.result()[1].error(tuple(np.subtract(member, starts)))
        if error is not None:
            _renumber(error, starts)
        return [error]

    @contextmanager
    def _calling(
        self, ndim: int, inputs: Sequence[Array]
    ) -> Iterator[tuple[BatchedCall, list[int], Options]]:
        template, options = loads(self.call)
        ends, blocks = inputs[:ndim], inputs[ndim : ndim + len(template.slots)]
        blocks = [*map(_checked, template.slots, blocks)]
        _check_lengths(template.slots, blocks)
        args, kwargs = template.filled(blocks)
        arguments = Arguments(self.names, args, kwargs, options)
        starts = [int(x[0]) - n for x, n in zip(ends, arguments.shape or (), strict=True)]
        compiled = with_arrays(load_program(self.program), inputs[ndim + len(blocks) :])
        # Dask already runs a task on each of the cores that a worker has.
        token = THREAD_SHARE.set(1)
        try:
            plain = self._replay if self.function else None
            yield BatchedCall(self.name, plain, compiled, arguments, options), starts, options
        finally:
            THREAD_SHARE.reset(token)

    def _replay(self, /, *args: Any, **kwargs: Any) -> Any:
        assert self.function
        return loads(self.function)(*args, **kwargs)


def _checked(slot: Slot, block: Any) -> Any:
    """Dask believes what it is told about an array, and the program was compiled for that."""
    block = np.asanyarray(block)
    found = TensorType(block.dtype, block.shape[len(slot.batch) :])
    if found != slot.type or block.ndim < len(slot.batch):
        raise TypeError(
            f"Dask declares {slot.name} to hold {slot.type}, but one of its blocks holds {found}. "
            f"Correct the dtype, meta or chunks of the step that makes it."
        )
    return block


def _check_lengths(slots: Sequence[Slot], blocks: Sequence[Array]) -> None:
    """Where sizes were unknown, a block of one member must not pass for an array of length one."""
    lengths: dict[int, dict[str, int]] = {}
    for slot, block in zip(slots, blocks, strict=True):
        for axis, size in enumerate(slot.batch, -len(slot.batch)):
            if size != 1:
                lengths.setdefault(axis, {})[slot.name] = block.shape[len(slot.batch) + axis]
    for found in lengths.values():
        if len(set(found.values())) > 1:
            raise ValueError(f"these arguments' blocks differ in length: {found}. {FIND_SIZES}")


def _renumber(error: BaseException, starts: Sequence[int]) -> None:
    """Make the note on a member's exception give its index in the whole batch."""

    def shifted(match: re.Match[str]) -> str:
        index = [int(x) + n for x, n in zip(re.findall(r"\d+", match[0]), starts, strict=True)]
        return str(tuple(index) if len(index) > 1 else index[0])

    if notes := getattr(error, "__notes__", None):
        notes[-1] = _MEMBER.sub(shifted, notes[-1])
