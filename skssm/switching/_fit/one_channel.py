"""The regressor's likelihoods: many cheap starts, and the M-step of Hamilton's form."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.m_step import fit_transmat
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.regression import fit_coefs
from skssm.switching._fit.start import neutral_parameters, winsorize_and_fill
from skssm.switching._model.hamilton import Residuals
from skssm.switching._model.inference import Smoother, expect
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Regression, Statistics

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
# the largest variance.
_TOO_TIGHT = ((10, 1 / 4), (20, 1 / 100))
_MIN_SPARE_ROWS = 1.5  # with fewer beyond its own coefficients, a regime fits them all


def default_n_starts(sizes: Sizes) -> int:
    extra = _STARTS_PER_REGIME * max(sizes.n_regimes - 2, 0)
    return len(_RECIPES) * (1 + sizes.student_t) + extra


class RegressionProblem(Problem):
    """A switching regression of one channel, whose likelihood has many maxima."""

    n_em_steps = 3
    n_trial_steps = 10

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        super().__init__(rows, constraints, schedule)
        sizes, equation = constraints.sizes, constraints.state_equation
        self.n_candidates = default_n_starts(sizes) // 2
        self.n_finalists = max(self.n_candidates // 4, 2)
        self._is_own = equation.free[0, 0] & ~equation.shared
        self._pooled: tuple[Parameters, dict[str, NDArray]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pooled": None}  # as long as the rows, and quick to redo

    def needs_restarts(self, rows: Rows) -> bool:
        return self.constraints.sizes.n_regimes > 1 and self.n_scored > self.vector.size

    def starts(
        self, rows: Rows, index: int, rng: np.random.Generator
    ) -> Iterator[Parameters]:
        neutral, scores = self._pooled = self._pooled or self._pool(rows)
        count, (recipe, width) = (
            neutral.sizes.n_regimes,
            _RECIPES[index % len(_RECIPES)],
        )
        width = max(min(round(width * rng.uniform(0.7, 1.4)), len(rows) // 4), 1)
        if recipe == "chance":
            labels = rng.integers(count, size=len(rows))[np.arange(len(rows)) // width]
        elif recipe == "gain" and count > 2:
            changes = rng.standard_normal((count, len(scores["gain"])))
            labels = uniform_filter1d(changes @ scores["gain"], width).argmax(axis=0)
        else:
            score = rng.standard_normal(len(scores[recipe])) @ scores[recipe]
            score = uniform_filter1d(score, width)
            cuts = (len(rows) * rng.dirichlet([5] * count).cumsum()[:-1]).astype(int)
            # A cut must not fall on a row, where rounding would decide.
            labels = np.searchsorted(np.sort(score)[cuts] + 1e-9, score)
        sums = expect(replace(rows, known=labels), neutral, Smoother(True))
        counts = sums.transition_counts + 1
        start = self.m_step(neutral, replace(sums, transition_counts=counts))
        if start.sizes.student_t:
            start = replace(start, df=np.array(_FIRST_DFS[index // len(_RECIPES) % 2]))
        yield start

    def _pool(self, rows: Rows) -> tuple[Parameters, dict[str, NDArray]]:
        """A start without regimes, and what one regression of all rows leaves."""
        constraints, sizes = self.constraints, self.constraints.sizes
        y = winsorize_and_fill(rows, constraints.floor, np.random.default_rng(0))[:, 0]
        usable = rows.scored(sizes.order)
        lags = [np.roll(y, lag) for lag in range(1, sizes.order + 1)]
        design = np.vstack([*lags, rows.inputs.T]) * usable
        basis = _orthonormal(design[constraints.state_equation.free[0, 0]])
        residuals = (y - (basis @ y) @ basis) * usable
        own = _orthonormal(design[self._is_own]) * np.sqrt(len(y))
        scores = {
            "gain": own * residuals if len(own) else np.abs(residuals)[None],
            "size": np.abs(residuals)[None],
            "level": y[None],
        }
        return constraints.impose(neutral_parameters(rows, sizes)), scores

    def penalty(self, parameters: Parameters) -> float:
        """Minus the log of a standard normal prior on the log variances' deviations.

        Unequal variances give chance many maxima that are a nat or so too high.
        """
        logarithms = np.log(parameters.state_covariances.ravel())
        deviations = logarithms - logarithms.sum() / len(logarithms)
        return deviations @ deviations / 2

    def degenerate_regimes(self, parameters: Parameters, occupancy: NDArray) -> NDArray:
        variances = parameters.state_covariances.ravel()
        spare, shares = occupancy - self._is_own.sum(), variances / variances.max()
        degenerate = spare < _MIN_SPARE_ROWS
        for n_rows, share in _TOO_TIGHT:
            degenerate |= (spare < n_rows) & (shares < share)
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
        equation = constraints.state_equation
        lags = parameters.ar_coefs[:, None, :, 0, 0]
        free, shared = (
            equation.free[..., : equation.width],
            equation.shared[: equation.width],
        )
        lags = fit_coefs(sums, lags, free, shared, noises)
        rule = constraints.rules["state_covariances"]
        return constraints.tie(
            parameters,
            transmat=fit_transmat(statistics.transition_counts, constraints),
            ar_coefs=lags.mT[..., None],
            state_covariances=rule.fit(sums.scatter(lags), sums.weight, noises),
            exog_coefs=means[:, :, :-1],
            intercepts=means[:, :, -1],
        )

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
