"""The E step of a Gaussian scale mixture, for patches whose noise is white.

A patch is ``y = sqrt(z) u + w`` with ``u ~ N(0, C_k)`` and ``w ~ N(0, I)``. In the
eigenbasis of ``C_k`` the covariance of ``y`` is diagonal at every scale ``z``, so one
projection per component serves all its scales.

Patches are rows. Arrays over components and scales have the patches last, which keeps
every reduction contiguous.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# Rows at a time, so that temporaries stay in the cache.
CHUNK_ROWS = 4096
# A component this improbable changes no digit of an estimate.
_IMPOSSIBLE = 1e-15
# Smaller exponents would give denormal float32 products, which are very slow.
_MIN_EXPONENT = -60.0
# Squared amplitude, in noise variances, up to which float32 resolves the noise.
_FLOAT32_POWER = 1e5


@dataclass(frozen=True)
class Mixture:
    """K components with J scales each, in units of the noise."""

    weights: NDArray  # (K, J), summing to 1 over both axes
    scales: NDArray  # (K, J)
    variances: NDArray  # (K, d), eigenvalues of C_k in falling order
    bases: NDArray  # (K, d, d), eigenvectors of C_k as rows

    @classmethod
    def from_covariances(
        cls, weights: NDArray, scales: NDArray, covariances: NDArray
    ) -> Self:
        """Diagonalise ``covariances`` (K, d, d), dropping their negative parts."""
        values, vectors = np.linalg.eigh(covariances)
        bases = np.ascontiguousarray(vectors.mT[:, ::-1])
        return cls(weights, scales, np.maximum(values[:, ::-1], 0), bases)

    def by_weight(self) -> "Mixture":
        """Return the same mixture with its most probable components first."""
        order = np.argsort(-self.weights.sum(axis=1), kind="stable")
        return Mixture(*(values[order] for values in vars(self).values()))

    @property
    def covariances(self) -> NDArray:
        """The matrices C_k, of shape (K, d, d)."""
        return (self.bases.mT * self.variances[:, None]) @ self.bases

    @property
    def signal(self) -> NDArray:
        """Signal variance of each component, scale and direction: (K, J, d)."""
        return self.scales[:, :, None] * self.variances[:, None]


def resolves_noise_in_float32(patches: NDArray) -> bool:
    """Whether sums of squares of these whitened values can be taken in float32."""
    return bool(max(patches.max(), -patches.min()) < np.sqrt(_FLOAT32_POWER))


def log_joint(mixture: Mixture, patches: NDArray) -> NDArray:
    """Return log p(y, k, j), of shape (K, J, n), in the dtype of ``patches``."""
    dtype, variances = patches.dtype, 1 + mixture.signal
    result = np.empty((*mixture.weights.shape, len(patches)), dtype)
    for k, basis in enumerate(mixture.bases.astype(dtype)):
        squares = (basis @ patches.T) ** 2
        np.dot((-0.5 / variances[k]).astype(dtype), squares, out=result[k])
    log_volumes = np.log(2 * np.pi * variances).sum(axis=2)
    with np.errstate(divide="ignore"):
        result += (np.log(mixture.weights) - log_volumes / 2).astype(dtype)[..., None]
    return result


def e_step(mixture: Mixture, patches: NDArray) -> tuple[NDArray, NDArray]:
    """Return the posterior p(k, j | y), (K, J, n), and log p(y), (n,)."""
    posterior = log_joint(mixture, patches)
    peak = posterior.max(axis=(0, 1))
    posterior -= peak
    np.exp(np.maximum(posterior, _MIN_EXPONENT, out=posterior), out=posterior)
    total = posterior.sum(axis=(0, 1))
    posterior /= total
    return posterior, peak + np.log(total)


def posterior_mean(mixture: Mixture, patches: NDArray, posterior: NDArray) -> NDArray:
    """Return E[x | y], (n, d)."""
    signal = mixture.signal
    gains = (signal / (1 + signal)).astype(patches.dtype)
    estimates = np.zeros_like(patches)
    for k, rank in enumerate(np.count_nonzero(mixture.variances, axis=1)):
        rows = np.flatnonzero(posterior[k].sum(axis=0) > _IMPOSSIBLE)
        basis = mixture.bases[k, :rank].astype(patches.dtype)
        coefficients = patches[rows] @ basis.T
        coefficients *= np.dot(posterior[k][:, rows].T, gains[k, :, :rank])
        estimates[rows] += coefficients @ basis
    return estimates


def count_parameters(scales: NDArray, n_features: int, assume_centered: bool) -> int:
    """Return the number of free parameters of a mixture with these (K, J) scales."""
    n_covariance = len(scales) * n_features * (n_features + 1) // 2
    return n_covariance + scales.size - 1 + (0 if assume_centered else n_features)
