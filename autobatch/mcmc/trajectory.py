"""One transition of the No-U-Turn Sampler, written for one chain.

It is Hoffman and Gelman's recursive algorithm, with Betancourt's multinomial sampling and
generalised criterion. Momenta are kept in the units in which the mass matrix is the identity, so
the masses appear only in `step`, which holds a step size for each coordinate.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autobatch.instructions import Array
from autobatch.random import Generator

# From a position to its log density and the gradient of that.
Target = Callable[[Array], tuple[Any, Any]]
# A step that gains more energy than this has diverged.
_MOST_ENERGY_ERROR = 1000.0


class Point(NamedTuple):
    position: Array
    log_density: float
    gradient: Array


class State(NamedTuple):
    point: Point
    momentum: Array
    energy: float


class Tree(NamedTuple):
    """A stretch of a trajectory, from `first` to `last`, and one state drawn from it."""

    first: State
    last: State
    proposal: State
    log_weight: float
    momentum_sum: Array
    steps: int
    acceptance_sum: float
    diverged: bool
    turned: bool


def evaluate(target: Target, position: Array) -> Point:
    # Copies, since the target may write to its argument or use its result's memory again.
    log_density, gradient = target(position.copy())
    return Point(position, float(log_density), np.array(gradient, position.dtype))


def moving(point: Point, momentum: Array) -> State:
    return State(point, momentum, 0.5 * float(momentum @ momentum) - point.log_density)


def kicked(point: Point, rng: Generator) -> State:
    return moving(point, rng.standard_normal(len(point.position), point.position.dtype))


def leapfrog(target: Target, state: State, step: Array) -> State:
    momentum = state.momentum + 0.5 * step * state.point.gradient
    point = evaluate(target, state.point.position + step * momentum)
    return moving(point, momentum + 0.5 * step * point.gradient)


def energy_error(state: State, start_energy: float) -> float:
    """It is infinite where the density or the gradient is not finite."""
    return state.energy - start_energy if math.isfinite(state.energy) else math.inf


def build_tree(
    target: Target, state: State, step: Array, depth: int, start_energy: float, rng: Generator
) -> Tree:
    """Take 2**depth steps on from `state`, or fewer if they turn back or diverge."""
    if depth == 0:
        state = leapfrog(target, state, step)
        error = energy_error(state, start_energy)
        acceptance, diverged = math.exp(-max(error, 0.0)), error > _MOST_ENERGY_ERROR
        return Tree(state, state, state, -error, state.momentum, 1, acceptance, diverged, False)
    near = build_tree(target, state, step, depth - 1, start_energy, rng)
    if near.diverged or near.turned:
        return near
    far = build_tree(target, near.last, step, depth - 1, start_energy, rng)
    return joined(near, far, False, rng)


def joined(near: Tree, far: Tree, favours_far: bool, rng: Generator) -> Tree:
    """A proposal is drawn by weight. To favour `far` moves further, and is valid at the root."""
    gain = far.log_weight - near.log_weight
    log_weight = near.log_weight + max(gain, 0.0) + math.log1p(math.exp(-abs(gain)))
    log_chance = min(gain, 0.0) if favours_far else far.log_weight - log_weight
    moves = rng.random() < math.exp(log_chance) and not (far.diverged or far.turned)
    momentum_sum = near.momentum_sum + far.momentum_sum
    turned = turns(near.first, far.last, momentum_sum)
    # These catch a turn that falls between the two parts.
    turned |= turns(near.first, far.first, near.momentum_sum + far.first.momentum)
    turned |= turns(near.last, far.last, near.last.momentum + far.momentum_sum)
    return Tree(
        near.first,
        far.last,
        far.proposal if moves else near.proposal,
        log_weight,
        momentum_sum,
        near.steps + far.steps,
        near.acceptance_sum + far.acceptance_sum,
        far.diverged,
        far.turned or turned,
    )


def turns(first: State, last: State, momentum_sum: Array) -> bool:
    return bool(np.minimum(first.momentum @ momentum_sum, last.momentum @ momentum_sum) <= 0)


def transition(
    target: Target, point: Point, step: Array, max_depth: int, rng: Generator
) -> tuple[Tree, int]:
    """Double a trajectory from `point` until it turns back. Gives it and its depth."""
    start = kicked(point, rng)
    tree, depth = Tree(start, start, start, 0.0, start.momentum, 0, 0.0, False, False), 0
    while depth < max_depth and not (tree.diverged or tree.turned):
        if rng.random() < 0.5:
            tree, step = Tree(tree.last, tree.first, *tree[2:]), -step
        tree = joined(
            tree, build_tree(target, tree.last, step, depth, start.energy, rng), True, rng
        )
        depth += 1
    return tree, depth
