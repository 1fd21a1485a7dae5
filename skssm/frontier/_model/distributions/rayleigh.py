"""The Rayleigh law, whose density is the half-normal's times u. Its mode is sigma_u."""

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.density import ZERO, CutNormal, Density
from skssm.frontier._model.distributions.base import Distribution, Shape, log_hypot
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.truncated_normal import cumulants

_MEAN = np.sqrt(np.pi / 2)


class SizeBiasedCutNormal(CutNormal):
    """The cut normal's density times x.

    Each quantity is the cut normal's times a ratio of that law's means, which stays
    accurate where ``pdf(z) + z cdf(z)`` would cancel.
    """

    def log_mass(self, z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        _, mean, variance = cumulants(z)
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


class Rayleigh(Distribution):
    law = SizeBiasedCutNormal()
    shapes = (Shape(0.0, _MEAN, 2 - np.pi / 2, _MEAN * (np.pi - 3)),)

    def density(self, log_noise: Jet, log_scale: Jet, mu: Jet) -> Density:
        log_total = log_hypot(log_noise, log_scale)
        return Density(
            constant=log_noise - log_total * 2.0,
            linear=ZERO,
            quadratic=log_total.exp(-2, factor=-0.5),
            slope=(log_noise - log_scale + log_total).exp(-1, factor=-1),
            law=self.law,
        )
