"""The translog expansion of inputs or prices."""

from itertools import combinations_with_replacement, product
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from skssm._utils.codes import refuse_codes
from skssm._utils.frames import (
    as_frame,
    checked_frame,
    column_position,
    column_positions,
    has_names,
    like,
    numeric_values,
    read_target,
)
from skssm._utils.labels import is_untyped, learn_levels
from skssm._utils.memory import check_memory
from skssm._utils.persistence import Estimator, fit_method
from skssm._utils.validation import check_flag
from skssm.frontier import _migrations
from skssm.frontier._input.periods import count_ages, learn_calendar

# y is refused if its slope on the numeraire is nearer 1 than 0 with this confidence.
_CONFIDENCE = 0.975
# A numeraire with less variance than this, given the terms, says nothing about y.
_ROUNDING = 1e-16
# Centering a constant leaves less than this, which a fit would take for variation.
_LOG_ROUNDING = 1e-13


class Trend(TypedDict):
    """The trend is `last` less the periods from a row's time to `last_period`."""

    column: int
    period_unit: str
    last_period: float
    last: float


class Translog(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Turn positive columns into logarithms, their half squares and cross products.

    The logarithms are centered on their means in `fit`. A frontier's coefficients on
    them are then elasticities at the geometric mean of the sample, their sum is the
    returns to scale there, and no term depends on the columns' units.

    The output has the columns that pass through, then ``log(a)``, ``log(b)``, ..., then
    ``log(a)^2/2``, ``log(a)*log(b)``, ..., ``log(b)^2/2``, ..., and then any terms of
    the trend. A data frame gives a data frame, so that the next step can name its
    columns. In an array, the next step finds the identifiers at the front.

    Parameters
    ----------
    entity_column, time_column : label or int, default=None
        Identifier columns, which pass through.
    passthrough : list of labels or ints, default=None
        Other columns to leave alone, such as determinants, dummies and trends. Text,
        categorical, boolean and date columns always are.
    center : bool, default=True
        Whether to center the logarithms and the trend before multiplying them.
        Otherwise the trend counts the periods from 1.
    numeraire : label or int, default=None
        The price by which the other `prices` are divided, as ``log(price/numeraire)``.
        It gets no term of its own. That makes a cost frontier homogeneous of degree one
        in prices, provided that y is ``log(cost / numeraire)``.
    prices : list of labels or ints, default=None
        The columns that are prices, with or without the numeraire. The other expanded
        columns of a cost frontier are then its outputs. Without a `numeraire` this
        imposes nothing, and only tells :func:`elasticities` which columns are which.
    trend : bool, default=False
        Add the period t of `time_column` as ``trend(time)``, its half square, and its
        product with each logarithm. Dates count in the unit by which they step.

    Attributes
    ----------
    logged_ : ndarray of shape (n_features,)
        Which columns get terms of their own.
    log_means_ : ndarray of shape (n_logged,)
        What is subtracted from their logarithms.
    prices_ : ndarray of shape (n_features,)
        Which of those columns are prices.
    numeraire_ : int or None
        The numeraire's position.
    numeraire_slope_ : list of float, or None
        The slope of y on its logarithm, given the terms, and that slope's 95% margin.
    trend_ : dict or None
        The time ``column``'s position, the ``period_unit``, the ``last_period``, and
        the trend's ``last`` value, which it has in that period.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only when X has text column names.

    References
    ----------
    .. [1] Christensen, Jorgenson and Lau (1973), Transcendental logarithmic production
       frontiers, Review of Economics and Statistics 55, 28-45.

    Examples
    --------
    >>> import pandas as pd
    >>> from skssm.frontier import Translog
    >>> X = pd.DataFrame({"firm": [7, 8], "K": [1.0, 4.0], "L": [9.0, 1.0]})
    >>> Translog(entity_column="firm").fit_transform(X).round(2)
       firm  log(K)  log(L)  log(K)^2/2  log(K)*log(L)  log(L)^2/2
    0     7   -0.69     1.1        0.24          -0.76         0.6
    1     8    0.69    -1.1        0.24          -0.76         0.6
    """

    _added_in = _migrations.TRANSLOG

    def __init__(
        self,
        *,
        entity_column: Any = None,
        time_column: Any = None,
        passthrough: Any = None,
        center: bool = True,
        numeraire: Any = None,
        prices: Any = None,
        trend: bool = False,
    ) -> None:
        self.entity_column = entity_column
        self.time_column = time_column
        self.passthrough = passthrough
        self.center = center
        self.numeraire = numeraire
        self.prices = prices
        self.trend = trend

    @fit_method
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn which columns to expand, and the means of their logarithms.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), default=None
            With a numeraire, it is checked for having been divided by that price.

        Returns
        -------
        self : Translog
        """
        center = check_flag(self.center, "center")
        frame = checked_frame(self, X, reset=True)
        with self._progress(0, "none", X, y):
            self._assign_roles(frame, is_untyped(X))
            inputs = frame.iloc[:, self.logged_]
            refuse_codes(numeric_values(inputs), inputs.columns.tolist())
            self.log_means_ = center * self._logs(frame).mean(axis=0)
            self.trend_ = None
            self.numeraire_slope_: list[float] | None = None
            if check_flag(self.trend, "trend"):
                self.trend_ = self._learn_trend(frame, center)
            if self.numeraire_ is not None and y is not None:
                self._check_divided(frame, read_target(X, y, len(frame), self))
        return self

    def _assign_roles(self, frame: pd.DataFrame, untyped: bool) -> None:
        logged = np.ones(frame.shape[1], dtype=bool)
        for parameter in "entity_column", "time_column", "passthrough":
            logged[column_positions(frame, getattr(self, parameter), parameter)] = False
        for j in np.flatnonzero(logged):
            logged[j] = _is_quantity(frame.iloc[:, j], untyped)
        prices = column_positions(frame, self.prices, "prices")
        self.numeraire_ = None
        if self.numeraire is not None:
            if not prices:
                raise ValueError(
                    "numeraire needs prices, the columns that it divides. List them, "
                    "so that the outputs are left as they are."
                )
            self.numeraire_ = column_position(frame, self.numeraire, "numeraire")
            prices.append(self.numeraire_)
        if passed := [frame.columns[j] for j in prices if not logged[j]]:
            raise ValueError(
                f"The outputs or prices {passed} are identifiers, listed in "
                "passthrough or not numeric, so they have no logarithm."
            )
        if self.numeraire_ is not None:
            logged[self.numeraire_] = False
        if not logged.any():
            raise ValueError("X has no numeric column left for Translog to expand.")
        self.logged_ = logged
        self.prices_ = logged & np.isin(range(len(logged)), prices)

    def _check_divided(self, frame: pd.DataFrame, target: NDArray) -> None:
        """Refuse a y that, given the terms, rises one for one with the numeraire."""
        numeraire = frame.iloc[:, [self.numeraire_]]
        design = np.c_[np.ones(len(frame)), self._terms(frame)]
        both = np.c_[logarithms(numeraire), target]
        coef, _, rank, _ = np.linalg.lstsq(design, both)
        price, cost = (both - design @ coef).T
        freedom, squares = len(frame) - rank - 1, price @ price
        if freedom < 1 or squares < _ROUNDING * len(frame):
            return
        slope = price @ cost / squares
        error = np.sqrt(np.sum((cost - slope * price) ** 2) / freedom / squares)
        margin = stdtrit(freedom, _CONFIDENCE) * error
        self.numeraire_slope_ = [float(slope), float(margin)]
        if 0.5 + margin < slope < 1.5:
            name = numeraire.columns[0]
            raise ValueError(
                f"y rises with the numeraire {name!r} (elasticity {slope:.2f}, where "
                "homogeneity leaves 0), so it seems not to be divided by it. Fit "
                f"y - np.log(X[{name!r}]). If it is divided, these data reject "
                "homogeneity: leave out numeraire."
            )

    def _learn_trend(self, frame: pd.DataFrame, center: bool) -> Trend:
        if self.time_column is None:
            raise ValueError("trend=True needs time_column.")
        column = column_position(frame, self.time_column, "time_column")
        times, entities = frame.iloc[:, column], None
        if self.entity_column is not None:
            entity = column_position(frame, self.entity_column, "entity_column")
            entities = frame.iloc[:, entity]
        unit, period = learn_calendar(times, entities)
        ages = count_ages(times, unit, period)
        if not np.ptp(ages):
            raise ValueError("trend=True needs two or more periods in time_column.")
        last = float(ages.mean() if center else ages.max() + 1)
        return Trend(column=column, period_unit=unit, last_period=period, last=last)

    def transform(self, X: ArrayLike) -> Any:
        """Expand the columns.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        terms : table of shape (n_samples, n_features_out)
        """
        check_is_fitted(self)
        frame = checked_frame(self, X, reset=False)
        terms = pd.DataFrame(self._terms(frame), frame.index, copy=False)
        passed = self._passed()
        table = pd.concat([frame.iloc[:, passed], terms] if passed else [terms], axis=1)
        if has_names(X):
            table.columns = self.get_feature_names_out()
        return like(X, table, dict(enumerate(passed)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Name the output's columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input's names, if X had none in `fit`.

        Returns
        -------
        names : ndarray of str objects
        """
        names = super().get_feature_names_out(input_features)
        return np.array([*names[self._passed()], *self._term_names(names)], object)

    def _term_names(self, names: Any) -> list[str]:
        per = "" if self.numeraire_ is None else f"/{names[self.numeraire_]}"
        logs = [
            f"log({names[j]}{per if self.prices_[j] else ''})"
            for j in np.flatnonzero(self.logged_)
        ]
        terms = logs + [
            _product(*pair) for pair in combinations_with_replacement(logs, 2)
        ]
        if self.trend_ is not None:
            trend = f"trend({names[self.trend_['column']]})"
            terms += [trend, *(_product(trend, other) for other in (trend, *logs))]
        return terms

    def requirements(self, columns: Any = None) -> dict[Any, list]:
        """Say that each square and product requires its factors.

        Pass the result as the selector's `requires`. The models that it averages over
        are then the same however the logarithms are centered.

        Parameters
        ----------
        columns : list of str, or table, default=None
            The column names of X, or those of the output. Before `fit`, pass X itself
            if it has text columns that `passthrough` does not list. None stands for
            the columns that `fit` saw.

        Returns
        -------
        requires : dict
            From a column of the output to a list of others: by name or, if X has no
            names, by position.

        Examples
        --------
        >>> from skssm.frontier import Translog
        >>> Translog().requirements(["K", "L"])["log(K)*log(L)"]
        ['log(K)', 'log(L)']
        """
        if columns is None:
            check_is_fitted(self)
            names = self.get_feature_names_out().tolist()
            found = _factors(names)
            if hasattr(self, "feature_names_in_"):
                return found
            return {names.index(k): list(map(names.index, v)) for k, v in found.items()}
        is_table = has_names(columns) or np.ndim(columns) == 2
        names = list(as_frame(columns).columns if is_table else columns)
        if found := _factors(names):
            return found
        if hasattr(self, "logged_"):
            is_named = all(isinstance(name, str) for name in names)
            outputs = self.get_feature_names_out(names if is_named else None)
            return _factors(outputs.tolist()) if is_named else self.requirements()
        if not is_table:  # any two rows of positive numbers give the same terms
            columns = pd.DataFrame(np.ones(len(names)) * [[1], [2]], columns=names)
        return clone(self).fit(columns).requirements()

    def _passed(self) -> list[int]:
        return [
            j for j in np.flatnonzero(~self.logged_).tolist() if j != self.numeraire_
        ]

    def _terms(self, frame: pd.DataFrame) -> NDArray:
        logs = self._logs(frame) - self.log_means_
        logs[np.abs(logs) < _LOG_ROUNDING] = 0
        n_rows, k = logs.shape
        check_memory(
            12 * n_rows * k * (k + 3),
            f"The translog of {n_rows:,} rows and {k:,} columns",
            "List the columns that are not inputs or prices in passthrough.",
        )
        left, right = np.triu_indices(k)
        products = logs[:, left] * logs[:, right]
        products[:, left == right] /= 2
        parts = [logs, products]
        if (fitted := self.trend_) is not None:
            times = frame.iloc[:, fitted["column"]]
            ages = count_ages(times, fitted["period_unit"], fitted["last_period"])
            trend = fitted["last"] - ages[:, None]
            parts += [trend, trend**2 / 2, trend * logs]
        return np.hstack(parts)

    def _logs(self, frame: pd.DataFrame) -> NDArray:
        logs = logarithms(frame.loc[:, self.logged_])
        if self.numeraire_ is not None:
            numeraire = logarithms(frame.iloc[:, [self.numeraire_]])
            logs[:, self.prices_[self.logged_]] -= numeraire
        return logs


def logarithms(inputs: pd.DataFrame, name: str = "X") -> NDArray:
    """Return the columns' logarithms, or refuse the first value that has none."""
    values = numeric_values(inputs)
    if values.min() <= 0:
        row, column = np.argwhere(values <= 0)[0]
        raise ValueError(
            f"Column {inputs.columns.tolist()[column]!r} of {name} is "
            f"{values[row, column]:g} in row {inputs.index[row]}. Negative values in "
            "data, and zeros, have no logarithm. Give levels, and drop such rows"
            + (", or list the column in passthrough." if name == "X" else ".")
        )
    return np.log(values)


def _product(a: str, b: str) -> str:
    return f"{a}^2/2" if a == b else f"{a}*{b}"


def _factors(names: list) -> dict[Any, list]:
    """Find the squares and products among these names of terms, with their factors."""
    firsts = [name for name in names if str(name).startswith(("log(", "trend("))]
    known = set(names)
    return {
        _product(a, b): list(dict.fromkeys([a, b]))
        for a, b in product(firsts, repeat=2)
        if _product(a, b) in known
    }


def _is_quantity(column: pd.Series, untyped: bool) -> bool:
    if column.dtype.kind in "bM" or isinstance(column.dtype, pd.PeriodDtype):
        return False
    dated = pd.api.types.infer_dtype(column) == "date"
    return not dated and learn_levels(column, untyped) is None
