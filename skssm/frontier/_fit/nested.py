"""The simpler models inside a model, below which no fit may end.

Each is the same likelihood with some of theta held fixed, so all are fitted in one
stack. A limit, such as sigma_w = 0, is held so far out that it makes no difference.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._fit.newton import Optimum, maximize
from skssm.frontier._fit.objective import MAX_SIGMA, FrontierObjective
from skssm.frontier._fit.restarts import MultiStart, Settings
from skssm.frontier._model.layout import Layout
from skssm.frontier._model.least_squares import LeastSquares

# A firm's scale changes the likelihood by about its square.
_LOG_VANISHED = np.log(1e-7)
# Moving from a bound to the limit behind it loses less than this, unless the ascent
# was cut short at the bound.
_LOSS_AT_LIMIT = 1e-3

Restriction = list[tuple[int | slice, float]]


def find_maxima(
    objective: FrontierObjective, fits: LeastSquares, settings: Settings
) -> Optimum:
    """Return each model's highest maximum."""
    # A prior gives the nested models no weight.
    is_needed = settings.with_nested and objective.prior is None
    if not is_needed or len(held := _nested_models(objective)) < 2:
        return MultiStart(objective, fits, settings).best()
    return _fit_held(objective, fits, settings, held).take(np.arange(len(fits.scale)))


def _nested_models(objective: FrontierObjective) -> NDArray:
    """Return theta for the model and each nested one, NaN where a parameter is free."""
    layout = objective.layout
    choices: list[list[Restriction]] = [
        [[], [(block.slopes, 0.0)]] for block in layout.blocks.values() if block.role
    ]
    if "decay" in layout:
        choices.append([[], [(layout["decay"], 0.0)]])
    if "location" in layout:
        location = layout.blocks["location"]
        exponential: Restriction = [
            (location.slopes, 0.0),
            (layout["scale"], np.log(MAX_SIGMA)),
        ]
        choices.append([[], [(location.where, 0.0)], exponential])
    if "effect" in layout:
        choices.append([[], [(layout["effect"], _LOG_VANISHED)]])
    if "persistent" in layout:  # the model with neither u nor h is fitted apart
        floor = objective.limits("scale")[0][0]
        scale = layout.blocks["scale"]
        no_u: Restriction = [(scale.slopes, 0.0), (layout["scale"], floor)]
        choices.append([[], [(layout["persistent"], _LOG_VANISHED)], no_u])
    rows = (_held(layout, restrictions) for restrictions in product(*choices))
    distinct = {row.tobytes(): row for row in rows}
    return np.array(list(distinct.values()))


def _held(layout: Layout, restrictions: tuple[Restriction, ...]) -> NDArray:
    theta = np.full(layout.size, np.nan)
    for restriction in restrictions:
        for where, value in restriction:
            theta[where] = value
    return theta


def _fit_held(
    objective: FrontierObjective, fits: LeastSquares, settings: Settings, held: NDArray
) -> Optimum:
    """Fit all models under the first restriction (none), then the second, and so on.

    From the smallest up, each then ascends from any higher one nested in it, just as
    it would if it were fitted alone.
    """
    n_models = len(fits.scale)
    owners = np.tile(np.arange(n_models), len(held))
    restricted = objective.take(owners).holding(held.repeat(n_models, axis=0))
    settings = settings._replace(cutoff=settings.cutoff[owners])
    found = MultiStart(restricted, fits.take(owners), settings, owners).best()
    _move_to_limits(restricted, found, settings)
    restricted = replace(restricted, to_beat=found.value[owners])
    contains = (np.isnan(held[:, None]) | (held[:, None] == held)).all(axis=2)
    sizes = contains.sum(axis=1)
    for size in np.unique(sizes[sizes > 1]):
        outer = np.flatnonzero((sizes == size).repeat(n_models))
        highest = _highest(found, contains[sizes == size])
        _ascend_from_higher(restricted, settings, found, outer, highest)
    return found


def _highest(found: Optimum, among: NDArray) -> Optimum:
    """Return each model's highest fit, for each set of restrictions in this mask."""
    values = found.value.reshape(among.shape[1], -1)
    choice = np.where(among[:, :, None], values, -np.inf).argmax(axis=1)
    return found.take((choice * values.shape[1] + np.arange(values.shape[1])).ravel())


def _ascend_from_higher(
    objective: FrontierObjective,
    settings: Settings,
    best: Optimum,
    models: NDArray,
    found: Optimum,
) -> None:
    """Where a nested model is higher than `best`, ascend from there instead."""
    margin = 10 * settings.tol + objective.precision

    def keep_better(models: NDArray, found: Optimum) -> None:
        # At a corner of the likelihood one ascent may stall where another converges.
        handicap = margin * (1 * best.converged[models] - found.converged)
        better = found.value > best.value[models] + handicap
        best.put(models[better], found.take(better))

    higher = models[found.value > best.value[models] + margin]
    keep_better(models, found)
    if higher.size:
        free = objective.take(higher)
        start = free.clip(best.theta[higher])
        keep_better(higher, maximize(free, start, settings.max_iter, settings.tol))
    _move_to_limits(objective, best, settings)


def _move_to_limits(
    objective: FrontierObjective, best: Optimum, settings: Settings
) -> None:
    """Where a scale ended on a bound that stands for a limit, fit that limit."""
    layout = objective.layout
    held = np.full(best.theta.shape, np.nan)
    for name in layout.blocks.keys() & {"effect", "persistent"}:
        ended = best.theta[:, layout[name]] < objective.limits(name)[0] + 1e-6
        held[ended, layout[name]] = _LOG_VANISHED
    if "location" in layout:
        ended = best.theta[:, layout["scale"]] > objective.limits("scale")[1] - 1e-6
        held[ended, layout["scale"]] = np.log(MAX_SIGMA)
    models = np.flatnonzero((np.abs(held - best.theta) > 0).any(axis=1))
    if models.size:
        limit = objective.take(models).holding(held[models])
        start = limit.clip(best.theta[models])
        found = maximize(limit, start, settings.max_iter, settings.tol)
        found = found._replace(n_iter=found.n_iter + best.n_iter[models])
        sound = found.value > best.value[models] - _LOSS_AT_LIMIT
        best.put(models[sound], found.take(sound))
