"""The noise of one channel, read from the DCT spectra of its flattest cells.

A cell is a square of 8 x 8 pixels, or as much of one as the image has room for.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import chdtr, chdtri

from ._noise import REACH, impulse

# Frequencies run from 0 to 14, the sum of a cell's two DCT indices.
HIGH_FREQUENCY = 10
_FLAT_SHARE, _LEAST_FLAT_CELLS = 0.1, 30
_TRIMMING_ROUNDS = 12
# The variogram of noise has levelled off once a further lag adds less than this.
_LEVEL_GROWTH = 1.08


@dataclass(frozen=True)
class CellBasis:
    """The DCT of a cell, without its constant term."""

    shape: tuple[int, ...]
    vectors: NDArray  # (pixels - 1, pixels)
    frequencies: NDArray  # (pixels - 1,)
    overlap: float  # how many cells carry the information of one

    @classmethod
    def build(cls, shape: tuple[int, ...], overlap: float) -> Self:
        """Stretch the frequencies of a smaller cell to the usual range."""
        rows, columns = (fft.dct(np.eye(side), axis=0, norm="ortho") for side in shape)
        sums = np.add.outer(*(np.linspace(0, 1, side) for side in shape)).ravel()[1:]
        frequencies = np.round(14 * sums / sums.max())
        return cls(shape, np.kron(rows, columns)[1:], frequencies, overlap)

    def band(self, low: float, high: float = 14) -> NDArray:
        """Return the mask of the frequencies from ``low`` to ``high``."""
        return (self.frequencies >= low) & (self.frequencies <= high)


@dataclass(frozen=True)
class Reading:
    """What the cells say about the noise."""

    sigma: float
    autocorrelation: NDArray
    doubtful: bool = False  # whether correlated noise and texture fit about alike


def read_noise(coefficients: NDArray, basis: CellBasis, variance: float) -> Reading:
    """Estimate the noise from the cells' ``coefficients``, (cells, pixels - 1).

    ``variance`` is that of the whole channel. A falling spectrum is texture or
    correlated noise. Noise is the same everywhere, so it shows as many cells with
    equal power, and it seldom makes up most of an image.
    """
    power = np.square(coefficients)
    white = np.sqrt(
        power[flat_cells(power, basis)][:, basis.band(HIGH_FREQUENCY)].mean()
    )
    upper_fall, middle_fall = _falls(power, basis)
    has_floor = upper_fall < 1.2 and middle_fall < 8  # white noise lies under the rest
    if has_floor and middle_fall < 1.6:
        return Reading(white, impulse())
    typical, share = _homogeneous_cells(coefficients, power)
    sill, autocorrelation, reach = _from_variogram(typical @ basis.vectors, basis.shape)
    explained = sill / variance
    evidence = share / explained
    if evidence < (1.2 if has_floor else 0.3) or (explained > 0.7 and reach > 4):
        return Reading(white, impulse(), doubtful=not has_floor)
    return Reading(np.sqrt(sill), autocorrelation, doubtful=evidence < 0.6)


def flat_cells(power: NDArray, basis: CellBasis) -> NDArray:
    """Return the cells with least power below the high frequencies.

    Choosing on other frequencies than are measured leaves white noise unbiased. All
    cells that are as quiet as noise alone are taken, and at least a tenth.
    """
    high = basis.band(HIGH_FREQUENCY)
    lower = power @ ~high
    order = np.argsort(lower, kind="stable")
    count = max(int(_FLAT_SHARE * len(order)), _LEAST_FLAT_CELLS)
    noise_only = power[order[:count]][:, high].mean() * np.count_nonzero(~high)
    return order[: max(count, np.count_nonzero(lower <= noise_only))]


def _falls(power: NDArray, basis: CellBasis) -> tuple[float, float]:
    """Return the quiet cells' upper and middle power over that at the very top.

    The ratios are lowered by three standard errors.
    """
    energy = power.sum(axis=1)
    quiet = power[energy <= np.quantile(energy, 0.25)]
    bands = [basis.band(11), basis.band(6, 8), basis.band(3, 5)]
    if not all(band.any() for band in bands):
        return 1.0, 1.0
    top, upper, middle = (quiet[:, band].mean() for band in bands)
    n_values = len(quiet) / basis.overlap * np.count_nonzero(bands[0])
    top = max(top, 1e-12) * np.exp(3 * np.sqrt(3 / n_values))
    return upper / top, middle / top


def _homogeneous_cells(coefficients: NDArray, power: NDArray) -> tuple[NDArray, float]:
    """Find the cells that share the lowest spectrum; return them and their share.

    Keep the cells below the median of the chi-square law that the current spectrum
    implies, estimate it again from them, and undo the bias of that trimming.
    """
    energy = power.sum(axis=1)
    spectrum = power[energy <= np.quantile(energy, 0.2)].mean(axis=0)
    for _ in range(_TRIMMING_ROUNDS):
        # Where noise is weak the image's own grain shows, so it counts for less.
        precisions = 1 / (spectrum + 0.1 * spectrum.mean())
        loads = spectrum * precisions
        unit = loads @ loads / loads.sum()
        freedom = loads.sum() / unit
        statistics, median = power @ precisions / unit, chdtri(freedom, 0.5)
        kept = statistics <= max(median, np.quantile(statistics, 0.02))
        shrinkage = 1 - (1 - 2 * chdtr(freedom + 2, median)) * loads / unit
        spectrum = power[kept].mean(axis=0) / shrinkage
    return coefficients[kept] / np.sqrt(shrinkage), 2 * kept.mean()


def _from_variogram(
    cells: NDArray, shape: tuple[int, ...]
) -> tuple[float, NDArray, int]:
    """Return the variance, autocorrelation and reach of the noise in mean-free cells.

    Differences between pixels survive the loss of the mean. They grow with the lag
    until the noise decorrelates; slower growth beyond that is the image's.
    """
    covariance = cells.T @ cells / len(cells)
    halves = (np.diag(covariance)[:, None] + np.diag(covariance)) / 2 - covariance
    rows, columns = np.indices(shape).reshape(2, -1)
    lags = (rows[:, None] - rows, columns[:, None] - columns)
    rings = np.maximum(*np.abs(lags)).ravel()
    by_ring = np.bincount(rings, halves.ravel()) / np.bincount(rings)
    level = np.append(by_ring[1:] < _LEVEL_GROWTH * by_ring[:-1], True)
    reach = int(level.argmax())
    sill = by_ring[min(reach + 1, len(by_ring) - 1)]
    # A sharp cut would ripple through the spectrum, drowning its weak parts.
    taper = np.cos(np.pi / 2 * np.clip((np.hypot(*lags) - reach) / 3, 0, 1)) ** 2
    sums, counts = np.zeros((2, *impulse().shape))
    at = (REACH + lags[0], REACH + lags[1])
    np.add.at(sums, at, (1 - halves / sill) * taper)
    np.add.at(counts, at, 1)
    return sill, sums / np.maximum(counts, 1), reach
