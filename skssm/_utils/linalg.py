"""Covariance matrices: factors, floors and likelihoods."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dtrtri


def symmetric(matrices: NDArray) -> NDArray:
    return (matrices + matrices.mT) / 2


def diagonals(matrices: NDArray) -> NDArray:
    return matrices.diagonal(axis1=-2, axis2=-1)


def column_means(rows: NDArray) -> NDArray:
    """Exact for a constant column, whose rounding errors would pass for variation."""
    is_constant = rows.min(axis=0) == rows.max(axis=0)
    return np.where(is_constant, rows[0], rows.mean(axis=0, dtype=np.float64))


def inverse_root(covariances: NDArray) -> tuple[NDArray, NDArray]:
    """The inverses of the lower Cholesky factors, and half the log determinants."""
    factors = np.linalg.cholesky(covariances)
    inverses = [dtrtri(f, lower=1)[0] for f in factors.reshape(-1, *factors.shape[-2:])]
    return np.reshape(inverses, factors.shape), np.log(diagonals(factors)).sum(axis=-1)


def inverse(covariances: NDArray) -> NDArray:
    """The inverses, with an accuracy that does not depend on the channels' units."""
    whiteners = inverse_root(covariances)[0]
    return whiteners.mT @ whiteners


def correlations(covariances: NDArray) -> NDArray:
    """Scale matrices to a unit diagonal. A zero variance keeps its row."""
    deviations = np.sqrt(np.abs(diagonals(covariances)))
    deviations[deviations == 0] = 1
    return covariances / deviations[..., :, None] / deviations[..., None, :]


def square_root(covariances: NDArray) -> NDArray:
    """Matrices S with S S' equal to the semi-definite `covariances`."""
    values, vectors = np.linalg.eigh(correlations(covariances))
    roots = (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.mT
    return np.sqrt(diagonals(covariances).clip(0))[..., :, None] * roots


def is_positive_definite(covariances: NDArray, floor: float | NDArray = 0.0) -> bool:
    """Whether the matrices stay positive definite with `floor` off their diagonals."""
    lowered = covariances - np.asarray(floor)[..., None] * np.eye(covariances.shape[-1])
    try:
        return bool(np.isfinite(np.linalg.cholesky(lowered)).all())
    except np.linalg.LinAlgError:
        return False


def floored(covariances: NDArray, floor: float | NDArray) -> NDArray:
    """Raise eigenvalues to `floor`, and to where rounding cannot undo them."""
    floors = np.maximum(floor, 1e-12 * diagonals(covariances))
    if is_positive_definite(covariances, floors):
        return covariances
    units = np.sqrt(floors[..., :, None] * floors[..., None, :])
    values, vectors = np.linalg.eigh(covariances / units)
    lack = (vectors * (1 - values).clip(0)[..., None, :]) @ vectors.mT
    return covariances + symmetric(lack) * units


def principal_axes(covariance: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """The leading eigenvectors, signed alike everywhere, and their deviations."""
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    signs = np.where(np.sqrt(np.arange(1, len(axes) + 1)) @ axes < 0, -1, 1)
    return axes * signs, np.sqrt(variances.clip(0) + 1e-10 * variances[0] + 1e-12)
