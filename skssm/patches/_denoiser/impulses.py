"""Finding hot and dead pixels."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._denoiser.interpolation import interpolate_whole
from skssm.patches._noise.model import NoiseModel

# Each test asks for a margin in sigmas, and for a multiple of the roughness nearby.
# The margin keeps noise from being taken for impulses, and the multiple spares glints.
_RING_SIGMAS, _RING_ROUGHNESS = 3.0, 4.0
_LINE_SIGMAS, _LINE_ROUGHNESS = 4.0, 10.0
# Share of the ring's range that adds to its margin, which spares the ends of lines.
_RANGE_SHARE = 0.25
_NEARBY_SIDE = 7
# Impulses that must share a value before it counts as stuck; fewer may be chance.
_MIN_STUCK = 5
# Score that other impulses need where most are stuck, as they are likelier glints.
_SCORE_BESIDE_STUCK = 2.0


def find_impulses(values: NDArray, noise: NoiseModel) -> NDArray:
    """Flag the impulses of a block, (*spatial, channels)."""
    stable, sigma = interpolate_whole(noise.stabilize(values)), noise.covariance.sigma
    ring = np.ones([3 if side > 1 else 1 for side in values.shape[:-1]] + [1], bool)
    ring.flat[ring.size // 2] = False
    if not ring.any():
        return np.zeros(values.shape, bool)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        scores = np.fmax(
            _beyond_ring(stable, ring, sigma), _off_every_line(stable, ring, sigma)
        )
    scores[np.isnan(values)] = 0
    found = scores > 1
    stuck = _at_stuck_levels(found, values, ring)
    if 2 * np.count_nonzero(found & stuck) > np.count_nonzero(found):
        found = scores > _SCORE_BESIDE_STUCK
    return found | stuck


def _beyond_ring(stable: NDArray, ring: NDArray, sigma: NDArray) -> NDArray:
    """Score the excess over the neighbours' range; above 1 it marks an impulse.

    One neighbour in eight may be an impulse as well.
    """
    spared = ring.sum() // 8
    low, high = (
        ndimage.rank_filter(stable, rank, footprint=ring, mode="mirror")
        for rank in (spared, -1 - spared)
    )
    excess = np.maximum(stable - high, low - stable)
    far = excess > _RING_SIGMAS * sigma + _RANGE_SHARE * (high - low)
    steps = stable - ndimage.correlate(stable, ring / ring.sum(), mode="mirror")
    roughness = _nearby_mean(np.abs(steps), ~ndimage.maximum_filter(far, ring.shape))
    return np.where(far, excess / (_RING_ROUGHNESS * roughness), 0)


def _off_every_line(stable: NDArray, ring: NDArray, sigma: NDArray) -> NDArray:
    """Score against each pair of opposite neighbours, since an edge widens the ring."""
    lowest = least = np.full(stable.shape, np.inf)
    highest = -lowest
    for index in range(ring.size // 2):
        pair = np.zeros(ring.shape)
        pair.flat[[index, -1 - index]] = 0.5
        steps = stable - ndimage.correlate(stable, pair, mode="mirror")
        lowest, highest = np.minimum(lowest, steps), np.maximum(highest, steps)
        least = np.minimum(least, np.abs(steps))
    excess = np.maximum(lowest, -highest)
    far = excess > _LINE_SIGMAS * sigma
    return np.where(far, excess / (_LINE_ROUGHNESS * _nearby_mean(least, ~far)), 0)


def _at_stuck_levels(found: NDArray, values: NDArray, ring: NDArray) -> NDArray:
    """Flag the lone pixels of any value at which most lone pixels are impulses.

    Faulty pixels are often stuck at one level, which gives them away in texture too.
    """
    levels, counts = np.unique(values[found], return_counts=True)
    stuck = np.zeros_like(found)
    for level in levels[counts >= _MIN_STUCK]:
        equal = values == level
        company = ndimage.correlate(equal.astype(np.uint8), ring, mode="constant")
        lone = equal & (company <= ring.sum() // 8)
        if 2 * np.count_nonzero(found & lone) > np.count_nonzero(lone):
            stuck |= lone
    return stuck


def _nearby_mean(terms: NDArray, counted: NDArray) -> NDArray:
    sums, counts = np.where(counted, terms, 0), 1.0 * counted
    for axis in range(terms.ndim - 1):  # a running sum would spread a huge value
        sums, counts = (
            ndimage.correlate1d(part, np.ones(_NEARBY_SIDE), axis)
            for part in (sums, counts)
        )
    return sums / np.maximum(counts, 1)
