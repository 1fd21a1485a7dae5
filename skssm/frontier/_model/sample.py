"""Observations, and their standardised form that all candidate models share."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A spread below this share of the values' size is rounding error.
_ROUNDING = 8 * np.finfo(float).eps
_BLOCK_ROWS = 2048


class Rows(NamedTuple):
    """A table as numbers, in the user's units and row order."""

    terms: NDArray  # (rows, terms)
    determinants: NDArray  # (rows, determinants), which may be none
    entities: NDArray | None  # codes 0, 1, ... of the entity column
    ages: NDArray | None  # periods before the last one, under time decay

    @property
    def firms(self) -> NDArray:
        """Codes of the sets of rows that share one draw of u."""
        if self.entities is None or self.determinants.size:
            return np.arange(len(self.terms))
        return self.entities


class Runs:
    """Consecutive runs along an array's last axis."""

    def __init__(self, sizes: NDArray) -> None:
        self.sizes = sizes
        self.starts = np.cumsum(sizes) - sizes
        self.are_single = bool(sizes.max() == 1)

    def sum(self, values: NDArray) -> NDArray:
        if self.are_single:
            return values
        return np.add.reduceat(values, self.starts, axis=-1)

    def repeat(self, values: Any) -> Any:
        """Spread one value per run over its members, unless broadcasting will."""
        if self.are_single or np.shape(values)[-1:] in ((), (1,)):
            return values
        return np.repeat(values, self.sizes, axis=-1)

    def demean(self, values: NDArray) -> NDArray:
        return values - self.repeat(self.sum(values) / self.sizes)


def row_blocks(n_rows: int) -> list[slice]:
    """Split the rows so that a temporary copy of the terms stays in the cache."""
    return [slice(i, i + _BLOCK_ROWS) for i in range(0, n_rows, _BLOCK_ROWS)]


class Scaling(NamedTuple):
    """``original = centre + scale * standardised``, for each variable."""

    centre: NDArray
    scale: NDArray


def standardize(variables: NDArray, centred: bool = True) -> Scaling:
    """Give each row of `variables` unit mean square, in place. Constants become 0."""
    size = np.maximum(variables.max(axis=-1), -variables.min(axis=-1))
    # A power of two divides exactly, and keeps the squares from overflowing.
    unit = np.ldexp(1.0, np.frexp(size)[1] - 1)
    variables /= unit[:, None]
    centre = np.zeros(len(variables))
    for _ in range(2 * centred):  # the second pass removes the first one's rounding
        mean = variables.mean(axis=-1)
        variables -= mean[:, None]
        centre += mean
    spread = np.sqrt(np.vecdot(variables, variables) / variables.shape[-1])
    constant = spread <= _ROUNDING
    spread[constant] = 1.0
    variables[constant] = 0.0
    variables /= spread[:, None]
    return Scaling(centre * unit, spread * unit)


@dataclass(frozen=True)
class Sample:
    """Standardised data, as a production frontier, with each firm's rows together.

    Variables run along the first axis and rows along the last. Term 0 is the
    intercept, whether or not the models use it.
    """

    terms: NDArray  # (1 + terms, rows)
    target: NDArray  # (rows,), negated for a cost frontier
    determinants: NDArray  # (determinants, rows)
    ages: NDArray | None  # (rows,)
    gram: NDArray  # mean products of the terms
    cross: NDArray  # mean products of the terms with the target
    firm_terms: NDArray  # (1 + terms, firms): means of the terms
    within_gram: NDArray  # summed products of the terms less those means
    firms: Runs  # of rows
    cohorts: Runs  # of firms with equally many rows
    clusters: Runs  # of firms, for robust standard errors
    fit_intercept: bool
    term_scaling: Scaling
    target_scaling: Scaling  # its scale is negative for a cost frontier
    determinant_scaling: Scaling
    age_scaling: Scaling

    @property
    def n_rows(self) -> int:
        return len(self.target)

    def without_drivers(self) -> "Sample":
        """Return the sample without determinants or time decay."""
        return replace(self, determinants=self.determinants[:0], ages=None)


def make_sample(rows: Rows, y: NDArray, sign: float, fit_intercept: bool) -> Sample:
    """Standardise and sort the data. `sign` is 1 for production and -1 for cost."""
    entities = rows.firms if rows.entities is None else rows.entities
    counts = np.bincount(entities)
    order = np.lexsort((entities, counts[entities]))
    by_entity = Runs(np.sort(counts))
    if rows.determinants.size:
        firms, clusters = Runs(np.ones_like(order)), by_entity
    else:
        firms, clusters = by_entity, Runs(np.ones_like(counts))

    terms = np.empty((1 + rows.terms.shape[1], len(y)))
    terms[0] = 1
    for block in row_blocks(len(y)):
        terms[1:, block] = rows.terms[order[block]].T
    term_scaling = standardize(terms[1:], fit_intercept)
    target = y[None, order]
    centre, scale = standardize(target, fit_intercept)
    target = sign * target[0]
    determinants = np.ascontiguousarray(rows.determinants[order].T)
    ages = np.zeros((1, 1)) if rows.ages is None else rows.ages[None, order]
    within = terms[:, :0] if firms.are_single else firms.demean(terms)
    return Sample(
        terms=terms,
        target=target,
        determinant_scaling=standardize(determinants),
        determinants=determinants,
        age_scaling=standardize(ages),
        ages=None if rows.ages is None else ages[0],
        gram=terms @ terms.T / len(y),
        cross=terms @ target / len(y),
        firm_terms=terms if firms.are_single else firms.sum(terms) / firms.sizes,
        within_gram=within @ within.T,
        firms=firms,
        cohorts=Runs(np.unique(firms.sizes, return_counts=True)[1]),
        clusters=clusters,
        fit_intercept=fit_intercept,
        term_scaling=term_scaling,
        target_scaling=Scaling(centre, sign * scale),
    )
