"""One run from one start: a few steps of EM, then L-BFGS on the exact gradient.

With several regimes and a hidden state the smoother is approximate, so EM's fixed point
is no maximum of the filter's likelihood. A run is a plain record, which can be paused
and moved between workers.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.problem import Problem
from skssm.switching._fit.quasi_newton import InverseHessian, Point, line_search
from skssm.switching._fit.shrinkage import log_prior
from skssm.switching._model.inference import differentiate, expect, total
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import root_gradients, spectral_radius
from skssm.switching._model.statistics import Statistics

# Calls function(batch of rows, *arguments) on every batch, here or in workers.
OverBatches = Callable[..., Iterable[Any]]

_FAST_EM = 2e-3  # nats per row; while EM gains more, it outclimbs L-BFGS
_REFRESH = 20  # steps after which the preconditioner is stale, and is built anew
PATIENCE = 10  # steps over which the gain is measured, as single ones are erratic
_FLAT_SHARE = 0.01  # a promised gain below this share of `tol` ends a run at once
_ROUNDING_GAIN = 0.1  # nats that rounding may hide from the line search
_HELD_STEPS = 3
_NEAR_FLOOR = 10.0  # times the floor
_MAX_HALVINGS = 7


class Seed(NamedTuple):
    """A start that has yet to be made."""

    number: int
    rng: np.random.Generator


class Move(NamedTuple):
    """A start from a fitted model, whose rows get other labels; -1 is unknown."""

    parameters: Parameters
    labels: NDArray


Start = Seed | Move | Parameters


@dataclass(frozen=True)
class Run:
    """The state of a run. It climbs `value`: the log-likelihood plus the log prior.

    `history` and `values` have the totals after each step. `statistics` belongs to
    `parameters`, if it is there.
    """

    parameters: Parameters
    log_likelihood: float
    value: float
    occupancy: NDArray
    statistics: Statistics | None = None
    history: tuple[float, ...] = ()
    values: tuple[float, ...] = ()
    point: Point | None = None
    inverse_hessian: InverseHessian | None = None
    is_in_em: bool = False
    holds_noise: bool = False
    finished: bool = False
    converged: bool = False

    @property
    def pace(self) -> float:
        """The mean gain of the last few steps, which leave out the steep first half."""
        count = min(len(self.values) // 2, PATIENCE)
        return (self.values[-1] - self.values[-1 - count]) / count if count else np.inf

    def is_due(self, until: int) -> bool:
        """Whether it has yet to reach this iteration, or the end of its EM."""
        return not self.finished and (len(self.history) < until or self.is_in_em)

    def after(self, before: Self, **changes: Any) -> Self:
        """This state as the next step of the run `before`."""
        history = (*before.history, self.log_likelihood)
        values = (*before.values, self.value)
        return replace(self, history=history, values=values, **changes)


def advance(
    rows: Rows,
    problem: Problem,
    run: Run | Start,
    until: int,
    seconds: float = np.inf,
    over_batches: OverBatches | None = None,
) -> Run | str:
    """Iterate until the end, iteration `until` or time; or say what went wrong."""
    deadline = perf_counter() + seconds
    stepper = _Stepper(problem, over_batches or _locally(rows, problem))
    try:
        with np.errstate(all="ignore"):
            if isinstance(run, Seed):
                run = stepper.begin(problem.starts(rows, *run))
            elif isinstance(run, Move):
                run = stepper.begin([_fit_move(rows, problem, run)])
            elif isinstance(run, Parameters):
                run = stepper.begin([run])
            while run.is_due(until):
                run = stepper.step(run)
                if perf_counter() > deadline:
                    break
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        return str(error)
    return run


def _fit_move(rows: Rows, problem: Problem, move: Move) -> Parameters:
    """A few steps of EM under the labels, which keep the basis of a hidden state."""
    stepper = _Stepper(problem, _locally(replace(rows, known=move.labels), problem))
    parameters = move.parameters
    for _ in range(_HELD_STEPS if parameters.kind.has_hidden_state else 1):
        statistics = stepper.begin([parameters]).statistics
        assert statistics is not None
        parameters = problem.m_step(parameters, statistics)
    return parameters


def _locally(rows: Rows, problem: Problem) -> OverBatches:
    batches = problem.batches
    parts = [rows.part(*batch) for batch in batches] if len(batches) > 1 else [rows]
    return lambda function, *arguments: [function(part, *arguments) for part in parts]


class _Stepper:
    """Takes the steps of runs."""

    def __init__(self, problem: Problem, over_batches: OverBatches) -> None:
        self.problem, self.over_batches = problem, over_batches
        self.diagonal = problem.constraints.noise_type != "full"
        self.tol = problem.tol

    def begin(self, variants: Iterable[Parameters]) -> Run:
        runs = (self._e_step(parameters, 0) for parameters in variants)
        run = max(runs, key=lambda run: run.value)
        if run.value == -np.inf:
            raise FloatingPointError("the likelihood is not finite")
        return run

    def step(self, run: Run) -> Run:
        if run.is_in_em:
            assert run.statistics is not None
            schedule, n_steps = self.problem.schedule, len(run.history) + 1
            parameters = self.problem.m_step(run.parameters, run.statistics)
            new = self._e_step(parameters, n_steps)
            gain = new.value - run.value
            is_hot = n_steps <= schedule.n_annealed and gain > -np.inf
            if gain > 0 or is_hot:
                goes_on = is_hot or self._stays_in_em(
                    gain, n_steps - schedule.n_annealed
                )
                return new.after(run, is_in_em=goes_on and n_steps < schedule.max_iter)
        return self._quasi_newton_step(replace(run, is_in_em=False))

    def _stays_in_em(self, gain: float, n_steps: int) -> bool:
        problem = self.problem
        if n_steps < problem.n_em_steps:
            return gain > self.tol
        return n_steps < problem.max_em_steps and gain > _FAST_EM * problem.n_scored

    def _e_step(self, parameters: Parameters, iteration: int) -> Run:
        smoother = self.problem.schedule.smoother(iteration)
        sums = total(self.over_batches(expect, parameters, smoother, self.diagonal))
        value = sums.log_likelihood + log_prior(parameters, self.problem.constraints)[0]
        if not np.isfinite(value + sums.dynamics.gram.sum()):
            value = -np.inf
        return Run(
            parameters, sums.log_likelihood, value, sums.occupancy, sums, is_in_em=True
        )

    def _evaluate(
        self, vector: NDArray, origin: Parameters
    ) -> tuple[float, Run | None]:
        """The likelihood and its gradient at `vector`, or the nearest stable point."""
        free, constraints = self.problem.vector, self.problem.constraints
        try:
            parameters = free.unpack(vector, origin)
            lags = constraints.stabilize(parameters.ar_coefs, origin.ar_coefs)
            if lags is not parameters.ar_coefs:
                parameters = constraints.tie(parameters, ar_coefs=lags)
                vector = np.append(vector, 0)
                vector[free.positions["ar_coefs"]] = lags
                vector = vector[:-1]
            partials, *others = self.over_batches(
                differentiate, parameters, self.diagonal
            )
            for other in others:
                partials = {name: partials[name] + other[name] for name in other}
            prior, by_name = log_prior(parameters, constraints)
            partials |= {name: partials[name] + by_name[name] for name in by_name}
            gradient = free.gradient(vector, parameters, partials)
        except np.linalg.LinAlgError:
            return -np.inf, None
        log_likelihood = float(partials["log_likelihood"])
        value, occupancy = log_likelihood + prior, partials["occupancy"]
        if not np.isfinite(value + gradient.sum()):
            return -np.inf, None
        point = Point(vector, value, gradient)
        return value, Run(parameters, log_likelihood, value, occupancy, point=point)

    def _refreshed(self, run: Run) -> Run:
        """The run with a new preconditioner."""
        problem, parameters, point = self.problem, run.parameters, run.point
        if point is None:
            _, first = self._evaluate(problem.vector.pack(parameters), parameters)
            if first is None:
                raise FloatingPointError("the gradient is not finite")
            point = first.point
        sums = run.statistics or self._e_step(parameters, len(run.history)).statistics
        assert sums is not None
        precondition = problem.preconditioner(parameters, sums)
        size = problem.vector.size
        known = run.inverse_hessian or InverseHessian.fresh(precondition, size)
        known = replace(known, precondition=precondition)
        return replace(run, point=point, inverse_hessian=known, statistics=None)

    def _quasi_newton_step(self, run: Run) -> Run:
        is_fresh = run.inverse_hessian is None
        if is_fresh or len(run.history) % _REFRESH == 0:
            run = self._refreshed(run)
        point, inverse_hessian = run.point, run.inverse_hessian
        assert point is not None
        assert inverse_hessian is not None
        active = self._active_constraints(run.parameters)
        point = self._held(point) if run.holds_noise else point
        step = inverse_hessian.direction(point.gradient, active)
        promised = point.gradient @ step / 2
        is_slow = len(run.history) > PATIENCE and PATIENCE * run.pace < self.tol
        # Where roots meet on their bound it has a corner, and the gradient stays large.
        is_held = is_slow and len(active) > 0
        if is_held or promised <= self.tol * (1 if is_slow else _FLAT_SHARE):
            return _finished(run, converged=True)
        step = self._shortened(run.parameters, step)
        new = line_search(lambda x: self._evaluate(x, run.parameters), point, step)
        if new is None and is_fresh and self._should_hold_noise(run):
            held = replace(run, inverse_hessian=None, holds_noise=True)
            return self._quasi_newton_step(held)
        if new is None and is_fresh:
            is_flat = promised < max(self.tol, _ROUNDING_GAIN)
            is_held = len(active) > 0 or self.problem.vector.at_bound(run.parameters)
            return _finished(run, is_flat or is_held)
        if new is None:
            return self._quasi_newton_step(replace(run, inverse_hessian=None))
        assert new.point is not None
        reached = self._held(new.point) if run.holds_noise else new.point
        inverse_hessian = inverse_hessian.updated(point, reached)
        return new.after(
            run, holds_noise=run.holds_noise, inverse_hessian=inverse_hessian
        )

    def _should_hold_noise(self, run: Run) -> bool:
        """On its floor, rounding can swamp the noise's gradient and stall the rest."""
        rule = self.problem.constraints.rules.get("noise_covariance")
        if rule is None or run.holds_noise:
            return False
        margin = _NEAR_FLOOR * np.diag(rule.floors) * rule.free
        return not rule.allows(run.parameters.noise_covariance - margin)

    def _held(self, point: Point) -> Point:
        """The point without the part of its gradient that moves the noise."""
        gradient = np.append(point.gradient, 0)
        gradient[self.problem.vector.positions["noise_covariance"]] = 0
        return point._replace(gradient=gradient[:-1])

    def _active_constraints(self, parameters: Parameters) -> NDArray:
        """The gradients of the roots that lie on their bound."""
        free, constraints = self.problem.vector, self.problem.constraints
        if constraints.max_radius is None or "ar_coefs" not in free.blocks:
            return np.empty((0, free.size))
        bounds, places = constraints.radius_bounds, free.positions["ar_coefs"]
        near = bounds - 1e-6 - 1e-3 * abs(1 - constraints.max_radius)
        active = [
            np.bincount(places[j].ravel(), gradient.ravel(), free.size)[: free.size]
            for j, gradient in root_gradients(parameters.ar_coefs, near)
        ]
        return np.reshape(active, (len(active), free.size))

    def _shortened(self, parameters: Parameters, step: NDArray) -> NDArray:
        """Let a hidden root cover two thirds of its way to the unit circle, at most.

        Its stationary start has a pole there, next to which the search is trapped.
        """
        free = self.problem.vector
        if not parameters.kind.has_hidden_state or "ar_coefs" not in free.blocks:
            return step
        radii, change = (
            spectral_radius(parameters.ar_coefs),
            free.spread(step)["ar_coefs"],
        )
        limits = np.where(radii < 1 - 1e-4, (2 + radii) / 3, np.inf)
        for share in 0.5 ** np.arange(_MAX_HALVINGS):
            if (spectral_radius(parameters.ar_coefs + share * change) <= limits).all():
                break
        return share * step


def _finished(run: Run, converged: bool) -> Run:
    run = run if run.history else run.after(run)
    return replace(run, inverse_hessian=None, finished=True, converged=converged)
