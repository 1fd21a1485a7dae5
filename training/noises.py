"""Kinds of noise. Each function takes a picture from 0 to 1, and returns a `Noisy`."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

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

LUMA = np.float32([[0.3], [0.59], [0.11]])
# A level whose variance spreads by less than this share is as good as constant.
STEADY = 0.18


@dataclass
class Noisy:
    """A picture and its noise, both (planes, rows, columns, channels)."""

    picture: np.ndarray
    noise: np.ndarray
    level: str = "constant"  # the level model that suits, or "none" for a drawing
    seen: np.ndarray | None = None  # the image, if it is not their sum
    step: float = 0.0  # if the image is already rounded, or must be


class Grain:
    """A random correlation of the noise, between pixels and between planes."""

    def __init__(self, rng, shape, filters, depth):
        self.rng, self.shape, self.depth = rng, shape, depth
        make = pick(rng, filters)
        self.response, self.blur = make(rng, shape) if make else (None, None)

    def draw(self, white=None):
        """Correlate ``white`` noise, by default normal, and keep its variance."""
        noise = normal(self.rng, self.shape) if white is None else white
        spread = noise.std()
        if self.response is not None:
            noise = filtered(noise, self.response)
        if self.depth:
            noise = ndimage.gaussian_filter1d(noise, self.depth, 0, mode="wrap")
        return spread * standardized(noise)

    def passed(self, picture):
        """Return the ``picture`` after the filter that shaped the noise, if it did."""
        if self.blur is None or chance(self.rng, 0.3):
            return picture
        return filtered(picture, self.blur).clip(0)


# Filters return the response for the noise, and that for the picture or None.


def smoothing(rng, shape):
    """Optics, a scintillator or a blur, perhaps with white noise after it."""
    along, across = turned(*frequencies(shape), rng.uniform(0, 7) * chance(rng, 0.4))
    stretch = between(rng, 0.5, 2) if chance(rng, 0.3) else 1
    squares = (np.pi * between(rng, 0.3, 1.6)) ** 2 * (
        (along * stretch) ** 2 + (across / stretch) ** 2
    )
    response = np.exp(-np.minimum(squares / 2, 30))
    return np.hypot(response, between(rng, 0.02, 0.6) * chance(rng, 0.4)), response


def crosstalk(rng, shape):
    """Neighbours share a little, as after registration or a slow amplifier."""
    shares = between(rng, 0.03, 0.6) * np.float32(
        pick(rng, [(1, 1), (0, 1), (1, 0), rng.random(2)])
    )
    down, across = (np.exp(1j * np.pi * f) for f in frequencies(shape))
    sign = pick(rng, [1, -1])  # one neighbour, or an exponential tail
    factors = (1 + sign * shares[0] * down) * (1 + sign * shares[1] * across)
    return factors**sign, None


def kernel(rng, shape):
    """A box, a tent, or any small filter."""
    taps = pick(rng, [[1, 1], [1, 2, 1], [1, 2, 1], [1, 1, 1]])
    weights = np.outer(
        *[taps, taps if chance(rng, 0.7) else [1]][:: pick(rng, [1, -1])]
    )
    if chance(rng, 0.25):
        weights = rng.random(rng.integers(2, 4, 2)) ** 3
    down, across = (np.exp(1j * np.pi * f) for f in frequencies(shape))
    terms = np.ndenumerate(np.float32(weights))
    return sum(weight * down**i * across**j for (i, j), weight in terms), None


def zero_filling(rng, shape):
    """A spectrum that was padded with zeros, perhaps under a window."""
    down, across = np.abs(frequencies(shape)[0]), frequencies(shape)[1]
    limit = rng.uniform(0.4, 1.05)
    reach = pick(
        rng,
        [
            np.hypot(down, across),
            np.maximum(down, across),
            np.maximum(down, across),
            np.maximum(down * limit, across),
        ],
    )
    response = (reach < limit) * np.cos(
        reach / limit * rng.uniform(0, 1.4) * chance(rng, 0.5)
    )
    return response, response


def back_projection(rng, shape):
    """The ramp filter of tomography, under a window."""
    radii = folded = np.hypot(*frequencies(shape))
    reach, interpolation = between(rng, 0.6, 2.2), 1
    if chance(
        rng, 0.5
    ):  # Rays a pixel apart, whose interpolation mirrors the spectrum.
        reach, interpolation = 1.01, np.sinc(radii / 2) ** 2
        folded = 1 - np.abs(1 - radii)
    power = pick(rng, [0, 2, rng.uniform(0.5, 3), rng.uniform(0.5, 3)])
    window = interpolation * np.cos(1.57 * np.minimum(folded / reach, 1)) ** power
    return np.sqrt(folded + between(rng, 0.01, 0.2)) * (window + 0.005), window


def sharpening(rng, shape):
    radii = np.hypot(*frequencies(shape))
    boost = between(rng, 0.2, 3) * (1 - np.exp(-((between(rng, 1.5, 5) * radii) ** 2)))
    response = (1 + boost) * np.exp(-rng.uniform(0, 1.5) * radii**2)
    return response, response


def drift(rng, shape):
    """White noise with slow noise on top, along the rows or in all directions."""
    down, across = frequencies(shape)
    reach = pick(
        rng,
        [
            np.hypot(down, across),
            np.hypot(down, across),
            across + 0 * down,
            np.abs(down) + 0 * across,
        ],
    )
    slow = between(rng, 0.3, 8) / (1 + (reach / between(rng, 0.05, 0.6)) ** 2)
    return np.sqrt(1 + slow), None


FILTERS = {None: 46, smoothing: 15, crosstalk: 14, kernel: 11, zero_filling: 5}
FILTERS |= {back_projection: 2, sharpening: 4, drift: 4}


def _sigma(rng):
    """Draw a level: from hardly visible to stronger than the picture."""
    return between(rng, *pick(rng, {(0.6, 6): 3, (4, 60): 6, (40, 300): 0.6})) / 255


def _smooth_map(rng, shape):
    rows, columns = (p - rng.normal(0, 0.5) for p in places(shape))
    along = turned(*places(shape), rng.uniform(0, 7))[0]
    bump = np.exp(-(rows**2 + columns**2) / between(rng, 0.3, 2))
    level = pick(rng, [1.45 + along, bump + 0.02, np.hypot(rows, columns) + 0.1])
    level = (level + between(rng, 0.02, 1)) ** rng.uniform(0.6, 1.3)
    return level / level.mean()


def varying(level, name, otherwise="constant"):
    spread = max(2 * np.log(level + 1e-9).std(), np.std(level**2) / np.mean(level**2))
    return name if spread > STEADY else otherwise


def gaussian(rng, picture, depth):
    grain = Grain(rng, picture.shape, FILTERS, depth)
    noise, n_channels = _sigma(rng) * grain.draw(), picture.shape[-1]
    if n_channels > 1 and chance(rng, 0.4):
        mixing = np.diag(rng.lognormal(0, 0.4, n_channels))
        mixing += chance(rng, 0.5) * rng.normal(rng.uniform(0, 0.4), 0.2, mixing.shape)
        noise = noise @ np.float32(mixing)
    return Noisy(grain.passed(picture), noise)


def textbook(rng, picture, depth):
    """The noise with which users try a denoiser: added, and often clipped to 8 bits."""
    grain = Grain(rng, picture.shape, {None: 5, kernel: 1}, 0)
    noise = between(rng, 2, 60) / 255 * grain.draw()
    return Noisy(picture, noise, step=pick(rng, [0, 1 / 255]))


def heavy_tailed(rng, picture, depth):
    """Uniform, Laplace's, Student's, skewed or patchy noise."""
    shape = picture.shape
    patches = standardized(blurred(normal(rng, shape), between(rng, 0.7, 3)))
    white = pick(
        rng,
        [
            lambda: rng.uniform(-1, 1, shape),
            lambda: rng.laplace(size=shape),
            lambda: rng.standard_t(rng.uniform(4, 10), shape),
            lambda: rng.gamma(order := between(rng, 1, 8), size=shape) - order,
            lambda: normal(rng, shape) * np.exp(rng.uniform(0.1, 0.4) * patches),
        ],
    )()
    noise = Grain(rng, shape, FILTERS, depth).draw(standardized(np.float32(white)))
    return Noisy(picture, _sigma(rng) * noise)


def striped(rng, picture, depth):
    """A sensor whose rows or columns have noise of their own."""
    noisy, shape = gaussian(rng, picture, depth), list(picture.shape)
    shape[pick(rng, [1, 2])] = 1
    noisy.noise += between(rng, 0.05, 0.6) * noisy.noise.std() * normal(rng, shape)
    return noisy


def enlarged(rng, picture, depth):
    """An image that was enlarged with its noise, by repetition or interpolation."""
    repeated = chance(rng, 0.35)
    factor = pick(rng, [2, 2, 3, 4]) if repeated else between(rng, 1.1, 3)

    def zoomed(values):
        for axis in (1, 2):
            places = np.arange(values.shape[axis], dtype=np.float32) / factor
            below, shares = places.astype(int), places % 1 * (not repeated)
            low, high = (values.take(below + k, axis, mode="clip") for k in (0, 1))
            values = low + shares.reshape(-1, *[1] * (3 - axis)) * (high - low)
        return values

    return Noisy(zoomed(picture), zoomed(_sigma(rng) * normal(rng, picture.shape)))


def mapped(rng, picture, depth):
    """A level that changes with place: smoothly, by a jump, or from frame to frame."""
    noisy, shape = gaussian(rng, picture, depth), picture.shape
    level, name = _smooth_map(rng, shape), "map"
    if chance(rng, 0.25):
        rows, columns = (p > rng.uniform(-0.6, 0.6) for p in places(shape))
        part = pick(rng, [rows, columns, rows & columns, rows ^ columns])
        level, name = np.float32(np.where(part, between(rng, 0.2, 5), 1)), "fine map"
    if 1 < len(picture) <= 8 and chance(rng, 0.4):
        level, name = np.exp(0.5 * normal(rng, (len(picture), 1, 1, 1))), "fine map"
    return Noisy(noisy.picture, noisy.noise * level, varying(level, name))


def curved(rng, picture, depth):
    """A level that follows brightness, but not as that of photons does."""
    noisy = gaussian(rng, picture, depth)
    light = noisy.picture / (noisy.picture.max() + 1e-9)
    level = pick(rng, [light, light, 1 - light]) + between(rng, 0.02, 0.5)
    level = level ** pick(
        rng, [rng.uniform(0.8, 1.2), rng.uniform(0.8, 1.2), rng.uniform(-0.6, -0.2)]
    )
    return Noisy(
        noisy.picture, noisy.noise * level / level.mean(), varying(level, "curve")
    )


def _light(rng, picture):
    """Return mean counts, on a background that may be all but dark."""
    if chance(rng, 0.5):
        dark = float(np.quantile(picture[:, ::3, ::3], rng.random() ** 0.7))
        picture = (picture - dark).clip(0)
    peak = between(rng, *pick(rng, {(0.2, 4): 1, (3, 30): 4, (20, 5000): 3}))
    background = between(rng, 0.002, 1) * chance(rng, 0.8)
    return peak * (picture / (picture.max() + 1e-6) + background)


def counts(rng, picture, depth):
    light = _light(rng, picture)
    unit = 1 / float(light.max() + 1e-3)
    seen = rng.poisson(light) * unit
    return Noisy(light * unit, np.float32(seen - light * unit), "counts", seen, unit)


def photons(rng, picture, depth):
    """Counts behind a gain, with an offset, read noise, and perhaps uneven pulses."""
    grain = Grain(
        rng, picture.shape, FILTERS | {None: 85, crosstalk: 30, kernel: 18}, depth
    )
    light = _light(rng, grain.passed(picture)) + 1e-4
    read = between(rng, 0.1, 5) * chance(rng, 0.8)
    electrons = rng.poisson(light)
    if chance(rng, 0.3):  # a photomultiplier, or a sensor that multiplies electrons
        order = between(rng, 0.8, 8)
        electrons, read = rng.gamma(order * electrons, 1 / order), read / 8
    noise = grain.draw(np.float32(electrons - light))
    after = chance(rng, 0.5)
    noise += read * (normal(rng, light.shape) if after else grain.draw())
    unit = between(rng, 0.3, 1.2) / float(light.max() + 3 * noise.std() + 1e-3)
    offset = pick(rng, [0, 0, rng.uniform(0, 0.1), rng.uniform(-0.1, 1)])
    level = varying(np.sqrt(light + read**2), "photons")
    return Noisy(offset + unit * light, unit * noise, level)


def pulses(rng, picture, depth):
    """A photomultiplier that sees a few photons, as in confocal and calcium imaging."""
    light = picture ** between(rng, 0.7, 6)
    if chance(rng, 0.3):
        light = (light - float(np.quantile(light, rng.uniform(0.5, 0.95)))).clip(0)
    light = between(rng, 0.3, 30) * light / (light.max() + 1e-9) + between(rng, 0.02, 4)
    order, peak = between(rng, 1, 10), float(light.max())
    unit = between(rng, 0.3, 3) / (peak + 3 * peak**0.5)
    pair = unit * np.float32([light, rng.gamma(order * rng.poisson(light), 1 / order)])
    if chance(rng, 0.5):  # A pulse outlasts its pixel, along the scanner's lines.
        tail = between(rng, 0.08, 0.8) ** np.arange(rng.integers(2, 5))
        axis = pick(rng, [2, 3, 3])
        pair = ndimage.convolve1d(pair, tail / tail.sum(), axis, mode="wrap")
    if chance(rng, 0.25):  # Motion was corrected by a fraction of a pixel.
        pair = ndimage.shift(
            pair, (0, 0, *rng.uniform(0, 0.5, 2), 0), order=1, mode="wrap"
        )
    if chance(rng, 0.4):  # the amplifier's own noise, about an offset
        read = unit * between(rng, 0.01, 0.3)
        pair += read * rng.uniform(-1, 8)
        pair[1] += read * normal(rng, light.shape)
    step = pick(rng, [1 / 255, 1 / 255, 1 / 4095])
    return Noisy(pair[0], pair[1] - pair[0], "photons", pair[1], step)


def speckle(rng, picture, depth):
    """Radar, ultrasound or OCT: a field's intensity, its root or its logarithm."""
    grain = Grain(
        rng,
        picture.shape,
        {None: 3, smoothing: 3, crosstalk: 4, zero_filling: 2},
        depth,
    )
    looks = pick(rng, [1, 1, 1, 2, 4])
    factor = sum(grain.draw() ** 2 for _ in range(2 * looks)) / (2 * looks)
    if chance(rng, 0.5):
        shown = np.log(factor + 1e-4) if chance(rng, 0.7) else factor**0.25
        noise = between(rng, 0.04, 0.35) * standardized(shown - shown.mean())
        return Noisy(picture + rng.uniform(0, 0.3), noise)
    factor = factor ** pick(rng, [0.5, 1, 0.25])
    picture = 0.6 * picture + between(rng, 0.005, 0.1)
    return Noisy(
        picture, picture * (factor / factor.mean() - 1), varying(picture, "curve")
    )


def magnitude(rng, picture, depth):
    """MRI. The noise to report is that of the real part, which tissue shows in full."""
    grain = Grain(
        rng,
        picture.shape,
        {None: 10, zero_filling: 5, smoothing: 3, crosstalk: 1},
        depth,
    )
    picture = grain.passed(picture)
    level = _smooth_map(rng, picture.shape) if chance(rng, 0.2) else np.float32(1)
    sigma = between(rng, *pick(rng, [(0.006, 0.2), (0.04, 0.2)])) * level
    picture = picture + np.mean(sigma) * rng.uniform(0, 1) * chance(rng, 0.1)  # haze
    real, imaginary = sigma * grain.draw(), sigma * grain.draw()
    name = varying(level, "magnitude map", "magnitude")
    if np.mean(picture < 2 * sigma) < 0.02:  # Nothing shows the bias.
        name = varying(level, "map")
    return Noisy(picture, real, name, np.hypot(picture + real, imaginary))


def coils(rng, picture, depth):
    """MRI as the root of a sum of squares, whose background has a pedestal.

    The scanner may even out the coils' sensitivities, which makes the noise uneven.
    """
    grain = Grain(rng, picture.shape, {None: 4, zero_filling: 4, smoothing: 3}, depth)
    picture, count = grain.passed(picture), pick(rng, [3, 7, 15])
    level = _smooth_map(rng, picture.shape) if chance(rng, 0.5) else np.float32(1)
    sigma = between(rng, 0.005, 0.1) * level
    others = sigma**2 * sum(grain.draw() ** 2 for _ in range(count))
    seen = np.sqrt((picture + sigma * grain.draw()) ** 2 + others)
    mean = np.sqrt(picture**2 + (count + 0.5) * sigma**2)
    return Noisy(mean, seen - mean, varying(level, "map"))


def tomography(rng, picture, depth):
    """CT, whose noise has streaks along the longest rays through the body."""
    grain = Grain(rng, picture.shape, {back_projection: 1}, depth)
    noise, (down, across) = grain.draw(), frequencies(picture.shape)
    if chance(rng, 0.7):
        thickness, (tall, wide) = rng.uniform(0.5, 5), rng.uniform(0.6, 1.1, 2).tolist()
        streaks = 0
        for angle in np.pi / 6 * np.arange(6):
            reach = float(np.hypot(tall * np.cos(angle), wide * np.sin(angle)))
            offsets = turned(*places(picture.shape), angle)[0] / reach
            chords = np.sqrt((1 - offsets**2).clip(0)) * tall * wide / reach
            wedge = (
                turned(down, across, angle)[0] ** 2 / (down**2 + across**2 + 1e-9)
            ) ** 5
            streaks = streaks + filtered(noise, wedge) * np.exp(thickness * chords / 2)
        noise = standardized(streaks)
    return Noisy(grain.passed(picture), between(rng, 0.003, 0.12) * noise)


def _demosaicked(raw, method):
    """Interpolate a Bayer mosaic: 0 plainly, 1 by colour differences, 2 along edges."""
    rows, columns = np.indices(raw.shape[1:3])[..., None] % 2
    sites = np.float32(np.dstack([rows + columns == k for k in range(3)]))

    def along(values, weights, axis):
        return ndimage.correlate1d(values, weights, axis, mode="mirror")

    raw = np.vecdot(raw, sites)[..., None]
    weights = [0.5, 0, 0.5] if method < 2 else [-0.25, 0.5, 0.5, 0.5, -0.25]
    down, across = (along(raw, weights, axis) for axis in (1, 2))
    green = (down + across) / 2
    if method == 2:
        rough = [
            np.abs(along(raw, [1, 0, -1], a)) + np.abs(along(raw, [1, 0, -2, 0, 1], a))
            for a in (1, 2)
        ]
        green = np.where(rough[0] < rough[1], down, across)
    green = np.where(sites[..., 1:2], raw, green)
    base, tent = green * (method > 0), [0.5, 1, 0.5]
    others = base + along(along((raw - base) * sites[..., ::2], tent, 1), tent, 2)
    return np.concatenate([others[..., :1], green, others[..., 1:]], axis=-1)


def camera(rng, picture, depth):
    """A sensor behind colour filters, and the processing that makes its photograph."""
    if chance(rng, 0.85):  # It meters the scene.
        exposed = rng.uniform(0.15, 0.6)
        picture = picture * min(
            exposed / (picture.mean() + 1e-6), 1.1 / (picture.max() + 1e-6)
        )
        picture = (picture + max(exposed - picture.mean(), 0) * rng.random()).clip(0, 1)
    light = picture**2.2
    gains = between(rng, 4e-5, 2e-2) * np.float32(
        [rng.uniform(1, 2.4), 1, rng.uniform(1, 2.4)]
    )
    variance = gains * light + gains**2 * between(rng, 0.5, 60)
    noisy = light + np.sqrt(variance) * normal(rng, light.shape)
    vivid, method = rng.uniform(0, 0.9), pick(rng, [0, 1, 2, 2])
    matrix = np.float32((1 + vivid) * np.eye(3) - vivid * rng.dirichlet([3, 8, 3], 3).T)
    toe, contrast = between(rng, 0.002, 0.03), rng.random() * chance(rng, 0.5)

    def encoded(values):
        values = (values.clip(0, 1) + toe) ** 0.45 - toe**0.45
        values /= (1 + toe) ** 0.45 - toe**0.45
        return values + contrast * values * (1 - values) * (2 * values - 1)

    if chance(rng, 0.5):
        noisy = noisy.clip(0)
    clean = _demosaicked(light, method)
    noise = (_demosaicked(noisy, method) - clean) @ matrix
    picture = encoded(clean)
    noise = encoded(clean + noise) - picture
    bias = blurred(noise, 6.0)  # of clipping and of the curve: no filter removes it
    return Noisy(picture + bias / 2, noise - bias / 2, step=1 / 255)


def processed_camera(rng, picture, depth):
    """The same after a camera's smoothing, which spares detail, and sharpening."""
    noisy = camera(rng, picture, depth)
    luma, grey = noisy.noise @ LUMA, noisy.picture @ LUMA
    chroma = blurred(noisy.noise - luma, between(rng, 0.6, 4)) * rng.uniform(0.4, 1.5)
    luma = blurred(luma, rng.uniform(0.3, 1.1))
    detail = luma - blurred(luma, between(rng, 1, 3))
    busy = blurred((detail + grey - blurred(grey, 1.5)) ** 2, between(rng, 0.5, 2))
    spared = busy / (busy + between(rng, 0.1, 4) * detail.var() + 1e-12)
    noisy.noise = (
        chroma * (0.5 + spared) + luma + detail * (rng.uniform(0.7, 1.6) * spared - 1)
    )
    return noisy


def noiseless(rng, picture, depth):
    return Noisy(picture, np.zeros_like(picture))


KINDS = {gaussian: 24, textbook: 7, heavy_tailed: 3, striped: 1.5, enlarged: 2}
KINDS |= {mapped: 6, curved: 3}
KINDS |= {counts: 5, photons: 16, pulses: 9, speckle: 5, magnitude: 12, coils: 1}
KINDS |= {tomography: 4, camera: 4.5, processed_camera: 5.5, noiseless: 8}
# Noise that is far from stationary and Gaussian is removed best when the denoiser is
# told a higher level than the true one. This is the log power to add to the first
# source, and to the others, which in a photograph are its colours.
MARGINS = {"camera": (0.65, 0.8), "processed_camera": (0.85, 1.25)}
MARGINS |= {"jpeg": (0.1, 0.4), "tomography": (0.5, 0.5), "speckle": (0.15, 0.15)}
# These kinds are dear to simulate, and far commoner than their share of the examples.
IMPORTANCE = {"camera": 2, "processed_camera": 4, "tomography": 2, "jpeg": 1.5}
