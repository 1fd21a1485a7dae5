"""Inference in the two models with a hidden state."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm.switching._model.kernel.chain import Chain
from skssm.switching._model.kernel.channels import Channels
from skssm.switching._model.kernel.latent import N_LANES, LatentPass
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import by_lag
from skssm.switching._model.statistics import (
    Predictions,
    Regression,
    Statistics,
    regression_on_one,
)
from skssm.switching._model.transitions import Carry, pair_priors

# Of a channel's one-step variance. Results move by about this much, and by rounding
# errors that grow with its inverse.
_JITTER = 1e-9


@cache
def _block_entries(n_blocks: int, size: int) -> NDArray:
    """Where the diagonal blocks of a flat Gaussian lie, each with its mean below."""
    whole, places = n_blocks * size, np.arange(n_blocks * size).reshape(n_blocks, size)
    rows = np.c_[places, np.full(n_blocks, whole)]
    return (rows[:, :, None] * whole + places[:, None]).ravel()


def _by_regime(laws: NDArray, axis: int, n_regimes: int) -> NDArray:
    """Join the `axis` of the groups with the last one, of their lanes."""
    groups, lanes = np.divmod(np.arange(n_regimes), N_LANES)
    return np.moveaxis(laws[(slice(None),) * axis + (groups, ..., lanes)], 0, axis)


class LatentInference:
    """Kim's filter, run on construction, which keeps the last `n_kept` rows' states.

    Only the gradient needs the covariances between processes. They are kept if the
    chain `differentiates`, which rules out the methods that read states.
    """

    def __init__(
        self,
        rows: Rows,
        parameters: Parameters,
        chain: Chain,
        n_kept: int,
        carry: Carry | None,
    ) -> None:
        self.rows, self.parameters, self.chain = rows, parameters, chain
        self.proba = np.asarray(chain.proba)
        sizes = parameters.sizes
        self._dim, self._n_processes = sizes.state_dim, sizes.n_processes
        n_regimes, width = sizes.n_regimes, sizes.order * sizes.state_dim
        size, n_sequences = sizes.block_size, len(rows.bounds) - 1
        self._design = parameters.design
        data = rows.values, rows.inputs, rows.patterns, self._design
        try:
            self._channels = Channels(*data, parameters.noise_covariance)
        except np.linalg.LinAlgError:
            self._channels = Channels(*data, _nearly_singular_noise(parameters))
        self._reduced = (
            np.empty((rows.patterns.n_patterns, n_regimes, self._dim, self._dim)),
            np.empty((len(rows), n_regimes, self._dim)),
            np.empty((len(rows), n_regimes)),
        )
        self._channels.reduce(*self._reduced)
        rows.exclude_known(self._reduced[2], n_regimes)

        block = size if chain.differentiates else width
        n_groups, n_taped = -(-n_regimes // N_LANES), self._n_processes * width // block
        self._tape = np.empty((n_kept, n_groups, n_taped, block + 1, block, N_LANES))
        reduced = rows.patterns.of_row, *self._reduced
        self._pass = LatentPass(chain, parameters, reduced, self._tape)
        states = carry.states if carry and chain.continues else parameters.first_states
        self._entries = _block_entries(sizes.n_blocks, size)
        flat = states.reshape(-1, n_regimes, states.shape[-1] * states.shape[-2])
        self._initial = flat.take(self._entries, axis=2)
        self._final = np.empty((n_sequences, *self._initial.shape[1:]))
        self._pass.forward(self._initial, self._final)

    def carry(self) -> Carry:
        """What would continue each sequence."""
        log_proba = np.array(self.chain.last_log_proba)
        states = np.zeros((len(log_proba), *self.parameters.first_states.shape))
        states.reshape(*log_proba.shape, -1)[:, :, self._entries] = self._final
        return Carry(log_proba, states, np.empty((len(log_proba), 0, 0)))

    def push(self, values: NDArray, inputs: NDArray) -> tuple[NDArray, NDArray]:
        """Filter the next complete row in place of the only one; return `states`."""
        self.rows.values[0], self.rows.inputs[0] = values, inputs
        self._channels.reduce(*self._reduced)
        self._pass.forward(self._final, self._final)
        return self.states()

    def path(self) -> NDArray:
        """After a Viterbi filter, the most probable regimes."""
        return self.chain.best_path()

    def predictions(self) -> Predictions:
        """Each row's law given the earlier ones, by its regime and the one before."""
        n_rows, n_regimes, dim = *self.proba.shape, self._dim
        laws = np.empty((n_rows, n_regimes, self._tape.shape[1], dim + 1, dim, N_LANES))
        self._pass.forward(self._initial, self._final, laws.ravel())
        laws, weights = _by_regime(laws, 2, n_regimes), pair_priors(self.chain)
        noise = self.parameters.noise_covariance
        means = np.empty((*weights.shape, len(noise)))
        variances, spread = np.empty(means.shape), np.zeros((n_rows, noise.size))
        for j, design in enumerate(self._design):
            loadings, covariances = design[:, :dim], laws[:, j, :, :dim]
            means[:, j] = np.tensordot(laws[:, j, :, dim], loadings, axes=(2, 1))
            means[:, j] += (self.rows.inputs @ design[:, dim:].T)[:, None]
            squares = loadings[:, :, None] * loadings[:, None]
            variances[:, j] = np.tensordot(covariances, squares, axes=((2, 3), (1, 2)))
            mixed = np.einsum("ti,tiab->tab", weights[:, j], covariances)
            spread += mixed.reshape(n_rows, -1) @ np.kron(loadings, loadings).T
        shape = (n_rows, -1, len(noise))
        parts = means.reshape(shape), (variances + diagonals(noise)).reshape(shape)
        weights = weights.reshape(n_rows, -1)
        return Predictions(weights, *parts, noise, spread.reshape(shape))

    def smooth(self) -> None:
        """Go back over the rows. The methods below then answer given all of them."""
        self._lane_sums = self._pass.smooth()

    def states(self) -> tuple[NDArray, NDArray]:
        """The mean and covariance of the state in each row. All must be kept."""
        shape = (len(self._tape), self._n_processes, self._dim)
        means, covariances = np.empty(shape), np.empty((*shape, self._dim))
        self._pass.mix(means, covariances)
        if self.parameters.kind.has_process_per_regime:
            return means, covariances
        return means[:, 0], covariances[:, 0]

    def regime_rows(self) -> tuple[NDArray, NDArray]:
        """Given each regime, the mean and covariance of the kept rows, all missing."""
        dim, regimes = self._dim, np.arange(len(self._design))
        laws = _by_regime(self._tape, 1, len(regimes))
        laws = laws[:, regimes, regimes % self._n_processes, :, :dim]
        loadings, inputs = self.parameters.loadings, self.rows.inputs[-len(laws) :]
        means = np.einsum("jnr,tjr->tjn", loadings, laws[:, :, -1])
        means += np.tensordot(inputs, self.parameters.input_coefs, axes=(1, 2))
        covariances = loadings @ laws[:, :, :dim] @ loadings.mT
        return means, covariances + self.parameters.noise_covariance

    def _with_inputs(self, first: NDArray) -> NDArray:
        """Each row's weighted means of the visible state and the inputs, by regime."""
        inputs = self.proba[:, :, None] * self.rows.inputs[:, None]
        return np.concatenate([first, inputs], axis=2).reshape(len(first), -1)

    def filled(self) -> NDArray:
        """The rows, with expectations in their gaps."""
        first, second = self._pass.visible_moments()
        return self._channels.complete(self._with_inputs(first), second)[0]

    def _channel_sums(self, first: NDArray, second: NDArray) -> Regression:
        """The regression of the rows on the visible state and the inputs."""
        rows, dim, terms = self.rows, self._dim, self._with_inputs(first)
        n_regimes, _, width = self._design.shape
        gram = np.empty((n_regimes, width, width))
        gram[:, :dim, :dim] = second.sum(axis=0)
        gram[:, :, dim:] = (terms.T @ rows.inputs).reshape(n_regimes, width, -1)
        gram[:, dim:, :dim] = gram[:, :dim, dim:].mT
        cross = (terms.T @ rows.zero_filled).reshape(n_regimes, width, -1).mT
        if rows.missing.size:
            filled, unseen, spread = self._channels.complete(terms, second)
            cross, square = cross + unseen, filled.T @ filled + spread
        else:
            square = rows.square
        return Regression(gram, cross, square[None] / n_regimes, gram[:, -1, -1])

    def _process_sums(self, rows: NDArray) -> Regression:
        """Sum the stacked states of some rows: by regime, or else by process."""
        weights = self.proba[rows]
        laws = _by_regime(self._tape[rows], 1, weights.shape[1])
        if self.parameters.kind.has_process_per_regime:  # each regime holds them all
            weights = weights.reshape(-1, 1).repeat(self._n_processes, axis=1)
        laws = laws.reshape(*weights.shape, *laws.shape[3:])
        return regression_on_one(weights, laws[:, :, -1], laws[:, :, :-1])

    def with_ends(self, sums: Statistics) -> Statistics:
        """Add what comes from the sequences' ends, for which a fit has no use."""
        first, sum_next = self._process_sums(self.rows.bounds[:-1]), sums.sum_next
        if self.parameters.kind.has_process_per_regime:
            last, dim = self._process_sums(self.rows.bounds[1:] - 1), self._dim
            sum_next = (sums.dynamics.gram + last.square - first.square)[:, :dim, :dim]
        return sums._replace(first=first, sum_next=sum_next)

    def statistics(self, diagonal: bool = False) -> Statistics:
        """The sums of an E-step. Call `smooth` first.

        For `diagonal` noise, the sums of two channels' products may be left out.
        """
        dim, firsts = self._dim, self.rows.bounds[:-1]
        channels = self._channel_sums(*self._pass.visible_moments())
        moments = self._lane_sums.sum(axis=-1)
        steps = np.maximum(channels.weight - self.proba[firsts].sum(axis=0), 0)
        if self.parameters.kind.has_process_per_regime:  # each runs at every step
            steps[:] = len(self.rows) - len(firsts)
        dynamics = Regression.from_moments(moments, moments.shape[1] - dim, steps)
        return Statistics(
            np.asarray(self.chain.log_likelihoods).sum(),
            channels.weight,
            np.asarray(self.chain.counts).sum(axis=0),
            dynamics.square,
            dynamics,
            channels,
        )

    def gradient(self, diagonal: bool) -> dict[str, NDArray]:
        """The log-likelihood's exact derivatives by name; call it in place of `smooth`.

        Each entry counts as independent of the others, and those of a covariance are
        symmetric. The chain's counts are left ready for `transitions.gradient`. For
        `diagonal` noise, the derivatives by its covariances may be wrong.
        """
        n_regimes, order, dim, _ = self.parameters.ar_coefs.shape
        sums, *moments = self._pass.reverse()
        sums = sums.sum(axis=-1)
        design, noise = self._channel_sums(*moments).gradient(
            self._design, self.parameters.noise_covariance
        )
        count = self._n_processes // self.parameters.sizes.n_blocks  # in a block
        first = sums[:, :-dim, :-dim].reshape(n_regimes, *2 * (count, order, dim))
        first = np.einsum("jklakmb->jlmab" if count == 1 else "jklakmb->klmab", first)
        by_distance = np.stack([first.trace(lag, 1, 2) for lag in range(order)], axis=1)
        return {
            "ar_coefs": by_lag(sums[:, -dim:, : order * dim]),
            "state_covariances": sums[:, -dim:, -dim:],
            "initial_covariances": by_distance[:, 0],
            "initial_lag_covariances": 2 * by_distance[:, 1:],
            "loadings": design[:, :, :dim],
            "exog_coefs": design[:, :, dim:-1],
            "intercepts": design[:, :, -1],
            "noise_covariance": noise.sum(axis=0),
        }


def _nearly_singular_noise(parameters: Parameters) -> NDArray:
    """A definite covariance that stands in for a singular one."""
    loadings = parameters.loadings
    first = loadings @ parameters.initial_covariances @ loadings.mT
    variances = diagonals(parameters.one_step_covariances + _JITTER * first)
    return parameters.noise_covariance + np.diag(_JITTER * variances.mean(axis=0))
