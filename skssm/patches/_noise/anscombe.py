"""Anscombe's transform, which gives photon counts a variance of about 1.

The counts may have Gaussian read noise. They are then shifted up by its variance, so
that their variance still equals their mean.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, ndtri, xlogy

# From this mean up, the asymptotic inverse is exact to a thousandth of a count.
_MANY_COUNTS = 30


def anscombe(counts: NDArray) -> NDArray:
    """Stabilize the variance of shifted ``counts``."""
    return 2 * np.sqrt(np.maximum(counts + 3 / 8, 0))


def inverse_anscombe(means: NDArray, read_noise: float) -> NDArray:
    """Return the mean shifted count whose transform has these ``means``.

    This is the exact unbiased inverse of Makitalo and Foi (2013). ``read_noise`` is a
    standard deviation in counts.
    """
    nodes, corrections = _corrections(read_noise)
    means = np.maximum(means, 0)
    counts = means**2 / 4 - 1 / 8 + np.interp(means, nodes, corrections, right=0)
    return np.maximum(counts, 0)


@lru_cache(maxsize=16)
def _corrections(read_noise: float) -> tuple[NDArray, NDArray]:
    """Tabulate the transform's mean, and what the asymptotic inverse misses there."""
    rates = _MANY_COUNTS * np.linspace(0, 1, 100)[:, None] ** 2
    counts = np.arange(3 * _MANY_COUNTS)
    probabilities = np.exp(xlogy(counts, rates) - rates - gammaln(counts + 1))
    normal = ndtri((np.arange(400) + 0.5) / 400)
    read = read_noise * normal / normal.std() + read_noise**2
    means = probabilities @ anscombe(counts[:, None] + read).mean(axis=1)
    return means, rates[:, 0] + read_noise**2 - (means**2 / 4 - 1 / 8)
