"""The denoiser's passes that give each group of similar patches its own Gaussian."""

from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._denoiser.kernel.groups import RUN_LENGTH, add_filtered_groups, match
from skssm.patches._denoiser.patching import Patching, box_within, patch_shape

# Factor on the noise's variance, which offsets the overstated leading eigenvalues of a
# small group's covariance.
_NOISE_VARIANCE = 1.4
# Variance per pixel at which a group's mean comes half from the guide.
_FLAT_VARIANCE = 0.038
# Correlated noise leaves a group fewer independent values, so the two variances above
# grow as these powers of `Patching.grain`. Beyond the cap, texture is smoothed away.
_NOISE_POWER, _FLAT_POWER = 0.4, 1.0
_COARSEST_GRAIN = 6.0
# Patches that a group borrows from the shrunken guide, if its pass has a zoom.
_N_BORROWED = 12


@dataclass(frozen=True)
class GroupPass:
    """Groups of ``size`` patches, sought among ``window`` positions along each axis."""

    side: int
    size: int
    stride: int
    window: int
    share: float = 0.0  # of the result
    joint: bool = False  # whether the channels share a covariance
    noisy_share: float = 0.2  # in what is matched: it restores detail the guide lost
    row_step: int = 1  # 2 matches every other row, which is enough in a smooth guide
    overshoot: float = 0.0  # share of the last pass's change that the guide repeats
    zoom: float = 0.0  # of a copy of the guide, in which edges recur but are sharper


def filter_groups(
    noisy: NDArray, guide: NDArray, lags: NDArray, step: GroupPass, aspect: NDArray
) -> NDArray:
    """Match on all channels at once, and filter them jointly or one by one."""
    n_images = noisy.shape[1]
    if step.zoom:  # the copy is one more image, mirrored to size, which lends patches
        sides = np.array(guide.shape[2:])
        lengths = np.ceil(step.zoom * sides).astype(int)
        small = [[ndimage.zoom(image, lengths / sides, order=1)] for (image,) in guide]
        copy = np.pad(small, [(0, n) for n in [0, 0, *(sides - lengths)]], "symmetric")
        noisy, guide = np.hstack([noisy, copy]), np.hstack([guide, copy])
    patching = Patching(noisy, patch_shape(noisy, step.side, aspect), lags)
    matched = guide + step.noisy_share / patching.grain**3 * (noisy - guide)
    images, *lines = patching.lines(step.stride)
    own = [images[:n_images], *lines]
    groups = find_groups(matched, patching, step, aspect, own, own)
    if step.zoom:
        few = replace(step, size=_N_BORROWED, window=step.window // 2)
        centres = [images[n_images:], *((step.zoom * x).astype(int) for x in lines)]
        borrowed = find_groups(matched, patching, few, aspect, own, centres)
        groups = np.hstack([groups, borrowed])
    return group_pass(noisy, guide, patching, groups, step.joint)[:, :n_images]


def find_groups(
    block: NDArray,
    patching: Patching,
    step: GroupPass,
    aspect: NDArray,
    lines: list[NDArray],
    centres: list[NDArray],
) -> NDArray:
    """Return the corners of each patch on ``lines``, and of its best matches.

    They are sought around its place on ``centres``, in a window of this ``aspect``.
    """
    powers = patching.means(np.square(block).sum(axis=0, keepdims=True), step.row_step)
    offsets = patching.offsets.reshape(-1, *patching.shape[-2:])[:, :: step.row_step]
    counts, references = patching.positions, patching.corners(lines)
    extents = [1, *box_within(step.window, counts[1:], aspect)]
    # The kernel compares whole runs of neighbouring patches along the last axis.
    extents[-1] = min(RUN_LENGTH * ceil(extents[-1] / RUN_LENGTH), counts[-1])
    origins = [
        np.clip(line - extent // 2, 0, count - extent)
        for line, extent, count in zip(centres, extents, counts, strict=True)
    ]
    runs = [*map(np.arange, extents[:-1]), np.arange(0, extents[-1], RUN_LENGTH)]
    outside = np.arange(len(runs[-1]) * RUN_LENGTH) >= extents[-1]
    padding = np.zeros(RUN_LENGTH, block.dtype)
    groups = match(
        np.concatenate([block, patching.area * powers, padding], axis=None),
        np.append(offsets, block.size),
        references,
        patching.corners(origins),
        patching.corners(runs),
        np.flatnonzero(np.tile(outside, prod(extents[:-1]))),
        min(step.size, prod(extents)),
    )
    # A reference may have been left out, but its pixels need an estimate.
    absent = (references != groups.T).all(axis=0)
    groups[absent, 0] = references[absent]
    return groups


def group_pass(
    noisy: NDArray, guide: NDArray, patching: Patching, groups: NDArray, joint: bool
) -> NDArray:
    """Wiener-filter each group with the covariance that it has in ``guide``."""
    if len(noisy) > 1 and not joint:
        result = np.empty_like(noisy)
        for c in (slice(index, index + 1) for index in range(len(noisy))):
            own = Patching(noisy[c], patching.shape[1:], patching.lags[c, c])
            result[c] = group_pass(noisy[c], guide[c], own, groups, joint)
        return result
    grain, covariance = min(patching.grain, _COARSEST_GRAIN), patching.noise_covariance
    sums, weights = np.zeros_like(noisy), np.zeros_like(noisy[0])
    add_filtered_groups(
        noisy.ravel(),
        guide.ravel(),
        patching.offsets.reshape(-1, patching.shape[-1]),
        groups,
        None if patching.is_white else np.linalg.inv(covariance).astype(noisy.dtype),
        _NOISE_VARIANCE * grain**_NOISE_POWER,
        _FLAT_VARIANCE * grain**_FLAT_POWER,
        patching.window,
        sums.ravel(),
        weights.ravel(),
    )
    return sums / np.maximum(patching.spread(weights), 1e-30)  # a copy has gaps
