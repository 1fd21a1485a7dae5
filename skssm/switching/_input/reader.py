"""Tables, read as a fitted SwitchingStateSpace read its training data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import as_frame, has_names
from skssm.switching._input.columns import (
    Columns,
    check_roles,
    imagined_columns,
    read_columns,
)
from skssm.switching._input.counts import check_counts
from skssm.switching._input.series import Series, check_inputs, read_plain, read_series
from skssm.switching._input.trials import stack_trials
from skssm.switching._model.parameters import Sizes


class Reader(NamedTuple):
    """What a model knows of its columns.

    `roles` holds the settings that name columns, and `outliers` the channels and values
    of the spikes that `fit` found. `validate` compares a table's columns with those of
    the training data; a model that was never fitted has none.
    """

    roles: dict[str, Any]
    sizes: Sizes
    n_features: int
    feature_names: NDArray | None
    channel_names: list[str]
    outliers: tuple[NDArray, NDArray]
    validate: Callable[[Any], Any] | None

    def read(self, X: Any) -> Series:
        series = read_plain(X, self.sizes.n_channels) if self._is_plain else None
        if series is None:
            X, trials = stack_trials(X)
            frame = as_frame(X)
            if self.validate is not None:
                self.validate(X)
            series = read_channels(frame, self.roles, trials)
            check_roles(series.columns, self.sizes)
        if self.sizes.kind.has_counts:
            check_counts(series)
        return series.without(*self.outliers)

    @property
    def _is_plain(self) -> bool:
        """Whether all columns are channels without names, which read far faster."""
        return (
            self.n_features == self.sizes.n_channels
            and self.roles["sequence_column"] is None
            and self.feature_names is None
        )

    def named(self, X: Any) -> Any:
        """Give an array the column names that `fit` saw."""
        names = self.feature_names
        if names is None or has_names(X) or np.shape(X)[1:] != names.shape:
            return X
        return as_frame(X).set_axis(names, axis=1)

    def columns(self) -> Columns:
        """The columns of a table that suits the model."""
        return imagined_columns(self.roles, self.sizes, self.feature_names)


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
