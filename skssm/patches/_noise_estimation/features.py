"""What the networks see: figures that do not depend on the image's units.

The level network sees one channel, and chooses its level model. The spectrum network
sees one source: a mix of the channels, after each was divided by its level.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rice

from skssm.patches._input.images import as_float
from skssm.patches._noise.clipping import kept_variance
from skssm.patches._noise.rician import BACKGROUND
from skssm.patches._noise_estimation.blocks import Blocks
from skssm.patches._noise_estimation.levels import LEVEL_MODELS, LevelModel, Magnitude
from skssm.patches._noise_estimation.quiet import (
    NARROW_BANDS,
    TINY,
    WIDE_BANDS,
    QuietSpectrum,
    correlation,
    quantiles,
    unsigned,
)
from skssm.patches._noise_estimation.survey import Survey

# How many of a source's features each band has to itself.
N_BAND_FIGURES = 21
# Fewer images give no useful variance at a single pixel.
_MIN_IMAGES = 30
# The Rician law at several amplitudes: its mean, variance, skewness and kurtosis, and
# its share below a fifth of the mean.
_RICE = rice.stats(np.arange(0, 8, 0.5), moments="mvsk")
_RICE_TAIL = rice.cdf(_RICE[0] / 5, np.arange(0, 8, 0.5))


@dataclass(frozen=True)
class Source:
    """One mix of the standardized channels."""

    mix: NDArray  # (channels,), of unit length
    spectrum: QuietSpectrum  # of the wide blocks
    anchors: NDArray  # (bands, kinds): log powers, any of which may be the noise's
    features: NDArray  # those of each band in turn, then the others


def level_features(channel: Survey) -> NDArray:
    """Describe a ``channel``, and how well some level models suit it."""
    usable, fine = channel.usable, np.log(channel.fine)
    weights, scale = channel.smooth / channel.smooth.sum(), quantiles(fine)[2]
    order, tenth = np.argsort(usable.means), len(fine) // 10
    parts = order[: tenth + 1], order[tenth : 4 * tenth + 1], order[4 * tenth :]
    excess = fine - np.log(usable.channel.step * usable.means.clip(0) + TINY)  # counts
    figures: list = [
        channel.spectrum.band_statistics,
        channel.spectrum.phase_statistics,
        _layout(channel),
        [_pixel_law(usable, part) for part in parts],
        quantiles(channel.roughness),
        quantiles(excess),
        np.exp(-((quantiles(excess) / 0.5) ** 2)),
    ]
    centres = usable.grid.centres / np.array(usable.grid.spatial)[:, None]
    tiles, losses = 6 ** np.arange(len(centres)) @ (6 * centres).astype(int), []
    for fit in map(channel.fit, ["constant", "map", "curve", "photons", "magnitude"]):
        logs, misfits = np.log(fit.variances), fine - np.log(fit.shown(fit.variances))
        regional = np.bincount(tiles, weights * misfits.clip(-2, 2))
        uneven = np.sum(regional**2 / (np.bincount(tiles, weights) + TINY))
        robust = np.log1p((misfits / 0.4) ** 2)
        losses.append([weights @ robust, robust.mean(), uneven])
        both = np.column_stack([logs, misfits])
        figures += [
            quantiles(both) - [scale, 0],
            correlation(both, usable.means[:, None]),
            correlation(both, channel.roughness[:, None]),
        ]
    least = (logs := np.log(np.add(losses, 0.003))).min(axis=0)
    return np.concatenate([*figures, least, logs - least], axis=None, dtype="f4")


def shared_fits(channels: list[Survey], name: str, wide: bool) -> list[LevelModel]:
    """Return each channel's fit at the blocks that are usable in all of them."""
    blocks = [channel.wide if wide else channel.narrow for channel in channels]
    usable = np.all([each.usable for each in blocks], axis=0)
    if wide and not usable.any():
        return shared_fits(channels, name, wide=False)
    pairs = zip(channels, blocks, strict=True)
    return [replace(c.fit(name), blocks=each.select(usable)) for c, each in pairs]


def sources(channels: list[Survey], name: str) -> list[Source]:
    """Describe the channels' principal mixes under a level model, the richest first."""
    narrow, wide = (shared_fits(channels, name, each) for each in (False, True))
    grid, standard = wide[0].blocks.grid, _standardized(wide)
    mixes = _principal_mixes(standard[..., len(grid.basis.shading) - 1 :])
    spectra = [
        QuietSpectrum.measure(values, grid.basis, WIDE_BANDS)
        for values in np.tensordot(mixes, standard, 1)
    ]
    finer = np.tensordot(mixes, _standardized(narrow), 1)
    lags = [1, 3] if len(grid.spatial) == 3 and min(grid.spatial) > 1 else []
    planes = [np.tensordot(mixes, _standardized(wide, lag), 1) for lag in lags]
    bounds = np.mean([[_empty_level(f), _steadiest_level(f)] for f in narrow], axis=0)
    common = [
        np.mean(list(map(_layout, channels)), axis=0),
        np.array(list(LEVEL_MODELS)) == name,
        np.log([len(mixes), 1 + len(lags), *sorted(grid.basis.shape)]),
        np.log(narrow[0].variances).std(),
        np.nan_to_num(bounds, posinf=0).clip(-1, 1),
    ]
    typical = np.quantile([own.levels for own in spectra], 0.5, 0, method="lower")
    found, basis = [], narrow[0].blocks.grid.basis
    for m, (mix, own) in enumerate(zip(mixes, spectra, strict=True)):
        small = QuietSpectrum.measure(finer[m], basis, NARROW_BANDS)
        other, scale = spectra[0 if m else -1], own.levels[3:6].mean()
        coherence = own.coherence(other.coefficients)[:, 1::2]
        depth = [own.coherence(plane[m]).mean(axis=0) for plane in planes]
        adjacent, distant = depth or np.zeros((2, len(WIDE_BANDS)))
        overall = np.log(np.mean(own.coefficients**2, axis=0) @ own.bands + TINY)
        changing = own.levels
        if planes:  # What adjacent planes share is picture, or correlated noise.
            changes = (planes[0][m] - own.coefficients) / 2**0.5
            changing = QuietSpectrum.measure(changes, grid.basis, WIDE_BANDS).levels
        limits = bounds.clip(scale - 8, scale + 2)
        by_band = [
            own.levels,
            own.band_statistics,
            [overall, other.levels, typical, changing] - own.levels,
            [adjacent, distant],
            unsigned(correlation(own.logs, wide[0].blocks.means[:, None])),
            correlation(own.logs, other.logs),
        ]
        figures = [
            np.vstack(by_band).T,
            *common,
            [m / len(mixes), m == 0, abs(mix.sum()) / np.sqrt(len(mix))],
            np.append(small.levels, limits) - [[0], [scale]],
            own.phase_statistics,
            small.band_statistics,
            small.phase_statistics,
            quantiles(np.log(small.power[basis.radii >= np.median(basis.radii)])),
            quantiles(other.logs[:, 1::3]),
            [np.abs(coherence.mean(axis=0)), coherence.std(axis=0)],
        ]
        others = np.broadcast_arrays(overall, changing, typical, *limits, 0)
        anchors = np.vstack([_quiet_levels(own, small), *others], dtype="f4").T
        features = np.concatenate(figures, axis=None, dtype="f4")
        found.append(Source(mix, own, anchors, features))
    return found


def _quiet_levels(wide: QuietSpectrum, narrow: QuietSpectrum) -> NDArray:
    """Return (kinds, bands) log powers of quiet blocks, in each band or above it.

    The picture hides the noise in low bands, and often leaves only a few blocks calm.
    """
    bands = np.arange(len(WIDE_BANDS))
    own, first, second, last = wide.levels.take(
        bands + np.c_[[0, 1, 2, 7]], mode="clip"
    )
    calmest = wide.levels + quantiles(wide.logs)[0]
    finer = narrow.levels + np.vstack([0 * narrow.levels, quantiles(narrow.logs)[:1]])
    matching = np.searchsorted(NARROW_BANDS, np.add(WIDE_BANDS, 0.1)) - 1
    extended = 2 * first - second
    return np.vstack([own, first, second, last, extended, calmest, finer[:, matching]])


def _standardized(fits: list[LevelModel], lag: int = 0) -> NDArray:
    """Return each channel's coefficients over its level, perhaps ``lag`` planes on."""
    channels = []
    for fit in fits:
        blocks = fit.blocks
        if lag:
            blocks = Blocks.measure(blocks.grid.along_depth(lag), blocks.channel)
        sigma = np.sqrt(fit.shown(fit.variances)).astype(np.float32)
        channels.append(np.clip(blocks.coefficients / sigma[:, None], -1e9, 1e9))
    return np.array(channels)


def _principal_mixes(detail: NDArray) -> NDArray:
    """Return the principal axes of the quieter blocks, such as luma and chroma."""
    if len(detail) == 1:
        return np.ones((1, 1), np.float32)
    energies = np.einsum("cnf,cnf->n", detail, detail)
    quiet = detail[:, energies <= np.median(energies)].reshape(len(detail), -1)
    variances, axes = np.linalg.eigh(quiet @ quiet.T.astype(float))
    present = variances >= 1e-6 * variances[-1]  # Grey stored as RGB has no chroma.
    return axes.T[present][::-1].astype(np.float32)


def _layout(channel: Survey) -> NDArray:
    """Describe the blocks' number, contrast, losses and repeated values."""
    blocks, means = channel.usable, channel.usable.means
    values = blocks.values[:: 1 + len(means) // 150]
    extremes = [pick.reduce(values, axis=1)[:, None] for pick in (np.fmin, np.fmax)]
    shares = [
        *blocks.lost.mean(axis=1),
        channel.narrow.has_flat_corner.mean(),
        1 - channel.narrow.usable.mean(),
        *quantiles(np.mean(np.diff(values) == 0, axis=1)),
        *np.sort(np.mean(values == extremes, axis=(1, 2))),
    ]
    contrasts = *quantiles(np.abs(means - quantiles(means)[2]))[1:], blocks.channel.step
    sizes = [
        len(means) / blocks.grid.overlap,
        *sorted(blocks.grid.basis.shape),
        min(len(blocks.channel.pixels), 500),
        *contrasts / np.sqrt(quantiles(channel.fine)[2]) + 0.01,
    ]
    return np.concatenate([np.sqrt(shares), np.log(sizes)])


def _pixel_law(blocks: Blocks, part: NDArray) -> NDArray:
    """Say how the pixels in a ``part`` of the blocks depart from the Rician law.

    A few photons have much the same mean and variance, but other tails.
    """
    part = part[:: 1 + len(part) // 200]
    deviations = np.nan_to_num(blocks.values[part] - blocks.means[part, None])
    spreads = np.sqrt(np.mean(deviations**2, axis=1)) + TINY
    scores, brightness = deviations / spreads[:, None], blocks.means[part]
    ratios, squares = quantiles(brightness / spreads).clip(-2, 30), scores**2
    tail = np.mean(deviations < -0.8 * brightness[:, None])
    seen = [np.mean(squares * scores), np.mean(squares**2) - 3, np.log(tail + 1e-3)]
    laws = [*_RICE[2:], np.log(_RICE_TAIL + 1e-3)]
    expected = [np.interp(ratios[2], _RICE[0] / _RICE[1] ** 0.5, law) for law in laws]
    darkest = np.clip(np.nanmin(blocks.values[part]) / quantiles(spreads)[2], -1, 3)
    return np.r_[ratios - 2, seen, np.subtract(seen, expected), darkest]


def _empty_level(fit: LevelModel) -> float:
    """Return the log of the Rician variance, if the darkest blocks are empty space."""
    if not isinstance(fit, Magnitude):
        return np.inf
    ratios = fit.blocks.means.clip(TINY) / BACKGROUND / np.sqrt(fit.variances)
    return 2 * np.log(np.median(ratios[ratios <= 1.3 * quantiles(ratios)[0]]))


def _steadiest_level(fit: LevelModel) -> float:
    """Return the log variance of the pixels that change least in a stack of images.

    Tiny images are all edges, but noise also changes the pixels of an empty margin.
    """
    channel, sides = fit.blocks.channel, np.array(fit.blocks.grid.spatial)
    if len(channel.pixels) < _MIN_IMAGES:
        return np.inf
    steps = [1 + len(channel.pixels) // 500, *(1 + sides // 20)]
    some = channel.pixels[*(slice(None, None, step) for step in steps)]
    values = channel.scaled(as_float(some)).reshape(len(some), -1)
    values[np.isnan(values)] = channel.median
    piled = np.mean((values == values.min(0)) | (values == values.max(0)), axis=0)
    variances = np.where(piled < 0.75, values.var(axis=0) / kept_variance(piled), 1e13)
    return np.log(np.quantile(variances, 0.1) / np.median(fit.variances) + TINY)
