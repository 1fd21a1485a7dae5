"""The likelihood of the plain models, in one compiled pass over the firms.

Without determinants or time decay, a firm's density depends on its mean residual and
its number of rows alone. The firms of one size, a cohort, share its coefficients, so
that the derivatives in the error parameters need only a few sums for each cohort.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.density import CUT_NORMAL, ZERO, Density
from skssm.frontier._model.design_matrices import Evaluation
from skssm.frontier._model.jet import Jet, compose
from skssm.frontier._model.kernel import sum_firms
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import LeastSquares, matvec, submatrices
from skssm.frontier._model.sample import weighted
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI

# A law without inefficiency has no log cdf, which is zero at this offset.
_NO_CUT = Jet(np.inf)


class _Within(NamedTuple):
    """Summed products of the rows' deviations from their firms' means."""

    squares: NDArray  # (models,), of the least-squares residuals
    cross: NDArray  # (models, terms)
    gram: NDArray  # (models, terms, terms)


@dataclass(frozen=True)
class Cohorts:
    """A function of theta, for models with equally many terms."""

    layout: Layout
    subsets: NDArray
    weights: NDArray  # (firms,)
    # The firms' mean least-squares residuals. `take` picks rows, and copies none.
    residuals: NDArray
    rows: NDArray
    within: _Within | None

    @staticmethod
    def can_serve(layout: Layout) -> bool:
        sample = layout.sample
        plain = sample.panel == "persistent" and not sample.scalings
        return plain and not sample.is_serial and layout.distribution.law is CUT_NORMAL

    @classmethod
    def around(cls, fits: LeastSquares, layout: Layout) -> "Cohorts":
        sample = layout.sample
        firms, residuals, within = sample.firms, fits.residuals, None
        weights = np.ones(sample.n_rows) if sample.weights is None else sample.weights
        if not firms.are_single:
            left = firms.demean(residuals)
            scaled = weighted(left, sample.weights)
            within = _Within(
                np.vecdot(scaled, left),
                np.take_along_axis(scaled @ sample.terms.T, fits.subsets, axis=1),
                submatrices(sample.within_gram, fits.subsets),
            )
            residuals = firms.sum(residuals) / firms.sizes
        return cls(
            layout=layout,
            subsets=np.ascontiguousarray(fits.subsets),
            weights=weights[firms.starts],
            residuals=np.ascontiguousarray(residuals),
            rows=np.arange(len(residuals)),
            within=within,
        )

    def take(self, models: NDArray) -> "Cohorts":
        within = self.within and _Within(*(part[models] for part in self.within))
        return replace(
            self, subsets=self.subsets[models], rows=self.rows[models], within=within
        )

    def __call__(self, theta: NDArray) -> Evaluation:
        k, cohorts = self.subsets.shape[1], self.layout.sample.cohorts
        names = list(self.layout.blocks)
        constant, linear, quadratic, slope, offset, _ = self._density(theta)
        jets = linear, quadratic, slope or ZERO, offset if slope else _NO_CUT
        coefficients = np.zeros((len(theta), len(cohorts.sizes), 1 + len(names), 4))
        for j, jet in enumerate(jets):
            coefficients[..., 0, j] = jet.value
            for name, derivative in jet.first.items():
                coefficients[..., 1 + names.index(name), j] = derivative
        sums, gradient, hessian = sum_firms(
            self.layout.sample.firm_terms,
            self.weights,
            cohorts.starts + cohorts.sizes,
            self.residuals,
            self.rows,
            self.subsets,
            np.ascontiguousarray(theta),
            coefficients,
        )
        m, m2, log_cdf, ratio_m, ratio, curvature_m2, curvature_m, curvature = sums
        total = constant * cohorts.sum(self.weights) + linear * m + quadratic * m2
        if slope:
            second = {(0, 0): -curvature_m2, (0, 1): -curvature_m, (1, 1): -curvature}
            total += compose((slope, offset), log_cdf, (ratio_m, ratio), second)

        for name, derivative in total.first.items():
            gradient[:, k + names.index(name)] = derivative.sum(axis=-1)
        for pair, derivative in total.second.items():
            i, j = (k + names.index(name) for name in pair)
            hessian[:, i, j] = hessian[:, j, i] = derivative.sum(axis=-1)
        result = Evaluation(total.value.sum(axis=-1), gradient, hessian)
        if self.within:
            _add_within(self.within, theta, result)
        return result

    def _density(self, theta: NDArray) -> Density:
        """Return each cohort's density, less the part that `_add_within` supplies."""
        sample, distribution = self.layout.sample, self.layout.distribution
        log_sigma_v, log_scale, mu, *_ = self.layout.variables(theta)
        if not self.within:
            return distribution.density(log_sigma_v, log_scale, mu)
        sizes = sample.firms.sizes[sample.cohorts.starts]
        log_root = np.log(sizes) / 2
        density = distribution.density(log_sigma_v - log_root, log_scale, mu)
        rest = (log_sigma_v + LOG_ROOT_TWO_PI) * (1.0 - sizes) - log_root
        return density._replace(constant=density.constant + rest)


def _add_within(within: _Within, theta: NDArray, result: Evaluation) -> None:
    """Add ``-squares / (2 sigma_v^2)`` for the rows' deviations within firms."""
    value, gradient, hessian = result
    k = within.cross.shape[1]
    precision = np.exp(-2 * theta[:, k])
    cross = within.cross - matvec(within.gram, theta[:, :k])
    squares = within.squares - np.vecdot(theta[:, :k], within.cross + cross)
    squares *= precision
    cross *= precision[:, None]
    value -= squares / 2
    gradient[:, :k] += cross
    gradient[:, k] += squares
    hessian[:, :k, :k] -= within.gram * precision[:, None, None]
    hessian[:, :k, k] -= 2 * cross
    hessian[:, k, :k] -= 2 * cross
    hessian[:, k, k] -= 2 * squares
