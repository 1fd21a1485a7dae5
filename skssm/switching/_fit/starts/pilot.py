"""Second starts for a hidden state, from regimes that are already roughly known."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.restarts import Restarts, agreement
from skssm.switching._fit.run import Seed
from skssm.switching._fit.starts.guess import canonical_starts, winsorize_and_fill
from skssm.switching._fit.starts.subspace import predictable_scores
from skssm.switching._model.kinds import VAR
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows

MAX_SECOND_STARTS = 6
# Under Gaussian noise, the jumps of the channels at switches would take a regime.
_PILOT_DF = 4.0
_PILOT_TOL = 1e-3
_SAME_LABELS = 0.97  # guesses that agree on this share of rows lead to one maximum
_MIN_PILOT_ROWS = 20  # beyond those that its parameters use up


class _Pilot(Problem):
    n_survivors, n_finished = 2, 1
    n_trial_steps = 12


def pilot_proba(
    rows: Rows,
    scores: NDArray,
    n_regimes: int,
    order: int,
    max_iter: int,
    generators: list[np.random.Generator],
) -> list[NDArray]:
    """The regimes that a rough "var" finds in standardized scores, if it finds any."""
    count = scores.shape[1]
    rows = Rows(np.ascontiguousarray(scores), rows.bounds, rows.known)
    n_needed = 2 * n_regimes * (order + 1) * count + _MIN_PILOT_ROWS
    if rows.scored(order).sum() < n_needed:
        return []
    sizes = Sizes(VAR, n_regimes, order, count, count, student_t=True)
    fixed = {name: np.full(shape, np.nan) for name, shape in sizes.shapes().items()}
    fixed["intercepts"][:], fixed["df"][...] = 0, _PILOT_DF
    constraints = Constraints(
        Parameters.from_arrays(VAR, fixed), frozenset(), "full", 1e-9, None
    )
    schedule = Schedule(True, 1.0, min(max_iter, 2 * _Pilot.n_trial_steps), _PILOT_TOL)
    with Workers(1, rows) as workers:
        restarts = Restarts(rows, _Pilot(rows, constraints, schedule), workers)
        restarts.add([Seed(*start) for start in enumerate(generators)])
        return [restarts.proba(run) for run in restarts.finish()[:1]]


def add_second_starts(restarts: Restarts, rng: np.random.Generator) -> None:
    """Rebuild the hidden state from the regimes of the leader, and of pilot fits.

    One pilot looks for regimes that differ in their dynamics, within one state's worth
    of channels. With a process per regime, another looks at all processes' channels.
    """
    rows, problem = restarts.rows, restarts.problem
    constraints, sizes = problem.constraints, problem.constraints.sizes
    values = winsorize_and_fill(rows, constraints.floor, rng)
    leaders = restarts.ranked()[:1]
    guesses = [restarts.proba(restarts.runs[k]) for k in leaders]
    if problem.needs_restarts(rows) and not constraints.pins_regimes:
        dim, lags = sizes.state_dim, sizes.order + 1
        scores = predictable_scores(values, lags, sizes.n_processes * dim)
        pilots = [(scores[:, :dim], lags)] + [(scores, 1)] * (scores.shape[1] > dim)
        for part, order in pilots:
            guesses += pilot_proba(
                rows,
                part,
                sizes.n_regimes,
                order,
                problem.schedule.max_iter,
                rng.spawn(restarts.n_starts),
            )
    starts: list[Parameters] = []
    families: list[int] = []
    for k, proba in enumerate(guesses):
        if all(agreement(proba, other) < _SAME_LABELS for other in guesses[:k]):
            family = leaders[k] if k < len(leaders) else restarts.n_starts + len(starts)
            with suppress(np.linalg.LinAlgError):  # too few rows; the first starts stay
                starts += canonical_starts(rows, values, proba, constraints)
            families += [family] * (len(starts) - len(families))
    restarts.add(starts, families)
