"""The Markov chain of the regimes, whose moves are constant or a multinomial logit."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from skssm.switching._model.kernel.chain import Chain, stationary_distributions
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows

_MIN_EXPONENT = -345.0  # no covariate makes an allowed move impossible, or subnormal


class Carry(NamedTuple):
    """What each sequence knows of the time before its first row.

    `log_proba` is the filtered law of the chain's state one row earlier; if it is
    None, the chain starts afresh. `states` has a Gaussian for each state of the chain,
    as its covariance with its mean below: of the hidden state, or else of the missing
    entries in `lags`, which holds the last rows followed by their inputs.
    """

    log_proba: NDArray | None
    states: NDArray
    lags: NDArray

    def take(self, sequences: NDArray | slice) -> Self:
        """That of some sequences. One that holds a single sequence serves them all."""
        log_proba, states, lags = self
        if len(states) == 1:
            return self
        log_proba = None if log_proba is None else log_proba[sequences]
        return type(self)(log_proba, states[sequences], lags[sequences])


class Mode(NamedTuple):
    """The task of a `Chain`, and its smoother."""

    task: str
    lookahead: bool = True
    beta: float = 1.0


def for_each(array: NDArray, count: int) -> NDArray:
    """View an array of one or `count` entries as having `count`."""
    if len(array) == count:
        return array
    return np.broadcast_to(array, (count, *array.shape[1:]))


def is_irreducible(transmat: NDArray) -> bool:
    """Whether every regime can be reached from every other."""
    return bool(
        np.count_nonzero(transmat) == transmat.size
        or connected_components(transmat > 0, connection="strong")[0] == 1
    )


def start_distribution(transmat: NDArray) -> NDArray:
    """The stationary distribution if the chain is irreducible, else the uniform one.

    A stationary start would never visit a regime that cannot be entered again, such
    as the one before a change point.
    """
    if not is_irreducible(transmat):
        return np.full(len(transmat), 1 / len(transmat))
    return stationary_distributions(transmat[None])[0]


def starts_stationary(parameters: Parameters) -> bool:
    start = parameters.startprob
    drift = start @ parameters.transmat - start
    return bool(drift @ drift < 1e-24 and np.count_nonzero(start) == len(start))


def with_duration(fixed: NDArray, duration: float) -> NDArray:
    """Fill the free (NaN) probabilities so that stays last `duration` rows on average.

    All free moves out of a regime are equally likely. A recording has too few switches
    to tell otherwise, and a move that it lacks must stay possible in the next one.
    """
    is_stay = np.eye(len(fixed), dtype=bool)
    is_move = np.isnan(fixed) & ~is_stay
    n_moves = is_move.sum(axis=1, keepdims=True)
    left = np.maximum(1 - np.nansum(fixed, axis=1, keepdims=True), 0)
    is_stay_free = np.isnan(fixed.diagonal())[:, None]
    # Fixed moves count toward the one departure in `duration` rows.
    stays = np.minimum(np.where(n_moves, 1 - 1 / duration, 1), left) * is_stay_free
    moves = (left - stays) / np.maximum(n_moves, 1)
    return np.where(np.isnan(fixed), np.where(is_stay, stays, moves), fixed)


def expected_durations(transmat: NDArray) -> NDArray:
    """The mean length of a stay in each regime; infinite if it is never left."""
    with np.errstate(divide="ignore"):
        return 1 / (transmat * (1 - np.eye(len(transmat)))).sum(axis=1)


def logistic_transmats(
    transmat: NDArray, slopes: NDArray, covariates: NDArray
) -> NDArray:
    """Each row's matrix, proportional to ``transmat * exp(slopes @ covariates)``."""
    odds = np.dot(slopes.reshape(transmat.size, -1), covariates.T)
    odds = odds.reshape(*transmat.shape, -1)  # the long axis is the last
    odds[transmat == 0] = -np.inf
    odds -= odds.max(axis=1, keepdims=True)
    np.exp(np.maximum(odds, _MIN_EXPONENT, out=odds), out=odds)
    odds *= transmat[:, :, None]
    odds /= odds.sum(axis=1, keepdims=True)
    return np.ascontiguousarray(odds.transpose(2, 0, 1))


def matrices(parameters: Parameters, covariates: NDArray) -> NDArray:
    """The one transition matrix or, with covariates, that of the move into each row."""
    if not covariates.shape[1]:
        return np.ascontiguousarray(parameters.transmat[None])
    return logistic_transmats(
        parameters.transmat, parameters.transition_slopes, covariates
    )


def logit_coefs(parameters: Parameters, centre: NDArray) -> NDArray:
    """The coefficients (M, M - 1, 1 + c) of 1 and the covariates before their centring.

    They give the log odds against the row's last allowed move, and are zero for a
    forbidden one.
    """
    transmat, slopes = parameters.transmat, parameters.transition_slopes
    allowed = transmat > 0
    constants = np.log(np.where(allowed, transmat, 1)) - slopes @ centre
    coefs = np.dstack([constants, slopes])
    last = len(transmat) - 1 - allowed[:, ::-1].argmax(axis=1)
    coefs -= coefs[np.arange(len(coefs)), last, None]
    return (coefs * allowed[:, :, None])[:, :-1]


def from_logit_coefs(
    coefs: NDArray, centre: NDArray, allowed: NDArray
) -> tuple[NDArray, NDArray]:
    """The inverse of `logit_coefs`: the transition matrix and the slopes."""
    coefs = np.concatenate([coefs, np.zeros((len(coefs), 1, coefs.shape[2]))], axis=1)
    transmats = logistic_transmats(1.0 * allowed, coefs, np.r_[1.0, centre][None])
    return transmats[0], coefs[:, :, 1:]


def _start_follows_covariates(parameters: Parameters) -> bool:
    return (
        parameters.transition_slopes.size > 0
        and starts_stationary(parameters)
        and is_irreducible(parameters.transmat)
    )


def start_probabilities(parameters: Parameters, transmats: NDArray) -> NDArray:
    """The law of a first regime. A stationary one follows that row's own matrix."""
    if _start_follows_covariates(parameters):
        return stationary_distributions(transmats)
    return parameters.startprob[None]


def reversed_moves(starts: NDArray, transmats: NDArray) -> NDArray:
    """P(earlier regime | later one) in stationary chains, by the later one first."""
    return (starts[..., None] * transmats).mT / starts[..., None]


def _expanded(starts: NDArray, transmats: NDArray | None, order: int) -> NDArray:
    """The law of a first regime and of the `order` before it.

    Without `transmats` those are all equal. Without a carry they are never read.
    """
    count, size = starts.shape
    if transmats is None:
        laws = np.zeros((count, size ** (order + 1)))
        laws[:, :: max((laws.shape[1] - 1) // max(size - 1, 1), 1)] = starts
        return laws
    back = reversed_moves(starts, transmats)[:, None]
    for _ in range(order):
        starts = starts.reshape(count, -1, size, 1) * back
    return starts.reshape(count, -1)


def make_chain(
    rows: Rows, parameters: Parameters, carry: Carry | None, mode: Mode
) -> Chain:
    sizes = parameters.sizes
    transmats = matrices(parameters, rows.covariates)
    firsts, ends = rows.bounds[:-1], rows.bounds[1:]
    if carry is not None and carry.log_proba is not None:
        log_starts, continues = carry.log_proba, True
    else:
        if carry is None and not sizes.kind.expands_chain:
            firsts = np.minimum(firsts + sizes.n_conditioned, ends)
        own = (
            transmats[np.minimum(firsts, ends - 1)] if sizes.n_covariates else transmats
        )
        starts = start_probabilities(parameters, own)
        if sizes.kind.expands_chain:
            is_mixed = carry is not None and starts_stationary(parameters)
            starts = _expanded(starts, own if is_mixed else None, sizes.order)
        log_starts, continues = np.log(starts), False
    log_starts = for_each(log_starts, len(ends))
    temperature = sizes.temperature
    return Chain(firsts, ends, log_starts, transmats, continues, temperature, *mode)


def by_regime(proba: NDArray, n_regimes: int) -> NDArray:
    """Sum what the chain's states have on the last axis, by their newest regime."""
    if proba.shape[-1] == n_regimes:
        return proba
    span = proba.shape[-1] // n_regimes
    return proba.reshape(*proba.shape[:-1], n_regimes, span).sum(axis=-1)


def pair_priors(chain: Chain) -> NDArray:
    """After a filter, P(state j, from its source i | earlier rows) at [t, j, i]."""
    proba, transmats = np.asarray(chain.proba), np.asarray(chain.transmats)
    size, count = proba.shape[1], transmats.shape[1]
    regimes = np.arange(size) * count // size
    sources = (np.arange(size) * count % size)[:, None] + np.arange(count)
    firsts = np.asarray(chain.firsts)
    has_rows = firsts < chain.ends
    firsts, starts = firsts[has_rows], np.exp(chain.log_starts)[has_rows]
    earlier = np.roll(proba, 1, axis=0)
    earlier[firsts] = starts
    priors = earlier.take(sources, axis=1)
    priors *= transmats[:, regimes[sources], regimes[:, None]]
    if not chain.continues:
        priors[firsts] = starts[:, :, None] * (regimes[:, None] == np.arange(count))
    return priors


def _stationary_gradients(transmats: NDArray, counts: NDArray) -> NDArray:
    """The gradients of ``counts @ log(stationary)`` by the logs of the matrices."""
    stationary = stationary_distributions(transmats)[:, :, None]
    fundamental = np.eye(counts.shape[1]) - transmats + stationary.mT
    worth = np.linalg.solve(fundamental, counts[:, :, None] / stationary)
    return stationary * transmats * worth.mT


def stationary_gradient(transmat: NDArray, start_counts: NDArray) -> NDArray:
    """The gradient of ``start_counts @ log(start_distribution)`` by log `transmat`."""
    if not is_irreducible(transmat):
        return np.zeros(transmat.shape)
    return _stationary_gradients(transmat[None], start_counts[None])[0]


def gradient(chain: Chain, rows: Rows, parameters: Parameters) -> dict[str, NDArray]:
    """The derivatives by the slopes and by the logarithms of the probabilities.

    "occupancy" comes with them, as the chain has counted it on the way. The
    chain's counts are used up.
    """
    size, firsts = len(parameters.transmat), np.asarray(chain.firsts)
    starts = np.asarray(chain.proba).take(firsts, axis=0, mode="clip")
    starts = by_regime(starts, size) * (firsts < chain.ends)[:, None]
    # Products with flat matrices are faster than sums over their short axes.
    counts = np.asarray(chain.counts).reshape(-1, size**2)
    ones = rows.inputs[: len(counts), -1]
    moves, entries = (ones @ counts).reshape(size, size), starts.sum(axis=0)
    partials = {"occupancy": moves.sum(axis=0) + entries}
    if (temperature := parameters.sizes.temperature) != 1:
        for array in counts, starts, moves, entries:
            array *= temperature
    if not rows.covariates.shape[1]:
        return partials | {"transmat": moves, "startprob": entries}
    transmats = np.asarray(chain.transmats)
    if _start_follows_covariates(parameters):
        firsts = np.minimum(firsts, rows.bounds[1:] - 1)
        through_starts = _stationary_gradients(transmats[firsts], starts)
        counts[firsts] += through_starts.reshape(len(firsts), -1)
        entries = 0 * entries
    departures = counts.reshape(-1, size) @ np.ones((size, size))
    counts -= departures.reshape(counts.shape) * transmats.reshape(counts.shape)
    return partials | {
        "transmat": (ones @ counts).reshape(size, size),
        "startprob": entries,
        "transition_slopes": (counts.T @ rows.covariates).reshape(size, size, -1),
    }
