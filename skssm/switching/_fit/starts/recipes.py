"""The recipes for first guesses of the regimes. Each labels the rows."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import ClusterError, kmeans2, vq
from scipy.ndimage import uniform_filter1d

from skssm.switching._fit.starts.features import MAX_COMPONENTS, Features, whitened

Recipe = Callable[[Features, np.random.Generator], NDArray]

_TAIL_SHARE = 0.15
_POWER_STEPS, _SLOW_WIDTH = 4, 15


def stretches(
    length: int, with_lags: bool, features: Features, rng: np.random.Generator
) -> NDArray:
    """k-means on the second moments of stretches of `length` rows."""
    n_rows, count = len(features.levels), features.n_regimes
    length = max(min(length, n_rows // (4 * count)), 1)
    parts = [features.innovations, features.inputs[:, -1:]]
    if with_lags:
        exog = features.inputs[:, :-1]
        parts += [*features.lags[:1], whitened(exog, MAX_COMPONENTS)]
    n_stretches = n_rows // length
    blocks = np.hstack(parts)[: n_stretches * length].reshape(n_stretches, length, -1)
    # Logarithms make the noise of a moment independent of its size.
    variances, axes = np.linalg.eigh(blocks.mT @ blocks / length)
    ridge = 0.02 + 0.2 * blocks.shape[2] / length
    logarithms = (axes * np.log(variances + ridge)[:, None]) @ axes.mT
    labels = _k_means(logarithms.reshape(n_stretches, -1), features, rng)
    return labels[np.minimum(np.arange(n_rows) // length, n_stretches - 1)]


def clusters(features: Features, rng: np.random.Generator) -> NDArray:
    """k-means on single rows."""
    return _k_means(features.levels, features, rng)


def loudness(width: int, features: Features, rng: np.random.Generator) -> NDArray:
    """Split by the mean size of `width` innovations, with the louder groups smaller."""
    norms = uniform_filter1d(np.linalg.norm(features.innovations, axis=1), width)
    return _cut(norms, np.sqrt(np.arange(1, features.n_regimes) / features.n_regimes))


def sizes(width: int, features: Features, rng: np.random.Generator) -> NDArray:
    """Split by the mean size of about `width` innovations, at random shares."""
    norms = np.linalg.norm(features.innovations, axis=1)
    return _split(_averaged(norms, width, rng), features.n_regimes, rng)


def levels(width: int, features: Features, rng: np.random.Generator) -> NDArray:
    """Split by the level along a random direction."""
    level = features.levels @ rng.standard_normal(features.levels.shape[1])
    return _split(_averaged(level, width, rng), features.n_regimes, rng)


def gains(width: int, features: Features, rng: np.random.Generator) -> NDArray:
    """Split by what a random change of the regimes' own coefficients would gain."""
    own, innovations = features.own_regressors, features.innovations
    if not own.size:
        return sizes(width, features, rng)
    count = features.n_regimes
    changes = rng.standard_normal((count, own.shape[1], innovations.shape[1]))
    gained = _averaged((own @ changes * innovations).sum(axis=2), width, rng)
    if count > 2 and changes[0].size > 1:
        return gained.argmax(axis=0)
    return _split(gained[0], count, rng)


def slow_gains(features: Features, rng: np.random.Generator) -> NDArray:
    """k-means on the gains of those changes of the coefficients whose gains last.

    Power iteration finds them. EM is slow to, where there are many coefficients, as
    each row favours the regime that was fitted to it. So a row's own part is left out.
    """
    own, innovations = features.own_regressors, features.innovations
    own_part = np.vecdot(own, own) * np.vecdot(innovations, innovations)
    scores = rng.standard_normal((len(own), features.n_regimes - 1))
    for _ in range(_POWER_STEPS):
        for score in scores.T:
            change = (own.T * score) @ innovations
            score[:] = np.vecdot(own @ change, innovations) - own_part * score
        scores = whitened(uniform_filter1d(scores, _SLOW_WIDTH, axis=0), len(scores.T))
    return _k_means(scores, features, rng)


def tail(sign: int, features: Features, rng: np.random.Generator) -> NDArray:
    """One regime for a tail of the first principal component; the rest go by level."""
    shares = np.linspace(_TAIL_SHARE, 1, features.n_regimes)[:-1]
    return _cut(sign * features.levels[:, 0], shares)


def periods(features: Features, rng: np.random.Generator) -> NDArray:
    """One stay in each regime."""
    n_rows = len(features.levels)
    return np.arange(n_rows) * features.n_regimes // n_rows


def turns(features: Features, rng: np.random.Generator) -> NDArray:
    """The regimes in turn, a row each, as seasons come."""
    return np.arange(len(features.levels)) % features.n_regimes


def chance(width: int, features: Features, rng: np.random.Generator) -> NDArray:
    """Random regimes that last about `width` rows."""
    n_rows = len(features.levels)
    width = _about(width, n_rows // 4, rng)
    labels = rng.integers(features.n_regimes, size=n_rows // width + 1)
    return np.repeat(labels, width)[:n_rows]


# The starts take turns through a list, whose most useful recipes come first.
RANDOM_RECIPES: tuple[Recipe, ...] = (
    partial(gains, 1),
    partial(sizes, 4),
    partial(levels, 2),
    partial(gains, 4),
    partial(sizes, 20),
    partial(gains, 20),
    partial(chance, 1),
    partial(chance, 5),
    partial(levels, 12),
    partial(sizes, 1),
    partial(gains, 80),
    partial(gains, 2),
)
RECIPES: tuple[Recipe, ...] = (
    partial(stretches, 20, True),
    partial(stretches, 8, False),
    clusters,
    partial(loudness, 1),
    partial(tail, 1),
    partial(tail, -1),
    periods,
    partial(loudness, 9),
    partial(stretches, 30, False),
    turns,
    *RANDOM_RECIPES * 2,
)


def long_stretches(duration: float) -> tuple[Recipe, ...]:
    """The recipes for stays of about `duration` rows. Shorter stretches find phases."""
    return tuple(
        partial(stretches, max(round(duration / share), 4), with_lags)
        for with_lags in (True, False)
        for share in (4, 8, 2, 12, 3, 6)
    )


def _about(length: int, most: int, rng: np.random.Generator) -> int:
    return max(min(round(length * rng.uniform(0.7, 1.4)), most), 1)


def _averaged(scores: NDArray, width: int, rng: np.random.Generator) -> NDArray:
    return uniform_filter1d(scores, _about(width, scores.shape[-1] // 4, rng))


def _split(scores: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """Label the rows by their scores' ranks, in `count` groups of random sizes."""
    return _cut(scores, rng.dirichlet([5] * count).cumsum()[:-1])


def _cut(scores: NDArray, shares: NDArray) -> NDArray:
    # A cut must not fall on a row, where rounding would decide.
    cuts = np.quantile(scores, shares, method="lower") + 1e-9
    return np.searchsorted(cuts, scores)


def _k_means(points: NDArray, features: Features, rng: np.random.Generator) -> NDArray:
    """The tightest of a few clusterings, or random labels if the points are too few."""
    sample = points[:: max(len(points) // 1000, 1)]
    count, found = features.n_regimes, []
    # Beside the passes of a hidden state or of many channels, more tries cost little.
    is_wide = features.levels.shape[1] > max(MAX_COMPONENTS, count)
    n_tries = 6 if is_wide or features.neutral.kind.has_hidden_state else 2
    options = {"minit": "++", "missing": "raise", "check_finite": False, "seed": rng}
    for _ in range(n_tries if np.ptp(sample, axis=0).any() else 0):
        with suppress(ClusterError):
            centres, labels = kmeans2(sample, count, 6, **options)
            found.append((np.square(sample - centres[labels]).sum(), centres))
    if not found:
        return rng.integers(count, size=len(points))
    least = min(spread for spread, _ in found)
    centres = next(centres for spread, centres in found if spread <= least * (1 + 1e-9))
    return vq(points, centres, check_finite=False)[0]
