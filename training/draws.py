"""Random draws and filters for arrays of float32, (planes, rows, columns, channels)."""

import numpy as np
from scipy import fft, ndimage


def between(rng, low, high):
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def chance(rng, probability):
    return rng.random() < probability


def pick(rng, items):
    """Draw from a list, or from a dictionary of weights."""
    if not isinstance(items, dict):
        return items[rng.integers(len(items))]
    weights = np.array(list(items.values()), dtype=float)
    return list(items)[rng.choice(len(items), p=weights / weights.sum())]


def normal(rng, shape):
    return rng.standard_normal(shape, dtype=np.float32)


def places(shape):
    """Return the row and the column of each pixel, from -1 to 1."""
    rows, columns = (np.linspace(-1, 1, n, dtype=np.float32) for n in shape[1:3])
    return rows[:, None, None], columns[:, None]


def frequencies(shape):
    """Return the frequencies that `filtered` takes, with 1 for Nyquist's."""
    down, across = 2 * fft.fftfreq(shape[1]), 2 * fft.rfftfreq(shape[2])
    return np.float32(down)[:, None, None], np.float32(across)[:, None]


def turned(down, across, angle):
    cosine, sine = float(np.cos(angle)), float(np.sin(angle))
    return cosine * down + sine * across, cosine * across - sine * down


def filtered(image, response):
    """Multiply each plane's spectrum by ``response``."""
    spectrum = fft.rfft2(image, axes=(1, 2)) * response
    return np.float32(fft.irfft2(spectrum, image.shape[1:3], axes=(1, 2)))


def blurred(image, width):
    return ndimage.gaussian_filter(image, width, truncate=3, axes=(1, 2))


def standardized(values):
    return values / (values.std() + 1e-12)
