"""Entries and columns that are no signal, and would take a regime for themselves."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from skssm._utils.codes import find_code, refuse_codes
from skssm._utils.validation import check_real
from skssm._utils.warn import warn
from skssm.switching._input.series import Series, are_counts
from skssm.switching._model.parameters import Sizes

_MAX_OUTLIERS = 10  # in a channel; more of them may be a regime
_ROWS_PER_OUTLIER = 25
# The longest spike. In a sequence's last rows it cannot be told from a lasting shift.
_SPIKE_ROWS = 2
# A clock moves one way, by a few sizes of step, most of which are about the same. The
# slack admits months of 28 to 31 days, and the share admits 20014 followed by 20021.
_MAX_CLOCK_STEPS = 10
_CLOCK_SLACK = 0.05
_CLOCK_SHARE = 2 / 3
_MIN_CLOCK_ROWS = 20  # in fewer rows, a coarse signal can move so by chance
# A logger's steps jitter, and so have many sizes. A population keeps so even a pace
# only for fewer steps than this.
_MIN_JITTERED_STEPS = 100
# Seconds since 1970, from 2001 to 2065. Amounts of that size that only ever rise, such
# as a nominal GDP, gain more than a tenth in 20 rows; Unix time takes five years.
_UNIX_TIMES, _UNIX_SPAN = (1e9, 3e9), 0.1
# Poisson counts of mean 0.7 are zero half of the time. From about there down, Gaussian
# regimes follow single events: at a mean of 0.1 they mislabel three rows in ten.
_MAX_ZERO_SHARE = 0.5
_MAX_ZERO_SHARE_OF_FLAGS = 2 / 3  # flags that are on half of the time mark no events
# A channel with a larger mean is an amount, such as rainfall, or sales beside dummies.
_MAX_MEAN = 10


class OutlierWarning(UserWarning):
    """Warns that `fit` has set rare, gross spikes aside as missing values."""


def screen(series: Series, ratio: float | None) -> tuple[NDArray, NDArray]:
    """Refuse clocks and missing-value codes, and find spikes to set aside.

    Returns the channel and the value of each spike that is `ratio` times any other
    step of its channel. With no ratio, everything counts as data.
    """
    if ratio is None:
        return np.empty(0, dtype=int), np.empty(0)
    ratio = check_real(ratio, "outlier_ratio", 1)
    rows, columns, found = series.rows, series.columns, []
    refuse_codes(rows.inputs[:, :-1], columns.names(columns.exog))
    refuse_codes(rows.covariates, columns.names(columns.covariates))
    table = "X" if columns.channels else "y"
    sequences = np.repeat(np.arange(len(rows.bounds) - 1), np.diff(rows.bounds))
    for name, channel in zip(series.channel_names, rows.values.T, strict=True):
        seen = ~np.isnan(channel)
        values, labels = channel[seen], sequences[seen]
        with np.errstate(all="ignore"):  # no step exceeds an overflowed bound
            if len(columns.channels) > 1 and _is_clock(values, labels):
                raise ValueError(
                    f"Column {name!r} of X counts steadily, like a date or a row "
                    "number, and the regimes would follow it. Drop it, or move it to "
                    f"the index: X.set_index({name!r}). If it labels sequences, name "
                    "it in sequence_column; if it is a running total, difference it. "
                    "To fit it as it is, set outlier_ratio=None."
                )
            spikes = _spikes(values, labels, ratio)
            if spikes.size and table == "y":
                spikes = _unexplained(spikes, values, rows.inputs[seen], labels, ratio)
            kept = ~np.isin(values, spikes) if spikes.size else slice(None)
            is_step = np.diff(labels[kept], prepend=-1) == 0
            if code := find_code(values[kept], is_step, ratio):
                raise ValueError(
                    f"Column {name!r} of {table} {code} If it was measured, set "
                    "outlier_ratio=None."
                )
        found.append(spikes)
    channels = np.repeat(np.arange(len(found)), [len(spikes) for spikes in found])
    values = np.concatenate(found)
    if channels.size:
        is_spike = rows.values[:, channels] == values
        name, row = series.channel_names[channels[0]], is_spike[:, 0].argmax()
        where = f" in channel {name!r}" if table == "X" else ""
        warn(
            f"{is_spike.sum()} outlier(s) in {table} count as missing, such as "
            f"{values[0]:g}{where} at row {series.row_label(row)}: each is over "
            f"{ratio:g} times any other step of its column. To keep them, set "
            "outlier_ratio=None.",
            OutlierWarning,
        )
    return channels, values


def refuse_sparse_counts(series: Series, sizes: Sizes) -> None:
    """Refuse to seek Gaussian regimes in small counts that are mostly zero."""
    values = series.rows.values
    if sizes.n_regimes == 1 or not (values == 0).any() or not are_counts(values).all():
        return
    n_seen = np.count_nonzero(values >= 0, axis=0)
    are_small = (np.nansum(values, axis=0) <= _MAX_MEAN * n_seen).all()
    zero_share = np.count_nonzero(values == 0) / n_seen.sum()
    limit = _MAX_ZERO_SHARE if (values > 1).any() else _MAX_ZERO_SHARE_OF_FLAGS
    if are_small and limit < zero_share < 1:
        raise ValueError(
            f"All channels of X are counts, and {zero_share:.0%} of them are zero. "
            "Gaussian regimes would flicker with single events. Use model='var', "
            "order=0 and distribution='poisson'. To fit X as it is, set "
            "outlier_ratio=None."
        )


def _unexplained(
    spikes: NDArray, values: NDArray, inputs: NDArray, labels: NDArray, ratio: float
) -> NDArray:
    """Those that are spikes of a regression's residuals too, as a dummy's are not."""
    inputs = inputs / np.abs(inputs).max(axis=0, initial=1e-300)
    errors = values - inputs @ np.linalg.lstsq(inputs, values)[0]
    is_spike = np.isin(errors, _spikes(errors, labels, ratio))
    return np.intersect1d(spikes, values[is_spike])


def _steps(values: NDArray, labels: NDArray) -> NDArray:
    return np.diff(values)[labels[1:] == labels[:-1]]


def _is_clock(values: NDArray, labels: NDArray) -> bool:
    """Whether the values count up or down, perhaps starting again as months do."""
    if len(values) < _MIN_CLOCK_ROWS:
        return False
    steps = _steps(values, labels)
    if _is_unix_time(values, steps):
        return True
    # Only whole numbers stand still, as a year does. A policy rate is no clock.
    if np.count_nonzero(steps) <= _CLOCK_SHARE * len(steps) and (values % 1).any():
        return False
    if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
        values, steps = -values, -steps
    landings = values[1:][labels[1:] == labels[:-1]]
    # Business days start a month again on its first, second or third day.
    if (landings[steps < 0] > values.min() + np.ptp(values) / 10).any():
        return False
    moves = steps[steps > 0]
    # A flag or a flickering gauge goes back as often as on.
    if len(moves) < 2 or len(moves) <= 2 * np.count_nonzero(steps < 0):
        return False
    moves = np.round(moves / np.median(moves), 3)
    is_usual = np.abs(moves - 1) <= _CLOCK_SLACK
    return is_usual.mean() > _CLOCK_SHARE and (
        len(moves) >= _MIN_JITTERED_STEPS or len(np.unique(moves)) <= _MAX_CLOCK_STEPS
    )


def _is_unix_time(values: NDArray, steps: NDArray) -> bool:
    """Whether the values stamp events, in seconds or in a thousandth part of those."""
    if (steps < 0).any() or np.count_nonzero(steps) < _MIN_CLOCK_ROWS:
        return False
    seconds = values.min() / 1000.0 ** np.arange(4)
    is_recent = ((_UNIX_TIMES[0] <= seconds) & (seconds < _UNIX_TIMES[1])).any()
    return bool(is_recent and np.ptp(values) < _UNIX_SPAN * values.min())


def _spikes(values: NDArray, labels: NDArray, ratio: float) -> NDArray:
    """The most values that stand out from the series with just those smoothed away.

    A shift of level or a shock that dies away leaves a large step, and so stays.
    """
    steps = np.abs(_steps(values, labels))
    count = min(len(steps) // _ROWS_PER_OUTLIER, _MAX_OUTLIERS)
    # A spike makes two steps, so this one is no larger than the largest ordinary step.
    rank = len(steps) - 2 * count - 1
    if not count or np.ptp(values) <= ratio * np.partition(steps, rank)[rank]:
        return values[:0]
    baseline = median_filter(values, 2 * _SPIKE_ROWS + 1, mode="mirror")
    heights = np.abs(values - baseline)
    suspects = np.argsort(heights)[-count:]
    is_last = labels != np.r_[labels[_SPIKE_ROWS:], [-1] * _SPIKE_ROWS]
    for places in (suspects[k:] for k in range(count)):
        rest = values.copy()
        rest[places] = baseline[places]
        largest = np.abs(_steps(rest[~is_last], labels[~is_last])).max(initial=0)
        # With no other step at all, the channel marks events and holds nothing else.
        if heights[places[0]] > ratio * largest > 0:
            return np.setdiff1d(values[places], values[is_last])
    return values[:0]
