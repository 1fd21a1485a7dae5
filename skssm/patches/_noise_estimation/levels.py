"""How the noise's variance may change from block to block, and fitting that.

In every level model the variance is linear between knots, which lie in place or in
brightness. A fit need only get the shape right, as the network then sets the scale.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._input.images import as_float
from skssm.patches._noise.rician import rician_variance
from skssm.patches._noise_estimation.blocks import Blocks
from skssm.patches._noise_estimation.quiet import NARROW_BANDS, TINY, QuietSpectrum

# Precision of the difference between neighbouring knots, over that of one block's log
# variance. It carries the level on into places that have no blocks.
_SMOOTHNESS = 0.05
# Knots closer than this many pixels would follow single blocks.
_MIN_SPACING = 12
# In pixels. A narrower blur leaves noise in the brightness that a curve is read at.
_CURVE_BLUR = 1.5
_CURVE_KNOTS = 6
# Where correlated noise has less than this share of its power at middle frequencies,
# the picture's own grain would decide, so such frequencies are left out of the fit.
_MIN_NOISE_POWER = 0.04


@dataclass(frozen=True)
class LevelModel(ABC):
    """A level model, bound to the blocks that it describes."""

    blocks: Blocks
    knots: NDArray  # the variance at each, in the channel's unit
    kind: ClassVar[str] = "gaussian"
    smoothness: ClassVar[float] = _SMOOTHNESS

    @property
    @abstractmethod
    def design(self) -> NDArray:
        """The (blocks, knots) weights of the knots."""

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """Return the fields of `Noise`, in the image's units."""

    @cached_property
    def variances(self) -> NDArray:
        """The variance of the noise in each block, were it not clipped."""
        return self.design @ self.knots.ravel() + TINY

    def shown(self, variances: NDArray) -> NDArray:
        """Return as much of these ``variances`` as shows in the blocks."""
        return variances * self.blocks.kept


@dataclass(frozen=True)
class Field(LevelModel):
    """Gaussian noise whose knots lie on a grid. With one knot it is constant."""

    @classmethod
    def over(cls, blocks: Blocks, max_knots: int = 1) -> Self:
        """Spread up to ``max_knots`` along each axis."""
        room = np.array(blocks.grid.spatial)
        # Across the blocks' planes, each frame of a short film can have its own knot.
        room[list(blocks.grid.plane)] = (
            1 + room[list(blocks.grid.plane)] // _MIN_SPACING
        )
        return cls(blocks, np.ones(np.minimum(room, max_knots)))

    @cached_property
    def design(self) -> NDArray:
        """The (blocks, knots) weights of the knots."""
        return reduce(
            lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1),
            map(self._hats, range(self.knots.ndim), self.blocks.grid.centres),
        )

    def fields(self) -> dict[str, Any]:
        """Return sigma: one number, or a map."""
        field, unit = self.knots, self.blocks.channel.unit
        if field.size == 1:
            return {"sigma": unit * np.sqrt(field.item())}
        for axis, length in enumerate(self.blocks.grid.spatial):
            field = np.tensordot(field, self._hats(axis, np.arange(length)), (0, 1))
        return {"sigma": unit * np.sqrt(field, out=field)}

    def _hats(self, axis: int, places: NDArray) -> NDArray:
        ends = (0, max(self.blocks.grid.spatial[axis] - 1, 1))
        return _hats(places, np.linspace(*ends, self.knots.shape[axis]))


@dataclass(frozen=True)
class Magnitude(Field):
    """A field of Rician noise, whose variance falls to 0.43 of it in the dark."""

    kind: ClassVar[str] = "rician"

    def shown(self, variances: NDArray) -> NDArray:
        """Return as much of these ``variances`` as shows in the blocks."""
        ratios = np.maximum(self.blocks.brightness / np.sqrt(variances), 0.8)
        return variances * self.blocks.kept_above * rician_variance(ratios)


@dataclass(frozen=True)
class Curve(LevelModel):
    """Gaussian noise whose variance is any smooth function of the brightness.

    It serves for speckle, negatives and gamma-encoded photons, and becomes a map.
    """

    means: NDArray  # of the knots

    @classmethod
    def over(cls, blocks: Blocks) -> Self:
        """Space the knots halfway between even in brightness and even in blocks."""
        by_count = np.quantile(blocks.means, np.linspace(0.002, 0.998, _CURVE_KNOTS))
        by_range = np.linspace(by_count[0], by_count[-1] + 1e-3, _CURVE_KNOTS)
        return cls(blocks, np.ones(_CURVE_KNOTS), (by_count + by_range) / 2)

    @cached_property
    def design(self) -> NDArray:
        """The (blocks, knots) weights of the knots."""
        return _hats(self.blocks.means, self.means)

    def fields(self) -> dict[str, Any]:
        """Return the map of sigma."""
        means, channel = self.means, self.blocks.channel
        picture = np.nan_to_num(channel.scaled(as_float(channel.pixels[0])), copy=False)
        picture.clip(2 * means[0] - means[-1], 2 * means[-1] - means[0], out=picture)
        ndimage.gaussian_filter(picture, _CURVE_BLUR, output=picture)
        return {"sigma": np.interp(picture, means, channel.unit * np.sqrt(self.knots))}


@dataclass(frozen=True)
class Line(Curve):
    """Photon noise, with knots at the darkest and at the brightest block.

    ``clipped`` says whether a pile of darkest pixels is due to clipping, and not to
    pixels that got no photon.
    """

    clipped: bool = False
    kind: ClassVar[str] = "poisson"
    smoothness: ClassVar[float] = 0.0

    @classmethod
    def over(cls, blocks: Blocks, clipped: bool = False) -> Self:
        """Place the two knots."""
        ends = np.array([blocks.means.min(), blocks.means.max() + 1e-3])
        return cls(blocks, np.ones(2), ends, clipped)

    def shown(self, variances: NDArray) -> NDArray:
        """Return as much of these ``variances`` as shows in the blocks."""
        return variances * (
            self.blocks.kept if self.clipped else self.blocks.kept_above
        )

    def fields(self) -> dict[str, Any]:
        """Return gain, offset and sigma.

        A line has only two numbers. Its variance at a mean of zero is put down to
        read noise if it is positive, and to an offset if not.
        """
        (dark, bright), blocks, unit = self.knots, self.blocks, self.blocks.channel.unit
        if bright <= dark:
            return {
                "sigma": unit * np.sqrt(self.variances.mean()),
                "gain": 0,
                "offset": 0,
            }
        slope = (bright - dark) / (self.means[1] - self.means[0])
        root = self.means[0] - blocks.zero - dark / slope
        if not self.clipped and blocks.lost[0].any():
            # The piled pixels got no light, so the line starts from them.
            root = blocks.darkest
            slope = np.median(self.variances / (blocks.brightness - root + TINY))
        return {
            "sigma": unit * np.sqrt(slope * max(0, -root)),
            "gain": unit * slope,
            "offset": unit * max(root, 0),
        }


@dataclass(frozen=True)
class Counts(Line):
    """Plain photon counts, perhaps scaled: the gain is the least step between pixels.

    It is not fitted, so texture cannot bias it.
    """

    @classmethod
    def over(cls, blocks: Blocks, clipped: bool = False) -> Self:
        """Place the two knots, with the variance of counts."""
        ends = Line.over(blocks).means
        return cls(
            blocks, blocks.channel.step * np.maximum(ends - blocks.zero, 0), ends
        )

    def fields(self) -> dict[str, Any]:
        """Return gain, offset and sigma."""
        channel, exact = self.blocks.channel, Counts.over(self.blocks)
        if self.knots[1] > 2 * exact.knots[1]:  # Each photon adds several steps.
            return super().fields()
        return {"sigma": 0, "gain": channel.step * channel.unit}


def _hats(places: NDArray, knots: NDArray) -> NDArray:
    """Return the weights that interpolate linearly between ``knots``."""
    return np.column_stack(
        [np.interp(places, knots, hat) for hat in np.eye(len(knots))]
    )


class Detail:
    """The finest detail of the ``blocks``, to which level models are fitted."""

    def __init__(self, blocks: Blocks) -> None:
        basis, self.blocks = blocks.grid.basis, blocks
        self.spectrum = QuietSpectrum.measure(blocks.coefficients, basis, NARROW_BANDS)
        power, radii = self.spectrum.power, basis.radii
        band = power > _MIN_NOISE_POWER * np.exp(self.spectrum.levels[1])
        low, high = np.quantile(radii[band], [0.3, 0.65])
        parts = band * np.array([radii >= high, radii <= high, radii <= high])
        parts[1] &= radii >= min(low, radii[parts[1]].max())
        weights = (
            parts / parts.sum(axis=1, keepdims=True) * power[parts[0]].mean() / power
        )
        powers = weights @ blocks.coefficients.T**2 + TINY
        self.fine, self._coarser = powers[0], powers[1:]
        self.roughness = np.log(powers[1] / self.fine)
        # From 0 to 1: how little of the picture reaches a block's finest detail.
        self.smooth = 1 / (1 + np.exp(4 * self.roughness.clip(max=4)))

    def fit(self, model: LevelModel, leeway: float = 1.0) -> LevelModel:
        """Regress the log of the finest detail robustly, by reweighted least squares.

        Blocks that are flat at all frequencies count most. Those that are only smooth
        count too, as the level is also needed where no block is flat. With more
        ``leeway``, rougher blocks count as smooth.
        """
        if isinstance(model, Counts):
            return model
        count = model.knots.size
        units = np.eye(count).reshape(count, *model.knots.shape)
        steps = np.hstack(
            [np.diff(units, axis=a).reshape(count, -1) for a in range(1, units.ndim)]
        )
        penalty = model.smoothness * self.blocks.grid.overlap * steps @ steps.T
        logs = np.full(count, np.log(np.median(self.fine)))
        for iteration in range(10):
            parts = model.design * np.exp(logs)
            variances = parts @ np.ones(count)
            jacobian, expected = parts / variances[:, None], model.shown(variances)
            ratios = self.fine / expected
            if iteration < 3:  # Logarithms converge from afar, but read too low.
                misfits = np.log(ratios)
                weights = self.smooth / np.hypot(1, misfits / 0.4)
            else:
                middle, coarse = np.minimum(self._coarser / expected, 100)
                misfits = np.minimum(ratios, 3) - 1
                weights = 1 / (1 + coarse**8) + 0.3 / (1 + (middle / leeway) ** 4)
            weighted = jacobian.T * weights
            matrix = weighted @ jacobian + penalty + 1e-3 * np.eye(count)
            step = np.linalg.solve(matrix, weighted @ misfits - penalty @ logs)
            logs += step.clip(-2, 2)
            if iteration >= 3 and np.all(np.abs(step) < 0.05):
                break
        return replace(model, knots=np.exp(logs).reshape(model.knots.shape))
