"""The roles of a table's columns, and the inputs of rows that are yet to come."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import (
    as_frame,
    column_position,
    column_positions,
    numeric_values,
)
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows, starts_of


class Columns(NamedTuple):
    """The labels of a table's columns, and the positions of those in each role."""

    labels: pd.Index
    channels: list[int]
    exog: list[int]
    covariates: list[int]
    sequence: int | None

    def names(self, positions: list[int]) -> list[str]:
        prefix = "x" if isinstance(self.labels, pd.RangeIndex) else ""
        labels = self.labels.tolist()
        return [f"{prefix}{labels[position]}" for position in positions]


def read_columns(frame: pd.DataFrame, settings: Mapping[str, Any]) -> Columns:
    """The columns that `settings` names have their roles, and the rest are channels."""
    exog, covariates = (
        column_positions(frame, settings.get(name), name)
        for name in ("exog_columns", "transition_columns")
    )
    sequence = settings["sequence_column"]
    if sequence is not None:
        sequence = column_position(frame, sequence, "sequence_column")
        if sequence in exog + covariates:
            raise ValueError(
                f"sequence_column={settings['sequence_column']!r} cannot be an input "
                "or a transition column too. Copy it, if its values mean something."
            )
    named = {*exog, *covariates, sequence}
    channels = [k for k in range(frame.shape[1]) if k not in named]
    return Columns(frame.columns, channels, exog, covariates, sequence)


def check_roles(columns: Columns, sizes: Sizes) -> None:
    """Refuse columns that are not as many as the parameters have."""
    for found, needed, role in (
        (columns.exog, sizes.n_exog, "exog_columns"),
        (columns.covariates, sizes.n_covariates, "transition_columns"),
        (columns.channels, sizes.n_channels, "channels"),
    ):
        if len(found) != needed:
            raise ValueError(
                f"X has {len(found)} features that are {role}, but the parameters' "
                f"shapes have {needed}."
            )


def imagined_columns(
    settings: Mapping[str, Any], sizes: Sizes, labels: NDArray | None = None
) -> Columns:
    """Those of a table that suits the model, for methods that are given none."""
    if labels is None:
        named: list[Any] = []
        for role in ("exog_columns", "transition_columns", "sequence_column"):
            if (value := settings[role]) is not None:
                named += value if isinstance(value, list) else [value]
        named = list(dict.fromkeys(named))
        width = sizes.n_channels + len(named)
        if all(isinstance(label, Integral) and label < width for label in named):
            frame = pd.DataFrame(np.empty((0, width)))
        else:
            frame = pd.DataFrame(columns=[*named, *[None] * sizes.n_channels])
    else:
        frame = pd.DataFrame(columns=labels)
    columns = read_columns(frame, settings)
    check_roles(columns, sizes)
    return columns


def refuse_categories(frame: pd.DataFrame, positions: list[int]) -> None:
    """Numbers that are declared as levels would get one slope, not an effect each."""
    dtypes = frame.dtypes.tolist() if positions else []
    for k in positions:
        if isinstance(dtypes[k], pd.CategoricalDtype) and len(dtypes[k].categories) > 2:
            name = frame.columns[k]
            raise ValueError(
                f"Column {name!r} of X is categorical, and its levels are no amounts. "
                f"Encode it: pandas.get_dummies(X, columns=[{name!r}], "
                "drop_first=True), or OneHotEncoder(drop='first') in a Pipeline."
            )


def with_ones(exog: NDArray) -> NDArray:
    inputs = np.ones((len(exog), exog.shape[1] + 1))
    inputs[:, :-1] = exog
    return inputs


def read_future(
    future: Any, n_rows: int, n_channels: int, columns: Columns, centre: NDArray
) -> Rows:
    """Rows that are all missing, with the inputs and covariates that `future` gives."""
    needed = sorted({*columns.exog, *columns.covariates})
    entries = np.zeros((n_rows, len(columns.labels) if needed else 0))
    if needed:
        entries[:, needed] = _future_values(future, n_rows, columns, needed)
    elif future is not None and np.size(future):
        raise ValueError("The model has no inputs or transition columns for future.")
    return Rows(
        np.full((n_rows, n_channels), np.nan),
        starts_of(np.array([n_rows])),
        None,
        with_ones(entries[:, columns.exog]),
        entries[:, columns.covariates] - centre,
    )


def _future_values(
    future: Any, n_rows: int, columns: Columns, needed: list[int]
) -> NDArray:
    names = columns.names(needed)
    if future is None:
        raise ValueError(
            f"The model needs the coming values of {names}. Pass them as future, with "
            f"{n_rows} row(s)."
        )
    is_named = not isinstance(columns.labels, pd.RangeIndex)
    is_row = isinstance(future, pd.Series) and is_named and n_rows == 1
    if is_row and columns.labels[needed].isin(future.index).any():
        future = future.to_frame().T  # a row of a DataFrame
    elif isinstance(future, Mapping):
        future = pd.DataFrame({name: np.atleast_1d(x) for name, x in future.items()})
    elif np.ndim(future) == 1:  # one column, or one row
        is_column = len(needed) == 1 and len(future) == n_rows
        future = np.reshape(future, (-1, 1) if is_column else (1, -1))
    frame = as_frame(future)
    if len(frame) != n_rows:
        raise ValueError(
            f"future has {len(frame)} rows, but {n_rows} are to be predicted or drawn."
        )
    if is_named and not isinstance(frame.columns, pd.RangeIndex):
        labels = columns.labels[needed].tolist()
        if lacking := [label for label in labels if label not in frame.columns]:
            raise ValueError(f"future lacks the columns {lacking}.")
        frame = frame[labels]
    elif frame.shape[1] == len(columns.labels):
        frame = frame.take(needed, axis=1)
    if frame.shape[1] != len(needed):
        raise ValueError(
            f"future must have the columns {names}, in this order, or all the columns "
            f"of X; it has {frame.shape[1]}."
        )
    return numeric_values(frame.set_axis(names, axis=1), name="future")
