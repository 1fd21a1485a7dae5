"""One stochastic frontier model, by maximum likelihood."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skssm._utils.persistence import fit_method
from skssm._utils.tables import information_criteria, wald_table
from skssm._utils.warn import warn
from skssm.frontier import _migrations
from skssm.frontier._base import BaseFrontier, has_inefficiency
from skssm.frontier._fit.boundaries import EXPLANATIONS, BoundaryWarning
from skssm.frontier._fit.estimate import Fits, fit_models, needs_sandwich
from skssm.frontier._fit.objective import Settings
from skssm.frontier._fit.posterior import draw_from_one
from skssm.frontier._fit.sandwich import (
    bias_reduced_sandwich,
    design_effect,
    wider_covariance,
)
from skssm.frontier._input.design import Design, term_owners
from skssm.frontier._input.estimable import check_enough_rows
from skssm.frontier._input.settings import read_settings
from skssm.frontier._model.constraints import LinearConstraints
from skssm.frontier._model.sample import Sample
from skssm.frontier._results import null_law
from skssm.frontier._results.diagnostics import with_notes

# The scales on which intervals are symmetric, by the start of a parameter's name.
_SCALES = {"sigma": "log", "rho": "atanh"}


class InefficiencyTest(NamedTuple):
    """A likelihood-ratio test against the model without inefficiency."""

    statistic: float
    pvalue: float


def _fit_with_serial_noise(sample: Sample, terms: NDArray, settings: Settings) -> dict:
    """Return what intervals and the test need of the same model with AR(1) noise."""
    result = fit_models(replace(sample, is_serial=True), terms[None], settings)
    return {
        "draws": draw_from_one(result),
        "gain": float(result.log_likelihood[0] - result.null_log_likelihood[0]),
        "null_design": null_law.outline_sample(result),
    }


class StochasticFrontierRegressor(BaseFrontier):
    """A production or cost frontier with noise and inefficiency.

    The model is ``y = intercept + X coef + v - u`` (``+ u`` for cost), with normal
    noise v and inefficiency ``u >= 0``. It is fitted by maximum likelihood.

    Parameters
    ----------
    distribution : str, default="half_normal"
        The law of u: "half_normal", "exponential", "truncated_normal" or "rayleigh".
        Two models have no inefficiency: "random_effects" (u is normal) and "normal"
        (no u).
    frontier : {"production", "cost"}, default="production"
        Whether inefficiency lowers or raises y.
    entity_column : label or int, default=None
        The column of X that names each row's firm. `panel` says what its rows
        share. Rows may come in any order and number.
    time_column : label or int, default=None
        The column of X that holds the period, as numbers or dates. The time between
        dates is counted in years, quarters, months, weeks or days, whichever each
        firm's dates step by.
    time_decay : bool, default=False
        Multiply a firm's u by ``exp(-eta (period - last period))`` [2]_.
    determinants : list of labels or ints, default=None
        Columns z of X that drive inefficiency instead of the frontier:
        ``mu = z delta`` for the truncated normal [3]_, and otherwise
        ``log sigma_u^2 = z delta``. A constant is added. Each row has its own u.
    panel : str, default="persistent"
        "persistent": a firm's rows share one u, unless u has determinants. Under the
        others each row has its own u, and a firm's rows share a normal effect w
        ("true_random"), a free constant ("true_fixed" [5]_), or w less a half-normal
        persistent inefficiency h ("four_component"). These take the half-normal and
        the exponential, and the first two also the truncated normal.
    noise_determinants : list of labels or ints, default=None
        Columns that drive ``log sigma_v^2``, with a constant.
    scale_determinants : list of labels or ints, default=None
        Columns that drive ``log sigma_u^2`` of the truncated normal [4]_, with a
        constant. Each row has its own u.
    terms : list of labels or ints, default=None
        The frontier's columns, which may have other roles too. By default, all columns
        without another role. Columns with no role at all are ignored.
    weight_column : label or int, default=None
        The column of X that holds sampling weights, one for each firm if its rows share
        a draw. Rows of weight zero are left out, the other weights are rescaled to mean
        1, and the standard errors are a sandwich. Only `fit` reads its values.
    log_target : bool, default=True
        Whether y is a natural logarithm. If not, efficiency is relative to the
        frontier.
    standard_errors : {"auto", "hessian", "robust"}, default="auto"
        "robust" is the bias-reduced sandwich [6]_, clustered by any `entity_column`,
        with Student's t. "hessian" is the inverse observed Hessian or, with weights,
        the plain sandwich. "auto" takes the wider of the two in a panel or with
        weights, and otherwise "hessian". With "hessian", no result allows for
        correlated noise and the residuals are not checked, as in R and Stata.
    serial_correlation : bool, default=False
        Make a firm's noise AR(1), with correlation `rho_` between successive periods.
        It needs a persistent panel with a `time_column`.
    fit_intercept : bool, default=True
        Whether the frontier has a constant.
    max_iter : int, default=200
        The most evaluations of the likelihood from each start.
    tol : float, default=1e-10
        Stop when another Newton step would gain less log-likelihood than this.

    Attributes
    ----------
    term_names_ : ndarray of shape (n_terms,)
        The frontier's terms. A text or categorical column becomes dummies
        ``column[level]``, without its first level.
    coef_, coef_se_ : ndarray of shape (n_terms,)
        The frontier's slopes and their standard errors. A constant term, or one that
        earlier terms determine, is held at 0 with a warning, and its error is NaN.
    intercept_, intercept_se_ : float
        Under true fixed effects, the average firm's level, which is no parameter and
        has no standard error.
    sigma_v_ : float
        The standard deviation of the noise, at the mean of its determinants.
    sigma_u_, mu_ : float
        The scale and location of u before truncation (the exponential's mean is
        `sigma_u_`), in the last period and at the mean of the determinants.
    sigma_w_, sigma_h_ : float
        The scales of the firm effect and of persistent inefficiency.
    eta_ : float
        The decay rate per period; positive if inefficiency shrinks.
    rho_ : float
        The noise's correlation over the usual gap between a firm's periods, or 0.
    determinant_coef_, determinant_names_ : ndarray
        delta and its names, the constant first. Like `mu_` and `eta_`, it is zero or
        empty in a model without it.
    noise_determinant_coef_, noise_determinant_names_ : ndarray
        Likewise for ``log sigma_v^2``.
    scale_determinant_coef_, scale_determinant_names_ : ndarray
        Likewise for the truncated normal's ``log sigma_u^2``.
    covariance_ : ndarray of shape (n_parameters, n_parameters)
        Of the estimates; :meth:`covariance` gives it with labels.
    covariances_ : dict of ndarray
        The "hessian" covariance and any "robust" one, from which `covariance_` comes.
    degrees_of_freedom_ : ndarray of shape (n_parameters,)
        Those of the robust variances, or infinity.
    design_effect_ : float
        The mean ratio of the slopes' robust variances to the Hessian's, at least 1.
    residual_notes_ : list of str
        What the residuals show of noise that the model does not allow for. The notes
        come with a :class:`~skssm.frontier.ResidualWarning`, and in :meth:`summary`.
    parameter_names_ : ndarray of shape (n_parameters,)
        The rows of `covariance_` and of :meth:`summary`.
    log_likelihood_, aic_, bic_ : float
        Totals over the sample. BIC counts `n_observations_`, not firms. Under true
        fixed effects they are those of the deviations from the firms' means.
    least_squares_log_likelihood_, null_log_likelihood_ : float
        Those of least squares, and of the model without inefficiency, which keeps any
        firm effects and determinants of the noise.
    boundary_ : str or None
        The limit on which the fit ended, with a
        :class:`~skssm.frontier.BoundaryWarning`. The :ref:`guide <frontier>` lists
        them.
    specification_ : dict
        The settings that results depend on, as they were in `fit`.
    draws_, null_design_ : dict or None
        What :meth:`efficiency_interval` and :meth:`inefficiency_test` work from,
        unless they allow for AR(1) noise that the model itself lacks.
    design_ : dict
        The columns' roles and levels, the ``period_unit`` and the ``last_period``
        (for dates, in days since 1970).
    n_iter_ : int
    converged_ : bool
    n_samples_, n_observations_, n_features_in_ : int
        The rows with any weight, that number less the fixed effects, and the columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only when X has text column names.

    See Also
    --------
    StochasticFrontierSelector : Choose among, and average over, the columns.

    References
    ----------
    .. [1] Aigner, Lovell and Schmidt (1977), Journal of Econometrics 6, 21-37.
    .. [2] Battese and Coelli (1992), Journal of Productivity Analysis 3, 153-169.
    .. [3] Battese and Coelli (1995), Empirical Economics 20, 325-332.
    .. [4] Wang (2002), Journal of Productivity Analysis 18, 241-253.
    .. [5] Chen, Schmidt and Wang (2014), Journal of Econometrics 181, 65-76.
    .. [6] Bell and McCaffrey (2002), Survey Methodology 28, 169-181.

    Examples
    --------
    >>> from skssm import StochasticFrontierRegressor
    >>> from skssm.datasets import make_frontier
    >>> X, y = make_frontier(2000, 3, random_state=0)
    >>> model = StochasticFrontierRegressor().fit(X, y)
    >>> model.coef_.round(1)
    array([1. , 0.5, 0.3])
    >>> round(float(model.efficiency(X, y).mean()), 1)
    0.7
    """

    _added_in = _migrations.REGRESSOR

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Maximize the likelihood.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The frontier's columns, with any identifiers and determinants.
        y : array-like of shape (n_samples,)
            Usually the logarithm of output or cost.

        Returns
        -------
        self : StochasticFrontierRegressor
        """
        return self._fit(X, y)

    @fit_method
    def _fit(self, X: Any, y: Any, limits: LinearConstraints | None = None) -> Self:
        """Maximize the likelihood within any limits on the first terms' slopes."""
        settings = read_settings(self)
        with self._progress(1, "model", X, y) as step:
            self._fit_table(*self._read_training(X, y), settings, limits)
            step(lambda fitted: None)  # the attributes are stored already
        is_cut_short = not self.converged_ and self.n_iter_ >= self.max_iter
        if not self.converged_:
            advice = "Raise max_iter, or simplify the model."
            if not is_cut_short:
                advice = "Rounding errors hide the way up: simplify the model."
            message = (
                f"The likelihood was still rising after {self.n_iter_} evaluations "
                f"(max_iter={self.max_iter}). {advice}"
            )
            warn(message, ConvergenceWarning)
        if self.boundary_ and not is_cut_short:
            warn(EXPLANATIONS[self.boundary_], BoundaryWarning)
        self._warn_about_data()
        return self

    def _fit_table(
        self,
        frame: pd.DataFrame,
        design: Design,
        target: NDArray,
        settings: Settings,
        limits: LinearConstraints | None = None,
    ) -> None:
        advice = "StochasticFrontierSelector can choose among such columns."
        # Before the dummies of, say, an undeclared identifier are built.
        n_minimum = self.fit_intercept + len(term_owners(design)) + 1
        check_enough_rows(n_minimum, len(frame), advice)
        rows, given = self._prepare(frame, design, target)
        terms = np.arange(0 if given.fit_intercept else 1, len(given.terms))
        sample = self._estimable(given, terms, advice)
        if limits:
            sample, self.specification_["monotonic"] = sample.constrained(limits), True
        terms = terms[~self._reported().omitted[terms]]
        result = fit_models(sample, terms[None], settings)
        if not result.is_finite[0]:
            raise ValueError(
                "The estimates overflow. Rescale y and the columns of X toward 1."
            )
        self._store_result(result, sample, terms, settings)
        serial = partial(_fit_with_serial_noise, sample, terms, settings)
        self._allow_for_noise(rows, target, given, serial)
        self.draws_ = None if self._serial_fit_ else draw_from_one(result)
        self.log_likelihood_ = result.log_likelihood.item()
        self.least_squares_log_likelihood_ = result.least_squares_log_likelihood.item()
        self.null_log_likelihood_ = result.null_log_likelihood.item()
        self.null_design_ = null_law.outline_sample(result)
        criteria = information_criteria(
            self.log_likelihood_, self._n_parameters(), self.n_observations_
        )
        self.aic_, self.bic_ = criteria["aic"], criteria["bic"]
        self.n_iter_, self.converged_ = int(result.n_iter[0]), bool(result.converged[0])
        self.boundary_ = result.boundary[0] or None

    def _store_result(
        self, result: Fits, sample: Sample, terms: NDArray, settings: Settings
    ) -> None:
        """Store the estimates and their covariances, with zeros for omitted terms."""
        names, present, omitted = self._reported()
        covariances = {"hessian": result.covariance()}
        freedom: NDArray = np.full(len(present), np.inf)
        self.design_effect_ = sample.weight_effect
        if needs_sandwich(sample, settings):
            nominal, robust, freedom = bias_reduced_sandwich(result.expansion)
            covariances["robust"] = robust
            freedom[np.flatnonzero(omitted[: len(sample.terms)])] = 1
            effect = design_effect(nominal, robust, terms[terms > 0])
            self.design_effect_ = max(self.design_effect_, effect)
        chosen = covariances.get(settings.standard_errors)
        if chosen is None:
            chosen = reduce(wider_covariance, covariances.values())
        self._store_estimates(result.estimates[0], np.sqrt(np.abs(np.diag(chosen))))
        self.parameter_names_, shown = names[present], np.ix_(present, present)
        self.degrees_of_freedom_ = freedom[present]
        self.covariance_ = chosen[shown]
        self.covariances_ = {key: value[shown] for key, value in covariances.items()}

    def _n_parameters(self) -> int:
        return len(self.parameter_names_) - int(self._reported().omitted.sum())

    def _weighted_models(self) -> dict[str, NDArray]:
        coef, errors = np.hsplit(self._estimates()[None], [1 + len(self.coef_)])
        return {"weight": np.ones(1), "coef": coef, "errors": errors}

    def covariance(self) -> pd.DataFrame:
        """Return `covariance_` as a table, labelled like the rows of :meth:`summary`.

        Returns
        -------
        covariance : DataFrame of shape (n_parameters, n_parameters)
        """
        check_is_fitted(self)
        names = self.parameter_names_.tolist()
        return pd.DataFrame(self.covariance_, names, names, copy=True)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the estimates with Wald tests and intervals.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals.

        Returns
        -------
        table : DataFrame
            Columns ``estimate``, ``std_error``, ``z``, ``p_value``, ``lower`` and
            ``upper``. Rows ``intercept``, the terms, ``sigma_v``, and those that the
            model has of ``sigma_u``, ``mu``, ``eta``, ``sigma_w``, ``sigma_h``,
            ``rho``, ``delta[...]``, ``log_var_v[...]`` and ``log_var_u[...]``. A scale
            or mu with determinants gives way to their coefficients.
            The scales' intervals are symmetric in their logarithm; test
            ``sigma_u = 0`` with :meth:`inefficiency_test`, not with z. A parameter on
            a boundary has an estimate only. With the sandwich, ``z`` is referred to
            Student's t. Any `residual_notes_` print beneath the table.
        """
        check_is_fitted(self)
        estimate = self._estimates()[self._reported().present]
        n_coef = self.specification_["fit_intercept"] + len(self.coef_)
        names = pd.Index(self.parameter_names_.tolist())
        scales = ["linear"] * n_coef + [_SCALES.get(n[:5], "") for n in names[n_coef:]]

        def tabulate(covariance: NDArray, freedom: Any) -> pd.DataFrame:
            variance = np.diag(covariance)
            errors = np.sqrt(np.where(variance > 0, variance, np.nan))
            return wald_table(names, estimate, errors, scales, level, freedom)

        is_wider = self.specification_["standard_errors"] == "auto"
        freedom = self.degrees_of_freedom_
        table = tabulate(self.covariance_, np.inf if is_wider else freedom)
        if is_wider and "robust" in self.covariances_:  # Student's t may widen it
            robust = tabulate(self.covariances_["robust"], freedom)
            table["lower"] = np.fmin(table["lower"], robust["lower"])
            for column in "p_value", "upper":
                table[column] = np.fmax(table[column], robust[column])
        return with_notes(table, self.residual_notes_)

    @available_if(has_inefficiency)
    def inefficiency_test(self) -> InefficiencyTest:
        """Test for inefficiency, by the likelihood ratio against the model without it.

        That model keeps any firm effects and determinants of the noise. In a persistent
        panel with a `time_column` both models get AR(1) noise, which would otherwise
        pass for inefficiency, unless ``standard_errors="hessian"``. In a large
        sample, with q parameters of inefficiency, the statistic is referred to an equal
        mixture of chi-squares with q - 1 and q degrees of freedom (Kodde and Palm,
        1986); for q = 1 that halves the usual p-value. With fewer than 100 rows plus 25
        for each term, or with determinants or time decay, that law rejects too often.
        The p-value then comes from up to 2,000 fits to simulated noise, and is the
        same at every call. Below 1e-3 it is only an order of magnitude.

        Returns
        -------
        result : named tuple
            ``statistic`` and ``pvalue``, which is 1 on the boundary "no_inefficiency".
        """
        check_is_fitted(self)
        if self.design_["weight"] is not None:
            raise ValueError(
                "inefficiency_test cannot be combined with weight_column: a ratio of "
                "weighted likelihoods has no known law. Test an unweighted fit."
            )
        gain = self.log_likelihood_ - self.null_log_likelihood_
        serial = self._serial_fit() if gain > 0 else {}
        statistic = 2 * serial.get("gain", gain)
        if not statistic > 0:
            return InefficiencyTest(0.0, 1.0)
        fitted, (names, present, omitted) = self.specification_, self._reported()
        k = 1 + len(self.coef_)
        names = names[k:][(present & ~omitted)[k:]]
        of_null = "sigma_v", "sigma_w", "log_var_v", "rho"
        spread = np.hypot(self.sigma_v_, self.sigma_u_)
        pvalue = null_law.pvalue(
            statistic,
            sum(not name.startswith(of_null) for name in names),
            serial.get("null_design", self.null_design_),
            distribution=fitted["distribution"],
            panel=fitted["panel"],
            fit_intercept=fitted["fit_intercept"],
            effect=round(np.hypot(self.sigma_w_, self.sigma_h_) / spread, 1),
        )
        return InefficiencyTest(statistic, pvalue)
