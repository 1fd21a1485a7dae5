"""The public function that undoes a known blur."""

from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import fft

from skssm._utils.buffers import reusing_buffers
from skssm._utils.callbacks import text_progress
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers, one_blas_thread
from skssm._utils.validation import Seed, check_choice, check_integer, spawn_generators
from skssm.patches._denoiser.deconvolution import MIN_VARIANCE, N_ROUNDS, deconvolve
from skssm.patches._denoiser.impulses import find_impulses
from skssm.patches._denoiser.interpolation import interpolate_whole
from skssm.patches._denoiser.jpeg import compression_sigma
from skssm.patches._denoiser.recipes import QUALITIES
from skssm.patches._denoiser.rounding import check_dtype, default_dtype
from skssm.patches._input.images import (
    as_dtype,
    as_float,
    check_image,
    check_psf,
    check_representable,
)
from skssm.patches._noise.record import (
    Noise,
    as_given,
    by_channel,
    noise_model,
    typical_sigma,
)
from skssm.patches._noise_estimation.resolve import resolve_noise

# Least noise that is allowed for, as a share of a channel's standard deviation. No
# kernel is known more exactly.
_MIN_NOISE = 2e-3
# A blur with less than this share in its brightest pixel leaves no lone spike.
_MAX_PEAK = 0.1
# Integers are clipped only if sharpening takes them less far beyond their range.
_MAX_OVERSHOOT = 1.5
_BYTES_PER_PIXEL = 130


@reusing_buffers()
def deconvolve_image(
    image: ArrayLike,
    psf: ArrayLike,
    sigma: float | ArrayLike | None = None,
    *,
    noise: str | Noise = "auto",
    quality: str = "best",
    channel_axis: int | None = None,
    dtype: DTypeLike | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: int = 0,
) -> NDArray:
    """Undo a known blur, and remove the noise, of an image or a volume.

    The noise is estimated unless you state it, and sets the strength of the result:
    there is nothing to tune. The blur may bring in light from beyond the borders.

    Parameters
    ----------
    image : array-like with 2 or 3 spatial axes, and one more with `channel_axis`
        Integers or floats, in any units. NaN, infinite and masked pixels are left out
        of the fit, and come back unchanged.
    psf : array-like with one axis for each spatial axis
        The image of a point, which all channels share. It is divided by its sum. Its
        centre is at ``shape // 2``, as in :func:`scipy.ndimage.convolve`.
    sigma : float or array-like, default=None
        Standard deviation of the noise, as in :func:`denoise_image`.
    noise : {"auto", "gaussian", "poisson", "rician"} or Noise, default="auto"
        The kind of noise, or its whole description, as in :func:`denoise_image`.
    quality : {"best", "fast"}, default="best"
        "fast" makes fewer rounds.
    channel_axis : int, default=None
        The axis of the channels, if there is one.
    dtype : data-type, default=None
        That of the result. None keeps the image's, except that integer counts of few
        photons give float32, as do integers whose peaks come out far above their range.
    n_jobs : int, default=None
        Number of joblib workers. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=0
        Seed for the places of the patches.
    verbose : int, default=0
        If positive, draw a progress bar.

    Returns
    -------
    ndarray
        The sharp image, with the shape and units of `image`.

    See Also
    --------
    denoise_image : Remove the noise alone.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.ndimage import convolve
    >>> from skssm import deconvolve_image
    >>> from skssm.datasets import load_camera
    >>> sharp, psf = 1.0 * load_camera()[100:196, 200:296], np.ones((1, 9)) / 9
    >>> image = np.random.default_rng(0).normal(convolve(sharp, psf), 2)
    >>> bool(np.std(deconvolve_image(image, psf) - sharp) < np.std(image - sharp) / 2)
    True
    """
    pixels, dtype = check_image(image, channel_axis, "image"), check_dtype(dtype)
    images, shape = pixels[None], pixels.shape[:-1]
    psf, (rng,) = check_psf(psf, shape), spawn_generators(random_state, 1)
    n_rounds = N_ROUNDS[len(shape)][check_choice(quality, "quality", QUALITIES)]
    check_integer(verbose, "verbose", 0)
    size = _BYTES_PER_PIXEL * prod(np.add(shape, psf.shape)) * pixels.shape[-1]
    check_memory(size, "Deconvolving this image", "Pass it in overlapping parts.")
    found = resolve_noise(images, sigma, noise, None, channel_axis, blurred=True)
    check_representable(pixels, dtype or pixels.dtype)
    values = as_float(pixels)
    if sigma is None and isinstance(noise, str) and found.kind == "gaussian":
        blocky = np.array(list(map(compression_sigma, values.T)))
        seen = typical_sigma(found, images, channel_axis)
        if blocky.sum() > seen.sum():
            found = Noise("gaussian", as_given(np.maximum(blocky, seen), channel_axis))
    model, known = noise_model(found, images, channel_axis), ~np.isnan(values)
    if psf.max() < _MAX_PEAK:  # a hot pixel would ring far and wide
        values[find_impulses(values, model)] = np.nan
    filled = np.nan_to_num(interpolate_whole(values))
    typical = typical_sigma(found, images, channel_axis)
    centres, units = np.transpose(list(map(_centre_and_unit, filled.T, typical)))
    levels, gains, _ = by_channel(found, pixels.shape, channel_axis)
    variances = (levels / units) ** 2 + MIN_VARIANCE if levels.ndim > 1 else 1
    column = (-1, *[1] * len(shape))
    slopes = ((1 - MIN_VARIANCE) * gains / units).astype(np.float32).reshape(column)
    with (
        Workers(n_jobs) as workers,
        one_blas_thread(),
        fft.set_workers(workers.n_local),
        text_progress("deconvolve_image", n_rounds, verbose) as report,
    ):
        sharp = deconvolve(
            np.moveaxis((filled - centres) / units, -1, 0),
            np.moveaxis(~np.isnan(values) / variances, -1, 0),
            np.float32((model.limits - centres) / units).reshape(2, *column),
            slopes,
            noise_model(replace(found, sigma=1), images, channel_axis).covariance,
            psf,
            n_rounds,
            workers,
            rng,
            report,
        )
    sharp = centres + units * np.moveaxis(sharp, 0, -1)
    if found.kind == "rician":
        sharp = model.invert(model.stabilize(sharp), sharp)
    if dtype is None and pixels.dtype.kind != "f":
        overflows = sharp.max() > _MAX_OVERSHOOT * np.iinfo(pixels.dtype).max
        usual = default_dtype(images, found, channel_axis)
        dtype = np.dtype(np.float32) if overflows else usual
    result = pixels.copy("K") if dtype is None else as_dtype(pixels, dtype)
    result[known] = as_dtype(sharp[known], result.dtype)
    return as_given(result, channel_axis)


def _centre_and_unit(channel: NDArray, sigma: float) -> tuple[float, float]:
    """Return a channel's mean, and the level of noise to allow for in it."""
    low, width = channel.min(), np.ptp(channel)
    if width == 0:
        return low, sigma or 1.0
    shares = (channel - low) / width  # their squares cannot overflow
    if sigma == 0:  # it may have been rounded, and noise under half a step looks so too
        step = np.diff(np.unique(shares)).min()
        sigma = width * min(step, shares.std() / 10) / 2
    return low + width * shares.mean(), max(sigma, _MIN_NOISE * width * shares.std())
