"""Gaussian regressions whose parameters are partly fixed or shared."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from skssm._utils.linalg import diagonals, floored, inverse, is_positive_definite
from skssm.switching._model.statistics import Regression

_EMPTY = 1e-6  # a regime with less weight than this many rows keeps its parameters


class CovarianceRule:
    """What a stack of covariances must satisfy.

    `fixed` is NaN where free, and `floors` has the least variance of each variable. It
    `has_root` if the free entries form whole blocks, uncoupled from the fixed ones.
    """

    def __init__(
        self, form: str, fixed: NDArray, shared: bool, floors: NDArray
    ) -> None:
        self.form, self.fixed, self.shared, self.floors = form, fixed, shared, floors
        self.free = free = np.isnan(fixed)
        self.padding = np.eye(len(floors)) * ~free  # completes the free part
        is_coupled = np.nan_to_num(fixed)[free.any(axis=2)].any()
        self.has_root = not is_coupled and np.array_equal(1.0 * free @ free > 0, free)

    def restrict(self, covariances: NDArray) -> NDArray:
        """The nearest matrices of this form, by likelihood."""
        if self.form == "full" and len(self.floors) > 1:
            return floored(covariances, self.floors)
        variances = diagonals(covariances)
        if self.form == "spherical":
            variances = variances.mean(axis=1, keepdims=True)
        return np.maximum(variances, self.floors)[:, :, None] * np.eye(len(self.floors))

    def allows(self, covariances: NDArray) -> bool:
        """Whether the matrices clear the floors, which spare fixed variances."""
        is_zero = diagonals(self.fixed) == 0
        floors = 0.999 * self.floors * diagonals(self.free)
        return is_positive_definite(covariances, floors - is_zero)

    def is_near_floor(self, covariances: NDArray) -> bool:
        """Whether a variance is below twice its floor."""
        return not self.allows(covariances - self.free * np.diag(self.floors))

    def complete(self, guess: NDArray) -> NDArray | None:
        """Matrices near `guess` that obey the rule, or None if none are found."""
        if self.shared:
            guess = guess.mean(axis=0, keepdims=True)
        covariances = np.where(self.free, self.restrict(guess), self.fixed)
        if self.form != "full" or self.free.all() or self.allows(covariances):
            return covariances
        # Alternate between the fixed entries and a cone that opens step by step.
        # Growing the free variances lets them reach the scale of fixed covariances.
        growth = 1 + np.eye(guess.shape[1]) * self.free / 4
        for margin in np.geomspace(0.1, 1e-8, 400):
            deviations = np.sqrt(diagonals(covariances) + 1e-300)
            units = deviations[:, :, None] * deviations[:, None, :]
            raised = floored(covariances / units, margin) * units
            covariances = np.where(self.free, raised * growth, self.fixed)
            if self.allows(covariances):
                return covariances
        return None

    def fit(self, sums: Regression, coefs: NDArray, old: NDArray) -> NDArray:
        """Covariances for the residuals that `coefs` leave in a regression.

        They are the most likely ones, unless fixed entries couple with free ones.
        """
        scatter, weight = sums.scatter(coefs), sums.weight
        if self.shared:
            scatter = scatter.sum(axis=0, keepdims=True)
            weight, old = weight.sum(keepdims=True), old[:1]
        rows = weight[:, None, None]
        new = self.complete(np.where(rows > _EMPTY, scatter / (rows + 1e-300), old))
        return np.broadcast_to(old, self.fixed.shape) if new is None else new


def _with_ridge(gram: NDArray, free: NDArray) -> NDArray:
    """Cut the fixed columns loose, and let the unidentified ones stand still."""
    ridge = np.where(free, 1e-11 * np.abs(diagonals(gram)) + 1e-200, 1)
    kept = free[..., :, None] & free[..., None, :]
    return gram * kept + ridge[..., None] * np.eye(gram.shape[-1])


@lru_cache(maxsize=16)
def pooling(n_regimes: int, shared: tuple[bool, ...]) -> NDArray:
    """Maps the columns of one joint regression to each regime's, as (M, k, joint).

    It has a column for each regime, unless that column is `shared`.
    """
    own = np.arange(n_regimes * len(shared)).reshape(n_regimes, -1)
    columns = np.where(shared, own[0], own)
    return 1.0 * (columns[:, :, None] == np.flatnonzero(columns == own))


class NormalEquations:
    """Solves ``inv(covariances) @ step @ gram = gradient`` for coefficients (M, n, k).

    `free` (M, k) and `shared` (k,) mark whole columns. With shared columns the answer
    is exact only if the regimes' covariances are proportional, as for one channel.
    """

    def __init__(
        self, gram: NDArray, covariances: NDArray, free: NDArray, shared: NDArray
    ) -> None:
        self._free, self._covariances, self._pooling = free[:, None], covariances, None
        if not shared.any():
            self._inverse = np.linalg.inv(_with_ridge(gram, free))
            return
        sizes = np.exp(np.log(diagonals(covariances)).mean(axis=1))[:, None, None]
        self._covariances = (covariances / sizes).mean(axis=0)
        self._pooling = pooling(len(gram), tuple(shared.tolist()))
        joint = self._pooling.mT @ _with_ridge(gram / sizes, free) @ self._pooling
        self._inverse = np.linalg.inv(joint.sum(axis=0)) @ self._pooling.mT

    def solve(self, gradient: NDArray) -> NDArray:
        gradient = gradient * self._free
        if self._pooling is not None:
            gradient = (gradient @ self._pooling).sum(axis=0)
        return self._covariances @ gradient @ self._inverse


def fit_coefs(
    regression: Regression,
    old: NDArray,
    free: NDArray,
    shared: NDArray,
    covariances: NDArray,
) -> NDArray:
    """Generalized least squares for the `free` entries of coefficients (M, n, k).

    `shared` marks the columns that are equal across regimes. The residuals'
    `covariances` matter only if they differ under shared columns, or if a column is
    partly fixed. The solution is found as a step from `old`, so that whatever the
    data leave open stays as it was.
    """
    free = free & (shared | (regression.weight > _EMPTY)[:, None, None])
    columns, gram = free.any(axis=1), regression.gram
    excess = regression.cross - old @ gram
    is_whole = (free == columns[:, None]).all()
    if is_whole and not shared.any():
        step = np.linalg.solve(_with_ridge(gram, columns), (excess * free).mT)
        return old + step.mT
    if old.shape[1] > 1 and is_whole and (covariances == covariances[0]).all():
        identity = np.eye(old.shape[1])[None]
        return old + NormalEquations(gram, identity, columns, shared).solve(excess)
    equations = NormalEquations(gram, covariances, columns, shared)
    if old.shape[1] == 1:
        return old + equations.solve(excess / covariances)

    def operator(function: Callable[[NDArray], NDArray]) -> LinearOperator:
        def projected(flat: NDArray) -> NDArray:
            image = function(flat.reshape(old.shape))
            return (np.where(shared, image.mean(axis=0), image) * free).ravel()

        return LinearOperator((old.size, old.size), projected, dtype=float)

    precisions, gram = inverse(covariances), _with_ridge(gram, columns)
    system = operator(lambda step: precisions @ step @ gram)
    target = operator(lambda excess: precisions @ excess) @ excess.ravel()
    # Every iterate improves on a step of zero.
    step = cg(system, target, rtol=1e-6, maxiter=50, M=operator(equations.solve))[0]
    return old + step.reshape(old.shape)
