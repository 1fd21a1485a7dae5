"""The switching state-space estimator."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from skssm._utils.frames import check_aligned, checked_frame
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.persistence import fit_method
from skssm._utils.validation import (
    Seed,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    spawn_generators,
)
from skssm._utils.warn import warn
from skssm.switching import _migrations
from skssm.switching._base import BaseSwitching
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.estimate import FitResult
from skssm.switching._fit.free_parameters import FreeParameters
from skssm.switching._fit.search import default_n_starts
from skssm.switching._fit.starts.state_dim import choose_state_dim
from skssm.switching._input import settings
from skssm.switching._input.attributes import (
    ATTRIBUTES,
    from_attributes,
    implied_centre,
    to_attributes,
)
from skssm.switching._input.columns import imagined_columns, read_future
from skssm.switching._input.estimable import check_data, without_redundant_inputs
from skssm.switching._input.outliers import refuse_sparse_counts, screen
from skssm.switching._input.reader import Reader, read_channels
from skssm.switching._input.series import Series, check_counts
from skssm.switching._input.time_grid import ANY_GRID
from skssm.switching._input.trials import refuse_lengths, stack_trials
from skssm.switching._model import responses
from skssm.switching._model.inference import Smoother
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.simulation import Simulator
from skssm.switching._model.transitions import matrices, start_distribution
from skssm.switching._results import coefficients
from skssm.switching._results.bootstrap import bootstrap, identified_quantities
from skssm.switching._results.forecast import Forecast, forecast
from skssm.switching._results.intervals import Bootstrap
from skssm.switching._results.passes import Passes
from skssm.switching._results.records import (
    ImpulseResponses,
    Posterior,
    RegimeMoments,
    RegimeSpectra,
    SufficientStatistics,
)
from skssm.switching._results.stream import Stream
from skssm.switching._results.tables import summary_table, warn_of_gaps


class SwitchingStateSpace(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseSwitching
):
    """A linear model of a series whose parameters switch between regimes.

    Rows of `X` are time steps, columns are channels, and NaN is a missing value, as is
    a date that the index skips. `X` may also be a list with an array or table for each
    sequence; results are then for the stacked rows.

    The regime follows a Markov chain. Kim's filter [1]_ gives the likelihood,
    as in [2]_, and a few steps of EM followed by L-BFGS maximize it. See the
    :doc:`guide </switching>`. To explain a target y, use
    :class:`~skssm.MarkovSwitchingRegressor`: this class ignores y.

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
        The dimension of a hidden state. None counts the directions that the past
        predicts or whose variance switches, up to 8, or fewer if there are few rows for
        the regimes. Unused by "var".
    order : int, default=1
        The number of lags. "var" with 0 is a Gaussian hidden Markov model.
    fit_intercept : bool, default=True
        Whether each regime has an offset for each channel.
    noise_type : {"full", "diag", "spherical"}, default="full"
        The form of `noise_covariance_`, or in "var" of `state_covariances_`.
        "spherical" presumes that all channels have one unit.
    distribution : {"normal", "student_t", "poisson"}, default="normal"
        The law of the innovations. Student's t, for "var" only, has one estimated
        `df_`; `state_covariances_` then holds its scale matrices. "poisson" is for
        counts, in "var" with ``order=0``. Its regimes come out by rising total rate.
    duration : float, default=None
        A typical stay in a regime, in rows. Regimes are then sought on that time scale,
        by `fit` and by all that labels rows, and `transmat_` is set to give such stays.
        Likelihoods, forecasts and samples are those of the plain model with these
        parameters. See :doc:`/recordings`.
    exog_columns : list of str or int, default=None
        Columns of `X` that are inputs z, not channels. Each regime adds
        ``exog_coefs_[regime] @ z`` to the channels. They must have no missing values.
    transition_columns : list of str or int, default=None
        Columns of `X` that drive the move into their row, by a multinomial logit. Lag
        them yourself. They are not channels, but may be inputs too.
    shared : tuple of str, default=()
        Parameters that are equal across regimes, from "ar_coefs",
        "state_covariances", "intercepts", "exog_coefs", "loadings" and "transmat"
        (equal rows).
    fixed : dict, default=None
        Parameters that are not estimated, by their names without the underscore. Each
        value has the attribute's shape, or that of one regime, with NaN where free.
        `noise_covariance` may be zero in up to `state_dim` directions.
    max_spectral_radius : float, None or "auto", default="auto"
        A bound on the roots of each regime's dynamics. "auto" keeps a hidden state
        stationary and leaves "var" unbounded.
    reg_covar : float, default=1e-6
        The floor of noise variances, as a share of a channel's squared typical step.
        A channel on a coarse grid has a higher floor, its rounding variance. So has one
        that wanders far under a hidden state, up to 1e-3.
    shrinkage : float or "auto", default="auto"
        In "var", the number of imagined rows that pull each regime toward channels
        that follow only their own lags, with uncorrelated noise. "auto" is 0 if each
        regime has ten rows or more for each coefficient in an equation. With fewer, it
        rises to the number of rows that would just determine a regime.
    outlier_ratio : float or None, default=10.0
        A spike this many times as high as every other step of its channel counts as
        missing, and `fit` warns of it. A channel may have up to 10, and one in 25
        rows. None keeps all values, and also accepts columns that look like a clock or
        hold a code such as -999, and sparse counts under a Gaussian law.
    smoother : {"lookahead", "kim"}, default="lookahead"
        Kim's classic smoother, or a more accurate one that reuses the filter's
        weights and is damped where it would diverge. Both are exact in "var" without
        gaps.
    collapse : {"auto", "joint", "factored"}, default="auto"
        The filter of "observations". "joint" is Kim's, with one Gaussian over all
        regimes' processes. "factored" drops the covariances between processes, which
        is about as accurate and far faster with many regimes. "auto" takes it for more
        than 3 regimes if ``n_components * order * state_dim`` exceeds 12, unless
        ``smoother="kim"``.
    anneal : float, default=1.0
        The first inverse temperature, in (0, 1]. It reaches 1 after ten iterations.
    sequence_column : str or int, default=None
        The column of `X` that tells independent sequences apart, such as subjects.
        They may be interleaved, and each must be in time order.
    initial_state : {"stationary", "conditional", "end_of_fit"}, default="stationary"
        Where a sequence starts in every method that takes data, but not in `fit`.
        "stationary" scores every row, so that orders compare fairly. "conditional" is
        the same, except that "var" conditions on its first `order` rows, as `fit`
        does. "end_of_fit" continues the training sequence of the same label: use it
        with ``TimeSeriesSplit``, or to predict later rows one at a time.
    n_init : int or "auto", default="auto"
        The number of first guesses of the regimes. All get a short trial, and the best
        are finished. From three on, the winner's regimes are then merged and split for
        as long as that gains. "auto" takes up to 32, or 9 with a hidden state: fewer
        where they are costly, and in "var" no more once they agree.
    max_iter : int, default=500
        The most iterations from one start.
    tol : float or "auto", default="auto"
        The gain in log-likelihood per row, over ten iterations, that ends a run.
        "auto" is 1e-6 for "var" or one regime, and otherwise 1e-5. It is larger for a
        model with hundreds of parameters.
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
        The probability of moving from the row's regime to the column's. With
        `transition_columns`, that at their training means.
    transition_coefs_ : ndarray of shape (n_components, n_components - 1, 1 + n_columns)
        With `transition_columns` z, the log odds of moving from regime i to j, against
        the last regime, are ``transition_coefs_[i, j] @ (1, z)``. If `fixed` forbids
        that last move, the last allowed one takes its place.
    transition_means_ : ndarray of shape (n_columns,)
        The training means of those columns.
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
    exog_coefs_ : ndarray of shape (n_components, n_channels, n_inputs)
        The coefficients of `exog_columns`, if there are any.
    exog_means_ : ndarray of shape (n_inputs,)
        Their training means, at which the regimes' means are reported.
    rates_ : ndarray of shape (n_components, n_channels)
        The mean counts under "poisson", at least `reg_covar`. They take the place of
        all other parameters of the channels.
    df_ : float
        The degrees of freedom of Student's t, from 1 to 200. Absent for normal noise.
    state_dim_ : int
        The dimension of the state.
    collapse_ : {"joint", "factored"}
        The filter that the model was fitted with, and that all its methods use.
    initial_means_ : ndarray of shape (n_components, state_dim)
        The mean of a sequence's first state: zero. In "var" it is the mean of the
        training data, used for gaps in the first `order` rows and by `sample`.
    initial_covariances_ : ndarray of shape (n_components, state_dim, state_dim)
        Likewise its covariance: the stationary one, or that of the training data.
    initial_lag_covariances_ : ndarray of shape (n_components, order - 1, dim, dim)
        A hidden first state's covariance with each state before it: the stationary
        one, or zero if other `initial_covariances` are given or the training data
        begin with a transient. Only if ``order > 1``.
    occupancy_ : ndarray of shape (n_components,)
        Each regime's expected share of the training rows.
    expected_durations_ : ndarray of shape (n_components,)
        The mean number of rows in a stay in each regime.
    outlier_channels_, outlier_values_ : ndarray of shape (n_outliers,)
        The spikes that `fit` found. All methods read exactly these values in these
        channels as missing, though `impute` leaves them in place.
    shrinkage_ : float
        The number of imagined rows that each regime got. They do not count in
        `log_likelihood_`.
    n_parameters_ : int
        The number of free, identified parameters, as `aic` and `bic` count them.
    log_likelihood_ : float
        The total that `fit` reached. In "var" it conditions on each sequence's first
        `order` rows, and with known regimes it includes their probability.
    log_likelihood_history_ : ndarray of shape (n_iter,)
        The winning start's mean per scored row, after each iteration. With `duration`,
        this and the starts' totals are of the tempered likelihood that `fit` maximizes.
    start_log_likelihoods_, start_agreements_ : ndarray of shape (n_kept,)
        The total of each start that went on after the first steps, the winner's first,
        and the share of the rows that it labels as the winner does. In a long "var",
        starts that agree on a sample of the rows go on as one.
    n_iter_ : int
        The number of iterations from the winning start; 0 after `from_parameters`.
    converged_ : bool
        Whether that start ended where the gradient is near zero, or at a bound.
    starts_stationary_ : bool
        Whether the training sequences' first rows agree with the stationary law. If
        not, "var" draws the lags before a sequence from `initial_means_` and
        `initial_covariances_`, as it does when there is no such law.
    end_of_fit_ : dict or None
        The filter's state at the end of each training sequence.
    time_grid_ : tuple, "auto" or None
        The unit and size of the training index's step, such as ``("month", 3.0)``. If
        that had no times, it is "auto", and each series shows its own. If its times
        lay on no grid, it is None, and rows always count as consecutive.
    regime_names_ : ndarray of shape (n_components,), or None
        The words of the regimes, if `fit` was given known regimes as words.
    settings_ : dict
        The settings that define the model, as `fit` saw them.
    channel_names_ : list of str
        The labels of the columns of `X` that have no other role.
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

    _added_in: ClassVar = _migrations.STATE_SPACE
    _model_settings = (
        "model", "fit_intercept", "noise_type", "distribution", "shared", "fixed",
        "max_spectral_radius", "reg_covar", "exog_columns", "transition_columns",
        "sequence_column", "duration",
    )  # fmt: skip
    _parameter_attributes = ATTRIBUTES

    def __init__(
        self,
        n_components: int = 2,
        *,
        model: str = "observations",
        state_dim: int | None = None,
        order: int = 1,
        fit_intercept: bool = True,
        noise_type: str = "full",
        distribution: str = "normal",
        duration: float | None = None,
        exog_columns: Any = None,
        transition_columns: Any = None,
        shared: tuple[str, ...] = (),
        fixed: dict[str, ArrayLike] | None = None,
        max_spectral_radius: float | str | None = "auto",
        reg_covar: float = 1e-6,
        shrinkage: float | str = "auto",
        outlier_ratio: float | None = 10.0,
        smoother: str = "lookahead",
        collapse: str = "auto",
        anneal: float = 1.0,
        sequence_column: str | int | None = None,
        initial_state: str = "stationary",
        n_init: int | str = "auto",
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
        self.distribution = distribution
        self.duration = duration
        self.exog_columns = exog_columns
        self.transition_columns = transition_columns
        self.shared = shared
        self.fixed = fixed
        self.max_spectral_radius = max_spectral_radius
        self.reg_covar = reg_covar
        self.shrinkage = shrinkage
        self.outlier_ratio = outlier_ratio
        self.smoother = smoother
        self.collapse = collapse
        self.anneal = anneal
        self.sequence_column = sequence_column
        self.initial_state = initial_state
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
            ones. "var" without `ar_coefs` has no lags. `exog_coefs` and
            `transition_coefs` go with their columns' settings; the second makes
            `transmat` optional, and unless it is the logit's at some values of the
            columns, only its zeros then count. To rebuild a fitted "var", also pass
            its `starts_stationary`. A model of counts has `rates`.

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
        options = dict(arrays_and_settings)
        given = {name: options.pop(name, None) for name in ATTRIBUTES}
        arrays = {name: array for name, array in given.items() if array is not None}
        centre = implied_centre(arrays)
        is_stationary = options.pop("starts_stationary", True)
        is_poisson = "rates" in arrays or options.get("distribution") == "poisson"
        law = "poisson" if is_poisson else "normal"
        kind = settings.read_kind(model, law, options.get("duration"))
        parameters = from_attributes(kind, arrays, centre)
        sizes = parameters.sizes
        implied: dict[str, Any] = {
            "n_components": sizes.n_regimes,
            "order": sizes.order,
            "distribution": "student_t" if sizes.student_t else law,
        }
        implied |= {"state_dim": sizes.state_dim} if sizes.kind.has_hidden_state else {}
        for name, value in implied.items():
            if options.get(name) not in (None, value):
                raise ValueError(
                    f"{name}={options[name]!r}, but the arrays have {value!r}."
                )
        self = cls(model=model, **(options | implied))
        settings.read_schedule(self)
        self._initial_state()
        parameters = replace(parameters, kind=settings.choose_filter(self, sizes))
        constraints = settings.read_constraints(self, sizes)
        self.settings_ = self._current_settings()
        self.transition_means_ = centre
        self.exog_means_ = np.zeros(sizes.n_exog)
        self._store_parameters(parameters)
        self.channel_names_ = [f"x{k}" for k in range(sizes.n_channels)]
        self.n_features_in_ = len(imagined_columns(self.settings_, sizes).labels)
        self.occupancy_ = start_distribution(parameters.transmat)
        self.n_parameters_ = FreeParameters(constraints).count(parameters)
        self.outlier_channels_, self.outlier_values_ = np.empty(0, int), np.empty(0)
        self.log_likelihood_, self.log_likelihood_history_ = np.nan, np.empty(0)
        self.start_log_likelihoods_, self.start_agreements_ = np.empty(0), np.empty(0)
        self.starts_stationary_ = check_flag(is_stationary, "starts_stationary")
        self.end_of_fit_ = None
        self.time_grid_, self.regime_names_ = ANY_GRID, None
        self.n_iter_, self.converged_, self.shrinkage_ = 0, False, 0.0
        return self

    @fit_method
    def fit(
        self, X: ArrayLike, y: None = None, regimes: ArrayLike | None = None
    ) -> Self:
        """Estimate the parameters by maximum likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series, in time order, with NaN for missing values; or a list of them.
        y : None
            Ignored, but refused if its length is wrong.
        regimes : array-like of shape (n_samples,), default=None
            Known regimes, from 0 to ``n_components - 1``, and -1 where unknown. Or
            words, and None where unknown; `regime_names_` then has their order.

        Returns
        -------
        self
            The fitted estimator.
        """
        is_warm = check_flag(self.warm_start, "warm_start")
        is_warm &= hasattr(self, "transmat_")
        reset = not is_warm or self._is_given
        X, trials = stack_trials(X)
        frame = checked_frame(self, X, reset)
        refuse_lengths(y, len(frame), trials)
        series = read_channels(frame, self._current_settings(), trials)
        kind = settings.read_kind(self.model, self.distribution, self.duration)
        sizes = settings.read_sizes(self, kind, series.rows)
        if kind.has_counts:
            check_counts(series)
        elif self.outlier_ratio is not None:
            refuse_sparse_counts(series, sizes)
        check_aligned(X, regimes, "regimes")
        spikes = screen(series, self.outlier_ratio)
        self.outlier_channels_, self.outlier_values_ = spikes
        series = self._with_gaps(series.without(*spikes), sizes)
        names = self.regime_names_ if is_warm else None
        series = series.with_regimes(regimes, sizes.n_regimes, names)
        schedule, n_init = settings.read_schedule(self), settings.read_n_init(self)
        starts: list[np.random.Generator] | Parameters
        if is_warm:
            starts = self._warm_start(sizes, series)
            constraints = self._checked_constraints(series, starts.sizes, 1)
        else:
            if settings.leaves_state_dim_open(self):
                sizes = replace(sizes, kind=settings.choose_filter(self, sizes))
                constraints = self._checked_constraints(series, sizes, 1)
                dim = choose_state_dim(series.rows, constraints)
                sizes = replace(sizes, state_dim=dim)
            sizes = replace(sizes, kind=settings.choose_filter(self, sizes))
            n_init = n_init or default_n_starts(series.rows, sizes)
            constraints = self._checked_constraints(series, sizes, n_init)
            starts = spawn_generators(self.random_state, n_init)
        self._estimate(series, constraints, schedule, starts, (X,))
        return self

    def fit_transform(
        self, X: ArrayLike, y: None = None, regimes: ArrayLike | None = None
    ) -> NDArray:
        """Fit, and return the filtered probabilities of the regimes in the same rows.

        Under ``initial_state="end_of_fit"``, these rows start stationary.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The series.
        y : None
            Ignored.
        regimes : array-like of shape (n_samples,), default=None
            Known regimes, for `fit` alone.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            As from `transform`.
        """
        self.fit(X, y, regimes)
        start = "stationary" if self.initial_state == "end_of_fit" else None
        series = Reader(self, self._parameters().sizes).read(X)
        return Passes.over(series, self._fitted(), start).proba(None)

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
        model = deepcopy(self)
        stream = Stream(model._fitted(), Reader(model, model._parameters().sizes))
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
        return self._passes(X, y).mean_score(sample_weight)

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
            `mean`, `covariance`, `proba`, `interval`, `sample` and `to_frame`.
        """
        return forecast(self._passes(X), steps, future)

    def sample(
        self,
        n_samples: int = 1,
        random_state: Seed = None,
        future: ArrayLike | None = None,
    ) -> tuple[NDArray, NDArray]:
        """Simulate one sequence.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState or Generator, default=None
            The seed. None takes the estimator's own.
        future : array-like of shape (n_samples, n_columns), default=None
            The rows' inputs and transition columns, as in `forecast`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_channels)
            The channels alone.
        regimes : ndarray of shape (n_samples,)
            Each row's regime.
        """
        parameters = self._parameters()
        n_samples = check_integer(n_samples, "n_samples", 1)
        size = 8.0 * n_samples * (4 * parameters.sizes.n_channels + 3)
        check_memory(size, f"A sample of {n_samples:,} rows", "Lower n_samples.")
        columns = Reader(self, parameters.sizes).columns()
        rows = read_future(future, n_samples, 0, columns, self.transition_means_)
        seed = self.random_state if random_state is None else random_state
        simulator = Simulator(parameters, *spawn_generators(seed, 1))
        X, regimes = simulator.draw(rows.inputs, rows.covariates)
        if not np.isfinite(X).all():
            raise ValueError(
                "The sample overflows, as a regime is explosive. Lower n_samples."
            )
        return X, regimes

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
        max_lag = check_integer(max_lag, "max_lag", 0)
        moments = responses.regime_moments(
            self._parameters(), max_lag, self.exog_means_
        )
        warn_of_gaps(
            moments["mean"], moments["partial_correlation"], self.channel_names_
        )
        return RegimeMoments(**moments, channel_names=list(self.channel_names_))

    def impulse_responses(self, steps: int = 10) -> ImpulseResponses:
        """Each regime's response of the channels to a surprise in one of them.

        Parameters
        ----------
        steps : int, default=10
            The last step; the first is 0.

        Returns
        -------
        ImpulseResponses
            `responses` to unit surprises, `orthogonalized` ones, and `to_frame()`.
        """
        steps = check_integer(steps, "steps", 0)
        arrays = responses.impulse_responses(self._parameters(), steps)
        return ImpulseResponses(**arrays, channel_names=list(self.channel_names_))

    def regime_spectra(
        self, frequencies: ArrayLike | None = None, sampling_rate: float = 1.0
    ) -> RegimeSpectra:
        """Each regime's power spectra of the channels, and their coherences.

        Parameters
        ----------
        frequencies : array-like of shape (n_frequencies,), default=None
            From 0 to half the sampling rate. None takes 129 even steps.
        sampling_rate : float, default=1.0
            The number of rows per unit of time, such as per second for hertz.

        Returns
        -------
        RegimeSpectra
            `frequencies`, `power`, `coherence` and `to_frame()`; NaN, with a warning,
            for a regime that is not stationary.
        """
        grid, rate = responses.read_frequencies(frequencies, sampling_rate)
        arrays = responses.spectra(self._parameters(), grid, rate)
        warn_of_gaps(arrays["power"][:, 0])
        return RegimeSpectra(grid, **arrays, channel_names=list(self.channel_names_))

    def coefficients(
        self,
        X: ArrayLike,
        standard_errors: str = "hessian",
        level: float = 0.95,
        *,
        regimes: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """A table of the free parameters of "var", with standard errors and tests.

        A parameter at a bound, or one that the data leave open, gets NaN and a warning.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training data.
        standard_errors : {"hessian", "robust"}, default="hessian"
            From the Hessian of the likelihood that `fit` maximizes, or from the
            sandwich, which does not rely on the law of the noise.
        level : float, default=0.95
            The coverage of the intervals. Those of probabilities and variances are
            symmetric in their logits and logarithms.
        regimes : array-like of shape (n_samples,), default=None
            The known regimes that `fit` was given.

        Returns
        -------
        DataFrame
            "estimate", "std_error", "z", "p_value", "lower" and "upper", indexed by
            quantity, regime ("all" if shared), channel and term.
        """
        method = check_choice(standard_errors, "standard_errors", coefficients.METHODS)
        if self._parameters().kind.has_hidden_state:
            raise ValueError(
                "coefficients needs model='var': the parameters of a hidden state "
                "depend on its arbitrary basis. Use bootstrap for what does not."
            )
        passes, constraints = self._as_fitted(X, regimes)
        errors = coefficients.estimate_errors(
            passes.series, passes.parameters, constraints, passes.model.centre, method
        )
        for message in coefficients.describe_missing(errors):
            warn(message, ConvergenceWarning)
        return coefficients.coefficient_table(errors, len(self.transmat_), level)

    def summary(self) -> pd.DataFrame:
        """A table that describes each regime.

        Returns
        -------
        DataFrame
            A column for each regime. The rows are its occupancy, expected duration,
            stay probability and spectral radius, then each channel's stationary mean,
            standard deviation and autocorrelation at lag 1 (NaN from a radius of 1).
            Last come the leading starts' log-likelihood and their agreement with the
            winner, start 0. Close likelihoods that agree little mean arbitrary regimes.
        """
        parameters = self._parameters()
        starts = {
            "start log-likelihood": self.start_log_likelihoods_,
            "start agreement": self.start_agreements_,
        }
        return summary_table(
            parameters, self.exog_means_, self.occupancy_, self.channel_names_, starts
        )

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
            The training data, whose sequences, gaps and inputs the replicates copy.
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
            `estimates`, `replicates`, `interval(quantity)`, `summary(quantity)`,
            `relative_to(regime)`, `impulse_responses(steps)` and `regime_spectra()`.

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
        passes, constraints = self._as_fitted(X, regimes)
        schedule = settings.read_schedule(self._fit_settings())._replace(anneal=1.0)
        max_lag = check_integer(max_lag, "max_lag", 0)
        means = {"centre": self.transition_means_, "exog_means": self.exog_means_}
        describe = partial(identified_quantities, max_lag=max_lag, **means)
        n_resamples = check_integer(n_resamples, "n_resamples", 2)
        seed = self.random_state if random_state is None else random_state
        return bootstrap(
            passes, constraints, schedule, describe, seed, n_resamples, self.verbose
        )

    def _checked_constraints(
        self, series: Series, sizes: Sizes, n_runs: int
    ) -> Constraints:
        n_workers = Workers(self.n_jobs).n_local
        check_fits_in_memory(series.rows, sizes, True, n_workers, n_runs)
        constraints = settings.read_constraints(self, sizes)
        check_data(series, constraints)
        return without_redundant_inputs(series, constraints, warns=True)

    def _warm_start(self, sizes: Sizes, series: Series) -> Parameters:
        if settings.leaves_state_dim_open(self):
            sizes = replace(sizes, state_dim=self.state_dim_)
        current = self._parameters()
        kind = replace(current.kind, is_factored=False, duration=sizes.kind.duration)
        if replace(current.sizes, kind=kind) != sizes:
            raise ValueError(
                "warm_start=True needs the model, n_components, order, state_dim, "
                "distribution and columns of the current parameters. Turn it off to "
                "change them."
            )
        shift = series.rows.covariates.mean(axis=0) - self.transition_means_
        kind = settings.choose_filter(self, sizes)
        return replace(current, kind=kind, transmat=matrices(current, shift[None])[0])

    def _store(
        self, fitted: FitResult, series: Series, constraints: Constraints
    ) -> list[str]:
        self.channel_names_, self.shrinkage_ = series.channel_names, fitted.shrinkage
        self.regime_names_ = series.regime_names
        self.exog_means_ = series.rows.inputs[series.given, :-1].mean(axis=0)
        return super()._store(fitted, series, constraints)

    def _store_parameters(self, parameters: Parameters) -> None:
        for name in ATTRIBUTES:  # a refit with another model has fewer
            self.__dict__.pop(f"{name}_", None)
        for name, value in to_attributes(parameters, self.transition_means_).items():
            setattr(self, f"{name}_", value)
        self.state_dim_ = parameters.sizes.state_dim
        self.collapse_ = "factored" if parameters.kind.is_factored else "joint"

    def _read_parameters(self, arrays: dict[str, Any]) -> Parameters:
        names = "model", "distribution", "duration"
        kind = settings.read_kind(*(self.settings_[name] for name in names))
        kind = replace(kind, is_factored=self.collapse_ == "factored")
        return from_attributes(kind, arrays, self.transition_means_, "_")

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

    def _passes(self, X: Any, y: Any = None) -> Passes:
        model = self._fitted()
        series = Reader(self, model.parameters.sizes).read(X)
        refuse_lengths(y, len(series.table), series.trials)
        return Passes.over(series, model)

    def _smoother(self, beta: float = 1.0) -> Smoother:
        beta = check_real(beta, "beta", 0, 1, closed="right") if beta != 1 else 1.0
        return Smoother(settings.uses_lookahead(self), beta)

    @property
    def _n_features_out(self) -> int:
        return len(self.transmat_)

    def _as_fitted(
        self, X: ArrayLike, regimes: ArrayLike | None
    ) -> tuple[Passes, Constraints]:
        """The training data and the constraints, as `fit` had them."""
        model = self._fitted().tempered or self._fitted()
        sizes = model.parameters.sizes
        check_aligned(X, regimes, "regimes")
        series = model.with_gaps(Reader(self, sizes).read(X))
        series = series.with_regimes(regimes, sizes.n_regimes, self.regime_names_)
        fit_settings = self._fit_settings()
        fit_settings.shrinkage = self.shrinkage_
        constraints = settings.read_constraints(fit_settings, sizes)
        check_data(series, constraints)
        constraints = without_redundant_inputs(series, constraints, warns=False)
        return Passes.over(series, model, "conditional"), constraints
