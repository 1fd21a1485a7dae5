"""The one finder of missing-value codes, such as -999."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

_MAX_CODES = 3  # on each side of a column's range
_MIN_GAP = 0.5  # in ranges; any nearer, a code may be a reading in the tail
_MIN_LONE_GAP = 3  # likewise for a row of nines that occurs only once
_MIN_READINGS = 5  # with fewer distinct values there is no range to stand out of
_MAX_DROPOUT = 2  # rows; a longer stay near zero is a rest, as of an idle machine
_NINES = re.compile(r"(?!9$)-?9+(\.9+)?")  # a plain 9 is too common a count


def refuse_codes(columns: NDArray, names: Sequence[str]) -> None:
    """Refuse a code in any column. One such entry can set a slope to zero."""
    for name, column in zip(names, columns.T, strict=True):
        if found := find_code(column[~np.isnan(column)]):
            raise ValueError(
                f"Column {name!r} {found} If it was measured, give the column in "
                "other units."
            )


def find_code(
    values: NDArray, is_step: NDArray | None = None, ratio: float = 10
) -> str:
    """Describe a value that stands apart from the range of the others, if one does.

    It must both recur and lie `ratio` times the largest step away. For a row of nines,
    the customary code, either is enough. In a time series, `is_step` marks the values
    that follow the one before them; otherwise any two values may be neighbours.
    """
    distinct, counts = np.unique(values, return_counts=True)
    for first, last in _ranges(distinct):
        low, high = distinct[first], distinct[last]
        step = high - low
        if is_step is not None:
            inside = np.flatnonzero((values >= low) & (values <= high))
            joined = np.diff(np.cumsum(~is_step)[inside]) == 0
            step = np.abs(np.diff(values[inside])[joined]).max(initial=0)
        gaps = np.maximum(low - distinct, distinct - high)
        has_range = last - first + 1 >= _MIN_READINGS
        for k in sorted(np.flatnonzero(gaps > 0), key=lambda k: -abs(distinct[k])):
            code, is_far = distinct[k], gaps[k] > ratio * step > 0
            recurs = has_range and counts[k] > 1
            # In single precision, a row of nines shows only when rounded.
            if _NINES.fullmatch(f"{code:.7g}") or _NINES.fullmatch(f"{code:.15g}"):
                is_far |= has_range and gaps[k] > _MIN_LONE_GAP * (high - low)
                is_code = recurs or (is_far and abs(code) >= 99)
            else:
                # With values between, it may top a ladder such as doses 1, 10, 100.
                is_code = recurs and is_far and k in (first - 1, last + 1)
                is_code = is_code and not _is_floor(values, code, low, is_step)
            if is_code:
                text = f"{code:.7g}" if code % 1 and code == np.float32(code) else code
                text = str(text).removesuffix(".0")
                return (
                    f"holds {text} in {counts[k]} row(s), far from its other values "
                    f"({low:g} to {high:g}). If that stands for a missing value, call "
                    f".replace({text}, numpy.nan)."
                )
    return ""


def _ranges(distinct: NDArray) -> Iterator[tuple[int, int]]:
    """The first and last place of each range that only a few values lie well beyond."""
    end, edges = len(distinct) - 1, distinct.item
    for first, n_above in product(range(_MAX_CODES + 1), repeat=2):
        last = end - n_above
        if 0 < last - first < end:
            below = edges(first) - edges(first - 1) if first else np.inf
            above = edges(last + 1) - edges(last) if last < end else np.inf
            if min(below, above) > _MIN_GAP * (edges(last) - edges(first)):
                yield first, last


def _is_floor(
    values: NDArray, level: float, low: float, is_step: NDArray | None
) -> bool:
    """Whether a recurring value is more likely a true zero than a code."""
    if is_step is None:  # a regressor times a dummy, or the logarithm of a floor
        return bool(level == 0 or 0 < level < low or level % 1)
    is_there = values == level
    n_visits = np.count_nonzero(np.diff(is_there, prepend=False) & is_there)
    return bool(0 <= level < low and is_there.sum() > _MAX_DROPOUT * n_visits)
