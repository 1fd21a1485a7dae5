"""Checks of settings, given arrays, sample weights and seeds."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state, check_scalar

from skssm._utils.frames import check_aligned
from skssm._utils.linalg import correlations, diagonals, is_positive_definite, symmetric

_ASYMMETRY = 1e-5  # lets in arrays that were stored in single precision

Seed = int | np.random.RandomState | np.random.Generator | None


def check_choice(value: Any, name: str, options: Collection[str]) -> str:
    """Return `value`, which must be one of the strings in `options`."""
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")
    return value


def check_flag(value: Any, name: str) -> bool:
    """Return `value`, which must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_integer(value: Any, name: str, low: int, high: int | None = None) -> int:
    """Return `value`, which must be an integer from `low` to `high`."""
    return int(check_scalar(value, name, Integral, min_val=low, max_val=high))


def check_n_init(value: Any) -> int:
    """Return a number of starts. Millions would fill the memory with seeds alone."""
    return check_integer(value, "n_init", 1, 10_000)


def check_real(
    value: Any,
    name: str,
    low: float = -np.inf,
    high: float = np.inf,
    closed: Literal["both", "left", "right", "neither"] = "both",
) -> float:
    """Return `value`, which must be a finite number between `low` and `high`."""
    bounds = {"min_val": low, "max_val": high, "include_boundaries": closed}
    check_scalar(value, name, Real, **bounds)
    if not np.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value}.")
    return float(value)


def check_level(level: Any) -> float:
    """Return the coverage of an interval, which must lie strictly within (0, 1)."""
    return check_real(level, "level", 0, 1, closed="neither")


def as_numbers(value: Any, name: str) -> NDArray:
    """A new C-ordered float64 array."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error


def as_finite(value: Any, name: str) -> NDArray:
    """Likewise, for an array that may hold neither NaN nor infinity."""
    array = as_numbers(value, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    return array


def check_covariances(array: NDArray, name: str, definite: bool) -> NDArray:
    """Return symmetric matrices, which must be positive (semi-)definite."""
    if (array == array.mT).all() and is_positive_definite(array):
        return array
    with np.errstate(all="ignore"):
        scaled = correlations(array)
        if not np.abs(scaled - scaled.mT).max() <= _ASYMMETRY:
            raise ValueError(f"{name} must be symmetric.")
        array = symmetric(array)
        is_sound = (
            is_positive_definite(array)
            if definite
            else is_positive_definite(scaled, -1e-7)
        )
    if not is_sound or (diagonals(array) < 0).any():
        raise ValueError(
            f"{name} must be positive {'' if definite else 'semi-'}definite."
        )
    return array


def check_sample_weight(
    sample_weight: ArrayLike | None, n_rows: int, X: Any = None
) -> NDArray:
    """Return one non-negative weight for each of the rows of X; all ones for None."""
    if sample_weight is None:
        return np.ones(n_rows)
    check_aligned(X, sample_weight, "sample_weight")
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must have shape ({n_rows},), one entry per row; "
            f"got {weights.shape}."
        )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("sample_weight must be non-negative, and not all zero.")
    return weights


def spawn_generators(random_state: Seed, count: int) -> list[np.random.Generator]:
    """Return independent generators, one for each task.

    A generator shared by tasks would be copied to each process, and raced for by
    threads, so that results would depend on the backend.
    """
    if not isinstance(random_state, np.random.Generator):
        random_state = check_random_state(random_state)
    entropy = int.from_bytes(random_state.bytes(16))  # type: ignore[union-attr]
    return np.random.default_rng(entropy).spawn(count)
