"""Starts for a long series, tried on a part of its rows."""

import numpy as np

from skssm._utils.parallel import Workers
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.run import Seed, Start
from skssm.switching._model.rows import Rows, starts_of

_STRETCH_ROWS = 50  # beyond the lags; much shorter ones hide how long regimes last
# A thinner sample misses rare regimes, and a smaller one ranks the maxima by chance.
_MOST_THINNING = 4
_LEAST_ROWS, _ROWS_PER_PARAMETER = 2000, 8
_ROUGH_TOL = 1e-3  # per row; a sample's own maximum is off by about as much


def screened(
    rows: Rows, problem: Problem, seeds: list[Seed], n_jobs: int | None
) -> list[Start]:
    """The best distinct results of the seeds on a sample, or else the seeds.

    Stretches cannot stand for the series if they would lose a hidden state, known
    regimes or the order of stages.
    """
    constraints, sizes = problem.constraints, problem.constraints.sizes
    least = max(_LEAST_ROWS, _ROWS_PER_PARAMETER * problem.vector.size)
    thinning = min(problem.n_scored // least, _MOST_THINNING)
    is_free = constraints.free["transmat"].all() and constraints.free["startprob"].all()
    if (
        thinning < 2
        or sizes.kind.has_hidden_state
        or rows.known is not None
        or not is_free
    ):
        return list(seeds)
    sample = _stretches(rows, _STRETCH_ROWS + 5 * sizes.order, thinning)
    if np.isnan(sample.values).all(axis=0).any():
        return list(seeds)
    tol = max(problem.schedule.tol, _ROUGH_TOL)
    rough = type(problem)(sample, constraints, problem.schedule._replace(tol=tol))
    with Workers(n_jobs, sample) as workers:
        restarts = Restarts(sample, rough, workers)
        restarts.add([Seed(number, rng.spawn(1)[0]) for number, rng in seeds])
        restarts.finish()
    runs = [restarts.runs[k] for k in restarts.ranked()[: problem.n_candidates]]
    drops = -np.diff([run.log_likelihood for run in runs], prepend=np.inf)
    # The second is kept in any case, to show whether the starts agree.
    kept = [k for k, drop in enumerate(drops) if k < 2 or drop > tol * rough.n_scored]
    return [runs[k].parameters for k in kept] or list(seeds)


def _stretches(rows: Rows, length: int, thinning: int) -> Rows:
    """One stretch in every `thinning`, as sequences, evenly from loud to quiet ones."""
    stretch = np.cumsum(rows.positions % length == 0) - 1
    lengths = np.bincount(stretch)
    squares = np.einsum("tn,tn->t", rows.zero_filled, rows.zero_filled)
    loudness = np.bincount(stretch, squares) / lengths
    # In single precision, rounding errors do not decide between equal stretches.
    order = np.argsort(-loudness.astype(np.float32), kind="stable")
    is_chosen = np.zeros(len(lengths), dtype=bool)
    is_chosen[order[::thinning]] = True
    kept = np.flatnonzero(is_chosen[stretch])
    bounds = starts_of(lengths[is_chosen])
    return Rows(rows.values[kept], bounds, None, rows.inputs[kept], rows.drivers[kept])
