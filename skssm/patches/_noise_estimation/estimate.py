"""Estimating noise: measure blocks, choose a level model, then find the spectrum.

One network chooses how the level varies, and that model is fitted to each channel. A
second says how much of what is left, in each band of frequencies, is noise. Both were
trained on simulations, the second for the error that the denoiser then makes, so it
reports less where noise cannot be told from the picture.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from skssm.patches._noise.covariance import Covariance
from skssm.patches._noise.record import KINDS, Noise, as_given, described
from skssm.patches._noise_estimation.blocks import Blocks, Channel, Grid
from skssm.patches._noise_estimation.features import Source, level_features, sources
from skssm.patches._noise_estimation.levels import (
    Counts,
    Curve,
    Detail,
    Field,
    LevelModel,
    Line,
    Magnitude,
)
from skssm.patches._noise_estimation.network import Network, load_network
from skssm.patches._noise_estimation.quiet import TINY, quantiles
from skssm.patches._noise_estimation.spectrum import relative_covariance

# The side and the number of the blocks. Narrow ones find the flat places and follow
# the level, wide ones see longer lags, and more would add no useful precision.
_NARROW, _WIDE = (8, 2000), (16, 500)
# In rounding steps. Rounding makes errors of 0.29, and may have been done repeatedly.
_ROUNDING_STEPS = 0.7
# The probability by which the plainest model of a kind may trail and still be chosen.
_PLAINEST_LEAD = 0.1
# The odds that some level models need, as a wrong choice does harm. A wrong map follows
# the texture. Without bright tissue, what looks Rician is likelier to be photon noise,
# and removing its supposed bias has cost 11 dB.
_ODDS = {"map": 2.5, "fine map": 2.5, "curve": 2.0}
_ODDS |= {"magnitude": 1.5, "magnitude map": 1.5}
_DIM_ODDS = _ODDS | {"magnitude": 12, "magnitude map": 12, "photons": 0.33}
# Tissue is this many times as bright as the darkest blocks.
_TISSUE = 3.0

# The level network's outputs, followed by one for a drawing, which has no noise. The
# plainest model of each kind comes first.
LEVEL_MODELS: dict[str, tuple[str, Callable[[Blocks], LevelModel]]] = {
    "constant": ("gaussian", Field.over),
    "map": ("gaussian", partial(Field.over, max_knots=4)),
    "fine map": ("gaussian", partial(Field.over, max_knots=8)),
    "curve": ("gaussian", Curve.over),
    "photons": ("poisson", Line.over),
    "clipped photons": ("poisson", partial(Line.over, clipped=True)),
    "counts": ("poisson", Counts.over),
    "magnitude": ("rician", Magnitude.over),
    "magnitude map": ("rician", partial(Magnitude.over, max_knots=4)),
}


class Survey:
    """The ``narrow`` blocks of a channel that may have noise, and fits to them."""

    def __init__(self, index: int, narrow: Blocks, wide: Grid) -> None:
        self.index, self.narrow = index, narrow
        self.wide = Blocks.measure(wide, narrow.channel)
        self._detail = Detail(narrow.select(narrow.usable))
        self._fits: dict[str, LevelModel] = {}

    def fit(self, name: str) -> LevelModel:
        """Return the fit of one of the `LEVEL_MODELS`."""
        if name not in self._fits:
            model = LEVEL_MODELS[name][1](self._detail.blocks)
            self._fits[name] = self._detail.fit(model)
        return self._fits[name]

    def scaled(self, name: str, factor: float) -> LevelModel:
        """Return that fit with ``factor`` times its variance."""
        first = fit = self.fit(name)
        if name in ("photons", "clipped photons"):
            # A gain rests on the brightest blocks, which are seldom smooth.
            fit = self._detail.fit(first, leeway=2.0)
            factor *= np.median(first.variances / fit.variances)
            # The network reads pulses among zeros too low, and no texture hides them.
            if (
                name == "photons"
                and fit.blocks.lost[0].mean() > 0.5
                and 0.6 < factor < 1
            ):
                factor = 1.0
        # Rounding hides the last bits of float32, in which a change of units shows.
        return replace(fit, knots=np.exp(np.log(fit.knots * factor + TINY).round(3)))

    @cached_property
    def features(self) -> NDArray:
        """What the level network sees."""
        fits = [self.fit(name) for name in ["constant", "map", "curve", "photons"]]
        return level_features(self.narrow, self._detail, fits)


def estimate(
    images: NDArray, kind: str, channel_axis: int | None
) -> tuple[Noise, float]:
    """Return the noise of ``images``, and the expected error in its log sigma.

    They are (n_images, *spatial, channels). ``kind`` is that of `Noise`, "auto", or
    "constant" for Gaussian noise of one level.
    """
    zeros = 0.0 if channel_axis is None else np.zeros(images.shape[-1])
    none = Noise(kind if kind in KINDS else "gaussian", zeros, 0.0)
    channels = survey(images)
    ranges = [quantiles(c.narrow.brightness[c.narrow.usable]) for c in channels]
    odds = _ODDS if any(r[-1] > _TISSUE * r[0] for r in ranges) else _DIM_ODDS
    channels, name = choose_level(channels, kind, load_network("level"), odds)
    if not channels:
        return none, 0.0
    groups = [find_sources(each, name, kind in KINDS)[0] for each in grouped(channels)]
    relative, error = relative_covariance(groups, name, channels[0].narrow)
    if LEVEL_MODELS[name][0] != "poisson":  # Single photons may be weaker than a step.
        levels = [np.quantile(c.fit(name).variances, 2 / 3) ** 0.5 for c in channels]
        steps = np.array([channel.narrow.channel.step for channel in channels])
        least = np.maximum(_ROUNDING_STEPS * steps, 10 * TINY**0.5)
        noisy = relative.sigma * levels > least
        relative = relative.with_sigma(relative.sigma * noisy)
    if not relative.sigma.any():
        return none, 0.0
    return _record(channels, name, relative, images, channel_axis), max(error, 0.0)


def survey(images: NDArray, pitch: int = 1) -> list[Survey]:
    """Measure the channels of ``images`` that are not blank."""
    if max(images.shape[1:-1]) < 2:
        return []
    grid = Grid.spread(images.shape, *_NARROW, pitch).with_extremes(images, _NARROW[0])
    channels = []
    for pixels in np.moveaxis(images, -1, 0):
        values = grid.read(pixels)
        channels.append(Blocks.measure(grid, Channel.sampled(pixels, values), values))
    if pitch == 1 and all(blocks.is_mosaic for blocks in channels):
        return survey(images, pitch=2)  # This keeps each block to one colour.
    wide = Grid.spread(images.shape, *_WIDE, pitch)
    return [
        Survey(c, blocks, wide)
        for c, blocks in enumerate(channels)
        if blocks.usable.any()
    ]


def choose_level(
    channels: list[Survey], kind: str, network: Network, odds: dict[str, float]
) -> tuple[list[Survey], str]:
    """Return the channels that are no drawing, and the name of their level model.

    Each model's probability is divided by the ``odds`` that it needs.
    """
    if not channels or kind == "constant":
        return channels, "constant"
    features = np.array([channel.features for channel in channels])
    logits = network.activations(features)[-1]
    noisy = logits.argmax(axis=1) < len(LEVEL_MODELS)
    channels = [channel for channel, keep in zip(channels, noisy, strict=True) if keep]
    if not channels:
        return [], "constant"
    chances = dict(
        zip(LEVEL_MODELS, softmax(logits[noisy, :-1].mean(axis=0)), strict=True)
    )
    names = [name for name, model in LEVEL_MODELS.items() if kind in ("auto", model[0])]
    chances = {name: chance / odds.get(name, 1) for name, chance in chances.items()}
    chances[names[0]] += _PLAINEST_LEAD
    ranked = sorted(names, key=chances.__getitem__, reverse=True)
    return channels, next(
        name for name in ranked if name == names[0] or _is_possible(name, channels)
    )


def grouped(channels: list[Survey]) -> list[list[Survey]]:
    """Keep the channels together, unless their noise shows in different places."""
    usable = np.array([channel.narrow.usable for channel in channels])
    if 4 * usable.all(axis=0).sum() >= usable.sum(axis=1).min():
        return [channels]
    return [[channel] for channel in channels]


def find_sources(
    channels: list[Survey], name: str, stated: bool
) -> tuple[list[Source], list[LevelModel]]:
    """Return the sources under this level model, and its fits at their wide blocks.

    A model that the user has ``stated`` may be wrong, which the network must know.
    """

    def shared(blocks: list[Blocks]) -> list[LevelModel]:
        usable = np.all([each.usable for each in blocks], axis=0)
        pairs = zip(channels, blocks, strict=True)
        return [
            replace(c.fit(name), blocks=each.select(usable))
            for c, each in pairs
            if usable.any()
        ]

    narrow = shared([channel.narrow for channel in channels])
    wide = shared([channel.wide for channel in channels]) or narrow
    marks = np.append(np.array(list(LEVEL_MODELS)) == name, stated)
    return sources(narrow, wide, marks), wide


def _is_possible(name: str, channels: list[Survey]) -> bool:
    """Say whether the channels can have this level model at all."""
    if name == "curve":  # Its map is that of one picture.
        return len(channels[0].narrow.channel.pixels) == 1
    if name in ("photons", "clipped photons"):
        rises = [np.diff(channel.fit(name).knots) for channel in channels]
        return bool(np.median(rises) > 0)
    if name in ("counts", "magnitude", "magnitude map"):
        return all(channel.narrow.darkest >= 0 for channel in channels)
    return True


def _record(
    channels: list[Survey],
    name: str,
    relative: Covariance,
    images: NDArray,
    channel_axis: int | None,
) -> Noise:
    """Describe the noise that is ``relative`` times that of the channels' fits."""
    fields: dict[str, NDArray] = {}
    n_channels = images.shape[-1]
    for c in np.flatnonzero(relative.sigma):
        fit = channels[c].scaled(name, relative.sigma[c] ** 2)
        for field, value in fit.fields().items():
            if field not in fields:
                fields[field] = np.zeros((*np.shape(value), n_channels))
            fields[field][..., channels[c].index] = value
    mixing = np.zeros((len(relative.mixing), n_channels))
    mixing[:, [channel.index for channel in channels]] = relative.mixing
    return Noise(
        LEVEL_MODELS[name][0],
        **{field: as_given(values, channel_axis) for field, values in fields.items()},
        **described(Covariance(mixing, relative.autocorrelation)),
    )
