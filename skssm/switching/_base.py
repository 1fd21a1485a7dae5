"""What the two switching estimators have in common."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skssm._utils.linalg import column_means
from skssm._utils.persistence import Estimator
from skssm._utils.validation import as_numbers, check_choice
from skssm._utils.warn import warn
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.estimate import FitResult, estimate, max_steps
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._input.series import Series
from skssm.switching._input.time_grid import ANY_GRID
from skssm.switching._model.inference import infer
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.presample import starts_look_stationary
from skssm.switching._model.transitions import expected_durations
from skssm.switching._results.passes import FittedModel, Passes
from skssm.switching._results.records import OneStep, Posterior

_INITIAL_STATES = ("stationary", "conditional", "end_of_fit")


# Checking the arrays costs more than a short filter. The results are kept here, as a
# method other than `fit` must leave its estimator unchanged.
_MODELS: WeakKeyDictionary[Any, tuple[tuple, FittedModel]] = WeakKeyDictionary()


class BaseSwitching(Estimator):
    """Fits a switching model, stores it as plain arrays, and filters with it.

    A subclass reads tables, and maps its own attributes to and from `Parameters`.
    """

    initial_state: str
    n_jobs: int | None
    # What defines the model, and so is kept in `settings_` as `fit` saw it. The first
    # one names the kind.
    _model_settings: ClassVar[tuple[str, ...]]
    _parameter_attributes: ClassVar[tuple[str, ...]]

    def filter(self, X: ArrayLike | None, y: ArrayLike | None = None) -> Posterior:
        """Infer each row's regime and state from that row and the earlier ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series. A regressor takes its regressors, or None.
        y : array-like of shape (n_samples,), default=None
            A regressor's target, with NaN for missing values. Otherwise ignored.

        Returns
        -------
        Posterior
            `proba`, `states`, `covariances`, `log_likelihood` and `log_likelihoods`. A
            regressor's `states` are y with its gaps filled.
        """
        return self._passes(X, y).posterior(None)

    def decode(self, X: ArrayLike | None, y: ArrayLike | None = None) -> NDArray:
        """The most probable path of regimes, by Viterbi's algorithm.

        Unlike each row's most probable regime, it never makes a forbidden move. It is
        exact without gaps or a hidden state. Otherwise each path has its own filter.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series. A regressor takes its regressors, or None.
        y : array-like of shape (n_samples,), default=None
            A regressor's target, with NaN for missing values. Otherwise ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            The numbers of the regimes.
        """
        return self._passes(X, y).path()

    def one_step(self, X: ArrayLike | None, y: ArrayLike | None = None) -> OneStep:
        """Predict each row from the earlier ones, to backtest or to check the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series. A regressor takes its regressors, or None.
        y : array-like of shape (n_samples,), default=None
            A regressor's target, with NaN for missing values. Otherwise ignored.

        Returns
        -------
        OneStep
            `mean`, `covariance`, `residuals` and `pit`. A regressor's y is one channel.
        """
        return self._passes(X, y).one_step()

    def aic(self, X: ArrayLike | None, y: ArrayLike | None = None) -> float:
        """Akaike's information criterion; lower is better.

        Rows that are conditioned on count with the mean score of the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series. A regressor takes its regressors, or None.
        y : array-like of shape (n_samples,), default=None
            A regressor's target, with NaN for missing values. Otherwise ignored.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus twice `n_parameters_`.
        """
        return self._passes(X, y).criteria(self.n_parameters_)["aic"]

    def bic(self, X: ArrayLike | None, y: ArrayLike | None = None) -> float:
        """The Bayesian information criterion; lower is better.

        Rows that are conditioned on count with the mean score of the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series. A regressor takes its regressors, or None.
        y : array-like of shape (n_samples,), default=None
            A regressor's target, with NaN for missing values. Otherwise ignored.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus `n_parameters_` times log(rows).
        """
        return self._passes(X, y).criteria(self.n_parameters_)["bic"]

    def _passes(self, X: Any, y: Any) -> Passes:
        raise NotImplementedError

    def _read_parameters(self, arrays: dict[str, Any]) -> Parameters:
        """Check the attributes, given by their names without the underscore."""
        raise NotImplementedError

    def _store_parameters(self, parameters: Parameters) -> None:
        raise NotImplementedError

    def _current_settings(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in self._model_settings}

    def _with_gaps(self, series: Series, sizes: Sizes) -> Series:
        """Find the grid of the training rows' times, and fill its skipped points."""
        self.time_grid_: Any = None if series.readings else ANY_GRID
        series = series.with_gaps(sizes, None)
        if series.timeline is not None:
            self.time_grid_ = tuple(series.timeline.grid)
        if series.restarts.any() and np.diff(series.rows.bounds).max() <= sizes.order:
            raise ValueError(
                "The index skips times that the model cannot bridge, and no stretch "
                f"between them has more than order={sizes.order} rows. Lower order, or "
                "call reset_index(drop=True) if the rows are consecutive."
            )
        return series

    def _estimate(
        self,
        series: Series,
        constraints: Constraints,
        schedule: Schedule,
        starts: list[np.random.Generator] | Parameters,
        data: tuple,
        problem_type: type[Problem] = Problem,
    ) -> None:
        """Fit the series, and centre its covariates. `data` is what `fit` was given."""
        self._initial_state()
        self.settings_ = self._current_settings()
        self.transition_means_ = column_means(series.rows.covariates)
        series = series.centred(self.transition_means_)
        total = max_steps(len(starts) if isinstance(starts, list) else 1, schedule)
        with self._progress(total, "iteration", *data) as step:

            def report(best: Callable[[], FitResult]) -> bool:
                return step(lambda twin: twin._store(best(), series, constraints))

            task = series.rows, constraints, schedule, starts
            fitted = estimate(*task, self.n_jobs, report, problem_type)
            for message in *fitted.warnings, *self._store(fitted, series, constraints):
                warn(message, ConvergenceWarning)

    def _store(
        self, fitted: FitResult, series: Series, constraints: Constraints
    ) -> list[str]:
        """Set the fitted attributes. Return any further warning messages."""
        parameters, rows = fitted.parameters, series.rows
        self._store_parameters(parameters)
        self.occupancy_, self.n_parameters_ = fitted.occupancy, fitted.n_parameters
        self.log_likelihood_ = fitted.log_likelihood
        self.log_likelihood_history_ = fitted.history
        self.n_iter_, self.converged_ = len(fitted.history), fitted.converged
        self.start_log_likelihoods_ = fitted.start_log_likelihoods
        self.start_agreements_ = fitted.start_agreements
        self.starts_stationary_ = starts_look_stationary(rows, parameters.untempered())
        ends: dict[str, Any] = {
            "labels": series.label_names,
            "clocks": series.end_clocks,
        }
        self.end_of_fit_: dict[str, Any] | None = ends
        model = self._fitted()
        inference = infer(rows, model.parameters, None, carry=model.presample)
        ends |= inference.carry().take(series.lasts)._asdict()
        if tempered := model.tempered:
            inference = infer(rows, tempered.parameters, None, carry=tempered.presample)
            ends["tempered"] = inference.carry().take(series.lasts)._asdict()
            inference = infer(rows, model.parameters, None)
            self.log_likelihood_ = float(np.sum(inference.chain.log_likelihoods))
        return []

    def _fitted(self) -> FittedModel:
        """The stored arrays, checked anew if they have been edited."""
        stored = vars(self)
        if "transmat_" not in stored:
            check_is_fitted(self, "transmat_")
        arrays = {
            name: array
            for name in self._parameter_attributes
            if (array := stored.get(name + "_")) is not None
        }
        key = (
            *map(_fingerprint, arrays, arrays.values()),
            self.settings_[self._model_settings[0]],
            self.settings_.get("duration"),
            self.transition_means_.tobytes(),
            self.starts_stationary_,
            stored.get("collapse_"),
            id(self.end_of_fit_),
            self.time_grid_,
            self._initial_state(),
            self.n_jobs,
        )
        checked, model = _MODELS.get(self, (None, None))
        if model is None or checked != key:
            model = FittedModel(
                self._read_parameters(arrays),
                self.starts_stationary_,
                self.transition_means_,
                self.end_of_fit_,
                self.time_grid_,
                self.initial_state,
                self.n_jobs,
            ).untempered()
            _MODELS[self] = key, model
        return model

    def _parameters(self) -> Parameters:
        return self._fitted().parameters

    def _initial_state(self) -> str:
        return check_choice(self.initial_state, "initial_state", _INITIAL_STATES)

    @property
    def expected_durations_(self) -> NDArray:
        return expected_durations(self._parameters().transmat)


def _fingerprint(name: str, value: Any) -> tuple:
    array = value if isinstance(value, np.ndarray) else as_numbers(value, f"{name}_")
    return name, array.shape, array.dtype, array.tobytes()


def plain(value: Any) -> Any:
    """A copy of a setting, in types that any format can store."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, pd.DataFrame):
        return value.to_numpy(copy=True)
    return list(value) if pd.api.types.is_list_like(value) else deepcopy(value)
