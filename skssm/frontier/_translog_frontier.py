"""A whole translog study in one estimator, from data in levels."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skssm._utils import frames
from skssm._utils.codes import refuse_codes
from skssm._utils.persistence import Estimator, fit_method
from skssm._utils.validation import check_choice, check_flag
from skssm.frontier._base import BaseFrontier
from skssm.frontier._elasticities import decompose, input_names, monotonicity, tabulate
from skssm.frontier._input.design import read_weights
from skssm.frontier._model.sample import ROLES
from skssm.frontier._regressor import StochasticFrontierRegressor
from skssm.frontier._selector import StochasticFrontierSelector
from skssm.frontier._translog import Translog, logarithms

# Each function's kind of frontier, and the parameter that splits its columns in two.
_FUNCTIONS = {
    "production": ("production", None),
    "cost": ("cost", "prices"),
    "input_distance": ("production", "outputs"),
    "output_distance": ("cost", "outputs"),
}


class TranslogFrontier(RegressorMixin, Estimator):
    """A translog production, cost or distance frontier, fitted to data in levels.

    It takes the logarithms, centers and expands them, imposes homogeneity, and gives
    inefficiency its sign. See :ref:`translog`.

    Parameters
    ----------
    estimator : StochasticFrontierRegressor or StochasticFrontierSelector, default=None
        The model of the errors; by default a half-normal cross-section. It names the
        columns of X that hold the firm, period, weights and determinants, which are
        used as they are. Determinants may also be terms, such as ``"log(land)"``. A
        selector takes a square or a product only with its factors.
    function : str, default="production"
        "production" (y is the output), "cost" (y is the cost), "input_distance" or
        "output_distance". The last two take no y.
    prices : list of labels or ints, default=None
        A cost function's input prices, or ``[]`` if all firms pay the same. Its other
        terms are outputs.
    outputs : list of labels or ints, default=None
        A distance function's outputs. Its other terms are inputs.
    passthrough : list of labels or ints, default=None
        Columns that shift the frontier as they are, without a logarithm. Text,
        categorical, boolean and 0/1 columns always do.
    trend : bool, default=False
        Add the period, its half square, and its product with each logarithm.
    monotonic : bool, default=False
        Maximize the likelihood among the frontiers whose elasticities have the right
        sign at every training row. It needs a regressor. Standard errors take no
        credit for the constraints, and so err on the wide side.

    Attributes
    ----------
    estimator_ : StochasticFrontierRegressor or StochasticFrontierSelector
        The fitted model of log(y), log(cost / first price), or minus the logarithm of
        a distance function's first input or output.
    translog_ : Translog
        What builds its terms.
    function_ : str
        The `function` that was fitted.
    converged_ : bool
        That of `estimator_`. A constraint that blocks the next step counts as an end.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only when X has text column names.

    Examples
    --------
    >>> from skssm import StochasticFrontierRegressor
    >>> from skssm.datasets import load_produc
    >>> from skssm.frontier import TranslogFrontier
    >>> data = load_produc(as_frame=True).frame
    >>> X, y = data[["state", "year", "pc", "pcap", "emp"]], data["gsp"]
    >>> states = StochasticFrontierRegressor(entity_column="state", time_column="year")
    >>> model = TranslogFrontier(states, trend=True, monotonic=True).fit(X, y)
    >>> model.elasticities(X)[["pc", "pcap", "emp"]].mean().round(1).tolist()
    [0.2, 0.0, 0.8]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        function: str = "production",
        prices: Any = None,
        outputs: Any = None,
        passthrough: Any = None,
        trend: bool = False,
        monotonic: bool = False,
    ) -> None:
        self.estimator = estimator
        self.function = function
        self.prices = prices
        self.outputs = outputs
        self.passthrough = passthrough
        self.trend = trend
        self.monotonic = monotonic

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.target_tags.positive_only = True
        tags.target_tags.required = not str(self.function).endswith("distance")
        return tags

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Build the terms and fit the frontier.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Inputs, outputs and prices in levels, and the columns with other roles.
        y : array-like of shape (n_samples,), default=None
            Output or cost in levels, or None for a distance function.

        Returns
        -------
        self : TranslogFrontier
        """
        self.function_ = check_choice(self.function, "function", _FUNCTIONS)
        model, frame = self._new_estimator(), frames.checked_frame(self, X, reset=True)
        with self._progress(0, "none", X, y):
            columns = self._name_roles(frame, model)
            if model.weight_column is not None:  # rows without weight shape nothing
                role: Any = {"weight": input_names(self).index(model.weight_column)}
                kept = np.asarray(read_weights(frame, role)) > 0
                y = y if y is None else frames.read_target(X, y, len(frame), self)[kept]
                X = frame = frame[kept]
            self.translog_ = self._fit_translog(frame, columns, model)
            self._name_terms(frame, columns, model)
            data = self._table(frame), self._target(X, y)
            if y is not None:  # a logarithm would disguise a code such as 9999
                refuse_codes(frames.read_target(X, y, len(frame), self)[:, None], ["y"])
            if self.monotonic:
                model._fit(*data, monotonicity(self.translog_, frame, self.function_))
            else:
                model.fit(*data)
            # Its y is a logarithm, whatever it looks like.
            model.design_ |= {"is_too_large": False, "fits_better_logged": False}
            self.estimator_, self.converged_ = model, model.converged_
        return self

    def _new_estimator(self) -> Any:
        """Return a copy of the estimator, unless a setting contradicts the function."""
        model, (side, needed) = self.estimator, _FUNCTIONS[self.function_]
        model = StochasticFrontierRegressor() if model is None else model
        if not isinstance(model, BaseFrontier):
            raise TypeError(
                f"estimator={model!r} is no frontier regressor or selector."
            )
        for name, user in (
            ("prices", "function='cost'"),
            ("outputs", "a distance function"),
        ):
            if (getattr(self, name) is None) == (name == needed):
                raise ValueError(
                    f"{name} must be listed for {user}, and only then; got "
                    f"function={self.function_!r} and {name}={getattr(self, name)!r}."
                )
        is_plain = model.log_target and model.fit_intercept
        if not is_plain or model.frontier not in ("production", side):
            raise ValueError(
                "Leave the estimator's frontier, log_target and fit_intercept at their "
                "defaults: they follow from function. For costs, set function='cost'."
            )
        is_selector = isinstance(model, StochasticFrontierSelector)
        if check_flag(self.monotonic, "monotonic") and is_selector:
            raise ValueError(
                "monotonic=True needs a StochasticFrontierRegressor: the weights of a "
                "StochasticFrontierSelector's models do not hold under constraints."
            )
        return clone(model).set_params(frontier=side)

    def _named(self, frame: pd.DataFrame, given: Any, parameter: str) -> list[str]:
        """Return a parameter's columns of X, or terms, as `estimator_` knows them."""
        takes_terms = parameter in (*ROLES, "forced", "requires")
        stems, names = ("log(", "trend(") if takes_terms else (), input_names(self)
        if not pd.api.types.is_list_like(given):
            given = [] if given is None else [given]
        return [
            column
            if str(column).startswith(stems)
            else names[frames.column_position(frame, column, parameter)]
            for column in given
        ]

    def _name_roles(self, frame: pd.DataFrame, model: Any) -> list[str]:
        """Give the estimator its columns by name. Return those of the frontier."""
        others = input_names(self)
        for role in *ROLES, "entity_column", "time_column", "weight_column":
            if names := self._named(frame, getattr(model, role), role):
                setattr(model, role, names if role in ROLES or names[1:] else names[0])
                others = [name for name in others if name not in names]
        if model.terms is None:
            return others
        return self._named(frame, model.terms, "terms")

    def _fit_translog(self, frame: pd.DataFrame, columns: list, model: Any) -> Translog:
        split = self._named(frame, self.prices, "prices")
        split += self._named(frame, self.outputs, "outputs")
        linear = self._named(frame, self.passthrough, "passthrough")
        frame = frame.set_axis(input_names(self), axis=1)
        linear += [c for c in frame if c not in columns or frame[c].isin([0, 1]).all()]
        translog = Translog(
            entity_column=model.entity_column,
            time_column=model.time_column,
            passthrough=[name for name in linear if name not in split],
            prices=split,
            trend=self.trend,
        ).fit(frame)
        others = frame.columns[translog.logged_ & ~translog.prices_].tolist()
        if self._is_distance() and not (split and others):
            raise ValueError(
                f"outputs={split} must name some, but not all, quantities."
            )
        if homogeneous := others if self.function_ == "input_distance" else split:
            translog.set_params(prices=homogeneous, numeraire=homogeneous[0]).fit(frame)
        return translog

    def _name_terms(self, frame: pd.DataFrame, columns: list, model: Any) -> None:
        """Tell the estimator its terms, and a selector which of them go together."""
        translog, names = self.translog_, self.translog_.feature_names_in_
        terms = translog._term_names(names)
        model.terms = terms + [c for c in names[translog._passed()] if c in columns]
        if not isinstance(model, StochasticFrontierSelector):
            return
        logs = dict(zip(names[translog.logged_], terms, strict=False))

        def as_terms(given: Any, parameter: str) -> list[str]:
            """The numeraire is in every model, and has no term."""
            named = self._named(frame, given, parameter)
            return [logs.get(c, c) for c in named if c != translog.numeraire]

        model.forced = as_terms(model.forced, "forced")
        own = {} if model.requires is None else model.requires
        if isinstance(own, Mapping):  # the selector refuses anything else
            model.requires = translog.requirements()
            for column, needed in own.items():
                others = as_terms(needed, "requires")
                if own_term := as_terms([column], "requires"):
                    model.requires.setdefault(own_term[0], []).extend(others)
                else:
                    model.forced += others

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the geometric mean of output or cost for each row of X, in levels.

        For a distance function, it is that of the first input (or output), given its
        ratios to the other inputs (or outputs) and the remaining columns.
        """
        table = self._table(self._frame(X))
        logs = self.estimator_.predict(table)
        return np.exp(-logs if self._is_distance() else logs + self._numeraire(table))

    def score(self, X: ArrayLike, y: Any = None, sample_weight: Any = None) -> float:
        """Return the R² of :meth:`predict`, in levels, with any weights of the rows."""
        predicted, actual = self.predict(X), np.exp(self._log_levels(X, y))
        frames.check_aligned(X, sample_weight, "sample_weight")
        return float(r2_score(actual, predicted, sample_weight=sample_weight))

    def efficiency(self, X: ArrayLike, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the estimator's `efficiency`, with its options, for data in levels."""
        data = self._encode(X, y)
        return _as_given(X, self.estimator_.efficiency(*data, *args, **kwargs))

    def efficiency_interval(
        self, X: ArrayLike, y: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Return the estimator's `efficiency_interval`, with its options."""
        data = self._encode(X, y)
        return _as_given(X, self.estimator_.efficiency_interval(*data, *args, **kwargs))

    def marginal_effects(self, X: ArrayLike) -> Any:
        """Return the estimator's `marginal_effects` of the determinants."""
        table = self._table(self._frame(X))
        return _as_given(X, self.estimator_.marginal_effects(table))

    def summary(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Return the estimator's `summary`, with its options.

        The logarithms' slopes are the elasticities at the sample's geometric mean.
        """
        check_is_fitted(self)
        return self.estimator_.summary(*args, **kwargs)

    def elasticities(self, X: ArrayLike) -> pd.DataFrame:
        """Return the table of :func:`~skssm.frontier.elasticities` for the rows of X.

        For a distance function they are the slopes of the log distance. An input
        distance rises in the inputs, whose elasticities sum to one, and with technical
        progress; it falls in the outputs. An output distance does the reverse.
        """
        frame = self._frame(X)
        fitted = self.translog_, self.estimator_, self.function_
        return tabulate(*fitted, lambda twin: twin._terms(frame)).set_axis(frame.index)

    def productivity(self, X: ArrayLike, y: ArrayLike | None = None) -> pd.DataFrame:
        """Split each firm's change in total factor productivity into its sources.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A panel, whose `entity_column` and `time_column` the estimator names.
        y : array-like of shape (n_samples,), default=None
            As in :meth:`fit`.

        Returns
        -------
        table : DataFrame
            With the index of X: the changes in logarithms since the firm's previous
            period in X, or NaN in its first. Gains are positive for every function.

            - ``efficiency_change``: that of :meth:`efficiency`.
            - ``technical_change``: the frontier's shift, by the trend and by any
              columns that pass through.
            - ``scale_change``: the gain from growing where returns to scale exceed 1.
            - ``productivity_change``: their sum, which leaves out the noise.
        """
        return decompose(self, *self._encode(X, y), self.elasticities(X))

    def _log_likelihoods(self, X: ArrayLike, y: Any) -> NDArray:
        """Return the log densities of the levels that :meth:`predict` predicts."""
        data = self._encode(X, y)
        return self.estimator_._log_likelihoods(*data) - self._log_levels(X, y)

    def _encode(self, X: ArrayLike, y: Any) -> tuple[pd.DataFrame, NDArray]:
        """Return X and y as `estimator_` takes them."""
        return self._table(self._frame(X)), self._target(X, y)

    def _frame(self, X: ArrayLike) -> pd.DataFrame:
        check_is_fitted(self)
        return frames.checked_frame(self, X, reset=False)

    def _table(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return all columns of X, since any may have a role, and then the terms."""
        translog, frame = self.translog_, frame.set_axis(input_names(self), axis=1)
        names = translog._term_names(frame.columns)
        terms = pd.DataFrame(translog._terms(frame), frame.index, names)
        return pd.concat([frame, terms], axis=1)

    def _target(self, X: Any, y: Any) -> NDArray:
        logs = self._log_levels(X, y)
        return -logs if self._is_distance() else logs - self._numeraire(X)

    def _log_levels(self, X: Any, y: Any) -> NDArray:
        if not self._is_distance():
            index = frames.as_frame(X).index
            levels = {"y": frames.read_target(X, y, len(index), self)}
            return logarithms(pd.DataFrame(levels, index), "the target")[:, 0]
        if y is not None:
            raise ValueError("A distance function takes no y: put all outputs in X.")
        return self._numeraire(X)

    def _numeraire(self, X: Any) -> Any:
        """Return the logarithm of the column that divides the others, or else 0."""
        if (column := self.translog_.numeraire_) is None:
            return 0.0
        return logarithms(frames.as_frame(X).iloc[:, [column]])[:, 0]

    def _is_distance(self) -> bool:
        return self.function_.endswith("distance")


def _as_given(X: Any, result: Any) -> Any:
    return result if isinstance(X, pd.DataFrame) else result.to_numpy(copy=True)
