"""The image denoiser's public function."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.callbacks import Step, text_progress
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.validation import Seed, check_choice, check_integer, spawn_generators

from ._blind import blind_noise, noise_with_sigma
from ._blocks import blend, block_spans, denoise_block
from ._clipping import clipping_limits, unbias
from ._images import as_dtype, as_float, check_image
from ._noise import Noise
from ._recipes import RECIPES

_SMALLEST_SAMPLE = 256


def denoise_image(
    image: ArrayLike,
    sigma: float | ArrayLike | None = None,
    *,
    noise_sample: ArrayLike | None = None,
    quality: str = "best",
    channel_axis: int | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: int = 0,
) -> NDArray:
    """Remove additive Gaussian noise, with models learned from the image itself.

    Each block of the image is filtered with a Gaussian scale mixture of its own
    patches, which then guides Wiener filters on groups of similar patches.

    Parameters
    ----------
    image : array-like of shape (height, width), or 3-D with `channel_axis`
        Integers or floats, in any units; nothing is rescaled by dtype. NaN, infinite
        and masked pixels come back unchanged, as do channels without noise.
    sigma : float or array-like of shape (n_channels,), default=None
        Standard deviation of the noise, in the image's own units. None takes it from
        `noise_sample`, or else estimates it. 0 leaves a channel as it is.
    noise_sample : array-like, default=None
        An image of the noise alone, in the same units, that shows its correlation
        between pixels and channels; 64 x 64 pixels or more serve well. It has the
        image's channels, or is 2-D and stands for each of them. With `sigma`, only
        its correlation is used. None estimates the correlation from the image.
    quality : {"best", "fast"}, default="best"
        "fast" makes two light passes in place of four.
    channel_axis : int, default=None
        The axis of the channels, if there is one.
    n_jobs : int, default=None
        Number of joblib workers for the blocks. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=0
        Seed for the patches that are drawn to learn from.
    verbose : int, default=0
        If positive, draw a progress bar.

    Returns
    -------
    ndarray
        The denoised image, with the shape, dtype and units of `image`. Integers are
        rounded, and clipped to their dtype's range.

    Warns
    -----
    UserWarning
        If the noise is estimated, and correlated noise cannot be told from texture.

    See Also
    --------
    skssm.patches.estimate_sigma : The estimate that is used without `sigma`.
    skssm.GSMPatchCovariance : The patch model, as an estimator.

    References
    ----------
    M. Lebrun, A. Buades and J.-M. Morel (2013). A nonlocal Bayesian image denoising
    algorithm. SIAM Journal on Imaging Sciences 6(3).

    Examples
    --------
    >>> import numpy as np
    >>> from skssm import denoise_image
    >>> from skssm.datasets import load_camera
    >>> clean = load_camera()[100:228, 200:328]
    >>> noisy = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
    >>> bool(np.std(denoise_image(noisy) - clean) < 9)
    True
    """
    pixels = check_image(image, channel_axis, "image")
    recipe = RECIPES[check_choice(quality, "quality", RECIPES)]
    check_integer(verbose, "verbose", 0)
    workers = Workers(n_jobs, prefer="processes")
    rows, columns = block_spans(*pixels.shape[:2])
    generators = spawn_generators(random_state, len(rows) * len(columns))
    check_memory(pixels.nbytes, "The denoised image", "Denoise it in parts.")
    if sigma is not None:
        sigma = _check_sigma(sigma, pixels.shape[2])
    if noise_sample is not None:
        noise = _sampled_noise(noise_sample, sigma, channel_axis, pixels.shape[2])
    else:
        noise = (
            blind_noise(pixels) if sigma is None else noise_with_sigma(pixels, sigma)
        )

    result = pixels.copy(order="K")
    if noise.sigma.any():
        tasks = (
            (pixels[span].copy(), noise, recipe, rng)
            for span, rng in zip(product(rows, columns), generators, strict=True)
        )
        with workers, text_progress("denoise_image", len(generators), verbose) as step:
            blocks = _counted(workers.map(denoise_block, tasks), step)
            _correct(result, noise.sigma, _stitched(blocks, rows, columns))
    return (
        result[..., 0] if channel_axis is None else np.moveaxis(result, 2, channel_axis)
    )


def _check_sigma(sigma: ArrayLike, n_channels: int) -> NDArray:
    values = np.asarray(sigma)
    if values.dtype.kind not in "iuf" or values.shape not in [(), (1,), (n_channels,)]:
        raise ValueError(
            f"sigma must be one number, or one for each of the {n_channels} "
            f"channel(s); got {sigma!r}."
        )
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError(f"sigma must be finite and not negative; got {sigma!r}.")
    return np.broadcast_to(values.astype(np.float64), n_channels)


def _sampled_noise(
    sample: ArrayLike, sigma: NDArray | None, channel_axis: int | None, n_channels: int
) -> Noise:
    axis = None if np.ndim(sample) == 2 else channel_axis
    pixels = check_image(sample, axis, "noise_sample")
    if pixels.shape[2] not in (1, n_channels):
        raise ValueError(
            f"noise_sample has {pixels.shape[2]} channels, and the image {n_channels}."
        )
    values = as_float(pixels[:512, :512])  # more would add no useful precision
    if values[..., 0].size < _SMALLEST_SAMPLE or np.isnan(values).any():
        raise ValueError(
            f"noise_sample needs at least {_SMALLEST_SAMPLE} pixels, without NaN or "
            "infinity: give a larger image of noise alone."
        )
    if not np.ptp(values, axis=(0, 1)).any():
        raise ValueError(
            "noise_sample is constant. For an image without noise, use sigma=0."
        )
    noise = Noise.from_sample(values)
    if pixels.shape[2] < n_channels:
        noise = Noise(
            noise.sigma * np.eye(n_channels),
            noise.autocorrelation.repeat(n_channels, 0),
        )
    return noise if sigma is None else noise.with_sigma(sigma)


def _counted(blocks: Iterator[NDArray], step: Step) -> Iterator[NDArray]:
    for block in blocks:
        step()
        yield block


def _stitched(
    blocks: Iterator[NDArray], rows: list[slice], columns: list[slice]
) -> Iterator[tuple[slice, NDArray]]:
    """Blend blocks in reading order into finished strips of the image."""
    strips = (
        np.hstack([part for _, part in blend(islice(blocks, len(columns)), columns, 1)])
        for _ in rows
    )
    return blend(strips, rows, 0)


def _correct(
    result: NDArray, sigma: NDArray, strips: Iterator[tuple[slice, NDArray]]
) -> None:
    """Add the corrections to the known pixels of the noisy channels, in place."""
    stride = 1 + max(result.shape[:2]) // 1024
    limits = clipping_limits(
        as_float(result[::stride, ::stride]).reshape(-1, len(sigma))
    )
    for span, corrections in strips:
        for channel in np.flatnonzero(sigma):
            target = result[span, :, channel]
            values = as_float(target) + corrections[..., channel]
            known = ~np.isnan(values)
            values = unbias(values[known], *limits[:, channel], sigma[channel])
            target[known] = as_dtype(values, result.dtype)
