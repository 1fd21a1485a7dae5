"""Noisy images as users hold them: of any shape, and rounded, clipped or masked."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import fft

from training import noises
from training.draws import (
    between,
    blurred,
    chance,
    normal,
    pick,
    places,
    standardized,
    turned,
)
from training.noises import LUMA, Noisy
from training.pictures import drawing, shading

CAMERAS = (noises.camera, noises.processed_camera)
SCANNERS = (noises.magnitude, noises.coils, noises.tomography)
MICROSCOPES = (noises.counts, noises.photons, noises.pulses)
LAYOUTS = {"image": 62, "small": 12, "thin": 2, "volume": 16, "stack": 9}
# How often each kind is stored as a JPEG.
JPEG = {noises.processed_camera: 0.9, noises.camera: 0.45, noises.noiseless: 0.3}
# How often an image has each of margins, hot pixels and missing pixels.
FAULTY = 0.05


@dataclass
class Example:
    """Arrays of (images, *spatial, channels), as the estimator takes them."""

    seen: np.ndarray
    picture: np.ndarray
    noise: np.ndarray  # as the denoiser models it: not clipped, and without faults
    intact: np.ndarray  # which pixels have no fault
    level: str
    depth: float  # the noise's correlation between adjacent planes
    kind: str


def example(rng, gallery, kind):
    """Draw one example of this ``kind`` of noise."""
    name, (layout, shape) = kind.__name__, _layout(rng, kind)
    picture = _scene(rng, gallery, kind, layout, shape)
    mask, bodies = None, 0.7 if kind in SCANNERS else 0.3 if layout == "stack" else 0.17
    if kind not in CAMERAS and chance(rng, bodies):
        picture, inside = as_body(rng, picture)
        mask = inside if chance(rng, 0.2) else None
    width = between(rng, 0.4, 1.3) if layout == "volume" and chance(rng, 0.3) else 0
    noisy = kind(rng, picture, width)
    is_hidden = mask is not None and np.sum(mask * (picture == 0)) < 0.1 * picture.size
    if is_hidden and noisy.level.startswith("magnitude"):  # No bias shows.
        noisy.level = "map" if noisy.level.endswith("map") else "constant"
    is_photograph = layout == "image" and shape[-1] in (1, 3) and noisy.seen is None
    if is_photograph and chance(rng, JPEG.get(kind, 0.05)):
        noisy = compressed(rng, noisy)
        name = name if kind in JPEG else "jpeg"
    else:
        noisy = stored(rng, noisy)
        exported = 0.35 if kind in MICROSCOPES else 0.08
        if kind not in (*CAMERAS, noises.noiseless) and chance(rng, exported):
            noisy = _exported(rng, noisy)
    if kind in CAMERAS and chance(rng, 0.25):
        grey, picture = np.rint(255 * noisy.seen @ LUMA) / 255, noisy.picture @ LUMA
        noisy = Noisy(picture, grey - picture, seen=grey)
    seen = damaged(rng, noisy.seen, mask)
    arrays = [seen, noisy.picture, noisy.noise, seen == noisy.seen]
    depth = 0.0
    if layout == "volume":
        depth = np.mean(noisy.noise[1:] * noisy.noise[:-1]) / (arrays[2].var() + 1e-20)
        arrays = [array[None] for array in arrays]
    return Example(*arrays, noisy.level, depth, name)


def _layout(rng, kind):
    """Draw what the planes are, and the shape (planes, rows, columns, channels)."""

    def sides(low, high):
        side = between(rng, low, high)
        return [
            fft.next_fast_len(int(side * f), True) for f in (1, rng.uniform(0.8, 1.25))
        ]

    if kind in CAMERAS:
        return "image", (1, *sides(64, 270), 3)
    layout = pick(rng, LAYOUTS)
    n_channels = pick(rng, {1: 88, 2: 2, 3: 9, 6: 0.5})
    if layout == "volume":
        size = sides(*pick(rng, {(8, 24): 1, (24, 96): 5}))
        if kind is noises.magnitude and chance(rng, 0.15):  # diffusion, or many echoes
            size, n_channels = sides(24, 48), int(between(rng, 4, 24))
        return layout, (int(between(rng, 2, min(16, *size))), *size, n_channels)
    if layout == "stack":
        size = sides(7, 32)
        count = between(rng, 25, 6e4 / np.prod(size)) if chance(rng, 0.85) else 5
        return layout, (int(count), *size, n_channels)
    if layout == "thin":
        size = [pick(rng, [1, 1, 2, 3, 5]), *sides(12, 600)[:1]][:: pick(rng, [1, -1])]
        return "stack", (pick(rng, [1, 1, 60]), *size, 1)
    usual = pick(rng, {(48, 160): 3, (160, 320): 2})
    return "image", (1, *sides(*(5, 48) if layout == "small" else usual), n_channels)


def _scene(rng, gallery, kind, layout, shape):
    """Draw the picture of each plane."""
    n_planes, rows, columns, n_channels = shape
    count = (
        n_planes if layout != "volume" else int(rng.integers(2, min(n_planes, 6) + 1))
    )
    across = int(np.ceil(np.sqrt(count * rows / columns)).clip(1, count))
    down = -(-count // across)
    soft = chance(rng, 0.75 if kind in CAMERAS else 0.15)
    zoom = between(rng, 1.3, 7) if soft else 1
    whole = gallery.picture(rng, (down * rows, across * columns), n_channels, zoom)
    whole = _retouched(rng, whole).reshape(down, rows, across, columns, n_channels)
    picture = whole.swapaxes(1, 2).reshape(-1, *shape[1:])[:count]
    if layout == "volume":
        picture = as_film(rng, picture, n_planes)
    if layout == "stack" and chance(rng, 0.5):
        return figures(rng, shape)
    if kind in CAMERAS and chance(rng, 0.3):
        return _painted(rng, picture)
    if chance(rng, 0.05):  # a flat field
        flat = 0.3 + 0.5 * rng.random() ** 3 * shading(rng, shape)
        return np.float32(flat + 0 * picture)
    contrast = pick(rng, {between(rng, 0.05, 1): 3, rng.uniform(0.8, 1): 3, 1: 4})
    return contrast * picture + (1 - contrast) * 0.7 * rng.random() ** 2


def _retouched(rng, picture):
    """Perhaps blur or sharpen the picture, or give it large black and white areas."""
    if chance(rng, 0.22):
        picture = blurred(picture, between(rng, 0.4, 3))
    elif chance(rng, 0.15):
        picture = picture + between(rng, 0.3, 1.5) * (picture - blurred(picture, 1))
    if chance(rng, 0.13):
        middle = float(np.quantile(picture[:, ::3, ::3], rng.uniform(0.1, 0.9)))
        picture = 0.5 + between(rng, 2, 100) * (picture - middle)
    return picture.clip(0, 1)


def as_film(rng, pictures, n_planes):
    """Fade from one picture to the next. The film may move, or have a still grain."""
    pace = pick(rng, [0, 1, 1, between(rng, 0.03, 1)])
    times = np.linspace(0, pace * (len(pictures) - 1), n_planes)
    weights = np.float32(1 - np.abs(times[:, None] - np.arange(len(pictures)))).clip(0)
    film = np.tensordot(weights, pictures, 1)
    speed = rng.normal(0, 0.7, 2) * chance(rng, 0.4)
    for k, plane in enumerate(film):
        film[k] = np.roll(plane, np.rint(k * speed).astype(int), (0, 1))
    if chance(rng, 0.5 if pace == 0 else 0.1):
        grain = standardized(
            blurred(normal(rng, film[:1].shape), rng.uniform(0.2, 0.9))
        )
        film = film * np.exp(between(rng, 0.02, 0.3) * grain)
    return film.clip(0, 1)


def figures(rng, shape):
    """Sharp little figures within an empty margin, like digits."""
    width = rng.uniform(0.07, 0.16) * min(shape[1:3])
    strokes = standardized(blurred(normal(rng, shape), width))
    rows, columns = (np.abs(p) for p in places(shape))
    inside = (rng.uniform(0.6, 1) - np.maximum(columns, rows * chance(rng, 0.5))) / 0.3
    figures = between(rng, 0.6, 4) * (
        strokes + 3 * inside.clip(0, 1) - 3 + rng.random()
    )
    figures = figures.clip(0, 1) * (inside > 0)
    return blurred(figures, rng.uniform(0, 0.6) * chance(rng, 0.4))


def _painted(rng, picture):
    """Two areas of deep colours, whose dark channels have quite other noise."""
    part = turned(*places(picture.shape), rng.uniform(0, 7))[0] > rng.uniform(-0.6, 0.6)
    colours = np.where(part, *np.float32(rng.random((2, 3)) ** 1.5))
    return blurred(colours * (1 - rng.random() * (1 - picture)), between(rng, 0.5, 2))


def as_body(rng, picture):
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
    return body, radii < pick(rng, [0.95, 1, rng.uniform(1.1, 1.6)])


def _exported(rng, noisy):
    """Stretch the image over 8 bits, as a viewer does, perhaps saturating its tails."""
    tails = [between(rng, 1e-3, 0.1) * chance(rng, 0.3) for _ in range(2)]
    low, high = np.quantile(noisy.seen, [tails[0], 1 - tails[1]]).tolist()
    if noisy.level.startswith("magnitude"):
        low = 0.0
    elif chance(rng, 0.3):  # The frame that it was cut from has darker pixels.
        low -= rng.uniform(0, 0.3) * float(noisy.noise.std())
    span = max(high - low, 0.02)
    seen = (noisy.seen - low) / span
    level = "photons" if noisy.level == "counts" else noisy.level
    scaled = Noisy(
        (noisy.picture - low) / span, noisy.noise / span, level, seen, 1 / 255
    )
    return stored(rng, scaled, clipping=1)


def compressed(rng, noisy):
    """Store the image as a JPEG. The codec's own error counts as noise, if any is."""
    pixels = np.rint(255 * (noisy.picture + noisy.noise)[0].clip(0, 1)).astype(np.uint8)
    file, quality = io.BytesIO(), int(101 - between(rng, 1.5, 32))
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(file, "JPEG", quality=quality, subsampling=int(rng.integers(3)))
    seen = np.float32(Image.open(file)).reshape(noisy.picture.shape) / 255
    picture = noisy.picture.clip(0, 1) if noisy.noise.any() else seen
    level = noisy.level if noisy.level in ("map", "fine map") else "constant"
    return Noisy(picture, seen - picture, level, seen)


def stored(rng, noisy, clipping=0.8):
    """Round and clip the image, as a file format or a sensor's range does."""
    picture, noise, level = noisy.picture, noisy.noise, noisy.level
    seen = picture + noise if noisy.seen is None else noisy.seen
    coarse = between(rng, 0.1, 0.8) * float(noise.std())
    steps = {0: 8, 1 / 255: 7, between(rng, 0.02, 1) / 255: 3, coarse + 1e-9: 2}
    step = noisy.step or pick(rng, steps)
    if step and level != "counts":
        rounded = np.rint(seen / step) * step
        if noise.any():
            noise = noise + (rounded - seen)
        else:
            picture = rounded
        seen = rounded
    is_file = step in (1 / 255, 1 / 4095)
    if chance(rng, clipping if is_file else 0.1 * (level != "counts")):
        if level == "photons" and np.mean(seen < 0) > 0.002:
            level = "clipped photons"
        seen = seen.clip(0, 1)
    return Noisy(picture, noise, level, seen)


def damaged(rng, seen, mask):
    """Add padding, labels, hot pixels and missing pixels."""
    seen, shape = seen.astype(float), seen.shape
    low, high = seen.min(), seen.max()
    if mask is not None:
        seen = np.where(mask, seen, pick(rng, [0, 0, low, np.nan]))
    elif chance(rng, FAULTY):
        along = turned(*places(shape), rng.uniform(0, 7) * chance(rng, 0.5))[0]
        margin = pick(rng, [0, low, np.nan, None])
        margin = high * drawing(rng, shape) if margin is None else margin
        seen = np.where(along > rng.uniform(-0.3, 0.8), margin, seen)
    if chance(rng, FAULTY):
        faulty = rng.random(shape[chance(rng, 0.5) :]) < between(rng, 5e-4, 0.04)
        stuck = pick(rng, [high, 3 * high, np.where(normal(rng, shape) > 0, low, high)])
        seen = np.where(faulty, stuck, seen)
    if chance(rng, FAULTY):
        pattern = pick(rng, [shape[:3], shape[:3], (1, shape[1], 1), (1, 1, shape[2])])
        lost = rng.random(pattern) < between(rng, 0.01, 0.7)
        seen[np.broadcast_to(lost, shape[:3])] = np.nan
    return seen


def graphic(rng, gallery):
    """A drawing, a soft mask or a gradient, which has no noise."""
    shape = (1, *(int(between(rng, 24, 300)) for _ in range(2)), 1)
    picture = drawing(rng, shape) if chance(rng, 0.7) else shading(rng, shape)
    if chance(rng, 0.2):
        picture = blurred(picture.astype(float), between(rng, 0.5, 3))
    elif chance(rng, 0.2):
        picture = picture * shading(rng, shape)
    if chance(rng, 0.7):
        picture = np.rint(255 * picture) / 255
    return Example(picture, picture, 0 * picture, picture >= 0, "none", 0.0, "graphic")
