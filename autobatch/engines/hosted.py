"""The masked engine's part of a graph, which calls the native engine where it runs on the CPU."""

from collections.abc import Callable, Sequence

import numpy as np

from autobatch.backends import NUMPY, Backend, Tensor
from autobatch.engines.interface import Engine, Outcome
from autobatch.engines.masked import MaskedEngine
from autobatch.instructions import Array, Failure

# For fewer members than this, the graph's own code costs less than a call out of it.
_FEWEST_MEMBERS = 256


def is_worth_hosting(masked: MaskedEngine, backend: Backend, size: Tensor) -> bool:
    """Code without loops is best left to fuse with the graph around it."""
    return (
        backend.calls_back
        and size >= _FEWEST_MEMBERS
        and any(step.cycle for step in masked.lowered.steps)
        and not masked.lowered.foreign
    )


def run_hosted(
    masked: MaskedEngine,
    native: Callable[[], Engine],
    backend: Backend,
    size: int,
    batched: Sequence[Tensor],
    shared: Sequence[Tensor],
    max_stack_depth: int,
    keep_going: bool,
) -> Outcome:
    """`native` compiles that engine, which is put off until the graph first runs."""
    count, known = len(batched), masked.failures

    def staged(*inputs: Tensor) -> list[Tensor]:
        outcome = masked.run(size, inputs[:count], inputs[count:], max_stack_depth, keep_going)
        return [*outcome.results, outcome.codes]

    def on_host(*inputs: Array) -> list[Array]:
        arrays = [*map(NUMPY.convert, inputs)]
        results, failures, codes, first = native().run(
            size, arrays[:count], arrays[count:], max_stack_depth, keep_going
        )
        codes = np.zeros(size, np.int32) if codes is None else codes
        if first:
            codes[first[0]] = first[1]
        if codes.any():
            table = np.zeros(len(failures) + 1, np.int32)
            for code in np.unique(codes[codes > 0]).tolist():
                table[code] = _code_of(failures[code - 1], known)
            codes = table[codes]
        return [*results, codes]

    *results, codes = backend.calling_back(on_host, staged)(*batched, *shared)
    return Outcome(results, known, codes)


def _code_of(failure: Failure, known: Sequence[Failure]) -> int:
    """An engine's own limits are stood for by a failure of the same class."""
    alike = [at for at, x in enumerate(known) if x.error is failure.error]
    if not alike:
        raise failure.error(failure.message)
    return 1 + (known.index(failure) if failure in known else alike[0])
