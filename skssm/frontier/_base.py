"""What the regressor and the selector share: settings, input and predictions."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from skssm._utils.callbacks import CallbackSupportMixin
from skssm._utils.frames import as_frame, labelled, read_target
from skssm._utils.memory import check_memory
from skssm._utils.persistence import FormatVersionMixin
from skssm._utils.validation import (
    check_choice,
    check_flag,
    check_integer,
    check_level,
    check_real,
)
from skssm.frontier._fit.estimate import Settings
from skssm.frontier._input.design import (
    Design,
    check_panel,
    learn_design,
    read_rows,
    term_names,
)
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.layout import ERROR_NAMES, Parameters
from skssm.frontier._model.least_squares import is_redundant
from skssm.frontier._model.likelihood import count_error_parameters
from skssm.frontier._model.sample import Rows, Sample, make_sample
from skssm.frontier._results.predictions import Mixture

_SIGNS = {"production": 1.0, "cost": -1.0}


def has_inefficiency(estimator: "BaseFrontier") -> bool:
    """Tell `available_if` whether the efficiency methods apply."""
    distribution = DISTRIBUTIONS.get(str(estimator.distribution))
    if distribution is not None and not distribution.one_sided:
        raise AttributeError(
            f"distribution={estimator.distribution!r} has no inefficiency."
        )
    return True


class BaseFrontier(
    FormatVersionMixin, CallbackSupportMixin, RegressorMixin, BaseEstimator, ABC
):
    """A frontier estimator whose fit is a mixture of one or more models."""

    def __init__(
        self,
        distribution: str = "half_normal",
        *,
        frontier: str = "production",
        entity_column: Any = None,
        time_column: Any = None,
        time_decay: bool = False,
        determinants: Any = None,
        standard_errors: str = "hessian",
        fit_intercept: bool = True,
        max_iter: int = 200,
        tol: float = 1e-10,
    ) -> None:
        self.distribution = distribution
        self.frontier = frontier
        self.entity_column = entity_column
        self.time_column = time_column
        self.time_decay = time_decay
        self.determinants = determinants
        self.standard_errors = standard_errors
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol

    @abstractmethod
    def _weighted_models(self) -> tuple[NDArray, Parameters]:
        """Return the fitted models' weights and parameters."""

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the expected y: the frontier less (cost: plus) mean inefficiency.

        The mean is that of any firm with these determinants in this period. No firm's
        own record enters, so new and known firms are treated alike.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        rows = self._rows(X)
        shortfall = self._mixture().mean_inefficiency(rows)
        return self._frontier_at(rows) - _SIGNS[self.frontier] * shortfall

    def predict_frontier(self, X: ArrayLike) -> NDArray:
        """Return the frontier: the expected y of a fully efficient firm.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        return self._frontier_at(self._rows(X))

    @available_if(has_inefficiency)
    def efficiency(
        self, X: ArrayLike, y: ArrayLike, method: str = "battese_coelli"
    ) -> NDArray | pd.Series:
        """Estimate each row's efficiency, ``exp(-u)``, which lies in (0, 1].

        A firm's u is inferred from its rows in this call, so rows and firms may be
        new. The result is a share of the best output, or the least cost as a share of
        the actual one, provided that y is a natural logarithm.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Matched to the rows of X by position.
        method : {"battese_coelli", "jlms"}, default="battese_coelli"
            ``E[exp(-u) | y]``, or ``exp(-E[u | y])``.

        Returns
        -------
        efficiency : ndarray of shape (n_samples,)
            A Series with the index of X if that is a pandas DataFrame.
        """
        check_choice(method, "method", ("battese_coelli", "jlms"))
        rows, target = self._rows_and_target(X, y)
        values = self._mixture().efficiency(rows, target, method)
        return labelled(X, values, "efficiency")

    @available_if(has_inefficiency)
    def efficiency_interval(
        self, X: ArrayLike, y: ArrayLike, level: float = 0.95
    ) -> NDArray | pd.DataFrame:
        """Return equal-tailed intervals for efficiency (Horrace and Schmidt, 1996).

        They take each model's parameters as known. The selector's intervals are those
        of the mixture over its models.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        interval : ndarray of shape (n_samples, 2)
            If X is a pandas DataFrame, a DataFrame with its index and the columns
            ``lower`` and ``upper``.
        """
        level = check_level(level)
        rows, target = self._rows_and_target(X, y)
        values = self._mixture().efficiency_interval(rows, target, level)
        return labelled(X, values, ["lower", "upper"])

    @available_if(has_inefficiency)
    def marginal_effects(self, X: ArrayLike) -> NDArray | pd.DataFrame:
        """Return the derivative of mean inefficiency, E[u], in each determinant.

        A dummy is treated as continuous too.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        effects : ndarray of shape (n_samples, n_determinant_terms)
            In units of y per unit of the determinant. If X is a pandas DataFrame, a
            DataFrame with its index and the determinants' names.
        """
        rows = self._rows(X)
        if not rows.determinants.size:
            raise ValueError("marginal_effects needs a model with `determinants`.")
        values = self._mixture().marginal_effects(rows)
        return labelled(X, values, list(self.determinant_names_[1:]))

    def _log_likelihoods(self, X: ArrayLike, y: ArrayLike) -> NDArray:
        rows, target = self._rows_and_target(X, y)
        return self._mixture().log_likelihoods(rows, target)

    def _mixture(self) -> Mixture:
        distribution, sign = DISTRIBUTIONS[self.distribution], _SIGNS[self.frontier]
        return Mixture(*self._weighted_models(), distribution, sign)

    def _frontier_at(self, rows: Rows) -> NDArray:
        return self.intercept_ + rows.terms @ self.coef_

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        if self.n_features_in_ == 0:  # a selector's best model may have no column
            return pd.DataFrame(index=range(len(X)))
        frame = as_frame(X)
        # set_output labels an array's columns with the names that fit gave them.
        if list(frame.columns) != self.design_["names"]:
            validate_data(self, X, reset=False, skip_check_array=True)
        return frame

    def _rows(self, X: ArrayLike) -> Rows:
        return read_rows(self._frame(X), self.design_)

    def _rows_and_target(self, X: ArrayLike, y: ArrayLike) -> tuple[Rows, NDArray]:
        frame = self._frame(X)
        return read_rows(frame, self.design_), read_target(X, y, len(frame), self)

    def _settings(self, with_prior: bool = False) -> Settings:
        """Check the model's parameters, alone and together."""
        name = check_choice(self.distribution, "distribution", DISTRIBUTIONS)
        distribution = DISTRIBUTIONS[name]
        check_choice(self.frontier, "frontier", _SIGNS)
        check_choice(self.standard_errors, "standard_errors", ("hessian", "robust"))
        check_flag(self.fit_intercept, "fit_intercept")
        decay = check_flag(self.time_decay, "time_decay")
        driven = self.determinants is not None and np.size(self.determinants) > 0
        if (decay or driven) and not distribution.one_sided:
            raise ValueError(
                f"distribution={name!r} has no inefficiency for time_decay or "
                "determinants to act on."
            )
        if decay and driven:
            raise ValueError(
                "time_decay and determinants cannot be combined: with determinants "
                "each row has its own inefficiency. Make the period a determinant."
            )
        if decay and (self.entity_column is None or self.time_column is None):
            raise ValueError("time_decay needs both entity_column and time_column.")
        if self._needs_panel() and self.entity_column is None:
            raise ValueError(f"distribution={name!r} needs entity_column.")
        return Settings(
            distribution=distribution,
            robust=self.standard_errors == "robust",
            with_prior=with_prior,
            max_iter=check_integer(self.max_iter, "max_iter", 1),
            tol=check_real(self.tol, "tol", 0),
        )

    def _needs_panel(self) -> bool:
        """Tell whether only repeated rows can separate u from the noise."""
        distribution = DISTRIBUTIONS[self.distribution]
        return distribution.has_scale and not distribution.one_sided

    def _read_training(self, X: Any, y: Any) -> tuple[pd.DataFrame, Design, NDArray]:
        frame = as_frame(X)
        validate_data(self, X, skip_check_array=True)
        target = read_target(X, y, len(frame), self)
        return frame, learn_design(X, frame, self), target

    def _prepare(self, frame: pd.DataFrame, design: Design, target: NDArray) -> Sample:
        """Store the design, and return the sample once it can support the model."""
        self.design_ = design
        self.term_names_ = np.array(term_names(design, design["frontier"]), object)
        drivers = term_names(design, design["determinants"])
        self.determinant_names_ = np.array(
            ["intercept", *drivers] if drivers else [], object
        )
        self.n_samples_ = len(frame)
        width = len(self.term_names_) + len(drivers)
        check_memory(
            6 * 8 * width * (len(frame) + width),
            f"A fit to {len(frame):,} rows and {width:,} terms",
            "Use fewer rows or columns. If a text column is an identifier, name it in "
            "entity_column.",
        )
        rows = read_rows(frame, design)
        check_panel(frame, design, rows)
        sample = make_sample(rows, target, _SIGNS[self.frontier], self.fit_intercept)
        if self._needs_panel() and sample.firms.are_single:
            raise ValueError(
                f"distribution={self.distribution!r} needs an entity with several "
                "rows, but each label in entity_column appears once."
            )
        if rows.ages is not None and not np.ptp(rows.ages):
            raise ValueError("time_decay needs two or more periods in time_column.")
        robust = self.standard_errors == "robust"
        if robust and rows.entities is not None and not rows.entities.any():
            raise ValueError(
                "standard_errors='robust' needs two or more entities in entity_column."
            )
        return sample

    def _check_estimable(self, sample: Sample, terms: NDArray, advice: str) -> None:
        """Refuse a model of these terms that has too few rows, or redundant columns."""
        n_errors = count_error_parameters(sample, DISTRIBUTIONS[self.distribution])
        check_enough_rows(len(terms) + n_errors, sample.n_rows, advice)
        names = np.r_[["intercept"], self.term_names_][terms]
        _refuse_redundant("columns", names, sample.gram[np.ix_(terms, terms)], advice)
        if self.design_["determinants"]:
            gram = sample.determinants @ sample.determinants.T / sample.n_rows
            _refuse_redundant("determinants", self.determinant_names_[1:], gram, "")

    def _store_estimates(self, values: NDArray, std_errors: NDArray) -> None:
        """Store the intercept, the slopes and the error parameters, in that order."""
        k = 1 + len(self.term_names_)
        self.intercept_, self.intercept_se_ = float(values[0]), float(std_errors[0])
        self.coef_, self.coef_se_ = values[1:k], std_errors[1:k]
        errors, self.determinant_coef_ = np.split(values[k:], [len(ERROR_NAMES)])
        self.sigma_v_, self.sigma_u_, self.mu_, self.eta_ = errors.tolist()

    def _estimates(self) -> NDArray:
        errors = self.sigma_v_, self.sigma_u_, self.mu_, self.eta_
        return np.r_[self.intercept_, self.coef_, errors, self.determinant_coef_]

    def _reported(self) -> tuple[NDArray, list[str]]:
        """Return which of the estimates this model has, and their names."""
        distribution = DISTRIBUTIONS[self.distribution]
        drivers = [f"delta[{name}]" for name in self.determinant_names_]
        names = np.array(
            ["intercept", *self.term_names_, *ERROR_NAMES, *drivers], object
        )
        present = np.r_[
            self.fit_intercept,
            np.ones(len(self.term_names_) + 1, dtype=bool),
            distribution.has_scale and (distribution.has_location or not drivers),
            distribution.has_location and not drivers,
            self.time_decay,
            np.ones(len(drivers), dtype=bool),
        ]
        return present, names[present].tolist()


def check_enough_rows(n_parameters: int, n_rows: int, advice: str) -> None:
    if n_parameters > n_rows:
        raise ValueError(
            f"The model has at least {n_parameters} parameters, more than the rows of "
            f"X (n_samples={n_rows}). Use fewer columns, and name any identifier in "
            f"entity_column. {advice}"
        )


def _refuse_redundant(kind: str, names: NDArray, gram: NDArray, advice: str) -> None:
    if (redundant := is_redundant(gram)).any():
        raise ValueError(
            f"The {kind} {names[redundant].tolist()} are constant, duplicated or "
            f"collinear, counting any intercept. Drop one of them. {advice}".rstrip()
        )
