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
_MIN_MEMORY, _MAX_MEMORY, _MEMORY_CELLS = 10, 100, 500_000
# The preconditioner is trusted to within this factor. One odd step must not rescale it.
_MAX_RESCALING = 20.0


class Point(NamedTuple):
    vector: NDArray
    value: float
    gradient: NDArray


@dataclass(frozen=True)
class InverseHessian:
    """A preconditioner, corrected by past `steps` and the `drops` of the gradient."""

    precondition: Callable[[NDArray], NDArray]
    steps: NDArray
    drops: NDArray
    scale: float = 1.0

    @classmethod
    def fresh(cls, precondition: Callable[[NDArray], NDArray], size: int) -> Self:
        return cls(precondition, np.empty((0, size)), np.empty((0, size)))

    def updated(self, old: Point, new: Point) -> Self:
        step, drop = new.vector - old.vector, old.gradient - new.gradient
        curvature = step @ drop
        if not curvature > 0:  # the likelihood is convex here: try longer steps
            return replace(self, scale=min(2 * self.scale, _MAX_RESCALING))
        n_kept = min(max(_MEMORY_CELLS // len(step), _MIN_MEMORY), _MAX_MEMORY)
        scale = curvature / (drop @ self.precondition(drop))
        return type(self)(
            self.precondition,
            np.concatenate([self.steps[-n_kept:], step[None]]),
            np.concatenate([self.drops[-n_kept:], drop[None]]),
            min(max(scale, 1 / _MAX_RESCALING), _MAX_RESCALING),
        )

    def __call__(self, gradient: NDArray) -> NDArray:
        """The two-loop recursion, as two triangular solves (Byrd et al., 1994)."""
        if not len(self.steps):
            return self.scale * self.precondition(gradient)
        products = self.steps @ self.drops.T
        weights = dtrsv(products, self.steps @ gradient)
        step = self.scale * self.precondition(gradient - weights @ self.drops)
        excess = products.diagonal() * weights - self.drops @ step
        return step + dtrsv(products, excess, trans=1) @ self.steps

    def direction(self, gradient: NDArray, normals: NDArray) -> NDArray:
        """The best step that has no positive product with any of the `normals`."""
        step = self(gradient)
        if not len(normals):
            return step
        pushes = np.array([self(normal) for normal in normals])
        gram = normals @ pushes.T
        root = np.linalg.cholesky(gram + np.diag(1e-9 * gram.diagonal() + 1e-300))
        return step - nnls(root.T, np.linalg.solve(root, normals @ step))[0] @ pushes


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
