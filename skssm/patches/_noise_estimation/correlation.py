"""The covariance of the noise, relative to the levels that were fitted to it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise.covariance import (
    REACH,
    Covariance,
    channel_directions,
    impulse,
)
from skssm.patches._noise_estimation.blocks import Blocks, Grid, shared
from skssm.patches._noise_estimation.likelihood import Fit
from skssm.patches._noise_estimation.spectrum import (
    CHROMA_DETAIL,
    UNEVEN,
    QuietSpectrum,
)

# Wide blocks see longer lags. Fewer independent ones than this give no spectrum.
_WIDE_SIDE, _WIDE_BLOCKS, _MIN_WIDE_BLOCKS = 16, 1000, 12
# For luma or grey, and for chroma, which has far less of the picture: the share of the
# blocks that is quiet, and the order up to which wide blocks are mostly picture.
_QUIET_SHARES, _LOWEST_ORDERS = (0.1, 0.3), (4.0, 2.0)
# The most that the quiet blocks are taken to understate the variance: of luma or grey,
# and of chroma, which JPEG flattens more.
_MAX_UNDERSTATED = (4.0, 16.0)
# In squared rounding steps. A codec flattens only chroma noise about this weak.
# Stronger chroma is uneven by its picture, and raised by the second factor at most.
_FLATTENED, _MIN_RAISED = 4.0, 2.0
# Luma is raised by at most this power of its own dispersion: not at all if even.
_LUMA_POWER = 3.0
# At low frequencies a sensor's colours are about equally noisy, so what luma has beyond
# this multiple of chroma is texture.
_MAX_LUMA = 3.0
# In a grey image, unevenness may be texture. It raises the noise only up to this share
# of the picture's variance, where little is lost if so.
_HARMLESS = 0.01
# Lags along a volume's third axis at which the noise is measured.
_DEPTH_LAGS = 4
# Where adjacent planes differ by less than this share of what distant ones do, their
# noise is correlated. Above it, the change of the picture explains the rest.
_CORRELATED_PLANES = 0.85
# Planes that differ by less than the first share of their noise are copies, and by
# more than the second, independent but for sampling error.
_PLANE_DIFFERENCE = (0.01, 0.9)


def white_covariance(fits: list[Fit]) -> Covariance:
    """Return the covariance of white noise between the channels of ``fits``."""
    white, grid = Covariance.white(np.ones(len(fits)), 2), fits[0].level.blocks.grid
    masks = shared([fit.level.blocks for fit in fits])
    if len(fits) == 1 or not masks[0].any():
        return white
    flat = np.mean([fit.flat[m] for fit, m in zip(fits, masks, strict=True)], axis=0)
    values = _standardized(fits)[:, flat >= flat.max() / 2][..., grid.basis.high]
    values = values.reshape(len(fits), -1)
    directions = channel_directions(values.T, values.shape[1] / grid.overlap)
    mixing = np.sqrt(np.mean((directions @ values) ** 2, axis=1))[:, None] * directions
    lags = white.autocorrelation[: len(mixing)]
    return Covariance(mixing, lags).with_sigma(white.sigma)


def coloured_covariance(fits: list[Fit]) -> Covariance:
    """Return the covariance of correlated noise in the channels of ``fits``.

    A camera's noise changes with brightness, and JPEG flattens it in places, so the
    quiet blocks understate it. Their unevenness tells by how much.
    """
    grid, values = fits[0].level.blocks.grid, _standardized(fits)
    if values.size == 0:
        return white_covariance(fits)
    energies = np.einsum("cnf,cnf->n", values, values)
    quiet = values[:, energies <= np.quantile(energies, _QUIET_SHARES[1])]
    directions = channel_directions(
        quiet.reshape(len(fits), -1).T, quiet[0].size / grid.overlap / 4
    )
    details = np.sum(np.tensordot(directions, values, 1) ** 2, axis=(1, 2))
    chroma = (details < CHROMA_DETAIL * details.max()).astype(int)
    spectra = _spectra(fits, directions, chroma)
    if chroma.any():
        spectra, factor = _as_camera_noise(spectra, chroma, fits)
    else:
        spectra, factor = _as_grey_noise(spectra, fits)
    lags = np.array(
        [
            spectrum.autocovariance(
                _LOWEST_ORDERS[kind] * (spectrum.basis is not grid.basis)
            )
            for spectrum, kind in zip(spectra, chroma, strict=True)
        ]
    )
    # Beside edges a codec keeps the high frequencies that it took from quiet blocks.
    variances = lags[:, REACH[2], REACH[2]]
    floor = (1 - 1 / factor) * variances.mean()
    return Covariance(
        np.sqrt(variances + floor)[:, None] * directions,
        (lags + floor * impulse()) / (variances + floor)[:, None, None],
    )


def along_depth(covariance: Covariance, fit: Fit) -> Covariance:
    """Extend ``covariance`` from the planes of a volume to its third axis.

    What planes share over many lags, as the frames of a still scene do, is picture,
    and is taken off the level.
    """
    (axis,), reach = {0, 1, 2} - set(fit.level.blocks.grid.plane), REACH[3]
    variogram = _depth_variogram(fit, axis)
    profile, share = np.append(1.0, np.zeros(reach)), 1.0
    sill = min(variogram.max(initial=0), 1)
    if sill > _PLANE_DIFFERENCE[0]:
        correlated = variogram[0] < _CORRELATED_PLANES * sill
        share = sill if correlated else variogram[0]
        share = share if share < _PLANE_DIFFERENCE[1] else 1.0
        profile[1 : 1 + len(variogram)] = correlated * (1 - variogram / sill).clip(0)
    near = slice(REACH[2] - reach, REACH[2] + reach + 1)
    lags = covariance.autocorrelation[:, near, near, None]
    lags = np.moveaxis(lags * np.append(profile[:0:-1], profile), 3, 1 + axis)
    return Covariance(covariance.mixing * np.sqrt(share), lags)


def _spectra(
    fits: list[Fit], directions: NDArray, chroma: NDArray
) -> list[QuietSpectrum]:
    """Measure each mix of the channels, on wide blocks unless picture fills them."""

    def measured(fits: list[Fit]) -> list[QuietSpectrum]:
        sources = np.tensordot(directions, _standardized(fits), 1)
        basis = fits[0].level.blocks.grid.basis
        return [
            QuietSpectrum.measure(source, basis, _QUIET_SHARES[kind])
            for source, kind in zip(sources, chroma, strict=True)
        ]

    channels = [fit.level.blocks.channel for fit in fits]
    grid = Grid.spread((*channels[0].shape, 1), _WIDE_SIDE, _WIDE_BLOCKS)
    blocks = [Blocks.measure(grid, channel) for channel in channels]
    if shared(blocks)[0].sum() < _MIN_WIDE_BLOCKS * grid.overlap:
        return measured(fits)
    wide = measured(list(map(Fit.at, fits, blocks)))
    if chroma.any():
        return wide
    return [
        long if long.unevenness <= short.unevenness + UNEVEN else short
        for long, short in zip(wide, measured(fits), strict=True)
    ]


def _as_camera_noise(
    spectra: list[QuietSpectrum], chroma: NDArray, fits: list[Fit]
) -> tuple[list[QuietSpectrum], float]:
    """Let chroma say how far to raise the spectra, and how much of luma is texture.

    Also return the factor by which luma was raised.
    """
    colours = [spectrum for spectrum, kind in zip(spectra, chroma, strict=True) if kind]
    factor = np.exp(np.mean([spectrum.unevenness for spectrum in colours]))
    steps = np.mean([fit.level.blocks.step**2 / fit.variances.mean() for fit in fits])
    flattened = _FLATTENED * steps / np.mean([s.power.mean() for s in colours])
    factor = min(factor, max(flattened, _MIN_RAISED))
    lowest = np.argsort(colours[0].basis.radii)[:5]
    ceiling = _MAX_LUMA * factor * min(s.power[lowest].mean() for s in colours)
    raised, of_luma = [], 1.0
    for spectrum, kind in zip(spectra, chroma, strict=True):
        if kind:
            power = spectrum.power * min(factor, _MAX_UNDERSTATED[1])
        else:
            # A codec may have flattened chroma alone, and then luma is even.
            unevenness = QuietSpectrum.measure(
                spectrum.coefficients, spectrum.basis, _QUIET_SHARES[1]
            ).unevenness
            of_luma = min(factor, _MAX_UNDERSTATED[0], np.exp(_LUMA_POWER * unevenness))
            power = spectrum.power * of_luma
            if unevenness > UNEVEN:
                top = spectrum.power[spectrum.basis.high].mean()
                power = np.minimum(power, max(ceiling, top))
        raised.append(replace(spectrum, power=power))
    return raised, of_luma


def _as_grey_noise(
    spectra: list[QuietSpectrum], fits: list[Fit]
) -> tuple[list[QuietSpectrum], float]:
    """Raise uneven spectra as far as is harmless; also return the factor.

    Where they are too strong for that, texture is taken off them instead.
    """
    share = np.mean([spectrum.power.mean() for spectrum in spectra]) * np.mean(
        [fit.variances.mean() / fit.level.blocks.contrast for fit in fits]
    )
    if share > _HARMLESS:
        return [spectrum.without_picture() for spectrum in spectra], 1.0
    factor = np.exp(min(spectrum.unevenness for spectrum in spectra))
    factor = min(factor, _MAX_UNDERSTATED[0], _HARMLESS / share)
    return [replace(s, power=factor * s.power) for s in spectra], factor


def _depth_variogram(fit: Fit, axis: int) -> NDArray:
    """Return the flat blocks' variogram along ``axis``, relative to their variance."""
    blocks = fit.level.blocks
    basis, depth = blocks.grid.basis, blocks.grid.spatial[axis]
    chosen = np.flatnonzero(fit.flat >= fit.flat.max() / 2)
    chosen = chosen[:: 1 + len(chosen) // 500]
    own, grid = blocks.coefficients[chosen], blocks.grid.select(chosen)
    variances = fit.variances[chosen]

    def typical(coefficients: NDArray) -> float:
        return np.median(coefficients**2 @ basis.high / variances) + 1e-30

    variogram = []
    for lag in range(1, min(_DEPTH_LAGS, depth // 2) + 1):
        corners = grid.corners.copy()
        corners[1 + axis] += np.where(corners[1 + axis] + lag < depth, lag, -lag)
        pixels = blocks.normalized(replace(grid, corners=corners).read(blocks.channel))
        variogram.append(typical(own - basis.transform(pixels)[1]) / 2 / typical(own))
    return np.array(variogram)


def _standardized(fits: list[Fit]) -> NDArray:
    """Return the shared blocks' coefficients over their levels, for each channel."""
    masks = shared([fit.level.blocks for fit in fits])
    return np.array(
        [
            fit.level.blocks.coefficients[mask] / np.sqrt(fit.variances[mask])[:, None]
            for fit, mask in zip(fits, masks, strict=True)
        ]
    )
