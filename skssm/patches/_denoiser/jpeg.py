"""The errors of JPEG compression, which sharpening would amplify."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_BLOCK, _N_LEVELS = 8, 256
# Blocks show if one of the 8 phases is rougher than any other by this share, and leads
# in a count of pixels by this many units. Of 5,000 clean tiles, none reached it.
_MIN_CONTRAST, _MIN_LEAD = 0.2, 9
# As a share of the range. Larger steps on a grid belong to the picture.
_MAX_SIGMA = 0.04


def compression_sigma(channel: NDArray) -> float:
    """Return the level of the errors in a channel's 8 x 8 blocks, or 0 without blocks.

    Neighbouring blocks err independently, so their seam is a step of variance
    2 sigma^2. A third difference holds its square 4 times there, and once beside it.
    """
    levels = np.unique(channel[~np.isnan(channel)])
    is_8_bit = 1 < len(levels) <= _N_LEVELS
    if not is_8_bit or channel.ndim != 2 or min(channel.shape) < 5 * _BLOCK:
        return 0.0
    width, excess, lead = np.ptp(levels), 0.0, 0.0
    for plane in (channel, channel.T):
        steps = np.nan_to_num(np.diff(plane, 3, axis=0) / width)
        # The median ignores edges, and any phase may be the seam of a cropped picture.
        beside, seam = _two_largest_phases(np.mean(steps**2, axis=1), np.median)
        if seam > (1 + _MIN_CONTRAST) * beside:
            excess = max(excess, seam - beside)
        # A few edges can fake that. But only a seam changes from block to block, and
        # does so more than the lines near it in most of its pixels.
        changes = np.abs(steps[:, _BLOCK:] - steps[:, :-_BLOCK])
        is_peak = changes[2:-2] > np.maximum(changes[:-4], changes[4:]) + 1e-9
        second, first = _two_largest_phases(is_peak, np.mean)
        lead += (first - second) * np.sqrt(is_peak.size)
    if lead < _MIN_LEAD:
        return 0.0
    return float(width * min(np.sqrt(excess / 6), _MAX_SIGMA))


def _two_largest_phases(lines: NDArray, average: Callable) -> NDArray:
    return np.sort([average(lines[phase::_BLOCK]) for phase in range(_BLOCK)])[-2:]
