"""Averaging by sampling: many draws from a surrogate, corrected by a few exact fits.

Where the surrogate is close, importance weights correct its draws. Where it is not, as
with more columns than rows, an exact fit accepts or refuses each stretch of a chain.
Either way the answer tends to that of enumeration, whatever the surrogate's faults.
"""

from collections import Counter
from collections.abc import Container, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from skssm.frontier._selection.candidates import Candidates
from skssm.frontier._selection.drawing import Chains
from skssm.frontier._selection.moves import make_moves
from skssm.frontier._selection.search import Outcome, Search, greedy_path
from skssm.frontier._selection.space import as_subsets
from skssm.frontier._selection.surrogate import surrogate_near
from skssm.frontier._selection.weights import (
    InclusionEstimate,
    Models,
    Tally,
    effective_share,
    weigh,
)

# With fewer chains, the error that their spread shows is itself off by over a tenth.
_CHAINS = 64
# Beyond this many columns, a greedy step fits only the neighbors that the surrogate
# ranks first. With fewer, making the surrogate takes longer than fitting them all.
_MANY_COLUMNS = 48
_SHORTLIST = 16
# Annealing multiplies the scores by each of these in turn.
_COOLING = 0.5, 0.7, 1.0, 1.5, 2.5, 5.0, 25.0
# Chains get a direct move to each mode whose score is this close to the best.
_NEAR_MODE = 12.0

_MAX_PILOTS = 4
_PILOT_DRAWS = 4  # for each chain
_PILOT_PASSES = 3  # between those draws, which makes them nearly independent
# Effective shares of the importance weights. Above the first, calibrating again gains
# nothing. Below the second in a pilot, or half of it in a full round, rare draws carry
# the weight and hide the true error.
_CLOSE, _POOR = 0.9, 0.25
# Fewer fitted draws would leave rare columns, and their coefficients, to chance.
_MIN_FITS = 512
_FITS_PER_COLUMN = 16
# The first round's Monte Carlo error is itself uncertain, so it must meet this share of
# the tolerance.
_FIRST_GOAL = 0.6
# Chains run for at least this many moves at a time, below which overhead dominates.
_LITTLE_WORK = 1e6
# Draws cost little, so they go on until their own error is this share of the tolerance,
# or the second share once they have taken `_MUCH_WORK`, which is some seconds.
_DRAW_ERRORS = 0.3, 0.7
_MUCH_WORK = 5e7
# Chains that need more draws than this, over the squared tolerance, are stuck.
_MAX_DRAWS = 32

# A round of exact fits is split by model size, so it takes many chains to fill batches.
_EXACT_CHAINS = 512
_ROUNDS_PER_CHECK = 6
_MARGIN = 0.9  # the final weights differ a little from the counts that are checked
# Stretches have lengths in this range of passes. Long ones mix where the surrogate is
# good, and short ones free a chain from a model that it badly underrates.
_STRETCHES = 0.2, 6.0


class Sampler:
    """Draws models until the inclusion probabilities have errors below `tol`."""

    def __init__(
        self,
        candidates: Candidates,
        search: Search,
        tol: float,
        rng: np.random.Generator,
    ) -> None:
        self.candidates, self.space, self.search = candidates, candidates.space, search
        self.tol, self.rng = tol, rng

    def run(self, start: int) -> Outcome:
        """`start` is a good model, which the greedy path may not reach."""
        search, space = self.search, self.space
        many = len(space.free) > _MANY_COLUMNS
        path = greedy_path(search, space, shortlist=self._shortlist if many else None)
        best = search.best_of([path[-1], start])
        if len(search.scores) == 2 ** len(space.free) or search.scores[best] == -np.inf:
            return Outcome(path)
        estimate = None
        if search.n_left:
            self._center_on(best, jumps=[])
            self._find_modes([0, path[-1], start])
            estimate = self._estimate()
        if estimate is None:
            return Outcome(path, std_errors=np.nan)
        if self._is_saturated(search.best_of(search.scores)):
            return Outcome(path, estimate.weights, np.nan)
        return Outcome(path, estimate.weights, estimate.std_errors)

    def _is_saturated(self, subset: int) -> bool:
        """Tell whether BIC or AIC has run to a model that nearly interpolates y.

        Such models are countless isolated peaks. Chains agree only by sticking to one.
        """
        candidates, space = self.candidates, self.space
        if candidates.settings.with_prior or space.masks([subset]).all():
            return False
        terms = space.terms(space.columns([subset]), candidates.sample.fit_intercept)
        return terms.sum() >= candidates.max_terms

    def _shortlist(self, subset: int, neighbors: list[int]) -> list[int]:
        masks = self.space.masks(neighbors)
        scores = surrogate_near(self.candidates, subset).scores(masks)
        return [neighbors[i] for i in np.sort(_highest(scores, _SHORTLIST))]

    def _center_on(self, subset: int, jumps: list[int]) -> None:
        self.surrogate = surrogate_near(self.candidates, subset)
        moves = make_moves(self.space, self.surrogate.similarity(), jumps, self.rng)
        self.chains = Chains(moves, self.candidates.workers, self.rng)

    def _estimate(self) -> InclusionEstimate | None:
        """Return the last estimate that the budget allowed, if it allowed any."""
        tol, share = self.tol, self._calibrate()
        estimate, goal = None, _FIRST_GOAL * tol
        # The weights add about (1 / share - 1) / (4 n_fits) to a variance.
        n_fits = (1 / max(share, _POOR) - 1) / (4 * goal**2)
        n_fits = max(n_fits, _MIN_FITS, _FITS_PER_COLUMN * len(self.space.free))
        is_short = self.search.n_left < 2 * _ROUNDS_PER_CHECK * _EXACT_CHAINS
        while (share > _POOR or is_short) and self.search.n_left:
            estimate = self._weigh_draws(int(n_fits)) or estimate
            if estimate is None or estimate.effective_share < _POOR / 2:
                break
            excess, goal = estimate.std_errors.max() / goal, tol
            if excess <= 1 or n_fits > _MAX_DRAWS / tol**2:
                return estimate
            n_fits *= np.clip(2 * excess**2, 2, 16)
        return self._delayed_acceptance() or estimate

    def _find_modes(self, starts: list[int]) -> None:
        """Find the best models. Center the surrogate there, and link them by moves."""
        search, space = self.search, self.space
        starts = [s for s in starts if search.scores.get(s, -np.inf) > -np.inf]
        ends = self._anneal(space.masks((starts * _CHAINS)[:_CHAINS]))
        best = self._improve_best(ends)
        modes = [s for s in dict.fromkeys(starts + ends) if s != best]
        near = search.visit(modes) > search.scores[best] - _NEAR_MODE
        jumps = [best ^ mode for mode, keep in zip(modes, near, strict=True) if keep]
        self._center_on(best, jumps[: len(space.free)])
        self.states = space.masks([best] * _CHAINS)

    def _anneal(self, states: NDArray) -> list[int]:
        """Cool a chain from each state until it rests on a mode of the surrogate."""
        for factor in _COOLING:
            surrogate = self.surrogate.tempered(factor)
            states = self.chains.advance(surrogate, states, 1, 3)[0][:, 0]
        return as_subsets(states)

    def _improve_best(self, contenders: list[int]) -> int:
        """Return the best model, once none of its neighbors beats it."""
        self.search.visit(contenders)
        best = self.search.best_of(self.search.scores)
        return greedy_path(self.search, self.space, best)[-1]

    def _calibrate(self) -> float:
        """Bring the surrogate to the exact scores. Return its last effective share."""
        for _ in range(_MAX_PILOTS):
            self._draw(1, 4 * _PILOT_PASSES)
            masks, drawn = map(_pooled, self._draw(_PILOT_DRAWS, _PILOT_PASSES))
            exact = self.search.visit(as_subsets(masks))
            share = effective_share(exact - drawn)
            self.surrogate = self.surrogate.calibrated(masks, exact)
            if share > _CLOSE or self.search.n_left < 2 * _MIN_FITS:
                break
        self._improve_best(self._anneal(self.states))
        self.chains.moves = self.chains.moves.focused(masks.mean(axis=0))
        return share

    def _weigh_draws(self, n_fits: int) -> InclusionEstimate | None:
        """Draw from the surrogate, and correct it by up to `n_fits` of the draws."""
        search = self.search
        n_fits = min(n_fits, search.n_left // 2)
        # Other draws must choose the evaluated models than measure their share.
        masks, drawn = map(_pooled, self._draw(_CHAINS))
        subsets = as_subsets(masks)
        repeated = [s for s, n in Counter(subsets).most_common(n_fits // 2) if n > 1]
        highest = [subsets[i] for i in _highest(drawn, min(_SHORTLIST, n_fits // 4))]
        search.visit(repeated + highest)
        known = set(search.scores)

        masks, drawn, subsets = self._draw_enough(n_fits)
        in_sampled = ~_among(subsets, known)
        stride = -(-max(in_sampled.sum(), 1) // max(n_fits, 1))
        picked = stride * np.flatnonzero(in_sampled[::stride])
        search.visit([subsets[i] for i in picked])
        if search.cut_short or n_fits < _CHAINS:
            search.cut_short = True
            return None
        later = self._fitted_since(known)
        is_known = _among(subsets, search.scores.keys() - later)
        picked = picked[~is_known[picked]]
        fitted = [subsets[i] for i in picked]
        sampled = Models(
            fitted, _pooled(masks)[picked], search.visit(fitted), drawn.ravel()[picked]
        )
        tally = Tally.of(masks, is_known.reshape(drawn.shape))
        estimate = weigh(tally, self._evaluated(later), sampled)
        if estimate.std_errors.max() > _FIRST_GOAL * self.tol:
            self.surrogate = self.surrogate.calibrated(sampled.masks, sampled.exact)
        return estimate

    def _draw_enough(self, n_fits: int) -> tuple[NDArray, NDArray, list[int]]:
        """Draw until the chains agree. Return masks, scores and the pooled subsets."""
        evaluated, known = self._evaluated(set()), self.search.scores
        parts: list[tuple[NDArray, ...]] = []
        work = self.chains.work(self.surrogate)
        n_draws = 1 + int(max(8 * n_fits, _LITTLE_WORK / work) / _CHAINS)
        while True:
            masks, drawn = self._draw(n_draws)
            is_known = _among(as_subsets(_pooled(masks)), known).reshape(drawn.shape)
            parts.append((masks, drawn, is_known))
            masks, drawn, is_known = (np.hstack(p) for p in zip(*parts, strict=True))
            is_long = drawn.size * work > _MUCH_WORK
            errors = Tally.of(masks, is_known).own_errors(evaluated)
            excess = errors.max() / (self.tol * _DRAW_ERRORS[is_long])
            if excess <= 1 or drawn.size > _MAX_DRAWS / self.tol**2:
                return masks, drawn, as_subsets(_pooled(masks))
            n_draws = int(drawn.shape[1] * np.clip(1.1 * excess**2 - 1, 0.25, 2))

    def _delayed_acceptance(self) -> InclusionEstimate | None:
        """Run chains on the exact scores, with the surrogate's chains as proposals."""
        search, evaluated = self.search, self._evaluated(set())
        history = self._run_exact_chains(evaluated)
        if len(history) < _ROUNDS_PER_CHECK:
            search.cut_short = True
            return None
        evaluated = self._evaluated(self._fitted_since(evaluated.subsets))
        tally, masks = self._tally(history, evaluated)
        subsets = as_subsets(masks)
        exact = search.visit(subsets)
        sampled = Models(subsets, masks, exact, exact)
        return weigh(tally, evaluated._replace(drawn=evaluated.exact), sampled)

    def _run_exact_chains(self, evaluated: Models) -> list[NDArray]:
        """Return the chains' states after each round."""
        search, rng, tol = self.search, self.rng, self.tol
        states = rng.choice(evaluated.masks, _EXACT_CHAINS, p=softmax(evaluated.exact))
        history: list[NDArray] = []
        while search.n_left > _EXACT_CHAINS + len(self.space.free):
            if len(history) == _ROUNDS_PER_CHECK:  # the states are now typical ones
                exact = search.visit(as_subsets(states))
                self.surrogate = self.surrogate.calibrated(states, exact)
            surrogate = self.surrogate
            passes = rng.permutation(np.geomspace(*_STRETCHES, _EXACT_CHAINS))
            masks, drawn = self.chains.advance(surrogate, states, 1, passes)
            gains = search.visit(as_subsets(masks[:, 0])) - drawn[:, 0]
            gains -= search.visit(as_subsets(states)) - surrogate.scores(states)
            accepted = gains > -rng.exponential(size=_EXACT_CHAINS)
            history.append(states := np.where(accepted[:, None], masks[:, 0], states))
            n_checks, remainder = divmod(len(history), _ROUNDS_PER_CHECK)
            if n_checks > 2 and not remainder:
                tally, _ = self._tally(history, evaluated)
                errors = tally.own_errors(evaluated._replace(drawn=evaluated.exact))
                is_stuck = len(history) * _EXACT_CHAINS > _MAX_DRAWS / tol**2
                if errors.max() <= _MARGIN * tol or is_stuck:
                    break
        return history

    def _tally(
        self, history: list[NDArray], evaluated: Models
    ) -> tuple[Tally, NDArray]:
        """Count the states after the burn-in. Return those in the sampled part too."""
        masks = np.stack(history[len(history) // 3 :], axis=1)
        is_known = _among(as_subsets(_pooled(masks)), set(evaluated.subsets))
        is_known = is_known.reshape(masks.shape[:2])
        return Tally.of(masks, is_known), masks[~is_known]

    def _fitted_since(self, known: Iterable[int]) -> set[int]:
        """Return the sampled models. The best model always counts as evaluated."""
        later = self.search.scores.keys() - known
        return later - {self._improve_best([])}

    def _evaluated(self, later: set[int]) -> Models:
        """Return the fitted models, other than the sampled ones."""
        scores = self.search.scores
        subsets = [s for s in scores if s not in later and scores[s] > -np.inf]
        masks = self.space.masks(subsets)
        exact = self.search.visit(subsets)
        return Models(subsets, masks, exact, self.surrogate.scores(masks))

    def _draw(self, n_draws: int, n_passes: int = 1) -> tuple[NDArray, NDArray]:
        """Go on with the surrogate's chains."""
        masks, drawn = self.chains.advance(
            self.surrogate, self.states, n_draws, n_passes
        )
        self.states = masks[:, -1]
        return masks, drawn


def _pooled(values: NDArray) -> NDArray:
    """Join the chains end to end."""
    return values.reshape(-1, *values.shape[2:])


def _among(subsets: list[int], known: Container[int]) -> NDArray:
    return np.fromiter(map(known.__contains__, subsets), bool, len(subsets))


def _highest(scores: NDArray, count: int) -> NDArray:
    return np.argsort(-scores.round(6), kind="stable")[:count]
