"""Matching the regimes of a labelling to another's, or to those that the user gave."""

from itertools import islice, permutations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment, quadratic_assignment
from scipy.sparse.csgraph import shortest_path

from skssm.switching._fit.starts.features import Features
from skssm.switching._model.rows import Rows

_MAX_NUMBERINGS = 6


def numberings(
    labels: NDArray, features: Features, rng: np.random.Generator
) -> list[NDArray]:
    """A recipe's labels, renumbered to suit the known regimes or the fixed parameters.

    Each row that is not usable gets the label of the last one that is.
    """
    rows, constraints, count = features.rows, features.constraints, features.n_regimes
    labels = labels[(features.usable.cumsum() - 1).clip(0)]
    if rows.known is not None:
        given = rows.known >= 0
        overlap = count_pairs(labels[given], rows.known[given], count)
        names = linear_sum_assignment(overlap, maximize=True)[1]
        return [np.where(given, rows.known, names[labels])]
    if not constraints.pins_regimes:
        return [labels]
    orders = islice(permutations(rng.permutation(count)), _MAX_NUMBERINGS)
    found = [np.take(order, labels) for order in orders]
    allowed = constraints.fixed.transmat != 0
    if not allowed.all():
        found += _along_allowed(labels, rows, allowed, rng)
    return found


def count_pairs(first: NDArray, second: NDArray, count: int) -> NDArray:
    """How often each label of `first` meets each of `second`. Neither may be -1."""
    pairs = first.astype(np.intp) * count + second
    return np.bincount(pairs, minlength=count**2).reshape(count, count)


def agreement(proba: NDArray, other: NDArray) -> float:
    """The share of rows with the same likeliest regime, after matching regimes."""
    overlap = count_pairs(proba.argmax(axis=1), other.argmax(axis=1), proba.shape[1])
    return overlap[linear_sum_assignment(overlap, maximize=True)].sum() / len(proba)


def _along_allowed(
    labels: NDArray, rows: Rows, allowed: NDArray, rng: np.random.Generator
) -> list[NDArray]:
    """Labellings whose switches keep, as far as may be, to the `allowed` ones."""
    count = len(allowed)
    reach = np.isfinite(shortest_path(allowed)).sum(axis=1)
    if (reach == count).all():
        moves = count_pairs(labels[:-1], labels[1:], count)
        options = {"maximize": True, "rng": rng}
        match = quadratic_assignment(moves, 1 * allowed, "2opt", options)
        return [match.col_ind[labels]]
    # Stages follow each other: number the clusters by when they come, or go by time.
    stages, lengths = np.argsort(-reach, kind="stable"), np.diff(rows.bounds)
    progress = rows.positions / np.repeat(lengths, lengths)
    sizes = np.bincount(labels, minlength=count).clip(1)
    times = np.bincount(labels, progress, count) / sizes
    return [
        stages[times.argsort().argsort()[labels]],
        stages[(count * progress).astype(int)],
    ]
