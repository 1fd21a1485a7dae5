"""Identifiers and categorical columns, read as codes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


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


def is_untyped(X: Any) -> bool:
    """Tell whether X is an array of strings, in which even numbers are text."""
    return isinstance(X, np.ndarray) and X.dtype.kind in "US"


def learn_levels(column: pd.Series, untyped: bool) -> list[str] | None:
    """Return the levels of a categorical or text column, and None for numbers."""
    present = column.dropna()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(dict.fromkeys(map(_level_name, present.unique().sort_values())))
    if column.dtype.kind in "biuf" or not any(
        isinstance(v, str | bytes) for v in present
    ):
        return None
    names = sorted(set(map(_level_name, present.unique())))
    numbers = pd.to_numeric(pd.Series(names), errors="coerce")
    # Measurements stored as text are read as numbers, so a stray "n/a" is refused.
    # A few whole numbers stored as text are codes.
    measured = untyped or (numbers % 1 > 0).any() or len(names) > len(column) / 2
    return None if measured and numbers.notna().mean() > 0.5 else names


def _level_name(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)


def level_codes(column: pd.Series, levels: list[str]) -> NDArray:
    """Return each row's place among the `levels` that `learn_levels` found."""
    codes, labels = label_codes(column, "column")
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = column.unique().sort_values()  # as in learn_levels
    names = [_level_name(label) for label in labels]
    places = pd.Index(levels).get_indexer(names)
    if places.min() < 0:
        raise ValueError(
            f"Column {column.name!r} has the level {names[places.argmin()]!r}, which "
            "fit did not see. Drop such rows, or merge rare levels before fitting."
        )
    return places[codes]
