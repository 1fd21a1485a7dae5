"""A filter that takes its rows as they arrive."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skssm._utils.frames import has_names
from skssm.switching._input.columns import Columns
from skssm.switching._input.reader import Reader
from skssm.switching._input.series import Series, are_counts
from skssm.switching._input.time_grid import ANY_GRID, Timeline, find_grid
from skssm.switching._model.inference import Inference, infer
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.transitions import Carry, matrices
from skssm.switching._results.forecast import Forecast, forecast_from, joined
from skssm.switching._results.passes import FittedModel, Passes, posterior_of
from skssm.switching._results.records import Posterior

_N_TIMES = 100  # the last so many show their grid, if the model knows none


class Stream:
    """The filter of one sequence, which remembers only what the next row needs.

    Make one with :meth:`skssm.SwitchingStateSpace.stream`. However the rows are cut
    into updates, they get the results of one call of `filter`. Later changes to the
    model do not affect it. It can be copied, or pickled for this release, at any point.

    Attributes
    ----------
    n_rows : int
        The number of rows so far.
    log_likelihood : float
        Their total log-likelihood.

    Examples
    --------
    >>> import numpy as np
    >>> from skssm import SwitchingStateSpace
    >>> from skssm.datasets import make_switching
    >>> X, _ = make_switching(300, 2, model="var", random_state=0)
    >>> model = SwitchingStateSpace(model="var", random_state=0).fit(X[:200])
    >>> stream = model.stream(X[:200])
    >>> proba = [stream.update(row).proba[0] for row in X[200:]]
    >>> np.allclose(proba, model.filter(X).proba[200:])
    True
    """

    def __init__(self, model: FittedModel, reader: Reader) -> None:
        self.n_rows, self.log_likelihood = 0, 0.0
        self._model, self._reader = model, reader
        self._carry: Carry | None = None
        self._label: Any = None
        self._columns: Columns | None = None
        # The last rows' labels and times, for as long as the rows have any.
        self._index: pd.Index | None = None
        self._times: pd.Index | None = None
        self._timeline: Timeline | None = None
        self._lags: Rows | None = None  # rows that are still only conditioned on
        self._shortcut: _Shortcut | None = None
        self._tempered = Stream(model.tempered, reader) if model.tempered else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_carry": self._current_carry(), "_shortcut": None}

    def __repr__(self) -> str:
        return f"<Stream after {self.n_rows} rows>"

    def update(self, rows: ArrayLike) -> Posterior:
        """Filter the next rows.

        Parameters
        ----------
        rows : array-like of shape (n_rows, n_features) or (n_features,)
            With the columns of `X`, and NaN for missing values. If they and the last
            rows have times, those skipped are a gap. Single rows are fastest as NumPy
            arrays.

        Returns
        -------
        Posterior
            Of these rows, given them and all earlier ones.
        """
        shortcut = self._shortcut
        if shortcut is None or (posterior := shortcut.update(rows)) is None:
            posterior = self._update(rows)
        else:
            self._index = self._times = self._timeline = None
        self.n_rows += len(posterior.proba)
        self.log_likelihood += posterior.log_likelihood
        if self._tempered is None:
            return posterior
        return replace(
            self._tempered.update(rows),
            log_likelihood=posterior.log_likelihood,
            log_likelihoods=posterior.log_likelihoods,
        )

    def forecast(self, steps: int = 1, future: ArrayLike | None = None) -> Forecast:
        """The distribution of the rows to come.

        Parameters
        ----------
        steps : int, default=1
            How many rows to forecast.
        future : array-like, default=None
            Their inputs and transition columns, as in the model's `forecast`.

        Returns
        -------
        Forecast
            `mean`, `covariance`, `proba`, `interval`, `sample` and `to_frame`.
        """
        model, carry, columns = self._model, self._current_carry(), self._columns
        continues = model.initial_state == "end_of_fit" and model.ends is not None
        if columns is None and continues and len(model.ends["labels"]) == 1:
            carry, columns = model.end_of_fit, self._reader.columns()
        if columns is None or carry is None or self._lags is not None:
            raise ValueError(
                "A forecast continues the rows so far, and this stream has too few: "
                "call update, or pass a history to stream."
            )
        last = pd.RangeIndex(self.n_rows) if self._index is None else self._index
        labels = columns, columns.names(columns.channels), last, self._timeline
        return forecast_from(model, carry, *labels, steps, future)

    def _current_carry(self) -> Carry | None:
        last = self._shortcut.inference if self._shortcut else None
        return self._carry if last is None else last.carry()

    def _update(self, X: Any) -> Posterior:
        reader, parameters = self._reader, self._model.parameters
        if hasattr(X, "__len__") and not len(X):
            return _no_rows(parameters.sizes)
        series = reader.read(reader.as_table(X))
        label, times = self._checked_label(series), self._checked_times(series)
        passes = Passes.over(self._with_gaps(series, times), self._model)
        series, parts = passes.series, []
        carry, lags = self._current_carry(), self._lags
        for k, restarts in enumerate(series.restarts):
            if restarts or not self.n_rows:
                carry, lags = passes.carry(k, k + 1), None
            rows = series.rows.part(k, k + 1)
            n_new = len(rows)
            skipped = parameters.sizes.n_conditioned if carry is None else 0
            rows = rows if lags is None else joined(lags, rows)
            check_fits_in_memory(rows, parameters.sizes, True, 1)
            inference = infer(rows, parameters, None, len(rows), carry)
            terms = np.array(inference.chain.log_likelihoods)
            series.check_finite(terms[-n_new:], series.rows.bounds[k])
            terms[~rows.scored(skipped)] = 0
            with np.errstate(all="ignore"):
                parts.append(
                    [x[-n_new:] for x in (terms, inference.proba, *inference.states())]
                )
        terms, *moments = map(np.concatenate, zip(*parts, strict=True))

        self._label, self._columns = label, series.columns
        self._timeline = series.timeline
        is_labelled = has_names(X) or isinstance(X, pd.Series)
        self._index = series.index[-2:] if is_labelled else None
        self._times = None if times is None else times[-_N_TIMES:]
        self._carry = self._shortcut = self._lags = None
        if len(rows) <= skipped:
            self._lags = joined(rows)
        else:
            self._carry = inference.carry()
            if not np.isnan(self._carry.lags).any():
                self._shortcut = _Shortcut(self._model, reader, series, self._carry)
        arrays = series.scatter(terms, blank=0), *map(series.scatter, moments)
        return posterior_of(series, parameters.sizes, *arrays)

    def _checked_times(self, series: Series) -> pd.Index | None:
        """The recent times followed by the new ones, if they can be read in one way."""
        if len(series.readings) != 1:
            return None
        times, earlier = series.readings[0], self._times
        if earlier is None or (both := earlier.append(times)).dtype == object:
            return times
        if times[0] < earlier[-1]:
            raise ValueError(
                f"Rows must arrive in time order, but {times[0]} comes after "
                f"{earlier[-1]}. To start again, make a new stream. If the index holds "
                "no times, call reset_index(drop=True)."
            )
        return both

    def _with_gaps(self, series: Series, times: pd.Index | None) -> Series:
        """Count the time since the last row. The first rows are left to the model."""
        model = self._model
        before: Any = np.nan
        if not self.n_rows:
            return series
        if model.grid == ANY_GRID and times is not None:
            if (grid := find_grid(times, np.zeros(1, dtype=int))) is None:
                return replace(series, readings=[])
            if self._times is not None:
                before = grid.clock(self._times[-1:])
            return series.with_gaps(model.parameters.sizes, grid, before)
        if self._timeline is not None and self._timeline.grid == model.grid:
            before = self._timeline.clock[-1]
        return model.with_gaps(series, before)

    def _checked_label(self, series: Series) -> Any:
        labels = {*series.label_names, self._label} - {None}
        if len(labels) > 1:
            raise ValueError(
                f"A stream follows one sequence, but its sequence_column has had "
                f"{sorted(labels)[:5]}. Make a stream for each."
            )
        return labels.pop()


def _no_rows(sizes: Sizes) -> Posterior:
    processes = [sizes.n_regimes] if sizes.kind.has_process_per_regime else []
    shape = 0, *processes, sizes.state_dim
    states, spreads = np.empty(shape), np.empty((*shape, sizes.state_dim))
    return Posterior(np.empty((0, sizes.n_regimes)), states, spreads, 0.0, np.empty(0))


class _Shortcut:
    """Filters single, complete rows of numbers in the buffers of one inference."""

    def __init__(
        self, model: FittedModel, reader: Reader, series: Series, carry: Carry
    ) -> None:
        self.inference: Inference | None = None  # of the last row that it took
        self._centre, self._columns, self._carry = model.centre, series.columns, carry
        self._width = len(series.columns.labels)
        self._is_plain = len(series.columns.channels) == self._width
        self._parameters = parameters = model.parameters
        self._names = None if parameters.kind.has_hidden_state else series.channel_names
        self._inputs = np.ones(parameters.sizes.n_exog + 1)
        self._outliers = set(reader.estimator.outlier_values_.tolist())
        sequence = series.columns.sequence
        self._label = None if sequence is None else series.frame.iat[0, sequence]

    def update(self, row: Any) -> Posterior | None:
        """Return None, and change nothing, for anything that needs the full reader."""
        if type(row) in (list, tuple) and all(type(x) in (float, int) for x in row):
            row = np.array(row)
        if type(row) is not np.ndarray or row.size != self._width:
            return None
        if row.dtype.kind not in "fiu" or row.shape[-1:] != (self._width,):
            return None
        numbers = row.ravel().tolist()
        # Beyond this the squares overflow, and the full reader names the row.
        if not sum(map(abs, numbers)) < 1e100 or self._outliers.intersection(numbers):
            return None
        parameters, columns, row = self._parameters, self._columns, row.ravel()
        if parameters.kind.has_counts and not are_counts(row[columns.channels]).all():
            return None
        if columns.sequence is not None and row[columns.sequence] != self._label:
            return None
        values, covariates = row, row[:0]
        if not self._is_plain:
            values, self._inputs[:-1] = row[columns.channels], row[columns.exog]
            covariates = row[columns.covariates] - self._centre
        if self.inference is None:
            self.inference = self._begin(values, covariates)
            states, spreads = self.inference.states()
        else:
            self._log_start[:] = self._log_end
            if covariates.size:
                self._transmats[:] = matrices(parameters, covariates[None])
            states, spreads = self.inference.push(values, self._inputs)
        terms = self._terms.copy()
        proba, total = self._proba.copy(), terms.item()
        return Posterior(proba, states, spreads, total, terms, None, self._names)

    def _begin(self, values: NDArray, covariates: NDArray) -> Inference:
        rows = Rows(
            np.array([values], dtype=float),
            np.arange(2),
            None,
            self._inputs[None].copy(),
            np.array([covariates], dtype=float),
        )
        carry = Carry(*map(np.array, self._carry))
        inference = infer(rows, self._parameters, None, 1, carry)
        chain = inference.chain
        # The chain reads its start and its matrix from these arrays at every pass.
        self._log_start: Any = carry.log_proba
        self._log_end = np.asarray(chain.last_log_proba)
        self._transmats: Any = chain.transmats.base
        self._proba, self._terms = map(np.asarray, (chain.proba, chain.log_likelihoods))
        return inference
