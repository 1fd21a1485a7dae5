"""A fitted model's passes over a user's series, each sequence from its own start."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skssm._utils.parallel import Workers
from skssm._utils.tables import information_criteria
from skssm._utils.validation import check_sample_weight
from skssm.switching._input.series import Series
from skssm.switching._input.time_grid import ANY_GRID, TimeGrid
from skssm.switching._input.trials import stack_per_row
from skssm.switching._model.inference import Smoother, decode, infer, split_rows
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.presample import presample
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Statistics, total
from skssm.switching._model.transitions import Carry
from skssm.switching._results.one_step import describe
from skssm.switching._results.records import OneStep, Posterior
from skssm.switching._results.tables import visits_table

# How a sequence starts, unless it continues the training sequence of that number.
CONDITIONAL, STATIONARY = -2, -1

Output = Literal["proba", "states", "filled", "path", "one_step", "sums"]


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


@np.errstate(all="ignore")  # the caller checks the likelihood
def _on_batch(
    rows: Rows,
    batch: tuple[int, int],
    parameters: Parameters,
    carry: Carry | None,
    output: Output,
    smoother: Smoother | None,
) -> Any:
    """The "sums", or else each row's log-likelihood and then the output's arrays."""
    rows = rows if batch == (0, len(rows.bounds) - 1) else rows.part(*batch)
    if output == "path":
        inference = decode(rows, parameters, carry)
        return np.asarray(inference.chain.log_likelihoods), inference.path()
    n_kept = 0 if output == "proba" else len(rows)
    inference = infer(rows, parameters, smoother, n_kept, carry, output == "sums")
    terms = np.asarray(inference.chain.log_likelihoods)
    if output == "proba":
        return terms, inference.proba
    if output == "states":
        return terms, inference.proba, *inference.states()
    if output == "filled":
        return terms, inference.filled()
    if output == "one_step":
        return terms, *describe(inference.predictions(), rows.values, parameters)
    return inference.with_ends(inference.statistics())


def posterior_of(
    series: Series, sizes: Sizes, terms: NDArray, *moments: NDArray
) -> Posterior:
    proba, states, covariances = moments
    names = None if sizes.kind.has_hidden_state else list(series.channel_names)
    summed = float(terms.sum())
    return Posterior(proba, states, covariances, summed, terms, series.index, names)


@dataclass(frozen=True)
class Passes:
    """Results come in the order of the user's table.

    ``starts[k]`` is CONDITIONAL, STATIONARY, or the training sequence that stretch k
    continues.
    """

    model: FittedModel
    series: Series
    starts: NDArray

    @classmethod
    def over(
        cls,
        series: Series,
        model: FittedModel,
        initial_state: str | None = None,
        lacking: Any = False,
    ) -> Self:
        """Fill a series' gaps. Sequences `lacking` first inputs start conditional."""
        initial_state, clocks = initial_state or model.initial_state, np.nan
        start = CONDITIONAL if initial_state == "conditional" else STATIONARY
        starts = np.full(len(series.labels), start)
        if initial_state == "end_of_fit" and model.ends is not None:
            places = {name: k for k, name in enumerate(model.ends["labels"])}
            starts[:] = [places.get(name, STATIONARY) for name in series.label_names]
            if model.grid is not None:
                clocks = np.append(model.ends["clocks"], np.nan)[starts]
        starts[lacking] = CONDITIONAL
        series = model.with_gaps(series, clocks).centred(model.centre)
        if series.skipped is not None:  # there may be several stretches to a sequence
            starts = starts[series.sequences]
            starts[series.restarts & (starts >= 0)] = STATIONARY
        return cls(model, series, starts)

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @property
    def tempered(self) -> Self:
        """The passes that give the regimes and states."""
        return replace(self, model=self.model.tempered) if self.model.tempered else self

    def carry(self, first: int, end: int) -> Carry | None:
        """That of a run of sequences which all start in one way."""
        if self.starts[first] >= 0:
            return self.model.end_of_fit.take(self.starts[first:end])
        return self.model.presample if self.starts[first] == STATIONARY else None

    @cached_property
    def scored(self) -> NDArray:
        """Which of the series' rows hold a value, and are not conditioned on."""
        rows, order = self.series.rows, self.parameters.sizes.n_conditioned
        scored = np.ones(len(rows), dtype=bool)
        if rows.missing.size:
            scored = rows.gap_counts < rows.values.shape[1]
        if order and self.starts.min() == CONDITIONAL:
            skipped = order * (self.starts == CONDITIONAL)
            scored &= rows.positions >= skipped.repeat(np.diff(rows.bounds))
        return scored

    def _map(self, output: Output, smoother: Smoother | None) -> Iterator[Any]:
        rows, sizes = self.series.rows, self.parameters.sizes
        batches = split_rows(rows, sizes)
        if len(self.starts) > 1:
            changes = np.flatnonzero(np.diff(np.minimum(self.starts, 0))) + 1
            batches = list(pairwise(np.union1d(batches, changes).tolist()))
        tasks = [
            (x, self.parameters, self.carry(*x), output, smoother) for x in batches
        ]
        keeps = output != "proba" or smoother is not None
        # To ask joblib for its workers takes a good part of a short call.
        with Workers(self.model.n_jobs if len(tasks) > 1 else 1, rows) as workers:
            check_fits_in_memory(rows, sizes, keeps, workers.n_local)
            yield from workers.map(_on_batch, tasks)

    def _columns(
        self, output: Output, smoother: Smoother | None = None
    ) -> list[NDArray]:
        """The outputs in the order of the series' rows."""
        columns = zip(*self._map(output, smoother), strict=True)
        terms, *others = (np.concatenate(c) if len(c) > 1 else c[0] for c in columns)
        self.series.check_finite(terms)
        # An empty row's density is exactly 1; the filter returns that only to rounding.
        if self.series.rows.missing.size or self.parameters.kind.expands_chain:
            terms[~self.scored] = 0
        return [terms, *others]

    def _per_row(
        self, output: Output, smoother: Smoother | None = None
    ) -> list[NDArray]:
        terms, *others = self._columns(output, smoother)
        return [self.series.scatter(terms, blank=0), *map(self.series.scatter, others)]

    def log_likelihoods(self) -> np.ma.MaskedArray:
        """Each row's log density given the earlier ones, masked if it is not scored."""
        terms = self._per_row("proba")[0]
        return np.ma.masked_array(terms, ~self.series.scatter(self.scored, blank=False))

    def mean_score(self, sample_weight: ArrayLike | None) -> float:
        """The mean log-likelihood per scored row."""
        weights = self.series.scatter(self.scored, blank=False)
        if sample_weight is not None:
            given = check_sample_weight(stack_per_row(sample_weight), len(weights))
            weights = given * weights
        if not (weight := weights.sum()):
            raise ValueError(
                "X has no row to score: each is all NaN, has no weight, or is among "
                f"the first order={self.parameters.sizes.order} of its sequence, which "
                "initial_state='conditional' does not score."
            )
        terms = self._per_row("proba")[0]
        return float((weights * terms).sum() / weight)

    def criteria(self, n_parameters: int) -> dict[str, float]:
        """The "aic" and the "bic".

        Rows that are conditioned on get the mean score of the others. Otherwise a
        model would gain by each lag, which takes a row out of the sum.
        """
        n_rows = int(self.series.rows.scored(0).sum())
        return information_criteria(
            n_rows * self.mean_score(None), n_parameters, n_rows
        )

    def proba(self, smoother: Smoother | None) -> NDArray:
        return self.tempered._per_row("proba", smoother)[1]

    def posterior(self, smoother: Smoother | None) -> Posterior:
        terms, *moments = self.tempered._per_row("states", smoother)
        if self.model.tempered:
            terms = self.log_likelihoods().data
        return posterior_of(self.series, self.parameters.sizes, terms, *moments)

    def filled(self, smoother: Smoother | None) -> NDArray:
        return self._per_row("filled", smoother)[1]

    def path(self) -> NDArray:
        return self.tempered._per_row("path")[1]

    def visits(self) -> pd.DataFrame:
        path = self.tempered._columns("path")[1]
        return visits_table(path, self.series, self.parameters.sizes.n_regimes)

    def one_step(self) -> OneStep:
        _, mean, covariance, residuals, pit = self._per_row("one_step")
        is_blank = ~self.series.scatter(np.ones(len(self.series.rows), bool), False)
        residuals[is_blank] = pit[is_blank] = np.nan
        names, index = list(self.series.channel_names), self.series.index
        return OneStep(mean, covariance, residuals, pit, names, index)

    def statistics(self, smoother: Smoother) -> Statistics:
        sums = total(list(self._map("sums", smoother)))
        if not np.isfinite(sums.log_likelihood):
            self.log_likelihoods()  # raises, naming the row
        return sums
