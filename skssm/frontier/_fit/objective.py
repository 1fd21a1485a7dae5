"""What a fit maximizes: the likelihood within its bounds, with or without a prior."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.constraints import LinearConstraints
from skssm.frontier._model.cut_normal import LOG_ROOT_TWO_PI
from skssm.frontier._model.design_matrices import Evaluation
from skssm.frontier._model.distributions import Distribution
from skssm.frontier._model.layout import MIN_SIGMA_V, SCALE_NAMES, Layout
from skssm.frontier._model.least_squares import NOISE_FLOOR, LeastSquares, matvec
from skssm.frontier._model.likelihood import Likelihood
from skssm.frontier._model.sample import Sample, weighted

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


class Settings(NamedTuple):
    distribution: Distribution
    standard_errors: str
    with_prior: bool
    max_iter: int
    tol: float
    with_nested: bool = True  # whether to check each fit against those nested in it


class Prior(NamedTuple):
    """A normal density of theta, flat in the intercept and in log sigma_v."""

    mean: NDArray
    hessian: NDArray  # minus the precision
    log_constant: NDArray

    def __call__(self, theta: NDArray, models: NDArray) -> Evaluation:
        offset, hessian = theta - self.mean[models], self.hessian[models]
        gradient = matvec(hessian, offset)
        value = self.log_constant[models] + np.vecdot(offset, gradient) / 2
        return Evaluation(value, gradient, hessian)


@dataclass(frozen=True)
class FrontierObjective:
    """The solver's view of a stack of problems, of which a model may have several."""

    fits: LeastSquares
    layout: Layout
    settings: Settings
    likelihood: Likelihood
    prior: Prior | None
    constraints: LinearConstraints | None  # on the coefficients; all starts obey them
    # The rest are by problem.
    models: NDArray  # positions in `fits`
    lower: NDArray  # bounds on theta, like the next
    upper: NDArray
    null_peak: NDArray  # the height of a known local maximum at sigma_u = 0, or -inf
    cutoff: NDArray  # below this value only the height is wanted, and from one start
    to_beat: NDArray  # an ascent that cannot reach this value is pruned

    @classmethod
    def around(
        cls, fits: LeastSquares, sample: Sample, settings: Settings
    ) -> "FrontierObjective":
        layout = Layout(sample, settings.distribution, fits.subsets.shape[1])
        constraints = sample.constraints and sample.constraints.on_changes(
            fits.subsets[0], fits.coef[0], fits.scale[0]
        )
        n, (lower, upper) = len(fits.scale), _bounds(layout, fits.scale)
        never = np.full(n, -np.inf)
        return cls(
            fits=fits,
            layout=layout,
            settings=settings,
            likelihood=Likelihood(fits, layout),
            prior=unit_free_prior(fits, layout) if settings.with_prior else None,
            constraints=constraints,
            models=np.arange(n),
            lower=lower,
            upper=upper,
            null_peak=never if settings.with_prior else _null_peak(fits, layout),
            cutoff=never,
            to_beat=never,
        )

    def __call__(self, theta: NDArray) -> Evaluation:
        result = self.likelihood(theta, self.models)
        if self.prior is not None:
            for total, part in zip(result, self.prior(theta, self.models), strict=True):
                total += part
        return result

    def take(self, problems: NDArray) -> "FrontierObjective":
        names = "models", "lower", "upper", "null_peak", "cutoff", "to_beat"
        return replace(self, **{name: getattr(self, name)[problems] for name in names})

    @property
    def precision(self) -> float:
        """The error in a value, within which a step may seem to lose."""
        return _QUADRATURE_PRECISION * (self.layout.panel != "persistent")

    @property
    def margin(self) -> float:
        """By how much a maximum must beat another, so that rounding never chooses."""
        return 10 * self.settings.tol + self.precision

    def limits(self, name: str) -> tuple[NDArray, NDArray]:
        """Return the bounds on a block's constant."""
        return self.lower[:, self.layout[name]], self.upper[:, self.layout[name]]

    def clip(self, theta: NDArray) -> NDArray:
        return theta.clip(self.lower, self.upper)

    def on_bounds(self, theta: NDArray) -> tuple[NDArray, NDArray]:
        """Mark the parameters that are on their lower, and on their upper, bound."""
        return theta < self.lower + 1e-6, theta > self.upper - 1e-6

    def holding(self, values: NDArray) -> "FrontierObjective":
        """Hold the parameters at these values of theta, except where they are NaN."""
        lower, upper = np.where(np.isnan(values), (self.lower, self.upper), values)
        return replace(self, lower=lower, upper=upper)

    def is_held(self, name: str) -> NDArray:
        return np.equal(*self.limits(name))

    def is_pruned(
        self, theta: NDArray, value: NDArray, gain: NDArray, ahead: NDArray | float
    ) -> NDArray:
        """Mark the ascents that cannot reach a known maximum, or `ahead`."""
        sample = self.layout.sample
        gap = _PRUNING_GAP if sample.n_rows >= FEW_ROWS else FAR_BEHIND
        behind = value + _PRUNING_GAINS * gain + gap < np.maximum(self.to_beat, ahead)
        # An ascent would only ever creep up on the maximum at sigma_u = 0.
        is_small = theta[:, -1] < _log_firm_scale(_PRUNING_SIGMA_U, sample)
        return behind | is_small & (value < self.null_peak)


def unit_free_prior(fits: LeastSquares, layout: Layout) -> Prior:
    """Return a prior that no shift or change of units can alter.

    Slopes are N(0, var(y) cov(X)^-1). The logarithm of each scale over sigma_v, and all
    further error parameters, are N(0, 1). The intercept has density one in the units of
    y. Without one, the frontier's mean is N(0, mean(y^2)) instead, so that a column of
    ones gives the slopes the same prior as an intercept does.
    """
    sample, (n_models, k) = layout.sample, fits.coef.shape
    slopes = slice(int(sample.fit_intercept), k)
    mean = np.zeros((n_models, layout.size))
    mean[:, slopes] = -fits.coef[:, slopes] / fits.scale[:, None]
    contrasts = np.eye(layout.n_errors)[1:]
    contrasts[layout.is_log_scale[1:], 0] = -1
    precision = np.zeros((n_models, layout.size, layout.size))
    means = sample.gram[0, fits.subsets[:, slopes]]  # zero beside an intercept
    level = means[:, :, None] * means[:, None]
    variance = max(1 - sample.cross[0] ** 2, NOISE_FLOOR)
    gram = (fits.gram[:, slopes, slopes] - level) / variance + level
    precision[:, slopes, slopes] = gram * fits.scale[:, None, None] ** 2
    precision[:, k:, k:] = contrasts.T @ contrasts
    log_constant = (
        np.linalg.slogdet(gram)[1] / 2
        + k * np.log(fits.scale)
        + sample.fit_intercept * np.log(abs(sample.target_scale))
        - (gram.shape[1] + len(contrasts)) * LOG_ROOT_TWO_PI
    )
    return Prior(mean, -precision, log_constant)


def least_squares_value(fits: LeastSquares, sample: Sample) -> NDArray:
    """Return the normal log-likelihood; under fixed effects, that within firms."""
    squares, count = sample.n_rows * (fits.scale > NOISE_FLOOR), sample.total_weight
    variance = np.maximum(squares / count, 1)  # an exact fit has the unit as its floor
    value = -count * (LOG_ROOT_TWO_PI + np.log(variance) / 2) - squares / variance / 2
    if sample.panel == "true_fixed":
        value += weighted(np.log(sample.firms.sizes), sample.firm_weights).sum() / 2
    return value


def _null_peak(fits: LeastSquares, layout: Layout) -> NDArray:
    """Return least squares' height where the likelihood falls as sigma_u leaves 0."""
    sample, is_wrong = layout.sample, fits.skew >= 0
    if sample.shares_inefficiency:  # then u shows in firm effects, not in the skew
        sums = sample.firms.sum(fits.residuals)
        is_wrong = np.vecdot(weighted(sums, sample.firm_weights), sums) <= sample.n_rows
    is_wrong &= layout.n_errors == 2 and "scale" in layout and sample.fit_intercept
    return np.where(is_wrong, least_squares_value(fits, sample), -np.inf)


def _log_firm_scale(sigma: float, sample: Sample) -> float:
    """Shrink a limit on a scale as the noise in a firm's mean residual shrinks."""
    return np.log(sigma / sample.firms.sizes[-1] ** 0.5)


def _bounds(layout: Layout, scale: NDArray) -> tuple[NDArray, NDArray]:
    sample = layout.sample
    upper = np.full((len(scale), layout.size), np.inf)
    lower = -upper
    for name in SCALE_NAMES.keys() & layout.blocks:
        lower[:, layout[name]] = _log_firm_scale(_MIN_FIRM_SIGMA, sample)
        upper[:, layout[name]] = np.log(MAX_SIGMA)
    lower[:, layout["noise"]] = np.log(np.maximum(MIN_SIGMA_V, NOISE_FLOOR / scale))
    if "scale" in layout:
        lower[:, layout["scale"]] = np.log(_MIN_SIGMA_U)
        if sample.shares_inefficiency:
            lower[:, layout["scale"]] = _log_firm_scale(_MIN_SIGMA_U, sample)
    if "location" in layout:
        upper[:, layout["scale"]] = np.log(_MAX_TRUNCATED_SIGMA_U)
    if "serial" in layout:
        upper[:, layout["serial"]] = np.arctanh(_MAX_RHO)
        lower[:, layout["serial"]] = -np.arctanh(_MAX_RHO)
    if "decay" in layout and sample.ages is not None:
        upper[:, layout["decay"]] = _MAX_LOG_EXPOSURE / np.abs(sample.ages).max()
        lower[:, layout["decay"]] = -upper[:, layout["decay"]]
        if "location" in layout:
            upper[:, layout["location"]] = _MAX_LOCATION
    return lower, upper
