"""The regressor's likelihoods: many cheap starts, and the M-step of Hamilton's form."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.gls import fit_coefs, pooling
from skssm.switching._fit.m_step import fit_transmat
from skssm.switching._fit.problem import Problem, Schedule
from skssm.switching._fit.starts.guess import label_transmat, label_weights
from skssm.switching._fit.starts.recipes import RANDOM_RECIPES
from skssm.switching._model.hamilton import Residuals
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Regression, Statistics
from skssm.switching._model.var import lag_regression, window_moments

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
        """Regress the values on the inputs, and what that leaves on its lags."""
        features, inputs, order = self.features, self.rows.inputs, self.sizes.order
        neutral, equation = features.neutral, self.constraints.state_equation
        weights = label_weights(labels, self.sizes.n_regimes)
        moments = window_moments(features.values, inputs, weights, 0)
        sums = lag_regression(moments, 0, inputs.shape[1])
        masks = equation.free[..., order:], equation.shared[order:]
        means = fit_coefs(sums, neutral.input_coefs, *masks, neutral.state_covariances)
        deviations = (
            features.values - np.vecdot(inputs @ means[:, 0].T, weights)[:, None]
        )
        weights *= features.usable[:, None]
        moments = window_moments(deviations, inputs[:, -1:], weights, order)
        sums = _of_lags(moments[:, :0:-1, :0:-1], moments[:, 0, 0])
        transmat = label_transmat(labels, self.constraints)
        return [self._with_lags(neutral, transmat, means, sums)]

    def _with_lags(
        self, old: Parameters, transmat: NDArray, means: NDArray, sums: Regression
    ) -> Parameters:
        """Complete the means by the regression of their deviations on its lags."""
        constraints, order = self.constraints, self.sizes.order
        equation, noises = constraints.state_equation, old.state_covariances
        masks = equation.free[..., :order], equation.shared[:order]
        lags = fit_coefs(sums, old.ar_coefs[:, None, :, 0, 0], *masks, noises)
        noises = constraints.rules["state_covariances"].fit(sums, lags, noises)
        coefs = equation.split(np.concatenate([lags, means], axis=2))
        return constraints.tie(
            old, transmat=transmat, state_covariances=noises, **coefs
        )

    def m_step(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        """Fit the means given the lags, and then the lags of the deviations."""
        equation = self.constraints.state_equation
        moments = statistics.dynamics.moments()
        means, noises = parameters.input_coefs, parameters.state_covariances
        # A state's mean regressors, for the coefficients that are free and distinct.
        spread = pooling(len(noises), tuple(equation.shared[equation.width :]))
        free = equation.free[..., equation.width :].mT
        spread = (spread * free).reshape(means.size, -1)
        residuals = Residuals(means, parameters.ar_coefs)
        regressors = spread.T @ residuals.mean_regressors()
        weighted = regressors @ moments / noises[residuals.regimes]
        gram = (weighted @ regressors.mT).sum(axis=0)
        # The ridge keeps what the data leave open where it is.
        gram += np.diag(1e-11 * gram.diagonal() + 1e-200)
        step = np.linalg.solve(gram, (weighted @ residuals.vectors.mT).sum(axis=0))
        means = means + (spread @ step).reshape(means.shape)

        sums = _lag_sums(Residuals(means, parameters.ar_coefs), moments, statistics)
        transmat = fit_transmat(statistics.transition_counts, self.constraints)
        return self._with_lags(parameters, transmat, means, sums)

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
        return super().preconditioner(parameters, statistics._replace(dynamics=sums))


def _lag_sums(
    residuals: Residuals, moments: NDArray, statistics: Statistics
) -> Regression:
    """Each regime's regression of the deviation on its lags."""
    sums = residuals.summed(residuals.deviations @ moments @ residuals.deviations.mT)
    return _of_lags(sums, statistics.occupancy)


def _of_lags(sums: NDArray, weight: NDArray) -> Regression:
    """Split the sums of products of a deviation and its lags, newest first."""
    return Regression(sums[:, 1:, 1:], sums[:, :1, 1:], sums[:, :1, :1], weight)
