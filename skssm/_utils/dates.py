"""The one reader of dates."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format


def parse_dates(values: pd.Index | pd.Series, name: str) -> pd.DatetimeIndex | None:
    """Read dates, periods or text as dates; return None for anything else.

    Text that reads differently with the day first and the month first is refused.
    """
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    distinct = pd.Index(list(distinct))
    if isinstance(distinct, pd.PeriodIndex):
        dates = distinct.to_timestamp()
    elif distinct.inferred_type in ("datetime64", "datetime", "date"):
        dates = pd.to_datetime(distinct, utc=distinct.dtype == object)
    elif distinct.inferred_type == "string":
        dates = _parse_text(distinct.str.strip(), name)
    else:
        dates = None
    return None if dates is None else dates.tz_localize(None)[codes]


def _parse_text(text: pd.Index, name: str) -> pd.DatetimeIndex | None:
    # Economists' quarters and months: 2001Q2, 2001-q2, Q2 2001, 2001m4.
    text = text.str.replace(r"(?i)^(Q[1-4])\W?(\d{4})$", r"\2\1", regex=True)
    text = text.str.replace(r"(?i)^(\d{4})\W?Q([1-4])$", _first_month, regex=True)
    text = text.str.replace(r"(?i)^(\d{4})\W?M(\d\d?)$", r"\1-\2", regex=True)
    with warnings.catch_warnings(action="ignore"):  # pandas' advice about dayfirst
        guesses = [guess_datetime_format(text[0], dayfirst=d) for d in (False, True)]
    attempts = [
        [{"format": "ISO8601"}],
        # Nobody writes year, day, month, though pandas offers that reading.
        [{"format": g} for g in guesses if g and not g.startswith(("%Y/%d", "%Y.%d"))],
        [{"format": "mixed", "dayfirst": first} for first in (False, True)],
    ]
    for attempt in attempts:
        parsed = (pd.to_datetime(text, errors="coerce", utc=True, **a) for a in attempt)
        readings = [dates for dates in parsed if not dates.hasnans]
        if readings and not readings[0].equals(readings[-1]):
            example = text[readings[0] != readings[-1]][0]
            raise ValueError(
                f"{name} holds dates such as {example!r} that can be read day first "
                "or month first. Convert them with pandas.to_datetime(format=...)."
            )
        if readings:
            return readings[0]
    return None


def _first_month(quarter: re.Match) -> str:
    return f"{quarter[1]}-{3 * int(quarter[2]) - 2}"
