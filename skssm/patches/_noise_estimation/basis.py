"""The basis in which the spectrum of a small block of pixels is measured."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

# A block with fewer pixels cannot spare six of them for its shading.
_MIN_SHADED = 24


@dataclass(frozen=True, eq=False)
class Basis:
    """The DCT of a block, with polynomials in place of its lowest frequencies.

    Smooth shading then stays in those few terms, and leaks into no others.
    """

    shape: tuple[int, int]
    shading: NDArray  # (terms, pixels): a quadratic surface, or only the mean
    vectors: NDArray  # (pixels - 1, pixels): all but the mean, the shading first
    orders: NDArray  # (2, pixels - 1): the DCT indices
    radii: NDArray  # (pixels - 1,): the frequencies, as shares of the Nyquist frequency

    def transform(self, values: NDArray) -> tuple[NDArray, NDArray]:
        """Return the means and the coefficients of blocks, (blocks, pixels).

        Gaps are filled with the shading of the known pixels, and the detail is scaled
        up so that white noise keeps its variance.
        """
        means = values.mean(axis=1)
        rest = values - means[:, None]
        if len(partial := np.flatnonzero(np.isnan(means))):
            known, terms = ~np.isnan(part := values[partial]), len(self.shading)
            counts = known.sum(axis=1, keepdims=True)
            mean = np.nansum(part, axis=1, keepdims=True) / np.maximum(counts, 1)
            part, smooth = part - mean, np.zeros(part.shape)
            for _ in range(10):  # This converges to the least squares fit.
                smooth = np.where(known, part, smooth) @ self.shading.T @ self.shading
            scale = np.sqrt((part.shape[1] - terms) / np.maximum(counts - terms, 1))
            means[partial] = mean[:, 0]
            rest[partial] = smooth + scale * np.where(known, part - smooth, 0)
        return means, rest.astype(np.float32) @ self.vectors.T


@lru_cache(maxsize=64)
def block_basis(shape: tuple[int, int]) -> Basis:
    """Return the basis of blocks of this shape."""
    orders = np.indices(shape).reshape(2, -1)
    low = orders.sum(axis=0) <= (2 if orders.shape[1] >= _MIN_SHADED else 0)
    cosines = np.kron(*(fft.dct(np.eye(side), axis=0, norm="ortho") for side in shape))
    powers = np.prod(orders[:, None] ** orders[:, low, None], axis=0)
    vectors, triangle = np.linalg.qr(np.vstack([powers, cosines[~low]]).T)
    vectors = (vectors * np.sign(np.diag(triangle))).T
    orders = np.hstack([orders[:, low], orders[:, ~low]])[:, 1:]
    shading, radii = vectors[: len(powers)], np.hypot(*(orders.T / shape).T)
    return Basis(shape, shading, vectors[1:].astype(np.float32), orders, radii)


def band_means(
    radii: NDArray, edges: tuple[float, ...], among: ArrayLike = True
) -> NDArray:
    """Return the (frequencies, bands) matrix that averages within rings.

    Only the frequencies ``among`` count. A ring that has none takes the nearest.
    """
    lower, upper = np.array(edges), np.append(edges[1:], np.inf)
    distances = np.maximum(lower - radii[:, None], radii[:, None] - upper).clip(0)
    distances += 10 * np.logical_not(among).reshape(-1, 1)
    members = distances == distances.min(axis=0)
    return (members / members.sum(axis=0)).astype(np.float32)
