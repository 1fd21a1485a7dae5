"""The M-step.

The initial distributions are functions of the other parameters, so the closed forms
are not quite m_steprs. Each gets the gradient of the initial term added to its
sums, which makes the true maximum its fixed point, and is then kept only as far as
the whole expected log-likelihood rises.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from skssm.switching._fit.constraints import Constraints, fill_rows
from skssm.switching._fit.dynamics import update_dynamics
from skssm.switching._fit.regression import ascend, fit_coefs, fit_covariances
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.statistics import Regression, Statistics
from skssm.switching._model.transitions import is_irreducible

_PSEUDO_COUNT = 1e-3  # keeps a switch that was never seen possible in new data


def m_step(
    parameters: Parameters, statistics: Statistics, constraints: Constraints
) -> Parameters:
    """Parameters with an expected log-likelihood no lower than that of `parameters`."""
    transmat = _update_transmat(parameters, statistics, constraints)
    first = None if not parameters.kind.has_hidden_state else statistics.first
    new = update_dynamics(parameters, statistics.dynamics, first, constraints)
    if statistics.channels is not None:
        new = _update_channels(new, statistics.channels, constraints)
    return constraints.tie(replace(new, transmat=transmat))


def _update_transmat(
    parameters: Parameters, statistics: Statistics, constraints: Constraints
) -> NDArray:
    old, starts = parameters.transmat, statistics.start_counts
    counts = pulled = statistics.transition_counts
    if constraints.free("startprob").all() and is_irreducible(old):
        stationary = parameters.startprob
        fundamental = np.eye(len(old)) - old + stationary
        worth = np.linalg.solve(fundamental, starts / stationary)
        pull = stationary[:, None] * old * (worth - (old @ worth)[:, None])
        pulled = np.maximum(counts + pull, counts / 4)
    if "transmat" in constraints.shared:
        pulled = pulled.sum(axis=0)
    new = fill_rows(constraints.fixed.transmat, pulled + _PSEUDO_COUNT)

    def objective(transmat: NDArray) -> NDArray:
        first = xlogy(starts, constraints.startprob(transmat))
        return first + xlogy(counts, transmat).sum(axis=1)

    return ascend(objective, old, new, jointly=True)[0]


def _update_channels(
    parameters: Parameters, sums: Regression, constraints: Constraints
) -> Parameters:
    old = np.dstack([parameters.loadings, parameters.intercepts])
    free, shared = constraints.masks("loadings", "intercepts")
    noise = parameters.noise_covariance[None]
    coefs = fit_coefs(sums, old, free, shared, noise)
    scatter = sums.scatter(coefs).sum(axis=0, keepdims=True)
    weight = sums.weight.sum(keepdims=True)
    noise = fit_covariances(scatter, weight, noise, constraints.noise_rule)
    return replace(
        parameters,
        loadings=coefs[:, :, :-1],
        intercepts=coefs[:, :, -1],
        noise_covariance=noise[0],
    )
