"""The noise of one channel, read from the DCT spectra of its flattest cells.

A cell is a square of 8 x 8 pixels, or as much of one as the image has room for.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import chdtr, chdtri

from skssm.patches._noise.covariance import impulse
from skssm.patches._noise.variogram import Variogram

# Frequencies run from 0 to 14, the sum of a cell's two DCT indices.
HIGH_FREQUENCY = 8
_FLAT_SHARE, _LEAST_FLAT_CELLS = 0.1, 30
_TRIMMING_ROUNDS = 12
# Texture only ever adds power, so a low quantile over frequencies is the noise.
_QUANTILE = 0.35
# Power at lower frequencies, over the noise, above which cells count as textured.
_TEXTURED = 1.5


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

    ``variance`` is that of the whole channel. A falling spectrum is shading, texture
    or correlated noise. Noise is the same everywhere, so it shows as many cells of
    equal power; it decorrelates within a cell; and it is seldom most of an image.
    The thresholds are empirical.
    """
    power = np.square(coefficients)
    white = Reading(np.sqrt(_white_variance(power, basis)), impulse())
    upper_fall, middle_fall = _falls(power, basis)
    if upper_fall < 1.2 and middle_fall < 1.6:
        return white
    typical, share = _homogeneous_cells(coefficients, power)
    whole = Variogram.from_cells(typical @ basis.vectors, basis.shape)
    variogram = whole if whole.levels_off else whole.without_shading()
    if variogram.sill < 0.15 * whole.sill:  # all is shading, as in an alpha channel
        return white if upper_fall < 3 else Reading(0.0, impulse())
    evidence, long_range = share * variance / whole.sill, variogram.reach > 3
    # What lies on a floor of white noise is most often texture.
    on_floor = middle_fall < 8 and (upper_fall < 1.2 or long_range)
    if on_floor:
        is_noise = evidence > 1.2 and share > 0.2 and whole.levels_off
    elif long_range:
        is_noise = evidence > 0.65 and whole.sill < 0.5 * variance
    else:
        is_noise = evidence > 0.3
    # Faint texture on white noise bends the spectrum little, and in few cells alike.
    if not is_noise or share * max(upper_fall - 1, (middle_fall - 1) / 10) < 0.1:
        unexplained = upper_fall > 1.6 or whole.sill > 20 * white.sigma**2
        return replace(white, doubtful=unexplained)
    doubtful = on_floor or evidence < 0.6 or variogram.sill < 0.5 * whole.sill
    harmless = variogram.sill < 0.01 * variance
    autocorrelation = variogram.autocorrelation()
    return Reading(np.sqrt(variogram.sill), autocorrelation, doubtful and not harmless)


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


def _white_variance(power: NDArray, basis: CellBasis) -> float:
    """Return the level of the flat cells' spectrum at high frequencies."""
    flat, high = power[flat_cells(power, basis)], basis.band(HIGH_FREQUENCY)
    spectrum, n_independent = flat.mean(axis=0), len(flat) / basis.overlap
    if n_independent < 10:  # too few to tell one frequency from another
        return spectrum[high].mean()
    # Overlapping cells err alike at all frequencies, which narrows the spread.
    freedom = len(flat) / max(basis.overlap / 4, 1)
    expected = chdtri(freedom, 1 - _QUANTILE) / freedom  # that quantile, for pure noise
    variance = np.quantile(spectrum[high], _QUANTILE) / expected
    if spectrum[~high].mean() < _TEXTURED * variance:
        return variance
    # Even the flattest cells hold texture, which fades last at the very top.
    top = spectrum[basis.band(12)]
    return min(variance, top.mean() * (1 + np.sqrt(0.5 / (n_independent * len(top)))))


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
