"""Reading an image's noise from a sample of the noise alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm.patches._input.images import as_float, check_image
from skssm.patches._noise.clipping import clipping_limits, kept_variance
from skssm.patches._noise.model import Noise

_FEWEST_PIXELS = 256
# More would add no useful precision.
_MOST_PIXELS = 512**2
# In units of the 99th percentile of the deviations; 6.4 sigmas for Gaussian noise.
_HOT = 2.5


def sampled_noise(
    sample: ArrayLike, channel_axis: int | None, n_channels: int
) -> Noise:
    """Measure ``sample``, which has one channel or all the image's ``n_channels``."""
    axis = None if np.ndim(sample) == 2 else channel_axis
    pixels = check_image(sample, axis, "noise_sample")
    if pixels.shape[2] not in (1, n_channels):
        raise ValueError(
            f"noise_sample has {pixels.shape[2]} channels, and the image {n_channels}."
        )
    side = _MOST_PIXELS // min(*pixels.shape[:2], 512)
    values = as_float(pixels[:side, :side])
    if values[..., 0].size < _FEWEST_PIXELS or np.isnan(values).any():
        raise ValueError(
            f"noise_sample needs at least {_FEWEST_PIXELS} pixels, without NaN or "
            "infinity: give a larger image of noise alone."
        )
    if not np.ptp(values, axis=(0, 1)).any():
        raise ValueError(
            "noise_sample is constant. For an image without noise, use sigma=0."
        )
    return Noise.from_sample(np.dstack(list(map(_mended, np.moveaxis(values, 2, 0)))))


def _mended(channel: NDArray) -> NDArray:
    """Undo the flaws of a dark frame: drop hot pixels, and make up for clipping."""
    channel = channel - np.median(channel)
    bound = np.quantile(np.abs(channel), 0.99)
    if bound == 0:
        return channel
    channel[np.abs(channel) > _HOT * bound] = 0
    clipped = np.isin(channel, clipping_limits(channel, sigma=bound / 2.6))
    return channel / np.sqrt(kept_variance(clipped.mean()))
