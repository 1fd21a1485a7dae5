"""A whole fit: from rows and constraints to the best model, with its diagnostics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from skssm._utils.parallel import Workers
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.restarts import Restarts, agreement
from skssm.switching._fit.run import Run, Seed
from skssm.switching._fit.scaling import Scaling
from skssm.switching._fit.screening import screened
from skssm.switching._fit.starts.pilot import MAX_SECOND_STARTS, add_second_starts
from skssm.switching._model.inference import infer
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import spectral_radius

_TRANSIENT_GAIN = 5.0  # nats; a stationary start gains as much in under 1% of series


@dataclass(frozen=True)
class FitResult:
    """The winner of a fit, in the units of the data.

    `history` has its mean log-likelihood per scored row after each iteration. Each
    start that went on, the winner first, has a total in `start_log_likelihoods`, and in
    `start_agreements` the share of rows that it labels as the winner does. `warnings`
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
    warnings: list[str]


def max_steps(n_starts: int, schedule: Schedule) -> int:
    """A bound on the number of times that `estimate` calls its `step`."""
    return (n_starts + MAX_SECOND_STARTS + 1) * schedule.max_iter


def estimate(
    rows: Rows,
    constraints: Constraints,
    schedule: Schedule,
    starts: list[np.random.Generator] | Parameters,
    n_jobs: int | None = 1,
    step: Callable[[Callable[[], FitResult]], bool] = lambda best: False,
    problem_type: type[Problem] = Problem,
) -> FitResult:
    """Maximize the likelihood, from a start per generator or from given parameters.

    `step` is called after each iteration with a function that gives the best model so
    far, and stops the fit by returning True.
    """
    scaling = Scaling(rows, constraints)
    rows = scaling.rows
    problem = problem_type(rows, scaling.constraints, schedule)
    keeps_order = isinstance(starts, Parameters) or scaling.pins_regimes

    def report(runs: list[Run]) -> FitResult:
        return _report(runs, scaling, restarts, keeps_order)

    def best_so_far() -> FitResult:
        return report([restarts.runs[restarts.ranked()[0]]])

    with Workers(n_jobs, rows) as workers:
        restarts = Restarts(rows, problem, workers, lambda: step(best_so_far))
        if isinstance(starts, Parameters):
            restarts.add([scaling.start_from(starts)])
        else:
            seeds = [Seed(*start) for start in enumerate(starts)]
            spare = starts[0].spawn(1)[0]  # workers may use up the others, or copies
            is_open = problem.needs_restarts(rows)
            restarts.add(
                screened(rows, problem, seeds, n_jobs) if is_open else seeds[:1]
            )
            if constraints.sizes.kind.has_hidden_state and not restarts.stopped:
                add_second_starts(restarts, spare)
        if _has_initial_transient(restarts):
            loose = replace(problem.constraints, has_joint_lags=False)
            restarts.change_problem(problem_type(rows, loose, schedule))
        if runs := restarts.finish():
            return report(runs)
    raise ValueError(
        f"The fit broke down from every start: {restarts.failures[0]}. Look for "
        "extreme values in the data or among the fixed parameters."
    )


def _has_initial_transient(restarts: Restarts) -> bool:
    """Whether the leader is clearly likelier with independent first lags.

    A smooth stationary state cannot explain a transient in the first rows, and the fit
    would roughen its dynamics everywhere to pay for it.
    """
    if restarts.stopped or not restarts.runs:
        return False
    leader = restarts.runs[restarts.ranked()[0]]
    lags = leader.parameters.initial_lag_covariances
    if not lags.any():
        return False
    loose = replace(leader.parameters, initial_lag_covariances=0 * lags)
    total = np.sum(infer(restarts.rows, loose, None).chain.log_likelihoods)
    return bool(total > leader.log_likelihood + _TRANSIENT_GAIN)


def _report(
    runs: list[Run], scaling: Scaling, restarts: Restarts, keeps_order: bool
) -> FitResult:
    winner, problem = runs[0], restarts.problem
    parameters = scaling.restored(winner.parameters)
    sizes = parameters.sizes
    order = np.arange(sizes.n_regimes) if keeps_order else calm_first(parameters)
    proba = restarts.proba(winner)
    occupancy = proba[scaling.rows.positions >= sizes.n_conditioned].sum(axis=0)
    others = [agreement(proba, restarts.proba(run)) for run in runs[1:]]
    totals = np.array([run.log_likelihood for run in runs]) - scaling.log_jacobian
    degenerate = problem.degenerate_regimes(winner.parameters, occupancy)[order]
    return FitResult(
        parameters.permuted(order),
        occupancy[order] / occupancy.sum(),
        problem.vector.count(winner.parameters),
        float(totals[0]),
        (np.array(winner.history) - scaling.log_jacobian) / problem.n_scored,
        bool(winner.converged),
        totals,
        np.array([1.0, *others]),
        list(_warnings(restarts, winner, np.flatnonzero(degenerate))),
    )


def _warnings(restarts: Restarts, winner: Run, degenerate: NDArray) -> Iterator[str]:
    if failures := restarts.failures:
        yield (
            f"{len(failures)} of {restarts.n_starts} starts broke down "
            f"({failures[0]}). The best of the others is kept."
        )
    if not (winner.converged or restarts.stopped):
        advice = "Raise max_iter or tol."
        if winner.finished:
            advice = "Rounding errors hide the way up: raise tol."
        yield (
            f"The best start did not converge in {len(winner.history)} iterations. "
            + advice
        )
    if degenerate.size:
        yield (
            f"Regimes {degenerate.tolist()} hold too few distinct rows to be "
            "estimated. Lower n_components or, if `decode` shows that they hold "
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
