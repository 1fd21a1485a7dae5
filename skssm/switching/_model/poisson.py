"""Independent Poisson counts, whose rates the regime picks.

The rates are the `intercepts` of a "var" without lags, and also its variances.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from skssm._utils.memory import chunks
from skssm.switching._model.kernel.chain import Chain
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.statistics import (
    Predictions,
    Regression,
    Statistics,
    mix,
    regression_on_one,
)
from skssm.switching._model.transitions import Carry, pair_priors

_MIN_RATE = 1e-100  # keeps the logarithm of a rate of zero finite
# A fit moves the square roots of the rates. At any rate, a count tells as much about
# that root as a Gaussian of this variance tells about its mean.
ROOT_VARIANCE = 0.25


def count_covariances(rates: NDArray) -> NDArray:
    return np.maximum(rates, _MIN_RATE)[..., None] * np.eye(rates.shape[-1])


class PoissonInference:
    """The filter, run on construction. It is exact with gaps too."""

    def __init__(
        self,
        rows: Rows,
        parameters: Parameters,
        chain: Chain,
        n_kept: int,
        carry: Carry | None,
    ) -> None:
        self.rows, self.chain, self._n_kept = rows, chain, n_kept
        self._rates = np.maximum(parameters.intercepts, _MIN_RATE)
        self._filter(rows.zero_filled, rows.log_factorials)

    def _filter(self, counts: NDArray, log_factorials: NDArray) -> None:
        rows, rates = self.rows, self._rates
        log_densities = counts @ np.log(rates).T
        log_densities -= log_factorials[:, None]
        if rows.missing.size:
            log_densities -= ~np.isnan(rows.values) @ rates.T
        else:
            log_densities -= rates.sum(axis=1)
        rows.exclude_known(log_densities)
        self.chain.filter_all(log_densities)

    def push(self, values: NDArray, inputs: NDArray) -> tuple[NDArray, NDArray]:
        """Move a filter of one complete row on to the next, and return its `states`."""
        counts = self.rows.values
        counts[0] = values
        self._filter(counts, gammaln(counts + 1).sum(axis=1))
        return self.states()

    def smooth(self) -> None:
        self.chain.smooth_all()

    @property
    def proba(self) -> NDArray:
        return np.asarray(self.chain.proba)

    def path(self) -> NDArray:
        return self.chain.best_path()

    def carry(self) -> Carry:
        log_proba = np.array(self.chain.last_log_proba)
        lags = np.empty((len(log_proba), 0, self._rates.shape[1] + 1))
        return Carry(log_proba, np.empty((*log_proba.shape, 1, 0)), lags)

    def _given_regimes(self, rows: NDArray | slice) -> tuple[NDArray, NDArray]:
        """The mean and covariance of some rows in each regime."""
        values = self.rows.values[rows, None]
        is_missing = np.isnan(values)
        variances = is_missing * self._rates
        covariances = variances[..., None] * np.eye(values.shape[2])
        return np.where(is_missing, self._rates, values), covariances

    def filled(self) -> NDArray:
        values = self.rows.values
        return np.where(np.isnan(values), self.proba @ self._rates, values)

    def states(self) -> tuple[NDArray, NDArray]:
        values = self.rows.values
        covariances = np.zeros((*values.shape, values.shape[1]))
        partial = np.flatnonzero(self.rows.gap_counts)
        _, spread = mix(self.proba[partial], *self._given_regimes(partial))
        covariances[partial] = spread
        return self.filled(), covariances

    def regime_rows(self) -> tuple[NDArray, NDArray]:
        return self._given_regimes(slice(len(self.rows) - self._n_kept, None))

    def predictions(self) -> Predictions:
        weights = pair_priors(self.chain).sum(axis=2)
        rates = np.broadcast_to(self._rates, (len(weights), *self._rates.shape))
        noise = count_covariances(weights @ self._rates)
        return Predictions(weights, rates, rates, noise, 0.0)

    def _sums(self, rows: NDArray | slice) -> Regression:
        weights, (means, covariances) = self.proba[rows], self._given_regimes(rows)
        spread = np.einsum("tj,tjab->jab", weights, covariances)
        return regression_on_one(weights, means, spread)

    def first_sums(self) -> Regression:
        return self._sums(self.rows.bounds[:-1])

    def _totals(self) -> tuple[NDArray, NDArray]:
        """Each regime's number of rows, and its counts with the rates in the gaps."""
        rows, proba = self.rows, self.proba
        totals = proba.T @ rows.zero_filled
        if rows.missing.size:
            totals += self._rates * (proba.T @ np.isnan(rows.values))
        return rows.inputs[:, -1] @ proba, totals

    def statistics(self, diagonal: bool = False) -> Statistics:
        """For `diagonal` noise the squares are left at zero, as a fit needs none."""
        weight, totals = self._totals()
        squares = np.zeros((*totals.shape, totals.shape[1]))
        for part in () if diagonal else chunks(0, len(self.rows), 100):
            squares += self._sums(part).square
        sums = Regression(weight[:, None, None], totals[:, :, None], squares, weight)
        total = np.sum(self.chain.log_likelihoods)
        moves = np.sum(self.chain.counts, axis=0)
        return Statistics(total, weight, moves, squares, sums, None)

    def gradient(self, diagonal: bool) -> dict[str, NDArray]:
        self.smooth()
        weight, totals = self._totals()
        return {
            "intercepts": totals / self._rates - weight[:, None],
            "state_covariances": np.zeros((*totals.shape, totals.shape[1])),
        }
