"""Colours, channels and times, as all displays of this family draw them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import column_position
from skssm._utils.pipelines import last_step
from skssm._utils.plotting import COLORS
from skssm.switching._input.time_grid import find_timeline
from skssm.switching._input.time_order import read_index, read_times
from skssm.switching._results.passes import Passes

_DEFAULT_CHANNELS = 4


def read_passes(estimator: Any, X: Any, y: Any) -> tuple[Any, Passes]:
    """The model inside any wrappers, and its passes over what it sees of X."""
    model, seen = last_step(estimator, X)
    return model, model._passes(seen, y)


def times_of(X: Any, passes: Passes, steps: int = 0) -> NDArray:
    """The times of one sequence's rows, and `steps` more at their usual spacing."""
    series = passes.series
    if len(series.labels) > 1:
        raise ValueError("X holds several sequences. Pass the rows of one of them.")
    # A pipeline's earlier steps may have dropped the index.
    index = series.gather((X if isinstance(X, pd.DataFrame) else series.frame).index)
    options = read_times(read_index(index), np.arange(len(index)))
    if timeline := find_timeline(options, np.zeros(1, dtype=int), None, np.nan):
        options = [timeline.times]
    elif index.dtype.kind in "iuf":  # even row numbers serve, if they rise
        options = [index]
    rising = (times for times in options if times.is_monotonic_increasing)
    times = next(rising, pd.RangeIndex(len(index)))
    if isinstance(times, pd.TimedeltaIndex):
        times = times.total_seconds()
    if isinstance(times, pd.DatetimeIndex):
        known = times.tz_localize(None).to_numpy("datetime64[us]")
    else:
        known = times.to_numpy(float)
    moves = np.diff(np.unique(known))  # the rows of a gap repeat the time after it
    spacing = np.median(moves) if len(moves) else 1
    return np.append(known, known[-1] + spacing * np.arange(1, steps + 1))


def label_dates(ax: Any, times: NDArray) -> None:
    if times.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def regime_colors(count: int) -> Sequence:
    from matplotlib import colormaps

    if count <= len(COLORS):
        return COLORS[:count]
    return list(colormaps["viridis"](np.linspace(0, 1, count)))


def channel_positions(names: list[str], channels: Any) -> list[int]:
    """The channels to draw, given by name or position; by default the first few."""
    if channels is None:
        return list(range(len(names)))[:_DEFAULT_CHANNELS]
    chosen = channels if pd.api.types.is_list_like(channels) else [channels]
    if not len(chosen):
        raise ValueError("channels must name at least one channel.")
    table = pd.DataFrame(columns=names)
    return [
        column_position(table, str(x) if str(x) in names else x, "channels")
        for x in chosen
    ]
