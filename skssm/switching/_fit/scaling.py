"""A fit's frame: into unit-free channels, and back out with the regimes in order."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.em import Problem, Schedule
from skssm.switching._fit.start import neutral_parameters
from skssm.switching._model.inference import split_rows
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import spectral_radius


def _median(values: NDArray) -> float:
    middle = len(values) // 2
    return np.partition(values, middle)[middle]


def _channel_units(channel: NDArray) -> tuple[float, float]:
    """A typical value and a typical step, which trends and outliers do not inflate.

    The step has the sign of the first change, so that even a channel's direction
    leaves no trace in the fit. It is zero for a constant channel.
    """
    seen = channel[~np.isnan(channel)]
    steps = np.diff(seen)
    steps = steps[steps != 0]
    if not steps.size:
        return seen[0], 0.0
    # The bound matters when most steps are only rounding errors.
    size = max(_median(np.abs(steps)), 1e-8 * np.ptp(seen))
    sign = np.sign(steps[0])
    return sign * _median(sign * seen), sign * size


class Scaling:
    """A fit's rows and constraints for the channels ``(y - centre) / scale``."""

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        self._fixed = constraints.fixed
        sizes = self._fixed.sizes
        self.centre, scale = np.array([*map(_channel_units, rows.values.T)]).T
        varies = scale != 0
        self.scale = np.where(varies, scale, 1)
        if constraints.noise_type == "spherical" and varies.any():
            self.scale[:] = np.copysign(
                np.sqrt(np.square(scale[varies]).mean()), self.scale
            )
        if sizes.kind.intercepts_depend_on_lags and (
            "intercepts" in constraints.shared
            or not constraints.free("intercepts").all()
        ):  # a shift would tie these constraints to the lag coefficients
            self.centre[:] = 0
        values = rows.values - self.centre
        values /= self.scale
        self.rows = replace(rows, values=values)
        scored = rows.scored(sizes.n_conditioned)
        n_cells = scored.sum() - np.isnan(values)[scored].sum(axis=0)
        self._log_jacobian = n_cells @ np.log(np.abs(self.scale))
        self.problem = Problem(
            replace(constraints, fixed=self._fixed.rescaled(self.centre, self.scale)),
            schedule,
            split_rows(rows, sizes),
            int(scored.sum()),
        )

    @property
    def pins_regimes(self) -> bool:
        """Whether the user has given the regimes their numbers."""
        return self.rows.known is not None or self.problem.constraints.pins_regimes

    def start_from(self, parameters: Parameters) -> Parameters:
        """A start in the fit's units, from a model in those of the data."""
        neutral = neutral_parameters(replace(self.rows), parameters.sizes)
        guess = replace(
            parameters.rescaled(self.centre, self.scale),
            initial_means=neutral.initial_means,
            initial_covariances=neutral.initial_covariances,
        )
        return self.problem.constraints.impose(guess)

    def restored(self, parameters: Parameters) -> Parameters:
        """The model in the units of the data, with the fixed entries exact."""
        arrays = parameters.rescaled(-self.centre / self.scale, 1 / self.scale).arrays()
        for name, fixed in self._fixed.arrays().items():
            arrays[name] = np.where(np.isnan(fixed), arrays[name], fixed)
        return Parameters.from_arrays(parameters.kind, arrays)

    def mean_log_likelihoods(self, history: tuple[float, ...] | float) -> NDArray:
        """Means per scored row, in the units of the data."""
        return np.array(history) - self._log_jacobian / self.problem.n_scored


def calm_first(parameters: Parameters) -> NDArray:
    """Order the regimes by the volume of their one-step noise.

    Ties, as under a shared covariance, go by the channels' means and then by the
    spectral radius.
    """
    loadings = parameters.loadings
    noises = loadings @ parameters.state_covariances @ loadings.mT
    volumes = np.linalg.slogdet(noises + parameters.noise_covariance)[1]
    means = parameters.kind.regime_means(parameters).T[::-1]
    return np.lexsort(
        [
            spectral_radius(parameters.ar_coefs),
            *means,
            np.round(volumes - volumes[0], 9),
        ]
    )
