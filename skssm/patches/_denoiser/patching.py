"""Reading patches from a block of an image, and averaging estimates back into it.

A block is (channels, rows, columns), in units of the noise. A patch is named by its
corner, the flat index of its top left pixel, and is flattened channel first.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from skssm.patches._model.whitening import Whitening
from skssm.patches._noise.covariance import REACH, impulse, stationary_covariance

# Least noise variance in any direction: a measured spectrum is no more exact.
_NOISE_FLOOR = 0.025
_KAISER_BETA = 2.0


class Patching:
    """The patches of about ``side`` x ``side`` pixels in blocks like ``block``.

    ``lags`` is the noise's autocovariance, (channels, channels, lag, lag).
    ``mean_free`` says whether patches lose each channel's mean before whitening.
    """

    def __init__(
        self, block: NDArray, side: int, lags: NDArray, mean_free: bool
    ) -> None:
        self.block_shape, self.dtype = block.shape, block.dtype
        self.n_channels, height, width = block.shape
        self.shape = _patch_shape(side, height, width)
        self.positions = (height - self.shape[0] + 1, width - self.shape[1] + 1)
        indices = np.indices((self.n_channels, *self.shape)).reshape(3, -1)
        self.offsets = np.ravel_multi_index(tuple(indices), block.shape)
        # Pixels per independent value of the noise: 1 if it is white.
        self.grain = float(np.einsum("ccij,ccij->", lags, lags)) / self.n_channels
        self._whitening = _whitening(lags, self.shape, mean_free)

    def lines(self, stride: int = 1) -> tuple[NDArray, NDArray]:
        """Return rows and columns of corners whose patches cover the block."""
        rows, columns = (
            np.union1d(np.arange(0, count, min(stride, side)), count - 1)
            for count, side in zip(self.positions, self.shape, strict=True)
        )
        return rows, columns

    def corners(self, rows: NDArray, columns: NDArray) -> NDArray:
        """Return the corners at all these rows and columns, in reading order."""
        return (rows[:, None] * self.block_shape[2] + columns).ravel()

    def indices(self, corners: NDArray) -> NDArray:
        """Return the flat indices of the patches' pixels: ``corners.shape + (d,)``."""
        return corners[..., None] + self.offsets

    def means(self, patches: NDArray) -> NDArray:
        """Return ``patches`` (n, d) with every channel replaced by its mean."""
        area = self.shape[0] * self.shape[1]
        means = patches.reshape(-1, area) @ np.full(area, 1 / area, self.dtype)
        return np.repeat(means, area).reshape(patches.shape)

    def whiten(self, patches: NDArray) -> NDArray:
        """Make the noise of ``patches`` white."""
        if self._whitening is None:
            return patches
        return patches @ self._whitening.forward.astype(self.dtype)

    def unwhiten(self, patches: NDArray) -> NDArray:
        """Undo `whiten`."""
        if self._whitening is None:
            return patches
        return patches @ self._whitening.backward.astype(self.dtype)


class Canvas:
    """A weighted, windowed average of overlapping patch estimates."""

    def __init__(self, patching: Patching) -> None:
        self._patching = patching
        self._sums = np.zeros(patching.block_shape, patching.dtype)
        self._weights = np.zeros(patching.block_shape[1:], patching.dtype)
        self._tapers = [np.kaiser(side, _KAISER_BETA) for side in patching.shape]
        window = np.tile(np.outer(*self._tapers).ravel(), patching.n_channels)
        self._window = window.astype(patching.dtype)

    def add(self, indices: NDArray, estimates: NDArray, weights: NDArray) -> None:
        """Add ``estimates`` (..., d), which it overwrites, with ``weights`` (...)."""
        weights = np.broadcast_to(weights, indices.shape[:-1])
        estimates *= weights[..., None]
        estimates *= self._window
        np.add.at(self._sums.ravel(), indices.ravel(), estimates.ravel())
        np.add.at(self._weights.ravel(), indices[..., 0].ravel(), weights.ravel())

    def average(self) -> NDArray:
        """Return the block."""
        totals = self._weights  # so far at the corners only
        for axis, taper in enumerate(self._tapers):
            origin = -(len(taper) // 2)
            totals = convolve1d(totals, taper, axis, mode="constant", origin=origin)
        return self._sums / totals


def _patch_shape(side: int, height: int, width: int) -> tuple[int, int]:
    """Shrink a square to leave many patches, and lengthen it in a thin block."""
    limits = [min((height + 1) // 2, REACH[2] + 1), min((width + 1) // 2, REACH[2] + 1)]
    short = min(side, *limits)
    long = min(side * side // short, max(limits))
    return (short, long) if height <= width else (long, short)


def _whitening(
    lags: NDArray, shape: tuple[int, int], mean_free: bool
) -> Whitening | None:
    """Return None for white noise. The map commutes with turning a patch over."""
    n_channels, area = len(lags), shape[0] * shape[1]
    if np.allclose(lags, np.multiply.outer(np.eye(n_channels), impulse())):
        return None
    covariance = stationary_covariance(lags, shape)
    if mean_free:
        means = np.kron(np.eye(n_channels), np.full((area, area), 1 / area))
        rest = np.eye(len(means)) - means
        covariance = rest @ covariance @ rest + means
    values, vectors = np.linalg.eigh(covariance)
    spreads = np.sqrt(np.maximum(values, 0) + _NOISE_FLOOR)
    forward, backward = (vectors / spreads) @ vectors.T, (vectors * spreads) @ vectors.T
    return Whitening(forward, backward, np.log(spreads).sum())
