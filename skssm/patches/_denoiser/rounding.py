"""The dtype of a result, and what rounding it to integers costs."""

from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skssm._utils.warn import warn
from skssm.patches._noise.record import Noise, typical_sigma
from skssm.patches._noise_estimation.blocks import Grid

_ROUNDING_VARIANCE = 1 / 12
# In decibels. A smaller loss is not worth a warning.
_MAX_LOSS = 1.0
# The share of the noise's variance that stays even in a blank image, if it is white.
_MIN_LEFT = 0.018
# Integers count photons if one photon adds this many steps or more, and the noise is
# nearly white. A photograph's noise is correlated, and its 8 bits are a file format.
_MIN_GAIN, _MAX_CORRELATION = 0.25, 0.3
# Under noise of more steps than this, rounding costs even a blank image under 0.2 dB.
_MAX_SIGMA = 10.0


def check_dtype(dtype: DTypeLike | None) -> np.dtype | None:
    """Return the output's ``dtype``, which must be of integers or floats, or None."""
    with suppress(TypeError):
        if dtype is None or np.dtype(dtype).kind in "iuf":
            return None if dtype is None else np.dtype(dtype)
    raise TypeError(
        f"dtype must be an integer or float type, such as 'float32'; got {dtype!r}."
    )


def default_dtype(
    images: NDArray, noise: Noise, channel_axis: int | None
) -> np.dtype | None:
    """Return float32 for integers that count few photons, and otherwise None.

    None keeps the dtype of ``images``, (n_images, *spatial, channels).
    """
    is_counts = (
        images.dtype.kind != "f"
        and np.max(noise.gain) >= _MIN_GAIN
        and noise.neighbour_correlation < _MAX_CORRELATION
        and typical_sigma(noise, images, channel_axis).max() < _MAX_SIGMA
    )
    return np.dtype(np.float32) if is_counts else None


def warn_if_rounding_costs(
    denoised: NDArray, noise: Noise, channel_axis: int | None
) -> None:
    """Warn if ``denoised``, (n_images, *spatial, channels), lost much to rounding.

    The error before rounding is taken to be that of an ideal Wiener filter on the
    spectra of the result's blocks, p v / (p + v) for power p and noise variance v,
    plus a least share of v.
    """
    if denoised.dtype.kind == "f":
        return
    lags, sigma = noise.autocorrelation, typical_sigma(noise, denoised, channel_axis)
    least = _MIN_LEFT * (1 if lags is None else max(lags.sum() / len(lags), 1))
    if not sigma.any() or least * np.mean(sigma[sigma > 0] ** 2) > 1:
        return
    grid, errors = Grid.spread(denoised.shape, 8, 500), []
    for c in np.flatnonzero(sigma):
        coefficients = grid.basis.transform(grid.read(denoised[..., c]))[1]
        power = coefficients[:, len(grid.basis.shading) - 1 :].astype(float) ** 2
        variance = sigma[c] ** 2
        kept = np.mean(power / (power + variance)) if power.size else 1.0
        rounding = _ROUNDING_VARIANCE / (3 * _ROUNDING_VARIANCE + variance)
        errors.append(variance * (max(kept - rounding, 0) + least))
    loss = 10 * np.log10(1 + _ROUNDING_VARIANCE / np.mean(errors))
    if loss > _MAX_LOSS:
        warn(
            f"Rounding the result to {denoised.dtype} costs about {loss:.0f} dB, as "
            "the noise that is left is less than one step. Pass dtype='float32'."
        )
