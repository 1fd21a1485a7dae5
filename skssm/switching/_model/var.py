"""Inference in the switching vector autoregression.

A row's window is (its inputs, the oldest lag, ..., the newest lag, the row itself).
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma

from skssm._utils.linalg import diagonals
from skssm.switching._model.kernel.autoregression import Densities, Gaps, Windows
from skssm.switching._model.kernel.chain import Chain
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import by_lag, side_by_side
from skssm.switching._model.statistics import (
    Predictions,
    Regression,
    Statistics,
    regression_on_one,
)
from skssm.switching._model.transitions import Carry, by_regime, for_each, pair_priors

_MIN_FLOAT32_CHANNELS = 32  # with fewer, the products are not most of a pass
# Terms this many times a standard residual leave it an error of about 1e-5 in float32.
_MAX_FLOAT32_TERMS = 100.0
# With fewer rows for each entry of a window, a regime's sums may be nearly singular.
_MIN_FLOAT32_ROWS = 3


def window_moments(
    values: NDArray,
    inputs: NDArray,
    weights: NDArray,
    order: int,
    diagonal: bool = False,
) -> NDArray:
    """Each regime's weighted sum of window window', over rows without gaps.

    If the noise is `diagonal`, the products of two channels may be left at zero.
    """
    values, inputs, weights = map(np.ascontiguousarray, (values, inputs, weights))
    bounds = np.array([0, len(values)], np.intp)
    return Windows(values, inputs, bounds, order).moments(weights, diagonal)


@cache
def _regression_order(width: int, order: int, n_inputs: int) -> NDArray:
    row, *lags = np.arange(n_inputs, width).reshape(order + 1, -1)[::-1]
    index = np.concatenate([*lags, np.arange(n_inputs), row])
    return index[:, None] * width + index


def lag_regression(moments: NDArray, order: int, n_inputs: int) -> Regression:
    """Read window moments as the regression of a row on (lag 1, ..., lag p, inputs)."""
    count, width, _ = moments.shape
    entries = _regression_order(width, order, n_inputs)
    arranged = moments.reshape(count, -1).take(entries, axis=1)
    n_regressors = width - (width - n_inputs) // (order + 1)
    weight = moments[:, n_inputs - 1, n_inputs - 1]
    return Regression.from_moments(arranged, n_regressors, weight)


class VarInference:
    """The filter, run on construction, which keeps the last `n_kept` rows' gaps.

    Without a `carry`, each sequence's first `order` rows are conditioned on. It has
    the methods of `LatentInference`, with the row itself as the state.
    """

    def __init__(
        self,
        rows: Rows,
        parameters: Parameters,
        chain: Chain,
        n_kept: int,
        carry: Carry | None,
    ) -> None:
        self.rows, self.parameters, self.chain = rows, parameters, chain
        self._carry, self._n_kept = carry, n_kept
        self._order = parameters.ar_coefs.shape[1]
        self._n_skipped = self._order if carry is None else 0
        self._gaps = self._prepare()
        if rows.known is not None:
            log_densities = np.asarray(chain.proba)
            rows.exclude_known(log_densities, parameters.sizes.n_regimes)
            log_densities[self._skipped()] = 0
        (self._gaps or chain).forward()

    def _prepare(self) -> Gaps | None:
        """Put the log densities in the chain. Return what filters the gaps, if any."""
        rows, parameters, carry = self.rows, self.parameters, self._carry
        n_channels = rows.values.shape[1]
        lags = carry and for_each(carry.lags[:, :, :n_channels], len(rows.bounds) - 1)
        inputs, self._coefs = self._equations()
        self._windows = Windows(
            rows.values, inputs, rows.bounds, self._order, lags, not rows.missing.size
        )
        noise = parameters.state_covariances, float(parameters.df)
        self._law = Densities(self.chain, self._windows, self._coefs, *noise)
        self._whiteners = np.asarray(self._law.whiteners)
        self._rounded = self._rounded_whiteners()
        self._law.compute(self._rounded)
        if not self._windows.max_gaps:
            return None
        initial = carry and np.ascontiguousarray(carry.states)
        channels = parameters.initial_means, diagonals(parameters.initial_covariances)
        return Gaps(self._law, initial, *channels, self._n_kept)

    def _equations(self) -> tuple[NDArray, NDArray]:
        """The windows' inputs, and each state's coefficients of all but the row."""
        lags = side_by_side(self.parameters.ar_coefs[:, ::-1])
        coefs = np.concatenate([self.parameters.input_coefs, lags], axis=2)
        return self.rows.inputs, coefs

    def _rounded_whiteners(self) -> NDArray | None:
        """The whiteners in float32, twice as fast, if wide rows came in float32.

        A gradient keeps float64, and so do channels that are nearly dependent or far
        from zero, whose residuals are small differences of large terms.
        """
        rows, parameters = self.rows, self.parameters
        is_wide = rows.was_float32 and rows.values.shape[1] >= _MIN_FLOAT32_CHANNELS
        if not is_wide or rows.missing.size or self.chain.differentiates:
            return None
        means, covariances = parameters.initial_means, parameters.initial_covariances
        squares = np.mean(means**2 + diagonals(covariances), axis=0)
        squares = np.tile(squares, self._order + 1)
        terms = np.square(self._whiteners[:, :, -len(squares) :]) @ squares
        is_resolved = terms.max() < _MAX_FLOAT32_TERMS**2
        return self._whiteners.astype(np.float32) if is_resolved else None

    def _last_lags(self) -> NDArray:
        """Each sequence's last `order` rows, followed by their inputs."""
        rows, order = self.rows, self._order
        places = rows.bounds[1:, None] + np.arange(-order, 0)
        inside = np.maximum(places, 0)
        lags = np.concatenate([rows.values[inside], rows.inputs[inside]], axis=2)
        sequences, early = np.nonzero(places < rows.bounds[:-1, None])
        if self._carry is not None and early.size:
            later = early + np.diff(rows.bounds)[sequences]
            before = for_each(self._carry.lags, len(places))
            lags[sequences, early] = before[sequences, later]
        return lags

    def carry(self) -> Carry:
        """What would continue each sequence, if it has all of its last lags."""
        log_proba, lags = np.array(self.chain.last_log_proba), self._last_lags()
        most = np.isnan(lags).sum(axis=(1, 2)).max() if self._gaps else 0
        states = np.zeros((*log_proba.shape, most + 1, most))
        if self._gaps:
            self._gaps.last_states(states)
        return Carry(log_proba, states, lags)

    def push(self, values: NDArray, inputs: NDArray) -> tuple[NDArray, NDArray]:
        """Move a filter of one complete row on to the next, and return its `states`."""
        assert self._carry is not None
        rows, lags = self.rows, self._carry.lags[0]
        if self._order:
            lags[:-1] = lags[1:]
            lags[-1, : len(values)] = rows.values
        rows.values[0], rows.inputs[0] = values, inputs
        self._score_again()
        self.chain.forward()
        return rows.values.copy(), np.zeros((1, len(values), len(values)))

    def _score_again(self) -> None:
        self._law.compute()

    def smooth(self) -> None:
        (self._gaps or self.chain).backward()

    def _skipped(self) -> NDArray:
        """The rows that are conditioned on."""
        rows = self.rows.bounds[:-1, None] + np.arange(self._n_skipped)
        return rows[rows < self.rows.bounds[1:, None]]

    def _left_out(self) -> Iterator[tuple[NDArray, NDArray]]:
        """Going back, the rows before the chain, and those that are not the last."""
        starts, ends = self.rows.bounds[:-1], self.rows.bounds[1:]
        n_left_out = 0 if self.parameters.kind.expands_chain else self._n_skipped
        for position in reversed(range(n_left_out)):
            rows = starts + position
            yield rows[rows < ends], rows[rows + 1 < ends]

    def _state_proba(self) -> NDArray:
        proba = np.asarray(self.chain.proba)
        for rows, followed in self._left_out():
            proba[rows] = self.parameters.startprob
            if self.chain.smoothing:
                proba[followed] = proba[followed + 1]
        return proba

    @property
    def proba(self) -> NDArray:
        return by_regime(self._state_proba(), len(self.parameters.transmat))

    def path(self) -> NDArray:
        """After a Viterbi filter, the most probable regimes."""
        path, transmat = self.chain.best_path(), self.parameters.transmat
        for rows, followed in self._left_out():
            path[rows] = self.parameters.startprob.argmax()
            # A row stays in the regime after it, or else comes from a likely one.
            later = path[followed + 1]
            can_stay = transmat[later, later] > 0
            path[followed] = np.where(can_stay, later, transmat.argmax(axis=0)[later])
        return path

    def _row_moments(
        self, rows: NDArray, weights: NDArray, spread: bool = True
    ) -> tuple[NDArray, NDArray]:
        """The means and covariances of some rows, under mixtures (row, m, state)."""
        means = self.rows.values[rows, None].repeat(weights.shape[1], axis=1)
        covariances = np.zeros((*means.shape, means.shape[2] * spread))
        if self._gaps and self.rows.missing.size:
            weights = np.ascontiguousarray(weights)
            self._gaps.fill(rows, weights, means, covariances if spread else None)
        # What is left lies in rows that are conditioned on, and is known by no window.
        if self.rows.missing.size and self._n_skipped:
            row, mixture, channel = np.nonzero(np.isnan(means))
            shares = by_regime(weights[row, mixture], len(self.parameters.transmat))
            centres = self.parameters.initial_means.T[channel]
            means[row, mixture, channel] = mean = (shares * centres).sum(axis=1)
            if spread:
                squares = diagonals(self.parameters.initial_covariances).T[channel]
                squares = squares + (centres - mean[:, None]) ** 2
                covariances[row, mixture, channel, channel] = (shares * squares).sum(1)
        return means, covariances

    def filled(self) -> NDArray:
        """The rows, with expectations in their gaps."""
        rows = np.arange(len(self.rows))
        return self._row_moments(rows, self._state_proba()[:, None], False)[0][:, 0]

    def states(self) -> tuple[NDArray, NDArray]:
        """The mean and covariance of each row, which is uncertain only in its gaps."""
        rows = np.arange(len(self.rows))
        means, covariances = self._row_moments(rows, self._state_proba()[:, None])
        if self.parameters.df <= 2:  # beside an infinite variance, none is defined
            is_cross = ~np.eye(means.shape[2], dtype=bool)
            covariances[np.isinf(covariances) & is_cross] = np.nan
        return means[:, 0], covariances[:, 0]

    def _given_regimes(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        n_regimes = len(self.parameters.transmat)
        proba = self._state_proba()[rows, None]
        is_member = np.eye(n_regimes).repeat(proba.shape[2] // n_regimes, axis=1)
        weights = is_member * (proba + 1e-300)
        return self._row_moments(rows, weights / weights.sum(axis=2, keepdims=True))

    def regime_rows(self) -> tuple[NDArray, NDArray]:
        """Given each regime, the mean and covariance of the kept rows, all missing."""
        return self._given_regimes(np.arange(len(self.rows))[-self._n_kept :])

    def predictions(self) -> Predictions:
        """Each row's law given the earlier ones. The filter must have kept all rows."""
        priors, noises = pair_priors(self.chain), self.parameters.state_covariances
        noises = noises.repeat(priors.shape[1] // len(noises), axis=0)
        windows = self._windows.to_array()[:, : self._coefs.shape[2]]
        means = np.tensordot(windows, self._coefs, axes=(1, 2))
        means[self._skipped()] = np.nan
        weights = priors.sum(axis=2)
        noise = np.tensordot(weights, noises, axes=1)
        variances = np.broadcast_to(diagonals(noises), means.shape)
        if not self._gaps:
            return Predictions(weights, means, variances, noise, 0.0)
        means, variances = (x.repeat(priors.shape[2], 1) for x in (means, variances))
        weights = priors.reshape(len(priors), -1)
        spread = self._gaps.predict(self._coefs, weights, means, variances)
        return Predictions(weights, means, variances, noise, spread)

    def _moments(self, diagonal: bool) -> tuple[NDArray, NDArray]:
        """Each state's weighted sum of window window', and of its probabilities."""
        weights, occupancy = np.asarray(self.chain.proba), None
        if self.parameters.df < np.inf:
            weights, occupancy = self._law.weigh_complete()
        ones = self.rows.inputs.shape[1] - 1
        # Inputs may be nearly dependent, which single precision would hide.
        is_rounded = self._rounded is not None and not ones
        if is_rounded:
            is_rounded = weights.sum(0).min() > _MIN_FLOAT32_ROWS * self._coefs.shape[2]
        moments = self._windows.moments(weights, diagonal, is_rounded)
        occupancy = moments[:, ones, ones] if occupancy is None else occupancy
        if self._gaps:
            corrections = np.asarray(self._gaps.corrections)
            moments += corrections + corrections.mT
        return moments, occupancy

    def statistics(self, diagonal: bool = False) -> Statistics:
        """The sums of an E-step, without `first`, for which a fit has no use."""
        moments, occupancy = self._moments(diagonal)
        dynamics = self._regression(moments)._replace(weight=occupancy)
        return Statistics(
            np.asarray(self.chain.log_likelihoods).sum(),
            by_regime(occupancy, len(self.parameters.transmat)),
            np.asarray(self.chain.counts).sum(axis=0),
            dynamics.square,
            dynamics,
        )

    def _regression(self, moments: NDArray) -> Regression:
        return lag_regression(moments, self._order, self.rows.inputs.shape[1])

    def with_ends(self, sums: Statistics) -> Statistics:
        """Add the sums of the first scored rows, given each regime."""
        firsts = np.asarray(self.chain.firsts)
        firsts = firsts[firsts < self.chain.ends]
        first = regression_on_one(self.proba[firsts], *self._given_regimes(firsts))
        return sums._replace(first=first)

    def gradient(self, diagonal: bool) -> dict[str, NDArray]:
        """The exact derivatives of the filter's log-likelihood."""
        self.smooth()
        moments, occupancy = self._moments(diagonal)
        whiteners, n_channels = self._whiteners, self.rows.values.shape[1]
        inverse_roots = whiteners[:, :, -n_channels:]
        products = whiteners @ moments
        excess = products @ whiteners.mT
        excess -= occupancy[:, None, None] * np.eye(n_channels)
        partials = self._by_name(
            inverse_roots.mT @ products[:, :, :-n_channels],
            inverse_roots.mT @ excess @ inverse_roots / 2,
        )
        if (df := self.parameters.df) < np.inf:
            seen = n_channels - self.rows.gap_counts[self.rows.scored(self._n_skipped)]
            counts = np.bincount(seen)
            seen = np.arange(len(counts))
            peaks = digamma((df + seen) / 2) - digamma(df / 2) - seen / df
            partials["df"] = counts @ peaks / 2 + self._law.df_gradient
        return partials

    def _by_name(self, coefs: NDArray, covariances: NDArray) -> dict[str, NDArray]:
        """The parameters' derivatives, from those by each state's equation."""
        n_inputs = self.rows.inputs.shape[1]
        return {
            "ar_coefs": by_lag(coefs[:, :, n_inputs:])[:, ::-1],
            "exog_coefs": coefs[:, :, : n_inputs - 1],
            "intercepts": coefs[:, :, n_inputs - 1],
            "state_covariances": covariances,
        }
