"""The search for the best maximum: which starts are tried, and when it ends."""

from functools import partial

import numpy as np

from skssm.switching._fit.cheaper_rows import cheaper_rows, explains_all
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.run import Start
from skssm.switching._fit.starts.moves import moves
from skssm.switching._model.inference import pass_work
from skssm.switching._model.parameters import Sizes
from skssm.switching._model.rows import Rows

# The multiplications in one pass of every start: a twentieth of a second.
_START_WORK = 1e8
_HIDDEN_STARTS, _STARTS = (2, 9), (6, 32)  # the fewest and the most
_ROWS_PER_START = 8  # a short series has few labellings
_FIRST_WAVES = {True: 6, False: 12}  # by whether the rows are ample
_QUORUM = 0.7  # of the starts
MAX_MOVE_ROUNDS = 4
_ROUGH_TOL = 1e-3  # per row; the maximum of the cheaper rows is off by about as much
_MIN_CERTAINTY = 0.95  # the mean probability of the likeliest regime
_MAX_MISFIT, _N_LAGS = 4.5, 24  # in standard errors, and up to a season


def default_n_starts(rows: Rows, sizes: Sizes) -> int:
    """The most starts for ``n_init="auto"``: fewer where a pass is costly."""
    bounds = _HIDDEN_STARTS if sizes.kind.has_hidden_state else _STARTS
    count = np.clip(_START_WORK / pass_work(rows, sizes), *bounds)
    return int(min(count, max(len(rows) / _ROWS_PER_START, 2)))


def first_starts(problem: Problem, rngs: list[np.random.Generator]) -> list[Start]:
    rngs = rngs if problem.needs_restarts else rngs[:1]
    return [partial(Problem.starts, index=k, rng=rng) for k, rng in enumerate(rngs)]


def is_settled(restarts: Restarts) -> bool:
    """Whether enough runs agree on the leader's maximum to trust it."""
    quorum = 2 if restarts.problem.is_ample else _QUORUM * len(restarts.families)
    return restarts.n_agreeing() >= quorum


def search(restarts: Restarts, rngs: list[np.random.Generator]) -> None:
    """Race a start from each generator and, unless they agree, moves from the leader.

    A search that stops early takes its starts in waves.
    """
    problem = restarts.problem
    cheaper = cheaper_rows(problem) if problem.needs_restarts else None
    if cheaper is not None and _search_through(cheaper, restarts, rngs):
        return
    wave, later = first_starts(problem, rngs), []
    if problem.schedule.stops_early:
        count = _FIRST_WAVES[problem.is_ample]
        wave, later = wave[:count], wave[count:]
    if problem.schedule.stops_early and problem.is_ample:
        restarts.add(wave[:2])
        wave = wave[2:]
        # A move keeps most regimes, and so needs fewer passes than a fresh start.
        if problem.is_costly and problem.max_moves:
            wave, later, rngs = [], [], rngs[:2]
        elif is_settled(restarts) and _is_clear(restarts):
            wave = []
    for starts in wave, later:
        restarts.race(starts)
        if is_settled(restarts):
            return
    race_moves(restarts, rngs)


def race_moves(restarts: Restarts, rngs: list[np.random.Generator]) -> None:
    """Race rounds of moves from the leader, until one finds no better maximum."""
    problem, rng = restarts.problem, rngs[0].spawn(1)[0]  # workers may use up copies
    count = max(4 * (len(rngs) // 3), 2 * problem.schedule.stops_early)
    count = min(count, problem.max_moves)
    for turn in range(MAX_MOVE_ROUNDS if count and restarts.runs else 0):
        leader, turns = restarts.leader, range(turn * count, (turn + 1) * count)
        families = [restarts.families[restarts.ranked()[0]]] * count
        restarts.race([*moves(problem, leader.parameters, turns, rng)], families)
        if restarts.is_same(leader, restarts.leader):
            return


def _search_through(
    rows: Rows, restarts: Restarts, rngs: list[np.random.Generator]
) -> bool:
    """Race the best two maxima of cheaper rows. Return whether the winner can stand."""
    problem = restarts.problem
    schedule = problem.schedule._replace(tol=max(problem.schedule.tol, _ROUGH_TOL))
    rough_problem = type(problem)(rows, problem.constraints, schedule)
    rough_problem.is_ample = problem.is_ample
    with Restarts(rough_problem, restarts.n_workers) as rough:
        search(rough, [rng.spawn(1)[0] for rng in rngs])
    runs = rough.best_runs()[:2]
    is_one = len(runs) == 2 and rough.is_same(*runs)
    restarts.race([run.parameters for run in (runs[:1] if is_one else runs)])
    if restarts.runs and len(rows) < len(problem.rows):
        return explains_all(problem.rows, restarts.leader.parameters)
    # A maximum that few starts found may owe its lead to the draws in the gaps.
    if not problem.is_ample and rough.n_agreeing() < len(rough.families) / 3:
        race_moves(restarts, rngs[:3])
    return bool(restarts.runs)


def _is_clear(restarts: Restarts) -> bool:
    """Whether the leader's regimes are distinct, and leave normal white noise.

    If not, two starts that agree miss a better maximum in one real series of seven.
    Regimes that may differ in more than each channel's mean and variance never pass.
    """
    problem, values = restarts.problem, restarts.problem.rows.values
    if problem.constraints.n_saturating_rows > 1:
        return False
    proba = restarts.proba([restarts.leader])[0]
    shares, labels = proba / proba.sum(axis=0), proba.argmax(axis=1)
    errors = values - (shares.T @ values)[labels]
    errors /= np.sqrt(shares.T @ errors**2 + 1e-300)[labels]
    # Each term of the lagged products and of the tails has a mean of 0 and a variance
    # of 1, if the errors are normal and white.
    squares = (errors**2 - 1) / 2**0.5
    spectra = np.abs(np.fft.rfft(np.vstack([errors.T, squares.T]))) ** 2
    products = np.fft.irfft(spectra, len(errors))[:, 1 : _N_LAGS + 1]
    tails = (2 * squares**2 - 2).sum(axis=0) / 24**0.5
    misfit = np.abs(np.append(products, tails)).max() / np.sqrt(len(errors))
    return bool(misfit < _MAX_MISFIT and proba.max(axis=1).mean() > _MIN_CERTAINTY)
