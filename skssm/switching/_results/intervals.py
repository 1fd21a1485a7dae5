"""Confidence intervals from bootstrap replicates."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from skssm._utils.memory import check_memory
from skssm._utils.validation import check_choice, check_integer, check_level
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.responses import (
    impulse_responses,
    read_frequencies,
    spectra,
)
from skssm.switching._results.records import Interval
from skssm.switching._results.tables import QUANTITIES, labelled

_METHODS = ("conservative", "percentile", "basic", "normal")


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """Replicates of a fitted model's identified quantities, with regimes matched.

    The quantities are "transmat", "expected_durations", "stationary_proba",
    "spectral_radius" and the five of `RegimeMoments`; in "var" also "intercepts",
    "ar_coefs" and "state_covariances", or for counts "rates"; and "exog_coefs",
    "transition_coefs" and "df" if the model has them. A hidden state's own parameters
    depend on its arbitrary basis, so they have no intervals. Two methods derive
    responses and spectra.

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
    _labels: dict[str, Any] = field(default_factory=dict)  # of further axes, by name
    # The fitted model and then each replicate's, with its degenerate regimes.
    _models: list[tuple[Parameters, NDArray]] = field(default_factory=list)

    def __repr__(self) -> str:
        count = len(next(iter(self.replicates.values())))
        return f"<Bootstrap: {count} replicates of {', '.join(self.estimates)}>"

    def relative_to(self, regime: int) -> Self:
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
        n_regimes = len(next(iter(self.estimates.values())))
        j = check_integer(regime, "regime", 0, n_regimes - 1)
        with np.errstate(invalid="ignore"):  # two infinite durations
            estimates = {name: x - x[j] for name, x in self.estimates.items()}
            draws = {name: x - x[:, [j]] for name, x in self.replicates.items()}
        return replace(self, estimates=estimates, replicates=draws, baseline=j)

    def impulse_responses(self, steps: int = 10) -> Self:
        """The replicates of the model's `impulse_responses`.

        Parameters
        ----------
        steps : int, default=10
            The last step.

        Returns
        -------
        Bootstrap
            Of the quantities "responses" and "orthogonalized".
        """
        steps = check_integer(steps, "steps", 0)
        return self._derived(lambda model: impulse_responses(model, steps))

    def regime_spectra(
        self, frequencies: ArrayLike | None = None, sampling_rate: float = 1.0
    ) -> Self:
        """The replicates of the model's `regime_spectra`.

        Parameters
        ----------
        frequencies : array-like of shape (n_frequencies,), default=None
            From 0 to half the sampling rate. None takes 129 even steps.
        sampling_rate : float, default=1.0
            The number of rows per unit of time.

        Returns
        -------
        Bootstrap
            Of the quantities "power" and "coherence".
        """
        grid, rate = read_frequencies(frequencies, sampling_rate)
        derived = self._derived(lambda model: spectra(model, grid, rate))
        return replace(derived, _labels=self._labels | {"frequency": grid})

    def _derived(self, function: Callable[[Parameters], dict[str, NDArray]]) -> Self:
        (fitted, _), *others = self._models
        estimates = function(fitted)
        size = 3.0 * len(others) * sum(array.nbytes for array in estimates.values())
        what = f"Keeping {' and '.join(estimates)} for {len(others):,} replicates"
        check_memory(size, what, "Ask for fewer steps or frequencies.")
        draws = {
            name: np.empty((len(others), *x.shape)) for name, x in estimates.items()
        }
        for k, (model, degenerate) in enumerate(others):
            for name, array in function(model).items():
                draws[name][k] = array
                draws[name][k, degenerate & QUANTITIES[name].needs_rows] = np.nan
        derived = replace(self, estimates=estimates, replicates=draws, baseline=None)
        return derived if self.baseline is None else derived.relative_to(self.baseline)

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
        self, quantity: str, level: float = 0.95, method: str = "conservative"
    ) -> Interval:
        """Pointwise confidence intervals, cut to the quantity's possible range.

        Parameters
        ----------
        quantity : str
            A key of `estimates`.
        level : float, default=0.95
            The nominal coverage.
        method : str, default="conservative"
            "percentile" takes the replicates' quantiles, "basic" mirrors those about
            the estimate, and "normal" adds a multiple of the standard error to either
            side of it. These cover too little where estimates are biased, as lags and
            variances are. "conservative" spans the percentile interval and a normal one
            that is widened by the bias, on a scale that suits the quantity.

        Returns
        -------
        lower, upper : ndarray
            In the shape and units of the estimate.
        """
        check_choice(method, "method", _METHODS)
        tail, draws = (1 - check_level(level)) / 2, self._draws(quantity)
        estimate = self.estimates[quantity]
        # A regime that is never left lasts for ever.
        with np.errstate(all="ignore"):
            if method == "normal":
                reach = ndtri(1 - tail) * self.standard_error(quantity)
                ends = np.stack([estimate - reach, estimate + reach])
            else:
                quantiles = draws.quantile([tail, 1 - tail]).to_numpy()
                ends = quantiles.reshape(2, *estimate.shape)
                ends = 2 * estimate - ends[::-1] if method == "basic" else ends
            if method == "conservative":
                spans = np.r_[ends, self._bias_widened(quantity, ndtri(1 - tail))]
                ends = np.stack([np.fmin.reduce(spans), np.fmax.reduce(spans)])
        ends = np.where(np.isfinite(estimate), ends, estimate)
        if self.baseline is None:
            ends = ends.clip(*QUANTITIES[quantity].limits)
        return Interval(*ends)

    def _bias_widened(self, quantity: str, reach: float) -> NDArray:
        """The ends of two normal intervals: at the replicates' mean, and against it.

        The second is twice the bias from the estimate. Replicates of a model that is
        too calm and too little persistent understate both the bias and the spread.
        """
        estimate, draws = self.estimates[quantity], self.replicates[quantity]
        scale = QUANTITIES[quantity].scale if self.baseline is None else None
        forth, back = scale or (np.positive, np.positive)
        is_scaled = np.eye(estimate.shape[-1]) if "covariance" in quantity else True
        centre, draws = (np.where(is_scaled, forth(x), x) for x in (estimate, draws))
        errors = pd.DataFrame((draws - centre).reshape(len(draws), -1))
        bias, spread = errors.mean().to_numpy(), reach * errors.std().to_numpy()
        shifts = [k * bias + sign * spread for k in (1, -2) for sign in (-1, 1)]
        ends = centre + np.reshape(shifts, (4, *centre.shape))
        return np.where(is_scaled, back(ends), ends)

    def summary(
        self,
        quantity: str = "correlation",
        level: float = 0.95,
        method: str = "conservative",
    ) -> pd.DataFrame:
        """A table of one quantity's estimates, standard errors and intervals.

        Parameters
        ----------
        quantity : str, default="correlation"
            A key of `estimates`.
        level : float, default=0.95
            The nominal coverage.
        method : str, default="conservative"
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
        index = labelled(quantity, estimate.shape, self.channel_names, **self._labels)
        table = pd.DataFrame({name: x.ravel() for name, x in columns.items()}, index)
        shown = np.ones(estimate.shape, dtype=bool)
        if "other" in index.names:
            shown = np.triu(shown, "correlation" in quantity or quantity == "coherence")
        if self.baseline is not None:
            shown[self.baseline] = False
        return table[shown.ravel()]
