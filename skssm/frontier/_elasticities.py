"""The slopes of a translog frontier at each row, with their standard errors."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from skssm._utils.frames import as_frame
from skssm.frontier._base import find_frontier
from skssm.frontier._model.sample import Encoded
from skssm.frontier._translog import Translog

# The terms are quadratic, so central differences are exact at any step. A small one
# also suits a nonlinear step after the Translog.
_STEP = 2.0**-12


def elasticities(pipeline: Pipeline, X: ArrayLike) -> pd.DataFrame:
    """Return each row's elasticities, returns to scale and technical change.

    They are derivatives of the frontier, with standard errors by the delta method. A
    selector's errors include the spread between its models.

    Parameters
    ----------
    pipeline : Pipeline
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
        - ``breaks_monotonicity``: whether any elasticity is negative. Its mean is the
          share of rows at which the frontier makes no economic sense.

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
    index = as_frame(X).index
    while steps and not isinstance(steps[0], Translog):
        X = steps.pop(0).transform(X)
    if not steps:
        raise TypeError("elasticities needs a fitted Pipeline that has a Translog.")
    if not model.specification_["log_target"]:
        raise ValueError("elasticities needs y in logarithms, not log_target=False.")
    translog, *later = steps
    covariance = _slope_covariance(model)

    def rows(shift: NDArray) -> Encoded:
        table = _shifted(translog, shift).transform(X)
        for step in later:
            table = step.transform(table)
        return model._rows(table)

    def derivative(direction: NDArray) -> tuple[NDArray, NDArray]:
        """Return the frontier's slope along the logs and the trend, and its error."""
        above, below = rows(_STEP * direction), rows(-_STEP * direction)
        change = (above.terms - below.terms) / (2 * _STEP)
        variance = np.vecdot(change @ covariance, change)
        return change @ model.coef_, np.sqrt(variance.clip(0))

    names = getattr(translog, "feature_names_in_", None)
    if names is None:
        names = np.array([f"x{j}" for j in range(translog.n_features_in_)], object)
    *of_logs, of_trend = np.eye(len(translog.log_means_) + 1)
    model._check_logarithm(rows(0 * of_trend), "Slopes are elasticities", "")
    found = dict(
        zip(np.flatnonzero(translog.logged_), map(derivative, of_logs), strict=True)
    )
    prices = np.r_[translog.prices_[translog.logged_], 0.0]
    if translog.numeraire_ is not None:
        shares, error = derivative(prices)
        found[translog.numeraire_] = 1 - shares, error
    columns = [(names[j], *found[j]) for j in sorted(found)]
    breaks = np.any([values < 0 for _, values, _ in columns], axis=0)

    is_cost = model.specification_["frontier"] == "cost"
    has_numeraire = translog.numeraire_ is not None
    if not is_cost:  # the inputs that a numeraire divides sum to one with it
        total, error = derivative(1 - of_trend - has_numeraire * prices)
        columns.append(("returns_to_scale", total + has_numeraire, error))
    elif (prices.any() or has_numeraire or len(of_logs) == 1) and not prices[:-1].all():
        total, error = derivative(1 - of_trend - prices)
        with np.errstate(divide="ignore", invalid="ignore"):
            columns.append(("returns_to_scale", 1 / total, error / total**2))
    if translog.trend_ is not None:
        columns.append(("technical_change", *derivative(of_trend)))

    labels, values, errors = zip(*columns, strict=True)
    table = pd.DataFrame(
        np.transpose(values + errors), index, [*labels, *(f"{n}_se" for n in labels)]
    )
    return table.assign(breaks_monotonicity=breaks)


def _slope_covariance(model: Any) -> NDArray:
    if hasattr(model, "coef_covariance_"):
        return model.coef_covariance_
    first = int(model.specification_["fit_intercept"])
    slopes = slice(first, first + len(model.coef_))
    return model.covariance_[slopes, slopes]


def _shifted(translog: Translog, shift: NDArray) -> Translog:
    """Return a twin that adds `shift` to the logarithms and, last, to the trend."""
    twin = copy(translog)
    twin.log_means_ = translog.log_means_ - shift[:-1]
    if translog.trend_ is not None:
        twin.trend_ = translog.trend_ | {"last": translog.trend_["last"] + shift[-1]}
    return twin
