"""The normal distribution N(z, 1) cut at zero, accurate however far z lies out."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri_exp

from skssm.frontier._model.kernel import fill_cumulants, fill_log_cdf

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def log_cdf(z: NDArray) -> NDArray:
    """Return log cdf(z), its derivative, and minus its second derivative, stacked."""
    return _filled(fill_log_cdf, z)


def cumulants(z: NDArray) -> NDArray:
    """Return log(cdf(z) / pdf(z)) and its two derivatives: the mean and variance."""
    return _filled(fill_cumulants, z)


def _filled(fill: Callable[[NDArray, NDArray], None], z: NDArray) -> NDArray:
    out = np.empty((3, np.size(z)))
    fill(np.ravel(z), out)
    return out.reshape(3, *np.shape(z))


def log_laplace(z: NDArray, rate: NDArray) -> NDArray:
    """Return log E[exp(-rate * x)]."""
    shifted = z - rate
    # Equal in exact arithmetic; each form cancels where the other is sound.
    direct = rate * (rate / 2 - z) + log_ndtr(shifted) - log_ndtr(z)
    return np.where(shifted > 0, direct, cumulants(shifted)[0] - cumulants(z)[0])


def upper_quantile(z: NDArray, tail: NDArray | float) -> NDArray:
    """Return the value that x exceeds with probability `tail`."""
    return np.maximum(z - ndtri_exp(np.log(tail) + log_ndtr(z)), 0)
