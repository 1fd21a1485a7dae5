"""How the noise's variance may change from block to block.

A level model gives the log variance of every block from a few parameters, which are log
variances too: adding one number to all of them scales the noise.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._input.images import as_float
from skssm.patches._noise.rician import BACKGROUND, rician_amplitude, rician_variance
from skssm.patches._noise_estimation.blocks import Blocks
from skssm.patches._noise_estimation.graphics import Look

# Precision of the difference between neighbouring knots, in log variance. It matters
# only where there are no blocks, and carries the level on into such places.
_SMOOTHNESS = 1.0
# Knots closer than this many pixels would follow single blocks.
_MIN_SPACING = 12
# In sigmas. 1% of a Rician background is darker, and 5% of a normal one like it.
_DARK = 0.15
# Range of the observed over the expected number of such pixels that is still Rician.
_DARK_RATIO = (0.5, 1.8)
# A block with a larger share of them touches padding.
_MAX_DARK = 0.11
# With fewer expected, there is no background to tell Rician noise by.
_MIN_DARK = 5
# In sigmas. Only above it does a Rician variance level off while that of photons rises.
_MIN_AMPLITUDE = 3.3
# Blocks up to the first multiple of the background's mean may be background. They are
# if they make up the share below, and few others follow up to the second multiple.
_BACKGROUND_BOUNDS, _MIN_BACKGROUND = (1.2, 1.5), 0.2
# In sigmas. A brighter pixel among them belongs to the edge of the tissue.
_BRIGHTEST_NOISE = 4.5
# How far their spread over their mean may be from that of the Rayleigh law.
_RAYLEIGH_TOL = 0.04
# The background raises sigma by more than the first factor only if its finest detail is
# below the second share of its mean power.
_MAX_RAISED, _FILTERED = 1.1, 0.95
# In nats per block. A scanner's filter makes the blocks' spectra misfit by about this
# much, which such a background outweighs.
_BACKGROUND_EVIDENCE = 0.2
# If this share of the blocks has the same mean but for noise, they are one background.
_MIN_POOLED = 0.6
# In pixels. A narrower blur leaves noise in the brightness that a curve is read at.
_CURVE_BLUR = 1.5
_CURVE_KNOTS = 6
# In nats per block. Blocks with a few photons are so far from normal that a wrong line
# can fit them better by nearly this much.
_SPARSE_EVIDENCE = 1.0
# Range of the finest detail over the variance of plain counts. Texture only adds to it.
_COUNTS_RATIO = (0.8, 2.0)


@dataclass(frozen=True)
class LevelModel(ABC):
    """A level model, bound to the blocks that it describes."""

    blocks: Blocks
    kind: ClassVar[str]

    @property
    @abstractmethod
    def penalty(self) -> NDArray:
        """The precision matrix of the parameters' prior."""

    @abstractmethod
    def predict(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Return the blocks' log variances before clipping, and their Jacobian."""

    @abstractmethod
    def fields(self, parameters: NDArray) -> dict[str, Any]:
        """Return the fields of `Noise`, in the image's units."""

    @cached_property
    def kept(self) -> NDArray:
        """The share of each block's variance that clipping has left."""
        return self.blocks.kept(self._is_clipped_below)

    @property
    def may_suit(self) -> bool:
        """Whether the model is worth fitting to these blocks."""
        return True

    def is_possible(self, parameters: NDArray, flat: NDArray) -> bool:
        """Say whether the fitted noise can exist, given which blocks are ``flat``."""
        return True

    def evidence(self, parameters: NDArray) -> float:
        """Return what speaks for the model besides the spectra, in nats per block."""
        return 0.0

    @property
    def _is_clipped_below(self) -> bool:
        """Whether a pile of darkest pixels is due to clipping."""
        return self.kind == "gaussian"


@dataclass(frozen=True)
class Field(LevelModel):
    """Gaussian noise whose log variance is linear between the knots of a grid.

    With one knot along each axis it is constant.
    """

    most_knots: int = 1
    kind: ClassVar[str] = "gaussian"

    @cached_property
    def penalty(self) -> NDArray:
        """The precision matrix of the parameters' prior."""
        count = int(np.prod(self._knots))
        units = np.eye(count).reshape(count, *self._knots)
        steps = np.hstack(
            [np.diff(units, axis=a).reshape(count, -1) for a in range(1, units.ndim)]
        )
        return _SMOOTHNESS * steps @ steps.T

    def predict(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Return the blocks' log variances before clipping, and their Jacobian."""
        return self._design @ parameters, self._design

    def fields(self, parameters: NDArray) -> dict[str, Any]:
        """Return sigma: one number, or a map."""
        field = parameters.reshape(self._knots) / 2
        if self.most_knots == 1:
            return {"sigma": self.blocks.unit * np.exp(field.item())}
        for axis, length in enumerate(self.blocks.grid.spatial):
            field = np.tensordot(field, self._hats(axis, np.arange(length)), (0, 1))
        field += np.log(self.blocks.unit)
        return {"sigma": np.exp(field, out=field)}

    @property
    def _knots(self) -> list[int]:
        grid = self.blocks.grid
        # Across the blocks' planes, each frame of a short film can have its own knot.
        return [
            min(
                self.most_knots,
                1 + side // _MIN_SPACING if axis in grid.plane else side,
            )
            for axis, side in enumerate(grid.spatial)
        ]

    @cached_property
    def _design(self) -> NDArray:
        centres = self.blocks.grid.centres
        return reduce(
            lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1),
            map(self._hats, range(len(centres)), centres),
        )

    def _hats(self, axis: int, places: NDArray) -> NDArray:
        count, length = self._knots[axis], self.blocks.grid.spatial[axis]
        places = places * (count - 1) / max(length - 1, 1)
        return np.maximum(1 - np.abs(places[:, None] - np.arange(count)), 0)


@dataclass(frozen=True)
class Magnitude(Field):
    """A field of Rician noise, whose variance falls to 0.43 of it in the dark."""

    kind: ClassVar[str] = "rician"

    @property
    def may_suit(self) -> bool:
        """Whether no pixel is negative, and some are near zero."""
        return 0 <= self.blocks.darkest < 1

    def predict(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Return the blocks' log variances before clipping, and their Jacobian."""
        field, design = super().predict(parameters)
        ratios = np.maximum(self.blocks.brightness * np.exp(-field / 2), 1e-3)
        shares = np.log(rician_variance(ratios))
        slopes = (np.log(rician_variance(ratios * np.exp(-0.01))) - shares) / 0.02
        # In the background the slope is near 0, and full steps would overshoot.
        return field + shares, design * np.maximum(1 + slopes, 0.5)[:, None]

    def is_possible(self, parameters: NDArray, flat: NDArray) -> bool:
        """Say whether as many pixels lie near zero as the Rician law has there.

        Photon noise can have the same variances, and a bias that is not there must
        not be removed.
        """
        blocks, sigma = self.blocks, np.exp(self._design @ parameters / 2)
        # The bound lies between two possible values of rounded pixels.
        bounds = (np.floor(_DARK * sigma / blocks.step) + 0.5) * blocks.step
        dark = blocks.values < (bounds - blocks.origin / blocks.unit)[:, None]
        amplitudes = rician_amplitude(blocks.brightness / sigma)
        chances = -np.expm1(-((bounds / sigma) ** 2) / 2) * np.exp(-(amplitudes**2) / 2)
        known = blocks.known * blocks.values.shape[1]
        flat = flat * (dark.mean(axis=1) < _MAX_DARK)
        observed = flat @ dark.sum(axis=1) / blocks.grid.overlap
        expected = flat @ (chances * known) / blocks.grid.overlap
        low, high = np.multiply(_DARK_RATIO, expected) + [-1, 1] * np.sqrt([expected])
        bright = np.quantile(amplitudes, 0.98) > _MIN_AMPLITUDE
        return bool(bright and expected > _MIN_DARK and low < observed < high)

    def fields(self, parameters: NDArray) -> dict[str, Any]:
        """Return sigma, as the mean of an empty background tells it if there is one.

        That is more exact than variances are, and a sigma 2% too low leaves a fifth of
        the background's bias.
        """
        return super().fields(
            parameters + 2 * np.log(self._background(parameters) or 1)
        )

    def evidence(self, parameters: NDArray) -> float:
        """Return what an empty Rayleigh background counts for."""
        return _BACKGROUND_EVIDENCE if self._background(parameters) else 0.0

    def _background(self, parameters: NDArray) -> float | None:
        """Return the sigma of an empty background over the field's, if there is one."""
        blocks, sigma = self.blocks, np.exp(self._design @ parameters / 2)
        ratios = blocks.brightness / sigma / BACKGROUND
        darkest = np.quantile(ratios, _MIN_BACKGROUND / 2)
        if darkest <= 0:
            return None
        middle = np.median(ratios[ratios <= _BACKGROUND_BOUNDS[1] * darkest])
        empty, dark = (ratios <= bound * middle for bound in _BACKGROUND_BOUNDS)
        if empty.mean() < max(_MIN_BACKGROUND, 0.75 * dark.mean()):
            return None
        pixels = (blocks.values[empty] + blocks.origin / blocks.unit) / sigma[
            empty, None
        ]
        pixels = pixels[pixels < _BRIGHTEST_NOISE * middle]
        rayleigh = np.sqrt(4 / np.pi - 1) * pixels.mean()
        if abs(pixels.std() - rayleigh) >= _RAYLEIGH_TOL * rayleigh:
            return None
        # Unless a filter has lowered the finest detail, a mean that is much higher than
        # the variances imply is that of a faint signal.
        white = blocks.fine[empty].mean() / np.mean(blocks.coefficients[empty] ** 2)
        return middle if middle < _MAX_RAISED or white < _FILTERED else None


@dataclass(frozen=True)
class Line(LevelModel):
    """Photon noise, whose variance is linear in the mean.

    The parameters are its logarithms at two brightnesses, which keeps it positive
    between them. ``clipped`` says whether a pile of darkest pixels is due to clipping,
    and not to pixels that got no photon.
    """

    ends: tuple[float, float]  # in the image's units
    clipped: bool
    kind: ClassVar[str] = "poisson"

    @classmethod
    def over(cls, blocks: Blocks, clipped: bool = False) -> Self:
        """Put the ends at the darkest and at the brightest block."""
        dark = blocks.means.min()
        ends = np.array([dark, max(blocks.means.max(), dark + 1e-3)])
        return cls(blocks, tuple(blocks.origin + blocks.unit * ends), clipped)

    @property
    def penalty(self) -> NDArray:
        """The precision matrix of the parameters' prior, which is flat."""
        return np.zeros((2, 2))

    def predict(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Return the blocks' log variances before clipping, and their Jacobian."""
        parts = self._design * np.exp(parameters)
        variances = parts[:, 0] + parts[:, 1]
        return np.log(variances), parts / variances[:, None]

    def is_possible(self, parameters: NDArray, flat: NDArray) -> bool:
        """Say whether the variance rises with the mean."""
        return bool(parameters[1] > parameters[0])

    def fields(self, parameters: NDArray) -> dict[str, Any]:
        """Return gain, offset and sigma.

        A line has only two numbers. Its variance at a mean of zero is put down to
        read noise if it is positive, and to an offset if not.
        """
        (dark, bright), unit = np.exp(parameters), self.blocks.unit
        if bright <= dark:
            level = np.exp(np.mean(self.predict(parameters)[0]) / 2)
            return {"sigma": unit * level, "gain": 0.0, "offset": 0.0}
        slope = (bright - dark) * (unit / (self.ends[1] - self.ends[0]))
        root = self.ends[0] / unit - dark / slope
        if not self.clipped and self.blocks.clipped[0].any():
            root = min(root, self.blocks.darkest)  # The piled pixels got no light.
        return {
            "sigma": unit * np.sqrt(slope * max(0, -root)),
            "gain": unit * slope,
            "offset": unit * max(root, 0),
        }

    @property
    def _is_clipped_below(self) -> bool:
        return self.clipped

    @cached_property
    def _design(self) -> NDArray:
        dark, bright = (np.array(self.ends) - self.blocks.origin) / self.blocks.unit
        shares = np.clip((_pooled_means(self.blocks) - dark) / (bright - dark), 0, 1)
        return np.column_stack([1 - shares, shares])


@dataclass(frozen=True)
class Counts(LevelModel):
    """Plain photon counts, perhaps scaled: the gain is the least step between pixels.

    Nothing is left to fit, so texture cannot bias it.
    """

    kind: ClassVar[str] = "poisson"

    @property
    def penalty(self) -> NDArray:
        """The precision matrix of the parameters' prior, of which there are none."""
        return np.zeros((0, 0))

    @property
    def may_suit(self) -> bool:
        """Whether no count is negative, and the detail is about that of counts."""
        blocks, (low, high) = self.blocks, _COUNTS_RATIO
        ratio = np.median(
            blocks.fine / np.exp(self.predict(np.zeros(0))[0]) / self.kept
        )
        return blocks.darkest >= 0 and low < ratio < high

    def predict(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Return the blocks' log variances before clipping, and their Jacobian."""
        variances = np.maximum(self.blocks.step * self.blocks.brightness, 1e-12)
        return np.log(variances), np.zeros((len(variances), 0))

    def evidence(self, parameters: NDArray) -> float:
        """Return what single photons among zeros count for."""
        sparse = self.blocks.look is Look.SPARSE and self.blocks.darkest == 0
        return _SPARSE_EVIDENCE if sparse else 0.0

    def fields(self, parameters: NDArray) -> dict[str, Any]:
        """Return gain, offset and sigma."""
        return {
            "sigma": 0.0,
            "gain": self.blocks.step * self.blocks.unit,
            "offset": 0.0,
        }


@dataclass(frozen=True)
class Curve(LevelModel):
    """Gaussian noise whose log variance is any smooth function of the brightness.

    It serves for speckle, negatives and gamma-encoded photons, and becomes a map.
    """

    knots: NDArray  # in the image's units
    kind: ClassVar[str] = "gaussian"

    @classmethod
    def over(cls, blocks: Blocks) -> Self:
        """Space the knots halfway between even in brightness and even in blocks."""
        by_count = np.quantile(blocks.means, np.linspace(0.002, 0.998, _CURVE_KNOTS))
        by_range = np.linspace(by_count[0], by_count[-1] + 1e-3, _CURVE_KNOTS)
        return cls(blocks, blocks.origin + blocks.unit * (by_count + by_range) / 2)

    @property
    def penalty(self) -> NDArray:
        """The precision matrix of the parameters' prior."""
        steps = np.diff(np.eye(_CURVE_KNOTS))
        return _SMOOTHNESS * steps @ steps.T

    @property
    def may_suit(self) -> bool:
        """Whether there is one image only, as the map is that of its picture."""
        return len(self.blocks.channel) == 1

    def predict(self, parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Return the blocks' log variances before clipping, and their Jacobian."""
        return self._design @ parameters, self._design

    def fields(self, parameters: NDArray) -> dict[str, Any]:
        """Return the map of sigma."""
        knots = self.blocks.normalized(self.knots)
        picture = self.blocks.normalized(as_float(self.blocks.channel[0]))
        picture = np.nan_to_num(picture, copy=False).clip(
            2 * knots[0] - knots[-1], 2 * knots[-1] - knots[0], out=picture
        )
        ndimage.gaussian_filter(picture, _CURVE_BLUR, output=picture)
        sigma = self.blocks.unit * np.exp(parameters / 2)
        return {"sigma": np.interp(picture, knots, sigma)}

    @cached_property
    def _design(self) -> NDArray:
        knots = self.blocks.normalized(self.knots)
        hats = [np.interp(self.blocks.means, knots, hat) for hat in np.eye(len(knots))]
        return np.column_stack(hats)


def _pooled_means(blocks: Blocks) -> NDArray:
    """Return the blocks' means, with one value for all those of a uniform background.

    Their differences are only noise, and would flatten a line through them.
    """
    error = np.sqrt(np.median(blocks.fine) / blocks.values.shape[1])
    distances = np.abs(blocks.means - np.median(blocks.means))
    if np.mean(distances <= 1.5 * error) < _MIN_POOLED:
        return blocks.means
    background = distances <= 3.5 * error
    return np.where(background, blocks.means[background].mean(), blocks.means)
