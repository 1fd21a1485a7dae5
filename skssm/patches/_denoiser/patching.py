"""The patches of a block, and the average of their estimates.

A block is (channels, images, *spatial), in units of the noise; no patch spans two
images. A patch is named by its corner, the flat index of its first pixel in the first
channel, and is flattened channel first.
"""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial, reduce
from math import prod

import numpy as np
from numpy.linalg import eigh
from numpy.typing import NDArray

from skssm.patches._denoiser.kernel.groups import window_sums
from skssm.patches._noise.covariance import stationary_covariance

# Least variance of correlated noise in any direction: a measured spectrum is no more
# exact, and below it the filters would keep what they take for signal.
_NOISE_FLOOR = 0.025
# Longest side of a thin block's lengthened patches. Longer ones match too few others.
_LONGEST_SIDE = 16

_taper = cache(partial(np.kaiser, beta=2.0))


class Patching:
    """The patches of one ``shape`` in blocks like ``block``.

    ``lags`` is the noise's autocovariance, (channels, channels, *lag).
    """

    def __init__(self, block: NDArray, shape: Sequence[int], lags: NDArray) -> None:
        self.dtype, self.lags = block.dtype, lags
        self.is_white = np.count_nonzero(np.abs(lags) > 1e-8) == len(block)
        self.block_shape, self.shape = block.shape[1:], (1, *shape)
        self.area = prod(self.shape)
        self.positions = np.subtract(self.block_shape, self.shape) + 1
        self._steps = np.cumprod([1, *self.block_shape[::-1]])[::-1]
        channels = self._steps[0] * np.arange(len(block))[:, None]
        self.offsets = np.ravel(channels + self.corners(map(np.arange, self.shape)))
        self._tapers = [_taper(side) for side in self.shape]
        window = reduce(np.multiply.outer, self._tapers, np.ones(len(block)))
        self.window = window.ravel().astype(self.dtype)
        # Pixels per independent value of the noise: 1 if it is white.
        self.grain = float(np.square(np.diagonal(lags)).sum()) / len(block)

    @cached_property
    def noise_covariance(self) -> NDArray:
        """The covariance of the noise in a patch, (d, d)."""
        if self.is_white:
            return np.eye(len(self.offsets))
        values, vectors = eigh(stationary_covariance(self.lags, self.shape[1:]))
        return (vectors * (np.maximum(values, 0) + _NOISE_FLOOR)) @ vectors.T

    def lines(self, stride: int = 1) -> list[NDArray]:
        """Return positions along each axis whose patches cover the block."""
        return [
            np.append(np.arange(0, count - 1, min(stride, side)), count - 1)
            for count, side in zip(self.positions, self.shape, strict=True)
        ]

    def corners(self, lines: Iterable[NDArray]) -> NDArray:
        """Return the corners at all combinations of positions, in reading order."""
        terms = map(np.multiply, lines, self._steps[1:])
        return reduce(np.add.outer, terms).ravel()

    def means(self, block: NDArray, row_step: int = 1) -> NDArray:
        """Return each channel's mean over the patch at each corner, (c, pixels).

        The rows that ``row_step`` skips count as zero.
        """
        boxes = [np.full(side, 1 / side) for side in self.shape]
        boxes[-2][np.arange(self.shape[-2]) % row_step > 0] = 0
        return self._sums(block, boxes, 1).reshape(len(block), -1)

    def spread(self, weights: NDArray) -> NDArray:
        """Return the sum of the windows, given their ``weights`` at the corners."""
        return self._sums(weights, self._tapers, -1).reshape(-1, *self.block_shape)

    def _sums(self, values: NDArray, taps: list[NDArray], sign: int) -> NDArray:
        # Sums that wrap around an edge are harmless: no patch has its corner there.
        values = values.ravel()
        for axis_taps, step in zip(taps[1:], self._steps[2:], strict=True):
            values = window_sums(values, axis_taps.astype(self.dtype), sign * step)
        return values


def patch_shape(
    block: NDArray, side: int, aspect: NDArray, shared: bool = False
) -> list[int]:
    """Leave half of a short axis free, unless other images bring more patches."""
    lengths = np.array(block.shape[2:])
    limits = lengths if shared else np.clip((lengths + 1) // 2, 2, lengths)
    return box_within(side, np.minimum(limits, _LONGEST_SIDE), aspect)


def box_within(side: int, limits: NDArray, aspect: NDArray) -> list[int]:
    """Return a box of a cube's size, with sides in proportion to ``aspect``.

    A side that is cut to its limit, or raised to 1, is made up for by the others.
    """
    shape, size = [0] * len(limits), float(side ** len(limits))
    rest = list(range(len(limits)))
    while rest:
        shares = aspect[rest] * (size / aspect[rest].prod()) ** (1 / len(rest))
        excess = np.maximum(shares / limits[rest], 1 / shares)
        index = excess.argmax() if excess.max() > 1 else shares.argmin()
        axis = rest.pop(index)
        shape[axis] = min(max(round(shares[index]), 1), int(limits[axis]))
        size /= shape[axis]
    return shape
