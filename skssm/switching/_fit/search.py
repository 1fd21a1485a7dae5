"""The search for the best maximum: which starts are tried, and on which rows."""

from dataclasses import replace
from operator import methodcaller

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.problem import Problem
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.run import Start
from skssm.switching._fit.starts.features import winsorize_and_fill
from skssm.switching._fit.starts.moves import moves
from skssm.switching._model.inference import infer, pass_work
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows, starts_of

# The multiplications in one pass of every start: a twentieth of a second.
_START_WORK = 1e8
_HIDDEN_STARTS, _STARTS = (2, 9), (6, 32)  # the fewest and the most
_ROWS_PER_START = 8  # a short series has few labellings
_FIRST_WAVES = {True: 6, False: 12}  # by whether the rows are ample
_QUORUM = 0.7  # of the starts
MAX_MOVE_ROUNDS = 4
_ROUGH_TOL = 1e-3  # per row; the maximum of the cheaper rows is off by about as much
# Of a pass with two regimes, and with more. Below it, the fixed cost of a step matters
# more, and the draws in the gaps often lead to a lower maximum.
_MIN_GAP_WORK = 1.1e6, 3e6
_MAX_FILLED_RUN = 10  # rows; the draws in a longer gap could pass for a regime
_STRETCH_ROWS = 50  # beyond the lags; much shorter ones hide how long regimes last
# A thinner sample misses rare regimes, and a smaller one ranks the maxima by chance.
_MAX_THINNING = 4
_MIN_ROWS, _ROWS_PER_COEF = 2000, 50
# A stretch's shortfall in likelihood, as a multiple of the one that 5% exceed. Chance
# stays below it: for normal totals it is five standard deviations.
_MAX_SHORTFALL = 3.0
_MIN_CERTAINTY = 0.95  # the mean probability of the likeliest regime
_MAX_MISFIT, _N_LAGS = 4.5, 24  # in standard errors, and up to a season


def default_n_starts(rows: Rows, sizes: Sizes) -> int:
    """The most starts for ``n_init="auto"``: fewer where a pass is costly."""
    bounds = _HIDDEN_STARTS if sizes.kind.has_hidden_state else _STARTS
    count = np.clip(_START_WORK / pass_work(rows, sizes), *bounds)
    return int(min(count, max(len(rows) / _ROWS_PER_START, 2)))


def first_starts(problem: Problem, rngs: list[np.random.Generator]) -> list[Start]:
    rngs = rngs if problem.needs_restarts else rngs[:1]
    return [methodcaller("starts", index, rng) for index, rng in enumerate(rngs)]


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
        return _explains_all(problem.rows, restarts.leader.parameters)
    # A maximum that few starts found may owe its lead to the draws in the gaps.
    if not problem.is_ample and rough.n_agreeing() < len(rough.families) / 3:
        race_moves(restarts, rngs[:3])
    return bool(restarts.runs)


def cheaper_rows(problem: Problem) -> Rows | None:
    """Rows with about the same maxima, if there are any that are much cheaper.

    Stretches cannot stand for the series if they would lose known regimes or the order
    of stages.
    """
    rows, constraints, sizes = problem.rows, problem.constraints, problem.sizes
    if (
        rows.missing.size
        and pass_work(rows, sizes) > _MIN_GAP_WORK[sizes.n_regimes > 2]
    ):
        is_missing = np.isnan(rows.values)
        totals = is_missing.cumsum(axis=0)
        in_window = totals[_MAX_FILLED_RUN:] - totals[:-_MAX_FILLED_RUN]
        if (in_window == _MAX_FILLED_RUN).sum() < is_missing.size / 100:
            drawn = winsorize_and_fill(rows, constraints.floor)
            return replace(rows, values=np.where(is_missing, drawn, rows.values))
    n_coefs = sizes.n_regimes * max(constraints.n_saturating_rows, 1)
    least = max(_MIN_ROWS, _ROWS_PER_COEF * n_coefs)
    thinning = min(problem.n_scored // least, _MAX_THINNING)
    is_free = constraints.free["transmat"].all() and constraints.free["startprob"].all()
    if thinning < 2 or rows.known is not None or not is_free:
        return None
    sample = _sample(rows, _stretches(rows, sizes.order), thinning)
    return None if np.isnan(sample.values).all(axis=0).any() else sample


def _explains_all(rows: Rows, parameters: Parameters) -> bool:
    """Whether no stretch is so unlikely that it may hold a regime of its own."""
    terms = np.asarray(infer(rows, parameters, None).chain.log_likelihoods)
    totals = np.bincount(_stretches(rows, parameters.sizes.order), terms - terms.mean())
    low, middle = np.quantile(totals, [0.05, 0.5])
    return bool(middle - totals.min() < _MAX_SHORTFALL * (middle - low))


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


def _stretches(rows: Rows, order: int) -> NDArray:
    """The number of each row's stretch."""
    return np.cumsum(rows.positions % (_STRETCH_ROWS + 5 * order) == 0) - 1


def _sample(rows: Rows, stretch: NDArray, thinning: int) -> Rows:
    """One stretch in every `thinning`, as sequences, evenly from loud to quiet ones."""
    lengths = np.bincount(stretch)
    squares = np.einsum("tn,tn->t", rows.zero_filled, rows.zero_filled)
    loudness = np.bincount(stretch, squares) / lengths
    # In single precision, rounding errors do not decide between equal stretches.
    order = np.argsort(-loudness.astype(np.float32), kind="stable")
    is_chosen = np.zeros(len(lengths), dtype=bool)
    is_chosen[order[::thinning]] = True
    return rows.take(np.flatnonzero(is_chosen[stretch]), starts_of(lengths[is_chosen]))
