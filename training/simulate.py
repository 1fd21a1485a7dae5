"""Noisy images as users hold them: of any shape, and rounded, clipped or masked."""

import io
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy import fft

from training import noises
from training.draws import between, blurred, chance, normal, pick, places, turned
from training.noises import GREY_KINDS, KINDS, LUMA, RARE_KINDS, Noisy
from training.pictures import drawing, shading

CAMERAS = (noises.camera, noises.colourful_camera, noises.processed_camera)
SCANNERS = (noises.magnitude, noises.coils, noises.tomography)


@dataclass(frozen=True)
class Mix:
    """How often each thing is drawn."""

    kinds: dict
    layouts: dict
    masked: float = 0.35  # of the bodies
    saturated: float = 0.08
    faulty: float = 0.04  # each of margins, hot pixels and missing pixels
    grey: float = 0.15  # of the photographs
    jpeg: tuple = (0.2, 0.25)  # of the unprocessed photographs, and of clean pictures


USUAL = Mix(KINDS, {"image": 74, "small": 7, "thin": 2, "volume": 13, "stack": 6})
# More of what the usual mix has too seldom to learn from.
RARE = Mix(RARE_KINDS, USUAL.layouts | {"volume": 24}, 0.15, 0.15, 0.11)
# Grey JPEGs, where no colour tells a camera's noise from the picture's grain.
GREY = Mix(GREY_KINDS, USUAL.layouts, grey=0.85, jpeg=(0.8, 0.5))


@dataclass
class Example:
    """Arrays of (images, *spatial, channels), as the estimator takes them."""

    seen: np.ndarray
    picture: np.ndarray
    noise: np.ndarray  # as the denoiser models it: not clipped, and without faults
    level: str
    depth: float  # the noise's correlation between adjacent planes
    kind: str


def example(rng, gallery, mix):
    """Draw one example."""
    if chance(rng, 0.04):
        return _graphic(rng)
    kind = pick(rng, mix.kinds)
    layout, shape = _layout(rng, kind, mix)
    picture = _scene(rng, gallery, kind, layout, shape, mix)
    mask, bodies = None, 0.8 if kind in SCANNERS else 0.6 if layout == "stack" else 0.2
    if kind not in CAMERAS and chance(rng, bodies):
        picture, inside = _as_body(rng, picture)
        mask = inside if chance(rng, mix.masked) else None
    width = between(rng, 0.4, 1.3) if layout == "volume" and chance(rng, 0.3) else 0
    noisy = kind(rng, picture, width)
    if mask is not None and noisy.level.startswith("magnitude"):  # No bias shows.
        noisy.level = "map" if noisy.level.endswith("map") else "constant"
    if noisy.seen is None and kind not in CAMERAS and chance(rng, 0.15):
        noisy = _stretched(noisy)
    if kind in CAMERAS and chance(rng, mix.grey):
        noisy = replace(noisy, picture=noisy.picture @ LUMA, noise=noisy.noise @ LUMA)
    compressed = {
        noises.processed_camera: 0.9,
        noises.camera: mix.jpeg[0],
        noises.noiseless: mix.jpeg[1],
    }
    is_photograph = layout == "image" and shape[-1] in (1, 3) and noisy.seen is None
    if is_photograph and chance(rng, compressed.get(kind, 0.03)):
        noisy = _compressed(rng, noisy)
    else:
        noisy = _stored(rng, noisy)
    arrays = [_damaged(rng, noisy.seen, mask, mix.faulty), noisy.picture, noisy.noise]
    depth = 0.0
    if layout == "volume":
        depth = np.mean(noisy.noise[1:] * noisy.noise[:-1]) / (
            noisy.noise.var() + 1e-20
        )
        arrays = [array[None] for array in arrays]
    return Example(*arrays, noisy.level, depth, kind.__name__)


def _layout(rng, kind, mix):
    """Draw what the planes are, and the shape (planes, rows, columns, channels)."""

    def sides(low, high):
        side = between(rng, low, high)
        return [
            fft.next_fast_len(int(side * f), True) for f in (1, rng.uniform(0.8, 1.25))
        ]

    if kind in CAMERAS:
        return "image", (1, *sides(56, 270), 3)
    n_channels = pick(rng, {1: 86, 2: 2, 3: 11, 6: 1})
    layout = pick(rng, mix.layouts)
    if layout == "volume":
        size = sides(20, 90)
        return layout, (int(between(rng, 2, min(16, *size))), *size, n_channels)
    if layout == "stack":
        size = sides(8, 32)
        count = between(rng, 20, 4e4 / np.prod(size)) if chance(rng, 0.85) else 5
        return layout, (int(count), *size, n_channels)
    if layout == "thin":
        size = [pick(rng, [1, 1, 2, 3, 5]), *sides(12, 600)[:1]][:: pick(rng, [1, -1])]
        return "stack", (pick(rng, [1, 1, 60]), *size, 1)
    size = sides(
        *((6, 48) if layout == "small" else pick(rng, {(48, 200): 5, (200, 420): 1}))
    )
    return "image", (1, *size, n_channels)


def _scene(rng, gallery, kind, layout, shape, mix):
    """Draw the picture of each plane."""
    n_planes, rows, columns, n_channels = shape
    soft = chance(rng, 0.6 if kind in CAMERAS else 0.15)
    count = (
        n_planes if layout != "volume" else int(rng.integers(2, min(n_planes, 6) + 1))
    )
    across = int(np.ceil(np.sqrt(count * rows / columns)).clip(1, count))
    down = -(-count // across)
    size = (down * rows, across * columns)
    whole = gallery.picture(rng, size, n_channels, between(rng, 1.3, 7) if soft else 1)
    if chance(rng, 0.22):
        whole = blurred(whole, between(rng, 0.4, 3))
    elif chance(rng, 0.15):  # sharpened
        whole = (whole + between(rng, 0.3, 1.5) * (whole - blurred(whole, 1))).clip(
            0, 1
        )
    if chance(rng, mix.saturated):  # with large black and white areas
        whole = (0.5 + between(rng, 2, 30) * (whole - whole.mean())).clip(0, 1)
    picture = whole.reshape(down, rows, across, columns, n_channels).swapaxes(1, 2)
    picture = picture.reshape(-1, *shape[1:])[:count]
    if layout == "volume":  # It fades from one picture to the next, and may move.
        pace = pick(rng, [0, 1, 1, between(rng, 0.03, 1)])
        times = np.linspace(0, pace * (count - 1), n_planes)
        weights = np.float32(1 - np.abs(times[:, None] - np.arange(count))).clip(0)
        picture, speed = (
            np.tensordot(weights, picture, 1),
            rng.normal(0, 0.7, 2) * chance(rng, 0.5),
        )
        picture = np.array(
            [
                np.roll(p, np.rint(k * speed).astype(int), (0, 1))
                for k, p in enumerate(picture)
            ]
        )
    if layout == "stack" and chance(rng, 0.4):  # sharp little figures, like digits
        picture = picture + between(rng, 0.1, 1) * blurred(normal(rng, shape), 0.8)
        picture = (between(rng, 2, 8) * (picture - picture.mean())).clip(0, 1)
    if chance(rng, 0.04):  # a flat field
        return np.float32(
            0.3 + 0.5 * rng.random() ** 3 * shading(rng, shape) + 0 * picture
        )
    contrast = between(rng, 0.05, 1) if chance(rng, 0.3) else rng.uniform(0.8, 1)
    return contrast * picture + (1 - contrast) * 0.7 * rng.random() ** 2


def _as_body(rng, picture):
    """Put the picture inside a head, a phantom or a cell; also return its mask."""
    rows, columns = (p / rng.uniform(0.5, 1.1) for p in places(picture.shape))
    wobble = rng.uniform(0, 0.1) * np.sin(
        rng.integers(2, 7) * np.arctan2(rows, columns)
    )
    taper = np.linspace(0, rng.uniform(0, 0.2), len(picture), dtype=np.float32)
    radii = np.hypot(rows, columns) + wobble + taper[:, None, None, None]
    even = rng.random() ** 2
    body = ((1 - even) * picture + even * rng.uniform(0.3, 1)) * (radii < 1)
    if chance(rng, 0.7):
        body = blurred(body, between(rng, 0.3, 1.2))
    return body, radii < pick(rng, [0.95, 1, 1.2])


def _stretched(noisy):
    """Scale the image to the range from 0 to 1, as a viewer's export does."""
    seen = noisy.picture + noisy.noise
    low, span = seen.min(), np.ptp(seen) + 1e-6
    return replace(
        noisy, picture=(noisy.picture - low) / span, noise=noisy.noise / span
    )


def _compressed(rng, noisy):
    """Store the image as a JPEG. The codec's own error counts as noise, if any is."""
    pixels = np.rint(255 * (noisy.picture + noisy.noise)[0].clip(0, 1)).astype(np.uint8)
    file, quality = io.BytesIO(), int(101 - between(rng, 1.5, 32))
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(file, "JPEG", quality=quality, subsampling=int(rng.integers(3)))
    seen = np.float32(Image.open(file)).reshape(noisy.picture.shape) / 255
    picture = noisy.picture.clip(0, 1) if noisy.noise.any() else seen
    level = noisy.level if noisy.level in ("map", "fine map") else "constant"
    return Noisy(picture, seen - picture, level, seen)


def _stored(rng, noisy):
    """Round and clip the image, as a file format or a sensor's range does."""
    picture, noise, level = noisy.picture, noisy.noise, noisy.level
    seen = picture + noise if noisy.seen is None else noisy.seen
    step = noisy.step or pick(rng, {0: 4, 1 / 255: 4, between(rng, 0.02, 1) / 255: 2})
    if step and level != "counts":
        rounded = np.rint(seen / step) * step
        if noise.any():
            noise = noise + (rounded - seen)
        else:
            picture = rounded
        seen = rounded
    if step == 1 / 255 and chance(rng, 0.8):
        if level == "photons" and np.mean(seen < 0) > 0.002:
            level = "clipped photons"
        seen = seen.clip(0, 1)
    return Noisy(picture, noise, level, seen)


def _damaged(rng, seen, mask, rate):
    """Add padding, labels, hot pixels and missing pixels."""
    seen, shape = seen.astype(float), seen.shape
    low, high = seen.min(), seen.max()
    if mask is not None:
        seen = np.where(mask, seen, pick(rng, [0, 0, low, np.nan]))
    elif chance(rng, rate):
        along = turned(*places(shape), rng.uniform(0, 7) * chance(rng, 0.5))[0]
        margin = pick(rng, [0, low, np.nan, None])
        margin = high * drawing(rng, shape) if margin is None else margin
        seen = np.where(along > rng.uniform(-0.3, 0.8), margin, seen)
    if chance(rng, rate):
        faulty = rng.random(shape[chance(rng, 0.5) :]) < between(rng, 5e-4, 0.04)
        stuck = pick(rng, [high, 3 * high, np.where(normal(rng, shape) > 0, low, high)])
        seen = np.where(faulty, stuck, seen)
    if chance(rng, rate):
        pattern = pick(rng, [shape[:3], shape[:3], (1, shape[1], 1), (1, 1, shape[2])])
        seen[
            np.broadcast_to(rng.random(pattern) < between(rng, 0.01, 0.7), shape[:3])
        ] = np.nan
    return seen


def _graphic(rng):
    """A drawing, a soft mask or a gradient, which has no noise."""
    shape = (1, *(int(between(rng, 24, 300)) for _ in range(2)), 1)
    picture = drawing(rng, shape) if chance(rng, 0.7) else shading(rng, shape)
    if chance(rng, 0.2):
        picture = blurred(picture.astype(float), between(rng, 0.5, 3))
    elif chance(rng, 0.2):
        picture = picture * shading(rng, shape)
    if chance(rng, 0.7):
        picture = np.rint(255 * picture) / 255
    return Example(picture, picture, 0 * picture, "none", 0.0, "graphic")
