"""The parts of L-BFGS, for a maximum, with a preconditioner and linear bounds.

SciPy's version takes no preconditioner, and cannot pause to report or to change worker.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsv
from scipy.optimize import nnls

_SUFFICIENT_SHARE = 1e-4  # of the promised gain that a step must deliver (Armijo)
_MAX_TRIALS = 10
# Past steps that are kept. More cost little beside a pass, unless the vector is long.
_MIN_MEMORY, _MAX_MEMORY, _MEMORY_ENTRIES = 10, 100, 500_000
# The preconditioner is trusted to within this factor. One odd step must not rescale it.
_MAX_RESCALING = 20.0


class Point(NamedTuple):
    vector: NDArray
    value: float
    gradient: NDArray


@dataclass(frozen=True)
class InverseHessian:
    """A preconditioner, corrected by the s and y pairs of past steps.

    A row of `s` is a step, and that of `y` the gradient before it less the one after.
    """

    precondition: Callable[[NDArray], NDArray]
    s: NDArray
    y: NDArray
    scale: float = 1.0

    @classmethod
    def fresh(cls, precondition: Callable[[NDArray], NDArray], size: int) -> Self:
        return cls(precondition, np.empty((0, size)), np.empty((0, size)))

    def updated(self, old: Point, new: Point) -> Self:
        s, y = new.vector - old.vector, old.gradient - new.gradient
        curvature = s @ y
        if not curvature > 0:  # the likelihood is convex here: try longer steps
            return replace(self, scale=min(2 * self.scale, _MAX_RESCALING))
        n_kept = min(max(_MEMORY_ENTRIES // len(s), _MIN_MEMORY), _MAX_MEMORY)
        scale = curvature / (y @ self.precondition(y))
        return type(self)(
            self.precondition,
            np.concatenate([self.s[-n_kept:], s[None]]),
            np.concatenate([self.y[-n_kept:], y[None]]),
            min(max(scale, 1 / _MAX_RESCALING), _MAX_RESCALING),
        )

    def __call__(self, gradient: NDArray) -> NDArray:
        """The two-loop recursion, as two triangular solves (Byrd et al., 1994)."""
        if not len(self.s):
            return self.scale * self.precondition(gradient)
        products = self.s @ self.y.T
        weights = dtrsv(products, self.s @ gradient)
        step = self.scale * self.precondition(gradient - weights @ self.y)
        excess = products.diagonal() * weights - self.y @ step
        return step + dtrsv(products, excess, trans=1) @ self.s

    def direction(self, gradient: NDArray, active: NDArray) -> NDArray:
        """The best step that crosses no `active` constraint, given by its gradient."""
        step = self(gradient)
        if not len(active):
            return step
        pushes = np.array([self(normal) for normal in active])
        gram = active @ pushes.T
        root = np.linalg.cholesky(gram + np.diag(1e-9 * gram.diagonal() + 1e-300))
        return step - nnls(root.T, np.linalg.solve(root, active @ step))[0] @ pushes


Result = TypeVar("Result")


def line_search(
    evaluate: Callable[[NDArray], tuple[float, Result]], start: Point, step: NDArray
) -> Result | None:
    """Shorten the step until it gains enough. Return what `evaluate` found there."""
    for _ in range(_MAX_TRIALS):
        value, result = evaluate(start.vector + step)
        promised, gain = start.gradient @ step, value - start.value
        if gain > _SUFFICIENT_SHARE * promised:
            return result
        # The top of the parabola through both ends.
        step = step * min(max(promised / (2 * (promised - gain)), 0.1), 0.5)
    return None
