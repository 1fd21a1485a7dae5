"""Newton's method for a stack of problems that are concave in their first block.

The block is followed by a few parameters of the errors, which have bounds.
"""

from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.least_squares import matvec
from skssm.frontier._model.loadings import Evaluation

# The longest step in an error parameter near zero; most are logarithms.
_MAX_STEP = 0.7
# The most that one step may move the residuals, which start with unit mean square.
_MAX_SHIFT = 2.0
_FLAT = 1e-12
_MAX_LOG = 50.0  # keeps a step in a parameter that is no logarithm from overflowing
# Where rounding stops the line search, a promised gain below this counts as none.
_STALLED_GAIN = 1e-5


class Objective(Protocol):
    @property
    def gram(self) -> NDArray:
        """The metric of the concave block: (problems, size, size)."""

    @property
    def bounds(self) -> tuple[NDArray, NDArray]:
        """Limits on the parameters after that block: (problems, rest) each."""

    @property
    def is_log_scale(self) -> NDArray:
        """Which of those parameters are logarithms of scales: (rest,)."""

    @property
    def precision(self) -> float:
        """The error in a value, within which a step may seem to lose."""

    def __call__(self, theta: NDArray) -> Evaluation: ...

    def take(self, problems: NDArray) -> Self: ...

    def is_hopeless(self, theta: NDArray, value: NDArray, gain: NDArray) -> NDArray:
        """Mark the problems that cannot improve on a maximum already known."""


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


class Curvature:
    """Minus a stack of Hessians, made positive definite, with the block eliminated.

    The remaining few parameters get the absolute values of their eigenvalues, so
    that steps lead away from saddle points.
    """

    def __init__(self, hessian: NDArray, size: int) -> None:
        block = -hessian[:, :size, :size]
        # The exponential's block is singular when few residuals touch the frontier.
        ridge = _FLAT + 1e-15 * np.trace(block, axis1=1, axis2=2)
        self.block = block + ridge[:, None, None] * np.eye(size)
        self.block_inverse = np.linalg.inv(self.block)
        side = hessian[:, :size, size:]
        self.response = self.block_inverse @ side  # of the block's optimum to the rest
        reduced = -hessian[:, size:, size:] - side.mT @ self.response
        # One problem's overflow must not make LAPACK give up on the stack.
        self.reduced = np.where(np.isfinite(reduced), reduced, 0.0)

    def _spectrum(self, free: NDArray) -> tuple[NDArray, NDArray]:
        both = free[:, :, None] & free[:, None, :]
        values, vectors = np.linalg.eigh(
            np.where(both, self.reduced, np.eye(free.shape[1]))
        )
        return np.maximum(np.abs(values), _FLAT), vectors * free[:, :, None]

    def reduced_inverse(self, free: NDArray) -> NDArray:
        values, vectors = self._spectrum(free)
        return (vectors / values[:, None]) @ vectors.mT

    def inverse(self, free: NDArray) -> NDArray:
        """Return the whole inverse, with zeros for parameters that are not free."""
        corner = self.reduced_inverse(free)
        side = self.response @ corner
        block = self.block_inverse + side @ self.response.mT
        return np.block([[block, side], [side.mT, corner]])

    def log_determinant(self, free: NDArray) -> NDArray:
        values, _ = self._spectrum(free)
        return np.linalg.slogdet(self.block)[1] + np.log(values).sum(axis=1)


class Step(NamedTuple):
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
    objective: Objective, start: NDArray, max_iter: int, tol: float
) -> Optimum:
    """Ascend from each start until the next step promises less than `tol`.

    Each iteration evaluates every unfinished problem once, whether it is taking a new
    step or backtracking; finished problems leave the stack.
    """
    n, d = start.shape
    best = Optimum(
        theta=start.copy(),
        value=np.full(n, -np.inf),
        hessian=np.tile(-np.eye(d), (n, 1, 1)),
        n_iter=np.zeros(n, dtype=int),
        converged=np.zeros(n, dtype=bool),
    )
    active, trial = np.arange(n), start
    gradient, direction = np.zeros((2, n, d))
    for _ in range(max_iter):
        accepted = _try(objective, trial, best, active, gradient, direction)
        theta, value = best.theta[active], best.value[active]
        step = newton_step(objective, theta, gradient, best.hessian[active])
        direction = np.where(accepted[:, None], step.direction, direction / 4)
        trial, gain = step._replace(direction=direction).taken_from(theta), step.gain
        arrived = accepted & (gain < max(tol, objective.precision / 100))
        stalled = ~accepted & ~(np.vecdot(gradient, direction) > tol / 100)
        abandoned = objective.is_hopeless(theta, value, gain)
        best.converged[active] = arrived | abandoned | stalled & (gain < _STALLED_GAIN)
        # A last step this short needs no check, and doubles the correct digits.
        last = arrived & (np.abs(direction).max(axis=1) < 1e-2)
        best.theta[active[last]] = trial[last]
        best.value[active[last]] += gain[last]
        going = ~(arrived | stalled | abandoned)
        if not going.any():
            break
        if not going.all():
            active, trial = active[going], trial[going]
            gradient, direction = gradient[going], direction[going]
            objective = objective.take(going)
    return best


def _try(
    objective: Objective,
    theta: NDArray,
    best: Optimum,
    active: NDArray,
    gradient: NDArray,
    direction: NDArray,
) -> NDArray:
    """Move to `theta` where it gains enough, updating `best` and `gradient`."""
    trial = objective(theta)
    enough = best.value[active] + 1e-4 * np.vecdot(gradient, direction)
    finite = np.isfinite(trial.value + trial.hessian.sum(axis=(1, 2)))
    accepted = finite & (trial.value >= enough - objective.precision)
    moved = active[accepted]
    best.theta[moved] = theta[accepted]
    best.value[moved] = trial.value[accepted]
    best.hessian[moved] = trial.hessian[accepted]
    best.n_iter[active] += 1
    gradient[accepted] = trial.gradient[accepted]
    return accepted


def newton_step(
    objective: Objective, theta: NDArray, gradient: NDArray, hessian: NDArray
) -> Step:
    """Return Newton's step, shortened to keep within the bounds and a safe length."""
    size = objective.gram.shape[1]
    curvature = Curvature(hessian, size)
    own = matvec(curvature.block_inverse, gradient[:, :size])
    slope = gradient[:, size:] + matvec(curvature.response.mT, gradient[:, :size])

    lower, upper = objective.bounds
    rest = theta[:, size:]

    def room(direction: NDArray) -> NDArray:
        return np.where(direction > 0, upper - rest, rest - lower)

    move = matvec(curvature.reduced_inverse(room(slope) > 1e-9), slope)
    move *= room(move) > 1e-9
    gain = (np.vecdot(gradient[:, :size], own) + np.vecdot(slope, move)) / 2
    reach = np.minimum(room(move), _MAX_STEP * np.maximum(1, np.abs(rest) / 2))
    excess = np.abs(move) / np.maximum(reach, 1e-9)
    move /= np.maximum(1, excess.max(axis=1, keepdims=True))

    change = own + matvec(curvature.response, move)
    shift = np.sqrt(np.abs(np.vecdot(change, matvec(objective.gram, change))))
    step = np.concatenate([change, move], axis=1)
    step /= np.maximum(1, shift / _MAX_SHIFT)[:, None]
    return Step(step, gain, curvature.response * objective.is_log_scale)
