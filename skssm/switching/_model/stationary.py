"""Lags and their roots, and the moments of a regime that lasted for ever."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eig
from scipy.linalg.lapack import dgeev

from skssm._utils.linalg import correlations, diagonals, floored, inverse, symmetric
from skssm._utils.memory import check_memory
from skssm.switching._model.kernel.autoregression import lyapunov
from skssm.switching._model.parameters import Parameters

# Beyond this spectral radius the stationary law is too wide to compute with.
WIDEST_RADIUS = 1 - 1e-6
# A diffuse state has this many times the channels' spread. Much more, and the first
# rows' updates would lose the noise in rounding.
_DIFFUSE_RATIO = 1e4
_UNSEEN_SHARE = 1e-3  # of the loadings' size, for a state that no channel shows
# Channels whose correlations have an eigenvalue below this, and whose one-step errors
# nearly so, are linearly dependent up to rounding and to the floor of a fit.
_RANK_TOLERANCE = 1e-4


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
    if not np.isfinite(ar_coefs.sum()):
        raise np.linalg.LinAlgError("the lags are not finite")
    # A fit asks several times a step, and NumPy's eigvals is mostly overhead.
    parts = np.array([dgeev(matrix, 0, 0)[:2] for matrix in companion(ar_coefs)])
    return np.hypot(parts[:, 0], parts[:, 1]).max(axis=1)


def stabilized(ar_coefs: NDArray, bounds: float | NDArray) -> NDArray:
    """Shrink all of a regime's roots alike, until none exceeds its bound."""
    radii = spectral_radius(ar_coefs)
    if (radii <= bounds).all():
        return ar_coefs
    # The margin is there so that rounding leaves them inside.
    ratio = np.where(
        radii > bounds, (1 - 1e-10) * bounds / np.maximum(radii, bounds), 1
    )
    powers = ratio[:, None] ** np.arange(1, ar_coefs.shape[1] + 1)
    return ar_coefs * powers[:, :, None, None]


def root_gradients(ar_coefs: NDArray, bounds: NDArray) -> Iterator[tuple[int, NDArray]]:
    """For each root beyond its regime's bound, the regime and the way it grows."""
    _, order, dim, _ = ar_coefs.shape
    for j in np.flatnonzero(spectral_radius(ar_coefs) > bounds):
        roots, left, right = eig(companion(ar_coefs)[j], left=True)
        for k in np.flatnonzero((np.abs(roots) > bounds[j]) & (roots.imag >= 0)):
            turn = np.conj(roots[k] * np.vdot(left[:, k], right[:, k]))
            gradient = (turn * np.outer(left[:dim, k].conj(), right[:, k])).real
            yield int(j), gradient.reshape(dim, order, dim).transpose(1, 0, 2)


def stationary_covariances(ar_coefs: NDArray, noises: NDArray) -> NDArray:
    """Each regime's stationary covariance of the state; wide where there is none."""
    dim = noises.shape[1]
    transitions = companion(stabilized(ar_coefs, WIDEST_RADIUS))
    return lyapunov(transitions, noises)[:, :dim, :dim]


class FirstState:
    """A hidden state's first `covariances`: stationary, or else diffuse.

    A diffuse state spreads each channel far wider than its entry in `spreads`, and
    its `lag_covariances` are zero.
    """

    def __init__(self, arrays: Mapping[str, NDArray], spreads: NDArray | None) -> None:
        ar_coefs, noises = arrays["ar_coefs"], arrays["state_covariances"]
        self._dim = dim = noises.shape[1]
        self._is_diffuse = (spectral_radius(ar_coefs) > WIDEST_RADIUS)[:, None, None]
        self._transitions = companion(ar_coefs) * ~self._is_diffuse
        self._stacked = lyapunov(self._transitions, noises)
        self.covariances = self._stacked[:, :dim, :dim]
        self.lag_covariances = by_lag(self._stacked[:, :dim])[:, 1:]
        if self._is_diffuse.any():
            assert spreads is not None
            loadings = arrays["loadings"]
            self._weighted = loadings / (_DIFFUSE_RATIO * spreads[:, None])
            precisions = self._padded(loadings.mT @ self._weighted)
            diffuse = inverse(precisions + 1e-200 * np.eye(dim))
            self.covariances = np.where(self._is_diffuse, diffuse, self.covariances)

    def _padded(self, matrices: NDArray) -> NDArray:
        sizes = diagonals(matrices).mean(axis=-1)[..., None, None]
        return matrices + _UNSEEN_SHARE * sizes * np.eye(self._dim)

    def gradient(self, by_own: NDArray, by_lags: NDArray) -> dict[str, NDArray]:
        """Turn derivatives by the two covariances into those by their sources."""
        dim, transitions = self._dim, self._transitions
        stacked = np.zeros(transitions.shape)
        stacked[:, :dim] = np.concatenate([by_own, side_by_side(by_lags)], axis=2)
        stacked = symmetric(stacked) * ~self._is_diffuse
        adjoint = lyapunov(transitions.mT, stacked)[:, :dim]
        partials = {
            "ar_coefs": by_lag(2 * adjoint @ transitions @ self._stacked),
            "state_covariances": adjoint[:, :, :dim],
        }
        if self._is_diffuse.any():
            inner = self.covariances @ (by_own * self._is_diffuse) @ self.covariances
            partials["loadings"] = -2 * self._weighted @ self._padded(inner)
        return partials


def is_stationary(ar_coefs: NDArray) -> NDArray:
    return spectral_radius(ar_coefs) < 1 - 1e-10


def stationary_means(ar_coefs: NDArray, intercepts: NDArray) -> NDArray:
    """The means of autoregressions; NaN for those that are not stationary."""
    stable = is_stationary(ar_coefs)
    means = np.full(intercepts.shape, np.nan)
    levels = np.eye(intercepts.shape[1]) - ar_coefs[stable].sum(axis=1)
    means[stable] = np.linalg.solve(levels, intercepts[stable, :, None])[:, :, 0]
    return means


def _in_null_space(correlation: NDArray, tolerance: float) -> NDArray:
    """Which channels are, all but exactly, combinations of the others."""
    values, vectors = np.linalg.eigh(correlation)
    return (np.square(vectors) * (values < tolerance)[:, None]).sum(axis=2) > tolerance


def stationary_moments(parameters: Parameters, max_lag: int) -> dict[str, NDArray]:
    """The fields of `RegimeMoments`; NaN for a regime that is not stationary.

    A channel that the others determine has no partial correlations either.
    """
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
    is_dependent = _in_null_space(correlation, _RANK_TOLERANCE) & _in_null_space(
        correlations(parameters.one_step_covariances), 10 * _RANK_TOLERANCE
    )
    partial[is_dependent[:, None] | is_dependent[:, :, None]] = np.nan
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
