"""The measurements of each channel, and the level models that are fitted to them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise_estimation.blocks import Blocks, Channel, Grid
from skssm.patches._noise_estimation.levels import LEVEL_MODELS, LevelModel
from skssm.patches._noise_estimation.quiet import NARROW_BANDS, TINY, QuietSpectrum

# The side and the number of the blocks. Narrow ones find the flat places and follow
# the level, wide ones see longer lags, and more would add no useful precision.
_NARROW, _WIDE = (8, 1600), (16, 400)
# Where correlated noise has less than this share of its power at middle frequencies,
# the picture's own grain would decide, so such frequencies are left out of the fit.
_MIN_NOISE_POWER = 0.04


class Survey:
    """The blocks of channel ``index``, and the finest detail of the usable ones."""

    def __init__(self, index: int, narrow: Blocks, wide: Grid) -> None:
        self.index, self.narrow = index, narrow
        self.wide = Blocks.measure(wide, narrow.channel)
        self.usable, basis = narrow.select(narrow.usable), narrow.grid.basis
        coefficients = self.usable.coefficients
        self.spectrum = QuietSpectrum.measure(coefficients, basis, NARROW_BANDS)
        power, radii = self.spectrum.power, basis.radii
        band = power > _MIN_NOISE_POWER * np.exp(self.spectrum.levels[1])
        low, high = np.quantile(radii[band], [0.3, 0.65])
        parts = band * np.array([radii >= high, radii <= high, radii <= high])
        parts[1] &= radii >= min(low, radii[parts[1]].max())
        weights = parts / parts.sum(axis=1)[:, None] * power[parts[0]].mean() / power
        powers = weights @ coefficients.T**2 + TINY
        self.fine, self._coarser = powers[0], powers[1:]
        self.roughness = np.log(powers[1] / self.fine)
        # From 0 to 1: how little of the picture reaches a block's finest detail.
        self.smooth = 1 / (1 + np.exp(4 * self.roughness.clip(max=4)))
        self._fits: dict[str, LevelModel] = {}

    def fit(self, name: str) -> LevelModel:
        """Return the fit of one of the `LEVEL_MODELS`."""
        if name not in self._fits:
            model = LEVEL_MODELS[name][1](self.usable)
            self._fits[name] = replace(model, knots=self._regress(model))
        return self._fits[name]

    def _regress(self, model: LevelModel) -> NDArray:
        """Regress the log of the finest detail robustly, by reweighted least squares.

        Blocks that are flat at all frequencies count most. Those that are only smooth
        count too, as the level is also needed where no block is flat.
        """
        count = model.knots.size
        units = np.eye(count).reshape(count, *model.knots.shape)
        steps = np.hstack(
            [np.diff(units, axis=a).reshape(count, -1) for a in range(1, units.ndim)]
        )
        penalty = model.smoothness * self.usable.grid.overlap * steps @ steps.T
        logs = np.full(count, np.log(np.median(self.fine)))
        for iteration in range(10):
            variances = model.design @ np.exp(logs)
            jacobian = model.design.T * np.exp(logs)[:, None] / variances
            expected = model.shown(variances)
            if iteration < 3:  # Logarithms converge from afar, but read too low.
                misfits = np.log(self.fine / expected)
                weights = self.smooth / np.sqrt(1 + (misfits / 0.4) ** 2)
            else:
                middle, coarse = np.minimum(self._coarser / expected, 100) ** 4
                misfits = np.minimum(self.fine / expected, 3) - 1
                weights = 1 / (1 + coarse**2) + 0.3 / (1 + middle / model.leeway**4)
            weighted = jacobian * weights
            matrix = weighted @ jacobian.T + penalty + 1e-3 * np.eye(count)
            step = np.linalg.solve(matrix, weighted @ misfits - penalty @ logs)
            logs += step.clip(-2, 2)
            if iteration >= 3 and np.abs(step).max() < 0.05:
                break
        return np.exp(logs).reshape(model.knots.shape)


def survey(images: NDArray, pitch: int = 1) -> list[Survey]:
    """Measure the channels of ``images`` that are not blank."""
    if max(images.shape[1:-1]) < 2:
        return []
    grid = Grid.spread(images.shape, *_NARROW, pitch).with_extremes(images, _NARROW[0])
    channels = []
    for pixels in np.moveaxis(images, -1, 0):
        values = grid.read(pixels)
        channels.append(Blocks.measure(grid, Channel.sampled(pixels, values), values))
    if pitch == 1 and all(blocks.is_mosaic for blocks in channels):
        return survey(images, pitch=2)  # This keeps each block to one colour.
    wide = Grid.spread(images.shape, *_WIDE, pitch)
    return [Survey(c, b, wide) for c, b in enumerate(channels) if b.usable.any()]
