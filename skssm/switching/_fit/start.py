"""Starting points for EM, from first guesses of the regimes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, principal_axes
from skssm.switching._fit.clusters import labellings
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.dynamics import update_dynamics
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.var import lag_regression, window_moments


def candidate_starts(
    rows: Rows, constraints: Constraints, index: int, rng: np.random.Generator
) -> Iterator[Parameters]:
    """Yield the variants of one start, of which the most likely should be taken."""
    sizes = constraints.fixed.sizes
    values, neutral = _winsorize_and_fill(rows, rng), neutral_parameters(rows, sizes)
    usable = rows.scored(sizes.n_conditioned)
    for labels in labellings(rows, values, constraints, index, rng):
        # A little of every row gives even an empty cluster usable parameters.
        little = 1e-3 * (labels >= 0).mean()
        weights = (labels[:, None] == np.arange(sizes.n_regimes)) + little
        weights *= usable[:, None]
        if not sizes.kind.has_hidden_state:
            moments = window_moments(values, rows.inputs, weights, sizes.order)
            yield _fit_dynamics(neutral, moments, constraints)
            continue
        for intercepts in _levels(values, weights, constraints):
            guess = replace(neutral, intercepts=intercepts)
            yield _fit_dynamics(
                *_fit_channels(rows, values, weights, guess, constraints), constraints
            )


def _levels(
    values: NDArray, weights: NDArray, constraints: Constraints
) -> Iterator[NDArray]:
    """Yield one level for all, then each cluster's, which a slow state may fake."""
    totals, counts = weights.T @ values, weights.sum(axis=0)
    common = constraints.overlay(
        "intercepts", totals.sum(axis=0, keepdims=True) / counts.sum()
    )
    yield common
    own = constraints.overlay("intercepts", totals / counts[:, None])
    if "intercepts" not in constraints.shared and not np.array_equal(own, common):
        yield own


def _winsorize_and_fill(rows: Rows, rng: np.random.Generator) -> NDArray:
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


def neutral_parameters(rows: Rows, sizes: Sizes) -> Parameters:
    """White noise in persistent regimes, with the initial state that a fit keeps."""
    arrays = {name: np.zeros(shape) for name, shape in sizes.shapes().items()}
    arrays["transmat"] += 0.95 * np.eye(sizes.n_regimes) + 0.05 / sizes.n_regimes
    arrays["state_covariances"] += np.eye(sizes.state_dim)
    if not sizes.kind.has_hidden_state:
        arrays["initial_means"] += np.nanmean(rows.values, axis=0)
        centred = np.nan_to_num(rows.values - arrays["initial_means"][0], copy=False)
        seen = len(rows) - np.bincount(
            rows.cells % sizes.n_channels, minlength=sizes.n_channels
        )
        centred /= np.sqrt(seen)
        arrays["initial_covariances"] += centred.T @ centred
    return Parameters.from_arrays(sizes.kind, arrays)


def _fit_dynamics(
    guess: Parameters, moments: NDArray, constraints: Constraints
) -> Parameters:
    sums = lag_regression(moments, guess.sizes.order, 1)
    if guess.kind.has_hidden_state:
        sums = sums._replace(gram=sums.gram[:, :-1, :-1], cross=sums.cross[:, :, :-1])
    fitted = update_dynamics(constraints.impose(guess), sums, None, constraints)
    return constraints.tie(fitted)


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
    n_regimes, order, dim, _ = guess.ar_coefs.shape
    shares, intercepts = weights / weights.sum(axis=0), guess.intercepts
    scatters = np.empty((n_regimes, *guess.noise_covariance.shape))
    for j, share in enumerate(shares.T):
        centred = (values - intercepts[j]) * np.sqrt(share)[:, None]
        scatters[j] = centred.T @ centred
    occupancy = weights.sum(axis=0) / weights.sum()
    sources = scatters
    if "loadings" in constraints.shared:
        sources = np.tensordot(occupancy, scatters, 1)[None]
    axes = np.array([principal_axes(scatter, dim)[0] for scatter in sources])
    loadings = _scaled_to_fixed(axes, constraints)
    readers = np.linalg.pinv(loadings)
    rest = np.eye(values.shape[1]) - loadings @ readers
    unexplained = occupancy @ ((rest @ scatters) * rest).sum(axis=2)
    # EM leaves a tiny noise variance only slowly; the unit is a typical step.
    noise = np.diag(
        np.maximum(unexplained, 0.1 * np.minimum(occupancy @ diagonals(scatters), 1))
    )
    # Noise is common to the regimes, so an outlier that starts there does not take one.
    excess = np.nan_to_num(rows.values - values, copy=False)
    noise += excess.T @ excess / len(excess)
    weights = weights * (rows.positions >= order)[:, None]
    moments = [
        window_moments(
            (values - intercepts[j]) @ readers[j].T,
            rows.inputs[:, -1:],
            weights[:, [j]],
            order,
        )
        for j in range(n_regimes)
    ]
    guess = replace(guess, loadings=loadings, noise_covariance=noise)
    return guess, np.concatenate(moments)


def _scaled_to_fixed(axes: NDArray, constraints: Constraints) -> NDArray:
    """Write the fixed loadings into the axes, first scaling each to agree with them."""
    fixed = np.nan_to_num(constraints.fixed.loadings)
    sizes = np.linalg.norm(fixed, axis=1, keepdims=True)
    present = np.linalg.norm(axes * (fixed != 0), axis=1, keepdims=True)
    signs = np.where((axes * fixed).sum(axis=1, keepdims=True) < 0, -1, 1)
    scales = np.where(sizes > 0, signs * sizes / np.maximum(present, 0.05), 1)
    return constraints.overlay("loadings", axes * scales)
