"""Searches over subsets of columns, given any function that scores them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._selection.space import Space

# Scores closer than this are tied, so that rounding does not steer a search.
_TIE = 1e-7

# Given a subset and its neighbors, returns those that are worth fitting.
Shortlist = Callable[[int, list[int]], list[int]]


class Search:
    """The subsets scored so far. Each is scored once, and counts against a budget.

    Parameters
    ----------
    score : callable
        Maps a list of subsets to their log weights: minus infinity where a subset
        cannot be fitted. It also returns whether the user has asked to stop.
    budget : int
    """

    def __init__(
        self, score: Callable[[list[int]], tuple[list[float], bool]], budget: int
    ) -> None:
        self.scores: dict[int, float] = {}  # in the order of the visits
        self.cut_short = False
        self._score, self._budget = score, budget

    @property
    def n_left(self) -> int:
        return 0 if self.cut_short else self._budget - len(self.scores)

    def visit(self, subsets: list[int]) -> NDArray:
        """Return the subsets' scores, or minus infinity once the budget is spent."""
        new = [subset for subset in dict.fromkeys(subsets) if subset not in self.scores]
        allowed = new[: self.n_left]
        scores, stopped = self._score(allowed) if allowed else ([], False)
        self.cut_short |= stopped or len(allowed) < len(new)
        self.scores.update(zip(allowed, scores, strict=True))
        return np.array([self.scores.get(subset, -np.inf) for subset in subsets])

    def best_of(self, subsets: Iterable[int]) -> int:
        """Return the first of the subsets that ties with the best of them."""
        subsets = list(subsets)
        scores = self.visit(subsets)
        return subsets[np.argmax(scores >= scores.max() - _TIE)]


class Outcome(NamedTuple):
    """What a search found, besides the scores."""

    path: list[int]  # of the greedy search from the forced columns
    # A sampler's weights, and the errors of its free columns' inclusion probabilities.
    # Otherwise each model's weight follows from its own score.
    weights: dict[int, float] | None = None
    std_errors: NDArray | float = 0.0


def greedy_path(
    search: Search, space: Space, start: int = 0, shortlist: Shortlist | None = None
) -> list[int]:
    """Add or remove the best column while that helps."""
    search.visit([start])
    path = [start]
    while True:
        options = [space.flipped(path[-1], bit) for bit in range(len(space.free))]
        if shortlist is not None and search.n_left:
            options = shortlist(path[-1], options)
        best = search.best_of([path[-1], *options])
        if best == path[-1]:
            return path
        path.append(best)
