"""The form that the density of every residual takes, and its derivatives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model import truncated_normal
from skssm.frontier._model.jet import Jet, compose

ZERO = Jet(0.0)


class CutNormal:
    """The law of x, which is u given the residual and in its own scale.

    Its density is ``pdf(x - z) / mass(z)`` for positive x.
    """

    def log_mass(self, z: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return log mass(z), its derivative, and minus its second derivative."""
        value, ratio, curvature = truncated_normal.log_cdf(z)
        return value, ratio, curvature

    def moments(self, z: NDArray) -> tuple[NDArray, NDArray]:
        """Return the mean and the variance."""
        _, mean, variance = truncated_normal.cumulants(z)
        return mean, variance

    def log_laplace(self, z: NDArray, rate: NDArray) -> NDArray:
        """Return log E[exp(-rate * x)]."""
        return truncated_normal.log_laplace(z, rate)

    def tail(self, z: NDArray, x: NDArray, log_mass: NDArray) -> tuple[NDArray, ...]:
        """Return the probability of exceeding x, and the density there."""
        log_cdf, ratio, _ = truncated_normal.log_cdf(z - x)
        survival = np.exp(log_cdf - log_mass)
        return survival, survival * ratio


CUT_NORMAL = CutNormal()


class DensityStatistics(NamedTuple):
    """The functions of m in which a density's derivatives are linear.

    So their expectations give the expected derivatives. The ratio and the curvature are
    the first, and minus the second, derivative of the log mass.
    """

    m: NDArray
    m2: NDArray
    ratio: NDArray
    ratio_m: NDArray
    curvature: NDArray
    curvature_m: NDArray
    curvature_m2: NDArray


class Density(NamedTuple):
    """``log f(m) = constant + linear m + quadratic m^2 + log mass(slope m + offset)``.

    Given m, u is ``-slope s^2`` times a variable of the `law`, at
    ``z = slope m + offset``. Without a slope there is no last term.
    """

    constant: Jet
    linear: Jet
    quadratic: Jet
    slope: Jet | None = None
    offset: Jet = ZERO
    law: CutNormal = CUT_NORMAL

    def z(self, m: NDArray) -> NDArray:
        assert self.slope is not None
        return self.slope.value * m + self.offset.value

    def at(self, m: NDArray, derivatives: bool = True) -> Jet:
        """Return log f(m), in which m is the variable "residual"."""
        value = self.constant.value + (self.linear.value + self.quadratic.value * m) * m
        ratio = curvature = np.zeros(1)
        if self.slope is not None:
            log_mass, ratio, curvature = self.law.log_mass(self.z(m))
            value += log_mass
        if not derivatives:
            return Jet(value)
        curvature_m = curvature * m
        statistics = DensityStatistics(
            m, m * m, ratio, ratio * m, curvature, curvature_m, curvature_m * m
        )
        return self.derivatives(statistics) + value

    def derivatives(self, at: DensityStatistics) -> Jet:
        """Return the derivatives of log f, as a jet of value zero."""
        constant, linear, quadratic, slope, offset, _ = self
        slope = slope or ZERO
        a = slope.value
        first, second = linear.value + 2 * quadratic.value * at.m, 2 * quadratic.value
        if self.slope is not None:
            first, second = first + a * at.ratio, second - a * a * at.curvature
        gradient = 1.0, at.m, at.m2, at.ratio_m, at.ratio
        hessian = {(3, 3): -at.curvature_m2}
        inputs = [
            Jet(0.0, linear.first),
            Jet(0.0, quadratic.first),
            Jet(0.0, slope.first),
        ]
        mixed = compose(inputs, 0.0, (1.0, 2 * at.m, at.ratio - a * at.curvature_m), {})
        if offset.first:
            hessian |= {(3, 4): -at.curvature_m, (4, 4): -at.curvature}
            mixed += Jet(0.0, offset.first) * (-a * at.curvature)
        jet = compose(
            (constant, linear, quadratic, slope, offset), 0.0, gradient, hessian
        )
        jet.first["residual"], jet.second["residual", "residual"] = first, second
        for name, part in mixed.first.items():
            jet.second[min(name, "residual"), max(name, "residual")] = part
        return jet
