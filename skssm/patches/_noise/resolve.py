"""The noise of an image, from what the user states and what the image shows."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm.patches._noise.estimate import (
    blind_noise,
    noise_with_sample,
    noise_with_sigma,
)
from skssm.patches._noise.record import Noise, by_channel
from skssm.patches._noise.sample import sampled_noise


def resolve_noise(
    images: NDArray,
    sigma: ArrayLike | None,
    noise: str | Noise,
    noise_sample: ArrayLike | None,
    channel_axis: int | None,
) -> Noise:
    """Return the noise of ``images`` (n_images, *spatial, channels)."""
    if isinstance(noise, Noise):
        return noise
    pixels = images.reshape(-1, *images.shape[-2:])
    level = None
    if sigma is not None:
        stated = Noise("gaussian", sigma)
        level = by_channel(stated.sigma, "sigma", images.shape[1:], channel_axis)
        if level.ndim > 1 or images.ndim > 4:
            return stated
    if noise_sample is not None:
        sampled = sampled_noise(noise_sample, channel_axis, pixels.shape[2])
        found = noise_with_sample(pixels, sampled, level)
    else:
        found = (
            blind_noise(pixels) if level is None else noise_with_sigma(pixels, level)
        )
    if images.ndim > 4 or not np.any(found.sigma):
        return Noise("gaussian", found.sigma)
    lags = found.autocorrelation
    return Noise(
        "gaussian",
        found.sigma,
        mixing=found.mixing / np.where(found.sigma > 0, found.sigma, 1),
        autocorrelation=lags,
    )
