"""The basis in which the noise of a small block of pixels is measured."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

# A block with fewer pixels cannot spare six of them for its shading.
_MIN_SHADED = 24


@dataclass(frozen=True)
class Basis:
    """An orthonormal basis of a block: its shading, and the DCT of the rest."""

    shape: tuple[int, int]
    shading: NDArray  # (terms, pixels): a quadratic surface, or only the mean
    vectors: NDArray  # (pixels - terms, pixels)
    orders: NDArray  # (2, pixels - terms): the DCT indices

    @cached_property
    def frequencies(self) -> NDArray:
        """The orders, as shares of the Nyquist frequency."""
        return self.orders / np.array(self.shape)[:, None]

    @cached_property
    def radii(self) -> NDArray:
        """The length of each frequency."""
        return np.hypot(*self.frequencies)

    @cached_property
    def high(self) -> NDArray:
        """The mask of the upper half of the frequencies."""
        return self.radii >= np.median(self.radii)

    def transform(self, values: NDArray) -> tuple[NDArray, NDArray]:
        """Return the means and the coefficients of blocks, (blocks, pixels).

        Gaps are filled with the shading of the known pixels, and the coefficients are
        scaled up so that white noise keeps its variance.
        """
        known, shading = ~np.isnan(values), self.shading
        counts = np.count_nonzero(known, axis=1)
        values = np.where(known, values, 0)
        means = values.sum(axis=1) / np.maximum(counts, 1)
        values -= means[:, None]
        if len(partial := np.flatnonzero(counts < known.shape[1])):
            known, rest = known[partial], values[partial] * known[partial]
            normal = np.tensordot(known, shading[:, None] * shading, (1, 2))
            normal += 1e-9 * np.eye(len(shading))
            fitted = np.linalg.solve(normal, (rest @ shading.T)[..., None])[..., 0]
            freedom = np.maximum(counts[partial, None] - len(shading), 1)
            rest -= known * (fitted @ shading)
            values[partial] = rest * np.sqrt(len(self.vectors) / freedom)
        return means, values @ self.vectors.T


@lru_cache(maxsize=8)
def block_basis(shape: tuple[int, int]) -> Basis:
    """Return the basis of blocks of this shape."""
    orders = np.indices(shape).reshape(2, -1)
    low = orders.sum(axis=0) <= (2 if orders.shape[1] >= _MIN_SHADED else 0)
    cosines = np.kron(*(fft.dct(np.eye(side), axis=0, norm="ortho") for side in shape))
    powers = np.prod(orders[:, None] ** orders[:, low, None], axis=0)
    vectors, triangle = np.linalg.qr(np.vstack([powers, cosines[~low]]).T)
    vectors = (vectors * np.sign(np.diag(triangle))).T
    return Basis(shape, vectors[: len(powers)], vectors[len(powers) :], orders[:, ~low])
