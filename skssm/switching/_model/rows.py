"""Rows of data, sequence after sequence, with indexes of their gaps."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln


class Patterns(NamedTuple):
    """Which channels the rows lack: a number for each, and the rows in its order."""

    of_row: NDArray
    rows: NDArray
    n_patterns: int
    max_gaps: int


def starts_of(counts: NDArray) -> NDArray:
    """Where each of consecutive groups starts, followed by their total size."""
    starts = np.zeros(len(counts) + 1, dtype=np.intp)
    np.cumsum(counts, out=starts[1:])
    return starts


def positions_within(counts: NDArray) -> NDArray:
    """Each member's position in its group, for consecutive groups."""
    starts = starts_of(counts)
    return np.arange(starts[-1]) - np.repeat(starts[:-1], counts)


@dataclass(frozen=True)
class Rows:
    """Values with NaN for gaps; sequence k is ``bounds[k]:bounds[k + 1]``.

    `known` holds the regimes that are given, and -1 elsewhere. `inputs` holds the
    exogenous columns, followed by a column of ones for the intercept. `covariates`
    holds the centred columns that drive the move into each row.
    """

    values: NDArray
    bounds: NDArray
    known: NDArray | None = None
    inputs: NDArray = field(default_factory=lambda: np.empty(0))
    covariates: NDArray = field(default_factory=lambda: np.empty(0))
    was_float32: bool = False  # whether the values came in single precision

    def __post_init__(self) -> None:
        for name, width in (("inputs", 1), ("covariates", 0)):
            if getattr(self, name).ndim == 1:  # left out
                object.__setattr__(self, name, np.ones((len(self), width)))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def missing(self) -> NDArray:
        """The flat indices of the missing entries."""
        return np.flatnonzero(np.isnan(self.values))

    @cached_property
    def zero_filled(self) -> NDArray:
        return np.nan_to_num(self.values) if self.missing.size else self.values

    @cached_property
    def square(self) -> NDArray:
        """The sum of y y' over the rows."""
        return self.values.T @ self.values

    @cached_property
    def log_factorials(self) -> NDArray:
        """Each row's sum of log(y!), for counts."""
        return gammaln(self.zero_filled + 1).sum(axis=1)

    @cached_property
    def gap_counts(self) -> NDArray:
        """The number of missing entries in each row."""
        return np.bincount(self.missing // self.values.shape[1], minlength=len(self))

    @cached_property
    def positions(self) -> NDArray:
        """Each row's position in its sequence."""
        return positions_within(np.diff(self.bounds))

    @cached_property
    def patterns(self) -> Patterns:
        of_row = np.zeros(len(self), dtype=np.intp)  # pattern 0 lacks nothing
        if not self.missing.size:
            return Patterns(of_row, np.arange(len(self)), 1, 0)
        partial = np.flatnonzero(self.gap_counts)
        packed = np.packbits(np.isnan(self.values[partial]), axis=1)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        of_row[partial] = np.unique(keys, return_inverse=True)[1] + 1
        order = np.argsort(of_row, kind="stable")
        return Patterns(of_row, order, of_row.max() + 1, self.gap_counts.max())

    def scored(self, n_conditioned: int) -> NDArray:
        """Which rows hold a value, and follow those that are conditioned on."""
        observed = self.gap_counts < self.values.shape[1]
        return observed & (self.positions >= n_conditioned)

    def exclude_known(self, log_densities: NDArray, n_regimes: int) -> None:
        """Give no density to the states whose regime a row is known not to be in."""
        if self.known is not None:
            size = log_densities.shape[1]
            others = np.arange(size)[:, None] * n_regimes // size != self.known
            log_densities.T[others & (self.known >= 0)] = -np.inf

    def take(self, rows: NDArray | slice, bounds: NDArray | None = None) -> Self:
        """Some of the rows, as the sequences of `bounds` or else as a single one."""
        values, known = self.values[rows], self.known
        bounds = np.array([0, len(values)], np.intp) if bounds is None else bounds
        arrays = values, bounds, None if known is None else known[rows]
        inputs = self.inputs[rows], self.covariates[rows]
        return type(self)(*arrays, *inputs, self.was_float32)

    def part(self, first: int, end: int) -> Self:
        """The sequences from `first` up to `end`."""
        bounds = self.bounds[first : end + 1]
        return self.take(slice(bounds[0], bounds[-1]), bounds - bounds[0])

    def split(self, count: int) -> list[tuple[int, int]]:
        """At most `count` runs of whole sequences, with about as many rows each."""
        middles = (self.bounds[:-1] + self.bounds[1:]) / 2
        cuts = np.searchsorted(middles, np.linspace(0, len(self), count + 1))
        return list(pairwise(np.unique(cuts).tolist()))
