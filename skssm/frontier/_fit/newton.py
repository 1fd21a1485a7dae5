"""Newton's method for a stack of problems that are concave in their first block.

The block may have linear constraints. It is followed by a few parameters of the errors,
which have bounds.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, null_space

from skssm.frontier._fit.curvature import bounded_steps, invert
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._model.constraints import ROUNDING, LinearConstraints
from skssm.frontier._model.least_squares import matvec

_MAX_LOG = 50.0  # keeps a step in a parameter that is no logarithm from overflowing
# Where rounding stops the line search, a promised gain below this counts as none.
_STALLED_GAIN = 1e-5
# A short step's predicted gain is off by about that gain times its length. Where only
# the height is wanted, an error this small spares a quarter of the evaluations.
_SHORT, _HEIGHT_ERROR = 0.1, 1e-6
# The least curvature of a constrained block, where one row adds about 1.
_DAMPING = 1e-3


class Optimum(NamedTuple):
    theta: NDArray
    value: NDArray  # minus infinity where even the start was not finite
    hessian: NDArray
    n_iter: NDArray
    converged: NDArray

    def take(self, problems: NDArray) -> "Optimum":
        return Optimum(*(part[problems] for part in self))

    def put(self, problems: NDArray, other: "Optimum") -> None:
        for kept, found in zip(self, other, strict=True):
            kept[problems] = found


class InverseCurvature(NamedTuple):
    """What follows from minus a stack of Hessians, made positive definite."""

    inverse: NDArray  # with zeros for the parameters that are not free
    log_determinant: NDArray  # over the others
    response: NDArray  # of the block's optimum to the parameters after it

    @classmethod
    def of(cls, hessian: NDArray, free: NDArray) -> "InverseCurvature":
        """`free` has a column for each parameter after the block."""
        return cls(*invert(np.ascontiguousarray(hessian), free))


class NewtonStep(NamedTuple):
    direction: NDArray
    gain: NDArray  # what the unshortened Newton step promises
    response: NDArray  # of the block's optimum to the log scales; else zero

    def taken_from(self, theta: NDArray) -> NDArray:
        """Follow the ridge, which is straight in the scales, not their logarithms."""
        size = self.response.shape[1]
        move = self.direction[:, size:]
        end = theta + self.direction
        end[:, :size] += matvec(self.response, np.expm1(move.clip(max=_MAX_LOG)) - move)
        return end


def maximize(
    objective: FrontierObjective,
    start: NDArray,
    max_iter: int,
    tol: float,
    leaders: NDArray | None = None,
    cutoffs: NDArray | float = -np.inf,
) -> Optimum:
    """Ascend from each start until the next step would gain less than `tol`.

    Each iteration evaluates every unfinished problem once, whether it is taking a new
    step or backtracking; finished problems leave the stack. `leaders` gives, for each
    problem, the one whose height it must be able to reach to be worth going on with.
    Of a problem that ends below its entry in `cutoffs`, only the height is wanted.
    """
    n, d = start.shape
    best = Optimum(
        theta=start.copy(),
        value=np.full(n, -np.inf),
        hessian=np.tile(-np.eye(d), (n, 1, 1)),
        n_iter=np.zeros(n, dtype=int),
        converged=np.zeros(n, dtype=bool),
    )
    active, trial, cutoffs = np.arange(n), start, np.broadcast_to(cutoffs, n)
    gradient, direction = np.zeros((2, n, d))
    for _ in range(max_iter):
        accepted, hessian = _try(objective, trial, best, active, gradient, direction)
        theta, value = best.theta[active], best.value[active]
        step = newton_step(objective, theta, gradient, hessian)
        direction = np.where(accepted[:, None], step.direction, direction / 4)
        trial, gain = step._replace(direction=direction).taken_from(theta), step.gain
        length = np.abs(direction).max(axis=1)
        foreseen = (length < _SHORT) & (gain * length < _HEIGHT_ERROR)
        foreseen &= value < cutoffs[active]
        arrived = accepted & (foreseen | (gain < max(tol, objective.precision / 100)))
        stalled = ~accepted & ~(np.vecdot(gradient, direction) > tol / 100)
        ahead = -np.inf if leaders is None else best.value[leaders[active]]
        pruned = objective.is_pruned(theta, value, gain, ahead)
        going = ~(arrived | stalled | pruned)
        if going.all():
            continue
        best.converged[active] = arrived | pruned | stalled & (gain < _STALLED_GAIN)
        # A last step this short needs no check, and doubles the correct digits.
        last = arrived & (foreseen | (length < 1e-2))
        best.theta[active[last]] = trial[last]
        best.value[active[last]] += gain[last]
        if not going.any():
            break
        active, trial = active[going], trial[going]
        gradient, direction = gradient[going], direction[going]
        objective = objective.take(going)
    return best


def _try(
    objective: FrontierObjective,
    theta: NDArray,
    best: Optimum,
    active: NDArray,
    gradient: NDArray,
    direction: NDArray,
) -> tuple[NDArray, NDArray]:
    """Move to `theta` where it gains enough, updating `best` and `gradient`.

    Returns which problems moved, and the Hessians where they all now are.
    """
    value, new_gradient, hessian = objective(theta)
    enough = best.value[active] + 1e-4 * np.vecdot(gradient, direction)
    finite = np.isfinite(value + np.einsum("pij->p", hessian))
    accepted = finite & (value >= enough - objective.precision)
    moved = active[accepted]
    best.theta[moved] = theta[accepted]
    best.value[moved] = value[accepted]
    best.n_iter[active] += 1
    gradient[accepted] = new_gradient[accepted]
    # The Hessians are the largest arrays, and few steps are refused.
    hessian[~accepted] = best.hessian[active[~accepted]]
    best.hessian[active] = hessian
    return accepted, hessian


def newton_step(
    objective: FrontierObjective, theta: NDArray, gradient: NDArray, hessian: NDArray
) -> NewtonStep:
    """Return Newton's step, shortened to keep within the bounds and a safe length."""
    gradient, hessian, gram = map(
        np.ascontiguousarray, (gradient, hessian, objective.gram)
    )
    problems = theta, gradient, hessian, gram, *objective.bounds
    if objective.constraints is None:
        step, gain, response = bounded_steps(*problems)
    else:
        steps = map(partial(_constrained_step, objective.constraints), *problems)
        step, gain, response = map(np.array, zip(*steps, strict=True))
    return NewtonStep(step, gain, response * objective.is_log_scale)


def _constrained_step(
    constraints: LinearConstraints,
    theta: NDArray,
    gradient: NDArray,
    hessian: NDArray,
    gram: NDArray,
    *bounds: NDArray,
) -> tuple[NDArray, float, NDArray]:
    """Return one problem's step, in two legs that each gain and stay feasible.

    The first goes to the block's constrained optimum. The second is Newton's step in
    all parameters, along the constraints that bind there, until it meets another.
    """
    k, first = len(gram), np.zeros_like(theta)
    curvature = _DAMPING * gram - hessian[:k, :k]
    free = np.linalg.solve(curvature, gradient[:k])
    change, binding = constraints.project(theta[:k] + free, curvature)
    first[:k] = free + change
    onward = gradient + hessian @ first

    face = null_space(binding) if len(binding) else np.eye(k)
    basis = block_diag(face, np.eye(len(theta) - k))
    reduced = theta @ basis, onward @ basis, basis.T @ hessian @ basis
    problem = *reduced, face.T @ gram @ face, *bounds
    step, gain, response = bounded_steps(*(part[None] for part in problem))
    second = basis @ step[0]
    room = constraints.slack((theta + first)[:k]).clip(0) + ROUNDING
    excess = np.max(constraints.matrix @ -second[:k] / room, initial=1)
    # A curved step could leave the constraints, so only the other coefficients bend.
    response = face @ response[0]
    response[constraints.matrix.any(axis=0)] = 0
    return first + second / excess, gain[0] + (gradient + onward) @ first / 2, response
