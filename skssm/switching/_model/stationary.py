"""Lags and their roots, and the moments of a regime that lasted for ever."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import correlations, diagonals, floored, inverse, symmetric
from skssm._utils.memory import check_memory
from skssm.switching._model.kernel.loops import solve_lyapunov
from skssm.switching._model.parameters import Parameters

# Dynamics with no stationary law start from that of this spectral radius.
WIDEST_RADIUS = 1 - 1e-6


def side_by_side(ar_coefs: NDArray) -> NDArray:
    """Turn lags of shape (M, p, r, r) into [A_1 ... A_p], of shape (M, r, p r)."""
    n_regimes, order, dim, _ = ar_coefs.shape
    return ar_coefs.transpose(0, 2, 1, 3).reshape(n_regimes, dim, order * dim)


def by_lag(coefs: NDArray) -> NDArray:
    """The inverse of `side_by_side`."""
    n_regimes, dim, width = coefs.shape
    return coefs.reshape(n_regimes, dim, width // dim, dim).transpose(0, 2, 1, 3)


def companion(ar_coefs: NDArray) -> NDArray:
    """The matrices that step the stacked lags; zero for a model without lags."""
    n_regimes, order, dim, _ = ar_coefs.shape
    width = max(order, 1) * dim
    matrices = np.empty((n_regimes, width, width))
    matrices[:] = np.eye(width, k=-dim)
    matrices[:, :dim, : order * dim] = side_by_side(ar_coefs)
    return matrices


def spectral_radius(ar_coefs: NDArray) -> NDArray:
    """Each regime's largest root. The regime is stationary if it is below 1."""
    return np.abs(np.linalg.eigvals(companion(ar_coefs))).max(axis=1)


def stabilized(ar_coefs: NDArray, bound: float) -> NDArray:
    """Shrink all of a regime's roots alike, until none exceeds `bound`."""
    bound *= 1 - 1e-10  # so that rounding leaves them inside
    radii = spectral_radius(ar_coefs)
    if radii.max() <= bound:
        return ar_coefs
    ratio = bound / np.maximum(radii, bound)
    powers = ratio[:, None] ** np.arange(1, ar_coefs.shape[1] + 1)
    return ar_coefs * powers[:, :, None, None]


def lyapunov(transitions: NDArray, noises: NDArray) -> NDArray:
    """Solve V = F V F' + W for stable F, where W is `noises` padded with zeros."""
    dim = noises.shape[1]
    sums = np.zeros(transitions.shape)
    sums[:, :dim, :dim] = noises
    solve_lyapunov(transitions.copy(), sums)
    return symmetric(sums)


def stationary_covariances(ar_coefs: NDArray, noises: NDArray) -> NDArray:
    """Each regime's stationary covariance of the state; wide where there is none."""
    dim = noises.shape[1]
    transitions = companion(stabilized(ar_coefs, WIDEST_RADIUS))
    return lyapunov(transitions, noises)[:, :dim, :dim]


def is_stationary(ar_coefs: NDArray) -> NDArray:
    return spectral_radius(ar_coefs) < 1 - 1e-10


def stationary_means(ar_coefs: NDArray, intercepts: NDArray) -> NDArray:
    """The means of autoregressions; NaN for those that are not stationary."""
    stable = is_stationary(ar_coefs)
    means = np.full(intercepts.shape, np.nan)
    levels = np.eye(intercepts.shape[1]) - ar_coefs[stable].sum(axis=1)
    means[stable] = np.linalg.solve(levels, intercepts[stable, :, None])[:, :, 0]
    return means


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
        "mean": parameters.kind.regime_means(parameters),
        "covariance": covariance,
        "correlation": np.where(on_diagonal, 1, correlation.clip(-1, 1)),
        "partial_correlation": np.where(on_diagonal, 1, partial.clip(-1, 1)),
        "autocorrelation": np.stack(autocovariances / autocovariances[0], axis=1),
    }
    for array in moments.values():
        array[~stable] = np.nan
    return moments
