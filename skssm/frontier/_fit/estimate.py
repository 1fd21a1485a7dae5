"""Fit a stack of models and report them in the data's own units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.boundaries import Boundary, find_boundaries
from skssm.frontier._fit.newton import Curvature, Optimum, maximize, newton_step
from skssm.frontier._fit.objective import FrontierObjective, Prior
from skssm.frontier._fit.start import Effort, find_maxima, first_start, has_few_rows
from skssm.frontier._model.distributions import DISTRIBUTIONS, Distribution
from skssm.frontier._model.layout import original_units
from skssm.frontier._model.least_squares import LeastSquares, least_squares
from skssm.frontier._model.sample import Sample
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI

# A maximum must beat least squares by this much log-likelihood to replace it.
_MARGIN = 1e-7
# Enough where only the height of a maximum is wanted: the last gain is predicted.
_VALUE_TOL = 1e-4
# Whatever the sample, a model takes as long as this many rows add to it.
_OVERHEAD_ROWS = 600


class Settings(NamedTuple):
    distribution: Distribution
    robust: bool
    with_prior: bool
    max_iter: int
    tol: float
    cutoff: NDArray | float = -np.inf  # a log-likelihood too low for a model to matter


class Estimates(NamedTuple):
    """Results by model. Parameters are laid out as `original_units` returns them."""

    values: NDArray
    covariance: NDArray
    log_likelihood: NDArray
    least_squares_log_likelihood: NDArray
    log_posterior: NDArray  # with a prior only, like the next
    log_marginal_likelihood: NDArray
    boundary: NDArray
    n_iter: NDArray
    converged: NDArray

    @property
    def std_errors(self) -> NDArray:
        return np.sqrt(np.abs(np.diagonal(self.covariance, axis1=1, axis2=2)))

    @property
    def is_finite(self) -> NDArray:
        """Mark the models that did not diverge."""
        scores = self.log_likelihood + self.log_marginal_likelihood
        return np.isfinite(np.c_[self.values, self.std_errors, scores]).all(axis=1)


def model_cost(sample: Sample, settings: Settings) -> float:
    """Guess one model's time in a stack, in rows of the simplest model."""
    cost = (sample.n_rows + _OVERHEAD_ROWS) * (1 + (len(sample.terms) / 32) ** 2)
    if settings.distribution.has_location:  # long, flat ridges
        cost *= 8
    if sample.ages is not None or sample.determinants.size:  # derivatives by row
        cost *= 4
    if not settings.with_prior and has_few_rows(sample):  # several starts
        cost *= 5
    return cost


def fit_models(sample: Sample, subsets: NDArray, settings: Settings) -> Estimates:
    """Fit models of equal size, each a row of positions in ``sample.terms``."""
    # Trial steps may overflow; the solver rejects them.
    with np.errstate(all="ignore"):
        fits = least_squares(sample, subsets)
        estimates = _fit(sample, fits, settings)
        if settings.distribution.has_scale and not settings.with_prior:
            _fall_back_on_least_squares(estimates, sample, fits, settings)
    return estimates


def _fit(sample: Sample, fits: LeastSquares, settings: Settings) -> Estimates:
    objective = FrontierObjective.around(
        fits, sample, settings.distribution, settings.with_prior
    )
    log_unit = np.log(fits.scale * np.abs(sample.target_scaling.scale))
    cutoff = settings.cutoff + sample.n_rows * log_unit
    effort = Effort(settings.max_iter, settings.tol, cutoff)
    optimum = find_maxima(objective, fits, effort)
    likelihood, theta = objective.likelihood, optimum.theta
    boundary, free = find_boundaries(objective, fits, optimum)

    curvature = Curvature(optimum.hessian, likelihood.n_terms)
    values, jacobian = original_units(theta, fits, sample, likelihood.layout)
    spread = jacobian @ curvature.inverse(free)
    if settings.robust:
        influence = spread @ sample.clusters.sum(likelihood.scores(theta, fits))
        covariance = influence @ influence.mT
    else:
        covariance = spread @ jacobian.mT

    peak = optimum.value - sample.n_rows * log_unit
    log_likelihood = peak
    log_posterior, log_marginal = np.zeros((2, len(peak)))
    if objective.prior is not None:
        highest = _likelihood_maxima(objective, objective.prior, fits, optimum, effort)
        log_likelihood = highest - sample.n_rows * log_unit
        log_volume = theta.shape[1] * LOG_ROOT_TWO_PI
        log_marginal = peak + log_volume - curvature.log_determinant(free) / 2
        # A density of the coefficients in their own units, not in theta's.
        log_scales = np.log(np.r_[1.0, sample.term_scaling.scale])[fits.subsets]
        log_posterior = peak + (log_scales - log_unit[:, None]).sum(axis=1)
    return Estimates(
        values=values,
        covariance=covariance,
        log_likelihood=log_likelihood,
        least_squares_log_likelihood=(
            objective.least_squares_value - sample.n_rows * log_unit
        ),
        log_posterior=log_posterior,
        log_marginal_likelihood=log_marginal,
        boundary=boundary,
        n_iter=optimum.n_iter,
        converged=optimum.converged,
    )


def _likelihood_maxima(
    posterior: FrontierObjective,
    prior: Prior,
    fits: LeastSquares,
    mode: Optimum,
    effort: Effort,
) -> NDArray:
    """Climb on from the posterior mode, so that BIC and AIC keep their meaning."""
    objective = replace(posterior, prior=None)
    # At the mode the likelihood's derivatives are known without evaluating it.
    value, gradient, hessian = prior(mode.theta)
    step = newton_step(objective, mode.theta, -gradient, mode.hessian - hessian)
    promising = mode.value - value > objective.least_squares_value
    start = np.where(
        promising[:, None], step.taken_from(mode.theta), first_start(objective, fits)
    )
    found = maximize(objective, start, effort.max_iter, max(effort.tol, _VALUE_TOL))
    return np.maximum(found.value, objective.least_squares_value)


def _fall_back_on_least_squares(
    estimates: Estimates, sample: Sample, fits: LeastSquares, settings: Settings
) -> None:
    """Put in least squares where it wins, and its errors where there is no noise.

    Without noise the frontier rests on a few rows, and its Hessian would claim
    almost perfect precision.
    """
    gain = estimates.log_likelihood - estimates.least_squares_log_likelihood
    exact = estimates.boundary == Boundary.EXACT_FIT
    beaten = exact | (np.isfinite(gain) & (gain < _MARGIN))
    needed = beaten | (estimates.boundary == Boundary.NO_NOISE)
    if not needed.any():
        return
    normal = settings._replace(distribution=DISTRIBUTIONS["normal"], cutoff=-np.inf)
    plain = _fit(sample.without_drivers(), fits.take(needed), normal)
    k = 1 + fits.subsets.shape[1] - sample.fit_intercept
    width = plain.values.shape[1]
    estimates.covariance[needed, :k] = estimates.covariance[needed, :, :k] = 0
    estimates.covariance[needed, :k, :k] = plain.covariance[:, :k, :k]
    estimates.values[beaten] = estimates.covariance[beaten] = 0
    estimates.values[beaten, :width] = plain.values[beaten[needed]]
    estimates.covariance[beaten, :width, :width] = plain.covariance[beaten[needed]]
    estimates.log_likelihood[beaten] = estimates.least_squares_log_likelihood[beaten]
    estimates.boundary[beaten & ~exact] = Boundary.NO_INEFFICIENCY
    estimates.converged[exact] = True
