"""The M-step, which finds the regimes roughly and leaves the maximum to L-BFGS.

It ignores that the initial distributions depend on the other parameters, and it does
not move `df` or `transition_slopes`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm.switching._fit.constraints import Constraints, fill_rows
from skssm.switching._fit.gls import fit_coefs
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import spectral_radius, stabilized
from skssm.switching._model.statistics import Regression, Statistics, total

# A hidden state's stationary start has a pole at 1, next to which L-BFGS is trapped. So
# EM leaves the last of the way to it.
_MAX_HIDDEN_RADIUS = 0.9975
_PSEUDO_COUNT = 1e-3  # keeps a switch that was never seen possible in new data


def m_step(
    parameters: Parameters, statistics: Statistics, constraints: Constraints
) -> Parameters:
    """The parameters that make the expected sums most likely."""
    new = fit_dynamics(parameters, statistics.dynamics, constraints)
    if sums := statistics.channels:
        equation = constraints.channel_equation
        old, noise = equation.join(vars(parameters)), parameters.noise_covariance[None]
        coefs = fit_coefs(sums, old, equation.free, equation.shared, noise)
        noise = constraints.rules["noise_covariance"].fit(sums, coefs, noise)
        new |= equation.split(coefs) | {"noise_covariance": noise[0]}
    transmat = fit_transmat(statistics.transition_counts, constraints)
    return constraints.tie(parameters, transmat=transmat, **new)


def fit_transmat(counts: NDArray, constraints: Constraints) -> NDArray:
    counts = counts + constraints.imagined_stays
    if "transmat" in constraints.shared:
        counts = counts.sum(axis=0)
    return fill_rows(constraints.fixed.transmat, counts + _PSEUDO_COUNT)


def fit_dynamics(
    parameters: Parameters, sums: Regression, constraints: Constraints
) -> dict[str, Any]:
    """The state equation's coefficients, and then its covariances."""
    equation, rule = constraints.state_equation, constraints.rules["state_covariances"]
    if constraints.imagined is not None:
        sums = total([sums, constraints.imagined])
    noises = parameters.state_covariances
    weights = noises + np.diag(rule.floors)  # a fixed variance may be zero
    old = equation.join(vars(parameters))
    coefs = fit_coefs(sums, old, equation.free, equation.shared, weights)
    new = equation.split(coefs)
    lags, old_lags = new["ar_coefs"], parameters.ar_coefs
    if parameters.kind.has_hidden_state and constraints.max_radius is not None:
        is_free = constraints.free["ar_coefs"].all()
        limits = np.maximum(spectral_radius(old_lags), _MAX_HIDDEN_RADIUS)
        lags = stabilized(lags, limits) if is_free else lags
    lags = constraints.stabilize(lags, old_lags)
    if lags is not new["ar_coefs"]:
        coefs = equation.join(new | {"ar_coefs": lags})
        inputs = equation.free & (np.arange(coefs.shape[2]) >= equation.width)
        coefs = fit_coefs(sums, coefs, inputs, equation.shared, weights)
    return equation.split(coefs) | {"state_covariances": rule.fit(sums, coefs, noises)}
