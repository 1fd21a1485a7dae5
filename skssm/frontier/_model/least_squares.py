"""Least squares for a stack of models: the origin and the unit of every fit."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.frontier._model.sample import Sample, weighted

# The least noise that a fit reports, as a share of the spread of y.
NOISE_FLOOR = 1e-8
# A term is redundant if the others leave less than this share of its variance.
COLLINEAR = 1e-11
WELL_DETERMINED = 1e-4  # a share of its standard deviation that is safely above that


class LeastSquares(NamedTuple):
    """Fits of models with equally many terms, one along each first axis."""

    subsets: NDArray  # (models, size): positions in Sample.terms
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


def matvec(matrices: NDArray, vectors: NDArray) -> NDArray:
    """Multiply each matrix by its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def is_redundant(gram: NDArray) -> NDArray:
    """Mark the terms that are linear combinations of the others."""
    ridge = COLLINEAR * 1e-3 * np.eye(gram.shape[-1])
    inflation = np.diagonal(np.linalg.inv(gram + ridge), axis1=-2, axis2=-1)
    return ~(np.abs(inflation) < 1 / COLLINEAR)


def gram_schmidt(
    values: NDArray, sample: Sample, tol: float
) -> tuple[NDArray, NDArray]:
    """Mark the variables that add to earlier ones. Return the R of their QR too."""
    weights = weighted(np.full(sample.n_rows, 1 / sample.n_rows), sample.weights)
    qr: Any = partial(np.linalg.qr, mode="r")
    root = qr((values * np.sqrt(weights)).T)
    rest, is_new = root.copy(), np.zeros(len(values), dtype=bool)
    for j in range(len(values)):
        if (size := np.linalg.norm(rest[:, j])) > tol:
            is_new[j], axis = True, rest[:, j] / size
            rest -= np.outer(axis, axis @ rest)
    return is_new, qr(root[:, is_new])


def least_squares(
    sample: Sample, subsets: NDArray, target: NDArray | None = None
) -> LeastSquares:
    """Fit each subset of terms, none singular, within any constraints.

    A `target` of shape (models, rows) takes the place of the sample's.
    """
    models = np.arange(len(subsets))[:, None]
    gram = submatrices(sample.gram, subsets)
    inverse = np.linalg.inv(gram)

    def regress(values: NDArray) -> NDArray:
        products = weighted(values, sample.weights) @ sample.terms.T / sample.n_rows
        return matvec(inverse, products[models, subsets])

    def fitted(coef: NDArray) -> NDArray:
        padded = np.zeros((len(subsets), len(sample.terms)))
        padded[models, subsets] = coef
        return padded @ sample.terms

    if target is None:
        target, coef = sample.target, matvec(inverse, sample.cross[subsets])
    else:
        coef = regress(target)
    residuals = fitted(-coef)
    residuals += target
    # One refinement wins back the digits that the normal equations lose.
    correction = regress(residuals)
    if sample.constraints is not None:
        limits = sample.constraints.on_changes(subsets[0], coef[0])
        correction += limits.project(correction[0], gram[0])[0]
    residuals -= fitted(correction)
    squares = np.vecdot(weighted(residuals, sample.weights), residuals)
    scale = np.sqrt(squares / sample.n_rows)
    residuals *= ((scale > NOISE_FLOOR) / np.maximum(scale, NOISE_FLOOR))[:, None]
    return LeastSquares(
        subsets=subsets,
        gram=gram,
        coef=coef + correction,
        lift=matvec(inverse, sample.gram[0, subsets]),
        scale=np.maximum(scale, NOISE_FLOOR),
        residuals=residuals,
    )
