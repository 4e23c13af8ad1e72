"""The No-U-Turn Sampler's entry point: check the arguments, run the chains, and report."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autobatch.frontend.progress import Progress
from autobatch.instructions import Array
from autobatch.mcmc.blocks import Blocks
from autobatch.mcmc.chain import STATS, Chain, Settings
from autobatch.mcmc.frameworks import package_of
from autobatch.mcmc.samples import Samples
from autobatch.mcmc.schedule import schedule
from autobatch.mcmc.targets import as_target
from autobatch.random import keys

_LOG = logging.getLogger("autobatch.mcmc")


def nuts(
    log_density_and_gradient: Callable[..., Any],
    initial: Any,
    *,
    seed: int | Sequence[int] | None,
    draws: int = 1000,
    warmup: int = 1000,
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    step_size: Any = None,
    inverse_mass: Any = 1.0,
    engine: str = "auto",
    progress: bool | None = None,
) -> Samples:
    """Draw from a density with many independent chains of the No-U-Turn Sampler.

    Args:
        log_density_and_gradient: Takes one position, and returns its log density and the gradient
            of that. It may be a `primitive`, which takes rows of positions. TensorFlow, PyTorch
            or JAX code may return just the log density.
        initial: The first positions, of shape (chains, dimension). Float32 stays float32.
        seed: With a chain's index and its initial position, this decides its draws.
        draws: The iterations to keep from each chain.
        warmup: The iterations before those, in which each chain tunes its step size and masses.
        target_accept: The mean acceptance to tune for. A higher one gives smaller steps.
        max_tree_depth: A trajectory stops after this many doublings.
        step_size: The first step size, or one for each chain. By default it is searched for.
        inverse_mass: The first guess at the variances. It broadcasts to the shape of `initial`.
        engine: As for `batch`.
        progress: Whether to show a bar. By default a long run does, in a terminal or a notebook.
    """
    positions = _positions(initial)
    count, dimension = positions.shape
    for name, value, least in (
        ("draws", draws, 1),
        ("warmup", warmup, 0),
        ("max_tree_depth", max_tree_depth, 1),
    ):
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}")
    sizes = _positive("step_size", 1.0 if step_size is None else step_size, (count,))
    scales = np.sqrt(_positive("inverse_mass", inverse_mass, positions.shape))
    example = initial[0] if package_of(initial) else positions[0]
    with as_target(log_density_and_gradient, positions[0], example) as target:
        settings = Settings(target, float(target_accept), int(max_tree_depth))
        blocks = Blocks(settings, dimension, engine)
        chains = blocks.begin(keys(seed, count), positions, scales.astype(positions.dtype), sizes)
        _check_start(chains)
        samples = _run(blocks, chains, int(warmup), int(draws), step_size is not None, progress)
    _report(samples, settings.max_tree_depth)
    return samples


def _run(
    blocks: Blocks,
    chains: Chain,
    warmup: int,
    draws: int,
    has_step_size: bool,
    progress: bool | None,
) -> Samples:
    count, dimension = chains.scales.shape
    kept = np.empty((count, draws, dimension), chains.scales.dtype)
    stats: dict[str, Array] = {name: np.empty((count, draws), kind) for name, kind in STATS.items()}
    total = warmup + draws
    with Progress("nuts", total, progress, "iterations") as report:
        for first in range(0, total, blocks.rows):
            plan = schedule(np.arange(first, first + blocks.rows), warmup, has_step_size)
            last = min(first + blocks.rows, total)
            chains, positions, notes = blocks.run(chains, plan, first, last - first)
            if (new := last - max(first, warmup)) > 0:
                place = slice(last - warmup - new, last - warmup)
                kept[:, place] = positions[:, -new:]
                for at, column in enumerate(stats.values()):
                    column[:, place] = notes[:, -new:, at]
            report(last)
    return Samples(kept, stats, np.asarray(chains.step_size.average), chains.scales**2)


def _positions(initial: Any) -> Array:
    positions = np.asarray(initial)
    if positions.ndim != 2 or not positions.size:
        raise ValueError(f"initial must have shape (chains, dimension), not {positions.shape}")
    if positions.dtype.kind not in "iuf":
        raise TypeError(f"initial must hold real numbers, not {positions.dtype}")
    return positions.astype(np.float32 if positions.dtype == np.float32 else np.float64)


def _positive(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    given = np.asarray(value, np.float64)
    if not (np.isfinite(given) & (given > 0)).all():
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    try:
        return np.broadcast_to(given, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {given.shape}, which does not fit {shape}") from None


def _check_start(chains: Chain) -> None:
    for name, values in zip(("position", "log density", "gradient"), chains.point, strict=True):
        is_finite = np.isfinite(np.asarray(values).reshape(len(chains.key), -1)).all(axis=1)
        if not is_finite.all():
            at = np.argmin(is_finite)
            raise ValueError(
                f"the initial {name} of chain {at} is not finite, at {chains.point.position[at]}; "
                f"start every chain inside the target's support"
            )


def _report(samples: Samples, max_tree_depth: int) -> None:
    total = samples.stats["diverging"].size
    if divergent := samples.divergences.sum():
        _LOG.warning(
            f"{divergent} of {total} draws diverged, in {np.count_nonzero(samples.divergences)} "
            f"chains, so estimates may be biased. Raise target_accept, or reparameterise."
        )
    if (cut := np.count_nonzero(samples.stats["n_steps"] + 1 >> max_tree_depth)) > total / 20:
        _LOG.warning(
            f"{cut} of {total} trajectories reached max_tree_depth={max_tree_depth}, so the "
            f"chains may mix slowly. Raise it, warm up for longer, or reparameterise."
        )
