"""Expectation-maximization over chunks of rows, spread over workers."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, log2

import numpy as np
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm._utils.parallel import Workers
from skssm.patches._fit.m_step import MixtureStatistics, accumulate, m_step
from skssm.patches._fit.start import initial_mixture
from skssm.patches._model.mixture import (
    CHUNK_ROWS,
    Mixture,
    e_step,
    resolves_noise_in_float32,
)

# Every task returns K x J scatter matrices, so there must not be many.
_MAX_TASKS = 16
# Rows that the starting values are computed from. More do not improve them.
_START_ROWS = 20_000
# From this many features on, the scatter matrices take most of the time, and are summed
# in float32 if it resolves the noise. The likelihood keeps the precision of the data.
_MANY_FEATURES = 20


@dataclass(frozen=True)
class EMRun:
    """The outcome of EM from one start."""

    mixture: Mixture
    history: list[float]  # mean log-likelihood after each iteration
    converged: bool


def working_bytes(
    n_components: int, n_scales: int, n_features: int, n_init: int
) -> int:
    """Return about how much memory EM needs besides the data."""
    per_pair = 6 * n_features**2 + CHUNK_ROWS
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
    momentum: float = 0.0,
    step: Callable[[EMRun], bool] | None = None,
) -> EMRun:
    """Iterate until the mean log-likelihood of the workers' rows gains under ``tol``.

    Each iteration also repeats the share ``momentum`` of the last one's change.
    ``step`` gets the run so far after each iteration, and returns True to stop.
    """
    statistics, current = sum_statistics(workers, n_rows, mixture)
    history: list[float] = []
    converged, last = False, None
    for remaining in reversed(range(max_iter)):
        proposal = update = m_step(mixture, statistics)
        if momentum and last is not None:
            proposal = _extrapolated(last, update, momentum)
        new_statistics, proposed = sum_statistics(
            workers, n_rows, proposal, remaining > 0
        )
        overshot = proposal is not update and proposed < current
        converged = proposed - current < tol and not overshot
        last = None if overshot else update
        if proposed >= current:  # a plain step falls only at the optimum, by rounding
            mixture, statistics, current = proposal, new_statistics, proposed
        history.append(current)
        if (step and step(EMRun(mixture, history, converged))) or converged:
            break
    return EMRun(mixture, history, converged)


def _extrapolated(old: Mixture, new: Mixture, share: float) -> Mixture:
    weights = new.weights * np.clip(new.weights / old.weights, 0.25, 4) ** share
    covariances = (1 + share) * new.covariances - share * old.covariances
    return Mixture.from_covariances(weights / weights.sum(), new.scales, covariances)


def sum_statistics(
    workers: Workers, n_rows: int, mixture: Mixture, with_statistics: bool = True
) -> tuple[MixtureStatistics, float]:
    """Make an E step. The split ignores ``n_jobs``, so that rounding does too."""
    # A power of two divides evenly among the usual numbers of workers.
    n_tasks = min(2 ** ceil(log2(ceil(n_rows / CHUNK_ROWS))), _MAX_TASKS)
    spans = chunks(0, n_rows, ceil(n_rows / n_tasks))
    parts = workers.map(
        _task_statistics, [(s, mixture, with_statistics) for s in spans]
    )
    statistics, total = next(parts)
    for more, log_likelihood in parts:
        statistics, total = statistics + more, total + log_likelihood
    if not np.isfinite(total):
        raise FloatingPointError("The log-likelihood is not finite.")
    return statistics, total / n_rows


def _task_statistics(
    patches: NDArray, rows: slice, mixture: Mixture, with_statistics: bool
) -> tuple[MixtureStatistics, float]:
    statistics, total = MixtureStatistics.zeros(mixture), 0.0
    single = patches.shape[1] >= _MANY_FEATURES and resolves_noise_in_float32(
        patches[rows]
    )
    for chunk in chunks(rows.start, rows.stop, CHUNK_ROWS):
        posterior, log_density = e_step(mixture, patches[chunk])
        total += float(log_density.sum(dtype=np.float64))
        if with_statistics:
            dtype = np.float32 if single else patches.dtype
            statistics += accumulate(
                patches[chunk].astype(dtype), posterior.astype(dtype)
            )
    return statistics, total
