"""The methods of SwitchingStateSpace that run a fitted model over a series."""

from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from skssm._utils.frames import as_frame, check_aligned, has_names
from skssm._utils.validation import (
    check_real,
)
from skssm.switching._base import BaseSwitching
from skssm.switching._input import settings
from skssm.switching._input.columns import (
    Columns,
    check_roles,
    imagined_columns,
    read_columns,
)
from skssm.switching._input.series import Series, check_inputs, read_plain, read_series
from skssm.switching._model.inference import Smoother
from skssm.switching._results.forecast import Forecast
from skssm.switching._results.passes import Passes
from skssm.switching._results.records import (
    OneStep,
    Posterior,
    SufficientStatistics,
)
from skssm.switching._results.stream import Stream


class SeriesMethods(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseSwitching
):
    """Reads a table as `fit` read it, and filters, scores or continues its rows."""

    @property
    def _is_given(self) -> bool:
        """Whether the parameters were given, so that no fit has seen any columns."""
        return not getattr(self, "n_iter_", 0)

    @property
    def _settings(self) -> dict[str, Any]:
        if self._is_given:
            return self._current_settings() | {"model": self.settings_["model"]}
        return self.settings_

    def _fit_settings(self) -> SimpleNamespace:
        """The settings for fitting the same model again."""
        return SimpleNamespace(**(self.get_params(deep=False) | self._settings))

    def _named(self, X: Any) -> Any:
        """Give an array the column names that `fit` saw."""
        names = getattr(self, "feature_names_in_", None)
        if names is None or has_names(X) or np.shape(X)[1:] != names.shape:
            return X
        return as_frame(X).set_axis(names, axis=1)

    def _known_columns(self) -> Columns:
        names = getattr(self, "feature_names_in_", None)
        return imagined_columns(self._settings, self._parameters().sizes, names)

    def _read(self, X: ArrayLike) -> Series:
        sizes, series = self._parameters().sizes, None
        is_plain = self.n_features_in_ == sizes.n_channels
        is_plain &= self.sequence_column is None or not self._is_given
        if is_plain and not hasattr(self, "feature_names_in_"):
            series = read_plain(X, sizes.n_channels)
        if series is None:
            frame = as_frame(X)
            if not self._is_given:
                validate_data(self, X, reset=False, skip_check_array=True)
            series = read_channels(frame, self._settings)
            check_roles(series.columns, sizes)
        return series.without(self.outlier_channels_, self.outlier_values_)

    def _passes(self, X: ArrayLike, y: None = None) -> Passes:
        return self._start(self._read(X))

    def _smoother(self, beta: float = 1.0) -> Smoother:
        beta = check_real(beta, "beta", 0, 1, closed="right") if beta != 1 else 1.0
        return Smoother(settings.uses_lookahead(self), beta)

    @property
    def _n_features_out(self) -> int:
        return len(self.transmat_)

    def filter(self, X: ArrayLike) -> Posterior:
        """Infer each row's regime and state from that row and the earlier ones.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        Posterior
            `proba`, `states`, `covariances`, `log_likelihood` and `log_likelihoods`.
        """
        return self._passes(X).posterior(None)

    def smooth(self, X: ArrayLike, beta: float = 1.0) -> Posterior:
        """Infer each row's regime and state from its whole sequence.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.
        beta : float, default=1.0
            The inverse temperature, in (0, 1]. Lower values flatten the regimes'
            probabilities.

        Returns
        -------
        Posterior
            `proba`, `states`, `covariances`, `log_likelihood` and `log_likelihoods`.
        """
        return self._passes(X).posterior(self._smoother(beta))

    def predict_proba(self, X: ArrayLike) -> NDArray:
        """The smoothed probabilities of the regimes, which use later rows too.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Rows that are conditioned on repeat the row after them.
        """
        return self._passes(X).proba(self._smoother())

    def predict(self, X: ArrayLike) -> NDArray:
        """Each row's most probable regime, given its whole sequence.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        ndarray of shape (n_samples,)
            The numbers of the regimes.
        """
        return self.predict_proba(X).argmax(axis=1)

    def decode(self, X: ArrayLike) -> NDArray:
        """The most probable path of regimes, by Viterbi's algorithm.

        Unlike the labels of `predict`, it never makes a forbidden move. It is exact in
        "var" without gaps. Otherwise each surviving path has its own filter.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        ndarray of shape (n_samples,)
            The numbers of the regimes.
        """
        return self._passes(X).path()

    def visits(self, X: ArrayLike) -> pd.DataFrame:
        """How long and how often each sequence is in each regime, on the decoded path.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        DataFrame
            A row for each sequence and regime: "occupancy" (its share of the rows),
            "n_stays", and "mean_stay" in rows. Stays that an end cuts short count.
        """
        return self._passes(X).visits()

    def one_step(self, X: ArrayLike) -> OneStep:
        """Predict each row from the earlier ones, to backtest or to check the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        OneStep
            `mean`, `covariance`, `residuals` and `pit`.
        """
        return self._passes(X).one_step()

    def stream(self, history: ArrayLike | None = None) -> Stream:
        """Start a filter that takes the rows of one sequence as they arrive.

        Parameters
        ----------
        history : array-like of shape (n_samples, n_features), default=None
            The sequence's rows so far. It starts as `initial_state` says.

        Returns
        -------
        Stream
            With `update(rows)` and `forecast(steps)`.
        """
        self._parameters()
        stream = Stream(deepcopy(self))
        if history is not None:
            stream.update(history)
        return stream

    def transform(self, X: ArrayLike) -> NDArray:
        """The filtered probabilities of the regimes, which never see later rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Rows that are conditioned on have `startprob_`.
        """
        return self._passes(X).proba(None)

    def score(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean log-likelihood per scored row; higher is better.

        Empty rows are not scored, nor are rows that are conditioned on.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the mean. A row with none still informs later ones.

        Returns
        -------
        float
            In nats.
        """
        check_aligned(X, sample_weight, "sample_weight")
        return self._passes(X).mean_score(sample_weight)

    def aic(self, X: ArrayLike) -> float:
        """Akaike's information criterion; lower is better.

        Rows that are conditioned on count with the mean score of the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus twice `n_parameters_`.
        """
        return self._criterion(self._passes(X), lambda n_rows: 2)

    def bic(self, X: ArrayLike) -> float:
        """The Bayesian information criterion; lower is better.

        Rows that are conditioned on count with the mean score of the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus `n_parameters_` times log(rows).
        """
        return self._criterion(self._passes(X), np.log)

    def sufficient_statistics(
        self, X: ArrayLike, beta: float = 1.0
    ) -> SufficientStatistics:
        """The expected sums of one E-step.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.
        beta : float, default=1.0
            The inverse temperature, in (0, 1]. Lower values flatten the regimes'
            smoothed probabilities.

        Returns
        -------
        SufficientStatistics
            Transition counts, five sums of moments, and the first state's moments.
        """
        passes = self._passes(X)
        sums = passes.statistics(self._smoother(beta))
        return SufficientStatistics(**sums.named(passes.parameters.sizes.order))

    def impute(self, X: ArrayLike) -> Any:
        """Fill each gap with its expectation, given the whole sequence.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series, with NaN for missing values.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            A copy of `X` without gaps. A DataFrame stays one.
        """
        passes = self._passes(X)
        return passes.series.filled_like(X, passes.filled(self._smoother()))

    def forecast(
        self, X: ArrayLike, steps: int = 1, future: ArrayLike | None = None
    ) -> Forecast:
        """The distribution of the rows that follow `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The past of one sequence.
        steps : int, default=1
            How many rows to forecast.
        future : array-like of shape (steps, n_columns), default=None
            Those rows' inputs and transition columns, if the model has any: by name,
            or in the order in which `X` has them.

        Returns
        -------
        Forecast
            `mean`, `covariance`, `proba` and `interval(level)`.
        """
        return self._forecast(self._passes(X), steps, future)


def read_channels(frame: pd.DataFrame, roles: dict[str, Any]) -> Series:
    columns = read_columns(frame, roles)
    if not columns.channels:
        raise ValueError(
            f"X has {frame.shape[1]} feature(s) and no channel: all are its "
            "sequence_column, exog_columns or transition_columns."
        )
    return check_inputs(read_series(frame, columns))[0]
