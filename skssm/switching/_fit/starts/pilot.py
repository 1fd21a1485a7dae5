"""Second starts for a hidden state, from regimes that are already roughly known."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.restarts import Restarts, agreement
from skssm.switching._fit.search import default_n_starts, search
from skssm.switching._fit.starts.guess import canonical_starts
from skssm.switching._fit.starts.recipes import whitened
from skssm.switching._fit.starts.subspace import predictable_scores
from skssm.switching._model.kinds import VAR
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.transitions import with_duration

MAX_SECOND_STARTS = 8
# Under Gaussian noise, the jumps of the channels at switches would take a regime.
_PILOT_DF = 4.0
_PILOT_SCHEDULE = Schedule(True, 1.0, 24, 1e-3, stops_early=True)
_MAX_PILOT_STARTS = 12
_MAX_LEVELS = 8  # principal components, among which a pilot seeks switching means
_SAME_LABELS = 0.97  # guesses that agree on this share of rows lead to one maximum
_MIN_PILOT_ROWS = 20  # beyond those that its parameters use up


class _Pilot(Problem):
    n_survivors, n_finished = 2, 1
    max_em_steps, n_trial_steps, max_moves = 8, 12, 2


def pilot_proba(
    rows: Rows, scores: NDArray, sizes: Sizes, has_means: bool, n_jobs: int | None = 1
) -> list[NDArray]:
    """The regimes that a rough "var" finds in standardized scores, if it finds any.

    It has the order and the regimes of `sizes`, and heavy tails unless it `has_means`.
    Its seeds are fixed, so that `state_dim_` does not depend on `random_state`.
    """
    count, n_regimes, order = scores.shape[1], sizes.n_regimes, sizes.order
    rows = Rows(np.ascontiguousarray(scores), rows.bounds, rows.known)
    if rows.scored(order).sum() < 2 * n_regimes * (order + 1) * count + _MIN_PILOT_ROWS:
        return []
    kind = replace(VAR, duration=sizes.kind.duration)
    sizes = Sizes(kind, n_regimes, order, count, count, student_t=not has_means)
    fixed = {name: np.full(shape, np.nan) for name, shape in sizes.shapes().items()}
    if not has_means:
        fixed["intercepts"][:], fixed["df"][...] = 0, _PILOT_DF
    if kind.duration:
        fixed["transmat"] = with_duration(fixed["transmat"], kind.duration)
    constraints = Constraints(
        Parameters.from_arrays(sizes.kind, fixed), frozenset(), "full", 1e-9, None
    )
    n_starts = min(default_n_starts(rows, sizes), _MAX_PILOT_STARTS)
    with Workers(n_jobs, rows) as workers:
        restarts = Restarts(rows, _Pilot(rows, constraints, _PILOT_SCHEDULE), workers)
        search(restarts, np.random.default_rng(0).spawn(n_starts))
        return list(restarts.proba(restarts.best_runs()[:1]))


def add_second_starts(restarts: Restarts) -> None:
    """Rebuild the hidden state from the regimes of the leader, and of pilot fits."""
    rows, problem = restarts.rows, restarts.problem
    constraints, sizes = problem.constraints, problem.constraints.sizes
    values, leaders = problem.features(rows).values, restarts.ranked()[:1]
    guesses = [
        (proba, False) for proba in restarts.proba([restarts.runs[k] for k in leaders])
    ]
    if problem.needs_restarts(rows) and not constraints.pins_regimes:
        tasks = _pilots(values, sizes)[: restarts.n_starts + 1]
        for found, task in zip(
            restarts.workers.map(pilot_proba, tasks), tasks, strict=True
        ):
            guesses += [(proba, task[-1]) for proba in found]
    starts: list[Parameters] = []
    families: list[int] = []
    for k, (proba, has_means) in enumerate(guesses):
        alike = [other for other, means in guesses[:k] if means == has_means]
        if any(agreement(proba, other) >= _SAME_LABELS for other in alike):
            continue
        family = leaders[k] if k < len(leaders) else restarts.n_starts + len(starts)
        with suppress(np.linalg.LinAlgError):  # too few rows; the first starts stay
            if has_means:
                starts += list(problem.from_labels(rows, proba.argmax(axis=1)))[-1:]
            else:
                starts += canonical_starts(rows, values, proba, constraints)
        families += [family] * (len(starts) - len(families))
    restarts.add(starts, families)


def _pilots(values: NDArray, sizes: Sizes) -> list[tuple[NDArray, Sizes, bool]]:
    """What each pilot sees, its order, and whether it has means; the best first."""
    dim, lags = sizes.state_dim, sizes.order + 1
    scores = predictable_scores(values, lags, sizes.n_processes * dim)
    levels = whitened(values, _MAX_LEVELS)
    pilots = [
        (scores[:, :dim], lags, False),  # regimes that differ in their dynamics
        (levels, 0, True),  # the hidden Markov model that zero loadings leave
        (levels, 1, True),
    ]
    if scores.shape[1] > dim:  # regimes whose processes move different channels
        pilots.insert(1, (scores, 1, False))
    return [(part, replace(sizes, order=order), means) for part, order, means in pilots]
