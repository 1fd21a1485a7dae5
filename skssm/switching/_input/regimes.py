"""Known regimes, given as numbers or as words."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import numeric_values
from skssm._utils.labels import label_codes, level_name
from skssm.switching._input.trials import stack_per_row


def read_regimes(
    regimes: Any, index: pd.Index, n_regimes: int, names: NDArray | None
) -> tuple[NDArray, NDArray | None]:
    """Each row's regime as a number or -1, and the regimes' words if there are any.

    Words keep their places among `names`, if that has them all.
    """
    regimes = stack_per_row(regimes)
    if np.shape(regimes) != (len(index),):
        raise ValueError(
            f"regimes must have shape ({len(index)},), one label per row of X; got "
            f"{np.shape(regimes)}."
        )
    is_ordered = isinstance(getattr(regimes, "dtype", None), pd.CategoricalDtype)
    labels = pd.Categorical(regimes) if is_ordered else np.asarray(regimes)
    column = pd.Series(labels, name="regimes")
    try:
        known = numeric_values(column.to_frame(), allow_nan=True, name="the labels")
    except ValueError:
        if column.dtype.kind not in "OS":
            raise
        return _number_words(column, n_regimes, names)
    known = np.nan_to_num(known[:, 0], nan=-1)
    if (wrong := ~np.isin(known, np.arange(-1, n_regimes))).any():
        raise ValueError(
            f"regimes must be words, or integers from 0 to {n_regimes - 1}, or -1 "
            f"where unknown; row {index[wrong.argmax()]} has {known[wrong.argmax()]:g}."
        )
    return known.astype(int), names


def _number_words(
    column: pd.Series, n_regimes: int, names: NDArray | None
) -> tuple[NDArray, NDArray]:
    """Words are sorted, or ordered as their categories. Spare regimes get numbers."""
    text = column.astype(object).map(level_name).str.strip()
    is_known = (column.notna() & ~text.isin(["", "-1", "nan"])).to_numpy()
    codes, labels = label_codes(column[is_known], "argument")
    words = [*map(level_name, labels)]
    if len(words) > n_regimes:
        raise ValueError(
            f"regimes has {len(words)} labels, {words[:12]}, but n_components="
            f"{n_regimes}. Raise that, or use None where the regime is unknown."
        )
    if names is None or not {*words} <= {*names}:
        names = np.array(
            [*words, *map(str, range(len(words), n_regimes))], dtype=object
        )
    known = np.full(len(column), -1)
    known[is_known] = pd.Index(names).get_indexer(words)[codes]
    return known, names
