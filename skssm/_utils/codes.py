"""Rows of nines, such as -999, with which many files mark a missing value."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# 99, 99.9, 99.99, 999, ..., in single precision, so that they match in either.
_NINES = np.subtract.outer(10.0 ** np.arange(2, 8), [1, 0.1, 0.01]).astype(np.float32)
# In ranges of the other values. Any nearer, it may be a reading in a heavy tail.
_LEAST_DISTANCE = 3


def refuse_nines(columns: NDArray, names: Sequence[str]) -> None:
    """Refuse a row of nines that lies far from all other values of its column.

    One such cell in a regression has the leverage to set a slope to zero.
    """
    is_large = np.abs(columns) >= _NINES[0, 0]
    for k in np.flatnonzero(is_large.any(axis=0)).tolist():
        column = columns[~np.isnan(columns[:, k]), k]
        is_code = np.isin(np.abs(column).clip(max=1e8).astype(np.float32), _NINES)
        if not is_code.any() or is_code.all():
            continue
        codes, low, high = column[is_code], *np.quantile(column[~is_code], [0, 1])
        distances = np.maximum(low - codes, codes - high)
        if distances.max() > _LEAST_DISTANCE * (high - low) > 0:
            code = codes[distances.argmax()]
            raise ValueError(
                f"Column {names[k]!r} holds {code:.7g} in {np.sum(codes == code)} "
                f"row(s), far from its other values ({low:g} to {high:g}). If that "
                f"stands for a missing value, call .replace({code:.7g}, numpy.nan). If "
                "it was measured, give the column in other units."
            )
