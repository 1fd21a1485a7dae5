"""A user's table, read as sequences of rows and written back in its own order."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.dates import parse_dates
from skssm._utils.frames import column_position, numeric_values
from skssm._utils.labels import label_codes
from skssm.switching._model.rows import Rows, starts_of

# An integer index is a time only by its name: sorting a frame by date shuffles its
# row numbers, and stacking subjects restarts them.
_TIME_NAMES = {"date", "period", "seconds", "t", "time", "times", "timestamp", "year"}


@dataclass(frozen=True)
class Series:
    """Row k of `rows` is row ``source[k]`` of `frame`; None if they are in step."""

    frame: pd.DataFrame
    channels: list[int]
    rows: Rows
    source: NDArray | None

    @property
    def channel_names(self) -> list[str]:
        labels = self.frame.columns
        prefix = "x" if isinstance(labels, pd.RangeIndex) else ""
        return [f"{prefix}{label}" for label in labels[self.channels]]

    def gather(self, per_row: NDArray) -> NDArray:
        """Put an array in the order of `rows`."""
        return per_row if self.source is None else per_row[self.source]

    def scatter(self, per_row: NDArray) -> NDArray:
        """Put an array back in the order of the table."""
        return per_row if self.source is None else per_row[np.argsort(self.source)]

    def row_label(self, row: int | np.intp) -> Any:
        return self.frame.index[row if self.source is None else self.source[row]]

    def check_finite(self, log_likelihoods: NDArray) -> None:
        """Refuse the results of a filter that has overflowed."""
        broken = ~np.isfinite(log_likelihoods)
        if broken.any():
            raise ValueError(
                f"The likelihood overflows at row {self.row_label(broken.argmax())} of "
                "X. Its values are far beyond the model's range, or it lies in a long "
                "gap under explosive dynamics, which max_spectral_radius=1 prevents."
            )

    def with_regimes(self, regimes: Any, n_regimes: int) -> Self:
        """Attach the known regimes, one for each row of the table."""
        if regimes is None:
            return self
        if np.shape(regimes) != (len(self.rows),):
            raise ValueError(
                f"regimes must have shape ({len(self.rows)},), one label per row of X; "
                f"got {np.shape(regimes)}."
            )
        column = pd.DataFrame({"regimes": np.asarray(regimes)})
        known = numeric_values(column, allow_nan=True, name="the labels")[:, 0]
        known = np.nan_to_num(known, nan=-1)
        wrong = ~np.isin(known, np.arange(-1, n_regimes))
        if wrong.any():
            raise ValueError(
                f"regimes must be integers from 0 to {n_regimes - 1}, "
                f"or -1 where unknown; row {self.frame.index[wrong.argmax()]} has "
                f"{known[wrong.argmax()]:g}."
            )
        if (known < 0).all():
            return self
        return replace(
            self, rows=replace(self.rows, known=self.gather(known.astype(int)))
        )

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
        given = numeric_values(self.frame.iloc[:, self.channels], allow_nan=True)
        gaps = np.isnan(given)  # `rows` lacks the outliers as well
        columns = {
            self.channels[k]: np.where(gaps[:, k], filled[:, k], given[:, k])
            for k in np.flatnonzero(gaps.any(axis=0))
        }
        if hasattr(X, "with_columns"):  # polars
            return X.with_columns(**{X.columns[k]: v for k, v in columns.items()})
        frame = self.frame.copy()
        for position, values in columns.items():
            frame.isetitem(position, values)
        return frame if isinstance(X, pd.DataFrame) else frame.to_numpy(copy=True)


def read_series(frame: pd.DataFrame, sequence_column: Any) -> Series:
    """Group the rows by sequence, keeping their order within each."""
    channels = list(range(frame.shape[1]))
    if sequence_column is None:
        values = numeric_values(frame, allow_nan=True)
        series = Series(
            frame, channels, Rows(values, starts_of(np.array([len(frame)]))), None
        )
    else:
        position = channels.pop(
            column_position(frame, sequence_column, "sequence_column")
        )
        if not channels:
            raise ValueError("X has 1 feature(s), its sequence_column, and no channel.")
        values = numeric_values(frame.iloc[:, channels], allow_nan=True)
        codes = _by_content(
            label_codes(frame.iloc[:, position], "sequence_column")[0], values
        )
        source = np.argsort(codes, kind="stable")
        series = Series(
            frame, channels, Rows(values[source], starts_of(np.bincount(codes))), source
        )
    _check_time_order(series)
    return series


def _by_content(codes: NDArray, values: NDArray) -> NDArray:
    """Renumber sequences by a weighted sum of their cells' standardised sizes.

    The random starts depend on the order of the sequences. This one is the same under
    any labels, any interleaving and any units. Each position and channel has its own
    weight, so that standardised, reversed or balanced sequences do not tie.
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
    return np.argsort(np.argsort(np.bincount(codes, weights * sizes)))[codes]


def as_times(labels: pd.Index) -> pd.Index | None:
    """The labels as times, if they are times: of two readings, the more ordered."""
    readings = _time_readings(labels)
    return min(readings, key=lambda t: (t[1:] < t[:-1]).sum()) if readings else None


def _time_readings(labels: pd.Index) -> list[pd.Index]:
    """Each way to read the labels as times."""
    if labels.dtype.kind in "mM":
        return [labels]
    if labels.dtype.kind in "iuf":
        is_clock = labels.dtype.kind == "f" and labels.name is None
        return [labels] if is_clock or str(labels.name).lower() in _TIME_NAMES else []
    # Text that is no date is slow to rule out, so a few labels are tried first.
    return _date_readings(labels[:20]) and _date_readings(labels)


def _date_readings(labels: pd.Index) -> list[pd.Index]:
    try:
        dates = parse_dates(labels, "The index")
    except ValueError:  # day first or month first
        readings = (
            pd.to_datetime(labels, format="mixed", dayfirst=first, utc=True)
            for first in (False, True)
        )
        return [dates.tz_localize(None) for dates in readings]
    return [] if dates is None else [dates]


def _time_steps(series: Series, times: pd.Index) -> NDArray:
    """Whether time goes on (1), stands (0) or goes back (-1) after each row."""
    ranks = series.gather(pd.factorize(times, sort=True)[0])
    if ranks.min() < 0:
        raise ValueError("The time index of X has missing times. Drop those rows.")
    return np.where(series.rows.positions[1:] > 0, np.sign(np.diff(ranks)), 1)


def _check_time_order(series: Series) -> None:
    """Refuse an index of times that steps back, however it is read."""
    index, steps = series.frame.index, np.zeros(1, dtype=int)
    for level in map(index.get_level_values, range(index.nlevels)):
        # A later level, such as the time of day, orders the ties of the earlier ones.
        readings = [
            np.where(steps == 0, _time_steps(series, times), steps)
            for times in _time_readings(level)
        ]
        steps = min(readings, key=lambda read: (read < 0).sum(), default=steps)
    if (steps < 0).any():
        row = np.argmax(steps < 0)
        raise ValueError(
            f"The time index of X is not sorted: {series.row_label(row + 1)} comes "
            f"after {series.row_label(row)}. Rows must be in time order: call "
            "X.sort_index(), after pandas.to_datetime if the dates are text. If X "
            "stacks several series, name the column that tells them apart in "
            "sequence_column. If the order is right, call X.reset_index(drop=True)."
        )
