"""Many chains on a surrogate, run side by side."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.parallel import Workers
from skssm.frontier._model.sample import Sample
from skssm.frontier._selection.chains import GibbsChain
from skssm.frontier._selection.moves import Moves
from skssm.frontier._selection.surrogate import Surrogate

# Among this many terms, the sweeps of a move take as long as all the rest of it.
_MANY_TERMS = 200
# Below this much work, sending chains to the workers takes longer than running them.
_SHARED_WORK = 4e6


@dataclass
class Chains:
    moves: Moves
    workers: Workers
    rng: np.random.Generator

    def work(self, surrogate: Surrogate) -> float:
        """Guess the time of one pass over the columns, in moves among a few terms."""
        return self.moves.per_pass * (1 + (len(surrogate.gram) / _MANY_TERMS) ** 2)

    def advance(
        self, surrogate: Surrogate, states: NDArray, n_draws: int, n_passes: ArrayLike
    ) -> tuple[NDArray, NDArray]:
        """Return draws from each state on, (chains, draws, columns), and their scores.

        Draws are `n_passes` apart, which may differ by chain. Each chain has its own
        seed, so the split among the workers changes nothing.
        """
        seeds = self.rng.integers(2**64, size=len(states), dtype=np.uint64)
        passes = np.broadcast_to(n_passes, len(states))
        n_steps = np.ceil(passes * self.moves.per_pass).astype(np.intp)
        is_shared = n_draws * passes.sum() * self.work(surrogate) > _SHARED_WORK
        n_tasks = min(self.workers.n_workers, len(states)) if is_shared else 1
        tasks = (
            (surrogate, self.moves, states[part], seeds[part], n_draws, n_steps[part])
            for part in np.array_split(np.arange(len(states)), n_tasks)
        )
        results = zip(*self.workers.map(_run, tasks), strict=True)
        masks, log_squares = map(np.concatenate, results)
        return masks, surrogate.scores(masks, log_squares)


def _run(
    _: Sample,
    surrogate: Surrogate,
    moves: Moves,
    states: NDArray,
    seeds: NDArray,
    n_draws: int,
    n_steps: NDArray,
) -> tuple[NDArray, NDArray]:
    return GibbsChain(surrogate, moves).run(states, seeds, n_draws, n_steps)
