"""Rows that stand in for a series during the search: filled, or thinned."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.problem import Problem
from skssm.switching._fit.starts.features import winsorize_and_fill
from skssm.switching._model.inference import infer, pass_work
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows, starts_of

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


def explains_all(rows: Rows, parameters: Parameters) -> bool:
    """Whether no stretch is so unlikely that it may hold a regime of its own."""
    terms = np.asarray(infer(rows, parameters, None).chain.log_likelihoods)
    totals = np.bincount(_stretches(rows, parameters.sizes.order), terms - terms.mean())
    low, middle = np.quantile(totals, [0.05, 0.5])
    return bool(middle - totals.min() < _MAX_SHORTFALL * (middle - low))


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
