"""Independent Poisson counts, whose rates the regime picks.

The rates are the `intercepts` of a "var" without lags, and also its variances.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from skssm.switching._model.statistics import Predictions
from skssm.switching._model.transitions import pair_priors
from skssm.switching._model.var import VarInference

_MIN_RATE = 1e-100  # keeps the logarithm of a rate of zero finite
# A fit moves the square roots of the rates. At any rate, a count tells as much about
# that root as a Gaussian of this variance tells about its mean.
ROOT_VARIANCE = 0.25


def count_covariances(rates: NDArray) -> NDArray:
    return np.maximum(rates, _MIN_RATE)[..., None] * np.eye(rates.shape[-1])


class PoissonInference(VarInference):
    """A row's window is (1, its counts). The filter is exact with gaps too."""

    def _prepare(self) -> None:
        self._rates = np.maximum(self.parameters.intercepts, _MIN_RATE)
        self._set_densities(self.rows.zero_filled, self.rows.log_factorials)

    def _set_densities(self, counts: NDArray, log_factorials: NDArray) -> None:
        rows, rates = self.rows, self._rates
        log_densities = np.asarray(self.chain.proba)
        np.matmul(counts, np.log(rates).T, out=log_densities)
        log_densities -= log_factorials[:, None]
        if rows.missing.size:
            log_densities -= ~np.isnan(rows.values) @ rates.T
        else:
            log_densities -= rates.sum(axis=1)

    def _score_again(self) -> None:
        self._set_densities(self.rows.values, gammaln(self.rows.values + 1).sum(axis=1))

    def _row_moments(
        self, rows: NDArray, weights: NDArray, spread: bool = True
    ) -> tuple[NDArray, NDArray]:
        values, rates = self.rows.values[rows, None], self._rates
        is_missing, expected = np.isnan(values), np.tensordot(weights, rates, axes=1)
        covariances = np.zeros((*expected.shape, rates.shape[1] * spread))
        if spread:
            partial = np.flatnonzero(self.rows.gap_counts[rows])
            gaps, means = is_missing[partial, :, None], expected[partial, :, None]
            deviations = gaps * (rates - means)
            between = (deviations.mT * weights[partial, :, None]) @ deviations
            covariances[partial] = between + gaps * means * np.eye(rates.shape[1])
        return np.where(is_missing, expected, values), covariances

    def predictions(self) -> Predictions:
        weights = pair_priors(self.chain).sum(axis=2)
        rates = np.broadcast_to(self._rates, (len(weights), *self._rates.shape))
        noise = count_covariances(weights @ self._rates)
        return Predictions(weights, rates, rates, noise, 0.0)

    def _moments(self, diagonal: bool) -> tuple[NDArray, NDArray]:
        """For `diagonal` noise the squares are left at zero, as a fit needs none."""
        rows, proba, rates = self.rows, self.proba, self._rates
        occupancy, unseen = rows.inputs[:, -1] @ proba, 0 * rates
        if rows.missing.size:
            unseen = rates * (proba.T @ np.isnan(rows.values))
        totals = np.column_stack([occupancy, proba.T @ rows.zero_filled + unseen])
        moments = np.zeros((*totals.shape, totals.shape[1]))
        moments[:, 0] = moments[:, :, 0] = totals
        for j in () if diagonal else range(len(rates)):
            filled = np.where(np.isnan(rows.values), rates[j], rows.values)
            moments[j, 1:, 1:] = (filled.T * proba[:, j]) @ filled + np.diag(unseen[j])
        return moments, occupancy

    def gradient(self, diagonal: bool) -> dict[str, NDArray]:
        self.smooth()
        moments, occupancy = self._moments(diagonal=True)
        return {
            "intercepts": moments[:, 0, 1:] / self._rates - occupancy[:, None],
            "state_covariances": np.zeros(self.parameters.state_covariances.shape),
        }
