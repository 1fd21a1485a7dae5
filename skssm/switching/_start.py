"""Starting points for EM: cluster stretches of rows, then fit each cluster."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, permutations

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import ClusterError, kmeans2, vq
from scipy.optimize import linear_sum_assignment

from skssm.switching._constraints import Constraints
from skssm.switching._mstep import update_dynamics
from skssm.switching._parameters import Parameters, Sizes, diagonals
from skssm.switching._rows import Rows
from skssm.switching._var import lag_regression, window_moments

# Starts take turns to look for different things: the range of the stretches' lengths,
# and whether lagged values are among their features. Single rows are clustered by level.
_RECIPES = (
    (15, 40, True),
    (15, 40, False),
    (1, 1, True),
    (5, 12, False),
    (8, 20, True),
)
_MOST_COMPONENTS = 6
_MOST_LABELLINGS = 6


def candidate_starts(
    rows: Rows, constraints: Constraints, index: int, rng: np.random.Generator
) -> Iterator[Parameters]:
    """Yield one start, under several labellings if the constraints pin the regimes."""
    sizes = constraints.fixed.sizes
    values = _tamed(rows, rng)
    usable = rows.scored(sizes.n_conditioned)
    labels = np.zeros(len(rows), dtype=np.intp)
    if sizes.n_regimes > 1:
        labels[usable] = _cluster(values, usable, sizes, index, rng)
    labellings = [labels]
    if rows.known is not None:
        labellings = [_follow_known(labels, rows.known, sizes, index)]
    elif constraints.pins_regimes:
        orders = permutations(rng.permutation(sizes.n_regimes))
        labellings = [np.take(o, labels) for o in islice(orders, _MOST_LABELLINGS)]
    for labels in labellings:
        # A little of every row gives even an empty cluster usable parameters.
        weights = (labels[:, None] == np.arange(sizes.n_regimes)) + 1e-3 * (
            labels >= 0
        ).mean()
        yield _fit_clusters(rows, values, weights * usable[:, None], constraints)


def _tamed(rows: Rows, rng: np.random.Generator) -> NDArray:
    """The values with gaps filled, and gross outliers pulled in."""
    sample = rows.values[:: max(len(rows) // 2000, 1)]
    ordered = np.sort(sample, axis=0)
    last = (~np.isnan(sample)).sum(axis=0) - 1
    low, high = np.take_along_axis(
        ordered, np.stack([-(-last // 50), last * 49 // 50]), 0
    )
    reach = np.maximum(high - low, 3)
    values = np.minimum(rows.values, np.nan_to_num(high + reach, nan=np.inf))
    np.maximum(values, np.nan_to_num(low - reach, nan=-np.inf), out=values)
    for channel in values.T if rows.cells.size else ():
        missing = np.isnan(channel)
        gaps, seen = np.flatnonzero(missing), np.flatnonzero(~missing)
        # Noise as large as a typical step keeps a gap from looking like a calm regime.
        noise = rng.standard_normal(len(gaps)) * (np.ptp(channel[seen]) > 0)
        channel[gaps] = np.interp(gaps, seen, channel[seen]) + noise
    return values


def _principal_axes(covariance: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """The leading eigenvectors, each with a positive sum, and their deviations."""
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    signs = np.where(np.sqrt(np.arange(1, len(axes) + 1)) @ axes < 0, -1, 1)
    return axes * signs, np.sqrt(variances.clip(0) + 1e-10 * variances[0] + 1e-12)


def _whitened(values: NDArray, count: int) -> NDArray:
    centred = values - np.full(len(values), 1 / len(values)) @ values
    axes, deviations = _principal_axes(centred.T @ centred / len(values), count)
    return centred @ (axes / deviations)


def _cluster(
    values: NDArray, usable: NDArray, sizes: Sizes, index: int, rng: np.random.Generator
) -> NDArray:
    """Label the usable rows by k-means on the second moments of short stretches."""
    shortest, longest, with_lags = _RECIPES[index % len(_RECIPES)]
    count = _MOST_COMPONENTS
    if sizes.model != "var":
        count = min(count, max(sizes.n_processes, 2) * sizes.state_dim)
    scores = _whitened(values, count)
    current = scores[usable]
    length = min(
        rng.integers(shortest, longest + 1), len(current) // (4 * sizes.n_regimes)
    )
    if length < 2:
        return _k_means(current, sizes.n_regimes, rng)
    features = [current, np.ones((len(current), 1))]
    if sizes.order:
        lags = [
            np.roll(scores, lag + 1, axis=0)[usable]
            for lag in range(min(sizes.order, 4))
        ]
        design = np.hstack(lags)
        coefs = np.linalg.lstsq(design.T @ design, design.T @ current, rcond=1e-9)[0]
        features[0] = _whitened(current - design @ coefs, count)
        features += lags[:1] if with_lags else []
    n_stretches = len(current) // length
    stretches = np.hstack(features)[: n_stretches * length].reshape(
        n_stretches, length, -1
    )
    # Logarithms make the noise of a moment independent of its size.
    variances, axes = np.linalg.eigh(stretches.mT @ stretches / length)
    shrinkage = 0.02 + 0.2 * stretches.shape[2] / length
    logarithms = (axes * np.log(variances + shrinkage)[:, None]) @ axes.mT
    labels = _k_means(logarithms.reshape(n_stretches, -1), sizes.n_regimes, rng)
    return labels[np.minimum(np.arange(len(current)) // length, n_stretches - 1)]


def _k_means(points: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """The tightest of a few clusterings, or random labels if the points are too few."""
    sample = points[:: max(len(points) // 1000, 1)]
    found = []
    for _ in range(3 if np.ptp(sample, axis=0).any() else 0):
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


def neutral_parameters(rows: Rows, sizes: Sizes) -> Parameters:
    """White noise in persistent regimes, with the initial state that a fit keeps."""
    arrays = {name: np.zeros(shape) for name, shape in sizes.shapes().items()}
    arrays["transmat"] += 0.95 * np.eye(sizes.n_regimes) + 0.05 / sizes.n_regimes
    arrays["state_covariances"] += np.eye(sizes.state_dim)
    if sizes.model == "var":
        arrays["initial_means"] += np.nanmean(rows.values, axis=0)
        centred = np.nan_to_num(rows.values - arrays["initial_means"][0], copy=False)
        seen = len(rows) - np.bincount(
            rows.cells % sizes.n_channels, minlength=sizes.n_channels
        )
        centred /= np.sqrt(seen)
        arrays["initial_covariances"] += centred.T @ centred
    return Parameters.from_arrays(sizes.model, arrays)


def _fit_clusters(
    rows: Rows, values: NDArray, weights: NDArray, constraints: Constraints
) -> Parameters:
    sizes = constraints.fixed.sizes
    guess = neutral_parameters(rows, sizes)
    if sizes.model == "var":
        moments = window_moments(values, weights, sizes.order)
    else:
        guess, moments = _fit_channels(rows, values, weights, guess, constraints)
    sums = lag_regression(moments, sizes.order, intercept=sizes.model == "var")
    return constraints.tie(
        update_dynamics(constraints.impose(guess), sums, None, constraints)
    )


def _fit_channels(
    rows: Rows,
    values: NDArray,
    weights: NDArray,
    guess: Parameters,
    constraints: Constraints,
) -> tuple[Parameters, NDArray]:
    """Take each cluster's principal components as its state.

    Returns the observation equation, and the window moments of those states.
    """
    _, n_regimes, order, dim, _ = guess.sizes
    shares = weights / weights.sum(axis=0)
    intercepts = constraints.overlay("intercepts", shares.T @ values)
    scatters = np.empty((n_regimes, *guess.noise_covariance.shape))
    for j, share in enumerate(shares.T):
        centred = (values - intercepts[j]) * np.sqrt(share)[:, None]
        scatters[j] = centred.T @ centred
    occupancy = weights.sum(axis=0) / weights.sum()
    sources = scatters
    if "loadings" in constraints.shared:
        sources = np.tensordot(occupancy, scatters, 1)[None]
    axes = np.array([_principal_axes(scatter, dim)[0] for scatter in sources])
    loadings = _scaled_to_fixed(axes, constraints)
    readers = np.linalg.pinv(loadings)
    rest = np.eye(values.shape[1]) - loadings @ readers
    unexplained = occupancy @ ((rest @ scatters) * rest).sum(axis=2)
    # EM leaves a tiny noise variance only slowly; the unit is a typical step.
    noise = np.diag(
        np.maximum(unexplained, 0.1 * np.minimum(occupancy @ diagonals(scatters), 1))
    )
    weights = weights * (rows.positions >= order)[:, None]
    moments = [
        window_moments((values - intercepts[j]) @ readers[j].T, weights[:, [j]], order)
        for j in range(n_regimes)
    ]
    guess = replace(
        guess, intercepts=intercepts, loadings=loadings, noise_covariance=noise
    )
    return guess, np.concatenate(moments)


def _scaled_to_fixed(axes: NDArray, constraints: Constraints) -> NDArray:
    """Write the fixed loadings into the axes, first scaling each to agree with them."""
    fixed = np.nan_to_num(constraints.fixed.loadings)
    sizes = np.linalg.norm(fixed, axis=1, keepdims=True)
    present = np.linalg.norm(axes * (fixed != 0), axis=1, keepdims=True)
    signs = np.where((axes * fixed).sum(axis=1, keepdims=True) < 0, -1, 1)
    scales = np.where(sizes > 0, signs * sizes / np.maximum(present, 0.05), 1)
    return constraints.overlay("loadings", axes * scales)
