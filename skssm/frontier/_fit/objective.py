"""What a fit maximizes: the likelihood within its bounds, with or without a prior."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.prior import Prior, unit_free_prior
from skssm.frontier._model.constraints import LinearConstraints
from skssm.frontier._model.design_matrices import Evaluation
from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.layout import MIN_SIGMA_V, Layout
from skssm.frontier._model.least_squares import NOISE_FLOOR, LeastSquares
from skssm.frontier._model.likelihood import Likelihood
from skssm.frontier._model.sample import Sample, weighted
from skssm.frontier._model.truncated_normal import LOG_ROOT_TWO_PI

# Limits on the scales, relative to the least-squares residuals. Beyond them the
# likelihood is so flat in a logarithm that Newton's method only creeps.
_MIN_SIGMA_U = 1e-3
_MIN_FIRM_SIGMA = 1e-2
_MAX_TRUNCATED_SIGMA_U = 100.0
MAX_SIGMA = 1e5  # here a truncated normal is the exponential to ten digits
# Decay may change a row's inefficiency by at most the exponential of this.
_MAX_LOG_EXPOSURE = 8.0
# Beyond this, AR(1) noise is a random walk over any panel's length.
_MAX_RHO = 0.999
# A huge mu that barely decays imitates a trend, along a ridge without end.
_MAX_LOCATION = 15.0
# An ascent is pruned if sigma_u falls to this while least squares is still higher.
_PRUNING_SIGMA_U = 0.1
# It is also pruned if it trails the best log-likelihood by this multiple of its Newton
# step's predicted gain, plus this gap.
_PRUNING_GAINS = 4.0
_PRUNING_GAP = 3.0
# With fewer rows than this, the likelihood is far from quadratic and has many maxima.
FEW_ROWS = 250
# Even there, no ascent or second start makes up this much log-likelihood.
FAR_BEHIND = 25.0
# The quadrature's nodes move with the parameters, which roughens the likelihood.
_QUADRATURE_PRECISION = 1e-8


@dataclass(frozen=True)
class FrontierObjective:
    """The solver's view of a stack of models."""

    likelihood: Likelihood
    prior: Prior | None
    gram: NDArray  # the metric of a step in the coefficients
    bounds: tuple[NDArray, NDArray]  # on the errors' parameters: (models, errors) each
    least_squares_value: NDArray
    wrong_skew: NDArray  # whether the residuals' skew, or firm effects, speak against u
    to_beat: NDArray  # an ascent that cannot reach this value is pruned
    constraints: LinearConstraints | None  # on the coefficients; all starts obey them

    @classmethod
    def around(
        cls,
        fits: LeastSquares,
        sample: Sample,
        distribution: Distribution,
        with_prior: bool,
    ) -> "FrontierObjective":
        likelihood = Likelihood.around(fits, sample, distribution)
        constraints = sample.constraints and sample.constraints.on_changes(
            fits.subsets[0], fits.coef[0], fits.scale[0]
        )
        return cls(
            likelihood=likelihood,
            prior=unit_free_prior(fits, likelihood.layout) if with_prior else None,
            gram=fits.gram,
            bounds=_bounds(likelihood.layout, fits.scale),
            least_squares_value=_least_squares_value(fits.residuals, sample),
            wrong_skew=_is_wrong_skew(fits.residuals, sample),
            to_beat=np.full(len(fits.scale), -np.inf),
            constraints=constraints,
        )

    def __call__(self, theta: NDArray) -> Evaluation:
        result = self.likelihood(theta)
        if self.prior is not None:
            for total, part in zip(result, self.prior(theta), strict=True):
                total += part
        return result

    def take(self, models: NDArray) -> "FrontierObjective":
        return FrontierObjective(
            self.likelihood.take(models),
            None if self.prior is None else self.prior.take(models),
            self.gram[models],
            (self.bounds[0][models], self.bounds[1][models]),
            self.least_squares_value[models],
            self.wrong_skew[models],
            self.to_beat[models],
            self.constraints,
        )

    @property
    def layout(self) -> Layout:
        return self.likelihood.layout

    @property
    def is_log_scale(self) -> NDArray:
        return self.layout.is_log_scale[self.layout.n_terms :]

    @property
    def precision(self) -> float:
        """The error in a value, within which a step may seem to lose."""
        return _QUADRATURE_PRECISION * (self.layout.sample.panel != "persistent")

    def limits(self, name: str) -> tuple[NDArray, NDArray]:
        """Return the bounds on a block's constant."""
        at = self.layout[name] - self.layout.n_terms
        return self.bounds[0][:, at], self.bounds[1][:, at]

    def clip(self, theta: NDArray) -> NDArray:
        k = self.layout.n_terms
        return np.concatenate([theta[:, :k], theta[:, k:].clip(*self.bounds)], axis=1)

    def holding(self, values: NDArray) -> "FrontierObjective":
        """Hold the parameters at these values of theta, except where they are NaN."""
        values = values[:, self.layout.n_terms :]
        lower, upper = np.where(np.isnan(values), self.bounds, values)
        return replace(self, bounds=(lower, upper))

    def is_held(self, name: str) -> NDArray:
        return np.equal(*self.limits(name))

    def with_noise_floor(self, log_sigma_v: NDArray) -> "FrontierObjective":
        lower, upper = self.bounds[0].copy(), self.bounds[1]
        lower[:, 0] = np.maximum(lower[:, 0], log_sigma_v)
        return replace(self, bounds=(lower, upper))

    @property
    def peaks_at_least_squares(self) -> NDArray:
        """Mark the models for which sigma_u = 0 is known to be a local maximum."""
        layout = self.layout
        plain = layout.size - layout.n_terms == 2 and "scale" in layout
        return self.wrong_skew & (
            plain and layout.sample.fit_intercept and self.prior is None
        )

    def heads_for_least_squares(self, theta: NDArray, value: NDArray) -> NDArray:
        """Mark ascents toward that maximum, which they would only ever creep up on."""
        heading = self.peaks_at_least_squares & (value < self.least_squares_value)
        limit = _log_firm_scale(_PRUNING_SIGMA_U, self.layout.sample)
        return heading & (theta[:, -1] < limit)

    def is_pruned(
        self, theta: NDArray, value: NDArray, gain: NDArray, ahead: NDArray | float
    ) -> NDArray:
        """Mark the ascents that cannot reach a known maximum, or `ahead`."""
        gap = _PRUNING_GAP if self.layout.sample.n_rows >= FEW_ROWS else FAR_BEHIND
        reach = value + _PRUNING_GAINS * gain + gap
        behind = reach < np.maximum(self.to_beat, ahead)
        return behind | self.heads_for_least_squares(theta, value)


def _least_squares_value(residuals: NDArray, sample: Sample) -> NDArray:
    """Return the normal log-likelihood; under fixed effects, that within firms."""
    squares = np.vecdot(weighted(residuals, sample.weights), residuals)
    count = sample.total_weight
    variance = np.maximum(squares / count, 1)  # an exact fit has the unit as its floor
    value = -count * (LOG_ROOT_TWO_PI + np.log(variance) / 2) - squares / variance / 2
    if sample.panel == "true_fixed":
        value += weighted(np.log(sample.firms.sizes), sample.firm_weights).sum() / 2
    return value


def _is_wrong_skew(residuals: NDArray, sample: Sample) -> NDArray:
    """Mark where the likelihood falls as sigma_u leaves zero."""
    scaled = weighted(residuals, sample.weights)
    if not sample.shares_inefficiency:
        return np.einsum("mr,mr,mr->m", scaled, residuals, residuals) >= 0
    sums = sample.firms.sum(residuals)
    between = np.vecdot(weighted(sums, sample.firm_weights), sums)
    return between <= np.vecdot(scaled, residuals)


def _log_firm_scale(sigma: float, sample: Sample) -> float:
    """Shrink a limit on a scale as the noise in a firm's mean residual shrinks."""
    return np.log(sigma / np.sqrt(sample.firms.sizes[-1]))


def _bounds(layout: Layout, scale: NDArray) -> tuple[NDArray, NDArray]:
    sample = layout.sample
    upper = np.full((len(scale), layout.size), np.inf)
    lower = -upper
    upper[:, layout.is_log_scale] = np.log(MAX_SIGMA)
    lower[:, layout.is_log_scale] = _log_firm_scale(_MIN_FIRM_SIGMA, sample)
    lower[:, layout["noise"]] = np.log(np.maximum(MIN_SIGMA_V, NOISE_FLOOR / scale))
    if "scale" in layout:
        lower[:, layout["scale"]] = np.log(_MIN_SIGMA_U)
        if sample.shares_inefficiency:
            lower[:, layout["scale"]] = _log_firm_scale(_MIN_SIGMA_U, sample)
    if "location" in layout:
        upper[:, layout["scale"]] = np.log(_MAX_TRUNCATED_SIGMA_U)
    if sample.is_serial:
        upper[:, layout["serial"]] = np.arctanh(_MAX_RHO)
        lower[:, layout["serial"]] = -np.arctanh(_MAX_RHO)
    if sample.ages is not None:
        upper[:, layout["decay"]] = _MAX_LOG_EXPOSURE / np.abs(sample.ages).max()
        lower[:, layout["decay"]] = -upper[:, layout["decay"]]
        if "location" in layout:
            upper[:, layout["location"]] = _MAX_LOCATION
    return lower[:, layout.n_terms :], upper[:, layout.n_terms :]
