"""Giving missing pixels the texture of the image around them."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._denoiser.recipes import choose_recipe
from skssm.patches._denoiser.sources import corrections
from skssm.patches._noise.covariance import Covariance

# The noise levels of the rounds that refine a fill, in units of the image's roughness.
# Starting lower finds no texture, and ending lower only adds time.
_FIRST_LEVEL, _LAST_LEVEL = 4.0, 1.3
_N_ROUNDS = {"best": 8, "fast": 5}
# Share of the known pixels' misfit that is carried on. At 1 the rounds overshoot.
_MEMORY = 0.7
# Share of the smooth surface in a fill. It errs in other places than the patches do.
_SMOOTH_SHARE = 0.12
# Pixels that are mirrored at each border.
_BORDER = 3
# Values beyond these quantiles may be sentinels, and must not set the roughness.
_BULK = (0.001, 0.999)
_FARTHEST_FROM_BULK = 10.0
# Roughness, relative to that range, under which the smooth surface is already exact.
_MIN_ROUGHNESS = 1e-5


def refine(smooth: NDArray, holes: NDArray, quality: str, seed: int) -> NDArray:
    """Return a block (*spatial, channels) whose smoothly filled holes have texture.

    The block is denoised at falling levels, and each time the known pixels are put
    back together with what the denoiser took from them (plug-and-play ADMM).
    """
    spatial = tuple(range(smooth.ndim - 1))
    low, high = np.quantile(smooth, _BULK, axis=spatial, method="nearest")
    unit = np.where(high > low, high / 2 - low / 2, np.inf)
    with np.errstate(over="ignore"):
        start = np.nan_to_num(smooth / unit - low / unit - 1)
    np.clip(start, -_FARTHEST_FROM_BULK, _FARTHEST_FROM_BULK, out=start)
    # Mirrored, a hole at the border lies inside patches as any other does.
    sides = np.array(start.shape[:-1])
    borders = np.where(sides > _BORDER, _BORDER, 0)
    widths = [(border, border) for border in [*borders, 0]]
    inside = tuple(map(slice, borders, borders + sides))
    start, holes = (np.pad(part, widths, "symmetric") for part in (start, holes))
    roughness = np.array(list(map(_roughness, start.T, ~holes.T)))
    if not roughness.any():
        return smooth
    rng, estimate = np.random.default_rng(seed), start
    misfit, previous = np.zeros_like(start), start
    for level in np.geomspace(_FIRST_LEVEL, _LAST_LEVEL, _N_ROUNDS[quality]):
        covariance = Covariance.white(level * roughness, len(spatial))
        trial, recipe = estimate + misfit, choose_recipe("fast", covariance, rng)
        trial += corrections(trial[None], covariance, recipe, {})[0]
        previous, estimate = estimate, np.where(holes, trial, start)
        misfit = _MEMORY * (misfit + estimate - trial)
    change = (1 - _SMOOTH_SHARE) * ((previous + estimate) / 2 - start)[inside]
    result = smooth + change * np.where(high > low, unit, 0)
    return np.clip(result, smooth.min(axis=spatial), smooth.max(axis=spatial))


def _roughness(channel: NDArray, known: NDArray) -> float:
    """Return how far known pixels lie from their neighbours' mean; 0 if by rounding."""
    steps = ndimage.laplace(channel)[known] / (2 * channel.ndim)
    roughness = np.sqrt(np.square(steps).sum() / max(steps.size, 1))
    return float(roughness) if roughness > _MIN_ROUGHNESS else 0.0
