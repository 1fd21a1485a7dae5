"""What each stored format added, and the values that older models get."""

from typing import Any

import numpy as np

from skssm._utils.persistence import ABSENT
from skssm.switching._base import plain

_SETTINGS_OF_FORMAT_2 = (
    "model", "fit_intercept", "noise_type", "distribution", "shared", "fixed",
    "max_spectral_radius", "reg_covar", "exog_columns", "transition_columns",
    "sequence_column",
)  # fmt: skip


def _settings(old: dict[str, Any]) -> dict[str, Any]:
    return {name: plain(old[name]) for name in _SETTINGS_OF_FORMAT_2}


def _independent_lags(old: dict[str, Any]) -> Any:
    n_regimes, order, dim, _ = old["ar_coefs_"].shape
    if order < 2 or "loadings_" not in old:
        return ABSENT
    return np.zeros((n_regimes, order - 1, dim, dim))


STATE_SPACE: dict[int, dict[str, Any]] = {
    2: {
        "state_dim_": lambda old: old["state_covariances_"].shape[-1],
        "start_log_likelihoods_": np.empty(0),
        "start_agreements_": np.empty(0),
        "distribution": "normal",
        "exog_columns": None,
        "transition_columns": None,
        "initial_state": "conditional",
        "log_likelihood_": np.nan,
        "transition_means_": np.empty(0),
        "exog_means_": np.empty(0),
        "starts_stationary_": True,
        "end_of_fit_": None,
        "settings_": _settings,
        "initial_lag_covariances_": _independent_lags,
    },
    3: {
        "collapse": "joint",
        "collapse_": "joint",
        "time_grid_": None,
        "regime_names_": None,
        "duration": None,
        "settings_": lambda old: old["settings_"] | {"duration": None},
        "shrinkage": 0.0,
        "shrinkage_": 0.0,
    },
}
REGRESSOR: dict[int, dict[str, Any]] = {
    3: {"time_grid_": None, "outlier_ratio": None, "outlier_values_": np.empty(0)}
}
