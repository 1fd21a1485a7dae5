"""The autocorrelation of noise, from cells that have lost their mean.

The variogram, half the mean squared difference of pixels at each lag, survives that
loss. It grows until the noise decorrelates and then stays at its sill, the variance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise.covariance import REACH, impulse

# The variogram has levelled off once a further lag adds less than this.
_LEVEL_GROWTH = 1.08


@dataclass(frozen=True)
class Variogram:
    """One entry for every pair of pixels in a cell."""

    lags: NDArray  # (2, pairs), in rows and in columns
    values: NDArray  # (pairs,)

    @classmethod
    def from_cells(cls, cells: NDArray, shape: tuple[int, ...]) -> Self:
        """Measure flattened ``cells`` (n, pixels) of this shape."""
        products = cells.T @ cells / len(cells)
        values = (np.diag(products)[:, None] + np.diag(products)) / 2 - products
        places = np.indices(shape).reshape(2, -1)
        return cls((places[..., None] - places[:, None]).reshape(2, -1), values.ravel())

    @property
    def rings(self) -> NDArray:
        """The larger of each pair's two lags."""
        return np.abs(self.lags).max(axis=0)

    @property
    def profile(self) -> NDArray:
        """The mean value in each ring."""
        return np.bincount(self.rings, self.values) / np.bincount(self.rings)

    @property
    def reach(self) -> int:
        """The first ring after which the values stop growing; else the last."""
        level = self.profile[1:] < _LEVEL_GROWTH * self.profile[:-1]
        return int(np.append(level, True).argmax())

    @property
    def levels_off(self) -> bool:
        """Whether the growth ends within a cell."""
        return self.reach < self.rings.max()

    @property
    def sill(self) -> float:
        """The variance of the noise."""
        return float(self.profile[: self.reach + 2][-1])

    def without_shading(self) -> "Variogram":
        """Remove the quadratic growth that gradients add, as the far lags show it."""
        rows, columns = self.lags
        terms = np.column_stack([rows**2, columns**2, rows * columns, rows**0])
        far = self.rings > self.rings.max() / 2
        fitted = np.linalg.lstsq(terms[far], self.values[far])[0]
        return Variogram(self.lags, self.values - terms[:, :3] @ fitted[:3])

    def autocorrelation(self) -> NDArray:
        """Return the autocorrelation at all lags, with lag 0 in the middle."""
        # A sharp cut would ripple through the spectrum, drowning its weak parts.
        beyond = np.clip((np.hypot(*self.lags) - self.reach) / 3, 0, 1)
        tapered = (1 - self.values / self.sill) * np.cos(np.pi / 2 * beyond) ** 2
        sums, counts = np.zeros((2, *impulse().shape))
        np.add.at(sums, tuple(REACH[2] + self.lags), tapered)
        np.add.at(counts, tuple(REACH[2] + self.lags), 1)
        return sums / np.maximum(counts, 1)
