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
_LEAST_COUNT = 1e-12
_CACHED_ROWS = 1024


@dataclass(frozen=True)
class Moments:
    """Sufficient statistics of a set of patches; those of disjoint sets add up."""

    counts: NDArray  # (K, J)
    scatter: NDArray  # (K, J, d, d)

    @classmethod
    def zeros(cls, mixture: Mixture) -> "Moments":
        """Return the statistics of no patches."""
        shape = mixture.weights.shape
        return cls(np.zeros(shape), np.zeros(shape + mixture.bases.shape[1:]))

    @property
    def positive_counts(self) -> NDArray:
        """The counts, with none exactly zero."""
        return self.counts + _LEAST_COUNT

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.counts + other.counts, self.scatter + other.scatter)


def accumulate(patches: NDArray, posterior: NDArray) -> Moments:
    """Sum the outer products of ``patches`` (n, d) under ``posterior`` (K, J, n)."""
    weights = posterior.reshape(-1, len(patches))
    active = weights > _NEGLIGIBLE
    weights = weights * active
    # Measured costs per patch: sharing the products pays once most pairs are active.
    shared = np.count_nonzero(active) / len(patches) > 12 + 0.4 * len(weights)
    scatter = (_shared_scatter if shared else _sparse_scatter)(patches, weights)
    counts = weights.sum(axis=1, dtype=np.float64).reshape(posterior.shape[:2])
    return Moments(counts, scatter.reshape(counts.shape + scatter.shape[1:]))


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


def expected_moments(mixture: Mixture, counts: NDArray) -> Moments:
    """Return what ``mixture`` expects of ``counts`` (K, J) of its own patches."""
    signal = mixture.scales[..., None, None] * mixture.covariances[:, None]
    identity = np.eye(signal.shape[-1])
    return Moments(counts, counts[..., None, None] * (signal + identity))


def m_step(mixture: Mixture, moments: Moments) -> Mixture:
    """Update every parameter so that the likelihood cannot fall.

    Fisher scoring is fast and can revive a zero eigenvalue, but may overshoot. The
    minorise-maximise step is slow but sure. Each component takes the better one.
    """
    weighted = _weighted_scatter(mixture, moments)
    candidates = [
        _rotated_back(mixture, moments, _scoring(mixture, moments, weighted)),
        _rotated_back(mixture, moments, _minorised(mixture, moments, weighted)),
    ]
    best = np.argmax([expected_log_likelihood(c, moments) for c in candidates], axis=0)
    return replace(
        candidates[0],
        variances=np.choose(best[:, None], [c.variances for c in candidates]),
        bases=np.choose(best[:, None, None], [c.bases for c in candidates]),
    )


def sparse_m_step(mixture: Mixture, moments: Moments, cut: float) -> Mixture:
    """Make a scoring step, and zero the eigenvalues that noise alone would produce.

    Sampling error spreads the eigenvalues of pure noise in proportion to
    ``sqrt(d / N)``; ``cut`` is the threshold in that unit.
    """
    update = _scoring(mixture, moments, _weighted_scatter(mixture, moments))
    mixture = _rotated_back(mixture, moments, update)
    information = 2 * np.sum(moments.positive_counts * mixture.scales**2, axis=1)
    thresholds = cut * np.sqrt(update.shape[-1] / information)
    significant = mixture.variances > thresholds[:, None]
    return replace(mixture, variances=mixture.variances * significant)


def expected_log_likelihood(mixture: Mixture, moments: Moments) -> NDArray:
    """Return the part of EM's objective that depends on each covariance, (K,)."""
    bases, total = mixture.bases[:, None], 1 + mixture.signal
    power = np.einsum("kjab,kjab->kja", bases @ moments.scatter, bases)
    terms = moments.counts[..., None] * np.log(total) + power / total
    return -0.5 * terms.sum(axis=(1, 2))


def _weighted_scatter(mixture: Mixture, moments: Moments) -> NDArray:
    """Return B, (K, d, d)."""
    factors = np.sqrt(mixture.scales)[..., None] / (1 + mixture.signal)
    projections = factors[..., None] * mixture.bases[:, None]
    return (projections @ moments.scatter @ projections.mT).sum(axis=1)


def _scoring(mixture: Mixture, moments: Moments, weighted: NDArray) -> NDArray:
    """Return (B - diag(sum_j N_j z_j W_j^2)) / (sum_j N_j z_j^2 W_j W_j')."""
    precisions = 1 / (1 + mixture.signal)
    loads = (moments.positive_counts * mixture.scales)[..., None] * precisions
    information = loads.mT @ (mixture.scales[..., None] * precisions)
    noise = (loads * precisions).sum(axis=1)
    return (weighted - noise[:, None] * np.eye(noise.shape[1])) / information


def _minorised(mixture: Mixture, moments: Moments, weighted: NDArray) -> NDArray:
    """Solve C A C = L B L for C, where A = diag(sum_j N_j z_j W_j)."""
    loads = (moments.positive_counts * mixture.scales)[..., None]
    root = np.sqrt((loads / (1 + mixture.signal)).sum(axis=1))
    factors = root * mixture.variances
    values, vectors = eigh(factors[..., None] * weighted * factors[:, None])
    vectors /= root[..., None]
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT


def _rotated_back(mixture: Mixture, moments: Moments, update: NDArray) -> Mixture:
    """Build the mixture whose covariances are ``update`` in the old eigenbases."""
    weights = moments.positive_counts / moments.positive_counts.sum()
    new = Mixture.from_covariances(weights, mixture.scales, update)
    return replace(new, bases=new.bases @ mixture.bases)
