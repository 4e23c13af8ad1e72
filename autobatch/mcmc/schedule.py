"""Which iterations of a run adapt what."""

from typing import NamedTuple

import numpy as np

from autobatch.instructions import Array

_OPENING, _FIRST_WINDOW = 5, 5
# A shorter warm-up tunes only the step size.
_FEWEST_FOR_MASSES = 30


class Schedule(NamedTuple):
    """For each iteration, whether each of these holds."""

    finds_step_size: Array
    tunes_step_size: Array
    measures_spread: Array
    sets_masses: Array
    is_early: Array


def window_edges(warmup: int) -> list[int]:
    """Masses are estimated between each two of these iterations, in windows that double.

    The first windows are short, so that a badly scaled target soon stops taking long trajectories.
    """
    if warmup < _FEWEST_FOR_MASSES:
        return []
    end = warmup - max(warmup // 8, min(warmup // 3, 50))
    edges, length = [_OPENING], _FIRST_WINDOW
    while edges[-1] + 3 * length <= end:
        edges.append(edges[-1] + length)
        length *= 2
    return [*edges, end]


def schedule(iterations: Array, warmup: int, has_step_size: bool) -> Schedule:
    edges = window_edges(warmup)
    first, last = (edges[0], edges[-1]) if edges else (0, 0)
    return Schedule(
        finds_step_size=np.isin(iterations, edges[1:] if has_step_size else [0, *edges[1:]]),
        tunes_step_size=iterations < warmup,
        measures_spread=(first <= iterations) & (iterations < last),
        sets_masses=np.isin(iterations + 1, edges[1:]),
        is_early=iterations < warmup // 2,
    )
