"""A second look at a halved block, where patches are too small.

The colour noise of a camera comes in blotches, and a patch that lies within one takes
it for the picture. A smooth picture under strong noise hardly changes within a patch.
In both cases a patch of the halved block sees more.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._denoiser.mixture_pass import Learned
from skssm.patches._denoiser.recipes import Recipe, run_recipe

# Noise whose autocorrelation sums to more than this is wider than a patch can see.
_WIDE_AREA = 10.0
# Halving loses detail if the mean squared curvature exceeds this many noise variances.
_SMOOTH = 0.02
# An axis shorter than this has too few patches left when it is halved.
_MIN_SIDE = 48
# Width in pixels of the blur on the coarse correction: finer detail is better at full
# size.
_BLUR = 1.3


def run_at_all_scales(
    noisy: NDArray, lags: NDArray, recipe: Recipe, learned: Learned
) -> NDArray:
    """Do as `run_recipe`, with low frequencies from a halved block where that helps."""
    fine = run_recipe(noisy, lags, recipe, learned)
    axes = [axis for axis in range(2, noisy.ndim) if noisy.shape[axis] >= _MIN_SIDE]
    if "halve" not in learned:
        learned["halve"] = len(axes) > 1 and _is_coarse(fine, lags, axes)
    if not learned["halve"]:
        return fine
    lags = _halved_lags(lags, axes)
    sigma = np.sqrt(np.diag(lags[:, :, *[lags.shape[-1] // 2] * (lags.ndim - 2)]))
    sigma = sigma.reshape(-1, *[1] * (noisy.ndim - 1))
    small = (_halved(noisy, axes) / sigma).astype(noisy.dtype)
    lags = lags / sigma / sigma.swapaxes(0, 1)
    coarse = run_at_all_scales(small, lags, recipe, learned.setdefault("coarse", {}))
    change = sigma * coarse - _halved(fine, axes)
    for axis in axes:
        change = change.take(np.arange(noisy.shape[axis]) // 2, axis)
    return fine + ndimage.gaussian_filter(change, _BLUR, axes=axes)


def _is_coarse(estimate: NDArray, lags: NDArray, axes: list[int]) -> bool:
    """Say whether the noise is wide or the picture smooth."""
    areas = np.einsum("cc...->c...", lags).reshape(len(lags), -1).sum(axis=1)
    curvatures = [np.mean(np.diff(estimate[0], 2, axis - 1) ** 2) for axis in axes]
    return bool(areas.max() > _WIDE_AREA or np.mean(curvatures) < _SMOOTH)


def _halved(block: NDArray, axes: list[int]) -> NDArray:
    """Average pairs of pixels along ``axes``."""
    for axis in axes:
        starts = np.arange(0, block.shape[axis], 2)
        block = block.take(starts, axis) + block.take(starts + 1, axis, mode="clip")
    return block / 2 ** len(axes)


def _halved_lags(lags: NDArray, axes: list[int]) -> NDArray:
    """Return the autocovariance of the halved noise, at as many lags."""
    steps = np.arange(lags.shape[-1]) - lags.shape[-1] // 2
    weights = np.maximum(2 - np.abs(2 * steps[:, None] - steps), 0) / 4
    for axis in axes:
        lags = np.moveaxis(np.tensordot(weights, lags, (1, axis)), 0, axis)
    return lags
