"""Stationary Gaussian noise of an image, and what it means for a patch."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft

# Longest lag kept: no patch is wider than this plus one.
REACH = 15
# Weaker correlation between channels is what faint texture alone can produce.
_LEAST_CHANNEL_CORRELATION = 0.3
# Variance, relative to a channel's, under which a mix of channels has no noise.
_NO_NOISE = 1e-6


@dataclass(frozen=True)
class Noise:
    """Independent sources of unit variance, mixed into the channels.

    A channel whose column of ``mixing`` is zero has no noise.
    """

    mixing: NDArray  # (sources, channels), in the image's units
    autocorrelation: NDArray  # (sources, 2 REACH + 1, 2 REACH + 1), lag 0 in the middle

    @classmethod
    def white(cls, sigma: NDArray) -> Self:
        """Independent pixels and channels, with these standard deviations."""
        mixing = np.diag(sigma)[sigma > 0]
        return cls(mixing, np.tile(impulse(), (len(mixing), 1, 1)))

    @classmethod
    def from_sample(cls, sample: NDArray) -> Self:
        """Measure a finite image of noise alone, (rows, columns, channels)."""
        sample = sample - np.median(sample, axis=(0, 1))  # exact for blank channels
        peaks = np.abs(sample).max(axis=(0, 1))
        sample = sample[..., peaks > 0] / peaks[peaks > 0]
        sample -= sample.mean(axis=(0, 1))
        spreads = sample.std(axis=(0, 1))
        pixels = (sample / spreads).reshape(np.prod(sample.shape[:2]), -1)
        directions = channel_directions(pixels, len(pixels))
        sources = pixels @ directions.T
        units = np.diag(peaks)[peaks > 0] * spreads[:, None]
        lags = [_autocorrelation(s.reshape(sample.shape[:2])) for s in sources.T]
        return cls(sources.std(axis=0)[:, None] * directions @ units, np.array(lags))

    @property
    def sigma(self) -> NDArray:
        """The standard deviation in each channel."""
        return np.hypot.reduce(self.mixing, axis=0, initial=0.0)

    @property
    def white_share(self) -> float:
        """The power at the highest frequencies, relative to that of white noise."""
        taps = np.pad([1, -4, 6, -4, 1], REACH - 2) / 6  # squared second differences
        return float(np.mean(self.autocorrelation @ taps @ taps))

    @property
    def unmixing(self) -> NDArray:
        """The (channels, sources) matrix that takes pixels to the sources."""
        units = np.where(self.sigma > 0, self.sigma, np.inf)
        return np.linalg.pinv(self.mixing / units) / units[:, None]

    def with_sigma(self, sigma: NDArray) -> "Noise":
        """Return noise of the same shape and another level; none stays none."""
        mixing = self.mixing / np.where(self.sigma > 0, self.sigma, np.inf) * sigma
        kept = mixing.any(axis=1)
        return Noise(mixing[kept], self.autocorrelation[kept])


def impulse() -> NDArray:
    """Return the autocorrelation of white noise."""
    return np.pad([[1.0]], REACH)


def channel_directions(values: NDArray, n_independent: float) -> NDArray:
    """Return orthonormal rows along which the noise in ``values`` is uncorrelated.

    ``values`` (n, channels) hold noise of about unit variance. Directions without
    noise, as when grey is stored as RGB, are left out.
    """
    covariance = values.T @ values / len(values)
    spreads, identity = np.sqrt(np.diag(covariance)), np.eye(len(covariance))
    least = _LEAST_CHANNEL_CORRELATION + 3 / np.sqrt(n_independent)
    between = np.abs(covariance * (1 - identity))
    if np.all(between <= least * np.outer(spreads, spreads)):
        return identity
    variances, vectors = np.linalg.eigh(covariance)
    return vectors.T[variances > _NO_NOISE]


def stationary_covariance(lags: NDArray, shape: tuple[int, int]) -> NDArray:
    """Turn (c, c, lag, lag) autocovariances into the covariance of a patch.

    The patch is flattened from (channel, row, column).
    """
    rows, columns = np.indices(shape).reshape(2, -1)
    blocks = lags[..., REACH + rows[:, None] - rows, REACH + columns[:, None] - columns]
    return blocks.swapaxes(1, 2).reshape(len(lags) * len(rows), -1)


def _autocorrelation(source: NDArray) -> NDArray:
    """Return the estimate that divides every lag by n, which is semidefinite."""
    padded = [fft.next_fast_len(side + 2 * REACH, real=True) for side in source.shape]
    circular = fft.irfft2(np.abs(fft.rfft2(source, padded)) ** 2, padded)
    lags = np.arange(-REACH, REACH + 1)
    return circular[np.ix_(lags, lags)] / circular[0, 0]
