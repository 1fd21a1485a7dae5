"""A fitted model, apart from its estimator: where its sequences start and lead."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skssm._utils.validation import check_integer
from skssm.switching._input.columns import Columns, read_future
from skssm.switching._input.series import Series
from skssm.switching._input.time_grid import ANY_GRID, TimeGrid, following
from skssm.switching._model.inference import infer
from skssm.switching._model.memory import check_forecast_fits
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.presample import presample
from skssm.switching._model.rows import Rows
from skssm.switching._model.transitions import Carry
from skssm.switching._results.forecast import Forecast, Origin, forecast
from skssm.switching._results.passes import CONDITIONAL, STATIONARY, Passes


class CheckedModel:
    """An estimator's checked parameters, for as long as its attributes match `key`.

    With a duration, `parameters` is the plain model, and `tempered` labels the rows.
    """

    def __init__(self, key: tuple, parameters: Parameters, is_stationary: bool) -> None:
        self.key, self.parameters, self._is_stationary = key, parameters, is_stationary
        self.tempered: CheckedModel | None = None
        if parameters.kind.duration:
            self.tempered, self.parameters = copy(self), parameters.untempered()

    @cached_property
    def presample(self) -> Carry | None:
        return presample(self.parameters, self._is_stationary)


class FittedModel(NamedTuple):
    """`centre` is `transition_means_`, `ends` `end_of_fit_` and `grid` `time_grid_`."""

    model: CheckedModel
    centre: NDArray
    ends: dict[str, Any] | None
    grid: Any
    initial_state: str
    n_jobs: int | None

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @property
    def tempered(self) -> Self | None:
        """The model that labels the rows, if a duration makes that another one."""
        if self.model.tempered is None:
            return None
        ends = self.ends and self.ends | self.ends["tempered"]
        return self._replace(model=self.model.tempered, ends=ends)

    def with_gaps(self, series: Series, before: Any = np.nan) -> Series:
        """Fill the skipped times, unless the training rows lay on no grid."""
        if self.grid is None or not series.readings:
            return series
        grid = None if self.grid == ANY_GRID else TimeGrid(*self.grid)
        return series.with_gaps(self.parameters.sizes, grid, before)

    def passes(
        self, series: Series, initial_state: str | None = None, lacking: Any = False
    ) -> Passes:
        """The passes over a series. Those `lacking` first inputs are conditional."""
        tempered = self.tempered and self.tempered.passes(series, initial_state)
        initial_state, ends, clocks = initial_state or self.initial_state, None, np.nan
        start = CONDITIONAL if initial_state == "conditional" else STATIONARY
        starts = np.full(len(series.labels), start)
        if initial_state == "end_of_fit" and self.ends is not None:
            ends = Carry(*(self.ends[name] for name in Carry._fields))
            places = {name: k for k, name in enumerate(self.ends["labels"])}
            starts[:] = [places.get(name, STATIONARY) for name in series.label_names]
            if self.grid is not None:
                clocks = np.append(self.ends["clocks"], np.nan)[starts]
        starts[lacking] = CONDITIONAL
        series = self.with_gaps(series, clocks).centred(self.centre)
        if series.skipped is not None:  # there may be several stretches to a sequence
            starts = starts[series.sequences]
            starts[series.restarts & (starts >= 0)] = STATIONARY
        before = self.model.presample if STATIONARY in starts.tolist() else None
        return Passes(
            series, self.parameters, starts, before, ends, self.n_jobs, tempered
        )

    def continued(self) -> Carry | None:
        """The end of the training data, if there is one that any new rows continue."""
        ends = self.ends if self.initial_state == "end_of_fit" else None
        if ends is None or len(ends["labels"]) > 1:
            return None
        return Carry(*(ends[name] for name in Carry._fields))

    def forecast(
        self, passes: Passes, steps: int, future: ArrayLike | None
    ) -> Forecast:
        """Continue the last stretch of a series with one sequence."""
        series, last = passes.series, len(passes.starts) - 1
        if len(series.labels) > 1:
            raise ValueError(
                f"X holds {len(series.labels)} sequences in its sequence_column or its "
                "list, and a forecast continues one. Pass only its rows."
            )
        rows = series.rows.part(last, last + 1) if last else series.rows
        parameters, carry = passes.parameters, passes.carry(last, last + 1)
        order = parameters.sizes.n_conditioned if carry is None else 0
        if len(series.rows) < order:
            raise ValueError(f"X is too short: order={order} needs as many rows.")
        if len(rows) < order or (len(rows) == order and rows.missing.size):
            carry, order = self.model.presample, 0  # no window would know these lags
        # The filter sums up empty rows in a few Gaussians, so those at the end are
        # forecast instead. It keeps a row beyond the lags, to start the chain.
        past, empty = rows, []
        if np.isnan(rows.values[-1]).all():
            end = max(
                len(np.trim_zeros(rows.scored(0), "b")), min(order + 1, len(rows))
            )
            past, empty = _cut(rows, slice(end)), [_cut(rows, slice(end, None))]
        inference = infer(past, parameters, None, carry=carry)
        terms = np.asarray(inference.chain.log_likelihoods)
        series.check_finite(terms, series.rows.bounds[last])
        carry = inference.carry()
        if len(rows) == order and not parameters.kind.expands_chain:
            carry = carry._replace(log_proba=None)  # the chain has yet to start
        steps = self.check_steps(steps)
        # A model that joins its rows has not looked for their grid.
        timeline = series.timeline or series.with_gaps(parameters.sizes, None).timeline
        index = following(series.index, timeline, steps)
        names = series.channel_names
        return self.forecast_from(carry, series.columns, names, index, future, *empty)

    def check_steps(self, steps: int) -> int:
        steps = check_integer(steps, "steps", 1)
        check_forecast_fits(self.parameters.sizes, steps)
        return steps

    def forecast_from(
        self,
        carry: Carry,
        columns: Columns,
        names: list[str],
        index: pd.Index,
        future: Any,
        *empty: Rows,
    ) -> Forecast:
        """Forecast the rows of `index`, which follow `carry` and any `empty` rows."""
        rows = read_future(future, len(index), len(names), columns, self.centre)
        return forecast(
            Origin(joined(*empty, rows), self.parameters, carry), index, names
        )


def joined(*parts: Rows) -> Rows:
    """The parts as one sequence, in arrays of its own."""
    values, inputs, covariates = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("values", "inputs", "covariates")
    )
    return Rows(values, np.array([0, len(values)], np.intp), None, inputs, covariates)


def _cut(rows: Rows, part: slice) -> Rows:
    values = rows.values[part]
    bounds = np.array([0, len(values)], np.intp)
    return Rows(values, bounds, None, rows.inputs[part], rows.covariates[part])
