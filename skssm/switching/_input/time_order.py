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
_DATE_PARTS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}

_STACKED = (
    "If X stacks several series, make what tells them apart a column "
    "(X.reset_index(level=...)) and name it in sequence_column. If X is one series in "
    "the right order, call X.reset_index(drop=True)."
)


class Level(NamedTuple):
    """One level of an index, and each way to read it as times, with NaN where none."""

    labels: pd.Index
    readings: list[NDArray]
    may_be_ids: bool = False


def read_index(index: pd.Index) -> list[Level]:
    """Return the levels of the index; none if it plainly has no fault."""
    is_typed = not isinstance(index, pd.MultiIndex) and index.dtype.kind in "iufmM"
    if is_typed and index.is_monotonic_increasing:  # false if a label is missing
        return []
    return [_read_level(index.get_level_values(k)) for k in range(index.nlevels)]


def as_times(labels: pd.Index) -> pd.Index | None:
    """The labels as times, if they are times: of two readings, the more ordered."""
    if labels.dtype.kind in "mM":
        return labels
    readings = [] if labels.nlevels > 1 else _read_level(labels).readings
    if not readings or pd.isna(readings[0]).any():
        return None
    return pd.Index(min(readings, key=lambda times: (times[1:] < times[:-1]).sum()))


def _read_level(labels: pd.Index) -> Level:
    if labels.dtype.kind == "m":
        return Level(labels, [labels.to_numpy()])
    numbers = _numbers(labels)
    if numbers is None:
        has_times = labels.dtype.kind == "M" or time_readings(labels[:_TRIAL_LABELS])
        readings = time_readings(labels) if has_times else []
        return Level(labels, [t for t in readings if pd.notna(t).mean() >= 0.5])
    given = np.unique(numbers[~np.isnan(numbers)])
    is_counted = not (given % 1).any() and given[0] < _BEYOND_ROW_NUMBERS
    if not is_counted or (np.ptp(given) >= len(given) and spell_as_dates(given)):
        return Level(labels, [numbers])
    # Sorting a frame by date shuffles its row numbers, and stacking restarts them.
    if labels.name is None and (labels.dtype.kind != "f" or labels.hasnans):
        return Level(labels, [])
    is_date_part = str(labels.name).lower().removesuffix("s") in _DATE_PARTS
    return Level(labels, [numbers], may_be_ids=not is_date_part)


def _numbers(labels: pd.Index) -> NDArray | None:
    """Read numbers, which a footer or decimal commas may have turned into text."""
    if labels.dtype.kind in "bMc" or isinstance(labels, pd.PeriodIndex):
        return None
    if labels.dtype.kind not in "iuf":
        if not _text_numbers(labels[:_TRIAL_LABELS]).notna().any():
            return None
        labels = _text_numbers(labels)
    numbers = labels.to_numpy(dtype=float, na_value=np.nan)
    return numbers if np.isnan(numbers).mean() <= 0.5 else None


def _text_numbers(labels: pd.Index) -> pd.Index:
    text = pd.Index([str(label) for label in labels.tolist()], dtype=object)
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce")


def lack_labels(levels: list[Level], n_rows: int) -> NDArray:
    """Which rows have no label, or a remark where the others have a time."""
    lacking = np.zeros(n_rows, dtype=bool)
    for labels, readings, _ in levels:
        lacking |= pd.isna(readings[0] if readings else labels)
    return lacking


def check_time_order(levels: list[Level], rows: NDArray, starts: NDArray) -> None:
    """Refuse an index of times that steps back, or that interleaves several series.

    `rows` are the table's time steps, sequence after sequence. `starts` marks the
    first of each sequence.
    """
    clocks = [level for level in levels if level.readings and not level.may_be_ids]
    for level in levels:
        _check_present(level, rows)
    if not clocks:  # whichever of them counts the time, it must not go back
        for level in levels:
            _refuse_going_back(levels, rows, _steps([level], rows, starts))
        return
    steps = _steps(clocks, rows, starts)
    _refuse_going_back(levels, rows, steps)
    for labels, readings, may_be_ids in levels:
        if (may_be_ids or not readings) and not labels.is_unique:
            is_shared = (steps == 0) & (np.diff(pd.factorize(labels)[0][rows]) != 0)
            if is_shared.any():
                first, second = _pair(levels, rows, is_shared.argmax())
                raise ValueError(
                    f"The index of X has the same time in rows {first} and {second}. "
                    + _STACKED
                )


def _check_present(level: Level, rows: NDArray) -> None:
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


def _steps(levels: list[Level], rows: NDArray, starts: NDArray) -> NDArray:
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


def _refuse_going_back(levels: list[Level], rows: NDArray, steps: NDArray) -> None:
    if (steps < 0).any():
        first, second = _pair(levels, rows, np.argmax(steps < 0))
        raise ValueError(
            f"The time index of X is not sorted: {second} comes after {first}. Rows "
            "must be in time order: call X.sort_index(), after pandas.to_datetime if "
            f"the dates are text. {_STACKED}"
        )


def _pair(levels: list[Level], rows: NDArray, step: int | np.intp) -> list[str]:
    """The labels on either side of a step."""
    return [
        " / ".join(str(level.labels[row]) for level in levels)
        for row in rows[step : step + 2]
    ]
