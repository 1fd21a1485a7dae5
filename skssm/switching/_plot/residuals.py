"""A display of whether a model's one-step predictions are right."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from skssm._utils.plotting import COLORS, PLAIN, Display, panels
from skssm._utils.validation import check_integer
from skssm.switching._plot.axes import (
    channel_positions,
    label_dates,
    read_passes,
    times_of,
)

_N_BINS = 10
_NORMAL_95 = 1.96
_BAND = {"color": "black", "alpha": 0.12, "lw": 0}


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
        passes = read_passes(estimator, X, y)[1]
        series, result = passes.series, passes.one_step()
        residuals = series.gather(result.quantile_residuals, np.nan)
        pit = series.gather(result.pit, np.nan)
        times = times_of(X, passes) if len(series.labels) == 1 else np.arange(len(pit))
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
            label_dates(left, self.times)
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
