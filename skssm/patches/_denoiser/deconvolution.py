"""Undoing a known blur, with the filter on groups of similar patches as the prior.

Each round fits the blurred data while staying near the last estimate, and denoises
that fit, at a level that falls from round to round (half-quadratic splitting).

Arrays are float32 of shape (channels, *spatial), centred, and in units of the noise at
the mean brightness. The noise's variance at brightness x is then 1 + slope * x, where
the slope is 0 except for photon noise.
"""

from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.sparse.linalg import LinearOperator, cg

from skssm._utils.callbacks import Step
from skssm._utils.parallel import Workers
from skssm.patches._denoiser.blocks import block_spans, stitch
from skssm.patches._denoiser.group_pass import GroupPass, filter_groups
from skssm.patches._denoiser.sources import detail_axes
from skssm.patches._model.mixture import resolves_noise_in_float32
from skssm.patches._noise.covariance import Covariance

# The number of rounds, and the passes that they take in turn, by the number of axes.
N_ROUNDS = {2: {"best": 17, "fast": 7}, 3: {"best": 13, "fast": 6}}
_PASSES = {
    2: [
        GroupPass(6, 24, stride=6, window=32),
        GroupPass(4, 20, stride=4, window=24),
        GroupPass(8, 28, stride=8, window=32),
        GroupPass(5, 24, stride=5, window=32),
    ],
    3: [GroupPass(4, 32, stride=4, window=8), GroupPass(5, 32, stride=5, window=8)],
}
# A scene's edges look alike at every scale, which gains 0.2 dB. Objects on a dark
# background have a size of their own, and would lose several.
_SCENE_PASSES = [
    GroupPass(6, 18, stride=6, window=32, row_step=2, zoom=0.45),
    GroupPass(4, 14, stride=4, window=24, row_step=2, zoom=0.7),
    GroupPass(8, 20, stride=8, window=32, row_step=2, zoom=0.55),
    GroupPass(5, 18, stride=5, window=32, row_step=2, zoom=0.6),
]
# See `Blur.pull`. With more, texture is lost; with less, noise grows round by round.
_MIN_PULL, _PULL_PER_NOISE = 0.28, 1.3
# The pull stops falling at this level, as a fit would take too many steps.
_MAX_LEVEL = 16.0
# Share of a round's change that the next one repeats, which sharpens edges sooner.
# Small objects would overshoot at a scene's, by several decibels.
_MOMENTUM, _SCENE_MOMENTUM = 0.55, 0.7
# Share of the new fit, beside the last estimate, in the image that guides the groups.
_GUIDE_SHARE = 0.3
# Variance of photon noise in the dark, relative to its mean: no pixel is exact.
MIN_VARIANCE = 0.05
# Each round denoises up to this many more pixels around the image, to move the patches.
_JITTER = 3
# A picture shows objects on a dark background if it rises this many times farther above
# its mean than it falls below.
_MIN_HEIGHT = 3.0


class Blur:
    """A convolution on a periodic canvas, wide enough for the image's surroundings."""

    def __init__(self, psf: NDArray, shape: tuple[int, ...]) -> None:
        sides = np.add(shape, psf.shape) + 2 * _JITTER + 1
        self.shape = [fft.next_fast_len(side, real=True) for side in sides]
        self.starts = np.subtract(self.shape, shape) // 2
        self.stops = self.starts + shape
        offsets = np.ix_(*(np.arange(side) - side // 2 for side in psf.shape))
        kernel = np.zeros(self.shape, np.float32)
        kernel[offsets] = psf
        self._transfer = fft.rfftn(kernel)
        # The root mean square distance over which light spreads, along each axis.
        radii = [np.average(o**2 + 0 * psf, weights=abs(psf)) ** 0.5 for o in offsets]
        self.radii = np.array(radii, int)

    def __call__(self, canvas: NDArray, adjoint: bool = False) -> NDArray:
        spectrum = fft.rfftn(canvas, self.shape)
        spectrum *= self._transfer.conj() if adjoint else self._transfer
        return fft.irfftn(spectrum, self.shape, overwrite_x=True)

    def extend(self, image: NDArray, mode: Any = "constant") -> NDArray:
        """Put ``image`` on the canvas, by `numpy.pad` in that mode."""
        widths = zip(self.starts, self.shape - self.stops, strict=True)
        return np.pad(image.astype(np.float32), [(0, 0), *widths], mode)

    def window(self, margins: NDArray | int = 0) -> tuple[slice, ...]:
        """Return where the image lies on the canvas, widened by ``margins``."""
        return slice(None), *map(slice, self.starts - margins, self.stops + margins)

    def pull(self, level: float) -> float:
        """Return the weight that holds a fit to the last estimate, at this level.

        A fit amplifies the noise most where the blur's power is near that weight. The
        more such frequencies there are, the harder it must be held.
        """
        power = 2 * level**2 * np.abs(self._transfer) ** 2
        amplified = float(np.mean(power / (1 + power) ** 2))
        return (_MIN_PULL + _PULL_PER_NOISE * amplified) / level**2

    def solve(
        self, residuals: NDArray, weights: NDArray, spreads: NDArray, pull: float
    ) -> NDArray:
        """Minimize weights * (blur(spreads * u) - residuals)^2 + pull * u^2 over u."""

        def hessian(flat: NDArray) -> NDArray:
            blurred = self(spreads * flat.reshape(spreads.shape))
            return np.ravel(spreads * self(weights * blurred, True)) + pull * flat

        operator = LinearOperator((spreads.size,) * 2, hessian, dtype=np.float32)
        gradient = spreads * self(weights * residuals, True)
        # A weak pull needs more steps. The next round goes on where these stop.
        step, _ = cg(operator, gradient.ravel(), maxiter=round(3.5 / pull ** (1 / 3)))
        return step.reshape(spreads.shape)


@dataclass(frozen=True)
class Stabilizer:
    """The square root under which noise of variance 1 + slope * x has variance 1."""

    slopes: NDArray  # (channels, 1, ...)

    def lit(self, x: NDArray) -> NDArray:
        """Raise negative light to none."""
        darkest = (MIN_VARIANCE - 1) / np.maximum(self.slopes, 1e-30)
        return np.maximum(x, darkest)

    def spread(self, x: NDArray) -> NDArray:
        """Return the noise's standard deviation."""
        return np.sqrt(1 + self.slopes * self.lit(x))

    def forward(self, x: NDArray) -> NDArray:
        """Return the integral of 1 / spread, in a form that holds for a slope of 0."""
        return 2 * x / (1 + self.spread(x))

    def backward(self, t: NDArray) -> NDArray:
        """Undo `forward`."""
        return self.lit(t * (1 + np.maximum(self.slopes * t / 4, -0.5)))


def deconvolve(
    data: NDArray,
    precisions: NDArray,
    limits: NDArray,
    slopes: NDArray,
    covariance: Covariance,
    psf: NDArray,
    n_rounds: int,
    workers: Workers,
    rng: np.random.Generator,
    report: Step,
) -> NDArray:
    """Return the sharp image, and ``report`` each round.

    ``precisions`` weigh the pixels of ``data``, and are 0 for the missing ones. The
    sensor, whose noise has these ``slopes``, clipped at the two ``limits``.
    """
    axes = detail_axes(np.moveaxis(data, 0, -1)[None], covariance.unmixing)
    unmixing = (axes @ covariance.unmixing.T).astype(np.float32)
    mixing = (axes @ covariance.mixing).T.astype(np.float32)
    lags = np.tensordot(axes[:, None] * axes, covariance.autocorrelation, 1)
    blur, spatial = Blur(psf, data.shape[1:]), tuple(range(1, data.ndim))
    data, precisions = blur.extend(data, mode="edge"), blur.extend(precisions)
    objects = _object_slopes(blur(data)[blur.window()])
    sensor, root = Stabilizer(slopes), Stabilizer(np.maximum(slopes, objects))
    passes, momentum = _PASSES[len(spatial)], _MOMENTUM
    if len(spatial) == 2 and not objects.any():
        passes, momentum = _SCENE_PASSES, _SCENE_MOMENTUM
    spreads = root.forward(root.lit(data[blur.window()])).std(axis=spatial)
    contrast = max(np.median(spreads), 1)
    # High levels restore what the blur erased. The last one is near the noise's own,
    # and higher for a clear image, which still has such frequencies to gain.
    levels = np.geomspace(max(0.75 * contrast, 1), contrast**0.4 / 3, n_rounds)
    estimate = previous = result = root.lit(data)
    # The result is a running mean over about the last sixth of the rounds.
    newest = min(6 / n_rounds, 1)
    for level, step in zip(levels.tolist(), cycle(passes)):
        start = root.lit(estimate + momentum * (estimate - previous))
        predicted, spreads = blur(start), root.spread(start)
        weights = precisions / sensor.spread(predicted) ** 2
        # A clipped pixel agrees with any prediction beyond its limit.
        weights[(data <= limits[0]) & (predicted < data)] = 0
        weights[(data >= limits[1]) & (predicted > data)] = 0
        pull = blur.pull(min(level, _MAX_LEVEL))
        change = blur.solve(data - predicted, weights, spreads, pull)
        # Downward the root is followed along its tangent, as it ends at no light.
        fit = root.forward(start + spreads * change.clip(0)) + change.clip(None, 0)
        guide = _GUIDE_SHARE * fit + (1 - _GUIDE_SHARE) * root.forward(start)
        window = blur.window(blur.radii + rng.integers(_JITTER + 1, size=data.ndim - 1))
        pair = np.tensordot(unmixing / level, [fit[window], guide[window]], (1, 1))
        cuts = block_spans(pair.shape[2:])
        tasks = ((pair[:, :, *span], lags, step) for span in product(*cuts))
        for span, (noise,) in stitch(workers.map(_block_noise, tasks), cuts):
            fit[window][:, *span] -= np.tensordot(level * mixing, noise, (1, -1))
        previous, estimate = estimate, root.backward(fit)
        result = result + newest * (estimate - result)
        report()
    # Smoothing a square root loses light, so the total is set to that of the data.
    predicted = blur(result)
    total = partial(np.sum, axis=spatial, keepdims=True, where=weights > 0)
    lost = total(data - predicted) / total(root.spread(predicted) ** 2).clip(1)
    return (result + lost * root.spread(result) ** 2)[blur.window()]


def _object_slopes(smooth: NDArray) -> NDArray:
    """Return a slope that ends at the background, for bright objects on a dark one.

    Such a picture varies most where it is bright, and cannot dip below its background,
    whatever its noise. Treating it like photon counts gains several decibels.
    """
    pixels = smooth.reshape(len(smooth), -1)
    depths = np.maximum(-pixels.min(axis=1), 1e-3)
    is_dark = pixels.max(axis=1) > _MIN_HEIGHT * depths
    slopes = is_dark * (1 - MIN_VARIANCE) / depths
    return slopes.astype(np.float32).reshape(-1, *[1] * (smooth.ndim - 1))


def _block_noise(pair: NDArray, lags: NDArray, step: GroupPass) -> NDArray:
    """Return the noise of a block, which ``pair`` holds with its guide on axis 1."""
    pair = pair - pair.mean(axis=tuple(range(1, pair.ndim)), keepdims=True)
    dtype = np.float32 if resolves_noise_in_float32(pair) else np.float64
    noisy, guide = (half.astype(dtype, order="C") for half in np.split(pair, 2, axis=1))
    filtered = filter_groups(noisy, guide, lags, step, np.ones(pair.ndim - 2))
    return np.moveaxis(noisy - filtered, 0, -1)
