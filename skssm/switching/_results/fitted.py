"""A fitted model, apart from its estimator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skssm.switching._input.series import Series
from skssm.switching._input.time_grid import ANY_GRID, TimeGrid
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.presample import presample
from skssm.switching._model.transitions import Carry


@dataclass(frozen=True)
class FittedModel:
    """Checked parameters, and where and how sequences start.

    `centre` is `transition_means_`, `ends` is `end_of_fit_` and `grid` is `time_grid_`.
    With a duration, `parameters` are the plain model's, and `tempered` labels the rows.
    """

    parameters: Parameters
    starts_stationary: bool
    centre: NDArray
    ends: Any
    grid: Any
    initial_state: str
    n_jobs: int | None
    tempered: Self | None = None

    def untempered(self) -> Self:
        if not self.parameters.kind.duration:
            return self
        return replace(self, parameters=self.parameters.untempered(), tempered=self)

    @cached_property
    def presample(self) -> Carry | None:
        """What a stationary start knows."""
        return presample(self.parameters, self.starts_stationary)

    @property
    def end_of_fit(self) -> Carry:
        """What continues each training sequence."""
        ends = self.ends["tempered"] if self.parameters.kind.duration else self.ends
        return Carry(*(ends[name] for name in Carry._fields))

    def with_gaps(self, series: Series, before: Any = np.nan) -> Series:
        """Fill the skipped times, unless the training rows lay on no grid."""
        if self.grid is None or not series.readings:
            return series
        grid = None if self.grid == ANY_GRID else TimeGrid(*self.grid)
        return series.with_gaps(self.parameters.sizes, grid, before)
