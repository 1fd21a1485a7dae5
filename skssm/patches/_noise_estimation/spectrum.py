"""The spectrum of noise that may be correlated, from the quietest blocks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import polygamma

from skssm.patches._noise.covariance import REACH
from skssm.patches._noise_estimation.basis import Basis

# A mix of channels with less than this share of the detail is a photograph's chroma.
CHROMA_DETAIL = 0.25
# An unevenness up to this may be sampling error.
UNEVEN = 0.15
# The share of the blocks that is taken to hold little but noise.
_QUIET = 0.2
# Where noise is weaker than this share of its mean power, the picture's own grain
# shows, so such frequencies count for less.
_WEAK = 0.1
# The most unevenness that stationary Gaussian noise shows over a real picture.
_EVEN = 1.15
# Noise all but never makes a block this many times as strong as the median one.
_MAX_ABOVE_MEDIAN = 4.0
# Width, in DCT orders, of the ring from which lower frequencies are extrapolated.
_RING = 2.5
# The power of texture, and that of shading, fall with these powers of the frequency.
# A slower fall could not be told from the noise's own.
_PICTURE_SLOPES = (3.0, 7.0)
# The noise's power is tried as exp(-k frequency^2), for these k along each axis.
_FALLS = np.geomspace(1, 100, 9)


@dataclass(frozen=True)
class QuietSpectrum:
    """The mean power of the quietest blocks, at each frequency."""

    basis: Basis
    coefficients: NDArray  # (blocks, frequencies)
    power: NDArray  # (frequencies,)
    chosen: NDArray  # (blocks, frequencies): which blocks were averaged

    @classmethod
    def measure(
        cls, coefficients: NDArray, basis: Basis, share: float = _QUIET
    ) -> Self:
        """Measure the blocks' ``coefficients``, (blocks, frequencies).

        In stationary noise, the parts of a block that are even and odd under a half
        turn are independent. Each is measured where the other is quiet, so that the
        choice of blocks causes no bias.
        """
        power = np.square(coefficients)
        odd = basis.orders.sum(axis=0) % 2 == 1
        halves = np.array([~odd, odd])
        totals = power.sum(axis=1)
        spectrum = power[totals <= np.median(totals)].mean(axis=0) + 1e-20
        for _ in range(3):
            energies = (halves / (spectrum + _WEAK * spectrum.mean())) @ power.T
            quiet = energies <= np.quantile(energies, share, axis=1, keepdims=True)
            chosen = quiet[::-1]
            # An edge through the middle of a block shows in one part only.
            for own, blocks in zip(energies, chosen, strict=True):
                blocks &= own <= _MAX_ABOVE_MEDIAN * np.median(own[blocks])
            means = chosen @ power / chosen.sum(axis=1, keepdims=True)
            spectrum = np.where(odd, means[1], means[0]) + 1e-20
        return cls(basis, coefficients, spectrum, chosen[1 * odd].T)

    @cached_property
    def unevenness(self) -> float:
        """The log of how much more the blocks vary than stationary Gaussian noise does.

        It is 0 for such noise, and more for texture or a camera's JPEG.
        """
        odd = self.basis.orders.sum(axis=0) % 2 == 1
        spreads = np.sqrt(self.power + _WEAK * self.power.mean())
        dispersions = [
            _dispersion(
                self.coefficients[self.chosen[:, band.argmax()]][:, band]
                / spreads[band]
            )
            for band in (odd & ~self.basis.high, ~odd & ~self.basis.high)
        ]
        return float(np.log(max(np.mean(dispersions) / _EVEN, 1)))

    def slope_gain(self, band: NDArray) -> float:
        """Return how much better a sloping spectrum fits ``band`` than a white one.

        This is twice the gain in log-likelihood per coefficient.
        """
        frequencies = self.basis.frequencies[:, band]
        design = np.vstack([np.ones(band.sum()), frequencies, frequencies.prod(axis=0)])
        logs = np.log(self.power[band] + 1e-4 * self.power.mean())
        fitted = np.linalg.lstsq(design.T, logs)[0] @ design
        return float(np.log(np.mean(np.exp(fitted - fitted.mean()))))

    def without_picture(self) -> Self:
        """Take off the texture that even the quietest blocks hold.

        Its power keeps rising towards the lowest frequencies, where that of noise
        levels off. So the lower half of the spectrum is fitted as power laws, plus a
        Gaussian and a constant, by Whittle's likelihood with equal weight on each ring.
        """
        low = ~self.basis.high
        radii, power = self.basis.radii[low], self.power[low]
        falls = np.reshape(np.meshgrid(_FALLS, _FALLS), (2, -1)).T
        humps = np.exp(-falls @ self.basis.frequencies[:, low] ** 2)
        laws = [radii**-slope for slope in _PICTURE_SLOPES]
        parts = np.stack(np.broadcast_arrays(humps, 1.0, *laws))
        parts *= (power / parts).min(axis=2, keepdims=True) / 2
        for _ in range(100):  # multiplicative steps, which keep the parts positive
            total = parts.sum(axis=0)
            shares = parts / (total * radii)
            steps = np.sum(shares * (power / total), axis=2) / shares.sum(axis=2)
            parts *= steps[..., None]
        total = parts.sum(axis=0)
        best = np.argmin((np.log(total) + power / total) @ (1 / radii))
        result = self.power.copy()
        # Too low a level costs more than too high, so go only half of the way.
        result[low] *= np.sqrt(parts[:2, best].sum(axis=0) / total[best])
        return replace(self, power=result)

    def autocovariance(self, lowest: float) -> NDArray:
        """Return the autocovariance at all lags, with lag 0 in the middle.

        Up to the order ``lowest`` even quiet blocks are mostly picture, and the
        spectrum is extrapolated from above, as a Gaussian.
        """
        shape, orders = self.basis.shape, self.basis.orders
        grid = np.indices(shape)
        measured = np.full(shape, np.inf)
        measured[*orders] = self.power
        radii = max(shape) * np.hypot(*(grid / np.reshape(shape, (2, 1, 1))))
        known = np.isfinite(measured)
        ring = known & (radii > lowest) & (radii <= lowest + _RING)
        ring = ring if ring.sum() >= 3 else known
        design = np.column_stack([np.ones(ring.sum()), *grid[:, ring] ** 2])
        fitted = np.linalg.lstsq(design, np.log(measured[ring]))[0]
        slopes = np.minimum(fitted[1:], 0)
        peak = np.mean(np.log(measured[ring]) - design[:, 1:] @ slopes)
        extrapolated = np.exp(peak + np.tensordot(slopes, grid**2, 1))
        inner = ~known | (radii <= lowest)
        spectrum = np.where(inner, np.minimum(2 * measured, extrapolated), measured)
        smooth = np.exp(ndimage.gaussian_filter(np.log(spectrum), 0.7, mode="nearest"))
        spectrum = smooth * spectrum.sum() / smooth.sum()
        # The sum runs over both signs of each frequency, and ends at Nyquist's.
        skewed = spectrum * self._skew()
        lags = np.arange(-REACH[2], REACH[2] + 1)
        cosines, sines = [], []
        for side in shape:
            angles = np.pi * np.outer(lags, np.arange(side + 1)) / side
            weights = np.r_[0.5, np.ones(side - 1), 0.5] / side
            weights = weights * (np.abs(lags) < side)[:, None]
            cosines.append(weights * np.cos(angles))
            sines.append(weights * np.sin(angles))
        variance = spectrum.mean()
        spectrum, skewed = (np.pad(s, (0, 1), mode="edge") for s in (spectrum, skewed))
        result = cosines[0] @ spectrum @ cosines[1].T + sines[0] @ skewed @ sines[1].T
        return result * variance / result[REACH[2], REACH[2]]

    def _skew(self) -> NDArray:
        """Return how much more power one diagonal has than the other, from -1 to 1.

        Cosines alone cannot tell them apart; their correlation with sines does.
        """
        shape, orders = self.basis.shape, self.basis.orders
        waves = [
            np.sin(np.pi * np.outer(order, np.arange(side) + 0.5) / side)
            for order, side in zip(orders, shape, strict=True)
        ]
        sines = (waves[0][:, :, None] * waves[1][:, None]).reshape(len(orders.T), -1)
        used = self.chosen.any(axis=1)
        first = self.coefficients[used] * self.chosen[used]
        second = (
            self.coefficients[used] @ (self.basis.vectors @ sines.T) * self.chosen[used]
        )
        norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
        skew = np.zeros(shape)
        skew[*orders] = np.einsum("nf,nf->f", first, second) / (norms + 1e-30)
        return ndimage.gaussian_filter(skew, 0.7, mode="nearest")


def _dispersion(rows: NDArray) -> float:
    """Return the variance of the rows' log energy, over that of Gaussian rows."""
    scatter, energies = rows.T @ rows, np.einsum("nf,nf->n", rows, rows)
    if not energies.any():
        return 1.0
    freedom = energies.sum() ** 2 / np.sum(scatter**2)
    observed = np.var(np.log(energies + 1e-3 * energies.mean()))
    return float(observed / polygamma(1, freedom / 2))
