"""A rough inverse of the information, from which L-BFGS learns the rest."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import inverse, symmetric
from skssm.switching._fit.constraints import Equation
from skssm.switching._fit.free_parameters import FreeParameters
from skssm.switching._fit.gls import NormalEquations
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.statistics import Statistics

_PRIOR_ROWS = 2  # added to every count, so that an empty regime takes no wild step


class Preconditioner:
    """Turns a gradient into a step, much like that of EM.

    EM's steps are measured as if the hidden state were seen, so they vanish as a noise
    becomes singular. Here they are measured by the error of predicting one row ahead.
    """

    def __init__(
        self, vector: FreeParameters, parameters: Parameters, statistics: Statistics
    ) -> None:
        self._vector, constraints = vector, vector.constraints
        self._rows = statistics.occupancy[:, None, None] + _PRIOR_ROWS
        self._counts = statistics.transition_counts + 1
        if "transmat" in constraints.shared:
            self._counts[:] = self._counts.mean(axis=0)
        self._equations: list[tuple[Equation, NormalEquations]] = []
        self._units: dict[str, tuple[NDArray, NDArray, bool]] = {}
        self._fixed = vars(parameters)  # stand in for gradients that no solver reads
        self._drifts: NDArray | None = None
        if statistics.channels is None:
            noises, sums = parameters.state_covariances, statistics.dynamics
            self._add(constraints.state_equation, sums.gram, sums.weight, noises)
            self._add_covariances("state_covariances", noises, self._rows)
        else:
            self._add_hidden_state(parameters, statistics)

    def _add(
        self, equation: Equation, gram: NDArray, weight: NDArray, noises: NDArray
    ) -> None:
        gram = gram + _PRIOR_ROWS * gram.sum(axis=0) / weight.sum()
        free = equation.free.max(axis=1)
        solver = NormalEquations(gram, noises, free, equation.shared)
        self._equations.append((equation, solver))

    def _add_covariances(self, name: str, units: NDArray, rows: NDArray) -> None:
        rule = self._vector.constraints.rules[name]
        if rule.shared:
            units = (units * rows).sum(axis=0, keepdims=True) / rows.sum()
            rows = rows.mean(axis=0, keepdims=True)
        if not rule.has_root:
            self._units[name] = units, 2 / rows, False
            return
        if not rule.free.all():
            units = inverse(inverse(units) * rule.free + rule.padding)
        size = units.shape[1]
        # A factor's diagonal has twice the information of its other entries.
        weights = (np.tri(size) - np.eye(size) / 2) / rows
        self._units[name] = np.linalg.cholesky(units), weights, True

    def _add_hidden_state(self, parameters: Parameters, statistics: Statistics) -> None:
        assert statistics.channels is not None
        constraints, rows = self._vector.constraints, self._rows
        C, R = parameters.loadings, parameters.noise_covariance
        dim, gram = C.shape[2], statistics.channels.gram
        identity, shares = np.eye(dim), rows / rows.sum()
        floors = constraints.rules["state_covariances"].floors
        Q = parameters.state_covariances + np.diag(floors)
        V = Q + gram[:, :dim, :dim] / rows
        # The innovation, plus the doubt about the state that one row leaves.
        doubt = np.linalg.solve(identity + V @ C.mT @ inverse(R) @ C, V)
        blurred = Q + symmetric(doubt)
        one_steps = R + C @ Q @ C.mT
        pooled = (shares * one_steps).sum(axis=0, keepdims=True)
        # The quietest regime tells most about the noise, so precisions are pooled.
        quiet = inverse((shares * inverse(one_steps)).sum(axis=0, keepdims=True))
        # A process tells about its dynamics only while it is visible.
        sums = statistics.dynamics
        visible = sums.gram * rows / (sums.weight[:, None, None] + _PRIOR_ROWS)
        self._add(constraints.state_equation, visible, rows, (Q + blurred) / 2)
        self._add(constraints.channel_equation, gram, rows, pooled)
        self._add_covariances("state_covariances", blurred, rows)
        self._add_covariances("noise_covariance", quiet, rows.sum(keepdims=True))
        # A slow state hides a move of the intercepts along its loadings, up to its
        # own spread.
        levels = identity - parameters.ar_coefs.sum(axis=1)
        information = rows * levels.mT @ inverse(Q) @ levels + inverse(V)
        information *= 1 + 1e-12 * identity  # a state without noise makes it singular
        self._drifts = C @ np.linalg.inv(information) @ C.mT
        if not parameters.kind.has_process_per_regime:
            self._drifts = (shares**2 * self._drifts).sum(axis=0)

    def _logit_step(self, name: str, gradient: NDArray) -> NDArray:
        """Invert each row's multinomial information, whose reference has no entry."""
        counts = self._counts.reshape(gradient.shape[:2] + (1,) * (gradient.ndim - 2))
        is_reference = self._vector.positions[name] == self._vector.size
        reference = (counts * is_reference).max(axis=1, keepdims=True)
        return gradient / counts + gradient.sum(axis=1, keepdims=True) / reference

    def __call__(self, gradient: NDArray) -> NDArray:
        vector = self._vector
        parts = self._fixed | vector.spread(gradient / vector.multiplicities)
        steps = {}
        for name in vector.blocks.keys() & ("transmat", "transition_slopes"):
            steps[name] = self._logit_step(name, parts[name])
        for equation, solver in self._equations:
            steps |= equation.split(solver.solve(equation.join(parts)))
        if self._drifts is not None:
            levels = parts["intercepts"]
            levels = levels if self._drifts.ndim == 3 else levels.sum(axis=0)
            steps["intercepts"] += (self._drifts @ levels[..., None])[..., 0]
        for name, (units, weights, has_root) in self._units.items():
            if has_root:
                steps[name] = units @ (units.mT @ parts[name] * weights)
            else:
                steps[name] = units @ parts[name] @ units * weights
        if "df" in vector.blocks:
            steps["df"] = parts["df"] / self._rows.sum() / parts["intercepts"].shape[1]
        return vector.collect(steps) / vector.multiplicities
