"""The likelihood can have several maxima: further starts, and the nested models.

No fit may end below a simpler model inside it. Each is the same likelihood with some of
theta held fixed, so all are fitted in one stack. A limit, such as sigma_w = 0, is held
so far out that it makes no difference.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.newton import Optimum, maximize
from skssm.frontier._fit.objective import (
    FAR_BEHIND,
    FEW_ROWS,
    MAX_SIGMA,
    FrontierObjective,
)
from skssm.frontier._fit.start import first_start, start_at
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.sample import Sample

# The further starts give u these shares of the residual variance.
_SHARES = 0.99, 0.92, 0.6
# A first maximum whose sigma_u / sigma_v lies outside this range may not be the best.
_TRUSTED_RATIOS = 0.3, 20.0
# An ascent whose sigma_v falls to this is on its way to the limit without noise.
_INTERIOR_SIGMA_V = 5e-3
# A firm's scale changes the likelihood by about its square.
_LOG_VANISHED = np.log(1e-7)
# Moving from a bound to the limit behind it loses less than this, unless the ascent
# was cut short at the bound.
_LOSS_AT_LIMIT = 1e-3


def has_few_rows(sample: Sample) -> bool:
    """Tell whether any maximum of the likelihood may be a local one only."""
    return not sample.shares_inefficiency and sample.n_rows < FEW_ROWS


def find_maxima(objective: FrontierObjective, guess: NDArray | None = None) -> Optimum:
    """Return each model's highest maximum.

    The stack has all models under the first restriction (none), then under the second,
    and so on. From the smallest up, each then ascends from any higher one nested in it,
    just as it would if it were fitted alone.
    """
    # A prior gives the nested models no weight.
    is_needed = objective.settings.with_nested and objective.prior is None
    if not is_needed or len(held := _nested_models(objective)) < 2:
        return _best_of_starts(objective, guess)
    n, models = len(objective.models), objective.models
    stack = objective.take(np.tile(models, len(held))).holding(held.repeat(n, axis=0))
    best = _best_of_starts(stack, None)
    _move_to_limits(stack, best)
    stack = replace(stack, to_beat=best.value[stack.models])
    contains = (np.isnan(held[:, None]) | (held[:, None] == held)).all(axis=2)
    sizes = contains.sum(axis=1)
    for size in np.unique(sizes[sizes > 1]):
        values = best.value.reshape(len(held), n)
        highest = np.where(contains[sizes == size, :, None], values, -np.inf).argmax(1)
        outer, inner = np.flatnonzero((sizes == size).repeat(n)), highest * n + models
        _ascend_from_higher(stack, best, outer, best.take(inner.ravel()))
        _move_to_limits(stack, best)
    return best.take(slice(n))


def _best_of_starts(objective: FrontierObjective, guess: NDArray | None) -> Optimum:
    """Ascend from the moment estimates and, if that is ambiguous, from elsewhere.

    The stack begins with its models. Any further problems are nested in them, and
    matter only if they can beat them. A `guess` that is not NaN serves as the first
    start only of a model that stays below its cutoff, so no weight depends on it.
    """
    leaders, start = objective.models, first_start(objective)
    guess = start * np.nan if guess is None else objective.clip(guess)
    is_guessed = ~np.isnan(guess[:, 0]) & (objective.null_peak == -np.inf)
    best = maximize(objective, np.where(is_guessed[:, None], guess, start), leaders)
    if not objective.layout.distribution.one_sided:
        return best
    # With little noise there are several maxima, and a guess may hold to a lesser one.
    is_sound = _ratio(objective.layout, best.theta) < _TRUSTED_RATIOS[1] / 2
    if (again := is_guessed & ~(is_sound & (best.value < objective.cutoff))).any():
        best.put(again, maximize(objective.take(again), start[again]))
    ahead = np.where(leaders != np.arange(len(leaders)), best.value[leaders], -np.inf)
    is_behind = best.value < np.maximum(objective.cutoff, ahead - FAR_BEHIND)
    ambiguous = np.flatnonzero(_is_ambiguous(objective, best) & ~is_behind)
    if ambiguous.size:
        objective = replace(objective, to_beat=ahead).take(ambiguous)
        best.put(ambiguous, _improved(objective, best.take(ambiguous)))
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


def _nested_models(objective: FrontierObjective) -> NDArray:
    """Return theta for the model and each nested one, NaN where a parameter is free."""
    layout, models = objective.layout, np.full((1, objective.layout.size), np.nan)

    def add(*restrictions: list[tuple[int | slice, float]]) -> None:
        """Follow each model by itself under each of these restrictions."""
        nonlocal models
        models = models.repeat(size := 1 + len(restrictions), axis=0)
        for i, restriction in enumerate(restrictions, 1):
            for where, value in restriction:
                models[i::size, where] = value

    for block in layout.blocks.values():
        if block.role:
            add([(block.slopes, 0)])
    if "decay" in layout:
        add([(layout["decay"], 0)])
    if location := layout.blocks.get("location"):
        exponential = layout["scale"], np.log(MAX_SIGMA)
        add([(location.where, 0)], [(location.slopes, 0), exponential])
    if "effect" in layout:
        add([(layout["effect"], _LOG_VANISHED)])
    if "persistent" in layout:  # the model with neither u nor h is fitted apart
        no_u = layout["scale"], objective.limits("scale")[0][0]
        slopes = layout.blocks["scale"].slopes
        add([(layout["persistent"], _LOG_VANISHED)], [(slopes, 0), no_u])
    return np.array(list({row.tobytes(): row for row in models}.values()))


def _ascend_from_higher(
    objective: FrontierObjective, best: Optimum, problems: NDArray, inner: Optimum
) -> None:
    """Where a nested model is higher than `best`, ascend from there instead."""

    def keep_better(problems: NDArray, found: Optimum) -> None:
        # At a corner of the likelihood one ascent may stall where another converges.
        handicap = objective.margin * (1 * best.converged[problems] - found.converged)
        better = found.value > best.value[problems] + handicap
        best.put(problems[better], found.take(better))

    higher = problems[inner.value > best.value[problems] + objective.margin]
    keep_better(problems, inner)
    if higher.size:
        outer = objective.take(higher)
        keep_better(higher, maximize(outer, outer.clip(best.theta[higher])))


def _move_to_limits(objective: FrontierObjective, best: Optimum) -> None:
    """Where a scale ended on a bound that stands for a limit, fit that limit."""
    layout, held = objective.layout, np.full(best.theta.shape, np.nan)
    is_low, is_high = objective.on_bounds(best.theta)
    for name in layout.blocks.keys() & {"effect", "persistent"}:
        held[is_low[:, layout[name]], layout[name]] = _LOG_VANISHED
    if "location" in layout:
        held[is_high[:, layout["scale"]], layout["scale"]] = np.log(MAX_SIGMA)
    moved = np.flatnonzero((np.abs(held - best.theta) > 0).any(axis=1))
    if moved.size:
        limit = objective.take(moved).holding(held[moved])
        found = maximize(limit, limit.clip(best.theta[moved]))
        found = found._replace(n_iter=found.n_iter + best.n_iter[moved])
        sound = found.value > best.value[moved] - _LOSS_AT_LIMIT
        best.put(moved[sound], found.take(sound))
