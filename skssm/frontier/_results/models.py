"""A selector's models: stored as plain arrays, and read as parameters or tables."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm.frontier._model.parameters import FrontierParameters
from skssm.frontier._selection.averaging import (
    NEGLIGIBLE_WEIGHT,
    Average,
    information_criteria,
)
from skssm.frontier._selection.candidates import Ranking


def record_models(
    ranking: Ranking,
    mean: Average,
    owners: NDArray,
    path: list[int],
    visits: Iterable[int],
    with_prior: bool,
) -> dict[str, Any]:
    """Return the selector's `models_`. `path` and `visits` are subsets, in order."""
    fits, weights, places, _ = ranking
    n_kept = 1 + np.searchsorted(np.cumsum(weights), 1 - NEGLIGIBLE_WEIGHT)
    coef, errors = np.hsplit(fits.values[:n_kept], [1 + len(owners)])
    record = {
        "packed_columns": np.packbits(fits.columns, axis=1),
        "weight": weights,
        "log_likelihood": fits.log_likelihood,
        "n_parameters": fits.n_parameters,
        "path": np.array([places[s] for s in path if s in places], int),
        "visit": np.argsort([places[s] for s in visits if s in places]),
        # Of the leading models only: the intercept and included slopes, end to end.
        "coef": coef[_included(fits.columns[:n_kept], owners)],
        "errors": errors.copy(),
        "best_std_error": fits.std_errors[0].copy(),
        "averaged_std_error": mean.std_error,
        "averaged_prob_positive": mean.prob_positive,
    }
    if with_prior:
        record["log_posterior"] = fits.log_posterior
        record["log_marginal_likelihood"] = fits.log_marginal_likelihood
    return record


class StoredModels(NamedTuple):
    """A view of that record. Models are numbered from the best."""

    record: dict[str, Any]
    names: NDArray  # of the candidate columns
    owners: NDArray  # (terms,): the column to which each term belongs
    n_observations: int

    def columns(self, models: NDArray | slice) -> NDArray:
        packed = self.record["packed_columns"][models]
        return np.unpackbits(packed, axis=1, count=len(self.names)).view(bool)

    def weighted(self) -> tuple[NDArray, FrontierParameters]:
        """Return the weights and parameters of the models that predictions need."""
        models = self._leading()
        weights = self.record["weight"][: len(models.coef)]
        kept = weights > 0  # a model that the sampler refused has none
        return weights[kept] / weights.sum(), models.take(kept)

    def best(self, present: NDArray, names: list[str]) -> pd.DataFrame:
        """Tabulate the best model. `present` marks the estimates that have `names`."""
        coef, errors = self._leading().take(slice(1))
        table = pd.DataFrame({"estimate": np.c_[coef, errors][0]})
        table["std_error"] = self.record["best_std_error"]
        included = np.ones(len(table), dtype=bool)
        included[1 : coef.size] = self.columns(slice(1))[0, self.owners]
        return table[present].set_axis(names)[included[present]]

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

    def _leading(self) -> FrontierParameters:
        errors = self.record["errors"]
        included = _included(self.columns(slice(len(errors))), self.owners)
        coef = np.zeros(included.shape)
        coef[included] = self.record["coef"]
        return FrontierParameters(coef, errors)


def _included(columns: NDArray, owners: NDArray) -> NDArray:
    return np.c_[np.ones(len(columns), dtype=bool), columns[:, owners]]
