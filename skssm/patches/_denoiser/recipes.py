"""The order and the sizes of the denoiser's passes, for each quality."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from skssm.patches._denoiser.group_pass import GroupPass, filter_groups
from skssm.patches._denoiser.mixture_pass import Learned, MixturePass, mixture_pass
from skssm.patches._denoiser.patching import Patching, patch_shape
from skssm.patches._noise.covariance import Covariance

# Variance of a block, noise included, under which its structure is faint: it then
# takes larger patches to make it out.
_FAINT = 2.5
# Mean squared step of the signal that an error in the noise's level could fake.
_MIN_JUMP = 0.3
# A patch's side falls as this power of the mean squared step along its axis. With a
# lower one, unrelated slices share patches and fare worse than they would alone.
_ASPECT_POWER = 0.85


@dataclass(frozen=True)
class Recipe:
    """A mixture pass, and further passes that are each guided by the one before."""

    passes: tuple[MixturePass | GroupPass, ...]
    shared: bool  # whether many images share the mixtures
    rng: np.random.Generator  # draws the patches that they learn from


_IMAGES = {
    "best": (
        MixturePass((9, 7, 6), 14, (4096, 12288), stride=2),
        GroupPass(8, 16, stride=6, window=24),
        MixturePass((7, 6, 5), 40, (4096, 8192), stride=1, share=0.14),
        GroupPass(10, 28, stride=7, window=64, share=0.23),
        GroupPass(7, 28, stride=6, window=56, share=0.25),
        GroupPass(5, 24, stride=4, window=40, share=0.24, joint=True),
        GroupPass(4, 20, stride=4, window=32, share=0.14, joint=True),
    ),
    "fast": (
        MixturePass((8, 6, 6), 10, (4096, 8192), stride=3),
        GroupPass(8, 16, stride=7, window=16, share=0.4),
        GroupPass(6, 16, stride=6, window=16, share=0.6),
    ),
}
# White noise needs less learning and matching. The pilot's negative share takes out
# the errors that the later passes inherit from it.
_large = partial(GroupPass, noisy_share=0.15, row_step=2, overshoot=0.3)
_WHITE_NOISE = {
    "best": (
        MixturePass((9, 7, 6), 12, (4096, 8192), stride=3, share=-0.05, reach=5),
        GroupPass(8, 16, stride=7, window=24, noisy_share=0.4, row_step=2),
        MixturePass((6, 6, 5), 40, (8192,), stride=1, share=0.19),
        _large(10, 28, stride=8, window=64, share=0.23),
        _large(7, 28, stride=7, window=56, share=0.25),
        GroupPass(5, 24, stride=5, window=40, share=0.24, joint=True, overshoot=0.3),
        GroupPass(4, 20, stride=4, window=32, share=0.14, joint=True, overshoot=0.3),
    ),
    "fast": (
        MixturePass((7, 6, 6), 6, (1536, 4096), stride=3, share=-0.1, reach=5),
        GroupPass(8, 16, stride=8, window=24, share=0.45, noisy_share=0.3, row_step=2),
        GroupPass(6, 16, stride=6, window=16, share=0.65, overshoot=0.4),
    ),
}
# Correlated noise in several channels makes every pass several times as costly, and a
# second mixture gains little on it.
_PHOTOGRAPHS = _IMAGES | {
    "best": (
        MixturePass((9, 7, 5), 14, (4096, 8192), stride=2),
        GroupPass(5, 20, stride=5, window=24, share=0.1, joint=True),
        GroupPass(12, 24, stride=10, window=40, share=0.25),
        GroupPass(7, 24, stride=7, window=32, share=0.25),
        GroupPass(4, 32, stride=4, window=32, share=0.4, joint=True),
    ),
}
# A small image has few matches for a patch, so mixtures of the whole stack do more.
_SMALL_IMAGES = {
    "best": (
        MixturePass((8, 6, 6), 24, (8192, 8192, 32768), stride=2),
        GroupPass(7, 20, stride=4, window=40),
        MixturePass((7, 6, 5), 64, (16384, 16384), stride=1, share=0.55),
        GroupPass(5, 20, stride=3, window=40, share=0.45, joint=True),
    ),
    "fast": (
        MixturePass((8, 6, 6), 16, (4096, 4096, 16384), stride=3),
        MixturePass((7, 6, 5), 32, (8192,), stride=2, share=0.5),
        GroupPass(6, 16, stride=5, window=16, share=0.5),
    ),
}
_VOLUMES = {
    "best": (
        MixturePass((4, 4, 3), 12, (4096, 4096, 16384), stride=2),
        GroupPass(4, 24, stride=4, window=8),
        MixturePass((4, 3, 3), 32, (8192, 8192), stride=2),
        GroupPass(4, 32, stride=3, window=13, share=0.5),
        GroupPass(3, 24, stride=3, window=8, share=0.5, joint=True),
    ),
    "fast": (
        MixturePass((4, 3, 3), 8, (4096, 8192), stride=3),
        GroupPass(4, 24, stride=4, window=8, share=1),
    ),
}
QUALITIES = tuple(_IMAGES)


def choose_recipe(
    quality: str,
    noise: Covariance,
    seed: int | np.random.Generator,
    shared: bool = False,
    lighter: bool = False,
) -> Recipe:
    """Return the recipe for this noise; only white noise has ``lighter`` ones."""
    lags = noise.autocorrelation
    if lags.ndim - 1 > 2:
        table = _VOLUMES
    elif shared:
        table = _SMALL_IMAGES
    elif np.count_nonzero(lags) > len(lags):
        table = _PHOTOGRAPHS if len(lags) > 1 else _IMAGES
    else:
        table = _WHITE_NOISE if lighter else _IMAGES
    return Recipe(table[quality], shared, np.random.default_rng(seed))


def run_recipe(
    noisy: NDArray, lags: NDArray, recipe: Recipe, learned: Learned
) -> NDArray:
    """Denoise a block (channels, images, *spatial) of up to three channels.

    ``lags`` is its noise's autocovariance, (channels, channels, *lag).
    """
    is_flat = noisy.ndim == 4
    if "aspect" not in learned:
        learned["aspect"] = np.ones(2) if is_flat else _aspect(noisy[0], lags[0, 0])
        learned["extra"] = 2 if is_flat and noisy[0].var() < _FAINT else 0
    aspect, extra = learned["aspect"], learned["extra"]
    before, guide, result = noisy, noisy, np.zeros_like(noisy)
    for step in recipe.passes:
        if isinstance(step, GroupPass):
            side, stride = step.side + extra, step.stride + extra // 2
            step = replace(step, side=side, stride=stride)
            ahead = guide + step.overshoot * (guide - before)
            before, guide = guide, filter_groups(noisy, ahead, lags, step, aspect)
        else:
            side = step.sides[len(noisy) - 1] + (extra if len(noisy) == 1 else 0)
            shape = patch_shape(noisy, side, aspect, recipe.shared)
            settings = Patching(noisy, shape, lags), step, learned, recipe.rng
            before = guide
            guide = mixture_pass(noisy, None if guide is noisy else guide, *settings)
            guide = np.where(np.abs(guide - noisy) > step.reach, noisy, guide)
        if step.share:
            result += step.share * guide
    return result


def _aspect(noisy: NDArray, lags: NDArray) -> NDArray:
    """Return a patch's proportions: it is short along axes where the signal jumps.

    Slices may lie far apart, and frames may show different things.
    """
    middle, jumps = np.array(lags.shape) // 2, []
    for axis, unit in enumerate(np.eye(lags.ndim, dtype=int), start=1):
        steps = np.diff(noisy, axis=axis)
        power = np.square(steps).sum(dtype=np.float64) / max(steps.size, 1)
        jumps.append(power - 2 * (lags[*middle] - lags[*(middle + unit)]))
    return (np.maximum(jumps, 0) + _MIN_JUMP) ** -_ASPECT_POWER
