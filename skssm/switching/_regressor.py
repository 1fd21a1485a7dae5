"""The Markov-switching regressor."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, validate_data

from skssm._utils.frames import (
    check_aligned,
    checked_frame,
    column_positions,
    read_target,
)
from skssm._utils.parallel import Workers
from skssm._utils.persistence import fit_method
from skssm._utils.validation import (
    Seed,
    as_numbers,
    check_choice,
    check_integer,
    check_real,
    check_sample_weight,
    spawn_generators,
)
from skssm._utils.warn import warn
from skssm.switching import _migrations
from skssm.switching._base import BaseSwitching
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.estimate import FitResult
from skssm.switching._fit.problem import Schedule
from skssm.switching._fit.regressor import (
    HamiltonProblem,
    RegressionProblem,
    default_n_starts,
)
from skssm.switching._input import settings
from skssm.switching._input.attributes import from_attributes, to_attributes
from skssm.switching._input.columns import read_columns
from skssm.switching._input.estimable import check_channels, without_redundant_inputs
from skssm.switching._input.outliers import OutlierWarning, screen
from skssm.switching._input.series import Series, check_inputs, read_series
from skssm.switching._input.trials import stack_per_row, stack_regression
from skssm.switching._model.hamilton import HAMILTON
from skssm.switching._model.inference import Smoother
from skssm.switching._model.kinds import VAR
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._results import coefficients
from skssm.switching._results.forecast import Forecast, forecast
from skssm.switching._results.passes import Passes
from skssm.switching._results.records import Posterior

_FORMS = {"intercept": (VAR, RegressionProblem), "mean": (HAMILTON, HamiltonProblem)}
# The regressor's name of each parameter of the model with one channel, and the index
# that drops the axes of channels.
_NAMES = {
    "intercepts": ("intercept", np.s_[:, 0]),
    "exog_coefs": ("coef", np.s_[:, 0]),
    "ar_coefs": ("ar_coefs", np.s_[:, :, 0, 0]),
    "state_covariances": ("variance", np.s_[:, 0, 0]),
}
# Of y's squared typical step. Regressors may explain nearly all of such a step.
_VARIANCE_FLOOR = 1e-12
_OUTLIER_NATS = 50.0  # below the typical row: ten standard deviations


class MarkovSwitchingRegressor(RegressorMixin, BaseSwitching):
    """A linear regression whose coefficients and variance switch between regimes.

    Rows are time steps, and a date that the index skips is a gap. `X` and `y` may be
    lists with an entry for each sequence. The regime s follows a Markov chain. With
    ``form="intercept"``, ``y = intercept[s] + coef[s] @ x + ar_coefs[s] @ (lags of y) +
    noise``. With ``form="mean"``, the lags are those of the deviation ``y -
    intercept[s] - coef[s] @ x``, each under its own row's regime [1]_. The likelihood
    is exact without gaps in y. See the :doc:`guide </regression>`.

    Parameters
    ----------
    n_components : int, default=2
        The number of regimes. They come out by rising variance or, if that is shared,
        by rising mean at zero regressors.
    order : int, default=0
        The number of lags. `fit` conditions on each sequence's first `order` rows.
    form : {"intercept", "mean"}, default="intercept"
        Whether a switch moves the level gradually, through the lags, or at once. The
        second is Hamilton's, and costs ``n_components ** (order + 1)`` states.
    fit_intercept : bool, default=True
        Whether each regime has an intercept.
    shared : tuple of str, default=()
        What is equal across regimes: "intercept", "coef", "ar_coefs" or "variance".
    shared_columns : list of str or int, default=None
        Regressors whose coefficient is equal across regimes.
    transition_columns : list of str or int, default=None
        Columns of `X` that drive the move into their row, by a multinomial logit [2]_.
        Lag them yourself. They are not regressors: copy a column to use it as both.
    distribution : {"normal", "student_t"}, default="normal"
        The law of the noise. Student's t has one estimated `df_`.
    outlier_ratio : float or None, default=10.0
        A spike of y this many times as high as its every other step counts as missing,
        unless `X` explains it, and `fit` warns of it. There may be up to 10, and one in
        25 rows. None keeps all values, and also accepts a code such as -999.
    standard_errors : {"hessian", "robust"}, default="hessian"
        From the Hessian, or from the sandwich, which does not rely on the noise's law.
    sequence_column : str or int, default=None
        The column of `X` that tells independent sequences apart, such as countries.
    initial_state : {"stationary", "conditional", "end_of_fit"}, default="stationary"
        Where a sequence starts in every method that takes data, but not in `fit`.
        "stationary" scores every row, so that orders compare fairly. "conditional"
        conditions on the first `order` rows, as statsmodels and Stata do.
        "end_of_fit" continues the training sequence of the same label: use it with
        ``TimeSeriesSplit``, or to predict the rows that follow.
    n_init : int or "auto", default="auto"
        The number of starts. All get a short trial, and the best are finished. "auto"
        is up to 12, or 24 under Student's t, and 28 more for each regime beyond two; it
        takes no more once most agree.
    max_iter : int, default=500
        The most iterations from one start.
    tol : float, default=1e-7
        The gain in log-likelihood per row, over ten iterations, that ends a run.
    n_jobs : int, default=None
        The number of workers for starts and sequences.
    random_state : int, RandomState or Generator, default=None
        The seed of the starts.
    verbose : int, default=0
        If positive, `fit` shows its progress on standard error.

    Attributes
    ----------
    intercept_ : ndarray of shape (n_components,)
        Each regime's intercept.
    coef_ : ndarray of shape (n_components, n_regressors)
        The coefficients of the columns of `X` that have no other role.
    ar_coefs_ : ndarray of shape (n_components, order)
        The coefficients of the lags, from lag 1.
    variances_ : ndarray of shape (n_components,)
        The variances of the noise; under Student's t, its squared scales.
    df_ : float
        The degrees of freedom, from 1 to 200; infinite for normal noise.
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of moving from the row's regime to the column's. With
        `transition_columns`, that at their training means.
    transition_coefs_ : ndarray of shape (n_components, n_components - 1, 1 + n_columns)
        With `transition_columns` z, the log odds of moving from regime i to j, against
        the last regime, are ``transition_coefs_[i, j] @ (1, z)``. Otherwise None.
    transition_means_ : ndarray of shape (n_columns,)
        The training means of those columns.
    expected_durations_, occupancy_ : ndarray of shape (n_components,)
        The mean number of rows in a stay, and the expected share of the training rows.
    covariance_ : ndarray of shape (n_parameters, n_parameters)
        That of the estimates, in the order of `summary`; NaN where there is none.
    estimates_ : dict
        The labels and values of the rows of `summary`.
    outlier_values_ : ndarray of shape (n_outliers,)
        The spikes that `fit` found. Methods that infer regimes read exactly these
        values of y as missing.
    n_parameters_ : int
        The number of free parameters.
    log_likelihood_ : float
        The total that `fit` reached, given each sequence's first `order` rows.
    log_likelihood_history_ : ndarray of shape (n_iter,)
        The winning start's mean per scored row, after each iteration.
    start_log_likelihoods_, start_agreements_ : ndarray of shape (n_kept,)
        The total of each start that went on after the first steps, the winner's first,
        and the share of the rows that it labels as the winner does. In a long series,
        starts that agree on a sample of the rows go on as one.
    n_iter_ : int
        The number of iterations from the winning start.
    converged_ : bool
        Whether that start ended where the gradient is near zero, or at a bound.
    target_mean_, target_variance_ : float
        Of the training y. They stand in for lags that nothing else tells about.
    starts_stationary_ : bool
        Whether the training sequences' first rows agree with the stationary law. If
        not, or if there is none, the lags before a sequence get those two moments.
    end_of_fit_ : dict
        The filter's state at the end of each training sequence.
    time_grid_ : tuple, "auto" or None
        The step of the training index, as in :class:`~skssm.SwitchingStateSpace`.
    settings_ : dict
        The settings that define the model, as `fit` saw them.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they are all strings.

    References
    ----------
    .. [1] J. D. Hamilton, "A new approach to the economic analysis of nonstationary
       time series and the business cycle", Econometrica 57, 1989.
    .. [2] A. J. Filardo, "Business-cycle phases and their transitional dynamics",
       Journal of Business & Economic Statistics 12, 1994.

    Examples
    --------
    >>> import numpy as np
    >>> from skssm import MarkovSwitchingRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(400, 1))
    >>> regimes = np.arange(400) // 50 % 2
    >>> noise = np.where(regimes, 0.4, 0.2) * rng.normal(size=400)
    >>> y = np.where(regimes, -1.0, 2.0) * X[:, 0] + noise
    >>> model = MarkovSwitchingRegressor(random_state=0).fit(X, y)
    >>> model.coef_.round(1).ravel()
    array([ 2., -1.])
    >>> bool((model.decode(X, y) == regimes).mean() > 0.98)
    True
    """

    _added_in: ClassVar = _migrations.REGRESSOR
    _model_settings = ("form", "transition_columns", "sequence_column")
    _parameter_attributes = (
        "intercept", "coef", "ar_coefs", "variances", "df", "transmat",
        "transition_coefs", "target_mean", "target_variance",
    )  # fmt: skip

    def __init__(
        self,
        n_components: int = 2,
        *,
        order: int = 0,
        form: str = "intercept",
        fit_intercept: bool = True,
        shared: tuple[str, ...] = (),
        shared_columns: Any = None,
        transition_columns: Any = None,
        distribution: str = "normal",
        outlier_ratio: float | None = 10.0,
        standard_errors: str = "hessian",
        sequence_column: str | int | None = None,
        initial_state: str = "stationary",
        n_init: int | str = "auto",
        max_iter: int = 500,
        tol: float = 1e-7,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.order = order
        self.form = form
        self.fit_intercept = fit_intercept
        self.shared = shared
        self.shared_columns = shared_columns
        self.transition_columns = transition_columns
        self.distribution = distribution
        self.outlier_ratio = outlier_ratio
        self.standard_errors = standard_errors
        self.sequence_column = sequence_column
        self.initial_state = initial_state
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(self, X: ArrayLike | None, y: ArrayLike) -> Self:
        """Estimate the parameters by maximum likelihood, with their standard errors.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or None
            The regressors, in time order. Without any, pass None or a DataFrame
            without columns. Values may be missing only where `fit` has no use for
            them: in a sequence's first `order` rows, under ``form="intercept"``.
        y : array-like of shape (n_samples,)
            The target, with NaN for missing values.

        Returns
        -------
        self
            The fitted estimator.
        """
        kind, problem_type = _FORMS[check_choice(self.form, "form", _FORMS)]
        check_choice(self.standard_errors, "standard_errors", coefficients.METHODS)
        order = check_integer(self.order, "order", 0)
        series = self._read(X, y, self._current_settings(), reset=True)
        series = check_inputs(series, order if kind == VAR else 0)[0]
        _, self.outlier_values_ = screen(series, self.outlier_ratio)
        series = self._without_outliers(series)
        check_choice(self.distribution, "distribution", ("normal", "student_t"))
        sizes = settings.read_sizes(self, kind, series.rows)
        series = self._with_gaps(series, sizes)
        n_init = settings.read_n_init(self) or default_n_starts(sizes)
        n_workers = Workers(self.n_jobs).n_local
        check_fits_in_memory(series.rows, sizes, True, n_workers, n_runs=n_init)
        constraints = self._constraints(series, sizes)
        max_iter = check_integer(self.max_iter, "max_iter", 1)
        tol, is_auto = check_real(self.tol, "tol", 0), isinstance(self.n_init, str)
        schedule = Schedule(True, 1.0, max_iter, tol, stops_early=is_auto)
        starts = spawn_generators(self.random_state, n_init)
        self._estimate(series, constraints, schedule, starts, (X, y), problem_type)
        if not sizes.student_t:
            _warn_of_outlier(Passes.over(series, self._fitted(), "conditional"))
        return self

    def _constraints(self, series: Series, sizes: Sizes) -> Constraints:
        options = {public: name for name, (public, _) in _NAMES.items()}
        shared = {options[name] for name in settings.read_shared(self.shared, options)}
        exog = series.columns.exog
        places = column_positions(series.frame, self.shared_columns, "shared_columns")
        if others := [place for place in places if place not in exog]:
            raise ValueError(
                f"shared_columns has {series.columns.names(others)}, which are not "
                "regressors but the sequence_column or transition_columns."
            )
        constraints = settings.plain_constraints(
            sizes, shared & sizes.shapes().keys(), self.fit_intercept, _VARIANCE_FLOOR
        )
        constraints = replace(constraints, shared_inputs=tuple(map(exog.index, places)))
        _check_target(series, constraints)
        return without_redundant_inputs(series, constraints, warns=True)

    def _store(
        self, fitted: FitResult, series: Series, constraints: Constraints
    ) -> list[str]:
        super()._store(fitted, series, constraints)
        errors = coefficients.estimate_errors(
            series,
            fitted.parameters,
            constraints,
            self.transition_means_,
            self.standard_errors,
            _FORMS[self.form][1],
        )
        public = {name: label for name, (label, _) in _NAMES.items()}
        entries = [
            entry._replace(quantity=public.get(entry.quantity, entry.quantity))
            for entry in errors.entries
        ]
        self.estimates_: dict[str, Any] = {
            "labels": [[entry.quantity, entry.regime, entry.term] for entry in entries],
            "values": errors.estimates,
            "scales": [entry.scale for entry in entries],
        }
        self.covariance_ = errors.covariance
        return coefficients.describe_missing(errors._replace(entries=entries))

    def _store_parameters(self, parameters: Parameters) -> None:
        arrays = to_attributes(parameters, self.transition_means_)
        self.intercept_, self.coef_, self.ar_coefs_, self.variances_ = (
            getattr(parameters, name)[index].copy()
            for name, (_, index) in _NAMES.items()
        )
        self.df_, self.transmat_ = float(parameters.df), arrays["transmat"]
        self.transition_coefs_ = arrays.get("transition_coefs")
        self.target_mean_ = float(parameters.initial_means[0, 0])
        self.target_variance_ = float(parameters.initial_covariances[0, 0, 0])

    def _read_parameters(self, arrays: dict[str, Any]) -> Parameters:
        given = {name: as_numbers(x, f"{name}_") for name, x in arrays.items()}
        intercepts = given.pop("intercept")[..., None]
        coefs, ones = given.pop("coef"), np.ones(intercepts.shape)
        given |= {
            "intercepts": intercepts,
            "ar_coefs": given["ar_coefs"][..., None, None],
            "state_covariances": given.pop("variances")[..., None, None],
            "initial_means": ones * given.pop("target_mean"),
            "initial_covariances": ones[..., None] * given.pop("target_variance"),
        }
        if coefs.size:
            given["exog_coefs"] = coefs[:, None]
        if given["df"] == np.inf:
            del given["df"]
        kind = _FORMS[self.settings_["form"]][0]
        return from_attributes(kind, given, self.transition_means_, "_")

    def _read(
        self, X: Any, y: Any, roles: dict[str, Any], reset: bool = False
    ) -> Series:
        """The series of y, or of missing values if y is `...`."""
        X, y, trials = stack_regression(X, y)
        frame = self._frame(X, y, reset)
        target = np.full(len(frame), np.nan)
        if y is not ...:
            target = read_target(X, y, len(frame), self, allow_nan=True)
        # Without labels of its own, X takes those of y, whose order is then checked.
        only_counts = frame.columns.empty and frame.index.dtype.kind == "i"
        is_labelled = isinstance(X, pd.DataFrame) and (
            frame.index.name or not only_counts
        )
        if isinstance(y, pd.Series | pd.DataFrame) and not is_labelled:
            frame = frame.set_axis(y.index)
        columns = read_columns(frame, roles)
        columns = columns._replace(exog=columns.channels, channels=[])
        name = getattr(y, "name", None)
        name = "y" if name is None else str(name)
        return read_series(frame, columns, (target, name), trials)

    def _without_outliers(self, series: Series) -> Series:
        values = self.outlier_values_
        return series.without(np.zeros(len(values), dtype=int), values)

    def _frame(self, X: Any, y: Any, reset: bool) -> pd.DataFrame:
        if X is None and y is ...:
            raise ValueError(
                "predict needs X for its number of rows. Without regressors, pass a "
                "DataFrame without columns, such as pandas.DataFrame(index=range(8))."
            )
        if not reset and isinstance(X, np.ndarray) and X.shape[1:] == (0,):
            X = pd.DataFrame(index=range(len(X)))
        if X is not None and not (isinstance(X, pd.DataFrame) and X.columns.empty):
            return checked_frame(self, X, reset)
        validate_data(self, np.empty((1, 0)), reset=reset, skip_check_array=True)
        if X is None or (len(X) == 0 and y is not ...):
            X = pd.DataFrame(index=range(np.size(y)))
        if not len(X):
            raise ValueError("X and y have no rows.")
        return X

    def _passes(self, X: Any, y: Any) -> Passes:
        sizes = self._parameters().sizes
        # Rows that serve only as lags need no regressors.
        is_new = sizes.kind == VAR and self.initial_state != "end_of_fit"
        series = self._without_outliers(self._read(X, y, self.settings_))
        series, lacking = check_inputs(series, sizes.order if is_new else 0)
        return Passes.over(series, self._fitted(), lacking=lacking)

    def _smoother(self) -> Smoother:
        return Smoother(lookahead=True)

    def predict(self, X: ArrayLike) -> NDArray:
        """The expected y, without seeing any of these rows' y.

        To predict each row from the earlier values of y too, use `one_step`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The regressors. They follow the training rows under
            ``initial_state="end_of_fit"``, and otherwise start stationary.

        Returns
        -------
        ndarray of shape (n_samples,)
            The means over the regimes and over the unseen lags.
        """
        check_is_fitted(self, "transmat_")
        return self._expected(self._read(X, ..., self.settings_))

    def _expected(self, series: Series) -> NDArray:
        series = check_inputs(series)[0]
        unseen = np.full(series.rows.values.shape, np.nan)
        series = replace(series, rows=replace(series.rows, values=unseen))
        start = "stationary" if self.initial_state == "conditional" else None
        return Passes.over(series, self._fitted(), start).filled(None)[:, 0]

    def score(
        self, X: ArrayLike | None, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """The R² of `predict`, over the rows that have a y.

        It cannot see what switching adds. To choose between models, use `bic` or
        :func:`~skssm.log_likelihood_scorer`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or None
            The regressors.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights of the rows.

        Returns
        -------
        float
            At most 1; higher is better.
        """
        check_is_fitted(self, "transmat_")
        series = self._read(X, y, self.settings_)
        target = series.scatter(series.rows.values[:, 0], np.nan)
        predicted = self._expected(series)
        check_aligned(X, sample_weight, "sample_weight")
        weights = check_sample_weight(stack_per_row(sample_weight), len(target))
        seen = ~np.isnan(target)
        return float(
            r2_score(target[seen], predicted[seen], sample_weight=weights[seen])
        )

    def _log_likelihoods(self, X: ArrayLike | None, y: ArrayLike) -> NDArray:
        return self._passes(X, y).log_likelihoods()

    def smooth(self, X: ArrayLike | None, y: ArrayLike) -> Posterior:
        """Infer each row's regime from its whole sequence.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or None
            The regressors.
        y : array-like of shape (n_samples,)
            The target, with NaN for missing values.

        Returns
        -------
        Posterior
            `proba`, `log_likelihood`, `log_likelihoods`, and as `states` y with its
            gaps filled.
        """
        return self._passes(X, y).posterior(self._smoother())

    def forecast(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        steps: int = 1,
        future: ArrayLike | None = None,
    ) -> Forecast:
        """The distribution of the values of y that follow these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or None
            The past regressors of one sequence.
        y : array-like of shape (n_samples,)
            The past of the target.
        steps : int, default=1
            How many rows to forecast.
        future : array-like of shape (steps, n_columns), default=None
            Those rows' regressors and transition columns, if the model has any: by
            name, or in the order in which `X` has them.

        Returns
        -------
        Forecast
            `mean`, `covariance`, `proba`, `interval`, `sample` and `to_frame`, with y
            as one channel.
        """
        return forecast(self._passes(X, y), steps, future)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A table of the free parameters, with standard errors and tests.

        A parameter at a bound, or one that the data leave open, has no standard error;
        `fit` warns of it.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals. Those of probabilities and variances are
            symmetric in their logits and logarithms.

        Returns
        -------
        DataFrame
            "estimate", "std_error", "z", "p_value", "lower" and "upper", indexed by
            quantity, regime ("all" if shared) and term. A row of `transmat_` leaves out
            its last entry.
        """
        check_is_fitted(self, "transmat_")
        stored = zip(self.estimates_["labels"], self.estimates_["scales"], strict=True)
        entries = [
            coefficients.Entry(quantity, regime, "", term, scale)
            for (quantity, regime, term), scale in stored
        ]
        errors = coefficients.Errors(
            entries, self.estimates_["values"], self.covariance_
        )
        table = coefficients.coefficient_table(errors, len(self.transmat_), level)
        return table.droplevel("channel")


def _warn_of_outlier(passes: Passes) -> None:
    series, terms = passes.series, passes.log_likelihoods()
    row = terms.argmin()
    if terms[row] < np.median(terms.compressed()) - _OUTLIER_NATS:
        warn(
            f"Row {series.frame.index[row]} lies far from what any regime predicts, "
            "and may dominate the fit. If its y or X is wrong, set that y to NaN. If "
            "it is real, use distribution='student_t'.",
            OutlierWarning,
        )


def _check_target(series: Series, constraints: Constraints) -> None:
    sizes = constraints.sizes
    n_scored = series.rows.scored(sizes.order).sum()
    n_coefs = sizes.n_exog + sizes.order + constraints.free["intercepts"].any()
    if n_scored <= max(n_coefs, sizes.n_regimes - 1, 1):
        raise ValueError(
            f"y has {n_scored} sample(s) that are neither NaN nor among the first "
            f"order={sizes.order} of a sequence. That is too few for "
            f"{sizes.n_regimes} regime(s) with {n_coefs} coefficient(s) each."
        )
    check_channels(series)
