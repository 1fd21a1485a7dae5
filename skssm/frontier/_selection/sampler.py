"""Averaging by sampling: many draws from a surrogate, corrected by a few exact fits.

Where the surrogate is close, importance weights correct its draws. Where it is not, as
with more columns than rows, an exact fit accepts or refuses each stretch of a chain.
Either way the answer tends to that of enumeration, whatever the surrogate's faults.
"""

from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from skssm.frontier._selection.chains import GibbsChain
from skssm.frontier._selection.moves import Moves, make_moves
from skssm.frontier._selection.search import Search
from skssm.frontier._selection.space import as_subsets
from skssm.frontier._selection.surrogate import Surrogate, surrogate_near
from skssm.frontier._selection.weights import (
    InclusionEstimate,
    Models,
    Tally,
    effective_share,
    weigh,
)

# With fewer chains, the error that their spread shows is itself off by over a tenth.
_CHAINS = 64
# Among this many terms, the sweeps of a move take as long as all the rest of it.
_MANY_TERMS = 200
# Below this much work, sending chains to the workers takes longer than running them.
_SHARED_WORK = 4e6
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
_DRAW_ERROR, _LATE_ERROR = 0.3, 0.7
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

    def __init__(self, search: Search, tol: float, rng: np.random.Generator) -> None:
        self.search, self.space, self.tol, self.rng = search, search.space, tol, rng

    def run(self, start: int) -> None:
        """Give the search its weights. `start` is a good model, off the greedy path."""
        search, space = self.search, self.space
        many = len(space.free) > _MANY_COLUMNS
        search.path = search.greedy_path(shortlist=self._shortlist if many else None)
        best = search.best_of([search.path[-1], start])
        if len(search.scores) == 2 ** len(space.free) or search.scores[best] == -np.inf:
            return
        search.std_errors = np.nan  # until there is a sound estimate
        if not search.n_left:
            return
        self._find_modes(best, [0, search.path[-1], start])
        if (estimate := self._estimate()) is None:
            return
        search.weights = estimate.weights
        # BIC or AIC may have run to a model that nearly interpolates y. Such models are
        # countless isolated peaks, and chains agree only by sticking to one.
        best = search.best_of(search.scores)
        is_saturated = space.terms([best]).sum() >= search.max_terms
        is_full = best.bit_count() == len(space.free)
        if is_full or search.settings.with_prior or not is_saturated:
            search.std_errors = estimate.std_errors

    def _shortlist(self, subset: int, neighbors: list[int]) -> list[int]:
        masks = self.space.masks(neighbors)
        scores = surrogate_near(self.search, subset).scores(masks)
        return [neighbors[i] for i in np.sort(_highest(scores, _SHORTLIST))]

    def _center_on(self, subset: int, jumps: list[int]) -> None:
        self.surrogate = surrogate_near(self.search, subset)
        similarity = self.surrogate.similarity()
        self.moves = make_moves(self.space, similarity, jumps, self.rng)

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

    def _find_modes(self, best: int, starts: list[int]) -> None:
        """Find the best models. Center the surrogate there, and link them by moves."""
        search, space = self.search, self.space
        self._center_on(best, jumps=[])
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
            states = self._advance(surrogate, states, 1, 3)[0][:, 0]
        return as_subsets(states)

    def _improve_best(self, contenders: list[int]) -> int:
        """Return the best model, once none of its neighbors beats it."""
        self.search.visit(contenders)
        return self.search.greedy_path(self.search.best_of(self.search.scores))[-1]

    def _calibrate(self) -> float:
        """Bring the surrogate to the exact scores. Return its last effective share."""
        for _ in range(_MAX_PILOTS):
            self._draw(1, 4 * _PILOT_PASSES)
            masks, drawn = map(_pooled, self._draw(_PILOT_DRAWS, _PILOT_PASSES))
            exact = self._exact(masks)
            share = effective_share(exact - drawn)
            self.surrogate = self.surrogate.calibrated(masks, exact)
            if share > _CLOSE or self.search.n_left < 2 * _MIN_FITS:
                break
        self._improve_best(self._anneal(self.states))
        self.moves = self.moves.focused(masks.mean(axis=0))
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

        masks, drawn, is_known = self._draw_enough(n_fits)
        stride = -(-max(np.sum(~is_known), 1) // max(n_fits, 1))
        picked = stride * np.flatnonzero(~is_known.ravel()[::stride])
        exact = self._exact(fitted := _pooled(masks)[picked])
        if search.cut_short or n_fits < _CHAINS:
            search.cut_short = True
            return None
        is_known = _among(masks, known := self._with_best(known))
        kept = ~is_known.ravel()[picked]
        sampled = Models(fitted[kept], exact[kept], drawn.ravel()[picked[kept]])
        estimate = weigh(Tally(masks, is_known), self._evaluated(known), sampled)
        if estimate.std_errors.max() > _FIRST_GOAL * self.tol:
            self.surrogate = self.surrogate.calibrated(sampled.masks, sampled.exact)
        return estimate

    def _draw_enough(self, n_fits: int) -> tuple[NDArray, NDArray, NDArray]:
        """Draw until the chains agree. Return masks, scores, and which were fitted."""
        evaluated = self._evaluated(known := self.search.scores)
        parts: list[tuple[NDArray, ...]] = []
        n_draws = 1 + int(max(8 * n_fits, _LITTLE_WORK / self._work) / _CHAINS)
        while True:
            masks, drawn = self._draw(n_draws)
            parts.append((masks, drawn, _among(masks, known)))
            masks, drawn, is_known = (np.hstack(p) for p in zip(*parts, strict=True))
            is_late = drawn.size * self._work > _MUCH_WORK
            errors = Tally(masks, is_known).own_errors(evaluated)
            excess = errors.max() / self.tol / (_LATE_ERROR if is_late else _DRAW_ERROR)
            if excess <= 1 or drawn.size > _MAX_DRAWS / self.tol**2:
                return masks, drawn, is_known
            n_draws = int(drawn.shape[1] * np.clip(1.1 * excess**2 - 1, 0.25, 2))

    def _delayed_acceptance(self) -> InclusionEstimate | None:
        """Run chains on the exact scores, with the surrogate's chains as proposals."""
        search, rng, tol = self.search, self.rng, self.tol
        known = {subset for subset, score in search.scores.items() if score > -np.inf}
        evaluated = self._evaluated(known, is_exact=True)
        states = rng.choice(evaluated.masks, _EXACT_CHAINS, p=softmax(evaluated.exact))
        history: list[NDArray] = []  # of the states after each round

        def after_burn_in() -> tuple[Tally, NDArray]:
            masks = np.stack(history[len(history) // 3 :], axis=1)
            is_known = _among(masks, known)
            return Tally(masks, is_known), masks[~is_known]

        while search.n_left > _EXACT_CHAINS + len(self.space.free):
            if len(history) == _ROUNDS_PER_CHECK:  # the states are now typical ones
                self.surrogate = self.surrogate.calibrated(states, self._exact(states))
            passes = rng.permutation(np.geomspace(*_STRETCHES, _EXACT_CHAINS))
            masks, drawn = self._advance(self.surrogate, states, 1, passes)
            gains = self._exact(masks[:, 0]) - drawn[:, 0]
            gains -= self._exact(states) - self.surrogate.scores(states)
            accepted = gains > -rng.exponential(size=_EXACT_CHAINS)
            history.append(states := np.where(accepted[:, None], masks[:, 0], states))
            n_checks, remainder = divmod(len(history), _ROUNDS_PER_CHECK)
            if n_checks > 2 and not remainder:
                errors = after_burn_in()[0].own_errors(evaluated)
                is_stuck = len(history) * _EXACT_CHAINS > _MAX_DRAWS / tol**2
                if errors.max() <= _MARGIN * tol or is_stuck:
                    break
        if len(history) < _ROUNDS_PER_CHECK:
            search.cut_short = True
            return None
        known = self._with_best(known)
        tally, masks = after_burn_in()
        sampled = Models(masks, exact := self._exact(masks), exact)
        return weigh(tally, self._evaluated(known, is_exact=True), sampled)

    def _with_best(self, known: set[int]) -> set[int]:
        """Add the best model, which always counts as evaluated, and the way to it."""
        sampled = self.search.scores.keys() - known
        sampled.discard(self._improve_best([]))
        return self.search.scores.keys() - sampled

    def _exact(self, masks: NDArray) -> NDArray:
        return self.search.visit(as_subsets(masks))

    def _evaluated(self, known: Container[int], is_exact: bool = False) -> Models:
        """Return the known models, for chains that move by these or exact scores."""
        scores = self.search.scores
        subsets = [s for s in scores if s in known and scores[s] > -np.inf]
        masks, exact = self.space.masks(subsets), self.search.visit(subsets)
        return Models(masks, exact, exact if is_exact else self.surrogate.scores(masks))

    @property
    def _work(self) -> float:
        """Guess the time of one pass over the columns, in moves among a few terms."""
        return self.moves.per_pass * (1 + (len(self.surrogate.gram) / _MANY_TERMS) ** 2)

    def _draw(self, n_draws: int, n_passes: int = 1) -> tuple[NDArray, NDArray]:
        """Go on with the surrogate's chains."""
        masks, drawn = self._advance(self.surrogate, self.states, n_draws, n_passes)
        self.states = masks[:, -1]
        return masks, drawn

    def _advance(
        self, surrogate: Surrogate, states: NDArray, n_draws: int, n_passes: ArrayLike
    ) -> tuple[NDArray, NDArray]:
        """Return draws from each state on, (chains, draws, columns), and their scores.

        Draws are `n_passes` apart, which may differ by chain. Each chain has its own
        seed, so the split among the workers changes nothing.
        """
        workers, passes = self.search.workers, np.broadcast_to(n_passes, len(states))
        seeds = self.rng.integers(2**64, size=len(states), dtype=np.uint64)
        n_steps = np.ceil(passes * self.moves.per_pass).astype(np.intp)
        is_shared = n_draws * passes.sum() * self._work > _SHARED_WORK
        n_tasks = min(workers.n_workers, len(states)) if is_shared else 1
        tasks = (
            (surrogate, self.moves, states[part], seeds[part], n_draws, n_steps[part])
            for part in np.array_split(np.arange(len(states)), n_tasks)
        )
        results = zip(*workers.map(_run_chains, tasks), strict=True)
        masks, log_squares = map(np.concatenate, results)
        return masks, surrogate.scores(masks, log_squares)


def _run_chains(_: Any, surrogate: Surrogate, moves: Moves, *chains: Any) -> tuple:
    return GibbsChain(surrogate, moves).run(*chains)


def _pooled(values: NDArray) -> NDArray:
    """Join the chains end to end."""
    return values.reshape(-1, *values.shape[2:])


def _among(masks: NDArray, known: Container[int]) -> NDArray:
    """Mark which of the chains' draws are known."""
    found = map(known.__contains__, as_subsets(_pooled(masks)))
    return np.fromiter(found, bool).reshape(masks.shape[:2])


def _highest(scores: NDArray, count: int) -> NDArray:
    return np.argsort(-scores.round(6), kind="stable")[:count]
