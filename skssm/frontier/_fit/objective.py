"""What a fit maximises: the likelihood within its bounds, with or without a prior."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.least_squares import NOISE_FLOOR, LeastSquares, times
from skssm.frontier._model.likelihood import (
    Evaluation,
    Likelihood,
    count_error_parameters,
)
from skssm.frontier._model.sample import Runs, Sample
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI

# Limits on the scales, relative to the least-squares residuals. At the largest
# sigma_u, a truncated normal is the exponential to ten digits.
_MIN_SIGMA_V = 1e-4
_MIN_SIGMA_U = 1e-3
_MAX_SIGMA = 1e5
# Decay may change a row's inefficiency by at most the exponential of this.
_MAX_LOG_EXPOSURE = 8.0
# A huge mu that barely decays imitates a trend, along a ridge without end.
_MAX_LOCATION = 15.0
# A climb that gets to this sigma_u without beating least squares never will.
_HOPELESS_SIGMA_U = 0.1


class Prior(NamedTuple):
    """A normal density of theta, flat in the intercept and in log sigma_v."""

    mean: NDArray
    precision: NDArray
    log_constant: NDArray

    def take(self, models: NDArray) -> "Prior":
        return Prior(*(part[models] for part in self))

    def __call__(self, theta: NDArray) -> Evaluation:
        gradient = times(self.precision, self.mean - theta)
        value = self.log_constant + np.vecdot(theta - self.mean, gradient) / 2
        return Evaluation(value, gradient, -self.precision)


def unit_free_prior(fits: LeastSquares, sample: Sample, n_errors: int) -> Prior:
    """Return the prior under which models are compared.

    Slopes are N(0, var(y) cov(X)^-1). log(sigma_u / sigma_v) and all further error
    parameters are N(0, 1). The intercept has density one in the units of y.
    Without one, the frontier's mean is N(0, mean(y^2)) instead, so that a column of
    ones gives the slopes the same prior as an intercept does.
    """
    n_models, k = fits.coef.shape
    slopes = slice(int(sample.fit_intercept), k)
    mean = np.zeros((n_models, k + n_errors))
    mean[:, slopes] = -fits.coef[:, slopes] / fits.scale[:, None]
    contrasts = np.eye(n_errors)[1:]
    contrasts[:1, 0] = -1
    precision = np.zeros((n_models, k + n_errors, k + n_errors))
    means = sample.gram[0, fits.subsets[:, slopes]]  # zero beside an intercept
    level = means[:, :, None] * means[:, None]
    variance = max(1 - sample.cross[0] ** 2, NOISE_FLOOR)
    gram = (fits.gram[:, slopes, slopes] - level) / variance + level
    precision[:, slopes, slopes] = gram * fits.scale[:, None, None] ** 2
    precision[:, k:, k:] = contrasts.T @ contrasts
    log_constant = (
        np.linalg.slogdet(gram)[1] / 2
        + k * np.log(fits.scale)
        + sample.fit_intercept * np.log(np.abs(sample.target_scaling.scale))
        - (gram.shape[1] + n_errors - 1) * LOG_ROOT_TWO_PI
    )
    return Prior(mean, precision, log_constant)


@dataclass(frozen=True)
class FrontierObjective:
    """The solver's view of a stack of models."""

    likelihood: Likelihood
    prior: Prior | None
    gram: NDArray
    bounds: tuple[NDArray, NDArray]
    least_squares_value: NDArray
    wrong_way: NDArray  # whether the residuals' skew, or firm effects, speak against u

    @classmethod
    def around(
        cls,
        fits: LeastSquares,
        sample: Sample,
        distribution: Distribution,
        with_prior: bool,
    ) -> "FrontierObjective":
        likelihood = Likelihood.around(fits, sample, distribution)
        n_errors = count_error_parameters(sample, distribution)
        squares = np.vecdot(fits.residuals, fits.residuals)
        return cls(
            likelihood=likelihood,
            prior=unit_free_prior(fits, sample, n_errors) if with_prior else None,
            gram=fits.gram,
            bounds=_bounds(likelihood, fits.scale, n_errors),
            least_squares_value=-sample.n_rows * LOG_ROOT_TWO_PI - squares / 2,
            wrong_way=_is_wrong_way(fits.residuals, sample.firms),
        )

    def __call__(self, theta: NDArray) -> Evaluation:
        result = self.likelihood(theta)
        if self.prior is None:
            return result
        return Evaluation(*map(np.add, result, self.prior(theta)))

    def take(self, models: NDArray) -> "FrontierObjective":
        return FrontierObjective(
            self.likelihood.take(models),
            None if self.prior is None else self.prior.take(models),
            self.gram[models],
            (self.bounds[0][models], self.bounds[1][models]),
            self.least_squares_value[models],
            self.wrong_way[models],
        )

    def with_noise_floor(self, log_sigma_v: NDArray) -> "FrontierObjective":
        lower, upper = self.bounds[0].copy(), self.bounds[1]
        lower[:, 0] = np.maximum(lower[:, 0], log_sigma_v)
        return replace(self, bounds=(lower, upper))

    @property
    def peaks_at_least_squares(self) -> NDArray:
        """Mark the models for which sigma_u = 0 is known to be a local maximum."""
        has_intercept = self.likelihood.sample.fit_intercept
        plain = has_intercept and self.prior is None and self.bounds[0].shape[1] == 2
        return self.wrong_way & plain

    def is_hopeless(self, theta: NDArray, value: NDArray) -> NDArray:
        """Mark climbs toward that maximum, which they would only ever creep up on."""
        limit = _log_firm_scale(_HOPELESS_SIGMA_U, self.likelihood.sample)
        close = (theta[:, -1] < limit) & (value < self.least_squares_value)
        return close & self.peaks_at_least_squares


def _is_wrong_way(residuals: NDArray, firms: Runs) -> NDArray:
    """Mark where the likelihood falls as sigma_u leaves zero."""
    if firms.are_single:
        return np.vecdot(residuals * residuals, residuals) >= 0
    sums = firms.sum(residuals)
    return np.vecdot(sums, sums) <= np.vecdot(residuals, residuals)


def _log_firm_scale(sigma_u: float, sample: Sample) -> float:
    """Shrink a limit on sigma_u as the noise in a firm's mean residual shrinks."""
    return np.log(sigma_u / np.sqrt(sample.firms.sizes[-1]))


def _bounds(
    likelihood: Likelihood, scale: NDArray, n_errors: int
) -> tuple[NDArray, NDArray]:
    sample = likelihood.sample
    upper = np.full((len(scale), n_errors), np.inf)
    lower = -upper
    upper[:, :2] = np.log(_MAX_SIGMA)
    lower[:, 0] = np.log(np.maximum(_MIN_SIGMA_V, NOISE_FLOOR / scale))
    lower[:, 1:2] = _log_firm_scale(_MIN_SIGMA_U, sample)
    if sample.ages is not None:
        upper[:, -1] = _MAX_LOG_EXPOSURE / np.abs(sample.ages).max()
        lower[:, -1] = -upper[:, -1]
        upper[:, 2:-1] = _MAX_LOCATION
    return lower, upper
