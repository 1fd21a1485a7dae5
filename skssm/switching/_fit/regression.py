"""Maximisers of Gaussian likelihoods whose parameters are partly fixed or shared."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from skssm._utils.linalg import (
    diagonals,
    floored,
    gaussian_objective,
    inverse,
    is_positive_definite,
    symmetric,
)
from skssm.switching._model.statistics import Regression

Map = Callable[[NDArray], NDArray]

EMPTY = 1e-6  # a regime with less weight than this many rows keeps its parameters


class CovarianceRule(NamedTuple):
    """What a stack of covariances must satisfy. `fixed` is NaN where free."""

    kind: str
    fixed: NDArray
    shared: bool
    floor: float

    def restrict(self, covariances: NDArray) -> NDArray:
        """The nearest matrices of this kind, by likelihood."""
        if self.kind == "full":
            return floored(covariances, self.floor)
        variances = diagonals(covariances)
        if self.kind == "spherical":
            variances = variances.mean(axis=1, keepdims=True)
        identity = np.eye(covariances.shape[1])
        return np.maximum(variances, self.floor)[:, :, None] * identity

    def allows(self, covariances: NDArray) -> bool:
        """Whether the matrices clear the floor, which spares fixed variances."""
        return is_positive_definite(
            covariances, 0.999 * self.floor * np.isnan(diagonals(self.fixed))
        )


def ascend(
    objective: Map,
    old: NDArray,
    new: NDArray,
    jointly: bool,
    base: NDArray | None = None,
) -> tuple[NDArray, NDArray]:
    """Move from `old` toward `new` as far as `objective` does not fall from `base`.

    The objective has a value for each regime, and each moves alone unless `jointly`.
    Returns the point reached and its values.
    """
    base = objective(old) if base is None else base
    point, values, pending = old.copy(), base.copy(), np.ones(len(old), dtype=bool)
    for step in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 128):
        trial = old + step * (new - old)
        reached = objective(trial)
        gains = reached - base
        better = pending & ((gains.sum() if jointly else gains) >= 0)
        point[better], values[better] = trial[better], reached[better]
        pending &= ~better
        if not pending.any():
            break
    return point, values


def _conjugate_gradients(apply: Map, precondition: Map, target: NDArray) -> NDArray:
    """Solve apply(x) = target. Every iterate improves on x = 0."""

    def operator(function: Map) -> LinearOperator:
        return LinearOperator(
            (target.size, target.size),
            lambda x: function(x.reshape(target.shape)).ravel(),
            dtype=float,
        )

    solution, _ = cg(
        operator(apply),
        target.ravel(),
        rtol=1e-10,
        maxiter=200,
        M=operator(precondition),
    )
    return solution.reshape(target.shape)


def _with_ridge(gram: NDArray, free: NDArray) -> NDArray:
    """Cut the fixed columns loose, and let the unidentified ones stand still."""
    ridge = np.where(free, 1e-11 * np.abs(diagonals(gram)) + 1e-200, 1)
    kept = free[..., :, None] & free[..., None, :]
    return gram * kept + ridge[..., None] * np.eye(gram.shape[-1])


def _column_solver(gram: NDArray, free: NDArray, shared: NDArray) -> Map:
    """Solve normal equations in which only whole columns are fixed or shared."""
    gram = _with_ridge(gram, free)
    if not shared.any():
        return lambda sums: np.linalg.solve(gram, (sums * free[:, None]).mT).mT
    # One regression, with a column for each regime unless the column is shared.
    own = np.arange(free.size).reshape(free.shape)
    columns = np.unique(np.where(shared, own[0], own), return_inverse=True)[1]
    columns = columns.reshape(free.shape)
    joint = np.zeros((columns.max() + 1,) * 2)
    np.add.at(joint, (columns[:, :, None], columns[:, None, :]), gram)

    def solve(sums: NDArray) -> NDArray:
        pooled = np.zeros((len(joint), sums.shape[1]))
        np.add.at(pooled, columns, (sums * free[:, None]).mT)
        return np.linalg.solve(joint, pooled)[columns].mT

    return solve


def fit_coefs(
    regression: Regression,
    old: NDArray,
    free: NDArray,
    shared: NDArray,
    covariances: NDArray,
) -> NDArray:
    """Generalised least squares for the `free` entries of coefficients (M, n, k).

    `shared` marks the columns that are equal across regimes. The residuals'
    `covariances` matter only if they differ under shared columns, or if a column is
    partly fixed. The solution is found as a step from `old`, so that whatever the
    data leave open stays as it was.
    """
    free = free & (shared | (regression.weight > EMPTY)[:, None, None])
    columns = free.any(axis=1)
    solve = _column_solver(regression.gram, columns, shared)
    sums = regression.cross - old @ regression.gram
    coupled = (shared & columns).any() and (covariances != covariances[0]).any()
    if not coupled and (free == columns[:, None]).all():
        return old + solve(sums)

    def project(x: NDArray) -> NDArray:
        return np.where(shared, x.mean(axis=0), x) * free

    precisions, gram = inverse(covariances), _with_ridge(regression.gram, columns)
    typical = inverse(precisions.mean(axis=0)) if coupled else covariances
    return old + _conjugate_gradients(
        lambda x: project(precisions @ x @ gram),
        lambda x: project(typical @ solve(x)),
        project(precisions @ sums),
    )


def fit_covariances(
    scatter: NDArray, weight: NDArray, old: NDArray, rule: CovarianceRule
) -> NDArray:
    """The most likely covariances for residuals with this `scatter` and `weight`."""
    if rule.shared:
        scatter, weight = scatter.sum(axis=0, keepdims=True), weight.sum(keepdims=True)
    rows = weight[:, None, None]
    target = rule.restrict(
        np.where(rows > EMPTY, scatter / np.maximum(rows, EMPTY), old)
    )
    free = np.isnan(rule.fixed)
    if free.all() or rule.kind != "full" or not free.any():
        return np.where(free, target, rule.fixed)
    return _fit_partly_fixed(target, old, rule)


def _fit_partly_fixed(
    target: NDArray, current: NDArray, rule: CovarianceRule
) -> NDArray:
    """Fisher scoring on the free entries, as these have no closed form."""
    free = np.isnan(rule.fixed)

    def objective(covariances: NDArray) -> NDArray:
        values = gaussian_objective(target, np.ones(len(target)), covariances)
        return values if rule.allows(covariances) else values - np.inf

    def score(covariances: NDArray) -> NDArray:
        precisions = inverse(covariances)
        return _conjugate_gradients(
            lambda x: free * (precisions @ x @ precisions),
            lambda x: free * (covariances @ x @ covariances),
            free * (precisions @ (target - covariances) @ precisions),
        )

    values = objective(current)
    for _ in range(10):
        before = values
        new = current + symmetric(score(current))
        current, values = ascend(objective, current, new, True, before)
        if not (values - before).sum() > 1e-12:
            break
    return current


def complete_covariances(guess: NDArray, rule: CovarianceRule) -> NDArray | None:
    """Matrices near `guess` that obey the rule, or None if none are found."""
    free = np.isnan(rule.fixed)
    covariances = np.where(free, rule.restrict(guess), rule.fixed)
    if rule.allows(covariances):
        return covariances
    # Alternate between the fixed entries and a cone that opens step by step. Growing
    # the free variances lets them reach the scale of the fixed covariances.
    growth = 1 + np.eye(guess.shape[1]) * free / 4
    for margin in np.geomspace(0.1, 1e-8, 400):
        deviations = np.sqrt(diagonals(covariances))
        units = deviations[:, :, None] * deviations[:, None, :]
        raised = floored(covariances / units, margin) * units
        covariances = np.where(free, raised * growth, rule.fixed)
        if rule.allows(covariances):
            return covariances
    return None
