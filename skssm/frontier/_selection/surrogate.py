"""A least-squares problem whose subsets score nearly as the frontier's do.

Near a good model the log-likelihood of any error model is close to a quadratic in the
coefficients, and so to a weighted sum of squares. Scoring a neighbor in that costs a
thousandth of a frontier fit. A regression on exact scores removes most of what is left.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from skssm.frontier._fit.maxima import find_maxima
from skssm.frontier._fit.objective import FrontierObjective, Settings
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import COLLINEAR, least_squares
from skssm.frontier._model.likelihood import Likelihood
from skssm.frontier._model.sample import Sample
from skssm.frontier._selection.chains import GibbsChain
from skssm.frontier._selection.search import Search

# A sum of squares below this share of the total is rounding error.
_MIN_SQUARES = 1e-13
# Keeps the Hessian of redundant terms, which has a unit diagonal, invertible.
_RIDGE = 1e-8
# The expansion needs only a point near the mode.
_MODE_TOL = 1e-3
# Calibration may scale the weight of the fit by this much. Far beyond it the regression
# has met a few wild scores, and a negative weight would seek the worst models.
_POWER_FACTORS = 0.5, 2.0


class Surrogate(NamedTuple):
    """Scores a subset of k free terms, whose residual sum of squares is S, as

    ``column_score @ subset - power[k] log S``.
    """

    gram: NDArray  # of the free terms and then the target, given the forced terms
    first_term: NDArray  # (free columns + 1,): where each column's terms begin
    power: NDArray  # for each size that the rows can bear
    column_score: NDArray
    min_squares: float
    min_pivot: float = COLLINEAR

    def sizes(self, masks: NDArray) -> NDArray:
        sizes = np.einsum("...c,c", masks, np.diff(self.first_term))
        return sizes.clip(max=len(self.power) - 1)

    def scores(self, masks: NDArray, log_squares: NDArray | None = None) -> NDArray:
        if log_squares is None:
            log_squares = GibbsChain(self).log_squares(masks)
        columns = np.einsum("...c,c", masks, self.column_score)
        return columns - self.power[self.sizes(masks)] * log_squares

    def similarity(self) -> NDArray:
        """Return how far each free column can replace each other one."""
        gram, starts = self.gram[:-1, :-1], self.first_term[:-1]
        variance = np.maximum(np.diag(gram), self.min_pivot)
        shared = gram**2 / np.outer(variance, variance)
        shared = np.add.reduceat(np.add.reduceat(shared, starts), starts, axis=1)
        np.fill_diagonal(shared, self.min_pivot)
        return shared

    def tempered(self, factor: float) -> "Surrogate":
        """Multiply all scores by `factor`."""
        return self._replace(
            power=factor * self.power, column_score=factor * self.column_score
        )

    def calibrated(self, masks: NDArray, exact: NDArray) -> "Surrogate":
        """Regress what the surrogate misses on its fit, the size and the columns."""
        log_squares = GibbsChain(self).log_squares(masks)
        usable = np.isfinite(exact - log_squares)
        if not usable.any():
            return self
        masks, log_squares = masks[usable], log_squares[usable]
        sizes = self.sizes(masks)
        gaps = exact[usable] - self.scores(masks, log_squares)
        # Mild importance weights put the fit where the exact scores are high.
        weights = len(gaps) * softmax(gaps / max(1, 2 * gaps.std()))
        design = np.c_[-self.power[sizes] * log_squares, sizes, masks]
        design -= np.average(design, axis=0, weights=weights)
        weighted = design.T * weights
        # One draw's worth of ridge leaves a column that was seldom drawn as it was.
        normal = weighted @ design + np.eye(len(weighted))
        coef = np.linalg.solve(normal, weighted @ (gaps - gaps.mean()))
        by_size = coef[1] * np.diff(self.first_term)
        return self._replace(
            power=self.power * np.clip(1 + coef[0], *_POWER_FACTORS),
            column_score=self.column_score + by_size + coef[2:],
        )


def surrogate_near(search: Search, subset: int) -> Surrogate:
    """Expand the likelihood about the posterior mode of one model."""
    sample, space = search.sample, search.space
    forced, included = map(np.flatnonzero, space.terms([0, subset]))
    coef, gradient, precision, scale = _expand(sample, included, search.settings)
    information = np.diag(precision)
    unit = np.sqrt(np.where(information > 0, information, 1))
    expansion = coef * unit, gradient / unit, precision / np.outer(unit, unit)
    gram, n_rows = _as_least_squares(*expansion, sample.n_observations)
    free = np.flatnonzero(np.r_[False, np.isin(space.owners, space.free), True])
    side = gram[np.ix_(forced, free)]
    explained = side.T @ np.linalg.lstsq(gram[np.ix_(forced, forced)], side)[0]
    widths = np.bincount(space.owners)[space.free]
    first_term = np.r_[0, np.cumsum(widths)]

    sizes = np.arange(min(first_term[-1], search.max_terms - len(forced)) + 1)
    deflator = search.design_effect
    if search.settings.with_prior:
        # A term costs the share of its prior's width that the data leave. That share
        # shrinks with the sum of squares.
        costs = np.log(unit[free[:-1]] / scale / np.sqrt(deflator))
        power = (n_rows / deflator - sizes) / 2
    else:
        costs = np.full(first_term[-1], search.term_penalty)
        power = np.full(len(sizes), n_rows / deflator / 2)
    return Surrogate(
        gram=np.ascontiguousarray(gram[np.ix_(free, free)] - explained),
        first_term=first_term,
        power=power,
        column_score=search.log_odds - np.add.reduceat(costs, first_term[:-1]),
        min_squares=_MIN_SQUARES * gram[-1, -1],
    )


@np.errstate(all="ignore")
def _expand(
    sample: Sample, terms: NDArray, settings: Settings
) -> tuple[NDArray, NDArray, NDArray, float]:
    """Return a model's mode, and the gradient and minus the Hessian, in all terms.

    They are in units of its residual scale, which comes last. The prior keeps the mode
    off the boundaries, where the Hessian would say little.
    """
    fits = least_squares(sample, terms[None])
    settings = settings._replace(with_prior=True, tol=_MODE_TOL)
    (mode,) = find_maxima(FrontierObjective.around(fits, sample, settings)).theta
    width = len(sample.terms)
    coef, change = np.zeros((2, width))
    change[terms] = mode[: len(terms)]
    coef[terms] = fits.coef[0] / fits.scale + change[terms]
    wide = fits._replace(subsets=np.arange(width)[None], gram=sample.gram[None])
    likelihood = Likelihood(wide, Layout(sample, settings.distribution, width))
    theta = np.r_[change, mode[len(terms) :]]
    _, (gradient,), (hessian,) = likelihood(theta[None], np.arange(1))
    return coef, gradient[:width], -hessian[:width, :width], fits.scale[0]


def _as_least_squares(
    coef: NDArray, gradient: NDArray, precision: NDArray, n_rows: float
) -> tuple[NDArray, float]:
    """Return a Gram matrix, target last, and n such that -n/2 log S has this expansion.

    n is the number of rows, unless that would let the sum of squares S turn negative.
    """
    step = np.linalg.solve(precision + _RIDGE * np.eye(len(coef)), gradient)
    n_rows = max(n_rows, gradient @ step)
    cross = (precision @ coef + gradient) / np.sqrt(n_rows)
    total = 1 + coef @ (precision @ coef + 2 * gradient) / n_rows
    return np.block([[precision, cross[:, None]], [cross, total]]), n_rows
