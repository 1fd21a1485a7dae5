"""Confidence intervals from bootstrap replicates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from skssm._utils.validation import check_choice, check_integer, check_level
from skssm.switching._results.records import Interval
from skssm.switching._results.tables import labelled

_RANGES = {
    "transmat": (0, 1),
    "stationary_proba": (0, 1),
    "expected_durations": (1, np.inf),
    "spectral_radius": (0, np.inf),
    "correlation": (-1, 1),
    "partial_correlation": (-1, 1),
    "autocorrelation": (-1, 1),
}


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """Replicates of a fitted model's identified quantities, with regimes matched.

    The quantities are "transmat", "expected_durations", "stationary_proba",
    "spectral_radius" and the five of `RegimeMoments`; in "var" also "intercepts",
    "ar_coefs" and "state_covariances". A hidden state's own parameters depend on its
    arbitrary basis, so they have no intervals.

    Attributes
    ----------
    estimates : dict of ndarray
        The fitted model's values. The first axis is the regime.
    replicates : dict of ndarray
        The same, with a leading axis of replicates. Values are NaN where a
        replicate's regime has too few rows, as are moments where it is not
        stationary. Intervals leave those out.
    channel_names : list of str
        The labels of the channels.
    baseline : int or None
        The regime whose values `relative_to` has subtracted.
    """

    estimates: dict[str, NDArray]
    replicates: dict[str, NDArray]
    channel_names: list[str]
    baseline: int | None = None

    def __repr__(self) -> str:
        count = len(self.replicates["transmat"])
        return f"<Bootstrap: {count} replicates of {', '.join(self.estimates)}>"

    def relative_to(self, regime: int) -> "Bootstrap":
        """Differences from one regime, to test whether the others differ from it.

        Parameters
        ----------
        regime : int
            The regime to subtract, within each replicate.

        Returns
        -------
        Bootstrap
            Of the differences. Its `summary` leaves out the baseline's own zeros.
        """
        j = check_integer(regime, "regime", 0, len(self.estimates["transmat"]) - 1)
        with np.errstate(invalid="ignore"):  # two infinite durations
            estimates = {name: x - x[j] for name, x in self.estimates.items()}
            draws = {name: x - x[:, [j]] for name, x in self.replicates.items()}
        return Bootstrap(estimates, draws, self.channel_names, j)

    def _draws(self, quantity: str) -> pd.DataFrame:
        """A column for each entry. Unlike NumPy, pandas skips NaN without a warning."""
        draws = self.replicates[check_choice(quantity, "quantity", self.estimates)]
        return pd.DataFrame(draws.reshape(len(draws), -1))

    def standard_error(self, quantity: str) -> NDArray:
        """The standard deviation of the replicates.

        Parameters
        ----------
        quantity : str
            A key of `estimates`.

        Returns
        -------
        ndarray
            In the shape and units of the estimate.
        """
        with np.errstate(invalid="ignore"):
            errors = self._draws(quantity).std().to_numpy()
        estimate = self.estimates[quantity]
        return np.where(np.isinf(estimate), 0, errors.reshape(estimate.shape))

    def interval(
        self, quantity: str, level: float = 0.95, method: str = "percentile"
    ) -> Interval:
        """Pointwise confidence intervals, cut to the quantity's possible range.

        Parameters
        ----------
        quantity : str
            A key of `estimates`.
        level : float, default=0.95
            The nominal coverage.
        method : {"percentile", "basic", "normal"}, default="percentile"
            The replicates' quantiles; those quantiles mirrored about the estimate; or
            the estimate plus and minus a multiple of the standard error.

        Returns
        -------
        lower, upper : ndarray
            In the shape and units of the estimate.
        """
        check_choice(method, "method", ("percentile", "basic", "normal"))
        tail, draws = (1 - check_level(level)) / 2, self._draws(quantity)
        estimate = self.estimates[quantity]
        # A regime that is never left lasts for ever.
        with np.errstate(invalid="ignore"):
            if method == "normal":
                reach = ndtri(1 - tail) * self.standard_error(quantity)
                ends = np.stack([estimate - reach, estimate + reach])
            else:
                quantiles = draws.quantile([tail, 1 - tail]).to_numpy()
                ends = quantiles.reshape(2, *estimate.shape)
                ends = 2 * estimate - ends[::-1] if method == "basic" else ends
        ends = np.where(np.isfinite(estimate), ends, estimate)
        if self.baseline is None and quantity in _RANGES:
            ends = ends.clip(*_RANGES[quantity])
        return Interval(*ends)

    def summary(
        self,
        quantity: str = "correlation",
        level: float = 0.95,
        method: str = "percentile",
    ) -> pd.DataFrame:
        """A table of one quantity's estimates, standard errors and intervals.

        Parameters
        ----------
        quantity : str, default="correlation"
            A key of `estimates`.
        level : float, default=0.95
            The nominal coverage.
        method : {"percentile", "basic", "normal"}, default="percentile"
            As in `interval`.

        Returns
        -------
        DataFrame
            A row for each regime and entry. A pair of channels appears once.
        """
        lower, upper = self.interval(quantity, level, method)
        estimate = self.estimates[quantity]
        columns = {
            "estimate": estimate,
            "std_error": self.standard_error(quantity),
            "lower": lower,
            "upper": upper,
        }
        index = labelled(quantity, estimate.shape, self.channel_names)
        table = pd.DataFrame({name: x.ravel() for name, x in columns.items()}, index)
        shown = np.ones(estimate.shape, dtype=bool)
        if "other" in index.names:
            shown = np.triu(shown, "correlation" in quantity)
        if self.baseline is not None:
            shown[self.baseline] = False
        return table[shown.ravel()]
