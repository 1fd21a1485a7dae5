"""What the denoiser sees of noise: one interface, and a class for each kind.

A model maps a block of pixels, (*spatial, channels) with NaN for the missing ones, to
values whose noise is additive, stationary and Gaussian, and maps their estimates back.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._noise.anscombe import anscombe, inverse_anscombe
from skssm.patches._noise.clipping import unclip
from skssm.patches._noise.covariance import Covariance
from skssm.patches._noise.rician import rician_amplitude

# Noise all but never makes a square of equal pixels this wide.
_CONSTANT_SIDE = 5
# Width of the local mean that is kept out of the division by a map. A narrower one
# carries noise past the denoiser, and a wider one prints a rough map on the picture.
_TREND_WIDTH = 4.0
# Below this mean count, a square of zeros is likelier to be darkness than padding.
_DARK_COUNT = 0.5
# In sigmas. A pixel this far from its estimate is a sentinel, and holds no photons.
_FAR = 10.0
# Sentinels are cut to this many counts, so that the transforms cannot overflow.
_MAX_COUNTS = 1e30


@dataclass(frozen=True)
class NoiseModel:
    """Gaussian noise, perhaps clipped, and perhaps with a map of its level."""

    covariance: Covariance  # of the stabilized values
    sigma: NDArray  # (channels,) or (*spatial, channels), in the image's units
    limits: NDArray  # (2, channels): where the noise was clipped, or infinite

    def crop(self, span: tuple[slice, ...]) -> Self:
        """Return the model for a block of the image."""
        return replace(self, sigma=self.sigma[span]) if self.sigma.ndim > 1 else self

    def is_noisy(self, values: NDArray) -> NDArray:
        """Say which ``values`` hold noise. The others are to be left as they are."""
        noisy = (values >= self.limits[0]) & (values <= self.limits[1])
        return noisy & (self.covariance.sigma > 0) & ~self._is_exact(values)

    def stabilize(self, values: NDArray) -> NDArray:
        """Return values whose noise has `covariance`; perhaps ``values`` itself."""
        if self.sigma.ndim == 1:
            return values
        with np.errstate(over="ignore"):
            return (values - _trend(values, self.sigma)) / _positive(self.sigma)

    def invert(self, denoised: NDArray, values: NDArray) -> NDArray:
        """Take an estimate of the stabilized ``values`` to the image's units."""
        estimate = self._mean(denoised, values)
        for c in np.flatnonzero(np.isfinite(self.limits).any(axis=0)):
            (low, high), sigma = self.limits[:, c], self._sigma_at_limits(int(c))
            estimate[..., c] = unclip(estimate[..., c], low, high, sigma)
        return estimate

    def variance(self, estimate: NDArray) -> NDArray:
        """Return the noise's variance at each pixel, were it not clipped."""
        return np.broadcast_to(self.sigma**2, estimate.shape)

    def _mean(self, denoised: NDArray, values: NDArray) -> NDArray:
        """Return a new array of the pixels' expected values."""
        if self.sigma.ndim == 1:
            return denoised.copy()
        return denoised * _positive(self.sigma) + _trend(values, self.sigma)

    def _sigma_at_limits(self, channel: int) -> NDArray:
        return np.array([_positive(self.sigma[..., channel])] * 2)

    def _is_exact(self, values: NDArray) -> NDArray:
        return _constant_areas(values) | (self.sigma == 0)


@dataclass(frozen=True)
class RicianNoise(NoiseModel):
    """The magnitude of a signal with complex Gaussian noise.

    It is filtered as Gaussian noise. That overstates the level in the background,
    where there is no detail to lose.
    """

    def invert(self, denoised: NDArray, values: NDArray) -> NDArray:
        """Take the mean magnitude to the signal's amplitude."""
        means, sigma = super().invert(denoised, values), _positive(self.sigma)
        with np.errstate(over="ignore"):
            amplitudes = sigma * rician_amplitude(means / sigma)
        return np.where(self.sigma > 0, amplitudes, means)


@dataclass(frozen=True)
class PoissonNoise(NoiseModel):
    """Photon noise, with variance = gain * (mean - offset) + sigma^2."""

    gain: NDArray  # (channels,), positive
    offset: NDArray  # (channels,)

    def stabilize(self, values: NDArray) -> NDArray:
        """Apply the generalized Anscombe transform."""
        return anscombe(self._counts(values))

    def variance(self, estimate: NDArray) -> NDArray:
        """Return the noise's variance at each pixel, were it not clipped."""
        return self.gain**2 * np.maximum(self._counts(estimate), 0)

    def _counts(self, values: NDArray) -> NDArray:
        """Return counts, shifted so that their variance equals their mean."""
        with np.errstate(over="ignore"):
            counts = (values - self.offset) / self.gain + (self.sigma / self.gain) ** 2
        return np.clip(counts, -_MAX_COUNTS, _MAX_COUNTS)

    def _mean(self, denoised: NDArray, values: NDArray) -> NDArray:
        read_noise = self.sigma / self.gain
        counts = list(map(inverse_anscombe, np.moveaxis(denoised, -1, 0), read_noise))
        # Padding may lie below the offset, and would count as negative light.
        photons = np.where(self._is_exact(values), np.nan, self._counts(values))
        for estimated, seen in zip(counts, np.moveaxis(photons, -1, 0), strict=True):
            estimated *= _brightness_factor(estimated, seen)
        return self.offset + self.gain * (np.stack(counts, axis=-1) - read_noise**2)

    def _sigma_at_limits(self, channel: int) -> NDArray:
        counts = np.where(np.isinf(self.limits), 0, self._counts(self.limits))
        return self.gain[channel] * np.sqrt(np.maximum(counts[:, channel], 1e-12))

    def _is_exact(self, values: NDArray) -> NDArray:
        return _constant_areas(values) & (np.abs(self._counts(values)) > _DARK_COUNT)


def _brightness_factor(estimated: NDArray, seen: NDArray) -> float:
    """Return what makes the ``estimated`` counts add up to those ``seen``.

    The inverse transform is unbiased for a perfect estimate. A real one blurs edges in
    the square root, and leaves some noise.
    """
    known = np.abs(seen - estimated) < _FAR * np.sqrt(estimated + 1)
    total = estimated.sum(where=known)
    return max(seen.sum(where=known) / total, 0) if total > 0 else 1.0


def _positive(sigma: NDArray) -> NDArray:
    """Return a level to divide by, also where there is no noise."""
    return np.where(sigma > 0, sigma, sigma.max() or 1.0)


def _trend(values: NDArray, sigma: NDArray) -> NDArray:
    """Return a wide local mean. Dividing it by a map would print the map on it."""
    known = ~np.isnan(values) & (sigma > 0)
    trend = np.zeros_like(values)
    for c in np.flatnonzero(known.reshape(-1, known.shape[-1]).any(axis=0)):
        channel, level = values[..., c], _positive(sigma[..., c])
        weights = known[..., c] * np.maximum(level.min() / level, 1e-3) ** 2
        # Hot pixels and sentinels would spread.
        low, high = np.quantile(channel[known[..., c]], [0.02, 0.98], method="nearest")
        above = np.where(known[..., c], np.clip(channel, low, high) - low, 0)
        sums, weights = (
            ndimage.gaussian_filter(part, _TREND_WIDTH, truncate=3)
            for part in (above * weights, weights)
        )
        trend[..., c] = low + sums / np.maximum(weights, 1e-30)
    return trend


def _constant_areas(values: NDArray) -> NDArray:
    """Find the squares of equal pixels: padding, saturation or graphics."""
    constant = np.zeros(values.shape, dtype=bool)
    for plane in combinations(range(values.ndim - 1), 2):
        line = values.swapaxes(0, max(plane, key=lambda axis: values.shape[axis]))
        equal = line[1:] == line[:-1]
        if not np.any(equal[2:] & equal[1:-1] & equal[:-2]):
            continue
        size = [_CONSTANT_SIDE if axis in plane else 1 for axis in range(values.ndim)]
        known = np.where(np.isnan(values), np.inf, values)
        lowest = ndimage.minimum_filter(known, size)
        centres = lowest == ndimage.maximum_filter(known, size)
        constant |= ndimage.maximum_filter(centres, size)
    return constant
