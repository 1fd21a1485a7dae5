"""Fit a stack of models and report them in the data's own units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.boundaries import Boundary, find_boundaries, vanished_scales
from skssm.frontier._fit.nested import find_maxima
from skssm.frontier._fit.newton import InverseCurvature, Optimum, maximize, newton_step
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._fit.restarts import Settings, has_few_rows
from skssm.frontier._fit.sandwich import Expansion
from skssm.frontier._fit.start import first_start
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.least_squares import LeastSquares, least_squares
from skssm.frontier._model.parameters import (
    SCALE_NAMES,
    original_units,
    reported_errors,
    residual_unit,
)
from skssm.frontier._model.sample import Sample, weighted
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI

# A maximum must beat the model without inefficiency by this much log-likelihood, which
# is more than rounding, to replace it.
_MARGIN = 1e-7
# Enough where only the height of a maximum is wanted: the last gain is predicted.
_VALUE_TOL = 1e-4
# Whatever the sample, a model takes as long as this many rows add to it.
_OVERHEAD_ROWS = 600


class Estimates(NamedTuple):
    """Results by model. Parameters are laid out as `original_units` returns them."""

    values: NDArray
    covariance: NDArray
    log_likelihood: NDArray  # with a prior, at the mode
    least_squares_log_likelihood: NDArray
    null_log_likelihood: NDArray  # without inefficiency; with a prior, least squares
    log_posterior: NDArray  # with a prior only, like the next
    log_marginal_likelihood: NDArray
    boundary: NDArray
    n_iter: NDArray
    converged: NDArray
    onward: NDArray  # with a prior, the theta from which to seek the maximum likelihood
    expansion: Expansion  # of the likelihood that gave the covariance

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
    if sample.panel != "persistent":  # dozens of nodes for each row
        cost *= 60 if sample.panel == "four_component" else 20
    elif sample.scalings or sample.is_serial:  # derivatives by row
        cost *= 8
    if not settings.with_prior and has_few_rows(sample):  # several starts
        cost *= 5
    return cost


def fit_models(sample: Sample, subsets: NDArray, settings: Settings) -> Estimates:
    """Fit models of equal size, each a row of positions in ``sample.terms``."""
    return fit_from(sample, least_squares(sample, subsets), settings)


@np.errstate(all="ignore")  # trial steps may overflow; the solver rejects them
def fit_from(sample: Sample, fits: LeastSquares, settings: Settings) -> Estimates:
    """Fit the models whose least-squares fits these are."""
    estimates = _fit(sample, fits, settings)
    if settings.distribution.has_scale and not settings.with_prior:
        return _fall_back_on_null(estimates, sample, fits, settings)
    return estimates


def _fit(sample: Sample, fits: LeastSquares, settings: Settings) -> Estimates:
    objective = FrontierObjective.around(
        fits, sample, settings.distribution, settings.with_prior
    )
    log_unit = np.log(residual_unit(fits, sample))
    log_jacobian = sample.total_weight * log_unit
    settings = settings._replace(cutoff=settings.cutoff + log_jacobian)
    optimum = find_maxima(objective, fits, settings)
    layout, theta = objective.layout, optimum.theta
    boundary, free = find_boundaries(objective, fits, optimum)

    curvature = InverseCurvature.of(optimum.hessian, free)
    values, jacobian = original_units(theta, fits, layout)
    if sample.panel != "persistent":
        _report_panel(objective, fits, theta, values, jacobian)
    spread = jacobian @ curvature.inverse
    if sample.weights is not None:  # a weighted likelihood's curvature is no variance
        influence = spread @ sample.sum_by_entity(objective.likelihood.scores(theta))
        covariance = influence @ influence.mT
    else:
        covariance = spread @ jacobian.mT

    peak = optimum.value - log_jacobian
    log_likelihood, onward = peak, theta
    log_posterior, log_marginal = np.zeros((2, len(peak)))
    if objective.prior is not None:
        height, onward = _without_prior(objective, fits, optimum)
        log_likelihood = height - log_jacobian
        log_volume = theta.shape[1] * LOG_ROOT_TWO_PI
        log_marginal = peak + log_volume - curvature.log_determinant / 2
        # A density of the coefficients in their own units, not in theta's.
        log_scales = np.log(np.r_[1.0, sample.term_scaling.scale])[fits.subsets]
        log_posterior = peak + (log_scales - log_unit[:, None]).sum(axis=1)
    return Estimates(
        values=values,
        covariance=covariance,
        log_likelihood=log_likelihood,
        least_squares_log_likelihood=objective.least_squares_value - log_jacobian,
        null_log_likelihood=objective.least_squares_value - log_jacobian,
        log_posterior=log_posterior,
        log_marginal_likelihood=log_marginal,
        boundary=boundary,
        n_iter=optimum.n_iter,
        converged=optimum.converged,
        onward=onward,
        expansion=Expansion(objective.likelihood, optimum, curvature, jacobian),
    )


def _report_panel(
    objective: FrontierObjective,
    fits: LeastSquares,
    theta: NDArray,
    values: NDArray,
    jacobian: NDArray,
) -> None:
    """Make vanished scales exactly zero, and put the intercept on the frontier."""
    layout, sample = objective.layout, objective.layout.sample
    columns = reported_errors(sample)
    errors = values[:, 1 + layout.n_terms - sample.fit_intercept :]
    vanished = vanished_scales(objective, theta)
    for name, models in vanished.items():
        errors[models, columns[SCALE_NAMES[name]]] = 0
    if sample.panel == "true_fixed":  # the intercept is no parameter
        jacobian[:, 0] = 0
    if "scale" not in layout:
        return
    variables = layout.variables(theta, derivatives=False)
    mean = layout.distribution.mean(variables.scale, variables.mu).value
    mean = np.broadcast_to(mean, fits.residuals.shape)
    mean = weighted(mean, sample.weights).mean(axis=1)
    # So far it is the mean firm's level under fixed effects, and otherwise too high by
    # the trace of u that a vanished sigma_u leaves.
    factor = 1.0 if sample.panel == "true_fixed" else -1.0 * vanished.get("scale", 0)
    values[:, 0] += factor * mean * fits.scale * sample.target_scaling.scale


def _without_prior(
    posterior: FrontierObjective, fits: LeastSquares, mode: Optimum
) -> tuple[NDArray, NDArray]:
    """Return the log-likelihood at the mode, and a start for its own maximum."""
    assert posterior.prior is not None
    objective = replace(posterior, prior=None)
    # At the mode the likelihood's derivatives are known without evaluating it.
    value, gradient, hessian = posterior.prior(mode.theta)
    step = newton_step(objective, mode.theta, -gradient, mode.hessian - hessian)
    promising = mode.value - value > objective.least_squares_value
    start = step.taken_from(mode.theta)
    if not promising.all():
        start[~promising] = first_start(objective, fits)[~promising]
    return mode.value - value, start


@np.errstate(all="ignore")
def likelihood_maxima(
    sample: Sample, subsets: NDArray, onward: NDArray, settings: Settings
) -> NDArray:
    """Ascend on from the posterior modes, so that BIC and AIC keep their meaning."""
    fits = least_squares(sample, subsets)
    objective = FrontierObjective.around(fits, sample, settings.distribution, False)
    start = onward[:, : objective.layout.size]
    found = maximize(objective, start, settings.max_iter, max(settings.tol, _VALUE_TOL))
    log_jacobian = sample.total_weight * np.log(residual_unit(fits, sample))
    return np.maximum(found.value, objective.least_squares_value) - log_jacobian


def _fall_back_on_null(
    estimates: Estimates, sample: Sample, fits: LeastSquares, settings: Settings
) -> Estimates:
    """Put in the model without inefficiency where it wins.

    Where there is no noise, put in its standard errors: the frontier then rests on a
    few rows, and its Hessian would claim almost perfect precision.
    """
    plain = sample.without_inefficiency()
    exact = estimates.boundary == Boundary.EXACT_FIT
    noiseless = estimates.boundary == Boundary.NO_NOISE

    def is_beaten() -> NDArray:
        gain = estimates.log_likelihood - estimates.null_log_likelihood
        return exact | (np.isfinite(gain) & (gain < _MARGIN))

    is_least_squares = not (
        plain.panel == "true_random" or plain.determinants or plain.is_serial
    )
    needed = is_beaten() | noiseless | (not is_least_squares)
    if not needed.any():
        return estimates
    normal = settings._replace(distribution=DISTRIBUTIONS["normal"], cutoff=-np.inf)
    null = _fit(plain, fits.take(needed), normal)
    if not is_least_squares:
        estimates.null_log_likelihood[:] = null.log_likelihood
    k = 1 + fits.subsets.shape[1] - sample.fit_intercept
    covariance, beaten = estimates.covariance, is_beaten()
    covariance[noiseless, :k] = covariance[noiseless, :, :k] = 0
    covariance[noiseless, :k, :k] = null.covariance[noiseless[needed], :k, :k]

    columns, every = reported_errors(sample), np.arange(estimates.values.shape[1])
    errors = [every[k:][columns[name]] for name in reported_errors(plain)]
    places, models = np.concatenate([every[:k], *errors]), np.flatnonzero(beaten)
    estimates.values[beaten] = covariance[beaten] = 0
    estimates.values[np.ix_(models, places)] = null.values[beaten[needed]]
    covariance[np.ix_(models, places, places)] = null.covariance[beaten[needed]]
    estimates.log_likelihood[beaten] = estimates.null_log_likelihood[beaten]
    estimates.boundary[beaten & ~exact] = Boundary.NO_INEFFICIENCY
    estimates.converged[exact] = True
    if not (beaten | noiseless).all():
        return estimates
    # The sandwich, which is taken of single models, follows the covariance.
    own, rows = null.expansion.jacobian, places if beaten.all() else every[:k]
    jacobian = np.zeros((len(own), len(every), own.shape[2]))
    jacobian[:, rows] = own[:, : len(rows)]
    return estimates._replace(expansion=null.expansion._replace(jacobian=jacobian))


def needs_sandwich(sample: Sample, settings: Settings) -> bool:
    """Tell whether the standard errors need the bias-reduced sandwich."""
    if settings.standard_errors != "auto":
        return settings.standard_errors == "robust"
    entities = sample.entities
    is_panel = not entities.are_single and len(entities.sizes) > 1
    return is_panel or sample.weights is not None
