"""Criteria, and averages over distinct models."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from skssm.frontier._fit.posterior import resample

# The models that share this last part of the weight change no prediction visibly.
NEGLIGIBLE_WEIGHT = 1e-7


class Average(NamedTuple):
    estimate: NDArray
    std_error: NDArray
    prob_positive: NDArray


def information_criteria(
    log_likelihood: Any, n_parameters: Any, n_rows: float
) -> dict[str, Any]:
    return {
        "bic": n_parameters * np.log(n_rows) - 2 * log_likelihood,
        "aic": n_parameters * 2 - 2 * log_likelihood,
    }


def average(weights: NDArray, values: NDArray, std_errors: NDArray) -> Average:
    """Average each parameter, a column that is zero in the models without it.

    The standard error counts the spread between models as well as within them.
    """
    result = np.empty((3, values.shape[1]))
    for j, (value, error) in enumerate(zip(values.T, std_errors.T, strict=True)):
        mean = weights @ value
        variance = weights @ (error**2 + (value - mean) ** 2)
        uncertain = error > 0
        positive = (value > 0).astype(float)
        positive[uncertain] = ndtr(value[uncertain] / error[uncertain])
        result[:, j] = mean, np.sqrt(variance), min(weights @ positive, 1.0)
    return Average(*result)


def thinned(weights: NDArray, count: int) -> NDArray:
    """Move the weight to about `count` models. Heavier ones than 1 / count keep theirs.

    The rest is shared equally by a systematic sample of the others.
    """
    if np.count_nonzero(weights) <= count:
        return weights
    is_heavy = weights >= 1 / count
    result, light = is_heavy * weights, ~is_heavy * weights
    picks, counts = resample(light, max(count - is_heavy.sum(), 1))
    result[picks] += counts / counts.sum() * light.sum()
    return result
