"""Estimating noise: measure blocks, choose a level model, then find the spectrum.

The level networks choose how the level varies, and that model is fitted to each
channel. The spectrum networks say how much of what is left, in each band of
frequencies, is noise. They were trained on simulations, for the error that the denoiser
then makes, so they report less where noise cannot be told from the picture.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise.covariance import Covariance
from skssm.patches._noise.record import KINDS, Noise, as_given, described
from skssm.patches._noise_estimation.features import level_features, sources
from skssm.patches._noise_estimation.levels import LEVEL_MODELS
from skssm.patches._noise_estimation.network import Network, level_logits, load_networks
from skssm.patches._noise_estimation.quiet import TINY
from skssm.patches._noise_estimation.spectrum import relative_covariance
from skssm.patches._noise_estimation.survey import Survey, survey

# In rounding steps. Rounding makes errors of 0.29, and may have been done repeatedly.
_ROUNDING_STEPS = 0.7


def estimate(
    images: NDArray, kind: str, channel_axis: int | None
) -> tuple[Noise, float]:
    """Return the noise of ``images``, and the expected error in its log sigma.

    They are (n_images, *spatial, channels). ``kind`` is that of `Noise`, "auto", or
    "constant" for Gaussian noise of one level.
    """
    zeros = as_given(np.zeros(images.shape[-1]), channel_axis)
    none = Noise(kind if kind in KINDS else "gaussian", zeros, 0.0)
    channels, name = survey(images), "constant"
    if channels and kind != "constant":
        features = np.array(list(map(level_features, channels)))
        channels, name = choose_level(channels, kind, features, load_networks("level"))
    if not channels:
        return none, 0.0
    # Grey that is stored as RGB is measured once.
    means = [channel.narrow.means for channel in channels]
    copies = len(means) if all(np.array_equal(m, means[0]) for m in means) else 1
    groups = [sources(group, name) for group in grouped(channels[::copies])]
    relative, error = relative_covariance(groups, name, channels[0].narrow.grid)
    relative = replace(relative, mixing=relative.mixing.repeat(copies, axis=1))
    if LEVEL_MODELS[name][0] != "poisson":  # Single photons may be weaker than a step.
        levels = [np.quantile(c.fit(name).variances, 2 / 3) ** 0.5 for c in channels]
        steps = np.array([channel.narrow.channel.step for channel in channels])
        least = np.maximum(_ROUNDING_STEPS * steps, 10 * TINY**0.5)
        noisy = relative.sigma * levels > least
        relative = relative.with_sigma(relative.sigma * noisy)
    if not relative.sigma.any():
        return none, 0.0
    return _record(channels, name, relative, images.shape[-1], channel_axis), error


def choose_level(
    channels: list[Survey], kind: str, features: NDArray, networks: list[Network]
) -> tuple[list[Survey], str]:
    """Return the channels that are no drawing, and the name of their level model."""
    logits = level_logits(networks, features)
    noisy = logits.argmax(axis=1) < len(LEVEL_MODELS)  # The last is for a drawing.
    channels = [channel for channel, keep in zip(channels, noisy, strict=True) if keep]
    scores = dict(zip(LEVEL_MODELS, logits[noisy, :-1].sum(axis=0), strict=True))
    names = [name for name, model in LEVEL_MODELS.items() if kind in ("auto", model[0])]
    ranked = sorted(names, key=scores.__getitem__, reverse=True)
    return channels, next(
        name for name in ranked if name == names[0] or _is_possible(name, channels)
    )


def grouped(channels: list[Survey]) -> list[list[Survey]]:
    """Keep the channels together, unless their noise shows in different places."""
    usable = np.array([channel.narrow.usable for channel in channels])
    if 4 * usable.all(axis=0).sum() >= usable.sum(axis=1).min():
        return [channels]
    return [[channel] for channel in channels]


def _is_possible(name: str, channels: list[Survey]) -> bool:
    """Say whether the channels can have this level model at all."""
    if name.endswith("map") and channels[0].narrow.grid.pitch > 1:
        return False  # A raw frame's noise follows only light; a map follows texture.
    if name == "curve":  # Its map is that of one picture.
        return len(channels[0].narrow.channel.pixels) == 1
    if name in ("photons", "clipped photons"):
        rises = [np.diff(channel.fit(name).knots) for channel in channels]
        return bool(np.median(rises) > 0)
    if name in ("counts", "magnitude", "magnitude map"):
        return all(np.nanmin(channel.narrow.values) >= 0 for channel in channels)
    return True


def _record(
    channels: list[Survey],
    name: str,
    relative: Covariance,
    n_channels: int,
    channel_axis: int | None,
) -> Noise:
    """Describe the noise that is ``relative`` times that of the channels' fits."""
    fields: dict[str, NDArray] = {}
    for c in np.flatnonzero(relative.sigma):
        fit = channels[c].fit(name)
        # Rounding hides the last bits of float32, in which a change of units shows.
        logs = np.log(fit.knots * relative.sigma[c] ** 2 + TINY).round(3)
        for field, value in replace(fit, knots=np.exp(logs)).fields().items():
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
