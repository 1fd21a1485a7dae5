"""First guesses of the regimes, from k-means on short stretches of rows."""

from itertools import islice, permutations

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import ClusterError, kmeans2, vq
from scipy.optimize import linear_sum_assignment, quadratic_assignment
from scipy.sparse.csgraph import shortest_path

from skssm._utils.linalg import principal_axes
from skssm.switching._fit.constraints import Constraints
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows

# Starts take turns to look for different things: each has a range for the length of
# the stretches, and either counts the lagged values among their features or has only
# the innovations. Single rows are told apart by level, or by their innovation's size.
_RECIPES = (
    (15, 40, True),
    (10, 30, False),
    (1, 1, False),
    (1, 1, True),
    (6, 16, True),
    (3, 8, False),
)
_MAX_COMPONENTS = 6
_MAX_LABELLINGS = 6


def labellings(
    rows: Rows,
    values: NDArray,
    constraints: Constraints,
    index: int,
    rng: np.random.Generator,
) -> list[NDArray]:
    """One clustering of `values`, numbered in several ways if regimes are pinned."""
    sizes = constraints.sizes
    usable = rows.scored(sizes.n_conditioned)
    labels = np.zeros(len(rows), dtype=np.intp)
    if sizes.n_regimes > 1:
        labels[usable] = _cluster(values, rows.inputs, usable, sizes, index, rng)
    if rows.known is not None:
        return [_follow_known(labels, rows.known, sizes, index)]
    if not constraints.pins_regimes:
        return [labels]
    orders = permutations(rng.permutation(sizes.n_regimes))
    found = [np.take(order, labels) for order in islice(orders, _MAX_LABELLINGS)]
    allowed = constraints.fixed.transmat != 0
    return (
        found if allowed.all() else found + _along_allowed(labels, rows, allowed, rng)
    )


def _along_allowed(
    labels: NDArray, rows: Rows, allowed: NDArray, rng: np.random.Generator
) -> list[NDArray]:
    """Labellings whose switches keep, as far as may be, to the `allowed` ones."""
    count = len(allowed)
    reach = np.isfinite(shortest_path(allowed)).sum(axis=1)
    if (reach == count).all():
        pairs = np.bincount(labels[:-1] * count + labels[1:], minlength=count**2)
        options = {
            "maximize": True,
            "rng": rng,
        }
        match = quadratic_assignment(
            pairs.reshape(count, count), 1 * allowed, "2opt", options
        )
        return [match.col_ind[labels]]
    # Stages follow each other: number the clusters by when they come, or go by time.
    stages, lengths = np.argsort(-reach, kind="stable"), np.diff(rows.bounds)
    progress = rows.positions / np.repeat(lengths, lengths)
    times = np.bincount(labels, progress, count) / np.bincount(
        labels, minlength=count
    ).clip(1)
    return [
        stages[times.argsort().argsort()[labels]],
        stages[(count * progress).astype(int)],
    ]


def whitened(values: NDArray, count: int) -> NDArray:
    """The leading principal components, with unit variance."""
    if not count:
        return values[:, :0]
    centred = values - np.full(len(values), 1 / len(values)) @ values
    axes, deviations = principal_axes(centred.T @ centred / len(values), count)
    return centred @ (axes / deviations)


def _cluster(
    values: NDArray,
    inputs: NDArray,
    usable: NDArray,
    sizes: Sizes,
    index: int,
    rng: np.random.Generator,
) -> NDArray:
    """Label the usable rows, by the recipe whose turn it is."""
    shortest, longest, with_levels = _RECIPES[index % len(_RECIPES)]
    count, n_regimes = max(_MAX_COMPONENTS, sizes.n_regimes), sizes.n_regimes
    if sizes.kind.has_hidden_state:
        count = min(count, max(sizes.n_processes, 2) * sizes.state_dim)
    scores = whitened(values, count)
    current = scores[usable]
    length = int(rng.integers(shortest, longest + 1))
    length = min(length, len(current) // (4 * n_regimes))
    if length < 2 and with_levels:
        return _k_means(current, n_regimes, rng)
    lags = [np.roll(scores, k + 1, axis=0)[usable] for k in range(min(sizes.order, 4))]
    exog = inputs[usable, :-1]
    if lags or exog.size:
        design = np.hstack([*lags, exog])
        coefs = np.linalg.lstsq(design.T @ design, design.T @ current, rcond=1e-9)[0]
        current = whitened(current - design @ coefs, count)
    if length < 2:
        is_repeat = index >= len(_RECIPES)
        shares = rng.dirichlet([3] * n_regimes) if is_repeat else np.ones(n_regimes)
        norms = np.square(current).sum(axis=1)
        cuts = np.quantile(norms, shares.cumsum()[:-1] / shares.sum())
        return np.searchsorted(cuts * (1 + 1e-9), norms)  # a cut may fall on a row
    features = [current, np.ones((len(current), 1)), *lags[: int(with_levels)]]
    if with_levels and exog.size:
        features.append(whitened(exog, _MAX_COMPONENTS))
    return _cluster_stretches(np.hstack(features), length, n_regimes, rng)


def _cluster_stretches(
    features: NDArray, length: int, count: int, rng: np.random.Generator
) -> NDArray:
    """Label rows by k-means on the second moments of stretches of this length."""
    n_stretches = len(features) // length
    stretches = features[: n_stretches * length].reshape(n_stretches, length, -1)
    # Logarithms make the noise of a moment independent of its size.
    variances, axes = np.linalg.eigh(stretches.mT @ stretches / length)
    shrinkage = 0.02 + 0.2 * stretches.shape[2] / length
    logarithms = (axes * np.log(variances + shrinkage)[:, None]) @ axes.mT
    labels = _k_means(logarithms.reshape(n_stretches, -1), count, rng)
    return labels[np.minimum(np.arange(len(features)) // length, n_stretches - 1)]


def _k_means(points: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """The tightest of a few clusterings, or random labels if the points are too few."""
    sample = points[:: max(len(points) // 1000, 1)]
    found = []
    for _ in range(2 if np.ptp(sample, axis=0).any() else 0):
        try:
            centres, labels = kmeans2(
                sample, count, 6, minit="++", missing="raise", seed=rng
            )
        except ClusterError:
            continue
        found.append((np.square(sample - centres[labels]).sum(), centres))
    if not found:
        return rng.integers(count, size=len(points))
    least = min(spread for spread, _ in found)
    centres = next(centres for spread, centres in found if spread <= least * (1 + 1e-9))
    return vq(points, centres)[0]


def _follow_known(labels: NDArray, known: NDArray, sizes: Sizes, index: int) -> NDArray:
    """Rename the clusters after the known regimes, which then override them."""
    given = known >= 0
    overlap = np.zeros((sizes.n_regimes, sizes.n_regimes))
    np.add.at(overlap, (labels[given], known[given]), 1)
    if index == 0 and overlap.sum(axis=0).min() > (sizes.order + 2) * sizes.state_dim:
        return known  # enough to stand alone
    names = linear_sum_assignment(overlap, maximize=True)[1]
    return np.where(given, known, names[labels])
