"""The covariance of stationary noise, between pixels and between channels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# Longest lag kept, by the number of axes: no patch is wider than this plus one.
REACH = {2: 15, 3: 7}
# Weaker correlation between channels is what faint texture alone can produce.
_MIN_CHANNEL_CORRELATION = 0.3
# Variance, relative to a channel's, under which a mix of channels has no noise.
_NO_NOISE = 1e-6


@dataclass(frozen=True)
class Covariance:
    """Independent sources of unit variance, mixed into the channels.

    A channel whose column of ``mixing`` is zero has no noise.
    """

    mixing: NDArray  # (sources, channels)
    autocorrelation: NDArray  # (sources, *lags), with lag 0 in the middle

    @classmethod
    def white(cls, sigma: NDArray, n_axes: int) -> Self:
        """Independent pixels and channels, with these standard deviations."""
        mixing = np.diag(sigma)[sigma > 0]
        return cls(mixing, np.repeat(impulse(n_axes)[None], len(mixing), axis=0))

    @property
    def sigma(self) -> NDArray:
        """The standard deviation in each channel."""
        return np.hypot.reduce(self.mixing, axis=0, initial=0.0)

    @property
    def unmixing(self) -> NDArray:
        """The (channels, sources) matrix that takes pixels to the sources."""
        units = np.where(self.sigma > 0, self.sigma, np.inf)
        return np.linalg.pinv(self.mixing / units) / units[:, None]

    def with_sigma(self, sigma: NDArray) -> "Covariance":
        """Return noise of the same shape and another level; none stays none."""
        mixing = self.mixing / np.where(self.sigma > 0, self.sigma, np.inf) * sigma
        kept = mixing.any(axis=1)
        return Covariance(mixing[kept], self.autocorrelation[kept])


def impulse(n_axes: int = 2) -> NDArray:
    """Return the autocorrelation of white noise."""
    return np.pad(np.ones([1] * n_axes), REACH[n_axes])


def stationary_covariance(lags: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Turn (channels, channels, *lags) autocovariances into a patch's covariance.

    The patch is flattened from (channel, *shape). Longer lags than are given count
    as uncorrelated.
    """
    missing = max(max(shape) - 1 - lags.shape[-1] // 2, 0)
    lags = np.pad(lags, [(0, 0)] * 2 + [(missing, missing)] * len(shape))
    places = np.indices(shape).reshape(len(shape), -1)
    blocks = lags[:, :, *(lags.shape[-1] // 2 + places[..., None] - places[:, None])]
    return blocks.swapaxes(1, 2).reshape(len(lags) * places.shape[1], -1)


def source_mixing(covariance: NDArray, n_independent: float = np.inf) -> NDArray:
    """Return the (sources, channels) mixing that gives the channels this covariance.

    They count as independent unless they clearly are not. Mixes without noise, as when
    grey is stored as RGB, get no source.
    """
    sigma = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sigma, sigma)
    least = _MIN_CHANNEL_CORRELATION + 3 / np.sqrt(n_independent)
    if np.abs(np.triu(correlation, 1)).max() <= least:
        return np.diag(sigma)
    variances, vectors = np.linalg.eigh(correlation)
    noisy = variances > _NO_NOISE
    return np.sqrt(variances[noisy, None]) * vectors.T[noisy] * sigma
