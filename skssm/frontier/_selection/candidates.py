"""Candidate models: from subsets of columns to batches of fits, and their scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from skssm._utils.linalg import correlations
from skssm._utils.parallel import Workers
from skssm.frontier._fit.boundaries import Boundary
from skssm.frontier._fit.estimate import (
    Settings,
    fit_models,
    likelihood_maxima,
    needs_sandwich,
)
from skssm.frontier._fit.sandwich import Sandwich, bias_reduced_sandwich, design_effect
from skssm.frontier._model.cohorts import Cohorts
from skssm.frontier._model.layout import Layout, count_error_parameters
from skssm.frontier._model.least_squares import (
    WELL_DETERMINED,
    gram_schmidt,
    is_redundant,
    submatrices,
)
from skssm.frontier._model.parameters import count_reported_errors, reported_places
from skssm.frontier._model.sample import Sample
from skssm.frontier._selection.averaging import (
    NEGLIGIBLE_WEIGHT,
    Average,
    average,
    information_criteria,
    thinned,
)
from skssm.frontier._selection.space import Space

# A batch holds about this many values in all its arrays, which hides Python's overhead
# and bounds the memory.
_BATCH_VALUES = 2**21
_MAX_BATCH = 1024
# The slopes' covariance within models is averaged over a sample of about this many.
_COVARIANCE_MODELS = 128


class Fits(NamedTuple):
    """What is kept of each fitted model. Terms that it lacks have zeros."""

    columns: NDArray  # (models, frontier columns), boolean
    values: NDArray
    std_errors: NDArray
    log_likelihood: NDArray
    log_posterior: NDArray
    log_marginal_likelihood: NDArray
    n_parameters: NDArray
    boundary: NDArray
    n_iter: NDArray
    converged: NDArray
    onward: NDArray  # as in `Estimates`, padded on the right

    def take(self, models: NDArray) -> "Fits":
        return Fits(*(part[models] for part in self))


def fit_batch(
    sample: Sample,
    columns: NDArray,
    subsets: NDArray,
    cutoffs: NDArray,
    settings: Settings,
) -> tuple[NDArray, Fits | None, int]:
    """Fit models of equal size.

    Returns the positions of those that could be fitted, their fits, and the number
    that diverged. The rest are singular.
    """
    regular, used = np.arange(len(subsets)), np.unique(subsets)
    # A large batch is quicker to check by all its terms together.
    if len(used) > len(subsets) or is_redundant(sample.gram[np.ix_(used, used)]).any():
        regular = regular[~is_redundant(submatrices(sample.gram, subsets)).any(axis=1)]
    if not regular.size:
        return regular, None, 0
    subsets = subsets[regular]
    result = fit_models(sample, subsets, settings._replace(cutoff=cutoffs[regular]))
    n_models, k = subsets.shape
    places = reported_places(sample, subsets)
    values, std_errors = np.zeros((2, n_models, places.max() + 1))
    np.put_along_axis(values, places, result.values, axis=1)
    np.put_along_axis(std_errors, places, result.std_errors, axis=1)
    n_parameters = k + count_error_parameters(sample, settings.distribution)
    log_likelihood = result.log_likelihood
    if settings.with_prior and sample.weights is not None:  # the scores need these
        log_likelihood = likelihood_maxima(sample, subsets, result.onward, settings)
    fits = Fits(
        columns=columns[regular],
        values=values,
        std_errors=std_errors,
        log_likelihood=log_likelihood,
        log_posterior=result.log_posterior,
        log_marginal_likelihood=result.log_marginal_likelihood,
        n_parameters=np.full(n_models, n_parameters, dtype=np.int32),
        boundary=result.boundary,
        n_iter=result.n_iter,
        converged=result.converged,
        onward=np.pad(result.onward, [(0, 0), (0, len(sample.terms) - k)]),
    )
    finite = result.is_finite
    return regular[finite], fits.take(finite), int((~finite).sum())


def sum_covariances(
    sample: Sample, subsets: NDArray, weights: NDArray, settings: Settings
) -> NDArray:
    """Fit models of equal size, and weigh the covariances of their slopes."""
    covariances = fit_models(sample, subsets, settings).covariance
    slopes = subsets[:, int(sample.fit_intercept) :] - 1
    own = slice(1, 1 + slopes.shape[1])
    total = np.zeros((len(sample.terms) - 1,) * 2)
    parts = weights[:, None, None] * covariances[:, own, own]
    np.add.at(total, (slopes[:, :, None], slopes[:, None]), parts)
    return total


def _maxima_in_order(tasks: list[tuple], order: NDArray) -> NDArray:
    # Without workers: joblib may be pickling the selector, and would wait for itself.
    return np.concatenate([likelihood_maxima(*task) for task in tasks])[order]


class Ranking(NamedTuple):
    """The fitted models, best first."""

    fits: Fits
    weights: NDArray
    places: dict[int, int]  # of each subset
    inflation: NDArray  # by which the sandwich has multiplied each standard error

    def average(self, n_terms: int) -> Average:
        """Average all parameters over the models."""
        fits, weights = self.fits, self.weights
        mean = average(weights, fits.values, fits.std_errors)
        # At these limits the parameters of u are arbitrary and huge, so that the
        # slightest weight there would swamp their average.
        unbounded = np.isin(fits.boundary, (Boundary.EXPONENTIAL, Boundary.SEPARATION))
        finite = weights * ~unbounded
        if finite.sum() > 0.5 and unbounded.any():
            of_u, finite = np.s_[..., n_terms + 2 :], finite / finite.sum()
            parts = average(finite, fits.values[of_u], fits.std_errors[of_u])
            for whole, part in zip(mean, parts, strict=True):
                whole[of_u] = part
        return mean


@dataclass
class Candidates:
    """Scores subsets for a search, and keeps their fits for the average."""

    sample: Sample
    space: Space
    settings: Settings
    criterion: str
    log_odds: float  # the prior's, for including a column
    workers: Workers
    step: Callable[[], bool]  # reports a batch, and tells whether to stop
    subsets: list[int] = field(default_factory=list)  # those fitted, as in `batches`
    scores: list[float] = field(default_factory=list)
    batches: list[Fits] = field(default_factory=list)
    n_diverged: int = 0
    record: float = -np.inf  # the best penalized log-likelihood so far

    def __post_init__(self) -> None:
        """Measure the design effect of the free slopes, in the widest model.

        The scores divide the log-likelihood and the number of rows by it, or chance
        would admit useless columns.
        """
        sample, space = self.sample, self.space
        self.design_effect = sample.weight_effect
        self.inflation = np.ones(len(sample.terms) + count_reported_errors(sample))
        if not needs_sandwich(sample, self.settings):
            return
        extremes = np.array([space.forced, np.ones_like(space.forced)])
        forced, terms = space.terms(extremes, sample.fit_intercept)
        terms = np.r_[np.flatnonzero(forced), np.flatnonzero(terms & ~forced)]
        if is_redundant(sample.gram[np.ix_(terms, terms)]).any():
            terms = terms[gram_schmidt(sample.terms[terms], sample, WELL_DETERMINED)[0]]
        # Half of the rows are left to show the noise.
        terms = np.sort(terms[: (sample.n_observations + forced.sum()) // 2])
        if sandwich := self._inflate(terms, self.inflation):
            free = 1 + np.flatnonzero(~forced[terms[terms > 0]])
            effect = design_effect(sandwich.nominal, sandwich.robust, free)
            self.design_effect = max(effect, sample.weight_effect)

    def _inflate(self, terms: NDArray, inflation: NDArray) -> Sandwich | None:
        """Write into `inflation` how the sandwich changes a model's standard errors."""
        result = fit_models(self.sample, terms[None], self.settings)
        if not result.is_finite[0]:
            return None
        sandwich, errors = bias_reduced_sandwich(result.expansion), result.std_errors[0]
        ratios = np.sqrt(np.diag(sandwich.robust)) / np.where(errors, errors, np.inf)
        floor = self.settings.standard_errors == "auto"
        places = reported_places(self.sample, terms[None])[0]
        inflation[places[ratios > 0]] = np.maximum(ratios[ratios > 0], floor)
        return sandwich

    def __call__(self, subsets: list[int]) -> tuple[list[float], bool]:
        columns = self.space.columns(subsets)
        terms = self.space.terms(columns, self.sample.fit_intercept)
        sizes = terms.sum(axis=1)
        plan = list(self._plan(sizes))
        penalties = self.term_penalty * sizes - self.log_odds * columns.sum(axis=1)
        deflator = self.design_effect
        cutoffs = deflator * (self.record + penalties) - _margin(self.sample.n_rows)
        tasks = (
            (columns[batch], _positions(terms[batch]), cutoffs[batch], self.settings)
            for batch in plan
        )
        scores = np.full(len(subsets), -np.inf)
        results = self.workers.map(fit_batch, tasks)
        for batch, (fitted, fits, n_diverged) in zip(plan, results, strict=True):
            self.n_diverged += n_diverged
            if fits is not None:
                penalized = fits.log_likelihood / deflator - penalties[batch[fitted]]
                self.record = penalized.max(initial=self.record)
                scores[batch[fitted]] = (
                    self._log_posteriors(fits)
                    if self.settings.with_prior
                    else penalized
                )
                self.subsets += [subsets[i] for i in batch[fitted]]
                self.scores += scores[batch[fitted]].tolist()
                self.batches.append(fits)
            if self.subsets and self.step():
                return scores.tolist(), True
        return scores.tolist(), False

    def ranked(self, weights: dict[int, float] | None = None) -> Ranking:
        """Order the fits. Unless weights are given, each has that of its score."""
        if not self.subsets:
            raise ValueError("Every model diverged. Rescale y and X toward 1.")
        fits = Fits(*map(np.concatenate, zip(*self.batches, strict=True)))
        scores = np.array(self.scores)
        # Among models that tie, as with duplicated columns, rounding must not choose.
        losses = np.round(scores.max() - scores, 6)
        keys = np.packbits(fits.columns, axis=1, bitorder="little").T
        order = np.lexsort((*keys, losses))
        places = {self.subsets[i]: place for place, i in enumerate(order.tolist())}
        if weights is None:
            shares = softmax(scores[order])
        else:
            shares = np.array([weights.get(subset, 0.0) for subset in places])
        # A sandwich for each model would cost several times its fit. So all take their
        # inflation from the best model or, for its other terms, from the widest.
        fits, inflation = fits.take(order), self.inflation.copy()
        if needs_sandwich(self.sample, self.settings):
            best = self.space.terms(fits.columns[:1], self.sample.fit_intercept)
            self._inflate(np.flatnonzero(best), inflation)
        fits = fits._replace(std_errors=fits.std_errors * inflation)
        return Ranking(fits, shares, places, inflation)

    def slope_covariance(self, ranking: Ranking, std_errors: NDArray) -> NDArray:
        """Add the spread between the models to the covariance within them.

        For the second, a sample of the models is fitted again. The result has the
        correlations that this gives, and the `std_errors` of all the models.
        """
        fits, weights, _, inflation = ranking
        few = thinned(weights, _COVARIANCE_MODELS)
        chosen = np.flatnonzero(few > NEGLIGIBLE_WEIGHT)
        terms = self.space.terms(fits.columns[chosen], self.sample.fit_intercept)
        tasks = (
            (_positions(terms[batch]), few[chosen[batch]], self.settings)
            for batch in self._plan(terms.sum(axis=1))
        )
        within = reduce(np.add, self.workers.map(sum_covariances, tasks))
        slopes = slice(1, 1 + len(std_errors))
        within *= np.outer(inflation[slopes], inflation[slopes])
        deviations = fits.values[:, slopes] - weights @ fits.values[:, slopes]
        covariance = within + (deviations.T * weights) @ deviations
        errors = np.nan_to_num(std_errors)
        covariance = correlations(covariance) * np.outer(errors, errors)
        np.fill_diagonal(covariance, errors**2)
        return covariance

    def maxima_job(self, fits: Fits) -> Callable[[], NDArray] | None:
        """Return what finds the maximum log-likelihoods, unless `fits` has them.

        With a prior, no score needs them, and they would add half to the search's time.
        """
        if not self.settings.with_prior or self.sample.weights is not None:
            return None
        terms = self.space.terms(fits.columns, self.sample.fit_intercept)
        plan = list(self._plan(terms.sum(axis=1)))
        tasks = [
            (self.sample, _positions(terms[batch]), fits.onward[batch], self.settings)
            for batch in plan
        ]
        return partial(_maxima_in_order, tasks, np.argsort(np.concatenate(plan)))

    @property
    def max_terms(self) -> int:
        """The largest model that the rows can bear."""
        return self.sample.n_observations - self._n_errors

    @property
    def term_penalty(self) -> float:
        """What a parameter takes off the log-likelihood under AIC, or else BIC."""
        n_rows = self.sample.n_observations / self.design_effect
        criteria = information_criteria(0, 1, n_rows)
        return criteria["aic" if self.criterion == "aic" else "bic"] / 2

    @property
    def _n_errors(self) -> int:
        return count_error_parameters(self.sample, self.settings.distribution)

    def _log_posteriors(self, fits: Fits) -> NDArray:
        """Return the models' log probabilities, but for a constant."""
        # Laplace's method under the deflated likelihood has a lower and wider peak.
        deflator = self.design_effect
        lower = fits.log_likelihood * (1 - 1 / deflator)
        wider = fits.n_parameters * np.log(deflator) / 2
        prior = self.log_odds * fits.columns.sum(axis=1)
        return fits.log_marginal_likelihood - lower + wider + prior

    def _plan(self, sizes: NDArray) -> Iterator[NDArray]:
        """Split models into batches of one size, whatever the number of workers."""
        for size in np.unique(sizes[sizes <= self.max_terms]):
            models = np.flatnonzero(sizes == size)
            width = size + self._n_errors
            per_model = self.sample.n_rows * self._row_values(size) + 8 * width**2
            length = np.clip(_BATCH_VALUES // per_model, 1, _MAX_BATCH)
            yield from np.array_split(models, -(-len(models) // length))

    def _row_values(self, size: int) -> int:
        """Guess how many values a model keeps for each row."""
        if Cohorts.can_serve(Layout(self.sample, self.settings.distribution, size)):
            return 3
        return size + 4 * self._n_errors


def _margin(n_rows: int) -> float:
    """Return how far behind a model must be for no second maximum to give it weight."""
    return 25 + 0.1 * n_rows


def _positions(masks: NDArray) -> NDArray:
    return np.nonzero(masks)[1].reshape(len(masks), -1 if masks.any() else 0)
