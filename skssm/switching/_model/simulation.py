"""Draws from a switching model."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import square_root
from skssm.switching._model import transitions
from skssm.switching._model.hamilton import state_regimes
from skssm.switching._model.kernel.autoregression import autoregress
from skssm.switching._model.kernel.chain import walk_chain
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import is_stationary, side_by_side


def _by_regime(matrices: NDArray, regimes: NDArray, vectors: NDArray) -> NDArray:
    """Multiply each row of `vectors` by its regime's matrix."""
    out = np.empty((len(regimes), matrices.shape[1]))
    for j, matrix in enumerate(matrices):
        out[regimes == j] = vectors[regimes == j] @ matrix.T
    return out


def _by_path(matrices: NDArray, regimes: NDArray, columns: NDArray) -> NDArray:
    """Likewise for many short columns, which cost less to mask than to gather."""
    out = np.zeros((matrices.shape[1], len(regimes)))
    for j, matrix in enumerate(matrices):
        out += (regimes == j) * (matrix @ columns[j % len(columns)])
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
        if parameters.kind.has_counts:
            return 1.0 * self.rng.poisson(levels), regimes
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

    def continuations(
        self, carry: transitions.Carry, rows: Rows, n_paths: int
    ) -> Iterator[NDArray]:
        """Yield the values (n_channels, n_paths) of each row after the carry."""
        parameters, kind = self.parameters, self.parameters.kind
        transmats = transitions.matrices(parameters, rows.covariates)
        regimes, lags = self._draw_past(carry, transmats[:1], n_paths)
        transmats = transitions.for_each(transmats, len(rows))
        dim, coefs = parameters.sizes.state_dim, side_by_side(parameters.ar_coefs)
        coefs = np.concatenate([self._shock_roots, coefs], axis=2)
        # Each process's shocks, followed by its lags.
        terms = np.concatenate([np.empty((len(lags), dim, n_paths)), lags], axis=1)
        for step, inputs in enumerate(rows.inputs):
            if step or carry.log_proba is not None:
                thresholds = transmats[step].cumsum(axis=1).T[:-1].take(regimes, axis=1)
                regimes = (self.rng.random(n_paths) >= thresholds).sum(axis=0)
            values = (parameters.input_coefs @ inputs).T.take(regimes, axis=1)
            if kind.has_counts:
                yield 1.0 * self.rng.poisson(values)
                continue
            for process in terms:
                process[:dim] = self._shocks(n_paths, dim).T
            if kind.has_process_per_regime:
                states = coefs @ terms
            else:
                states = _by_path(coefs, regimes, terms)[None]
            if kind.has_hidden_state:
                values += self._noise_root @ self.rng.standard_normal(values.shape)
                values += _by_path(parameters.loadings, regimes, states)
            else:
                values += states[0]
            terms[:, :dim] = values if kind.intercepts_depend_on_lags else states
            terms[:, dim:] = terms[:, :-dim]
            yield values

    def _draw_past(
        self, carry: transitions.Carry, transmats: NDArray, n_paths: int
    ) -> tuple[NDArray, NDArray]:
        """Each path's regime, and its lags (process, entry, path) from the newest on.

        The regime is that of the last row, or of the next if the chain has not started.
        """
        parameters, sizes = self.parameters, self.parameters.sizes
        if carry.log_proba is None:
            proba = transitions.start_probabilities(parameters, transmats)[0]
        else:
            proba = np.exp(carry.log_proba[0])
        states = self.rng.choice(len(proba), n_paths, p=proba / proba.sum())
        laws = np.nan_to_num(carry.states[0])  # an impossible state may have no law
        unknown = laws[states, -1]
        if unknown.size:
            errors = self._shocks(*unknown.shape)
            unknown += _by_regime(square_root(laws[:, :-1]), states, errors)
        if sizes.kind.has_hidden_state:
            return states, unknown.T.reshape(sizes.n_processes, -1, n_paths)
        values, inputs = np.hsplit(carry.lags[0], [sizes.n_channels])
        lags = values[None].repeat(n_paths, axis=0)
        lags[:, np.isnan(values)] = unknown
        if sizes.kind.expands_chain:  # the lags deviate from their regimes' means
            regimes = state_regimes(sizes.n_regimes, sizes.order)[states]
            means = parameters.input_coefs[:, 0] @ inputs.T
            lags[:, :, 0] -= means[regimes[:, :-1][:, ::-1], np.arange(sizes.order)]
            states = regimes[:, 0]
        return states, lags[:, ::-1].reshape(1, n_paths, -1).mT

    def _shocks(self, count: int, dim: int) -> NDArray:
        """Innovations of unit scale."""
        shocks = self.rng.standard_normal((count, dim))
        if (df := self.parameters.df) < np.inf:
            shocks *= np.sqrt(df / self.rng.chisquare(df, (count, 1)))
        return shocks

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
        shocks = self._shocks(len(regimes), lags.shape[1])
        series = np.vstack(
            [lags, drift + _by_regime(self._shock_roots, regimes, shocks)]
        )
        autoregress(self._coefs, regimes, series)
        return series
