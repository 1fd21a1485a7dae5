"""Starting values for EM."""

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from skssm.patches._fit.m_step import accumulate
from skssm.patches._model.mixture import Mixture

_CLUSTERING_ROUNDS = 3
_START_ROWS = 20_000  # more do not improve the starting values
# Limits on the step and the span of the log-scales. Wider steps leave gaps between the
# scales, and a wider span has scales that no patch uses.
_MAX_STEP, _MAX_SPAN = 1.4, 7.0


def scale_grid(n_scales: int) -> NDArray:
    """Return a geometric grid with mean 1 that spans a factor of at most e^7."""
    span = min(_MAX_SPAN, _MAX_STEP * (n_scales - 1))
    grid = np.exp(np.linspace(0, span, n_scales))
    return grid / grid.mean()


def draw_start(
    patches: NDArray, n_components: int, scales: NDArray, rng: np.random.Generator
) -> Mixture:
    """Group whitened ``patches`` by direction, whatever their sign and length.

    A sample of them is drawn by rank of length, so that their order does not matter.
    """
    by_length = np.argsort(np.einsum("na,na->n", patches, patches), kind="stable")
    patches = patches[rng.choice(by_length, min(len(patches), _START_ROWS), False)]
    centres = draw_seeds(patches, n_components, rng)
    for _ in range(_CLUSTERING_ROUNDS):  # k-means on the absolute cosine
        overlaps = normalize(centres) @ patches.T
        members = np.abs(overlaps).argmax(axis=0) == np.arange(n_components)[:, None]
        centres = (np.sign(overlaps) * members) @ patches
    statistics = accumulate(patches, members[:, None])
    counts = np.maximum(statistics.counts, 1)
    covariances = statistics.scatter[:, 0] / counts[..., None]
    covariances -= np.eye(patches.shape[1])
    weights = np.repeat(counts / counts.sum() / len(scales), len(scales), axis=1)
    grids = np.tile(scales / scales.mean(), (n_components, 1))
    return Mixture.from_covariances(weights, grids, covariances)


def draw_seeds(patches: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """Draw whitened ``patches``, preferring those that hold signal."""
    energy = np.einsum("na,na->n", patches, patches, dtype=np.float64)
    odds = np.sqrt(np.maximum(energy - patches.shape[1], 1e-6))
    too_few = len(patches) < count
    return patches[rng.choice(len(patches), count, too_few, odds / odds.sum())]
