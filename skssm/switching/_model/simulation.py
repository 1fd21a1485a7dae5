"""Draws from a switching model."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import square_root
from skssm.switching._model import transitions
from skssm.switching._model.kernel.autoregression import autoregress
from skssm.switching._model.kernel.chain import walk_chain
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.stationary import is_stationary, side_by_side


def _by_regime(matrices: NDArray, regimes: NDArray, vectors: NDArray) -> NDArray:
    """Multiply each row of `vectors` by its regime's matrix."""
    out = np.empty((len(regimes), matrices.shape[1]))
    for j, matrix in enumerate(matrices):
        out[regimes == j] = vectors[regimes == j] @ matrix.T
    return out


class Simulator:
    """Draws sequences, from factors of the covariances that it computes once."""

    def __init__(self, parameters: Parameters, rng: np.random.Generator) -> None:
        self.parameters, self.rng = parameters, rng
        self._coefs = side_by_side(parameters.ar_coefs[:, ::-1]).copy()
        self._shock_roots = square_root(parameters.state_covariances)
        self._noise_root = square_root(parameters.noise_covariance)
        self._initial_roots = square_root(parameters.stacked_initial_covariances)
        # A trend's wide start says nothing of its level.
        self._initial_roots *= is_stationary(parameters.ar_coefs)[:, None, None]

    def draw(
        self,
        inputs: NDArray,
        covariates: NDArray,
        startprob: NDArray | None = None,
        lags: NDArray | None = None,
    ) -> tuple[NDArray, NDArray]:
        """Return a row and a regime for each input. In "var" they follow any `lags`."""
        parameters, length = self.parameters, len(inputs)
        n_regimes, order, dim, _ = parameters.ar_coefs.shape
        transmats = transitions.matrices(parameters, covariates)
        if startprob is None:
            startprob = transitions.start_probabilities(parameters, transmats[:1])[0]
        regimes = walk_chain(transmats, startprob, self.rng.random(length))
        levels = _by_regime(parameters.input_coefs, regimes, inputs)
        if not parameters.kind.has_hidden_state:
            if lags is None:  # equal lags, as independent ones would cause a transient
                lags = self._initial(regimes[0]).repeat(order, axis=0)
            return self._run(lags, regimes, levels)[order:], regimes
        if not parameters.kind.has_process_per_regime:
            states = self._hidden_process(regimes)
        else:
            states = np.empty((length, dim))
            for j in range(n_regimes):
                process = self._hidden_process(np.full(length, j))
                states[regimes == j] = process[regimes == j]
        rows = self.rng.standard_normal(levels.shape) @ self._noise_root.T
        with np.errstate(all="ignore"):  # explosive dynamics; callers check the rows
            rows += _by_regime(parameters.loadings, regimes, states)
        return rows + levels, regimes

    def _initial(self, regime: int) -> NDArray:
        """The first state, after its lags if it is hidden."""
        root, dim = self._initial_roots[regime], self._coefs.shape[1]
        normals = self.rng.standard_normal((len(root) // dim, dim))
        deviations = (root @ normals[::-1].ravel()).reshape(-1, dim)[::-1]
        return self.parameters.initial_means[regime] + deviations

    def _hidden_process(self, regimes: NDArray) -> NDArray:
        order = self.parameters.sizes.order
        series = self._run(self._initial(regimes[0]), regimes[1:], 0.0)
        return series[order - 1 :]

    def _run(self, lags: NDArray, regimes: NDArray, drift: NDArray | float) -> NDArray:
        """The lags, followed by one step of the state equation for each regime."""
        shocks = self.rng.standard_normal((len(regimes), lags.shape[1]))
        if (df := self.parameters.df) < np.inf:
            shocks *= np.sqrt(df / self.rng.chisquare(df, (len(regimes), 1)))
        series = np.vstack(
            [lags, drift + _by_regime(self._shock_roots, regimes, shocks)]
        )
        autoregress(self._coefs, regimes, series)
        return series
