"""Fitting level models to blocks that hold noise and, most of them, some picture.

A block's coefficients are independent and normal, with variances v (s + t). The level v
comes from a level model, and s is the noise's spectrum. The texture t is drawn from a
fixed list of spectra that fall with frequency, with weights that are learned. So a
flat block tells the level, and a textured one only that the level is no higher than its
finest detail. All level models are compared by this one likelihood.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise_estimation.blocks import Blocks
from skssm.patches._noise_estimation.levels import Curve, Field, LevelModel

# Blocks with the noise's spectrum at another level: impulses, corners, painted areas.
# Their weight is fixed, or they could stand in for the noise.
_OUTLIERS, _OUTLIER_SHARE = np.array([1 / 64, 1 / 16, 1 / 4, 4, 16, 100]), 0.01
# Where correlated noise has less than this share of its mean power, the picture's own
# grain would decide, so such frequencies are left out.
_MIN_NOISE_POWER = 0.15
# In nats below its best fit at any level. Without a bound, one odd block could decide.
_WORST_MISFIT = 12.0
# The fit stops after this many steps, or at a smaller gain in nats per block.
_MAX_ITER, _TOL = 20, 3e-3
# The share of the frequencies that counts as the finest detail. More hold more texture.
_FINEST = 0.35
# Texture that adds less than this share to the finest detail leaves it to the noise.
_FAINT_TEXTURE = 0.08
# The level is read from at least this share of the blocks, however textured they are.
_MIN_FLAT = 0.05
# Beyond these ratios to the model, a block's finest detail is not the same noise.
_PLAUSIBLE = (0.15, 3.0)


@dataclass(frozen=True)
class Fit:
    """A level model, with parameters."""

    level: LevelModel
    parameters: NDArray
    flat: NDArray  # (blocks,): from 0 to 1, how surely the finest detail is noise
    log_likelihood: float = np.nan  # per block

    def at(self, blocks: Blocks) -> "Fit":
        """Return the same noise, for other ``blocks`` of the channel."""
        shift = 2 * np.log(self.level.blocks.unit / blocks.unit)
        return Fit(
            replace(self.level, blocks=blocks),
            self.parameters + shift,
            np.ones(len(blocks)),
        )

    @property
    def variances(self) -> NDArray:
        """The variance of the noise that is left in each block."""
        return np.exp(self.level.predict(self.parameters)[0]) * self.level.kept

    @property
    def follows_texture(self) -> bool:
        """Whether this is a map that is highest where most blocks show no noise.

        There the blocks only bound the level, and the map has climbed to that bound.
        """
        if not isinstance(self.level, Field | Curve) or len(self.parameters) == 1:
            return False
        variances = self.variances
        return bool(self.flat[variances >= np.quantile(variances, 0.75)].mean() < 0.5)


class BlockLikelihood:
    """The likelihood of ``blocks`` whose noise has this ``spectrum``, at variance 1."""

    def __init__(self, blocks: Blocks, spectrum: NDArray) -> None:
        band = spectrum > _MIN_NOISE_POWER * spectrum.mean()
        self.blocks, self._spectrum = blocks, spectrum[band]
        radii = blocks.grid.basis.radii[band]
        self._radii, self._half = radii / np.median(radii), len(radii) / 2
        power = np.square(blocks.coefficients[:, band], dtype=np.float32)
        self._power = power / self._spectrum.astype(np.float32)
        self._top = radii >= np.quantile(radii, 1 - _FINEST)
        self._fine, self._coarse = (
            self._power @ (part / part.sum()).astype(np.float32) + 1e-20
            for part in (self._top, ~self._top | self._top.all())
        )

    def start(self, level: LevelModel) -> Fit:
        """Regress on the finest detail of the flatter half of the blocks, robustly."""
        roughness = self._coarse / self._fine
        flat = roughness <= np.median(roughness)
        targets = np.log(self._fine / level.kept)
        parameters = np.full(len(level.penalty), np.median(targets[flat]))
        for _ in range(6):
            logs, jacobian = level.predict(parameters)
            weights = flat / np.hypot(1, (targets - logs) / 0.3)
            gradients = weights * (targets - logs)
            step = self._step(level, parameters, jacobian, gradients, weights)
            parameters = parameters + step
            if np.abs(step).max(initial=0) < 0.05:
                break
        return Fit(level, parameters, flat)

    def maximize(self, level: LevelModel) -> Fit:
        """Alternate EM steps for the textures' weights with scoring steps."""
        variances, constants, floors, blurred = self._components
        n_learned = len(constants) - len(_OUTLIERS)
        weights = np.full(len(constants), _OUTLIER_SHARE / len(_OUTLIERS))
        counts = np.append(n_learned / 2, np.ones(n_learned - 1))
        parameters, best = self.start(level).parameters, None
        for _ in range(_MAX_ITER):
            weights[:n_learned] = (1 - _OUTLIER_SHARE) * counts / counts.sum()
            logs, jacobian = level.predict(parameters)
            logs = np.clip(logs + np.log(level.kept), -25, 60)
            ratios = np.minimum(variances * np.exp(-logs).astype(np.float32), 1e4)
            posterior = ratios * np.float32(-self._half)
            posterior += (np.log(weights) - constants).astype(np.float32)[:, None]
            peaks = posterior.max(axis=0)
            posterior -= peaks
            np.exp(np.maximum(posterior, -60, out=posterior), out=posterior)
            totals = posterior.sum(axis=0)
            terms = peaks + np.log(totals) - self._half * logs
            fitting = terms > floors
            posterior *= fitting / totals
            value = float(np.maximum(terms, floors).mean())
            gain = np.inf if best is None else value - best.log_likelihood
            if best is None or gain > 0:
                best = Fit(level, parameters, blurred @ posterior, value)
            if gain < _TOL:
                break
            counts = posterior[:n_learned].sum(axis=1) + 0.01
            posterior *= ratios
            means = posterior.sum(axis=0)
            spreads = np.einsum("kn,kn->n", posterior, ratios) - means**2
            # The unknown texture hides part of what a block tells of the level.
            information = fitting * np.maximum(1 - self._half * spreads, 0.3)
            parameters = parameters + self._step(
                level, parameters, jacobian, means - fitting, information
            )
        assert best is not None
        return best

    def refine(self, fit: Fit) -> Fit:
        """Read the level from the finest detail of the flat blocks alone.

        The list of textures is too coarse for the last few percent. Choosing blocks on
        other frequencies than are measured needs no such list, and has no bias.
        """
        level, parameters = fit.level, fit.parameters
        # Blocks with gaps or clipping vary more in power, so that the quiet ones read
        # too low. This correction comes from simulations.
        kept = level.kept * (3 + self.blocks.known * np.sqrt(level.kept)) / 4
        for _ in range(4):
            logs, jacobian = level.predict(parameters)
            variances = np.exp(logs) * kept
            roughness, ratios = self._coarse / variances, self._fine / variances
            plausible = (ratios > _PLAUSIBLE[0]) & (ratios < _PLAUSIBLE[1])
            if not plausible.any():
                return fit
            roughness /= max(1, np.quantile(roughness[plausible], _MIN_FLAT))
            flat = plausible / (1 + np.minimum(roughness, 100) ** 8)
            if len(parameters) > 1:
                # A level that varies is also needed where no block is flat.
                flat = np.maximum(flat, plausible * fit.flat / 3)
            parameters = parameters + self._step(
                level, parameters, jacobian, flat * (ratios - 1), flat
            )
        share = self._noise_share(flat, np.exp(level.predict(parameters)[0]) * kept)
        parameters = parameters + np.log(share)
        if isinstance(level, Field) and len(parameters) == 1:
            parameters = np.minimum(parameters, np.log(self.blocks.most_variance))
        return Fit(level, parameters, flat)

    def _noise_share(self, flat: NDArray, variances: NDArray) -> float:
        """Return how much of the flat blocks' finest detail can be noise.

        Texture only adds power. It fades last at the very top of the spectrum, or it
        stands out at a few frequencies, which a median ignores.
        """
        radii, total = self._radii, flat.sum()
        spectrum = (flat / variances) @ self._power / total
        top, high = spectrum[radii >= np.quantile(radii, 0.88)], spectrum[radii >= 1]
        # About the standard error at one frequency.
        error = 1.5 * np.sqrt(max(self.blocks.grid.overlap, 2) / total)
        bounds = [
            top.mean() * (1 + error / np.sqrt(len(top))),
            np.median(high) * (1 + error / np.sqrt(len(high))),
        ]
        # Too low a level costs far more than too high, so err by a standard error.
        return float(np.clip(min(bounds), 0.1, 1 + error / np.sqrt(2 * len(high))))

    @cached_property
    def _components(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """What the density needs of the spectra.

        That is each block's level under each, their log normalizers, each block's least
        log density, and which spectra leave the finest detail to the noise.
        """
        radii = self._radii
        relative = np.vstack(
            [
                np.ones_like(radii),
                1 + _textures(radii) / self._spectrum,
                np.outer(_OUTLIERS, np.ones_like(radii)),
            ]
        )
        constants = np.log(relative).sum(axis=1) / 2
        variances = (1 / relative / len(radii)).astype(np.float32) @ self._power.T
        variances += 1e-20
        best = -constants[:, None] - self._half * (np.log(variances) + 1)
        blurred = np.abs(relative[:, self._top].mean(axis=1) - 1) < _FAINT_TEXTURE
        return variances, constants, best.max(axis=0) - _WORST_MISFIT, blurred

    def _step(
        self,
        level: LevelModel,
        parameters: NDArray,
        jacobian: NDArray,
        gradients: NDArray,
        information: NDArray,
    ) -> NDArray:
        """Return a Fisher scoring step, from derivatives in the log variances."""
        penalty = level.penalty * self.blocks.grid.overlap / self._half
        matrix = (jacobian.T * information) @ jacobian + penalty
        matrix += 1e-3 * np.eye(len(matrix))
        step = np.linalg.solve(matrix, gradients @ jacobian - penalty @ parameters)
        return np.clip(step, -2, 2)


def _textures(radii: NDArray) -> NDArray:
    """Return spectra of pictures: four power laws, and a blurred one.

    ``radii`` are 1 at the middle frequency. Fainter spectra than these would take up
    part of the noise.
    """
    families = [
        (radii**-1, 3.0 * 3.0 ** np.arange(4)),
        (radii**-2, 1.0 * 3.0 ** np.arange(5)),
        (radii**-3.5, 0.1 * 3.0 ** np.arange(8)),
        (radii**-7, 0.003 * 8.0 ** np.arange(4)),
        (np.exp(4 - 4 * radii**2), 0.02 * 3.0 ** np.arange(8)),
    ]
    return np.vstack([np.outer(strengths, shape) for shape, strengths in families])
