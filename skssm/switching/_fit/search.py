"""The search for the best maximum: which starts are tried, and in what order."""

from collections.abc import Callable, Sequence

import numpy as np

from skssm._utils.parallel import Workers
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.run import Seed, Start
from skssm.switching._fit.screening import cheaper_rows, explains_all
from skssm.switching._fit.starts.moves import moves
from skssm.switching._model.inference import pass_work
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows

# The multiplications in one pass of every start: a twentieth of a second.
_START_WORK = 1e8
_MAX_HIDDEN_STARTS, _MAX_STARTS = 9, 32
_ROWS_PER_START = 8  # a short series has few labellings
_FIRST_WAVES = {True: 6, False: 12}  # by whether the rows are ample
_QUORUM = 0.7  # of the starts
_MAX_MOVE_ROUNDS = 4
_ROUGH_TOL = 1e-3  # per row; the maximum of the cheaper rows is off by about as much


def default_n_starts(rows: Rows, sizes: Sizes) -> int:
    """The most starts for ``n_init="auto"``: fewer where a pass is costly."""
    if sizes.kind.has_hidden_state:
        count = np.clip(_START_WORK / pass_work(rows, sizes), 2, _MAX_HIDDEN_STARTS)
    else:
        count = np.clip(_START_WORK / pass_work(rows, sizes), 6, _MAX_STARTS)
    return int(min(count, max(len(rows) / _ROWS_PER_START, 2)))


def max_n_starts(n_seeds: int) -> int:
    """A bound on the starts that `search` makes of so many seeds."""
    return n_seeds + _MAX_MOVE_ROUNDS * Problem.max_moves + 2


def search(
    restarts: Restarts,
    starts: list[np.random.Generator] | Parameters,
    before_race: Callable[[Restarts], None] | None = None,
) -> None:
    """Race a start from each generator, then moves from the leader while they gain.

    A search that stops early takes its starts in two waves. With a step `before_race`,
    which may add second starts, there is only one.
    """
    problem, rows = restarts.problem, restarts.rows

    def race(wave: Sequence[Start]) -> None:
        restarts.add(wave)
        if before_race and not restarts.stopped:
            before_race(restarts)
        restarts.race()

    if isinstance(starts, Parameters):
        return race([starts])
    if not problem.needs_restarts(rows):
        return race([Seed(0, starts[0])])
    rng = starts[0].spawn(1)[0]  # workers may use up the others, or copies
    seeds = [Seed(*start) for start in enumerate(starts)]
    if (cheaper := cheaper_rows(rows, problem)) is not None:
        race(_rough_starts(cheaper, restarts, starts))
        if restarts.runs and explains_all(rows, restarts.leader.parameters):
            return None
    can_move = rows.known is None and not problem.constraints.pins_regimes
    n_first, n_moves = len(seeds), min(4 * (len(seeds) // 3), problem.max_moves)
    if problem.schedule.stops_early:
        n_moves = min(max(n_moves, 2), problem.max_moves)
    if problem.schedule.stops_early and not before_race:
        n_first = _FIRST_WAVES[problem.is_ample]
        # A move keeps most regimes, and so needs fewer passes than a fresh start.
        if problem.is_costly and can_move and n_moves:
            seeds, n_moves = seeds[:2], 2
    # Second starts come from first ones, and may agree on merging two regimes of three.
    can_settle = not before_race or problem.constraints.sizes.n_regimes == 2
    for wave in filter(None, (seeds[:n_first], seeds[n_first:])):
        race(wave)
        quorum = 2 if problem.is_ample else _QUORUM * restarts.n_starts
        if restarts.stopped or (can_settle and restarts.n_agreeing() >= quorum):
            return None
    if restarts.runs and can_move and n_moves:
        _move(restarts, n_moves, rng)


def _move(restarts: Restarts, count: int, rng: np.random.Generator) -> None:
    """Race rounds of moves from the leader, until one finds no better maximum."""
    rows, problem = restarts.rows, restarts.problem
    for first in range(0, _MAX_MOVE_ROUNDS * count, count):
        leader, turns = restarts.leader, range(first, first + count)
        family = [restarts.ranked()[0]] * count
        restarts.add(moves(rows, problem, leader.parameters, turns, rng), family)
        restarts.race()
        if restarts.stopped or restarts.is_same(leader, restarts.leader):
            return


def _rough_starts(
    rows: Rows, restarts: Restarts, generators: list[np.random.Generator]
) -> list[Start]:
    """The best result of a search on cheaper rows, and the next if it differs."""
    problem = restarts.problem
    schedule = problem.schedule._replace(tol=max(problem.schedule.tol, _ROUGH_TOL))
    rough_problem = type(problem)(rows, problem.constraints, schedule)
    rough_problem.is_ample = problem.is_ample
    with Workers(restarts.workers.n_workers, rows) as workers:
        rough = Restarts(rows, rough_problem, workers)
        search(rough, [rng.spawn(1)[0] for rng in generators])
    runs = rough.best_runs()[:2]
    is_one = len(runs) == 2 and rough.is_same(*runs)
    return [run.parameters for run in (runs[:1] if is_one else runs)]
