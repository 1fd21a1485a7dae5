"""Is the noise white, or correlated between pixels?

White noise makes the top of the quiet blocks' spectrum flat. If it slopes, they hold
correlated noise or texture. Texture is the likelier the less alike those blocks are,
and the more of the picture they would take for noise.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise_estimation.blocks import Blocks, shared
from skssm.patches._noise_estimation.graphics import Look
from skssm.patches._noise_estimation.spectrum import (
    CHROMA_DETAIL,
    UNEVEN,
    QuietSpectrum,
)

# What a sloping spectrum must gain to be believed. Faint texture under white noise
# gains up to the first, and sampling error the second over the number of blocks.
_MIN_GAIN, _SAMPLING_GAIN = 0.005, 8.0
# What it must gain besides to take the whole picture for noise: if it is all above
# the white floor, and per unit of unevenness. With less,
# the ridges of a fingerprint count as noise.
_TEXTURE_COST = (0.15, 5.0)
# With a larger gain, no white noise is to be seen under the texture.
_AMBIGUOUS_GAIN = 0.05
# With less than this multiple of that cost, much texture may be counted as noise.
_CLEAR_WIN = 2.0
# In squared rounding steps. Up to it, a flat top is only the rounding's own noise.
_ROUNDING_FLOOR = 0.25
# A slope cannot be judged on fewer frequencies.
_MIN_FREQUENCIES = 8


@dataclass(frozen=True)
class WhitenessTest:
    """What the quiet blocks say of the noise's spectrum."""

    correlated: bool
    in_chroma: bool = False  # whether a colour photograph's chroma shows that
    ambiguous: bool = False  # whether texture hides the answer


def judge_spectrum(
    channels: list[Blocks], levels: NDArray | None = None
) -> WhitenessTest:
    """Compare white with correlated noise, in the mix of channels with least picture.

    ``levels`` are the relative variances of the first channel's blocks, if they vary.
    """
    grid, masks = channels[0].grid, shared(channels)
    basis = grid.basis
    sparse = all(blocks.look is Look.SPARSE for blocks in channels)
    # Blocks that skip pixels miss the shortest lags.
    if sparse or grid.pitch > 1 or basis.high.sum() < _MIN_FREQUENCIES:
        return WhitenessTest(False)
    if not masks[0].any():
        return judge_spectrum(channels[:1], levels)
    parts = np.array([c.coefficients[m] for c, m in zip(channels, masks, strict=True)])
    if levels is not None:
        parts /= np.sqrt(levels[masks[0], None] / np.median(levels))
    weights, detail = _plainest_mix(parts, basis.high)
    quiet = QuietSpectrum.measure(np.tensordot(weights, parts, 1), basis)
    top = quiet.power[basis.high].mean()
    rounded = top < _ROUNDING_FLOOR * weights**2 @ [c.step**2 for c in channels]
    gain = quiet.slope_gain(basis.high | rounded)
    gain -= _MIN_GAIN + _SAMPLING_GAIN / parts.shape[1]
    # Pixels that change far less from image to image show the blocks to hold picture.
    most = np.sum(weights**2) * max(blocks.most_variance for blocks in channels)
    if gain <= 0 or quiet.power.mean() > 2 * most:
        return WhitenessTest(False)
    contrast = weights**2 @ [blocks.contrast for blocks in channels]
    excess = max(1 - top / quiet.power.mean(), 0)
    at_stake = detail * excess * quiet.power.mean() / contrast
    cost = _TEXTURE_COST[0] * excess + _TEXTURE_COST[1] * max(
        quiet.unevenness - UNEVEN, 0
    )
    if gain > cost * at_stake:
        in_chroma = detail < CHROMA_DETAIL
        narrowly = gain < _CLEAR_WIN * cost * at_stake
        return WhitenessTest(
            True,
            in_chroma,
            ambiguous=bool(narrowly and gain > _AMBIGUOUS_GAIN and not in_chroma),
        )
    return WhitenessTest(False, ambiguous=gain > _AMBIGUOUS_GAIN)


def _plainest_mix(parts: NDArray, high: NDArray) -> tuple[NDArray, float]:
    """Return the channels' weights in the mix with least detail, and its share of it.

    ``parts`` are coefficients, (channels, blocks, frequencies). The share is 1 if every
    mix has as much.
    """
    scales = np.sqrt(np.median(parts**2 @ high, axis=1)) + 1e-10
    scaled = parts.reshape(len(parts), -1) / scales[:, None]
    details, directions = np.linalg.eigh(scaled @ scaled.T)
    present = details >= 1e-6 * details[-1]  # Grey stored as RGB has no chroma.
    share = details[present][0] / (details[present].mean() or 1)
    return directions[:, present][:, 0] / scales, float(share)
