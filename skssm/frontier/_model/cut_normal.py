"""The laws of u given the residual, accurate however far that lies out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri_exp

from skssm.frontier._model.kernel import cumulants, log_cdf

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class CutNormal:
    """N(z, 1) cut at zero: the density is ``pdf(x - z) / mass(z)`` for positive x."""

    def log_mass(self, z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return log mass(z), its derivative, and minus its second derivative."""
        return log_cdf(z)

    def moments(self, z: NDArray) -> tuple[NDArray, NDArray]:
        """Return the mean and the variance."""
        return cumulants(z)[1:]

    def log_laplace(self, z: NDArray, rate: NDArray) -> NDArray:
        """Return log E[exp(-rate * x)]."""
        shifted = z - rate
        # Equal in exact arithmetic; each form cancels where the other is sound.
        direct = rate * (rate / 2 - z) + log_cdf(shifted)[0] - log_cdf(z)[0]
        return np.where(shifted > 0, direct, cumulants(shifted)[0] - cumulants(z)[0])

    def tail(self, z: NDArray, x: NDArray, log_mass: NDArray) -> tuple[NDArray, ...]:
        """Return the probability of exceeding x, and the density there."""
        log_rest, ratio, _ = log_cdf(z - x)
        survival = np.exp(log_rest - log_mass)
        return survival, survival * ratio


class SizeBiasedCutNormal(CutNormal):
    """The cut normal's density times x.

    Each quantity is the cut normal's times a ratio of that law's means, which stays
    accurate where ``pdf(z) + z cdf(z)`` would cancel.
    """

    def log_mass(self, z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        mean, variance = super().moments(z)
        return super().log_mass(z)[0] + np.log(mean), 1 / mean, variance / mean**2

    def moments(self, z: NDArray) -> tuple[NDArray, NDArray]:
        mean, variance = super().moments(z)
        biased = mean + variance / mean
        return biased, np.maximum(2 - biased / mean, 0)

    def log_laplace(self, z: NDArray, rate: NDArray) -> NDArray:
        ratio = cumulants(z - rate)[1] / cumulants(z)[1]
        return super().log_laplace(z, rate) + np.log(ratio)

    def tail(self, z: NDArray, x: NDArray, log_mass: NDArray) -> tuple[NDArray, ...]:
        survival, density = super().tail(z, x, log_mass)
        return survival * (x + cumulants(z - x)[1]), density * x


CUT_NORMAL = CutNormal()


class Inefficiency(NamedTuple):
    """`scale` times a variable of the `law` at `z`: (nodes, models, rows) each."""

    z: NDArray
    scale: NDArray
    law: CutNormal


def upper_quantile(z: NDArray, tail: NDArray | float) -> NDArray:
    """Return the value that a cut normal exceeds with probability `tail`."""
    return np.maximum(z - ndtri_exp(np.log(tail) + log_ndtr(z)), 0)
