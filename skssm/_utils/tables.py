"""Tables as users hold them, read as numbers, identifiers and dates."""

import re
import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format
from sklearn.utils import check_array


def as_frame(X: Any) -> pd.DataFrame:
    """Return any two-dimensional table as a DataFrame, each column in its own type.

    An array's columns are labelled by position. The result may share memory with
    `X`. Names are checked apart, by ``validate_data(..., skip_check_array=True)``.
    """
    if hasattr(X, "get_columns"):  # polars, whose own conversion needs pyarrow
        X = pd.DataFrame({column.name: column.to_numpy() for column in X.get_columns()})
    if not isinstance(X, pd.DataFrame):
        array = _as_array(X)
        X = pd.DataFrame(array, copy=False)
        if array.dtype.kind in "biuf":  # nothing is left to check or infer
            return X
    if 0 in X.shape:
        check_array(np.empty(X.shape))  # raises scikit-learn's usual message
    if any(map(_is_swapped, X.dtypes)):
        X = X.apply(_in_native_byte_order)
    return X.infer_objects()


def _as_array(X: Any) -> NDArray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    elif isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # or one text cell turns all numbers into text
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return _in_native_byte_order(array)


def _is_swapped(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and not dtype.isnative


def _in_native_byte_order(values: Any) -> Any:
    if _is_swapped(values.dtype):
        return values.astype(values.dtype.newbyteorder("="))
    return values


def column_position(frame: pd.DataFrame, column: Any, parameter: str) -> int:
    """Return the position of the column that `parameter` names by label or position."""
    labels = list(frame.columns)
    if not isinstance(column, bool | list | np.ndarray):
        if labels.count(column) > 1:
            raise ValueError(f"{parameter}={column!r} names several columns of X.")
        if column in labels:
            return labels.index(column)
        if isinstance(column, Integral) and -len(labels) <= int(column) < len(labels):
            return int(column) % len(labels)
    if isinstance(frame.columns, pd.RangeIndex) and isinstance(column, str):
        advice = (
            "X has no column names: give a position, or pass a DataFrame (in a "
            "Pipeline, call set_output(transform='pandas'))"
        )
    elif isinstance(column, str) and column in frame.index.names:
        advice = "it is in the index: call X.reset_index() to make it a column"
    else:
        advice = f"its columns are {labels[:20]}{' ...' if len(labels) > 20 else ''}"
    raise ValueError(f"{parameter}={column!r} is not a column of X; {advice}.")


def numeric_values(
    frame: pd.DataFrame, *, allow_nan: bool = False, name: str = "X"
) -> NDArray:
    """Return the table as a C-ordered float64 array, which may share its memory.

    Every kind of missing value becomes NaN. Errors name the column and the row.
    """
    if all(isinstance(d, np.dtype) and d.kind in "biuf" for d in frame.dtypes):
        values = np.ascontiguousarray(frame.to_numpy(dtype=np.float64))
    else:
        values = np.column_stack([_numbers(c, name) for _, c in frame.items()])
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if bad.any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        value = values[row, column]
        found = "NaN" if np.isnan(value) else f"infinity ({value}, as from log(0))"
        raise ValueError(
            f"Column {frame.columns.tolist()[column]!r} of {name} contains {found} "
            f"in row {frame.index[row]}. Correct or drop such rows."
        )
    return values


def _numbers(column: pd.Series, name: str) -> NDArray:
    problem = f"Column {column.name!r} of {name} must hold real numbers"
    if column.dtype.kind == "c":
        raise ValueError(f"{problem}. Complex data not supported.")
    if column.dtype.kind in "mM":
        raise ValueError(f"{problem}, not times. Drop it or move it to the index.")
    try:
        return column.astype(object).to_numpy(na_value=np.nan).astype(np.float64)
    except (TypeError, ValueError) as error:
        advice = "Correct that value or, if these are labels or dates, drop the column."
        raise type(error)(f"{problem}: {error}. {advice}") from error


def label_codes(column: pd.Series, parameter: str) -> tuple[NDArray, NDArray]:
    """Number the labels of an identifier column in sorted order.

    Returns each row's code and the distinct labels. Missing labels are refused.
    """
    codes, labels = pd.factorize(column, sort=True)
    if codes.min() < 0:
        raise ValueError(
            f"The {parameter} {column.name!r} has no label (NaN) in row "
            f"{column.index[codes.argmin()]}. Label or drop such rows."
        )
    return codes, np.asarray(labels)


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
