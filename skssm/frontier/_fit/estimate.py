"""Fit a stack of models and report them in the data's own units."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.boundaries import find_boundaries, vanished_scales
from skssm.frontier._fit.curvature import invert
from skssm.frontier._fit.maxima import find_maxima, has_few_rows
from skssm.frontier._fit.newton import along_ridge, maximize, newton_step
from skssm.frontier._fit.objective import (
    FrontierObjective,
    Settings,
    least_squares_value,
)
from skssm.frontier._fit.sandwich import Expansion
from skssm.frontier._fit.start import first_start
from skssm.frontier._model.cut_normal import LOG_ROOT_TWO_PI
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.layout import SCALE_NAMES, Layout
from skssm.frontier._model.least_squares import least_squares
from skssm.frontier._model.parameters import reported_errors, with_jacobian
from skssm.frontier._model.sample import Sample, weighted

# A maximum must beat the model without inefficiency by this much log-likelihood, which
# is more than rounding, to replace it.
_MARGIN = 1e-7
# The tolerance where only the log-likelihood is wanted: its last gain is predicted.
_VALUE_TOL = 1e-4
# The fixed cost of fitting one model, as the number of rows that take as long.
_OVERHEAD_ROWS = 600


class Fits(NamedTuple):
    """Results by model. Parameters are laid out as `original_units` returns them."""

    estimates: NDArray
    factors: NDArray  # (2, models, values, rank): A and B of the covariance A B'
    log_likelihood: NDArray  # with a prior, at the mode
    least_squares_log_likelihood: NDArray
    null_log_likelihood: NDArray  # without inefficiency; with a prior, least squares
    log_posterior: NDArray  # of use with a prior only, like the next
    log_marginal_likelihood: NDArray
    boundary: NDArray
    n_iter: NDArray
    converged: NDArray
    theta: NDArray  # with zeros for the sample's other terms
    objective: FrontierObjective
    expansion: Expansion  # of the likelihood that gave the covariance

    @property
    @np.errstate(all="ignore")  # an overflow counts as divergence
    def std_errors(self) -> NDArray:
        return np.sqrt(np.abs(np.vecdot(*self.factors)))

    def covariance(self, weights: NDArray | float = 1.0) -> NDArray:
        """Return the weighted sum of the models' covariances."""
        left, right = self.factors
        return np.tensordot(left.T * weights, right, ((0, 2), (2, 0)))

    @property
    def is_finite(self) -> NDArray:
        """Mark the models that did not diverge."""
        scores = np.c_[self.log_likelihood, self.log_marginal_likelihood]
        return np.isfinite(np.c_[self.estimates, self.std_errors, scores]).all(axis=1)


def model_cost(sample: Sample, settings: Settings) -> float:
    """Guess one model's time in a stack, in rows of the simplest model."""
    cost = (sample.n_rows + _OVERHEAD_ROWS) * (1 + (len(sample.terms) / 32) ** 2)
    if settings.distribution.has_location:  # long, flat ridges
        cost *= 8
    if sample.panel != "persistent":  # dozens of nodes for each row
        cost *= 60 if sample.panel == "four_component" else 20
    elif sample.varies_by_row:  # derivatives by row
        cost *= 8
    if not settings.with_prior and has_few_rows(sample):  # several starts
        cost *= 5
    return cost


@np.errstate(all="ignore")  # trial steps may overflow; the solver rejects them
def fit_models(
    sample: Sample,
    subsets: NDArray,
    settings: Settings,
    cutoff: NDArray | float = -np.inf,
    guess: NDArray | None = None,
    target: NDArray | None = None,
) -> Fits:
    """Fit models of equal size, each a row of positions in ``sample.terms``.

    `cutoff` is a log-likelihood too low for a model to matter. A `guess` is laid out as
    `Fits.theta`. A `target` of shape (models, rows) takes the place of the sample's.
    """
    fits = least_squares(sample, subsets, target)
    objective = FrontierObjective.around(fits, sample, settings)
    if guess is not None:
        guess = np.take_along_axis(guess, objective.layout.places(subsets), axis=1)
    result = _fit(objective, cutoff, guess)
    if settings.distribution.has_scale and not settings.with_prior:
        return _fall_back_on_null(result)
    return result


def _fit(
    objective: FrontierObjective, cutoff: Any = -np.inf, guess: Any = None
) -> Fits:
    fits, layout, prior = objective.fits, objective.layout, objective.prior
    sample, models, likelihood = layout.sample, objective.models, objective.likelihood
    log_jacobian = sample.total_weight * fits.log_unit
    if prior:  # add the log prior, which at the mode is about that at least squares
        cutoff = cutoff + prior(np.zeros(layout.size), models).value
    optimum = find_maxima(replace(objective, cutoff=cutoff + log_jacobian), guess)
    theta, peak = optimum.theta, optimum.value - log_jacobian
    boundary, free = find_boundaries(objective, theta)

    inverse, log_determinant, response = invert(optimum.hessian, free)
    values, jacobian = with_jacobian(theta, fits, layout)
    if sample.panel != "persistent":
        _report_panel(objective, theta, values, jacobian)
    factors = np.array([jacobian @ inverse, jacobian])
    if sample.weights is not None:  # a weighted likelihood's curvature is no variance
        scores = likelihood.scores(*likelihood.firm_terms(theta, models))
        factors[1] = factors[0] @ (scores @ scores.mT)

    # A density of the coefficients in their own units, not in theta's.
    log_slopes = np.log(np.abs(np.diag(sample.mappings["frontier"])))[fits.subsets]
    log_volume = layout.size * LOG_ROOT_TWO_PI - log_determinant / 2
    least_squares_log_likelihood = least_squares_value(fits, sample) - log_jacobian
    wide = np.zeros((len(theta), len(sample.terms) + layout.n_errors))
    np.put_along_axis(wide, layout.places(fits.subsets), theta, axis=1)
    return Fits(
        estimates=values,
        factors=factors,
        log_likelihood=peak - (prior(theta, models).value if prior else 0),
        least_squares_log_likelihood=least_squares_log_likelihood,
        null_log_likelihood=least_squares_log_likelihood.copy(),
        log_posterior=peak - (log_slopes + fits.log_unit[:, None]).sum(axis=1),
        log_marginal_likelihood=peak + log_volume,
        boundary=boundary,
        n_iter=optimum.n_iter,
        converged=optimum.converged,
        theta=wide,
        objective=objective,
        expansion=Expansion(likelihood, optimum, inverse, response, jacobian),
    )


def _report_panel(
    objective: FrontierObjective, theta: NDArray, values: NDArray, jacobian: NDArray
) -> None:
    """Make vanished scales exactly zero, and put the intercept on the frontier."""
    fits, layout, sample = objective.fits, objective.layout, objective.layout.sample
    columns, errors = reported_errors(sample), values[:, len(sample.terms) :]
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
    # Under fixed effects the intercept is so far the mean firm's level, and lacks E[u].
    # Otherwise it is too high by the trace of u that a vanished sigma_u leaves.
    factor = 1.0 if sample.panel == "true_fixed" else -1.0 * vanished.get("scale", 0)
    values[:, 0] += factor * mean * fits.scale * sample.target_scale


@np.errstate(all="ignore")
def likelihood_maxima(
    sample: Sample, settings: Settings, subsets: NDArray, modes: NDArray, at: NDArray
) -> NDArray:
    """Ascend on from the posterior modes, so that BIC and AIC keep their meaning.

    `modes` are laid out as `Fits.theta`, and `at` has the log-likelihoods there.
    """
    fits = least_squares(sample, subsets)
    settings = settings._replace(with_prior=False, tol=max(settings.tol, _VALUE_TOL))
    objective = FrontierObjective.around(fits, sample, settings)
    log_jacobian = sample.total_weight * fits.log_unit
    floor, start = least_squares_value(fits, sample), first_start(objective)
    promising = at + log_jacobian > floor
    # The first step has no line search, which would keep to a maximum near the mode.
    modes = np.take_along_axis(modes, objective.layout.places(subsets), axis=1)
    step, _, response = newton_step(objective, modes, *objective(modes)[1:])
    start[promising] = along_ridge(modes, step, response)[promising]
    return np.maximum(maximize(objective, start).value, floor) - log_jacobian


def _fall_back_on_null(full: Fits) -> Fits:
    """Put in the model without inefficiency where it wins.

    Where there is no noise, put in its standard errors: the frontier then rests on a
    few rows, and its Hessian would claim almost perfect precision.
    """
    objective, sample = full.objective, full.objective.layout.sample
    normal = objective.settings._replace(distribution=DISTRIBUTIONS["normal"])
    exact, noiseless = full.boundary == "exact_fit", full.boundary == "no_noise"

    def is_beaten() -> NDArray:
        gain = full.log_likelihood - full.null_log_likelihood
        return exact | (np.isfinite(gain) & (gain < _MARGIN))

    is_least_squares = Layout(sample, normal.distribution).n_errors == 1
    needed = is_beaten() | noiseless | (not is_least_squares)
    if not needed.any():
        return full
    null = _fit(FrontierObjective.around(objective.fits.take(needed), sample, normal))
    if not is_least_squares:
        full.null_log_likelihood[:] = null.log_likelihood
    beaten = is_beaten()
    full.estimates[beaten] = null.estimates[beaten[needed]]
    full.log_likelihood[beaten] = full.null_log_likelihood[beaten]
    full.boundary[beaten & ~exact], full.converged[exact] = "no_inefficiency", True

    is_coef = np.arange(full.estimates.shape[1]) < len(sample.terms)
    of_null = (beaten[:, None] | np.outer(noiseless, is_coef))[..., None]
    *shape, rank = full.factors.shape
    factors = np.zeros((*shape, rank + null.factors.shape[-1]))
    np.copyto(factors[..., :rank], full.factors, where=~of_null)
    factors[:, needed, :, rank:] = null.factors * of_null[needed]
    expansion = full.expansion
    if (beaten | noiseless).all():  # the sandwich, of a single model, follows suit
        expansion = null.expansion._replace(jacobian=null.expansion.jacobian * of_null)
    return full._replace(factors=factors, expansion=expansion)


def needs_sandwich(sample: Sample, settings: Settings) -> bool:
    """Tell whether the standard errors need the bias-reduced sandwich."""
    if settings.standard_errors != "auto":
        return settings.standard_errors == "robust"
    entities = sample.entities
    is_panel = not entities.are_single and len(entities.sizes) > 1
    return is_panel or sample.weights is not None
