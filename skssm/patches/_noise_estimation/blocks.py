"""The measurements from which noise is estimated: the spectra of small blocks.

A block is a square of pixels, or as much of one as the image has room for. In a volume
the blocks lie in the planes of the two longest axes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from skssm.patches._input.images import as_float
from skssm.patches._noise.clipping import clipping_limits, kept_variance
from skssm.patches._noise_estimation.basis import Basis, block_basis
from skssm.patches._noise_estimation.graphics import Look, noisy_blocks

# Blocks that overlap more than this many times cost time and add no information.
_MAX_OVERLAP = 6
# The share of the blocks that counts as of unusual brightness.
_EXTREME = 0.02
# In typical steps between neighbours. The squares of larger values overflow float32.
_MAX_FLOAT32_CONTRAST = 1e12
# Larger values mark missing data, and their differences could overflow.
_SENTINEL = 1e300
# A block with a larger share of missing or of clipped pixels says little of the noise.
_MAX_LOST = 0.75
# In mean absolute deviations of a block (5.6 sigmas). Beyond it a pixel is an impulse.
_IMPULSE = 7.0
# In rounding steps. A picture counts as having at least this contrast, so that the
# faint noise of a blank wall is not taken for its texture.
_MIN_CONTRAST = 30.0
# Fewer images give no useful variance at a single pixel.
_MIN_IMAGES = 30
# More images, or more pixels along a side, would add no useful precision to it.
_BOUNDING_IMAGES, _BOUNDING_SIDE = 500, 20
# The ratio of amplitudes at neighbouring frequencies that only a mosaic reaches, and
# the number of independent blocks below which chance may reach it too.
_MOSAIC, _MIN_MOSAIC_BLOCKS = 3.0, 25


@dataclass(frozen=True)
class Grid:
    """Where the blocks lie in a stack of images, (n_images, *spatial, channels)."""

    spatial: tuple[int, ...]  # the shape of one image
    plane: tuple[int, int]  # the spatial axes along which blocks extend
    basis: Basis
    corners: NDArray  # (1 + axes, blocks): the image, then the first pixel
    overlap: float  # how many blocks carry the information of one
    pitch: int  # a block holds every pixel, or with 2 every other one

    @classmethod
    def spread(
        cls, shape: tuple[int, ...], side: int, count: int, pitch: int = 1
    ) -> Self:
        """Spread up to about ``count`` blocks evenly over a stack of this shape."""
        spatial = shape[1:-1]
        rows, columns = np.sort(np.argsort(spatial, kind="stable")[-2:]).tolist()
        height, width = spatial[rows] // pitch, spatial[columns] // pitch
        long = side * min(side // min(side, height, width), 4)
        block = (min(height, long), min(width, long))
        room = np.array(shape[:-1])
        room[[1 + rows, 1 + columns]] -= pitch * (np.array(block) - 1)
        size, area = np.prod(shape[:-1], dtype=float), block[0] * block[1]
        count = int(min(count, _MAX_OVERLAP * size / area))
        stride = min(np.sqrt(size / count / area), 0.9) * np.array(block)
        lines = [np.arange(length) for length in room]
        for axis, step in zip((1 + rows, 1 + columns), stride, strict=True):
            number = min(1 + round((room[axis] - 1) / step), room[axis])
            lines[axis] = np.linspace(0, room[axis] - 1, number).round().astype(int)
        lengths = [len(line) for line in lines]
        total = int(np.prod(lengths))
        rng = np.random.default_rng(0)
        drawn = rng.choice(total, min(total, count), replace=False)
        places = np.unravel_index(np.sort(drawn), lengths)
        corners = np.array(list(map(np.take, lines, places)))
        # Shift the blocks, to meet every phase of a sensor's or a codec's grid.
        for axis in (1 + rows, 1 + columns):
            corners[axis] += rng.integers(-1, 3, len(drawn))
            np.clip(corners[axis], 0, room[axis] - 1, out=corners[axis])
        overlap = max(len(drawn) * area / size, 1)
        return cls(
            spatial, (rows, columns), block_basis(block), corners, overlap, pitch
        )

    @property
    def centres(self) -> NDArray:
        """The blocks' centres in their image, (axes, blocks)."""
        centres = self.corners[1:].astype(float)
        centres[list(self.plane)] += (self.extent[:, None] - 1) / 2
        return centres

    @property
    def extent(self) -> NDArray:
        """The pixels that a block spans along each axis of its plane."""
        return self.pitch * (np.array(self.basis.shape) - 1) + 1

    def with_extremes(self, images: NDArray, side: int) -> Self:
        """Add the blocks of most unusual brightness among many more.

        An even grid meets few of the spots on a dark background, and only they show
        how the noise grows with brightness.
        """
        many = self.spread(images.shape, side, 4 * self.corners.shape[1], self.pitch)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = many.read(images[..., images.shape[-1] // 2]).sum(axis=1)
            finite = np.isfinite(sums)
            usual = np.median(sums[finite]) if finite.any() else 0
            order = np.argsort(-np.abs(sums - usual), kind="stable")
        extremes = many.corners[:, order[: int(_EXTREME * len(order))]]
        return replace(self, corners=np.hstack([self.corners, extremes]))

    def select(self, chosen: NDArray) -> Self:
        """Return the grid of the ``chosen`` blocks."""
        return replace(self, corners=self.corners[:, chosen])

    def read(self, channel: NDArray) -> NDArray:
        """Return the (blocks, pixels) of one ``channel``, (n_images, *spatial)."""
        axes = tuple(1 + axis for axis in self.plane)

        def cut(array: NDArray) -> NDArray:
            windows = sliding_window_view(array, tuple(self.extent), axes)
            windows = windows[..., :: self.pitch, :: self.pitch]
            return windows[tuple(self.corners)].reshape(self.corners.shape[1], -1)

        values = as_float(cut(np.ma.getdata(channel)))
        if np.ma.is_masked(channel):
            values[cut(np.ma.getmaskarray(channel))] = np.nan
        return values


@dataclass(frozen=True)
class Blocks:
    """The blocks of one channel that show noise, in a unit of their own."""

    channel: NDArray  # (n_images, *spatial), as the user holds it
    grid: Grid
    usable: NDArray  # the mask of these blocks among all that were measured
    values: NDArray  # (blocks, pixels), with NaN for gaps
    means: NDArray  # (blocks,)
    coefficients: NDArray  # (blocks, frequencies)
    clipped: NDArray  # (2, blocks): the shares of pixels at the lower and upper limit
    unit: float  # in the image's units
    origin: float  # in the image's units
    step: float  # the least difference between pixels
    look: Look

    @classmethod
    def measure(cls, grid: Grid, channel: NDArray) -> Self:
        """Measure one ``channel``, (n_images, *spatial)."""
        basis = grid.basis
        values, unit, origin, step = _normalized(grid.read(channel))
        limits = clipping_limits(values, sigma=1.0)
        clipped = np.array([np.mean(values == limit, axis=1) for limit in limits])
        means, coefficients = basis.transform(values)
        usable, look = noisy_blocks(values, coefficients, basis, step)
        clipped[0] *= look is not Look.SPARSE
        hit = _drop_impulses(values, coefficients @ basis.vectors, step)
        means[hit], coefficients[hit] = basis.transform(values[hit])
        gaps = np.isnan(values).mean(axis=1)
        usable &= (gaps <= _MAX_LOST) & (clipped.sum(axis=0) <= _MAX_LOST)
        # Blocks with gaps are less exact than intact ones, so they are a last resort.
        if 4 * np.count_nonzero(usable & (gaps == 0)) > np.count_nonzero(usable):
            usable &= gaps == 0
        means, coefficients = means[usable], coefficients[usable]
        return cls(
            channel,
            grid.select(usable),
            usable,
            values[usable],
            means,
            coefficients,
            clipped[:, usable],
            unit,
            origin,
            step,
            look,
        )

    def __len__(self) -> int:
        return len(self.means)

    @property
    def brightness(self) -> NDArray:
        """The blocks' means, from the image's zero."""
        return self.means + self.origin / self.unit

    @cached_property
    def fine(self) -> NDArray:
        """Each block's mean power at high frequencies."""
        return np.mean(self.coefficients[:, self.grid.basis.high] ** 2, axis=1)

    @cached_property
    def known(self) -> NDArray:
        """The share of each block's pixels that are no gap."""
        return np.mean(~np.isnan(self.values), axis=1)

    @property
    def darkest(self) -> float:
        """The least pixel, from the image's zero."""
        return float(np.nanmin(self.values) + self.origin / self.unit)

    @property
    def contrast(self) -> float:
        """The variance of the picture, without its few most extreme blocks."""
        squares = np.mean(self.coefficients**2, axis=1)
        squares += (self.means - np.median(self.means)) ** 2
        variance = np.minimum(squares, np.quantile(squares, 0.98)).mean()
        return variance + (_MIN_CONTRAST * self.step) ** 2

    @cached_property
    def most_variance(self) -> float:
        """A bound on the noise's variance in a stack of images, or infinity.

        Tiny images are all edges. But noise changes every pixel from image to image,
        also those of a margin that the pictures leave empty.
        """
        if len(self.channel) < _MIN_IMAGES:
            return np.inf
        steps = [1 + side // _BOUNDING_SIDE for side in self.channel.shape]
        steps[0] = 1 + len(self.channel) // _BOUNDING_IMAGES
        some = self.channel[*(slice(None, None, step) for step in steps)]
        values = self.normalized(as_float(some)).reshape(len(some), -1)
        values = values[:, ~np.isnan(values).any(axis=0)]
        piled = np.mean(values == values.min(axis=0), axis=0)
        piled += np.mean(values == values.max(axis=0), axis=0)
        variances = (values.var(axis=0) / kept_variance(piled))[piled <= _MAX_LOST]
        if len(variances) == 0:
            return np.inf
        # The factor makes up for sampling error, which spreads the variances.
        return float(np.quantile(variances, 0.1) * (1 + 2 * np.sqrt(2 / len(values))))

    @property
    def is_mosaic(self) -> bool:
        """Whether alternate pixels differ in gain, as behind a colour filter array.

        The highest frequency along an axis then stands far above the next one.
        """
        basis = self.grid.basis
        if min(basis.shape) < 8 or len(self) < _MIN_MOSAIC_BLOCKS * self.grid.overlap:
            return False
        sizes = np.zeros(basis.shape)
        sizes[*basis.orders] = np.median(np.abs(self.coefficients), axis=0)
        highest = np.array([[-1, -1, 0], [-1, 0, -1]])
        return bool(np.any(sizes[*highest] > _MOSAIC * sizes[*(2 * highest)]))

    def normalized(self, pixels: NDArray) -> NDArray:
        """Return other ``pixels`` of the channel in the blocks' unit."""
        return _in_unit(pixels, self.unit, self.origin)

    def kept(self, lower: bool = True) -> NDArray:
        """Return the share of the variance that clipping leaves in each block."""
        share = self.clipped[1] + lower * self.clipped[0]
        return kept_variance(share) if share.any() else np.ones(len(share))


def shared(channels: list[Blocks]) -> list[NDArray]:
    """Return, for each channel, the mask of its blocks that all channels have."""
    common = np.all([blocks.usable for blocks in channels], axis=0)
    return [common[blocks.usable] for blocks in channels]


def _normalized(values: NDArray) -> tuple[NDArray, float, float, float]:
    """Centre and scale by medians; return these, and the least step in that unit."""
    few = values[:: 1 + values.size // 40_000]
    few = np.where(np.abs(few) < _SENTINEL, few, np.nan)
    steps = np.abs(np.diff(few))
    varied, steps = few[:, 1:][steps > 0], steps[steps > 0]
    if steps.size == 0:
        return np.zeros_like(values), 1.0, 0.0, 0.0
    unit = np.quantile(steps, 0.5, method="lower")
    origin = np.quantile(varied, 0.5, method="lower")
    return _in_unit(values, unit, origin), unit, origin, steps.min() / unit


def _in_unit(values: NDArray, unit: float, origin: float) -> NDArray:
    with np.errstate(over="ignore"):
        values = values - origin
        values /= unit
    values[np.abs(values) > _MAX_FLOAT32_CONTRAST] = np.nan
    return values


def _drop_impulses(values: NDArray, residuals: NDArray, step: float) -> NDArray:
    """Turn hot pixels and stars into gaps, in place; return the blocks that had any."""
    sizes = np.abs(residuals, out=residuals)
    impulses = sizes > _IMPULSE * sizes.mean(axis=1, keepdims=True)
    hit = np.flatnonzero(impulses.any(axis=1))
    # Single photons stand out as much, but from pixels that are often equal.
    hit = hit[np.mean(np.abs(np.diff(values[hit])) < step / 2, axis=1) < 1 / 3]
    values[hit] = np.where(impulses[hit], np.nan, values[hit])
    return hit
