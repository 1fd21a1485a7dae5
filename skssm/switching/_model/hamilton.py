"""Hamilton's model of one channel, whose lags are those of its deviation from the mean.

Each lag deviates from the mean of its own row's regime. So the model is a switching
autoregression on the chain of the last ``order + 1`` regimes, whose equations are
functions of the parameters. Its windows also hold the lags of the exogenous columns.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from skssm.switching._model.kernel.autoregression import Windows
from skssm.switching._model.kinds import Var
from skssm.switching._model.statistics import Regression
from skssm.switching._model.transitions import for_each
from skssm.switching._model.var import VarInference


def state_regimes(n_regimes: int, order: int) -> NDArray:
    """The regime of each lag, from lag 0, in each state of the chain."""
    states = np.arange(n_regimes ** (order + 1))[:, None]
    return states // n_regimes ** np.arange(order, -1, -1) % n_regimes


@lru_cache(maxsize=8)
def _indexes(n_regimes: int, order: int, n_exog: int) -> tuple[NDArray, ...]:
    n_inputs, lags = (order + 1) * n_exog + 1, np.arange(order + 1)
    places = np.empty((order + 1, n_exog + 2), dtype=int)
    places[:, :-2] = np.delete(np.arange(n_inputs), n_exog).reshape(order + 1, n_exog)
    places[:, -2], places[:, -1] = n_exog, n_inputs + lags[::-1]
    regimes = state_regimes(n_regimes, order)
    is_regime = regimes[:, None] == np.arange(n_regimes)[:, None]
    picks = np.eye(n_inputs + order + 1)[places]
    return regimes[:, 0], regimes + n_regimes * lags, is_regime, picks


class Residuals:
    """Each state's residual, as a linear function `vectors` of the window.

    It is bilinear in the lags and the means: ``filters[j] @ deviations[j]``, with a
    deviation for each lag. ``picks[lag]`` takes that lag's (exog, 1, y) from a window.
    """

    def __init__(self, means: NDArray, ar_coefs: NDArray) -> None:
        self.n_regimes, order = ar_coefs.shape[:2]
        self.regimes, places, self._is_regime, self._picks = _indexes(
            self.n_regimes, order, means.shape[2] - 1
        )
        filters = np.ones((self.n_regimes, 1, order + 1))
        filters[:, 0, 1:] = -ar_coefs[:, :, 0, 0]
        by_lag = self._picks[:, -1:] - means[:, 0] @ self._picks[:, :-1]
        self.filters = filters.take(self.regimes, axis=0)
        self.deviations = by_lag.reshape(-1, by_lag.shape[2]).take(places, axis=0)
        self.vectors = self.filters @ self.deviations

    def mean_regressors(self) -> NDArray:
        """What multiplies the regimes' coefficients of the mean, in each state."""
        shares, picks = self.filters * self._is_regime, self._picks[:, :-1]
        regressors = shares @ picks.reshape(len(picks), -1)
        return regressors.reshape(len(shares), -1, picks.shape[2])

    def summed(self, by_state: NDArray) -> NDArray:
        """Sum the states of each newest regime."""
        shape = self.n_regimes, len(by_state) // self.n_regimes, *by_state.shape[1:]
        return by_state.reshape(shape).sum(axis=1)


class HamiltonInference(VarInference):
    """`Statistics.dynamics` regresses the row on its whole window, for each state."""

    def _equations(self) -> tuple[NDArray, NDArray]:
        self._residuals = Residuals(
            self.parameters.input_coefs, self.parameters.ar_coefs
        )
        return self._lagged_inputs(), -self._residuals.vectors[:, :, :-1]

    def _lagged_inputs(self) -> NDArray:
        rows, order, carry = self.rows, self._order, self._carry
        exog = rows.inputs[:, :-1].copy()
        if not (exog.size and order):
            return rows.inputs
        lags = carry and for_each(carry.lags[:, :, 1:-1], len(rows.bounds) - 1)
        windows = Windows(exog, rows.inputs, rows.bounds, order, lags).to_array()
        width = rows.inputs.shape[1]
        return np.hstack(
            [rows.inputs, *np.hsplit(windows[:, width:], order + 1)[-2::-1]]
        )

    def _regression(self, moments: NDArray) -> Regression:
        return Regression.from_moments(moments, moments.shape[1] - 1, np.empty(0))

    def _by_name(self, coefs: NDArray, covariances: NDArray) -> dict[str, NDArray]:
        residuals = self._residuals
        lags = residuals.summed(coefs @ residuals.deviations[:, 1:, :-1].mT)
        means = (coefs @ residuals.mean_regressors()[:, :, :-1].mT).sum(axis=0)
        means = means.reshape(residuals.n_regimes, 1, -1)
        return {
            "ar_coefs": lags.mT[..., None],
            "exog_coefs": means[:, :, :-1],
            "intercepts": means[:, :, -1],
            "state_covariances": residuals.summed(covariances),
        }


class Hamilton(Var):
    """The intercepts and exogenous columns give the mean, about which the lags act."""

    name = "mean"
    intercepts_depend_on_lags = False
    expands_chain = True


HAMILTON = Hamilton()
