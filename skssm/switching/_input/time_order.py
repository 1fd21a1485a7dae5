"""What a table's index says about time: which rows are steps, and their order."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.dates import spell_as_dates, time_readings

# Text that is no date is slow to rule out, so this many labels are tried first.
_TRIAL_LABELS = 20
# No table has so many rows, but clocks count this high.
_BEYOND_ROW_NUMBERS = 1e8
# Under a year, no values can tell quarters 1 to 4 from firms 1 to 4. Such an index is
# refused as stacked series, unless its levels are named as pandas names a date's parts.
_DATE_PARTS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]

_STACKED = (
    "If X stacks several series, make what tells them apart a column "
    "(X.reset_index(level=...)) and name it in sequence_column. If X is one series in "
    "the right order, call X.reset_index(drop=True)."
)


class IndexLevel(NamedTuple):
    """One level of an index, and each way to read it as times, with NaN where none."""

    labels: pd.Index
    readings: list[NDArray]
    may_be_ids: bool


def read_index(index: pd.Index) -> list[IndexLevel]:
    """Return the levels of the index; none if it plainly has no fault."""
    is_typed = not isinstance(index, pd.MultiIndex) and index.dtype.kind in "iufmM"
    if is_typed and index.is_monotonic_increasing:  # false if a label is missing
        return []
    levels = [_read_level(index.get_level_values(k)) for k in range(index.nlevels)]
    # Grouping by dates.year and dates.month gives both levels the name of the dates.
    if index.nlevels > 1 and index.names[0] is not None and len(set(index.names)) == 1:
        return [level._replace(may_be_ids=False) for level in levels]
    return levels


def as_times(labels: pd.Index) -> pd.Index | None:
    """The labels as times, if they are times: of two readings, the more ordered."""
    if labels.dtype.kind in "mM":
        return labels
    readings = [] if labels.nlevels > 1 else _read_level(labels).readings
    if not readings or pd.isna(readings[0]).any():
        return None
    return pd.Index(min(readings, key=lambda times: (times[1:] < times[:-1]).sum()))


def _read_level(labels: pd.Index) -> IndexLevel:
    may_be_ids = _part(labels) not in _DATE_PARTS
    if labels.dtype.kind == "m":
        return IndexLevel(labels, [labels.to_numpy()], False)
    numbers = _numbers(labels)
    if numbers is None:
        has_times = labels.dtype.kind == "M" or time_readings(_trial(labels))
        readings = time_readings(labels) if has_times else []
        readings = [times for times in readings if _fits(times, labels)]
        return IndexLevel(labels, readings, may_be_ids and not readings)
    given = np.unique(numbers[~np.isnan(numbers)])
    is_counted = not (given % 1).any() and given[0] < _BEYOND_ROW_NUMBERS
    if not is_counted or (np.ptp(given) >= len(given) and spell_as_dates(given)):
        return IndexLevel(labels, [numbers], False)
    # Sorting a frame by date shuffles its row numbers, and stacking restarts them.
    if labels.name is None and (labels.dtype.kind != "f" or labels.hasnans):
        return IndexLevel(labels, [], True)
    return IndexLevel(labels, [numbers], may_be_ids)


def _trial(labels: pd.Index) -> pd.Index:
    return labels[labels.isna().argmin() :][:_TRIAL_LABELS]


def _fits(times: NDArray, labels: pd.Index) -> bool:
    """Whether most labels are times. A spreadsheet may add any number of empty rows."""
    return bool(2 * pd.notna(times).sum() >= labels.notna().sum() > 0)


def _part(labels: pd.Index) -> str:
    return str(labels.name).lower().removesuffix("s")


def _numbers(labels: pd.Index) -> NDArray | None:
    """Read numbers, which a footer or decimal commas may have turned into text."""
    if labels.dtype.kind in "bMc" or isinstance(labels, pd.PeriodIndex):
        return None
    if labels.dtype.kind not in "iuf":
        if not _text_numbers(_trial(labels)).notna().any():
            return None
        labels = _text_numbers(labels)
    numbers = labels.to_numpy(dtype=float, na_value=np.nan)
    return numbers if _fits(numbers, labels) else None


def _text_numbers(labels: pd.Index) -> pd.Index:
    text = pd.Index([str(label) for label in labels.tolist()], dtype=object)
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce")


def lack_labels(levels: list[IndexLevel], n_rows: int) -> NDArray:
    """Which rows have no label, or a remark where the others have a time."""
    lacking = np.zeros(n_rows, dtype=bool)
    for labels, readings, _ in levels:
        lacking |= pd.isna(readings[0] if readings else labels)
    return lacking


def check_time_order(levels: list[IndexLevel], rows: NDArray, starts: NDArray) -> None:
    """Refuse an index of times that steps back, or that interleaves several series.

    `rows` are the table's time steps, sequence after sequence. `starts` marks the
    first of each sequence.
    """
    for level in levels:
        _check_present(level, rows)
    clocks = _clocks(levels, rows, starts)
    if not clocks:
        return
    steps = _steps(clocks, rows, starts)
    if (steps < 0).any():
        first, second = _pair(levels, rows, np.argmax(steps < 0))
        raise ValueError(
            f"The time index of X is not sorted: {second} comes after {first}. Rows "
            "must be in time order: call X.sort_index(), after pandas.to_datetime if "
            f"the dates are text. {_STACKED}"
        )
    for level in levels:
        if level.may_be_ids and not level.labels.is_unique:
            is_seam = (steps == 0) & _changes(level, rows)
            if clocks[0].may_be_ids:  # whichever counts the time must not start again
                is_seam |= _steps([level], rows, starts) < 0
            if is_seam.any():
                first, second = _pair(levels, rows, is_seam.argmax())
                raise ValueError(
                    f"By the index of X, rows {first} and {second} may belong to "
                    f"different series. {_STACKED}"
                )


def _clocks(
    levels: list[IndexLevel], rows: NDArray, starts: NDArray
) -> list[IndexLevel]:
    """The levels that count the time, or else those that may, coarsest first."""
    clocks = [level for level in levels if level.readings]
    if len(levels) > 1:  # one of them may only name the sequences
        clocks = [level for level in clocks if _changes(level, rows)[~starts[1:]].any()]
    clocks = [level for level in clocks if not level.may_be_ids] or clocks
    if all(_part(level.labels) in _DATE_PARTS for level in clocks):
        clocks.sort(key=lambda level: _DATE_PARTS.index(_part(level.labels)))
    return clocks


def _changes(level: IndexLevel, rows: NDArray) -> NDArray:
    return np.diff(pd.factorize(level.labels)[0][rows]) != 0


def _check_present(level: IndexLevel, rows: NDArray) -> None:
    """Refuse values without a time, such as a row of totals.

    A label with digits is a time in a spelling that is not known here, and passes.
    """
    if level.readings:
        for label in level.labels[rows[pd.isna(level.readings[0][rows])]]:
            if not any(map(str.isdigit, str(label))):
                raise ValueError(
                    f"The time index of X has missing times: a row with values is "
                    f"labelled {label!r}. Drop such rows, or give them their times."
                )


def _steps(levels: list[IndexLevel], rows: NDArray, starts: NDArray) -> NDArray:
    """Whether time goes on (1), stands (0) or goes back (-1) after each row."""
    steps = starts[1:].astype(int)
    for level in levels:
        # A later level, such as the time of day, orders the ties of the earlier ones.
        options = []
        for times in level.readings:
            ranks = pd.factorize(times[rows], sort=True)[0]
            is_read = (ranks[1:] >= 0) & (ranks[:-1] >= 0)
            moves = np.where(is_read, np.sign(np.diff(ranks)), 1)
            options.append(np.where(steps == 0, moves, steps))
        steps = min(options, key=lambda option: (option < 0).sum(), default=steps)
    return steps


def _pair(levels: list[IndexLevel], rows: NDArray, step: int | np.intp) -> list[str]:
    """The labels on either side of a step."""
    return [
        " / ".join(str(level.labels[row]) for level in levels)
        for row in rows[step : step + 2]
    ]
