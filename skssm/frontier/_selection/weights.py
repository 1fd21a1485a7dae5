"""From the chains' draws to weights for the fitted models, and their Monte Carlo error.

The draws fall in two parts. Within the *head*, the models that were fitted before the
chains ran, relative weights are known exactly, and the draws tell only their total.
In the *tail*, a fitted draw stands for the many models that were never fitted.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

# Matching a column's frequency with fewer draws than this for it, or for each matched
# column, would make the weights wild.
_DRAWS_TO_MATCH = 8
_MATCH_RIDGE = 0.05  # in draws; it keeps a frequency that cannot be matched harmless
_MATCH_STEPS = 30


class Models(NamedTuple):
    """Fitted models, as rows of a boolean matrix."""

    subsets: list[int]
    masks: NDArray
    exact: NDArray  # their scores
    drawn: NDArray  # the scores by which the chains moved


class Estimate(NamedTuple):
    weights: dict[int, float]
    std_errors: NDArray  # of the inclusion probabilities
    effective_share: float  # of the tail's fitted draws, given their unequal weights


class Tally(NamedTuple):
    """Counts for each chain."""

    n_head: NDArray  # (chains,)
    n_tail: NDArray  # (chains,)
    tail_sums: NDArray  # (chains, columns): the draws in the tail that have the column

    @classmethod
    def of(cls, masks: NDArray, in_head: NDArray) -> "Tally":
        sums = masks.sum(axis=1, where=~in_head[..., None])
        return cls(in_head.sum(axis=1), (~in_head).sum(axis=1), sums)

    @property
    def tail_mean(self) -> NDArray:
        return self.tail_sums.sum(axis=0) / max(self.n_tail.sum(), 1)

    def std_errors(self, head_mean: NDArray, head_share: float) -> NDArray:
        """Return the errors that the spread between the independent chains shows."""
        mean = head_share * head_mean + (1 - head_share) * self.tail_mean
        head = np.outer(self.n_head, head_mean - mean) / max(self.n_head.sum(), 1)
        tail = self.tail_sums - np.outer(self.n_tail, mean)
        parts = head_share * head + (1 - head_share) / max(self.n_tail.sum(), 1) * tail
        return np.sqrt(len(parts) * parts.var(axis=0, ddof=1))

    def own_errors(self, head: Models) -> NDArray:
        """Return those errors for the distribution that the chains drew from."""
        share = self.n_head.sum() / (self.n_head + self.n_tail).sum()
        return self.std_errors(softmax(head.drawn) @ head.masks, share)


def weigh(tally: Tally, head: Models, tail: Models) -> Estimate:
    """Weigh the head, and the fitted draws from the tail, which may repeat a model.

    Those draws are first made to match the columns' frequencies in the whole tail,
    which the chains know far better. Only the correction from the drawn scores to the
    exact ones is then left to the few fits.
    """
    n_head, n_tail = max(tally.n_head.sum(), 1), tally.n_tail.sum()
    log_head = head.exact - logsumexp(head.drawn) + np.log(n_head)
    head_mean = softmax(head.exact) @ head.masks
    if not np.isfinite(tail.exact).any():
        weights = dict(zip(head.subsets, softmax(log_head).tolist(), strict=True))
        return Estimate(weights, tally.own_errors(head), 1.0)

    matched = _columns_to_match(tally.tail_mean, len(tail.masks))
    design = tail.masks[:, matched] - tally.tail_mean[matched]
    log_ratios = tail.exact - tail.drawn
    log_tail = np.log(n_tail * _matching_weights(design)) + log_ratios
    of_head, of_tail = np.split(softmax(np.r_[log_head, log_tail]), [len(log_head)])
    weights = dict(zip(head.subsets, of_head.tolist(), strict=True))
    for subset, weight in zip(tail.subsets, of_tail.tolist(), strict=True):
        weights[subset] = weights.get(subset, 0.0) + weight

    variance = tally.std_errors(head_mean, of_head.sum()) ** 2
    ratios = softmax(log_ratios)
    if len(ratios) < n_tail or np.ptp(ratios):
        mean = of_head.sum() * head_mean + of_tail @ tail.masks
        parts = of_tail.sum() * ratios[:, None] * (tail.masks - mean)
        variance += _unexplained(parts, design)
    return Estimate(weights, np.sqrt(variance), effective_share(log_ratios))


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
