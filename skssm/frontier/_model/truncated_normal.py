"""The normal distribution N(z, 1) cut at zero, accurate however far z lies out."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr, ndtri_exp

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)

# Below this, z + pdf(z) / cdf(z) cancels, and a short continued fraction is exact.
_TAIL = -10.0
_TAIL_TERMS = 14


def log_cdf(z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return log cdf(z), its derivative, and minus its second derivative."""
    in_tail = z.min() < _TAIL
    # The density underflows beyond 37, which is slow as well as pointless.
    body = np.clip(z, _TAIL, 30.0)
    cdf = ndtr(body)
    ratio = body * body
    ratio *= -0.5
    ratio -= LOG_ROOT_TWO_PI
    np.exp(ratio, out=ratio)
    ratio /= cdf
    curvature = np.add(body, ratio, out=body)
    curvature *= ratio
    value = np.log(cdf, out=cdf)
    if in_tail:
        tail = z < _TAIL
        far = z[tail]
        mills, mean, variance = _tail_cumulants(far)
        value[tail] = mills - far * far / 2 - LOG_ROOT_TWO_PI
        ratio[tail] = mean - far
        curvature[tail] = 1 - variance
    return value, ratio, curvature


def cumulants(z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return log(cdf(z) / pdf(z)) and its two derivatives: the mean and variance."""
    value, ratio, curvature = log_cdf(np.maximum(z, _TAIL))
    mills, mean = value + z * z / 2 + LOG_ROOT_TWO_PI, z + ratio
    variance = 1 - curvature
    tail = z < _TAIL
    if tail.any():
        mills[tail], mean[tail], variance[tail] = _tail_cumulants(z[tail])
    return mills, mean, variance


def _tail_cumulants(z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    rest = np.zeros_like(z)
    for term in range(_TAIL_TERMS, 1, -1):
        rest = term / (rest - z)
    mean = 1 / (rest - z)
    return -np.log(mean - z), mean, mean * (rest - mean)


def log_laplace(z: NDArray, rate: NDArray) -> NDArray:
    """Return log E[exp(-rate * x)]."""
    shifted = z - rate
    # Equal in exact arithmetic; each form cancels where the other is sound.
    direct = rate * (rate / 2 - z) + log_ndtr(shifted) - log_ndtr(z)
    return np.where(shifted > 0, direct, cumulants(shifted)[0] - cumulants(z)[0])


def upper_quantile(z: NDArray, tail: NDArray | float) -> NDArray:
    """Return the value that x exceeds with probability `tail`."""
    return np.maximum(z - ndtri_exp(np.log(tail) + log_ndtr(z)), 0)
