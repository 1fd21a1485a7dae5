"""Estimating an image's noise from the image alone."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import trim_mean

from ._cells import Cells
from ._images import check_image
from ._noise import Noise, channel_directions, impulse
from ._spectrum import HIGH_FREQUENCY, Reading, flat_cells, read_noise

# Rounding alone makes errors of 0.29 steps.
_ROUNDING_STEPS = 0.4
# Range of estimate / sigma in which an estimate's correlations describe that noise.
_AGREEMENT = (0.75, 1.2)
# A channel this much quieter than its sigma, relative to the others, has no noise.
_SILENT = 0.05


def estimate_sigma(
    image: ArrayLike, *, channel_axis: int | None = None
) -> float | NDArray:
    """Estimate the standard deviation of an image's additive Gaussian noise.

    The estimate comes from the spectrum of the flattest 8 x 8 cells. It allows for
    noise that is correlated between nearby pixels or between channels, for clipping
    and for NaN. An image's own grain counts as noise.

    Parameters
    ----------
    image : array-like of shape (height, width), or 3-D with `channel_axis`
        The noisy image, in any units.
    channel_axis : int, default=None
        The axis of the channels, if there is one.

    Returns
    -------
    float, or ndarray of shape (n_channels,) with `channel_axis`
        Sigma in the image's own units; 0 for a channel without noise.

    Warns
    -----
    UserWarning
        If correlated noise cannot be told from texture.

    See Also
    --------
    skssm.denoise_image : Makes this estimate unless it is given the noise.

    Examples
    --------
    >>> import numpy as np
    >>> from skssm.datasets import load_camera
    >>> from skssm.patches import estimate_sigma
    >>> noisy = load_camera() + np.random.default_rng(0).normal(0, 20, (512, 512))
    >>> round(estimate_sigma(noisy))
    20
    """
    sigma = blind_noise(check_image(image, channel_axis, "image")).sigma
    return float(sigma[0]) if channel_axis is None else sigma


def blind_noise(pixels: NDArray) -> Noise:
    """Estimate the noise of ``pixels`` (rows, columns, channels); warn if in doubt."""
    noise, doubtful = _estimate(pixels)
    if doubtful:
        sigma = ", ".join(f"{value:.3g}" for value in noise.sigma)
        warnings.warn(
            "The flattest parts of this image hold either correlated noise or "
            f"texture, so the estimate sigma = {sigma} may be far off. Give "
            "denoise_image a noise sample (noise_sample=), or sigma= for white noise.",
            stacklevel=3,
        )
    return noise


def noise_with_sigma(pixels: NDArray, sigma: NDArray) -> Noise:
    """Return noise of the stated level, with the correlations that ``pixels`` show.

    They are believed only if they account for that level. Otherwise it is white.
    """
    found, _ = _estimate(pixels)
    ratios = found.sigma / np.where(sigma > 0, sigma, np.inf)
    sigma = np.where(ratios < _SILENT * min(ratios.max(), 1), 0, sigma)
    ratios = ratios[sigma > 0]
    if np.all((ratios > _AGREEMENT[0]) & (ratios < _AGREEMENT[1])):
        return found.with_sigma(sigma)
    return Noise.white(sigma)


def _estimate(pixels: NDArray) -> tuple[Noise, bool]:
    if pixels.shape[:2] == (1, 1):
        return Noise.white(np.zeros(pixels.shape[2])), False
    cells = Cells.sample(pixels)
    identity = np.eye(pixels.shape[2])
    readings = [_read(cells, direction) for direction in identity]
    sigma = np.array([reading.sigma for reading in readings])
    noisy = sigma > _ROUNDING_STEPS * cells.steps
    readings = [reading for reading, keep in zip(readings, noisy, strict=True) if keep]
    mixing = np.diag(sigma)[noisy]
    if len(readings) > 1 and cells.usable[noisy].all(axis=0).any():
        unmixing = np.diag(1 / np.where(noisy, sigma, np.inf))[noisy]
        white = all(np.array_equal(r.autocorrelation, impulse()) for r in readings)
        directions = _directions(cells, unmixing, HIGH_FREQUENCY if white else 3)
        if not np.array_equal(directions, np.eye(len(readings))):
            readings = [_read(cells, direction) for direction in directions @ unmixing]
            mixing = np.diag([r.sigma for r in readings]) @ directions @ mixing
    autocorrelation = np.array([reading.autocorrelation for reading in readings])
    noise = Noise(mixing * cells.units, autocorrelation)
    return noise, any(reading.doubtful for reading in readings)


def _read(cells: Cells, direction: NDArray) -> Reading:
    """Read the noise of one weighted sum of the channels."""
    used = np.flatnonzero(direction)
    usable = cells.usable[used].all(axis=0)
    if not usable.any():
        return Reading(0.0, impulse())
    coefficients = sum(direction[c] * cells.coefficients[c, usable] for c in used)
    means = direction @ cells.means[:, usable]
    # Trimmed, or a few hot pixels would make any texture look faint.
    squares = (means - np.median(means)) ** 2 + np.mean(coefficients**2, axis=1)
    return read_noise(coefficients, cells.basis, trim_mean(squares, 0.02))


def _directions(cells: Cells, unmixing: NDArray, lowest: float) -> NDArray:
    """Return the mixes of the scaled channels whose noise is uncorrelated."""
    used, scales = unmixing.argmax(axis=1), unmixing.max(axis=1)
    usable = cells.usable[used].all(axis=0)
    coefficients = cells.coefficients[np.ix_(used, usable)] * scales[:, None, None]
    power = np.einsum("cna,cna->na", coefficients, coefficients)
    values = coefficients[:, flat_cells(power, cells.basis)][
        ..., cells.basis.band(lowest)
    ]
    values = values.reshape(len(used), -1).T
    return channel_directions(values, len(values) / cells.basis.overlap)
