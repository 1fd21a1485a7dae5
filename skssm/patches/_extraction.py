"""From images to the estimator's rows and noise covariance."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from skssm._utils.buffers import reusing_buffers
from skssm._utils.memory import check_memory, chunks
from skssm._utils.validation import Seed, check_flag, check_integer, spawn_generators
from skssm.patches._input.images import as_float, check_image
from skssm.patches._model.mixture import CHUNK_ROWS

PatchSize = int | tuple[int, ...]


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
    """Cut an image or a volume into flattened patches, one per row.

    Parameters
    ----------
    image : array-like with 2 or 3 spatial axes, and one more with `channel_axis`
        The image, in any units. Masked and infinite pixels become NaN.
    patch_size : int or tuple of int
        The side of a patch, or its length along each spatial axis.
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
    ndarray of shape (n_patches, pixels in a patch * channels)
        Patches in reading order, each flattened in C order with the channels last.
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
    windows, total = _windows(values, patch_size, stride)
    count, size = total, windows.size // total
    if max_patches is not None:
        count = min(total, check_integer(max_patches, "max_patches", 1))
    task = f"Extracting {count:,} patches"
    check_memory(count * size * values.itemsize, task, "Set max_patches or stride.")
    if count < total:
        (rng,) = spawn_generators(random_state, 1)
        return _rows(windows, np.sort(rng.choice(total, count, False)), remove_mean)
    return _rows(windows, np.arange(total), remove_mean)


@reusing_buffers()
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
    noise_image : array-like with 2 or 3 spatial axes, and one more with `channel_axis`
        An image of noise alone. Each channel's overall mean is subtracted.
    patch_size : int or tuple of int
        The side of a patch, or its length along each spatial axis.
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
    noise -= noise.mean(axis=tuple(range(noise.ndim - 1)))
    windows, total = _windows(noise, patch_size, 1)
    size = windows.size // total
    check_memory(16 * size**2, f"A covariance of {size:,} pixels", "Lower patch_size.")
    scatter = np.zeros((size, size))
    for chunk in chunks(0, total, CHUNK_ROWS):
        rows = _rows(windows, np.arange(chunk.start, chunk.stop), remove_mean)
        scatter += rows.T @ rows
    return scatter / total


def _windows(image: NDArray, patch_size: PatchSize, stride: int) -> tuple[NDArray, int]:
    """View the patches as (*position, *patch, channel), and count them."""
    spatial, n_axes = image.shape[:-1], image.ndim - 1
    if np.shape(patch_size) not in [(), (n_axes,)]:
        raise ValueError(
            f"patch_size must be one integer, or one for each of the {n_axes} spatial "
            f"axes; got {patch_size}."
        )
    sides = np.broadcast_to(patch_size, n_axes).tolist()
    shape = tuple(check_integer(side, "patch_size", 1) for side in sides)
    if np.greater(shape, spatial).any():
        raise ValueError(
            f"patch_size={patch_size} does not fit in an image of {spatial}."
        )
    windows = sliding_window_view(image, (*shape, image.shape[-1]))
    windows = windows[(slice(None, None, stride),) * n_axes + (0,)]
    return windows, prod(windows.shape[:n_axes])


def _rows(windows: NDArray, numbers: NDArray, remove_mean: bool) -> NDArray:
    patches = windows[np.unravel_index(numbers, windows.shape[: windows.ndim // 2])]
    if check_flag(remove_mean, "remove_mean"):
        spatial = tuple(range(1, patches.ndim - 1))
        patches -= patches.mean(axis=spatial, keepdims=True, dtype=np.float64)
    return patches.reshape(len(patches), -1)
