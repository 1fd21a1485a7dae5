"""The M step of a Gaussian scale mixture, for patches whose noise is white.

In the formulas, for one component and in its eigenbasis: ``L`` holds the eigenvalues,
``W_j = 1 / (1 + z_j L)``, ``N_j`` and ``S_j`` are the count and the scatter matrix at
scale ``z_j``, and ``B = sum_j z_j W_j S_j W_j``.
"""

from dataclasses import dataclass, replace
from operator import add

import numpy as np
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm._utils.parallel import one_blas_thread
from skssm.patches._model.mixture import Mixture

# Posterior probabilities below this are skipped: they cost time and move nothing.
_NEGLIGIBLE = 1e-4
# Keeps the weight of an unused scale positive, so that later data can claim it.
MIN_COUNT = 1e-12
_CACHED_ROWS = 1024
# Time per patch of forming its products once for all pairs (k, j), in units of forming
# them for one pair. It pays once most pairs are active.
_SHARED_COST, _SHARED_COST_PER_PAIR = 5, 0.4


@dataclass(frozen=True)
class MixtureStatistics:
    """Sufficient statistics of a set of patches; those of disjoint sets add up."""

    counts: NDArray  # (K, J), positive
    scatter: NDArray  # (K, J, d, d)
    log_likelihood: float = 0.0

    def __add__(self, other: "MixtureStatistics") -> "MixtureStatistics":
        return MixtureStatistics(*map(add, vars(self).values(), vars(other).values()))


def accumulate(patches: NDArray, posterior: NDArray) -> MixtureStatistics:
    """Sum the outer products of ``patches`` (n, d) under ``posterior`` (K, J, n)."""
    weights = posterior.reshape(-1, len(patches))
    active = weights > _NEGLIGIBLE
    weights = weights * active
    shared_cost = _SHARED_COST + _SHARED_COST_PER_PAIR * len(weights)
    shared = np.count_nonzero(active) / len(patches) > shared_cost
    scatter = (_shared_scatter if shared else _sparse_scatter)(patches, weights)
    counts = weights.sum(axis=1, dtype=float).reshape(posterior.shape[:2]) + MIN_COUNT
    return MixtureStatistics(counts, scatter.reshape(counts.shape + scatter.shape[1:]))


def _sparse_scatter(patches: NDArray, weights: NDArray) -> NDArray:
    """Make one product for each row of ``weights``, over the patches that it uses."""
    scatter = np.empty((len(weights), patches.shape[1], patches.shape[1]))
    for pair, row in enumerate(weights):
        used = np.flatnonzero(row > 0)
        members = patches.take(used, axis=0)
        members *= np.sqrt(row[used])[:, None]
        scatter[pair] = members.T @ members
    return scatter


def _shared_scatter(patches: NDArray, weights: NDArray) -> NDArray:
    """Form each product of two features once, a wrapped diagonal at a time."""
    first = np.arange(patches.shape[1])
    second = (first + first[: len(first) // 2 + 1, None]) % len(first)
    diagonals = np.zeros((*second.shape, len(weights)))
    for part in chunks(0, len(patches), _CACHED_ROWS):
        twice = np.tile(patches[part].T.copy(), (2, 1))
        loads = weights[:, part].T.copy()
        for shift, diagonal in enumerate(diagonals):
            diagonal += (twice[: len(first)] * twice[shift:][: len(first)]) @ loads
    scatter = np.empty((len(first), len(first), len(weights)))
    scatter[first, second] = scatter[second, first] = diagonals
    return np.moveaxis(scatter, 2, 0).copy()


def expected_statistics(mixture: Mixture, counts: NDArray) -> MixtureStatistics:
    """Return what ``mixture`` expects of ``counts`` (K, J) of its own patches."""
    signal = mixture.scales[..., None, None] * mixture.covariances[:, None]
    identity = np.eye(signal.shape[-1])
    return MixtureStatistics(counts, counts[..., None, None] * (signal + identity))


@one_blas_thread()  # threads take a busy machine 30 times as long on small matrices
def m_step(mixture: Mixture, statistics: MixtureStatistics) -> Mixture:
    """Update every parameter so that the likelihood cannot fall.

    Fisher scoring is fast and can revive a zero eigenvalue, but may overshoot. The
    minorize-maximize step is slow but sure, and is taken where scoring fails.
    """
    update = _scoring(mixture, statistics)
    new = _rotated_back(mixture, statistics, update)
    before, after = (expected_log_likelihood(m, statistics) for m in (mixture, new))
    if not (failed := after <= before).any():
        return new
    update[failed] = _minorized(mixture, statistics)[failed]
    return _rotated_back(mixture, statistics, update)


def sparse_m_step(
    mixture: Mixture, statistics: MixtureStatistics, cut: float
) -> Mixture:
    """Make a scoring step, and zero the eigenvalues that noise alone would produce.

    Sampling error spreads the eigenvalues of pure noise in proportion to
    ``sqrt(d / N)``; ``cut`` is the threshold in that unit.
    """
    mixture = _rotated_back(mixture, statistics, _scoring(mixture, statistics))
    information = 2 * np.sum(statistics.counts * mixture.scales**2, axis=1)
    thresholds = cut * np.sqrt(mixture.bases.shape[-1] / information)
    significant = mixture.variances > thresholds[:, None]
    return replace(mixture, variances=mixture.variances * significant)


def expected_log_likelihood(mixture: Mixture, statistics: MixtureStatistics) -> NDArray:
    """Return the part of EM's objective that depends on each covariance, (K,)."""
    bases, total = mixture.bases[:, None], 1 + mixture.signal
    power = np.einsum("kjab,kjab->kja", bases @ statistics.scatter, bases)
    terms = statistics.counts[..., None] * np.log(total) + power / total
    return -0.5 * terms.sum(axis=(1, 2))


def _weighted_scatter(mixture: Mixture, statistics: MixtureStatistics) -> NDArray:
    """Return B, (K, d, d)."""
    factors = np.sqrt(mixture.scales)[..., None] / (1 + mixture.signal)
    projections = factors[..., None] * mixture.bases[:, None]
    return (projections @ statistics.scatter @ projections.mT).sum(axis=1)


def _scoring(mixture: Mixture, statistics: MixtureStatistics) -> NDArray:
    """Return (B - diag(sum_j N_j z_j W_j^2)) / (sum_j N_j z_j^2 W_j W_j')."""
    precisions = 1 / (1 + mixture.signal)
    loads = (statistics.counts * mixture.scales)[..., None] * precisions
    information = loads.mT @ (mixture.scales[..., None] * precisions)
    noise = (loads * precisions).sum(axis=1)[:, None] * np.eye(loads.shape[2])
    return (_weighted_scatter(mixture, statistics) - noise) / information


def _minorized(mixture: Mixture, statistics: MixtureStatistics) -> NDArray:
    """Solve C A C = L B L for C, where A = diag(sum_j N_j z_j W_j)."""
    loads = (statistics.counts * mixture.scales)[..., None]
    root = np.sqrt((loads / (1 + mixture.signal)).sum(axis=1))
    factors, weighted = root * mixture.variances, _weighted_scatter(mixture, statistics)
    values, vectors = np.linalg.eigh(factors[..., None] * weighted * factors[:, None])
    vectors /= root[..., None]
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT


def _rotated_back(
    mixture: Mixture, statistics: MixtureStatistics, update: NDArray
) -> Mixture:
    """Build the mixture whose covariances are ``update`` in the old eigenbases."""
    weights = statistics.counts / statistics.counts.sum()
    new = Mixture.from_covariances(weights, mixture.scales, update)
    return replace(new, bases=new.bases @ mixture.bases)
