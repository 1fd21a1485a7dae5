"""The errors of JPEG compression, which sharpening would amplify."""

import numpy as np
from numpy.typing import NDArray

_BLOCK, _N_LEVELS = 8, 256
# Blocks show if one of the 8 phases is rougher than any other by this share, and by
# more than chance makes it, which is about the second number over the picture's side.
_MIN_CONTRAST, _CHANCE = 0.2, 25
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
    width, excess = np.ptp(levels), 0.0
    contrast = max(_MIN_CONTRAST, _CHANCE / np.sqrt(channel.size))
    for plane in (channel, channel.T):
        differences = np.nan_to_num(np.diff(plane, 3, axis=0) / width)
        lines = np.mean(differences**2, axis=1)
        # The median ignores edges, and any phase may be the seam of a cropped picture.
        phases = [np.median(lines[phase::_BLOCK]) for phase in range(_BLOCK)]
        beside, seam = np.sort(phases)[-2:]
        if seam > (1 + contrast) * beside:
            excess = max(excess, seam - beside)
    return float(width * min(np.sqrt(excess / 6), _MAX_SIGMA))
