"""Least squares for a stack of models: the origin and the unit of every fit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.sample import Sample

# The least noise that a fit reports, as a share of the spread of y.
NOISE_FLOOR = 1e-8
# A term is redundant if the others leave less than this share of its variance.
COLLINEAR = 1e-11


class LeastSquares(NamedTuple):
    """Fits of models with equally many terms, one along each first axis."""

    subsets: NDArray  # (models, size): positions in Sample.terms
    terms: NDArray  # (models, size, rows)
    gram: NDArray  # (models, size, size)
    coef: NDArray  # (models, size)
    lift: NDArray  # (models, size): the coefficients that raise the fit by one
    scale: NDArray  # (models,): root mean square of the residuals
    residuals: NDArray  # (models, rows), divided by scale; zero for an exact fit

    def take(self, models: NDArray) -> "LeastSquares":
        return LeastSquares(*(part[models] for part in self))


def submatrices(matrix: NDArray, subsets: NDArray) -> NDArray:
    """Return the rows and columns of `matrix` that each subset names."""
    return matrix[subsets[:, :, None], subsets[:, None, :]]


def times(matrices: NDArray, vectors: NDArray) -> NDArray:
    """Multiply each matrix by its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def is_redundant(gram: NDArray) -> NDArray:
    """Mark the terms that are linear combinations of the others."""
    ridge = COLLINEAR * 1e-3 * np.eye(gram.shape[-1])
    inflation = np.diagonal(np.linalg.inv(gram + ridge), axis1=-2, axis2=-1)
    return ~(np.abs(inflation) < 1 / COLLINEAR)


def least_squares(sample: Sample, subsets: NDArray) -> LeastSquares:
    """Fit each subset of terms, none of which may be singular."""
    whole = subsets.shape == (1, len(sample.terms))  # then a view spares a large copy
    terms = sample.terms[None] if whole else sample.terms[subsets]
    gram = submatrices(sample.gram, subsets)
    inverse = np.linalg.inv(gram)
    coef = times(inverse, sample.cross[subsets])
    residuals = sample.target - times(terms.mT, coef)
    # One refinement wins back the digits that the normal equations lose.
    correction = times(inverse, times(terms, residuals)) / sample.n_rows
    residuals -= times(terms.mT, correction)
    scale = np.sqrt(np.vecdot(residuals, residuals) / sample.n_rows)
    residuals *= ((scale > NOISE_FLOOR) / np.maximum(scale, NOISE_FLOOR))[:, None]
    return LeastSquares(
        subsets=subsets,
        terms=terms,
        gram=gram,
        coef=coef + correction,
        lift=times(inverse, sample.gram[0, subsets]),
        scale=np.maximum(scale, NOISE_FLOOR),
        residuals=residuals,
    )
