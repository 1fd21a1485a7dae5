"""Inference in the switching vector autoregression."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals, inverse_root
from skssm.switching._model.kernel.loops import Chain, VarPass
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows, starts_of
from skssm.switching._model.stationary import by_lag, side_by_side
from skssm.switching._model.statistics import (
    Regression,
    Statistics,
    mix,
    regression_on_one,
)

_BLOCK_CELLS = 2**15  # a block of windows and its products stay in the cache


class Windows(NamedTuple):
    """The missing cells in each window, which is a row and the `order` before it."""

    order: int
    sizes: NDArray
    cell_starts: NDArray  # of each row, in `Rows.cells`
    state_starts: NDArray  # of the Gaussians that are kept for each window


def index_windows(rows: Rows, order: int, n_regimes: int, n_kept: int) -> Windows:
    if not rows.cells.size:
        zeros = np.zeros(len(rows) + 1, dtype=np.intp)
        return Windows(order, zeros[1:], zeros, zeros)
    cell_starts = starts_of(rows.gap_counts)
    oldest = np.maximum(np.arange(len(rows)) - order, 0)
    sizes = (cell_starts[1:] - cell_starts[oldest]) * (rows.positions >= order)
    room = n_regimes * sizes * (sizes + 1)
    room[: len(rows) - n_kept] = 0
    return Windows(order, sizes, cell_starts, starts_of(room))


def _window_blocks(
    values: NDArray, inputs: NDArray, order: int
) -> Iterator[tuple[slice, NDArray]]:
    """Yield slices of the rows, with a column (oldest lag, ..., row, inputs) each."""
    n_rows, n_channels = values.shape
    span = (order + 1) * n_channels
    length = max(_BLOCK_CELLS // (span + inputs.shape[1]), 512)
    for start in range(order, n_rows, length):
        end = min(start + length, n_rows)
        block = np.empty((span + inputs.shape[1], end - start))
        block[span:] = inputs[start:end].T
        lags = block[:span].reshape(order + 1, n_channels, -1)[::-1]
        for lag, part in enumerate(lags):
            part[:] = values[start - lag : end - lag].T
        yield slice(start, end), block


def window_moments(
    values: NDArray, inputs: NDArray, weights: NDArray, order: int
) -> NDArray:
    """Each regime's weighted sum of w w', for w = (oldest lag, ..., row, inputs)."""
    width = (order + 1) * values.shape[1] + inputs.shape[1]
    moments = np.zeros((weights.shape[1], width, width))
    for part, block in _window_blocks(values, inputs, order):
        for moment, weight in zip(moments, weights[part].T, strict=True):
            scaled = block * np.sqrt(weight)
            moment += scaled @ scaled.T
    return moments


def lag_regression(moments: NDArray, order: int, n_inputs: int) -> Regression:
    """Read window moments as the regression of a row on (lag 1, ..., lag p, inputs)."""
    span = moments.shape[1] - n_inputs
    row, *lags = np.arange(span).reshape(order + 1, -1)[::-1]
    index = np.concatenate([*lags, span + np.arange(n_inputs), row])
    arranged = moments[:, index[:, None], index]
    return Regression.from_moments(arranged, len(index) - len(row), moments[:, -1, -1])


class VarInference:
    """The filter, run on construction, which keeps the last `n_kept` rows' gaps."""

    def __init__(
        self, rows: Rows, parameters: Parameters, chain: Chain, n_kept: int
    ) -> None:
        self.rows, self.parameters, self.chain = rows, parameters, chain
        self.proba = np.asarray(chain.proba)
        n_regimes, self._order, n_channels, _ = parameters.ar_coefs.shape
        self._n_kept, self._is_smoothed = n_kept, False
        self._windows = index_windows(rows, self._order, n_regimes, n_kept)
        self._states = np.zeros(self._windows.state_starts[-1] + 1)
        self._initial_variances = diagonals(parameters.initial_covariances).copy()
        # Each regime's whitener turns a window into a standard normal residual.
        inverse, log_roots = inverse_root(parameters.state_covariances)
        lags = side_by_side(parameters.ar_coefs[:, ::-1])
        shifts = parameters.input_coefs
        whiteners = np.concatenate(
            [-inverse @ lags, inverse, -inverse @ shifts], axis=2
        )
        self._pass = VarPass(
            chain,
            rows,
            self._windows,
            whiteners.mT.copy(),
            parameters.initial_means.copy(),
            self._initial_variances,
            self._states,
        )
        constants = -log_roots - n_channels / 2 * np.log(2 * np.pi)
        self._pass.forward(self._log_densities(whiteners, constants))
        self._conditioned = np.flatnonzero(rows.positions < self._order)
        self.proba[self._conditioned] = parameters.startprob

    def _log_densities(self, whiteners: NDArray, constants: NDArray) -> NDArray:
        densities = np.zeros((len(self.rows), len(constants)))
        for part, block in _window_blocks(
            self.rows.zero_filled, self.rows.inputs, self._order
        ):
            for j, whitener in enumerate(whiteners):
                residuals = whitener @ block
                distances = np.einsum("nt,nt->t", residuals, residuals)
                densities[part, j] = constants[j] - distances / 2
        if self.rows.cells.size:
            densities[self._windows.sizes > 0] = constants
        self.rows.exclude_known(densities)
        return densities

    def _first_scored(self, rows: NDArray) -> NDArray:
        """For each of `rows`, the next that has all its lags, or else itself."""
        bounds = self.rows.bounds
        later = rows + np.maximum(self._order - self.rows.positions[rows], 0)
        ends = bounds[np.searchsorted(bounds, rows, side="right")]
        return np.where(later < ends, later, rows)

    def smooth(self) -> None:
        self._pass.backward()
        self._is_smoothed = True
        self.proba[self._conditioned] = self.proba[
            self._first_scored(self._conditioned)
        ]

    def _gap_groups(self, rows: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield those of `rows` that have equally many gaps, and their channels."""
        counts = self.rows.gap_counts[rows]
        for count in np.unique(counts[counts > 0]):
            group = rows[counts == count]
            yield (
                group,
                np.nonzero(np.isnan(self.rows.values[group]))[1].reshape(-1, count),
            )

    def _gaps(self, rows: NDArray, channels: NDArray) -> tuple[NDArray, NDArray]:
        """Given each regime, the mean and covariance of one group's missing cells."""
        windows, n_regimes = self._windows, self.proba.shape[1]
        cells = windows.cell_starts[rows, None] + np.arange(channels.shape[1])
        means = self.parameters.initial_means[:, channels].transpose(1, 0, 2)
        variances = self._initial_variances[:, channels].transpose(1, 0, 2)
        covariances = variances[..., None] * np.eye(channels.shape[1])
        # A row that is conditioned on is seen only by the first window after it.
        homes = self._first_scored(rows) if self._is_smoothed else rows
        seen = windows.sizes[homes] > 0
        homes, size = homes[seen], windows.sizes[homes[seen], None, None]
        place = cells[seen] - windows.cell_starts[homes - self._order, None]
        first = windows.state_starts[homes, None, None] + place[:, None]
        first = first + np.arange(n_regimes)[:, None] * size * (size + 1)
        means[seen] = self._states[first + size * size]
        steps = size * place[:, None]
        covariances[seen] = self._states[first[..., None, :] + steps[..., None]]
        return means, covariances

    def _fill(self, covariances: NDArray | None = None) -> NDArray:
        filled = self.rows.values.copy()
        for rows, channels in self._gap_groups(np.arange(len(filled))):
            mean, covariance = mix(self.proba[rows], *self._gaps(rows, channels))
            filled[rows[:, None], channels] = mean
            if covariances is not None:
                cells = rows[:, None, None], channels[:, :, None], channels[:, None]
                covariances[cells] = covariance
        return filled

    def filled(self) -> NDArray:
        """The rows, with expectations in their gaps."""
        return self._fill()

    def states(self) -> tuple[NDArray, NDArray]:
        """The mean and covariance of each row, which is uncertain only in its gaps."""
        covariances = np.zeros((*self.rows.values.shape, self.rows.values.shape[1]))
        return self._fill(covariances), covariances

    def regime_rows(self) -> tuple[NDArray, NDArray]:
        """Given each regime, the mean and covariance of the kept rows, all missing."""
        kept = np.arange(len(self.rows) - self._n_kept, len(self.rows))
        return self._gaps(*next(self._gap_groups(kept)))

    def _first_sums(self, firsts: NDArray) -> Regression:
        """Sum the first scored rows, given each regime."""
        weights = self.proba[firsts]
        means = np.repeat(self.rows.values[firsts, None], weights.shape[1], axis=1)
        spread = np.zeros(self.parameters.state_covariances.shape)
        for rows, channels in self._gap_groups(firsts):
            gap_means, covariances = self._gaps(rows, channels)
            means[np.searchsorted(firsts, rows)[:, None], :, channels] = gap_means.mT
            weighted = np.einsum("tj,tjab->tbaj", self.proba[rows], covariances)
            np.add.at(spread.T, (channels[:, :, None], channels[:, None]), weighted)
        return regression_on_one(weights, means, spread)

    def gradient(self) -> dict[str, NDArray]:
        """The log-likelihood's derivatives, by Fisher's identity."""
        self.smooth()
        parameters = self.parameters
        lags = side_by_side(parameters.ar_coefs)
        coefs, covariances = self.statistics().dynamics.gradient(
            np.dstack([lags, parameters.input_coefs]), parameters.state_covariances
        )
        return {
            "ar_coefs": by_lag(coefs[:, :, : lags.shape[2]]),
            "exog_coefs": coefs[:, :, lags.shape[2] : -1],
            "intercepts": coefs[:, :, -1],
            "state_covariances": covariances,
        }

    def statistics(self) -> Statistics:
        """The sums of an E-step. Call `smooth` first."""
        rows, order = self.rows, self._order
        weights = self.proba.copy()
        weights[self._conditioned] = 0
        corrections = np.asarray(self._pass.corrections)
        moments = window_moments(rows.zero_filled, rows.inputs, weights, order)
        moments += corrections + corrections.mT
        firsts = rows.bounds[:-1][np.diff(rows.bounds) > order] + order
        dynamics = lag_regression(moments, order, rows.inputs.shape[1])
        return Statistics(
            np.sum(self.chain.log_likelihoods),
            moments[:, -1, -1],
            weights[firsts].sum(axis=0),
            np.array(self.chain.counts),
            dynamics.square,
            dynamics,
            self._first_sums(firsts),
        )
