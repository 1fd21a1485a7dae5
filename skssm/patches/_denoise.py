"""The image denoiser's public function."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.callbacks import text_progress
from skssm._utils.memory import check_memory
from skssm._utils.parallel import Workers
from skssm._utils.validation import Seed, check_choice, check_integer, spawn_generators
from skssm.patches._denoiser.blocks import block_spans, denoise_block, stitch
from skssm.patches._denoiser.recipes import RECIPES, Recipe
from skssm.patches._input.images import as_dtype, as_float, check_image, overview
from skssm.patches._noise.clipping import clipping_limits, unbias
from skssm.patches._noise.estimate import (
    blind_noise,
    noise_with_sample,
    noise_with_sigma,
)
from skssm.patches._noise.model import Noise
from skssm.patches._noise.sample import sampled_noise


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
        and masked pixels come back unchanged, as do constant areas and channels
        without noise.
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
        If correlated noise cannot be told from texture, so that `noise_sample` is
        needed, or if it or `sigma` seems to be in other units than the image.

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
    workers = Workers(n_jobs, prefer="threads")
    check_memory(pixels.nbytes, "The denoised image", "Denoise it in parts.")
    if sigma is not None:
        sigma = _check_sigma(sigma, pixels.shape[2])
    if noise_sample is not None:
        sampled = sampled_noise(noise_sample, channel_axis, pixels.shape[2])
        noise = noise_with_sample(pixels, sampled, sigma)
    elif sigma is not None:
        noise = noise_with_sigma(pixels, sigma)
    else:
        noise = blind_noise(pixels)
    with workers:
        result = _denoised(pixels, noise, recipe, workers, random_state, verbose)
    if channel_axis is None:
        return result[..., 0]
    return np.moveaxis(result, 2, channel_axis)


def _denoised(
    pixels: NDArray,
    noise: Noise,
    recipe: Recipe,
    workers: Workers,
    random_state: Seed,
    verbose: int,
) -> NDArray:
    result, sigma = pixels.copy(order="K"), noise.sigma
    limits = {
        c: clipping_limits(overview(pixels[..., c]), sigma[c])
        for c in np.flatnonzero(sigma)
    }
    if not limits:
        return result
    rows, columns = block_spans(*pixels.shape[:2])
    generators = spawn_generators(random_state, len(rows) * len(columns))
    tasks = (
        (pixels[span].copy(), noise, recipe, rng)
        for span, rng in zip(product(rows, columns), generators, strict=True)
    )
    with text_progress("denoise_image", len(generators), verbose) as step:
        blocks = workers.map(denoise_block, tasks)
        for span, corrections in stitch(blocks, rows, columns):
            for c, ends in limits.items():
                _correct(result[span][..., c], corrections[..., c], ends, sigma[c])
            step()
    return result


def _correct(
    pixels: NDArray, correction: NDArray, limits: tuple[float, float], sigma: float
) -> None:
    """Add ``correction`` to the known ``pixels`` of one channel, in place."""
    values = as_float(pixels)
    known = (values >= limits[0]) & (values <= limits[1])
    denoised = unbias(values[known] + correction[known], *limits, sigma)
    pixels[known] = as_dtype(denoised, pixels.dtype)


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
