"""From the user's table to numbers: which column does what, and how text is coded."""

from collections.abc import Mapping
from itertools import chain
from numbers import Integral
from typing import Any, TypedDict, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import (
    column_position,
    column_positions,
    has_names,
    numeric_values,
)
from skssm._utils.labels import (
    factorize,
    is_untyped,
    label_codes,
    learn_levels,
    level_name,
)
from skssm._utils.warn import warn
from skssm.frontier._input.logarithm import fits_better_logged, is_too_large
from skssm.frontier._input.periods import count_ages, learn_calendar, read_times
from skssm.frontier._model.sample import ROLES, Encoded, Sample

# A relation that holds exactly in so many rows is no accident.
_PROBED_ROWS = 8


class Design(TypedDict):
    """What `fit` learns about the columns of X. Columns are given by position."""

    names: list[str]
    entity: int | None
    time: int | None
    frontier: list[int]
    determinants: list[int]
    noise_determinants: list[int]
    scale_determinants: list[int]
    weight: int | None
    levels: list[list[str] | None]  # for each column; None unless it is categorical
    baseless: int | None  # the categorical column that keeps its first level, if any
    period_unit: str | None  # None without time decay
    last_period: float  # for dates, in days since 1970
    clock: dict | None  # how to count periods, where their order matters
    omitted: dict[str, list[int]]  # by role, the redundant terms that are held at zero
    residual_range: list[float] | None  # their least, greatest and standard deviation
    # What `describe` adds; the moments tell fits to other data apart.
    is_too_large: bool | None  # of y, like the next two
    fits_better_logged: bool | None
    target_moments: list[float] | None  # the mean and the standard deviation
    fingerprints: dict[str, list[float]] | None


_SINGLE_ROLES = {
    "entity": "entity_column",
    "time": "time_column",
    "weight": "weight_column",
}


def column_names(X: Any, frame: pd.DataFrame) -> list[str]:
    prefix = "" if has_names(X) else "x"
    return [f"{prefix}{label}" for label in frame.columns]


def learn_design(X: Any, frame: pd.DataFrame, estimator: Any) -> Design:
    """Assign the columns of `frame` the roles that the estimator's parameters name."""
    roles: dict[str, Any] = {
        role: column_positions(frame, getattr(estimator, role), role) for role in ROLES
    }
    for role, name in _SINGLE_ROLES.items():
        column = getattr(estimator, name)
        roles[role] = None if column is None else column_position(frame, column, name)
    frontier = column_positions(frame, estimator.terms, "terms")
    if estimator.terms is None:
        frontier = _other_columns(frame.shape[1], roles)
    entity, time = roles["entity"], roles["time"]
    determinants = [j for role in ROLES for j in roles[role]]
    others = time, roles["weight"], *determinants, *frontier
    if entity is not None and entity in others:
        raise ValueError(
            f"The entity_column {frame.columns[entity]!r} cannot also be the "
            "time_column or a determinant, a term or the weight_column."
        )
    for role in "entity", "time":
        _refuse_translog_term(frame, roles[role], _SINGLE_ROLES[role], estimator)
    levels: list[list[str] | None] = [None] * frame.shape[1]
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf" and j in (*frontier, *determinants):
            levels[j] = _levels(frame.iloc[:, j], is_untyped(X))
    has_level = estimator.fit_intercept or estimator.panel == "true_fixed"
    baseless = None if has_level else _baseless(frame, frontier, levels)
    if baseless is not None:  # a level held at zero would have no constant at all
        levels[baseless] = learn_levels(frame.iloc[:, baseless], is_untyped(X))
    unit, last = None, 0.0
    if estimator.time_decay:
        unit, last = learn_calendar(frame.iloc[:, time], frame.iloc[:, entity])
    roles |= {"names": column_names(X, frame), "frontier": frontier}
    roles |= {"levels": levels, "baseless": baseless, "omitted": {}}
    roles |= {"period_unit": unit, "last_period": last, "clock": None}
    return cast(Design, roles)


def _levels(column: pd.Series, untyped: bool) -> list[str] | None:
    """Return the levels, with the declared ones that these rows lack after the first.

    Folds and bootstrap samples then have the same terms. If most declared levels are
    missing, they are those of a larger table, and are dropped.
    """
    levels = learn_levels(column, untyped)
    if levels and isinstance(column.dtype, pd.CategoricalDtype):
        declared = dict.fromkeys([levels[0], *map(level_name, column.cat.categories)])
        return list(declared) if len(declared) <= 2 * len(levels) else levels
    return levels


def _refuse_translog_term(
    frame: pd.DataFrame, position: int | None, parameter: str, estimator: Any
) -> None:
    """Refuse an identifier's position from before a Translog, which has moved it."""
    given = getattr(estimator, parameter)
    if position is None or not isinstance(given, Integral):
        return
    rows = frame.iloc[:: max(1, len(frame) // _PROBED_ROWS)].T.to_numpy()
    values = np.reshape(pd.to_numeric(rows.ravel(), errors="coerce"), rows.shape)
    own = values[position].astype(float)
    if not np.any(2 * own % 1 > 0):  # a centered trend has a half square too
        return
    others = np.delete(values, position, axis=0).astype(float)
    others = others[np.ptp(others, axis=1) > 0]
    with np.errstate(all="ignore"):
        # A logarithm has its half square beside it, and a later term its factors.
        candidates = chain([own * own / 2], own / others, 2 * own / others)
        if any(np.isclose(c, others, 1e-12, 0).all(axis=1).any() for c in candidates):
            raise ValueError(
                f"{parameter}={given} is a term of a translog, and no identifier. "
                "Translog puts the columns that pass through first, in their order: "
                "give the position there, or use a DataFrame and name the column."
            )


def _baseless(frame: pd.DataFrame, frontier: list[int], levels: list) -> int | None:
    """Without an intercept or a constant, the first categorical stands in for one."""
    categorical = [j for j in frontier if levels[j] is not None]
    numeric = (frame.iloc[:, j] for j in frontier if levels[j] is None)
    if categorical and all(column.nunique() > 1 for column in numeric):
        return categorical[0]
    return None


@np.errstate(all="ignore")
def describe(design: Design, rows: Encoded, sample: Sample, target: NDArray) -> None:
    """Add a few statistics of the training data."""
    design["is_too_large"] = is_too_large(target)
    design["fits_better_logged"] = fits_better_logged(rows.terms, target)
    design["target_moments"] = [float(target.mean()), float(target.std())]
    design["fingerprints"], design["residual_range"] = _fingerprints(sample), None


def _fingerprints(sample: Sample) -> dict[str, list[float]]:
    """Return, by role, a number for each term that tells it from any other.

    It is the size of the term's correlation with y, which no name, origin, unit or
    order of the rows changes. The entities have one number between them.
    """
    target, n = sample.target, sample.n_rows
    found = {role: values @ target / n for role, values in sample.determinants.items()}
    found["frontier"] = sample.cross[1:]
    if sample.ages is not None:
        found["decay"] = np.r_[sample.ages @ target / n]
    if not sample.firms.are_single:
        # Squares, since under fixed effects the firms' own sums are zero.
        sums = sample.firms.sum(target**2)
        found["entity"] = np.r_[np.sqrt(sums @ sums) / n]
    return {role: np.abs(values).tolist() for role, values in found.items()}


def required_columns(design: Mapping[str, Any]) -> list[int]:
    """Return the columns that have a role other than as a term of the frontier."""
    single = {design[role] for role in _SINGLE_ROLES} - {None}
    return sorted(single.union(*(design[role] for role in ROLES)))


def _other_columns(n_columns: int, design: Mapping[str, Any]) -> list[int]:
    return sorted(set(range(n_columns)).difference(required_columns(design)))


def restrict_design(
    design: Design, kept: list[int], frontier: list[int], by_name: bool
) -> tuple[Design, dict[str, Any]]:
    """Return the design of a table of the `kept` columns, with these as its terms.

    The parameters that give its columns their roles come second.
    """
    old: dict[str, Any] = {**design, "frontier": frontier}
    moved: dict[int | None, int] = {j: new for new, j in enumerate(kept)}
    new = old | {role: [moved[j] for j in old[role]] for role in ("frontier", *ROLES)}
    new |= {role: moved.get(old[role]) for role in ("baseless", *_SINGLE_ROLES)}
    new |= {key: [old[key][j] for j in kept] for key in ("names", "levels")}
    label: Any = dict(enumerate(new["names"] if by_name else range(len(kept)))).get
    parameters: Any = {role: list(map(label, new[role])) or None for role in ROLES}
    parameters |= {name: label(new[role]) for role, name in _SINGLE_ROLES.items()}
    usual = new["frontier"] == _other_columns(len(kept), new)
    parameters["terms"] = None if usual else list(map(label, new["frontier"]))
    return cast(Design, new), parameters


def term_names(design: Mapping[str, Any], role: str) -> list[str]:
    """Name the terms of a role's columns: a dummy is called ``column[level]``."""
    return [name for j in design[role] for name in _terms_of(design, j, role)]


def term_owners(design: Design) -> NDArray:
    """Return, for each frontier term, its column's place among the frontier's."""
    widths = [len(_terms_of(design, j, "frontier")) for j in design["frontier"]]
    return np.repeat(np.arange(len(widths)), widths)


def _terms_of(design: Mapping[str, Any], column: int, role: str) -> list[str]:
    name, levels = design["names"][column], design["levels"][column]
    if levels is None:
        return [name]
    return [
        f"{name}[{level}]" for level in levels[_first_level(design, column, role) :]
    ]


def _first_level(design: Mapping[str, Any], column: int, role: str) -> int:
    """Return 1 if a column's first level is its base, and so has no dummy."""
    if role == "frontier":
        return int(column != design["baseless"])
    # A determinant with one level keeps it, to be held at zero like any constant.
    return int(len(design["levels"][column]) > 1)


def read_rows(frame: pd.DataFrame, design: Design, is_serial: bool = False) -> Encoded:
    """Return the table as numbers, coded as in `fit`. AR(1) noise needs its periods."""
    entities = ages = periods = None
    if design["entity"] is not None:
        entities, _ = label_codes(frame.iloc[:, design["entity"]], "entity_column")
    if (unit := design["period_unit"]) is not None:
        ages = count_ages(frame.iloc[:, design["time"]], unit, design["last_period"])
    if is_serial and (clock := design["clock"]):
        times, _ = read_times(
            frame.iloc[:, design["time"]], clock["unit"], clock["last"]
        )
        periods = times / clock["step"]
    determinants = {
        role: _encode(frame, design, role) for role in ROLES if design.get(role)
    }
    terms = _encode(frame, design, "frontier")
    return Encoded(terms, determinants, entities, ages, periods)


def read_weights(frame: pd.DataFrame, design: Design) -> NDArray | None:
    if design["weight"] is None:
        return None
    column = frame.iloc[:, [design["weight"]]]
    weights = numeric_values(column)[:, 0]
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            f"The weight_column {column.columns[0]!r} must hold weights that are "
            f"positive or zero, and not all zero; row {frame.index[weights.argmin()]} "
            f"has {weights.min():g}."
        )
    return weights


def check_firm_weights(
    frame: pd.DataFrame, design: Design, firms: NDArray, weights: NDArray
) -> None:
    """Refuse weights that differ among rows that share a random draw."""
    first = weights[np.unique(firms, return_index=True)[1]][firms]
    if (differs := ~np.isclose(weights, first, rtol=1e-9, atol=0)).any():
        row = differs.argmax()
        entity, weight = (frame.iloc[:, design[role]] for role in ("entity", "weight"))
        raise ValueError(
            f"The weight_column {weight.name!r} must hold one weight per firm, as a "
            f"firm's rows are modelled jointly; {entity.name}={entity.iloc[row]} has "
            f"{first[row]:g} and {weights[row]:g}. Use, say, X.groupby({entity.name!r})"
            f"[{weight.name!r}].transform('mean')."
        )


def _encode(frame: pd.DataFrame, design: Mapping[str, Any], role: str) -> NDArray:
    columns = design[role]
    numeric = [j for j in columns if design["levels"][j] is None]
    values = numeric_values(frame, numeric)
    if len(numeric) == len(columns):
        return values
    parts = dict(zip(numeric, values.T, strict=True))
    parts |= {j: _dummies(frame, design, j, role) for j in columns if j not in parts}
    return np.column_stack([parts[j] for j in columns])


def _dummies(
    frame: pd.DataFrame, design: Mapping[str, Any], position: int, role: str
) -> NDArray:
    levels = design["levels"][position] or []
    first = _first_level(design, position, role)
    codes, labels = factorize(column := frame.iloc[:, position], "column")
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = column.unique().sort_values()  # as in learn_levels
    names = np.array([level_name(label) for label in labels])
    places = pd.Index(levels).get_indexer(names)
    if unseen := names[places < 0].tolist():
        warn(
            f"Column {column.name!r} has the levels {unseen[:10]}, which fit did not "
            f"see. Their effect is held at 0, so they count as {levels[0]!r}."
        )
    return 1.0 * (places.clip(0)[codes, None] == np.arange(first, len(levels)))


def check_panel(frame: pd.DataFrame, design: Design, rows: Encoded) -> None:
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
