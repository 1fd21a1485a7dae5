"""The form that the density of every residual takes, and its derivatives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.cut_normal import CUT_NORMAL, CutNormal, Inefficiency
from skssm.frontier._model.jet import ZERO, Jet, compose

_NO_CUT = Jet(100.0)  # an offset at which the mass is one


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
        gradient = [1.0, at.m, at.m2, at.ratio_m, at.ratio, 0.0]
        hessian: dict = {(3, 3): -at.curvature_m2}
        if self.offset.first:
            hessian |= {(3, 4): -at.curvature_m, (4, 4): -at.curvature}
        if residual.first:
            slope, twice = self.slope.value, 2 * self.quadratic.value
            gradient[5] = self.linear.value + twice * at.m + slope * at.ratio
            by_offset = -slope * at.curvature
            hessian |= {(1, 5): 1.0, (2, 5): 2 * at.m, (4, 5): by_offset}
            hessian[3, 5] = at.ratio - slope * at.curvature_m
            hessian[5, 5] = twice + slope * by_offset
        return compose((*self[:5], residual), value, gradient, hessian)

    def given(self, m: NDArray, log_noise: Jet) -> Inefficiency:
        """Return the law of u, given residuals and the log s of their noise."""
        z = self.slope.value * m + self.offset.value
        scale = np.abs(self.slope.value) * np.exp(2 * log_noise.value)
        return Inefficiency(z, np.broadcast_to(scale, z.shape), self.law)

    def table(self, residual: Jet, keys: Sequence, out: NDArray) -> None:
        """Lay out the coefficients and the residual for the kernels.

        `out` has zeros, and the shape (models, rows, 1 + keys, 6). The values are
        followed by the derivatives in each key: a variable, or a sorted pair of them.
        """
        offset = _NO_CUT if self.slope is ZERO else self.offset
        for j, jet in enumerate((*self[:4], offset, residual)):
            out[..., 0, j], derivatives = jet.value, jet.first | jet.second
            for i, key in enumerate(keys, 1):
                if key in derivatives:
                    out[..., i, j] = derivatives[key]
