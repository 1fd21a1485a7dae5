"""Plain trials: a picture and one kind of noise, without faults or retouching.

Users try these first and expect exact answers. They are also where two readings come
closest, such as a few photons and a magnitude, or fine texture and weak noise. Among
the many variations of `simulate` each would be too rare to learn well.
"""

import numpy as np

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
from training.noises import Grain, Noisy, kernel, smoothing
from training.pictures import shading
from training.simulate import Example, as_body, compressed, figures, stored

# Scenes take the shape (planes, rows, columns, channels).


def scene(rng, gallery, shape):
    return gallery.picture(rng, shape[1:3], shape[3])


def dim_scene(rng, gallery, shape):
    return between(rng, 0.15, 1) * scene(rng, gallery, shape)


def night(rng, gallery, shape):
    """A few bright things in a haze that is hardly above zero."""
    haze = between(rng, 0.02, 0.1) * (0.5 + scene(rng, gallery, shape))
    return haze + rng.random() * spots(rng, gallery, shape)


def shore(rng, gallery, shape):
    """Fine texture beside a smaller calm area, which alone shows the noise."""
    calm = blurred(scene(rng, gallery, shape), 6.0)
    edge = turned(*places(shape), rng.uniform(0, 7))[0] + 0.3 * cells(
        rng, gallery, shape
    )
    return np.where(edge > rng.uniform(0.5, 1), calm, texture(rng, gallery, shape))


def step(rng, gallery, shape):
    """Flat areas, whose noise is tiny beside the steps between them."""
    edge = turned(*places(shape), rng.uniform(0, 7) * chance(rng, 0.5))[0]
    return np.float32(0.2 + 0.6 * (edge > rng.uniform(-0.5, 0.5)))[None]


def wall(rng, gallery, shape):
    return np.float32(rng.uniform(0.3, 0.7, 3) * (1 + shading(rng, shape) / 2))


def texture(rng, gallery, shape):
    """A picture sampled so coarsely that its finest detail is all but white."""
    step = pick(rng, [1, 2, 2])
    whole = gallery.picture(rng, (step * shape[1], step * shape[2]), shape[3])
    picture = whole[:, ::step, ::step]
    picture = picture + rng.random() ** 2 * (picture - blurred(picture, 1))
    return (0.5 + rng.uniform(0.08, 0.2) * standardized(picture - picture.mean())).clip(
        0, 1
    )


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


def tiles(rng, gallery, shape):
    """A stack of small patches."""
    picture = gallery.picture(rng, (96, 96), 1).reshape(12, 8, 12, 8, 1)
    return picture.swapaxes(1, 2).reshape(-1, 8, 8, 1)


def digits(rng, gallery, shape):
    side = int(between(rng, 7, 29))
    return figures(rng, (int(between(rng, 30, 6e4 / side**2)), side, side, 1))


# Kinds of noise, as in `noises`.


def white(rng, picture, depth):
    noise = between(rng, 2, 60) / 255 * normal(rng, picture.shape)
    if picture.shape[-1] > 1 and chance(rng, 0.5):  # The channels share a part.
        noise += (
            rng.uniform(0.3, 1.5) * noise.std() * normal(rng, (*noise.shape[:3], 1))
        )
    return Noisy(picture, noise)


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


def few_photons(rng, picture, depth):
    """So few that the darkest pixels come near zero, as those of a magnitude do."""
    light = between(rng, 1.5, 10) + between(rng, 3, 30) * picture
    read = between(rng, 0.1, 1) * normal(rng, light.shape)
    seen = np.float32(rng.poisson(light)) + read
    low, high = float(seen.min()) * chance(rng, 0.7), float(seen.max())
    picture, noise = (light - low) / (high - low), (seen - light) / (high - low)
    return Noisy(picture, noise, noises.varying(np.sqrt(light), "photons"))


TRIALS = {(scene, white): 12, (cells, white): 1, (digits, white): 5, (scene, weak): 5}
TRIALS |= {(texture, weak): 8, (texture, noises.noiseless): 5, (texture, grainy): 2}
TRIALS |= {
    (scene, grainy): 11,
    (scene, grainy_photons): 6,
    (organ, noises.tomography): 4,
}
TRIALS |= {(cells, few_photons): 5, (scene, few_photons): 5, (cells, noises.counts): 3}
TRIALS |= {(spots, noises.pulses): 3, (organ, noises.magnitude): 11}
TRIALS |= {(dim_scene, noises.magnitude): 11, (cells, noises.magnitude): 4}


# The closest calls of all, on which the trained networks are polished.
CLOSE_CALLS = {(night, noises.magnitude): 3, (organ, noises.magnitude): 3}
CLOSE_CALLS |= {(shore, weak): 4, (texture, weak): 2, (texture, noises.noiseless): 1}
CLOSE_CALLS |= {(scene, grainy): 2, (texture, grainy): 2, (wall, noises.camera): 1}
CLOSE_CALLS |= {(step, faint): 2.5, (digits, white): 3, (tiles, noises.counts): 1}


def close_call(rng, gallery):
    """Draw one example; a scan is often padded with zeros."""
    drawn = trial(rng, gallery, CLOSE_CALLS)
    if drawn.kind == "magnitude" and chance(rng, 0.4):
        width = int(rng.integers(4, 40))
        margins = [(0, 0), (width, width), (width, width), (0, 0)]
        for name in ["seen", "picture", "noise", "intact"]:
            setattr(drawn, name, np.pad(getattr(drawn, name), margins))
    return drawn


def trial(rng, gallery, pairs=TRIALS):
    """Draw one example."""
    draw, kind = pick(rng, pairs)
    is_colour = (draw, kind) == (scene, white) and chance(rng, 0.35)
    sides = (
        [80, 96, 128, 128, 160, 192, 192, 256]
        if pairs is TRIALS
        else [40, 48, 64, 128, 192, 192]
    )
    side = pick(rng, sides)
    noisy = kind(rng, draw(rng, gallery, (1, side, side, 3 if is_colour else 1)), 0)
    name = kind.__name__
    if is_colour and chance(rng, 0.6):
        noisy, name = compressed(rng, noisy), "jpeg"
    elif kind is noises.camera:
        noisy = compressed(rng, noisy)
    else:
        noisy = stored(rng, noisy, clipping=0.5)
    seen, intact = noisy.seen.astype(float), np.ones(noisy.seen.shape, bool)
    return Example(seen, noisy.picture, noisy.noise, intact, noisy.level, 0.0, name)
