"""The regressor's likelihoods: many cheap starts, and the M-step of Hamilton's form."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.gls import fit_coefs
from skssm.switching._fit.m_step import fit_dynamics, fit_transmat
from skssm.switching._fit.problem import MIN_SPARE_ROWS, Problem, Schedule
from skssm.switching._fit.starts.guess import (
    SMOOTHING,
    neutral_parameters,
    winsorize_and_fill,
)
from skssm.switching._model.hamilton import Residuals
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Regression, Statistics
from skssm.switching._model.var import lag_regression, window_moments

# Starts take turns to split the rows by one of these, averaged over about so many rows:
# what a random change of the own coefficients would gain, the size of the residual, the
# level of y, or chance.
_RECIPES = (
    ("gain", 1), ("size", 4), ("level", 2), ("gain", 4), ("size", 20), ("gain", 20),
    ("gain", 2), ("chance", 3), ("level", 12), ("size", 2), ("gain", 80), ("gain", 1),
)  # fmt: skip
_STARTS_PER_REGIME = 28  # beyond the second; three regimes have many more maxima
_FIRST_DFS = 2.0, 8.0  # EM keeps df, and other regimes suit other tails
# A few rows that happen to lie near a line give a maximum with a small variance. A
# regime is degenerate if it has fewer spare rows than this, at less than this share of
# the largest variance. Every ten own coefficients call for as many rows again.
_TOO_TIGHT = ((10, 1 / 4), (20, 1 / 100))


class _Pooled(NamedTuple):
    """A start without regimes, and the rows as the starts see them."""

    neutral: Parameters
    values: NDArray  # without gaps or gross outliers
    usable: NDArray
    scores: dict[str, NDArray]  # by recipe, a row for each direction of change


def _pool(rows: Rows, constraints: Constraints, is_own: NDArray) -> _Pooled:
    sizes = constraints.sizes
    values = winsorize_and_fill(rows, constraints.floor, np.random.default_rng(0))
    y, usable = values[:, 0], rows.scored(sizes.order)
    lags = [np.roll(y, lag) for lag in range(1, sizes.order + 1)]
    design = np.vstack([*lags, rows.inputs.T]) * usable
    basis = _orthonormal(design[constraints.state_equation.free[0, 0]])
    residuals = (y - (basis @ y) @ basis) * usable
    own = _orthonormal(design[is_own]) * np.sqrt(len(y))
    scores = {"size": np.abs(residuals)[None], "level": y[None]}
    scores["gain"] = own * residuals if len(own) else scores["size"]
    neutral = constraints.impose(neutral_parameters(rows, sizes))
    return _Pooled(neutral, values, usable[:, None], scores)


def _recipe_labels(
    scores: dict[str, NDArray], count: int, index: int, rng: np.random.Generator
) -> NDArray:
    """Split the rows by the recipe whose turn it is."""
    (recipe, width), n_rows = _RECIPES[index % len(_RECIPES)], scores["size"].shape[1]
    width = max(min(round(width * rng.uniform(0.7, 1.4)), n_rows // 4), 1)
    if recipe == "chance":
        return np.repeat(rng.integers(count, size=n_rows // width + 1), width)[:n_rows]
    if recipe == "gain" and count > 2 and len(scores["gain"]) > 1:
        changes = rng.standard_normal((count, len(scores["gain"])))
        return uniform_filter1d(changes @ scores["gain"], width).argmax(axis=0)
    score = rng.standard_normal(len(scores[recipe])) @ scores[recipe]
    score = uniform_filter1d(score, width)
    ranks = ((n_rows - 1) * rng.dirichlet([5] * count).cumsum()[:-1]).astype(int)
    # A cut must not fall on a row, where rounding would decide.
    return (score > np.sort(score)[ranks, None] + 1e-9).sum(axis=0)


def _sums(values: NDArray, inputs: NDArray, weights: NDArray, order: int) -> Regression:
    moments = window_moments(values, inputs, weights, order)
    return lag_regression(moments, order, inputs.shape[1])


def default_n_starts(sizes: Sizes) -> int:
    """One start for each recipe and each first `df`, and more for more regimes."""
    count = 2 * len(_RECIPES) if sizes.student_t else len(_RECIPES)
    return count + _STARTS_PER_REGIME * max(sizes.n_regimes - 2, 0)


class RegressionProblem(Problem):
    """A switching regression of one channel, whose likelihood has many maxima."""

    n_em_steps, n_trial_steps = 3, 10
    n_survivors, n_finished = 6, 2

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        super().__init__(rows, constraints, schedule)
        if constraints.sizes.n_covariates:  # EM ignores them, and merges the starts
            self.n_em_steps, self.n_trial_steps = 1, 16
        equation = constraints.state_equation
        self._is_own = equation.free[0, 0] & ~equation.shared
        self._pooled: _Pooled | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pooled": None}  # as long as the rows, and quick to redo

    def needs_restarts(self, rows: Rows) -> bool:
        return self.constraints.sizes.n_regimes > 1 and self.n_scored > self.vector.size

    def starts(
        self, rows: Rows, index: int, rng: np.random.Generator
    ) -> Iterator[Parameters]:
        pooled = self._pooled = self._pooled or _pool(
            rows, self.constraints, self._is_own
        )
        neutral, count = pooled.neutral, self.constraints.sizes.n_regimes
        labels = _recipe_labels(pooled.scores, count, index, rng)
        weights = (np.eye(count) * (1 - SMOOTHING) + SMOOTHING / count).take(
            labels, axis=0
        )
        moves = np.bincount(labels[:-1] * count + labels[1:], minlength=count**2)
        new = self._fit_labels(pooled, rows.inputs, weights)
        new["transmat"] = fit_transmat(moves.reshape(count, -1) + 1, self.constraints)
        if neutral.sizes.student_t:
            new["df"] = np.array(_FIRST_DFS[(index + index // len(_RECIPES)) % 2])
        yield self.constraints.tie(neutral, **new)

    def _fit_labels(
        self, pooled: _Pooled, inputs: NDArray, weights: NDArray
    ) -> dict[str, Any]:
        sums = _sums(
            pooled.values, inputs, weights * pooled.usable, self.constraints.sizes.order
        )
        return fit_dynamics(pooled.neutral, sums, self.constraints)

    def penalty(self, parameters: Parameters) -> float:
        """Minus the log of a standard normal prior on the log variances' deviations.

        Unequal variances give chance many maxima that are a nat or so too high.
        """
        logarithms = np.log(parameters.state_covariances.ravel())
        deviations = logarithms - logarithms.sum() / len(logarithms)
        return deviations @ deviations / 2

    def degenerate_regimes(self, parameters: Parameters, occupancy: NDArray) -> NDArray:
        variances = parameters.state_covariances.ravel()
        n_coefs = self._is_own.sum()
        spare, shares = occupancy - n_coefs, variances / variances.max()
        degenerate = spare < MIN_SPARE_ROWS
        for n_rows, share in _TOO_TIGHT:
            degenerate |= (spare < n_rows * (1 + n_coefs / 10)) & (shares < share)
        return degenerate & (len(variances) > 1)


def _orthonormal(vectors: NDArray) -> NDArray:
    """Whitened rows with the same span, which rounding errors cannot turn about."""
    values, axes = np.linalg.eigh(vectors @ vectors.T)
    kept = values > 1e-12 * values.max(initial=0)
    return (axes[:, kept] / np.sqrt(values[kept])) @ axes[:, kept].T @ vectors


class HamiltonProblem(RegressionProblem):
    """The residual is linear in the means given the lags, and the other way round."""

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        super().__init__(rows, constraints, schedule)
        equation = constraints.state_equation
        free, shared = equation.free[:, 0, equation.width :], equation.shared
        own = np.arange(free.size).reshape(free.shape)
        labels = np.where(shared[equation.width :], own[0], own)
        # Spreads the free coefficients of the means over the regimes.
        self._spread = 1.0 * (labels.reshape(-1, 1) == np.unique(labels[free]))

    def _fit_labels(
        self, pooled: _Pooled, inputs: NDArray, weights: NDArray
    ) -> dict[str, Any]:
        equation, neutral = self.constraints.state_equation, pooled.neutral
        order, noises = equation.width, neutral.state_covariances
        free, shared = equation.free[..., order:], equation.shared[order:]
        sums = _sums(pooled.values, inputs, weights, 0)
        means = fit_coefs(sums, neutral.input_coefs, free, shared, noises)
        levels = (inputs @ means[:, 0].T * weights) @ np.ones((len(means), 1))
        gram, cross, *rest = _sums(
            pooled.values - levels, inputs[:, -1:], weights * pooled.usable, order
        )
        sums = Regression(gram[:, :order, :order], cross[:, :, :order], *rest)
        return self._with_lags(neutral, means, sums)

    def _with_lags(
        self, old: Parameters, means: NDArray, sums: Regression
    ) -> dict[str, Any]:
        """Complete the means by the regression of their deviations on its lags."""
        equation, noises = self.constraints.state_equation, old.state_covariances
        free, shared = (
            equation.free[..., : equation.width],
            equation.shared[: equation.width],
        )
        lags = fit_coefs(sums, old.ar_coefs[:, None, :, 0, 0], free, shared, noises)
        rule = self.constraints.rules["state_covariances"]
        return {
            "exog_coefs": means[:, :, :-1],
            "intercepts": means[:, :, -1],
            "ar_coefs": lags.mT[..., None],
            "state_covariances": rule.fit(sums.scatter(lags), sums.weight, noises),
        }

    def m_step(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        constraints, moments = self.constraints, statistics.dynamics.moments()
        means, noises = parameters.input_coefs, parameters.state_covariances
        residuals = Residuals(means, parameters.ar_coefs)
        regressors = residuals.mean_regressors()
        weighted = regressors @ moments / noises[residuals.regimes]
        gram = (weighted @ regressors.mT).sum(axis=0)
        slope = (weighted @ residuals.vectors.mT).sum(axis=0)[:, 0]
        gram = self._spread.T @ gram @ self._spread
        # The ridge keeps what the data leave open where it is.
        gram += np.diag(1e-11 * gram.diagonal() + 1e-200)
        step = self._spread @ np.linalg.solve(gram, slope @ self._spread)
        means = means + step.reshape(len(noises), 1, -1)

        sums = _lag_sums(Residuals(means, parameters.ar_coefs), moments, statistics)
        new = self._with_lags(parameters, means, sums)
        transmat = fit_transmat(statistics.transition_counts, constraints)
        return constraints.tie(parameters, transmat=transmat, **new)

    def preconditioner(
        self, parameters: Parameters, statistics: Statistics
    ) -> Callable[[NDArray], NDArray]:
        """Treat the lags and each regime's means as unrelated regressors."""
        residuals = Residuals(parameters.input_coefs, parameters.ar_coefs)
        moments = statistics.dynamics.moments()
        sizes, regressors = parameters.sizes, residuals.mean_regressors()
        count, order, width = sizes.n_regimes, sizes.order, sizes.n_exog + 1
        means = (regressors @ moments @ regressors.mT).sum(axis=0)
        sums = _lag_sums(residuals, moments, statistics)
        gram = np.zeros((count, order + width, order + width))
        gram[:, :order, :order] = sums.gram
        gram[:, order:, order:] = np.einsum(
            "jajb->jab", means.reshape((count, width) * 2)
        )
        sums = sums._replace(gram=gram)
        return super().preconditioner(parameters, replace(statistics, dynamics=sums))


def _lag_sums(
    residuals: Residuals, moments: NDArray, statistics: Statistics
) -> Regression:
    """Each regime's regression of the deviation on its lags."""
    sums = residuals.summed(residuals.deviations @ moments @ residuals.deviations.mT)
    return Regression(
        sums[:, 1:, 1:], sums[:, :1, 1:], sums[:, :1, :1], statistics.occupancy
    )
