"""The models that a search may visit, and a promising one to begin from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.sample import Sample


class Space(NamedTuple):
    """The frontier's columns, and which of them a search may add or remove."""

    owners: NDArray  # (terms,): the column to which each term belongs
    forced: NDArray  # (columns,), boolean
    free: NDArray  # positions of the columns that a subset's bits stand for

    def columns(self, subsets: list[int]) -> NDArray:
        columns = np.tile(self.forced, (len(subsets), 1))
        columns[:, self.free] = _as_masks(subsets, len(self.free))
        return columns

    def terms(self, columns: NDArray, fit_intercept: bool) -> NDArray:
        """Mark the models' terms, the intercept first."""
        intercept = np.full((len(columns), 1), fit_intercept)
        return np.concatenate([intercept, columns[:, self.owners]], axis=1)


def _as_masks(subsets: list[int], n_columns: int) -> NDArray:
    """Return one boolean row per subset."""
    width = n_columns // 8 + 1
    packed = b"".join(subset.to_bytes(width, "little") for subset in subsets)
    rows = np.frombuffer(packed, np.uint8).reshape(len(subsets), width)
    return np.unpackbits(rows, axis=1, count=n_columns, bitorder="little").view(bool)


def backward_start(sample: Sample, space: Space) -> int:
    """Return the best subset that least squares meets as it prunes the full model.

    Columns that matter only jointly are out of reach from the empty model. Pruning
    finds them without a single frontier fit.
    """
    kept = np.r_[sample.fit_intercept, np.ones(len(space.owners), dtype=bool)]
    n = sample.n_rows
    if kept.sum() > n:  # any full model would fit exactly
        return 0
    # The ridge admits redundant columns, which then cost nothing to drop.
    ridge = 1e-6 * np.eye(len(kept))
    inverse = np.linalg.inv(sample.gram * np.outer(kept, kept) + ridge)
    widths = np.bincount(space.owners)
    left, best, lowest = list(range(len(space.free))), 0, np.inf
    while left:
        coef = inverse @ (sample.cross * kept)
        bic = n * np.log(max(1 - coef @ sample.cross, 1e-12)) + kept.sum() * np.log(n)
        if bic < lowest and kept.sum() <= n / 2:
            best, lowest = sum(1 << bit for bit in left), bic
        loss = coef**2 / np.where(kept, np.diag(inverse), 1)
        columns = space.free[left]
        losses = np.bincount(space.owners, loss[1:])[columns] / widths[columns]
        weakest = left.pop(np.argmax(losses <= losses.min() * 1.001))  # first of ties
        dropped = 1 + np.flatnonzero(space.owners == space.free[weakest])
        side = inverse[dropped]
        inverse -= side.T @ np.linalg.solve(side[:, dropped], side)
        kept[dropped] = False
    return best
