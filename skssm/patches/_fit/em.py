"""Expectation-maximization from several starts, or from the last fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from math import ceil, log2
from operator import add

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skssm._utils.memory import chunks
from skssm._utils.parallel import Workers, one_blas_thread
from skssm._utils.warn import warn
from skssm.patches._fit.m_step import MixtureStatistics, accumulate, m_step
from skssm.patches._model.mixture import (
    CHUNK_ROWS,
    Mixture,
    e_step,
    resolves_noise_in_float32,
)
from skssm.patches._model.scaling import Model, PatchScaling

# Every task returns K x J scatter matrices, so there must not be many.
_MAX_TASKS = 16
# From this many features on, products take most of the time, and are formed in float32
# if it resolves the noise.
_MANY_FEATURES = 20
# Nats per row by which another start must beat the last fit. EM makes up a smaller gap.
_CLEAR_GAIN = 0.05


@dataclass(frozen=True)
class Pace:
    """When a run of EM ends, and how it extrapolates."""

    max_iter: int
    tol: float = 0.0  # least gain in the mean log-likelihood
    momentum: float = 0.0  # most of an iteration's change that the next one repeats


@dataclass(frozen=True)
class EMRun:
    """The outcome of EM from one start."""

    mixture: Mixture
    history: list[float]  # mean log-likelihood after each iteration
    converged: bool


# Gets the run so far, if there is one, and stops the fit by returning True.
Monitor = Callable[[EMRun | None], bool]


class EM(Workers):
    """Runs EM on whitened ``patches``, spreading starts or else rows over workers."""

    def __init__(self, patches: NDArray, n_jobs: int | None) -> None:
        if patches.shape[1] >= _MANY_FEATURES and resolves_noise_in_float32(patches):
            patches = patches.astype(np.float32, copy=False)
        super().__init__(n_jobs, patches)
        self.patches = patches

    def statistics(self, mixture: Mixture) -> MixtureStatistics:
        """Make an E step. The split ignores ``n_jobs``, so that rounding does too."""
        n_rows = len(self.patches)
        # A power of two divides evenly among the usual numbers of workers.
        n_tasks = min(2 ** ceil(log2(ceil(n_rows / CHUNK_ROWS))), _MAX_TASKS)
        tasks = [(span, mixture) for span in chunks(0, n_rows, ceil(n_rows / n_tasks))]
        statistics = reduce(add, self.map(_statistics, tasks))
        if not np.isfinite(statistics.log_likelihood):
            raise FloatingPointError("The log-likelihood is not finite.")
        return statistics

    def run(self, mixture: Mixture, pace: Pace, step: Monitor | None = None) -> EMRun:
        """Iterate from ``mixture``, and give ``step`` the run after each iteration."""
        statistics, converged, last = self.statistics(mixture), False, None
        n_rows, gain, history = len(self.patches), 0.0, []
        for done in range(pace.max_iter):
            proposal = update = m_step(mixture, statistics)
            if pace.momentum and last is not None:
                share = min(done / (done + 1), pace.momentum)
                proposal = _extrapolated(last, update, share)
            proposed = self.statistics(proposal)
            least = max(gain, 0) / 4  # a sudden drop is no sign of convergence
            gain = (proposed.log_likelihood - statistics.log_likelihood) / n_rows
            overshot = proposal is not update and gain < least
            converged = gain < pace.tol and not overshot
            last = None if overshot else update
            if gain >= 0:  # a plain step falls only at the optimum, by rounding
                mixture, statistics = proposal, proposed
            history.append(statistics.log_likelihood / n_rows)
            if (step and step(EMRun(mixture, history, converged))) or converged:
                break
        return EMRun(mixture, history, converged)

    def best(self, starts: list[Mixture], pace: Pace, step: Monitor) -> EMRun:
        """Return the likeliest run, and give ``step`` the best after each start."""
        if len(starts) == 1:
            return self.run(starts[0], pace, step)
        best, n_failed = None, 0
        for run in self.map(_run_alone, [(start, pace) for start in starts]):
            if run is None:
                n_failed += 1
            elif best is None or run.history[-1] > best.history[-1]:
                best = run
            if step(best):
                break
        message = (
            f"{n_failed} of {len(starts)} starts broke down numerically. Raise "
            "reg_covar, or remove extreme rows."
        )
        if best is None:
            raise ValueError(message)
        if n_failed:
            warn(message, ConvergenceWarning)
        return best

    def warm_start(self, last: Model, scaling: PatchScaling, cold: Mixture) -> Mixture:
        """Return the ``last`` fit as a start, unless the data have changed too much.

        Far from the data's size, all weight goes to one end of the scales and EM stalls
        there. So it is stretched to each feature's variance, or else begins ``cold``.
        """
        second_moments = (self.patches.T @ self.patches) / len(self.patches)
        total = np.diag(scaling.backward.T @ second_moments @ scaling.backward)
        new = np.maximum(total - np.diag(scaling.noise_covariance), 0)
        old = np.diag(last.signal_covariance)
        stretch = np.sqrt(new) / np.sqrt(np.where(old > 0, old, np.inf))
        starts = [last.mixture_in(scaling), last.mixture_in(scaling, stretch), cold]
        scores = [self.statistics(start).log_likelihood for start in starts]
        scores[0] += _CLEAR_GAIN * len(self.patches)
        return starts[np.argmax(scores)]


def _run_alone(patches: NDArray, start: Mixture, pace: Pace) -> EMRun | None:
    """Run EM inside one task. Return None if it breaks down."""
    try:
        return EM(patches, 1).run(start, pace)
    except (np.linalg.LinAlgError, FloatingPointError):
        return None


@one_blas_thread()
def _extrapolated(old: Mixture, new: Mixture, share: float) -> Mixture:
    weights = new.weights * np.clip(new.weights / old.weights, 0.25, 4) ** share
    covariances = (1 + share) * new.covariances - share * old.covariances
    return Mixture.from_covariances(weights / weights.sum(), new.scales, covariances)


def _statistics(patches: NDArray, rows: slice, mixture: Mixture) -> MixtureStatistics:
    def of_chunk(chunk: slice) -> MixtureStatistics:
        posterior, log_density = e_step(mixture, patches[chunk])
        total = float(log_density.sum(dtype=np.float64))
        return replace(accumulate(patches[chunk], posterior), log_likelihood=total)

    return reduce(add, map(of_chunk, chunks(rows.start, rows.stop, CHUNK_ROWS)))
