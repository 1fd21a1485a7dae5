"""Searches over subsets of columns, given any function that scores them.

A subset is a Python integer with one bit per column, so there may be any number.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

# The window holds the models with at least this share of the best one's weight.
_WINDOW = 1e-3
# Neighbours are gathered into rounds of about this many, to fill the batches.
_ROUND = 2048
# Scores closer than this are tied, so that rounding does not steer a search.
_TIE = 1e-7


class Search:
    """The subsets scored so far. Each is scored once, and counts against a budget.

    Parameters
    ----------
    score : callable
        Maps a list of subsets to their log weights: minus infinity where a subset
        cannot be fitted. It also returns whether the user has asked to stop.
    n_columns, budget : int
    """

    def __init__(
        self,
        score: Callable[[list[int]], tuple[list[float], bool]],
        n_columns: int,
        budget: int,
    ) -> None:
        self.scores: dict[int, float] = {}
        self.cut_short = False
        self._score, self._budget = score, budget
        self._bits = [1 << column for column in range(n_columns)]
        self._unexpanded: list[tuple[float, int]] = []
        self._best = -np.inf

    def visit(self, subsets: Iterable[int]) -> None:
        """Score those of the subsets that are new, as far as the budget goes."""
        new = [subset for subset in dict.fromkeys(subsets) if subset not in self.scores]
        allowed = [] if self.cut_short else new[: self._budget - len(self.scores)]
        scores, stopped = self._score(allowed) if allowed else ([], False)
        self.cut_short |= stopped or len(allowed) < len(new)
        for subset, score in zip(allowed, scores, strict=True):
            self.scores[subset] = score
            self._best = max(self._best, score)
            if score >= self._best + np.log(_WINDOW):
                heapq.heappush(self._unexpanded, (-round(score, 6), subset))

    def enumerate(self) -> None:
        self.visit(sorted(range(1 << len(self._bits)), key=int.bit_count))

    def climb(self, start: int = 0) -> list[int]:
        """Add or remove the best column while that helps. Return the path."""
        self.visit([start])
        path = [start]
        while True:
            options = [path[-1], *(path[-1] ^ bit for bit in self._bits)]
            self.visit(options)
            best = self.best_of(options)
            if best == path[-1]:
                return path
            path.append(best)

    def expand_window(self) -> None:
        """Score the neighbours of every model in the window, best model first."""
        while not self.cut_short:
            found: dict[int, None] = {}
            while self._unexpanded and len(found) < _ROUND:
                loss, subset = heapq.heappop(self._unexpanded)
                if -loss >= self._best + np.log(_WINDOW):
                    fresh = (
                        s for s in self._neighbours(subset) if s not in self.scores
                    )
                    found.update(dict.fromkeys(islice(fresh, self._budget)))
                if len(found) > len(self.scores):  # early on, the best moves fast
                    break
            if not found:
                return
            self.visit(found)

    def best_of(self, subsets: list[int]) -> int:
        """Return the first of the subsets that ties with the best of them."""
        scores = np.array([self.scores.get(subset, -np.inf) for subset in subsets])
        return subsets[np.argmax(scores >= scores.max() - _TIE)]

    def _neighbours(self, subset: int) -> Iterator[int]:
        """Yield the subsets one addition, removal or swap away."""
        yield from (subset ^ bit for bit in self._bits)
        absent = [bit for bit in self._bits if not subset & bit]
        for bit in self._bits:
            if subset & bit:
                yield from (subset ^ bit | other for other in absent)
