"""What the sampler returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autobatch.instructions import Array


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """The draws after warm-up, and how they were made.

    Attributes:
        draws: Shape (chains, draws, dimension), in the precision of the initial positions.
        stats: Arrays of shape (chains, draws): "lp", "energy", "step_size", "acceptance_rate",
            "n_steps", "tree_depth" and "diverging".
        step_size: Each chain's step size after warm-up.
        inverse_mass: Each chain's estimate of the variances, of shape (chains, dimension).
    """

    draws: Array
    stats: dict[str, Array]
    step_size: Array
    inverse_mass: Array

    @property
    def divergences(self) -> Array:
        """For each chain, the number of draws whose trajectory diverged."""
        counts: Array = self.stats["diverging"].sum(axis=1)
        return counts

    def to_arviz(self, names: str | Sequence[str] = "x") -> Any:
        """ArviZ's form. `names` is one name for the whole vector, or one for each coordinate."""
        import arviz

        if isinstance(names, str):
            posterior = {names: self.draws}
        elif len(names) == len(set(names)) == self.draws.shape[2]:
            posterior = {name: self.draws[..., at] for at, name in enumerate(names)}
        else:
            raise ValueError(f"expected {self.draws.shape[2]} different names, not {names!r}")
        return arviz.from_dict(posterior=posterior, sample_stats=self.stats)

    def __repr__(self) -> str:
        chains, draws, dimension = self.draws.shape
        return (
            f"<Samples: {chains} chains, {draws} draws, dimension {dimension}, "
            f"{self.divergences.sum()} divergences>"
        )
