"""Plain trials: a picture and one kind of noise, without retouching.

Users try these first and expect exact answers. They are also where two readings come
closest, such as a few photons and a magnitude, or fine texture and weak noise. Among
the many variations of `simulate` each would be too rare to learn well.
"""

import numpy as np
from scipy import ndimage

from training import noises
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
from training.noises import Grain, Noisy, kernel, smoothing
from training.pictures import drawing, shading, softened
from training.simulate import (
    CAMERAS,
    Example,
    as_body,
    as_film,
    compressed,
    damaged,
    figures,
    stored,
)

# Scenes take the shape (planes, rows, columns, channels).


def scene(rng, gallery, shape):
    return gallery.picture(rng, shape[1:3], shape[3])


def dim_scene(rng, gallery, shape):
    return between(rng, 0.15, 1) * scene(rng, gallery, shape)


def night(rng, gallery, shape):
    """A few bright things in a haze that is hardly above zero."""
    haze = between(rng, 0.02, 0.1) * (0.5 + scene(rng, gallery, shape))
    return haze + rng.random() * spots(rng, gallery, shape)


def dusk(rng, gallery, shape):
    """A dim texture, with a few brighter things in it."""
    haze = between(rng, 0.03, 0.2) * texture(rng, gallery, shape)
    return haze + rng.random() * scene(rng, gallery, shape) ** between(rng, 3, 10)


def shore(rng, gallery, shape):
    """Fine texture beside a smaller calm area, which alone shows the noise."""
    calm = blurred(scene(rng, gallery, shape), 6.0)
    edge = turned(*places(shape), rng.uniform(0, 7))[0]
    edge = edge + 0.3 * cells(rng, gallery, shape)
    return np.where(edge > rng.uniform(0.5, 1), calm, texture(rng, gallery, shape))


def shadowed(rng, gallery, shape):
    """A dense pattern that runs into the dark, so that only it shows a gain."""
    pattern = pick(rng, [texture, ground, paint])(rng, gallery, shape)
    is_dark = turned(*places(shape), rng.uniform(0, 7))[0] > rng.random()
    return blurred(np.where(is_dark, between(rng, 0.02, 0.2), pattern), 0.4)


def paint(rng, gallery, shape):
    """Sprayed blots."""
    field = standardized(blurred(normal(rng, shape), between(rng, 1, 3)))
    return blurred(0.5 + 0.4 * np.tanh(between(rng, 0.5, 3) * field), 0.6)


def step(rng, gallery, shape):
    """Flat areas, whose noise is tiny beside the steps between them."""
    edge = turned(*places(shape), rng.uniform(0, 7) * chance(rng, 0.5))[0]
    return np.float32(0.2 + 0.6 * (edge > rng.uniform(-0.5, 0.5)))[None]


def wall(rng, gallery, shape):
    return np.float32(rng.uniform(0.3, 0.7, 3) * (1 + shading(rng, shape) / 2))


def texture(rng, gallery, shape):
    """A picture sampled so coarsely that it has detail in every pixel."""
    pitch = pick(rng, [1, 2, 2])
    whole = gallery.picture(rng, (pitch * shape[1], pitch * shape[2]), shape[3])
    picture = whole[:, ::pitch, ::pitch]
    picture = softened(picture + rng.random() ** 2 * (picture - blurred(picture, 1)))
    picture = rng.uniform(0.08, 0.2) * standardized(picture - picture.mean())
    return (0.5 + picture).clip(0, 1)


def ground(rng, gallery, shape):
    """Grass, water or gravel from afar: all but Gaussian, and seen at a slant.

    Unlike that of correlated noise, its spectrum goes on rising to low frequencies.
    """
    along, across = turned(*frequencies(shape), rng.uniform(0, 7) * chance(rng, 0.3))
    knee, slope = between(rng, 0.03, 0.4), rng.uniform(0.6, 1.6)
    radii = np.hypot(np.hypot(along, between(rng, 1, 4) * across), knee)
    lens = np.exp(-rng.uniform(0.2, 1.2) * (along**2 + across**2))
    grain = standardized(filtered(normal(rng, shape), lens / radii**slope))
    grain = np.tanh(between(rng, 0.05, 0.6) * (grain + rng.normal(0, 0.7)))
    grain *= 1 + rng.uniform(-0.6, 0.6) * soft(rng, gallery, shape)
    light = 0.3 + rng.random() * soft(rng, gallery, shape)
    contrast = between(rng, 0.08, 0.4)
    picture = light * np.exp(contrast * standardized(grain - grain.mean()))
    return rng.uniform(0.7, 1) * picture / picture.max()


def slanted(rng, gallery, shape):
    """A surface that is foreshortened."""
    (rows, columns), factor = shape[1:3], pick(rng, [2, 3])
    picture = texture(rng, gallery, (1, factor * rows, columns, 1))
    return picture.reshape(1, rows, factor, columns, 1).mean(axis=2)


def faded(rng, gallery, shape):
    """Faint detail on strong shading, in a small frame."""
    side = int(between(rng, 20, 100))
    shape = (1, side, side, 1)
    detail = blurred(pick(rng, [scene, ground])(rng, gallery, shape), 0.7)
    return 0.1 + 0.6 * shading(rng, shape) + between(rng, 0.06, 0.4) * detail


def reduced(rng, gallery, shape):
    """A colour photograph as it is published: small, sharp, and often a JPEG.

    At full size it would show its own camera's noise, which is not to be kept.
    """
    rows, columns = (min(side, 128) for side in shape[1:3])
    picture = scene(rng, gallery, (1, 2 * rows, 2 * columns, 3))
    picture = picture.reshape(1, rows, 2, columns, 2, 3).mean(axis=(2, 4))
    picture = picture + rng.random() * (picture - blurred(picture, 1))
    clean = noises.noiseless(rng, picture.clip(0, 1), 0)
    return compressed(rng, clean).seen if chance(rng, 0.6) else clean.picture


def mosaic(rng, gallery, shape):
    """A raw frame behind Bayer's pattern of colour filters."""
    picture = scene(rng, gallery, (*shape[:3], 3)) * np.float32(rng.uniform(0.4, 1, 3))
    colours = (np.indices(shape)[1:3] % 2).sum(axis=0)
    return np.take_along_axis(picture, colours, axis=3)


def code(rng, gallery, shape):
    """Random squares in two tones, which have the spectrum of enlarged noise."""
    side = rng.uniform(1.8, 5) if chance(rng, 0.4) else rng.integers(2, 5)
    rows, columns = (np.indices(shape)[1:3] // side).astype(int)
    is_light = rng.random(shape[1:3])[rows, columns] < rng.uniform(0.3, 0.7)
    tones = np.float32(np.where(is_light, rng.uniform(0.6, 1), rng.uniform(0, 0.3)))
    return blurred(tones, rng.uniform(0, 0.6) * chance(rng, 0.4))


def soft(rng, gallery, shape):
    return blurred(scene(rng, gallery, shape), between(rng, 1, 5))


def mottled(rng, gallery, shape):
    """A Gaussian, stationary texture, which differs from noise only in width."""
    mottle = standardized(blurred(normal(rng, shape), between(rng, 0.8, 2.2)))
    light = pick(rng, [soft, vignette])(rng, gallery, shape)
    return between(rng, 0.03, 0.2) * mottle + 0.25 + light / 2


def crop(rng, gallery, shape):
    """So few pixels of a picture that its texture may pass for noise."""
    source = pick(rng, {scene: 4, texture: 5, slanted: 1})
    side = between(rng, 4, 56)
    rows, columns = (int(side * rng.uniform(0.8, 1.25)) for _ in range(2))
    return source(rng, gallery, (1, 70, 70, 1))[:, -rows:, -columns:]


def scanned(rng, gallery, shape):
    """A crop with a grain of its own, where dense texture leaves little to gain."""
    picture = crop(rng, gallery, shape)
    detail = np.quantile(np.abs(picture - blurred(picture, 1.2)), 0.35)
    return picture + rng.uniform(0.3, 1.2) * float(detail) * normal(rng, picture.shape)


def strip(rng, gallery, shape):
    """A few rows."""
    picture = pick(rng, [scene, soft, vignette])(rng, gallery, shape)
    return picture[:, : rng.integers(1, 7)]


def cells(rng, gallery, shape):
    """Bright blobs on a dark ground."""
    field = standardized(blurred(normal(rng, shape), between(rng, 2, 8)))
    return 0.5 + 0.5 * np.tanh(between(rng, 1, 5) * (field - rng.uniform(-0.3, 1.5)))


def spots(rng, gallery, shape):
    points = np.float32(rng.random(shape) < between(rng, 3e-4, 1e-2))
    picture = blurred(points, between(rng, 1, 3))
    return picture / (picture.max() + 1e-9)


def organ(rng, gallery, shape):
    field = standardized(blurred(normal(rng, shape), between(rng, 1.5, 7)))
    return as_body(rng, 0.7 + rng.uniform(0.1, 0.3) * np.tanh(3 * field))[0]


def anatomy(rng, gallery, shape):
    """A coarse scan with detail all over: one slice, or a volume of thick ones."""
    side, n_planes = int(between(rng, 32, 96)), pick(rng, [1, int(between(rng, 4, 16))])
    shape = (1, side, side, 1)
    slices = [texture(rng, gallery, shape) for _ in range(1 + n_planes // 3)]
    volume = as_film(rng, np.concatenate(slices), n_planes)
    return as_body(rng, blurred(volume, rng.uniform(0, 0.7)))[0]


def page(rng, gallery, shape):
    """Black on white, where a file's range clips half of the noise."""
    return np.float32(drawing(rng, shape) > 0.5)


def still(rng, gallery, shape):
    """A film of a scene that does not move."""
    side, n_planes = int(between(rng, 24, 80)), int(between(rng, 3, 16))
    picture = pick(rng, [scene, texture])(rng, gallery, (1, side, side, 1))
    return picture.repeat(n_planes, axis=0)


def stains(rng, gallery, shape):
    """Channels that each show other cells."""
    shape = (1, min(shape[1], 128), min(shape[2], 128), 1)
    return np.concatenate(
        [cells(rng, gallery, shape) for _ in range(rng.integers(2, 5))], 3
    )


def neurons(rng, gallery, shape):
    """A small frame of crowded cells in a haze, as in calcium imaging."""
    shape = (1, *(int(between(rng, 48, 110)) for _ in range(2)), 1)
    layers = [layer(rng, gallery, shape) for layer in (soft, cells, spots)]
    return np.average(layers, axis=0, weights=np.float32(rng.uniform(0.1, 1, 3)))


def phantom(rng, gallery, shape):
    return as_body(rng, np.full(shape, 0.8, np.float32))[0]


def patches(rng, gallery, shape):
    """A picture cut into a stack of squares."""
    side = pick(rng, [8, 8, 12, 16, 16, 28, 32])
    count = max(shape[1] // side, 2)
    picture = gallery.picture(rng, (count * side,) * 2, 1)
    squares = picture.reshape(count, side, count, side).swapaxes(1, 2)
    return squares.reshape(-1, side, side, 1)


def thumbnails(rng, gallery, shape):
    side = int(between(rng, 12, 33))
    return cells(rng, gallery, (int(between(rng, 20, 5e4 / side**2)), side, side, 1))


def vignette(rng, gallery, shape):
    return np.float32(0.2 + between(rng, 0.03, 3) * shading(rng, shape))


def digits(rng, gallery, shape):
    side = int(between(rng, 7, 29))
    return figures(rng, (int(between(rng, 30, 6e4 / side**2)), side, side, 1))


# The planes of these scenes form a volume. Those of the others are separate images.
VOLUMES = (anatomy, still)


# Kinds of noise, as in `noises`.


def white(rng, picture, depth):
    noise = between(rng, 2, 60) / 255 * normal(rng, picture.shape)
    return Noisy(picture, noise)


def in_colour(rng, picture, depth):
    """White noise, of which the channels may share a part."""
    noisy = white(rng, picture, depth)
    share = rng.uniform(0.3, 1.5) * chance(rng, 0.4) * noisy.noise.std()
    noisy.noise += share * normal(rng, (*picture.shape[:3], 1))
    return noisy


def jpeg(rng, picture, depth):
    return compressed(rng, in_colour(rng, picture, depth))


def leaky(rng, picture, depth):
    """Noise that is almost white."""
    noisy, shares = white(rng, picture, depth), rng.uniform(0.03, 0.15, 2)
    for axis in pick(rng, [[1], [2], [1, 2]]):
        taps = [shares[axis - 1], 1, shares[axis - 1]]
        noisy.noise = ndimage.convolve1d(noisy.noise, taps, axis)
    return noisy


def weak(rng, picture, depth):
    return Noisy(picture, between(rng, 0.7, 10) / 255 * normal(rng, picture.shape))


def faint(rng, picture, depth):
    noise = between(rng, 1e-5, 1e-2) * normal(rng, picture.shape)
    return Noisy(picture, noise, step=1e-9)


def _grain(rng, shape):
    return Grain(rng, shape, {kernel: 1, smoothing: 1}, 0).draw()


def grainy(rng, picture, depth):
    return Noisy(picture, between(rng, 3, 40) / 255 * _grain(rng, picture.shape))


def grainy_photons(rng, picture, depth):
    level = np.sqrt((picture + between(rng, 0.002, 0.05)) / between(rng, 10, 500))
    return Noisy(picture, level * _grain(rng, picture.shape), "photons")


def plain_photons(rng, picture, depth):
    """Counts behind a gain, with a little read noise."""
    light = between(rng, 5, 200) * (picture + between(rng, 0.005, 0.2))
    seen = np.float32(rng.poisson(light)) + between(rng, 0.1, 2) * normal(
        rng, light.shape
    )
    unit = 1 / float(seen.max() + 1)
    return Noisy(
        unit * light, unit * (seen - light), noises.varying(light**0.5, "photons")
    )


def many_photons(rng, picture, depth):
    """A camera in good light, whose noise is a step or two."""
    level = between(rng, 0.8, 5) / 255 * np.sqrt(picture + between(rng, 0.05, 1))
    noise = level * normal(rng, picture.shape)
    return Noisy(picture, noise, noises.varying(level, "photons"), step=1 / 255)


def plain_magnitude(rng, picture, depth):
    real, imaginary = between(rng, 0.02, 0.12) * normal(rng, (2, *picture.shape))
    return Noisy(picture, real, "magnitude", np.hypot(picture + real, imaginary))


def few_photons(rng, picture, depth):
    """So few that the darkest pixels come near zero, as those of a magnitude do."""
    light = between(rng, 1.5, 10) + between(rng, 3, 30) * picture
    read = between(rng, 0.1, 1) * normal(rng, light.shape)
    seen = np.float32(rng.poisson(light)) + read
    low, high = float(seen.min()) * chance(rng, 0.7), float(seen.max())
    picture, noise = (light - low) / (high - low), (seen - light) / (high - low)
    return Noisy(picture, noise, noises.varying(np.sqrt(light), "photons"))


def even_pulses(rng, picture, depth):
    """A photomultiplier under dim, even light, whose law is all but Rayleigh's."""
    light = between(rng, 2, 10) * (1 + between(rng, 0.2, 4) * picture)
    order = between(rng, 1, 10)
    seen = np.float32(rng.gamma(order * rng.poisson(light), 1 / order))
    seen += between(rng, 0.01, 0.3) * (rng.uniform(0, 4) + normal(rng, seen.shape))
    top = float(np.quantile(seen, 1 - between(rng, 1e-4, 0.02)))
    level = noises.varying(light**0.5, "photons")
    return Noisy(light / top, (seen - light) / top, level, step=1 / 4095)


# For each kind of noise, the scenes that it is tried on, and their weights.
TRIALS = {
    noises.noiseless: {texture: 3, crop: 3, ground: 1.5, reduced: 0.6, code: 0.3},
    faint: {step: 1},
    weak: {scene: 3, texture: 5, shore: 5, still: 1.5, crop: 14, scanned: 6}
    | {ground: 5, slanted: 3, faded: 3, shadowed: 1, mosaic: 2},
    white: {scene: 6, texture: 5, soft: 1.5, cells: 1, mottled: 2, crop: 12, strip: 2}
    | {digits: 3, patches: 2, still: 0.5, ground: 2, page: 1.5, code: 1.2},
    in_colour: {scene: 1},
    jpeg: {scene: 1.5},
    noises.enlarged: {scene: 3},
    leaky: {scene: 1, soft: 2.5},
    grainy: {scene: 8, texture: 2, soft: 1.5, vignette: 1},
    noises.counts: {cells: 1, patches: 0.7},
    many_photons: {shadowed: 2, texture: 1},
    plain_photons: {scene: 1.5, cells: 1, stains: 1, mosaic: 0.6},
    few_photons: {scene: 3, cells: 2},
    grainy_photons: {scene: 3, neurons: 2},
    noises.photons: {scene: 3, cells: 2, spots: 1.5, thumbnails: 1},
    noises.pulses: {spots: 1.5, neurons: 2},
    plain_magnitude: {night: 2.5, dusk: 3},
    noises.magnitude: {organ: 5, dim_scene: 5, cells: 2, night: 2.5, anatomy: 3},
    noises.coils: {organ: 2.5, phantom: 1.5},
    noises.tomography: {organ: 2},
    noises.camera: {scene: 1, wall: 0.5},
    noises.processed_camera: {soft: 3.3},
}
# These pass for another kind. Only the level network learns from them.
LOOKALIKES = {even_pulses: {scene: 4, soft: 2, cells: 2, spots: 2}}


def trial(rng, gallery, scene, kind):
    """Draw one example of this ``kind`` of noise on that ``scene``."""
    side = pick(rng, [64, 80, 96, 128, 128, 160, 192, 192, 256])
    n_channels = 3 if kind in (in_colour, jpeg, *CAMERAS) else 1
    picture = scene(rng, gallery, (1, side, side, n_channels))
    noisy = kind(rng, picture.swapaxes(1, 2) if chance(rng, 0.5) else picture, 0)
    if kind in CAMERAS:
        noisy = compressed(rng, noisy)
    elif kind is not jpeg:
        noisy = stored(rng, noisy, clipping=0.5)
    inside = None
    if kind is noises.tomography and chance(rng, 0.5):  # the field of view
        inside = np.hypot(*places(noisy.seen.shape)) < 1
    seen = damaged(rng, noisy.seen, inside)
    arrays = [seen, noisy.picture, noisy.noise, seen == noisy.seen]
    if scene is organ and chance(rng, 0.15):  # A scan is often padded with zeros.
        margins = np.outer([0, 1, 1, 0], [1, 1]) * rng.integers(4, 40)
        arrays = [np.pad(array, margins) for array in arrays]
    if scene in VOLUMES and len(seen) > 1:
        arrays = [array[None] for array in arrays]
    return Example(*arrays, noisy.level, 0.0, kind.__name__)
