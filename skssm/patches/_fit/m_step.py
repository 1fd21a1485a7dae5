"""The M step of a Gaussian scale mixture, for patches whose noise is white.

In the formulas, for one component and in its eigenbasis: ``L`` holds the eigenvalues,
``W_j = 1 / (1 + z_j L)``, ``N_j`` and ``S_j`` are the count and the scatter matrix at
scale ``z_j``, and ``B = sum_j z_j W_j S_j W_j``.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from skssm.patches._model.eigen import eigh
from skssm.patches._model.mixture import Mixture

# Posterior probabilities below this are skipped: they cost time and move nothing.
_NEGLIGIBLE = 1e-4
# Keeps the weight of an unused scale positive, so that later data can claim it.
_MIN_COUNT = 1e-12
_CACHED_ROWS = 1024
# Time per patch of forming its products once for all pairs (k, j), in units of forming
# them for one pair. It pays once most pairs are active.
_SHARED_COST, _SHARED_COST_PER_PAIR = 12, 0.4


@dataclass(frozen=True)
class MixtureStatistics:
    """Sufficient statistics of a set of patches; those of disjoint sets add up."""

    counts: NDArray  # (K, J)
    scatter: NDArray  # (K, J, d, d)

    @classmethod
    def zeros(cls, mixture: Mixture) -> "MixtureStatistics":
        """Return the statistics of no patches."""
        shape = mixture.weights.shape
        return cls(np.zeros(shape), np.zeros(shape + mixture.bases.shape[1:]))

    @property
    def positive_counts(self) -> NDArray:
        """The counts, with none exactly zero."""
        return self.counts + _MIN_COUNT

    def __add__(self, other: "MixtureStatistics") -> "MixtureStatistics":
        return MixtureStatistics(
            self.counts + other.counts, self.scatter + other.scatter
        )


def accumulate(patches: NDArray, posterior: NDArray) -> MixtureStatistics:
    """Sum the outer products of ``patches`` (n, d) under ``posterior`` (K, J, n)."""
    weights = posterior.reshape(-1, len(patches))
    active = weights > _NEGLIGIBLE
    weights = weights * active
    shared_cost = _SHARED_COST + _SHARED_COST_PER_PAIR * len(weights)
    shared = np.count_nonzero(active) / len(patches) > shared_cost
    scatter = (_shared_scatter if shared else _sparse_scatter)(patches, weights)
    counts = weights.sum(axis=1, dtype=np.float64).reshape(posterior.shape[:2])
    return MixtureStatistics(counts, scatter.reshape(counts.shape + scatter.shape[1:]))


def _sparse_scatter(patches: NDArray, weights: NDArray) -> NDArray:
    """Make one product for each row of ``weights``, over the patches that it uses."""
    scatter = np.empty((len(weights), patches.shape[1], patches.shape[1]))
    for pair, row in enumerate(weights):
        used = np.flatnonzero(row > 0)
        members = patches.take(used, axis=0)
        if row.dtype != bool:
            members *= np.sqrt(row[used])[:, None]
        scatter[pair] = members.T @ members
    return scatter


def _shared_scatter(patches: NDArray, weights: NDArray) -> NDArray:
    """Form each product of two features once, a wrapped diagonal at a time."""
    n_features = patches.shape[1]
    shifts = np.arange(n_features // 2 + 1)
    diagonals = np.zeros((len(shifts), n_features, len(weights)))
    for start in range(0, len(patches), _CACHED_ROWS):
        part = slice(start, start + _CACHED_ROWS)
        twice = np.tile(patches[part].T.copy(), (2, 1))
        loads, products = weights[:, part].T.copy(), twice[:n_features].copy()
        for shift in shifts:
            np.multiply(twice[:n_features], twice[shift:][:n_features], out=products)
            diagonals[shift] += products @ loads
    first = np.arange(n_features)
    second = (first + shifts[:, None]) % n_features
    scatter = np.empty((n_features, n_features, len(weights)))
    scatter[first, second] = scatter[second, first] = diagonals
    return np.moveaxis(scatter, 2, 0).copy()


def expected_statistics(mixture: Mixture, counts: NDArray) -> MixtureStatistics:
    """Return what ``mixture`` expects of ``counts`` (K, J) of its own patches."""
    signal = mixture.scales[..., None, None] * mixture.covariances[:, None]
    identity = np.eye(signal.shape[-1])
    return MixtureStatistics(counts, counts[..., None, None] * (signal + identity))


def m_step(mixture: Mixture, statistics: MixtureStatistics) -> Mixture:
    """Update every parameter so that the likelihood cannot fall.

    Fisher scoring is fast and can revive a zero eigenvalue, but may overshoot. The
    minorize-maximize step is slow but sure. Each component takes the better one.
    """
    weighted = _weighted_scatter(mixture, statistics)
    candidates = [
        _rotated_back(mixture, statistics, _scoring(mixture, statistics, weighted)),
        _rotated_back(mixture, statistics, _minorized(mixture, statistics, weighted)),
    ]
    best = np.argmax(
        [expected_log_likelihood(c, statistics) for c in candidates], axis=0
    )
    return replace(
        candidates[0],
        variances=np.choose(best[:, None], [c.variances for c in candidates]),
        bases=np.choose(best[:, None, None], [c.bases for c in candidates]),
    )


def sparse_m_step(
    mixture: Mixture, statistics: MixtureStatistics, cut: float
) -> Mixture:
    """Make a scoring step, and zero the eigenvalues that noise alone would produce.

    Sampling error spreads the eigenvalues of pure noise in proportion to
    ``sqrt(d / N)``; ``cut`` is the threshold in that unit.
    """
    update = _scoring(mixture, statistics, _weighted_scatter(mixture, statistics))
    mixture = _rotated_back(mixture, statistics, update)
    information = 2 * np.sum(statistics.positive_counts * mixture.scales**2, axis=1)
    thresholds = cut * np.sqrt(update.shape[-1] / information)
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


def _scoring(
    mixture: Mixture, statistics: MixtureStatistics, weighted: NDArray
) -> NDArray:
    """Return (B - diag(sum_j N_j z_j W_j^2)) / (sum_j N_j z_j^2 W_j W_j')."""
    precisions = 1 / (1 + mixture.signal)
    loads = (statistics.positive_counts * mixture.scales)[..., None] * precisions
    information = loads.mT @ (mixture.scales[..., None] * precisions)
    noise = (loads * precisions).sum(axis=1)
    return (weighted - noise[:, None] * np.eye(noise.shape[1])) / information


def _minorized(
    mixture: Mixture, statistics: MixtureStatistics, weighted: NDArray
) -> NDArray:
    """Solve C A C = L B L for C, where A = diag(sum_j N_j z_j W_j)."""
    loads = (statistics.positive_counts * mixture.scales)[..., None]
    root = np.sqrt((loads / (1 + mixture.signal)).sum(axis=1))
    factors = root * mixture.variances
    values, vectors = eigh(factors[..., None] * weighted * factors[:, None])
    vectors /= root[..., None]
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT


def _rotated_back(
    mixture: Mixture, statistics: MixtureStatistics, update: NDArray
) -> Mixture:
    """Build the mixture whose covariances are ``update`` in the old eigenbases."""
    weights = statistics.positive_counts / statistics.positive_counts.sum()
    new = Mixture.from_covariances(weights, mixture.scales, update)
    return replace(new, bases=new.bases @ mixture.bases)
