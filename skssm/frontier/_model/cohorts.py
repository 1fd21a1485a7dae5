"""The likelihood of the plain models, in one compiled pass over the firms.

Without determinants or time decay, a firm's density depends on its mean residual and
its number of rows alone. The firms of one size, a cohort, share its coefficients, so
that the derivatives in the error parameters need only a few sums for each cohort.
"""

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.cut_normal import LOG_ROOT_TWO_PI
from skssm.frontier._model.design_matrices import Evaluation
from skssm.frontier._model.jet import ZERO
from skssm.frontier._model.kernel import sum_firms
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import LeastSquares, matvec, submatrices
from skssm.frontier._model.sample import weighted


class Cohorts:
    """A function of theta, like `Likelihood`."""

    def __init__(self, fits: LeastSquares, layout: Layout) -> None:
        sample, firms = layout.sample, layout.sample.firms
        self.layout, self.subsets = layout, np.ascontiguousarray(fits.subsets)
        self.weights = weighted(np.ones(len(firms.sizes)), sample.firm_weights)
        self.residuals = np.ascontiguousarray(firms.mean(fits.residuals))
        # The firms are sorted by size.
        self.ends = 1 + np.flatnonzero(np.diff(firms.sizes, append=0))
        self.sizes = firms.sizes[self.ends - 1]
        names = list(layout.blocks)
        pairs = [(a, b) for i, a in enumerate(names) for b in names[: i + 1]]
        self.keys = names + [tuple(sorted(pair)) for pair in pairs]
        if not firms.are_single:  # the summed products of deviations within firms
            within = firms.demean(fits.residuals)
            scaled = weighted(within, sample.weights)
            self.squares = np.vecdot(scaled, within)
            self.cross = np.take_along_axis(scaled @ sample.terms.T, fits.subsets, 1)
            self.gram = submatrices(sample.within_gram, fits.subsets)

    def __call__(self, theta: NDArray, models: NDArray) -> Evaluation:
        layout, is_panel = self.layout, not self.layout.sample.firms.are_single
        log_sigma_v, log_scale, mu, *_ = layout.variables(theta)
        if is_panel:
            log_root = np.log(self.sizes) / 2
            density = layout.distribution.density(log_sigma_v - log_root, log_scale, mu)
            rest = (log_sigma_v + LOG_ROOT_TWO_PI) * (1.0 - self.sizes) - log_root
            density = density._replace(constant=density.constant + rest)
        else:
            density = layout.distribution.density(log_sigma_v, log_scale, mu)
        table = np.zeros((len(theta), len(self.ends), 1 + len(self.keys), 6))
        density.table(ZERO, self.keys, table)
        firms = layout.sample.firm_terms, self.weights, self.ends, self.residuals
        stack = models, self.subsets[models], np.ascontiguousarray(theta), table
        result = Evaluation(*sum_firms(*firms, *stack))
        if is_panel:
            self._add_within(theta, models, *result)
        return result

    def _add_within(self, theta: NDArray, models: NDArray, *result: NDArray) -> None:
        """Add ``-squares / (2 sigma_v^2)`` for the rows' deviations within firms."""
        (value, gradient, hessian), k = result, self.layout.n_terms
        precision, gram = np.exp(-2 * theta[:, k]), self.gram[models]
        cross = self.cross[models] - matvec(gram, theta[:, :k])
        drop = np.vecdot(theta[:, :k], self.cross[models] + cross)
        squares = (self.squares[models] - drop) * precision
        cross *= precision[:, None]
        value -= squares / 2
        gradient[:, :k] += cross
        gradient[:, k] += squares
        hessian[:, :k, :k] -= gram * precision[:, None, None]
        hessian[:, :k, k] -= 2 * cross
        hessian[:, k, :k] -= 2 * cross
        hessian[:, k, k] -= 2 * squares
