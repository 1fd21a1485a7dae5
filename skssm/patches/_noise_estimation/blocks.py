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
from skssm.patches._noise.clipping import clipping_limits
from skssm.patches._noise_estimation.basis import Basis, block_basis

# Blocks that overlap more than this many times cost time and add little information,
# unless they are fewer than the second number.
_MAX_OVERLAP, _FEW_BLOCKS = 1.5, 100
# The share of blocks that is added for their unusual brightness.
_EXTREME = 0.04
# In typical steps between neighbours. The power of larger values overflows float32.
_MAX_FLOAT32_CONTRAST = 1e9
# Larger values mark missing data, and their differences could overflow.
_SENTINEL = 1e300
# A block with a larger share of missing or of clipped pixels says little of the noise.
_MAX_LOST = 0.75
# In mean absolute deviations of a block (5.6 sigmas). Beyond it a pixel is an impulse.
_IMPULSE = 7.0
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
    extent: NDArray  # (2,): the pixels that a block spans along each axis of its plane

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
        room, extent = np.array(shape[:-1]), pitch * (np.array(block) - 1) + 1
        room[[1 + rows, 1 + columns]] -= extent - 1
        size, area = np.prod(shape[:-1], dtype=float), block[0] * block[1]
        count = int(min(count, _FEW_BLOCKS + _MAX_OVERLAP * size / area))
        # Irrational steps spread the blocks evenly, and meet every phase of a sensor's
        # or a codec's grid.
        count = min(count, int(room.prod()))
        steps = np.array([1 / count, (1 + 5**0.5) / 2, 2**0.5, 3**0.5])
        steps = steps[np.argsort(np.argsort(-room, kind="stable"))]
        shares = np.modf(np.outer(steps, np.arange(count) + 0.5))[0]
        corners = (room[:, None] * shares).astype(int)
        basis, overlap = block_basis(block), max(count * area / size, 1)
        return cls(spatial, (rows, columns), basis, corners, overlap, pitch, extent)

    @property
    def centres(self) -> NDArray:
        """The blocks' centres in their image, (axes, blocks)."""
        centres = self.corners[1:].astype(float)
        centres[list(self.plane)] += (self.extent[:, None] - 1) / 2
        return centres

    def with_extremes(self, images: NDArray, side: int) -> Self:
        """Add the blocks of most unusual brightness among many more.

        An even grid meets few of the spots on a dark background, and only they show
        how the noise grows with brightness.
        """
        count = self.corners.shape[1]
        many = self.spread(images.shape, side, 4 * count, self.pitch)
        middles = many.corners[0], *many.centres.astype(int), images.shape[-1] // 2
        halves = np.nan_to_num(as_float(images[middles])) / 2  # They cannot overflow.
        usual = np.sort(halves)[len(halves) // 2]
        order = np.argsort(-np.abs(halves - usual), kind="stable")
        extremes = many.corners[:, order[: int(_EXTREME * count)]]
        return replace(self, corners=np.hstack([self.corners, extremes]))

    def along_depth(self, lag: int) -> Self:
        """Return the same blocks, ``lag`` planes further into a volume, or back."""
        (axis,), corners = {0, 1, 2} - set(self.plane), self.corners.copy()
        planes, depth = corners[1 + axis], self.spatial[axis]
        lag = min(lag, depth // 2)
        planes += np.where(planes + lag < depth, lag, -lag)
        return replace(self, corners=corners)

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
class Channel:
    """One channel of the images, and a unit in which its noise is of order 1."""

    pixels: NDArray  # (n_images, *spatial), as the user holds them
    unit: float  # in the image's units: the typical step between neighbours
    median: float  # in the unit
    step: float  # the least difference between pixels, in the unit
    limits: tuple[float, float] = (-np.inf, np.inf)  # of clipping, in the unit

    @classmethod
    def sampled(cls, pixels: NDArray, values: NDArray) -> Self:
        """Take the unit from ``values``, (blocks, pixels), by medians."""
        few = values[:: 1 + values.size // 20_000]
        few = np.where(np.abs(few) < _SENTINEL, few, np.nan)
        if np.isnan(np.diff(few)).all():  # No two neighbours are known.
            few = few[~np.isnan(few)][None]
        steps = np.abs(np.diff(few))
        varied, steps = few[:, 1:][steps > 0], steps[steps > 0]
        if steps.size == 0:
            return cls(pixels, np.inf, 0.0, 0.0)
        unit, median = (np.sort(part)[(len(part) - 1) // 2] for part in (steps, varied))
        channel = cls(pixels, unit, median / unit, steps.min() / unit)
        return replace(channel, limits=clipping_limits(channel.scaled(values), 1.0))

    def scaled(self, values: NDArray) -> NDArray:
        """Return ``values`` in the unit, with NaN for sentinels."""
        with np.errstate(over="ignore"):
            values = values / self.unit
        values[np.abs(values - self.median) > _MAX_FLOAT32_CONTRAST] = np.nan
        return values


@dataclass(frozen=True)
class Blocks:
    """The blocks of one channel, in its unit."""

    channel: Channel
    grid: Grid
    values: NDArray  # (blocks, pixels), with NaN for gaps and impulses
    means: NDArray  # (blocks,)
    coefficients: NDArray  # (blocks, frequencies)
    lost: NDArray  # (3, blocks): the shares clipped below, clipped above, and missing

    @classmethod
    def measure(
        cls, grid: Grid, channel: Channel, values: NDArray | None = None
    ) -> Self:
        """Measure a ``channel``, whose ``values`` on the grid may have been read."""
        values = channel.scaled(grid.read(channel.pixels) if values is None else values)
        means, coefficients = grid.basis.transform(values)
        lost = np.zeros((3, len(means)))
        for side in np.flatnonzero(np.isfinite(channel.limits)):
            lost[side] = np.mean(values == channel.limits[side], axis=1)
        terms = len(grid.basis.shading) - 1
        detail = coefficients[:, terms:] @ grid.basis.vectors[terms:]
        hit = _drop_impulses(values, detail, channel.step)
        means[hit], coefficients[hit] = grid.basis.transform(values[hit])
        lost[2] = np.isnan(values).mean(axis=1)
        return cls(channel, grid, values, means, coefficients, lost)

    def select(self, chosen: NDArray) -> "Blocks":
        """Return the ``chosen`` blocks."""
        if chosen.all():
            return self
        grid = replace(self.grid, corners=self.grid.corners[:, chosen])
        parts = self.values[chosen], self.means[chosen], self.coefficients[chosen]
        return Blocks(self.channel, grid, *parts, self.lost[:, chosen])

    @cached_property
    def usable(self) -> NDArray:
        """Which blocks can show noise: not padding, drawn ramps or large holes.

        Sparse photons and drawings have a flat corner in most blocks. Those are kept
        then, for the network to tell apart.
        """
        basis, gaps = self.grid.basis, self.lost[2]
        detail = self.coefficients[:, len(basis.shading) - 1 :]
        spreads = np.sqrt(np.einsum("nf,nf->n", detail, detail) / detail.shape[1])
        usable = (spreads > 1e-5) & (self.lost.sum(axis=0) <= _MAX_LOST)
        if not usable.any():
            return usable
        # Rounding roughens a ramp by 0.29 steps.
        ramp = max(0.4 * self.channel.step, 1e-4)
        if np.median(spreads[usable]) > 10 * ramp:
            usable &= spreads > ramp
        usable &= gaps <= np.median(gaps[usable]) + 0.15
        inside = usable & ~self.has_flat_corner
        return inside if 10 * inside.sum() > usable.sum() else usable

    @cached_property
    def has_flat_corner(self) -> NDArray:
        """Which blocks have 16 equal pixels in a corner, as those beside padding do."""
        height, width = self.grid.basis.shape
        rows = min(height, 16 // min(width, 4))
        pixels = self.values.reshape(-1, height, width)
        flat = np.zeros(len(pixels), dtype=bool)
        for down, across in [(1, 1), (1, -1), (-1, 1), (-1, -1)]:
            corner = pixels[:, ::down, ::across][:, :rows, : 16 // rows]
            (some,) = np.nonzero(corner[:, 0, 0] == corner[:, -1, -1])
            flat[some] |= np.all(corner[some] == corner[some, :1, :1], axis=(1, 2))
        return flat

    @property
    def is_mosaic(self) -> bool:
        """Whether alternate pixels differ in gain, as behind a colour filter array.

        The highest frequency along an axis then stands far above the next one.
        """
        basis, count = self.grid.basis, self.usable.sum()
        if min(basis.shape) < 8 or count < _MIN_MOSAIC_BLOCKS * self.grid.overlap:
            return False
        sizes = np.zeros(basis.shape)
        sizes[*basis.orders] = np.median(
            np.abs(self.coefficients[self.usable][:: 1 + count // 200]), axis=0
        )
        highest = np.array([[-1, -1, 0], [-1, 0, -1]])
        # The mosaic itself leaks into the third highest, at a third of its size.
        below = np.maximum(sizes[*(2 * highest)], sizes[*(3 * highest)] / 2)
        return bool(np.any(sizes[*highest] > _MOSAIC * below))


def _drop_impulses(values: NDArray, detail: NDArray, step: float) -> NDArray:
    """Turn hot pixels and stars into gaps, in place; return the blocks that had any."""
    sizes = np.abs(detail, out=detail)
    impulses = sizes > _IMPULSE * sizes.mean(axis=1, keepdims=True)
    hit = np.flatnonzero(impulses.any(axis=1))
    # Single photons stand out as much, but from pixels that are often equal.
    hit = hit[np.mean(np.abs(np.diff(values[hit])) < step / 2, axis=1) < 1 / 3]
    values[hit] = np.where(impulses[hit], np.nan, values[hit])
    return hit
