"""Draws of the parameters, which carry their uncertainty into the intervals.

They come from the posterior under the unit-free prior. Draws round the maximum of the
likelihood would not do: on a boundary they have no spread.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from skssm.frontier._fit.curvature import invert
from skssm.frontier._fit.estimate import Fits
from skssm.frontier._fit.newton import Optimum, along_ridge, maximize, newton_step
from skssm.frontier._fit.objective import FrontierObjective, Settings, unit_free_prior
from skssm.frontier._fit.start import first_start
from skssm.frontier._model.kernel import log_cdf
from skssm.frontier._model.least_squares import least_squares, matvec
from skssm.frontier._model.parameters import original_units
from skssm.frontier._model.sample import Sample

# With fewer draws, a 95% interval's ends are visibly rough. A large sample leaves its
# parameters little uncertainty, so there the draws fall toward the minimum.
MAX_DRAWS = 256
_MIN_DRAWS = 32
_DRAWS_TIMES_FIRMS = 2**19
# The mode is only the center of the draws: this gain moves it 0.3 standard errors.
_MODE_TOL = 0.05
# If a step from the maximum toward the mode gains more, it may find a lesser mode.
_FAR_FROM_MODE = 0.5
# If fewer firms than this lie within the noise of the frontier, they hold it up like
# the largest of a sample, and the posterior is far from normal.
_FEW_ON_FRONTIER = 8.0
# It is then sampled by importance, from this many times as many proposals.
_OVERSAMPLING = 4
_MIN_PROPOSALS = 32
_DEGREES_OF_FREEDOM = 5
# The frontier's level has a tail of about this many mean inefficiencies, divided by
# the number of firms. Without it, 95% intervals can cover as little as 90%.
_TAIL_LENGTH = 1.5


def _count_draws(sample: Sample, settings: Settings) -> int:
    budget, most = _DRAWS_TIMES_FIRMS, MAX_DRAWS
    # With firm effects, each draw needs an integral for every firm. Fewer draws move
    # an interval's ends by about 0.002, which "hessian" promises not to do.
    if sample.panel != "persistent" and settings.standard_errors != "hessian":
        budget, most = budget // 32, most // 4
    return min(max(budget // len(sample.firms.sizes), _MIN_DRAWS), most) // 2 * 2


def resample(weights: NDArray, n_draws: int) -> tuple[NDArray, NDArray]:
    """Pick at evenly spaced levels of the weights. Return the picks and counts."""
    levels = (np.arange(n_draws) + 0.5) / n_draws * weights.sum()
    return np.unique(np.searchsorted(np.cumsum(weights), levels), return_counts=True)


@lru_cache(maxsize=8)
def normal_deviates(n_draws: int, size: int) -> NDArray:
    """Return the same normal vectors at every call, in pairs of opposite sign."""
    half = np.random.default_rng(0).standard_normal(((n_draws + 1) // 2, size))
    if len(half) > size:  # enough to make their covariance exact
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.stack([half, -half], axis=1).reshape(-1, size)[:n_draws]


def covariance_root(covariance: NDArray) -> NDArray:
    """Return principal axes as rows, which do not depend on the order of the terms."""
    values, vectors = np.linalg.eigh(covariance)
    signs = np.copysign(1, vectors.sum(axis=-2))
    return vectors.mT * (signs * np.sqrt(values.clip(0)))[..., None]


@np.errstate(all="ignore")
def draw_from_one(maximum: Fits) -> dict[str, NDArray] | None:
    """Return draws from one model, or None if it has no efficiencies to serve."""
    objective, top = maximum.objective, maximum.expansion.optimum
    sample, settings = objective.layout.sample, objective.settings
    if not settings.distribution.one_sided:
        return None
    prior = unit_free_prior(objective.fits, objective.layout)
    settings, never = settings._replace(tol=_MODE_TOL), np.array([-np.inf])
    objective = replace(objective, settings=settings, prior=prior, null_peak=never)
    counts, gain = np.array([_count_draws(sample, settings)]), np.array([np.inf])
    if not maximum.boundary[0]:  # the likelihood's maximum spares most of the search
        _, gradient, hessian = prior(top.theta, objective.models)
        hessian += top.hessian
        step, gain, response = newton_step(objective, top.theta, gradient, hessian)
        near = along_ridge(top.theta, step, response)
    if gain < _MODE_TOL:
        mode = top._replace(theta=near, hessian=hessian)
    else:
        start = near if gain < _FAR_FROM_MODE else first_start(objective)
        mode = maximize(objective, start)
    return _joined([_draw(objective, mode, counts)], sample)


@np.errstate(all="ignore")
def draw_over_models(
    sample: Sample, settings: Settings, terms: NDArray, weights: NDArray
) -> dict[str, NDArray] | None:
    """Likewise, from weighted models whose terms are the rows of a mask."""
    if not settings.distribution.one_sided:
        return None
    settings = settings._replace(with_prior=True, tol=_MODE_TOL)
    models, counts = resample(weights, _count_draws(sample, settings))
    sizes, parts = terms[models].sum(axis=1), []
    for size in np.unique(sizes):
        chosen = sizes == size
        subsets = np.nonzero(terms[models[chosen]])[1].reshape(chosen.sum(), size)
        fits = least_squares(sample, subsets)
        objective = FrontierObjective.around(fits, sample, settings)
        mode = maximize(objective, first_start(objective))
        parts.append(_draw(objective, mode, counts[chosen]))
    return _joined(parts, sample)


def _joined(parts: list[tuple[NDArray, NDArray]], sample: Sample) -> dict[str, NDArray]:
    weights, values = map(np.concatenate, zip(*parts, strict=True))
    coef, errors = map(np.copy, np.hsplit(values, [len(sample.terms)]))
    return {"weight": weights / weights.sum(), "coef": coef, "errors": errors}


def _draw(
    objective: FrontierObjective, mode: Optimum, counts: NDArray
) -> tuple[NDArray, NDArray]:
    """Draw about `counts` times from each model, with weights that sum to that."""
    layout, sample = objective.layout, objective.layout.sample
    free = np.ones((len(counts), layout.n_errors), dtype=bool)
    inverse, _, response = invert(mode.hessian, free)
    root = covariance_root(sample.weight_effect * inverse)
    # About this many draws of u are within the noise of zero.
    ratio = np.exp(mode.theta[:, layout["noise"]] - mode.theta[:, layout["scale"]])
    n_draws = sample.firms.sizes**-0.5 if sample.shares_inefficiency else sample.n_rows
    if is_skewed := (ratio * np.sum(n_draws) < _FEW_ON_FRONTIER).any():
        tries = np.maximum(_OVERSAMPLING * counts, _MIN_PROPOSALS)
        deviates, log_proposal = _propose(objective, mode.theta, root, tries)
    else:
        deviates = _cycled(normal_deviates(counts.sum(), layout.size), counts)
    steps = objective.clip(mode.theta + (deviates @ root).swapaxes(0, 1)) - mode.theta
    # This shear, that of a Newton step, leaves the density of the draws unchanged.
    theta = along_ridge(mode.theta, steps, response * layout.is_log_scale)
    theta = theta.swapaxes(0, 1)  # (models, draws, parameters)
    weights = 1.0 * (np.arange(theta.shape[1]) < counts[:, None])
    if is_skewed:
        weights = _importance_weights(objective, theta, log_proposal, tries, counts)
    values = original_units(theta, objective.fits, layout)
    return weights[weights > 0], values[weights > 0]


def _cycled(deviates: NDArray, counts: NDArray) -> NDArray:
    """Deal the deviates out to the models, and pad: (models, most draws, size)."""
    first = np.cumsum(counts) - counts
    return deviates[(first[:, None] + np.arange(counts.max())) % len(deviates)]


def _propose(
    objective: FrontierObjective, mode: NDArray, root: NDArray, tries: NDArray
) -> tuple[NDArray, NDArray]:
    """Return deviates with longer tails than the normal's, and their log densities.

    Above the best firms, nothing holds the frontier down but the growth of every u.
    So its level gets an exponential tail, and the rest a t distribution.
    """
    layout, freedom = objective.layout, _DEGREES_OF_FREEDOM
    lift = matvec(root[..., : layout.n_terms], objective.fits.lift)
    axis = lift / np.vecdot(root, root)  # of that level, among the deviates
    length = np.sqrt(np.vecdot(axis, axis))[:, None]
    axis = (axis / np.maximum(length, 1e-300))[:, None]
    _, log_scale, mu, *_ = layout.variables(mode, derivatives=False)
    mean = layout.distribution.mean(log_scale, mu).value.mean(axis=1, keepdims=True)
    tail = _TAIL_LENGTH * length * mean / len(layout.sample.firms.sizes)

    deviates = _cycled(normal_deviates(tries.sum(), layout.size), tries)
    squares = np.random.default_rng(1).chisquare(freedom, tries.sum() // 2)
    level = np.vecdot(deviates, axis)
    rest = deviates - level[..., None] * axis
    rest /= np.sqrt(_cycled(squares.repeat(2), tries) / freedom)[..., None]
    log_survival, hazard, _ = log_cdf(-level)  # minus the first is exponential
    power = (freedom + layout.size - (length > 0)) / 2
    log_density = -power * np.log1p(np.vecdot(rest, rest) / freedom)
    log_density -= level**2 / 2 + np.log1p(tail * hazard)
    return rest + (level - tail * log_survival)[..., None] * axis, log_density


def _importance_weights(
    objective: FrontierObjective,
    theta: NDArray,
    log_proposal: NDArray,
    tries: NDArray,
    counts: NDArray,
) -> NDArray:
    weights = np.zeros(theta.shape[:2])
    for model, n in enumerate(tries):
        height = objective.take(np.full(n, model))(theta[model, :n]).value
        height /= objective.layout.sample.weight_effect
        ratios = np.nan_to_num(height, nan=-np.inf) - log_proposal[model, :n]
        # Capping the weights (Ionides, 2008) keeps one draw from taking them all.
        shares = np.minimum(softmax(ratios), 1 / np.sqrt(n))
        picks, repeats = resample(shares, n_kept := _OVERSAMPLING * counts[model])
        weights[model, picks] = repeats * counts[model] / n_kept
    return weights
