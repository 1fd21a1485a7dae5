"""The log-likelihood of a stack of models, with exact derivatives."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm.frontier._model.cohorts import Cohorts
from skssm.frontier._model.design_matrices import DesignMatrices, Evaluation
from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.firms import FirmDensity, FirmTerms, OwnDraws, SharedDraw
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import LeastSquares, matvec, submatrices
from skssm.frontier._model.quadrature import FirmEffects
from skssm.frontier._model.sample import Runs, Sample, weighted

# Larger temporaries than this many values come from the system, page by page.
CHUNK_VALUES = 16_000


def firm_density(
    distribution: Distribution,
    panel: str,
    firms: Runs,
    shared: bool,
    gaps: NDArray | None,
) -> FirmDensity:
    if panel != "persistent":
        return FirmEffects(distribution, panel, firms)
    if not shared:
        return OwnDraws(distribution)
    return SharedDraw(distribution, firms, gaps)


@dataclass(frozen=True)
class Likelihood:
    """A function of theta, for models with equally many terms."""

    layout: Layout
    density: FirmDensity
    subsets: NDArray
    residuals: NDArray  # of least squares. `take` picks rows, and copies none.
    rows: NDArray
    cohorts: Cohorts | None  # the same function of the plain models, compiled

    @classmethod
    def around(
        cls, fits: LeastSquares, sample: Sample, distribution: Distribution
    ) -> "Likelihood":
        layout = Layout(sample, distribution, fits.subsets.shape[1])
        shared = sample.shares_inefficiency or sample.ages is not None
        gaps = sample.gaps if sample.is_serial else None
        density = firm_density(distribution, sample.panel, sample.firms, shared, gaps)
        cohorts = Cohorts.around(fits, layout) if Cohorts.can_serve(layout) else None
        rows = np.arange(len(fits.subsets))
        return cls(layout, density, fits.subsets, fits.residuals, rows, cohorts)

    def take(self, models: NDArray) -> "Likelihood":
        return replace(
            self,
            subsets=self.subsets[models],
            rows=self.rows[models],
            cohorts=self.cohorts and self.cohorts.take(models),
        )

    def __call__(self, theta: NDArray) -> Evaluation:
        if self.cohorts:
            return self.cohorts(theta)
        sample = self.layout.sample
        result = Evaluation(
            np.empty(len(theta)),
            np.zeros_like(theta),
            np.zeros((*theta.shape, theta.shape[1])),
        )
        for models in chunks(0, len(theta), max(1, CHUNK_VALUES // sample.n_rows)):
            firms, design = self.firm_terms(theta, models)
            value, _, hessian = part = Evaluation(*(whole[models] for whole in result))
            value[:] = weighted(firms.value, sample.firm_weights).sum(axis=1)
            hessian += firms.coupling
            design.add_total(firms.rows, part)
            design.add_total(firms.firms, part, by_firm=True)
        k = self.layout.n_terms  # a higher frontier means a lower residual
        result.gradient[:, :k] *= -1
        result.hessian[:, :k, k:] *= -1
        result.hessian[:, k:, :k] *= -1
        return result

    def scores(self, theta: NDArray) -> NDArray:
        """Return each firm's part of the gradient: (models, parameters, firms)."""
        return self.scores_of(*self.firm_terms(theta))

    def scores_of(self, firms: FirmTerms, design: DesignMatrices) -> NDArray:
        scores = design.firm_gradients(firms.rows)
        scores += design.firm_gradients(firms.firms, by_firm=True)
        scores[:, : self.layout.n_terms] *= -1
        return weighted(scores, self.layout.sample.firm_weights)

    def values(self, draws: NDArray, model: int) -> NDArray:
        """Return one model's log-likelihood at each of many values of theta."""
        if self.cohorts:
            return self.cohorts.take(np.full(len(draws), model))(draws).value
        sample = self.layout.sample
        terms, values = sample.terms[self.subsets[model]], np.empty(len(draws))
        for chunk in chunks(0, len(draws), max(1, CHUNK_VALUES // sample.n_rows)):
            theta = draws[chunk]
            residuals = (
                self.residuals[self.rows[model]] - theta[:, : len(terms)] @ terms
            )
            variables = self.layout.variables(theta, derivatives=False)
            firms = self.density.log_densities(residuals, variables)
            values[chunk] = weighted(firms, sample.firm_weights).sum(axis=1)
        return values

    def firm_terms(
        self, theta: NDArray, models: slice = slice(None)
    ) -> tuple[FirmTerms, DesignMatrices]:
        sample, k = self.layout.sample, self.layout.n_terms
        theta, subsets = theta[models], self.subsets[models]
        whole = k == len(sample.terms)  # then a view spares a large copy
        terms = sample.terms[None] if whole else sample.terms[subsets]
        residuals = self.residuals[self.rows[models]] - matvec(terms.mT, theta[:, :k])
        design = DesignMatrices(self.layout, terms, submatrices(sample.gram, subsets))
        variables = self.layout.variables(theta)
        return self.density.terms(residuals, variables, design), design
