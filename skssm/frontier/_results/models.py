"""A selector's models: stored as plain arrays, and read as parameters or tables."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from skssm._utils.tables import information_criteria
from skssm.frontier._selection.averaging import NEGLIGIBLE_WEIGHT


def record_models(
    fits: Bunch, mean: NDArray, owners: NDArray, with_prior: bool
) -> dict[str, Any]:
    """Return the selector's `models_`, from the ranked fits and their average."""
    n_kept = 1 + np.searchsorted(np.cumsum(fits.weight), 1 - NEGLIGIBLE_WEIGHT)
    coef, errors = np.hsplit(fits.estimates[:n_kept], [1 + len(owners)])
    keys = ["weight", "log_likelihood", "n_parameters"]
    keys += ["log_posterior", "log_marginal_likelihood"] if with_prior else []
    return {key: fits[key] for key in keys} | {
        "packed_columns": np.packbits(fits.columns, axis=1),
        "path": np.array(fits.path, int),
        "visit": np.argsort(np.argsort(fits.visit)),
        # Of the leading models only: the intercept and included slopes, end to end.
        "coef": coef[_included(fits.columns[:n_kept], owners)],
        "errors": errors.copy(),
        "best_std_error": fits.std_errors[0].copy(),
        "averaged_std_error": mean[1],
        "averaged_prob_positive": mean[2],
    }


class StoredModels(NamedTuple):
    """A view of that record. Models are numbered from the best."""

    record: dict[str, Any]
    names: NDArray  # of the candidate columns
    owners: NDArray  # (terms,): the column to which each term belongs
    n_observations: int

    def columns(self, models: NDArray | slice) -> NDArray:
        packed = self.record["packed_columns"][models]
        return np.unpackbits(packed, axis=1, count=len(self.names)).view(bool)

    def weighted(self) -> dict[str, NDArray]:
        """Return the weights and parameters of the models that predictions need."""
        coef, errors = self._leading()
        weights = self.record["weight"][: len(coef)]
        models = {"weight": weights / weights.sum(), "coef": coef, "errors": errors}
        # A model that the sampler refused has no weight.
        return {key: values[weights > 0] for key, values in models.items()}

    def best(self, names: NDArray, present: NDArray) -> pd.DataFrame:
        """Tabulate the best model. `present` marks the parameters among `names`."""
        coef, errors = (values[0] for values in self._leading())
        table = pd.DataFrame({"estimate": np.r_[coef, errors]})
        table["std_error"] = self.record["best_std_error"]
        included = present.copy()
        included[1 : coef.size] = self.columns(slice(1))[0, self.owners]
        return table.set_axis(list(names))[included]

    def table(self, models: NDArray | slice) -> pd.DataFrame:
        def stored(*keys: str) -> dict[str, NDArray]:
            return {key: self.record[key][models] for key in keys if key in self.record}

        sizes = stored("log_likelihood", "n_parameters")
        return pd.DataFrame(
            {"columns": [tuple(self.names[mask]) for mask in self.columns(models)]}
            | stored("weight", "log_likelihood")
            | information_criteria(**sizes, n_rows=self.n_observations)
            | stored("log_posterior", "log_marginal_likelihood", "visit")
        )

    def path(self) -> pd.DataFrame:
        steps = self.record["path"]  # none, if the search was stopped before it
        changes = np.diff(self.columns(steps).astype(int), axis=0)
        actions = ["add" if added.any() else "remove" for added in changes > 0]
        columns = [", ".join(self.names[changed]) for changed in changes != 0]
        table = self.table(steps).rename_axis("step")
        table.insert(0, "action", ["start", *actions][: len(steps)])
        table.insert(1, "column", ["", *columns][: len(steps)])
        return table

    def _leading(self) -> tuple[NDArray, NDArray]:
        errors = self.record["errors"]
        included = _included(self.columns(slice(len(errors))), self.owners)
        coef = np.zeros(included.shape)
        coef[included] = self.record["coef"]
        return coef, errors


def _included(columns: NDArray, owners: NDArray) -> NDArray:
    return np.c_[np.ones(len(columns), dtype=bool), columns[:, owners]]
