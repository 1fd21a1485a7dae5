"""The rows as the starts see them: without gaps or outliers, and in few columns."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import correlations, principal_axes
from skssm.switching._fit.constraints import Constraints
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.rows import Rows

MAX_COMPONENTS = 6
MAX_LAGGED = 24  # columns of lagged components
_STAY_PROBABILITY, _FIRST_DF = 0.95, 8.0
_N_SWEEPS = 3  # each gap's predictors hold gaps too
_MAX_PARTNERS = 6  # channels that predict another; more add little but time
_MAX_ROWS = 1000  # that a channel's regression is fitted to
_ROWS_PER_PREDICTOR = 5


class Features:
    """`values` has all rows. The other arrays have the `usable` ones, which are scored.

    `levels` and `lags` are of about `count` leading principal components. `neutral` is
    a model without regimes, which obeys the constraints unless it has a hidden state.
    """

    def __init__(
        self, rows: Rows, constraints: Constraints, count: int = MAX_COMPONENTS
    ) -> None:
        self.rows, self.constraints, sizes = rows, constraints, constraints.sizes
        self.n_regimes = sizes.n_regimes
        self.values = winsorize_and_fill(rows, constraints.floor)
        self.neutral = neutral_parameters(rows, sizes)
        self.usable = rows.scored(sizes.n_conditioned)
        count = max(count, sizes.n_regimes)
        if sizes.kind.has_hidden_state:
            count = min(count, max(sizes.n_processes, 2) * sizes.state_dim)
        else:
            self.neutral = constraints.impose(self.neutral)
        scores = whitened(self.values, count)
        n_lags = min(sizes.order, max(MAX_LAGGED // scores.shape[1], 1))
        self.levels, *self.lags = (
            np.roll(scores, lag, axis=0)[self.usable] for lag in range(n_lags + 1)
        )
        self.inputs = rows.inputs[self.usable]

    @cached_property
    def innovations(self) -> NDArray:
        """What one regression on the lags and inputs leaves, whitened."""
        design = np.hstack([*self.lags, self.inputs])
        gram, cross = design.T @ design, design.T @ self.levels
        residuals = self.levels - design @ np.linalg.lstsq(gram, cross, rcond=1e-9)[0]
        return whitened(residuals, residuals.shape[1])

    @cached_property
    def own_regressors(self) -> NDArray:
        """The whitened regressors whose coefficients differ between the regimes."""
        names = self.constraints.own_names
        is_own = np.r_[self.constraints.is_own("exog_coefs"), "intercepts" in names]
        lags = self.lags if "ar_coefs" in names else []
        columns = np.hstack([*lags, self.inputs[:, is_own]])
        # The symmetric root is unique, so rounding errors cannot turn the columns.
        variances, axes = np.linalg.eigh(columns.T @ columns / len(columns))
        kept = variances > 1e-12 * variances.max(initial=0)
        return columns @ (axes[:, kept] / np.sqrt(variances[kept]) @ axes[:, kept].T)

    def part(self, is_kept: NDArray, n_regimes: int) -> Self:
        """The features of some of the usable rows, to be split into `n_regimes`."""
        part, kept = copy(self), is_kept[self.usable]
        part.n_regimes, part.lags = n_regimes, [lag[kept] for lag in self.lags]
        for name in ("levels", "inputs", "innovations", "own_regressors"):
            setattr(part, name, getattr(self, name)[kept])
        return part


def whitened(values: NDArray, count: int) -> NDArray:
    """The leading principal components, with unit variance."""
    if not (count and values.size):
        return values[:, :0]
    centred = values - np.full(len(values), 1 / len(values)) @ values
    axes, deviations = principal_axes(centred.T @ centred / len(values), count)
    return centred @ (axes / deviations)


def neutral_parameters(rows: Rows, sizes: Sizes) -> Parameters:
    """White noise in persistent regimes, with the initial state that a fit keeps."""
    arrays = {name: np.zeros(shape) for name, shape in sizes.shapes().items()}
    arrays["transmat"] += _STAY_PROBABILITY * np.eye(sizes.n_regimes)
    arrays["transmat"] += (1 - _STAY_PROBABILITY) / sizes.n_regimes
    arrays["state_covariances"] += np.eye(sizes.state_dim)
    if sizes.student_t:
        arrays["df"] += _FIRST_DF
    if not sizes.kind.has_hidden_state:
        seen = np.count_nonzero(~np.isnan(rows.values), axis=0)
        means = np.ones(len(rows)) @ rows.zero_filled / seen
        centred = (rows.zero_filled - means) / np.sqrt(seen)
        centred.flat[rows.missing] = 0
        arrays["initial_means"] += means
        arrays["initial_covariances"] += centred.T @ centred
    return Parameters.from_arrays(sizes.kind, arrays)


def winsorize_and_fill(rows: Rows, floors: float | NDArray) -> NDArray:
    """The values with gross outliers clipped, gaps filled and rounding undone."""
    rng = np.random.default_rng(0)  # all starts share the draws
    sample = rows.values[:: max(len(rows) // 2000, 1)]
    last = (~np.isnan(sample)).sum(axis=0) - 1
    ranks = np.stack([-(-last // 50), last * 49 // 50])
    low, high = np.take_along_axis(np.sort(sample, axis=0), ranks, 0)
    reach = np.maximum(high - low, 3)
    values = np.minimum(rows.values, np.where(last < 0, np.inf, high + reach))
    np.maximum(values, np.where(last < 0, -np.inf, low - reach), out=values)
    if rows.missing.size:
        fill_gaps(values, rng)
    floors = np.full(values.shape[1], floors)
    for k in np.flatnonzero(floors > 0.01):  # likewise a run of one coarse value
        values[:, k] += np.sqrt(floors[k]) * rng.standard_normal(len(values))
    return values


def fill_gaps(values: NDArray, rng: np.random.Generator) -> None:
    """Draw each NaN given the neighbouring rows and the most similar channels.

    A mean would look like a calm regime, and unrelated noise like a further state.
    """
    missing = np.isnan(values)
    gapped = np.flatnonzero(missing.any(axis=0))
    for k in gapped:
        gaps, seen = np.flatnonzero(missing[:, k]), np.flatnonzero(~missing[:, k])
        values[gaps, k] = np.interp(gaps, seen, values[seen, k])
    centred = (values - values.mean(axis=0)) * ~missing
    likeness = np.abs(correlations(centred.T @ centred)).round(9)  # ties stay ties
    np.fill_diagonal(likeness, -1)
    for k in np.tile(gapped, _N_SWEEPS):
        seen = np.flatnonzero(~missing[:, k])
        # Rows whose own neighbours were drawn would teach their noise.
        inner = seen[1:-1][seen[2:] - seen[:-2] == 2]
        seen = inner if 4 * len(inner) > len(seen) else seen
        seen = seen[:: -(-len(seen) // _MAX_ROWS)]
        room = (len(seen) // _ROWS_PER_PREDICTOR - 3) // 3
        count = np.clip(room, 0, min(_MAX_PARTNERS, len(likeness) - 1))
        partners = np.argsort(-likeness[k], kind="stable")[:count]
        design, target = _predictors(values, seen, k, partners), values[seen, k]
        coefs = np.linalg.lstsq(design.T @ design, design.T @ target, rcond=1e-12)[0]
        # Beyond 1, the draws within a long gap would run away.
        excess = coefs[0] - np.clip(coefs[0], -1, 1)
        coefs[[0, -1]] += -excess, excess * design[:, 0].mean()
        deviation = np.sqrt(np.square(target - design @ coefs).mean())
        for parity in (0, 1):  # neighbours are drawn in turn, as in a Gibbs sampler
            rows = 2 * np.flatnonzero(missing[parity::2, k]) + parity
            noise = deviation * rng.standard_normal(len(rows))
            values[rows, k] = _predictors(values, rows, k, partners) @ coefs + noise


def _predictors(
    values: NDArray, rows: NDArray, channel: int, partners: NDArray
) -> NDArray:
    """The mean of a channel's neighbours, its partners in all three rows, and 1."""
    sides = np.abs(rows - 1), len(values) - 1 - np.abs(len(values) - 2 - rows)
    own = (values[sides[0], channel] + values[sides[1], channel]) / 2
    others = [values[near[:, None], partners] for near in (rows, *sides)]
    return np.column_stack([own, *others, np.ones(len(rows))])
