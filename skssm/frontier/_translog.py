"""The translog expansion of inputs or prices."""

from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from skssm._utils.callbacks import CallbackSupportMixin, fit_progress
from skssm._utils.frames import as_frame, column_positions, numeric_values
from skssm._utils.labels import is_untyped, learn_levels
from skssm._utils.memory import check_memory
from skssm._utils.persistence import FormatVersionMixin, fit_method
from skssm._utils.validation import check_flag


class Translog(
    FormatVersionMixin,
    CallbackSupportMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
    BaseEstimator,
):
    """Turn positive columns into logarithms, their half squares and cross products.

    The logarithms are centred on their means in `fit`. A frontier's coefficients on
    them are then elasticities at the geometric mean of the sample, their sum is the
    returns to scale there, and no term depends on the columns' units.

    The output has the columns that pass through, then ``log(a)``, ``log(b)``, ..., then
    ``log(a)^2/2``, ``log(a)*log(b)``, ..., ``log(b)^2/2``, .... A DataFrame gives a
    pandas DataFrame, so that the next step can name its columns.

    Parameters
    ----------
    entity_column, time_column : label or int, default=None
        Identifier columns, which pass through.
    passthrough : list of labels or ints, default=None
        Other columns to leave alone, such as determinants, dummies and trends. Text,
        categorical, boolean and date columns always are.
    center : bool, default=True
        Whether to centre the logarithms before multiplying them.

    Attributes
    ----------
    logged_ : ndarray of shape (n_features,)
        Which columns are expanded.
    log_means_ : ndarray of shape (n_logged,)
        What is subtracted from their logarithms.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only when X has text column names.

    References
    ----------
    .. [1] Christensen, Jorgenson and Lau (1973), Transcendental logarithmic production
       frontiers, Review of Economics and Statistics 55, 28-45.

    Examples
    --------
    >>> import pandas as pd
    >>> from skssm.frontier import Translog
    >>> X = pd.DataFrame({"firm": [7, 8], "K": [1.0, 4.0], "L": [9.0, 1.0]})
    >>> Translog(entity_column="firm").fit_transform(X).round(2)
       firm  log(K)  log(L)  log(K)^2/2  log(K)*log(L)  log(L)^2/2
    0     7   -0.69     1.1        0.24          -0.76         0.6
    1     8    0.69    -1.1        0.24          -0.76         0.6
    """

    def __init__(
        self,
        *,
        entity_column: Any = None,
        time_column: Any = None,
        passthrough: Any = None,
        center: bool = True,
    ) -> None:
        self.entity_column = entity_column
        self.time_column = time_column
        self.passthrough = passthrough
        self.center = center

    @fit_method
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn which columns to expand, and the means of their logarithms.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self : Translog
        """
        center = check_flag(self.center, "center")
        frame = as_frame(X)
        validate_data(self, X, skip_check_array=True)
        logged = np.array([_is_quantity(c, is_untyped(X)) for _, c in frame.items()])
        for parameter in "entity_column", "time_column", "passthrough":
            logged[column_positions(frame, getattr(self, parameter), parameter)] = False
        if not logged.any():
            raise ValueError("X has no numeric column left for Translog to expand.")
        with fit_progress(self, 0, "none", X, y):
            self.logged_ = logged
            self.log_means_ = center * self._logs(frame).mean(axis=0)
        return self

    def transform(self, X: ArrayLike) -> NDArray | pd.DataFrame:
        """Expand the columns.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        terms : table of shape (n_samples, n_passed + n_logged * (n_logged + 3) / 2)
        """
        check_is_fitted(self)
        frame = as_frame(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        logs = self._logs(frame) - self.log_means_
        n_rows, k = logs.shape
        check_memory(
            12 * n_rows * k * (k + 3),
            f"The translog of {n_rows:,} rows and {k:,} columns",
            "List the columns that are not inputs or prices in passthrough.",
        )
        left, right = np.triu_indices(k)
        products = logs[:, left] * logs[:, right]
        products[:, left == right] /= 2
        terms = pd.DataFrame(np.c_[logs, products], frame.index, copy=False)
        passed = [] if self.logged_.all() else [frame.loc[:, ~self.logged_]]
        table = pd.concat([*passed, terms], axis=1)
        if hasattr(X, "columns"):
            return table.set_axis(self.get_feature_names_out(), axis=1)
        return table.to_numpy(copy=True)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Name the output's columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input's names, if X had none in `fit`.

        Returns
        -------
        names : ndarray of str objects
        """
        names = super().get_feature_names_out(input_features)
        logs = [f"log({name})" for name in names[self.logged_]]
        products = [
            f"{a}^2/2" if a == b else f"{a}*{b}"
            for a, b in combinations_with_replacement(logs, 2)
        ]
        return np.array([*names[~self.logged_], *logs, *products], dtype=object)

    def _logs(self, frame: pd.DataFrame) -> NDArray:
        inputs = frame.loc[:, self.logged_]
        values = numeric_values(inputs)
        if values.min() <= 0:
            row, column = np.argwhere(values <= 0)[0]
            raise ValueError(
                f"Column {inputs.columns.tolist()[column]!r} of X is "
                f"{values[row, column]:g} in row {frame.index[row]}, and only positive "
                "values have a logarithm. Drop such rows, or list it in passthrough."
            )
        return np.log(values)


def _is_quantity(column: pd.Series, untyped: bool) -> bool:
    if column.dtype.kind in "bM" or isinstance(column.dtype, pd.PeriodDtype):
        return False
    dated = pd.api.types.infer_dtype(column) == "date"
    return not dated and learn_levels(column, untyped) is None
