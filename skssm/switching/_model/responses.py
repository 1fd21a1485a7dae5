"""Each regime's moments, and its response to shocks in time and in frequency."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_discrete_are

from skssm._utils.linalg import correlations, diagonals, floored, inverse, symmetric
from skssm._utils.memory import check_memory
from skssm._utils.validation import check_real
from skssm.switching._model.kernel.autoregression import lyapunov
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import companion, is_stationary

# Channels whose correlations have an eigenvalue below this, and whose one-step errors
# nearly so, are linearly dependent up to rounding and to the floor of a fit.
_RANK_TOLERANCE = 1e-4


def variance_ratio(df: float | NDArray) -> float:
    """The variance of a t law over its squared scale; infinite up to df = 2."""
    return float(1 / (1 - 2 / df)) if df > 2 else np.inf


def _in_null_space(correlation: NDArray, tolerance: float) -> NDArray:
    """Which channels are, all but exactly, combinations of the others."""
    values, vectors = np.linalg.eigh(correlation)
    return (np.square(vectors) * (values < tolerance)[:, None]).sum(axis=2) > tolerance


def regime_moments(
    parameters: Parameters, max_lag: int, exog: NDArray
) -> dict[str, NDArray]:
    """The fields of `RegimeMoments`, with the inputs held at `exog`.

    They are NaN for a regime that is not stationary. A channel that the others
    determine has no partial correlations either.
    """
    size = 24.0 * max_lag * parameters.intercepts.size
    check_memory(size, f"The autocorrelation at {max_lag:,} lags", "Lower max_lag.")
    stable, loadings = is_stationary(parameters.ar_coefs), parameters.loadings
    dim = loadings.shape[2]
    transitions = companion(parameters.ar_coefs) * stable[:, None, None]
    lagged = lyapunov(transitions, parameters.state_covariances)[:, :, :dim]
    covariance = symmetric(loadings @ lagged[:, :dim] @ loadings.mT)
    covariance += parameters.noise_covariance
    autocovariances = [diagonals(covariance).copy()]
    for _ in range(max_lag):
        lagged = transitions @ lagged
        autocovariances.append(((loadings @ lagged[:, :dim]) * loadings).sum(axis=2))
    correlation = correlations(covariance)
    partial = -correlations(inverse(floored(correlation, 0.0)))
    is_dependent = _in_null_space(correlation, _RANK_TOLERANCE) & _in_null_space(
        correlations(parameters.one_step_covariances), 10 * _RANK_TOLERANCE
    )
    partial[is_dependent[:, None] | is_dependent[:, :, None]] = np.nan
    on_diagonal = np.eye(loadings.shape[1], dtype=bool)
    held = replace(parameters, intercepts=parameters.input_coefs @ np.append(exog, 1))
    with np.errstate(invalid="ignore"):
        covariance *= variance_ratio(parameters.df)
    moments = {
        "mean": parameters.kind.regime_means(held),
        "covariance": covariance,
        "correlation": np.where(on_diagonal, 1, correlation.clip(-1, 1)),
        "partial_correlation": np.where(on_diagonal, 1, partial.clip(-1, 1)),
        "autocorrelation": np.stack(autocovariances / autocovariances[0], axis=1),
    }
    for array in moments.values():
        array[~stable] = np.nan
    return moments


def impulse_responses(parameters: Parameters, steps: int) -> dict[str, NDArray]:
    """The responses (M, steps + 1, N, N) to unit and to orthogonalized surprises.

    A surprise is the error of predicting a row from the regime's endless past. Unlike
    the shocks of a hidden state, it does not depend on that state's basis.
    """
    sizes, loadings = parameters.sizes, parameters.loadings
    size = 24.0 * (steps + 1) * sizes.n_regimes * sizes.n_channels**2
    check_memory(size, f"The response over {steps:,} steps", "Lower steps.")
    transitions = companion(parameters.ar_coefs)
    if sizes.kind.has_hidden_state:
        pairs = [_steady_filter(parameters, j) for j in range(sizes.n_regimes)]
        effects, surprises = map(np.array, zip(*pairs, strict=True))
    else:
        effects = np.eye(transitions.shape[1], sizes.n_channels)[None]
        ratio = variance_ratio(parameters.df)
        surprises = parameters.state_covariances * (ratio if ratio < np.inf else 1)
    responses = np.empty((sizes.n_regimes, steps + 1, *surprises.shape[1:]))
    responses[:, 0] = np.eye(sizes.n_channels)
    with np.errstate(all="ignore"):  # an explosive regime may overflow
        for step in range(1, steps + 1):
            effects = transitions @ effects
            responses[:, step] = loadings @ effects[:, : sizes.state_dim]
        orthogonalized = responses @ np.linalg.cholesky(surprises)[:, None]
    return {"responses": responses, "orthogonalized": orthogonalized}


def _steady_filter(parameters: Parameters, regime: int) -> tuple[NDArray, NDArray]:
    """The gain of one regime's Kalman filter, and its errors' covariance, at rest."""
    transition = companion(parameters.ar_coefs)[regime]
    loadings, shocks = parameters.loadings[regime], parameters.state_covariances[regime]
    dim, width = len(shocks), len(transition)
    # Unit-free channels keep the Riccati equation well scaled.
    noise = parameters.noise_covariance
    scale = np.sqrt(diagonals(loadings @ shocks @ loadings.T + noise))
    design = np.pad(loadings / scale[:, None], ((0, 0), (0, width - dim)))
    noise = floored(noise / np.outer(scale, scale), 1e-12)
    doubt = solve_discrete_are(
        transition.T, design.T, np.pad(shocks, (0, width - dim)), noise
    )
    errors = symmetric(design @ doubt @ design.T + noise)
    gain = np.linalg.solve(errors, design @ doubt).T
    return gain / scale, errors * np.outer(scale, scale)


def read_frequencies(
    frequencies: ArrayLike | None, sampling_rate: float
) -> tuple[NDArray, float]:
    rate = check_real(sampling_rate, "sampling_rate", 0, closed="neither")
    if frequencies is None:
        return np.linspace(0, rate / 2, 129), rate
    grid = np.array(frequencies, dtype=float, ndmin=1)
    is_inside = (grid >= 0) & (grid <= rate / 2 * (1 + 1e-9))
    if grid.ndim != 1 or not grid.size or not is_inside.all():
        raise ValueError(
            f"frequencies must be a list of numbers from 0 to {rate / 2:g}, which is "
            f"half of sampling_rate={rate:g}. Give the sampling rate in their units."
        )
    return grid, rate


def spectra(
    parameters: Parameters, frequencies: NDArray, sampling_rate: float
) -> dict[str, NDArray]:
    """One-sided power densities and squared coherences; NaN if not stationary."""
    sizes, stable = parameters.sizes, is_stationary(parameters.ar_coefs)
    size = 64.0 * len(frequencies) * sizes.n_regimes * sizes.n_channels**2
    what = f"The spectrum at {len(frequencies):,} frequencies"
    check_memory(size, what, "Ask for fewer frequencies.")
    turns = np.outer(frequencies / sampling_rate, np.arange(1, sizes.order + 1))
    lags = parameters.ar_coefs * stable[:, None, None, None]
    filters = np.einsum("fl,jlab->jfab", np.exp(-2j * np.pi * turns), lags)
    gains = parameters.loadings[:, None] @ np.linalg.inv(
        np.eye(sizes.state_dim) - filters
    )
    cross = gains @ parameters.state_covariances[:, None] @ gains.conj().mT
    cross += parameters.noise_covariance
    power = diagonals(cross).real
    roots = np.sqrt(power)
    coherence = np.abs(cross / roots[..., None] / roots[..., None, :]).clip(max=1) ** 2
    power = power * (2 * variance_ratio(parameters.df) / sampling_rate)
    power[~stable], coherence[~stable] = np.nan, np.nan
    return {"power": power, "coherence": coherence}
