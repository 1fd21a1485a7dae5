"""The moves of the sampler's chains.

A move flips a fixed set of columns, and is tried without regard to the chain's state.
It undoes itself, so choosing between its two ends by their weights is a Gibbs step.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._selection.space import Space, as_subsets

# The list of moves holds this many passes over the columns, each with other partners.
_PASSES = 8
# The cost of judging a move grows with the square of its terms. Wider moves than this
# are proposed less often, or one categorical of many levels would take all the time.
_WIDE_MOVE = 4
# A column that is nearly always in, or out, needs fewer updates for the same error.
# With less than this share of them, a chain would be slow to leave a rare state.
_MIN_CHANCE = 0.25


class Moves(NamedTuple):
    starts: NDArray  # move i flips ``columns[starts[i]:starts[i + 1]]``
    columns: NDArray
    chance: NDArray  # that a move is tried when its turn comes
    max_terms: int  # in any move
    needs: NDArray  # (pairs, 2): a column, and another that it requires

    @property
    def per_pass(self) -> int:
        return len(self.chance) // _PASSES

    def focused(self, frequencies: NDArray) -> "Moves":
        """Spend most of the time on the columns whose inclusion is in doubt."""
        shares = np.clip(8 * frequencies * (1 - frequencies), _MIN_CHANCE, 1)
        factors = np.maximum.reduceat(shares[self.columns], self.starts[:-1])
        return self._replace(chance=self.chance * factors)


def make_moves(
    space: Space, similarity: NDArray, jumps: list[int], rng: np.random.Generator
) -> Moves:
    """List the moves.

    Single flips alone cross slowly between columns that stand in for each other, that
    matter only together, or that require each other. So a column also moves with a
    partner, drawn in proportion to `similarity`, and with some of its requirements.
    `jumps` are further sets of columns: the differences between modes.
    """
    n_columns = len(space.free)
    needs = np.argwhere(space.masks(space.needs) & ~np.eye(n_columns, dtype=bool))
    partners = [rng.choice(n_columns, _PASSES, p=row / row.sum()) for row in similarity]
    dependent = np.unique(needs[:, 0]).tolist()
    flips = []
    for turn in range(_PASSES):
        for bit in rng.permutation(n_columns).tolist():
            flips += [1 << bit, 1 << bit | 1 << int(partners[bit][turn])]
        # The first pass takes all of a column's requirements, and later ones fewer.
        taken = rng.random((len(dependent), n_columns)) >= turn / _PASSES
        for bit, some in zip(dependent, as_subsets(taken), strict=True):
            flips.append(space.needs[bit] & (some | space.users[bit]))
        flips += jumps
    masks = space.masks(flips)
    n_terms = np.einsum("mc,c->m", masks, np.bincount(space.owners)[space.free])
    moves, columns = np.nonzero(masks)
    starts = np.searchsorted(moves, np.arange(len(masks) + 1))
    chance = np.minimum(1, (_WIDE_MOVE / n_terms) ** 2)
    return Moves(starts, columns.copy(), chance, int(n_terms.max()), needs)
