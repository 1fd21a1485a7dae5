"""The public description of an image's noise, and the model that it stands for."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg

from skssm._utils.validation import check_choice
from skssm.patches._input.images import overview
from skssm.patches._noise.clipping import clipping_limits
from skssm.patches._noise.covariance import Covariance, impulse
from skssm.patches._noise.model import NoiseModel, PoissonNoise, RicianNoise

KINDS = ("gaussian", "poisson", "rician")


@dataclass(frozen=True, eq=False, repr=False)
class Noise:
    """The noise of an image, as `estimate_noise` finds it or as you state it.

    Pass it to `skssm.denoise_image` as `noise`, and nothing is estimated. To change
    one field of an estimate, use `dataclasses.replace`. All values are in the image's
    own units, and each may be one number or one for each channel.

    Parameters
    ----------
    kind : {"gaussian", "poisson", "rician"}
        "gaussian" noise is added to the image. "poisson" is photon noise, with
        ``variance = gain * (mean - offset) + sigma**2``. "rician" is the noise of a
        magnitude image, as in MRI.
    sigma : float or array-like
        The standard deviation: for "poisson" that of the read noise, by default 0,
        and for "rician" that of the real and of the imaginary part. Except for
        "poisson", it may be a map with the image's shape, with or without the
        channels.
    gain : float or array-like, default=1 for "poisson" and 0 otherwise
        What one photon adds to a pixel.
    offset : float or array-like, default=0
        The mean of a pixel that gets no light.
    mixing : ndarray of shape (n_sources, n_channels), default=None
        For noise that is correlated between channels: the weights with which
        independent sources enter each channel. Only the direction of each column
        counts. None gives each channel a source of its own.
    autocorrelation : ndarray of shape (n_sources, n_lags, n_lags, ...), default=None
        For noise that is correlated between pixels: each source's correlation at
        each lag, with lag 0 in the middle. One source may stand for all. None is
        white noise.

    Examples
    --------
    >>> from skssm.patches import Noise
    >>> Noise("poisson", gain=0.46, offset=100, sigma=1.5)
    Noise('poisson', sigma=1.5, gain=0.46, offset=100)
    """

    kind: str
    sigma: Any = None
    gain: Any = None
    offset: Any = 0.0
    _: KW_ONLY
    mixing: NDArray | None = None
    autocorrelation: NDArray | None = None

    def __post_init__(self) -> None:
        photons = check_choice(self.kind, "kind", KINDS) == "poisson"
        if self.sigma is None and not photons:
            raise ValueError(
                f"Noise({self.kind!r}) needs sigma. To have it estimated, pass "
                f"noise={self.kind!r} in its place."
            )
        defaults = {"sigma": 0.0, "gain": float(photons), "offset": 0.0}
        for name in [*defaults, "mixing", "autocorrelation"]:
            value = getattr(self, name)
            value = defaults.get(name) if value is None else _finite(value, name)
            object.__setattr__(self, name, value)
        for name in ["sigma", "gain"]:
            if np.min(getattr(self, name)) < 0:
                raise ValueError(f"{name} must not be negative.")
        if not photons and (np.any(self.gain) or np.any(self.offset)):
            raise ValueError(
                f"gain and offset belong to 'poisson' noise, not to {self.kind!r}."
            )
        if photons and max(map(np.ndim, [self.sigma, self.gain, self.offset])) > 1:
            raise ValueError(
                "For 'poisson' noise, sigma, gain and offset must each be one number "
                "or one for each channel, and not a map."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Noise) and all(
            map(np.array_equal, self.to_dict().values(), other.to_dict().values())
        )

    def __repr__(self) -> str:
        names = ["sigma", "gain", "offset"] if self.kind == "poisson" else ["sigma"]
        parts = [f"{name}={listed(getattr(self, name))}" for name in names]
        if self.mixing is not None:
            columns = self.mixing[:, self.mixing.any(axis=0)]
            columns = columns / np.hypot.reduce(columns, axis=0)
            between = (columns.T @ columns)[np.triu_indices(columns.shape[1], 1)]
            strongest = max(between, key=abs, default=0)
            parts.append(f"mixing=<up to {strongest:.2f} between channels>")
        if self.autocorrelation is not None:
            strongest = self.neighbour_correlation
            parts.append(f"autocorrelation=<up to {strongest:.2f} between neighbours>")
        return f"Noise({self.kind!r}, {', '.join(parts)})"

    @property
    def neighbour_correlation(self) -> float:
        """The strongest correlation between adjacent pixels; 0 for white noise."""
        if self.autocorrelation is None:
            return 0.0
        middle = np.array(self.autocorrelation.shape[1:]) // 2
        beside = np.pad(self.autocorrelation, (0, 1))[
            :, *(middle + np.eye(len(middle), dtype=int)).T
        ]
        return float(max(beside.ravel(), key=abs))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values, which ``Noise(**fields)`` takes back."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def listed(values: ArrayLike) -> str:
    """Write a number, one for each channel, or the range of a map."""
    values = np.asarray(values)
    if values.ndim > 1:
        return f"<map from {values.min():.3g} to {values.max():.3g}>"
    text = ", ".join(f"{float(f'{value:.3g}'):g}" for value in values.ravel())
    return f"[{text}]" if values.size > 1 else text


def noise_model(noise: Noise, images: NDArray, channel_axis: int | None) -> NoiseModel:
    """Return the model of ``noise`` for ``images`` (n_images, *spatial, channels).

    ``channel_axis`` is where the user's image, and so a map, has its channels.
    """
    shape = images.shape[1:]
    sigma, gain, offset = by_channel(noise, shape, channel_axis)
    typical = sigma.max(axis=tuple(range(sigma.ndim - 1)))
    noisy = (typical > 0) | (gain > 0)
    limits = np.outer([-np.inf, np.inf], np.ones(shape[-1]))
    # A camera clips its noise before it mixes pixels and colours, and encodes them.
    # Undoing that as if it came last cost photographs from phones 1.5 dB.
    processed = noise.mixing is not None and noise.autocorrelation is not None
    for c in np.flatnonzero(noisy & (not processed)):
        values = overview(images[..., c])
        limits[:, c] = clipping_limits(values, typical[c], gain[c], offset[c])
    correlation = _correlation(noise, shape)
    unit = correlation.with_sigma(noisy * 1.0)
    if noise.kind == "poisson":
        # A trace of gain serves a channel that has only read noise, or none.
        gain = np.where(gain > 0, gain, np.where(noisy, 1e-4 * sigma, 1))
        return PoissonNoise(unit, sigma, limits, gain, offset)
    covariance = unit if sigma.ndim > 1 else correlation.with_sigma(sigma)
    if noise.kind == "rician":
        limits[0] = -np.inf  # A magnitude comes down to zero of itself.
        return RicianNoise(covariance, sigma, limits)
    return NoiseModel(covariance, sigma, limits)


def by_channel(
    noise: Noise, shape: tuple[int, ...], channel_axis: int | None
) -> list[NDArray]:
    """Return sigma, gain and offset for an image of ``shape``, (*spatial, channels)."""
    names = ["sigma", "gain", "offset"]
    return [_broadcast(noise, name, shape, channel_axis) for name in names]


def _broadcast(
    noise: Noise, name: str, shape: tuple[int, ...], channel_axis: int | None
) -> NDArray:
    """Return a field as (channels,), or if it is a map as ``shape``."""
    array = np.asarray(getattr(noise, name))
    if array.shape in [(), (1,), shape[-1:]]:
        return np.broadcast_to(array, shape[-1])
    if array.shape == shape[:-1]:
        return np.broadcast_to(array[..., None], shape)
    if channel_axis is not None and array.ndim == len(shape):
        moved = np.moveaxis(array, channel_axis, -1)
        if moved.shape[:-1] == shape[:-1] and moved.shape[-1] in (1, shape[-1]):
            return np.broadcast_to(moved, shape)
    raise ValueError(
        f"{name} has shape {array.shape}. It must be one number, one for each of the "
        f"{shape[-1]} channel(s), or for sigma a map of shape {shape[:-1]}."
    )


def typical_sigma(noise: Noise, images: NDArray, channel_axis: int | None) -> NDArray:
    """Return the root mean square of the noise's level in each channel."""
    sigma, gain, offset = by_channel(noise, images.shape[1:], channel_axis)
    if sigma.ndim > 1:  # This norm does not overflow.
        maps = map(overview, np.moveaxis(sigma, -1, 0))
        sigma = np.array([linalg.norm(values / len(values) ** 0.5) for values in maps])
    light = np.zeros(len(gain))
    for c in np.flatnonzero(gain):
        values = overview(images[..., c])
        light[c] = max(np.sum((values - offset[c]) / len(values)), 0)
    return np.hypot(sigma, np.sqrt(gain) * np.sqrt(light))


def as_given(values: NDArray, channel_axis: int | None) -> NDArray:
    """Undo `by_channel`: put the channels of ``values`` where the user has them."""
    if channel_axis is None:
        return values[..., 0]
    return np.moveaxis(values, -1, channel_axis) if values.ndim > 1 else values


def described(covariance: Covariance) -> dict[str, Any]:
    """Return the fields of `Noise` for this correlation: None where there is none."""
    sigma, lags = covariance.sigma, covariance.autocorrelation
    mixing = covariance.mixing / np.where(sigma > 0, sigma, 1)
    white = np.all(lags == impulse(lags.ndim - 1))
    if np.count_nonzero(mixing) <= len(mixing):  # Each channel has a source of its own.
        own = lags[np.abs(mixing).argmax(axis=0)]
        return {"mixing": None, "autocorrelation": None if white else own}
    return {"mixing": mixing, "autocorrelation": None if white else lags}


def _correlation(noise: Noise, shape: tuple[int, ...]) -> Covariance:
    """Return the noise's covariance, up to each channel's level."""
    n_channels, white = shape[-1], impulse(len(shape) - 1)
    mixing = np.eye(n_channels) if noise.mixing is None else noise.mixing
    if mixing.shape[1:] != (n_channels,):
        raise ValueError(
            f"The noise's mixing has shape {mixing.shape}, which does not suit an "
            f"image of {n_channels} channel(s)."
        )
    lags = white[None] if noise.autocorrelation is None else noise.autocorrelation
    sides = np.array(lags.shape[1:])
    if not (
        len(sides) == white.ndim
        and len(lags) in (1, len(mixing))
        and np.all((sides % 2 == 1) & (sides <= len(white)))
        and np.allclose(lags[:, *(sides // 2)], 1)
    ):
        raise ValueError(
            f"The noise's autocorrelation has shape {lags.shape}. It needs 1 or "
            f"{len(mixing)} source(s), then {white.ndim} axes of odd length up to "
            f"{len(white)}, with 1 in the middle."
        )
    lags = np.pad(lags, [(0, 0)] + [((len(white) - side) // 2,) * 2 for side in sides])
    return Covariance(mixing, np.repeat(lags, len(mixing) // len(lags), axis=0))


def _finite(value: ArrayLike, name: str) -> float | NDArray:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not (array.size and np.isfinite(array).all()):
        raise ValueError(f"{name} must hold finite numbers; got {value!r}.")
    return array.astype(np.float64, copy=False) if array.ndim else float(array)
