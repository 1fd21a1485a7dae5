"""The form that the density of every residual takes, and its derivatives."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.cut_normal import CUT_NORMAL, CutNormal, Inefficiency
from skssm.frontier._model.jet import ZERO, Jet, compose


class DensityStatistics(NamedTuple):
    """The functions of m in which a log density and its derivatives are linear.

    So their sums, or expectations, give those of the derivatives. The ratio and the
    curvature are the first, and minus the second, derivative of the log mass.
    """

    m: NDArray
    m2: NDArray
    ratio: NDArray
    ratio_m: NDArray
    curvature: NDArray
    curvature_m: NDArray
    curvature_m2: NDArray
    log_mass: Any = 0.0
    one: Any = 1.0


class Density(NamedTuple):
    """``log f(m) = constant + linear m + quadratic m^2 + log mass(slope m + offset)``.

    Given m, u is ``|slope| s^2`` times a variable of the `law`, at
    ``z = slope m + offset``. Without a slope there is no last term.
    """

    constant: Jet
    linear: Jet
    quadratic: Jet
    slope: Jet = ZERO
    offset: Jet = ZERO
    law: CutNormal = CUT_NORMAL

    def at(self, residual: Jet) -> Jet:
        """Return log f(m), with derivatives if the residual m has any."""
        m = residual.value
        value = self.constant.value + (self.linear.value + self.quadratic.value * m) * m
        ratio = curvature = np.zeros(1)
        if self.slope is not ZERO:
            z = self.slope.value * m + self.offset.value
            log_mass, ratio, curvature = self.law.log_mass(z)
            value += log_mass
        if not residual.first:
            return Jet(value)
        curvature_m = curvature * m
        statistics = m, m * m, ratio, ratio * m, curvature, curvature_m, curvature_m * m
        return self.differentiate(value, DensityStatistics(*statistics), residual)

    def differentiate(self, value: Any, at: DensityStatistics, residual: Jet) -> Jet:
        """Give this value of log f its derivatives."""
        gradient = [at.one, at.m, at.m2, at.ratio_m, at.ratio, 0.0]
        hessian = {(3, 3): -at.curvature_m2}
        if self.offset.first:
            hessian |= {(3, 4): -at.curvature_m, (4, 4): -at.curvature}
        if residual.first:
            slope, twice = self.slope.value, 2 * self.quadratic.value
            gradient[5] = self.linear.value + twice * at.m + slope * at.ratio
            by_offset = -slope * at.curvature
            hessian |= {(1, 5): at.one, (2, 5): 2 * at.m, (4, 5): by_offset}
            hessian[3, 5] = at.ratio - slope * at.curvature_m
            hessian[5, 5] = twice + slope * by_offset
        return compose((*self[:5], residual), value, gradient, hessian)

    def given(self, m: NDArray, variance: NDArray | float) -> Inefficiency:
        """Return the law of u, given residuals whose noise has this variance."""
        z = self.slope.value * m + self.offset.value
        scale = np.broadcast_to(np.abs(self.slope.value) * variance, z.shape)
        return Inefficiency(z, scale, self.law)

    def table(self, residual: Jet, names: Iterable[str], out: NDArray) -> None:
        """Lay out for the kernels what varies with m, and its derivatives by name.

        `out` has zeros, and the shape (models, rows, 1 + names, 5).
        """
        for j, jet in enumerate((*self[1:5], residual)):
            out[..., 0, j] = jet.value
            for i, name in enumerate(names, 1):
                if name in jet.first:
                    out[..., i, j] = jet.first[name]
