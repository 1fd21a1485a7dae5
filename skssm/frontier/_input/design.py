"""From the user's table to numbers: which column does what, and how text is coded."""

from typing import Any, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import column_position, column_positions, numeric_values
from skssm._utils.labels import (
    factorize,
    is_untyped,
    label_codes,
    learn_levels,
    level_codes,
)
from skssm.frontier._input.periods import calendar_unit, count_ages, read_times
from skssm.frontier._model.sample import Rows


class Design(TypedDict):
    """What `fit` learns about the columns of X. Columns are given by position."""

    names: list[str]
    entity: int | None
    time: int | None
    frontier: list[int]
    determinants: list[int]
    levels: list[list[str] | None]  # for each column; None unless it is categorical
    baseless: int | None  # the categorical column that keeps its first level, if any
    period_unit: str | None  # None without time decay
    last_period: float  # for dates, in days since 1970


def column_names(X: Any, frame: pd.DataFrame) -> list[str]:
    prefix = "" if hasattr(X, "columns") else "x"
    return [f"{prefix}{label}" for label in frame.columns]


def learn_design(X: Any, frame: pd.DataFrame, estimator: Any) -> Design:
    """Assign the columns of `frame` the roles that the estimator's parameters name."""
    entity, time = (
        None if column is None else column_position(frame, column, parameter)
        for parameter in ("entity_column", "time_column")
        for column in [getattr(estimator, parameter)]
    )
    determinants = column_positions(frame, estimator.determinants, "determinants")
    if entity is not None and entity in (time, *determinants):
        raise ValueError(
            f"The entity_column {frame.columns[entity]!r} cannot also be the "
            "time_column or a determinant."
        )
    others = {entity, time, *determinants}
    frontier = [j for j in range(frame.shape[1]) if j not in others]
    levels: list[list[str] | None] = [None] * frame.shape[1]
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf" and j in (*frontier, *determinants):
            levels[j] = learn_levels(frame.iloc[:, j], is_untyped(X))
    if flat := [frame.columns[j] for j in determinants if len(levels[j] or ()) == 1]:
        raise ValueError(f"The determinants {flat} are constant. Drop them.")
    design = Design(
        names=column_names(X, frame),
        entity=entity,
        time=time,
        frontier=frontier,
        determinants=determinants,
        levels=levels,
        baseless=None
        if estimator.fit_intercept
        else _baseless(frame, frontier, levels),
        period_unit=None,
        last_period=0.0,
    )
    if estimator.time_decay:
        times, dated = read_times(frame.iloc[:, time])
        firms, _ = label_codes(frame.iloc[:, entity], "entity_column")
        design["period_unit"] = calendar_unit(times, firms) if dated else "number"
        design["last_period"] = float(times.max())
    return design


def _baseless(frame: pd.DataFrame, frontier: list[int], levels: list) -> int | None:
    """Without an intercept or a constant, the first categorical stands in for one."""
    categorical = [j for j in frontier if levels[j] is not None]
    numeric = (frame.iloc[:, j] for j in frontier if levels[j] is None)
    if categorical and all(column.nunique() > 1 for column in numeric):
        return categorical[0]
    return None


def restrict_design(design: Design, kept: list[int]) -> Design:
    """Return the design of a table with only the `kept` columns."""
    moved: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
    return Design(
        names=[design["names"][j] for j in kept],
        entity=moved.get(design["entity"]),
        time=moved.get(design["time"]),
        frontier=[moved[j] for j in design["frontier"] if j in moved],
        determinants=[moved[j] for j in design["determinants"]],
        levels=[design["levels"][j] for j in kept],
        baseless=moved.get(design["baseless"]),
        period_unit=design["period_unit"],
        last_period=design["last_period"],
    )


def term_names(design: Design, columns: list[int]) -> list[str]:
    """Name the terms of these columns: a dummy is called ``column[level]``."""
    return [name for j in columns for name in _terms_of(design, j)]


def term_owners(design: Design) -> NDArray:
    """Return, for each frontier term, its column's place among the frontier's."""
    widths = [len(_terms_of(design, j)) for j in design["frontier"]]
    return np.repeat(np.arange(len(widths)), widths)


def _terms_of(design: Design, column: int) -> list[str]:
    name, levels = design["names"][column], design["levels"][column]
    if levels is None:
        return [name]
    return [f"{name}[{level}]" for level in levels[column != design["baseless"] :]]


def read_rows(frame: pd.DataFrame, design: Design) -> Rows:
    """Return the table as numbers, coded as in `fit`."""
    entities = ages = None
    if design["entity"] is not None:
        entities, _ = label_codes(frame.iloc[:, design["entity"]], "entity_column")
    if (unit := design["period_unit"]) is not None:
        times, _ = read_times(
            frame.iloc[:, design["time"]], unit, design["last_period"]
        )
        ages = count_ages(times, design["last_period"], unit)
    terms = _encode(frame, design, design["frontier"])
    return Rows(terms, _encode(frame, design, design["determinants"]), entities, ages)


def select(frame: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    """Return the columns at these positions, without a copy if that is all of them."""
    return frame if columns == list(range(frame.shape[1])) else frame.iloc[:, columns]


def _encode(frame: pd.DataFrame, design: Design, columns: list[int]) -> NDArray:
    if not columns:
        return np.empty((len(frame), 0))
    numeric = [j for j in columns if design["levels"][j] is None]
    values = numeric_values(select(frame, numeric))
    if len(numeric) == len(columns):
        return values
    numbers = iter(values.T)
    return np.column_stack(
        [next(numbers) if j in numeric else _dummies(frame, design, j) for j in columns]
    )


def _dummies(frame: pd.DataFrame, design: Design, position: int) -> NDArray:
    levels = design["levels"][position] or []
    first = int(position != design["baseless"])
    codes = level_codes(frame.iloc[:, position], levels)
    return (codes[:, None] == np.arange(first, len(levels))).astype(float)


def check_panel(frame: pd.DataFrame, design: Design, rows: Rows) -> None:
    """Refuse a firm that appears twice in one period."""
    if rows.entities is None or design["time"] is None:
        return
    periods, _ = factorize(frame.iloc[:, design["time"]], "time_column")
    if rows.ages is not None:  # two spellings may name one period
        periods = np.unique(rows.ages, return_inverse=True)[1]
    repeated = pd.Index(rows.entities * (periods.max() + 1) + periods).duplicated()
    if repeated.any():
        row = repeated.argmax()
        entity, time = (frame.iloc[:, design[role]] for role in ("entity", "time"))
        raise ValueError(
            f"Duplicate rows: {entity.name}={entity.iloc[row]} is repeated in period "
            f"{time.name}={time.iloc[row]} (row {frame.index[row]}). Drop or combine "
            "them, so that each entity has one row per period."
        )
