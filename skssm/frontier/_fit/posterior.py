"""Draws of the parameters, which carry their uncertainty into the intervals.

They come from the posterior under the unit-free prior. Draws round the maximum of the
likelihood would not do: on a boundary they have no spread.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from skssm.frontier._fit.boundaries import Boundary
from skssm.frontier._fit.estimate import Estimates, Settings
from skssm.frontier._fit.newton import InverseCurvature, Optimum, maximize, newton_step
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._fit.start import first_start
from skssm.frontier._model.least_squares import LeastSquares, least_squares, matvec
from skssm.frontier._model.parameters import (
    count_reported_errors,
    draws_in_original_units,
)
from skssm.frontier._model.sample import Sample
from skssm.frontier._model.truncated_normal import log_cdf

# With fewer draws, a 95% interval's ends are visibly rough. A large sample leaves its
# parameters little uncertainty, so there the draws fall toward the minimum.
MAX_DRAWS = 256
_MIN_DRAWS = 32
_DRAWS_TIMES_FIRMS = 2**19
# The mode is only the center of the draws: this gain moves it 0.3 standard errors.
_MODE_TOL = 0.05
# A maximum from which the prior promises more than this may lie by a lesser mode.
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


def draw_from_one(
    sample: Sample, fits: LeastSquares, settings: Settings, maximum: Estimates
) -> dict[str, NDArray] | None:
    """Return draws from one model, or None if it has no efficiencies to serve."""
    if not settings.distribution.one_sided:
        return None
    counts = np.array([_count_draws(sample, settings)])
    return _joined([_draw(sample, fits, settings, counts, maximum)])


def draw_over_models(
    sample: Sample, settings: Settings, terms: NDArray, weights: NDArray
) -> dict[str, NDArray] | None:
    """Likewise, from weighted models whose terms are the rows of a mask."""
    if not settings.distribution.one_sided:
        return None
    models, counts = resample(weights, _count_draws(sample, settings))
    sizes, parts = terms[models].sum(axis=1), []
    for size in np.unique(sizes):
        chosen = sizes == size
        subsets = np.nonzero(terms[models[chosen]])[1].reshape(chosen.sum(), size)
        fits = least_squares(sample, subsets)
        parts.append(_draw(sample, fits, settings, counts[chosen]))
    return _joined(parts)


def _joined(parts: list[tuple[NDArray, NDArray, NDArray]]) -> dict[str, NDArray]:
    weights, coef, errors = map(np.concatenate, zip(*parts, strict=True))
    return {"weight": weights / weights.sum(), "coef": coef, "errors": errors}


@np.errstate(all="ignore")
def _draw(
    sample: Sample,
    fits: LeastSquares,
    settings: Settings,
    counts: NDArray,
    maxima: Estimates | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Draw about `counts` times from each model, with weights that sum to that.

    The likelihood's `maxima`, where they are known, spare most of the search.
    """
    objective = FrontierObjective.around(fits, sample, settings.distribution, True)
    mode = _find_mode(objective, fits, settings, maxima)
    inflation = sample.weight_effect
    skewed = _count_on_frontier(objective, mode.theta) < _FEW_ON_FRONTIER
    if not skewed.any():
        deviates = _cycled(normal_deviates(counts.sum(), mode.theta.shape[1]), counts)
        curvature, root = _laplace(objective, mode, inflation)
        theta = _displaced(objective, mode, curvature, deviates @ root)
        weights = 1.0 * (np.arange(counts.max()) < counts[:, None])
    else:
        theta, weights = _by_importance(objective, fits, mode, counts, inflation)
    values = draws_in_original_units(theta, fits, objective.layout)
    models, _ = kept = np.nonzero(weights)
    n_errors, first = count_reported_errors(sample), int(sample.fit_intercept)
    coef, errors = np.split(values[kept], [-n_errors], axis=1)
    padded = np.zeros((len(coef), len(sample.terms)))
    padded[:, 0] = coef[:, 0]
    np.put_along_axis(padded, fits.subsets[models, first:], coef[:, 1:], axis=1)
    return weights[kept], padded, errors


def _find_mode(
    objective: FrontierObjective,
    fits: LeastSquares,
    settings: Settings,
    maxima: Estimates | None,
) -> Optimum:
    if maxima is not None and (maxima.boundary == Boundary.NONE).all():
        assert objective.prior is not None
        top = maxima.expansion.optimum
        _, gradient, hessian = objective.prior(top.theta)
        hessian = hessian + top.hessian
        step = newton_step(objective, top.theta, gradient, hessian)
        start = step.taken_from(top.theta)
        if (step.gain < _MODE_TOL).all():
            return top._replace(theta=start, hessian=hessian)
        if (step.gain < _FAR_FROM_MODE).all():
            return maximize(objective, start, settings.max_iter, _MODE_TOL)
    start = first_start(objective, fits)
    return maximize(objective, start, settings.max_iter, _MODE_TOL)


def _count_on_frontier(objective: FrontierObjective, theta: NDArray) -> NDArray:
    """Guess how many draws of u are within the noise of zero."""
    layout, sample = objective.layout, objective.layout.sample
    ratio = np.exp(theta[:, layout["noise"]] - theta[:, layout["scale"]])
    if sample.shares_inefficiency:
        return ratio * np.sum(sample.firms.sizes**-0.5)
    return ratio * sample.n_rows


def _cycled(deviates: NDArray, counts: NDArray) -> NDArray:
    """Deal the deviates out to the models, and pad: (models, most draws, size)."""
    first = np.cumsum(counts) - counts
    return deviates[(first[:, None] + np.arange(counts.max())) % len(deviates)]


def _laplace(
    objective: FrontierObjective, mode: Optimum, inflation: float
) -> tuple[InverseCurvature, NDArray]:
    """Return the curvature at the mode, and a root of the covariance that it gives."""
    curvature = InverseCurvature.of(
        mode.hessian, np.full(objective.bounds[0].shape, True)
    )
    return curvature, covariance_root(inflation * curvature.inverse)


def _displaced(
    objective: FrontierObjective,
    mode: Optimum,
    curvature: InverseCurvature,
    steps: NDArray,
) -> NDArray:
    """Take steps from the mode: (models, draws, parameters)."""
    k = objective.layout.n_terms
    center, (lower, upper) = mode.theta[:, None], objective.bounds
    errors = np.clip(center[..., k:] + steps[..., k:], lower[:, None], upper[:, None])
    # As in a Newton step, the frontier follows the scales, not their logarithms. This
    # shear leaves the density of the draws unchanged.
    logs = (errors - center[..., k:]) * objective.is_log_scale
    shift = (np.expm1(logs) - logs) @ curvature.response.mT
    return np.concatenate([center[..., :k] + steps[..., :k] + shift, errors], axis=-1)


def _propose(
    objective: FrontierObjective,
    fits: LeastSquares,
    mode: Optimum,
    tries: NDArray,
    inflation: float,
) -> tuple[NDArray, NDArray]:
    """Return draws with longer tails than Laplace's, and their log densities.

    Above the best firms, nothing holds the frontier down but the growth of every u.
    So its level gets an exponential tail, and the rest a t distribution.
    """
    layout, freedom = objective.layout, _DEGREES_OF_FREEDOM
    curvature, root = _laplace(objective, mode, inflation)
    lift = np.zeros(mode.theta.shape)
    lift[:, : layout.n_terms] = fits.lift
    axis = matvec(root, lift) / np.vecdot(root, root)  # of that level, among deviates
    length = np.sqrt(np.vecdot(axis, axis))[:, None]
    axis = (axis / np.maximum(length, 1e-300))[:, None]
    _, log_scale, mu, *_ = layout.variables(mode.theta, derivatives=False)
    mean = layout.distribution.mean(log_scale, mu).value.mean(axis=1, keepdims=True)
    tail = _TAIL_LENGTH * length * mean / len(layout.sample.firms.sizes)

    deviates = _cycled(normal_deviates(tries.sum(), layout.size), tries)
    squares = np.random.default_rng(1).chisquare(freedom, tries.sum() // 2)
    level = np.vecdot(deviates, axis)
    rest = deviates - level[..., None] * axis
    rest /= np.sqrt(_cycled(squares.repeat(2), tries) / freedom)[..., None]
    log_survival, hazard, _ = log_cdf(-level)  # minus the first is exponential
    steps = (rest + (level - tail * log_survival)[..., None] * axis) @ root
    power = (freedom + layout.size - (length > 0)) / 2
    log_density = -power * np.log1p(np.vecdot(rest, rest) / freedom)
    log_density -= level**2 / 2 + np.log1p(tail * hazard)
    return _displaced(objective, mode, curvature, steps), log_density


def _by_importance(
    objective: FrontierObjective,
    fits: LeastSquares,
    mode: Optimum,
    counts: NDArray,
    inflation: float,
) -> tuple[NDArray, NDArray]:
    assert objective.prior is not None
    tries = np.maximum(_OVERSAMPLING * counts, _MIN_PROPOSALS)
    theta, log_proposal = _propose(objective, fits, mode, tries, inflation)
    weights = np.zeros(log_proposal.shape)
    for model, n in enumerate(tries):
        prior = objective.prior.take(np.array([model]))
        height = objective.likelihood.values(theta[model, :n], model)
        height = (height + prior(theta[model, :n]).value) / inflation
        ratios = np.nan_to_num(height, nan=-np.inf) - log_proposal[model, :n]
        # Capping the weights (Ionides, 2008) keeps one draw from taking them all.
        shares = np.minimum(softmax(ratios), 1 / np.sqrt(n))
        picks, repeats = resample(shares, n_kept := _OVERSAMPLING * counts[model])
        weights[model, picks] = repeats * counts[model] / n_kept
    return theta, weights
