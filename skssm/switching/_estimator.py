"""The switching state-space estimator."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skssm._utils.callbacks import CallbackSupportMixin, fit_progress, text_progress
from skssm._utils.frames import as_frame
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.persistence import FormatVersionMixin, fit_method
from skssm._utils.validation import (
    Seed,
    check_flag,
    check_integer,
    check_real,
    check_sample_weight,
    spawn_generators,
)
from skssm._utils.warn import warn
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.estimate import Estimate, estimate, most_steps
from skssm.switching._fit.state_dim import choose_state_dim
from skssm.switching._fit.vector import FreeParameters
from skssm.switching._input import settings as _settings
from skssm.switching._input.estimable import check_data
from skssm.switching._input.outliers import screen
from skssm.switching._input.parameters import check_parameters
from skssm.switching._input.series import Series, read_series
from skssm.switching._model.inference import (
    Output,
    Smoother,
    all_sums,
    row_outputs,
    split_rows,
    total,
)
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import PARAMETER_NAMES, Parameters, Sizes
from skssm.switching._model.simulation import Simulator
from skssm.switching._model.stationary import stationary_moments
from skssm.switching._model.transitions import (
    expected_durations,
    is_irreducible,
    start_distribution,
)
from skssm.switching._results import bootstrap as _bootstrap
from skssm.switching._results import forecast as _forecast
from skssm.switching._results.intervals import Bootstrap
from skssm.switching._results.records import (
    Posterior,
    RegimeMoments,
    SufficientStatistics,
)
from skssm.switching._results.tables import summary_table


class SwitchingStateSpace(
    FormatVersionMixin,
    CallbackSupportMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    DensityMixin,
    BaseEstimator,
):
    """A linear Gaussian model of a series whose parameters switch between regimes.

    Rows of `X` are consecutive time steps, columns are channels, and NaN is a missing
    value. The regime follows a Markov chain. The model is fitted by accelerated EM,
    with Kim's filter [1]_ as in [2]_. See the :doc:`guide </switching>`.

    Parameters
    ----------
    n_components : int, default=2
        The number of regimes. They come out from calm to turbulent, by the
        determinant of their one-step noise, with ties going by the channels' means,
        unless `fixed`, known regimes or a warm start give them their numbers.
    model : {"observations", "dynamics", "var"}, default="observations"
        What switches: which of several hidden autoregressions is seen; the dynamics
        of one hidden state; or an autoregression of the channels themselves.
    state_dim : int, default=None
        The dimension of a hidden state, at most the number of channels. None is 2, or
        1 for one channel. Unused by "var".
    order : int, default=1
        The number of lags. "var" with 0 is a Gaussian hidden Markov model.
    fit_intercept : bool, default=True
        Whether each regime has an offset for each channel.
    noise_type : {"full", "diag", "spherical"}, default="full"
        The form of `noise_covariance_`, or in "var" of `state_covariances_`.
        "spherical" presumes that all channels have one unit.
    shared : tuple of str, default=()
        Parameters that are equal across regimes, from "ar_coefs",
        "state_covariances", "intercepts", "loadings" and "transmat" (equal rows).
    fixed : dict, default=None
        Parameters that are not estimated, by their names without the underscore. Each
        value has the attribute's shape, or that of one regime, with NaN where free.
    max_spectral_radius : float, None or "auto", default="auto"
        A bound on the roots of each regime's dynamics. "auto" keeps a hidden state
        stationary and leaves "var" unbounded.
    reg_covar : float, default=1e-6
        The floor of noise variances, as a share of a channel's squared typical step.
    outlier_ratio : float or None, default=10.0
        A spike this many times as high as every other step of its channel counts as
        missing, and `fit` warns of it. A channel may have up to 10, and one in 25
        rows. None keeps all values.
    smoother : {"lookahead", "kim"}, default="lookahead"
        Kim's classic smoother, or a more accurate one that reuses the filter's
        weights and is damped where it would diverge. Both are exact in "var" without
        gaps.
    anneal : float, default=1.0
        The first inverse temperature, in (0, 1]. It reaches 1 after ten iterations.
    sequence_column : str or int, default=None
        The column of `X` that tells independent sequences apart, such as subjects.
        They may be interleaved, and each must be in time order.
    n_init : int, default=5
        The number of starts. All get a short trial, and the best two are finished.
    max_iter : int, default=500
        The most iterations from one start.
    tol : float or "auto", default="auto"
        The gain in log-likelihood per row, over three iterations, that ends a run.
        "auto" is 1e-6 for "var". For the other models it is 1e-5 from 200 rows up,
        and rises to 1e-3 at 20 rows.
    warm_start : bool, default=False
        Whether to continue from the current parameters, if there are any.
    n_jobs : int, default=None
        The number of workers for starts, sequences and bootstrap replicates.
    random_state : int, RandomState or Generator, default=None
        The seed of the starts.
    verbose : int, default=0
        If positive, `fit` and `bootstrap` show their progress on standard error.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
        The first regime's distribution: the stationary one, or uniform if some regime
        cannot be reached from another.
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of moving from the row's regime to the column's.
    ar_coefs_ : ndarray of shape (n_components, order, state_dim, state_dim)
        The coefficients of each lag. In "var", `state_dim` is the number of channels.
    state_covariances_ : ndarray of shape (n_components, state_dim, state_dim)
        The covariances of the state's innovations.
    loadings_ : ndarray of shape ([n_components,] n_channels, state_dim)
        The map from state to channels: one per regime in "observations", one in all
        in "dynamics". Absent in "var".
    noise_covariance_ : ndarray of shape (n_channels, n_channels)
        The covariance of the observation noise. Absent in "var".
    intercepts_ : ndarray of shape (n_components, n_channels)
        Each regime's offset of the channels.
    initial_means_ : ndarray of shape (n_components, state_dim)
        The mean of a sequence's first state: zero. In "var" it is the mean of the
        training data, used for gaps in the first `order` rows and by `sample`.
    initial_covariances_ : ndarray of shape (n_components, state_dim, state_dim)
        Likewise its covariance: the stationary one, or that of the training data.
    occupancy_ : ndarray of shape (n_components,)
        Each regime's expected share of the training rows.
    expected_durations_ : ndarray of shape (n_components,)
        The mean number of rows in a stay in each regime.
    outlier_channels_, outlier_values_ : ndarray of shape (n_outliers,)
        The spikes that `fit` found. All methods read exactly these values in these
        channels as missing, though `impute` leaves them in place.
    n_parameters_ : int
        The number of free, identified parameters, as `aic` and `bic` count them.
    log_likelihood_history_ : ndarray of shape (n_iter,)
        The winning start's mean log-likelihood per scored row, after each iteration.
        The best iterate is kept. With known regimes it includes their probability.
    n_iter_ : int
        The number of iterations from the winning start; 0 after `from_parameters`.
    converged_ : bool
        Whether that start met `tol`.
    channel_names_ : list of str
        The labels of the columns of `X`, without `sequence_column`.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they are all strings.

    References
    ----------
    .. [1] C.-J. Kim, "Dynamic linear models with Markov-switching", Journal of
       Econometrics 60, 1994.
    .. [2] D. Degras, C.-M. Ting and H. Ombao, "Markov-switching state-space models
       with applications to neuroimaging", Computational Statistics & Data Analysis
       174, 2022.

    Examples
    --------
    >>> from skssm import SwitchingStateSpace
    >>> from skssm.datasets import make_switching
    >>> X, regimes = make_switching(1000, random_state=0)
    >>> model = SwitchingStateSpace(random_state=0).fit(X)
    >>> bool((model.predict(X) == regimes).mean() > 0.95)
    True
    >>> model.forecast(X, steps=3).mean.shape
    (3, 6)
    """

    _added_in: ClassVar = {
        2: {
            "state_dim_": lambda old: old["state_covariances_"].shape[-1],
            "start_log_likelihoods_": np.empty(0),
            "start_agreements_": np.empty(0),
        }
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        model: str = "observations",
        state_dim: int | None = None,
        order: int = 1,
        fit_intercept: bool = True,
        noise_type: str = "full",
        shared: tuple[str, ...] = (),
        fixed: dict[str, ArrayLike] | None = None,
        max_spectral_radius: float | str | None = "auto",
        reg_covar: float = 1e-6,
        outlier_ratio: float | None = 10.0,
        smoother: str = "lookahead",
        anneal: float = 1.0,
        sequence_column: str | int | None = None,
        n_init: int = 5,
        max_iter: int = 500,
        tol: float | str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.model = model
        self.state_dim = state_dim
        self.order = order
        self.fit_intercept = fit_intercept
        self.noise_type = noise_type
        self.shared = shared
        self.fixed = fixed
        self.max_spectral_radius = max_spectral_radius
        self.reg_covar = reg_covar
        self.outlier_ratio = outlier_ratio
        self.smoother = smoother
        self.anneal = anneal
        self.sequence_column = sequence_column
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @classmethod
    def from_parameters(
        cls, model: str = "observations", **arrays_and_settings: Any
    ) -> Self:
        """Make a model that is ready to use, without fitting.

        Parameters
        ----------
        model : {"observations", "dynamics", "var"}, default="observations"
            Which model.
        **arrays_and_settings
            The arrays, named and shaped as the attributes but without the underscore,
            and any of the constructor's settings. `intercepts` defaults to zero, and
            `startprob`, `initial_means` and `initial_covariances` to the stationary
            ones. "var" without `ar_coefs` has no lags.

        Returns
        -------
        SwitchingStateSpace
            The model, with `n_components`, `order` and `state_dim` read from the
            shapes, and `occupancy_` from the stationary distribution.

        Examples
        --------
        >>> from skssm import SwitchingStateSpace
        >>> model = SwitchingStateSpace.from_parameters(
        ...     model="var",
        ...     transmat=[[0.9, 0.1], [0.2, 0.8]],
        ...     state_covariances=[[[1.0]], [[25.0]]],
        ... )
        >>> model.predict([[0.1], [-0.4], [0.3], [9.0], [-7.0]])
        array([0, 0, 0, 1, 1])
        """
        settings = dict(arrays_and_settings)
        given = {name: settings.pop(name, None) for name in PARAMETER_NAMES}
        arrays = {name: array for name, array in given.items() if array is not None}
        parameters = check_parameters(_settings.read_kind(model), arrays)
        sizes = parameters.sizes
        implied: dict[str, Any] = {
            "n_components": sizes.n_regimes,
            "order": sizes.order,
        }
        implied |= {"state_dim": sizes.state_dim} if sizes.kind.has_hidden_state else {}
        for name, value in implied.items():
            if settings.get(name) not in (None, value):
                raise ValueError(
                    f"{name}={settings[name]}, but the arrays have {value}."
                )
        self = cls(model=model, **(settings | implied))
        _settings.read_schedule(self)
        constraints = _settings.read_constraints(self, sizes)
        self._store(parameters, [f"x{k}" for k in range(sizes.n_channels)])
        self.n_features_in_ = sizes.n_channels + (self.sequence_column is not None)
        self.occupancy_ = start_distribution(parameters.transmat)
        self.n_parameters_ = FreeParameters(constraints).count(parameters)
        self.outlier_channels_, self.outlier_values_ = np.empty(0, int), np.empty(0)
        self.log_likelihood_history_ = np.empty(0)
        self.start_log_likelihoods_, self.start_agreements_ = np.empty(0), np.empty(0)
        self.n_iter_, self.converged_ = 0, False
        return self

    @fit_method
    def fit(
        self, X: ArrayLike, y: None = None, regimes: ArrayLike | None = None
    ) -> Self:
        """Estimate the parameters by maximum likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series, in time order, with NaN for missing values.
        y : None
            Ignored.
        regimes : array-like of shape (n_samples,), default=None
            Known regimes, from 0 to ``n_components - 1``, and -1 where unknown.

        Returns
        -------
        self
            The fitted estimator.
        """
        is_warm = check_flag(self.warm_start, "warm_start")
        is_warm &= hasattr(self, "transmat_")
        series = self._read(X, reset=not is_warm or self._is_given)
        sizes = _settings.read_sizes(self, series.rows)
        series = self._set_outliers_aside(series).with_regimes(regimes, sizes.n_regimes)
        schedule = _settings.read_schedule(self)
        n_init = check_integer(self.n_init, "n_init", 1)
        starts: list[np.random.Generator] | Parameters
        if is_warm:
            starts = self._warm_start(sizes)
            sizes = starts.sizes
        else:
            generators = spawn_generators(self.random_state, 2 * n_init)
            starts, spare = generators[:n_init], generators[n_init:]
            if _settings.leaves_state_dim_open(self):
                constraints = self._checked_constraints(series, sizes)
                dim = choose_state_dim(series.rows, constraints, schedule, spare)
                sizes = replace(sizes, state_dim=dim)
        constraints = self._checked_constraints(series, sizes)
        with fit_progress(self, most_steps(n_init, schedule), "iteration", X) as step:

            def report(best: Callable[[], Estimate]) -> bool:
                return step(lambda twin: twin._store_estimate(best(), series))

            fitted = estimate(
                series.rows, constraints, schedule, starts, self.n_jobs, report
            )
            self._store_estimate(fitted, series)
            for trouble in fitted.troubles:
                warn(trouble, ConvergenceWarning)
        return self

    def _set_outliers_aside(self, series: Series) -> Series:
        ratio = self.outlier_ratio
        if ratio is not None:
            ratio = check_real(ratio, "outlier_ratio", 1)
        channels, values = screen(series, ratio)
        self.outlier_channels_, self.outlier_values_ = channels, values
        return series.without(channels, values)

    def _checked_constraints(self, series: Series, sizes: Sizes) -> Constraints:
        n_workers = Workers(self.n_jobs).n_local
        check_fits_in_memory(series.rows, sizes, True, n_workers, n_runs=self.n_init)
        constraints = _settings.read_constraints(self, sizes)
        check_data(series, constraints)
        return constraints

    def _warm_start(self, sizes: Sizes) -> Parameters:
        if _settings.leaves_state_dim_open(self):
            sizes = replace(sizes, state_dim=self.state_dim_)
        is_same_model = hasattr(self, "loadings_") == sizes.kind.has_hidden_state
        if not is_same_model or (current := self._parameters()).sizes != sizes:
            raise ValueError(
                "warm_start=True needs the model, n_components, order, state_dim and "
                "channels of the current parameters. Turn it off to change them."
            )
        return current

    def _store(self, parameters: Parameters, channel_names: list[str]) -> None:
        for name in PARAMETER_NAMES:  # a refit with another model has fewer
            self.__dict__.pop(f"{name}_", None)
        for name, array in parameters.arrays().items():
            setattr(self, f"{name}_", np.array(array, order="C"))
        self.channel_names_ = channel_names
        self.state_dim_ = parameters.sizes.state_dim

    def _store_estimate(self, fitted: Estimate, series: Series) -> None:
        self._store(fitted.parameters, series.channel_names)
        self.occupancy_, self.n_parameters_ = fitted.occupancy, fitted.n_parameters
        self.log_likelihood_history_ = fitted.history
        self.n_iter_, self.converged_ = len(fitted.history), fitted.converged
        self.start_log_likelihoods_ = fitted.start_log_likelihoods
        self.start_agreements_ = fitted.start_agreements

    def _parameters(self) -> Parameters:
        """The stored arrays, checked anew: they may have been edited."""
        check_is_fitted(self, "transmat_")
        stored = vars(self)
        arrays = {n: stored[f"{n}_"] for n in PARAMETER_NAMES if f"{n}_" in stored}
        return check_parameters(_settings.read_kind(self.model), arrays, "_")

    @property
    def _is_given(self) -> bool:
        """Whether the parameters were given, so that there are no names to compare."""
        return not getattr(self, "n_iter_", 0)

    def _read(self, X: ArrayLike, reset: bool = False) -> Series:
        frame = as_frame(X)
        if reset or not self._is_given:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return read_series(frame, self.sequence_column)

    def _prepare(self, X: ArrayLike) -> tuple[Series, Parameters]:
        parameters = self._parameters()
        series = self._read(X)
        if len(series.channels) != parameters.sizes.n_channels:
            raise ValueError(
                f"X has {len(series.channels)} features that are channels, but the "
                f"parameters' shapes have {parameters.sizes.n_channels}."
            )
        return series.without(self.outlier_channels_, self.outlier_values_), parameters

    def _smoother(self, beta: float = 1.0) -> Smoother:
        return Smoother(_settings.uses_lookahead(self), beta)

    def _per_row(
        self,
        series: Series,
        parameters: Parameters,
        smoother: Smoother | None,
        output: Output,
    ) -> list[NDArray]:
        """Each row's log-likelihood and `output`, in the order of the table."""
        rows, sizes = series.rows, parameters.sizes
        with Workers(self.n_jobs, rows) as workers:
            keeps_states = smoother is not None or output != "proba"
            check_fits_in_memory(rows, sizes, keeps_states, workers.n_workers)
            tasks = [(b, parameters, smoother, output) for b in split_rows(rows, sizes)]
            columns = zip(*workers.map(row_outputs, tasks), strict=True)
            arrays = [np.concatenate(c) if len(c) > 1 else c[0] for c in columns]
        series.check_finite(arrays[0])
        return [series.scatter(arrays[0], blank=0), *map(series.scatter, arrays[1:])]

    def _posterior(self, X: ArrayLike, smoother: Smoother | None) -> Posterior:
        terms, proba, states, spreads = self._per_row(
            *self._prepare(X), smoother, "states"
        )
        return Posterior(proba, states, spreads, float(terms.sum()), terms)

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
        return self._posterior(X, None)

    def smooth(self, X: ArrayLike) -> Posterior:
        """Infer each row's regime and state from its whole sequence.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        Posterior
            `proba`, `states`, `covariances`, `log_likelihood` and `log_likelihoods`.
        """
        return self._posterior(X, self._smoother())

    def predict_proba(self, X: ArrayLike) -> NDArray:
        """The smoothed probabilities of the regimes, which use later rows too.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            In "var", a sequence's first `order` rows repeat the row after them.
        """
        return self._per_row(*self._prepare(X), self._smoother(), "proba")[1]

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

    def transform(self, X: ArrayLike) -> NDArray:
        """The filtered probabilities of the regimes, which never see later rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            In "var", a sequence's first `order` rows have `startprob_`.
        """
        return self._per_row(*self._prepare(X), None, "proba")[1]

    def _mean_score(
        self, X: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[float, int]:
        """The mean log-likelihood per scored row, and the number of non-empty rows."""
        series, parameters = self._prepare(X)
        scored = series.scatter(series.rows.scored(parameters.sizes.n_conditioned), 0)
        weights = check_sample_weight(sample_weight, len(scored)) * scored
        if not weights.any():
            raise ValueError(
                "X has no row to score: each is all NaN, has no weight, or is among "
                f"the first order={parameters.sizes.order} of its sequence in 'var'."
            )
        terms = self._per_row(series, parameters, None, "proba")[0]
        return float(np.average(terms, weights=weights)), series.rows.scored(0).sum()

    def score(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean log-likelihood per scored row; higher is better.

        Empty rows are not scored, nor in "var" the first `order` rows of a sequence.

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
        return self._mean_score(X, sample_weight)[0]

    def aic(self, X: ArrayLike) -> float:
        """Akaike's information criterion; lower is better.

        `score` is scaled up to all non-empty rows, so that orders compare fairly.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus twice `n_parameters_`.
        """
        mean, n_rows = self._mean_score(X, None)
        return float(2 * self.n_parameters_ - 2 * mean * n_rows)

    def bic(self, X: ArrayLike) -> float:
        """The Bayesian information criterion; lower is better.

        `score` is scaled up to all non-empty rows, so that orders compare fairly.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus `n_parameters_` times log(rows).
        """
        mean, n_rows = self._mean_score(X, None)
        return float(np.log(n_rows) * self.n_parameters_ - 2 * mean * n_rows)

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
        series, parameters = self._prepare(X)
        rows, sizes = series.rows, parameters.sizes
        smoother = self._smoother(check_real(beta, "beta", 0, 1, closed="right"))
        with Workers(self.n_jobs, rows) as workers:
            check_fits_in_memory(rows, sizes, True, workers.n_workers)
            tasks = [(b, parameters, None, smoother) for b in split_rows(rows, sizes)]
            sums = total(workers.map(all_sums, tasks))
        if not np.isfinite(sums.log_likelihood):
            self._per_row(series, parameters, None, "proba")  # raises, naming the row
        return SufficientStatistics(**sums.named(sizes.order))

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
        series, parameters = self._prepare(X)
        return series.filled_like(
            X, self._per_row(series, parameters, self._smoother(), "filled")[1]
        )

    def forecast(self, X: ArrayLike, steps: int = 1) -> _forecast.Forecast:
        """The distribution of the rows that follow `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The past of one sequence.
        steps : int, default=1
            How many rows to forecast.

        Returns
        -------
        Forecast
            `mean`, `covariance`, `proba` and `interval(level)`.
        """
        series, parameters = self._prepare(X)
        steps, sizes = check_integer(steps, "steps", 1), parameters.sizes
        if len(series.rows.bounds) > 2:
            raise ValueError(
                f"X holds {len(series.rows.bounds) - 1} sequences in its "
                "sequence_column, and a forecast continues one. Pass only its rows."
            )
        if len(series.rows) < sizes.n_conditioned:
            raise ValueError(f"X is too short: order={sizes.order} needs as many rows.")
        return _forecast.forecast(series.rows, parameters, steps)

    def sample(
        self, n_samples: int = 1, random_state: Seed = None
    ) -> tuple[NDArray, NDArray]:
        """Simulate one sequence.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState or Generator, default=None
            The seed. None takes the estimator's own.

        Returns
        -------
        X : ndarray of shape (n_samples, n_channels)
            The channels, without a `sequence_column`.
        regimes : ndarray of shape (n_samples,)
            Each row's regime.
        """
        parameters = self._parameters()
        n_samples = check_integer(n_samples, "n_samples", 1)
        size = 8.0 * n_samples * (4 * parameters.sizes.n_channels + 3)
        check_memory(size, f"A sample of {n_samples:,} rows", "Lower n_samples.")
        simulator = Simulator(parameters, *self._generators(random_state, 1))
        X, regimes = simulator.draw(np.ones((n_samples, 1)), np.empty((n_samples, 0)))
        if not np.isfinite(X).all():
            raise ValueError(
                "The sample overflows, as a regime is explosive. Lower n_samples."
            )
        return X, regimes

    def _generators(self, random_state: Seed, count: int) -> list[np.random.Generator]:
        return spawn_generators(
            self.random_state if random_state is None else random_state, count
        )

    @property
    def expected_durations_(self) -> NDArray:
        return expected_durations(self._parameters().transmat)

    @property
    def _n_features_out(self) -> int:
        return len(self.transmat_)

    def regime_moments(self, max_lag: int = 5) -> RegimeMoments:
        """Each regime's stationary moments of the channels: its connectivity.

        Parameters
        ----------
        max_lag : int, default=5
            The longest lag of the autocorrelations.

        Returns
        -------
        RegimeMoments
            `mean`, `covariance`, `correlation`, `partial_correlation` and
            `autocorrelation`; NaN, with a warning, for a regime that is not stationary.
        """
        moments = stationary_moments(
            self._parameters(), check_integer(max_lag, "max_lag", 0)
        )
        unstable = np.flatnonzero(np.isnan(moments["mean"][:, 0])).tolist()
        if unstable:
            warnings.warn(
                f"Regimes {unstable} are not stationary, so their moments are NaN. "
                "Difference the series, or fit with max_spectral_radius=0.999.",
                stacklevel=2,
            )
        return RegimeMoments(**moments, channel_names=list(self.channel_names_))

    def summary(self) -> pd.DataFrame:
        """A table that describes each regime.

        Returns
        -------
        DataFrame
            A column for each regime. The rows are its occupancy, expected duration,
            stay probability and spectral radius, then each channel's stationary mean,
            standard deviation and autocorrelation at lag 1 (NaN from a radius of 1).
        """
        return summary_table(self._parameters(), self.occupancy_, self.channel_names_)

    def bootstrap(
        self,
        X: ArrayLike,
        n_resamples: int = 200,
        *,
        regimes: ArrayLike | None = None,
        max_lag: int = 5,
        random_state: Seed = None,
    ) -> Bootstrap:
        """Measure the uncertainty of the fit by a parametric bootstrap.

        Each replicate is simulated from the model, and fitted from its parameters
        under the same constraints. If some regime cannot be reached from another,
        each sequence starts as it did in `X`. It uses `n_jobs` and `verbose`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training data, whose sequences and gaps the replicates copy.
        n_resamples : int, default=200
            The number of replicates.
        regimes : array-like of shape (n_samples,), default=None
            The known regimes that `fit` was given. Replicates know the same rows.
        max_lag : int, default=5
            The longest lag of the autocorrelations.
        random_state : int, RandomState or Generator, default=None
            The seed. None takes the estimator's own.

        Returns
        -------
        Bootstrap
            `estimates`, `replicates`, `interval(quantity)`, `summary(quantity)` and
            `relative_to(regime)`.

        Examples
        --------
        >>> from skssm import SwitchingStateSpace
        >>> from skssm.datasets import make_switching
        >>> X, _ = make_switching(600, 3, model="var", random_state=0)
        >>> model = SwitchingStateSpace(model="var", random_state=0).fit(X)
        >>> lower, upper = model.bootstrap(X, 50).interval("correlation", level=0.9)
        >>> lower.shape
        (2, 3, 3)
        """
        series, parameters = self._prepare(X)
        sizes = parameters.sizes
        series = series.with_regimes(regimes, sizes.n_regimes)
        n_resamples = check_integer(n_resamples, "n_resamples", 2)
        constraints = _settings.read_constraints(self, sizes)
        check_data(series, constraints)
        design = _bootstrap.Design(
            parameters,
            self._first_regimes(series, parameters),
            constraints,
            _settings.read_schedule(self)._replace(anneal=1.0),
            check_integer(max_lag, "max_lag", 0),
        )
        estimates = _bootstrap.identified_quantities(parameters, design.max_lag)
        size = 2.0 * n_resamples * sum(array.nbytes for array in estimates.values())
        check_memory(
            size, f"A bootstrap of {n_resamples:,} replicates", "Lower n_resamples."
        )
        with (
            Workers(self.n_jobs, series.rows, design, prefer="processes") as workers,
            text_progress("bootstrap", n_resamples, self.verbose) as step,
        ):
            check_fits_in_memory(series.rows, sizes, True, workers.n_workers)
            generators = self._generators(random_state, n_resamples)
            replicates, trouble = _bootstrap.resample(workers, generators, step)
        if trouble:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=2)
        return Bootstrap(estimates, replicates, series.channel_names)

    def _first_regimes(self, series: Series, parameters: Parameters) -> NDArray:
        """The probabilities from which each sequence of a replicate starts."""
        firsts = series.rows.bounds[:-1]
        if is_irreducible(parameters.transmat):
            return np.tile(parameters.startprob, (len(firsts), 1))
        # From a uniform start, half of the replicates would lack their change point.
        proba = self._per_row(series, parameters, self._smoother(), "proba")[1]
        return series.gather(proba)[firsts]
