"""The noise of an image, from what the user states and what the image shows."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.buffers import reusing_buffers
from skssm._utils.validation import check_choice
from skssm._utils.warn import warn
from skssm.patches._input.images import check_image, overview
from skssm.patches._noise.record import (
    KINDS,
    Noise,
    as_given,
    by_channel,
    described,
    listed,
    typical_sigma,
)
from skssm.patches._noise_estimation.estimate import estimate
from skssm.patches._noise_estimation.sample import sampled_noise

# Range of estimate / sigma in which an estimate's correlations describe that noise.
_AGREEMENT = (0.7, 1.2)
# White noise cannot pass for noise whose neighbours correlate more than this, so its
# level need agree only roughly.
_COARSE, _ROUGH_AGREEMENT = 0.45, (0.4, 2.5)
# A channel this much quieter than its sigma, relative to the others, has no noise.
_SILENT = 0.1
# A stated level beyond these multiples of the measured one is a mistake. Within them
# it may be a choice, or the picture's own grain may have been measured.
_FAR_OFF = (1 / 4, 3.0)
# An estimate may well be off by this many times its expected error.
_LEEWAY = 3
# An estimate whose expected error in log sigma is larger gets a warning.
_AMBIGUOUS = 0.5
# Fewer pixels cannot contradict a stated level.
_MIN_PIXELS = 256


def estimate_noise(
    image: ArrayLike, *, kind: str = "auto", channel_axis: int | None = None
) -> Noise:
    """Find what kind of noise an image or a volume has, and how much.

    Small networks, trained on simulations, read the spectra of small blocks of pixels.
    Clipping, missing pixels, hot pixels and padding are allowed for. An image's own
    grain counts as noise. Where noise cannot be told from texture, the estimate errs
    on the low side.

    Parameters
    ----------
    image : array-like with 2 or 3 spatial axes, and one more with `channel_axis`
        The noisy image, in any units.
    kind : {"auto", "gaussian", "poisson", "rician"}, default="auto"
        The kind of noise, if you know it. "gaussian" includes a level that varies
        across the image. Every kind may be correlated between pixels and channels.
    channel_axis : int, default=None
        The axis of the channels, if there is one.

    Returns
    -------
    Noise
        In the image's own units, with one value for each channel if there is a
        `channel_axis`. A channel without noise has zeros.

    Warns
    -----
    UserWarning
        If the noise cannot be told from texture.

    See Also
    --------
    skssm.denoise_image : Makes this estimate unless it is given the noise.

    Notes
    -----
    The variance of photon noise is a line, which fixes the gain but only one of
    `offset` and `sigma`. The other is reported as 0, which denoises equally well.

    Examples
    --------
    >>> import numpy as np
    >>> from skssm.datasets import load_camera
    >>> from skssm.patches import estimate_noise
    >>> counts = np.random.default_rng(0).poisson(load_camera() / 10)
    >>> noise = estimate_noise(100 + 4 * counts)
    >>> noise.kind, round(noise.gain), round(noise.offset)
    ('poisson', 4, 100)
    """
    images = check_image(image, channel_axis, "image")[None]
    kind = check_choice(kind, "kind", ("auto", *KINDS))
    return resolve_noise(images, None, kind, None, channel_axis)


def estimate_sigma(
    image: ArrayLike, *, channel_axis: int | None = None
) -> float | NDArray:
    """Estimate the standard deviation of an image's noise.

    This sums up `estimate_noise` in one number. Where the level varies, with
    brightness or with place, it is the root mean square over the image.

    Parameters
    ----------
    image : array-like with 2 or 3 spatial axes, and one more with `channel_axis`
        The noisy image, in any units.
    channel_axis : int, default=None
        The axis of the channels, if there is one.

    Returns
    -------
    float, or ndarray of shape (n_channels,) with `channel_axis`
        Sigma in the image's own units; 0 for a channel without noise.

    Warns
    -----
    UserWarning
        If the noise cannot be told from texture.

    See Also
    --------
    estimate_noise : The whole description of the noise.

    Examples
    --------
    >>> import numpy as np
    >>> from skssm.datasets import load_camera
    >>> from skssm.patches import estimate_sigma
    >>> noisy = load_camera() + np.random.default_rng(0).normal(0, 20, (512, 512))
    >>> round(estimate_sigma(noisy))
    20
    """
    images = check_image(image, channel_axis, "image")[None]
    noise = resolve_noise(images, None, "auto", None, channel_axis)
    sigma = typical_sigma(noise, images, channel_axis)
    return float(sigma[0]) if channel_axis is None else sigma


@reusing_buffers()
def resolve_noise(
    images: NDArray,
    sigma: ArrayLike | None,
    noise: str | Noise,
    noise_sample: ArrayLike | None,
    channel_axis: int | None,
    blurred: bool = False,
) -> Noise:
    """Return the noise of ``images``, (n_images, *spatial, channels).

    The other arguments are those of `skssm.denoise_image`. What they leave open is
    estimated, and a stated sigma is checked against the images. In ``blurred`` images
    a doubtful Gaussian level is raised by its expected error.
    """
    if not isinstance(noise, Noise):
        check_choice(noise, "noise", ("auto", *KINDS))
    correlation = {}
    if noise_sample is not None:
        sampled = sampled_noise(noise_sample, channel_axis, images.shape[1:])
        correlation = described(sampled)
        if sigma is None and noise in ("auto", "gaussian"):
            sigma = sampled.sigma.squeeze()
    if isinstance(noise, Noise):
        overrides = correlation if sigma is None else {"sigma": sigma, **correlation}
        return replace(noise, **overrides)
    kind = noise if sigma is None or noise == "poisson" else "constant"
    found, error = estimate(images, kind, channel_axis)
    if kind != "constant" and error > _AMBIGUOUS and not correlation:
        warn(
            "The noise of this image cannot be told from texture, so the estimate "
            f"{found} may be far off. Give denoise_image a noise sample "
            "(noise_sample=), or sigma= if the noise is white."
        )
    if sigma is None and blurred and found.kind == "gaussian":
        # The estimate errs low to spare fine texture, which a blur has not left.
        found = replace(found, sigma=found.sigma * np.exp(min(error, _AMBIGUOUS)))
    if sigma is None:
        return replace(found, **correlation)
    if noise == "poisson":
        stated = _with_read_noise(found, sigma, images.shape[1:], channel_axis)
    else:
        stated = Noise("gaussian" if noise == "auto" else noise, sigma)
    return replace(_checked(stated, found, error, images, channel_axis), **correlation)


def _with_read_noise(
    found: Noise, sigma: ArrayLike, shape: tuple[int, ...], channel_axis: int | None
) -> Noise:
    """State the read noise, and move the offset so that the variances stay as found."""
    stated = replace(found, sigma=sigma)
    old, gain, offset = by_channel(found, shape, channel_axis)
    new = by_channel(stated, shape, channel_axis)[0]
    offset = offset + (new - old) * ((new + old) / np.where(gain > 0, gain, np.inf))
    return replace(stated, offset=as_given(offset, channel_axis))


def _checked(
    stated: Noise, found: Noise, error: float, images: NDArray, channel_axis: int | None
) -> Noise:
    """Check a stated level, and add the silent channels and correlations ``found``.

    The correlations are believed only if they account for that level.
    """
    level, measured = (typical_sigma(n, images, channel_axis) for n in (stated, found))
    ratios = measured / np.where(level > 0, level, np.inf)
    leeway = np.exp(_LEEWAY * error)
    silent = ratios < _SILENT * min(ratios.max(), 1) / leeway
    if _is_far_off(level, measured, leeway, images):
        # One level may have been that of a dark background, so look again in full.
        full = estimate(images, "auto", channel_axis)[0]
        measured = typical_sigma(full, images, channel_axis)
        if _is_far_off(level, measured, leeway, images):
            warn(
                f"The stated noise, sigma = {listed(level)}, is far from the "
                f"{listed(measured)} that the image shows. Is it a variance, or in "
                "other units? sigma is a standard deviation in the image's own units, "
                "and nothing is rescaled by dtype. If the noise is correlated, give a "
                "noise sample (noise_sample=)."
            )
    if silent.any():
        sigma = by_channel(stated, images.shape[1:], channel_axis)[0] * ~silent
        stated = replace(stated, sigma=as_given(sigma, channel_axis))
    coarse = found.neighbour_correlation > _COARSE
    low, high = _ROUGH_AGREEMENT if coarse else _AGREEMENT
    if not np.all(((ratios > low) & (ratios < high))[~silent & (level > 0)]):
        return stated
    return replace(stated, mixing=found.mixing, autocorrelation=found.autocorrelation)


def _is_far_off(
    level: NDArray, measured: NDArray, leeway: float, images: NDArray
) -> bool:
    """Say whether the stated ``level`` is wrong in every channel that has noise."""
    if not level.any() or images[..., 0].size < _MIN_PIXELS:
        return False
    if (both := (level > 0) & (measured > 0)).any():
        ratios, (low, high) = level[both] / measured[both], _FAR_OFF
        return bool(np.all(ratios < low / leeway) or np.all(ratios > high * leeway))
    # Noise this strong would have spread a clean image much wider.
    samples = {c: overview(images[..., c]) for c in np.flatnonzero(level)}
    return all(
        values.size > 0 and values.min() < values.max() < values.min() + level[c] / 2
        for c, values in samples.items()
    )
