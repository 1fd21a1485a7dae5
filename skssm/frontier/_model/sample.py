"""Observations, and their standardized form that all candidate models share."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm._utils.memory import chunks
from skssm.frontier._model.constraints import LinearConstraints

PANELS = "persistent", "true_random", "true_fixed", "four_component"
# The parameters that name columns of determinants, in the order of their estimates.
ROLES = "determinants", "noise_determinants", "scale_determinants"
# With more rows at a time, a temporary copy of the terms falls out of the cache.
_BLOCK_ROWS = 2048
# A spread below this share of the values' size is rounding error.
_ROUNDING = 8 * np.finfo(float).eps


def drives_u(roles: Iterable[str]) -> bool:
    """Tell whether any of these roles acts on u, which gives each row its own."""
    return any(role != "noise_determinants" for role in roles)


class Encoded(NamedTuple):
    """A table as numbers, in the user's units and row order."""

    terms: NDArray  # (rows, terms)
    determinants: dict[str, NDArray]  # (rows, determinants), for the ROLES in use
    entities: NDArray | None  # codes 0, 1, ... of the entity column
    ages: NDArray | None  # periods before the last one, under time decay
    periods: NDArray | None = None  # in the panel's steps, where their order matters

    def firms(self, panel: str) -> NDArray:
        """Return codes for the sets of rows that share a random draw."""
        is_by_row = drives_u(self.determinants) and panel == "persistent"
        if self.entities is None or is_by_row:
            return np.arange(len(self.terms))
        return self.entities

    def take(self, rows: NDArray) -> "Encoded":
        determinants = {role: part[rows] for role, part in self.determinants.items()}
        others = (None if part is None else part[rows] for part in self[2:])
        return Encoded(self.terms[rows], determinants, *others)

    def sorted_by(self, *keys: NDArray) -> NDArray:
        """Return the order of the rows by these keys, and then by period."""
        by_period = () if self.periods is None else (self.periods,)
        return np.lexsort((*by_period, *keys[::-1]))


class Runs:
    """Consecutive runs along an array's last axis."""

    def __init__(self, sizes: NDArray) -> None:
        self.sizes = sizes
        self.starts = np.cumsum(sizes) - sizes
        self.are_equal = bool(sizes.min() == sizes.max())
        self.are_single = bool(sizes.max() == 1)

    def sum(self, values: NDArray) -> NDArray:
        """Sum each run. A single value stands for the same in all members."""
        if self.are_single:
            return values
        if values.shape[-1] == 1:
            return values * self.sizes
        if self.are_equal:  # several times as fast
            size = self.sizes[0]
            shape = *values.shape[:-1], len(self.sizes), size
            return values.reshape(shape) @ np.ones(size)
        return np.add.reduceat(values, self.starts, axis=-1)

    def repeat(self, values: Any) -> Any:
        """Spread one value per run over its members, unless broadcasting will."""
        if self.are_single or np.shape(values)[-1:] in ((), (1,)):
            return values
        return np.repeat(values, self.sizes, axis=-1)

    def mean(self, values: NDArray) -> NDArray:
        return values if self.are_single else self.sum(values) / self.sizes

    def demean(self, values: NDArray) -> NDArray:
        means = np.repeat(self.mean(values), self.sizes, axis=-1)
        return np.subtract(values, means, out=means)

    def gaps(self, periods: Any) -> NDArray:
        """Count the whole periods since a run's previous member: 0 for its first."""
        gaps = np.diff(periods, prepend=0).round().clip(1)
        gaps[self.starts] = 0
        return gaps


def weighted(values: NDArray, weights: NDArray | None) -> NDArray:
    return values if weights is None else values * weights


def standardize(
    variables: NDArray,
    weights: NDArray | None = None,
    centered: bool = True,
    within: Runs | None = None,
) -> tuple[NDArray, NDArray]:
    """Give each row of `variables` unit mean square, in place. Constants become 0.

    The weights have mean one. With `within`, each run's own mean is removed too.
    Returns the centers and the scales.
    """
    size = np.maximum(variables.max(axis=-1), -variables.min(axis=-1))
    # A power of two divides exactly, and keeps the squares from overflowing.
    unit = np.ldexp(1.0, np.frexp(size)[1] - 1)
    variables /= unit[:, None]
    center, n_rows = np.zeros(len(variables)), variables.shape[-1]
    for _ in range(2 * centered):  # the second pass removes the first one's rounding
        mean = weighted(variables, weights).sum(axis=-1) / n_rows
        variables -= mean[:, None]
        center += mean
        if within is not None:
            variables[:] = within.demean(variables)
    spread = np.sqrt(np.vecdot(weighted(variables, weights), variables) / n_rows)
    constant = spread <= _ROUNDING
    spread[constant] = 1.0
    variables[constant] = 0.0
    variables /= spread[:, None]
    return center * unit, spread * unit


@np.errstate(all="ignore")  # a fit refuses estimates that overflow
def _mapping(center: NDArray, scale: NDArray) -> NDArray:
    """Return the map from a constant and standardized slopes to the original ones."""
    matrix = np.diag(1 / np.append(1, scale))
    matrix[0, 1:] = -center / scale
    return matrix


@dataclass(frozen=True)
class Sample:
    """Standardized data, as a production frontier, with each firm's rows together.

    Variables run along the first axis and rows along the last. Term 0 is the
    intercept, whether or not the models use it. Under true fixed effects, the other
    terms and the target are deviations from their firms' means. All sums are weighted.
    """

    terms: NDArray  # (1 + terms, rows)
    target: NDArray  # (rows,), negated for a cost frontier
    determinants: dict[str, NDArray]  # (determinants, rows), for the ROLES in use
    ages: NDArray | None  # (rows,)
    weights: NDArray | None  # (rows,), with mean one, and equal within firms
    order: NDArray  # (rows,): each row's position in the user's table
    gaps: NDArray | None  # (rows,): periods since the entity's previous row
    firms: Runs  # of rows
    entities: Runs  # of rows; they differ from firms if each row has its own draw
    panel: str
    fit_intercept: bool
    target_center: float
    target_scale: float  # negative for a cost frontier
    # For "frontier", "ages" and each role of determinants, the matrix that takes a
    # constant and the slopes on the variables here to those on the user's.
    mappings: dict[str, NDArray]
    is_serial: bool = False  # whether the noise is AR(1) within firms
    # On the terms' coefficients. They serve one model at a time, and no search.
    constraints: LinearConstraints | None = None

    @cached_property
    def gram(self) -> NDArray:
        """The mean products of the terms."""
        return weighted(self.terms, self.weights) @ self.terms.T / self.n_rows

    @cached_property
    def cross(self) -> NDArray:
        """The mean products of the terms with the target."""
        return self.terms @ weighted(self.target, self.weights) / self.n_rows

    @cached_property
    def firm_terms(self) -> NDArray:
        """The firms' means of the terms: (1 + terms, firms)."""
        return self.firms.mean(self.terms)

    @cached_property
    def within_gram(self) -> NDArray:
        """The summed products of the terms less those means."""
        within = self.firms.demean(self.terms)
        return weighted(within, self.weights) @ within.T

    @property
    def n_rows(self) -> int:
        return len(self.target)

    @property
    def n_observations(self) -> int:
        """The rows, less one for each fixed effect."""
        return self.n_rows - (self.panel == "true_fixed") * len(self.firms.sizes)

    @property
    def firm_weights(self) -> NDArray | None:
        return None if self.weights is None else self.weights[self.firms.starts]

    @property
    def total_weight(self) -> float:
        """The weighted number of observations."""
        if self.panel != "true_fixed":
            return self.n_rows
        return weighted(self.firms.sizes - 1, self.firm_weights).sum()

    @property
    def weight_effect(self) -> float:
        """How many times over unequal sampling weights count the evidence (Kish)."""
        return 1.0 if self.weights is None else float(np.mean(self.weights**2))

    @property
    def varies_by_row(self) -> bool:
        """Whether the errors' law differs among a firm's rows, or links them."""
        return bool(self.determinants) or self.ages is not None or self.is_serial

    @property
    def shares_inefficiency(self) -> bool:
        """Whether a firm's rows have one u between them."""
        return self.panel == "persistent" and not self.firms.are_single

    def constrained(self, constraints: LinearConstraints) -> "Sample":
        """Add constraints on the first terms' slopes, given in their original units."""
        matrix, floor = constraints
        mapping = self.mappings["frontier"][1 : 1 + matrix.shape[1]] * self.target_scale
        return replace(self, constraints=LinearConstraints(matrix @ mapping, floor))


def make_sample(
    rows: Encoded,
    y: NDArray,
    sign: float,
    fit_intercept: bool,
    panel: str = "persistent",
    weights: NDArray | None = None,
    is_serial: bool = False,
) -> Sample:
    """Standardize and sort the data. `sign` is 1 for production and -1 for cost."""
    codes = rows.firms(panel)
    entities = codes if rows.entities is None else rows.entities
    counts = np.bincount(entities)
    order = rows.sorted_by(counts[entities], entities)
    by_entity = Runs(np.sort(counts))
    firms = by_entity if codes is entities else Runs(np.ones_like(order))
    if weights is not None:
        weights = weights[order] / weights.max()
        weights /= weights.mean()

    fixed = firms if panel == "true_fixed" else None
    centered = fit_intercept or fixed is not None
    terms = np.empty((1 + rows.terms.shape[1], len(y)))
    terms[0] = 1
    for block in chunks(0, len(y), _BLOCK_ROWS):
        terms[1:, block] = rows.terms[order[block]].T
    mappings = {"frontier": _mapping(*standardize(terms[1:], weights, centered, fixed))}
    target = y[None, order]
    (center,), (scale,) = standardize(target, weights, centered, fixed)
    determinants = {
        role: np.ascontiguousarray(values[order].T)
        for role, values in rows.determinants.items()
    }
    if rows.ages is not None:
        determinants["ages"] = rows.ages[None, order]
    for name, values in determinants.items():
        mappings[name] = _mapping(*standardize(values, weights))
    ages = determinants.pop("ages", [None])[0]
    return Sample(
        terms=terms,
        target=sign * target[0],
        determinants=determinants,
        ages=ages,
        weights=weights,
        order=order,
        gaps=None if rows.periods is None else by_entity.gaps(rows.periods[order]),
        firms=firms,
        entities=by_entity,
        panel=panel,
        fit_intercept=fit_intercept and fixed is None,
        target_center=center,
        target_scale=sign * scale,
        mappings=mappings,
        is_serial=is_serial,
    )
