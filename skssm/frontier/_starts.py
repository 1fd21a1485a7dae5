"""Where the climbs begin, and which models need more than one."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._distributions import Shape
from skssm.frontier._least_squares import LeastSquares
from skssm.frontier._objective import FrontierObjective
from skssm.frontier._solver import Optimum, maximize

# Shares of the residual variance given to u.
_FIRST_SHARE_RANGE = 0.05, 0.9
_FURTHER_SHARES = 0.6, 0.92, 0.99
# A first maximum whose sigma_u / sigma_v lies outside this range may not be the best.
_TRUSTED_RATIOS = 0.3, 20.0
# Nor may any maximum of the likelihood of a cross-section with fewer rows than this.
_FEW_ROWS = 250
# A climb whose sigma_v falls to this is on its way to the limit without noise.
_INTERIOR_SIGMA_V = 5e-3


def find_maxima(
    objective: FrontierObjective,
    fits: LeastSquares,
    max_iter: int,
    tol: float,
    start: NDArray | None = None,
) -> Optimum:
    """Climb from `start` or the moment estimates and, where in doubt, from others.

    In small samples the likelihood usually rises again toward sigma_v = 0. That limit
    says little about the data, so it never displaces a sound first maximum.
    """
    likelihood = objective.likelihood
    sample, k = likelihood.sample, likelihood.n_terms
    thorough = start is None and objective.prior is None
    if start is None:
        usual = likelihood.distribution.shapes[0]
        start = _start(objective, fits, usual, _moment_share(objective, fits, usual))
    best = maximize(objective, start, max_iter, tol)
    if not likelihood.distribution.one_sided:
        return best

    ratio = np.exp(best.theta[:, k + 1] - best.theta[:, k])
    sound = best.converged & (np.clip(ratio, *_TRUSTED_RATIOS) == ratio)
    few = thorough and sample.firms.are_single and sample.n_rows < _FEW_ROWS
    doubtful = np.flatnonzero(~sound | few)
    if not doubtful.size:
        return best
    floor = np.where(sound, np.log(_INTERIOR_SIGMA_V), -np.inf)
    objective = objective.with_noise_floor(floor)
    starts = [start[doubtful] for start in _further_starts(objective, fits)]
    repeated = objective.take(np.tile(doubtful, len(starts)))
    rivals = maximize(repeated, np.concatenate(starts), max_iter, tol)
    for positions in np.arange(len(rivals.value)).reshape(len(starts), -1):
        rival = rivals.take(positions)
        # The margin keeps rounding from choosing between equal maxima.
        better = rival.value > best.value[doubtful] + 10 * tol
        better &= rival.theta[:, k] > floor[doubtful] + 1e-6
        for kept, found in zip(best, rival.take(better), strict=True):
            kept[doubtful[better]] = found
    return best


def _further_starts(
    objective: FrontierObjective, fits: LeastSquares
) -> Iterator[NDArray]:
    likelihood = objective.likelihood
    shapes = likelihood.distribution.shapes
    for shape, share in product(shapes, _FURTHER_SHARES):
        yield _start(objective, fits, shape, np.array([share]))
    if "decay" in likelihood.layout:  # inefficiency may be confined to one end
        for bound in objective.bounds:
            start = _start(objective, fits, shapes[0], np.array([0.1]))
            start[:, -1] = bound[:, -1] / 4
            yield start


def _moment_share(
    objective: FrontierObjective, fits: LeastSquares, shape: Shape
) -> NDArray:
    """Estimate u's share of the variance: from firm effects, or else from skew."""
    firms, residuals = objective.likelihood.sample.firms, fits.residuals
    n_rows = residuals.shape[1]
    if not shape.variance:
        return np.zeros(len(residuals))
    if firms.are_single:
        third = np.vecdot(residuals * residuals, residuals) / n_rows
        share = shape.variance * np.cbrt(np.maximum(-third, 0) / shape.third) ** 2
    else:
        within = firms.demean(residuals)
        share = 1 - np.vecdot(within, within) / (n_rows - len(firms.sizes))
    return np.clip(share, *_FIRST_SHARE_RANGE)


def _start(
    objective: FrontierObjective, fits: LeastSquares, shape: Shape, share: NDArray
) -> NDArray:
    """Return theta at which u has this shape and this share of the variance."""
    layout, (n_models, k) = objective.likelihood.layout, fits.lift.shape
    lower, upper = objective.bounds
    theta = np.zeros((n_models, k + lower.shape[1]))
    theta[:, k] = np.log1p(-share) / 2
    if "scale" in layout:
        sigma_u = np.sqrt(share / shape.variance)
        theta[:, :k] = fits.lift * (shape.mean * sigma_u)[:, None]
        theta[:, k + 1] = np.log(sigma_u)
    if "location" in layout:
        theta[:, k + 2] = shape.mu * sigma_u / (1 + sigma_u**2)
    theta[:, k:] = np.clip(theta[:, k:], lower, upper)
    return theta
