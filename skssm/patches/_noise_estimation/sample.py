"""Reading an image's noise from a sample of the noise alone."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import signal

from skssm.patches._input.images import as_float, check_image
from skssm.patches._noise.clipping import clipping_limits, kept_variance
from skssm.patches._noise.covariance import REACH, Covariance, source_mixing

_MIN_PIXELS = 256
# More would add no useful precision.
_MAX_PIXELS = 512**2
# In units of the 99th percentile of the deviations; 6.4 sigmas for Gaussian noise.
_HOT = 2.5


def sampled_noise(
    sample: ArrayLike, channel_axis: int | None, shape: tuple[int, ...]
) -> Covariance:
    """Measure a ``sample`` for an image of ``shape``, (*spatial, channels).

    It has the image's spatial axes, and one channel or all of them.
    """
    n_axes, n_channels = len(shape) - 1, shape[-1]
    axis = None if np.ndim(sample) == n_axes else channel_axis
    pixels = check_image(sample, axis, "noise_sample")
    if pixels.ndim != len(shape) or pixels.shape[-1] not in (1, n_channels):
        raise ValueError(
            f"noise_sample has {pixels.ndim - 1} spatial axes and {pixels.shape[-1]} "
            f"channel(s), and the image {n_axes} and {n_channels}."
        )
    while pixels[..., 0].size > 2 * _MAX_PIXELS:
        pixels = np.array_split(pixels, 2, int(np.argmax(pixels.shape[:-1])))[0]
    values = as_float(pixels)
    if values[..., 0].size < _MIN_PIXELS or np.isnan(values).any():
        raise ValueError(
            f"noise_sample needs at least {_MIN_PIXELS} pixels, without NaN or "
            "infinity: give a larger image of noise alone."
        )
    if not np.ptp(values, axis=tuple(range(n_axes))).any():
        raise ValueError(
            "noise_sample is constant. For an image without noise, use sigma=0."
        )
    return _measured(np.stack(list(map(_mended, np.moveaxis(values, -1, 0))), axis=-1))


def _mended(channel: NDArray) -> NDArray:
    """Undo the flaws of a dark frame: drop hot pixels, and make up for clipping."""
    channel = channel - np.median(channel)
    bound = np.quantile(np.abs(channel), 0.99)
    if bound == 0:
        return channel
    channel[np.abs(channel) > _HOT * bound] = 0
    clipped = np.isin(channel, clipping_limits(channel, sigma=bound / 2.6))
    return channel / np.sqrt(kept_variance(clipped.mean()))


def _measured(sample: NDArray) -> Covariance:
    """Measure a finite image of noise alone, (*spatial, channels)."""
    shape, pixels = sample.shape[:-1], sample.reshape(-1, sample.shape[-1])
    peaks = np.abs(pixels).max(axis=0)
    pixels = pixels[:, peaks > 0] / peaks[peaks > 0]
    pixels -= pixels.mean(axis=0)
    mixing = source_mixing(pixels.T @ pixels / len(pixels), len(pixels))
    sources = (pixels @ np.linalg.pinv(mixing)).T.reshape(-1, *shape)
    lags = np.array(list(map(_autocorrelation, sources)))
    return Covariance(mixing @ np.diag(peaks)[peaks > 0], lags)


def _autocorrelation(source: NDArray) -> NDArray:
    """Return the estimate that divides every lag by n, which is semidefinite."""
    sums = signal.correlate(np.pad(source, REACH[source.ndim]), source, "valid", "fft")
    return sums / sums.max()
