"""Second starts for a hidden state, from regimes that are already roughly known."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.restarts import Restarts, agreement
from skssm.switching._fit.search import search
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
_N_PILOT_STARTS = 6
_MAX_LEVELS = 8  # principal components, among which a pilot seeks switching means
_SAME_LABELS = 0.97  # guesses that agree on this share of rows lead to one maximum
_MIN_PILOT_ROWS = 20  # beyond those that its parameters use up


class _Pilot(Problem):
    n_survivors, n_finished = 2, 1
    n_trial_steps = 12


def pilot_proba(
    rows: Rows, scores: NDArray, sizes: Sizes, order: int, n_jobs: int | None = 1
) -> list[NDArray]:
    """The regimes that a rough "var" finds in standardized scores, if it finds any.

    Without lags it is a Gaussian hidden Markov model. With them, it has no intercepts
    and heavy tails. Its seeds are fixed, as it serves to describe the data.
    """
    count = scores.shape[1]
    rows = Rows(np.ascontiguousarray(scores), rows.bounds, rows.known)
    n_needed = 2 * sizes.n_regimes * (order + 1) * count + _MIN_PILOT_ROWS
    if rows.scored(order).sum() < n_needed:
        return []
    kind = replace(VAR, duration=sizes.kind.duration)
    sizes = Sizes(kind, sizes.n_regimes, order, count, count, student_t=order > 0)
    fixed = {name: np.full(shape, np.nan) for name, shape in sizes.shapes().items()}
    if order:
        fixed["intercepts"][:], fixed["df"][...] = 0, _PILOT_DF
    if kind.duration:
        fixed["transmat"] = with_duration(fixed["transmat"], kind.duration)
    constraints = Constraints(
        Parameters.from_arrays(sizes.kind, fixed), frozenset(), "full", 1e-9, None
    )
    with Workers(n_jobs, rows) as workers:
        restarts = Restarts(rows, _Pilot(rows, constraints, _PILOT_SCHEDULE), workers)
        search(restarts, np.random.default_rng(0).spawn(_N_PILOT_STARTS))
        return list(restarts.proba(restarts.best_runs()[:1]))


def add_second_starts(restarts: Restarts) -> None:
    """Rebuild the hidden state from the regimes of the leader, and of pilot fits.

    One pilot looks for regimes that differ in their dynamics, within one state's worth
    of channels. With a process per regime, another looks at all processes' channels.
    The last is the hidden Markov model that is left if the loadings are zero.
    """
    rows, problem = restarts.rows, restarts.problem
    constraints, sizes = problem.constraints, problem.constraints.sizes
    values, leaders = problem.features(rows).values, restarts.ranked()[:1]
    guesses = list(restarts.proba([restarts.runs[k] for k in leaders]))
    markov: list[NDArray] = []
    if problem.needs_restarts(rows) and not constraints.pins_regimes:
        dim, lags = sizes.state_dim, sizes.order + 1
        scores = predictable_scores(values, lags, sizes.n_processes * dim)
        tasks = [
            (scores[:, :dim], sizes, lags),
            (whitened(values, _MAX_LEVELS), sizes, 0),
        ]
        if scores.shape[1] > dim:
            tasks.insert(1, (scores, sizes, 1))
        *pilots, markov = restarts.workers.map(pilot_proba, tasks)
        guesses += chain.from_iterable(pilots)
    starts: list[Parameters] = []
    families: list[int] = []
    for k, proba in enumerate(guesses + markov):
        if any(agreement(proba, other) >= _SAME_LABELS for other in guesses[:k]):
            continue
        family = leaders[k] if k < len(leaders) else restarts.n_starts + len(starts)
        with suppress(np.linalg.LinAlgError):  # too few rows; the first starts stay
            if k < len(guesses):
                starts += canonical_starts(rows, values, proba, constraints)
            else:
                starts += list(problem.from_labels(rows, proba.argmax(axis=1)))[-1:]
        families += [family] * (len(starts) - len(families))
    restarts.add(starts, families)
