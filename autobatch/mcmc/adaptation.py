"""How one chain tunes its step size and its masses during warm-up."""

import math
from typing import NamedTuple

import numpy as np

from autobatch.instructions import Array
from autobatch.mcmc.trajectory import Point, Target, energy_error, kicked, leapfrog
from autobatch.random import Generator

# Hoffman and Gelman's gamma, t0 and kappa.
_SHRINKAGE, _DELAY, _FORGETTING = 0.05, 10.0, 0.75
_SMALLEST_STEP, _LARGEST_STEP = 1e-30, 1e20
# A variance is estimated as if from this many more draws, with this share of its last estimate.
_PRIOR_DRAWS, _PRIOR_SHARE = 5.0, 1e-3


def first_step_size(
    target: Target, point: Point, scales: Array, guess: float, rng: Generator
) -> float:
    """Double or halve `guess` to about the largest size at which a step is likely accepted."""
    start, step_size = kicked(point, rng), guess
    while step_size < _LARGEST_STEP:
        error = energy_error(leapfrog(target, start, step_size * scales), start.energy)
        if error < math.log(2.0):
            if step_size < guess:
                return step_size
            step_size *= 2.0
        elif step_size > guess:
            return step_size / 2.0
        elif step_size < _SMALLEST_STEP:
            # The chain is at the edge of the support, where no step outwards is small enough.
            return guess
        else:
            step_size /= 2.0
    raise ValueError("a step of any size is accepted, so the log density is flat or improper")


class StepSize(NamedTuple):
    """The state of dual averaging. Warm-up tries `trial`, and sampling then keeps `average`."""

    trial: float
    average: float
    log_anchor: float
    updates: int = 0
    mean_shortfall: float = 0.0

    @staticmethod
    def starting(size: float) -> "StepSize":
        return StepSize(size, size, math.log(10.0 * size))

    def updated(self, shortfall: float) -> "StepSize":
        """After a transition whose acceptance was `shortfall` below the goal."""
        count = self.updates + 1
        mean = self.mean_shortfall + (shortfall - self.mean_shortfall) / (count + _DELAY)
        log_trial = self.log_anchor - math.sqrt(count) / _SHRINKAGE * mean
        trial = math.exp(min(max(log_trial, math.log(_SMALLEST_STEP)), math.log(_LARGEST_STEP)))
        average = self.average * math.pow(trial / self.average, math.pow(count, -_FORGETTING))
        return StepSize(trial, average, self.log_anchor, count, mean)


class Spread(NamedTuple):
    """Totals over one window: Welford's for the positions, and the squares of the gradients."""

    draws: int
    mean: Array
    squares: Array
    gradient_squares: Array

    @staticmethod
    def empty(dimension: int) -> "Spread":
        return Spread(0, np.zeros(dimension), np.zeros(dimension), np.zeros(dimension))

    def including(self, point: Point) -> "Spread":
        mean = self.mean + (point.position - self.mean) / (self.draws + 1)
        squares = self.squares + (point.position - self.mean) * (point.position - mean)
        gradient_squares = self.gradient_squares + point.gradient.astype(np.float64) ** 2
        return Spread(self.draws + 1, mean, squares, gradient_squares)

    def scales(self, previous: Array, is_early: bool) -> Array:
        """Standard deviations, which stay positive even if the chain has not moved.

        Early on, a chain has seen only a little of a wide coordinate. Its gradients there are
        small, and their ratio to the distance moved tells the width.
        """
        prior = _PRIOR_DRAWS * _PRIOR_SHARE * previous.astype(np.float64) ** 2
        variances: Array = (self.squares + prior) / (self.draws - 1 + _PRIOR_DRAWS)
        if is_early:
            slopes = np.where(self.gradient_squares > 0, self.gradient_squares, np.inf)
            variances = np.maximum(variances, np.sqrt(self.squares / slopes))
        return np.sqrt(variances).astype(previous.dtype)
