"""Checks of settings, sample weights and seeds."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state, check_scalar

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


def check_real(
    value: Any,
    name: str,
    low: float | None = None,
    high: float | None = None,
    closed: Literal["both", "left", "right", "neither"] = "both",
) -> float:
    """Return `value`, which must be a finite number between `low` and `high`."""
    check_scalar(
        value,
        name,
        Real,
        min_val=-np.inf if low is None else low,
        max_val=np.inf if high is None else high,
        include_boundaries=closed,
    )
    if not np.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value}.")
    return float(value)


def check_level(level: Any) -> float:
    """Return the coverage of an interval, which must lie strictly within (0, 1)."""
    return check_real(level, "level", 0, 1, closed="neither")


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> NDArray:
    """Return one non-negative weight per row; all ones for None."""
    if sample_weight is None:
        return np.ones(n_rows)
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
