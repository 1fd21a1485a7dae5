"""The spectrum of the quietest blocks, and statistics that tell noise from texture.

Noise is about equally strong in every block, has no direction of its own in any, and
has random phases. Texture comes and goes, and lines its frequencies up along edges.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise_estimation.basis import Basis, band_means

# The inner radii of rings of frequencies, as shares of the Nyquist frequency.
WIDE_BANDS = (0.0, 0.13, 0.22, 0.33, 0.47, 0.64, 0.83, 1.03)
NARROW_BANDS = (0.0, 0.3, 0.55, 0.8, 1.03)
_OCTAVES = (0.0, 0.33, 0.64)
# The share of the blocks that is taken to hold little but noise.
_QUIET = 0.35
# A power, in the channel's unit, that keeps logarithms and ratios finite.
TINY = 1e-7


@dataclass(frozen=True)
class QuietSpectrum:
    """The mean power of the quietest blocks, at each frequency."""

    basis: Basis
    edges: tuple[float, ...]
    coefficients: NDArray  # (blocks, frequencies), of all blocks
    power: NDArray  # (frequencies,)
    bands: NDArray  # (frequencies, bands): it averages within each band
    levels: NDArray  # (bands,): the log of the power
    logs: NDArray  # (blocks, bands): each block's log power over that
    order: NDArray  # of the blocks, from the quietest to the busiest

    @classmethod
    def measure(
        cls, coefficients: NDArray, basis: Basis, edges: tuple[float, ...]
    ) -> Self:
        """Measure the blocks' ``coefficients``, (blocks, frequencies).

        In stationary noise, the parts of a block that are even and odd under a half
        turn are independent. Each is measured where the other is quiet, so that the
        choice of blocks causes no bias.
        """
        means, power = _partial_means(basis, edges), np.square(coefficients) + TINY
        count, weights = ceil(_QUIET * len(power)), np.sqrt((means[0] > 0).sum(axis=0))
        first = np.argsort(np.log(power @ means[0]) @ weights)[: 2 * count]
        odd, even = np.log(power @ (means[1:3] / power[first].mean(axis=0)[:, None]))
        band = np.searchsorted(edges, basis.radii, side="right") - 1
        spectra = []
        for own, other in [(odd, even), (even, odd)]:
            chosen = np.argsort(other @ weights)[:count]
            # An edge through the middle of a block shows in one part only.
            cut = np.exp(np.minimum(quantiles(own[chosen])[2] + 1.5 - own[chosen], 0))
            spectra.append((cut.T @ power[chosen])[band, np.arange(len(band))] / count)
        spectrum = np.where(basis.orders.sum(axis=0) % 2, *spectra) + TINY
        logs = np.log(power @ (means[0] / spectrum[:, None]))
        levels, order = np.log(spectrum @ means[0]), np.argsort(logs @ weights)
        return cls(basis, edges, coefficients, spectrum, means[0], levels, logs, order)

    @property
    def quiet(self) -> NDArray:
        """The indices of the quiet blocks."""
        return self.order[: ceil(_QUIET * len(self.order))]

    @property
    def shares(self) -> NDArray:
        """Each band's share of a block's frequencies; the first has the mean too."""
        counts = np.histogram(np.append(self.basis.radii, 0), [*self.edges, 2])[0]
        return counts / counts.sum()

    @property
    def band_statistics(self) -> NDArray:
        """(figures, bands), none of which depends on the unit or on its sign."""
        halves, logs = _partial_means(self.basis, self.edges)[3:], self.logs[self.quiet]
        ratios = np.minimum(self.coefficients[self.quiet] ** 2 / self.power, 1e9)
        figures = [
            self.levels - self.levels.mean(),
            self.levels - np.roll(self.levels, -1),
            self.levels - np.log(self.power) @ self.bands,
            unsigned(np.subtract(*np.log(self.power @ halves))),
            quantiles(self.logs),
            correlation(logs, np.roll(logs, -1, axis=1)),
            np.subtract(*np.log(ratios @ halves + TINY)).std(axis=0),
            np.mean(np.log(ratios**2 @ self.bands + TINY) - 2 * logs, axis=0),
        ]
        return np.vstack(figures)

    def coherence(self, other: NDArray) -> NDArray:
        """Return the quiet blocks' correlation with ``other`` coefficients, by band."""
        own, other = self.coefficients[self.quiet], other[self.quiet]
        products = np.array([own * other, own**2, other**2]) @ (
            self.bands / self.power[:, None]
        )
        return products[0] / (np.sqrt(products[1]) * np.sqrt(products[2]) + TINY)

    @property
    def phase_statistics(self) -> NDArray:
        """Moments and directedness by octave, in quiet and in busy blocks."""
        some = self.order[np.linspace(0, len(self.order) - 1, 80).astype(int)]
        white = self.coefficients[some] / np.sqrt(self.power)
        octaves = _partial_means(self.basis, _OCTAVES)[0].T > 0
        pixels = np.array([white[:, o] @ self.basis.vectors[o] for o in octaves])
        size, dot = pixels.shape[-1], np.vecdot
        pixels /= np.sqrt(dot(pixels, pixels) / size + TINY)[..., None]
        squares, planes = pixels**2, pixels.reshape(-1, *self.basis.shape)
        down = (planes[:, 1:, 1:] - planes[:, :-1, :-1]).reshape(3, len(some), -1)
        up = (planes[:, 1:, :-1] - planes[:, :-1, 1:]).reshape(3, len(some), -1)
        a, b, c = dot(down, down), dot(up, up), dot(down, up)  # the structure tensor
        odd = np.vstack([dot(squares, pixels), dot(squares[1:], pixels[:-1])])
        even = np.vstack([dot(squares, squares), dot(squares[1:], squares[:-1])])
        moments = np.arcsinh(np.vstack([unsigned(odd), even]) / size)
        figures = np.vstack([moments, np.hypot(a - b, 2 * c) / (a + b + TINY)])
        return figures.reshape(len(figures), 2, -1).mean(axis=2)


def unsigned(values: NDArray) -> NDArray:
    """Return whichever of ``values`` and their negative has a positive sum."""
    return values * np.sign(values.sum())


def quantiles(values: NDArray) -> NDArray:
    """Return five quantiles of each column, with the median in the middle."""
    ranks = np.multiply([0.04, 0.2, 0.5, 0.8, 0.96], len(values)).astype(int)
    return np.sort(values, axis=0)[ranks]


def correlation(first: NDArray, second: NDArray) -> NDArray:
    """Return the correlation of matching columns; 0 for a constant one."""
    a, b = (np.array(part.T, float, order="C") for part in (first, second))
    a, b = (part - part.sum(axis=1, keepdims=True) / len(first) for part in (a, b))
    return np.vecdot(a, b) / (np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)) + 1e-3)


@lru_cache(maxsize=256)
def _partial_means(basis: Basis, edges: tuple[float, ...]) -> NDArray:
    """Return (5, frequencies, bands) averages: whole, odd, even, tall and wide."""
    odd = basis.orders.sum(axis=0) % 2 == 1
    slant = np.subtract(*(basis.orders.T / basis.shape).T)
    parts = [True, odd, ~odd, slant > 0, slant < 0]
    return np.array([band_means(basis.radii, edges, part) for part in parts])
