"""The log-likelihood of a stack of models, with exact derivatives."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm.frontier._model.cut_normal import LOG_ROOT_TWO_PI
from skssm.frontier._model.design_matrices import DesignMatrices, Evaluation
from skssm.frontier._model.firms import FirmDensity, FirmTerms, SharedDraw
from skssm.frontier._model.jet import ZERO, Jet
from skssm.frontier._model.kernel import sum_firms
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import LeastSquares, matvec, submatrices
from skssm.frontier._model.quadrature import FirmEffects
from skssm.frontier._model.sample import weighted

# Larger temporaries than this many values come from the system, page by page.
CHUNK_VALUES = 16_000


def density_class(panel: str, shared: bool) -> type[FirmDensity]:
    """`shared` tells whether a persistent panel's firms have one u for their rows."""
    if panel != "persistent":
        return FirmEffects
    return SharedDraw if shared else FirmDensity


class Likelihood:
    """A function of theta, for models with equally many terms.

    Each row of theta comes with its model, as a position in `fits`.
    """

    def __init__(self, fits: LeastSquares, layout: Layout) -> None:
        self.fits, self.layout, sample = fits, layout, layout.sample
        shared = sample.shares_inefficiency or "decay" in layout
        gaps = sample.gaps if sample.is_serial else None
        panel = layout.distribution, layout.panel, sample.firms, gaps
        self.density = partial(density_class(layout.panel, shared), *panel)
        self.cohorts = Cohorts(fits, layout) if layout.is_plain else None

    def __call__(self, theta: NDArray, models: NDArray) -> Evaluation:
        if self.cohorts:
            return self.cohorts(theta, models)
        (n, d), k, sample = theta.shape, self.layout.n_terms, self.layout.sample
        result = Evaluation(np.empty(n), np.zeros((n, d)), np.zeros((n, d, d)))
        for chunk in chunks(0, n, max(1, CHUNK_VALUES // sample.n_rows)):
            firms, design = self.firm_terms(theta[chunk], models[chunk])
            value, _, hessian = part = Evaluation(*(whole[chunk] for whole in result))
            value[:] = weighted(firms.value, sample.firm_weights).sum(axis=1)
            hessian += firms.coupling
            design.add_total(firms.rows, part)
            design.add_total(firms.firms, part, by_firm=True)
        result.gradient[:, :k] *= -1  # a higher frontier means a lower residual
        result.hessian[:, :k, k:] *= -1
        result.hessian[:, k:, :k] *= -1
        return result

    def scores(self, firms: FirmTerms, design: DesignMatrices) -> NDArray:
        """Return each entity's part of the gradient: (models, parameters, entities)."""
        sample, scores = self.layout.sample, design.firm_gradients(firms.rows)
        scores += design.firm_gradients(firms.firms, by_firm=True)
        scores[:, : self.layout.n_terms] *= -1
        scores = weighted(scores, sample.firm_weights)
        is_by_entity = sample.firms is sample.entities
        return scores if is_by_entity else sample.entities.sum(scores)

    def firm_terms(
        self, theta: NDArray, models: NDArray
    ) -> tuple[FirmTerms, DesignMatrices]:
        sample, k = self.layout.sample, self.layout.n_terms
        whole = k == len(sample.terms)  # then a view spares a large copy
        terms = sample.terms[None] if whole else sample.terms[self.fits.subsets[models]]
        residuals = self.fits.residuals[models] - matvec(terms.mT, theta[:, :k])
        design = DesignMatrices(self.layout, terms, self.fits.gram[models])
        m = Jet.variable(residuals, "residual")
        return self.density(m, self.layout.variables(theta)).terms(design), design


class Cohorts:
    """The same function for the plain models, in one compiled pass over the firms.

    Without determinants or time decay, a firm's density depends on its mean residual
    and its number of rows alone. The firms of one size, a cohort, share its
    coefficients, so the derivatives in the errors need only a few sums for each cohort.
    """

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
