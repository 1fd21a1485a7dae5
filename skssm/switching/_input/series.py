"""A user's table, read as sequences of rows and written back in its own order."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import as_frame, like, numeric_values
from skssm._utils.labels import label_codes, level_name
from skssm.switching._input.columns import Columns, refuse_categories, with_ones
from skssm.switching._input.regimes import read_regimes
from skssm.switching._input.time_grid import TimeGrid, Timeline, find_timeline
from skssm.switching._input.time_order import (
    check_time_order,
    read_index,
    read_times,
    time_steps,
)
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows, positions_within, starts_of

# A longer gap, in rows, starts a new stretch. That bounds the memory, and by then the
# filter has forgotten all but a trend or a very long stay.
_MAX_GAP = 250


@dataclass(frozen=True)
class Series:
    """Row k of `rows` is row ``source[k]`` of `frame`; None if they are in step.

    Blank rows of the table, with neither a label nor a value, are not among `rows`.
    `labels` has those of the sequences, or a single 0 without a sequence column.

    `readings` has each way to read the rows' times, until `with_gaps` has chosen a
    `timeline`. The rows that it inserts are `skipped`, and have the source of the next
    row. It may cut a sequence into stretches, which `rows.bounds` then delimits: each
    belongs to one of the `sequences`, and `restarts` unless it continues earlier rows.
    """

    table: pd.DataFrame | NDArray
    columns: Columns
    channel_names: list[str]
    labels: NDArray
    rows: Rows
    source: NDArray | None
    sequences: NDArray
    restarts: NDArray
    readings: list[pd.Index] = field(default_factory=list)
    timeline: Timeline | None = None
    skipped: NDArray | None = None
    trials: NDArray | None = None  # each row's place in a list of tables
    regime_names: NDArray | None = None

    @property
    def frame(self) -> pd.DataFrame:
        table = self.table
        return table if isinstance(table, pd.DataFrame) else as_frame(table)

    @property
    def index(self) -> pd.Index:
        """The labels of the table's rows, under their sequence's number in a list."""
        if not isinstance(self.table, pd.DataFrame):
            return pd.RangeIndex(len(self.table))
        index = self.table.index
        if self.trials is None:
            return index
        if isinstance(index, pd.RangeIndex):  # of arrays, which were stacked
            index = pd.Index(positions_within(np.bincount(self.trials)))
        levels = map(index.get_level_values, range(index.nlevels))
        names = ["sequence", *index.names]
        return pd.MultiIndex.from_arrays([self.trials, *levels], names=names)

    @property
    def given(self) -> NDArray | slice:
        """Which of `rows` are in the table."""
        return slice(None) if self.skipped is None else ~self.skipped

    @property
    def lasts(self) -> NDArray:
        """The last stretch of each sequence."""
        return np.flatnonzero(np.diff(self.sequences, append=-1))

    @property
    def end_clocks(self) -> NDArray:
        """The clock at each sequence's last row; NaN without a timeline."""
        if self.timeline is None:
            return np.full(len(self.labels), np.nan)
        clock = np.empty(len(self.rows))
        clock[self.given] = self.timeline.clock
        return clock[self.rows.bounds[self.lasts + 1] - 1]

    @property
    def label_names(self) -> list[str]:
        return [level_name(label) for label in self.labels]

    def centred(self, centre: NDArray) -> Self:
        """With `centre` taken from the covariates."""
        if not centre.size:
            return self
        return replace(
            self, rows=replace(self.rows, covariates=self.rows.covariates - centre)
        )

    def with_gaps(
        self, sizes: Sizes, grid: TimeGrid | None, before: Any = np.nan
    ) -> Self:
        """Insert an empty row for each skipped time, or else start a new stretch.

        `grid` is tried first, and `before` has the clock that each sequence continues.
        """
        if not self.readings:
            return self
        rows, firsts = self.rows, self.rows.bounds[:-1]
        timeline = find_timeline(self.readings, firsts, grid, before)
        series = replace(self, readings=[], timeline=timeline)
        if timeline is None or (timeline.steps == 1).all():
            return series
        # An empty row's inputs matter only through the chain, or as part of a lag.
        lags_inputs = (
            sizes.n_exog and sizes.order and sizes.kind.intercepts_depend_on_lags
        )
        longest = 0 if sizes.n_covariates or lags_inputs else _MAX_GAP
        is_break = timeline.steps > longest + 1
        copies = np.where(is_break, 1, timeline.steps).astype(np.intp)
        origins = np.repeat(np.arange(len(rows)), copies)
        skipped = positions_within(copies) < copies[origins] - 1
        starts = np.union1d(firsts, np.flatnonzero(is_break))
        rows = rows.take(origins, starts_of(np.add.reduceat(copies, starts)))
        rows.values[skipped] = np.nan
        if rows.known is not None:
            rows.known[skipped] = -1
        return replace(
            series,
            rows=rows,
            source=origins if self.source is None else self.source[origins],
            sequences=np.searchsorted(firsts, starts, side="right") - 1,
            restarts=is_break[starts],
            skipped=skipped,
        )

    def gather(self, per_row: Any, skipped: float | None = None) -> Any:
        """Put an array in the order of `rows`, with `skipped` or the next in a gap."""
        if self.source is None:
            return per_row
        result = per_row[self.source]
        if skipped is not None and self.skipped is not None:
            result[self.skipped] = skipped
        return result

    def scatter(self, per_row: NDArray, blank: float | None = None) -> NDArray:
        """Put an array back in the order of the table.

        Blank rows get `blank`. For None they repeat the row above, as no time passes.
        """
        if self.source is None:
            return per_row
        places = np.full(len(self.frame), -1)
        places[self.source[self.given]] = np.arange(len(self.source))[self.given]
        steps = np.flatnonzero(places >= 0)
        above = np.maximum(np.cumsum(places >= 0) - 1, 0)
        result = per_row[places[steps[above]]]
        if blank is not None:
            result[places < 0] = blank
        return result

    def row_label(self, row: int | np.intp) -> Any:
        return self.index[row if self.source is None else self.source[row]]

    def check_finite(self, log_likelihoods: NDArray, first: int = 0) -> None:
        """Refuse the results of a filter that has overflowed, from row `first` on."""
        if not np.isfinite(log_likelihoods).all():
            row = first + np.isfinite(log_likelihoods).argmin()
            raise ValueError(
                f"The likelihood overflows at row {self.row_label(row)} of "
                "X. Its values are far beyond the model's range, or it lies in a long "
                "gap under explosive dynamics, which max_spectral_radius=1 prevents."
            )

    def with_regimes(
        self, regimes: Any, n_regimes: int, names: NDArray | None = None
    ) -> Self:
        """Attach the known regimes: numbers, or words among the regimes' `names`."""
        rows = self.rows
        if regimes is not None:
            known, names = read_regimes(regimes, self.index, n_regimes, names)
            if (known >= 0).any():
                rows = replace(rows, known=self.gather(known, -1))
        return replace(self, rows=rows, regime_names=names)

    def without(self, channels: NDArray, values: NDArray) -> Self:
        """Make a gap wherever one of these channels has the matching value."""
        if not len(channels):
            return self
        kept = self.rows.values.copy()
        for channel, value in zip(channels, values, strict=True):
            kept[kept[:, channel] == value, channel] = np.nan
        return replace(self, rows=replace(self.rows, values=kept))

    def filled_like(self, X: Any, filled: NDArray) -> Any:
        """A copy of the table X, of its own kind, with `filled` in its gaps."""
        channels = self.columns.channels
        given = numeric_values(self.frame, channels, allow_nan=True)
        # `rows` lacks the outliers too. Blank rows stay blank.
        gaps = np.isnan(given) & self.scatter(np.ones((len(self.rows), 1), bool), 0)
        frame, unchanged = self.frame.copy(), {k: k for k in range(self.frame.shape[1])}
        for k in np.flatnonzero(gaps.any(axis=0)):
            frame.isetitem(channels[k], np.where(gaps[:, k], filled[:, k], given[:, k]))
            del unchanged[channels[k]]
        return like(X if self.trials is None else X[0], frame, unchanged)


def read_series(
    frame: pd.DataFrame,
    columns: Columns,
    target: tuple[NDArray, str] | None = None,
    trials: NDArray | None = None,
) -> Series:
    """Group the rows by sequence, keeping their order within each.

    A `target`, with its name, is the one channel. Inputs and covariates may be NaN
    until `check_inputs`. `trials` stands in for a sequence column.
    """
    ids = None if columns.sequence is None else frame.iloc[:, columns.sequence]
    if trials is not None:
        if ids is not None:
            raise ValueError(
                "X is a list of sequences, so sequence_column must be None. To use "
                "that column, stack them into one table."
            )
        ids = pd.Series(trials)
    refuse_categories(frame, [*columns.exog, *columns.covariates])
    values, exog, covariates = (
        numeric_values(frame, places, allow_nan=True)
        for places in (columns.channels, columns.exog, columns.covariates)
    )
    names = columns.names(columns.channels)
    if target is not None:
        values, names = target[0][:, None], [target[1]]
    levels = read_index(frame.index)
    source = time_steps(frame, levels, ids, [values, exog, covariates])
    counts, labels = np.array([len(source)]), np.zeros(1, dtype=int)
    if ids is not None:
        codes, labels = label_codes(ids.iloc[source], "sequence_column")
        ranks = _by_content(codes, values[source])
        codes, labels = ranks[codes], labels[np.argsort(ranks)]
        source, counts = source[np.argsort(codes, kind="stable")], np.bincount(codes)
    in_step = ids is None and len(source) == len(frame)
    if not in_step:
        values, exog, covariates = values[source], exog[source], covariates[source]
    was_float32 = set(frame.dtypes.iloc[columns.channels]) == {np.dtype(np.float32)}
    inputs = with_ones(exog)
    rows = Rows(values, starts_of(counts), None, inputs, covariates, was_float32)
    readings = []
    if levels:
        check_time_order(levels, source, rows.positions == 0)
        readings = read_times(levels, source)
    whole = np.arange(len(labels)), np.zeros(len(labels), dtype=bool)
    places = None if in_step else source
    return Series(
        frame, columns, names, labels, rows, places, *whole, readings, trials=trials
    )


def read_plain(X: Any, n_channels: int) -> Series | None:
    """Read an array of floats that holds just the channels; None for anything else.

    This spares short calls the cost of a DataFrame.
    """
    if type(X) is not np.ndarray or X.shape[1:] != (n_channels,):
        return None
    if X.dtype not in (np.float64, np.float32) or not len(X) or np.isinf(X).any():
        return None
    columns, names = _plain_columns(n_channels)
    values, bounds = np.ascontiguousarray(X, float), np.array([0, len(X)], np.intp)
    rows = Rows(values, bounds, was_float32=X.dtype == np.float32)
    zero = np.zeros(1, dtype=int)
    return Series(X, columns, list(names), zero, rows, None, zero, zero > 0)


@lru_cache
def _plain_columns(count: int) -> tuple[Columns, list[str]]:
    columns = Columns(pd.RangeIndex(count), list(range(count)), [], [], None)
    return columns, columns.names(columns.channels)


def check_inputs(series: Series, n_lags: int = 0) -> tuple[Series, NDArray]:
    """Refuse a missing input or covariate, except in a sequence's first `n_lags` rows.

    Those take the values of the row after them. Also tells which sequences had any.
    """
    rows, columns = series.rows, series.columns
    lacking = np.zeros(len(rows.bounds) - 1, dtype=bool)
    if not (columns.exog or columns.covariates):
        return series, lacking
    entries = np.hstack([rows.inputs[:, :-1], rows.covariates])
    row, column = np.nonzero(np.isnan(entries))
    if not row.size:
        return series, lacking
    sequences = np.searchsorted(rows.bounds, row, side="right") - 1
    later = np.maximum(row, rows.bounds[sequences] + n_lags)
    entries[row, column] = entries[
        np.minimum(later, rows.bounds[sequences + 1] - 1), column
    ]
    if (is_missing := np.isnan(entries[row, column])).any():
        first = is_missing.argmax()
        name = columns.names([*columns.exog, *columns.covariates])[column[first]]
        raise ValueError(
            f"Column {name!r} of X is missing (NaN) in row "
            f"{series.row_label(row[first])}. The model takes inputs and transition "
            "columns as given, so it cannot fill them: fill them yourself, or drop "
            "the rows if they come first or last."
        )
    lacking[sequences] = True
    exog, covariates = np.hsplit(entries, [len(columns.exog)])
    rows = replace(rows, inputs=with_ones(exog), covariates=covariates.copy())
    return replace(series, rows=rows), lacking


def are_counts(values: NDArray) -> NDArray:
    """Which entries are whole and not negative, or missing."""
    return ~((values < 0) | (values > np.floor(values)))


def check_counts(series: Series) -> None:
    values = series.rows.values
    if not (is_count := are_counts(values)).all():
        row, channel = np.argwhere(~is_count)[0]
        raise ValueError(
            "distribution='poisson' needs counts, which are whole and not negative, "
            f"but channel {series.channel_names[channel]!r} holds "
            f"{values[row, channel]:g} at row {series.row_label(row)}. Pass the counts "
            "before any scaling or smoothing, or use distribution='normal'."
        )


def _by_content(codes: NDArray, values: NDArray) -> NDArray:
    """Rank sequences by a weighted sum of their entries' standardized sizes.

    The random starts depend on the order of the sequences. This one is the same under
    any labels, any interleaving and any units. Each position and channel has its own
    weight, so that standardized, reversed or balanced sequences do not tie.
    """
    sizes = np.zeros(len(codes))
    with np.errstate(all="ignore"):  # an empty or constant channel adds nothing
        for number, channel in enumerate(values.T):
            seen = ~np.isnan(channel)
            shifted = channel[seen] - channel[seen.argmax()]
            distances = np.abs(shifted - shifted.sum() / len(shifted))
            shares = np.nan_to_num(distances / distances.sum())
            sizes[seen] += np.sqrt(number + np.pi) * shares
    weights = np.log(pd.Series(codes).groupby(codes).cumcount().to_numpy() + np.pi)
    return np.argsort(np.argsort(np.bincount(codes, weights * sizes)))
