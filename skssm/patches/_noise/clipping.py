"""Noise that was clipped at the ends of a sensor's or a file format's range."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

# Unclipped noise puts a single pixel at each extreme, or a few if it is rounded.
_LEAST_SHARE, _LEAST_COUNT = 1e-3, 8


def clipping_limits(values: NDArray, sigma: float) -> tuple[float, float]:
    """Return the lowest and highest of ``values``, or infinity if not clipped there.

    Clipping piles pixels up at a limit that others approach closely. Padding and
    small photon counts pile up too, but stand apart. NaN is ignored.
    """
    values = values[~np.isnan(values)]

    def lower_limit(values: NDArray) -> float:
        lowest = values.min(initial=np.inf)
        piled = np.count_nonzero(values == lowest)
        near = np.count_nonzero(values <= lowest + sigma / 3) - piled
        enough = max(_LEAST_SHARE * len(values), _LEAST_COUNT)
        return lowest if piled >= enough and near else -np.inf

    return lower_limit(values), -lower_limit(-values)


def kept_variance(share: NDArray) -> NDArray:
    """Return the variance of unit normal noise with this share clipped on one side."""
    share = np.clip(share, 1e-12, 0.99)
    limit = ndtri(share)
    density = _normal_density(limit)
    mean = share * limit + density
    return share * limit**2 + 1 - share + limit * density - mean**2


def unbias(means: NDArray, low: float, high: float, sigma: float) -> NDArray:
    """Return the values whose clipped noisy versions have these ``means``.

    Denoising estimates E[clip(x + noise)], which lies up to 0.4 sigma inside a limit.
    """
    # What the far limit adds matters once sigma is a good part of the range.
    span = (high - low) / sigma
    if span < 10:
        distances = np.linspace(0, span, 201)
        expected = distances + _excess(distances) - _excess(span - distances)
        return low + sigma * np.interp((means - low) / sigma, expected, distances)
    distances = np.linspace(0, 5, 101)
    biases = _excess(distances)
    lifted = np.interp((means - low) / sigma, distances + biases, biases, right=0)
    lowered = np.interp((high - means) / sigma, distances + biases, biases, right=0)
    return np.clip(means + sigma * (lowered - lifted), low, high)


def _excess(distance: NDArray) -> NDArray:
    """Return E[max(w - distance, 0)] for a unit normal w."""
    return _normal_density(distance) - distance * ndtr(-distance)


def _normal_density(x: NDArray) -> NDArray:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
