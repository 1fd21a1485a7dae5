"""From images to the estimator's rows and noise covariance."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from skssm._utils.memory import check_memory
from skssm._utils.validation import Seed, check_flag, check_integer, spawn_generators
from skssm.patches._fit.em import chunks
from skssm.patches._input.images import as_float, check_image

PatchSize = int | tuple[int, int]


def extract_patches(
    image: ArrayLike,
    patch_size: PatchSize,
    *,
    stride: int = 1,
    max_patches: int | None = None,
    remove_mean: bool = False,
    channel_axis: int | None = None,
    random_state: Seed = None,
) -> NDArray:
    """Cut an image into flattened patches, one per row.

    Parameters
    ----------
    image : array-like of shape (height, width), or 3-D with `channel_axis`
        The image, in any units. Masked and infinite pixels become NaN.
    patch_size : int or (int, int)
        Height and width of a patch.
    stride : int, default=1
        Distance in pixels between neighbouring patches.
    max_patches : int, default=None
        If there are more patches than this, draw so many without replacement.
    remove_mean : bool, default=False
        Whether to subtract each patch's own mean, channel by channel.
    channel_axis : int, default=None
        The axis of the channels, if there is one.
    random_state : int, RandomState or Generator, default=None
        Seed of the draw for `max_patches`.

    Returns
    -------
    ndarray of shape (n_patches, patch height * patch width * channels)
        Patches in reading order, each flattened from (height, width, channels).
        float32 if the image is, and otherwise float64.

    See Also
    --------
    patch_covariance : The noise covariance of such patches.

    Examples
    --------
    >>> from skssm.patches import extract_patches
    >>> extract_patches([[0, 1, 2], [3, 4, 5]], 2)
    array([[0., 1., 3., 4.],
           [1., 2., 4., 5.]])
    """
    pixels = check_image(image, channel_axis, "image")
    stride = check_integer(stride, "stride", 1)
    single = pixels.dtype.type is np.float32
    values = as_float(pixels).astype(np.float32 if single else np.float64, copy=False)
    windows = _windows(values, patch_size)[::stride, ::stride]
    total = count = windows.shape[0] * windows.shape[1]
    if max_patches is not None:
        count = min(total, check_integer(max_patches, "max_patches", 1))
    advice = "Set max_patches or stride."
    check_memory(count * windows[0, 0].nbytes, f"Extracting {count:,} patches", advice)
    if count < total:
        (rng,) = spawn_generators(random_state, 1)
        return _rows(windows, np.sort(rng.choice(total, count, False)), remove_mean)
    return _rows(windows, np.arange(total), remove_mean)


def patch_covariance(
    noise_image: ArrayLike,
    patch_size: PatchSize,
    *,
    remove_mean: bool = False,
    channel_axis: int | None = None,
) -> NDArray:
    """Estimate the covariance of the patches of stationary noise.

    Parameters
    ----------
    noise_image : array-like of shape (height, width), or 3-D with `channel_axis`
        An image of noise alone. Each channel's overall mean is subtracted.
    patch_size : int or (int, int)
        Height and width of a patch.
    remove_mean : bool, default=False
        Whether the patches lose their own mean, as in `extract_patches`. The result
        is then singular.
    channel_axis : int, default=None
        The axis of the channels, if there is one.

    Returns
    -------
    ndarray of shape (d, d)
        The mean outer product of all patches, ordered as by `extract_patches`: the
        `noise_covariance` of :class:`~skssm.GSMPatchCovariance`.

    Examples
    --------
    >>> import numpy as np
    >>> from skssm.patches import patch_covariance
    >>> white = np.random.default_rng(0).normal(size=(500, 501))
    >>> patch_covariance(white[:, 1:] + white[:, :-1], (1, 2)).round(1)
    array([[2., 1.],
           [1., 2.]])
    """
    noise = as_float(check_image(noise_image, channel_axis, "noise_image"))
    if np.isnan(noise).any():
        raise ValueError("noise_image has NaN or infinite pixels. Crop them off.")
    noise -= noise.mean(axis=(0, 1))
    windows = _windows(noise, patch_size)
    total, size = windows.shape[0] * windows.shape[1], windows[0, 0].size
    check_memory(16 * size**2, f"A covariance of {size:,} pixels", "Lower patch_size.")
    scatter = np.zeros((size, size))
    for chunk in chunks(0, total):
        rows = _rows(windows, np.arange(chunk.start, chunk.stop), remove_mean)
        scatter += rows.T @ rows
    return scatter / total


def _windows(image: NDArray, patch_size: PatchSize) -> NDArray:
    """View all patches as (top, left, height, width, channel)."""
    if np.shape(patch_size) not in [(), (2,)]:
        raise ValueError(f"patch_size must be one or two integers; got {patch_size}.")
    sides = np.broadcast_to(patch_size, 2).tolist()
    shape = tuple(check_integer(side, "patch_size", 1) for side in sides)
    if shape[0] > image.shape[0] or shape[1] > image.shape[1]:
        raise ValueError(
            f"patch_size={patch_size} does not fit in an image of {image.shape[:2]}."
        )
    return sliding_window_view(image, (*shape, image.shape[2]))[:, :, 0]


def _rows(windows: NDArray, numbers: NDArray, remove_mean: bool) -> NDArray:
    patches = windows[np.divmod(numbers, windows.shape[1])]
    if check_flag(remove_mean, "remove_mean"):
        patches -= patches.mean(axis=(1, 2), keepdims=True, dtype=np.float64)
    return patches.reshape(len(patches), -1)
