"""Where the climbs begin, and which models need more than one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.newton import Optimum, maximize
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._model.distributions import Shape
from skssm.frontier._model.least_squares import LeastSquares
from skssm.frontier._model.sample import Sample

# Shares of the residual variance given to u. Where the moments leave it none, least
# squares is a local maximum.
_FIRST_SHARES = 0.05, 0.9
_NO_SHARE = 1e-3
_PRIOR_SHARE = 0.1  # about what the prior gives u if the data do not
_FURTHER_SHARES = 0.99, 0.92, 0.6
# A first maximum whose sigma_u / sigma_v lies outside this range may not be the best.
_TRUSTED_RATIOS = 0.3, 20.0
# Nor may any maximum of the likelihood of a cross-section with fewer rows than this.
_FEW_ROWS = 250
# A climb whose sigma_v falls to this is on its way to the limit without noise.
_INTERIOR_SIGMA_V = 5e-3


class Effort(NamedTuple):
    max_iter: int
    tol: float
    # Models whose first maximum of the likelihood is below this get no second start.
    cutoff: NDArray


def find_maxima(
    objective: FrontierObjective, fits: LeastSquares, effort: Effort
) -> Optimum:
    """Climb from the moment estimates and, where in doubt, from elsewhere too."""
    likelihood = objective.likelihood
    best = maximize(
        objective, first_start(objective, fits), effort.max_iter, effort.tol
    )
    if not likelihood.distribution.one_sided:
        return best

    ratio = _ratio(best, likelihood.n_terms)
    doubtful = ~best.converged | (np.clip(ratio, *_TRUSTED_RATIOS) != ratio)
    height = best.value
    if objective.prior is None:
        doubtful |= has_few_rows(likelihood.sample)
    else:
        height = height - objective.prior(best.theta).value
    models = np.flatnonzero(doubtful & ~(height < effort.cutoff))
    if models.size:
        _Rivals(objective, fits, effort, best).run(models)
    return best


def has_few_rows(sample: Sample) -> bool:
    """Tell whether any maximum of the likelihood may have a better rival."""
    return sample.firms.are_single and sample.n_rows < _FEW_ROWS


def _ratio(optimum: Optimum, n_terms: int) -> NDArray:
    """Return sigma_u / sigma_v."""
    return np.exp(optimum.theta[:, n_terms + 1] - optimum.theta[:, n_terms])


class _Rivals(NamedTuple):
    """Further climbs, which improve `best` in place."""

    objective: FrontierObjective
    fits: LeastSquares
    effort: Effort
    best: Optimum

    def run(self, models: NDArray) -> None:
        likelihood = self.objective.likelihood
        usual, *others = likelihood.distribution.shapes
        starts = [self._start(shape, _FURTHER_SHARES[-1]) for shape in others]
        if "decay" in likelihood.layout:  # inefficiency may be confined to one end
            for bound in self.objective.bounds:
                starts.append(self._start(usual, 0.1))
                starts[-1][:, -1] = bound[:, -1] / 4
        for start in starts:
            self._climb(start, models)
        # A climb that comes all the way down to a known maximum has passed the lower
        # starts on its way, and they need not be tried.
        for share in _FURTHER_SHARES:
            if models.size:
                models = models[~self._climb(self._start(usual, share), models)]

    def _start(self, shape: Shape, share: float) -> NDArray:
        return _start(self.objective, self.fits, shape, np.array([share]))

    def _climb(self, start: NDArray, models: NDArray) -> NDArray:
        """Keep the better results. Mark the climbs that came down to a known one.

        In small samples the likelihood usually rises again toward sigma_v = 0. That
        limit says little, so it never displaces a maximum that shows inefficiency.
        """
        k, (max_iter, tol, _) = self.objective.likelihood.n_terms, self.effort
        known = self.best.take(models)
        settled = known.converged & (_ratio(known, k) >= _TRUSTED_RATIOS[0])
        floor = np.where(settled, np.log(_INTERIOR_SIGMA_V), -np.inf)
        objective = self.objective.take(models).with_noise_floor(floor)
        rival = maximize(objective, start[models], max_iter, tol)
        noise, gain = rival.theta[:, k], rival.value - known.value
        # The margin keeps rounding from choosing between equal maxima.
        better = (gain > 10 * tol) & (noise > floor + 1e-6)
        for kept, found in zip(self.best, rival.take(better), strict=True):
            kept[models[better]] = found
        passed = noise > np.log1p(-_FURTHER_SHARES[1]) / 2
        hopeless = objective.is_hopeless(rival.theta, rival.value)
        return hopeless | passed & (np.abs(gain) <= 10 * tol)


def first_start(objective: FrontierObjective, fits: LeastSquares) -> NDArray:
    """Return theta at the moment estimates."""
    shape = objective.likelihood.distribution.shapes[0]
    share = _moment_share(objective, fits, shape).clip(0)
    if objective.prior is not None:
        share = np.hypot(share, _PRIOR_SHARE)
    # Beginning beside least squares spares the long creep toward it.
    beside = objective.peaks_at_least_squares
    share = np.where(beside, _NO_SHARE, share.clip(*_FIRST_SHARES))
    return _start(objective, fits, shape, share)


def _moment_share(
    objective: FrontierObjective, fits: LeastSquares, shape: Shape
) -> NDArray:
    """Estimate u's share of the variance: from firm effects, or else from skew."""
    firms, residuals = objective.likelihood.sample.firms, fits.residuals
    n_rows = residuals.shape[1]
    if not firms.are_single:
        within = firms.demean(residuals)
        return 1 - np.vecdot(within, within) / (n_rows - len(firms.sizes))
    if not shape.third:
        return np.zeros(len(residuals))
    third = np.vecdot(residuals * residuals, residuals) / n_rows
    return shape.variance * np.cbrt(np.maximum(-third, 0) / shape.third) ** 2


def _start(
    objective: FrontierObjective, fits: LeastSquares, shape: Shape, share: NDArray
) -> NDArray:
    """Return theta at which u has this shape and this share of the variance."""
    layout, (n_models, k) = objective.likelihood.layout, fits.lift.shape
    lower, upper = objective.bounds
    theta = np.zeros((n_models, k + lower.shape[1]))
    if "scale" in layout:
        sigma_u = np.sqrt(share / shape.variance)
        theta[:, :k] = fits.lift * (shape.mean * sigma_u)[:, None]
        theta[:, k], theta[:, k + 1] = np.log1p(-share) / 2, np.log(sigma_u)
    if "location" in layout:
        theta[:, k + 2] = shape.mu * sigma_u / (1 + sigma_u**2)
    theta[:, k:] = np.clip(theta[:, k:], lower, upper)
    return theta
