"""Linear inequalities on a frontier's coefficients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

# A metric's eigenvalues are kept above this share of the largest. The exponential's
# curvature is singular when few residuals touch the frontier.
_MIN_EIGENVALUE = 1e-12
ROUNDING = 1e-12  # by which binding constraints may break those that they imply
_BATCH = 64  # admitted at a time; all at once is 5 times as slow on 30,000 rows


class LinearConstraints(NamedTuple):
    """``matrix @ coef >= floor``."""

    matrix: NDArray  # (constraints, coefficients)
    floor: NDArray  # (constraints,)

    def slack(self, coef: NDArray) -> NDArray:
        return self.matrix @ coef - self.floor

    def on_changes(
        self, terms: NDArray, coef: NDArray, unit: float = 1.0
    ) -> "LinearConstraints":
        """Restate them for changes in the `coef` of these terms; others are zero."""
        matrix = self.matrix[:, terms]
        return LinearConstraints(matrix * unit, self.floor - matrix @ coef)

    def project(self, coef: NDArray, metric: NDArray) -> tuple[NDArray, NDArray]:
        """Return the least change that makes `coef` feasible, and the binding rows.

        This is least distance programming (Lawson and Hanson, 1974, chapter 23). Few
        constraints bind, so they are admitted as they are broken, the worst first.
        """
        values, vectors = np.linalg.eigh(metric)
        root = vectors / np.sqrt(values.clip(_MIN_EIGENVALUE * (values[-1] + 1)))
        shortfall, change = -self.slack(coef), np.zeros_like(coef)
        admitted = binding = np.empty(0, dtype=int)
        while True:
            left = shortfall - self.matrix @ change
            left[admitted] = 0
            if not (broken := np.flatnonzero(left > ROUNDING)).size:
                return change, self.matrix[binding]
            admitted = np.r_[admitted, broken[np.argsort(left[broken])[-_BATCH:]]]
            whitened = self.matrix[admitted] @ root
            # The dual problem loses digits unless the distance is about 1.
            worst = shortfall.argmax()
            unit = shortfall[worst] / np.linalg.norm(self.matrix[worst] @ root)
            dual = np.c_[whitened, shortfall[admitted] / unit].T
            used = nnls(dual, np.eye(len(dual))[-1], maxiter=100 * len(dual))[0] > 0
            binding = admitted[used]
            change = root @ np.linalg.lstsq(whitened[used], shortfall[binding])[0]
