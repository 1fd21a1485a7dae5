"""Each regime's moments, and its response to shocks in time and in frequency."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_discrete_are

from skssm._utils.linalg import diagonals, floored, symmetric
from skssm._utils.memory import check_memory
from skssm._utils.validation import check_real
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import (
    companion,
    is_stationary,
    stationary_moments,
)


def variance_ratio(df: float | NDArray) -> float:
    """The variance of a t law over its squared scale; infinite up to df = 2."""
    return float(1 / (1 - 2 / df)) if df > 2 else np.inf


def with_gaussian_noise(parameters: Parameters, ratio: float = 1.0) -> Parameters:
    """Replace t noise by Gaussian noise with `ratio` times its squared scale."""
    noises = parameters.state_covariances * ratio
    return replace(parameters, state_covariances=noises, df=np.array(np.inf))


def regime_moments(
    parameters: Parameters, max_lag: int, exog: NDArray
) -> dict[str, NDArray]:
    """The fields of `RegimeMoments`, with the inputs held at `exog`."""
    intercepts = parameters.intercepts + parameters.exog_coefs @ exog
    moments = stationary_moments(replace(parameters, intercepts=intercepts), max_lag)
    with np.errstate(invalid="ignore"):
        moments["covariance"] *= variance_ratio(parameters.df)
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
