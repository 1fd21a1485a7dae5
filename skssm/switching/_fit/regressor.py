"""The regressor's likelihoods: many cheap starts, and the M-step of Hamilton's form."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.gls import fit_coefs, pooling
from skssm.switching._fit.m_step import fit_transmat
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.starts.recipes import RANDOM_RECIPES
from skssm.switching._model.hamilton import Residuals
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Regression, Statistics

_STARTS_PER_REGIME = 28  # beyond the second; three regimes have many more maxima


def default_n_starts(sizes: Sizes) -> int:
    """One start for each recipe and each first `df`, and more for more regimes."""
    count = len(RANDOM_RECIPES) * (2 if sizes.student_t else 1)
    return count + _STARTS_PER_REGIME * max(sizes.n_regimes - 2, 0)


class RegressionProblem(Problem):
    """A switching regression of one channel, whose likelihood has many maxima."""

    recipes = RANDOM_RECIPES
    max_em_steps, n_survivors, n_trial_steps = 3, 6, 10
    max_moves = 0  # they find no maximum that its many starts miss

    def __init__(
        self, rows: Rows, constraints: Constraints, schedule: Schedule
    ) -> None:
        super().__init__(rows, constraints, schedule)
        if constraints.sizes.n_covariates:  # EM ignores them, and merges the starts
            self.n_em_steps, self.max_em_steps, self.n_trial_steps = 1, 1, 16

    @property
    def needs_restarts(self) -> bool:
        return self.sizes.n_regimes > 1 and self.n_scored > self.vector.size

    def penalty(self, parameters: Parameters) -> float:
        """Minus the log of a standard normal prior on the log variances' deviations.

        Unequal variances give chance many maxima that are a nat or so too high.
        """
        logarithms = np.log(parameters.state_covariances.ravel())
        deviations = logarithms - logarithms.sum() / len(logarithms)
        return deviations @ deviations / 2


class HamiltonProblem(RegressionProblem):
    """The residual is linear in the means given the lags, and the other way round."""

    def from_labels(self, labels: NDArray) -> list[Parameters]:
        return self.relabelled(self.features.neutral, labels)

    def m_step(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        """Fit the means given the lags, and then the lags of the deviations."""
        constraints, moments = self.constraints, statistics.dynamics.moments()
        equation, noises = constraints.state_equation, parameters.state_covariances
        lags, means = parameters.ar_coefs[:, None, :, 0, 0], parameters.input_coefs
        free, shared = equation.free, equation.shared
        of_lags, of_means = slice(equation.width), slice(equation.width, None)
        # A state's mean regressors, for the coefficients that are free and distinct.
        spread = pooling(len(noises), tuple(shared[of_means])) * free[..., of_means].mT
        spread = spread.reshape(means.size, -1)
        residuals = Residuals(means, parameters.ar_coefs)
        regressors = spread.T @ residuals.mean_regressors()
        weighted = regressors @ moments / noises[residuals.regimes]
        gram = (weighted @ regressors.mT).sum(axis=0)
        # The ridge keeps what the data leave open where it is.
        gram += np.diag(1e-11 * gram.diagonal() + 1e-200)
        step = np.linalg.solve(gram, (weighted @ residuals.vectors.mT).sum(axis=0))
        means = means + (spread @ step).reshape(means.shape)

        sums = _lag_sums(Residuals(means, parameters.ar_coefs), moments, statistics)
        lags = fit_coefs(sums, lags, free[..., of_lags], shared[of_lags], noises)
        rule = constraints.rules["state_covariances"]
        return constraints.tie(
            parameters,
            transmat=fit_transmat(statistics.transition_counts, constraints),
            state_covariances=rule.fit(sums, lags, noises),
            **equation.split(np.concatenate([lags, means], axis=2)),
        )

    def preconditioner(
        self, parameters: Parameters, statistics: Statistics
    ) -> Callable[[NDArray], NDArray]:
        """Treat the lags and each regime's means as unrelated regressors."""
        residuals = Residuals(parameters.input_coefs, parameters.ar_coefs)
        moments = statistics.dynamics.moments()
        sums = _lag_sums(residuals, moments, statistics)
        order, width = parameters.sizes.order, parameters.sizes.n_exog + 1
        gram = np.zeros((residuals.n_regimes, order + width, order + width))
        gram[:, :order, :order] = sums.gram
        for j, part in enumerate(np.hsplit(residuals.mean_regressors(), len(gram))):
            gram[j, order:, order:] = (part @ moments @ part.mT).sum(axis=0)
        sums = sums._replace(gram=gram)
        return super().preconditioner(parameters, replace(statistics, dynamics=sums))


def _lag_sums(
    residuals: Residuals, moments: NDArray, statistics: Statistics
) -> Regression:
    """Each regime's regression of the deviation on its lags."""
    sums = residuals.summed(residuals.deviations @ moments @ residuals.deviations.mT)
    gram, cross, square = sums[:, 1:, 1:], sums[:, :1, 1:], sums[:, :1, :1]
    return Regression(gram, cross, square, statistics.occupancy)
