"""Tables as users hold them, read as numbers and given back."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

NUMBER_ADVICE = (
    "If these are numbers, tell pandas.read_csv how they are written (decimal=',', "
    "thousands=',', na_values='.'), or strip any symbol and call pandas.to_numeric."
)


def as_frame(X: Any) -> pd.DataFrame:
    """Return any two-dimensional table as a DataFrame, each column in its own type.

    An array's columns are labelled by position. The result may share memory with
    `X`. Its names are not checked.
    """
    if not isinstance(X, pd.DataFrame):
        if nw.dependencies.is_into_dataframe(X):
            columns = nw.from_native(X).iter_columns()
            X = pd.DataFrame({column.name: _to_pandas(column) for column in columns})
        else:
            array = _as_array(X)
            X = pd.DataFrame(array, copy=False)
            if array.dtype.kind in "biuf":  # nothing is left to check or infer
                return X
    if len(X) and not X.shape[1]:
        raise ValueError(
            f"X has no columns, only an index with labels such as {X.index[0]!r}. If "
            "it comes from a file, tell pandas.read_csv its separator (sep=';')."
        )
    if not len(X):
        check_array(np.empty(X.shape))  # raises scikit-learn's usual message
    dtypes = X.dtypes.tolist()
    if any(map(_is_unusual, dtypes)):
        X = X.apply(_in_usual_dtype)
    return X.infer_objects() if np.dtype(object) in dtypes else X


def checked_frame(estimator: Any, X: Any, reset: bool) -> pd.DataFrame:
    """Return `as_frame`. Its columns must be the estimator's, or else `reset` those."""
    frame = as_frame(X)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return frame


def has_names(X: Any) -> bool:
    """Tell whether X is a data frame, of any library, and so names its columns."""
    return isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X)


def like(X: Any, frame: pd.DataFrame, source: dict[int, int]) -> Any:
    """Return `frame` as the kind of table that X is: an array, unless X has names.

    Column k of `frame` is column ``source[k]`` of X, unchanged, and so keeps its type.
    The others must be numbers.
    """
    if isinstance(X, pd.DataFrame):
        return frame
    if not has_names(X):
        return frame.to_numpy(copy=True)
    given = nw.from_native(X, eager_only=True)
    columns = {
        name: given[:, source[k]].to_native() if k in source else column.to_numpy()
        for k, (name, column) in enumerate(frame.items())
    }
    return nw.from_dict(columns, backend=given.implementation).to_native()


def _to_pandas(column: nw.Series) -> Any:
    """Convert a column without pyarrow, which the libraries' own conversions need."""
    if column.dtype == nw.Enum or column.dtype == nw.Categorical:
        # polars shares the levels of all its Categorical columns, in no set order.
        is_shared = column.implementation.is_polars() and column.dtype != nw.Enum
        levels = None if is_shared else column.cat.get_categories().to_list()
        return pd.Categorical(column.to_list(), levels)
    if isinstance(column.dtype, nw.Datetime) and column.dtype.time_zone:
        instants = pd.DatetimeIndex(column.to_numpy(), tz="UTC")
        return instants.tz_convert(column.dtype.time_zone)
    return column.to_numpy()


def _is_unusual(dtype: Any) -> bool:
    """Whether it is an Arrow dictionary, or has the other byte order."""
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.name.startswith("dictionary")
    return isinstance(dtype, np.dtype) and not dtype.isnative


def _in_usual_dtype(values: Any) -> Any:
    if not _is_unusual(values.dtype):
        return values
    if isinstance(values.dtype, np.dtype):
        return values.astype(values.dtype.newbyteorder("="))
    arrow = nw.from_native(values.array.__arrow_array__(), series_only=True)
    return pd.Series(_to_pandas(arrow), values.index)


def _as_array(X: Any) -> NDArray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    elif isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # or one text entry turns all numbers into text
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return _in_usual_dtype(array)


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
    frame: pd.DataFrame,
    positions: list[int] | None = None,
    *,
    allow_nan: bool = False,
    name: str = "X",
) -> NDArray:
    """Return some or all columns as C-ordered float64, which may share their memory.

    Every kind of missing value becomes NaN. Errors name the column and the row.
    """
    if positions == []:
        return np.empty((len(frame), 0))
    if positions not in (None, list(range(frame.shape[1]))):  # all need no copy
        frame = frame.take(positions, axis=1)
    if all(isinstance(d, np.dtype) and d.kind in "biuf" for d in frame.dtypes):
        values = np.ascontiguousarray(frame.to_numpy(dtype=np.float64))
    else:
        values = np.column_stack([_numbers(c, name) for _, c in frame.items()])
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if bad.any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        value = values[row, column]
        found = "NaN" if np.isnan(value) else f"infinity ({value}, as from log(0))"
        is_empty = len(frame) > 1 and np.isnan(values[:, column]).all()
        advice = "It is empty: drop it." if is_empty else "Correct or drop such rows."
        raise ValueError(
            f"Column {frame.columns.tolist()[column]!r} of {name} contains {found} "
            f"in row {frame.index[row]}. {advice}"
        )
    return values


def _numbers(column: pd.Series, name: str) -> NDArray:
    problem = f"Column {column.name!r} of {name} must hold real numbers"
    if column.dtype.kind == "c":
        raise ValueError(f"{problem}. Complex data not supported.")
    if column.dtype.kind in "mM":
        raise ValueError(f"{problem}, not times. Drop it or move it to the index.")
    try:
        entries = column.astype(object).to_numpy(na_value=np.nan, copy=True)
        is_blank = [isinstance(entry, str) and not entry.strip() for entry in entries]
        entries[is_blank] = np.nan
        return entries.astype(np.float64)
    except (TypeError, ValueError) as error:
        advice = f"{NUMBER_ADVICE} If they are labels or dates, drop the column."
        raise type(error)(f"{problem}: {error}. {advice}") from error


def column_positions(frame: pd.DataFrame, columns: Any, parameter: str) -> list[int]:
    """Return the positions of no column, one, or several, each once."""
    if columns is None:
        return []
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    found = (column_position(frame, column, parameter) for column in columns)
    return list(dict.fromkeys(found))


def check_aligned(X: Any, values: Any, name: str) -> None:
    """Refuse per-row `values` whose index holds the labels of X in another order."""
    if (
        isinstance(X, pd.DataFrame)
        and isinstance(values, pd.Series | pd.DataFrame)
        and len(values) == len(X)
        and not values.index.equals(X.index)
    ):
        ours, theirs = (
            table.index.to_flat_index().astype(object) for table in (X, values)
        )
        if theirs.isin(ours).all() and not theirs.equals(ours):
            row = np.argmax(theirs != ours)
            raise ValueError(
                f"The index of {name} holds the labels of X in another order: it has "
                f"{theirs[row]!r} where X has {ours[row]!r}. Pass {name}.loc[X.index] "
                f"to align them by label, or {name}.to_numpy() to match by position."
            )


def read_target(
    X: Any, y: Any, n_rows: int, estimator: Any, *, allow_nan: bool = False
) -> NDArray:
    """Return y as floats, one for each of the rows of X, as the user gave it."""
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
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(values)}.")
    check_aligned(X, y, "y")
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
