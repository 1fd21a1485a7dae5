"""Second starts for a hidden state, from regimes that are already roughly known."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit import search
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.starts.features import whitened
from skssm.switching._fit.starts.guess import canonical_starts
from skssm.switching._fit.starts.numbering import agreement
from skssm.switching._fit.starts.subspace import predictable_scores
from skssm.switching._model.kinds import VAR
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.transitions import with_duration

MAX_SECOND_STARTS = 8
_WITH_MEANS = "markov", "levels"  # of the pilots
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
    parameters = Parameters.from_arrays(kind, fixed)
    constraints = Constraints(parameters, frozenset(), "full", 1e-9, None)
    n_starts = min(search.default_n_starts(rows, sizes), _MAX_PILOT_STARTS)
    restarts = Restarts(_Pilot(rows, constraints, _PILOT_SCHEDULE), 1)
    search.search(restarts, np.random.default_rng(0).spawn(n_starts))
    return restarts.proba(restarts.best_runs()[:1])


def search_hidden(restarts: Restarts, rngs: list[np.random.Generator]) -> None:
    """Race the first starts with second ones, and then moves from the leader.

    Second starts rebuild the state from the regimes of the leader, and of pilot fits.
    """
    problem, sizes = restarts.problem, restarts.problem.sizes
    restarts.add(search.first_starts(problem, rngs))
    guesses: dict[int | str, NDArray] = {
        k: restarts.proba([restarts.runs[k]])[0] for k in restarts.ranked()[:1]
    }
    if problem.needs_restarts and not problem.constraints.pins_regimes:
        has_more = sizes.n_processes > 1 and sizes.n_channels > sizes.state_dim
        pilots = ["dynamics", *["processes"] * has_more, *_WITH_MEANS][: len(rngs) + 1]
        found = restarts.map(_pilot, zip(pilots))
        guesses |= {name: x[0] for name, x in zip(pilots, found, strict=True) if x}
    starts: list[Parameters] = []
    families: list[int | str] = []
    seen: dict[bool, list[NDArray]] = {False: [], True: []}
    for family, proba in guesses.items():
        alike = seen[has_means := family in _WITH_MEANS]
        if all(agreement(proba, other) < _SAME_LABELS for other in alike):
            with suppress(np.linalg.LinAlgError):  # too few rows; the first starts stay
                if has_means:
                    starts += list(problem.from_labels(proba.argmax(axis=1)))[-1:]
                else:
                    starts += canonical_starts(problem.features, proba)
        alike.append(proba)
        families += [family] * (len(starts) - len(families))
    restarts.race(starts, families)
    # Second starts come from first ones, and may agree on merging two regimes of three.
    if sizes.n_regimes > 2 or not search.is_settled(restarts):
        search.race_moves(restarts, rngs)


def _pilot(problem: Problem, name: str) -> list[NDArray]:
    """One pilot's regimes.

    "dynamics" sees one state's worth of channels, and "processes" those of all
    processes. "markov" is the hidden Markov model that zero loadings leave, and
    "levels" adds a lag to it.
    """
    sizes, values = problem.sizes, problem.features.values
    has_means, lags = name in _WITH_MEANS, sizes.order + 1
    if has_means:
        scores = whitened(values, _MAX_LEVELS)
    else:
        n_states = sizes.n_processes if name == "processes" else 1
        scores = predictable_scores(values, lags, n_states * sizes.state_dim)
    order = {"dynamics": lags, "processes": 1, "markov": 0, "levels": 1}[name]
    return pilot_proba(problem.rows, scores, replace(sizes, order=order), has_means)
