"""The image denoiser's public function."""

from numpy.typing import ArrayLike, DTypeLike, NDArray

from skssm._utils.buffers import reusing_buffers
from skssm._utils.validation import Seed
from skssm.patches._denoiser.denoise import Treatment, denoise_stack
from skssm.patches._denoiser.rounding import (
    check_dtype,
    default_dtype,
    warn_if_rounding_costs,
)
from skssm.patches._input.images import check_image
from skssm.patches._noise.record import Noise, as_given, noise_model
from skssm.patches._noise_estimation.resolve import resolve_noise


@reusing_buffers()
def denoise_image(
    image: ArrayLike,
    sigma: float | ArrayLike | None = None,
    *,
    noise: str | Noise = "auto",
    noise_sample: ArrayLike | None = None,
    quality: str = "best",
    channel_axis: int | None = None,
    fill: bool = False,
    remove_impulses: bool = False,
    dtype: DTypeLike | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: int = 0,
) -> NDArray:
    """Remove the noise of an image or a volume, with models learned from it alone.

    The noise is estimated unless you state it. Each block of the image is then
    filtered with a Gaussian scale mixture of its own patches, which guides Wiener
    filters on groups of similar patches.

    Parameters
    ----------
    image : array-like with 2 or 3 spatial axes, and one more with `channel_axis`
        Integers or floats, in any units; nothing is rescaled by dtype. Three spatial
        axes are a volume or a film. NaN, infinite and masked pixels come back
        unchanged, as do constant areas and channels without noise.
    sigma : float or array-like, default=None
        Standard deviation of the noise, in the image's own units: one number, one for
        each channel, or a map of the image's shape. 0 leaves pixels as they are. With
        ``noise="auto"`` it means Gaussian noise, and with "poisson" it is the read
        noise. It overrides the `sigma` of a `Noise`.
    noise : {"auto", "gaussian", "poisson", "rician"} or Noise, default="auto"
        The kind of noise, whose parameters are then estimated, or its whole
        description. "auto" chooses the kind too. "poisson" is photon noise, and
        "rician" that of magnitude images, whose bias is removed.
    noise_sample : array-like, default=None
        An image of the noise alone, in the same units, that shows its correlation
        between pixels and channels; 64 x 64 pixels or more serve well. It has the
        image's spatial axes, and its channels or none. With `sigma`, a `Noise`,
        "poisson" or "rician", only its correlation is used.
    quality : {"best", "fast"}, default="best"
        "fast" makes fewer and lighter passes.
    channel_axis : int, default=None
        The axis of the channels, if there is one.
    fill : bool, default=False
        Whether to estimate NaN, infinite and masked pixels, in place of leaving them.
    remove_impulses : bool, default=False
        Whether to find hot and dead pixels, and fill them. Stars and other points of
        one or two pixels look the same, and are removed too.
    dtype : data-type, default=None
        That of the result. None keeps the image's, except that integer counts of few
        photons give float32, as rounding would undo much of the gain. An integer
        dtype cannot hold NaN or infinite pixels, which then need `fill`.
    n_jobs : int, default=None
        Number of joblib workers for the blocks. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=0
        Seed for the patches that are drawn to learn from.
    verbose : int, default=0
        If positive, draw a progress bar.

    Returns
    -------
    ndarray
        The denoised image, with the shape and units of `image`. Integers are rounded,
        and clipped to their dtype's range.

    Warns
    -----
    UserWarning
        If a stated `sigma` is far from what the image shows, if the noise cannot be
        told from texture, or if rounding to integers costs more than 1 dB.

    See Also
    --------
    skssm.patches.estimate_noise : What is found when the noise is not stated.
    skssm.deconvolve_image : Also undo a known blur.
    skssm.ImageDenoiser : The same for a stack of images, as a transformer.
    skssm.patches.Noise : A description of the noise.
    skssm.GSMPatchCovariance : The patch model, as an estimator.

    References
    ----------
    M. Lebrun, A. Buades and J.-M. Morel (2013). A nonlocal Bayesian image denoising
    algorithm. SIAM Journal on Imaging Sciences 6(3).

    M. Makitalo and A. Foi (2013). Optimal inversion of the generalized Anscombe
    transformation for Poisson-Gaussian noise. IEEE Transactions on Image Processing
    22(1).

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
    images, dtype = check_image(image, channel_axis, "image")[None], check_dtype(dtype)
    plan = Treatment(quality, fill, remove_impulses, random_state)
    found = resolve_noise(images, sigma, noise, noise_sample, channel_axis)
    model = noise_model(found, images, channel_axis)
    dtype = default_dtype(images, found, channel_axis) if dtype is None else dtype
    result = denoise_stack(images, model, plan, dtype, n_jobs, verbose)
    warn_if_rounding_costs(result, found, channel_axis)
    return as_given(result[0], channel_axis)
