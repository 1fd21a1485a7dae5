"""Spikes so high that Gaussian noise would spend a whole regime on them."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from skssm.switching._model.rows import Rows

_MOST_OUTLIERS = 10  # in a channel; more of them may be a regime
_ROWS_PER_OUTLIER = 25


def find_outliers(rows: Rows, ratio: float) -> tuple[NDArray, NDArray]:
    """The channels and values of spikes that are `ratio` times any other step."""
    sequences = np.repeat(np.arange(len(rows.bounds) - 1), np.diff(rows.bounds))
    found = []
    for channel in rows.values.T:
        seen = ~np.isnan(channel)
        is_step = np.diff(sequences[seen]) == 0
        found.append(np.unique(_spikes(channel[seen], is_step, ratio)))
    channels = np.repeat(np.arange(len(found)), [len(values) for values in found])
    return channels, np.concatenate(found)


def _spikes(values: NDArray, is_step: NDArray, ratio: float) -> NDArray:
    """The most values that stand out from the series with just those smoothed away.

    A shift of level or a shock that dies away leaves a large step, and so stays.
    """
    steps = np.abs(np.diff(values))[is_step]
    most = min(len(steps) // _ROWS_PER_OUTLIER, _MOST_OUTLIERS)
    # A spike makes two steps, so this one is no larger than the largest ordinary step.
    rank = len(steps) - 2 * most - 1
    if not most or np.ptp(values) <= ratio * np.partition(steps, rank)[rank]:
        return values[:0]
    baseline = median_filter(values, 5, mode="mirror")
    heights = np.abs(values - baseline)
    suspects = np.argsort(heights)[-most:]
    for places in (suspects[k:] for k in range(most)):
        rest = values.copy()
        rest[places] = baseline[places]
        # With no other step at all, the channel marks events and holds nothing else.
        if heights[places[0]] > ratio * np.abs(np.diff(rest))[is_step].max() > 0:
            return values[places]
    return values[:0]
