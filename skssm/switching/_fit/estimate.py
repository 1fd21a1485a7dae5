"""A whole fit: from rows and constraints to the best model, with its diagnostics."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.restarts import Restarts, Stopped
from skssm.switching._fit.run import Run, advance
from skssm.switching._fit.scaling import Scaling
from skssm.switching._fit.search import MAX_MOVE_ROUNDS, search
from skssm.switching._fit.shrinkage import default_shrinkage, with_shrinkage
from skssm.switching._fit.starts.numbering import agreement
from skssm.switching._fit.starts.pilot import MAX_SECOND_STARTS, search_hidden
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
    shrinkage: float
    warnings: list[str]


def max_steps(n_starts: int, schedule: Schedule) -> int:
    """A bound on the number of times that `estimate` calls its `step`."""
    n_later = MAX_MOVE_ROUNDS * Problem.max_moves + MAX_SECOND_STARTS + 2
    return (n_starts + n_later) * schedule.max_iter


def estimate(
    rows: Rows,
    constraints: Constraints,
    schedule: Schedule,
    starts: list[np.random.Generator] | Parameters,
    n_jobs: int | None,
    step: Callable[[Callable[[], FitResult]], bool],
    problem_type: type[Problem],
) -> FitResult:
    """Maximize the likelihood, from a start per generator or from given parameters.

    `step` is called after each iteration with a function that gives the best model so
    far, and stops the fit by returning True.
    """
    if constraints.chooses_shrinkage:
        shrinkage = default_shrinkage(constraints, _fewest_rows(rows, constraints))
        constraints = replace(constraints, shrinkage=shrinkage)
    scaling = Scaling(rows, constraints)
    is_warm = isinstance(starts, Parameters)

    def after_step() -> bool:
        return step(lambda: _report([restarts.leader], scaling, restarts, is_warm))

    def begin(constraints: Constraints) -> Restarts:
        problem = problem_type(scaling.rows, constraints, schedule)
        return stack.enter_context(Restarts(problem, n_jobs, after_step))

    with ExitStack() as stack:
        restarts = begin(scaling.constraints)
        with suppress(Stopped):
            if isinstance(starts, Parameters):
                restarts.race([scaling.start_from(starts)])
            elif constraints.sizes.kind.has_hidden_state:
                search_hidden(restarts, starts)
            else:
                search(restarts, starts)
            if restarts.runs and (revised := _revised(restarts)):
                best, restarts = restarts.best_runs()[:3], begin(revised)
                restarts.race([revised.tie(run.parameters) for run in best])
        if restarts.runs:
            return _report(restarts.best_runs(), scaling, restarts, is_warm)
    raise ValueError(
        f"The fit broke down from every start: {restarts.failures[0]}. Look for "
        "extreme values in the data or among the fixed parameters."
    )


def _fewest_rows(rows: Rows, constraints: Constraints) -> float:
    """The most rows that the rarest regime can have."""
    count = constraints.sizes.n_regimes
    scored = rows.scored(constraints.sizes.n_conditioned)
    known = np.full(scored.sum(), -1) if rows.known is None else rows.known[scored]
    n_unknown, *n_known = np.bincount(known + 1, minlength=count + 1)
    return min(min(n_known) + n_unknown, len(known) / count)


def _revised(restarts: Restarts) -> Constraints | None:
    """Other constraints to fit again under, if even the winner calls for them.

    A spurious regime needs more imagined rows. A transient in the first rows needs
    independent first lags: a smooth stationary state cannot explain it, and the fit
    roughens its dynamics everywhere to pay for it.
    """
    problem, winner = restarts.problem, restarts.leader
    rows, constraints, parameters = problem.rows, problem.constraints, winner.parameters
    if constraints.chooses_shrinkage:
        count = default_shrinkage(constraints, winner.occupancy.min())
        spurious = problem.spurious_regimes(parameters, winner.occupancy)
        if spurious.any() and count > constraints.shrinkage:
            return with_shrinkage(rows, constraints, count)
    if parameters.initial_lag_covariances.any():
        loose = replace(constraints, has_joint_lags=False)
        trial = Problem(rows, loose, problem.schedule._replace(anneal=1.0))
        run = advance(trial, loose.tie(parameters), trial.n_em_steps)
        if isinstance(run, Run) and run.value > winner.value + _TRANSIENT_GAIN:
            return loose
    return None


def _report(
    runs: list[Run], scaling: Scaling, restarts: Restarts, is_warm: bool
) -> FitResult:
    winner, problem = runs[0], restarts.problem
    parameters = scaling.restored(winner.parameters)
    sizes = parameters.sizes
    keeps_order = is_warm or problem.is_numbered
    order = np.arange(sizes.n_regimes) if keeps_order else calm_first(parameters)
    proba, *others = restarts.proba(runs)
    occupancy = proba[scaling.rows.positions >= sizes.n_conditioned].sum(axis=0)
    totals = np.array([run.log_likelihood for run in runs]) - scaling.log_jacobian
    spurious = problem.spurious_regimes(winner.parameters, occupancy)[order]
    return FitResult(
        parameters.permuted(order),
        occupancy[order] / occupancy.sum(),
        problem.vector.count(winner.parameters),
        float(totals[0]),
        (np.array(winner.history) - scaling.log_jacobian) / problem.n_scored,
        bool(winner.converged),
        totals,
        np.array([1.0, *(agreement(proba, other) for other in others)]),
        problem.constraints.shrinkage,
        list(_warnings(restarts, winner, np.flatnonzero(spurious))),
    )


def _warnings(restarts: Restarts, winner: Run, spurious: NDArray) -> Iterator[str]:
    if failures := restarts.failures:
        yield (
            f"{len(failures)} of {len(restarts.families)} starts broke down "
            f"({failures[0]}). The best of the others is kept."
        )
    if not (winner.converged or restarts.stopped):
        n_iter, advice = len(winner.history), "Raise max_iter or tol."
        if winner.finished:
            advice = "Rounding errors hide the way up: raise tol."
        yield f"The best start did not converge in {n_iter} iterations. {advice}"
    if spurious.size:
        yield (
            f"Regimes {spurious.tolist()} hold too few distinct rows to be "
            "estimated. Lower n_components or, if `decode` shows that they hold "
            "outliers or repeated values, set those to NaN."
        )
    elif restarts.problem.twin_regimes(winner.parameters).any():
        yield (
            "Two regimes came out alike, so the labels of their rows mean nothing. "
            "Lower n_components or any duration, share fewer parameters, or raise "
            "n_init."
        )


def calm_first(parameters: Parameters) -> NDArray:
    """Order the regimes by the volume of their one-step noise.

    Ties, as under a shared covariance, go by the channels' means and then by the
    spectral radius.
    """
    volumes = np.linalg.slogdet(parameters.one_step_covariances)[1]
    if parameters.kind.has_counts:  # one silent channel would decide a determinant
        volumes = parameters.intercepts.sum(axis=1)
    means = parameters.kind.regime_means(parameters).T[::-1]
    radii = spectral_radius(parameters.ar_coefs)
    return np.lexsort([radii, *means, np.round(volumes - volumes[0], 9)])
