"""A sample of an image's cells, cleared of what would mislead a noise estimate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from skssm.patches._input.images import as_float
from skssm.patches._noise.clipping import clipping_limits, kept_variance
from skssm.patches._noise.spectrum import CellBasis

_SIDE = 8
_MOST_CELLS, _FEWEST_CELLS = 12_000, 2_000
# In typical steps between neighbours. Larger values mark bad pixels.
_LARGEST_CONTRAST = 1e12


@dataclass(frozen=True)
class Cells:
    """The same cells in every channel, each channel in a unit of its own."""

    basis: CellBasis
    coefficients: NDArray  # (channels, cells, pixels - 1)
    usable: NDArray  # (channels, cells); none in a channel of clean graphics
    units: NDArray  # (channels,), in the image's units
    steps: NDArray  # (channels,), least difference between pixels, in own units
    means: NDArray  # (channels, cells), in own units
    enlarged: NDArray  # (channels,), whether repeated pixels hide any noise

    @classmethod
    def sample(cls, pixels: NDArray) -> Self:
        """Take an even grid of cells from ``pixels`` (rows, columns, channels)."""
        height, width, n_channels = pixels.shape
        shape = (min(_SIDE, height), min(_SIDE, width))
        rows, columns, overlap = _grid(height, width, shape, n_channels)
        basis = CellBasis.build(shape, overlap)
        within = np.indices(shape)
        at = (rows[:, None, None] + within[0], columns[:, None, None] + within[1])
        parts = [
            _prepare(as_float(pixels[..., c][at]), basis) for c in range(n_channels)
        ]
        return cls(basis, *map(np.array, zip(*parts, strict=True)))


def _grid(
    height: int, width: int, shape: tuple[int, int], n_channels: int
) -> tuple[NDArray, NDArray, float]:
    """Return the cells' top rows and left columns, and how much they overlap."""
    most = np.clip(2 * _MOST_CELLS // n_channels, _FEWEST_CELLS, _MOST_CELLS)
    counts = (height - shape[0] + 1, width - shape[1] + 1)
    stride = 1
    while np.prod(-(-np.array(counts) // stride)) > most:
        stride += 2  # odd, to meet every phase of a sensor's or a codec's grid
    rows, columns = np.mgrid[: counts[0] : stride, : counts[1] : stride].reshape(2, -1)
    overlap = len(rows) * shape[0] * shape[1] / (2 * height * width)
    return rows, columns, max(overlap, 1)


def _prepare(cells: NDArray, basis: CellBasis) -> tuple:
    """Return one channel's entry for each of the array fields of `Cells`."""
    values, unit, step = _normalised(cells.reshape(len(cells), -1))
    spotted, two_tone = _has_flat_spot(cells), _is_two_tone(cells)
    graphic = spotted | two_tone | _is_ramp(values.reshape(cells.shape), step)
    # Graphics have few cells with many tones, and shading moves in single steps.
    enlarged = np.mean(spotted & ~two_tone) > 0.75 and step < 0.3
    low, high = clipping_limits(values, sigma=1.0)
    clipped = np.mean((values == low) | (values == high), axis=1)
    missing = np.isnan(values)
    gaps = missing.mean(axis=1)
    means = np.nansum(values, axis=1) / np.maximum((~missing).sum(axis=1), 1)
    values = np.where(missing, 0, values - means[:, None])
    varied = np.ptp(values, axis=1) > 0
    usable = varied & ~graphic & (clipped <= 0.75) & (gaps <= 0.75)
    if np.count_nonzero(usable) < np.count_nonzero(varied & graphic):
        usable[:] = False
    # Corrected cells are less exact than intact ones, so they are a last resort.
    intact = usable & (gaps == 0)
    if 4 * np.count_nonzero(intact) > np.count_nonzero(usable):
        usable = intact
    # Such cells vary more in power, so that the quiet ones among them read too low:
    # by a third of the share of affected pixels, in simulations.
    kept = kept_variance(clipped) * np.maximum(1 - gaps, 0.25)
    kept *= 1 - (clipped + gaps) / 3
    coefficients = values @ basis.vectors.T / np.sqrt(kept)[:, None]
    return coefficients, usable, unit, step, means, enlarged


def _has_flat_spot(cells: NDArray) -> NDArray:
    """Say which cells have 3 x 3 equal pixels, which noise all but never makes."""
    spot = [min(3, side) for side in cells.shape[1:]]
    if spot[0] * spot[1] < 6:  # in a thin cell, a run
        spot = [min(6, side) for side in cells.shape[1:]]
    shifted = sliding_window_view(np.moveaxis(cells, 0, 2).copy(), spot, axis=(0, 1))
    equal = np.ones(shifted.shape[:3], dtype=bool)
    for row, column in np.ndindex(*spot):
        equal &= shifted[..., row, column] == shifted[..., 0, 0]
    return np.count_nonzero(equal, axis=(0, 1)) > 0


def _is_two_tone(cells: NDArray) -> NDArray:
    """Say which cells hold only two values, as hatching and halftones do."""
    values = cells.reshape(len(cells), -1).T.copy()
    at_ends = (values == values.min(axis=0)) | (values == values.max(axis=0))
    return at_ends.all(axis=0) & (len(values) >= _SIDE)


def _is_ramp(cells: NDArray, step: float) -> NDArray:
    """Say which cells hold a drawn gradient, like a colour bar, among rough ones."""
    bends = np.hstack([np.diff(cells, 2, a).reshape(len(cells), -1) for a in (1, 2)])
    bend = np.fmax.reduce(np.abs(bends), axis=1, initial=0)
    # Rounding bends a ramp by a step or two, as float32 does by a tiny share.
    limit = max(2.5 * step, 1e-3)
    return (bend < limit) & (np.median(bend) > 10 * limit)


def _normalised(values: NDArray) -> tuple[NDArray, float, float]:
    """Centre and scale by medians; return that unit and the least step in it."""
    few = values[:: 1 + len(values) // 2000]
    steps = np.abs(np.diff(few / 2))  # halved, so that no difference overflows
    varied, steps = few[:, 1:][steps > 0], steps[steps > 0]
    if steps.size == 0:
        return np.zeros_like(values), 1.0, 0.0
    unit = 2 * np.quantile(steps, 0.5, method="lower")
    with np.errstate(over="ignore"):
        values = (values - np.quantile(varied, 0.5, method="lower")) / unit
    values[np.abs(values) > _LARGEST_CONTRAST] = np.nan
    return values, unit, 2 * steps.min() / unit
