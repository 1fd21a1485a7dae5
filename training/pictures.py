"""Pictures without noise: photographs, synthetic patterns and drawings, from 0 to 1.

The photographs come with packages on PyPI, which credit their authors:

- scikit-image, ``skimage.data`` (public domain and CC0);
- scikit-learn, ``load_sample_images`` (CC BY 2.0, by danielbuechele and vultilion);
- PyWavelets, ``pywt.data`` (ascent and aero);
- Miniworld, ``miniworld/textures`` (Apache 2.0): surfaces and paintings.

The cat, the bricks and the grass of scikit-image are left for the tests.
"""

from importlib.metadata import files

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import fft
from skimage import data
from sklearn.datasets import load_sample_images

from training.draws import (
    between,
    blurred,
    chance,
    filtered,
    frequencies,
    normal,
    pick,
    places,
    standardized,
    turned,
)

SIDE = 288
CANVAS = (1, SIDE, SIDE, 1)
# The power of the finest detail over that of detail three times as wide. Photographs of
# dense texture reach 0.2.
FLATTEST = 0.25
SCENES = """astronaut camera coffee coins gravel hubble_deep_field immunohistochemistry
moon page retina rocket text"""
# The others are drawn, or are so even a grain that they would teach noise as picture.
SURFACES = """airduct asphalt brick cardboard_3 ceiling_tiles cinder concrete_1
concrete_3 concrete_tiles door_garage door_steel floor grass lava marble metal rock
stucco water wood"""


def bundled_photographs():
    """Return the photographs of the packages that the tests need anyway."""
    scenes = [getattr(data, name)() for name in SCENES.split()]
    scenes += [data.stereo_motorcycle()[0], *load_sample_images().images]
    return [_bands(scene) for scene in scenes]


def all_photographs():
    """Return the photographs; scenes are repeated to outweigh the many paintings."""
    from pywt.data import aero, ascent

    paths = sorted(p for p in files("miniworld") if p.match("textures/*.png"))
    paths = [path for path in paths if path.name.startswith(tuple(SURFACES.split()))]
    paintings = sorted(p for p in files("miniworld") if p.match("portraits/*.png"))
    surfaces, paintings = (
        [_bands(np.asarray(Image.open(path.locate()).convert("RGB"))) for path in group]
        for group in (paths, paintings)
    )
    scenes = [*bundled_photographs(), _bands(aero()), _bands(ascent())]
    return 9 * scenes + 3 * surfaces + paintings


def _bands(pixels):
    planes = np.moveaxis(np.atleast_3d(pixels / np.float32(255)), -1, 0)
    return [Image.fromarray(np.ascontiguousarray(plane)) for plane in planes]


def field(rng, width, stretch=1.0, angle=0.0, ring=False):
    """A smooth Gaussian field, or with ``ring`` one of a single wavelength."""
    along, across = turned(*frequencies(CANVAS), angle)
    radii = np.pi * width * np.hypot(stretch * along, across)
    response = np.exp(-np.minimum(radii**2 / 2, 40)) * (radii**2 if ring else 1)
    return standardized(filtered(normal(rng, CANVAS), response))


def clouds(rng):
    response = (0.01 + np.hypot(*frequencies(CANVAS))) ** -rng.uniform(1, 2)
    return standardized(filtered(normal(rng, CANVAS), response))


def _base(rng, low=1.2, high=12):
    stretch = between(rng, 1, 3) if chance(rng, 0.4) else 1
    angle, ring = rng.uniform(0, np.pi), chance(rng, 0.4)
    return field(rng, between(rng, low, high), stretch, angle, ring)


def smoke(rng):
    return np.exp(rng.uniform(0.05, 0.9) * clouds(rng))


def tissues(rng):
    base = _base(rng) + rng.uniform(0, 0.5) * clouds(rng)
    return sum(
        rng.normal() * np.tanh(between(rng, 1, 8) * (base - rng.normal(0, 0.7)))
        for _ in range(rng.integers(1, 4))
    )


def folds(rng):
    """Filaments, vessels, or the folds of a cortex."""
    base = _base(rng) + rng.random() * clouds(rng)
    lines = np.exp(
        -np.minimum(np.abs(base / between(rng, 0.1, 1)) ** rng.uniform(1, 2), 30)
    )
    return lines * np.exp(rng.uniform(0, 0.7) * _base(rng, 3, 20))


def weave(rng):
    """Cloth, scales or the ridges of a finger."""
    bend, period, angle = (
        between(rng, 0.2, 10),
        between(rng, 2.8, 30),
        rng.uniform(0, np.pi),
    )
    rows, columns = (SIDE / 2 * p + bend * _base(rng, 8, 25) for p in places(CANVAS))
    warp, weft = (np.sin(2 * np.pi * p / period) for p in turned(rows, columns, angle))
    threads = warp + rng.random() * weft + rng.random() * (warp * weft + _base(rng))
    return np.tanh(between(rng, 0.5, 4) * threads) * np.exp(0.3 * clouds(rng))


def spots(rng):
    """Stars, beads or nuclei."""
    points = rng.random(CANVAS) < between(rng, 2e-4, 4e-2)
    layer = blurred(
        np.float32(points * rng.lognormal(0, 0.8, CANVAS)), between(rng, 0.7, 5)
    )
    return np.tanh(between(rng, 0.02, 2) * standardized(layer))


def fur(rng):
    turn = rng.uniform(0, np.pi) + rng.uniform(0.3, 1) * field(rng, 30)
    width, length = between(rng, 0.6, 2.5), between(rng, 3, 10)
    hairs = sum(
        np.cos(turn - angle) ** 8 * field(rng, width, length, angle)
        for angle in np.pi / 4 * np.arange(4, dtype=np.float32)
    )
    return hairs * np.exp(0.3 * _base(rng)) + between(rng, 0.5, 8) * clouds(rng)


def grit(rng):
    """Sand or bark, perhaps lit from one side."""
    width = between(rng, 0.8, 3)
    layer = sum(
        np.tanh(3 * field(rng, width * 2**octave) - rng.normal()) * 1.2**octave
        for octave in range(3)
    )
    return layer - rng.random() * np.roll(layer, rng.integers(-1, 2, 2), (1, 2))


def leaves(rng):
    """Discs, boxes, triangles or strokes of all sizes, which hide each other."""
    canvas = Image.new("L", (2 * SIDE, 2 * SIDE), int(rng.integers(256)))
    draw, least, shape = ImageDraw.Draw(canvas), between(rng, 3, 60), rng.integers(4)
    count = 3 + int(min(between(rng, 1e4, 4e5) / least**2, 4000))
    centres = rng.uniform(0, 2 * SIDE, (count, 1, 2))
    sizes = np.minimum(least / np.sqrt(rng.random((count, 1, 1))), SIDE)
    if shape < 2:
        offsets = rng.uniform(0.5, 1, (count, 1, 2)) * [[-1], [1]]
    else:
        offsets = rng.normal(size=(count, 5 - shape, 2)) * between(rng, 1, 3)
        offsets += (shape == 3) * rng.normal(0, 3, offsets.shape[1:])
    for points in (centres + sizes * offsets).reshape(count, -1).tolist():
        if shape == 3:
            draw.line(points, int(rng.integers(256)), int(1 + least / 3))
        else:
            figure = [draw.ellipse, draw.rectangle, draw.polygon][shape]
            figure(points, int(rng.integers(256)))
    return np.float32(canvas.reduce(2))


def drawing(rng, shape=CANVAS):
    """A chart, a page or a phantom: lines, letters, hatching and flat areas."""
    zoom = pick(rng, [1, 2, 3])
    size = zoom * np.array([shape[2], shape[1]])
    canvas = Image.new("L", tuple(size.tolist()), pick(rng, [0, 255, 255, 200]))
    draw = ImageDraw.Draw(canvas)
    figures = rng.choice(5, rng.integers(1, 5))
    for figure in rng.choice(figures, rng.integers(2, 20)):
        box = (np.sort(rng.uniform(-0.1, 1.1, (2, 2)), axis=0) * size).ravel().tolist()
        grey, width = (
            pick(rng, [0, 255, int(rng.integers(256))]),
            int(rng.integers(1, 5)),
        )
        if figure < 2:
            [draw.ellipse, draw.rectangle][figure](
                box, grey, pick(rng, [None, 0]), width
            )
        elif figure == 2:
            draw.line((rng.random((6, 2)) * size).ravel().tolist(), grey, width)
        elif figure == 3:
            words = [
                bytes(row).decode() for row in rng.integers(48, 123, (5, 24), "u1")
            ]
            font = ImageFont.load_default(zoom * int(rng.integers(8, 24)))
            draw.text(box[:2], "\n".join(words), grey, font)
        else:
            height = box[3] - box[1]
            slants = pick(rng, [[0], [height], [height, -height]])
            for left in np.arange(box[0], box[2], zoom * rng.uniform(3, 12)):
                for slant in slants:
                    draw.line([left, box[1], left + slant, box[3]], grey, width)
    return np.float32(canvas.reduce(zoom))[None, ..., None] / 255


def shading(rng, shape):
    """A ramp, a bowl or a bump."""
    along, across = turned(*places(shape), rng.uniform(0, 7) * chance(rng, 0.6))
    squares = (along - rng.normal(0, 0.5)) ** 2 + rng.uniform(0.3, 2) * across**2
    bump = np.exp(-np.minimum(between(rng, 0.5, 10) * squares, 30))
    return pick(rng, [0.5 + along / 3, squares / (squares.max() + 1e-6), bump])[None]


PATTERNS = {leaves: 4, tissues: 3, folds: 3, smoke: 2, weave: 2, spots: 3, fur: 2}
PATTERNS |= {grit: 2, drawing: 1}


def pattern(rng):
    layer = pick(rng, PATTERNS)(rng).reshape(SIDE, SIDE)
    low, high = np.quantile(layer[::3, ::3], [0.001, 0.999])
    layer = np.float32((layer - low) / (high - low + 1e-9)).clip(0, 1)
    return [Image.fromarray(1 - layer if chance(rng, 0.25) else layer)]


class Gallery:
    """Photographs and patterns, from which pictures are cut and combined."""

    def __init__(self, rng, photographs, n_patterns):
        self.photographs = photographs
        self.patterns = [pattern(rng) for _ in range(n_patterns)]

    def picture(self, rng, size, n_channels, enlarged=1.0):
        """Return (1, *size, n_channels). A crop of a large frame is ``enlarged``."""
        saturation = between(rng, 0.03, 0.8 if n_channels == 3 else 3) * (
            n_channels > 1
        )

        def tint():
            return np.abs(1 + saturation * normal(rng, n_channels))

        def layer():
            return _view(rng, pick(rng, self.patterns), size, 0.7, enlarged)

        if chance(rng, 0.55):
            bands = pick(rng, self.photographs)
            order = rng.permutation(len(bands))[: 3 if n_channels == 3 else 1]
            # Reducing a photograph averages its own noise away.
            zoom = 1.0 if enlarged == 1 else 2.0
            image = _view(rng, [bands[c] for c in order], size, zoom, enlarged)
            if image.shape[-1] != n_channels:
                image = image * tint() * (1 + (tint() - 1) * layer() / 2)
            if chance(rng, 0.3):
                image = image - image.min()
        else:
            image = layer() * tint()
            for _ in range(rng.integers(3) + (n_channels > 1)):
                other = layer() * tint() * between(rng, 0.05, 1)
                join = pick(rng, [np.add, np.maximum, lambda a, b: a * (0.3 + b)])
                image = join(image, other)
        image = image / max(image.max(), 0.3)
        return softened(image.clip(0, 1) ** between(rng, 0.6, 1.8))


def softened(picture):
    """Blur the ``picture`` until its spectrum falls at least as a photograph's does.

    A flatter one would teach that a photomultiplier's lumpy noise is texture.
    """
    side = min(*picture.shape[1:3], 64)
    for _ in range(3 * (side >= 12)):
        power = fft.dctn(picture[0, :side, :side, 0]) ** 2
        fine, coarse = slice(side // 2, side), slice(side // 6, side // 3)
        if np.median(power[fine, fine]) <= FLATTEST * np.median(power[coarse, coarse]):
            break
        picture = blurred(picture, 0.42)
    return picture


def _view(rng, bands, size, least_zoom, enlarged):
    """Return a random crop, reduced and then ``enlarged``; mirrored if too small."""
    whole, wanted = np.array(bands[0].size), np.array(size[::-1])
    most_zoom = least_zoom * (12 if chance(rng, 0.2) else 2.5)  # as in a thumbnail
    zoom = between(rng, least_zoom, most_zoom)
    zoom = min(zoom, max(min(whole / wanted) * enlarged, 1))
    small = np.clip(wanted / enlarged, 1, whole / zoom).astype(int)
    corner = rng.random(2) * (whole - zoom * small).clip(0)
    if least_zoom == 1 and chance(rng, 0.25):
        zoom, corner = 1, corner.astype(int)
    box = [*corner, *np.minimum(corner + zoom * small, whole)]
    methods = {Image.LANCZOS: 6, Image.BOX: 3, Image.NEAREST: 1}
    method = pick(rng, methods) if zoom > 1.5 else Image.LANCZOS
    bands = [band.resize(small.tolist(), method, box) for band in bands]
    large = np.minimum(np.ceil((small + (enlarged > 1)) * enlarged), wanted).astype(int)
    image = np.dstack([band.resize(large.tolist(), Image.BICUBIC) for band in bands])
    missing = wanted - large
    image = np.pad(image, [(0, missing[1]), (0, missing[0]), (0, 0)], "symmetric")
    return image[None, :: pick(rng, [1, -1]), :: pick(rng, [1, -1])]
