"""The covariance of the noise, from what the network says of its spectrum."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg, ndimage

from skssm.patches._noise.covariance import REACH, Covariance, impulse, source_mixing
from skssm.patches._noise_estimation.basis import band_means
from skssm.patches._noise_estimation.blocks import Blocks, Grid
from skssm.patches._noise_estimation.features import MIN_IMAGES, Source
from skssm.patches._noise_estimation.network import Prediction, load_network
from skssm.patches._noise_estimation.quiet import TINY, QuietSpectrum

# Adjacent planes correlate by less than this through the network's own error.
_MIN_DEPTH_CORRELATION = 0.15
# The network's log level of white noise over the fitted one, and what is added to it.
# Where the two nearly agree, the fit is the more exact.
_TOWARDS_FIT = [-1, -0.2, 0.04, 0.08, 0.15, 0.22], [0, 0.06, -0.015, -0.02, -0.085, 0]
# The darkest blocks are empty space if they imply up to this multiple of the noise's
# sigma, for correlated and for white noise. A higher one is due to a faint signal.
_EMPTY = (1.3, 1.15)
# The expected error in log sigma, and the log power that is added for it. Nothing is
# added where the noise is plain to see, or where it may well be picture.
_MARGIN = [0.03, 0.15, 0.3, 0.5], [0, 0.4, 0.3, 0]
# The most log power that is added to a photograph's noise, towards its quiet blocks'.
_CODEC_MARGIN = 3.5
# The log power that is added to uncertain noise in colour.
_CHROMA_MARGIN = 0.9
# The log power by which those blocks understate the luma's noise, and the chroma's.
_UNDERSTATED = np.array([[0.3], [1.5], [1.5]])


def relative_covariance(
    groups: list[list[Source]], name: str, blocks: Blocks
) -> tuple[Covariance, float]:
    """Return the covariance over the fitted levels, and the error in its log sigma.

    Each of the ``groups`` mixes its own channels. ``name`` is that of their level
    model, and ``blocks`` are those of one of them.
    """
    found = [source for group in groups for source in group]
    mixes = linalg.block_diag(*([source.mix for source in group] for group in groups))
    features = np.array([source.features for source in found])
    anchors = np.array([source.anchors for source in found])
    said = Prediction.read(load_network("spectrum").activations(features)[-1], anchors)
    logs, error, grid = said.logs.astype(float), float(said.error.mean()), blocks.grid
    # What changes from plane to plane is taken at its least in the upper bands.
    changing, (empty, steadiest) = anchors[:, -6:-2].min(axis=1), anchors[:, -2:].T
    depth = said.depth.mean() * (said.depth.mean() > _MIN_DEPTH_CORRELATION)
    # Counts are independent, and blocks that skip pixels miss the shortest lags.
    white = bool(said.whiteness.mean() > 0 or name == "counts" or grid.pitch > 1)
    # Noise cannot exceed the variance of a stack's steadiest pixels, but by chance.
    n_images, excess = len(blocks.channel.pixels), np.mean(logs.T - steadiest)
    if name == "constant" and n_images >= MIN_IMAGES and excess > 3 / n_images**0.5:
        covariance, error = _white(mixes, steadiest.astype(float)), 0.0
    elif white:
        mean = np.log(np.exp(logs[:, -1]).mean())
        levels = logs[:, -1] + np.interp(mean, *_TOWARDS_FIT)
        if blocks.kept.mean() < 0.7:  # The network overstates heavily clipped noise.
            levels -= max(mean - 0.06, 0)
        if len(grid.spatial) == 3 and not depth:  # What planes share is picture.
            levels = np.where(changing < levels - 0.25, changing, levels)
        covariance = _white(mixes, levels)
    else:
        spectra = [source.spectrum for source in found]
        bands = _raised(logs[:, :-1], said.error, spectra, blocks)
        lags = np.array(list(map(autocovariance, spectra, bands)))
        variances = lags[:, REACH[2], REACH[2], None]
        covariance = Covariance(np.sqrt(variances) * mixes, lags / variances[..., None])
    # The mean of empty space tells a Rician sigma more exactly than any spectrum does.
    raised = np.exp(empty.mean() / 2) / np.mean(covariance.sigma)
    if name == "magnitude" and 0.75 < raised < _EMPTY[white]:
        # White noise is known well, so a larger excess is a faint signal there too.
        raised = min(raised, 1.03) if white else raised
        covariance = covariance.with_sigma(raised * covariance.sigma)
    if len(grid.spatial) == 3:
        # The network shrinks the correlation, and the picture inflates the one seen.
        seen = 1 - np.exp(anchors[:, -6:-2] - anchors[:, 4:8]).max()
        adjacent = np.clip(seen, depth, 1.15 * depth)
        covariance = _along_depth(covariance, min(float(adjacent), 0.9), grid)
    return covariance, error


def autocovariance(measured: QuietSpectrum, logs: NDArray) -> NDArray:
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
    variance = np.exp(logs) @ measured.shares
    lagged = circular[np.ix_(lags % size[0], lags % size[1])]
    return inside * lagged * variance / power.mean()


def _periodogram(measured: QuietSpectrum, size: list[int]) -> NDArray:
    basis = measured.basis
    terms = len(basis.shading) - 1
    pixels = measured.coefficients[measured.quiet, terms:] @ basis.vectors[terms:]
    window = np.outer(*(np.sin(np.pi * (np.arange(n) + 0.5) / n) for n in basis.shape))
    power = np.abs(fft.fft2(pixels.reshape(-1, *basis.shape) * window, size)) ** 2
    return ndimage.gaussian_filter(power.mean(axis=0), 0.5, mode="wrap") + TINY


def _white(mixes: NDArray, logs: NDArray) -> Covariance:
    """Return white noise, with independent channels unless they clearly are not."""
    mixing = source_mixing(mixes.T * np.exp(logs) @ mixes)
    return Covariance(mixing, np.array([impulse()] * len(mixing)))


def _along_depth(covariance: Covariance, adjacent: float, grid: Grid) -> Covariance:
    """Extend noise to a volume's third axis, along which it falls as a Gaussian."""
    (axis,), reach = {0, 1, 2} - set(grid.plane), REACH[3]
    near = slice(REACH[2] - reach, REACH[2] + reach + 1)
    lags = covariance.autocorrelation[:, near, near, None]
    lags = lags * adjacent ** (np.arange(-reach, reach + 1) ** 2)
    return Covariance(covariance.mixing, np.moveaxis(lags, 3, 1 + axis))


def _raised(
    logs: NDArray, error: NDArray, spectra: list[QuietSpectrum], blocks: Blocks
) -> NDArray:
    """Add margins to correlated noise, of which too little costs more than too much."""
    quiet = np.array([spectrum.levels for spectrum in spectra])
    if len(logs) > 1:  # The later sources have little picture to lose.
        grainy = 1 - blocks.has_flat_corner.mean()  # A drawing's flat areas need none.
        logs[1:] += _CHROMA_MARGIN * grainy * np.clip(error[1:, None] / 0.15, 0, 1)
    elif quiet[0, 1] - logs[0, 1] > 1.5:  # The picture hides the lower bands.
        logs += np.interp(error, *_MARGIN)
    elif quiet[0, 0] - logs[0, 0] > 0.5:  # On any picture it reads about 3% too low.
        logs += 0.04
    # A camera has smoothed the luma, and flattened the chroma in the quiet blocks.
    is_smoothed = len(logs) == 3 and quiet[0, 3] - quiet[0, 6] > 2
    if is_smoothed and np.mean((logs - quiet)[1:, 2:5]) > 0.7:
        quiet[:, 0] = quiet[:, 1]
        return np.clip(quiet + _UNDERSTATED, logs, logs + _CODEC_MARGIN)
    return logs
