"""A display of each regime's connectivity."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skssm._utils.pipelines import last_step
from skssm._utils.plotting import PLAIN, Display, panels
from skssm._utils.validation import check_choice

_MAX_TICKS = 32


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
