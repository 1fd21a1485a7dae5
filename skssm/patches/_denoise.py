"""The image denoiser's public function."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from skssm._utils.validation import Seed
from skssm.patches._denoiser.denoise import denoise
from skssm.patches._input.images import check_image
from skssm.patches._noise.record import Noise, noise_model
from skssm.patches._noise.resolve import resolve_noise


def denoise_image(
    image: ArrayLike,
    sigma: float | ArrayLike | None = None,
    *,
    noise: str | Noise = "auto",
    noise_sample: ArrayLike | None = None,
    quality: str = "best",
    channel_axis: int | None = None,
    dtype: DTypeLike | None = None,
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
    images = pixels[None]
    found = resolve_noise(images, sigma, noise, noise_sample, channel_axis)
    result = denoise(
        pixels,
        noise_model(found, images, channel_axis),
        quality=quality,
        dtype=dtype,
        n_jobs=n_jobs,
        random_state=random_state,
        verbose=verbose,
    )
    if channel_axis is None:
        return result[..., 0]
    return np.moveaxis(result, -1, channel_axis)
