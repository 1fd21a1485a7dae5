"""The direction of L-BFGS, for a maximum, with a preconditioner and linear bounds.

SciPy's version takes no preconditioner, and cannot pause to report or to change worker.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsv
from scipy.optimize import nnls

# Past steps that are kept. More cost little beside a pass, unless the vector is long.
_MIN_MEMORY, _MAX_MEMORY, _MEMORY_ENTRIES = 10, 400, 500_000
# The preconditioner is trusted to within this factor. One odd step must not rescale it.
_MAX_RESCALING = 20.0
# The usual scale follows the stiffest part of the last step, which is too timid on a
# ridge: a step that is too long is corrected at once, and a short one only by degrees.
_BOLDNESS = 1.5


class InverseHessian:
    """A preconditioner, corrected by the s and y pairs of past steps.

    A row of `s` is a step, and that of `y` the gradient before it less the one after.
    """

    def __init__(
        self,
        precondition: Callable[[NDArray], NDArray],
        size: int,
        has_ridges: bool = False,
    ) -> None:
        self.precondition, self.has_ridges, self.scale = precondition, has_ridges, 1.0
        self.s = self.y = np.empty((0, size))
        self._products = np.empty((0, 0))  # the upper triangle of s y'

    def update(self, s: NDArray, y: NDArray) -> None:
        if (curvature := s @ y) > 0:
            n_kept = min(max(_MEMORY_ENTRIES // len(s), _MIN_MEMORY), _MAX_MEMORY)
            self.s = np.concatenate([self.s[-n_kept:], s[None]])
            self.y = np.concatenate([self.y[-n_kept:], y[None]])
            products = np.zeros((len(self.s), len(self.s)), order="F")
            products[:-1, :-1] = self._products[-n_kept:, -n_kept:]
            products[:, -1], self._products = self.s @ y, products
            scale = curvature / (y @ self.precondition(y))
            scale = _BOLDNESS * np.sqrt(scale) if self.has_ridges else scale
        else:  # the likelihood is convex here: try longer steps
            scale = 2 * self.scale
        self.scale = min(max(scale, 1 / _MAX_RESCALING), _MAX_RESCALING)

    def __call__(self, gradient: NDArray) -> NDArray:
        """The two-loop recursion, as two triangular solves (Byrd et al., 1994)."""
        if not len(self.s):
            return self.scale * self.precondition(gradient)
        products = self._products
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
