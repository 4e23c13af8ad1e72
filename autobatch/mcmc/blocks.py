"""Run all chains through a block of iterations, as one batched call."""

from typing import Any

import numpy as np
import optree

from autobatch.frontend import batch
from autobatch.frontend.markers import Primitive
from autobatch.instructions import Array
from autobatch.mcmc.chain import Chain, Settings, advance, begin
from autobatch.mcmc.schedule import Schedule
from autobatch.mcmc.targets import call_plainly, tolerating_overflow

_begin_all = batch(begin, in_axes=(None, 0, 0, 0, 0))
_advance_all = batch(advance, in_axes=(0, None, None, None, None), errors="status", progress=False)
# Recording a draw copies its block, so a block has about this many numbers.
_BLOCK_ELEMENTS, _FEWEST_ROWS, _MOST_ROWS = 4096, 4, 64
# Beside a primitive, native code has a column for each element of a position and of a block. Up
# to this dimension that still compiles in less time than it saves.
_LANE_DIMENSION = 40


class Blocks:
    """`rows` is the most iterations in a block. It does not depend on the number of chains."""

    def __init__(self, settings: Settings, dimension: int, engine: str) -> None:
        self._settings = settings
        self.rows = min(max(_BLOCK_ELEMENTS // dimension, _FEWEST_ROWS), _MOST_ROWS)
        if isinstance(settings.target, Primitive):
            engine = "native" if engine == "auto" and dimension <= _LANE_DIMENSION else engine
            self.rows = _FEWEST_ROWS if engine == "native" else self.rows
        self._begin = _begin_all.options(engine=engine)
        self._advance = _advance_all.options(engine=engine)

    def begin(self, keys: Array, positions: Array, scales: Array, step_sizes: Array) -> Chain:
        chains: Chain = self._begin(self._settings, keys, positions, scales, step_sizes)
        return chains

    def run(
        self, chains: Chain, schedule: Schedule, first: int, count: int
    ) -> tuple[Chain, Array, Array]:
        """As `advance`, for a batch of chains."""
        results, status = self._advance(chains, self._settings, schedule, first, count)
        after, positions, stats = results
        if not status.ok.all():
            # These go again an iteration at a time, so that only the one that fails is slow.
            failed = np.flatnonzero(~status.ok)
            some = _chosen(chains, failed)
            for at in range(count):
                rest = Schedule(*(np.roll(x, -at) for x in schedule))
                some, position, stat = self._step(some, failed, rest, first + at)
                positions[failed, at], stats[failed, at] = position[:, 0], stat[:, 0]
            _store(after, failed, some)
        return after, positions[:, :count], stats[:, :count]

    def _step(self, chains: Chain, numbers: Array, schedule: Schedule, iteration: int) -> Any:
        """One iteration. A chain that fails takes it in plain Python, which can catch errors."""
        results, status = self._advance(chains, self._settings, schedule, iteration, 1)
        settings = self._settings._replace(target=tolerating_overflow(self._settings.target))
        for at in np.flatnonzero(~status.ok):
            chain = optree.tree_map(lambda x: x if x.ndim else x.item(), _chosen(chains, at))
            try:
                with np.errstate(all="ignore"):
                    found = call_plainly(advance, chain, settings, schedule, iteration, 1)
            except Exception as error:
                error.add_note(f"raised in chain {numbers[at]}, at iteration {iteration}")
                raise
            _store(results, at, found)
        return results


def _chosen(chains: Any, index: Any) -> Any:
    return optree.tree_map(lambda x: x[index], chains)


def _store(whole: Any, index: Any, part: Any) -> None:
    optree.tree_map_(lambda x, y: x.__setitem__(index, y), whole, part)
