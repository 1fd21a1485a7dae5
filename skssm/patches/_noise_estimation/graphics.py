"""Telling blocks that hold noise from blocks that were drawn.

Noise leaves few pixels equal to their neighbours. Where it does, because it is weaker
than the rounding, was flattened by a codec, or consists of single photons, the steps
between the pixels are small or scattered. A drawing has flat areas beside its edges.
"""

from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise_estimation.basis import Basis

# A flat spot has this many pixels that equal the next but one.
_MIN_REPEATS = 3
# In rounding steps. JPEG's flat spots lie among smaller jumps, and a drawing's do not.
_MIN_DRAWN_JUMP = 8
# As a share of the picture's range. Fainter outlines may be the blocks of a JPEG, and
# are no sign of a drawing.
_MIN_DRAWN_CONTRAST = 1 / 16
# With larger shares of equal neighbours, a block may hold hatching or outlines.
_HATCHED, _OUTLINED = 0.2, 0.75
# Strokes have less than this share of their low frequencies' power at the top.
_SCATTERED = 0.5
# Graphics have blank or two-tone blocks too, so fewer than this share of other spots.
_MAX_SPOTTED = 0.75
# Noise leaves more than this share of a block's variance when its shading is removed,
# and more than this share of the rest at high frequencies, unless it is very coarse.
_MIN_ROUGH_SHARE = 0.02
# With a smaller share, what is left is the rounding of floats.
_FLOAT_ROUNDING = 1e-8
# In most blocks of counts, the variance is the mean to within this share.
_PHOTON_TOL = 0.5
# A smaller share of such blocks may be chance.
_MIN_SPARSE = 0.05


class Look(Enum):
    """What the blocks with repeated values show of a channel."""

    PLAIN = auto()
    SPARSE = auto()  # single photons, which are white noise
    ENLARGED = auto()  # repeated pixels, which hide any noise


def noisy_blocks(
    values: NDArray, coefficients: NDArray, basis: Basis, step: float
) -> tuple[NDArray, Look]:
    """Say which blocks, (blocks, pixels), show noise. None do if most are drawn.

    Also return the channel's look.
    """
    # Only a block with repeated values can be blank or drawn, and noise seldom has any.
    repeats = np.count_nonzero(values[:, 2:] == values[:, :-2], axis=1)
    suspect = np.flatnonzero(repeats >= min(_MIN_REPEATS, values.shape[1] // 4))
    varied = np.asarray(coefficients.any(axis=1))
    spotted, two_tone = np.zeros((2, len(values)), dtype=bool)
    equal, largest = np.zeros((2, len(values)))
    if len(suspect):
        blocks = np.ascontiguousarray(values[suspect].T).reshape(*basis.shape, -1)
        jumps = [np.abs(np.diff(blocks, axis=axis)) for axis in (0, 1)]
        flat = np.concatenate([part.reshape(-1, len(suspect)) for part in jumps])
        largest[suspect] = np.fmax.reduce(flat, axis=0, initial=0)
        varied[suspect] = largest[suspect] > 0
        equal[suspect] = np.mean(flat == 0, axis=0)
        spotted[suspect] = _has_flat_spot(*(part == 0 for part in jumps))
        two_tone[suspect] = _is_two_tone(blocks)
    spotted &= largest > _MIN_DRAWN_JUMP * step
    drawn = varied & ((equal > _OUTLINED) | two_tone | spotted)
    power = np.square(coefficients)
    # Clipped noise and sparse photons leave flat spots too, but they are not strokes.
    scattered = _is_scattered(power, basis)
    if _are_photons(values[drawn], power[drawn], scattered[drawn], basis, step):
        return (
            varied,
            Look.SPARSE if drawn.sum() > _MIN_SPARSE * varied.sum() else Look.PLAIN,
        )
    noisy = varied & ~drawn & ~_is_ramp(power, step)
    scattered &= ~two_tone
    span = _range(values)
    hatched = (equal > _HATCHED) & (largest > span / 3)
    strokes = (drawn | hatched) & (largest >= _MIN_DRAWN_CONTRAST * span) & ~scattered
    grainy = (noisy & ~strokes) | (drawn & scattered)
    if (
        not noisy.any()
        or grainy.sum() < strokes.sum()
        or _is_shading(values, power, basis, noisy)
    ):
        noisy[:] = False
    enlarged = np.mean(spotted & ~two_tone & ~scattered) > _MAX_SPOTTED
    return noisy, Look.ENLARGED if enlarged else Look.PLAIN


def _range(values: NDArray) -> float:
    """Return the range of the pixels, without the most extreme ones."""
    some = values.ravel()[:: 1 + values.size // 10_000]
    some = some[~np.isnan(some)]
    return float(np.ptp(np.quantile(some, [0.001, 0.999]))) if some.size else 0.0


def _has_flat_spot(down: NDArray, across: NDArray) -> NDArray:
    """Say which blocks have 3 x 3 equal pixels, given which equal their next ones."""
    if min(down.shape[1], across.shape[0]) < 3:  # in a thin block, a run of six
        equal = down if len(down) > across.shape[1] else across.swapaxes(0, 1)
        for _ in range(4):
            equal = equal[1:] & equal[:-1]
        return np.count_nonzero(equal, axis=(0, 1)) > 0
    rows = across[:, 1:] & across[:, :-1]
    columns = down[1:, 1:-1] & down[:-1, 1:-1]
    return (rows[2:] & rows[1:-1] & rows[:-2] & columns).any(axis=(0, 1))


def _is_scattered(power: NDArray, basis: Basis) -> NDArray:
    """Say which blocks' spectra are about level, as those of separate points are."""
    top = basis.radii >= np.quantile(basis.radii, 0.75)
    low = ~basis.high | basis.high.all()
    return power[:, top].mean(axis=1) > _SCATTERED * power[:, low].mean(axis=1)


def _is_two_tone(blocks: NDArray) -> NDArray:
    """Say which blocks hold only two values, as hatching and halftones do."""
    values = blocks.reshape(-1, blocks.shape[-1])
    between = (values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))
    return ~between.any(axis=0) & np.full(blocks.shape[-1], len(values) >= 8)


def _is_ramp(power: NDArray, step: float) -> NDArray:
    """Say which blocks hold a drawn gradient, like a colour bar, among rough ones."""
    spreads = np.sqrt(power.mean(axis=1))
    # Rounding roughens a ramp by 0.29 steps, as float32 does by a tiny share.
    limit = max(0.4 * step, 1e-4)
    return (spreads < limit) & (np.median(spreads) > 10 * limit)


def _is_shading(values: NDArray, power: NDArray, basis: Basis, noisy: NDArray) -> bool:
    """Say whether most ``noisy`` blocks hold only shading, as a soft mask's do."""
    some = np.flatnonzero(noisy)[:: 1 + noisy.sum() // 200]
    rough, whole = power[some].mean(axis=1), np.nanvar(values[some], axis=1)
    smooth = power[some][:, basis.high].mean(axis=1) < _MIN_ROUGH_SHARE * rough
    # Coarse noise is smooth too, but is more than shading and leaves no blank areas.
    smooth &= (rough < _MIN_ROUGH_SHARE * whole) | (noisy.mean() < 0.5)
    return bool(np.mean(smooth | (rough < _FLOAT_ROUNDING * whole)) > 0.5)


def _are_photons(
    values: NDArray, power: NDArray, scattered: NDArray, basis: Basis, step: float
) -> bool:
    """Say whether blocks that look drawn hold counts, whose variance is their mean."""
    if len(np.unique(values[~np.isnan(values)])) <= 2:
        return False
    means = np.nanmean(values, axis=1) - np.nanmin(values)
    misfits = np.abs(power[:, basis.high].mean(axis=1) - step * means)
    return bool(np.mean(scattered & (misfits < _PHOTON_TOL * step * means)) > 0.5)
