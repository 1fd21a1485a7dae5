"""A whole fit: from rows and constraints to the best model, with its diagnostics."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.run import Run, Seed
from skssm.switching._fit.scaling import Scaling
from skssm.switching._fit.start import canonical_starts, winsorize_and_fill
from skssm.switching._fit.subspace import predictable_scores
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.kinds import VAR
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import spectral_radius

_MOST_SECOND_STARTS = 6


@dataclass(frozen=True)
class Estimate:
    """The winner of a fit, in the units of the data.

    `history` has its mean log-likelihood per scored row after each iteration. Each
    finished start, the winner first, has a total in `start_log_likelihoods`, and in
    `start_agreements` the share of rows that it labels as the winner does. `troubles`
    holds what to warn about.
    """

    parameters: Parameters
    occupancy: NDArray
    n_parameters: int
    log_likelihood: float
    history: NDArray
    converged: bool
    start_log_likelihoods: NDArray
    start_agreements: NDArray
    troubles: list[str]


def most_steps(n_starts: int, schedule: Schedule) -> int:
    """A bound on the number of times that `estimate` calls its `step`."""
    return (n_starts + _MOST_SECOND_STARTS) * schedule.max_iter


def estimate(
    rows: Rows,
    constraints: Constraints,
    schedule: Schedule,
    starts: list[np.random.Generator] | Parameters,
    n_jobs: int | None = 1,
    step: Callable[[Callable[[], Estimate]], bool] = lambda best: False,
    problem_type: type[Problem] = Problem,
) -> Estimate:
    """Maximize the likelihood, from a start per generator or from given parameters.

    `step` is called after each iteration with a function that gives the best model so
    far, and stops the fit by returning True.
    """
    scaling = Scaling(rows, constraints)
    rows = scaling.rows
    problem = problem_type(rows, scaling.constraints, schedule)
    keeps_order = isinstance(starts, Parameters) or scaling.pins_regimes

    def report(runs: list[Run]) -> Estimate:
        return _report(runs, scaling, restarts, keeps_order)

    def best_so_far() -> Estimate:
        return report([restarts.runs[restarts.ranked()[0]]])

    with Workers(n_jobs, rows) as workers:
        restarts = Restarts(rows, problem, workers, lambda: step(best_so_far))
        if isinstance(starts, Parameters):
            restarts.add([scaling.start_from(starts)])
        else:
            seeds = [Seed(*start) for start in enumerate(starts)]
            spare = starts[0].spawn(1)[0]  # workers may use up the others, or copies
            restarts.add(seeds if problem.needs_restarts(rows) else seeds[:1])
            if constraints.sizes.kind.has_hidden_state and not restarts.stopped:
                restarts.add(_second_starts(restarts, spare))
        return report(restarts.finish())


def _second_starts(restarts: Restarts, rng: np.random.Generator) -> list[Parameters]:
    """Rebuild the hidden state from the regimes of the leader, and of a pilot fit."""
    rows, problem = restarts.rows, restarts.problem
    constraints, sizes = problem.constraints, problem.constraints.sizes
    values = winsorize_and_fill(rows, constraints.floor, rng)
    guesses = [_proba(restarts, restarts.runs[k]) for k in restarts.ranked()[:1]]
    if problem.needs_restarts(rows) and not constraints.pins_regimes:
        lags = sizes.order + 1
        scores = predictable_scores(values, lags, sizes.state_dim)
        guesses += pilot_proba(
            rows,
            scores,
            sizes.n_regimes,
            lags,
            problem.schedule,
            rng.spawn(restarts.n_starts),
        )
    starts = []
    for proba in guesses:
        with suppress(np.linalg.LinAlgError):  # too few rows; the first starts remain
            starts += canonical_starts(rows, values, proba, constraints)
    return starts


class _Pilot(Problem):
    n_candidates = n_finalists = 1


def pilot_proba(
    rows: Rows,
    scores: NDArray,
    n_regimes: int,
    order: int,
    schedule: Schedule,
    generators: list[np.random.Generator],
) -> list[NDArray]:
    """The regimes that a rough "var" finds in these scores, if the rows allow one."""
    n_scores = scores.shape[1]
    rows = Rows(scores, rows.bounds, rows.known)
    if rows.scored(order).sum() < 2 * n_regimes * (order + 1) * n_scores + 20:
        return []
    sizes = Sizes(VAR, n_regimes, order, n_scores, n_scores)
    arrays = {name: np.full(shape, np.nan) for name, shape in sizes.shapes().items()}
    arrays["intercepts"][:] = 0
    constraints = Constraints(
        Parameters.from_arrays(VAR, arrays), frozenset(), "full", 1e-6, None
    )
    schedule = Schedule(
        True,
        1.0,
        min(schedule.max_iter, _Pilot.n_trial_steps),
        max(schedule.tol, 1e-3),
    )
    fitted = estimate(rows, constraints, schedule, generators, problem_type=_Pilot)
    return [infer(rows, fitted.parameters, Smoother(True)).proba]


def smoothed_proba(
    rows: Rows, batch: tuple[int, int], parameters: Parameters, smoother: Smoother
) -> NDArray:
    return infer(rows.part(*batch), parameters, smoother).proba


def _proba(restarts: Restarts, run: Run) -> NDArray:
    problem = restarts.problem
    smoother = Smoother(problem.schedule.lookahead)
    tasks = [(batch, run.parameters, smoother) for batch in problem.batches]
    return np.concatenate(list(restarts.workers.map(smoothed_proba, tasks)))


def _report(
    runs: list[Run], scaling: Scaling, restarts: Restarts, keeps_order: bool
) -> Estimate:
    winner, problem = runs[0], restarts.problem
    parameters = scaling.restored(winner.parameters)
    sizes = parameters.sizes
    order = np.arange(sizes.n_regimes) if keeps_order else calm_first(parameters)
    proba = _proba(restarts, winner)
    occupancy = proba[scaling.rows.positions >= sizes.n_conditioned].sum(axis=0)
    others = [_agreement(proba, _proba(restarts, run)) for run in runs[1:]]
    totals = np.array([run.log_likelihood for run in runs]) - scaling.log_jacobian
    degenerate = problem.degenerate_regimes(winner.parameters, occupancy)[order]
    return Estimate(
        parameters.permuted(order),
        occupancy[order] / occupancy.sum(),
        problem.vector.count(winner.parameters),
        float(totals[0]),
        (np.array(winner.history) - scaling.log_jacobian) / problem.n_scored,
        bool(winner.converged),
        totals,
        np.array([1.0, *others]),
        list(_troubles(restarts, winner, np.flatnonzero(degenerate))),
    )


def _agreement(proba: NDArray, other: NDArray) -> float:
    """The share of rows with the same likeliest regime, after matching regimes."""
    count = proba.shape[1]
    pairs = proba.argmax(axis=1) * count + other.argmax(axis=1)
    overlap = np.bincount(pairs, minlength=count**2).reshape(count, count)
    return overlap[linear_sum_assignment(overlap, maximize=True)].sum() / len(proba)


def _troubles(restarts: Restarts, winner: Run, degenerate: NDArray) -> Iterator[str]:
    if failures := restarts.failures:
        yield (
            f"{len(failures)} of {restarts.n_starts} starts broke down "
            f"({failures[0]}). The best of the others is kept."
        )
    if not (winner.converged or restarts.stopped):
        advice = "Raise max_iter or tol, or continue with warm_start=True."
        if winner.finished:
            advice = "Rounding errors hide the way up: raise reg_covar or tol."
        yield (
            f"The best start did not converge in {len(winner.history)} iterations. "
            + advice
        )
    if degenerate.size:
        yield (
            f"Regimes {degenerate.tolist()} hold too few distinct rows to be "
            "estimated. Lower n_components or, if `predict` shows that they hold "
            "outliers or repeated values, set those to NaN."
        )


def calm_first(parameters: Parameters) -> NDArray:
    """Order the regimes by the volume of their one-step noise.

    Ties, as under a shared covariance, go by the channels' means and then by the
    spectral radius.
    """
    volumes = np.linalg.slogdet(parameters.one_step_covariances)[1]
    means = parameters.kind.regime_means(parameters).T[::-1]
    return np.lexsort(
        [
            spectral_radius(parameters.ar_coefs),
            *means,
            np.round(volumes - volumes[0], 9),
        ]
    )
