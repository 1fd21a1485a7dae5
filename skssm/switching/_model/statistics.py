"""What an E-step hands to the M-step."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import inverse, symmetric


class Regression(NamedTuple):
    """Each regime's weighted sums for the regression of a target y on x."""

    gram: NDArray  # x x'
    cross: NDArray  # y x'
    square: NDArray  # y y'
    weight: NDArray

    @classmethod
    def from_moments(cls, moments: NDArray, n_regressors: int, weight: NDArray) -> Self:
        """Split the sums of (x, y) (x, y)'."""
        x, y = slice(n_regressors), slice(n_regressors, None)
        return cls(moments[:, x, x], moments[:, y, x], moments[:, y, y], weight)

    def moments(self) -> NDArray:
        """The inverse of `from_moments`."""
        upper = np.concatenate([self.gram, self.cross.mT], axis=2)
        lower = np.concatenate([self.cross, self.square], axis=2)
        return np.concatenate([upper, lower], axis=1)

    def scatter(self, coefs: NDArray) -> NDArray:
        """The sums of (y - B x) (y - B x)'."""
        return symmetric(self.square + (coefs @ self.gram - 2 * self.cross) @ coefs.mT)

    def gradient(self, coefs: NDArray, covariances: NDArray) -> tuple[NDArray, NDArray]:
        """The Gaussian log-likelihood's derivatives by these two."""
        precisions = inverse(covariances)
        excess = self.scatter(coefs) - self.weight[:, None, None] * covariances
        return (
            precisions @ (self.cross - coefs @ self.gram),
            precisions @ excess @ precisions / 2,
        )


class Statistics(NamedTuple):
    """Expected sums over a batch of sequences. Those of several batches add up.

    `dynamics` regresses the state on its lags, and in "var" on the inputs too.
    `first` regresses each sequence's first stacked state on 1. `channels` regresses
    the row on the visible state and the inputs; the regimes share its `square`
    equally, as only the total is needed. "var" has no `channels`.

    `sum_next` sums x x' under each row's own regime probabilities. Annealing sets it
    apart from ``dynamics.square``, which is weighted like the other sums of its
    regression so that their scatter stays positive.
    """

    log_likelihood: float
    occupancy: NDArray
    transition_counts: NDArray
    sum_next: NDArray
    dynamics: Regression
    channels: Regression | None = None
    first: Regression | None = None

    def named(self, order: int) -> dict[str, Any]:
        """The fields of the public record, `SufficientStatistics`."""
        dim = self.dynamics.square.shape[1]
        sum_xx = sum_xy = self.dynamics.square
        if self.channels is not None:
            sum_xx = self.channels.gram[:, :dim, :dim]
            sum_xy = self.channels.cross[:, :, :dim].mT
        assert self.first is not None
        weight = np.maximum(self.first.weight, 1e-300)[:, None]
        return {
            "log_likelihood": float(self.log_likelihood),
            "transition_counts": self.transition_counts,
            "sum_next": self.sum_next,
            "sum_cross": self.dynamics.cross[:, :, : order * dim],
            "sum_lag": self.dynamics.gram[:, : order * dim, : order * dim],
            "sum_xx": sum_xx,
            "sum_xy": sum_xy,
            "first_mean": self.first.cross[:, :dim, 0] / weight,
            "first_moment": self.first.square[:, :dim, :dim] / weight[:, None],
        }


class Predictions(NamedTuple):
    """Each row's law given the earlier rows, as a mixture with its parts on axis 1.

    `variances` are each part's, by channel. The parts' covariances average to
    ``noise + spread``, where `spread` comes from what is unknown of the past. Under
    Student's t, these are squared scales.
    """

    weights: NDArray
    means: NDArray
    variances: NDArray
    noise: NDArray
    spread: NDArray | float


def total(parts: Sequence) -> Any:
    """Add up `Statistics` or `Regression` records, field by field."""
    first, *others = parts
    if first is None or not others:
        return first
    if isinstance(first, tuple):
        return type(first)(*map(total, zip(*parts, strict=True)))
    return sum(others, first)


def regression_on_one(weights: NDArray, means: NDArray, spreads: NDArray) -> Regression:
    """Sum laws from weights (n, M), means (n, M, d) and covariances (n, M, d, d)."""
    count, spread = weights.sum(axis=0), np.einsum("tj,tjab->jab", weights, spreads)
    weighted = (weights[:, :, None] * means).transpose(1, 2, 0)
    square = weighted @ means.transpose(1, 0, 2) + spread
    return Regression(
        count[:, None, None], weighted.sum(axis=2, keepdims=True), square, count
    )
