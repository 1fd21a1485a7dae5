"""The slopes of a translog frontier at each row, and what follows from them."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from skssm._utils.frames import as_frame, column_positions
from skssm._utils.memory import check_memory
from skssm._utils.pipelines import steps_of, transformed
from skssm.frontier._base import find_frontier
from skssm.frontier._input.design import check_panel, column_names
from skssm.frontier._input.periods import read_times
from skssm.frontier._input.settings import SIGNS
from skssm.frontier._model.constraints import LinearConstraints
from skssm.frontier._model.sample import Encoded
from skssm.frontier._translog import Translog

# The terms are quadratic, so central differences are exact at any step. A small one
# also suits a nonlinear step after the Translog.
_STEP = 2.0**-12
# A smaller elasticity is the rounding error of one that a constraint holds at zero.
_ZERO = 1e-9
# The functions in which the outputs, not the inputs, are free of homogeneity.
_OF_OUTPUTS = "cost", "input_distance"

# The frontier's terms at each row, if they were built by a given Translog.
TermsOf = Callable[[Translog], NDArray]


def elasticities(pipeline: Any, X: ArrayLike) -> pd.DataFrame:
    """Return each row's elasticities, returns to scale and technical change.

    They are derivatives of the frontier, with standard errors by the delta method. A
    selector's errors include the spread between its models. A pipeline is refused if
    its steps disagree about costs or identifiers, or if y was plainly in levels or not
    divided by the numeraire. A :class:`TranslogFrontier` leaves no room for that.

    Parameters
    ----------
    pipeline : Pipeline or TranslogFrontier
        Fitted, with a :class:`Translog` among its steps, and a frontier estimator last.
        It may be inside a search, a ``FrozenEstimator``, or a
        ``TransformedTargetRegressor`` with ``func=np.log``.
    X : table of shape (n_samples, n_features)
        What the pipeline takes.

    Returns
    -------
    table : DataFrame
        A row for each row of X, with its index, and these columns:

        - the elasticity in each input, output or price, under that column's name. The
          numeraire's follows from homogeneity. Those of prices are cost shares.
        - ``returns_to_scale``: the sum of the inputs' elasticities or, for a cost
          frontier, one over the sum of the outputs'. A cost frontier of several columns
          has it only if the Translog names its `prices`.
        - ``technical_change``, with a trend: the change in log y per period. Progress
          is positive in output, and negative in cost.
        - the standard error of each of these, with the suffix ``_se``.
        - ``breaks_monotonicity``: whether any elasticity has the wrong sign. Its mean
          is the share of rows at which the frontier makes no economic sense.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from skssm import StochasticFrontierRegressor
    >>> from skssm.datasets import make_frontier
    >>> from skssm.frontier import Translog, elasticities
    >>> logs, y = make_frontier(2000, 2, random_state=0)
    >>> pipeline = make_pipeline(Translog(), StochasticFrontierRegressor())
    >>> table = elasticities(pipeline.fit(np.exp(logs), y), np.exp(logs))
    >>> table[["x0", "x1", "returns_to_scale"]].mean().round(1).tolist()
    [1.0, 0.5, 1.5]
    """
    steps, model, _ = find_frontier(pipeline, "pipeline")
    index, last = as_frame(X).index, steps_of(pipeline)[-1]
    while steps and not isinstance(steps[0], Translog):
        X = steps.pop(0).transform(X)
    if hasattr(last, "translog_"):
        return last.elasticities(X).set_axis(index)
    if not steps:
        raise TypeError("elasticities needs a fitted Pipeline that has a Translog.")
    if not model.specification_["log_target"]:
        raise ValueError("elasticities needs y in logarithms, not log_target=False.")
    translog, *later = steps

    def rows(twin: Translog) -> Encoded:
        return model._rows(transformed([twin, *later], X))

    model._check_logarithm(rows(translog), "Slopes are elasticities", "")
    function = model.specification_["frontier"]
    table = tabulate(translog, model, function, lambda twin: rows(twin).terms)
    if slip := _find_slip(translog, model, X, table["breaks_monotonicity"].any()):
        raise ValueError(f"{slip} TranslogFrontier takes levels, and does this right.")
    if function == "cost" and not _has_prices(translog) and translog.logged_.sum() > 1:
        table = table.drop(columns=["returns_to_scale", "returns_to_scale_se"])
    return table.set_axis(index)


def _find_slip(translog: Translog, model: Any, X: Any, breaks: bool) -> str | None:
    """Say what is wrong with the way that a pipeline was put together, if anything."""
    slope, margin = translog.numeraire_slope_ or (0.0, 0.0)
    if abs(slope + 1) + margin < 1e-4:
        return "y is that of a distance function, whose slopes read differently."
    if breaks and max(0.5, margin) < slope < 1.5:
        return f"y seems not divided by the numeraire: its elasticity is {slope:.2f}."
    # A numeraire that divides all inputs imposes constant returns on production.
    divides_all = translog.numeraire_ is not None and not _are_free(translog).any()
    is_cost = _has_prices(translog) and not divides_all
    if is_cost and model.specification_["frontier"] != "cost":
        return "The Translog has prices, but the frontier lacks frontier='cost'."
    output, design = translog.transform(X), model.design_
    names = column_names(output, as_frame(output))
    passed = dict(zip(translog._passed(), names, strict=False))
    terms = [design["names"][j] for j in design["frontier"] if model.terms is None]
    for role in "entity_column", "time_column":
        for j in column_positions(as_frame(X), getattr(translog, role), role):
            if (name := passed.get(j)) in terms:
                return (
                    f"The Translog's {role} {name!r} is a term of the frontier. Name "
                    "it in both steps or, if that is meant, only in passthrough."
                )
    return None


def tabulate(
    translog: Translog, model: Any, function: str, terms_of: TermsOf
) -> pd.DataFrame:
    """Return the table of :func:`elasticities`, from all terms or the first ones."""

    def estimate(
        offset: float, matrix: NDArray, zero: float = _ZERO
    ) -> tuple[NDArray, NDArray]:
        k = matrix.shape[1]
        values = offset + matrix @ model.coef_[:k]
        blocks = (whole[:k, :k] for whole in _slope_covariances(model))
        variance = np.max([np.vecdot(matrix @ v, matrix) for v in blocks], axis=0)
        variance[matrix[:, np.isnan(model.coef_se_[:k])].any(axis=1)] = np.nan
        return np.where(abs(values) < zero, 0.0, values), np.sqrt(variance.clip(0))

    names, signs = input_names(translog), _monotonic_signs(translog, function)
    found = {j: estimate(*form) for j, *form in _linear_forms(translog, terms_of)}
    breaks = np.any([signs[j] * found[j][0] < 0 for j in found], axis=0)
    columns = [(names[j], *found[j]) for j in sorted(found)]
    free = _are_free(translog)
    if free.any() or function == "production":
        offset = float(not free.any())  # a numeraire has imposed constant returns
        total, error = estimate(offset, _slopes(translog, terms_of, signs * free))
        if function in _OF_OUTPUTS:
            with np.errstate(divide="ignore", invalid="ignore"):
                total, error = 1 / total, error / total**2
        columns.append(("returns_to_scale", total, error))
    if translog.trend_ is not None:
        slopes = _slopes(translog, terms_of, 0 * signs, time=1.0)
        columns.append(("technical_change", *estimate(0, slopes, zero=0)))
    labels, values, errors = zip(*columns, strict=True)
    table = pd.DataFrame(
        np.transpose(values + errors), columns=[*labels, *(f"{n}_se" for n in labels)]
    )
    return table.assign(breaks_monotonicity=breaks)


def monotonicity(translog: Translog, X: Any, function: str) -> LinearConstraints:
    """Return what the terms' slopes obey if no row's elasticity has the wrong sign."""
    n_logs, signs = len(translog.log_means_), _monotonic_signs(translog, function)
    job = f"Monotonicity at {len(X):,} rows in {n_logs:,} columns"
    check_memory(24 * len(X) * (n_logs + 2) ** 3, job, "Use fewer of them.")
    forms = _linear_forms(translog, lambda twin: twin._terms(X))
    columns, offsets, matrices = zip(*forms, strict=True)
    matrix = np.vstack(matrices) * signs[list(columns)].repeat(len(X))[:, None]
    # A little room keeps rounding from setting two constraints against each other.
    return LinearConstraints(matrix, -np.repeat(offsets, len(X)) - _ZERO / 100)


def decompose(
    fitted: Any, table: pd.DataFrame, target: NDArray, slopes: pd.DataFrame
) -> pd.DataFrame:
    """Split productivity change (Orea, 2002), given a TranslogFrontier's slopes."""
    translog, model, function = fitted.translog_, fitted.estimator_, fitted.function_
    design, rows, logged = model.design_, model._rows(table), translog.logged_
    if rows.entities is None or design["time"] is None:
        raise ValueError("productivity needs an entity_column and a time_column.")
    check_panel(table, design, rows)
    order = np.lexsort((read_times(table.iloc[:, design["time"]])[0], rows.entities))
    follows = np.diff(rows.entities[order]) == 0
    now, before = order[1:][follows], order[:-1][follows]
    logs = translog._logs(table.iloc[:, : len(logged)])

    def along_the_move(rates: NDArray) -> NDArray:
        """Integrate by the trapezoid rule, which is exact for a quadratic's slopes."""
        return np.vecdot(rates[now] + rates[before], logs[now] - logs[before]) / 2

    # A free column's weight in the index of inputs or outputs is its elasticity's
    # share. Where constraints hold all of them at zero, they count equally.
    rates = slopes[translog.feature_names_in_[logged]].to_numpy()
    free = _are_free(translog)
    scaling = rates * (free * _monotonic_signs(translog, function))[logged]
    weights = np.where(scaling.any(axis=1, keepdims=True), scaling, free[logged])
    weights = weights / weights.sum(axis=1, keepdims=True) if free.any() else weights
    scale = along_the_move(scaling - weights) * (-1 if function in _OF_OUTPUTS else 1)
    frontier = model._frontier_at(rows)
    shift = frontier[now] - frontier[before] - along_the_move(rates)
    shift *= SIGNS[model.specification_["frontier"]]
    shift[abs(shift) < _ZERO] = 0
    efficiency = np.log(model.efficiency(table, target).to_numpy())
    parts = np.full((len(table), 3), np.nan)
    parts[now] = np.c_[efficiency[now] - efficiency[before], shift, scale]
    names = ["efficiency", "technical", "scale", "productivity"]
    changes = pd.DataFrame(np.c_[parts, parts.sum(axis=1)], table.index, names)
    return changes.add_suffix("_change")


def input_names(estimator: Any) -> list[str]:
    default = [f"x{j}" for j in range(estimator.n_features_in_)]
    return list(getattr(estimator, "feature_names_in_", default))


def _has_prices(translog: Translog) -> bool:
    return translog.prices_.any() or translog.numeraire_ is not None


def _are_free(translog: Translog) -> NDArray:
    """Mark the expanded columns that homogeneity does not concern."""
    return translog.logged_ & ~translog.prices_


def _monotonic_signs(translog: Translog, function: str) -> NDArray:
    """A distance falls in its free columns. All other elasticities are positive."""
    return np.where(_are_free(translog) & function.endswith("distance"), -1.0, 1.0)


def _linear_forms(translog: Translog, terms_of: TermsOf) -> Iterator[tuple]:
    """Yield each column, and the offset and matrix that make its elasticity of coef."""
    axes = np.eye(translog.n_features_in_)
    for j in np.flatnonzero(translog.logged_):
        yield j, 0.0, _slopes(translog, terms_of, axes[j])
    if translog.numeraire_ is not None:
        yield translog.numeraire_, 1.0, -_slopes(translog, terms_of, translog.prices_)


def _slopes(
    translog: Translog, terms_of: TermsOf, logs: NDArray, time: float = 0.0
) -> NDArray:
    """Return the terms' derivatives as the columns' logarithms and the trend move."""

    def terms(step: float) -> NDArray:
        twin = copy(translog)
        twin.log_means_ = translog.log_means_ - step * logs[translog.logged_]
        if (trend := translog.trend_) is not None:
            twin.trend_ = trend | {"last": trend["last"] + step * time}
        return terms_of(twin)

    return (terms(_STEP) - terms(-_STEP)) / (2 * _STEP)


def _slope_covariances(model: Any) -> list[NDArray]:
    """Return the slopes' covariances, of which a contrast takes the widest."""
    if hasattr(model, "coef_covariance_"):
        return [model.coef_covariance_]
    fitted = model.specification_
    first, is_auto = int(fitted["fit_intercept"]), fitted["standard_errors"] == "auto"
    found = model.covariances_.values() if is_auto else [model.covariance_]
    return [covariance[first:, first:] for covariance in found]
