"""Forecasts: the filter, run on into rows that are all missing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm._utils.validation import check_level
from skssm.switching._model.inference import infer
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.responses import variance_ratio, with_gaussian_noise
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import mix
from skssm.switching._model.transitions import Carry
from skssm.switching._results.one_step import cdf, quantile, without_variance
from skssm.switching._results.records import Interval


@dataclass(frozen=True)
class Forecast:
    """The distribution of the rows that follow a series, with the parameters as known.

    Attributes
    ----------
    mean : ndarray of shape (steps, n_channels)
        The expected rows, in the units of the data.
    covariance : ndarray of shape (steps, n_channels, n_channels)
        Each row's covariance, which includes the doubt about its regime.
    proba : ndarray of shape (steps, n_components)
        The probabilities of the regimes.
    regime_means, regime_variances : ndarray of shape (steps, n_components, n_channels)
        Each channel's mean and variance, given the regime at that step.
    regime_scales : ndarray of shape (steps, n_components, n_channels)
        Likewise the scales that `interval` uses: the standard deviations, or those
        of the t law. Beyond one step, that law is an approximation: after 20 steps with
        df = 4 and a lag of 0.95, the 50, 80 and 95% intervals hold 42, 74 and 95%.
    df : float
        The degrees of freedom; infinite for Gaussian noise. Variances are infinite up
        to 2.
    """

    mean: NDArray
    covariance: NDArray
    proba: NDArray
    regime_means: NDArray
    regime_variances: NDArray
    regime_scales: NDArray
    df: float

    def interval(self, level: float = 0.95) -> Interval:
        """Equal-tailed prediction intervals, from the mixture over the regimes.

        Parameters
        ----------
        level : float, default=0.95
            The probability that a value falls inside.

        Returns
        -------
        lower, upper : ndarray of shape (steps, n_channels)
            The ends of the intervals.
        """
        tail = (1 - check_level(level)) / 2
        mixture = self.proba[:, :, None], self.regime_scales.clip(1e-300), self.df
        return Interval(
            _quantile(tail, self.regime_means, *mixture),
            -_quantile(tail, -self.regime_means, *mixture),
        )


def _quantile(
    tail: float, means: NDArray, weights: NDArray, deviations: NDArray, df: float
) -> NDArray:
    """Bisect between the quantiles of the parts, which bracket the mixture's."""
    parts = means + quantile(tail, df) * deviations
    low = parts.min(axis=1, where=weights > 0, initial=np.inf)
    high = parts.max(axis=1, where=weights > 0, initial=-np.inf)
    for _ in range(60):
        middle = (low + high) / 2
        with np.errstate(over="ignore"):
            below = (weights * cdf((middle[:, None] - means) / deviations, df)).sum(1)
        low, high = np.where(below < tail, (middle, high), (low, middle))
    return high


def forecast(rows: Rows, parameters: Parameters, carry: Carry | None) -> Forecast:
    """The distribution of `rows`, which are all missing and follow the `carry`."""
    check_fits_in_memory(rows, parameters.sizes, keeps_states=True, n_workers=1)
    proba, means, covariances = _moments(rows, with_gaussian_noise(parameters), carry)
    scales, ratio = np.sqrt(diagonals(covariances)), variance_ratio(parameters.df)
    if 1 < ratio < np.inf:
        covariances = _moments(rows, with_gaussian_noise(parameters, ratio), carry)[2]
    with np.errstate(all="ignore"):
        mean, covariance = mix(proba, means, covariances)
    if not np.isfinite(covariance).all():
        raise ValueError(
            "The forecast overflows: X is far beyond the model's range, or a regime is "
            "explosive. Forecast fewer steps, or fit with max_spectral_radius=1."
        )
    variances = diagonals(covariances).copy()
    if ratio == np.inf:
        variances[:], covariance[:] = np.inf, without_variance(mean.shape[1])
    df = float(parameters.df)
    return Forecast(mean, covariance, proba, means, variances, scales, df)


def _moments(
    rows: Rows, parameters: Parameters, carry: Carry | None
) -> tuple[NDArray, NDArray, NDArray]:
    inference = infer(rows, parameters, None, len(rows), carry)
    with np.errstate(all="ignore"):
        means, covariances = inference.regime_rows()
    if not np.isfinite(inference.chain.log_likelihoods).all():
        covariances[:] = np.nan
    return inference.proba, means, covariances
