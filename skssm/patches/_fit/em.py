"""Expectation-maximisation over chunks of rows, spread over workers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.patches._fit.m_step import Moments, accumulate, m_step
from skssm.patches._fit.start import initial_mixture
from skssm.patches._model.mixture import Mixture, e_step

_CHUNK_ROWS = 4096
# Every task returns K x J scatter matrices, so there must not be many.
_MOST_TASKS = 16
_START_ROWS = 20_000


@dataclass(frozen=True)
class Run:
    """The outcome of EM from one start."""

    mixture: Mixture
    history: list[float]  # mean log-likelihood after each iteration
    converged: bool


def chunks(start: int, stop: int, size: int = _CHUNK_ROWS) -> list[slice]:
    """Cut a range of rows into pieces whose temporaries stay in the cache."""
    return [slice(row, min(row + size, stop)) for row in range(start, stop, size)]


def working_bytes(
    n_components: int, n_scales: int, n_features: int, n_init: int
) -> int:
    """Return about how much memory EM needs besides the data."""
    per_pair = 6 * n_features**2 + _CHUNK_ROWS
    return 8 * n_components * (n_scales * per_pair + (2 * n_init + 8) * n_features**2)


def draw_start(
    patches: NDArray, n_components: int, scales: NDArray, rng: np.random.Generator
) -> Mixture:
    """Return starting values from a sample of the whitened ``patches``.

    It is drawn by rank of length, so that the order of the rows does not matter.
    """
    by_length = np.argsort(np.einsum("na,na->n", patches, patches), kind="stable")
    rows = rng.choice(by_length, min(len(patches), _START_ROWS), replace=False)
    return initial_mixture(patches[rows], n_components, scales, rng)


def run_em(
    workers: Workers,
    n_rows: int,
    mixture: Mixture,
    max_iter: int,
    tol: float,
    step: Callable[[], bool] = bool,
) -> Run:
    """Iterate until the mean log-likelihood of the workers' rows gains under ``tol``.

    ``step`` is called after each iteration, and returns True to stop.
    """
    moments, current = statistics(workers, n_rows, mixture)
    history: list[float] = []
    converged = False
    for remaining in reversed(range(max_iter)):
        proposal = m_step(mixture, moments)
        new_moments, proposed = statistics(workers, n_rows, proposal, remaining > 0)
        converged = proposed - current < tol
        if proposed >= current:  # false only at the optimum, by rounding
            mixture, moments, current = proposal, new_moments, proposed
        history.append(current)
        if step() or converged:
            break
    return Run(mixture, history, converged)


def run_restart(
    patches: NDArray, start: Mixture, max_iter: int, tol: float
) -> Run | None:
    """Run EM inside one task. Return None if it breaks down."""
    try:
        with Workers(1, patches) as workers:
            return run_em(workers, len(patches), start, max_iter, tol)
    except (np.linalg.LinAlgError, FloatingPointError):
        return None


def statistics(
    workers: Workers, n_rows: int, mixture: Mixture, with_moments: bool = True
) -> tuple[Moments, float]:
    """Make an E step. The split ignores ``n_jobs``, so that rounding does too."""
    n_tasks = min(2 ** ((n_rows - 1) // _CHUNK_ROWS).bit_length(), _MOST_TASKS)
    spans = chunks(0, n_rows, -(-n_rows // n_tasks))
    parts = workers.map(_task_statistics, [(s, mixture, with_moments) for s in spans])
    moments, total = next(parts)
    for more, log_likelihood in parts:
        moments, total = moments + more, total + log_likelihood
    if not np.isfinite(total):
        raise FloatingPointError("The log-likelihood is not finite.")
    return moments, total / n_rows


def _task_statistics(
    patches: NDArray, rows: slice, mixture: Mixture, with_moments: bool
) -> tuple[Moments, float]:
    moments, total = Moments.zeros(mixture), 0.0
    for chunk in chunks(rows.start, rows.stop):
        posterior, log_density = e_step(mixture, patches[chunk])
        total += float(log_density.sum(dtype=np.float64))
        if with_moments:
            moments += accumulate(patches[chunk], posterior)
    return moments, total
