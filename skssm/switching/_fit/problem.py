"""What all runs of a fit have in common."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.free_parameters import FreeParameters
from skssm.switching._fit.m_step import m_step
from skssm.switching._fit.preconditioner import Preconditioner
from skssm.switching._fit.starts.guess import candidate_starts
from skssm.switching._model.inference import Smoother, split_rows
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Statistics

_ANNEALING_ITERATIONS = 10
_MAX_SINGLE_STARTS = 5
# With fewer rows than this beyond its coefficients, a regime fits them almost exactly.
MIN_SPARE_ROWS = 1.5
# A variance on its floor has collapsed only if the pooled one is this many times more.
# Below that, the channels themselves are of deficient rank, up to their rounding.
_COLLAPSE_RATIO = 100.0


class Schedule(NamedTuple):
    """How to iterate, and when to stop. `tol` is per scored row."""

    lookahead: bool
    anneal: float
    max_iter: int
    tol: float

    @property
    def n_annealed(self) -> int:
        return min(_ANNEALING_ITERATIONS, self.max_iter) if self.anneal < 1 else 0

    def smoother(self, iteration: int) -> Smoother:
        """The smoother for the E-step that follows `iteration` M-steps."""
        remaining = max(1 - iteration / max(self.n_annealed, 1), 0)
        return Smoother(self.lookahead, self.anneal**remaining)


class Problem:
    """A likelihood to maximize, in the units of the fit.

    The starts are thinned by successive halving. Each gets `n_em_steps` of EM. The best
    `n_survivors` go on by L-BFGS until iteration `n_trial_steps`, and the best
    `n_finished` of those to the end. A model with other starts or another M-step
    overrides these and the methods.
    """

    n_em_steps = 5
    n_survivors = 3
    n_trial_steps = 18
    n_finished = 2

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        self.constraints, self.schedule = constraints, schedule
        self.vector = FreeParameters(constraints)
        if constraints.sizes.n_regimes == 1:  # its few starts are cheap, and rank late
            self.n_survivors = self.n_finished = _MAX_SINGLE_STARTS
        self.batches = split_rows(rows, constraints.sizes)
        self.n_scored = int(rows.scored(constraints.sizes.n_conditioned).sum())

    def needs_restarts(self, rows: Rows) -> bool:
        """Whether the likelihood has labellings of the rows to choose between.

        It has none if the regimes are given, or if "var" has so few rows for each
        regime's own parameters that it fits any labelling exactly.
        """
        sizes, shared = self.constraints.sizes, self.constraints.shared
        if sizes.n_regimes == 1 or (rows.known is not None and rows.known.min() >= 0):
            return False
        if sizes.kind.has_hidden_state or "state_covariances" in shared:
            return True
        width = sizes.order * ("ar_coefs" not in shared)
        width += self.constraints.noise_type == "full"
        return self.n_scored > sizes.n_regimes * sizes.n_channels * width

    def starts(
        self, rows: Rows, index: int, rng: np.random.Generator
    ) -> Iterator[Parameters]:
        """Yield the variants of one start, of which the most likely is taken."""
        return candidate_starts(rows, self.constraints, index, rng)

    def m_step(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        return m_step(parameters, statistics, self.constraints)

    def preconditioner(
        self, parameters: Parameters, statistics: Statistics
    ) -> Callable[[NDArray], NDArray]:
        return Preconditioner(self.vector, parameters, statistics)

    def penalty(self, parameters: Parameters) -> float:
        """What a run's log-likelihood is marked down by, when runs are compared."""
        return 0.0

    def degenerate_regimes(self, parameters: Parameters, occupancy: NDArray) -> NDArray:
        """Which regimes hold next to no rows, or have lost a variance that others have.

        Such a regime buys an unbounded likelihood with repeated values or an outlier.
        """
        sizes = parameters.sizes
        degenerate = occupancy < sizes.order + sizes.n_exog + 1 + MIN_SPARE_ROWS
        if not sizes.kind.has_hidden_state:
            rule = self.constraints.rules["state_covariances"]
            noises = parameters.state_covariances / np.sqrt(
                np.outer(rule.floors, rule.floors)
            )
            pooled = np.average(noises, axis=0, weights=occupancy.clip(1e-9))
            variances, axes = np.linalg.eigh(noises)
            elsewhere = diagonals(axes.mT @ pooled @ axes)
            collapsed = ((variances < 2) & (elsewhere > _COLLAPSE_RATIO)).any(axis=1)
            degenerate |= collapsed & rule.free.any(axis=(1, 2))
        return degenerate & (sizes.n_regimes > 1)
