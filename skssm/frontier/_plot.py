"""Displays of a selector's averages, and of firms ranked by efficiency."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from skssm._utils.frames import as_frame
from skssm._utils.pipelines import transformed
from skssm._utils.plotting import COLORS, PLAIN, Display, interval_rows, panels
from skssm._utils.validation import check_integer, check_level
from skssm.frontier._base import find_frontier
from skssm.frontier._input.periods import read_times

_MAX_NAMES = 60
_ROUNDING = 1e-9  # a firm whose rows differ by less is drawn only once


@dataclass(eq=False, repr=False)
class InclusionDisplay(Display):
    """Inclusion probabilities, beside the averaged coefficients and their intervals.

    An interval is the normal one, from the standard error of the selector's `summary`.
    It is only a rough guide where inclusion is low, and the average has a spike at
    zero. Make one with :meth:`from_estimator`.

    Parameters
    ----------
    table : DataFrame
        A row for each term, with ``inclusion``, ``estimate``, ``lower`` and ``upper``.
    level : float
        The coverage of the intervals.

    Attributes
    ----------
    axes_ : ndarray of Axes
        Those of the probabilities and of the coefficients.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import StochasticFrontierSelector
    >>> from skssm.datasets import make_frontier
    >>> from skssm.frontier import InclusionDisplay
    >>> selector = StochasticFrontierSelector().fit(*make_frontier(random_state=0))
    >>> InclusionDisplay.from_estimator(selector).table.shape
    (5, 4)
    """

    table: pd.DataFrame
    level: float

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, level: float = 0.95, max_terms: int = 40, ax: Any = None
    ) -> Self:
        """Draw a selector's terms, the most probable first.

        Parameters
        ----------
        estimator : StochasticFrontierSelector, or a Pipeline that ends in one
            The fitted selector, which may be in a :class:`TranslogFrontier`.
        level : float, default=0.95
            The coverage of the intervals.
        max_terms : int, default=40
            The most terms to draw.
        ax : Axes or array of Axes, default=None
            One to divide, or two. None makes a figure.

        Returns
        -------
        InclusionDisplay
            The drawn display.
        """
        selector = find_frontier(estimator, "estimator")[1]
        terms = selector.summary().iloc[int(selector.specification_["fit_intercept"]) :]
        terms = terms.iloc[: len(selector.term_names_)]
        reach = ndtri((1 + check_level(level)) / 2) * terms["std_error"]
        table = terms[["inclusion", "estimate"]].assign(
            lower=terms["estimate"] - reach, upper=terms["estimate"] + reach
        )
        order = np.argsort(-table["inclusion"].to_numpy().round(3), kind="stable")
        shown = order[: check_integer(max_terms, "max_terms", 1)]
        return cls(table.iloc[shown], level).plot(ax)

    def _draw(self, ax: Any) -> None:
        table, rows = self.table, np.arange(len(self.table))
        self.axes_ = left, right = panels(ax, (1, 2), (8.5, 1 + 0.26 * len(rows)))[0]
        left.barh(rows, table["inclusion"], color=COLORS[0])
        left.set(xlabel="inclusion probability", xlim=(0, 1))
        left.set_yticks(rows, table.index, **PLAIN)
        right.axvline(0, color="black", lw=0.8)
        interval_rows(right, table["estimate"], table["lower"], table["upper"])
        right.set_xlabel(f"averaged coefficient, {100 * self.level:g}% interval")
        right.set_yticks(rows, [""] * len(rows))
        left.set_ylim(right.get_ylim())


@dataclass(eq=False, repr=False)
class EfficiencyDisplay(Display):
    """Firms ranked by efficiency, with intervals.

    Up to 60 firms are named. Make one with :meth:`from_estimator`.

    Parameters
    ----------
    table : DataFrame
        A row for each firm, best first, with ``efficiency``, ``lower`` and ``upper``.
    level : float
        The coverage of the intervals.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        The figure that holds them.

    Examples
    --------
    >>> from skssm import StochasticFrontierRegressor
    >>> from skssm.datasets import make_frontier
    >>> from skssm.frontier import EfficiencyDisplay
    >>> X, y = make_frontier(random_state=0)
    >>> model = StochasticFrontierRegressor().fit(X, y)
    >>> EfficiencyDisplay.from_estimator(model, X, y).table.shape
    (200, 3)
    """

    table: pd.DataFrame
    level: float

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        component: str = "overall",
        level: float = 0.95,
        ax: Any = None,
    ) -> Self:
        """Estimate the firms' efficiencies, and draw them.

        Parameters
        ----------
        estimator : frontier regressor or selector, or a Pipeline that ends in one
            The fitted model, which may be in a :class:`TranslogFrontier`.
        X : table of shape (n_samples, n_features)
            Firms are named by `entity_column`, or else by the index. Where efficiency
            changes over time, a firm is drawn in its last period, or without a
            `time_column` once for each row.
        y : array-like of shape (n_samples,), default=None
            As the estimator took it in `fit`.
        component : {"overall", "transient", "persistent"}, default="overall"
            Which efficiency to draw, as in the estimator's `efficiency`.
        level : float, default=0.95
            The coverage of the intervals.
        ax : Axes, default=None
            None makes a figure.

        Returns
        -------
        EfficiencyDisplay
            The drawn display.
        """
        steps, model, encode = find_frontier(estimator, "estimator")
        X, y = encode(transformed(steps, X), y)
        values = [
            model.efficiency(X, y, component=component),
            model.efficiency_interval(X, y, level, component=component),
        ]
        frame, design = as_frame(X), model.design_
        table = pd.DataFrame(
            np.column_stack(values), frame.index, ["efficiency", "lower", "upper"]
        )
        if design["entity"] is not None:
            table.index = pd.Index(frame.iloc[:, design["entity"]])
            spreads = table.groupby(table.index.to_numpy()).std()
            varies = (spreads > _ROUNDING).any(axis=None)
            if varies and design["time"] is not None:
                periods, _ = read_times(frame.iloc[:, design["time"]])
                table = table.iloc[np.argsort(periods)]
            if not varies or design["time"] is not None:
                table = table[~table.index.duplicated(keep="last")]
        ranked = table.sort_values("efficiency", ascending=False, kind="stable")
        return cls(ranked, level).plot(ax)

    def _draw(self, ax: Any) -> None:
        table, named = self.table, len(self.table) <= _MAX_NAMES
        size = (6.5, 1 + 0.17 * len(table) if named else 5)
        self.axes_ = panels(ax, (1, 1), size)[0]
        self.ax_ = ax = self.axes_.item()
        interval_rows(ax, table["efficiency"], table["lower"], table["upper"])
        ax.set_xlabel(f"efficiency, {100 * self.level:g}% interval")
        if named:
            names = [str(name) for name in table.index]
            ax.set_yticks(range(len(table)), names, fontsize="small", **PLAIN)
        else:
            ax.set_ylabel("firms that rank higher")
