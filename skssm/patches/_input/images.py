"""Images and volumes as users hold them, viewed as (*spatial, channels)."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import validate_data

from skssm._utils.frames import as_frame, numeric_values
from skssm._utils.validation import as_finite, check_integer

# A first or last axis up to this length is as likely to hold channels, as in RGBA.
_MAX_COLOURS = 4


def check_image(image: ArrayLike, channel_axis: int | None, name: str) -> NDArray:
    """Return a view with the channels last, in the image's own dtype.

    A masked array stays one.
    """
    array = image if isinstance(image, np.ma.MaskedArray) else np.asarray(image)
    if array.dtype == object:  # a table with nullable columns
        array = numeric_values(as_frame(image), allow_nan=True, name=name)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold integers or floats; got {array.dtype}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    if array.ndim - (channel_axis is not None) not in (2, 3):
        raise ValueError(
            f"{name} has shape {array.shape} and channel_axis={channel_axis}. Pass a "
            "2-D image or a 3-D volume, with one more axis if channel_axis names it, "
            "such as channel_axis=-1 for RGB."
        )
    if channel_axis is not None:
        axis = check_integer(channel_axis, "channel_axis", -array.ndim, array.ndim - 1)
        return np.moveaxis(array, axis, -1)
    if array.ndim == 3 and min(array.shape[0], array.shape[2]) <= _MAX_COLOURS:
        axis = -1 if array.shape[2] <= _MAX_COLOURS else 0
        raise ValueError(
            f"{name} has shape {array.shape}, which could be colours or a thin volume. "
            f"For colours pass channel_axis={axis}; for a volume pass "
            f"{name}[..., None] with channel_axis=-1."
        )
    return array[..., None]


def check_psf(psf: ArrayLike, shape: tuple[int, ...]) -> NDArray:
    """Return the kernel of a blur on images of this spatial shape, with a sum of 1."""
    kernel = as_finite(psf, "psf")
    if kernel.ndim != len(shape) or np.greater(kernel.shape, shape).any():
        raise ValueError(
            f"psf has shape {kernel.shape}. It needs one axis for each spatial axis of "
            f"the image, and must not exceed their lengths, {shape}."
        )
    if abs(kernel.sum()) <= 1e-6 * np.abs(kernel).sum():  # float32's rounding
        raise ValueError("psf sums to zero, so it is no blur: it keeps no brightness.")
    # Empty margins cost time: a measured kernel often has the size of the image.
    middle = np.array(kernel.shape) // 2
    lit = np.argwhere(np.abs(kernel) > 1e-7 * np.abs(kernel).max())
    reach = np.abs(lit - middle).max(axis=0)
    kernel = kernel[*map(slice, middle - reach, middle + reach + 1)]
    return kernel / kernel.sum()


def check_stack(
    estimator: Any,
    X: Any,
    image_shape: tuple[int, ...] | None,
    channel_axis: int | None,
    reset: bool,
) -> tuple[NDArray, tuple[int, ...]]:
    """Return ``X`` as (images, *spatial, channels), and the shape that it came in."""
    if isinstance(X, list | tuple) and len({np.shape(image) for image in X}) > 1:
        raise ValueError(
            "The images in X differ in shape. Pass those of each shape in their own "
            "call, or use denoise_image on each."
        )
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.stack(X)
    array = X if np.ma.isMaskedArray(X) else np.asarray(X)
    if array.ndim <= 2:
        frame = as_frame(X)  # refuses what is no table, in scikit-learn's words
        if array.dtype.kind not in "iuf":
            array = numeric_values(frame, allow_nan=True)
    if reset or array.ndim == 2:  # whole images may come in any size
        named = X if array.ndim == 2 else array
        validate_data(estimator, named, reset=reset, skip_check_array=True)
    if len(array) == 0:
        raise ValueError(f"X holds no image: its shape is {array.shape}.")
    stack = array.reshape(len(array), *_image_shape(array.shape[1:], image_shape))
    check_image(stack[0], channel_axis, "X[0]")
    if channel_axis is None:
        return stack[..., None], array.shape
    return np.moveaxis(stack, channel_axis + (channel_axis >= 0), -1), array.shape


def _image_shape(given: tuple[int, ...], stated: Any) -> tuple[int, ...]:
    if stated is None:
        return given if len(given) > 1 else (1, *given)
    if np.ndim(stated) != 1:
        raise TypeError(f"image_shape must be a tuple, as (28, 28); got {stated!r}.")
    shape = tuple(check_integer(side, "image_shape", 1) for side in stated)
    if given not in [shape, (prod(shape),)]:
        raise ValueError(
            f"image_shape={shape} needs rows of {prod(shape)} pixels, or images of "
            f"that shape, but each entry of X has shape {given}."
        )
    return shape


def as_float(pixels: NDArray) -> NDArray:
    """Return a C-ordered float64 copy, with NaN for masked and infinite pixels."""
    values = np.array(np.ma.getdata(pixels), dtype=np.float64, order="C")
    values[np.isinf(values) | np.ma.getmask(pixels)] = np.nan
    return values


def overview(channel: NDArray) -> NDArray:
    """Return an even sample of a channel's known pixels, at most about a million."""
    most = round(2 ** (20 / channel.ndim))
    steps = tuple(slice(None, None, 1 + side // most) for side in channel.shape)
    values = as_float(channel[steps])
    return values[~np.isnan(values)]


def check_representable(pixels: NDArray, dtype: np.dtype) -> None:
    """Refuse an integer ``dtype`` for NaN or infinite pixels that no mask hides."""
    if dtype.kind == "f" or pixels.dtype.kind != "f":
        return
    if not np.ma.filled(np.isfinite(pixels), True).all():
        raise ValueError(
            f"The image has NaN or infinite pixels, which dtype={dtype} cannot hold. "
            "Mask them, ask for a float dtype, or denoise with fill=True."
        )


def as_dtype(values: NDArray, dtype: np.dtype) -> NDArray:
    """Convert values, clipping to the dtype's range and rounding integers."""
    if dtype.kind == "f":
        return np.clip(values, np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    # The largest 64-bit integers round up, out of range, as floats.
    highest = np.nextafter(np.iinfo(dtype).max + 1.0, 0)
    rounded = np.rint(np.nan_to_num(values))
    return np.clip(rounded, np.iinfo(dtype).min, highest).astype(dtype)
