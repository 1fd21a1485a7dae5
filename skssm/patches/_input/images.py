"""Images as users hold them, viewed as (rows, columns, channels)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.frames import as_frame, numeric_values
from skssm._utils.validation import check_integer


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
    if array.ndim != (2 if channel_axis is None else 3):
        raise ValueError(
            f"{name} has shape {array.shape} and channel_axis={channel_axis}. Pass a "
            "2-D array without channel_axis, or a 3-D array with the axis of its "
            "channels, such as channel_axis=-1 for RGB. Volumes are not supported."
        )
    if channel_axis is None:
        return array[..., None]
    return np.moveaxis(array, check_integer(channel_axis, "channel_axis", -3, 2), -1)


def as_float(pixels: NDArray) -> NDArray:
    """Return a C-ordered float64 copy, with NaN for masked and infinite pixels."""
    values = np.array(np.ma.getdata(pixels), dtype=np.float64, order="C")
    values[np.isinf(values) | np.ma.getmask(pixels)] = np.nan
    return values


def overview(channel: NDArray) -> NDArray:
    """Return an even sample of a channel's known pixels, at most about a million."""
    values = as_float(
        channel[:: 1 + len(channel) // 1024, :: 1 + len(channel.T) // 1024]
    )
    return values[~np.isnan(values)]


def as_dtype(values: NDArray, dtype: np.dtype) -> NDArray:
    """Convert finite values, clipping to the dtype's range and rounding integers."""
    if dtype.kind == "f":
        return np.clip(values, np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    # The largest 64-bit integers round up, out of range, as floats.
    highest = np.nextafter(np.iinfo(dtype).max + 1.0, 0)
    return np.clip(np.rint(values), np.iinfo(dtype).min, highest).astype(dtype)
