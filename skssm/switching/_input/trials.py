"""Sequences as people who record trials hold them: in a list, or with their lengths."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import as_frame, has_names


def stack_trials(X: Any) -> tuple[Any, NDArray | None]:
    """Stack a list of tables, and number each row's table. Any other X stays."""
    if isinstance(X, np.ndarray) and X.ndim == 3:
        raise ValueError(
            f"X has 3 dimensions, {X.shape}. If they are (trials, time, channels), "
            "pass list(X). If they are (trials, channels, time), as in MNE, pass "
            "list(X.transpose(0, 2, 1))."
        )
    if not _is_list(X):
        return X, None
    if not (has_names(X[0]) or np.ndim(X[0]) == 2):
        if np.ndim(X[0]) == 1 and len({np.size(x) for x in X[:100]}) > 1:
            raise ValueError(
                "The rows of X differ in length. If each is a sequence of one channel, "
                "pass [numpy.asarray(x)[:, None] for x in X]."
            )
        return X, None
    for k, trial in enumerate(X):
        shape = np.shape(trial)
        if len(shape) != 2 or not shape[0] or shape[1] != np.shape(X[0])[1]:
            raise ValueError(
                f"X[{k}] has shape {shape}, and X[0] has {np.shape(X[0])}. Each "
                "sequence needs a row for each time, and the same columns. If time "
                "runs along the columns, pass [x.T for x in X]."
            )
    trials = np.repeat(np.arange(len(X)), [*map(len, X)])
    if not any(map(has_names, X)):
        return np.concatenate([as_frame(x).to_numpy() for x in X]), trials
    tables = [x if isinstance(x, pd.DataFrame) else as_frame(x) for x in X]
    for k, table in enumerate(tables):
        if others := {*table.columns} ^ {*tables[0].columns}:
            raise ValueError(
                f"X[{k}] and X[0] must have the same columns, but only one of them has "
                f"{sorted(map(str, others))[:10]}."
            )
    stacked = pd.concat(tables)
    if isinstance(stacked.index, pd.RangeIndex):  # which would pass for that of arrays
        stacked.index = pd.Index(stacked.index.to_numpy(), name=stacked.index.name)
    return stacked, trials


def stack_per_row(values: Any) -> Any:
    """Join a list that has an array of labels, targets or weights for each sequence."""
    if not (_is_list(values) and np.ndim(values[0]) == 1):
        return values
    if all(isinstance(part, pd.Series) for part in values):
        return pd.concat(values)
    return np.concatenate(values)


def stack_regression(X: Any, y: Any) -> tuple[Any, Any, NDArray | None]:
    """Stack lists of regressors and targets. Without regressors, y alone is a list."""
    X, trials = stack_trials(X)
    is_listed = _is_list(y) and np.ndim(y[0]) == 1
    # A column of targets is a list of lists too, but each has one entry.
    if is_listed and (trials is not None or (X is None and len(y[0]) > 1)):
        own = np.repeat(np.arange(len(y)), [*map(len, y)])
        if trials is not None and not np.array_equal(own, trials):
            raise ValueError("Each sequence must be as long in y as it is in X.")
        return X, stack_per_row(y), own
    return X, y, trials


def refuse_lengths(y: Any, n_rows: int, trials: NDArray | None) -> None:
    """Refuse an ignored y, unless it has an entry for each row or for each table."""
    if y is None:
        return
    count = len(y if _is_list(y) else np.atleast_1d(np.asarray(y)))
    # Callbacks are given an empty y, and pass it on to `score`.
    if count not in (0, n_rows) and (trials is None or count != trials[-1] + 1):
        raise ValueError(
            f"y has {count} entries, but X has {n_rows} rows. If y holds the lengths "
            "of sequences, as in hmmlearn, pass a list of them in the place of X: "
            "numpy.split(X, numpy.cumsum(lengths)[:-1]). Known regimes go in "
            "fit(X, regimes=...). Otherwise leave y out, as it is ignored."
        )


def _is_list(values: Any) -> bool:
    """An array of objects counts, as `scipy.io.loadmat` gives for a cell array."""
    if isinstance(values, np.ndarray):
        return values.dtype == object and values.ndim == 1 and len(values) > 0
    return isinstance(values, list | tuple) and len(values) > 0
