"""A block of pixels, as channels whose noise is Gaussian with unit variance."""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import principal_axes
from skssm.patches._denoiser.coarse import run_at_all_scales
from skssm.patches._denoiser.interpolation import fill_from_neighbours
from skssm.patches._denoiser.mixture_pass import Learned
from skssm.patches._denoiser.recipes import Recipe
from skssm.patches._model.mixture import resolves_noise_in_float32
from skssm.patches._noise.covariance import Covariance
from skssm.patches._noise.model import NoiseModel

_CHANNELS_AT_ONCE = 3
# Pixels this many sigmas from the median are left alone: beside them, float64
# covariances cannot resolve the noise.
_MAX_CONTRAST = 1e6
# Gaussian noise all but never exceeds this many sigmas, so no correction may.
_MAX_CORRECTION = 6.0
# Pixels are rounded to this share of sigma. A change of units alters their last bits,
# which could otherwise tip a drawn label or a match.
_RESOLUTION = 2.0**-8


def denoise_values(
    values: NDArray, noise: NoiseModel, recipe: Recipe, learned: Learned
) -> NDArray:
    """Denoise the same block of several images, (images, *spatial, channels).

    Pixels that hold no noise, or are NaN, come back as they are.
    """
    stable = np.stack([noise.stabilize(image) for image in values])
    changeable = np.stack([noise.is_noisy(image) for image in values])
    centred = stable.copy()
    for image, noisy in zip(centred, changeable, strict=True):
        for c, sigma in enumerate(noise.covariance.sigma):
            _centre(image[..., c], noisy[..., c], sigma)
    stable += corrections(centred, noise.covariance, recipe, learned)
    estimates = np.stack(list(map(noise.invert, stable, values)))
    return np.where(changeable, estimates, values)


def corrections(
    centred: NDArray, covariance: Covariance, recipe: Recipe, learned: Learned
) -> NDArray:
    """Return minus the noise of finite blocks, (images, *spatial, channels)."""
    unmixing = covariance.unmixing
    if "rotation" not in learned:
        learned["rotation"] = detail_axes(centred, unmixing)
    rotation = learned["rotation"]
    block = np.tensordot(unmixing @ rotation.T, centred, (0, -1))
    n_parts = ceil(len(block) / _CHANNELS_AT_ONCE)
    for noisy, axes, own in zip(
        np.array_split(block, n_parts),
        np.array_split(rotation, n_parts),
        learned.setdefault("parts", [{} for _ in range(n_parts)]),
        strict=True,
    ):
        lags = np.tensordot(axes[:, None] * axes, covariance.autocorrelation, 1)
        # In float32, rounding depends on an image's place among those that share.
        single = not recipe.shared and resolves_noise_in_float32(noisy)
        dtype = np.float32 if single else np.float64
        rounded = np.rint(noisy / _RESOLUTION).astype(dtype) * _RESOLUTION
        noisy[:] = run_at_all_scales(rounded, lags, recipe, own) - rounded
    np.clip(block, -_MAX_CORRECTION, _MAX_CORRECTION, out=block)
    return np.tensordot(block, rotation @ covariance.mixing, (0, 0))


def _centre(channel: NDArray, noisy: NDArray, sigma: float) -> None:
    """Centre ``channel``, drop its extremes from ``noisy`` and fill gaps, in place."""
    values = channel[noisy]
    if values.size == 0:
        channel[:] = 0
        return
    sample = values[:: 1 + values.size // 1000]
    # The median of an even number is a mean of two pixels, and may be near neither.
    channel -= np.median(sample if sample.size % 2 else sample[1:])
    noisy &= np.abs(channel) <= _MAX_CONTRAST * sigma
    fill_from_neighbours(channel, noisy)


def detail_axes(centred: NDArray, unmixing: NDArray) -> NDArray:
    """Return rows that mix the sources so that most detail falls in the first."""
    if unmixing.shape[1] == 1:
        return np.eye(1)
    sources = centred @ unmixing
    scatter = np.zeros((unmixing.shape[1],) * 2)
    for axis in range(1, sources.ndim - 1):
        steps = np.diff(sources, axis=axis).reshape(-1, len(scatter))
        scatter += np.einsum("na,nb->ab", steps, steps)
    return principal_axes(scatter, len(scatter))[0].T
