"""The M-step of the state equation."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import gaussian_objective, inverse, symmetric
from skssm.switching._fit.constraints import Constraints
from skssm.switching._fit.regression import ascend, fit_coefs, fit_covariances
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import (
    WIDEST_RADIUS,
    by_lag,
    companion,
    lyapunov,
    side_by_side,
    spectral_radius,
    stabilized,
)
from skssm.switching._model.statistics import Regression


def update_dynamics(
    parameters: Parameters,
    sums: Regression,
    first: Regression | None,
    constraints: Constraints,
) -> Parameters:
    """Update the coefficients, then the covariances; `first` is the start's sums."""
    equation = _StateEquation(parameters, sums, first, constraints)
    cross_pull, scatter_pull = equation.pulls()
    coefs, values = equation.new_coefs(cross_pull)
    noises = equation.new_noises(coefs, scatter_pull, values)
    new = replace(parameters, ar_coefs=equation.lags(coefs), state_covariances=noises)
    return (
        replace(new, intercepts=coefs[:, :, -1])
        if not new.kind.has_hidden_state
        else new
    )


class _StateEquation:
    """The expected log-likelihood of the state's steps and, if given, of its start.

    The coefficients are [A_1 ... A_p], followed in "var" by the intercepts.
    """

    def __init__(
        self,
        parameters: Parameters,
        sums: Regression,
        first: Regression | None,
        constraints: Constraints,
    ) -> None:
        self.sums, self.constraints = sums, constraints
        self.rule = constraints.state_rule(parameters)
        self.coefs = side_by_side(parameters.ar_coefs)
        self.noises = parameters.state_covariances
        self.is_lag = np.ones(self.coefs.shape[2], dtype=bool)
        names = ["ar_coefs"]
        if not parameters.kind.has_hidden_state:
            self.coefs = np.dstack([self.coefs, parameters.intercepts])
            self.is_lag, names = np.append(self.is_lag, False), [*names, "intercepts"]
        self.free, self.shared = constraints.masks(*names)
        is_tied = constraints.free("initial_covariances").any()
        self.start = _start_sums(parameters, first) if first and is_tied else None

    def lags(self, coefs: NDArray) -> NDArray:
        return by_lag(coefs[:, :, self.is_lag])

    def objective(self, coefs: NDArray, noises: NDArray) -> NDArray:
        values = gaussian_objective(self.sums.scatter(coefs), self.sums.weight, noises)
        if self.start:
            initial = self.constraints.initial_covariances(self.lags(coefs), noises)
            values += gaussian_objective(*self.start, initial)
        return values

    def pulls(self) -> tuple[NDArray, NDArray]:
        """The start's gradients, as additions to the cross sums and to the scatter."""
        if not (self.start and self.constraints.free("initial_covariances").all()):
            return np.zeros(self.coefs.shape), np.zeros(self.noises.shape)
        (scatter, weight), noises = self.start, self.noises
        dim = noises.shape[1]
        transitions = companion(stabilized(self.lags(self.coefs), WIDEST_RADIUS))
        stationary = lyapunov(transitions, noises)
        precisions = inverse(stationary[:, :dim, :dim])
        slope = precisions @ scatter @ precisions - weight[:, None, None] * precisions
        adjoint = noises @ lyapunov(transitions.mT, slope)[:, :dim]
        return adjoint @ transitions @ stationary, adjoint[:, :, :dim] @ noises

    def new_coefs(self, pull: NDArray) -> tuple[NDArray, NDArray | None]:
        """The coefficients, and their `objective` if it had to be computed."""
        pulled = self.sums._replace(cross=self.sums.cross + pull)
        coefs = fit_coefs(pulled, self.coefs, self.free, self.shared, self.noises)
        bound = self.constraints.max_radius
        if bound is None and not self.start:
            return coefs, None
        if bound and (spectral_radius(self.lags(coefs)) > bound).any():
            coefs[:, :, self.is_lag] = side_by_side(stabilized(self.lags(coefs), bound))
            coefs = self._with_best_intercepts(np.where(self.free, coefs, self.coefs))
        limits = self.constraints.radius_limits(self.lags(self.coefs))

        def bounded(trial: NDArray) -> NDArray:
            inside = spectral_radius(self.lags(trial)) <= limits
            return np.where(inside, self.objective(trial, self.noises), -np.inf)

        coefs, values = ascend(bounded, self.coefs, coefs, bool(self.shared.any()))
        return self._with_best_intercepts(coefs), values

    def _with_best_intercepts(self, coefs: NDArray) -> NDArray:
        free = self.free & ~self.is_lag
        if not free.any():
            return coefs
        return fit_coefs(self.sums, coefs, free, self.shared, self.noises)

    def new_noises(
        self, coefs: NDArray, pull: NDArray, values: NDArray | None
    ) -> NDArray:
        scatter = self.sums.scatter(coefs) + pull
        new = fit_covariances(scatter, self.sums.weight, self.noises, self.rule)
        if self.start:
            objective = partial(self.objective, coefs)
            new, _ = ascend(objective, self.noises, new, self.rule.shared, values)
        return symmetric(new)


def _start_sums(parameters: Parameters, first: Regression) -> tuple[NDArray, NDArray]:
    """The scatter and weight of the first state's lags, which are independent draws."""
    n_regimes, order, dim, _ = parameters.ar_coefs.shape
    scatter = first.scatter(np.tile(parameters.initial_means, order)[:, :, None])
    blocks = scatter.reshape(n_regimes, order, dim, order, dim)
    return np.einsum("jlalb->jab", blocks), order * first.weight
