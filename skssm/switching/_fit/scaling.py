"""Into unit-free channels and inputs, and back."""

from dataclasses import replace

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


def _root_mean_squares(columns: NDArray) -> NDArray:
    largest = np.abs(columns).max(axis=0, initial=1e-300)  # squares could overflow
    sizes = largest * np.sqrt(np.square(columns / largest).mean(axis=0))
    return np.where(sizes > 0, sizes, 1)


class Scaling:
    """A fit's rows and constraints for the channels ``(y - centre) / scale``.

    The exogenous columns are standardized likewise, and the covariates scaled. So is a
    hidden state, where fixed loadings tie it to the channels' units.
    """

    def __init__(self, rows: Rows, constraints: Constraints) -> None:
        self._fixed = constraints.fixed
        floors = self._scale_channels(rows, constraints)
        values = rows.values - self.centre
        values /= self.scale
        exog = rows.inputs[:, :-1]
        # A shift would tie constraints on the intercepts to other coefficients.
        shifts = constraints.free["intercepts"].all() and (
            "intercepts" not in constraints.shared
            or constraints.is_shared("exog_coefs")
        )
        self._exog_centre = exog.mean(axis=0) * shifts
        self._exog_scale = _root_mean_squares(exog - self._exog_centre)
        self._covariate_scale = _root_mean_squares(rows.covariates)
        inputs = rows.inputs.copy()
        inputs[:, :-1] = (exog - self._exog_centre) / self._exog_scale
        covariates = rows.covariates / self._covariate_scale
        self.rows = replace(rows, values=values, inputs=inputs, covariates=covariates)

        scored = rows.scored(constraints.sizes.n_conditioned)
        n_seen = scored.sum() - np.isnan(values)[scored].sum(axis=0)
        self.log_jacobian = float(n_seen @ np.log(np.abs(self.scale)))
        loadings = np.nan_to_num(self._fixed.loadings) / self.scale[:, None]
        sizes = np.abs(loadings).max(axis=(0, 1)) * self._fixed.kind.has_hidden_state
        self._state_scale = 1 / np.where(sizes > 0, sizes, 1)
        fixed, spreads = self._standardized(self._fixed), None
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

    def _scale_channels(self, rows: Rows, constraints: Constraints) -> NDArray:
        """Set `centre` and `scale`, and return the floors in the new units."""
        if self._fixed.kind.has_counts:
            self.scale = np.ones(rows.values.shape[1])
            self.centre = 0 * self.scale
            return constraints.floor * self.scale
        units = zip(*map(_channel_units, rows.values.T), strict=True)
        self.centre, scale, floors, is_signal = map(np.array, units)
        if is_signal.any():
            floors[~is_signal] *= _FLAG_FLOOR
        varies = scale != 0
        self.scale = np.where(varies, scale, 1)
        if constraints.noise_type == "spherical" and varies.any():
            typical = np.sqrt(np.square(scale[varies]).mean())
            self.scale, floors[:] = np.copysign(typical, self.scale), floors.min()
        if self._fixed.kind.intercepts_depend_on_lags and (
            "intercepts" in constraints.shared
            or not constraints.free["intercepts"].all()
        ):  # a shift would tie these constraints to the lag coefficients
            self.centre[:] = 0
        return np.maximum(floors / self.scale**2, constraints.floor)

    @property
    def pins_regimes(self) -> bool:
        """Whether the user has given the regimes their numbers."""
        return self.rows.known is not None or self.constraints.pins_regimes

    def _standardized(self, parameters: Parameters) -> Parameters:
        shifted = _with_inputs(
            parameters, self._exog_centre, self._exog_scale, self._covariate_scale
        )
        return _with_state(shifted, self._state_scale).rescaled(self.centre, self.scale)

    def start_from(self, parameters: Parameters) -> Parameters:
        """A start in the fit's units, from a model in those of the data."""
        neutral = neutral_parameters(self.rows, parameters.sizes)
        guess = replace(
            self._standardized(parameters),
            initial_means=neutral.initial_means,
            initial_covariances=neutral.initial_covariances,
        )
        return self.constraints.impose(guess)

    def restored(self, parameters: Parameters) -> Parameters:
        """The model in the units of the data, with the fixed entries exact."""
        parameters = _with_state(parameters, 1 / self._state_scale)
        arrays = _with_inputs(
            parameters.rescaled(-self.centre / self.scale, 1 / self.scale),
            -self._exog_centre / self._exog_scale,
            1 / self._exog_scale,
            1 / self._covariate_scale,
        ).arrays()
        for name, fixed in self._fixed.arrays().items():
            arrays[name] = np.where(np.isnan(fixed), arrays[name], fixed)
        if parameters.kind.has_counts:
            arrays["state_covariances"] = count_covariances(arrays["intercepts"])
        return Parameters.from_arrays(parameters.kind, arrays)


def _with_state(parameters: Parameters, scale: NDArray) -> Parameters:
    """The same model for the state ``x / scale``."""
    if (scale == 1).all():
        return parameters
    names = "state_covariances", "initial_covariances", "initial_lag_covariances"
    return replace(
        parameters,
        loadings=parameters.loadings * scale,
        ar_coefs=parameters.ar_coefs * (scale / scale[:, None]),
        initial_means=parameters.initial_means / scale,
        **{name: getattr(parameters, name) / np.outer(scale, scale) for name in names},
    )


def _with_inputs(
    parameters: Parameters, centre: NDArray, scale: NDArray, covariate_scale: NDArray
) -> Parameters:
    """The same model for ``(exog - centre) / scale``, and for scaled covariates."""
    moved = (
        centre != 0
    )  # other unknown (NaN) coefficients must not reach the intercepts
    return replace(
        parameters,
        intercepts=parameters.intercepts
        + parameters.exog_coefs[..., moved] @ centre[moved],
        exog_coefs=parameters.exog_coefs * scale,
        transition_slopes=parameters.transition_slopes * covariate_scale,
    )
