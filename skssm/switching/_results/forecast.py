"""Forecasts: the filter, run on into rows that are all missing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from skssm._utils.linalg import diagonals
from skssm._utils.validation import check_level
from skssm.switching._model.inference import infer
from skssm.switching._model.memory import check_fits_in_memory, check_forecast_fits
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows, starts_of
from skssm.switching._model.statistics import mix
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
    """

    mean: NDArray
    covariance: NDArray
    proba: NDArray
    regime_means: NDArray
    regime_variances: NDArray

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
        mixture = self.proba[:, :, None], np.sqrt(self.regime_variances).clip(1e-300)
        return Interval(
            _quantile(tail, self.regime_means, *mixture),
            -_quantile(tail, -self.regime_means, *mixture),
        )


def _quantile(
    tail: float, means: NDArray, weights: NDArray, deviations: NDArray
) -> NDArray:
    """Bisect between the quantiles of the parts, which bracket the mixture's."""
    parts = means + ndtri(tail) * deviations
    low = parts.min(axis=1, where=weights > 0, initial=np.inf)
    high = parts.max(axis=1, where=weights > 0, initial=-np.inf)
    for _ in range(60):
        middle = (low + high) / 2
        with np.errstate(over="ignore"):
            below = (weights * ndtr((middle[:, None] - means) / deviations)).sum(axis=1)
        low, high = np.where(below < tail, (middle, high), (low, middle))
    return high


def forecast(rows: Rows, parameters: Parameters, steps: int) -> Forecast:
    """The distribution of the `steps` rows that follow one sequence."""
    check_forecast_fits(parameters.sizes, steps)
    values = np.pad(rows.values, ((0, steps), (0, 0)), constant_values=np.nan)
    rows = Rows(values, starts_of(np.array([len(values)])))
    check_fits_in_memory(rows, parameters.sizes, keeps_states=False, n_workers=1)
    inference = infer(rows, parameters, None, n_kept=steps)
    proba = inference.proba[-steps:].copy()
    with np.errstate(all="ignore"):
        means, covariances = inference.regime_rows()
        mean, covariance = mix(proba, means, covariances)
    if not np.isfinite(covariance.sum() + np.sum(inference.chain.log_likelihoods)):
        raise ValueError(
            "The forecast overflows: X is far beyond the model's range, or a regime is "
            "explosive. Forecast fewer steps, or fit with max_spectral_radius=1."
        )
    return Forecast(mean, covariance, proba, means, diagonals(covariances).copy())
