"""Starts for a long series, tried on a part of its rows."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.run import Seed, Start
from skssm.switching._model.inference import infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows, starts_of

_STRETCH_ROWS = 50  # beyond the lags; much shorter ones hide how long regimes last
# A thinner sample misses rare regimes, and a smaller one ranks the maxima by chance.
_MAX_THINNING = 4
_MIN_ROWS, _ROWS_PER_PARAMETER = 2000, 8
# A stretch's shortfall in likelihood, as a multiple of the one that 5% exceed. Chance
# stays below it: for normal totals it is five standard deviations.
_MAX_SHORTFALL = 3.0
_ROUGH_TOL = 1e-3  # per row; a sample's own maximum is off by about as much


def screened(
    rows: Rows, problem: Problem, seeds: list[Seed], n_jobs: int | None
) -> list[Start]:
    """The best distinct results of the seeds on a sample; in doubt, the seeds too.

    Stretches cannot stand for the series if they would lose a hidden state, known
    regimes or the order of stages.
    """
    constraints, sizes = problem.constraints, problem.constraints.sizes
    least = max(_MIN_ROWS, _ROWS_PER_PARAMETER * problem.vector.size)
    thinning = min(problem.n_scored // least, _MAX_THINNING)
    is_free = constraints.free["transmat"].all() and constraints.free["startprob"].all()
    if (
        thinning < 2
        or sizes.kind.has_hidden_state
        or rows.known is not None
        or not is_free
    ):
        return list(seeds)
    length = _STRETCH_ROWS + 5 * sizes.order
    stretch = np.cumsum(rows.positions % length == 0) - 1
    sample = _sample(rows, stretch, thinning)
    if np.isnan(sample.values).all(axis=0).any():
        return list(seeds)
    tol = max(problem.schedule.tol, _ROUGH_TOL)
    rough = type(problem)(sample, constraints, problem.schedule._replace(tol=tol))
    with Workers(n_jobs, sample) as workers:
        restarts = Restarts(sample, rough, workers)
        restarts.add([Seed(number, rng.spawn(1)[0]) for number, rng in seeds])
        restarts.finish()
    runs = [restarts.runs[k] for k in restarts.ranked()[: problem.n_survivors]]
    margins = -np.diff([run.log_likelihood for run in runs], prepend=np.inf)
    # The second is kept in any case, to show whether the starts agree.
    kept = [k for k, gap in enumerate(margins) if k < 2 or gap > tol * rough.n_scored]
    found = [runs[k].parameters for k in kept]
    is_whole = found and _explains_all(rows, stretch, found[0])
    return [*found, *([] if is_whole else seeds)]


def _explains_all(rows: Rows, stretch: NDArray, parameters: Parameters) -> bool:
    """Whether no stretch is so unlikely that it may hold a regime of its own."""
    terms = np.asarray(infer(rows, parameters, None).chain.log_likelihoods)
    totals = np.bincount(stretch, terms - terms.mean())
    low, middle = np.quantile(totals, [0.05, 0.5])
    return bool(middle - totals.min() < _MAX_SHORTFALL * (middle - low))


def _sample(rows: Rows, stretch: NDArray, thinning: int) -> Rows:
    """One stretch in every `thinning`, as sequences, evenly from loud to quiet ones."""
    lengths = np.bincount(stretch)
    squares = np.einsum("tn,tn->t", rows.zero_filled, rows.zero_filled)
    loudness = np.bincount(stretch, squares) / lengths
    # In single precision, rounding errors do not decide between equal stretches.
    order = np.argsort(-loudness.astype(np.float32), kind="stable")
    is_chosen = np.zeros(len(lengths), dtype=bool)
    is_chosen[order[::thinning]] = True
    kept = np.flatnonzero(is_chosen[stretch])
    bounds = starts_of(lengths[is_chosen])
    return Rows(
        rows.values[kept], bounds, None, rows.inputs[kept], rows.covariates[kept]
    )
