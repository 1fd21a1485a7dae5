"""Lags and their roots, and the moments of a regime that lasted for ever."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eig
from scipy.linalg.lapack import dgeev

from skssm._utils.linalg import diagonals, inverse, symmetric
from skssm.switching._model.kernel.autoregression import lyapunov

# Beyond this spectral radius the stationary law is too wide to compute with.
WIDEST_RADIUS = 1 - 1e-6
# A diffuse state has this many times the channels' spread. Much more, and the first
# rows' updates would lose the noise in rounding.
_DIFFUSE_RATIO = 1e4
_UNSEEN_SHARE = 1e-3  # of the loadings' size, for a state that no channel shows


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
    if ar_coefs.size == len(ar_coefs):
        return np.abs(ar_coefs.ravel())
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
