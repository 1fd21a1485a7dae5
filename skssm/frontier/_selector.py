"""Choice of, and averaging over, the columns of a stochastic frontier."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from skssm._utils.callbacks import fit_progress
from skssm._utils.frames import column_positions, numeric_values
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.persistence import fit_method
from skssm._utils.validation import check_choice, check_integer, check_real
from skssm.frontier._base import BaseFrontier
from skssm.frontier._fit.boundaries import warn_about_average
from skssm.frontier._fit.estimate import Settings, model_cost
from skssm.frontier._input.design import restrict_design, term_owners
from skssm.frontier._model.layout import Parameters
from skssm.frontier._model.sample import Sample
from skssm.frontier._regressor import StochasticFrontierRegressor
from skssm.frontier._selection.averaging import information_criteria
from skssm.frontier._selection.candidates import (
    MODELS_PER_STEP,
    Candidates,
    Fits,
    average_fits,
)
from skssm.frontier._selection.search import Search
from skssm.frontier._selection.space import Space, backward_start

_CRITERIA = "marginal_likelihood", "bic", "aic"
_SEARCHES = "auto", "forward_backward", "window", "exhaustive"
# "auto" enumerates up to this much of `model_cost`, which takes seconds.
_QUICK_WORK = 2.4e7
# The models that share this last part of the weight are left out of predictions.
_NEGLIGIBLE_WEIGHT = 1e-7


class StochasticFrontierSelector(SelectorMixin, BaseFrontier):
    """Choose a frontier's columns, and average over the plausible choices.

    Each subset of the columns is a model as in :class:`StochasticFrontierRegressor`.
    Estimates, predictions and efficiencies are averaged over the distinct models
    visited, and :meth:`transform` keeps the columns of the best one. Subsets with
    redundant columns, or more parameters than rows, get no weight.

    Parameters
    ----------
    distribution, frontier, entity_column, time_column, time_decay, determinants
        As in :class:`StochasticFrontierRegressor`. Determinants are in every model.
    standard_errors, fit_intercept, max_iter, tol
        Likewise, but `tol` is 1e-7 by default.
    forced : list of labels or ints, default=None
        Columns of X that are in every model.
    criterion : {"marginal_likelihood", "bic", "aic"}, default="marginal_likelihood"
        What drives the search, the weights and the choice. The marginal likelihood is
        Laplace's approximation under a unit-free prior that keeps both scales off
        zero; each model then contributes its posterior mode, not its maximum.
    search : {"auto", "window", "exhaustive", "forward_backward"}, default="auto"
        "window" scores all additions, removals and swaps from every model with at
        least 1/1000 of the best weight. "auto" enumerates while that is quick, and
        otherwise does the same. "forward_backward" is greedy, and can misstate
        inclusion probabilities badly when columns are correlated.
    prior_inclusion : float, default=0.5
        The prior probability that a column belongs in the frontier.
    max_models : int, default=50_000
        The most models to try. A search that reaches it stops with a warning; an
        exhaustive one that would is refused.
    n_jobs : int, default=None
        Batches of models to fit at once, through joblib.
    verbose : int, default=0
        If positive, show a progress bar.

    Attributes
    ----------
    inclusion_probabilities_ : ndarray of shape (n_frontier_columns,)
        The weight of the models with each column. A categorical counts as one.
    frontier_columns_ : ndarray of shape (n_frontier_columns,)
        The names of the columns other than identifiers and determinants.
    coef_, coef_se_, prob_positive_ : ndarray of shape (n_terms,)
        Averaged slopes, counting zero where a model lacks the term; standard errors
        that include the spread between models; and the probability of being positive.
    intercept_, intercept_se_, sigma_v_, sigma_u_, mu_, eta_, determinant_coef_
        Averages of the regressor's attributes. Those of inefficiency leave out a
        minority of models on the boundary "exponential" or "separation".
    term_names_, determinant_names_, feature_names_in_ : ndarray
        As in the regressor.
    design_ : dict
        As in the regressor.
    n_samples_, n_features_in_ : int
        The shape of X.
    best_estimator_ : StochasticFrontierRegressor
        The model of highest weight, by maximum likelihood. It takes the output of
        :meth:`transform`. It has no prior, so check its ``boundary_``.
    n_models_ : int
        The number of distinct models fitted.
    search_ : str
        The search that ran.
    models_ : dict of ndarray
        What :meth:`models`, :meth:`path` and the predictions are built from.
    n_iter_ : int
        The most evaluations that any model's maximum took.
    converged_ : bool
        Whether the search ended by itself, and the models with weight converged.

    References
    ----------
    .. [1] Madigan and Raftery (1994), Model selection and accounting for model
       uncertainty in graphical models using Occam's window, JASA 89, 1535-1546.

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
        tol: float = 1e-7,
        forced: Any = None,
        criterion: str = "marginal_likelihood",
        search: str = "auto",
        prior_inclusion: float = 0.5,
        max_models: int = 50_000,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            distribution,
            frontier=frontier,
            entity_column=entity_column,
            time_column=time_column,
            time_decay=time_decay,
            determinants=determinants,
            standard_errors=standard_errors,
            fit_intercept=fit_intercept,
            max_iter=max_iter,
            tol=tol,
        )
        self.forced = forced
        self.criterion = criterion
        self.search = search
        self.prior_inclusion = prior_inclusion
        self.max_models = max_models
        self.n_jobs = n_jobs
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
        settings = self._settings(with_prior=criterion == "marginal_likelihood")
        prior = check_real(self.prior_inclusion, "prior_inclusion", 0, 1, "neither")
        check_integer(self.verbose, "verbose", 0)
        frame, design, target = self._read_training(X, y)
        sample = self._prepare(frame, design, target)
        space = self._space(frame, sample)
        self.search_, budget = self._choose_search(sample, settings, len(space.free))

        # A quarter or more of a batch's time holds the GIL.
        workers = Workers(self.n_jobs, sample, prefer="processes")
        n_steps = -(-budget // MODELS_PER_STEP)
        with fit_progress(self, n_steps, "models", X, y) as step, workers:
            candidates = Candidates(
                sample, space, settings, criterion, logit(prior), workers, step
            )
            search = Search(candidates, len(space.free), budget)
            path = self._run(search, sample, space)
            fits, weights, places = candidates.ranked(search.scores)
            self._store_models(
                fits, weights, space, [places[s] for s in path if s in places]
            )
            self.best_estimator_ = self._fit_best(frame, target)
            unfinished = weights @ ~fits.converged
            self.converged_ = bool(not search.cut_short and unfinished < 1e-3)
        self._warn(search, candidates.n_diverged, unfinished)
        warn_about_average(weights, fits.boundary, self.best_estimator_.boundary_)
        return self

    def _space(self, frame: pd.DataFrame, sample: Sample) -> Space:
        frontier = self.design_["frontier"]
        forced = column_positions(frame, self.forced, "forced")
        if misplaced := [frame.columns[j] for j in forced if j not in frontier]:
            raise ValueError(
                f"forced names {misplaced}, which are identifiers or determinants. "
                "To use one in the frontier too, copy it to a column of its own."
            )
        owners, is_forced = term_owners(self.design_), np.isin(frontier, forced)
        # A categorical with a single level has no term, and would only double models.
        free = np.unique(owners[~is_forced[owners]])
        space = Space(owners, is_forced, free)
        smallest = np.flatnonzero(space.terms(is_forced[None], self.fit_intercept))
        self._check_estimable(sample, smallest, "Forced columns are in every model.")
        return space

    def _choose_search(
        self, sample: Sample, settings: Settings, n_free: int
    ) -> tuple[str, int]:
        """Return the search to run, and the most models that it can try."""
        search = check_choice(self.search, "search", _SEARCHES)
        limit, n_models = check_integer(self.max_models, "max_models", 1), 2**n_free
        if search == "exhaustive" and n_models > limit:
            raise ValueError(
                f"An exhaustive search of {n_free} columns has 2**{n_free} = "
                f"{n_models:,} models, more than max_models={limit:,}. Use "
                "search='window', force some columns, or raise max_models."
            )
        if search == "auto":
            affordable = max(64, _QUICK_WORK / model_cost(sample, settings))
            quick = n_models <= min(limit, affordable)
            search = "exhaustive" if quick else "window"
        budget = min(limit, n_models)
        check_memory(
            budget * (40 * len(sample.terms) + 600),
            f"Keeping {budget:,} models of up to {len(sample.terms):,} terms",
            "Lower max_models.",
        )
        return search, budget

    def _run(self, search: Search, sample: Sample, space: Space) -> list[int]:
        """Run the search, and return the greedy path."""
        if self.search_ == "exhaustive":
            # A good model first tells the fits which of the others cannot matter.
            search.visit([backward_start(sample, space)])
            search.enumerate()
        path = search.climb()
        if self.search_ == "window" and not search.cut_short:
            search.climb(backward_start(sample, space))
            search.expand_window()
        return path

    def _store_models(
        self, fits: Fits, weights: NDArray, space: Space, path: list[int]
    ) -> None:
        mean = average_fits(weights, fits, len(self.term_names_))
        self._store_estimates(mean.estimate, mean.std_error)
        k = 1 + len(self.coef_)
        self.prob_positive_ = mean.prob_positive[1:k]
        names = [self.design_["names"][j] for j in self.design_["frontier"]]
        self.frontier_columns_ = np.array(names, dtype=object)
        self.inclusion_probabilities_ = np.array(
            [weights[has].sum() / weights.sum() for has in fits.columns.T]
        ).clip(0, 1)
        self.n_models_, self.n_iter_ = len(weights), int(fits.n_iter.max())
        n_kept = 1 + np.searchsorted(np.cumsum(weights), 1 - _NEGLIGIBLE_WEIGHT)
        kept = fits.values[:n_kept]
        self.models_ = {
            "packed_columns": np.packbits(fits.columns, axis=1),
            "weight": weights,
            "log_likelihood": fits.log_likelihood,
            "n_parameters": fits.n_parameters,
            "path": np.array(path, dtype=int),
            # Of the leading models only: the intercept and included slopes, end to end.
            "coef": kept[:, :k][space.terms(fits.columns[:n_kept], True)],
            "errors": kept[:, k:].copy(),
            "averaged_std_error": mean.std_error,
            "averaged_prob_positive": mean.prob_positive,
        }
        if self.criterion == "marginal_likelihood":
            self.models_["log_posterior"] = fits.log_posterior
            self.models_["log_marginal_likelihood"] = fits.log_marginal_likelihood

    def _fit_best(
        self, frame: pd.DataFrame, target: NDArray
    ) -> StochasticFrontierRegressor:
        """Fit the best model to what `transform` makes of X."""
        kept = np.flatnonzero(self._get_support_mask()).tolist()
        design = restrict_design(self.design_, kept)
        named = hasattr(self, "feature_names_in_")
        labels = design["names"] if named else range(len(kept))
        best = StochasticFrontierRegressor()
        best.set_params(**{name: getattr(self, name) for name in best.get_params()})
        best.set_params(
            entity_column=None
            if design["entity"] is None
            else labels[design["entity"]],
            time_column=None if design["time"] is None else labels[design["time"]],
            determinants=[labels[j] for j in design["determinants"]] or None,
        )
        best.n_features_in_ = len(kept)
        if named:
            best.feature_names_in_ = self.feature_names_in_[kept]
        best._fit_table(frame.iloc[:, kept], design, target, best._settings())
        return best

    def _warn(self, search: Search, n_diverged: int, unfinished: float) -> None:
        troubles = []
        if search.cut_short:
            troubles.append(
                f"The search stopped after {len(search.scores):,} models "
                f"(max_models={self.max_models:,}) with others still to try, so "
                "inclusion probabilities are approximate, and too low for weak "
                "columns. Raise max_models, or lower prior_inclusion."
            )
        if n_diverged:
            troubles.append(
                f"{n_diverged:,} models diverged, and were given no weight."
            )
        if unfinished >= 1e-3:
            troubles.append(
                f"Models with {unfinished:.1%} of the weight did not converge in "
                f"max_iter={self.max_iter} evaluations. Raise max_iter."
            )
        if troubles:
            warnings.warn(" ".join(troubles), ConvergenceWarning, stacklevel=5)

    def _model_columns(self, models: NDArray | slice) -> NDArray:
        packed, count = self.models_["packed_columns"], len(self.frontier_columns_)
        return np.unpackbits(packed[models], axis=1, count=count).view(bool)

    def _weighted_models(self) -> tuple[NDArray, Parameters]:
        errors = self.models_["errors"]
        kept = slice(len(errors))
        included = np.ones((len(errors), 1 + len(self.coef_)), dtype=bool)
        included[:, 1:] = self._model_columns(kept)[:, term_owners(self.design_)]
        coef = np.zeros(included.shape)
        coef[included] = self.models_["coef"]
        weights = self.models_["weight"][kept]
        return weights / weights.sum(), Parameters(coef, errors)

    def _get_support_mask(self) -> NDArray:
        check_is_fitted(self)
        support = np.ones(self.n_features_in_, dtype=bool)
        support[self.design_["frontier"]] = self._model_columns(slice(1))[0]
        return support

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
        frame, design = self._frame(X), self.design_
        used = design["frontier"] + design["determinants"]
        numeric_values(frame.iloc[:, [j for j in used if design["levels"][j] is None]])
        kept = self.get_support(indices=True)
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            return _safe_indexing(X, kept, axis=1)
        return frame.iloc[:, kept].to_numpy(copy=True)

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
        table = pd.DataFrame(
            {
                "inclusion": inclusion,
                "estimate": estimate,
                "std_error": error,
                "abs_t": np.abs(estimate) / np.where(error > 0, error, np.inf),
                "prob_positive": self.models_["averaged_prob_positive"],
            }
        )
        present, names = self._reported()
        return table[present].set_axis(names)

    def models(self) -> pd.DataFrame:
        """Tabulate the distinct models, best first.

        Returns
        -------
        table : DataFrame
            Columns ``columns`` (a tuple of names), ``weight``, ``log_likelihood`` (its
            maximum), ``bic`` and ``aic``; under the marginal likelihood, also
            ``log_posterior`` (its maximum) and ``log_marginal_likelihood``.
        """
        check_is_fitted(self)
        return self._model_table(slice(None))

    def path(self) -> pd.DataFrame:
        """Tabulate the greedy forward-backward path, which every search includes.

        Returns
        -------
        table : DataFrame
            A row per step, from the forced columns alone: ``action`` ("start", "add"
            or "remove"), the ``column`` it concerns, and the columns of :meth:`models`.
            Other searches can find a better model than the path's last.
        """
        check_is_fitted(self)
        steps = self.models_["path"]
        changes = np.diff(self._model_columns(steps).astype(int), axis=0)
        where = np.nonzero(changes)
        actions = ["add" if change > 0 else "remove" for change in changes[where]]
        table = self._model_table(steps).rename_axis("step")
        table.insert(0, "action", ["start", *actions])
        table.insert(1, "column", ["", *self.frontier_columns_[where[1]]])
        return table

    def _model_table(self, models: NDArray | slice) -> pd.DataFrame:
        def stored(*names: str) -> dict[str, NDArray]:
            return {n: self.models_[n][models] for n in names if n in self.models_}

        sizes = stored("log_likelihood", "n_parameters")
        columns = [
            tuple(self.frontier_columns_[c]) for c in self._model_columns(models)
        ]
        return pd.DataFrame(
            {"columns": columns}
            | stored("weight", "log_likelihood")
            | information_criteria(**sizes, n_rows=self.n_samples_)
            | stored("log_posterior", "log_marginal_likelihood")
        )
