"""Axes, colours and labels that all displays share. matplotlib is imported on use."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# Okabe and Ito's colours, which the common kinds of colour blindness keep apart.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")

# Text properties under which a name with "$" or "_" is not read as mathematics.
PLAIN = {"parse_math": False, "usetex": False}


class Display(ABC):
    """A record of what to draw, which keeps the axes that it was last drawn in."""

    axes_: NDArray

    @abstractmethod
    def _draw(self, ax: Any) -> None:
        """Set `axes_`, and draw in them."""

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes or array of Axes, default=None
            As in :meth:`from_estimator`.

        Returns
        -------
        self
            This display.
        """
        self._draw(ax)
        self.figure_ = self.axes_.flat[0].figure
        return self


def panels(
    ax: Any, shape: tuple[int, int], figsize: tuple[float, float], **grid: Any
) -> NDArray:
    """Return an array of axes: in a new figure, within one `ax`, or those given."""
    import matplotlib.pyplot as plt

    if ax is None:
        figure = plt.figure(figsize=figsize, layout="constrained")
        return figure.subplots(*shape, squeeze=False, gridspec_kw=grid)
    if np.size(ax) == np.prod(shape):
        return np.reshape(ax, shape)
    if np.ndim(ax):
        raise ValueError(
            f"ax must be one Axes, or {shape[0]} x {shape[1]} of them; got "
            f"{np.size(ax)}."
        )
    ax.set_axis_off()
    cell = ax.get_subplotspec()
    if cell is None:  # axes that were placed by hand
        left, bottom, right, top = ax.get_position().extents
        cell = ax.figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
    return cell.subgridspec(*shape, **grid).subplots(squeeze=False)


def interval_rows(ax: Any, estimate: NDArray, lower: NDArray, upper: NDArray) -> None:
    """Draw a dot and its interval on each row, from the top down."""
    rows = np.arange(len(estimate))
    ax.hlines(rows, lower, upper, color=COLORS[4])
    ax.plot(estimate, rows, "o", color=COLORS[0], markersize=4)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.grid(axis="x", alpha=0.3)
