"""How the noise's variance may change from block to block.

In every level model the variance is linear between knots, which lie in place or in
brightness. A fit need only get the shape right, as the network then sets the scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from skssm.patches._input.images import as_float
from skssm.patches._noise.clipping import kept_variance
from skssm.patches._noise.rician import rician_variance
from skssm.patches._noise_estimation.blocks import Blocks
from skssm.patches._noise_estimation.quiet import TINY

# Knots closer than this many pixels would follow single blocks.
_MIN_SPACING = 12
# In pixels. A narrower blur leaves noise in the brightness that a curve is read at.
_CURVE_BLUR = 1.5
# In gains. Noise of z sigmas reaches at most z^2 / 4 below the root of its variance,
# which is 2.4 for one pixel in a thousand.
_UNDERSHOOT = 3.0


@dataclass(frozen=True)
class LevelModel:
    """Gaussian noise whose knots lie on a grid. With one knot it is constant."""

    blocks: Blocks
    knots: NDArray  # the variance at each, in the channel's unit
    # Whether a pile of darkest pixels is due to clipping, and not to a lack of signal.
    clipped: bool = field(default=True, kw_only=True)
    # Precision of the difference between neighbouring knots, over that of one block's
    # log variance. It carries the level on into places that have no blocks.
    smoothness: ClassVar[float] = 0.05
    # The power, over the noise's, up to which a block counts as smooth in the fit.
    leeway: ClassVar[float] = 1.0

    @classmethod
    def over(cls, blocks: Blocks, max_knots: int = 1, clipped: bool = True) -> Self:
        """Spread up to ``max_knots`` along each axis."""
        room, plane = np.array(blocks.grid.spatial), list(blocks.grid.plane)
        # Across the blocks' planes, each frame of a short film can have its own knot.
        room[plane] = 1 + room[plane] // _MIN_SPACING
        return cls(blocks, np.ones(np.minimum(room, max_knots)), clipped=clipped)

    @cached_property
    def design(self) -> NDArray:
        """The (blocks, knots) weights of the knots."""
        return reduce(
            lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1),
            map(self._hats, range(self.knots.ndim), self.blocks.grid.centres),
        )

    @cached_property
    def variances(self) -> NDArray:
        """The variance of the noise in each block, were it not clipped."""
        return self.design @ self.knots.ravel() + TINY

    @cached_property
    def kept(self) -> NDArray:
        """The share of the variance that clipping leaves in each block."""
        return kept_variance(self.clipped * self.blocks.lost[0] + self.blocks.lost[1])

    def shown(self, variances: NDArray) -> NDArray:
        """Return as much of these ``variances`` as shows in the blocks."""
        return variances * self.kept

    def fields(self) -> dict[str, Any]:
        """Return the fields of `Noise`, in the image's units."""
        values, unit = self.knots, self.blocks.channel.unit
        if values.size == 1:
            return {"sigma": unit * np.sqrt(values.item())}
        for axis, length in enumerate(self.blocks.grid.spatial):
            values = np.tensordot(values, self._hats(axis, np.arange(length)), (0, 1))
        return {"sigma": unit * np.sqrt(values, out=values)}

    def _hats(self, axis: int, places: NDArray) -> NDArray:
        ends = (0, max(self.blocks.grid.spatial[axis] - 1, 1))
        return _hats(places, np.linspace(*ends, self.knots.shape[axis]))


class Magnitude(LevelModel):
    """Rician noise, whose variance falls to 0.43 of it in the dark."""

    def shown(self, variances: NDArray) -> NDArray:
        """Return as much of these ``variances`` as shows in the blocks."""
        ratios = np.maximum(self.blocks.means / np.sqrt(variances), 0.8)
        return variances * self.kept * rician_variance(ratios)


@dataclass(frozen=True)
class Curve(LevelModel):
    """Gaussian noise whose variance is any smooth function of the brightness.

    It serves for speckle, negatives and gamma-encoded photons, and becomes a map.
    """

    means: NDArray  # of the knots

    @classmethod
    def over(cls, blocks: Blocks, max_knots: int = 6, clipped: bool = True) -> Self:
        """Space the knots halfway between even in brightness and even in blocks."""
        means = np.sort(blocks.means)
        by_count = means[np.linspace(0, len(means) - 1, max_knots).astype(int)]
        by_range = np.linspace(means[0], means[-1] + 1e-3, max_knots)
        places = (by_count + by_range) / 2
        return cls(blocks, np.ones(max_knots), places, clipped=clipped)

    @cached_property
    def design(self) -> NDArray:
        """The (blocks, knots) weights of the knots."""
        return _hats(self.blocks.means, self.means)

    def fields(self) -> dict[str, Any]:
        """Return the map of sigma."""
        means, channel = self.means, self.blocks.channel
        picture = channel.scaled(as_float(channel.pixels[0]))
        picture.clip(2 * means[0] - means[-1], 2 * means[-1] - means[0], out=picture)
        known = ~np.isnan(picture)
        picture[~known] = 0
        ndimage.gaussian_filter(picture, _CURVE_BLUR, output=picture)
        if not known.all():  # Only known pixels count, and deep in a hole the median.
            weights = ndimage.gaussian_filter(1.0 * known, _CURVE_BLUR)
            picture = (picture + TINY * channel.median) / (weights + TINY)
        return {"sigma": np.interp(picture, means, channel.unit * np.sqrt(self.knots))}


class Line(Curve):
    """Photon noise, with knots at the darkest and at the brightest block."""

    smoothness = 0.0
    leeway = 2.0  # A gain rests on the brightest blocks, which are seldom smooth.

    def fields(self) -> dict[str, Any]:
        """Return gain, offset and sigma.

        A line has only two numbers. Its variance at a mean of zero is put down to
        read noise if it is positive, and to an offset if not.
        """
        (dark, bright), blocks, unit = self.knots, self.blocks, self.blocks.channel.unit
        if bright <= dark:
            return {"sigma": unit * np.sqrt(self.variances.mean()), "gain": 0}
        slope = (bright - dark) / (self.means[1] - self.means[0])
        root, darkest = self.means[0] - dark / slope, np.nanmin(blocks.values)
        if not self.clipped and blocks.lost[0].any():
            # The piled pixels got no light, so the line starts from them.
            root = darkest
            slope = np.median(self.variances / (blocks.means - root + TINY))
        values = blocks.values[blocks.values > darkest]  # The darkest may be padding.
        if root > (highest := np.quantile(values, 1e-3) + _UNDERSHOOT * slope):
            # Fine detail dips below the blocks' means, and the root would cut it off.
            root = highest
            slope = self.variances.mean() / (blocks.means.mean() - root)
        step = blocks.channel.step
        if abs(slope - step) < 0.1 * step and abs(root) < step / 2:  # plain counts
            slope, root = step, 0.0
        return {
            "sigma": unit * np.sqrt(slope * max(0, -root)),
            "gain": unit * slope,
            "offset": unit * max(root, 0),
        }


class Counts(Line):
    """Photon counts, perhaps scaled: the gain is the least step between pixels."""

    def fields(self) -> dict[str, Any]:
        """Return gain and sigma, which texture cannot bias."""
        step = self.blocks.channel.step
        gain = np.median(self.variances / (self.blocks.means + TINY))
        # Above that range a photon adds several steps. Below it the noise is far
        # weaker than that of counts, and texture only looks like them.
        if not step / 4 <= gain <= 2 * step:
            return super().fields()
        return {"sigma": 0, "gain": step * self.blocks.channel.unit}


# The kind of `Noise` and the unfitted model, in the order of the level network's
# outputs. The plainest model of each kind comes first.
LEVEL_MODELS: dict[str, tuple[str, Callable[[Blocks], LevelModel]]] = {
    "constant": ("gaussian", LevelModel.over),
    "map": ("gaussian", partial(LevelModel.over, max_knots=4)),
    "fine map": ("gaussian", partial(LevelModel.over, max_knots=8)),
    "curve": ("gaussian", Curve.over),
    "photons": ("poisson", partial(Line.over, max_knots=2, clipped=False)),
    "clipped photons": ("poisson", partial(Line.over, max_knots=2)),
    "counts": ("poisson", partial(Counts.over, max_knots=2, clipped=False)),
    "magnitude": ("rician", partial(Magnitude.over, clipped=False)),
    "magnitude map": ("rician", partial(Magnitude.over, max_knots=4, clipped=False)),
}


def _hats(places: NDArray, knots: NDArray) -> NDArray:
    """Return the weights that interpolate linearly between ``knots``."""
    indices = np.arange(len(knots))
    distances = np.abs(np.interp(places, knots, indices) - indices[:, None])
    return np.maximum(1 - distances, 0).T
