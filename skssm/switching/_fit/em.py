"""One run of accelerated EM, which can be paused and moved between workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skssm.switching._fit.constraints import Constraints, fill_rows
from skssm.switching._fit.m_step import m_step
from skssm.switching._model.inference import Smoother
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.statistics import Statistics

EStep = Callable[[Parameters, Smoother], Statistics]

ANNEALING_ITERATIONS = 10
_PATIENCE = 10  # iterations without a new best, as an approximate E-step can drift down
_LONGEST_LEAP = 64.0


class Schedule(NamedTuple):
    """How to iterate, and when to stop. `tol` is per scored row."""

    lookahead: bool
    anneal: float
    max_iter: int
    tol: float

    def smoother(self, iteration: int) -> Smoother:
        """The smoother for the E-step that follows `iteration` M-steps."""
        remaining = max(1 - iteration / min(ANNEALING_ITERATIONS, self.max_iter), 0)
        return Smoother(self.lookahead, self.anneal**remaining)


class Problem(NamedTuple):
    """What all runs of a fit have in common."""

    constraints: Constraints
    schedule: Schedule
    batches: list[tuple[int, int]]
    n_scored: int


class Iterate(NamedTuple):
    parameters: Parameters
    statistics: Statistics

    @property
    def log_likelihood(self) -> float:
        """The total, or minus infinity if the E-step broke down."""
        value = self.statistics.log_likelihood
        is_sound = np.isfinite(value + self.statistics.dynamics.gram.sum())
        return value if is_sound else -np.inf


@dataclass(frozen=True)
class Run:
    """The state of a run. `trail` holds the plain EM iterates since the last leap."""

    current: Iterate
    best: Iterate
    trail: tuple[Parameters, ...]
    history: tuple[float, ...] = ()
    reach: float = 4.0
    converged: bool = False


def begin(parameters: Parameters, problem: Problem, e_step: EStep) -> Run:
    start = _checked(
        Iterate(parameters, e_step(parameters, problem.schedule.smoother(0)))
    )
    return Run(start, start, (parameters,))


def _checked(iterate: Iterate) -> Iterate:
    if iterate.log_likelihood == -np.inf:
        raise FloatingPointError("the likelihood is not finite")
    return iterate


def iterate(run: Run, problem: Problem, e_step: EStep) -> Run:
    """Take one EM step, or a longer leap along the last two if that gains."""
    smoother = problem.schedule.smoother(len(run.history) + 1)
    step = m_step(*run.current, problem.constraints)
    new, trail, reach = None, (*run.trail, step), run.reach
    if len(trail) == 3:
        leap, length = _extrapolate(trail, reach, problem.constraints)
        trail = (step,)
        if leap is not None and smoother.beta == 1:
            new = Iterate(leap, e_step(leap, smoother))
            if new.log_likelihood > run.current.log_likelihood:
                trail, reach = (), min(max(reach, 2 * length), _LONGEST_LEAP)
            else:
                new, reach = None, max(length / 2, 2)
    if new is None:
        new = _checked(Iterate(step, e_step(step, smoother)))
    history = (*run.history, new.log_likelihood / problem.n_scored)
    best = new if new.log_likelihood >= run.best.log_likelihood else run.best
    is_cold = problem.schedule.smoother(max(len(history) - 2, 0)).beta == 1
    converged = is_cold and _has_converged(history, problem.schedule.tol)
    return Run(new, best, trail, history, reach, converged)


def _has_converged(history: tuple[float, ...], tol: float) -> bool:
    """Whether a step, a cycle of two steps and a leap, or a drift gained little."""
    if len(history) > 1 and abs(history[-1] - history[-2]) < tol / 100:
        return True
    if len(history) > 3 and max(history[-4:]) - min(history[-4:]) < tol:
        return True
    if tol == 0 or len(history) <= _PATIENCE:
        return False
    return max(history[-_PATIENCE:]) < max(history[:-_PATIENCE]) + tol


def _extrapolate(
    trail: tuple[Parameters, ...], reach: float, constraints: Constraints
) -> tuple[Parameters | None, float]:
    """Squared extrapolation (Varadhan and Roland, 2008), and its length in steps.

    It is linear, so fixed and shared entries and the sums of probabilities survive.
    """
    start, middle, end = map(vars, trail)
    names = [
        name
        for name in trail[0].sizes.shapes()
        if not name.startswith(("init", "start"))
    ]
    slopes = {name: middle[name] - start[name] for name in names}
    bends = {name: end[name] - middle[name] - slopes[name] for name in names}
    slope, bend = (sum(np.vdot(x, x) for x in d.values()) for d in (slopes, bends))
    if not slope > bend > 0:
        return None, 1.0
    # Lengths lie on a grid, so that rounding errors cannot feed back through them.
    length = min(2 ** (np.floor(np.log2(slope / bend)) / 2), reach)
    while length > 1.2:
        leap = replace(
            trail[-1],
            **{
                n: start[n] + 2 * length * slopes[n] + length**2 * bends[n]
                for n in names
            },
        )
        if constraints.allow(leap, trail[-1]):
            transmat = fill_rows(constraints.fixed.transmat, leap.transmat)
            return constraints.tie(replace(leap, transmat=transmat)), length
        length /= 2
    return None, 1.0
