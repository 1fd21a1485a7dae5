"""The order and the sizes of the denoiser's passes, for each quality."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skssm.patches._denoiser.group_pass import find_groups, group_pass
from skssm.patches._denoiser.mixture_pass import guided_pass, pilot_pass
from skssm.patches._denoiser.patching import Patching

# Takes a block of up to three channels, its noise's autocovariance and a generator.
Recipe = Callable[[NDArray, NDArray, np.random.Generator], NDArray]

# Variance of a block, noise included, under which its structure is faint.
_FAINT = 2.5


def best(noisy: NDArray, lags: NDArray, rng: np.random.Generator) -> NDArray:
    """Make two mixture passes, then filter groups of large and of small patches."""
    extra = _extra_side(noisy)
    pilot, guided, large, small = {
        1: (10 + extra, 8, 9 + extra, 5 + extra),
        2: (7, 6, 8 + extra, 5 + extra // 2),
        3: (6, 5, 8 + extra, 4 + extra // 2),
    }[len(noisy)]
    patching = Patching(noisy, pilot, lags, mean_free=True)
    guide = pilot_pass(noisy, patching, 16, [8192, 8192, 8192, 32768], 2, rng)
    patching = Patching(noisy, guided, lags, mean_free=True)
    guide = guided_pass(noisy, guide, patching, 32, [8192, 8192], rng)
    coarse = _by_channel(noisy, guide, lags, large, size=24, stride=4, radius=20)
    patching = Patching(noisy, small, lags, mean_free=False)
    groups = find_groups(noisy, coarse, patching, size=20, stride=3, radius=16)
    return 0.45 * coarse + 0.55 * group_pass(noisy, coarse, patching, groups)


def fast(noisy: NDArray, lags: NDArray, rng: np.random.Generator) -> NDArray:
    """Make one light mixture pass, then filter groups once."""
    extra = _extra_side(noisy)
    patching = Patching(noisy, {1: 9, 2: 6, 3: 5}[len(noisy)], lags, mean_free=True)
    guide = pilot_pass(noisy, patching, 10, [4096, 4096, 12288], 3, rng)
    stride = 5 + extra // 2
    return _by_channel(noisy, guide, lags, 7 + extra, size=18, stride=stride, radius=9)


RECIPES: dict[str, Recipe] = {"best": best, "fast": fast}


def _extra_side(noisy: NDArray) -> int:
    """Enlarge patches where it takes more pixels to make out a structure."""
    return 2 if noisy[0].var() < _FAINT else 0


def _by_channel(
    noisy: NDArray, guide: NDArray, lags: NDArray, side: int, **search: int
) -> NDArray:
    """Match on all channels at once, but give each channel its own covariance."""
    patching = Patching(noisy, side, lags, mean_free=False)
    groups = find_groups(noisy, guide, patching, **search)
    result = np.empty_like(noisy)
    for channel in (slice(c, c + 1) for c in range(len(noisy))):
        own = Patching(noisy[channel], side, lags[channel, channel], mean_free=False)
        result[channel] = group_pass(noisy[channel], guide[channel], own, groups)
    return result
