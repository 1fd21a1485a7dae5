"""The records that the estimator's methods return."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from skssm._utils.linalg import diagonals
from skssm._utils.validation import check_choice
from skssm.switching._results.tables import by_channel, by_row


class Interval(NamedTuple):
    """The ends of intervals, as two arrays of one shape."""

    lower: NDArray
    upper: NDArray


@dataclass(frozen=True)
class Posterior:
    """Regimes and states, given the rows so far (`filter`) or all rows (`smooth`).

    Attributes
    ----------
    proba : ndarray of shape (n_samples, n_components)
        The probabilities of the regimes.
    states : ndarray
        The expected state: (n_samples, n_components, state_dim) in "observations",
        which has one process per regime, and (n_samples, state_dim) in "dynamics".
        In "var" it is the row with its gaps filled, (n_samples, n_channels).
    covariances : ndarray
        The covariances of `states`, with its last axis twice.
    log_likelihood : float
        The sum of `log_likelihoods`.
    log_likelihoods : ndarray of shape (n_samples,)
        Each row's log density given the earlier rows; 0 if it is not scored.
    index : pandas.Index of shape (n_samples,), or None
        The labels of the rows. A stream gives None for single rows of numbers.
    channel_names : list of str, or None
        The labels of the channels, if those are the state.
    """

    proba: NDArray
    states: NDArray
    covariances: NDArray
    log_likelihood: float
    log_likelihoods: NDArray
    index: pd.Index | None = None
    channel_names: list[str] | None = None

    def to_frame(self, quantity: str = "proba") -> pd.DataFrame:
        """Label the probabilities, the states or the log densities with X's index.

        Parameters
        ----------
        quantity : {"proba", "states", "log_likelihoods"}, default="proba"
            The name of the attribute.

        Returns
        -------
        DataFrame
            A column for each regime, or for each channel or entry of a hidden state.
        """
        check_choice(quantity, "quantity", ("proba", "states", "log_likelihoods"))
        array = getattr(self, quantity)
        if quantity == "proba":
            columns = pd.RangeIndex(array.shape[1], name="regime")
        elif array.ndim == 3:
            axes = [range(size) for size in array.shape[1:]]
            columns = pd.MultiIndex.from_product(axes, names=["regime", "state"])
            array = array.reshape(len(array), len(columns))
        else:
            columns = self.channel_names if quantity == "states" else [quantity]
        return pd.DataFrame(array, self.index, columns)


@dataclass(frozen=True)
class SufficientStatistics:
    """The expected sums of one E-step, over all sequences.

    There are M regimes, N channels and p lags. The state x has r entries and z stacks
    its p lags, newest first; in "var" x is the row y. Sums are weighted by the
    regime's probability, except the first three in "observations", where every
    process runs at every step.

    Attributes
    ----------
    log_likelihood : float
        The total over the scored rows.
    transition_counts : ndarray of shape (M, M)
        The number of steps from regime i to regime j.
    sum_next : ndarray of shape (M, r, r)
        The sum of x x' over the rows that have a predecessor.
    sum_cross : ndarray of shape (M, r, p * r)
        The sum of x z' over those rows.
    sum_lag : ndarray of shape (M, p * r, p * r)
        The sum of z z' over those rows.
    sum_xx : ndarray of shape (M, r, r)
        The sum of x x' over all rows.
    sum_xy : ndarray of shape (M, r, N)
        The sum of x y' over all rows.
    first_mean : ndarray of shape (M, r)
        The mean of a sequence's first x: of each process in "observations", and
        otherwise given each regime. In "var" it is the first scored row.
    first_moment : ndarray of shape (M, r, r)
        Likewise, the mean of x x'.
    """

    log_likelihood: float
    transition_counts: NDArray
    sum_next: NDArray
    sum_cross: NDArray
    sum_lag: NDArray
    sum_xx: NDArray
    sum_xy: NDArray
    first_mean: NDArray
    first_moment: NDArray


@dataclass(frozen=True)
class RegimeMoments:
    """The moments that the channels would have if one regime lasted for ever.

    They are NaN for a regime that is not stationary. Any inputs are held at their
    training means, so the covariances leave out what those add.

    Attributes
    ----------
    mean : ndarray of shape (n_components, n_channels)
        The means, in the units of the data.
    covariance, correlation : ndarray of shape (n_components, n_channels, n_channels)
        Between the channels, observation noise included.
    partial_correlation : ndarray of shape (n_components, n_channels, n_channels)
        The correlation of two channels, given all the others.
    autocorrelation : ndarray of shape (n_components, max_lag + 1, n_channels)
        Of each channel with itself, from lag 0.
    channel_names : list of str
        The labels of the channels.
    """

    mean: NDArray
    covariance: NDArray
    correlation: NDArray
    partial_correlation: NDArray
    autocorrelation: NDArray
    channel_names: list[str]

    def to_frame(self, quantity: str = "correlation") -> pd.DataFrame:
        """Label one of the moments.

        Parameters
        ----------
        quantity : str, default="correlation"
            The name of the attribute.

        Returns
        -------
        DataFrame
            A column for each channel; ``.loc[regime]`` picks one regime's rows.
        """
        options = [name for name in vars(self) if name != "channel_names"]
        array = getattr(self, check_choice(quantity, "quantity", options))
        return by_channel(quantity, array, self.channel_names)


@dataclass(frozen=True)
class OneStep:
    """Each row's distribution given the earlier rows, and where the row fell in it.

    Rows that are conditioned on are NaN throughout.

    Attributes
    ----------
    mean : ndarray of shape (n_samples, n_channels)
        The prediction.
    covariance : ndarray of shape (n_samples, n_channels, n_channels)
        That of its error, which includes the doubt about the regime.
    residuals : ndarray of shape (n_samples, n_channels)
        The row less `mean`; NaN in gaps.
    pit : ndarray of shape (n_samples, n_channels)
        The predicted probability of a value below the one seen; NaN in gaps. Under
        the true model, each channel's are uniform and independent over time. For
        counts, a seeded random share of the probability of the count itself is added.
    channel_names : list of str
        The labels of the channels.
    index : pandas.Index of shape (n_samples,)
        The labels of the rows.
    """

    mean: NDArray
    covariance: NDArray
    residuals: NDArray
    pit: NDArray
    channel_names: list[str]
    index: pd.Index

    @property
    def quantile_residuals(self) -> NDArray:
        """The normal quantiles of `pit`, which are standard under the true model."""
        return ndtri(self.pit.clip(1e-16, 1 - 1e-16))

    def to_frame(self) -> pd.DataFrame:
        """Label the predictions and their errors with X's index and names.

        Returns
        -------
        DataFrame
            "mean", "std" (of the error), "residuals" and "pit" each pick a column for
            each channel.
        """
        arrays = {"mean": self.mean, "std": np.sqrt(diagonals(self.covariance))}
        arrays |= {"residuals": self.residuals, "pit": self.pit}
        return by_row(arrays, self.index, self.channel_names)


@dataclass(frozen=True)
class ImpulseResponses:
    """How the channels would follow a surprise, if one regime lasted for ever.

    A surprise is the error of predicting a row from its past: in "var", an innovation.
    As an array, the record is `responses`.

    Attributes
    ----------
    responses : ndarray of shape (n_components, steps + 1, n_channels, n_channels)
        At ``[regime, step, channel, source]``, the change that follows a surprise of
        one unit in `source` alone. Step 0 is the identity.
    orthogonalized : ndarray of the same shape
        Likewise for a surprise of one standard deviation that may move the later
        channels at once, but not the earlier ones (Cholesky's ordering). For t noise
        without a variance it is one of unit scale.
    channel_names : list of str
        The labels of the channels.
    """

    responses: NDArray
    orthogonalized: NDArray
    channel_names: list[str]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self.responses, dtype=dtype, copy=copy)

    def to_frame(self, quantity: str = "responses") -> pd.DataFrame:
        """Label the responses.

        Parameters
        ----------
        quantity : {"responses", "orthogonalized"}, default="responses"
            The name of the attribute.

        Returns
        -------
        DataFrame
            A row for each regime, step and channel, and a column for each source.
        """
        check_choice(quantity, "quantity", ("responses", "orthogonalized"))
        return by_channel(quantity, getattr(self, quantity), self.channel_names)


@dataclass(frozen=True)
class RegimeSpectra:
    """The spectra that the channels would have if one regime lasted for ever.

    They are NaN for a regime that is not stationary, and leave out any inputs.

    Attributes
    ----------
    frequencies : ndarray of shape (n_frequencies,)
        In the units of the sampling rate.
    power : ndarray of shape (n_components, n_frequencies, n_channels)
        The one-sided density, as `scipy.signal.welch` estimates it. Its integral up to
        half the sampling rate is the channel's variance.
    coherence : ndarray of shape (n_components, n_frequencies, n_channels, n_channels)
        The magnitude-squared coherence, as `scipy.signal.coherence` estimates it.
    channel_names : list of str
        The labels of the channels.
    """

    frequencies: NDArray
    power: NDArray
    coherence: NDArray
    channel_names: list[str]

    def to_frame(self, quantity: str = "power") -> pd.DataFrame:
        """Label the power or the coherence.

        Parameters
        ----------
        quantity : {"power", "coherence"}, default="power"
            The name of the attribute.

        Returns
        -------
        DataFrame
            A column for each channel; ``.loc[regime]`` picks one regime's rows.
        """
        check_choice(quantity, "quantity", ("power", "coherence"))
        array, names = getattr(self, quantity), self.channel_names
        return by_channel(quantity, array, names, frequency=self.frequencies)
