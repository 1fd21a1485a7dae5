"""The likelihood can have several maxima: which models need more than one start."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.newton import Optimum, maximize
from skssm.frontier._fit.objective import FAR_BEHIND, FEW_ROWS, FrontierObjective
from skssm.frontier._fit.start import first_start, start_at
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.sample import Sample

# The further starts give u these shares of the residual variance.
_SHARES = 0.99, 0.92, 0.6
# A first maximum whose sigma_u / sigma_v lies outside this range may not be the best.
_TRUSTED_RATIOS = 0.3, 20.0
# An ascent whose sigma_v falls to this is on its way to the limit without noise.
_INTERIOR_SIGMA_V = 5e-3


def has_few_rows(sample: Sample) -> bool:
    """Tell whether any maximum of the likelihood may be a local one only."""
    return not sample.shares_inefficiency and sample.n_rows < FEW_ROWS


def best_of_starts(objective: FrontierObjective) -> Optimum:
    """Ascend from the moment estimates and, where in doubt, from elsewhere too.

    The stack begins with its models. Any further problems are nested in them, and
    matter only if they can beat them.
    """
    leaders = objective.models
    best = maximize(objective, first_start(objective), leaders)
    if not objective.layout.distribution.one_sided:
        return best
    ahead = np.where(leaders != np.arange(len(leaders)), best.value[leaders], -np.inf)
    is_behind = best.value < np.maximum(objective.cutoff, ahead - FAR_BEHIND)
    doubtful = np.flatnonzero(_is_ambiguous(objective, best) & ~is_behind)
    if doubtful.size:
        objective = replace(objective, to_beat=ahead).take(doubtful)
        best.put(doubtful, _improved(objective, best.take(doubtful)))
    return best


def _is_ambiguous(objective: FrontierObjective, first: Optimum) -> NDArray:
    layout, ratio = objective.layout, _ratio(objective.layout, first.theta)
    ambiguous = ~first.converged | (ratio.clip(*_TRUSTED_RATIOS) != ratio)
    if "location" in layout:  # on the ridge toward the exponential
        log_ratio = first.theta[:, layout["scale"]] - first.theta[:, layout["noise"]]
        wide = log_ratio > np.log(_TRUSTED_RATIOS[1])
        ambiguous |= wide & ~objective.is_held("scale")
    if objective.prior is None:
        # Wang's model has several maxima in samples of any size.
        ambiguous |= has_few_rows(layout.sample) or "spread" in layout
    lower, upper = objective.limits("scale")
    return ambiguous & ((lower < upper) | (lower > 0))  # unless held without a u


def _ratio(layout: Layout, theta: NDArray) -> NDArray:
    """Return sigma_u / sigma_v; near the exponential limit, that law's."""
    sigma_u = np.exp(theta[:, layout["scale"]])
    if "location" in layout:
        cut = theta[:, layout["location"]] * (1 / sigma_u + sigma_u)
        sigma_u = sigma_u / np.maximum(1, -cut)
    return sigma_u * np.exp(-theta[:, layout["noise"]])


def _improved(objective: FrontierObjective, best: Optimum) -> Optimum:
    """Ascend from further starts in one stack, and keep the better results."""
    layout, n, at = objective.layout, len(best.value), objective.layout["noise"]
    usual, *shapes = layout.distribution.shapes
    starts = [start_at(objective, shape, _SHARES[-1]) for shape in shapes]
    if "decay" in layout:  # inefficiency may be confined to one end
        for bound in objective.limits("decay"):
            starts.append(start_at(objective, usual, 0.1))
            starts[-1][:, layout["decay"]] = bound / 4
    starts += [start_at(objective, usual, share) for share in _SHARES]

    floor, problems = _noise_floor(layout, best), np.tile(np.arange(n), len(starts))
    stack = objective.take(problems)
    stack.lower[:, at] = np.maximum(stack.lower[:, at], floor[problems])
    results = maximize(stack, np.concatenate(starts))
    for found in map(results.take, np.arange(len(problems)).reshape(-1, n)):
        floor = np.maximum(floor, _noise_floor(layout, best))
        better = found.value > best.value + objective.margin
        better &= found.theta[:, at] > floor + 1e-6
        best.put(better, found.take(better))
    return best


def _noise_floor(layout: Layout, known: Optimum) -> NDArray:
    """Keep a maximum that shows inefficiency from giving way to sigma_v = 0.

    In small samples the likelihood usually rises toward that limit, so that its height
    says little.
    """
    settled = known.converged & (_ratio(layout, known.theta) >= _TRUSTED_RATIOS[0])
    return np.where(settled, np.log(_INTERIOR_SIGMA_V), -np.inf)
