"""Displays of a series: its regimes over time, and the errors of its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom

from skssm._utils.pipelines import last_step
from skssm._utils.plotting import COLORS, PLAIN, Display, panels
from skssm._utils.validation import check_choice, check_integer
from skssm.switching._input.time_grid import find_timeline, following
from skssm.switching._input.time_order import read_index, read_times
from skssm.switching._plot.axes import channel_positions, regime_colors
from skssm.switching._results.forecast import Forecast, forecast
from skssm.switching._results.passes import Passes

_FAN = [0.25, 0.75, 0.1, 0.9, 0.025, 0.975]  # the ends of the 50, 80 and 95% intervals
_N_BINS = 10
_NORMAL_95 = 1.96
_BAND = {"color": "black", "alpha": 0.12, "lw": 0}


@dataclass(eq=False, repr=False)
class RegimeDisplay(Display):
    """A series shaded by its most probable regime, above the regimes' probabilities.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    times : ndarray of shape (n_samples + steps,)
        Dates or numbers: those of the rows, then those of any forecast.
    values : ndarray of shape (n_samples, n_channels)
        The series.
    proba : ndarray of shape (n_samples + steps, n_components)
        The probabilities of the regimes.
    channel_names : list of str
        The labels of all channels.
    channels : list of int
        The positions of the channels to draw.
    forecast : Forecast, default=None
        What to draw after the series.

    Attributes
    ----------
    axes_ : ndarray of Axes
        One for each drawn channel, then one for the probabilities.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import SwitchingStateSpace
    >>> from skssm.datasets import make_switching
    >>> from skssm.switching import RegimeDisplay
    >>> X, _ = make_switching(300, 2, model="var", random_state=0)
    >>> model = SwitchingStateSpace(model="var", random_state=0).fit(X)
    >>> len(RegimeDisplay.from_estimator(model, X, steps=20).axes_)
    3
    """

    times: NDArray
    values: NDArray
    proba: NDArray
    channel_names: list[str]
    channels: list[int]
    forecast: Forecast | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        channels: Any = None,
        steps: int = 0,
        future: Any = None,
        probabilities: str = "smoothed",
        ax: Any = None,
    ) -> Self:
        """Infer the regimes of a series, and draw them.

        Parameters
        ----------
        estimator : SwitchingStateSpace or MarkovSwitchingRegressor, or a Pipeline
            The fitted model. A pipeline's series is drawn as the model sees it.
        X : array-like of shape (n_samples, n_features)
            One sequence. An index of dates or increasing numbers gives the time axis.
        y : array-like of shape (n_samples,), default=None
            A regressor's target, which is then the series to draw.
        channels : list of labels or ints, default=None
            The columns to draw. None takes the first four channels.
        steps : int, default=0
            How many rows to forecast, as a fan of 50%, 80% and 95% intervals.
        future : array-like of shape (steps, n_columns), default=None
            Those rows' inputs and transition columns, as in `forecast`.
        probabilities : {"smoothed", "filtered"}, default="smoothed"
            Whether a row's regime is judged from the whole series or from its past.
        ax : Axes or array of Axes, default=None
            One to divide, or one for each panel. None makes a figure.

        Returns
        -------
        RegimeDisplay
            The drawn display.
        """
        check_choice(probabilities, "probabilities", ("smoothed", "filtered"))
        model, passes = _read_passes(estimator, X, y)
        series = passes.series
        times = _times_of(X, passes, check_integer(steps, "steps", 0))
        smoother = model._smoother() if probabilities == "smoothed" else None
        proba, ahead = series.gather(passes.proba(smoother)), None
        if steps:
            ahead = forecast(passes, steps, last_step(estimator, future)[1])
            proba = np.vstack([proba, ahead.proba])
        names = series.channel_names
        drawn = channel_positions(names, channels)
        return cls(times, series.rows.values, proba, names, drawn, ahead).plot(ax)

    def _draw(self, ax: Any) -> None:
        heights = [1.0] * len(self.channels) + [0.7]
        size = (9, 0.8 + 1.5 * sum(heights))
        self.axes_ = panels(ax, (len(heights), 1), size, height_ratios=heights)[:, 0]
        *upper, bottom = self.axes_
        colors = regime_colors(self.proba.shape[1])
        fan = None if self.forecast is None else self.forecast._quantiles(_FAN)
        for panel, channel in zip(upper, self.channels, strict=True):
            panel.sharex(bottom)
            panel.tick_params(labelbottom=False)
            self._draw_channel(panel, channel, colors)
            if self.forecast is not None and fan is not None:
                self._draw_fan(
                    panel, self.forecast.mean[:, channel], fan[:, :, channel]
                )
        labels = [f"regime {k}" for k in range(len(colors))]
        handles = bottom.stackplot(self.times, self.proba.T, colors=colors, lw=0)
        bottom.set(ylabel="probability", ylim=(0, 1), xlim=self.times[[0, -1]])
        _label_dates(bottom, self.times)
        if self.forecast is not None:
            bottom.axvline(self.times[len(self.values) - 1], color="black", ls=":")
            handles.append(upper[0].collections[-1])
            labels.append("forecast: 50, 80, 95%")
        above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
        upper[0].legend(handles, labels, ncols=5, frameon=False, **above)
        bottom.figure.align_ylabels(self.axes_)

    def _draw_channel(self, ax: Any, channel: int, colors: Sequence) -> None:
        past = self.times[: len(self.values)]
        regimes = self.proba[: len(past)].argmax(axis=1)
        starts = np.flatnonzero(np.diff(regimes, prepend=-1))
        # A change of regime is drawn half way between two rows.
        before = past[np.maximum(starts - 1, 0)]
        edges = np.append(before + (past[starts] - before) / 2, past[-1])
        for regime, color in enumerate(colors):
            stays = np.flatnonzero(regimes[starts] == regime)
            ax.fill_between(
                np.column_stack([edges[stays], edges[stays + 1]]).repeat(2, 1).ravel(),
                np.tile([0, 1, 1, 0], len(stays)),
                transform=ax.get_xaxis_transform(),
                color=color,
                alpha=0.3,
                lw=0,
            )
        ax.plot(past, self.values[:, channel], color="black", lw=0.8)
        ax.set_ylabel(self.channel_names[channel], **PLAIN)

    def _draw_fan(self, ax: Any, mean: NDArray, quantiles: NDArray) -> None:
        future = self.times[len(self.values) :]
        ax.plot(future, mean, color="black", ls="--", lw=1)
        for ends in quantiles.reshape(-1, 2, len(future)):
            ax.fill_between(future, *ends, color="black", alpha=0.15, lw=0)


@dataclass(eq=False, repr=False)
class ResidualDisplay(Display):
    """Diagnostics of `one_step`: each channel's residuals, `pit` and autocorrelations.

    Under the true model the quantile residuals are standard normal and unrelated, and
    the histogram is flat. Grey bands hold 95% of what chance gives. Correlated
    residuals call for more lags, correlated squares for more regimes, and high bars at
    the histogram's ends for heavier tails. Make one with :meth:`from_estimator`.

    Parameters
    ----------
    times : ndarray of shape (n_samples,)
        Dates or numbers.
    residuals, pit : ndarray of shape (n_samples, n_channels)
        The `quantile_residuals` and `pit` of `OneStep`.
    autocorrelations : ndarray of shape (2, max_lag, n_channels)
        Of the residuals and of their squares, from lag 1.
    channel_names : list of str
        The labels of all channels.
    channels : list of int
        The positions of the channels to draw.

    Attributes
    ----------
    axes_ : ndarray of Axes, of shape (len(channels), 3)
        The panels.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import SwitchingStateSpace
    >>> from skssm.datasets import make_switching
    >>> from skssm.switching import ResidualDisplay
    >>> X, _ = make_switching(300, 2, model="var", random_state=0)
    >>> model = SwitchingStateSpace(model="var", random_state=0).fit(X)
    >>> ResidualDisplay.from_estimator(model, X).axes_.shape
    (2, 3)
    """

    times: NDArray
    residuals: NDArray
    pit: NDArray
    autocorrelations: NDArray
    channel_names: list[str]
    channels: list[int]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        channels: Any = None,
        max_lag: int = 12,
        ax: Any = None,
    ) -> Self:
        """Predict each row from the earlier ones, and draw the errors.

        Parameters
        ----------
        estimator : SwitchingStateSpace or MarkovSwitchingRegressor, or a Pipeline
            The fitted model.
        X : array-like of shape (n_samples, n_features)
            The series. Several sequences are drawn one after another.
        y : array-like of shape (n_samples,), default=None
            A regressor's target.
        channels : list of labels or ints, default=None
            The channels to draw. None takes the first four.
        max_lag : int, default=12
            The longest lag of the autocorrelations, which stay within sequences.
        ax : Axes or array of Axes, default=None
            One to divide, or one for each panel. None makes a figure.

        Returns
        -------
        ResidualDisplay
            The drawn display.
        """
        max_lag = check_integer(max_lag, "max_lag", 1)
        passes = _read_passes(estimator, X, y)[1]
        series, result = passes.series, passes.one_step()
        residuals = series.gather(result.quantile_residuals, np.nan)
        pit = series.gather(result.pit, np.nan)
        times = _times_of(X, passes) if len(series.labels) == 1 else np.arange(len(pit))
        correlations = [
            _autocorrelations(x, series.rows.positions, max_lag)
            for x in (residuals, residuals**2)
        ]
        names = series.channel_names
        drawn = channel_positions(names, channels)
        return cls(times, residuals, pit, np.array(correlations), names, drawn).plot(ax)

    def _draw(self, ax: Any) -> None:
        count = len(self.channels)
        size = (10, 0.7 + 1.8 * count)
        self.axes_ = panels(ax, (count, 3), size, width_ratios=[2, 1, 1.3])
        lags = np.arange(1, self.autocorrelations.shape[1] + 1)
        for (left, middle, right), k in zip(self.axes_, self.channels, strict=True):
            pit = self.pit[~np.isnan(self.pit[:, k]), k]
            left.axhspan(-_NORMAL_95, _NORMAL_95, **_BAND)
            left.plot(self.times, self.residuals[:, k], color=COLORS[0], lw=0.8)
            left.set_ylabel(self.channel_names[k], **PLAIN)
            _label_dates(left, self.times)
            middle.hist(pit, _N_BINS, range=(0, 1), color=COLORS[4], rwidth=0.9)
            middle.axhspan(*binom.interval(0.95, len(pit), 1 / _N_BINS), **_BAND)
            reach = _NORMAL_95 / np.sqrt(max(len(pit), 1))
            right.axhspan(-reach, reach, **_BAND)
            for side, label in enumerate(("residuals", "squares")):
                heights = self.autocorrelations[side, :, k]
                centres = lags + 0.4 * side - 0.2
                right.bar(centres, heights, 0.4, color=COLORS[side], label=label)
            right.locator_params(axis="x", integer=True)
        titles = ("quantile residuals", "histogram of pit", "autocorrelation by lag")
        for panel, title in zip(self.axes_[0], titles, strict=True):
            panel.set_title(title)
        self.axes_[0, 2].margins(y=0.3)
        self.axes_[0, 2].legend(
            frameon=False, ncols=2, fontsize="small", loc="upper right"
        )


def _autocorrelations(values: NDArray, positions: NDArray, max_lag: int) -> NDArray:
    n_seen = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    centred = np.nan_to_num(values - np.nansum(values, axis=0) / n_seen)
    sums = [
        (positions >= lag) @ (centred * np.roll(centred, lag, axis=0))
        for lag in range(max_lag + 1)
    ]
    return sums[1:] / np.maximum(sums[0], 1e-300)


def _read_passes(estimator: Any, X: Any, y: Any) -> tuple[Any, Passes]:
    """The model inside any wrappers, and its passes over what it sees of X."""
    model, seen = last_step(estimator, X)
    return model, model._passes(seen, y)


def _times_of(X: Any, passes: Passes, steps: int = 0) -> NDArray:
    """The times of one sequence's rows, and `steps` more on their grid or spacing."""
    series = passes.series
    if len(series.labels) > 1:
        raise ValueError("X holds several sequences. Pass the rows of one of them.")
    # A pipeline's earlier steps may have dropped the index.
    index = series.gather((X if isinstance(X, pd.DataFrame) else series.frame).index)
    options = read_times(read_index(index), np.arange(len(index)))
    if timeline := find_timeline(options, np.zeros(1, dtype=int), None, np.nan):
        options = [timeline.times.append(following(timeline.times, timeline, steps))]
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
    n_lacking = len(index) + steps - len(known)
    return np.append(known, known[-1] + spacing * np.arange(1, n_lacking + 1))


def _label_dates(ax: Any, times: NDArray) -> None:
    if times.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
