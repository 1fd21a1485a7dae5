"""Each row's distribution given the earlier ones, and where the row fell in it."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, pdtr, stdtr, stdtrit

from skssm.switching._model.parameters import Parameters
from skssm.switching._model.responses import variance_ratio
from skssm.switching._model.statistics import Predictions


def cdf(standardized: NDArray, df: float) -> NDArray:
    return ndtr(standardized) if df == np.inf else stdtr(df, standardized)


def mixture_quantile(
    probability: float, weights: NDArray, means: NDArray, variances: NDArray, df: float
) -> NDArray:
    """Bisect between the quantiles of the parts, which bracket the mixture's."""
    if probability > 0.5:  # the lower tail keeps its digits
        return -mixture_quantile(1 - probability, weights, -means, variances, df)
    weights, scales = weights[:, :, None], np.sqrt(variances).clip(1e-300)
    standard = ndtri(probability) if df == np.inf else stdtrit(df, probability)
    parts = means + standard * scales
    low = parts.min(axis=1, where=weights > 0, initial=np.inf)
    high = parts.max(axis=1, where=weights > 0, initial=-np.inf)
    for _ in range(60):
        middle = (low + high) / 2
        below = (weights * cdf((middle[:, None] - means) / scales, df)).sum(axis=1)
        low, high = np.where(below < probability, (middle, high), (low, middle))
    return high


def without_variance(n_channels: int) -> NDArray:
    """Up to df = 2 the variances are infinite, and the covariances do not exist."""
    return np.where(np.eye(n_channels), np.inf, np.nan)


def mixture_moments(weights: NDArray, means: NDArray) -> tuple[NDArray, NDArray]:
    """Each row's mean, and the covariance between its parts, which lie on axis 1."""
    mean = (weights[:, None] @ means)[:, 0]
    deviations = means - mean[:, None]
    return mean, (deviations.mT * weights[:, None]) @ deviations


def describe(
    predictions: Predictions, values: NDArray, parameters: Parameters
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The fields `mean`, `covariance`, `residuals` and `pit` of `OneStep`."""
    weights, means, variances, noise, spread = predictions
    mean, covariance = mixture_moments(weights, means)
    df = float(parameters.df)
    ratio = variance_ratio(df)
    if ratio < np.inf:
        covariance += ratio * (noise + spread)
    else:
        covariance += without_variance(mean.shape[1])
    if parameters.kind.has_counts:
        parts = _count_pit(values[:, None], means)
    else:
        parts = cdf((values[:, None] - means) / np.sqrt(variances), df)
    return mean, covariance, values - mean, (weights[:, None] @ parts)[:, 0].clip(0, 1)


def _count_pit(counts: NDArray, rates: NDArray) -> NDArray:
    """A seeded, random point within each count's step of the distribution function."""
    below = np.where(counts == 0, 0, pdtr(counts - 1, rates))
    shares = np.random.default_rng(0).random(counts.shape)
    return below + shares * (pdtr(counts, rates) - below)
