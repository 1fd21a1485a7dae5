"""The models that a search may visit, and a promising one to begin from."""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from skssm.frontier._model.sample import Sample


class Space(NamedTuple):
    """The frontier's columns, and which of them a search may add or remove.

    A subset is a Python integer with a bit for each free column, so that there may be
    any number of them.
    """

    # (terms,): the column to which each term belongs, or one past the last if none.
    owners: NDArray
    forced: NDArray  # (columns,), boolean
    free: NDArray  # positions of the columns that a subset's bits stand for
    # For each bit, as subsets that include it: all that it requires, directly or not,
    # and all that require it.
    needs: list[int]
    users: list[int]
    fit_intercept: bool

    @classmethod
    def of(
        cls, owners: NDArray, forced: NDArray, requires: list, intercept: bool = True
    ) -> "Space":
        """Make the space in which the first column of each pair needs the second."""
        # The graph routines of SciPy 1.13 take only 32-bit indices.
        first, second = np.array(requires, dtype=np.int32).reshape(-1, 2).T
        graph = csr_array((np.ones(len(first)), (first, second)), (len(forced),) * 2)
        reach = np.isfinite(dijkstra(graph))
        forced = reach[forced].any(axis=0)
        # A categorical with a single level has no term, and would only double models.
        free = np.intersect1d(owners, np.flatnonzero(~forced))
        reach = reach[np.ix_(free, free)]
        needs, users = as_subsets(reach), as_subsets(reach.T)
        return cls(owners, forced, free, needs, users, intercept)

    def neighbors(self, subset: int) -> list[int]:
        """Add each column with all that it requires, or remove it with its users."""
        return [
            subset & ~self.users[bit] if subset >> bit & 1 else subset | needs
            for bit, needs in enumerate(self.needs)
        ]

    def all_subsets(self, limit: int) -> list[int] | None:
        """Return the allowed subsets, or None if there are more than `limit`."""
        # Columns that no other requires can be combined at will.
        if 2 ** sum(users.bit_count() == 1 for users in self.users) > limit:
            return None
        subsets = [0]
        for bit, needs in enumerate(self.needs):
            decided = needs & ((1 << bit) - 1)
            subsets += [
                s | needs for s in subsets if not (s >> bit & 1 or decided & ~s)
            ]
            if len(subsets) > limit:
                return None
        return subsets

    def masks(self, subsets: list[int]) -> NDArray:
        """Return a boolean row for each subset, with an entry for each free column."""
        count, width = len(self.free), len(self.free) // 8 + 1
        packed = b"".join(subset.to_bytes(width, "little") for subset in subsets)
        rows = np.frombuffer(packed, np.uint8).reshape(len(subsets), width)
        return np.unpackbits(rows, axis=1, count=count, bitorder="little").view(bool)

    def columns(self, subsets: list[int]) -> NDArray:
        """Mark the models' columns, the forced ones too."""
        columns = np.tile(self.forced, (len(subsets), 1))
        columns[:, self.free] = self.masks(subsets)
        return columns

    def terms(self, subsets: list[int]) -> NDArray:
        """Mark the models' terms, the intercept first."""
        # Two more columns stand for terms without one, and for the intercept.
        others = np.full((len(subsets), 2), [False, self.fit_intercept])
        return np.hstack([self.columns(subsets), others])[:, np.append(-1, self.owners)]


def as_subsets(masks: NDArray) -> list[int]:
    """Undo `Space.masks`."""
    if not masks.size:
        return [0] * len(masks)
    packed = np.ascontiguousarray(np.packbits(masks, axis=1, bitorder="little"))
    if packed.shape[1] < 8:  # several times as fast
        return (packed @ 256 ** np.arange(packed.shape[1])).tolist()
    rows = packed.view(f"V{packed.shape[1]}")[:, 0].tolist()
    return [int.from_bytes(row, "little") for row in rows]


def backward_start(sample: Sample, space: Space) -> int:
    """Return the best subset that least squares meets as it prunes the full model.

    Columns that matter only jointly are out of reach from the empty model. Pruning
    finds them without a single frontier fit.
    """
    kept = np.r_[sample.fit_intercept, space.owners < len(space.forced)]
    n = sample.n_rows
    if kept.sum() > n:  # any full model would fit exactly
        return 0
    # The ridge admits redundant columns, which then cost nothing to drop.
    ridge = 1e-6 * np.eye(len(kept))
    inverse = np.linalg.inv(sample.gram * np.outer(kept, kept) + ridge)
    widths = np.bincount(space.owners)
    left, best, lowest = list(range(len(space.free))), [], np.inf
    while left:
        coef = inverse @ (sample.cross * kept)
        bic = n * np.log(max(1 - coef @ sample.cross, 1e-12)) + kept.sum() * np.log(n)
        if bic < lowest and kept.sum() <= n / 2:
            best, lowest = left.copy(), bic
        loss = coef**2 / np.where(kept, np.diag(inverse), 1)
        columns = space.free[left]
        losses = np.bincount(space.owners, loss[1:])[columns] / widths[columns]
        weakest = left.pop(np.argmax(losses <= losses.min() * 1.001))  # first of ties
        dropped = 1 + np.flatnonzero(space.owners == space.free[weakest])
        side = inverse[dropped]
        inverse -= side.T @ np.linalg.solve(side[:, dropped], side)
        kept[dropped] = False
    return reduce(or_, (space.needs[bit] for bit in best), 0)  # with their requirements
