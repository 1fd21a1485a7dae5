"""Where the climbs begin, and which models need more than one."""

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._distributions import Shape
from skssm.frontier._least_squares import LeastSquares
from skssm.frontier._objective import FrontierObjective
from skssm.frontier._solver import Optimum, maximize

# Shares of the residual variance given to u.
_FIRST_SHARE_RANGE = 0.05, 0.9
_FURTHER_SHARES = 0.6, 0.92
# A first maximum whose sigma_u / sigma_v lies outside this range may not be the best.
_TRUSTED_RATIOS = 0.5, 20.0


def find_maxima(
    objective: FrontierObjective,
    fits: LeastSquares,
    max_iter: int,
    tol: float,
    start: NDArray | None = None,
) -> Optimum:
    """Climb from `start` or the moment estimates and, where in doubt, from others."""
    distribution = objective.likelihood.distribution
    if start is None:
        usual = distribution.shapes[0]
        start = _start(objective, fits, usual, _moment_share(objective, fits, usual))
    best = maximize(objective, start, max_iter, tol)
    if not distribution.one_sided:
        return best

    doubtful = np.flatnonzero(_is_doubtful(objective, best))
    if doubtful.size:
        starts = [
            _start(objective, fits, shape, np.array([share]))[doubtful]
            for shape in distribution.shapes
            for share in _FURTHER_SHARES
        ]
        repeated = objective.take(np.tile(doubtful, len(starts)))
        rivals = maximize(repeated, np.concatenate(starts), max_iter, tol)
        for positions in np.arange(len(rivals.value)).reshape(len(starts), -1):
            # The margin keeps rounding from choosing between equal maxima.
            better = rivals.value[positions] > best.value[doubtful] + 100 * tol
            for kept, found in zip(best, rivals.take(positions[better]), strict=True):
                kept[doubtful[better]] = found
    return best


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


def _is_doubtful(objective: FrontierObjective, first: Optimum) -> NDArray:
    k = objective.likelihood.n_terms
    ratio = np.exp(first.theta[:, k + 1] - first.theta[:, k])
    low, high = _TRUSTED_RATIOS
    return ~first.converged | (ratio < low) | (ratio > high)
