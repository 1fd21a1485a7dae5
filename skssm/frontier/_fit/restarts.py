"""The likelihood can have several maxima: which models need more than one start."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.newton import Optimum, maximize
from skssm.frontier._fit.objective import FAR_BEHIND, FEW_ROWS, FrontierObjective
from skssm.frontier._fit.start import first_start, start_at
from skssm.frontier._model.distributions import Distribution, Shape
from skssm.frontier._model.least_squares import LeastSquares
from skssm.frontier._model.sample import Sample

# The further starts give u these shares of the residual variance.
_SHARES = 0.99, 0.92, 0.6
# A first maximum whose sigma_u / sigma_v lies outside this range may not be the best.
_TRUSTED_RATIOS = 0.3, 20.0
# An ascent whose sigma_v falls to this is on its way to the limit without noise.
_INTERIOR_SIGMA_V = 5e-3


class Settings(NamedTuple):
    distribution: Distribution
    standard_errors: str
    with_prior: bool
    max_iter: int
    tol: float
    # A log-likelihood too low for a model to matter, or to deserve a second start.
    cutoff: Any = -np.inf
    with_nested: bool = True  # whether to check each fit against those nested in it


def has_few_rows(sample: Sample) -> bool:
    """Tell whether any maximum of the likelihood may be a local one only."""
    return not sample.shares_inefficiency and sample.n_rows < FEW_ROWS


class MultiStart(NamedTuple):
    objective: FrontierObjective
    fits: LeastSquares
    settings: Settings
    # For nested models, the place in the stack of the model that they must beat.
    leaders: NDArray | None = None

    def best(self) -> Optimum:
        """Ascend from the moment estimates and, where in doubt, from elsewhere too."""
        objective, cutoff = self.objective, self.settings.cutoff
        max_iter, tol = self.settings.max_iter, self.settings.tol
        start = first_start(objective, self.fits)
        # A marginal likelihood needs the curvature too, and more parameters than two
        # scales make ridges, along which Newton's steps predict badly.
        is_plain = objective.prior is None and len(objective.is_log_scale) <= 2
        cutoffs = cutoff if is_plain else -np.inf
        best = maximize(objective, start, max_iter, tol, self.leaders, cutoffs)
        if not objective.layout.distribution.one_sided:
            return best
        if self.leaders is not None:
            is_nested = self.leaders != np.arange(len(start))
            ahead = np.where(is_nested, best.value[self.leaders], -np.inf)
            objective = replace(objective, to_beat=ahead)
        height = best.value
        if objective.prior is not None:
            height = height - objective.prior(best.theta).value
        cutoff = np.maximum(cutoff, objective.to_beat - FAR_BEHIND)
        models = np.flatnonzero(self._is_ambiguous(best) & ~(height < cutoff))
        if models.size:
            self._replace(objective=objective)._improve(best, models)
        return best

    def _is_ambiguous(self, first: Optimum) -> NDArray:
        objective, layout = self.objective, self.objective.layout
        ratio = self._ratio(first.theta)
        ambiguous = ~first.converged | (np.clip(ratio, *_TRUSTED_RATIOS) != ratio)
        if "location" in layout:  # on the ridge toward the exponential
            log_ratio = (
                first.theta[:, layout["scale"]] - first.theta[:, layout["noise"]]
            )
            wide = log_ratio > np.log(_TRUSTED_RATIOS[1])
            ambiguous |= wide & ~objective.is_held("scale")
        if objective.prior is None:
            # Wang's model has several maxima in samples of any size.
            ambiguous |= has_few_rows(layout.sample) or "spread" in layout
        lower, upper = objective.limits("scale")
        return ambiguous & ((lower < upper) | (lower > 0))  # unless held without a u

    def _ratio(self, theta: NDArray) -> NDArray:
        """Return sigma_u / sigma_v; near the exponential limit, that law's."""
        layout = self.objective.layout
        sigma_u = np.exp(theta[:, layout["scale"]])
        if "location" in layout:
            cut = theta[:, layout["location"]] * (1 / sigma_u + sigma_u)
            sigma_u = sigma_u / np.maximum(1, -cut)
        return sigma_u * np.exp(-theta[:, layout["noise"]])

    def _further_starts(self) -> list[NDArray]:
        """Return starts of other shapes, and then of the usual shape."""
        objective, layout = self.objective, self.objective.layout

        def start(shape: Shape, share: float) -> NDArray:
            return start_at(objective, self.fits, shape, np.array([share]))

        usual, *shapes = layout.distribution.shapes
        others = [start(shape, _SHARES[-1]) for shape in shapes]
        if "decay" in layout:  # inefficiency may be confined to one end
            for bound in objective.limits("decay"):
                others.append(start(usual, 0.1))
                others[-1][:, layout["decay"]] = bound / 4
        return others + [start(usual, share) for share in _SHARES]

    def _improve(self, best: Optimum, models: NDArray) -> None:
        """Ascend from the further starts in one stack, and keep the better results."""
        starts = self._further_starts()
        max_iter, tol, n = self.settings.max_iter, self.settings.tol, len(models)
        at, margin = self.objective.layout["noise"], 10 * tol + self.objective.precision
        floor = self._noise_floor(best.take(models))
        objective = self.objective.take(np.tile(models, len(starts)))
        objective = objective.with_noise_floor(np.tile(floor, len(starts)))
        stacked = np.concatenate([start[models] for start in starts])
        results = maximize(objective, stacked, max_iter, tol)
        for rows in np.arange(len(stacked)).reshape(-1, n):
            found, known = results.take(rows), best.take(models)
            noise, gain = found.theta[:, at], found.value - known.value
            floor = np.maximum(floor, self._noise_floor(known))
            # The margin keeps rounding from choosing between equal maxima.
            better = (gain > margin) & (noise > floor + 1e-6)
            best.put(models[better], found.take(better))

    def _noise_floor(self, known: Optimum) -> NDArray:
        """Keep a maximum that shows inefficiency from giving way to sigma_v = 0.

        In small samples the likelihood usually rises toward that limit, so that its
        height says little.
        """
        settled = known.converged & (self._ratio(known.theta) >= _TRUSTED_RATIOS[0])
        return np.where(settled, np.log(_INTERIOR_SIGMA_V), -np.inf)
