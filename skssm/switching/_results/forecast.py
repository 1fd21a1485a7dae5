"""Forecasts: moments from the filter, and intervals from the model's own paths."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.linalg import diagonals
from skssm._utils.memory import check_memory
from skssm._utils.validation import Seed, check_integer, check_level, spawn_generators
from skssm.switching._input.columns import Columns, read_future
from skssm.switching._input.time_grid import Timeline, following
from skssm.switching._model.inference import infer
from skssm.switching._model.memory import check_fits_in_memory
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.responses import variance_ratio
from skssm.switching._model.rows import Rows
from skssm.switching._model.simulation import Simulator
from skssm.switching._model.transitions import Carry
from skssm.switching._results import one_step
from skssm.switching._results.passes import FittedModel, Passes
from skssm.switching._results.records import Interval
from skssm.switching._results.tables import by_row

_N_PATHS = 20_000  # an interval's coverage then has a standard error of at most 0.0035


class Origin(NamedTuple):
    """Empty `rows` that follow the `carry`. The forecast is of the last of them."""

    rows: Rows
    parameters: Parameters
    carry: Carry

    def paths(self, n_paths: int, seed: Seed) -> Iterator[NDArray]:
        simulator = Simulator(self.parameters, *spawn_generators(seed, 1))
        return simulator.continuations(self.carry, self.rows, n_paths)

    @property
    def n_exact(self) -> int:
        """How many of the rows have a law that the filter gives exactly."""
        sizes = self.parameters.sizes
        if sizes.kind.has_counts:  # the paths' quantiles are whole numbers
            return 0
        if not sizes.order or not (sizes.n_regimes > 1 or sizes.student_t):
            return len(self.rows)
        return 0 if sizes.student_t and np.isnan(self.carry.lags).any() else 1


@dataclass(frozen=True)
class Forecast:
    """The distribution of the rows that follow a series, with the parameters as known.

    Attributes
    ----------
    mean : ndarray of shape (steps, n_channels)
        The expected rows, in the units of the data.
    covariance : ndarray of shape (steps, n_channels, n_channels)
        Each row's covariance, which includes the doubt about its regime.
    proba : ndarray of shape (steps, n_components)
        The probabilities of the regimes.
    regime_means, regime_variances : ndarray of shape (steps, n_components, n_channels)
        Each channel's mean and variance, given the regime at that step.
    df : float
        The degrees of freedom; infinite for Gaussian noise. Variances are infinite up
        to 2.
    index : pandas.Index of shape (steps,)
        The dates or numbers that follow those of X, or else the steps from 1.
    channel_names : list of str
        The labels of the channels.
    """

    mean: NDArray
    covariance: NDArray
    proba: NDArray
    regime_means: NDArray
    regime_variances: NDArray
    df: float
    index: pd.Index
    channel_names: list[str]
    _origin: Origin = field(repr=False)

    def interval(self, level: float = 0.95) -> Interval:
        """Equal-tailed prediction intervals.

        They are exact for one step, and at all steps without lags or with one Gaussian
        regime. Otherwise, and for counts, they are quantiles of 20,000 paths, the same
        at every call.

        Parameters
        ----------
        level : float, default=0.95
            The probability that a value falls inside.

        Returns
        -------
        lower, upper : ndarray of shape (steps, n_channels)
            The ends of the intervals.
        """
        tail = (1 - check_level(level)) / 2
        return Interval(*self._quantiles([tail, 1 - tail]))

    def _quantiles(self, probabilities: list[float]) -> NDArray:
        origin, n_exact = self._origin, self._origin.n_exact
        rows, parameters, carry = origin
        ends = np.empty((len(probabilities), *rows.values.shape))
        with np.errstate(all="ignore"):
            if n_exact:
                law = infer(rows, parameters, None, len(rows), carry).predictions()
                weights, means, variances = (x[:n_exact] for x in law[:3])
                for end, share in zip(ends, probabilities, strict=True):
                    end[:n_exact] = one_step.mixture_quantile(
                        share, weights, means, variances, self.df
                    )
            if n_exact < len(rows):
                ranks = np.round(np.multiply(probabilities, _N_PATHS - 1)).astype(int)
                paths = enumerate(origin.paths(_N_PATHS, 0))
                for step, values in islice(paths, n_exact, None):
                    ends[:, step] = np.sort(values)[:, ranks].T
        return ends[:, -len(self.mean) :]

    def sample(self, n_paths: int, random_state: Seed = None) -> NDArray:
        """Draw whole paths, to judge sums over steps and joint events.

        Parameters
        ----------
        n_paths : int
            The number of independent paths.
        random_state : int, RandomState or Generator, default=None
            The seed.

        Returns
        -------
        ndarray of shape (n_paths, steps, n_channels)
            Each path has regimes and shocks of its own.
        """
        n_paths, origin = check_integer(n_paths, "n_paths", 1), self._origin
        width = 2 * self.mean.size + 4 * origin.carry.states.shape[-1]
        width += 4 * origin.carry.lags.size + 4 * self.mean.shape[1]
        check_memory(8.0 * n_paths * width, f"{n_paths:,} paths", "Lower n_paths.")
        first = len(origin.rows) - len(self.mean)
        with np.errstate(all="ignore"):
            steps = list(islice(origin.paths(n_paths, random_state), first, None))
        return np.stack([values.T for values in steps], axis=1)

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """Label the means and intervals with the channels' names and the coming dates.

        Parameters
        ----------
        level : float, default=0.9
            The probability that a value falls inside its interval.

        Returns
        -------
        DataFrame
            A row for each step. "mean", "lower" and "upper" each pick a column for
            each channel.
        """
        arrays = {"mean": self.mean, **self.interval(level)._asdict()}
        return by_row(arrays, self.index, self.channel_names)


def forecast(passes: Passes, steps: int, future: Any) -> Forecast:
    """Continue the last stretch of a series with one sequence."""
    model, series, last = passes.model, passes.series, len(passes.starts) - 1
    if len(series.labels) > 1:
        raise ValueError(
            f"X holds {len(series.labels)} sequences in its sequence_column or its "
            "list, and a forecast continues one. Pass only its rows."
        )
    rows = series.rows.part(last, last + 1) if last else series.rows
    parameters, carry = model.parameters, passes.carry(last, last + 1)
    order = parameters.sizes.n_conditioned if carry is None else 0
    if len(series.rows) < order:
        raise ValueError(f"X is too short: order={order} needs as many rows.")
    if len(rows) < order or (len(rows) == order and rows.missing.size):
        carry, order = model.presample, 0  # no window would know these lags
    # The filter sums up empty rows in a few Gaussians, so those at the end are
    # forecast instead. It keeps a row beyond the lags, to start the chain.
    past, empty = rows, []
    if np.isnan(rows.values[-1]).all():
        end = max(len(np.trim_zeros(rows.scored(0), "b")), min(order + 1, len(rows)))
        past, empty = rows.take(slice(end)), [rows.take(slice(end, None))]
    inference = infer(past, parameters, None, carry=carry)
    terms = np.asarray(inference.chain.log_likelihoods)
    series.check_finite(terms, series.rows.bounds[last])
    carry = inference.carry()
    if len(rows) == order and not parameters.kind.expands_chain:
        carry = carry._replace(log_proba=None)  # the chain has yet to start
    # A model that joins its rows has not looked for their grid.
    timeline = series.timeline or series.with_gaps(parameters.sizes, None).timeline
    labels = series.columns, series.channel_names, series.index, timeline
    return forecast_from(model, carry, *labels, steps, future, *empty)


def forecast_from(
    model: FittedModel,
    carry: Carry,
    columns: Columns,
    names: list[str],
    last: pd.Index,
    timeline: Timeline | None,
    steps: int,
    future: Any,
    *empty: Rows,
) -> Forecast:
    """Forecast the rows after `carry` and any `empty` rows, whose labels end `last`."""
    steps, sizes = check_integer(steps, "steps", 1), model.parameters.sizes
    state = sizes.n_processes * ((sizes.order + 1) * sizes.state_dim) ** 2
    size = float(steps) * sizes.n_regimes * (state + 4 * sizes.n_channels**2 + 8)
    check_memory(8 * size, f"A forecast of {steps:,} steps", "Lower steps.")
    index = following(last, timeline, steps)
    coming = read_future(future, steps, len(names), columns, model.centre)
    rows, parameters = joined(*empty, coming), model.parameters
    check_fits_in_memory(rows, sizes, keeps_states=True, n_workers=1)
    ratio = variance_ratio(parameters.df)
    # A Gaussian model with the same moments. The carry holds squared scales too.
    factor, states = ratio if ratio < np.inf else 1.0, carry.states.copy()
    states[..., :-1, :] *= factor
    noises = parameters.state_covariances * factor
    gaussian = replace(parameters, state_covariances=noises, df=np.array(np.inf))
    inference = infer(rows, gaussian, None, steps, carry._replace(states=states))
    proba = inference.proba[-steps:]
    with np.errstate(all="ignore"):
        means, covariances = inference.regime_rows()
        mean, covariance = one_step.mixture_moments(proba, means)
        covariance += np.einsum("tj,tjab->tab", proba, covariances)
    if not np.isfinite(covariance + np.sum(inference.chain.log_likelihoods)).all():
        raise ValueError(
            "The forecast overflows: X is far beyond the model's range, or a regime is "
            "explosive. Forecast fewer steps, or fit with max_spectral_radius=1."
        )
    variances = diagonals(covariances).copy()
    if ratio == np.inf:
        variances[:], covariance[:] = np.inf, one_step.without_variance(mean.shape[1])
    df, origin = float(parameters.df), Origin(rows, parameters, carry)
    return Forecast(
        mean, covariance, proba, means, variances, df, index, list(names), origin
    )


def joined(*parts: Rows) -> Rows:
    """The parts as one sequence, in arrays of its own."""
    values, inputs, covariates = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("values", "inputs", "covariates")
    )
    return Rows(values, np.array([0, len(values)], np.intp), None, inputs, covariates)
