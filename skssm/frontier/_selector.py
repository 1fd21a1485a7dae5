"""Choice of, and averaging over, the columns of a stochastic frontier."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby, product
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skssm._utils.frames import column_positions, like, numeric_values
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.persistence import Deferred, fit_method
from skssm._utils.validation import (
    Seed,
    check_choice,
    check_integer,
    check_real,
    spawn_generators,
)
from skssm._utils.warn import warn
from skssm.frontier import _migrations
from skssm.frontier._base import BaseFrontier
from skssm.frontier._fit.boundaries import warn_about_average
from skssm.frontier._fit.estimate import likelihood_maxima, model_cost
from skssm.frontier._fit.objective import Settings
from skssm.frontier._fit.posterior import draw_over_models
from skssm.frontier._input.design import required_columns, restrict_design, term_owners
from skssm.frontier._input.settings import read_settings
from skssm.frontier._model.sample import ROLES, Sample
from skssm.frontier._regressor import StochasticFrontierRegressor
from skssm.frontier._results.diagnostics import with_notes
from skssm.frontier._results.models import StoredModels, record_models
from skssm.frontier._selection.averaging import average, rank, slope_covariance
from skssm.frontier._selection.sampler import Sampler
from skssm.frontier._selection.search import Search
from skssm.frontier._selection.space import Space, backward_start

_CRITERIA = "marginal_likelihood", "bic", "aic"
_SEARCHES = "auto", "exhaustive", "sampler", "forward_backward"
# "auto" enumerates as many models as the sampler would fit anyway, or up to this much
# of `model_cost`, which takes no longer than the sampler's own work.
_FEW_MODELS = 128
_QUICK_WORK = 2.4e6
# Unconverged models with less weight than this cannot move an average noticeably.
_MUCH_UNFINISHED = 1e-3


def _find_maxima(
    sample: Sample, settings: Settings, plan: list, *modes: NDArray
) -> Any:
    # Without workers: joblib may be pickling the selector, and would wait for itself.
    maxima = np.empty(len(modes[0]))
    for batch, subsets in plan:
        own = (part[batch] for part in modes)
        maxima[batch] = likelihood_maxima(sample, settings, subsets, *own)
    return maxima


class StochasticFrontierSelector(SelectorMixin, BaseFrontier):
    """Choose a frontier's columns, and average over the plausible choices.

    Each subset of the columns is a model as in :class:`StochasticFrontierRegressor`.
    Estimates, predictions and efficiencies are averaged over the models, and
    :meth:`transform` keeps the columns of the best one. Subsets with redundant columns,
    or more parameters than rows, get no weight. See :ref:`averaging`.

    Parameters
    ----------
    distribution, frontier, entity_column, time_column, time_decay, determinants
        As in :class:`StochasticFrontierRegressor`. Determinants are in every model.
    panel, noise_determinants, scale_determinants, weight_column, log_target
        Likewise.
    standard_errors, serial_correlation, fit_intercept, max_iter, tol
        Likewise, but `tol` is 1e-7 by default.
    terms : list of labels or ints, default=None
        The candidate columns, if not all those without another role.
    forced : list of labels or ints, default=None
        Columns of X that are in every model.
    requires : dict, default=None
        Maps a column to those without which it may not enter, as in
        ``{"a*b": ["a", "b"]}``. The prior is renormalized over the models that obey.
        See :meth:`skssm.frontier.Translog.requirements`.
    criterion : {"marginal_likelihood", "bic", "aic"}, default="marginal_likelihood"
        What drives the search, the weights and the choice. The marginal likelihood is
        Laplace's approximation under a unit-free prior that keeps both scales off
        zero; each model then contributes its posterior mode, not its maximum.
    search : {"auto", "exhaustive", "sampler", "forward_backward"}, default="auto"
        "exhaustive" fits every model. "sampler" draws models from a least-squares
        surrogate, corrects the draws with exact fits, and searches for the best model.
        "auto" enumerates up to about 2,000 simple models, and otherwise samples.
        "forward_backward" is greedy. It leaves out weight, and so understates the
        inclusion of weak columns.
    prior_inclusion : float, default=0.5
        The prior probability that a column belongs in the frontier.
    inclusion_tol : float, default=0.01
        The sampler goes on until no Monte Carlo error of an inclusion probability
        exceeds this. Where that is cheap, it ends at about a third of it.
    max_models : int, default=50_000
        The most models to try. A search that reaches it stops with a warning; an
        exhaustive one that would is refused.
    n_jobs : int, default=None
        Batches of models to fit at once, through joblib.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the sampler. The result does not depend on `n_jobs` or the backend.
    verbose : int, default=0
        If positive, count the batches of models as they finish.

    Attributes
    ----------
    inclusion_probabilities_ : ndarray of shape (n_frontier_columns,)
        The weight of the models with each column. A categorical counts as one.
    inclusion_std_errors_ : ndarray of shape (n_frontier_columns,)
        Their Monte Carlo errors: zero unless the sampler ran, and NaN if it could not
        estimate them, which comes with a warning.
    frontier_columns_ : ndarray of shape (n_frontier_columns,)
        The names of the candidate columns.
    coef_, coef_se_, prob_positive_ : ndarray of shape (n_terms,)
        Averaged slopes, counting zero where a model lacks the term; standard errors
        that include the spread between models; and the probability of being positive.
    coef_covariance_ : ndarray of shape (n_terms, n_terms)
        The covariance of the slopes, within and between models.
    intercept_, intercept_se_, sigma_v_, sigma_u_, sigma_w_, sigma_h_, mu_, eta_, rho_
        Averages of the regressor's attributes. Those of inefficiency leave out a
        minority of models on the boundary "exponential" or "separation".
    term_names_, determinant_names_, feature_names_in_ : ndarray
        As in the regressor.
    determinant_coef_, noise_determinant_coef_, scale_determinant_coef_ : ndarray
        Averages too.
    noise_determinant_names_, scale_determinant_names_ : ndarray
        As in the regressor.
    design_, specification_, draws_ : dict
        As in the regressor. The draws come from the models by their weights.
    design_effect_ : float
        How many times over the likelihood would count the evidence on the free columns.
        The models' weights allow for it.
    n_observations_, residual_notes_
        As in the regressor.
    n_samples_, n_features_in_ : int
        The shape of X.
    best_estimator_ : StochasticFrontierRegressor
        The model of highest score, by maximum likelihood. It takes the output of
        :meth:`transform`. It has no prior, so check its ``boundary_``.
    n_models_ : int
        The number of distinct models fitted.
    search_ : str
        The search that ran.
    models_ : dict
        The arrays behind the predictions. Read the models from :meth:`models`.
    n_iter_ : int
        The most evaluations that any model's maximum took.
    converged_ : bool
        Whether the search ended by itself or within `inclusion_tol`, and the models
        with weight converged.

    Examples
    --------
    >>> from skssm import StochasticFrontierSelector
    >>> from skssm.datasets import make_frontier
    >>> X, y = make_frontier(500, 6, n_informative=2, random_state=0)
    >>> selector = StochasticFrontierSelector().fit(X, y)
    >>> selector.get_support(indices=True)
    array([0, 1])
    >>> selector.n_models_
    64
    """

    _added_in = _migrations.SELECTOR
    _maxima_: Deferred | None = None  # the log-likelihoods, where `models_` lacks them

    def __init__(
        self,
        distribution: str = "half_normal",
        *,
        frontier: str = "production",
        entity_column: Any = None,
        time_column: Any = None,
        time_decay: bool = False,
        determinants: Any = None,
        panel: str = "persistent",
        noise_determinants: Any = None,
        scale_determinants: Any = None,
        terms: Any = None,
        weight_column: Any = None,
        log_target: bool = True,
        standard_errors: str = "auto",
        serial_correlation: bool = False,
        fit_intercept: bool = True,
        max_iter: int = 200,
        tol: float = 1e-7,
        forced: Any = None,
        requires: Mapping | None = None,
        criterion: str = "marginal_likelihood",
        search: str = "auto",
        prior_inclusion: float = 0.5,
        inclusion_tol: float = 0.01,
        max_models: int = 50_000,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            distribution,
            frontier=frontier,
            entity_column=entity_column,
            time_column=time_column,
            time_decay=time_decay,
            determinants=determinants,
            panel=panel,
            noise_determinants=noise_determinants,
            scale_determinants=scale_determinants,
            terms=terms,
            weight_column=weight_column,
            log_target=log_target,
            standard_errors=standard_errors,
            serial_correlation=serial_correlation,
            fit_intercept=fit_intercept,
            max_iter=max_iter,
            tol=tol,
        )
        self.forced = forced
        self.requires = requires
        self.criterion = criterion
        self.search = search
        self.prior_inclusion = prior_inclusion
        self.inclusion_tol = inclusion_tol
        self.max_models = max_models
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Search the models and average over them.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The candidate columns, with any identifiers and determinants.
        y : array-like of shape (n_samples,)
            Usually the logarithm of output or cost. Matched to X by position.

        Returns
        -------
        self : StochasticFrontierSelector
        """
        criterion = check_choice(self.criterion, "criterion", _CRITERIA)
        settings = read_settings(self, with_prior=criterion == "marginal_likelihood")
        prior = check_real(self.prior_inclusion, "prior_inclusion", 0, 1, "neither")
        check_real(self.inclusion_tol, "inclusion_tol", 0, 1, "neither")
        check_integer(self.verbose, "verbose", 0)
        frame, design, target = self._read_training(X, y)
        rows, given = self._prepare(frame, design, target)
        sample, space = self._space(frame, given)
        limit = check_integer(self.max_models, "max_models", 1)
        most = min(limit, 2 ** len(space.free))
        job = f"Keeping {most:,} models of up to {len(sample.terms):,} terms"
        check_memory(most * (80 * len(sample.terms) + 600), job, "Lower max_models.")

        # A quarter or more of a batch's time holds the GIL.
        workers = Workers(self.n_jobs, sample, prefer="processes")
        with self._progress(None, "batch", X, y) as step, workers:
            report = partial(step, lambda twin: twin._store_models(search))
            search: Search = Search(
                sample, space, settings, criterion, logit(prior), limit, workers, report
            )
            self.design_effect_ = search.design_effect
            self._run(search)
            fits = self._store_models(search)
            self.coef_covariance_ = slope_covariance(search, fits, self.coef_se_)
            models = settings, fits.terms, fits.weight
            serial = partial(draw_over_models, replace(sample, is_serial=True), *models)
            self._allow_for_noise(rows, target, given, lambda: {"draws": serial()})
            if self._serial_fit_ is None:
                self.draws_ = draw_over_models(sample, *models)
            self.best_estimator_ = self._fit_best(frame, target)
            messages = self._convergence_messages(search, fits)
            self.converged_ = not messages
        if count := search.n_diverged:
            messages.append(f"{count:,} models diverged, and were given no weight.")
        if messages:
            warn(" ".join(messages), ConvergenceWarning)
        warn_about_average(fits.weight, fits.boundary, self.best_estimator_.boundary_)
        self._warn_about_data()
        return self

    def _space(self, frame: pd.DataFrame, sample: Sample) -> tuple[Sample, Space]:
        frontier = self.design_["frontier"]

        def places(columns: Any, parameter: str) -> list[int]:
            found = column_positions(frame, columns, parameter)
            if misplaced := [frame.columns[j] for j in found if j not in frontier]:
                raise ValueError(
                    f"{parameter} names {misplaced}, which are identifiers or "
                    "determinants. To use one in the frontier too, list it in terms."
                )
            return [frontier.index(j) for j in found]

        requires = {} if self.requires is None else self.requires
        if not isinstance(requires, Mapping):
            raise TypeError(
                "requires must be a dict from a column to those that it requires, such "
                f"as {{'a*b': ['a', 'b']}}; got {requires!r}."
            )
        pairs: list[tuple[int, int]] = []
        for column, needed in requires.items():
            pairs += product(places([column], "requires"), places(needed, "requires"))
        forced = np.isin(range(len(frontier)), places(self.forced, "forced"))
        owners = term_owners(self.design_)
        space = Space.of(owners, forced, pairs, sample.fit_intercept)
        smallest = np.flatnonzero(space.terms([0]))
        sample = self._estimable(sample, smallest, "Forced columns are in every model.")
        # A level that the rows lack must not make its whole column singular.
        is_omitted = self._reported().omitted[1 : 1 + len(owners)]
        is_one_of_several = np.bincount(owners)[owners] > 1
        is_omitted |= is_one_of_several & (np.diag(sample.gram)[1:] == 0)
        self.design_["omitted"]["frontier"] = np.flatnonzero(is_omitted).tolist()
        owners = np.where(is_omitted, len(forced), owners)
        return sample, Space.of(owners, forced, pairs, sample.fit_intercept)

    def _run(self, search: Search) -> None:
        """Choose the kind of search, and run it."""
        self.search_ = name = check_choice(self.search, "search", _SEARCHES)
        sample, space = search.sample, search.space
        if name == "forward_backward":
            search.path = search.greedy_path()
            return
        start = backward_start(sample, space)
        limit = self.max_models
        if name == "auto":
            quick = _QUICK_WORK / model_cost(sample, search.settings)
            limit = min(limit, max(_FEW_MODELS, int(quick)))
        if name != "sampler" and (subsets := space.all_subsets(limit)):
            self.search_ = "exhaustive"
            search.visit([start])  # which tells the fits which others cannot matter
            for _, alike in groupby(sorted(subsets, key=int.bit_count), int.bit_count):
                search.visit(list(alike))  # starting from the smaller ones' results
            search.path = search.greedy_path()
        elif name == "exhaustive":
            count = len(space.free)
            size = "" if self.requires else f"2**{count} = {2**count:,} models, "
            raise ValueError(
                f"An exhaustive search of {count} columns has {size}more than "
                f"max_models={limit:,}. Use search='sampler', force some columns, or "
                "raise max_models."
            )
        else:
            (rng,) = spawn_generators(self.random_state, 1)
            self.search_ = "sampler"
            Sampler(search, self.inclusion_tol, rng).run(start)

    def _store_models(self, search: Search) -> Bunch:
        fits, settings = rank(search), search.settings
        estimates, std_errors, prob_positive = mean = average(fits)
        self._store_estimates(estimates, std_errors)
        self.draws_ = None  # until the search ends
        self.prob_positive_ = prob_positive[1 : 1 + len(self.coef_)]
        names = [self.design_["names"][j] for j in self.design_["frontier"]]
        self.frontier_columns_ = np.array(names, dtype=object)
        included = np.array([fits.weight[has].sum() for has in fits.columns.T])
        self.inclusion_probabilities_ = np.clip(included / fits.weight.sum(), 0, 1)
        self.inclusion_std_errors_ = np.zeros(len(names))
        self.inclusion_std_errors_[search.space.free] = search.std_errors
        self.n_models_, self.n_iter_ = len(fits.weight), int(fits.n_iter.max())
        owners, self._maxima_ = term_owners(self.design_), None
        self.models_ = record_models(fits, mean, owners, settings.with_prior)
        if settings.with_prior and search.sample.weights is None:
            # No score needs the maxima, and they would double the search's time.
            modes = fits.theta, self.models_.pop("log_likelihood")
            job = search.sample, settings, list(search.plan(fits.terms)), *modes
            self._maxima_ = Deferred(partial(_find_maxima, *job))
        return fits

    def _fit_best(
        self, frame: pd.DataFrame, target: NDArray
    ) -> StochasticFrontierRegressor:
        """Fit the best model to what `transform` makes of X."""
        kept = np.flatnonzero(self._get_support_mask()).tolist()
        named = hasattr(self, "feature_names_in_")
        design, roles = restrict_design(self.design_, kept, self._best_terms(), named)
        best = StochasticFrontierRegressor()
        best.set_params(**{name: getattr(self, name) for name in best.get_params()})
        best.set_params(**roles)
        best.n_features_in_ = len(kept)
        if named:
            best.feature_names_in_ = self.feature_names_in_[kept]
        best._fit_table(frame.iloc[:, kept], design, target, read_settings(best))
        return best

    def _convergence_messages(self, search: Search, fits: Bunch) -> list[str]:
        """Say why the fit has not converged, if it has not."""
        messages = []
        error = np.max(search.std_errors, initial=0)
        stopped = (
            f"The search stopped after {len(search.scores):,} models "
            f"(max_models={self.max_models:,})"
        )
        if error > self.inclusion_tol:
            messages.append(
                f"{stopped} with Monte Carlo errors of up to {error:.2g} in the "
                f"inclusion probabilities (inclusion_tol={self.inclusion_tol}). Raise "
                "max_models, or lower prior_inclusion."
            )
        elif np.isnan(error) and search.weights is not None:
            messages.append(
                f"Under criterion={self.criterion!r} the best model has as many "
                "parameters as X has rows, so the average means nothing. Use "
                "criterion='marginal_likelihood', or fewer columns."
            )
        elif search.cut_short and search.weights is None:
            messages.append(
                f"{stopped} with others still to try, so inclusion probabilities are "
                "approximate, and too low for weak columns. Raise max_models, or lower "
                "prior_inclusion."
            )
        if (unfinished := fits.weight @ ~fits.converged) >= _MUCH_UNFINISHED:
            messages.append(
                f"Models with {unfinished:.1%} of the weight did not converge in "
                f"max_iter={self.max_iter} evaluations. Raise max_iter."
            )
        return messages

    def _models(self, with_maxima: bool = False) -> StoredModels:
        check_is_fitted(self)
        record, owners = self.models_, term_owners(self.design_)
        if with_maxima and self._maxima_:
            record = record | {"log_likelihood": self._maxima_.result}
        return StoredModels(
            record, self.frontier_columns_, owners, self.n_observations_
        )

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._maxima_:  # so that no training rows are stored
            state["models_"] = self._models(with_maxima=True).record
            state["_maxima_"] = None
        return state

    def _weighted_models(self) -> dict[str, NDArray]:
        return self._models().weighted()

    def _best_terms(self) -> list[int]:
        frontier = np.array(self.design_["frontier"], dtype=int)
        return frontier[self._models().columns(slice(1))[0]].tolist()

    def _get_support_mask(self) -> NDArray:
        check_is_fitted(self)
        kept = required_columns(self.design_) + self._best_terms()
        return np.isin(np.arange(self.n_features_in_), kept)

    def transform(self, X: ArrayLike) -> Any:
        """Keep the best model's columns, with the identifiers and determinants.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        X_selected : table of shape (n_samples, n_selected)
            A DataFrame with text names stays one, so that later steps can name its
            columns.
        """
        frame = self._frame(X)
        design: Mapping[str, Any] = self.design_
        used = [j for role in ("frontier", *ROLES) for j in design[role]]
        numeric_values(frame, [j for j in used if design["levels"][j] is None])
        kept = self.get_support(indices=True)
        if not hasattr(self, "feature_names_in_"):
            return frame.iloc[:, kept].to_numpy(copy=True)
        return like(X, frame.iloc[:, kept], dict(enumerate(kept.tolist())))

    def summary(self) -> pd.DataFrame:
        """Tabulate the averaged estimates.

        Returns
        -------
        table : DataFrame
            Columns ``inclusion``, ``estimate``, ``std_error``, ``abs_t`` (the estimate
            over its standard error, unsigned) and ``prob_positive``. The rows are
            those of :meth:`StochasticFrontierRegressor.summary`.
        """
        check_is_fitted(self)
        estimate, error = self._estimates(), self.models_["averaged_std_error"]
        inclusion = np.ones(len(estimate))
        owners = term_owners(self.design_)
        inclusion[1 : 1 + len(owners)] = self.inclusion_probabilities_[owners]
        names, present, omitted = self._reported()
        table = pd.DataFrame({"inclusion": inclusion, "estimate": estimate})
        table["std_error"] = np.where(omitted, np.nan, error)
        table["abs_t"] = np.abs(estimate) / table["std_error"].replace(0, np.inf)
        table["prob_positive"] = self.models_["averaged_prob_positive"]
        return with_notes(table.set_axis(list(names))[present], self.residual_notes_)

    def best_summary(self) -> pd.DataFrame:
        """Tabulate the best model, as it entered the average.

        Under the marginal likelihood these are its posterior mode and the errors from
        the posterior's curvature. For its maximum likelihood, see `best_estimator_`.

        Returns
        -------
        table : DataFrame
            Columns ``estimate`` and ``std_error``, and those rows of :meth:`summary`
            that the model has.
        """
        return self._models().best(*self._reported()[:2])

    def models(self) -> pd.DataFrame:
        """Tabulate the distinct models, best first.

        ``weight`` is the model's share of the averages. After sampling, that is the
        posterior probability of a leading model, while a lesser one also carries the
        weight of others like it that were never fitted. Under the marginal likelihood,
        the first call finds the models' maxima, which can take longer than `fit`.

        Returns
        -------
        table : DataFrame
            Columns ``columns`` (a tuple of names), ``weight``, ``log_likelihood`` (its
            maximum), ``bic`` and ``aic``; under the marginal likelihood, also
            ``log_posterior`` (its maximum) and ``log_marginal_likelihood``; and
            ``visit``, which counts from 0 in the order that the search met them.
        """
        return self._models(with_maxima=True).table(slice(None))

    def path(self) -> pd.DataFrame:
        """Tabulate the greedy forward-backward path, which every search includes.

        Returns
        -------
        table : DataFrame
            A row per step, from the forced columns alone: ``action`` ("start", "add"
            or "remove"), the ``column`` it concerns, and the columns of :meth:`models`.
            Under `requires` a step can concern several, which commas separate.
            Other searches can find a better model than the path's last.
        """
        return self._models(with_maxima=True).path()
