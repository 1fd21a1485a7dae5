"""Plausible values for gaps and outliers, which a start would take for a regime."""

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import correlations
from skssm.switching._model.rows import Rows

_N_SWEEPS = 3  # each gap's predictors hold gaps too
_MAX_PARTNERS = 6  # channels that predict another; more add little but time
_MAX_ROWS = 1000  # that a channel's regression is fitted to
_ROWS_PER_PREDICTOR = 5


def winsorize_and_fill(rows: Rows, floors: float | NDArray) -> NDArray:
    """The values with gross outliers clipped, gaps filled and rounding undone."""
    rng = np.random.default_rng(0)  # all starts share the draws
    sample = rows.values[:: max(len(rows) // 2000, 1)]
    last = (~np.isnan(sample)).sum(axis=0) - 1
    ranks = np.stack([-(-last // 50), last * 49 // 50])
    low, high = np.take_along_axis(np.sort(sample, axis=0), ranks, 0)
    reach = np.maximum(high - low, 3)
    values = np.minimum(rows.values, np.where(last < 0, np.inf, high + reach))
    np.maximum(values, np.where(last < 0, -np.inf, low - reach), out=values)
    if rows.missing.size:
        fill_gaps(values, rng)
    floors = np.full(values.shape[1], floors)
    for k in np.flatnonzero(floors > 0.01):  # likewise a run of one coarse value
        values[:, k] += np.sqrt(floors[k]) * rng.standard_normal(len(values))
    return values


def fill_gaps(values: NDArray, rng: np.random.Generator) -> None:
    """Draw each NaN given the neighbouring rows and the most similar channels.

    A mean would look like a calm regime, and unrelated noise like a further state.
    """
    missing = np.isnan(values)
    gapped = np.flatnonzero(missing.any(axis=0))
    for k in gapped:
        gaps, seen = np.flatnonzero(missing[:, k]), np.flatnonzero(~missing[:, k])
        values[gaps, k] = np.interp(gaps, seen, values[seen, k])
    centred = (values - values.mean(axis=0)) * ~missing
    likeness = np.abs(correlations(centred.T @ centred)).round(9)  # ties stay ties
    np.fill_diagonal(likeness, -1)
    for k in np.tile(gapped, _N_SWEEPS):
        seen = np.flatnonzero(~missing[:, k])
        # Rows whose own neighbours were drawn would teach their noise.
        inner = seen[1:-1][seen[2:] - seen[:-2] == 2]
        seen = inner if 4 * len(inner) > len(seen) else seen
        seen = seen[:: -(-len(seen) // _MAX_ROWS)]
        room = (len(seen) // _ROWS_PER_PREDICTOR - 3) // 3
        count = np.clip(room, 0, min(_MAX_PARTNERS, len(likeness) - 1))
        partners = np.argsort(-likeness[k], kind="stable")[:count]
        _draw_channel(values, k, partners, seen, np.flatnonzero(missing[:, k]), rng)


def _draw_channel(
    values: NDArray,
    channel: int,
    partners: NDArray,
    seen: NDArray,
    gaps: NDArray,
    rng: np.random.Generator,
) -> None:
    def predictors(rows: NDArray) -> NDArray:
        sides = np.abs(rows - 1), len(values) - 1 - np.abs(len(values) - 2 - rows)
        own = (values[sides[0], channel] + values[sides[1], channel]) / 2
        others = [values[near[:, None], partners] for near in (rows, *sides)]
        return np.column_stack([own, *others, np.ones(len(rows))])

    design, target = predictors(seen), values[seen, channel]
    coefs = np.linalg.lstsq(design.T @ design, design.T @ target, rcond=1e-12)[0]
    # Beyond 1, the draws within a long gap would run away.
    excess = coefs[0] - np.clip(coefs[0], -1, 1)
    coefs[0], coefs[-1] = coefs[0] - excess, coefs[-1] + excess * design[:, 0].mean()
    deviation = np.sqrt(np.square(target - design @ coefs).mean())
    for parity in (0, 1):  # neighbours are drawn in turn, as in a Gibbs sampler
        rows = gaps[gaps % 2 == parity]
        noise = deviation * rng.standard_normal(len(rows))
        values[rows, channel] = predictors(rows) @ coefs + noise
