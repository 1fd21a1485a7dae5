"""Periods as numbers, however they are written."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.tables import label_codes, numeric_values, parse_dates

_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_DAYS = {"week": 7, "day": 1}
# Monthly dates may wander this far, as the last business day of a month does.
_DAYS_OF_SLACK = 4


def read_periods(column: pd.Series, unit: str | None = None) -> tuple[NDArray, str]:
    """Return each row's period as a number, and the unit that those numbers count.

    The unit is "number" for plain numbers. For dates it is, unless given, the longest
    calendar unit that separates them all by whole steps.
    """
    name = f"The time_column {column.name!r}"
    codes, labels = label_codes(column, "time_column")
    values = pd.Series(list(labels), name=column.name)
    if pd.api.types.is_string_dtype(values):  # 200104 and 20010430 are dates
        compact = r"^\s*([12]\d{3})(0[1-9]|1[0-2])([0-3]\d)?\s*$"
        values = values.str.replace(compact, r"\1-\2-\3", regex=True).str.rstrip("-")
    is_period = isinstance(values.dtype, pd.PeriodDtype)  # a year prints as a number
    if (
        not is_period
        and pd.to_numeric(values.astype(str), errors="coerce").notna().all()
    ):
        periods, found = numeric_values(values.to_frame())[:, 0], "number"
    elif (dates := parse_dates(values, name)) is not None:
        found = _calendar_unit(dates) if unit in (None, "number") else str(unit)
        periods = _count(dates, found)
    else:
        raise ValueError(
            f"{name} must hold numbers or dates for time decay; it has values such "
            f"as {values[0]!r}. Number the periods."
        )
    if unit not in (None, found):
        kind = "numbers" if unit == "number" else "dates"
        raise ValueError(f"{name} held {kind} in fit, and must hold {kind} here too.")
    return periods[codes], found


def _calendar_unit(dates: pd.DatetimeIndex) -> str:
    # Dates stand for their month if they keep to one part of it, or if the months
    # lie at least a quarter apart, as those of yearly interviews do.
    months, days = _count(dates, "month"), _count(dates, "day")
    steps = np.diff(np.unique(months))
    wander = min(np.ptp(dates.day), np.ptp(dates.days_in_month - dates.day))
    if steps.size and (wander <= _DAYS_OF_SLACK or steps.min() >= 3):
        return next(unit for unit, size in _MONTHS.items() if not (steps % size).any())
    return "day" if ((days - days[0]) % 7).any() else "week"


def _count(dates: pd.DatetimeIndex, unit: str) -> NDArray:
    if unit in _MONTHS:
        months = dates.year.to_numpy(float) * 12 + dates.month.to_numpy() - 1
        return months // _MONTHS[unit]
    elapsed = dates.to_numpy() - np.datetime64("1970-01-01")
    return elapsed / np.timedelta64(_DAYS[unit], "D")
