"""Pictures and noise as microscopes, scanners and cameras make them."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage


def field(shape, width, rng):
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), width)
    return smooth / smooth.std()


def cells(rng, shape=(96, 96), peak=30):
    """Bright blobs on a dark background."""
    return peak * (0.01 + 1 / (1 + np.exp(-8 * (field(shape, 5, rng) - 0.3))))


def head(rng, shape=(96, 96)):
    """A round piece of tissue in empty space."""
    radius = np.hypot.reduce(np.indices(shape).T / shape - 0.5, axis=-1).T
    return (radius < 0.36) * (140 + 35 * np.tanh(3 * field(shape, 3, rng)))


def rician(clean, sigma, rng):
    real, imaginary = sigma * rng.normal(size=(2, *clean.shape))
    return np.hypot(clean + real, imaginary)


def photograph(scene, photons, quality, rng):
    """Return a camera's JPEG of an RGB scene, and the picture without noise."""
    mosaic = np.zeros(scene.shape)
    mosaic[::2, ::2, 0] = mosaic[1::2, 1::2, 2] = 1
    mosaic[..., 1] = 1 - mosaic.sum(axis=2)

    def developed(raw):
        sums = ndimage.gaussian_filter(raw * mosaic, (0.6, 0.6, 0))
        linear = sums / ndimage.gaussian_filter(mosaic, (0.6, 0.6, 0))
        return 255 * linear.clip(0, 1) ** (1 / 2.2)

    light = 0.02 + 0.9 * (scene / 255) ** 2.2
    noisy = developed(rng.poisson(photons * light) / photons)
    return as_jpeg(noisy, quality), developed(light)


def as_jpeg(image, quality):
    file = io.BytesIO()
    Image.fromarray(image.round().astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))
