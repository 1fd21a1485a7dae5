"""Tables as users hold them, read as numbers and given back."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d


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


def column_positions(frame: pd.DataFrame, columns: Any, parameter: str) -> list[int]:
    """Return the positions of no column, one, or several, each once."""
    if columns is None:
        return []
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    found = (column_position(frame, column, parameter) for column in columns)
    return list(dict.fromkeys(found))


def read_target(
    y: Any, frame: pd.DataFrame, estimator: Any, *, allow_nan: bool = False
) -> NDArray:
    """Return y as floats, one for each row of `frame`."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y "
            "is None."
        )
    if np.ma.isMA(y):
        y = np.ma.filled(y.astype(float), np.nan)
    values = np.asarray(y)
    if values.ndim != 1:
        values = column_or_1d(values, warn=True)
    if len(values) != len(frame):
        raise ValueError(f"X has {len(frame)} rows, but y has {len(values)}.")
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.astype(np.float64)
    column = y if isinstance(y, pd.Series) else pd.Series(values.tolist())
    target = column.to_frame("y" if column.name is None else column.name)
    return numeric_values(target, allow_nan=allow_nan, name="the target")[:, 0]


def labelled(X: Any, values: NDArray, names: str | list[str]) -> Any:
    """Give a result for each row the index of X, if that is a pandas DataFrame."""
    if not isinstance(X, pd.DataFrame):
        return values
    if isinstance(names, str):
        return pd.Series(values, X.index, name=names)
    return pd.DataFrame(values, X.index, names)
