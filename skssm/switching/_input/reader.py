"""Tables, read as a fitted SwitchingStateSpace read its training data."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import as_frame, checked_frame, has_names
from skssm.switching._input.columns import (
    Columns,
    check_roles,
    imagined_columns,
    read_columns,
)
from skssm.switching._input.series import (
    Series,
    check_counts,
    check_inputs,
    read_plain,
    read_series,
)
from skssm.switching._input.trials import stack_trials
from skssm.switching._model.parameters import Sizes


class Reader(NamedTuple):
    """Reads tables for an `estimator`, whose parameters have these `sizes`."""

    estimator: Any
    sizes: Sizes

    def read(self, X: Any) -> Series:
        model, sizes, roles = self.estimator, self.sizes, self.estimator._settings
        # Where all columns are channels without names, an array reads far faster.
        is_plain = model.n_features_in_ == sizes.n_channels and self._names is None
        is_plain &= roles["sequence_column"] is None
        series = read_plain(X, sizes.n_channels) if is_plain else None
        if series is None:
            X, trials = stack_trials(X)
            frame = as_frame(X) if model._is_given else checked_frame(model, X, False)
            series = read_channels(frame, roles, trials)
            check_roles(series.columns, sizes)
        if sizes.kind.has_counts:
            check_counts(series)
        return series.without(model.outlier_channels_, model.outlier_values_)

    @property
    def _names(self) -> NDArray | None:
        return getattr(self.estimator, "feature_names_in_", None)

    def as_table(self, X: Any) -> Any:
        """Make a table of one row or channel, under the names that `fit` saw."""
        model, names = self.estimator, self._names
        if isinstance(X, np.ndarray | list | tuple) and np.ndim(X[0]) == 0:
            X = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
            X = X[:, None] if model.n_features_in_ == 1 else X[None]
        elif getattr(X, "ndim", 2) == 1:  # a column or a row of a DataFrame
            X = X.to_frame() if X.name in model.channel_names_ else X.to_frame().T
        if names is None or has_names(X) or np.shape(X)[1:] != names.shape:
            return X
        return as_frame(X).set_axis(names, axis=1)

    def columns(self) -> Columns:
        """The columns of a table that suits the model."""
        return imagined_columns(self.estimator._settings, self.sizes, self._names)


def read_channels(
    frame: pd.DataFrame, roles: dict[str, Any], trials: NDArray | None = None
) -> Series:
    columns = read_columns(frame, roles)
    if not columns.channels:
        raise ValueError(
            f"X has {frame.shape[1]} feature(s) and no channel: all are its "
            "sequence_column, exog_columns or transition_columns."
        )
    return check_inputs(read_series(frame, columns, None, trials))[0]
