"""The covariance of the noise, from what the network says of its spectrum."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg, ndimage

from skssm.patches._noise.covariance import REACH, Covariance, impulse, source_mixing
from skssm.patches._noise_estimation.basis import band_means
from skssm.patches._noise_estimation.blocks import Grid
from skssm.patches._noise_estimation.features import Source
from skssm.patches._noise_estimation.network import consensus, load_networks
from skssm.patches._noise_estimation.quiet import TINY, QuietSpectrum

# Adjacent planes correlate by less than this through the network's own error.
_MIN_DEPTH_CORRELATION = 0.15


def relative_covariance(
    groups: list[list[Source]], name: str, grid: Grid
) -> tuple[Covariance, float]:
    """Return the covariance over the fitted levels, and the error in its log sigma.

    Each of the ``groups`` mixes its own channels. ``name`` is that of their level
    model, and ``grid`` that of their blocks.
    """
    found = [source for group in groups for source in group]
    mixes = linalg.block_diag(*([source.mix for source in group] for group in groups))
    features = np.array([source.features for source in found])
    anchors = np.array([source.anchors for source in found], float)
    shares = np.array([source.spectrum.shares for source in found])
    said = consensus(load_networks("spectrum"), features, anchors, shares)
    # Counts are independent, and blocks that skip pixels miss the shortest lags.
    if said.whiteness.mean() > 0 or name == "counts" or grid.pitch > 1:
        mixing = source_mixing(mixes.T * np.exp(said.white) @ mixes)
        lags = np.array([impulse()] * len(mixing))
    else:
        spectra = [source.spectrum for source in found]
        lags = np.array(list(map(autocorrelation, spectra, said.bands)))
        mixing = np.sqrt(np.vecdot(np.exp(said.bands), shares))[:, None] * mixes
    if len(grid.spatial) == 3:
        lags = _along_depth(lags, float(said.depth.mean()), grid)
    return Covariance(mixing, lags), max(float(said.error.mean()), 0.0)


def autocorrelation(measured: QuietSpectrum, logs: NDArray) -> NDArray:
    """Return it at all lags, with lag 0 in the middle, for these log powers by band.

    Within a band the spectrum takes the shape of the quiet blocks' periodogram, as far
    as they hold noise there. That finds directions, sharp cut-offs and stripes.
    """
    basis = measured.basis
    size = [2 * side if side > 1 else 1 for side in basis.shape]
    radii = 2 * np.hypot(fft.fftfreq(size[0])[:, None], fft.fftfreq(size[1])).ravel()
    bands = band_means(radii, measured.edges)

    def spread(values: NDArray) -> NDArray:
        return np.interp(radii, radii @ bands, values)

    periodogram = _periodogram(measured, size).ravel()
    shape = np.log(periodogram) - spread(np.log(periodogram @ bands))
    shares = np.exp(np.minimum(logs - measured.levels, 0))
    shares[0] = 0  # The periodogram lacks the blocks' shading.
    power = np.exp(spread(logs) + spread(shares) * shape)
    for _ in range(2):
        power *= np.exp(spread(logs - np.log(power @ bands)))
    circular = fft.ifft2(power.reshape(size)).real
    lags = np.arange(-REACH[2], REACH[2] + 1)
    inside = np.outer(*(np.abs(lags) < side for side in basis.shape))
    return inside * circular[np.ix_(lags % size[0], lags % size[1])] / circular[0, 0]


def _periodogram(measured: QuietSpectrum, size: list[int]) -> NDArray:
    basis = measured.basis
    terms = len(basis.shading) - 1
    pixels = measured.coefficients[measured.quiet, terms:] @ basis.vectors[terms:]
    window = np.outer(*(np.sin(np.pi * (np.arange(n) + 0.5) / n) for n in basis.shape))
    power = np.abs(fft.fft2(pixels.reshape(-1, *basis.shape) * window, size)) ** 2
    return ndimage.gaussian_filter(power.mean(axis=0), 0.5, mode="wrap") + TINY


def _along_depth(lags: NDArray, adjacent: float, grid: Grid) -> NDArray:
    """Extend ``lags`` to a volume's third axis, along which they fall as a Gaussian."""
    (axis,), reach = {0, 1, 2} - set(grid.plane), REACH[3]
    adjacent = min(adjacent, 0.9) * (adjacent > _MIN_DEPTH_CORRELATION)
    near = slice(REACH[2] - reach, REACH[2] + reach + 1)
    lags = lags[:, near, near, None] * adjacent ** (np.arange(-reach, reach + 1) ** 2)
    return np.moveaxis(lags, 3, 1 + axis)
