"""EM from several starts, or from the last fit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skssm._utils.parallel import Workers
from skssm._utils.warn import warn
from skssm.patches._fit.em import EMRun, run_em, sum_statistics
from skssm.patches._model.mixture import Mixture
from skssm.patches._model.scaling import Model, PatchScaling

# Nats per row by which another start must beat the last fit. EM makes up a smaller gap.
_CLEAR_GAIN = 0.05


class MixtureRestarts:
    """Runs EM on whitened ``patches``, spreading starts or else rows over workers.

    ``step`` gets the best run so far after each start, or after each iteration of a
    single one, and stops the fit by returning True.
    """

    def __init__(
        self,
        patches: NDArray,
        n_jobs: int | None,
        max_iter: int,
        tol: float,
        momentum: float,
    ) -> None:
        self._patches, self._n_jobs = patches, n_jobs
        self._settings = (max_iter, tol, momentum)

    def best(
        self, starts: list[Mixture], step: Callable[[EMRun | None], bool]
    ) -> EMRun:
        """Return the run with the highest likelihood."""
        best, n_failed = None, 0
        with Workers(self._n_jobs, self._patches) as workers:
            if len(starts) == 1:
                n_rows = len(self._patches)
                return run_em(workers, n_rows, starts[0], *self._settings, step)
            for run in workers.map(_run_alone, [(s, *self._settings) for s in starts]):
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
        second_moments = (self._patches.T @ self._patches) / len(self._patches)
        backward = scaling.whitening.backward
        total = np.diag(backward.T @ second_moments @ backward)
        new = np.maximum(total - np.diag(scaling.noise_covariance), 0)
        old = np.diag(last.signal_covariance)
        stretch = np.sqrt(new) / np.sqrt(np.where(old > 0, old, np.inf))
        starts = [last.mixture_in(scaling), last.mixture_in(scaling, stretch), cold]
        with Workers(self._n_jobs, self._patches) as workers:
            scores = [
                sum_statistics(workers, len(self._patches), start, False)[1]
                for start in starts
            ]
        scores[0] += _CLEAR_GAIN
        return starts[np.argmax(scores)]


def _run_alone(
    patches: NDArray, start: Mixture, max_iter: int, tol: float, momentum: float
) -> EMRun | None:
    """Run EM inside one task. Return None if it breaks down."""
    try:
        with Workers(1, patches) as workers:
            return run_em(workers, len(patches), start, max_iter, tol, momentum)
    except (np.linalg.LinAlgError, FloatingPointError):
        return None
