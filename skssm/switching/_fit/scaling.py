"""Into unit-free channels and inputs, and back."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.shrinkage import with_shrinkage
from skssm.switching._fit.starts.features import neutral_parameters
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.poisson import count_covariances
from skssm.switching._model.rows import Rows

_GRID_TOLERANCE = 0.02  # of a grid's step; lets in values stored in single precision
# Beside other signals, a channel with two values gets this many times a fair coin's
# variance. Regimes that follow a lasting flag then gain at most 1/32 nat per row; at a
# quarter of it, they could beat a shift of 1.5 standard deviations in three channels.
_FLAG_FLOOR = 16
# With a hidden state the gradient divides sums of squares by the noise's, and loses all
# digits below this share of a channel's mean square. So that is a floor too, up to a
# small share of a squared step, and is added to fixed variances, which may be zero.
_RESOLUTION, _MAX_RESOLVED = 1e-9, 1e-3


def _median(values: NDArray) -> float:
    middle = len(values) // 2
    return np.partition(values, middle)[middle]


def _channel_units(channel: NDArray) -> tuple[float, float, float, bool]:
    """A typical value and step, a floor, and whether there are over two values.

    Trends and outliers do not inflate the step. It has the sign of the first change,
    so that even a channel's direction leaves no trace in the fit, and is zero for a
    constant channel.
    """
    seen = channel[~np.isnan(channel)]
    steps = np.diff(seen)
    steps = steps[steps != 0]
    if not steps.size:
        return seen[0], 0.0, 0.0, False
    sizes, span, sign = np.abs(steps), np.ptp(seen), np.sign(steps[0])
    # The bound matters when most steps are only rounding errors.
    size = max(_median(sizes), 1e-8 * span)
    floor = _rounding_variance(sizes, span, has_ties=len(steps) < len(seen) - 1)
    return sign * _median(sign * seen), sign * size, floor, sizes.min() < span


def _rounding_variance(sizes: NDArray, span: float, has_ties: bool) -> float:
    """The least variance that a channel with steps of these sizes can resolve.

    Below it, a regime would gain without bound from rows that repeat a value. Two
    values get the variance of a fair coin.
    """
    grid = sizes.min()
    if grid == span:
        return grid**2 / 4
    if has_ties and grid > 1e-8 * span:
        multiples = sizes / grid
        if np.abs(multiples - multiples.round()).max() < _GRID_TOLERANCE:
            return grid**2 / 12
    return 0.0


def _normalized(columns: NDArray) -> tuple[NDArray, NDArray]:
    """The columns with a mean square of 1, and what they were divided by."""
    largest = np.abs(columns).max(axis=0, initial=1e-300)  # squares could overflow
    sizes = largest * np.sqrt(np.square(columns / largest).mean(axis=0))
    sizes[sizes == 0] = 1
    return columns / sizes, sizes


def _units_of_channels(rows: Rows, constraints: Constraints) -> tuple[NDArray, ...]:
    """The channels' centres and scales, and their floors in the new units."""
    kind, ones = constraints.sizes.kind, np.ones(rows.values.shape[1])
    if kind.has_counts:
        return 0 * ones, ones, constraints.floor * ones
    units = zip(*map(_channel_units, rows.values.T), strict=True)
    centre, steps, floors, is_signal = map(np.array, units)
    if is_signal.any():
        floors[~is_signal] *= _FLAG_FLOOR
    scale = np.where(steps != 0, steps, 1)
    if constraints.noise_type == "spherical" and steps.any():
        typical = np.sqrt(np.square(steps[steps != 0]).mean())
        scale, floors[:] = np.copysign(typical, scale), floors.min()
    has_own = "intercepts" not in constraints.shared
    is_free = has_own and constraints.free["intercepts"].all()
    if kind.intercepts_depend_on_lags and not is_free:
        centre[:] = 0  # a shift would tie their constraints to the lag coefficients
    return centre, scale, np.maximum(floors / scale**2, constraints.floor)


class _Units(NamedTuple):
    """What is taken from the variables of a model, and what then divides them."""

    centre: NDArray
    exog_centre: NDArray
    scale: NDArray
    exog_scale: NDArray
    covariate_scale: NDArray
    state_scale: NDArray

    def inverse(self) -> Self:
        centres = -self.centre / self.scale, -self.exog_centre / self.exog_scale
        return type(self)(*centres, *(1 / scale for scale in self[2:]))

    def convert(self, parameters: Parameters) -> Parameters:
        """The same model in these units."""
        # Unknown (NaN) coefficients of columns that stay must not reach the intercepts.
        moved, state = self.exog_centre != 0, self.state_scale
        shifts = parameters.exog_coefs[..., moved] @ self.exog_centre[moved]
        names = "state_covariances", "initial_covariances", "initial_lag_covariances"
        return replace(
            parameters,
            intercepts=parameters.intercepts + shifts,
            exog_coefs=parameters.exog_coefs * self.exog_scale,
            transition_slopes=parameters.transition_slopes * self.covariate_scale,
            loadings=parameters.loadings * state,
            ar_coefs=parameters.ar_coefs * (state / state[:, None]),
            initial_means=parameters.initial_means / state,
            **{x: getattr(parameters, x) / np.outer(state, state) for x in names},
        ).rescaled(self.centre, self.scale)


class Scaling:
    """A fit's rows and constraints for the channels ``(y - centre) / scale``.

    The exogenous columns are standardized likewise, and the covariates scaled. So is a
    hidden state, where fixed loadings tie it to the channels' units.
    """

    def __init__(self, rows: Rows, constraints: Constraints) -> None:
        self._fixed = constraints.fixed
        centre, scale, floors = _units_of_channels(rows, constraints)
        values = rows.values - centre
        values /= scale
        exog, inputs = rows.inputs[:, :-1], rows.inputs.copy()
        # A shift would tie constraints on the intercepts to other coefficients.
        has_own = "intercepts" not in constraints.shared
        shifts = constraints.is_shared("exog_coefs") | has_own
        exog_centre = exog.mean(axis=0) * shifts * constraints.free["intercepts"].all()
        inputs[:, :-1], exog_scale = _normalized(exog - exog_centre)
        covariates, covariate_scale = _normalized(rows.covariates)
        self.rows = replace(rows, values=values, inputs=inputs, covariates=covariates)

        scored = rows.scored(constraints.sizes.n_conditioned)
        n_seen = scored.sum() - np.isnan(values)[scored].sum(axis=0)
        self.log_jacobian = float(n_seen @ np.log(np.abs(scale)))
        loadings = np.nan_to_num(self._fixed.loadings) / scale[:, None]
        sizes = np.abs(loadings).max(axis=(0, 1)) * self._fixed.kind.has_hidden_state
        scales = scale, exog_scale, covariate_scale, 1 / np.where(sizes > 0, sizes, 1)
        self._units = _Units(centre, exog_centre, *scales)
        fixed, spreads = self._units.convert(self._fixed), None
        if fixed.kind.has_hidden_state:
            spreads = np.nanmean(np.square(values), axis=0) + 1
            spreads += np.square(np.nan_to_num(fixed.intercepts)).max(axis=0)
            resolved = np.minimum(_RESOLUTION * spreads, _MAX_RESOLVED)
            floors = np.maximum(floors, resolved)
            noise = fixed.noise_covariance + np.diag(resolved)
            fixed = replace(fixed, noise_covariance=noise)
        self.constraints = replace(
            constraints, fixed=fixed, floor=floors, spreads=spreads
        )
        if count := constraints.shrinkage:
            self.constraints = with_shrinkage(self.rows, self.constraints, count)

    def start_from(self, parameters: Parameters) -> Parameters:
        """A start in the fit's units, from a model in those of the data."""
        neutral = neutral_parameters(self.rows, parameters.sizes)
        guess = replace(
            self._units.convert(parameters),
            initial_means=neutral.initial_means,
            initial_covariances=neutral.initial_covariances,
        )
        return self.constraints.impose(guess)

    def restored(self, parameters: Parameters) -> Parameters:
        """The model in the units of the data, with the fixed entries exact."""
        arrays = self._units.inverse().convert(parameters).arrays()
        for name, fixed in self._fixed.arrays().items():
            arrays[name] = np.where(np.isnan(fixed), arrays[name], fixed)
        if parameters.kind.has_counts:
            arrays["state_covariances"] = count_covariances(arrays["intercepts"])
        return Parameters.from_arrays(parameters.kind, arrays)
