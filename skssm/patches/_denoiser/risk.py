"""A denoiser's mean squared error, estimated without the clean images."""

from collections.abc import Callable
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.signal import fftconvolve

from skssm.patches._noise.covariance import Covariance
from skssm.patches._noise.model import NoiseModel

# Size of the probe, in sigmas. The response to a smaller one is mostly jumps between
# matches, and a larger one tries the denoiser on more noise than there is.
_PROBE = 0.25
# With fewer probed pixels, the estimate cannot tell neighbouring settings apart.
_PROBED_PIXELS, _MAX_PROBES = 2**16, 16


def squared_errors(
    denoiser: Callable[[NDArray], NDArray],
    values: NDArray,
    noise: NoiseModel,
    rng: np.random.Generator,
) -> NDArray:
    """Return Stein's unbiased estimate for each pixel of (images, *spatial, channels).

    With noise of covariance S and a denoiser f whose Jacobian is J, the expected
    squared error is that of |f(y) - y|^2 - tr S + 2 tr S J. The last term comes from
    f's response to a probe with the noise's own covariance (Ramani et al. 2008).
    """
    estimates = denoiser(values)
    noisy = np.stack([noise.is_noisy(image) for image in values])
    # A probe would turn constant or clipped pixels into noisy ones.
    noisy &= (values > noise.limits[0]) & (values < noise.limits[1])
    variances = np.where(noisy, np.stack(list(map(noise.variance, estimates))), 0)
    n_probes = min(ceil(_PROBED_PIXELS / values.size), _MAX_PROBES)
    errors = np.zeros(values.shape)
    for _ in range(n_probes):
        probe = np.sqrt(variances) * _unit_noise(noise.covariance, values.shape, rng)
        probed = np.where(
            noisy, np.clip(values + _PROBE * probe, *noise.limits), values
        )
        response = denoiser(probed)
        errors += (response - values) ** 2 + 2 * probe * (response - estimates) / _PROBE
    return errors / n_probes - variances


def _unit_noise(
    covariance: Covariance, shape: tuple[int, ...], rng: np.random.Generator
) -> NDArray:
    """Draw noise with this correlation, and unit variance in each noisy channel."""
    result = np.zeros(shape)
    units = np.where(covariance.sigma > 0, covariance.sigma, 1)
    for weights, lags in zip(
        covariance.mixing, covariance.autocorrelation, strict=True
    ):
        roots = np.sqrt(np.maximum(fft.fftn(fft.ifftshift(lags)).real, 0))
        kernel = fft.fftshift(fft.ifftn(roots).real)
        # Lags beyond the image would only cost time.
        cuts = np.maximum(np.array(kernel.shape) // 2 - shape[1:-1], 0)
        kernel = kernel[*map(slice, cuts, kernel.shape - cuts)][None]
        white = rng.standard_normal(np.add(shape[:-1], kernel.shape) - 1)
        source = fftconvolve(white, kernel / np.linalg.norm(kernel), "valid")
        result += source[..., None] * (weights / units)
    return result
