"""Displays of regimes over time, and of each regime's connectivity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import as_frame, column_position
from skssm._utils.pipelines import last_step
from skssm._utils.plotting import COLORS, PLAIN, panels
from skssm._utils.validation import check_choice, check_integer
from skssm.switching._input.series import read_series
from skssm.switching._input.time_order import as_times
from skssm.switching._results.forecast import Forecast

_DEFAULT_CHANNELS = 4
_MOST_TICKS = 32


@dataclass(eq=False, repr=False)
class RegimeDisplay:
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
        *,
        channels: Any = None,
        steps: int = 0,
        probabilities: str = "smoothed",
        ax: Any = None,
    ) -> Self:
        """Infer the regimes of a series, and draw them.

        Parameters
        ----------
        estimator : SwitchingStateSpace, or a Pipeline that ends in one
            The fitted model. A pipeline's series is drawn as the model sees it.
        X : array-like of shape (n_samples, n_features)
            One sequence. An index of dates or increasing numbers gives the time axis.
        channels : list of labels or ints, default=None
            The columns to draw. None takes the first four channels.
        steps : int, default=0
            How many rows to forecast, as a fan of 50%, 80% and 95% intervals.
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
        model, seen = last_step(estimator, X)
        infer = model.predict_proba if probabilities == "smoothed" else model.transform
        series = read_series(as_frame(seen), model.sequence_column)
        proba = series.gather(np.asarray(infer(seen)))
        if len(series.rows.bounds) > 2:
            raise ValueError("X holds several sequences. Pass the rows of one of them.")
        forecast = None
        if check_integer(steps, "steps", 0):
            forecast = model.forecast(seen, steps)
            proba = np.vstack([proba, forecast.proba])
        # A pipeline's earlier steps may have dropped the index.
        index = (X if isinstance(X, pd.DataFrame) else series.frame).index
        return cls(
            _time_axis(series.gather(index), steps),
            series.rows.values,
            proba,
            series.channel_names,
            _channel_positions(series.frame.iloc[:0, series.channels], channels),
            forecast,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            As in :meth:`from_estimator`.

        Returns
        -------
        RegimeDisplay
            This display.
        """
        heights = [1.0] * len(self.channels) + [0.7]
        size = (9, 0.8 + 1.5 * sum(heights))
        self.axes_ = panels(ax, (len(heights), 1), size, height_ratios=heights)[:, 0]
        *upper, bottom = self.axes_
        colors = _regime_colors(self.proba.shape[1])
        for panel, channel in zip(upper, self.channels, strict=True):
            panel.sharex(bottom)
            panel.tick_params(labelbottom=False)
            self._draw_channel(panel, channel, colors)
        labels = [f"regime {k}" for k in range(len(colors))]
        handles = bottom.stackplot(self.times, self.proba.T, colors=colors, lw=0)
        bottom.set(ylabel="probability", ylim=(0, 1), xlim=self.times[[0, -1]])
        if self.times.dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            locator = bottom.xaxis.get_major_locator()
            bottom.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        if self.forecast is not None:
            bottom.axvline(self.times[len(self.values) - 1], color="black", ls=":")
            handles.append(upper[0].collections[-1])
            labels.append("forecast: 50, 80, 95%")
        above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
        upper[0].legend(handles, labels, ncols=5, frameon=False, **above)
        self.figure_ = bottom.figure
        self.figure_.align_ylabels(self.axes_)
        return self

    def _draw_channel(self, ax: Any, channel: int, colors: Sequence) -> None:
        past, future = np.split(self.times, [len(self.values)])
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
        if self.forecast is not None:
            ax.plot(
                future, self.forecast.mean[:, channel], color="black", ls="--", lw=1
            )
            for level in (0.5, 0.8, 0.95):
                ends = [end[:, channel] for end in self.forecast.interval(level)]
                ax.fill_between(future, *ends, color="black", alpha=0.15, lw=0)


def _regime_colors(count: int) -> Sequence:
    from matplotlib import colormaps

    if count <= len(COLORS):
        return COLORS[:count]
    return list(colormaps["viridis"](np.linspace(0, 1, count)))


def _channel_positions(table: pd.DataFrame, channels: Any) -> list[int]:
    if channels is None:
        return list(range(table.shape[1]))[:_DEFAULT_CHANNELS]
    chosen = channels if pd.api.types.is_list_like(channels) else [channels]
    if not len(chosen):
        raise ValueError("channels must name at least one channel.")
    return [column_position(table, channel, "channels") for channel in chosen]


def _time_axis(index: pd.Index, steps: int) -> NDArray:
    """Return the rows' times, continued at their usual spacing."""
    times = as_times(index)
    if times is None:
        ordered = index.dtype.kind in "iuf" and index.is_monotonic_increasing
        times = index if ordered else pd.RangeIndex(len(index))
    if isinstance(times, pd.TimedeltaIndex):
        times = times.total_seconds()
    if isinstance(times, pd.DatetimeIndex):
        known = times.tz_localize(None).to_numpy("datetime64[us]")
    else:
        known = times.to_numpy(float)
    spacing = np.median(np.diff(known)) if len(known) > 1 else 1
    return np.append(known, known[-1] + spacing * np.arange(1, steps + 1))


@dataclass(eq=False, repr=False)
class ConnectivityDisplay:
    """Each regime's matrix of connections between channels, on one colour scale.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    matrices : ndarray of shape (n_components, n_channels, n_channels)
        The connections; NaN for a regime that is not stationary.
    channel_names : list of str
        The labels of the channels.
    quantity : str
        What the matrices hold.

    Attributes
    ----------
    axes_ : ndarray of Axes
        One for each regime.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import SwitchingStateSpace
    >>> from skssm.datasets import make_switching
    >>> from skssm.switching import ConnectivityDisplay
    >>> X, _ = make_switching(300, random_state=0)
    >>> model = SwitchingStateSpace(random_state=0).fit(X)
    >>> ConnectivityDisplay.from_estimator(model).matrices.shape
    (2, 6, 6)
    """

    matrices: NDArray
    channel_names: list[str]
    quantity: str

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, quantity: str = "correlation", ax: Any = None
    ) -> Self:
        """Draw one of a model's `regime_moments`.

        Parameters
        ----------
        estimator : SwitchingStateSpace, or a Pipeline that ends in one
            The fitted model.
        quantity : str, default="correlation"
            "correlation", "partial_correlation" or "covariance".
        ax : Axes or array of Axes, default=None
            One to divide, or one for each regime. None makes a figure.

        Returns
        -------
        ConnectivityDisplay
            The drawn display.
        """
        options = ("correlation", "partial_correlation", "covariance")
        check_choice(quantity, "quantity", options)
        moments = last_step(estimator)[0].regime_moments()
        return cls(getattr(moments, quantity), moments.channel_names, quantity).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            As in :meth:`from_estimator`.

        Returns
        -------
        ConnectivityDisplay
            This display.
        """
        count, n_channels, _ = self.matrices.shape
        ticks = np.arange(0, n_channels, -(-n_channels // _MOST_TICKS))
        names = [self.channel_names[tick] for tick in ticks]
        side, margin = max(2.8, 0.18 * len(ticks)), 0.08 * max(map(len, names))
        size = (count * side + margin + 1.3, side + margin + 0.5)
        self.axes_ = panels(ax, (1, count), size)[0]
        limit = np.nanmax(np.abs(self.matrices), initial=0) or 1
        for regime, panel in enumerate(self.axes_):
            matrix = self.matrices[regime]
            image = panel.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit)
            remark = " (not stationary)" if np.isnan(matrix).all() else ""
            panel.set_title(f"regime {regime}{remark}")
            panel.set_xticks(ticks, names, rotation=90, **PLAIN)
            panel.set_yticks(ticks, names, **PLAIN)
            panel.tick_params(labelleft=regime == 0)
        self.figure_ = panel.figure
        label = self.quantity.replace("_", " ")
        self.figure_.colorbar(image, panel.inset_axes((1.05, 0, 0.05, 1)), label=label)
        return self
