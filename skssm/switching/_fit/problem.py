"""What all runs of a fit have in common."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, inverse_root, is_positive_definite
from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.free_parameters import FreeParameters
from skssm.switching._fit.m_step import m_step
from skssm.switching._fit.preconditioner import Preconditioner
from skssm.switching._fit.shrinkage import log_prior
from skssm.switching._fit.starts.features import MAX_LAGGED, Features
from skssm.switching._fit.starts.guess import fit_labels
from skssm.switching._fit.starts.numbering import numberings
from skssm.switching._fit.starts.recipes import RECIPES, long_stretches, slow_gains
from skssm.switching._model import inference
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Statistics, total

_ANNEALING_ITERATIONS = 10
_HELD_STEPS = 3  # of EM under given labels, for a hidden state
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

    def limit(self, n_steps: int) -> int:
        """The iteration that is `n_steps` beyond the annealed ones, or the last."""
        return min(self.n_annealed + n_steps, self.max_iter)

    def smoother(self, iteration: int) -> inference.Smoother:
        """The smoother for the E-step that follows `iteration` M-steps."""
        remaining = max(1 - iteration / max(self.n_annealed, 1), 0)
        return inference.Smoother(self.lookahead, self.anneal**remaining)


class Problem:
    """A likelihood to maximize, in the units of the fit.

    The starts are thinned by successive halving. Each gets `n_em_steps` of EM, or up
    to `max_em_steps` while that climbs fast. The best `n_survivors` go on by L-BFGS
    until iteration `n_trial_steps`, and the best `n_finished` of those to the end. A
    model with other starts or another M-step overrides these and the methods.
    It `is_numbered` if the user has given the regimes their numbers.
    """

    recipes = RECIPES
    n_em_steps, max_em_steps, n_trial_steps = 3, 60, 18
    n_survivors, n_finished, max_moves = 3, 2, 12
    workers: Workers | None = None  # that share each pass, and hold this problem

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        self.rows, self.constraints, self.schedule = rows, constraints, schedule
        self.sizes = sizes = constraints.sizes
        self.vector = FreeParameters(constraints)
        if sizes.n_regimes == 1:  # its few starts are cheap, and rank late
            self.n_survivors = self.n_finished = _MAX_SINGLE_STARTS
        work = inference.pass_work(rows, sizes)
        if work > _SLOW_PASS and schedule.stops_early:
            self.n_survivors, self.n_finished = 2, 1
            if sizes.kind.has_hidden_state:
                self.max_moves = 0
        if sizes.kind.has_hidden_state:  # EM is only approximate
            self.n_em_steps = self.max_em_steps = 5
        if sizes.kind.duration:
            self.recipes = long_stretches(sizes.kind.duration)
        self.n_scored = int(rows.scored(sizes.n_conditioned).sum())
        size, self.is_costly = self.vector.size, work > _COSTLY_PASS
        self.has_many_rows = self.n_scored > _AMPLE_ROWS * size
        self.is_ample = self.is_costly or self.has_many_rows
        self.is_numbered = rows.known is not None or constraints.pins_regimes
        if self.is_numbered or not self.needs_restarts:
            self.max_moves = 0
        slack = _TOL_PER_PARAMETER * size * min(size / _MANY_PARAMETERS, 1)
        self.tol = max(schedule.tol * self.n_scored, slack if schedule.grows else 0)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the workers, and what is as long as the rows and quick to redo."""
        left_out = "workers", "features", "batches"
        return {name: x for name, x in vars(self).items() if name not in left_out}

    @cached_property
    def features(self) -> Features:
        return Features(self.rows, self.constraints)

    @cached_property
    def batches(self) -> list[Rows]:
        rows, ends = self.rows, inference.split_rows(self.rows, self.sizes)
        return [rows.part(*batch) for batch in ends] if len(ends) > 1 else [rows]

    def _on_batches(self, share: slice, function: Callable, *arguments: Any) -> list:
        return [function(batch, *arguments) for batch in self.batches[share]]

    def _over_batches(self, *call: Any) -> list:
        """Call a function on each batch of rows, here or in the workers."""
        if self.workers is None:
            return self._on_batches(slice(None), *call)
        count = min(self.workers.n_workers, len(self.batches))
        cuts = np.arange(count + 1) * len(self.batches) // count
        tasks = [(slice(*ends), *call) for ends in pairwise(cuts)]
        return list(chain.from_iterable(self.workers.map(Problem._on_batches, tasks)))

    def expect(self, parameters: Parameters, iteration: int) -> Statistics:
        settings = self.schedule.smoother(iteration), self.constraints.is_diagonal
        return total(self._over_batches(inference.expect, parameters, *settings))

    def differentiate(self, parameters: Parameters) -> tuple[float, dict[str, NDArray]]:
        """The log prior, and the pass's results with the prior's derivatives added."""
        diagonal = self.constraints.is_diagonal
        sums, *parts = self._over_batches(inference.differentiate, parameters, diagonal)
        prior, by_prior = log_prior(parameters, self.constraints)
        for part in (*parts, by_prior):
            sums |= {name: sums[name] + part[name] for name in part}
        return prior, sums

    def proba(self, parameters: Parameters) -> NDArray:
        smoother = inference.Smoother(self.schedule.lookahead)
        return np.concatenate(self._over_batches(_proba, parameters, smoother))

    @property
    def needs_restarts(self) -> bool:
        """Whether the likelihood has labellings of the rows to choose between.

        It has none if the regimes are given, or if "var" has so few rows for each
        regime's own parameters that it fits any labelling exactly.
        """
        sizes, shared, known = self.sizes, self.constraints.shared, self.rows.known
        if sizes.n_regimes == 1 or (known is not None and known.min() >= 0):
            return False
        if sizes.kind.has_hidden_state or "state_covariances" in shared:
            return True
        width = sizes.order * ("ar_coefs" not in shared)
        width += not self.constraints.is_diagonal
        return self.n_scored > sizes.n_regimes * sizes.n_channels * width

    def starts(self, index: int, rng: np.random.Generator) -> Iterator[Parameters]:
        """Yield the variants of one start, of which the most likely is taken."""
        for labels in self.labellings(index, rng):
            for start in self.from_labels(labels):
                if self.constraints.free["df"]:
                    turn = index + index // len(self.recipes)
                    start = replace(start, df=np.array(_FIRST_DFS[turn % 2]))
                yield start

    def labellings(self, index: int, rng: np.random.Generator) -> list[NDArray]:
        """The labels of the recipe whose turn it is, in each numbering worth a try."""
        sizes, known = self.sizes, self.rows.known
        if sizes.n_regimes == 1:
            return [np.zeros(len(self.rows), dtype=np.intp)]
        if known is not None and index == 0:
            counts = np.bincount(known[known >= 0], minlength=sizes.n_regimes)
            if counts.min() > (sizes.order + 2) * sizes.state_dim:
                return [known]  # enough to stand alone
        labels = self.recipes[index % len(self.recipes)](self.features, rng)
        found = numberings(labels, self.features, rng)
        is_plain = not (sizes.kind.has_hidden_state or sizes.kind.duration)
        # The recipes see too few of so many lags, so two starts also try all of them.
        if index < 2 and is_plain and self.constraints.n_own_coefs > MAX_LAGGED:
            features = Features(self.rows, self.constraints, sizes.n_channels)
            found += numberings(slow_gains(features, rng), features, rng)
        return found

    def from_labels(self, labels: NDArray) -> Iterable[Parameters]:
        """Rough fits to labelled rows. A label of -1 is unknown."""
        return fit_labels(self.features, labels)

    def relabelled(self, parameters: Parameters, labels: NDArray) -> list[Parameters]:
        """Fit a model to labels by EM, which keeps the basis of a hidden state."""
        held = copy(self)
        held.rows = replace(self.rows, known=labels)
        for _ in range(_HELD_STEPS if parameters.kind.has_hidden_state else 1):
            parameters = self.m_step(parameters, held.expect(parameters, 0))
        return [parameters]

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
        names = self.constraints.own_names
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


def _proba(rows: Rows, parameters: Parameters, smoother: inference.Smoother) -> NDArray:
    return inference.infer(rows, parameters, smoother, 0).proba
