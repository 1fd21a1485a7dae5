"""Displays of each regime's connectivity, impulse responses and spectra."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.pipelines import last_step
from skssm._utils.plotting import PLAIN, Display, panels
from skssm._utils.validation import check_choice, check_flag
from skssm.switching._plot.axes import channel_positions, regime_colors
from skssm.switching._results.intervals import Bootstrap

_MAX_TICKS = 32


@dataclass(eq=False, repr=False)
class ImpulseResponseDisplay(Display):
    """Each regime's response of one channel (row) to a surprise in another (column).

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    curves : ndarray of shape (1 or 3, n_components, steps + 1, n_channels, n_channels)
        The responses, and then the ends of any bands.
    channel_names : list of str
        The labels of all channels.
    channels : list of int
        The positions of the channels to draw.

    Attributes
    ----------
    axes_ : ndarray of Axes, of shape (len(channels), len(channels))
        The panels.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import SwitchingStateSpace
    >>> from skssm.datasets import make_switching
    >>> from skssm.switching import ImpulseResponseDisplay
    >>> X, _ = make_switching(300, 2, model="var", random_state=0)
    >>> model = SwitchingStateSpace(model="var", random_state=0).fit(X)
    >>> result = model.bootstrap(X, 20)
    >>> ImpulseResponseDisplay.from_estimator(model, bootstrap=result).axes_.shape
    (2, 2)
    """

    curves: NDArray
    channel_names: list[str]
    channels: list[int]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        steps: int = 10,
        *,
        orthogonalized: bool = True,
        bootstrap: Bootstrap | None = None,
        level: float = 0.9,
        channels: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw a model's `impulse_responses`.

        Parameters
        ----------
        estimator : SwitchingStateSpace, or a Pipeline that ends in one
            The fitted model.
        steps : int, default=10
            The last step.
        orthogonalized : bool, default=True
            Whether a surprise is orthogonalized and of one standard deviation, or of
            one unit in one channel alone.
        bootstrap : Bootstrap, default=None
            The result of this model's `bootstrap`, for pointwise bands.
        level : float, default=0.9
            The coverage of the bands.
        channels : list of labels or ints, default=None
            The channels to draw. None takes the first four.
        ax : Axes or array of Axes, default=None
            One to divide, or one for each panel. None makes a figure.

        Returns
        -------
        ImpulseResponseDisplay
            The drawn display.
        """
        result = last_step(estimator)[0].impulse_responses(steps)
        is_orthogonal = check_flag(orthogonalized, "orthogonalized")
        quantity = "orthogonalized" if is_orthogonal else "responses"
        draws = None if bootstrap is None else bootstrap.impulse_responses(steps)
        curves = _with_bands(result, draws, quantity, level)
        drawn = channel_positions(result.channel_names, channels)
        return cls(curves, result.channel_names, drawn).plot(ax)

    def _draw(self, ax: Any) -> None:
        self.axes_ = _grid(ax, len(self.channels))
        steps = np.arange(self.curves.shape[2])
        for (row, a), (column, b) in product(enumerate(self.channels), repeat=2):
            panel = self.axes_[row, column]
            panel.axhline(0, color="black", lw=0.6)
            _draw_curves(panel, steps, self.curves[..., a, b])
            panel.locator_params(axis="x", integer=True)
            if row == 0:
                panel.set_title(f"surprise in {self.channel_names[b]}", **PLAIN)
            if column == 0:
                panel.set_ylabel(self.channel_names[a], **PLAIN)
        _finish(self.axes_, "step")


@dataclass(eq=False, repr=False)
class SpectrumDisplay(Display):
    """Each regime's power on the diagonal, and coherence of two channels below it.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    frequencies : ndarray of shape (n_frequencies,)
        In the units of the sampling rate.
    power, coherence : ndarray
        Those of `RegimeSpectra` and then the ends of any bands, on a new first axis.
    channel_names : list of str
        The labels of all channels.
    channels : list of int
        The positions of the channels to draw.

    Attributes
    ----------
    axes_ : ndarray of Axes, of shape (len(channels), len(channels))
        The panels.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import SwitchingStateSpace
    >>> from skssm.datasets import make_switching
    >>> from skssm.switching import SpectrumDisplay
    >>> X, _ = make_switching(300, 2, model="var", random_state=0)
    >>> model = SwitchingStateSpace(model="var", random_state=0).fit(X)
    >>> result = model.bootstrap(X, 20)
    >>> SpectrumDisplay.from_estimator(model, bootstrap=result).axes_.shape
    (2, 2)
    """

    frequencies: NDArray
    power: NDArray
    coherence: NDArray
    channel_names: list[str]
    channels: list[int]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        frequencies: ArrayLike | None = None,
        sampling_rate: float = 1.0,
        *,
        bootstrap: Bootstrap | None = None,
        level: float = 0.9,
        channels: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw a model's `regime_spectra`.

        Parameters
        ----------
        estimator : SwitchingStateSpace, or a Pipeline that ends in one
            The fitted model.
        frequencies : array-like of shape (n_frequencies,), default=None
            From 0 to half the sampling rate. None takes 129 even steps.
        sampling_rate : float, default=1.0
            The number of rows per unit of time.
        bootstrap : Bootstrap, default=None
            The result of this model's `bootstrap`, for pointwise bands.
        level : float, default=0.9
            The coverage of the bands.
        channels : list of labels or ints, default=None
            The channels to draw. None takes the first four.
        ax : Axes or array of Axes, default=None
            One to divide, or one for each panel. None makes a figure.

        Returns
        -------
        SpectrumDisplay
            The drawn display.
        """
        grid = frequencies, sampling_rate
        result = last_step(estimator)[0].regime_spectra(*grid)
        draws = None if bootstrap is None else bootstrap.regime_spectra(*grid)
        power = _with_bands(result, draws, "power", level)
        coherence = _with_bands(result, draws, "coherence", level)
        names = result.channel_names
        drawn = channel_positions(names, channels)
        return cls(result.frequencies, power, coherence, names, drawn).plot(ax)

    def _draw(self, ax: Any) -> None:
        self.axes_ = _grid(ax, len(self.channels))
        names = self.channel_names
        for (row, a), (column, b) in product(enumerate(self.channels), repeat=2):
            panel = self.axes_[row, column]
            if row == column:
                _draw_curves(panel, self.frequencies, self.power[..., a])
                panel.set(yscale="log", ylabel="power")
                panel.set_title(names[a], **PLAIN)
            elif row > column:
                _draw_curves(panel, self.frequencies, self.coherence[..., a, b])
                panel.set(ylim=(0, 1), ylabel="coherence")
                panel.set_title(f"{names[b]}, {names[a]}", **PLAIN)
            else:
                panel.set_axis_off()
        _finish(self.axes_, "frequency")


def _with_bands(
    result: Any, draws: Bootstrap | None, quantity: str, level: float
) -> NDArray:
    estimate = getattr(result, quantity)
    if draws is None:
        return estimate[None]
    own = draws.estimates[quantity]
    if own.shape != estimate.shape or not np.allclose(own, estimate, equal_nan=True):
        raise ValueError("bootstrap must be the result of this model's own bootstrap.")
    return np.stack([estimate, *draws.interval(quantity, level)])


def _grid(ax: Any, count: int) -> NDArray:
    return panels(ax, (count, count), (1.2 + 2.6 * count, 1 + 1.9 * count))


def _draw_curves(ax: Any, x: NDArray, curves: NDArray) -> None:
    for regime, color in enumerate(regime_colors(curves.shape[1])):
        ax.plot(x, curves[0, regime], color=color, label=f"regime {regime}")
        if len(curves) > 1:
            ax.fill_between(x, *curves[1:, regime], color=color, alpha=0.2, lw=0)
    ax.margins(x=0)


def _finish(axes: NDArray, label: str) -> None:
    for panel in axes[-1]:
        panel.set_xlabel(label)
    axes[0, 0].legend(frameon=False, fontsize="small")


@dataclass(eq=False, repr=False)
class ConnectivityDisplay(Display):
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

    def _draw(self, ax: Any) -> None:
        count, n_channels, _ = self.matrices.shape
        ticks = np.arange(0, n_channels, -(-n_channels // _MAX_TICKS))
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
        label = self.quantity.replace("_", " ")
        panel.figure.colorbar(image, panel.inset_axes((1.05, 0, 0.05, 1)), label=label)
