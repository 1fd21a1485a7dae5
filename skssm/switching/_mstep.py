"""The M-step.

The initial distributions are functions of the other parameters, so the closed forms
are not quite maximisers. Each gets the gradient of the initial term added to its
sums, which makes the true maximum its fixed point, and is then kept only as far as
the whole expected log-likelihood rises.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from skssm.switching._constraints import Constraints, fill_rows
from skssm.switching._linalg import gaussian_objective, inverse
from skssm.switching._parameters import (
    WIDEST_RADIUS,
    Parameters,
    by_lag,
    companion,
    is_irreducible,
    lyapunov,
    side_by_side,
    spectral_radius,
    stabilised,
    symmetric,
)
from skssm.switching._solvers import ascend, fit_coefs, fit_covariances
from skssm.switching._statistics import Regression, Statistics

_PSEUDO_COUNT = 1e-3  # keeps a switch that was never seen possible in new data


def maximise(
    parameters: Parameters, statistics: Statistics, constraints: Constraints
) -> Parameters:
    """Parameters with an expected log-likelihood no lower than that of `parameters`."""
    transmat = _update_transmat(parameters, statistics, constraints)
    first = None if parameters.model == "var" else statistics.first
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


def _with_intercept(
    slopes: NDArray, intercepts: NDArray, name: str, constraints: Constraints
) -> tuple[NDArray, NDArray]:
    """Append the intercepts' column to `slopes`; also say which columns are shared."""
    shared = [name in constraints.shared] * slopes.shape[2]
    shared.append("intercepts" in constraints.shared)
    return np.concatenate([slopes, intercepts[:, :, None]], axis=2), np.array(shared)


def _update_channels(
    parameters: Parameters, sums: Regression, constraints: Constraints
) -> Parameters:
    old, shared = _with_intercept(
        parameters.loadings, parameters.intercepts, "loadings", constraints
    )
    free = np.dstack([constraints.free("loadings"), constraints.free("intercepts")])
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


class _StateEquation:
    """The expected log-likelihood of the state's steps and, if given, of its start."""

    def __init__(
        self,
        parameters: Parameters,
        sums: Regression,
        first: Regression | None,
        constraints: Constraints,
    ) -> None:
        self.sums, self.constraints = sums, constraints
        n_regimes, order, dim, _ = parameters.ar_coefs.shape
        self.width = order * dim
        self.limits = constraints.radius_limits(parameters.ar_coefs)
        self.has_start = (
            first is not None and constraints.free("initial_covariances").any()
        )
        if first is not None:  # the lags of the first state are independent and alike
            scatter = first.scatter(
                np.tile(parameters.initial_means, order)[:, :, None]
            )
            blocks = scatter.reshape(n_regimes, order, dim, order, dim)
            self.first_scatter = np.einsum("jlalb->jab", blocks)
            self.first_weight = order * first.weight

    def lags(self, coefs: NDArray) -> NDArray:
        return by_lag(coefs[:, :, : self.width])

    def objective(self, coefs: NDArray, noises: NDArray) -> NDArray:
        values = gaussian_objective(self.sums.scatter(coefs), self.sums.weight, noises)
        if self.has_start:
            initial = self.constraints.initial_covariances(self.lags(coefs), noises)
            values += gaussian_objective(self.first_scatter, self.first_weight, initial)
        return values

    def bounded_objective(self, coefs: NDArray, noises: NDArray) -> NDArray:
        inside = spectral_radius(self.lags(coefs)) <= self.limits
        return np.where(inside, self.objective(coefs, noises), -np.inf)

    def pulls(self, coefs: NDArray, noises: NDArray) -> tuple[NDArray, NDArray]:
        """The start's gradients, as additions to the cross sums and to the scatter."""
        if not (self.has_start and self.constraints.free("initial_covariances").all()):
            return np.zeros(coefs.shape), np.zeros(noises.shape)
        dim = noises.shape[1]
        transitions = companion(stabilised(self.lags(coefs), WIDEST_RADIUS))
        stationary = lyapunov(transitions, noises)
        precisions = inverse(stationary[:, :dim, :dim])
        slope = precisions @ self.first_scatter @ precisions
        slope -= self.first_weight[:, None, None] * precisions
        adjoint = lyapunov(transitions.mT, slope)[:, :dim]
        return (
            noises @ adjoint @ transitions @ stationary,
            noises @ adjoint[:, :, :dim] @ noises,
        )


def update_dynamics(
    parameters: Parameters,
    sums: Regression,
    first: Regression | None,
    constraints: Constraints,
) -> Parameters:
    """Update the coefficients of the state equation, then its covariances."""
    equation = _StateEquation(parameters, sums, first, constraints)
    old, shared = side_by_side(parameters.ar_coefs), np.zeros(equation.width, bool)
    free, noises = (
        side_by_side(constraints.free("ar_coefs")),
        parameters.state_covariances,
    )
    shared |= "ar_coefs" in constraints.shared
    if parameters.model == "var":
        old, shared = _with_intercept(
            old, parameters.intercepts, "ar_coefs", constraints
        )
        free = np.dstack([free, constraints.free("intercepts")])
    cross_pull, scatter_pull = equation.pulls(old, noises)
    pulled = sums._replace(cross=sums.cross + cross_pull)
    coefs = fit_coefs(pulled, old, free, shared, noises)

    if constraints.max_radius is not None:
        lags = equation.lags(coefs)
        if (spectral_radius(lags) > constraints.max_radius).any():
            shrunk = side_by_side(stabilised(lags, constraints.max_radius))
            is_lag = np.arange(old.shape[2]) < equation.width
            coefs[:, :, is_lag] = np.where(
                free[:, :, is_lag], shrunk, old[:, :, is_lag]
            )
            coefs = fit_coefs(sums, coefs, free & ~is_lag, shared, noises)
    values = None
    if equation.has_start or constraints.max_radius is not None:
        coefs, values = ascend(
            lambda trial: equation.bounded_objective(trial, noises),
            old,
            coefs,
            bool(shared.any()),
        )

    rule = constraints.state_rule(parameters)
    new = fit_covariances(sums.scatter(coefs) + scatter_pull, sums.weight, noises, rule)
    if equation.has_start:
        new, _ = ascend(
            lambda trial: equation.objective(coefs, trial),
            noises,
            new,
            rule.shared,
            values,
        )
    intercepts = coefs[:, :, -1] if parameters.model == "var" else parameters.intercepts
    return replace(
        parameters,
        ar_coefs=equation.lags(coefs),
        state_covariances=symmetric(new),
        intercepts=intercepts,
    )
