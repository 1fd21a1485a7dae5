"""Checks of the estimator's data, settings and fitted attributes."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.frames import checked_frame, numeric_values
from skssm._utils.linalg import diagonals, symmetric
from skssm._utils.validation import as_finite, check_covariances, check_integer
from skssm._utils.warn import warn
from skssm.patches._fit.start import scale_grid

# Covariances hold squares, which must neither overflow nor underflow.
_MAX_VALUE = 1e100
# Negative eigenvalues up to this relative size are float32 rounding.
_FLOAT32_TOL = 1e-5
# The bulk of a feature is all but this many values, or this share, at either end,
# and at least one if that leaves three.
_MAX_OUTLIERS, _MAX_OUTLIER_SHARE = 20, 0.02
# An outlier lies this many widths of the bulk beyond it. Nearer rows cost at most
# about 0.1 nats a row, and heavy tails reach that far.
_OUTLIER_WIDTHS = 20


def check_rows(estimator: Any, X: ArrayLike, reset: bool) -> NDArray:
    """Return ``X`` as a finite C-ordered array: float32 if it is, or else float64."""
    frame = checked_frame(estimator, X, reset)
    rows = numeric_values(frame)
    largest = max(rows.max(), -rows.min())
    if largest > _MAX_VALUE or (reset and 0 < largest < 1 / _MAX_VALUE):
        raise ValueError(
            f"The largest magnitude in X is {largest:.3g}, but must lie between "
            "1e-100 and 1e100 for covariances to be representable. Rescale X."
        )
    single = all(dtype == np.float32 for dtype in frame.dtypes)
    return rows.astype(np.float32) if single else rows


def without_outliers(rows: NDArray) -> NDArray:
    """Leave out, with a warning, a few rows that lie very far from all the others.

    No scale reaches such a row, so it would take over the mean and a covariance.
    """
    allowed = _MAX_OUTLIER_SHARE * len(rows)
    count = min(max(int(allowed), 1), _MAX_OUTLIERS) if len(rows) >= 5 else 0
    low, high = np.sort(rows, axis=0)[[count, -1 - count]].astype(np.float64)
    # The bulk of a few rows may be narrow by chance, so it takes more widths.
    widths = _OUTLIER_WIDTHS / min(allowed, 1) ** 2
    reach = np.where(high > low, widths * (high - low), np.inf)
    outliers = ((rows < low - reach) | (rows > high + reach)).any(axis=1)
    if not 0 < outliers.sum() <= count:
        return rows
    warn(
        f"The rows of X at positions {np.flatnonzero(outliers).tolist()} lie far "
        "beyond all the others, and are left out of the fit. Check them for errors."
    )
    return rows[~outliers]


def check_scales(scales: Any) -> NDArray:
    """Return the grid of scales, from a count or from the grid itself."""
    if isinstance(scales, Integral):
        return scale_grid(check_integer(scales, "scales", 1, 10_000))
    grid = as_finite(scales, "scales")
    if grid.ndim != 1 or grid.size == 0 or grid.min() <= 0:
        raise ValueError(
            f"scales must be a count, or a list of positive numbers; got {scales!r}."
        )
    return grid


def check_noise_covariance(noise: Any, n_features: int) -> NDArray:
    """Return the noise covariance as a positive semidefinite (d, d) matrix."""
    matrix = as_finite(0 if noise is None else noise, "noise_covariance")
    if matrix.ndim == 0:
        matrix = matrix * np.eye(n_features)
    if matrix.shape != (n_features, n_features):
        raise ValueError(
            "noise_covariance must be None, one variance, or a matrix of shape "
            f"({n_features}, {n_features}), as X has {n_features} feature(s); got "
            f"shape {matrix.shape}. For a variance per feature, use numpy.diag."
        )
    _check_semidefinite(matrix, "noise_covariance")
    return symmetric(matrix)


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
        values = as_finite(getattr(estimator, name), name)
        if values.shape != shape:
            raise ValueError(f"{name} must have shape {shape}; got {values.shape}.")
        if name.endswith(("weights_", "scales_")) and values.min() < 0:
            raise ValueError(f"{name} must not be negative.")
        if name.endswith("weights_") and not np.allclose(values.sum(axis=-1), 1):
            raise ValueError(f"{name} must sum to 1.")
    noise = np.asarray(estimator.noise_covariance_)
    check_covariances(noise, "noise_covariance_", definite=True)
    _check_semidefinite(estimator.covariances_, "covariances_", np.diag(noise))


def _check_semidefinite(matrices: NDArray, name: str, noise: ArrayLike = 0) -> None:
    """Allow for float32 rounding, relative to the variances with ``noise`` added."""
    slack = _FLOAT32_TOL * (np.abs(diagonals(matrices)) + noise)
    lifted = matrices + slack[..., None] * np.eye(matrices.shape[-1])
    check_covariances(lifted, name, definite=False)
