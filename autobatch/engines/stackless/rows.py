"""Values whose rows are chosen and joined on the host, and gathered only when they are used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autobatch.backends import NUMPY, Backend, Tensor
from autobatch.instructions import Array, Var


class Rows(NamedTuple):
    """The rows `picks` of `base`, or all of them."""

    base: Tensor
    picks: Array | None = None

    def chosen(self, rows: Array) -> "Rows":
        return Rows(self.base, rows if self.picks is None else self.picks[rows])

    def positions(self) -> Array:
        return np.arange(self.base.shape[0]) if self.picks is None else self.picks

    def tensor(self, backend: Backend) -> Tensor:
        if self.picks is None:
            return self.base
        # Which rows made foreign code raise is known on the host, whatever the backend.
        return (NUMPY if isinstance(self.base, np.ndarray) else backend).gather(
            self.base, self.picks
        )


def joined(backend: Backend, parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if all(part.base is parts[0].base for part in parts):
        return Rows(parts[0].base, np.concatenate([part.positions() for part in parts]))
    return Rows(backend.concatenate([part.tensor(backend) for part in parts]))


class Group(NamedTuple):
    """Some of the rows of one call, by their position in it, and their batched variables."""

    rows: Array
    values: dict[Var, Rows]

    def chosen(self, rows: Array) -> "Group":
        # Variables that have travelled together share an index, which is worked out once.
        indices: dict[int, Array | None] = {}
        values = {}
        for var, value in self.values.items():
            if id(value.picks) not in indices:
                indices[id(value.picks)] = value.chosen(rows).picks
            values[var] = Rows(value.base, indices[id(value.picks)])
        return Group(self.rows[rows], values)


def merged(backend: Backend, groups: Sequence[Group]) -> Group:
    if len(groups) == 1:
        return groups[0]
    values = {var: joined(backend, [x.values[var] for x in groups]) for var in groups[0].values}
    return Group(np.concatenate([group.rows for group in groups]), values)
