"""What all runs of a fit have in common."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, inverse_root, is_positive_definite
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.free_parameters import FreeParameters
from skssm.switching._fit.m_step import fit_transmat, m_step
from skssm.switching._fit.preconditioner import Preconditioner
from skssm.switching._fit.starts.guess import fit_labels, start_weights
from skssm.switching._fit.starts.numbering import count_pairs, numberings
from skssm.switching._fit.starts.recipes import RECIPES, Features, long_stretches
from skssm.switching._model.inference import Smoother, pass_work, split_rows
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Statistics

_ANNEALING_ITERATIONS = 10
_MAX_SINGLE_STARTS = 5
# Chance alone gains half a nat for each parameter. Where there are thousands, the last
# hundredth of that takes most of the passes, and only overfits.
_TOL_PER_PARAMETER, _MANY_PARAMETERS = 5e-3, 2500
# Multiplications in a pass. Beyond the first, two starts that agree are trusted. Beyond
# the second, only the best is finished.
_COSTLY_PASS, _SLOW_PASS = 3e7, 1e8
# With fewer rows for each parameter, chance makes maxima that several starts agree on.
_AMPLE_ROWS = 50
_FIRST_DFS = 2.0, 8.0  # EM keeps df, and other regimes suit other tails
# With fewer rows than this beyond those that it can fit exactly, a regime is saturated.
_MIN_SPARE_ROWS = 1.5
# A few rows that happen to lie near a plane give a maximum with a small variance. A
# regime is spurious if it has fewer spare rows than this, and less than this share of
# the others' variance. Every ten own coefficients call for as many rows again.
_TOO_TIGHT = ((10, 1 / 4), (20, 1 / 100))
_OF_A_REGIME = "intercepts", "state_covariances", "ar_coefs", "loadings", "exog_coefs"
_TWIN_DISTANCE = 0.02  # in deviations of the noise, or as a share of a variance
# A variance on its floor has collapsed only if the pooled one is this many times more.
# Below that, the channels themselves are of deficient rank, up to their rounding.
_COLLAPSE_RATIO = 100.0


class Schedule(NamedTuple):
    """How to iterate, and when to stop.

    `tol` is per scored row. If it `grows`, a model with many parameters gets a larger
    one. If the search `stops_early`, it takes no more starts once they agree.
    """

    lookahead: bool
    anneal: float
    max_iter: int
    tol: float
    grows: bool = False
    stops_early: bool = False

    @property
    def n_annealed(self) -> int:
        return min(_ANNEALING_ITERATIONS, self.max_iter) if self.anneal < 1 else 0

    def smoother(self, iteration: int) -> Smoother:
        """The smoother for the E-step that follows `iteration` M-steps."""
        remaining = max(1 - iteration / max(self.n_annealed, 1), 0)
        return Smoother(self.lookahead, self.anneal**remaining)


class Problem:
    """A likelihood to maximize, in the units of the fit.

    The starts are thinned by successive halving. Each gets `n_em_steps` of EM, or up
    to `max_em_steps` while that climbs fast. The best `n_survivors` go on by L-BFGS
    until iteration `n_trial_steps`, and the best `n_finished` of those to the end. A
    model with other starts or another M-step overrides these and the methods.
    """

    recipes = RECIPES
    n_em_steps, max_em_steps = 3, 60
    n_survivors = 3
    n_trial_steps = 18
    n_finished = 2
    max_moves = 12

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        self.constraints, self.schedule = constraints, schedule
        self.vector = FreeParameters(constraints)
        if constraints.sizes.n_regimes == 1:  # its few starts are cheap, and rank late
            self.n_survivors = self.n_finished = _MAX_SINGLE_STARTS
        work = pass_work(rows, constraints.sizes)
        self.is_costly = work > _COSTLY_PASS
        if work > _SLOW_PASS and schedule.stops_early:
            self.n_survivors, self.n_finished = 2, 1
            if constraints.sizes.kind.has_hidden_state:
                self.max_moves = 0
        if constraints.sizes.kind.has_hidden_state:  # EM is only approximate
            self.n_em_steps = self.max_em_steps = 5
        if duration := constraints.sizes.kind.duration:
            self.recipes = long_stretches(duration)
        self.batches = split_rows(rows, constraints.sizes)
        self.n_scored = int(rows.scored(constraints.sizes.n_conditioned).sum())
        self.is_ample = self.is_costly or self.n_scored > _AMPLE_ROWS * self.vector.size
        self.tol = schedule.tol * self.n_scored
        if schedule.grows:
            size = self.vector.size
            slack = _TOL_PER_PARAMETER * size * min(size / _MANY_PARAMETERS, 1)
            self.tol = max(self.tol, slack)
        self._features: Features | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the features, which are as long as the rows and quick to redo."""
        return vars(self) | {"_features": None}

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

    def features(self, rows: Rows) -> Features:
        if self._features is None:
            self._features = Features(rows, self.constraints)
        return self._features

    def starts(
        self, rows: Rows, index: int, rng: np.random.Generator
    ) -> Iterator[Parameters]:
        """Yield the variants of one start, of which the most likely is taken."""
        for labels in self.labellings(rows, index, rng):
            for start in self.from_labels(rows, labels):
                if self.constraints.free["df"]:
                    turn = index + index // len(self.recipes)
                    start = replace(start, df=np.array(_FIRST_DFS[turn % 2]))
                yield start

    def labellings(
        self, rows: Rows, index: int, rng: np.random.Generator
    ) -> list[NDArray]:
        """The labels of the recipe whose turn it is, in each numbering worth a try."""
        sizes, known = self.constraints.sizes, rows.known
        if sizes.n_regimes == 1:
            return [np.zeros(len(rows), dtype=np.intp)]
        if known is not None and index == 0:
            counts = np.bincount(known[known >= 0], minlength=sizes.n_regimes)
            if counts.min() > (sizes.order + 2) * sizes.state_dim:
                return [known]  # enough to stand alone
        features = self.features(rows)
        labels = self.recipes[index % len(self.recipes)](features, rng)
        return numberings(features.of_all_rows(labels), rows, self.constraints, rng)

    def from_labels(self, rows: Rows, labels: NDArray) -> Iterator[Parameters]:
        """Yield rough fits to labelled rows. A label of -1 is unknown."""
        features, count = self.features(rows), self.constraints.sizes.n_regimes
        weights = start_weights(labels, count) * features.usable[:, None]
        guess = replace(features.neutral, transmat=self.label_transmat(labels))
        return fit_labels(rows, features.values, weights, guess, self.constraints)

    def label_transmat(self, labels: NDArray) -> NDArray:
        """The transition matrix that the labels suggest."""
        is_pair = (labels[:-1] >= 0) & (labels[1:] >= 0)
        count = self.constraints.sizes.n_regimes
        moves = count_pairs(labels[:-1][is_pair], labels[1:][is_pair], count)
        return fit_transmat(moves + 1, self.constraints)

    def m_step(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        return m_step(parameters, statistics, self.constraints)

    def preconditioner(
        self, parameters: Parameters, statistics: Statistics
    ) -> Callable[[NDArray], NDArray]:
        return Preconditioner(self.vector, parameters, statistics)

    def penalty(self, parameters: Parameters) -> float:
        """What a run's log-likelihood is marked down by, when runs are compared."""
        return 0.0

    def spurious_regimes(self, parameters: Parameters, occupancy: NDArray) -> NDArray:
        """Which regimes are degenerate, or fit their few rows suspiciously well."""
        spurious = self.degenerate_regimes(parameters, occupancy)
        if duration := parameters.kind.duration:
            # One brief event, such as a knock on a sensor, is not on the time scale.
            spurious |= occupancy < min(duration / 2, occupancy.mean() / 3)
        if parameters.kind.has_hidden_state:
            return spurious
        spare = self._spare_rows(occupancy) / (1 + self.constraints.n_own_coefs / 10)
        noises = parameters.state_covariances
        for j in np.flatnonzero(spare < _TOO_TIGHT[-1][0]):
            weights = np.where(np.arange(len(noises)) == j, 0, occupancy) + 1e-9
            whitener = inverse_root(noises[j])[0]
            others = whitener @ np.average(noises, 0, weights) @ whitener.T
            share = 1 / np.linalg.eigvalsh(others)[-1]
            spurious[j] |= any(spare[j] < n and share < low for n, low in _TOO_TIGHT)
        return spurious

    def _spare_rows(self, occupancy: NDArray) -> NDArray:
        constraints = self.constraints
        return occupancy + constraints.shrinkage - constraints.n_saturating_rows

    def degenerate_regimes(self, parameters: Parameters, occupancy: NDArray) -> NDArray:
        """Which regimes have no rows to spare, or lack a variance that others have.

        Such a regime buys an unbounded likelihood with repeated values or an outlier.
        """
        spare = np.minimum(self._spare_rows(occupancy), occupancy - 1)
        degenerate = (spare < _MIN_SPARE_ROWS) & (len(occupancy) > 1)
        if parameters.kind.has_hidden_state:
            return degenerate
        rule = self.constraints.rules["state_covariances"]
        units = np.sqrt(np.outer(rule.floors, rule.floors))
        noises = parameters.state_covariances / units
        if is_positive_definite(noises, 2.0):
            return degenerate
        pooled = np.average(noises, axis=0, weights=occupancy.clip(1e-9))
        variances, axes = np.linalg.eigh(noises)
        elsewhere = diagonals(axes.mT @ pooled @ axes)
        collapsed = ((variances < 2) & (elsewhere > _COLLAPSE_RATIO)).any(axis=1)
        return degenerate | (collapsed & rule.free.any(axis=(1, 2)))

    def twin_regimes(self, parameters: Parameters) -> NDArray:
        """Which regimes repeat an earlier one, although they were free to differ."""
        count = parameters.sizes.n_regimes
        names = [name for name in _OF_A_REGIME if self.constraints.is_own(name).any()]
        # Processes with equal laws still have paths of their own.
        can_repeat = bool(names) and not parameters.kind.has_process_per_regime
        is_twin = np.tri(count, k=-1, dtype=bool) & can_repeat
        variance = min(diagonals(parameters.one_step_covariances).min(), 1)
        for name in names:
            if not is_twin.any():
                break
            array, unit = getattr(parameters, name), np.sqrt(variance)
            if name == "state_covariances":
                unit = diagonals(array).max(axis=1)[:, None]
            distances = np.abs(array[:, None] - array).reshape(count, count, -1)
            is_twin &= distances.max(axis=2) <= _TWIN_DISTANCE * unit
        return is_twin.any(axis=1)
