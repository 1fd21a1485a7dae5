"""Newton's method for a stack of problems that are concave in their first block.

The block may have linear constraints. It is followed by a few parameters of the errors,
which have bounds.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, null_space
from scipy.special import exprel

from skssm.frontier._fit.curvature import bounded_steps
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._model.constraints import ROUNDING, LinearConstraints
from skssm.frontier._model.least_squares import matvec

_MAX_LOG = 50.0  # keeps a step in a parameter that is no logarithm from overflowing
# Where rounding stops the line search, a promised gain below this counts as none.
_STALLED_GAIN = 1e-5
# A short step's predicted gain is off by about that gain times its length. Where only
# the height is wanted, an error this small spares a quarter of the evaluations.
_SHORT, _HEIGHT_ERROR = 0.1, 1e-6
# A marginal likelihood needs the curvature too. This gain leaves it within 0.01.
_GAIN_WITH_PRIOR = 1e-5
# The least curvature of a constrained block, where one row adds about 1.
_DAMPING = 1e-3


class Optimum(NamedTuple):
    theta: NDArray
    value: NDArray  # minus infinity where even the start was not finite
    hessian: NDArray
    n_iter: NDArray
    converged: NDArray

    def take(self, problems: NDArray | slice) -> "Optimum":
        return Optimum(*(part[problems] for part in self))

    def put(self, problems: NDArray, other: tuple) -> None:
        for kept, found in zip(self, other, strict=True):
            kept[problems] = found


def along_ridge(theta: NDArray, step: NDArray, response: NDArray) -> NDArray:
    """Take a step along the ridge, which is straight in the scales, not their logs.

    `response` is that of the block's optimum to the log scales, and otherwise zero.
    """
    k, end = response.shape[1], theta + step
    logs = np.minimum(step[..., k:], _MAX_LOG)
    end[..., :k] += matvec(response, np.expm1(logs) - logs)
    return end


def _noise_correction(noise: NDArray, scale: NDArray) -> NDArray:
    """Return what to add to a step in log sigma_v, to keep the total variance.

    Residuals without skew fix only that total, and straight steps creep on its ridge.
    """
    change = np.log1p(2 * noise * exprel(2 * scale)) / 2 - noise
    return np.where(np.abs(noise) < np.abs(scale).clip(max=_SHORT), change, 0)


def maximize(
    objective: FrontierObjective, start: NDArray, leaders: NDArray | None = None
) -> Optimum:
    """Ascend from each start until the next step would gain less than `tol`.

    Each iteration evaluates every unfinished problem once, whether it is taking a new
    step or backtracking; finished problems leave the stack. `leaders` gives, for each
    problem, the one whose height it must be able to reach to be worth going on with.
    """
    (n, d), settings, precision = start.shape, objective.settings, objective.precision
    value, hessian = np.full(n, -np.inf), np.zeros((n, d, d)) - np.eye(d)
    best = Optimum(start.copy(), value, hessian, np.zeros(n, int), np.zeros(n, bool))
    active, theta, trial = np.arange(n), start, start.copy()
    gradient, direction = np.zeros((2, n, d))
    for n_iter in range(1, settings.max_iter + 1):
        before = theta, value, gradient, hessian
        enough = value + 1e-4 * np.vecdot(gradient, direction) - precision
        theta, (value, gradient, hessian) = trial, objective(trial)
        now = theta, value, gradient, hessian
        accepted = (value >= enough) & np.isfinite(value + np.einsum("pij->p", hessian))
        if not accepted.all():  # those problems go back, in place
            for new, old in zip(now, before, strict=True):
                new[~accepted] = old[~accepted]
        step, gain, response = newton_step(objective, theta, gradient, hessian)
        direction = np.where(accepted[:, None], step, direction / 4)
        trial = along_ridge(theta, direction, response)

        length = np.abs(direction).max(axis=1)
        # More parameters than two scales make ridges, on which steps predict badly.
        predicted = (value < objective.cutoff) & (objective.layout.n_errors == 2)
        if predicted.any():
            trial[:, -2] += np.where(
                predicted, _noise_correction(*direction[:, -2:].T), 0
            )
            predicted &= (length < _SHORT) & (gain * length < _HEIGHT_ERROR)
            predicted &= objective.prior is None or gain < _GAIN_WITH_PRIOR
        arrived = accepted & (predicted | (gain < max(settings.tol, precision / 100)))
        stalled = ~(accepted | (np.vecdot(gradient, direction) > settings.tol / 100))
        best.value[active] = value
        ahead = -np.inf if leaders is None else best.value[leaders[active]]
        ended = arrived | objective.is_pruned(theta, value, gain, ahead)
        going = ~(ended | stalled) & (n_iter < settings.max_iter)
        if going.all():
            continue
        # A last step this short needs no check, and doubles the correct digits.
        last = arrived & (predicted | (length < 1e-2))
        theta[last], value[last] = trial[last], (value + gain)[last]
        converged = ended | (stalled & (gain < _STALLED_GAIN))
        best.put(active, (theta, value, hessian, n_iter, converged))
        if not going.any():
            break
        theta, value, gradient, hessian = (part[going] for part in now)
        active, trial, direction = active[going], trial[going], direction[going]
        objective = objective.take(going)
    return best


def newton_step(
    objective: FrontierObjective, theta: NDArray, gradient: NDArray, hessian: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return what `bounded_steps` does, with the response that `along_ridge` takes."""
    k, constraints = objective.layout.n_terms, objective.constraints
    errors = (part[:, k:] for part in (theta, objective.lower, objective.upper))
    problems = gradient, hessian, objective.fits.gram[objective.models], *errors
    if constraints is None:
        step, gain, response = bounded_steps(*problems)
    else:
        steps = map(partial(_constrained_step, constraints), theta[:, :k], *problems)
        step, gain, response = map(np.array, zip(*steps, strict=True))
    return step, gain, response * objective.layout.is_log_scale


def _constrained_step(
    constraints: LinearConstraints,
    coef: NDArray,
    gradient: NDArray,
    hessian: NDArray,
    gram: NDArray,
    *errors: NDArray,
) -> tuple[NDArray, float, NDArray]:
    """Return one problem's step, in two legs that each gain and stay feasible.

    The first goes to the block's constrained optimum. The second is Newton's step in
    all parameters, along the constraints that bind there, until it meets another.
    """
    k, first = len(gram), np.zeros_like(gradient)
    curvature = _DAMPING * gram - hessian[:k, :k]
    free = np.linalg.solve(curvature, gradient[:k])
    change, binding = constraints.project(coef + free, curvature)
    first[:k] = free + change
    onward = gradient + hessian @ first

    face = null_space(binding) if len(binding) else np.eye(k)
    basis = block_diag(face, np.eye(len(gradient) - k))
    problem = onward @ basis, basis.T @ hessian @ basis, face.T @ gram @ face, *errors
    step, gain, response = bounded_steps(*(part[None] for part in problem))
    second = basis @ step[0]
    room = constraints.slack(coef + first[:k]).clip(0) + ROUNDING
    excess = np.max(constraints.matrix @ -second[:k] / room, initial=1)
    # A curved step could leave the constraints, so only other coefficients curve.
    response = face @ response[0]
    response[constraints.matrix.any(axis=0)] = 0
    return first + second / excess, gain[0] + (gradient + onward) @ first / 2, response
