"""A display of regimes over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skssm._utils.pipelines import last_step
from skssm._utils.plotting import PLAIN, Display, panels
from skssm._utils.validation import check_choice, check_integer
from skssm.switching._plot.axes import (
    channel_positions,
    label_dates,
    read_passes,
    regime_colors,
    times_of,
)
from skssm.switching._results.forecast import Forecast, forecast

_FAN = [0.25, 0.75, 0.1, 0.9, 0.025, 0.975]  # the ends of the 50, 80 and 95% intervals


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
        model, passes = read_passes(estimator, X, y)
        series = passes.series
        times = times_of(X, passes, check_integer(steps, "steps", 0))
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
        label_dates(bottom, self.times)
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
