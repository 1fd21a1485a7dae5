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
    rows: Rows, scores: NDArray, sizes: Sizes, has_means: bool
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
    with Workers(1, rows) as workers:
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
        kinds = ["dynamics", "markov", "levels"]
        if sizes.n_processes > 1 and sizes.n_channels > sizes.state_dim:
            kinds.insert(1, "processes")
        kinds = kinds[: restarts.n_starts + 1]
        for found in restarts.workers.map(_pilot, [(problem, kind) for kind in kinds]):
            guesses += found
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


def _pilot(rows: Rows, problem: Problem, kind: str) -> list[tuple[NDArray, bool]]:
    """One pilot's regimes, and whether it has means. Workers hold the rows already.

    "dynamics" sees one state's worth of channels, and "processes" those of all
    processes. "markov" is the hidden Markov model that zero loadings leave, and
    "levels" adds a lag to it.
    """
    sizes, values = problem.constraints.sizes, problem.features(rows).values
    has_means, lags = kind in ("markov", "levels"), sizes.order + 1
    if has_means:
        scores = whitened(values, _MAX_LEVELS)
    else:
        n_states = sizes.n_processes if kind == "processes" else 1
        scores = predictable_scores(values, lags, n_states * sizes.state_dim)
    order = {"dynamics": lags, "processes": 1, "markov": 0, "levels": 1}[kind]
    found = pilot_proba(rows, scores, replace(sizes, order=order), has_means)
    return [(proba, has_means) for proba in found]
