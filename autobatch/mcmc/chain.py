"""One chain, through warm-up and sampling. This is the code that is batched."""

from typing import NamedTuple

import numpy as np

from autobatch.instructions import Array
from autobatch.mcmc.adaptation import Spread, StepSize, first_step_size
from autobatch.mcmc.schedule import Schedule
from autobatch.mcmc.trajectory import Point, Target, evaluate, transition
from autobatch.random import Generator

# What is recorded about each draw, under ArviZ's names, in the order that `advance` gives them.
STATS = {
    "lp": float,
    "energy": float,
    "step_size": float,
    "acceptance_rate": float,
    "n_steps": int,
    "tree_depth": int,
    "diverging": bool,
}


class Settings(NamedTuple):
    target: Target
    target_accept: float
    max_tree_depth: int


class Chain(NamedTuple):
    """`scales` are the square roots of the inverse masses."""

    key: Array
    point: Point
    scales: Array
    step_size: StepSize
    spread: Spread


def begin(
    settings: Settings, key: Array, position: Array, scales: Array, step_size: float
) -> Chain:
    point = evaluate(settings.target, position)
    return Chain(key, point, scales, StepSize.starting(step_size), Spread.empty(len(position)))


def advance(
    chain: Chain, settings: Settings, schedule: Schedule, first: int, count: int
) -> tuple[Chain, Array, Array]:
    """Run `count` iterations from number `first`, with the schedule of just those.

    The positions and the stats come back with as many rows as the schedule, whatever `count` is,
    so one compiled program serves runs of any length.
    """
    key, point, scales, step_size, spread = chain
    target, rows = settings.target, len(schedule.sets_masses)
    positions = np.zeros((rows, len(scales)), point.position.dtype)
    stats = np.zeros((rows, len(STATS)))
    for at in range(count):
        rng = Generator(key, stream=first + at)
        if schedule.finds_step_size[at]:
            found = first_step_size(target, point, scales, step_size.average, rng)
            step_size = StepSize.starting(found)
        size = step_size.trial if schedule.tunes_step_size[at] else step_size.average
        tree, depth = transition(target, point, size * scales, settings.max_tree_depth, rng)
        point, acceptance = tree.proposal.point, tree.acceptance_sum / tree.steps
        if schedule.tunes_step_size[at]:
            step_size = step_size.updated(settings.target_accept - acceptance)
        if schedule.measures_spread[at]:
            spread = spread.including(point)
        if schedule.sets_masses[at]:
            scales, spread = spread.scales(scales, schedule.is_early[at]), Spread.empty(len(scales))
        energy = tree.proposal.energy
        positions[at] = point.position
        stats[at] = point.log_density, energy, size, acceptance, tree.steps, depth, tree.diverged
    return Chain(key, point, scales, step_size, spread), positions, stats
