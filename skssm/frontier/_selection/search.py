"""The subsets of columns that a search has met: their fits, in batches, and scores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

from skssm._utils.parallel import Workers
from skssm.frontier._fit.estimate import fit_models, likelihood_maxima, needs_sandwich
from skssm.frontier._fit.maxima import has_few_rows
from skssm.frontier._fit.objective import Settings
from skssm.frontier._fit.sandwich import bias_reduced_sandwich, design_effect
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import gram_schmidt, is_redundant, submatrices
from skssm.frontier._model.sample import Sample
from skssm.frontier._selection.space import Space

# A batch holds about this many values in all its arrays, which hides Python's overhead
# and bounds the memory.
_BATCH_VALUES = 2**21
_MAX_BATCH = 1024
# Scores closer than this are tied, so that rounding does not steer a search.
_TIE = 1e-7
# A model whose log weight trails by this much, plus so much per row, gets no further
# starts: a second maximum could not give it weight.
_FAR_BEHIND, _FAR_BEHIND_PER_ROW = 25.0, 0.1
# What is kept of `Fits`. A batch also has `n_parameters`, and each model's `visit`.
_KEPT = "estimates", "std_errors", "theta", "boundary", "n_iter", "converged"
_KEPT_LOGS = "log_likelihood", "log_posterior", "log_marginal_likelihood"


def fit_batch(
    sample: Sample, settings: Settings, subsets: NDArray, *hints: NDArray
) -> tuple[NDArray, Bunch, int]:
    """Fit models of equal size, given their cutoffs and guesses.

    Returns the positions of those that could be fitted, their fits, and the number
    that diverged. The rest are singular.
    """
    regular, used = np.arange(len(subsets)), np.unique(subsets)
    # A large batch is quicker to check by all its terms together.
    if len(used) > len(subsets) or is_redundant(sample.gram[np.ix_(used, used)]).any():
        regular = regular[~is_redundant(submatrices(sample.gram, subsets)).any(axis=1)]
    if not regular.size:
        return regular, Bunch(), 0
    cutoff, guess = (hint[regular] for hint in hints)
    result = fit_models(sample, subsets[regular], settings, cutoff, guess)
    finite = result.is_finite
    fits = Bunch(**{name: getattr(result, name)[finite] for name in _KEPT + _KEPT_LOGS})
    fits.n_parameters = np.full(finite.sum(), result.objective.layout.size, np.int32)
    if settings.with_prior and sample.weights is not None and finite.any():
        modes = subsets[regular[finite]], fits.theta, fits.log_likelihood
        fits.log_likelihood = likelihood_maxima(sample, settings, *modes)  # for scores
    return regular[finite], fits, int((~finite).sum())


@dataclass
class Search:
    """Scores each subset once, within a budget, and keeps its fit for the average."""

    sample: Sample
    space: Space
    settings: Settings
    criterion: str
    log_odds: float  # the prior's, for including a column
    budget: int
    workers: Workers
    step: Callable[[], bool]  # reports a batch, and tells whether to stop
    # Log weights in the order of the visits; -inf where a subset cannot be fitted.
    scores: dict[int, float] = field(default_factory=dict)
    batches: list[Bunch] = field(default_factory=list)
    # For models that are far behind, the log-likelihood and then theta at their ends.
    ends: dict[int, NDArray] = field(default_factory=dict)
    path: list[int] = field(default_factory=list)  # greedy, from the forced columns
    # A sampler's weights, and the errors of its free columns' inclusion probabilities.
    # Otherwise each model's weight follows from its own score.
    weights: dict[int, float] | None = None
    std_errors: NDArray | float = 0.0
    cut_short: bool = False
    n_diverged: int = 0
    record: float = -np.inf  # the best penalized log-likelihood so far
    inflation: NDArray | float = 1.0  # of each standard error, by the sandwich

    def __post_init__(self) -> None:
        """Measure the design effect of the free slopes, in the widest model.

        The scores divide the log-likelihood and the number of rows by it, or chance
        would admit useless columns.
        """
        sample, space = self.sample, self.space
        self.errors = Layout(sample, self.settings.distribution)
        # The largest model that the rows can bear.
        self.max_terms = sample.n_observations - self.errors.size
        self.design_effect = sample.weight_effect
        if needs_sandwich(sample, self.settings):
            forced, terms = space.terms([0, 2 ** len(space.free) - 1])
            terms = np.r_[np.flatnonzero(forced), np.flatnonzero(terms & ~forced)]
            if is_redundant(sample.gram[np.ix_(terms, terms)]).any():
                terms = terms[gram_schmidt(sample.terms[terms], sample)[0]]
            # Half of the rows are left to show the noise.
            terms = np.sort(terms[: (sample.n_observations + forced.sum()) // 2])
            self.inflation, effect = self.inflated(terms, terms[~forced[terms]])
            self.design_effect = max(effect, sample.weight_effect)
        # What a parameter takes off the log-likelihood under AIC, or else BIC.
        n_rows = sample.n_observations / self.design_effect
        self.term_penalty = 1.0 if self.criterion == "aic" else np.log(n_rows) / 2

    def inflated(self, terms: NDArray, free: NDArray) -> tuple[NDArray | float, float]:
        """Return `inflation` with one model's ratios, and its `free` design effect."""
        result = fit_models(self.sample, terms[None], self.settings)
        if not result.is_finite[0]:
            return self.inflation, 1.0
        nominal, robust, _ = bias_reduced_sandwich(result.expansion)
        errors, floor = result.std_errors[0], self.settings.standard_errors == "auto"
        ratios = np.sqrt(np.diag(robust)) / np.where(errors, errors, np.inf)
        inflation = np.where(ratios > 0, np.maximum(ratios, floor), self.inflation)
        return inflation, design_effect(nominal, robust, free)

    @property
    def n_left(self) -> int:
        return 0 if self.cut_short else self.budget - len(self.scores)

    def visit(self, subsets: list[int]) -> NDArray:
        """Return the subsets' scores, or minus infinity once the budget is spent."""
        new = [subset for subset in dict.fromkeys(subsets) if subset not in self.scores]
        if allowed := new[: self.n_left]:
            self._score(allowed)
        self.cut_short |= len(allowed) < len(new)
        return np.array([self.scores.get(subset, -np.inf) for subset in subsets])

    def best_of(self, subsets: Iterable[int]) -> int:
        """Return the first of the subsets that ties with the best of them."""
        scores = self.visit(subsets := list(subsets))
        return subsets[np.argmax(scores >= scores.max() - _TIE)]

    def greedy_path(self, start: int = 0, shortlist: Callable | None = None) -> list:
        """Add or remove the best column while that helps.

        Given a subset and its neighbors, `shortlist` returns those worth fitting.
        """
        self.visit(path := [start])
        while True:
            options = self.space.neighbors(path[-1])
            if shortlist is not None and self.n_left:
                options = shortlist(path[-1], options)
            if (best := self.best_of([path[-1], *options])) == path[-1]:
                return path
            path.append(best)

    def plan(self, terms: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Split models into batches of one size, whatever the number of workers.

        Yields a batch's rows of this mask, and the positions of its terms.
        """
        sizes, n_errors, sample = terms.sum(axis=1), self.errors.size, self.sample
        for size in np.unique(sizes[sizes <= self.max_terms]):
            models, width = np.flatnonzero(sizes == size), size + n_errors
            by_row = 3 if self.errors.is_plain else size + 4 * n_errors
            per_model = sample.n_rows * by_row + 4 * width * (width + terms.shape[1])
            length = np.clip(_BATCH_VALUES // per_model, 1, _MAX_BATCH)
            for batch in np.array_split(models, -(-len(models) // length)):
                yield batch, np.nonzero(terms[batch])[1].reshape(len(batch), size)

    def _guesses(self, subsets: list[int]) -> NDArray:
        """Extrapolate theta from the models without one or both of two weak columns.

        Such columns move it little, and independently of each other. That halves the
        evaluations in an enumeration. The guess is NaN if the columns matter.
        """
        space, width = self.space, 1 + len(self.sample.terms) + self.errors.size
        strength = np.bincount(space.owners, self.sample.cross[1:] ** 2)[space.free]
        bits = [1 << bit for bit in np.argsort(strength).tolist()]
        ends, unknown = [], np.full(width, np.nan)
        for subset in subsets:
            weakest = filter(subset.__and__, bits)
            a, b = next(weakest, 0), next(weakest, 0)
            ends += [self.ends.get(subset ^ drop, unknown) for drop in (a, b, a | b)]
        first, second, both = np.concatenate(ends).reshape(-1, 3, width).swapaxes(0, 1)
        is_near = np.abs(first + second - 2 * both)[:, :1] < _FAR_BEHIND / 2
        return np.where(is_near, first + second - both, np.nan)[:, 1:]

    def _score(self, subsets: list[int]) -> None:
        terms, deflator = self.space.terms(subsets), self.design_effect
        priors = self.log_odds * self.space.columns(subsets).sum(axis=1)
        penalties = self.term_penalty * terms.sum(axis=1) - priors
        margin = _FAR_BEHIND + _FAR_BEHIND_PER_ROW * self.sample.n_rows / deflator
        cutoffs = deflator * (self.record + penalties - margin)
        plan, n_before = list(self.plan(terms)), len(self.scores)
        guesses = self._guesses(subsets)
        tasks = ((self.settings, at, cutoffs[b], guesses[b]) for b, at in plan)
        self.scores |= dict.fromkeys(subsets, -np.inf)
        results = self.workers.map(fit_batch, tasks)
        for (batch, _), (fitted, fits, n_diverged) in zip(plan, results, strict=True):
            self.n_diverged += n_diverged
            if (models := batch[fitted]).size:
                scores = fits.log_likelihood / deflator - penalties[models]
                self.record = scores.max(initial=self.record)
                if self.settings.with_prior:
                    # The deflated likelihood's peak is lower and wider.
                    lower = fits.log_likelihood * (1 - 1 / deflator)
                    wider = fits.n_parameters * np.log(deflator) / 2
                    scores = fits.log_marginal_likelihood - lower + wider
                    scores += priors[models]
                fits.visit, scored = n_before + models, [subsets[i] for i in models]
                self.scores.update(zip(scored, scores.tolist(), strict=True))
                self.batches.append(fits)
                # With few rows or more errors, a start may choose among maxima.
                is_behind = fits.log_likelihood < cutoffs[models]
                is_behind &= (fits.boundary == "") & (self.errors.size == 2)
                one_sided = self.settings.distribution.one_sided
                is_behind &= one_sided and not has_few_rows(self.sample)
                ends = np.column_stack([fits.log_likelihood, fits.theta])[is_behind]
                self.ends.update(zip(compress(scored, is_behind), ends, strict=True))
            if self.batches and self.step():
                self.cut_short = True
                return
