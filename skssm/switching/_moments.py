"""What the channels would look like if one regime lasted for ever."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import correlations, diagonals, floored, inverse, symmetric
from skssm._utils.memory import check_memory
from skssm.switching._parameters import Parameters, companion, lyapunov, spectral_radius


def is_stationary(ar_coefs: NDArray) -> NDArray:
    return spectral_radius(ar_coefs) < 1 - 1e-10


def stationary_means(ar_coefs: NDArray, intercepts: NDArray) -> NDArray:
    """The means of autoregressions; NaN for those that are not stationary."""
    stable = is_stationary(ar_coefs)
    means = np.full(intercepts.shape, np.nan)
    levels = np.eye(intercepts.shape[1]) - ar_coefs[stable].sum(axis=1)
    means[stable] = np.linalg.solve(levels, intercepts[stable, :, None])[:, :, 0]
    return means


def regime_means(parameters: Parameters) -> NDArray:
    if parameters.model == "var":
        return stationary_means(parameters.ar_coefs, parameters.intercepts)
    return parameters.intercepts.copy()


def expected_durations(transmat: NDArray) -> NDArray:
    """The mean length of a stay in each regime; infinite if it is never left."""
    with np.errstate(divide="ignore"):
        return 1 / (transmat * (1 - np.eye(len(transmat)))).sum(axis=1)


def stationary_moments(parameters: Parameters, max_lag: int) -> dict[str, NDArray]:
    """The fields of `RegimeMoments`; NaN for a regime that is not stationary."""
    size = 24.0 * max_lag * parameters.intercepts.size
    check_memory(size, f"The autocorrelation at {max_lag:,} lags", "Lower max_lag.")
    stable, loadings = is_stationary(parameters.ar_coefs), parameters.loadings
    dim = loadings.shape[2]
    transitions = companion(parameters.ar_coefs) * stable[:, None, None]
    lagged = lyapunov(transitions, parameters.state_covariances)[:, :, :dim]
    covariance = symmetric(loadings @ lagged[:, :dim] @ loadings.mT)
    covariance += parameters.noise_covariance
    autocovariances = [diagonals(covariance)]
    for _ in range(max_lag):
        lagged = transitions @ lagged
        autocovariances.append(((loadings @ lagged[:, :dim]) * loadings).sum(axis=2))
    correlation = correlations(covariance)
    partial = -correlations(inverse(floored(correlation, 0.0)))
    on_diagonal = np.eye(loadings.shape[1], dtype=bool)
    moments = {
        "mean": regime_means(parameters),
        "covariance": covariance,
        "correlation": np.where(on_diagonal, 1, correlation.clip(-1, 1)),
        "partial_correlation": np.where(on_diagonal, 1, partial.clip(-1, 1)),
        "autocorrelation": np.stack(autocovariances / autocovariances[0], axis=1),
    }
    for array in moments.values():
        array[~stable] = np.nan
    return moments
