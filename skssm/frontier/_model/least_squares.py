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
_WELL_DETERMINED = 1e-4  # a share of its standard deviation that is safely above that
# The normal equations move the fit by about eps times the greatest variance inflation.
# Where that inflation exceeds this multiple of the residuals, a refinement undoes it.
_MAX_INFLATION = 1e4


class LeastSquares(NamedTuple):
    """Fits of models with equally many terms, one along each first axis."""

    subsets: NDArray  # (models, size): positions in Sample.terms
    gram: NDArray  # (models, size, size)
    coef: NDArray  # (models, size)
    lift: NDArray  # (models, size): the coefficients that raise the fit by one
    scale: NDArray  # (models,): root mean square of the residuals
    residuals: NDArray  # (models, rows), divided by scale; zero for an exact fit
    skew: NDArray  # (models,): their mean cube
    log_unit: NDArray  # (models,): the logarithm of `scale` in the units of y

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
    values: NDArray, sample: Sample, tol: float = _WELL_DETERMINED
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
    models, n_rows = np.arange(len(subsets))[:, None], sample.n_rows
    gram = submatrices(sample.gram, subsets)
    inverse, coef = np.linalg.inv(gram), np.zeros(subsets.shape)
    residuals = sample.target[None] if target is None else target
    for _ in range(2):
        products = weighted(residuals, sample.weights) @ sample.terms.T / n_rows
        change = matvec(inverse, np.take_along_axis(products, subsets, axis=1))
        if sample.constraints is not None:
            limits = sample.constraints.on_changes(subsets[0], coef[0])
            change += limits.project(change[0], gram[0])[0]
        padded = np.zeros((len(subsets), len(sample.terms)))
        padded[models, subsets], coef = change, coef + change
        fitted = padded @ sample.terms
        residuals = np.subtract(residuals, fitted, out=fitted)
        squares = weighted(residuals * residuals, sample.weights)
        scale = np.sqrt(squares @ sample.terms[0] / n_rows)
        if inverse.max(initial=0) < _MAX_INFLATION * scale.min():
            break
    residuals *= ((scale > NOISE_FLOOR) / np.maximum(scale, NOISE_FLOOR))[:, None]
    scale = np.maximum(scale, NOISE_FLOOR)
    skew = np.vecdot(squares, residuals) / (n_rows * scale**2)
    lift = matvec(inverse, sample.gram[0, subsets])
    log_unit = np.log(scale * abs(sample.target_scale))
    return LeastSquares(subsets, gram, coef, lift, scale, residuals, skew, log_unit)
