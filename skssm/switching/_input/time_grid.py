"""The grid on which a series' times lie, and how many of its steps each row takes."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# In steps. It admits a logger's jitter, weekly prices that a holiday moves by a day,
# and the hour by which clocks change. The step's own error adds up over a long gap.
_SLACK, _DRIFT = 0.2, 0.005
# Events that are stamped to the second are all whole seconds apart, but no one step is
# common among them, or else many share their stamp.
_MIN_SINGLE_STEPS, _MAX_TIES = 0.2, 0.05
_MAX_CLOSURE = 9  # trading days; markets close for up to eight at the Lunar New Year
_MAX_DAY_SPREAD = 6  # of monthly dates, as from the 15th to the 21st for third Fridays
ANY_GRID = "auto"  # of a model that has seen no times, and finds each series' own
_DAY = 86_400.0
_WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_MONTHLY = [
    pd.offsets.MonthBegin,
    pd.offsets.MonthEnd,
    pd.offsets.BusinessMonthBegin,
    pd.offsets.BusinessMonthEnd,
]


class TimeGrid(NamedTuple):
    """A step of `size` units: "month", "second", "number", or the days of a week."""

    unit: str
    size: float

    @property
    def is_trading(self) -> bool:
        return self.unit not in ("month", "second", "number")

    def clock(self, times: pd.Index) -> NDArray:
        """The times as numbers of units; NaN if they are of another kind."""
        if isinstance(times, pd.DatetimeIndex) == (self.unit == "number"):
            return np.full(len(times), np.nan)
        if self.unit == "number":
            return np.asarray(
                times.total_seconds() if times.dtype.kind == "m" else times
            )
        if self.unit == "second":  # in UTC, which goes on when the clocks go back
            return times.asi8 / (np.timedelta64(1, "s") / np.timedelta64(1, times.unit))
        local = times.tz_localize(None).to_numpy()
        if self.unit == "month":
            return local.astype("datetime64[M]").astype(float)
        return 1.0 * np.busday_count("1970-01-01", local.astype("M8[D]"), self.unit)

    def count_steps(self, elapsed: NDArray) -> NDArray | None:
        """The number of steps in each elapsed time; None unless all are on the grid."""
        steps = elapsed / self.size
        counts = np.round(steps)
        is_whole = (np.abs(steps - counts) <= _SLACK + _DRIFT * counts) & (counts >= 0)
        if not is_whole.all() or np.sum(counts == 0) > _MAX_TIES * len(counts):
            return None
        return np.where(counts > 1 + _MAX_CLOSURE * self.is_trading, counts, 1)


class Timeline(NamedTuple):
    """Rows' `times`, their `clock` in the grid's units, and the `steps` into each.

    A sequence's first row counts from the time that it continues. That gives 1 if there
    is none, and infinity if the row is earlier.
    """

    grid: TimeGrid
    times: pd.Index
    clock: NDArray
    steps: NDArray


def find_timeline(
    readings: list[pd.Index], firsts: NDArray, known: TimeGrid | None, before: Any
) -> Timeline | None:
    """Take the reading that skips the fewest steps, on the `known` grid if any is.

    `firsts` has each sequence's first row, and `before` the clock that it continues.
    """
    found = [_on_grid(times, firsts, known, before) for times in readings]
    if not any(found):
        found = [
            _on_grid(times, firsts, find_grid(times, firsts)) for times in readings
        ]
    return min(filter(None, found), key=lambda line: line.steps.sum(), default=None)


def _on_grid(
    times: pd.Index, firsts: NDArray, grid: TimeGrid | None, before: Any = np.nan
) -> Timeline | None:
    if grid is None or np.isnan(clock := grid.clock(times)).any():
        return None
    elapsed = np.diff(clock, prepend=0)
    leads = clock[firsts] - before
    elapsed[firsts] = np.where(leads > 0, leads, grid.size)
    if (steps := grid.count_steps(elapsed)) is None:
        return None
    steps[firsts[leads < 0]] = np.inf
    return Timeline(grid, times, clock, steps)


def find_grid(times: pd.Index, firsts: NDArray) -> TimeGrid | None:
    """The grid of the commonest step, if every other step is a multiple of it."""
    if not isinstance(times, pd.DatetimeIndex):
        grid = _commonest_step("number", times, firsts)
        return None if grid is None or _leaps_at_carries(times, grid) else grid
    grid = _commonest_step("second", times, firsts)
    if grid is not None and abs(grid.size / _DAY - 1) < _SLACK:
        return _trading_days(times) or grid
    if (grid is None or grid.size > 27 * _DAY) and np.ptp(times.day) <= _MAX_DAY_SPREAD:
        return _commonest_step("month", times, firsts) or grid
    return grid


def _commonest_step(unit: str, times: pd.Index, firsts: NDArray) -> TimeGrid | None:
    clock = TimeGrid(unit, 1).clock(times)
    elapsed = np.delete(np.diff(clock, prepend=0), firsts)
    moves = elapsed[elapsed > 0]
    # Steps near the clock's rounding error would pass for multiples of it.
    if not moves.size or not moves.min() > 20 * np.spacing(np.abs(clock).max()):
        return None
    shortest = np.sort(moves[moves < 1.6 * moves.min()])
    grid = TimeGrid(unit, float(shortest[len(shortest) // 2]))
    if (counts := grid.count_steps(elapsed)) is None:
        return None
    frequencies = np.unique(counts, return_counts=True)[1]
    is_common = frequencies[0] >= max(
        frequencies.max(), _MIN_SINGLE_STEPS * len(counts)
    )
    return grid if is_common else None


def _leaps_at_carries(times: pd.Index, grid: TimeGrid) -> bool:
    """Whether numbers leap at every carry of some digit, as from 800131 to 800201."""
    if times.dtype.kind != "f":
        return False
    numbers = times.to_numpy()
    moves = np.diff(numbers)
    for base in 10.0 ** (np.ceil(np.log10(2 * grid.size)) + np.arange(3)):
        is_carry = np.diff(numbers // base) == 1
        if is_carry.sum() > 1 and moves[is_carry].min() > max(
            0.4 * base, 1.5 * grid.size
        ):
            return True
    return False


def _trading_days(days: pd.DatetimeIndex) -> TimeGrid | None:
    """The grid of daily rows that leave out some days of every week."""
    counts = np.bincount(days.day_of_week, minlength=7)
    is_closed = counts <= counts.max() / 10  # an exchange may open on a rare Saturday
    if (days.max() - days.min()).days < 28:  # one day may be missing by chance
        spans_weekend = (np.diff(days.day_of_week) < 0).any()
        is_closed = (np.arange(7) > 4) & is_closed[5:].all() & spans_weekend
    return TimeGrid(" ".join(_WEEKDAYS[~is_closed]), 1.0) if is_closed.any() else None


def following(index: pd.Index, timeline: Timeline | None, count: int) -> pd.Index:
    """The labels of the `count` rows after those of `index`, or else their steps."""
    if timeline is not None:
        with suppress(OverflowError, ValueError):  # beyond the years that pandas knows
            name = index.name or timeline.times.name
            return _later_times(index, timeline, count).rename(name)
    elif index.dtype.kind in "iu" and len(index) > 1 and index[-1] - index[-2] == 1:
        return pd.RangeIndex(
            int(index[-1]) + 1, int(index[-1]) + 1 + count, name=index.name
        )
    return pd.RangeIndex(1, count + 1, name="step")


def _later_times(index: pd.Index, timeline: Timeline, count: int) -> pd.Index:
    (unit, size), last = timeline.grid, timeline.times[-1]
    elapsed = size * np.arange(1, count + 1)
    if isinstance(last, pd.Timedelta) or (unit == "second" and size % _DAY):
        later = last + pd.TimedeltaIndex(np.round(1e6 * elapsed).astype("m8[us]"))
    elif unit == "number":
        later = pd.Index(last + elapsed, int if index.dtype.kind in "iu" else float)
    else:  # days and months keep their time of day when the clocks change
        later = pd.date_range(
            last.tz_localize(None), None, count + 1, _offset(timeline)
        )
        later = later[1:].tz_localize(last.tz, np.ones(count, bool), "shift_forward")
    return later.to_period(index.freq) if isinstance(index, pd.PeriodIndex) else later


def _offset(timeline: Timeline) -> Any:
    (unit, size), times = timeline.grid, timeline.times
    if times.freq is not None and (timeline.steps[1:] == 1).all() and len(times) > 1:
        return times.freq  # it may know the holidays
    if timeline.grid.is_trading:
        return pd.offsets.CustomBusinessDay(weekmask=unit)
    if unit == "second":
        return pd.offsets.Day(round(size / _DAY))
    for offset in _MONTHLY:
        if all(map(offset().is_on_offset, times[-12:])):
            return offset(int(size))
    return pd.DateOffset(months=int(size))
