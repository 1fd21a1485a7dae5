"""Cells and columns that are no signal, and would take a regime for themselves."""

import re

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from skssm._utils.warn import warn
from skssm.switching._input.series import Series

_MOST_OUTLIERS = 10  # in a channel; more of them may be a regime
_ROWS_PER_OUTLIER = 25
# The longest spike. In a sequence's last rows it cannot be told from a lasting shift.
_SPIKE_ROWS = 2
_MOST_CODES = 2  # for missing values, on each side of a channel's range
_FEWEST_READINGS = 5  # with fewer distinct values there is no range to stand out of
_NINES = re.compile(r"-?9+(\.9+)?")
# A clock moves one way, by a few sizes of step, most of which are about the same. The
# slack admits months of 28 to 31 days, and the share admits 20014 followed by 20021.
_MOST_CLOCK_STEPS = 10
_CLOCK_SLACK = 0.05
_CLOCK_SHARE = 2 / 3
_FEWEST_CLOCK_ROWS = 20  # in fewer rows, a coarse signal can move so by chance


class OutlierWarning(UserWarning):
    """Warns that `fit` has set rare, gross spikes aside as missing values."""


def screen(series: Series, ratio: float | None) -> tuple[NDArray, NDArray]:
    """Refuse clocks and missing-value codes, and find spikes to set aside.

    Returns the channel and the value of each spike that is `ratio` times any other
    step of its channel. With no ratio, spikes and codes count as data.
    """
    rows, found = series.rows, []
    sequences = np.repeat(np.arange(len(rows.bounds) - 1), np.diff(rows.bounds))
    for name, channel in zip(series.channel_names, rows.values.T, strict=True):
        seen = ~np.isnan(channel)
        values, labels = channel[seen], sequences[seen]
        spikes = values[:0]
        with np.errstate(all="ignore"):  # no step exceeds an overflowed bound
            if len(series.channels) > 1 and _is_clock(values, labels):
                raise ValueError(
                    f"Column {name!r} of X counts in even steps, like a date or a row "
                    "number, and the regimes would follow it. Drop it, or move it to "
                    f"the index: X.set_index({name!r}). If it labels sequences, name "
                    "it in sequence_column; if it is a running total, difference it."
                )
            if ratio is not None:
                spikes = _spikes(values, labels, ratio)
                kept = ~np.isin(values, spikes) if spikes.size else slice(None)
                _refuse_codes(values[kept], labels[kept], ratio, name)
        found.append(spikes)
    channels = np.repeat(np.arange(len(found)), [len(spikes) for spikes in found])
    values = np.concatenate(found)
    if channels.size:
        row = np.argmax(rows.values[:, channels[0]] == values[0])
        warn(
            f"{len(channels)} outlier(s) in X count as missing, such as {values[0]:g} "
            f"in channel {series.channel_names[channels[0]]!r} at row "
            f"{series.row_label(row)}: each is over {ratio:g} times any other step of "
            "its channel. To keep them, set outlier_ratio=None.",
            OutlierWarning,
        )
    return channels, values


def _steps(values: NDArray, labels: NDArray) -> NDArray:
    return np.diff(values)[labels[1:] == labels[:-1]]


def _is_clock(values: NDArray, labels: NDArray) -> bool:
    """Whether the values count up or down, perhaps starting again as months do."""
    if len(values) < _FEWEST_CLOCK_ROWS:
        return False
    steps = _steps(values, labels)
    if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
        values, steps = -values, -steps
    landings = values[1:][labels[1:] == labels[:-1]]
    if (landings[steps < 0] != values.min()).any():
        return False
    moves = steps[steps > 0]
    # A flag or a flickering gauge goes back as often as on.
    if len(moves) < 2 or len(moves) <= 2 * np.count_nonzero(steps < 0):
        return False
    moves = np.round(moves / np.median(moves), 3)
    is_usual = np.abs(moves - 1) <= _CLOCK_SLACK
    return is_usual.mean() > _CLOCK_SHARE and len(np.unique(moves)) <= _MOST_CLOCK_STEPS


def _spikes(values: NDArray, labels: NDArray, ratio: float) -> NDArray:
    """The most values that stand out from the series with just those smoothed away.

    A shift of level or a shock that dies away leaves a large step, and so stays.
    """
    steps = np.abs(_steps(values, labels))
    most = min(len(steps) // _ROWS_PER_OUTLIER, _MOST_OUTLIERS)
    # A spike makes two steps, so this one is no larger than the largest ordinary step.
    rank = len(steps) - 2 * most - 1
    if not most or np.ptp(values) <= ratio * np.partition(steps, rank)[rank]:
        return values[:0]
    baseline = median_filter(values, 2 * _SPIKE_ROWS + 1, mode="mirror")
    heights = np.abs(values - baseline)
    suspects = np.argsort(heights)[-most:]
    is_last = labels != np.r_[labels[_SPIKE_ROWS:], [-1] * _SPIKE_ROWS]
    for places in (suspects[k:] for k in range(most)):
        rest = values.copy()
        rest[places] = baseline[places]
        largest = np.abs(_steps(rest[~is_last], labels[~is_last])).max(initial=0)
        # With no other step at all, the channel marks events and holds nothing else.
        if heights[places[0]] > ratio * largest > 0:
            return np.setdiff1d(values[places], values[is_last])
    return values[:0]


def _refuse_codes(values: NDArray, labels: NDArray, ratio: float, name: str) -> None:
    """Refuse a value that recurs far from all others, as -999 does for "missing"."""
    if not len(values) or all(
        np.count_nonzero(values == end) == 1 for end in (values.min(), values.max())
    ):
        return
    distinct, counts = np.unique(values, return_counts=True)
    low, high = (np.cumprod(c[:_MOST_CODES] > 1).sum() for c in (counts, counts[::-1]))
    core = distinct[low : len(distinct) - high]
    if len(core) < _FEWEST_READINGS:
        return
    inside = (values >= core[0]) & (values <= core[-1])
    largest = np.abs(_steps(values[inside], labels[inside])).max(initial=0)
    for code in np.setdiff1d(distinct, core):
        distance = max(core[0] - code, code - core[-1])
        # A row of nines is the customary code, and needs less evidence.
        is_nines = _NINES.fullmatch(f"{code:g}") and distance > np.ptp(core) / 2
        if largest and distance > (1 if is_nines else ratio) * largest:
            raise ValueError(
                f"Column {name!r} of X holds {code:g} in "
                f"{np.count_nonzero(values == code)} rows, far from its other values "
                f"({core[0]:g} to {core[-1]:g}). If that stands for a missing value, "
                f"call X.replace({code:g}, numpy.nan). If it was measured, set "
                "outlier_ratio=None."
            )
