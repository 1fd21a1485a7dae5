"""Checks of the estimator's data, settings and fitted attributes."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import validate_data

from skssm._utils.frames import as_frame, numeric_values
from skssm._utils.validation import check_integer
from skssm.patches._fit.start import scale_grid

# Covariances hold squares, which must neither overflow nor underflow.
_LARGEST_VALUE = 1e100
# Asymmetry and negative eigenvalues up to this relative size are float32 rounding.
_ROUNDING = 1e-5


def check_rows(estimator: Any, X: ArrayLike, reset: bool) -> NDArray:
    """Return ``X`` as a finite C-ordered array: float32 if it is, or else float64."""
    frame = as_frame(X)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    rows = numeric_values(frame)
    largest = max(rows.max(), -rows.min())
    if largest > _LARGEST_VALUE or (reset and 0 < largest < 1 / _LARGEST_VALUE):
        raise ValueError(
            f"The largest magnitude in X is {largest:.3g}, but must lie between "
            "1e-100 and 1e100 for covariances to be representable. Rescale X."
        )
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    return rows.astype(np.float32) if single else rows


def check_scales(scales: Any) -> NDArray:
    """Return the grid of scales, from a count or from the grid itself."""
    if isinstance(scales, Integral):
        return scale_grid(check_integer(scales, "scales", 1, 10_000))
    grid = _finite_array(scales, "scales")
    if grid.ndim != 1 or grid.size == 0 or grid.min() <= 0:
        raise ValueError(
            f"scales must be a count, or a list of positive numbers; got {scales!r}."
        )
    return grid


def check_noise_covariance(noise: Any, n_features: int) -> NDArray:
    """Return the noise covariance as a positive semidefinite (d, d) matrix."""
    matrix = _finite_array(0 if noise is None else noise, "noise_covariance")
    if matrix.ndim == 0:
        matrix = matrix * np.eye(n_features)
    if matrix.shape != (n_features, n_features):
        raise ValueError(
            "noise_covariance must be None, one variance, or a matrix of shape "
            f"({n_features}, {n_features}), as X has {n_features} feature(s); got "
            f"shape {matrix.shape}. For a variance per feature, use numpy.diag."
        )
    _check_semidefinite(matrix, "noise_covariance", np.abs(np.diag(matrix)))
    return (matrix + matrix.T) / 2


def check_fitted_arrays(estimator: Any) -> None:
    """Refuse fitted attributes that were edited into something that is no model."""
    k, d = len(estimator.weights_), estimator.n_features_in_
    j = np.shape(estimator.scales_)[-1]
    shapes = {
        "location_": (d,),
        "noise_covariance_": (d, d),
        "covariances_": (k, d, d),
        "weights_": (k,),
        "scales_": (k, j),
        "scale_weights_": (k, j),
    }
    for name, shape in shapes.items():
        values = _finite_array(getattr(estimator, name), name)
        if values.shape != shape:
            raise ValueError(f"{name} must have shape {shape}; got {values.shape}.")
        if name.endswith(("weights_", "scales_")) and values.min() < 0:
            raise ValueError(f"{name} must not be negative.")
        if name.endswith("weights_") and not np.allclose(values.sum(axis=-1), 1):
            raise ValueError(f"{name} must sum to 1.")
    noise = np.abs(np.diag(estimator.noise_covariance_))
    _check_semidefinite(estimator.noise_covariance_, "noise_covariance_", noise)
    if np.linalg.slogdet(estimator.noise_covariance_).sign <= 0:
        raise ValueError("noise_covariance_ must be positive definite.")
    for matrix in estimator.covariances_:
        _check_semidefinite(matrix, "covariances_", np.abs(np.diag(matrix)) + noise)


def _finite_array(values: Any, name: str) -> NDArray:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite real numbers; got {values!r}.")
    return array.astype(np.float64)


def _check_semidefinite(matrix: NDArray, name: str, variances: NDArray) -> None:
    units = np.sqrt(np.where(variances > 0, variances, variances.max() or 1.0))
    scaled = matrix / units / units[:, None]
    lowest = np.linalg.eigvalsh(scaled)[0]
    if np.abs(scaled - scaled.T).max() > _ROUNDING or lowest < -_ROUNDING:
        raise ValueError(f"{name} must be symmetric and positive semidefinite.")
