"""Estimating noise: measure blocks, fit each model to them, and keep the best."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise.covariance import Covariance
from skssm.patches._noise.record import Noise, as_given, described
from skssm.patches._noise_estimation.blocks import Blocks, Grid
from skssm.patches._noise_estimation.correlation import (
    along_depth,
    coloured_covariance,
    white_covariance,
)
from skssm.patches._noise_estimation.graphics import Look
from skssm.patches._noise_estimation.levels import (
    Counts,
    Curve,
    Field,
    LevelModel,
    Line,
    Magnitude,
)
from skssm.patches._noise_estimation.likelihood import BlockLikelihood, Fit
from skssm.patches._noise_estimation.spectrum import QuietSpectrum
from skssm.patches._noise_estimation.whiteness import WhitenessTest, judge_spectrum

_SIDE = 8
# More blocks would add no useful precision. Half as many serve for each of several
# channels, or to check a stated level.
_MAX_BLOCKS = 3600
# The model is chosen on at most this many channels, to save time.
_JUDGING_CHANNELS = 3
# Rounding makes errors of 0.29 steps, and a graphic may have been rounded repeatedly.
_ROUNDING_STEPS = 0.6
# Texture is harder to tell from noise that is correlated, or in blocks with a smaller
# share of known pixels.
_MIN_KNOWN = 0.9


@dataclass(frozen=True)
class Candidate:
    """A level model, and what it must gain over a constant level to be chosen."""

    kind: str
    level: Callable[[Blocks], LevelModel]
    # In nats per block. Under constant noise a picture's own grain gains nearly this
    # much, as it goes with brightness and with place.
    cost: float
    # The same where texture is harder to tell from the noise.
    unclear_cost: float
    # One of these must be ahead, if this candidate is only a variant of them.
    after: tuple[str, ...] = ()


_CANDIDATES = {
    "constant": Candidate("gaussian", Field, 0.0, 0.0),
    "map": Candidate("gaussian", partial(Field, most_knots=4), 0.27, 0.6),
    # Its dark pixels are tested too. A line fits a dark background a little better.
    "magnitude": Candidate("rician", Magnitude, -0.05, -0.2),
    "magnitude map": Candidate(
        "rician", partial(Magnitude, most_knots=4), 0.25, 1.85, ("map", "magnitude")
    ),
    "clipped photons": Candidate(
        "poisson", partial(Line.over, clipped=True), 0.07, 0.35
    ),
    "photons": Candidate("poisson", Line.over, 0.07, 0.35, ("clipped photons",)),
    "counts": Candidate("poisson", Counts, 0.01, 0.05),
    # A free line owes a small lead over plain counts to texture.
    "counts after all": Candidate(
        "poisson", Counts, -0.1, -0.5, ("clipped photons", "photons")
    ),
    "curve": Candidate("gaussian", Curve.over, 0.5, 2.5),
    # A level that jumps, as between tiles, may suit the coarse map no better than none.
    "fine map": Candidate(
        "gaussian", partial(Field, most_knots=8), 0.4, 1.2, ("constant", "map")
    ),
}


@dataclass(frozen=True)
class NoiseEstimate:
    """The noise that images show."""

    noise: Noise
    ambiguous: bool  # whether texture or enlargement may have hidden the true noise


def estimate(images: NDArray, kind: str, channel_axis: int | None) -> NoiseEstimate:
    """Estimate the noise of ``images``, (n_images, *spatial, channels).

    ``kind`` is that of `Noise`, "auto", or "constant" for Gaussian noise of one level.
    """
    n_channels = images.shape[-1]
    zeros = 0.0 if channel_axis is None else np.zeros(n_channels)
    none = Noise("gaussian" if kind in ("auto", "constant") else kind, zeros, 0.0)
    if max(images.shape[1:-1]) < 2:
        return NoiseEstimate(none, False)
    measured = _measure(images, kind, pitch=1)
    if all(blocks.is_mosaic for blocks in measured):  # Keep each block to one colour.
        measured = _measure(images, kind, pitch=2)
    enlarged = any(blocks.look is Look.ENLARGED for blocks in measured)
    noisy = {c: blocks for c, blocks in enumerate(measured) if len(blocks)}
    if not noisy:
        return NoiseEstimate(none, enlarged)
    whiteness, all_fits = _fit(list(noisy.values()), kind)
    fits = {
        c: fit
        for c, fit in zip(noisy, all_fits, strict=True)
        if _exceeds_rounding(fit, whiteness.correlated)
    }
    if not fits:
        return NoiseEstimate(none, enlarged)
    found = list(fits.values())
    if whiteness.correlated:
        relative = coloured_covariance(found)
    else:
        relative = white_covariance(found)
    if images.ndim == 5:
        relative = along_depth(relative, found[0])
    noise = _record(fits, relative, n_channels, channel_axis)
    return NoiseEstimate(noise, enlarged or whiteness.ambiguous)


def _measure(images: NDArray, kind: str, pitch: int) -> list[Blocks]:
    """Return the blocks of each channel."""
    few = images.shape[-1] > 1 or kind == "constant"
    grid = Grid.spread(images.shape, _SIDE, _MAX_BLOCKS // (1 + few), pitch)
    if kind in ("auto", "poisson"):
        grid = grid.with_extremes(images, _SIDE)
    return [Blocks.measure(grid, channel) for channel in np.moveaxis(images, -1, 0)]


def _fit(channels: list[Blocks], kind: str) -> tuple[WhitenessTest, list[Fit]]:
    """Choose the spectrum and then the level model; return each channel's fit."""
    whiteness = judge_spectrum(channels)
    if whiteness.ambiguous and not whiteness.correlated:
        # The quiet blocks may have differed by their level, and not by texture.
        (fit,) = _fit_levels(channels[:1], kind, whiteness, trial=True)
        if len(fit.parameters) > 1:
            whiteness = judge_spectrum(channels, fit.variances)
    return whiteness, _fit_levels(channels, kind, whiteness)


def _fit_levels(
    channels: list[Blocks], kind: str, whiteness: WhitenessTest, trial: bool = False
) -> list[Fit]:
    likelihoods = [_likelihood(blocks, whiteness.correlated) for blocks in channels]
    # A camera's level follows none of the models, which would follow its texture.
    if kind == "constant" or (whiteness.in_chroma and kind in ("auto", "gaussian")):
        fits = [each.start(Field(each.blocks)) for each in likelihoods]
    else:
        unclear = whiteness.correlated or channels[0].known.mean() < _MIN_KNOWN
        fits = _best_fits(likelihoods, kind, unclear, trial)
    return list(map(BlockLikelihood.refine, likelihoods, fits))


def _likelihood(blocks: Blocks, correlated: bool) -> BlockLikelihood:
    spectrum = np.ones(blocks.coefficients.shape[1])
    if correlated:
        quiet = QuietSpectrum.measure(blocks.coefficients, blocks.grid.basis)
        spectrum = quiet.power / quiet.autocovariance(0).max()
    return BlockLikelihood(blocks, spectrum)


def _best_fits(
    likelihoods: list[BlockLikelihood], kind: str, unclear: bool, trial: bool
) -> list[Fit]:
    """Return each channel's fit of the level model that explains the blocks best.

    In a ``trial`` the spectrum is still in doubt, so what looks like texture may be
    noise, and a map may follow it.
    """
    judges = likelihoods[:: -(-len(likelihoods) // _JUDGING_CHANNELS)]
    best, best_score, best_fits = "", -np.inf, {}
    for name, candidate in _CANDIDATES.items():
        if kind not in ("auto", candidate.kind) or (
            candidate.after and best not in candidate.after
        ):
            continue
        levels = [candidate.level(each.blocks) for each in judges]
        if best and not all(level.may_suit for level in levels):
            continue
        fits = list(map(BlockLikelihood.maximize, judges, levels))
        if not trial and all(fit.follows_texture for fit in fits):
            continue
        cost = candidate.unclear_cost if unclear else candidate.cost
        score = np.mean([_penalized(fit) for fit in fits]) - cost
        if score > best_score and (kind != "auto" or _are_possible(fits)):
            best, best_score = name, score
            best_fits = dict(zip(judges, fits, strict=True))
    return [
        best_fits.get(each) or each.maximize(_CANDIDATES[best].level(each.blocks))
        for each in likelihoods
    ]


def _are_possible(fits: list[Fit]) -> bool:
    possible = [fit.level.is_possible(fit.parameters, fit.flat) for fit in fits]
    return 2 * sum(possible) > len(fits)


def _penalized(fit: Fit) -> float:
    """Return the log-likelihood per block, less Schwarz's penalty."""
    n_independent = len(fit.level.blocks) / fit.level.blocks.grid.overlap
    # The 8 keeps a parameter from being free in a tiny image.
    penalty = len(fit.parameters) * np.log(n_independent + 8) / (2 * n_independent)
    return fit.log_likelihood + fit.level.evidence(fit.parameters) - penalty


def _exceeds_rounding(fit: Fit, correlated: bool) -> bool:
    """Say whether there is more noise than rounding makes. Single photons are less."""
    blocks = fit.level.blocks
    # A codec flattens the quiet blocks, so correlated noise is judged on all of them.
    variances = np.mean(blocks.coefficients**2, axis=1) if correlated else fit.variances
    level = np.sqrt(np.quantile(variances, 2 / 3))
    if level > _ROUNDING_STEPS * blocks.step:
        return True
    gain = fit.level.fields(fit.parameters).get("gain", 0)
    return gain > _ROUNDING_STEPS * blocks.step * blocks.unit


def _record(
    fits: dict[int, Fit],
    relative: Covariance,
    n_channels: int,
    channel_axis: int | None,
) -> Noise:
    """Describe the noise that is ``relative`` times that of the channels' ``fits``."""
    fields: dict[str, NDArray] = {}
    for (c, fit), factor in zip(fits.items(), relative.sigma, strict=True):
        for name, value in fit.level.fields(
            fit.parameters + 2 * np.log(factor)
        ).items():
            if name not in fields:
                fields[name] = np.zeros((*np.shape(value), n_channels))
            fields[name][..., c] = value
    mixing = np.zeros((len(relative.mixing), n_channels))
    mixing[:, list(fits)] = relative.mixing
    return Noise(
        fit.level.kind,
        **{name: as_given(values, channel_axis) for name, values in fields.items()},
        **described(Covariance(mixing, relative.autocorrelation)),
    )
