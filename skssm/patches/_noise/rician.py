"""The moments of a magnitude, |amplitude + complex noise|, in units of sigma."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import i0e, i1e

# Dense near zero, where the mean is flat; at the far end the law is normal.
_AMPLITUDES = np.append(0, np.geomspace(0.02, 1e3, 600))
_Q = _AMPLITUDES**2 / 4
_MEANS = np.sqrt(np.pi / 2) * ((1 + 2 * _Q) * i0e(_Q) + 2 * _Q * i1e(_Q))
_VARIANCES = 2 + _AMPLITUDES**2 - _MEANS**2
# The mean magnitude where there is no signal.
BACKGROUND = float(_MEANS[0])


def rician_amplitude(mean: NDArray) -> NDArray:
    """Return the amplitude whose magnitude has this mean; 0 below the background."""
    return np.maximum(mean - np.interp(mean, _MEANS, _MEANS - _AMPLITUDES, right=0), 0)


def rician_variance(mean: NDArray) -> NDArray:
    """Return the variance of a magnitude with this mean: from 0.43 up to 1.

    A sample's mean may lie below the background's. Its variance then falls as their
    regression in Rayleigh samples has it, with the power 1.2.
    """
    return np.interp(mean, _MEANS, _VARIANCES) * np.minimum(mean / BACKGROUND, 1) ** 1.2
