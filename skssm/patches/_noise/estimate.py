"""An image's noise, from the image alone or with what the user states of it."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import trim_mean

from skssm.patches._input.images import check_image, overview
from skssm.patches._noise.cells import Cells
from skssm.patches._noise.covariance import Covariance, impulse
from skssm.patches._noise.sample import channel_directions
from skssm.patches._noise.spectrum import (
    HIGH_FREQUENCY,
    Reading,
    flat_cells,
    read_noise,
)

# Rounding alone makes errors of 0.29 steps.
_ROUNDING_STEPS = 0.4
# Range of estimate / sigma in which an estimate's correlations describe that noise.
_AGREEMENT = (0.7, 1.2)
# White noise cannot pass for a coarse grain, so its level need agree only roughly.
_COARSE_GRAIN, _ROUGH_AGREEMENT = 2.0, (0.6, 1.7)
# Share of the stated variance from which a white floor counts as all the noise.
_WHITE_FLOOR = 0.75
# A channel this much quieter than its sigma, relative to the others, has no noise.
_SILENT = 0.1
# No texture explains an estimate this many times the stated sigma.
_OTHER_UNITS = 50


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


def blind_noise(pixels: NDArray) -> Covariance:
    """Estimate the noise of ``pixels`` (rows, columns, channels); warn if in doubt."""
    noise, doubtful = _estimate(pixels)
    if doubtful:
        warnings.warn(
            "The flattest parts of this image hold either correlated noise or "
            f"texture, so the estimate sigma = {_listed(noise.sigma)} may be far off. "
            "Give denoise_image a noise sample (noise_sample=), or sigma= if the noise "
            "is white.",
            stacklevel=3,
        )
    return noise


def noise_with_sigma(pixels: NDArray, sigma: NDArray) -> Covariance:
    """Return noise of the stated level, with the correlations that ``pixels`` show.

    They are believed only if they account for that level. Otherwise it is white.
    """
    found, doubtful = _estimate(pixels)
    sigma = _silenced(sigma, found, doubtful)
    ratios = found.sigma[sigma > 0] / sigma[sigma > 0]
    coarse = np.sum(found.autocorrelation**2) > _COARSE_GRAIN * len(found.mixing)
    # If a white floor alone explains sigma, the coarse part is the image's texture.
    taps = np.pad([1, -4, 6, -4, 1], 13) / 6
    coarse = coarse and np.all(
        np.mean(found.autocorrelation @ taps @ taps) * ratios**2 < _WHITE_FLOOR
    )
    low, high = _ROUGH_AGREEMENT if coarse else _AGREEMENT
    if np.all((ratios > low) & (ratios < high)):
        return found.with_sigma(sigma)
    warned = _warn_of_other_units(pixels, sigma, found)
    if not warned and doubtful and ratios.max() < low:
        warnings.warn(
            f"This image has no white noise as strong as sigma = {_listed(sigma)}. If "
            "its noise is correlated, a noise sample (noise_sample=) is needed.",
            stacklevel=3,
        )
    return Covariance.white(sigma, 2)


def noise_with_sample(
    pixels: NDArray, sampled: Covariance, sigma: NDArray | None
) -> Covariance:
    """Return the ``sampled`` noise, at the level ``sigma`` if that is stated.

    A sample of one channel stands for each channel that has noise.
    """
    found, doubtful = _estimate(pixels)
    level, n_channels = sampled.sigma if sigma is None else sigma, pixels.shape[2]
    if len(sampled.sigma) < n_channels:
        level = _silenced(level, found, doubtful)
        sampled = Covariance(
            np.eye(n_channels), sampled.autocorrelation[[0] * n_channels]
        )
    _warn_of_other_units(pixels, level, found)
    return sampled.with_sigma(level)


def _warn_of_other_units(pixels: NDArray, sigma: NDArray, found: Covariance) -> bool:
    """Warn, and return True, if ``sigma`` cannot be in the units of ``pixels``."""
    too_low = np.all((found.sigma > _OTHER_UNITS * sigma)[sigma > 0])
    if not (sigma.any() and (too_low or _exceeds_range(sigma, pixels))):
        return False
    warnings.warn(
        f"The stated noise, sigma = {_listed(sigma)}, seems to be in other units than "
        f"the image, whose noise measures {_listed(found.sigma)}. Nothing is rescaled "
        "by dtype.",
        stacklevel=4,
    )
    return True


def _silenced(sigma: NDArray, found: Covariance, doubtful: bool) -> NDArray:
    ratios = found.sigma / np.where(sigma > 0, sigma, np.inf)
    # A doubtful reading may have missed most of a channel's noise.
    threshold = (1e-4 if doubtful else _SILENT) * min(ratios.max(), 1)
    return np.where(ratios < threshold, 0, sigma)


def _exceeds_range(sigma: NDArray, pixels: NDArray) -> bool:
    """Say whether noise this strong would have spread every channel much wider."""
    samples = {c: overview(pixels[..., c]) for c in np.flatnonzero(sigma)}
    return all(
        values.size > 64 and values.min() < values.max() < values.min() + sigma[c] / 2
        for c, values in samples.items()
    )


def _listed(sigma: NDArray) -> str:
    return ", ".join(f"{value:.3g}" for value in sigma)


def _estimate(pixels: NDArray) -> tuple[Covariance, bool]:
    if pixels.shape[:2] == (1, 1):
        return Covariance.white(np.zeros(pixels.shape[2]), 2), False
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
    noise = Covariance(mixing * cells.units, autocorrelation)
    return noise, any(cells.enlarged) or any(r.doubtful for r in readings)


def _read(cells: Cells, direction: NDArray) -> Reading:
    """Read the noise of one weighted sum of the channels."""
    used = np.flatnonzero(direction)
    usable = cells.usable[used].all(axis=0)
    if not usable.any():
        return Reading(0.0, impulse())
    coefficients = np.tensordot(
        direction[used], cells.coefficients[np.ix_(used, usable)], 1
    )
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
    flat = coefficients[:, flat_cells(power, cells.basis)]
    values = flat[..., cells.basis.band(lowest)].reshape(len(used), -1).T
    return channel_directions(values, len(values) / cells.basis.overlap)
