"""Imagined rows, which keep a regime of "var" with few real ones from overfitting."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from skssm._utils.linalg import diagonals, inverse_root
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.starts.features import winsorize_and_fill
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import Regression
from skssm.switching._model.var import lag_regression, window_moments

_AMPLE_ROWS = 10  # for each coefficient in an equation


def default_shrinkage(constraints: Constraints, n_rows: float) -> float:
    """The imagined rows for regimes of `n_rows` real ones: none if those are ample.

    At half of that or less, they are just enough to determine a regime by themselves.
    """
    n_coefs, n_needed = constraints.n_own_coefs, constraints.n_saturating_rows
    ample = max(_AMPLE_ROWS * n_coefs, 2 * n_needed, 1)
    return float((n_needed + 1) * np.clip(2 - 2 * n_rows / ample, 0, 1))


def with_shrinkage(rows: Rows, constraints: Constraints, count: float) -> Constraints:
    """Add `count` imagined rows, in which each channel follows only its own lags.

    Its coefficients and its noise are those of one regression on all real rows.
    """
    sizes, values = constraints.sizes, winsorize_and_fill(rows, constraints.floor)
    n_channels, n_inputs = sizes.n_channels, rows.inputs.shape[1]
    usable = rows.scored(sizes.order)[:, None]
    moments = window_moments(values, rows.inputs, usable / usable.sum(), sizes.order)
    moments = lag_regression(moments, sizes.order, n_inputs).moments()[0]
    # The variables are the lags, the inputs, which end with a 1, and the row.
    channels, inputs = np.arange(n_channels), n_channels + np.arange(n_inputs)
    owners = np.r_[np.tile(channels, sizes.order), inputs, channels]
    means = moments[-n_channels - 1]
    covariance = (moments - np.outer(means, means)) * (owners == owners[:, None])
    x, y = slice(-n_channels), slice(-n_channels, None)
    slopes = np.linalg.lstsq(covariance[x, x], covariance[x, y], rcond=1e-12)[0]
    noise = covariance[y, y] - covariance[y, x] @ slopes
    # The lags spread as widely as the channel does with its outliers. A forecast may
    # start from one, and would otherwise extrapolate far beyond what set the slopes.
    ratios = np.nanvar(rows.values, axis=0) / (values.var(axis=0) + 1e-300)
    covariance *= np.r_[ratios.clip(1), np.ones(n_inputs)][owners]
    covariance[y, y] += noise * (1 - ratios.clip(1))
    moments = count * (covariance + np.outer(means, means))
    stack = np.tile(moments, (sizes.n_regimes, 1, 1))
    weight = np.full(sizes.n_regimes, count)
    sums = Regression.from_moments(stack, len(moments) - n_channels, weight)
    return replace(constraints, shrinkage=count, imagined=sums)


def log_prior(
    parameters: Parameters, constraints: Constraints
) -> tuple[float, dict[str, NDArray]]:
    """The imagined rows' log-likelihood, up to a constant, and its derivatives."""
    sums, equation = constraints.imagined, constraints.state_equation
    if sums is None:
        return 0.0, {}
    coefs, noises = equation.join(vars(parameters)), parameters.state_covariances
    whiteners, half_log_dets = inverse_root(noises)
    squares = diagonals(whiteners @ sums.scatter(coefs) @ whiteners.mT).sum()
    by_coefs, by_noises = sums.gradient(coefs, noises)
    partials = equation.split(by_coefs) | {"state_covariances": by_noises}
    partials["transmat"] = stays = constraints.imagined_stays  # by the logarithms
    total = xlogy(stays, parameters.transmat).sum() - sums.weight @ half_log_dets
    return float(total - squares / 2), partials
