"""From the chains' draws to weights for the fitted models, and their Monte Carlo error.

The draws fall in two parts. The *evaluated* models were fitted before the chains ran:
their relative weights are exact, and the draws tell only their total. The others are
*sampled*: a fitted draw stands for the many models that were never fitted.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from skssm.frontier._selection.space import as_subsets

# Matching a column's frequency with fewer draws than this for it, or for each matched
# column, would make the weights wild.
_DRAWS_TO_MATCH = 8
_MATCH_RIDGE = 0.05  # in draws; it keeps a frequency that cannot be matched harmless
_MATCH_STEPS = 30


class Models(NamedTuple):
    """Fitted models, as rows of a boolean matrix."""

    masks: NDArray
    exact: NDArray  # their scores
    drawn: NDArray  # the scores by which the chains moved


class InclusionEstimate(NamedTuple):
    weights: dict[int, float]
    std_errors: NDArray  # of the inclusion probabilities
    effective_share: float  # of the fitted draws, given their unequal weights


class Tally:
    """Each chain's counts of both parts, and of each column in its sampled draws."""

    def __init__(self, masks: NDArray, is_evaluated: NDArray) -> None:
        self.n_evaluated = is_evaluated.sum(axis=1)
        self.n_sampled = masks.shape[1] - self.n_evaluated
        self.sampled_sums = masks.sum(axis=1, where=~is_evaluated[..., None])
        self.sampled_mean = self.sampled_sums.sum(axis=0) / max(self.n_sampled.sum(), 1)

    def std_errors(self, evaluated_mean: NDArray, share: float) -> NDArray:
        """Return the errors that the spread between the independent chains shows.

        The evaluated models have this mean inclusion, and this share of the weight.
        """
        mean = share * evaluated_mean + (1 - share) * self.sampled_mean
        evaluated = np.outer(self.n_evaluated, evaluated_mean - mean)
        sampled = self.sampled_sums - np.outer(self.n_sampled, mean)
        parts = share * evaluated / max(self.n_evaluated.sum(), 1)
        parts += (1 - share) * sampled / max(self.n_sampled.sum(), 1)
        return np.sqrt(len(parts) * parts.var(axis=0, ddof=1))

    def own_errors(self, evaluated: Models) -> NDArray:
        """Return those errors for the distribution that the chains drew from."""
        share = self.n_evaluated.sum() / (self.n_evaluated + self.n_sampled).sum()
        return self.std_errors(softmax(evaluated.drawn) @ evaluated.masks, share)


def weigh(tally: Tally, evaluated: Models, sampled: Models) -> InclusionEstimate:
    """Weigh the evaluated models, and the fitted draws, which may repeat a model.

    Those draws are first made to match the columns' frequencies in all sampled draws,
    which the chains know far better. Only the correction from the drawn scores to the
    exact ones is then left to the few fits.
    """
    n_evaluated, n_sampled = max(tally.n_evaluated.sum(), 1), tally.n_sampled.sum()
    log_evaluated = evaluated.exact - logsumexp(evaluated.drawn) + np.log(n_evaluated)
    evaluated_mean = softmax(evaluated.exact) @ evaluated.masks
    subsets = as_subsets(evaluated.masks)
    if not np.isfinite(sampled.exact).any():
        weights = dict(zip(subsets, softmax(log_evaluated).tolist(), strict=True))
        return InclusionEstimate(weights, tally.own_errors(evaluated), 1.0)

    matched = _columns_to_match(tally.sampled_mean, len(sampled.masks))
    design = sampled.masks[:, matched] - tally.sampled_mean[matched]
    log_ratios = sampled.exact - sampled.drawn
    log_sampled = np.log(n_sampled * _matching_weights(design)) + log_ratios
    joint = softmax(np.r_[log_evaluated, log_sampled])
    of_evaluated, of_sampled = np.split(joint, [len(log_evaluated)])
    weights = dict(zip(subsets, of_evaluated.tolist(), strict=True))
    for subset, weight in zip(as_subsets(sampled.masks), of_sampled, strict=True):
        weights[subset] = weights.get(subset, 0.0) + weight

    variance = tally.std_errors(evaluated_mean, of_evaluated.sum()) ** 2
    ratios = softmax(log_ratios)
    if len(ratios) < n_sampled or np.ptp(ratios):
        mean = of_evaluated.sum() * evaluated_mean + of_sampled @ sampled.masks
        parts = of_sampled.sum() * ratios[:, None] * (sampled.masks - mean)
        variance += _unexplained(parts, design)
    return InclusionEstimate(weights, np.sqrt(variance), effective_share(log_ratios))


def effective_share(log_ratios: NDArray) -> float:
    """Return how many draws of equal weight these are worth, as a share of them."""
    if not np.isfinite(log_ratios).any():
        return 0.0
    weights = softmax(log_ratios)
    return 1 / (weights @ weights) / len(weights)


def _columns_to_match(frequencies: NDArray, n_draws: int) -> NDArray:
    rarer = np.minimum(frequencies, 1 - frequencies)
    columns = np.argsort(-rarer, kind="stable")[: n_draws // _DRAWS_TO_MATCH]
    return columns[rarer[columns] * n_draws >= _DRAWS_TO_MATCH]


def _matching_weights(design: NDArray) -> NDArray:
    """Return the weights of most entropy that give the columns a mean of zero."""
    tilt = np.zeros(design.shape[1])
    ridge = _MATCH_RIDGE / len(design)
    for _ in range(_MATCH_STEPS):
        weights = softmax(design @ tilt)
        mean = weights @ design
        gradient = mean + ridge * tilt
        if np.abs(gradient).max(initial=0) < 1e-8:
            break
        hessian = (design.T * weights) @ design - np.outer(mean, mean)
        step = np.linalg.solve(hessian + ridge * np.eye(len(tilt)), gradient)
        tilt -= step / max(1, np.abs(step).max())
    return weights


def _unexplained(parts: NDArray, design: NDArray) -> NDArray:
    """Return the variance of each column's sum that matching on `design` leaves."""
    design = np.c_[np.ones(len(design)), design]
    coef = np.linalg.pinv(design.T @ design, 1e-10, hermitian=True) @ (design.T @ parts)
    squares = ((parts - design @ coef) ** 2).sum(axis=0)
    n, k = design.shape
    # Fitting the coefficients hides some variance, and adds as much again.
    return squares * (n / max(n - k, 1)) ** 2
