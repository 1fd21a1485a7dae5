"""The records that the estimator's methods return."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from numpy.typing import NDArray

from skssm._utils.validation import check_choice
from skssm.switching._results.tables import labelled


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
    """

    proba: NDArray
    states: NDArray
    covariances: NDArray
    log_likelihood: float
    log_likelihoods: NDArray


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

    They are NaN for a regime that is not stationary.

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
        index = labelled(quantity, array.shape, self.channel_names)
        rows = index[:: array.shape[-1]].droplevel(-1)
        return pd.DataFrame(array.reshape(len(rows), -1), rows, self.channel_names)
