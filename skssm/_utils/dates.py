"""The one reader of dates. It lists every reading that labels allow, and guesses none.

pandas is not asked to guess either: its choices depend on the first row, the locale
and today's date.
"""

import re
from contextlib import suppress
from datetime import date
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MONTHS = (  # noqa: SIM905
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER "
    "DECEMBER"
).split()
_FILLERS = re.compile(
    r"\b((MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|OF|AT)\b|(?<=\d)(ST|ND|RD|TH)\b"
)
_FIELD = re.compile(
    r"Q([1-4])(?!\d)|\b([1-4])Q|(?<=\d{4})\W?M(\d\d?)|(\d+)|([^\W\d_]+)"
)
_CLOCK = re.compile(
    r"(?:^|[\s,]+|(?<=\d)T)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([AP]M)?"
    r"\s*(?:Z|UTC|[A-Z]{1,3}T\b)?(?:([+-])(\d\d):?(\d\d)?)?"
)
_ISO = re.compile(r"\d{4}(-\d\d-\d\d|\d{4}T)")

# What a label's fields may mean, by their look: Y has four digits, n has one or two,
# M names a month or a quarter, and w is a short word. They mean a year, a year
# without its century (z), a month, a day, a count within the year, or nothing.
_MEANINGS = {
    "Y": "y",
    "Yn": "ym yc",
    "YM": "ym",
    "nY": "my",
    "MY": "my",
    "Ynn": "ymd",
    "YMn": "ymd",
    "nMY": "dmy",
    "MnY": "mdy",
    "nnY": "dmy mdy",
    "nnn": "dmz mdz zmd",
    "nMn": "dmz zmd",
    "Mnn": "mdz",
    "Mn": "mz md",
    "nM": "zm dm",
    "nn": "mz zm md dm",
    "YY": "y_",
    "wY": "_y",
    "Ywn": "y_c",
    "wnY": "_cy",
    "": "_",  # a time of day alone
}
_WHOLE = {"y", "ym", "my", "ymd", "dmy", "mdy"}
_WHOLE_GIVEN_CENTURY = _WHOLE | {"dmz", "mdz"}
_LEAP_YEAR = 2000  # stands in for a year that is not given
_EPOCH = date(1970, 1, 1).toordinal()


class Reading(NamedTuple):
    """Labels as times, NaT where they are none, and what their fields mean."""

    times: NDArray
    meanings: frozenset[str] = frozenset()


def parse_dates(
    values: pd.Index | pd.Series,
    name: str,
    near: int | None = None,
    has_months: bool = False,
    written: pd.Index | None = None,
) -> pd.DatetimeIndex | None:
    """Read dates, periods or text as local dates; return None for anything else.

    Text with two readings is refused, unless what is known settles it: that the years
    are `near` a given one, or that the labels are months. Messages quote the values as
    they were `written`, if the caller has spelled them out.
    """
    labels = pd.Index(values)
    readings = read_labels(labels, local=True, near=near)
    if not readings or np.isnat(readings[0].times).any():
        return None
    allowed = _WHOLE if near is None else _WHOLE_GIVEN_CENTURY
    whole = [reading for reading in readings if reading.meanings <= allowed]
    column = f"X[{labels.name!r}]"
    convert = f"{column} = pandas.to_datetime({column}, format=...)"
    problem, example = "", 0
    if not whole and any("y" in meaning for meaning in readings[0].meanings):
        problem = "that name no day, month or quarter. Number the periods: "
        problem += f"{column} = {column}.map({{label: number, ...}})."
    elif not whole:
        problem = "without a four-digit year, so the century and the order of the "
        problem += f"fields are unclear. Convert them, and check the years: {convert}."
    elif (differs := whole[0].times != whole[-1].times).any():
        example = differs.argmax()
        problem = f"that can be read day first or month first. Convert them: {convert}."
    elif not has_months and any("yc" in reading.meanings for reading in readings):
        problem = _other_than_months(pd.DatetimeIndex(whole[0].times), column)
    if problem:
        label = str((labels if written is None else written)[example])
        raise ValueError(f"{name} holds labels such as {label!r} {problem}")
    return pd.DatetimeIndex(whole[0].times)


def _other_than_months(dates: pd.DatetimeIndex, column: str) -> str:
    """Say what else labels like 2001-02 may all be, if anything."""
    months = f"For months, write {column} = pandas.to_datetime({column}, format=...)."
    text = f"{column}.astype(str).str"
    if (dates.month == (dates.year + 1) % 100).all():
        return (
            "that may be fiscal years or months. For fiscal years, write "
            f"{column} = {text}[:4].astype(int). {months}"
        )
    if dates.month.max() <= 4 and min(dates.month.nunique(), dates.year.nunique()) > 1:
        return (
            "that may be quarters, half-years or months. For quarters, write "
            f"{column} = {text}[:4] + 'Q' + {text}[-1]. {months}"
        )
    return ""


def are_years(numbers: NDArray) -> bool:
    return bool(np.nanmin(numbers) >= 1600 and np.nanmax(numbers) < 2200)


def spell_as_dates(numbers: NDArray, unit: str | None = None) -> list[str] | None:
    """Spell out numbers that show a calendar, as 20010430, 200104 or 20014, 20021.

    Numbers are used as they are, unless they look like packed dates or have a `unit`.
    """
    for scale, base in (1, 10_000), (1, 100), (1, 10), (10, 10), (100, 100):
        years, counts = np.divmod(np.round(numbers * scale, 6), base)
        if (counts % 1).any() or not are_years(years):
            continue
        pairs = list(zip(years.astype(int), counts.astype(int), strict=True))
        restarts = bool(np.ptp(years) and np.ptp(counts))
        top = counts.max() if counts.min() > 0 else np.inf
        if base == 10_000:
            if all(1 <= count // 100 <= 12 and count % 100 <= 31 for _, count in pairs):
                return [f"{year}{count:04}" for year, count in pairs]
        elif base == 10:
            if top <= 4 and unit != "month" and (restarts or unit):
                mark = "Q" if top == 4 or unit else "-"
                return [f"{year}{mark}{count}" for year, count in pairs]
        elif (top <= 12 and (scale == 1 or restarts or unit)) or (
            # Weeks and fiscal years, which have gaps as numbers.
            scale == 1 and restarts and (top <= 53 or all(counts == (years + 1) % 100))
        ):
            return [f"{year}-{count:02}" for year, count in pairs]
    return None


def read_labels(
    labels: pd.Index, local: bool = False, near: int | None = None
) -> list[Reading]:
    """Return the readings that fit the most labels, in UTC unless `local`.

    A missing year or century is made up, so that the labels can be ordered.
    """
    if isinstance(labels, pd.CategoricalIndex) or labels.dtype == object:
        labels = pd.Index(labels.tolist(), tupleize_cols=False)
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    if labels.dtype.kind == "M":
        dates = pd.DatetimeIndex(labels)
        if dates.tz is not None:
            dates = dates.tz_localize(None) if local else dates.tz_convert(None)
        return [Reading(dates.to_numpy())]
    if labels.dtype.kind in "biufcm":
        return []
    text = [str(label).strip().upper() for label in labels.tolist()]
    if _ISO.match(text[0]) and not (local and _CLOCK.search(text[0])):
        dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        if not dates.hasnans:
            return [Reading(dates.tz_convert(None).to_numpy())]
    return _text_readings(text, local, near)


def _text_readings(text: list[str], local: bool, near: int | None) -> list[Reading]:
    days, seconds = zip(*(_split_clock(label, local) for label in text), strict=True)
    codes, distinct = pd.factorize(np.array(days, dtype=object))
    fields = [_fields(day) for day in distinct]
    looks = sorted({look for look, _ in fields} & _MEANINGS.keys())
    clock = np.round(np.array(seconds) * 1e6).astype("timedelta64[us]")
    readings = []
    for choice in product(*(_MEANINGS[look].split() for look in looks)):
        meaning = dict(zip(looks, choice, strict=True))
        records = [
            dict(zip(meaning[look], numbers, strict=False)) if look in meaning else None
            for look, numbers in fields
        ]
        first = _first_year([r["z"] for r in records if r and "z" in r], near)
        dates = np.array([_day(record, first) for record in records], "datetime64[D]")
        readings.append(Reading(dates[codes] + clock, frozenset(choice)))
    unread = [np.isnat(reading.times).sum() for reading in readings]
    fewest = min(*unread, len(text) - 1)
    return [reading for reading, n in zip(readings, unread, strict=True) if n == fewest]


def _split_clock(label: str, local: bool) -> tuple[str, float]:
    """Return the label without its time of day, and that time in seconds."""
    clock = _CLOCK.search(label)
    if clock is None:
        return label or "?", 0.0
    hour, minute, second, half, sign, zone_hour, zone_minute = clock.groups("")
    hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
    minutes = 60 * hours + int(minute)
    if sign and not local:
        minutes -= int(sign + "1") * (60 * int(zone_hour) + int(zone_minute or 0))
    rest = f"{label[: clock.start()]} {label[clock.end() :]}".strip()
    return rest, 60 * minutes + float(second.replace(",", ".") or 0)


def _fields(day: str) -> tuple[str, list[int]]:
    """Return how each field of a date looks, as in `_MEANINGS`, and its number."""
    spaced = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", _FILLERS.sub(" ", day))
    look, numbers = "", []
    for quarter, leading, month, digits, word in _FIELD.findall(spaced):
        if digits:
            kind, number = {1: "n", 2: "n", 4: "Y"}.get(len(digits), "?"), int(digits)
        elif not word:
            kind, number = "M", int(month) if month else 3 * int(quarter or leading) - 2
        elif len(word) < 3:
            kind, number = "w", 0
        else:
            named = [name.startswith(word) for name in _MONTHS]
            kind, number = ("M", named.index(True) + 1) if any(named) else ("?", 0)
        look += kind
        numbers.append(number)
    return look if look or not day else "?", numbers


def _first_year(short_years: list[int], near: int | None) -> int:
    """Start the hundred years that two digits span where the labels leave a gap."""
    if near is not None:
        return near - 50
    years = np.unique(short_years or [0])
    return 1900 + int(years[np.diff(years, prepend=years[-1] - 100).argmax()])


def _day(record: dict[str, int] | None, first_year: int) -> int | None:
    """Return days since 1970, or None if there is no such day."""
    if record is not None:
        year = record.get("y", _LEAP_YEAR)
        if "z" in record:
            year = first_year + (record["z"] - first_year) % 100
        with suppress(ValueError):
            day = date(year, record.get("m", 1), record.get("d", 1))
            return day.toordinal() - _EPOCH + record.get("c", 0)
    return None
