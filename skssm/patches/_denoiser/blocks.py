"""Cutting an image into overlapping blocks, denoising one, and blending them."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._denoiser.recipes import Recipe
from skssm.patches._input.images import as_float
from skssm.patches._model.mixture import resolves_noise_in_float32
from skssm.patches._noise.model import Noise

# A block this large has enough patches to learn from, and few kinds of them.
_SIDE = 256
# Neighbours share twice this many pixels.
_MARGIN = 10
_FADE = np.cos(np.linspace(0, np.pi / 2, 2 * _MARGIN))[:, None, None] ** 2
_CHANNELS_AT_ONCE = 3
# In sigmas. Beyond it, float64 covariances lose the noise; such pixels are kept.
_LARGEST_CONTRAST = 1e6
# In sigmas. Gaussian noise is never larger, so neither is a correction.
_LARGEST_CORRECTION = 6.0
# In sigmas. Rounding to it hides the last bits, in which a change of units shows,
# and which could tip a drawn label or a match.
_RESOLUTION = 2.0**-8


def block_spans(height: int, width: int) -> tuple[list[slice], list[slice]]:
    """Return the rows and the columns of the blocks, of about equal area."""
    row_spans = _spans(height, max(_SIDE, _SIDE**2 // width))
    return row_spans, _spans(width, max(_SIDE, _SIDE**2 // height))


def denoise_block(
    pixels: NDArray, noise: Noise, recipe: Recipe, rng: np.random.Generator
) -> NDArray:
    """Return what to add to ``pixels`` (rows, columns, channels) to denoise them."""
    values = as_float(pixels)
    changeable = np.dstack(list(map(_centre, np.moveaxis(values, 2, 0), noise.sigma)))
    sources = values @ noise.unmixing
    rotation = _principal_axes(sources)
    block = np.moveaxis(sources @ rotation.T, 2, 0)
    corrections = np.empty(block.shape)
    n_parts = -(-len(block) // _CHANNELS_AT_ONCE)
    for part in np.array_split(np.arange(len(block)), n_parts):
        axes = rotation[part]
        lags = np.tensordot(axes[:, None] * axes, noise.autocorrelation, 1)
        noisy = np.round(block[part] / _RESOLUTION) * _RESOLUTION
        dtype = np.float32 if resolves_noise_in_float32(noisy) else np.float64
        corrections[part] = recipe(noisy.astype(dtype, order="C"), lags, rng) - noisy
    np.clip(corrections, -_LARGEST_CORRECTION, _LARGEST_CORRECTION, out=corrections)
    return np.moveaxis(corrections, 0, 2) @ rotation @ noise.mixing * changeable


def stitch(
    blocks: Iterable[NDArray], rows: list[slice], columns: list[slice]
) -> Iterator[tuple[tuple[slice, slice], NDArray]]:
    """Cross-fade blocks that come in reading order; yield each finished rectangle."""
    above: dict[int, NDArray] = {}
    beside: dict[int, NDArray] = {}
    for (row, column), block in zip(product(rows, columns), blocks, strict=True):
        block = _fade(block, above, column.start, row == rows[-1]).swapaxes(0, 1)
        block = _fade(block, beside, row.start, column == columns[-1]).swapaxes(0, 1)
        bottom, right = row.start + block.shape[0], column.start + block.shape[1]
        yield np.s_[row.start : bottom, column.start : right], block


def _fade(
    block: NDArray, overlaps: dict[int, NDArray], key: int, last: bool
) -> NDArray:
    """Fade in from the stored overlap, and hold back the next unless this is last."""
    if key in overlaps:
        block = block.copy()
        block[: len(_FADE)] += _FADE * (overlaps.pop(key) - block[: len(_FADE)])
    if last:
        return block
    overlaps[key] = block[-len(_FADE) :].copy()
    return block[: -len(_FADE)]


def _spans(length: int, side: int) -> list[slice]:
    count = max(round(length / side), 1)
    edges = [length * index // count for index in range(count + 1)]
    return [
        slice(max(start - _MARGIN, 0), min(stop + _MARGIN, length))
        for start, stop in pairwise(edges)
    ]


def _centre(channel: NDArray, sigma: float) -> NDArray:
    """Centre ``channel`` and fill its gaps, in place; return where it holds noise."""
    noisy = ~np.isnan(channel) & ~_constant_areas(channel) & (sigma > 0)
    values = channel[noisy]
    if values.size == 0:
        channel[:] = 0
        return noisy
    # The median of an odd number is one of the pixels, however far apart they lie.
    channel -= np.median(values[1 - values.size % 2 :])
    noisy &= np.abs(channel) <= _LARGEST_CONTRAST * sigma
    _fill_gaps(channel, noisy)
    return noisy


def _constant_areas(channel: NDArray) -> NDArray:
    """Find the squares of 5 x 5 equal pixels: padding, saturation or graphics."""
    channel = np.where(np.isnan(channel), np.inf, channel)
    centres = ndimage.minimum_filter(channel, 5) == ndimage.maximum_filter(channel, 5)
    return ndimage.maximum_filter(centres, 5)


def _fill_gaps(channel: NDArray, known: NDArray) -> None:
    """Give unknown pixels the mean of their known neighbours, or the nearest such."""
    if known.all():
        return
    weights = ndimage.gaussian_filter(known.astype(np.float64), 1.0)
    sums = ndimage.gaussian_filter(np.where(known, channel, 0), 1.0)
    rows, columns = ndimage.distance_transform_edt(
        weights == 0, return_distances=False, return_indices=True
    )
    np.copyto(channel, sums[rows, columns] / weights[rows, columns], where=~known)


def _principal_axes(sources: NDArray) -> NDArray:
    """Return rows that mix the channels so that most detail falls in the first."""
    steps = [np.diff(sources, axis=axis) for axis in (0, 1)]
    scatter = sum(np.tensordot(step, step, ((0, 1), (0, 1))) for step in steps)
    axes = np.linalg.eigh(scatter).eigenvectors.T[::-1]
    leading = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    return axes * np.sign(leading)
