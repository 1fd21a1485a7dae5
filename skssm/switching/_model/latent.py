"""Inference in the two models with a hidden state."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import inverse_root
from skssm.switching._model.kernel.chain import Chain
from skssm.switching._model.kernel.loops import Channels, LatentPass
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import by_lag, side_by_side
from skssm.switching._model.statistics import (
    Regression,
    Statistics,
    mix,
    regression_on_one,
)


class LatentInference:
    """Kim's filter, run on construction, which keeps the last `n_kept` rows' states."""

    def __init__(
        self, rows: Rows, parameters: Parameters, chain: Chain, n_kept: int
    ) -> None:
        self.rows, self.parameters, self.chain = rows, parameters, chain
        self.proba = np.asarray(chain.proba)
        sizes = parameters.sizes
        self._dim, width = sizes.state_dim, sizes.order * sizes.state_dim
        shape = (n_kept, sizes.n_regimes, sizes.n_processes, width + 1, width)
        self._states = np.empty(shape)
        self._pass = LatentPass(
            chain,
            rows.bounds,
            np.ascontiguousarray(side_by_side(parameters.ar_coefs)),
            np.ascontiguousarray(parameters.state_covariances),
            _initial_states(parameters),
            self._states,
        )
        # Centring keeps a large offset out of the quadratic forms.
        self._centre = parameters.intercepts.mean(axis=0)
        self._pass.forward(rows.patterns.of_row, *self._reduce())

    def _reduce(self) -> tuple[NDArray, NDArray, NDArray]:
        """Project the rows on the loadings, so that the time loop ignores channels."""
        rows, parameters = self.rows, self.parameters
        whitener, log_root = inverse_root(parameters.noise_covariance)
        precision = whitener.T @ whitener
        centred = rows.zero_filled - self._centre
        centred.flat[rows.cells] = 0
        weighted = centred @ precision
        shifts = parameters.intercepts - self._centre
        design = np.concatenate([parameters.loadings, shifts[:, :, None]], axis=2)
        weighted_design = np.ascontiguousarray(precision @ design)
        self._channels = Channels(rows.patterns, precision, weighted_design, weighted)

        gram = design.mT @ weighted_design
        products = np.tensordot(weighted, design, axes=(1, 1))
        scores = products[:, :, :-1] - gram[:, -1, :-1]
        offsets = products[:, :, -1] - (gram[:, -1, -1] / 2 + log_root)
        offsets -= np.einsum("tn,tn->t", weighted, centred)[:, None] / 2
        n_patterns = len(rows.patterns.row_starts) - 1
        roots = np.repeat(gram[None, :, :-1, :-1], n_patterns, axis=0)
        self._channels.reduce(roots, scores, offsets)
        rows.exclude_known(offsets)
        return roots, scores, offsets

    def smooth(self) -> None:
        self._pass.backward()

    @cached_property
    def _visible(self) -> NDArray:
        """Given each regime, the visible state's covariance with its mean below."""
        states = self._states[..., : self._dim]
        is_single = not self.parameters.kind.has_process_per_regime
        states = states[:, :, 0] if is_single else np.einsum("tjj...->tj...", states)
        return np.concatenate([states[:, :, : self._dim], states[:, :, -1:]], axis=2)

    def states(self) -> tuple[NDArray, NDArray]:
        """The mean and covariance of the state in each row."""
        dim = self._dim
        states = self._states
        if not self.parameters.kind.has_process_per_regime:
            states = states[:, :, 0]
        return mix(self.proba, states[..., -1, :dim], states[..., :dim, :dim])

    def regime_rows(self) -> tuple[NDArray, NDArray]:
        """Given each regime, the mean and covariance of the kept rows, all missing."""
        loadings = self.parameters.loadings
        means = np.einsum("jnr,tjr->tjn", loadings, self._visible[:, :, -1])
        covariances = loadings @ self._visible[:, :, :-1] @ loadings.mT
        covariances += self.parameters.noise_covariance
        return means + self.parameters.intercepts, covariances

    @cached_property
    def _completion(self) -> tuple[NDArray, NDArray, NDArray]:
        """The filled rows, and the missing cells' parts of two sums."""
        n_regimes, n_channels = self.parameters.intercepts.shape
        cross = np.zeros((n_regimes, n_channels, self._dim + 1))
        spread = np.zeros((n_channels, n_channels))
        filled = self.rows.values
        if self.rows.cells.size:
            filled = np.where(np.isnan(filled), self._centre, filled)
            self._channels.complete(self.proba, self._visible, filled, cross, spread)
        return filled, cross, spread

    def filled(self) -> NDArray:
        """The rows, with expectations in their gaps."""
        return self._completion[0]

    def _channel_sums(self) -> Regression:
        filled, cross, spread = self._completion
        means = self._visible[:, :, -1]
        state = _summed(self.proba, means, self._visible[:, :, :-1])
        gram = np.block([[state.square, state.cross], [state.cross.mT, state.gram]])
        for j, weights in enumerate(self.proba.T):
            regressors = np.vstack([means[:, j].T * weights, weights])
            cross[j] += (regressors @ self.rows.zero_filled).T
        square = (filled.T @ filled + spread) / len(gram)
        return Regression(gram, cross, square[None], state.weight)

    def _process_sums(self, rows: NDArray) -> Regression:
        """Sum the stacked states of some rows: by regime, or else by process."""
        weights, states = self.proba[rows], self._states[rows]
        if not self.parameters.kind.has_process_per_regime:
            return _summed(weights, states[:, :, 0, -1], states[:, :, 0, :-1])
        moments = mix(weights, states[..., -1, :], states[..., :-1, :])
        return _summed(np.ones_like(weights), *moments)

    def gradient(self) -> dict[str, NDArray]:
        """The log-likelihood's derivatives, by Fisher's identity."""
        self.smooth()
        parameters, sums = self.parameters, self.statistics()
        assert sums.channels is not None
        n_regimes, order, dim, _ = parameters.ar_coefs.shape
        lags, noises = sums.dynamics.gradient(
            side_by_side(parameters.ar_coefs), parameters.state_covariances
        )
        design, noise = sums.channels.gradient(
            np.dstack([parameters.loadings, parameters.input_coefs]),
            parameters.noise_covariance,
        )
        first = sums.first.gradient(
            np.tile(parameters.initial_means, order)[:, :, None],
            np.kron(np.eye(order), parameters.initial_covariances),
        )[1].reshape(n_regimes, order, dim, order, dim)
        return {
            "ar_coefs": by_lag(lags),
            "state_covariances": noises,
            "initial_covariances": np.einsum("jlalb->jab", first),
            "loadings": design[:, :, :dim],
            "exog_coefs": design[:, :, dim:-1],
            "intercepts": design[:, :, -1],
            "noise_covariance": noise.sum(axis=0),
        }

    def statistics(self) -> Statistics:
        """The sums of an E-step. Call `smooth` first."""
        firsts, dim = self.rows.bounds[:-1], self._dim
        first, channels = self._process_sums(firsts), self._channel_sums()
        sums = self._pass.sum_lag, self._pass.sum_cross, self._pass.sum_next
        gram, cross, square = map(np.array, sums)
        steps, sum_next = np.maximum(channels.weight - first.weight, 0), square
        if (
            self.parameters.kind.has_process_per_regime
        ):  # every process runs at every step
            steps = len(self.rows) - first.weight
            last = self._process_sums(self.rows.bounds[1:] - 1)
            sum_next = (gram + last.square - first.square)[:, :dim, :dim]
        return Statistics(
            np.sum(self.chain.log_likelihoods),
            channels.weight,
            self.proba[firsts].sum(axis=0),
            np.sum(self.chain.counts, axis=0),
            sum_next,
            Regression(gram, cross, square, steps),
            first,
            channels,
        )


def _summed(weights: NDArray, means: NDArray, covariances: NDArray) -> Regression:
    return regression_on_one(
        weights, means, np.einsum("tj,tjab->jab", weights, covariances)
    )


def _initial_states(parameters: Parameters) -> NDArray:
    """Each regime's first stacked state, as its covariance with its mean below."""
    n_regimes, order = parameters.ar_coefs.shape[:2]
    means = np.tile(parameters.initial_means, order)
    covariances = parameters.initial_covariances
    if parameters.kind.has_process_per_regime:
        means, covariances = means.reshape(1, -1), covariances[None]
    else:
        covariances = covariances[:, None]
    blocks = np.repeat(covariances, order, axis=1)
    size = means.shape[1]
    stacked = np.einsum("kl,jkab->jkalb", np.eye(blocks.shape[1]), blocks)
    states = np.empty((n_regimes, size + 1, size))
    states[:, :-1], states[:, -1] = stacked.reshape(-1, size, size), means
    return states
