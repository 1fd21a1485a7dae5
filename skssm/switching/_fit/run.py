"""One run from one start: a few steps of EM, then L-BFGS on the exact gradient.

With several regimes and a hidden state the smoother is approximate, so EM's fixed point
is no maximum of the filter's likelihood. A run is a plain record, which can be paused
and moved between workers.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import is_positive_definite
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.quasi_newton import InverseHessian
from skssm.switching._fit.shrinkage import log_prior
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import root_gradients, spectral_radius
from skssm.switching._model.statistics import Statistics

# A model, or a function that makes variants in a worker. The likeliest one is taken.
Start = Parameters | Callable[[Problem], Iterable[Parameters]]

_FAST_EM = 2e-3  # nats per row; while EM gains more, it outclimbs L-BFGS
_REFRESH = 20  # steps after which the preconditioner is stale, and is built anew
PATIENCE = 10  # steps over which the gain is measured, as single ones are erratic
_FLAT_SHARE = 0.01  # a promised gain below this share of `tol` ends a run at once
_ROUNDING_GAIN = 0.1  # nats that rounding may hide from the line search
_FAINT_NOISE = 1e-8  # of a channel's mean square; rounding may swamp its gradient
_SUFFICIENT_SHARE = 1e-4  # of the promised gain that a step must deliver (Armijo)
_MAX_TRIALS, _MAX_HALVINGS = 10, 7


@dataclass
class Run:
    """The state of a run. It climbs `value`: the log-likelihood plus the log prior.

    It has `statistics` after a step of EM, and else a `vector` and its `gradient`.
    `history` and `values` have the totals after each step. Runs are ranked by their
    number of faulty regimes, and then by `merit`.
    """

    parameters: Parameters
    log_likelihood: float
    value: float
    occupancy: NDArray
    statistics: Statistics | None = None
    vector: NDArray = field(init=False, repr=False)
    gradient: NDArray = field(init=False, repr=False)
    history: tuple[float, ...] = ()
    values: tuple[float, ...] = ()
    inverse_hessian: InverseHessian | None = None
    held: tuple[int, ...] = ()  # places in the vector that no longer move
    is_in_em: bool = False
    finished: bool = False
    converged: bool = False
    n_faults: int = 0
    merit: float = -np.inf

    @property
    def pace(self) -> float:
        """The mean gain of the last few steps, which leave out the steep first half."""
        count = min(len(self.values) // 2, PATIENCE)
        return (self.values[-1] - self.values[-1 - count]) / count if count else np.inf

    def is_due(self, until: int) -> bool:
        """Whether it has yet to reach this iteration, or the end of its EM."""
        return not self.finished and (len(self.history) < until or self.is_in_em)

    def after(self, before: Self) -> Self:
        """Make this state the next step of the run `before`."""
        self.history = (*before.history, self.log_likelihood)
        self.values = (*before.values, self.value)
        return self

    def finish(self, converged: bool) -> Self:
        self.inverse_hessian, self.finished, self.converged = None, True, converged
        return self if self.history else self.after(self)


def advance(
    problem: Problem, run: Run | Start, until: int, seconds: float = np.inf
) -> Run | str:
    """Iterate until the end, iteration `until` or time; or say what went wrong."""
    deadline = perf_counter() + seconds
    try:
        with np.errstate(all="ignore"):
            if not isinstance(run, Run):
                variants = run(problem) if callable(run) else [run]
                runs = (_e_step(problem, variant, 0) for variant in variants)
                run = max(runs, key=lambda run: run.value)
                if run.value == -np.inf:
                    return "the likelihood is not finite"
            while run.is_due(until):
                run = _em_step(problem, run) or _quasi_newton_step(problem, run)
                if perf_counter() > deadline:
                    break
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        return str(error)
    faults = problem.spurious_regimes(run.parameters, run.occupancy)
    run.n_faults = (faults | problem.twin_regimes(run.parameters)).sum()
    run.merit = run.value - problem.penalty(run.parameters)
    return run


def _e_step(problem: Problem, parameters: Parameters, iteration: int) -> Run:
    sums = problem.expect(parameters, iteration)
    value = sums.log_likelihood + log_prior(parameters, problem.constraints)[0]
    if not np.isfinite(value + sums.dynamics.gram.sum()):
        value = -np.inf
    total, occupancy = sums.log_likelihood, sums.occupancy
    return Run(parameters, total, value, occupancy, sums, is_in_em=True)


def _em_step(problem: Problem, run: Run) -> Run | None:
    """The next state, unless the run has left EM or the step would lose."""
    if not (run.is_in_em and run.statistics):
        return None
    schedule, n_steps = problem.schedule, len(run.history) + 1
    new = _e_step(problem, problem.m_step(run.parameters, run.statistics), n_steps)
    gain, n_plain_steps = new.value - run.value, n_steps - schedule.n_annealed
    least = schedule.tol * problem.n_scored
    if n_plain_steps <= 0:  # an annealed step may lose
        least = -np.inf
    elif n_plain_steps >= problem.n_em_steps:
        least = _FAST_EM * problem.n_scored
    new.is_in_em = gain > least and n_steps < schedule.limit(problem.max_em_steps)
    run.is_in_em = False
    return new.after(run) if gain > min(least, 0) else None


def _evaluate(problem: Problem, vector: NDArray, origin: Parameters) -> Run | None:
    """The likelihood and its gradient at `vector`, or the nearest stable point."""
    free, constraints = problem.vector, problem.constraints
    try:
        parameters = free.unpack(vector, origin)
        lags = constraints.stabilize(parameters.ar_coefs, origin.ar_coefs)
        if lags is not parameters.ar_coefs:
            parameters = constraints.tie(parameters, ar_coefs=lags)
            vector = free.collect(free.spread(vector) | {"ar_coefs": lags})
            vector /= free.multiplicities
        prior, partials = problem.differentiate(parameters)
        gradient = free.gradient(vector, parameters, partials)
    except np.linalg.LinAlgError:
        return None
    total = float(partials["log_likelihood"])
    run = Run(parameters, total, total + prior, partials["occupancy"])
    run.vector, run.gradient = vector, gradient
    return run if np.isfinite(run.value + gradient.sum()) else None


def _quasi_newton_step(problem: Problem, run: Run) -> Run:
    free, parameters, known = problem.vector, run.parameters, run.inverse_hessian
    is_fresh, n_steps = known is None, len(run.history)
    if known is None or n_steps % _REFRESH == 0:
        sums = run.statistics or problem.expect(parameters, n_steps)
        precondition = problem.preconditioner(parameters, sums)
        # Many rows make the maximum a round one, which bold steps only overshoot.
        has_ridges = parameters.kind.has_hidden_state and not problem.has_many_rows
        known = known or InverseHessian(precondition, free.size, has_ridges)
        known.precondition = precondition
    if run.statistics:
        first = _evaluate(problem, free.pack(parameters), parameters)
        if first is None:
            raise FloatingPointError("the gradient is not finite")
        run.vector, run.value, run.gradient = first.vector, first.value, first.gradient
        run.statistics = None
    active = _active_constraints(problem, parameters)
    step = known.direction(run.gradient, active)
    promised = run.gradient @ step / 2
    is_slow = n_steps > PATIENCE and PATIENCE * run.pace < problem.tol
    # Where roots meet on their bound it has a corner, and the gradient stays large.
    is_bounded = len(active) > 0
    if (is_slow and is_bounded) or promised <= problem.tol * max(is_slow, _FLAT_SHARE):
        return run.finish(converged=True)
    if new := _line_search(problem, run, _shortened(problem, parameters, step)):
        new.inverse_hessian, new.held, new.gradient[[*run.held]] = known, run.held, 0
        known.update(new.vector - run.vector, run.gradient - new.gradient)
        return new.after(run)
    if is_fresh:
        if run.held or not (noise := _faint_noise(problem, parameters)):
            is_flat = promised < max(problem.tol, _ROUNDING_GAIN)
            return run.finish(is_flat or is_bounded or free.at_bound(parameters))
        run.held, run.gradient[[*noise]] = noise, 0
    run.inverse_hessian = None
    return _quasi_newton_step(problem, run)


def _faint_noise(problem: Problem, parameters: Parameters) -> tuple[int, ...]:
    """The noise's places in the vector, if it is lost beside the channels' spread."""
    spreads, noise = problem.constraints.spreads, parameters.noise_covariance
    if spreads is None or is_positive_definite(noise, _FAINT_NOISE * spreads):
        return ()
    places = problem.vector.positions["noise_covariance"]
    return tuple(places[places < problem.vector.size])


def _line_search(problem: Problem, run: Run, step: NDArray) -> Run | None:
    """Shorten the step until it gains enough, and ever more sharply.

    A step that is far too long costs only a regime's rows, which then go to another.
    So the loss does not tell by how much it is too long.
    """
    for most in 0.5 ** np.arange(1, _MAX_TRIALS + 1):
        new = _evaluate(problem, run.vector + step, run.parameters)
        promised, gain = run.gradient @ step, new.value - run.value if new else -np.inf
        if gain > _SUFFICIENT_SHARE * promised:
            return new
        # The top of the parabola through both ends.
        step = step * max(min(promised / (2 * (promised - gain)), most), 0.1)
    return None


def _active_constraints(problem: Problem, parameters: Parameters) -> NDArray:
    """The gradients of the roots that lie on their bound."""
    free, constraints = problem.vector, problem.constraints
    if constraints.max_radius is None or "ar_coefs" not in free.blocks:
        return np.empty((0, free.size))
    bounds, places = constraints.radius_bounds, free.positions["ar_coefs"]
    near = bounds - 1e-6 - 1e-3 * abs(1 - constraints.max_radius)
    active = [
        np.bincount(places[j].ravel(), gradient.ravel(), free.size)[: free.size]
        for j, gradient in root_gradients(parameters.ar_coefs, near)
    ]
    return np.reshape(active, (len(active), free.size))


def _shortened(problem: Problem, parameters: Parameters, step: NDArray) -> NDArray:
    """Let a hidden root cover two thirds of its way to the unit circle, at most.

    Its stationary start has a pole there, next to which the search is trapped.
    """
    free, lags = problem.vector, parameters.ar_coefs
    if not parameters.kind.has_hidden_state or "ar_coefs" not in free.blocks:
        return step
    radii, change = spectral_radius(lags), free.spread(step)["ar_coefs"]
    limits = np.where(radii < 1 - 1e-4, (2 + radii) / 3, np.inf)
    for share in 0.5 ** np.arange(_MAX_HALVINGS):
        if (spectral_radius(lags + share * change) <= limits).all():
            break
    return share * step
