"""The change of coordinates that makes a known noise covariance the identity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Whitening:
    """``rows @ forward`` has white noise, and ``@ backward`` undoes that."""

    forward: NDArray  # (d, d)
    backward: NDArray  # (d, d)
    log_volume: float  # log |det backward|

    @classmethod
    def from_covariance(cls, covariance: NDArray) -> Self:
        """Factor a positive definite (d, d) matrix, whatever its features' units."""
        units = np.sqrt(np.diag(covariance))
        lower = np.linalg.cholesky(covariance / units / units[:, None])
        log_volume = np.log(np.diag(lower) * units).sum()
        return cls((np.linalg.inv(lower) / units).T, lower.T * units, log_volume)


def raise_eigenvalues(covariance: NDArray, floor: float, variances: NDArray) -> NDArray:
    """Lift eigenvalues to ``floor``, on the scale where ``variances`` (d,) are 1."""
    units = np.outer(np.sqrt(variances), np.sqrt(variances))
    values, vectors = np.linalg.eigh(covariance / units)
    lift = vectors * np.sqrt(np.maximum(floor - values, 0))
    return covariance + units * (lift @ lift.T)
