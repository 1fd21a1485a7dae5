"""Noise that was clipped at the ends of a sensor's or a file format's range."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

# Unclipped noise puts a single pixel at each extreme, or a few if it is rounded.
_MIN_SHARE, _MIN_COUNT = 1e-3, 8


def clipping_limits(
    values: NDArray, sigma: float, gain: float = 0.0, offset: float = 0.0
) -> tuple[float, float]:
    """Return the lowest and highest of ``values``, or infinity if not clipped there.

    Clipping piles pixels up at a limit that others approach closely, as measured by
    the noise there. Padding and small photon counts pile up too, but stand apart. NaN
    is ignored.
    """
    values = values[~np.isnan(values)]

    def lower_limit(values: NDArray, offset: float, sign: int) -> float:
        lowest = values.min(initial=np.inf)
        piled = np.count_nonzero(values == lowest)
        if piled < max(_MIN_SHARE * len(values), _MIN_COUNT):
            return -np.inf
        light = max(sign * (lowest / 2 - offset / 2), 0)
        level = np.hypot(sigma, np.sqrt(2 * gain) * np.sqrt(light))
        near = np.count_nonzero(values <= lowest + level / 3) - piled
        return lowest if near else -np.inf

    return lower_limit(values, offset, 1), -lower_limit(-values, -offset, -1)


def kept_variance(share: NDArray) -> NDArray:
    """Return the variance of unit normal noise with this share clipped on one side."""
    share = np.clip(share, 1e-12, 0.99)
    limit = ndtri(share)
    density = _normal_density(limit)
    mean = share * limit + density
    return share * limit**2 + 1 - share + limit * density - mean**2


def unclip(means: NDArray, low: float, high: float, sigma: NDArray) -> NDArray:
    """Return the values whose clipped noisy versions have these ``means``.

    Denoising estimates E[clip(x + noise)], which lies up to 0.4 sigma inside a limit.
    ``sigma`` holds the noise's level at the lower and at the upper limit.
    """
    distances = np.linspace(0, 5, 101)
    biases = _normal_density(distances) - distances * ndtr(-distances)

    def bias(inside: NDArray, sigma: NDArray) -> NDArray:
        return sigma * np.interp(inside / sigma, distances + biases, biases, right=0)

    # Both limits act on a pixel once sigma is a good part of the range.
    lowered = np.zeros(1)
    for _ in range(1 if np.all(high - low > 6 * sigma) else 4):
        lifted = bias(means + lowered - low, sigma[0])
        lowered = bias(high - means + lifted, sigma[1])
    return np.clip(means - lifted + lowered, low, high)


def _normal_density(x: NDArray) -> NDArray:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
