"""A fitted model, apart from its estimator: where its sequences start and lead."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.validation import check_integer
from skssm.switching._input.columns import Columns, read_future
from skssm.switching._input.series import Series
from skssm.switching._model.inference import infer
from skssm.switching._model.memory import check_forecast_fits
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.presample import presample
from skssm.switching._model.transitions import Carry
from skssm.switching._results.forecast import Forecast, forecast
from skssm.switching._results.passes import CONDITIONAL, STATIONARY, Passes


class CheckedModel:
    """An estimator's checked parameters, for as long as its attributes match `key`."""

    def __init__(self, key: tuple, parameters: Parameters, is_stationary: bool) -> None:
        self.key, self.parameters, self._is_stationary = key, parameters, is_stationary

    @cached_property
    def presample(self) -> Carry | None:
        return presample(self.parameters, self._is_stationary)


class FittedModel(NamedTuple):
    """`centre` has the covariates' training means, and `ends` is `end_of_fit_`."""

    model: CheckedModel
    centre: NDArray
    ends: dict[str, Any] | None
    initial_state: str
    n_jobs: int | None

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    def passes(
        self, series: Series, initial_state: str | None = None, lacking: Any = False
    ) -> Passes:
        """The passes over a series. Those `lacking` first inputs are conditional."""
        initial_state, ends = initial_state or self.initial_state, None
        start = CONDITIONAL if initial_state == "conditional" else STATIONARY
        starts = np.full(len(series.labels), start)
        if initial_state == "end_of_fit" and self.ends is not None:
            ends = Carry(*(self.ends[name] for name in Carry._fields))
            places = {name: k for k, name in enumerate(self.ends["labels"])}
            starts[:] = [places.get(name, STATIONARY) for name in series.label_names]
        starts[lacking] = CONDITIONAL
        before = self.model.presample if (starts == STATIONARY).any() else None
        series = series.centred(self.centre)
        return Passes(series, self.parameters, starts, before, ends, self.n_jobs)

    def continued(self) -> Carry | None:
        """The end of the training data, if there is one that any new rows continue."""
        ends = self.ends if self.initial_state == "end_of_fit" else None
        if ends is None or len(ends["labels"]) > 1:
            return None
        return Carry(*(ends[name] for name in Carry._fields))

    def forecast(
        self, passes: Passes, steps: int, future: ArrayLike | None
    ) -> Forecast:
        series = passes.series
        if len(series.labels) > 1:
            raise ValueError(
                f"X holds {len(series.labels)} sequences in its sequence_column, and a "
                "forecast continues one. Pass only its rows."
            )
        rows, parameters, carry = series.rows, passes.parameters, passes.carry(0, 1)
        order = parameters.sizes.n_conditioned if carry is None else 0
        if len(rows) < order:
            raise ValueError(f"X is too short: order={order} needs as many rows.")
        if len(rows) == order and rows.missing.size:  # no window would know these gaps
            carry, order = self.model.presample, 0
        inference = infer(rows, parameters, None, carry=carry)
        series.check_finite(np.asarray(inference.chain.log_likelihoods))
        carry = inference.carry()
        if len(rows) == order and not parameters.kind.expands_chain:
            carry = carry._replace(log_proba=None)  # the chain has yet to start
        return self.forecast_from(carry, series.columns, steps, future)

    def forecast_from(
        self, carry: Carry | None, columns: Columns, steps: int, future: Any
    ) -> Forecast:
        parameters, steps = self.parameters, check_integer(steps, "steps", 1)
        check_forecast_fits(parameters.sizes, steps)
        n_channels = parameters.sizes.n_channels
        rows = read_future(future, steps, n_channels, columns, self.centre)
        return forecast(rows, parameters, carry)
