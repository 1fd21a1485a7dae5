"""Periods as numbers, however they are written."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.dates import are_years, parse_dates, read_labels, spell_as_dates
from skssm._utils.frames import numeric_values
from skssm._utils.labels import factorize, label_codes

_DAYS = {"year": 365.25, "quarter": 365.25 / 4, "month": 365.25 / 12, "week": 7.0}
_SECONDS_PER_DAY = 86_400
# Dates may stray by this share of a unit and still be said to step by it.
_STRAY = 0.2
# Uneven months, business days and 53-week years move a date by up to this many days.
_CALENDAR_SLACK = 10.0
# Packed periods leap by more than so many steps at a year's end: quarters by 7.
_LEAP = 6


def read_times(
    column: pd.Series, unit: str | None = None, last: float | None = None
) -> tuple[NDArray, bool]:
    """Return the rows' numbers, or their dates in days since 1970, and if dates.

    With the `unit` and the `last` period of a fit, the column must be of the same kind
    as it was there.
    """
    name = f"The time_column {column.name!r}"
    codes, labels = factorize(column, "time_column")
    values = written = pd.Index(list(labels), name=column.name, tupleize_cols=False)
    numbers = pd.to_numeric(values.astype(str).str.strip(), errors="coerce")
    # An annual Period prints as a number.
    dated = isinstance(values, pd.PeriodIndex) or numbers.hasnans
    if not dated:
        times = numeric_values(values.to_frame())[:, 0]
        if unit != "number" and (text := spell_as_dates(times, unit)):
            values, dated = pd.Index(text, name=column.name), True
        elif unit is None:
            _refuse_coded(np.unique(times), column.name)
    if unit is not None and dated == (unit == "number"):
        kind = "numbers" if dated else "dates"
        raise ValueError(f"{name} held {kind} in fit, and must hold {kind} here too.")
    if dated:
        near = None if last is None else 1970 + int(last // _DAYS["year"])
        dates = parse_dates(values, name, near, unit == "month", written)
        if dates is None:
            raise ValueError(
                f"{name} must hold numbers or dates; it has values such as "
                f"{_first_unread(values, numbers)!r}. Number the periods."
            )
        times = _days(dates.to_numpy())
        if last is not None and last % 1 and not _shares_clock(times, last):
            # The fit may have seen these dates in UTC, and not in their own zone.
            instants = [_days(reading.times) for reading in read_labels(values)]
            times = next((t for t in instants if _shares_clock(t, last)), times)
    return times[codes], dated


def _refuse_coded(numbers: NDArray, label: object) -> None:
    """Refuse sorted, distinct numbers whose differences may not be elapsed time."""
    if len(numbers) < 3 or (numbers % 1).any() or numbers[0] < 0:
        return
    column = f"X[{label!r}]"
    holds = (
        f"The time_column {label!r} holds numbers such as {numbers[-1]:.0f} and "
        f"{numbers[0]:.0f}, which may"
    )
    if _crosses_a_century(numbers):
        raise ValueError(
            f"{holds} be years without their century. If so, write {column} = "
            f"1900 + {column}.astype(int) + 100 * ({column}.astype(int) <= "
            f"{numbers[numbers < 50].max():g}). If not, add 100 to them all."
        )
    if _packs_a_year(numbers):
        raise ValueError(
            f"{holds} pack a year and a part of it into their digits. If so, write "
            f"{column} = pd.to_datetime({column}.astype(int).astype(str).str.zfill(6), "
            "format='%m%Y'). That reads 92001 as September 2001; change the width and "
            "the format to suit, or number the periods. If they count time already, "
            f"subtract {numbers[0]:.0f}."
        )


def _crosses_a_century(years: NDArray) -> bool:
    """Tell whether numbers run like 98, 99, 0, 1: evenly, but for one jump."""
    gaps = np.sort(np.diff(years))
    wrap = years[0] + 100 - years[-1]
    return bool(years[-1] < 100 and gaps[-1] > 50 and wrap <= gaps[-2])


def _packs_a_year(numbers: NDArray) -> bool:
    """Tell whether numbers hold two fields, as 9211, 9212, 9301 or 122001, 12002 do."""
    if are_years(numbers):
        return False
    gaps = np.diff(numbers)
    for base in 10, 100, 1000, 10_000:
        year, part = np.divmod(numbers, base)
        within, turns = np.diff(year) == 0, np.diff(year) == 1
        if np.ptp(year) and np.ptp(part) and are_years(part):  # the year comes last
            return True
        if year[0] and within.any() and turns.any():
            starts_over = (part[1:][turns] == 1).all() or len(set(part)) < len(part)
            if starts_over and gaps[turns].min() > _LEAP * gaps[within].max():
                return True
    return False


def _days(dates: NDArray) -> NDArray:
    # In whole seconds, or a day's last moment would round into the next day.
    return dates.astype("datetime64[s]").astype(np.int64) / _SECONDS_PER_DAY


def _shares_clock(days: NDArray, last: float) -> bool:
    """Tell whether any date has the same time of day as `last`."""
    seconds = np.round((days - last) * _SECONDS_PER_DAY)
    return bool((seconds % _SECONDS_PER_DAY == 0).any())


def _first_unread(values: pd.Index, numbers: pd.Index) -> object:
    readings = read_labels(values)
    unread = numbers.isna() & (np.isnat(readings[0].times) if readings else True)
    return values[unread.argmax()]


def learn_clock(column: pd.Series, firms: NDArray) -> tuple[dict, NDArray]:
    """Return how to count the panel's steps in this column, and the rows' counts.

    A step is the usual short gap between a firm's rows, in any units.
    """
    times, dated = read_times(column)
    order = np.lexsort((times, firms))
    gaps = np.diff(times[order])[np.diff(firms[order]) == 0]
    gaps, step = np.sort(gaps[gaps > 0]), 1.0
    if gaps.size:  # a few stray dates make no step, and months of any length make one
        short = gaps[len(gaps) // 10]
        step = float(gaps[(short <= gaps) & (gaps < 1.5 * short)].mean())
    unit = "month" if abs(step / _DAYS["month"] - 1) < _STRAY else "day"
    clock = {"unit": unit if dated else "number", "last": float(times.max())}
    return clock | {"step": step}, times / step


def learn_calendar(column: pd.Series, entities: pd.Series | None) -> tuple[str, float]:
    """Return the unit in which to count ages, and the last period."""
    times, dated = read_times(column)
    firms = 0 if entities is None else label_codes(entities, "entity_column")[0]
    return _calendar_unit(times, firms) if dated else "number", float(times.max())


def _calendar_unit(days: NDArray, firms: NDArray | int) -> str:
    """Return the longest unit by which each firm's dates step, about."""
    dates = pd.DataFrame({"firm": firms, "day": days}).drop_duplicates()
    if dates["firm"].is_unique:
        dates = dates.assign(firm=0).drop_duplicates()
    elapsed = dates.groupby("firm")["day"].transform("max") - dates["day"]
    for unit, length in _DAYS.items():
        steps = (elapsed / length).round()
        whole = (elapsed / length - steps).abs().max() <= _STRAY
        if whole and not dates.assign(day=steps).duplicated().any():
            return unit
    return "day"


def count_ages(column: pd.Series, unit: str, last: float) -> NDArray:
    """Count the periods until `last`: wholly, where only the calendar is uneven.

    Elapsed time, unlike a date's own year or month, does not jump at a year's end.
    """
    times, _ = read_times(column, unit, last)
    if unit not in _DAYS:
        return last - times
    if unit != "week" and (_edges(times, unit) * _edges(np.r_[last], unit) < 0).all():
        raise ValueError(
            f"The time_column dated each {unit} by its first day in fit and by its "
            f"last here, or the reverse, so it is unclear which {unit} is meant. "
            "Date the periods as in fit."
        )
    ages = (last - times) / _DAYS[unit]
    slack = min(_STRAY, _CALENDAR_SLACK / _DAYS[unit])
    return np.where(abs(ages - ages.round()) <= slack, ages.round(), ages)


def _edges(days: NDArray, unit: str) -> NDArray:
    """Return -1 on the first day of a calendar unit, 1 on its last, and else 0."""
    dates = pd.DatetimeIndex(np.floor(days).astype("datetime64[D]"))
    return 1 * getattr(dates, f"is_{unit}_end") - getattr(dates, f"is_{unit}_start")
