"""What a table's index says about time: which rows are steps, and their order."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.dates import Reading, are_years, read_labels, spell_as_dates

# Text that is no date is slow to rule out, so this many labels are tried first.
_TRIAL_LABELS = 20
# Larger whole numbers in an index are time stamps, as no table has so many rows.
_BEYOND_ROW_NUMBERS = 1e8
# Under a year, no values can tell quarters 1 to 4 from firms 1 to 4. Such an index is
# refused as stacked series, unless its levels are named as pandas names a date's parts.
_DATE_PARTS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
_TIME_NAMES = ("t", "time", "period", "date", "step", "frame", "sample")

_STACKED = (
    "If X stacks several series, make what tells them apart a column "
    "(X.reset_index(level=...)) and name it in sequence_column. If X is one series in "
    "the right order, call X.reset_index(drop=True)."
)


class IndexLevel(NamedTuple):
    """One level of an index, and each way to read it as times, with NaN where none."""

    labels: pd.Index
    readings: list[Reading]
    may_be_ids: bool


def read_index(index: pd.Index) -> list[IndexLevel]:
    """Return the levels of the index; none if it only numbers the rows."""
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return []
    levels = [_read_level(index.get_level_values(k)) for k in range(index.nlevels)]
    # Grouping by dates.year and dates.month gives both levels the name of the dates.
    if index.nlevels > 1 and index.names[0] is not None and len(set(index.names)) == 1:
        return [level._replace(may_be_ids=False) for level in levels]
    return levels


def read_times(levels: list[IndexLevel], rows: NDArray) -> list[pd.Index]:
    """Each way to read how much time lies between `rows`: as dates or as numbers."""
    parts = {_part(level.labels): level.labels for level in levels}
    if len(levels) > 1 and "year" in parts and parts.keys() & _DATE_PARTS[1:]:
        return _assembled({name: labels[rows] for name, labels in parts.items()})
    clocks = [level for level in levels if level.readings and _is_time(level)]
    if len(clocks) > 1:  # years may also name the sequences
        clocks = [level for level in clocks if not level.may_be_ids]
    if len(clocks) == 2:  # a date, and the time of day
        days, hours = (level.readings[0].times[rows] for level in clocks)
        is_hour = _part(clocks[1].labels) == "hour" and hours.dtype.kind == "f"
        if days.dtype.kind == "M" and (is_hour or hours.dtype.kind == "m"):
            times = pd.Index(days) + pd.to_timedelta(hours, "h")
            return [] if times.hasnans else [times]
    return _on_calendar(clocks[0], rows) if len(clocks) == 1 else []


def _on_calendar(level: IndexLevel, rows: NDArray) -> list[pd.Index]:
    """One level's times, with packed numbers such as 200104 spelled out as dates."""
    labels, readings, _ = level
    if labels.dtype.kind in "mM":  # these keep their time zone
        return [labels.take(rows)]
    found = [times[rows] for times, _ in readings]
    if found[0].dtype.kind == "f":
        numbers, places = np.unique(found[0], return_inverse=True)
        if not np.isfinite(numbers).all():
            return []
        if not (text := spell_as_dates(numbers)):
            return [pd.Index(found[0])]
        readings = read_labels(pd.Index(text))
        found = [times[places] for times, _ in readings]
    options = []
    for times, (_, meanings) in zip(map(pd.Index, found), readings, strict=True):
        if not any("c" in meaning for meaning in meanings):
            options.append(times)
        elif times.day_of_year.max() <= 5:  # 2001:3 counts quarters or half-years
            # Such a count is read as that many days after the first of January.
            years, counts = times.year - 1970, times.day_of_year - 1
            for length in 3, 6:
                starts = (12 * years + length * (counts - 1)).to_numpy("datetime64[M]")
                options.append(pd.Index(starts))
    return [times for times in options if not times.hasnans]


def _is_time(level: IndexLevel) -> bool:
    """Whole numbers may be row numbers, unless they are years or named as times."""
    is_named = _part(level.labels) in _TIME_NAMES
    return not level.may_be_ids or is_named or are_years(level.readings[0].times)


def _assembled(parts: dict[str, pd.Index]) -> list[pd.Index]:
    """Dates from levels such as year and quarter, if those are numbers."""
    numbers = {name: _numbers(parts[name]) for name in _DATE_PARTS if name in parts}
    if "week" in numbers or any(values is None for values in numbers.values()):
        return []
    table = pd.DataFrame({"quarter": 1, "day": 1} | numbers)
    table["month"] = table.get("month", 3 * table.pop("quarter") - 2)
    dates = pd.Index(pd.to_datetime(table, errors="coerce"))
    return [] if dates.hasnans else [dates]


def _read_level(labels: pd.Index) -> IndexLevel:
    may_be_ids = _part(labels) not in _DATE_PARTS
    if isinstance(labels.dtype, pd.ArrowDtype) and labels.dtype.kind in "mM":
        labels = pd.Index(labels.tolist(), name=labels.name)
    if labels.dtype.kind == "m" or (labels.dtype.kind == "M" and not labels.hasnans):
        return IndexLevel(labels, [Reading(labels.to_numpy(labels.dtype.base))], False)
    numbers = _numbers(labels)
    if numbers is None:
        has_times = labels.dtype.kind == "M" or read_labels(_trial(labels))
        readings = read_labels(labels) if has_times else []
        readings = [reading for reading in readings if _fits(reading.times, labels)]
        return IndexLevel(labels, readings, may_be_ids and not readings)
    given = np.unique(numbers[np.isfinite(numbers)])
    is_counted = not (given % 1).any() and given[0] < _BEYOND_ROW_NUMBERS
    if not is_counted or (np.ptp(given) >= len(given) and spell_as_dates(given)):
        return IndexLevel(labels, [Reading(numbers)], False)
    # Sorting a frame by date shuffles its row numbers, and stacking restarts them.
    if labels.name is None and (labels.dtype.kind != "f" or labels.hasnans):
        return IndexLevel(labels, [], True)
    return IndexLevel(labels, [Reading(numbers)], may_be_ids)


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


def time_steps(
    frame: pd.DataFrame, levels: list[IndexLevel], ids: Any, tables: list[NDArray]
) -> NDArray:
    """The rows that have a label or a value: not a file's empty lines or its footer.

    A remark where the other rows have a time is no label.
    """
    is_blank = np.zeros(len(frame), bool) if ids is None else np.array(ids.isna())
    for labels, readings, _ in levels:
        is_blank |= pd.isna(readings[0].times if readings else labels)
    for table in tables if is_blank.any() else ():
        is_blank[is_blank] = np.isnan(table[is_blank]).all(axis=1)
    if is_blank.all():
        raise ValueError("No row of X has a label or a value.")
    return np.flatnonzero(~is_blank)


def check_time_order(levels: list[IndexLevel], rows: NDArray, starts: NDArray) -> None:
    """Refuse an index of times that steps back, or that interleaves several series.

    `rows` are the table's time steps, sequence after sequence. `starts` marks the
    first of each sequence.
    """
    labels = levels[0].labels
    is_typed = len(levels) == 1 and labels.dtype.kind in "iufmM"
    if is_typed and labels.is_monotonic_increasing:  # false if a label is missing
        return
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
        for label in level.labels[rows[pd.isna(level.readings[0].times[rows])]]:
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
        for times, _ in level.readings:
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
