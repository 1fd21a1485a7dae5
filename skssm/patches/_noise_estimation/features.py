"""What the networks see: figures that do not depend on the image's units.

The level network sees one channel, and chooses its level model. The spectrum network
sees one source: a mix of the channels, after each was divided by its level. Any change
here needs new weights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skssm.patches._input.images import as_float
from skssm.patches._noise.clipping import kept_variance
from skssm.patches._noise.rician import BACKGROUND
from skssm.patches._noise_estimation.blocks import Blocks, Grid
from skssm.patches._noise_estimation.levels import Counts, Detail, LevelModel
from skssm.patches._noise_estimation.quiet import (
    NARROW_BANDS,
    TINY,
    WIDE_BANDS,
    QuietSpectrum,
    correlation,
    quantiles,
    unsigned,
)

# Fewer images give no useful variance at a single pixel.
MIN_IMAGES = 30


@dataclass(frozen=True)
class Source:
    """One mix of the standardized channels."""

    mix: NDArray  # (channels,), of unit length
    spectrum: QuietSpectrum  # of the wide blocks
    anchors: NDArray  # measured log powers, one or other of which may be the noise's
    features: NDArray


def level_features(blocks: Blocks, detail: Detail, fits: list[LevelModel]) -> NDArray:
    """Describe a channel's narrow ``blocks``, and how well some ``fits`` suit them."""
    usable, fine = detail.blocks, np.log(detail.fine)
    weights, scale = detail.smooth / detail.smooth.sum(), np.median(fine)
    figures = [
        detail.spectrum.statistics,
        _layout(blocks, np.exp(scale)),
        np.sqrt(blocks.lost[:2].mean(axis=1)),
        _darkest_pixels(usable),
        quantiles(detail.roughness),
        quantiles(fine - np.log(Counts.over(usable).variances)),
    ]
    centres = usable.grid.centres / np.array(usable.grid.spatial)[:, None]
    tiles = 6 ** np.arange(len(centres)) @ (6 * centres).astype(int)
    for fit in fits:
        logs, misfits = np.log(fit.variances), fine - np.log(fit.shown(fit.variances))
        losses = np.log1p((misfits / 0.4) ** 2)
        regional = np.bincount(tiles, weights * misfits.clip(-2, 2))
        figures += [
            quantiles(misfits),
            quantiles(logs) - scale,
            np.log([weights @ losses + 0.01, losses.mean() + 0.01]),
            np.log(np.sum(regional**2 / (np.bincount(tiles, weights) + TINY)) + 1e-3),
            correlation(np.column_stack([logs, misfits]), usable.means[:, None]),
            correlation(np.column_stack([logs, misfits]), detail.roughness[:, None]),
        ]
    return _joined(figures)


def sources(
    narrow: list[LevelModel], wide: list[LevelModel], marks: NDArray
) -> list[Source]:
    """Describe the channels' principal mixes, the richest first.

    The fits of all channels are at the same blocks. ``marks`` name their level model.
    """
    grid, standard = wide[0].blocks.grid, _standardized(wide)
    mixes = _principal_mixes(standard, grid)
    spectra = [
        QuietSpectrum.measure(values, grid.basis, WIDE_BANDS)
        for values in np.tensordot(mixes, standard, 1)
    ]
    finer = np.tensordot(mixes, _standardized(narrow), 1)
    lags = [1, 3] if len(grid.spatial) == 3 and min(grid.spatial) > 1 else []
    planes = [np.tensordot(mixes, _standardized(wide, lag), 1) for lag in lags]
    layouts = [_layout(fit.blocks, np.median(fit.variances)) for fit in wide]
    bounds = np.mean([[_empty_level(f), _steadiest_level(f)] for f in narrow], axis=0)
    common = [np.mean(layouts, axis=0), marks, np.log(min(len(mixes), 8)), len(lags)]
    found = []
    for m, (mix, own) in enumerate(zip(mixes, spectra, strict=True)):
        small = QuietSpectrum.measure(
            finer[m], narrow[0].blocks.grid.basis, NARROW_BANDS
        )
        other, scale = spectra[0 if m else -1], own.levels[3:6].mean()
        coherence = own.coherence(other.coefficients)[:, 1::2]
        depth = [own.coherence(plane[m]).mean(axis=0) for plane in planes]
        adjacent, distant = depth or np.zeros((2, len(WIDE_BANDS)))
        changing = own.levels + np.log(1.001 - adjacent)
        anchors = np.r_[
            own.levels, small.levels, changing, bounds.clip(scale - 8, scale + 2)
        ]
        figures = [
            *common,
            [m == 0, m == len(mixes) - 1, abs(mix.sum()) / np.sqrt(len(mix))],
            [scale, np.log(narrow[0].variances).std()],
            anchors[len(WIDE_BANDS) :] - scale,
            own.statistics,
            small.statistics,
            distant,
            unsigned(correlation(own.logs[0], wide[0].blocks.means[:, None])),
            other.levels - own.levels,
            quantiles(other.logs[0][:, 1::3]),
            correlation(own.logs[0], other.logs[0]),
            [np.abs(coherence.mean(axis=0)), coherence.std(axis=0)],
        ]
        anchors = anchors.astype(np.float32)
        found.append(Source(mix, own, anchors, _joined(figures)))
    return found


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


def _principal_mixes(values: NDArray, grid: Grid) -> NDArray:
    """Return the principal axes of the quieter blocks, such as luma and chroma."""
    if len(values) == 1:
        return np.ones((1, 1), np.float32)
    detail = values[..., len(grid.basis.shading) - 1 :]
    energies = np.einsum("cnf,cnf->n", detail, detail)
    quiet = detail[:, energies <= np.median(energies)].reshape(len(values), -1)
    variances, axes = np.linalg.eigh(quiet @ quiet.T.astype(float))
    present = variances >= 1e-6 * variances[-1]  # Grey stored as RGB has no chroma.
    return axes.T[present][::-1].astype(np.float32)


def _layout(blocks: Blocks, variance: float) -> NDArray:
    """Describe the blocks' number, contrast, losses and repeated values."""
    grid, some = blocks.grid, slice(None, None, 1 + blocks.values.size // 15_000)
    values, deviations = (
        blocks.values[some],
        np.abs(blocks.means - np.median(blocks.means)),
    )
    # JPEG leaves larger steps at every eighth column.
    steps = np.nansum(np.abs(np.diff(values.reshape(-1, *grid.basis.shape))), axis=1)
    steps /= steps.sum(axis=1, keepdims=True) + TINY
    columns = grid.corners[1 + grid.plane[1], some, None] + np.arange(steps.shape[1])
    phases = columns.ravel() % 8
    seams = np.bincount(phases, steps.ravel(), 8) / (
        np.bincount(phases, None, 8) + TINY
    )
    extremes = [pick.reduce(values, axis=1)[:, None] for pick in (np.fmin, np.fmax)]
    shares = [
        blocks.lost[:2].sum(axis=0).mean(),
        blocks.lost[2].mean(),
        blocks.has_flat_corner.mean(),
        1 - blocks.usable.mean(),
        *quantiles(np.mean(np.diff(values) == 0, axis=1)),
        *np.sort(np.mean(values == extremes, axis=(1, 2))),
    ]
    sizes = [
        blocks.usable.sum() / grid.overlap,
        *sorted(grid.basis.shape),
        min(len(blocks.channel.pixels), MIN_IMAGES),
        *np.append(quantiles(deviations)[1:], blocks.channel.step) / variance**0.5
        + 0.01,
        (seams.max() + TINY) / (np.median(seams) + TINY),
    ]
    return np.concatenate([np.sqrt(shares), np.log(sizes)])


def _darkest_pixels(blocks: Blocks) -> NDArray:
    """Describe the law of the pixels in the darkest blocks; Rayleigh's, if Rician."""
    order, figures = np.argsort(blocks.means), []
    for part in (order[: 1 + len(order) // 10], order[: 1 + len(order) // 3]):
        part = part[:: 1 + len(part) // 150]
        deviations = np.nan_to_num(blocks.values[part] - blocks.means[part, None])
        spreads = deviations.std(axis=1) + TINY
        scores = deviations / spreads[:, None]
        squares, brightness = scores**2, blocks.brightness[part]
        figures += [
            np.arcsinh(quantiles(brightness / spreads)).clip(-1, 4),
            [np.mean(squares * scores), np.log(np.mean(squares**2) + TINY)],
            np.sqrt(np.mean(deviations < -0.88 * brightness[:, None])),
            np.clip(blocks.darkest / np.median(spreads), -1, 3),
        ]
    return np.concatenate(figures, axis=None)


def _empty_level(fit: LevelModel) -> float:
    """Return the log of the Rician variance, if the darkest blocks are empty space."""
    if fit.kind != "rician":
        return np.inf
    ratios = fit.blocks.brightness.clip(TINY) / BACKGROUND / np.sqrt(fit.variances)
    return 2 * np.log(np.median(ratios[ratios <= 1.3 * quantiles(ratios)[0]]))


def _steadiest_level(fit: LevelModel) -> float:
    """Return the log variance of the pixels that change least in a stack of images.

    Tiny images are all edges, but noise also changes the pixels of an empty margin.
    """
    channel, sides = fit.blocks.channel, np.array(fit.blocks.grid.spatial)
    if len(channel.pixels) < MIN_IMAGES:
        return np.inf
    steps = [1 + len(channel.pixels) // 500, *(1 + sides // 20)]
    some = channel.pixels[*(slice(None, None, step) for step in steps)]
    values = np.nan_to_num(channel.scaled(as_float(some))).reshape(len(some), -1)
    piled = np.mean((values == values.min(0)) | (values == values.max(0)), axis=0)
    variances = np.where(piled < 0.75, values.var(axis=0) / kept_variance(piled), 1e13)
    return np.log(np.quantile(variances, 0.1) / np.median(fit.variances) + TINY)


def _joined(figures: list) -> NDArray:
    """Return one vector, whose rare large entries are drawn in."""
    return np.arcsinh(np.concatenate(figures, axis=None)).astype(np.float32)
