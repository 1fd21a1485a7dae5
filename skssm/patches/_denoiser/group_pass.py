"""The denoiser's passes that give each group of similar patches its own Gaussian."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray

from skssm.patches._denoiser.kernel.groups import RUN_LENGTH, add_filtered_groups, match
from skssm.patches._denoiser.patching import Patching

# Factor on the noise's variance, which offsets the overstated leading eigenvalues of a
# small group's covariance.
_NOISE_VARIANCE = 1.4
# Variance per pixel at which a group's mean comes half from the guide.
_FLAT_VARIANCE = 0.038
# Correlated noise leaves a group fewer independent values, so the two variances above
# grow as these powers of `Patching.grain`. Beyond the cap, texture is smoothed away.
_NOISE_POWER, _FLAT_POWER = 0.4, 1.0
_COARSEST_GRAIN = 6.0


def find_groups(
    noisy: NDArray,
    guide: NDArray,
    patching: Patching,
    size: int,
    stride: int,
    window: Sequence[int],
    noisy_share: float = 0.0,
    row_step: int = 1,
) -> NDArray:
    """Return the corners of the ``size`` best matches of each reference patch.

    References lie ``stride`` apart, and each is in its own group. The search covers
    a ``window`` of positions, which must fit in the block. It compares the rows of
    patches ``row_step`` apart, in the guide with ``noisy_share`` of the noisy block.
    """
    block = guide + noisy_share / patching.grain**3 * (noisy - guide)
    powers = patching.means(np.square(block).sum(axis=0, keepdims=True), row_step)
    offsets = patching.offsets.reshape(-1, *patching.shape[-2:])[:, ::row_step]
    counts, lines = patching.positions, patching.lines(stride)
    extents = [1, *window]
    # The kernel compares whole runs of neighbouring patches along the last axis.
    extents[-1] = min(RUN_LENGTH * ceil(extents[-1] / RUN_LENGTH), counts[-1])
    origins = [
        np.clip(line - extent // 2, 0, count - extent)
        for line, extent, count in zip(lines, extents, counts, strict=True)
    ]
    runs = [*map(np.arange, extents[:-1]), np.arange(0, extents[-1], RUN_LENGTH)]
    outside = runs[-1][:, None] + np.arange(RUN_LENGTH) >= extents[-1]
    penalties = np.tile(np.where(outside, np.inf, 0), (prod(extents[:-1]), 1))
    padding = np.zeros(RUN_LENGTH, block.dtype)
    return match(
        np.append(block, padding),
        np.append(patching.area * powers, padding),
        offsets.ravel(),
        patching.corners(lines),
        patching.corners(origins),
        patching.corners(runs),
        penalties.astype(block.dtype),
        min(size, prod(extents)),
    )


def group_pass(
    noisy: NDArray, guide: NDArray, patching: Patching, groups: NDArray
) -> NDArray:
    """Wiener-filter each group with the covariance that it has in ``guide``."""
    grain, covariance = min(patching.grain, _COARSEST_GRAIN), patching.noise_covariance
    sums, weights = np.zeros_like(noisy), np.zeros_like(noisy[0])
    add_filtered_groups(
        noisy.ravel(),
        guide.ravel(),
        patching.offsets.reshape(-1, patching.shape[-1]),
        groups,
        None if covariance is None else np.linalg.inv(covariance).astype(noisy.dtype),
        _NOISE_VARIANCE * grain**_NOISE_POWER,
        _FLAT_VARIANCE * grain**_FLAT_POWER,
        patching.window,
        sums.ravel(),
        weights.ravel(),
    )
    sums /= patching.spread(weights)
    return sums
