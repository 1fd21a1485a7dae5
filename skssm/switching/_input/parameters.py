"""Checks of parameter arrays, which stand between the user and the kernel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm._utils.linalg import correlations, diagonals, is_positive_definite
from skssm._utils.validation import as_finite, check_covariances
from skssm.switching._model.kinds import ModelKind
from skssm.switching._model.parameters import Parameters, Sizes
from skssm.switching._model.stationary import (
    FirstState,
    stationary_covariances,
    stationary_means,
)
from skssm.switching._model.transitions import start_distribution

_TOLERANCE = 1e-5  # lets in arrays that were stored in single precision
_SPREAD_STEPS = 1e3  # without data, a trend is taken to spread as in this many steps


def check_parameters(
    kind: ModelKind, given: Mapping[str, Any], suffix: str = ""
) -> Parameters:
    """Validate a model's arrays, and supply the optional ones that are left out.

    Messages add `suffix` to the names.
    """
    arrays = {name: as_finite(value, name + suffix) for name, value in given.items()}
    sizes = _read_sizes(kind, arrays, suffix)
    shapes = sizes.shapes()
    if sizes.order == 0:
        arrays["ar_coefs"] = np.zeros(shapes["ar_coefs"])
    for name, array in arrays.items():
        label = name + suffix
        if name not in shapes:
            raise ValueError(f"model={kind.name!r} has no parameter {label}.")
        if array.shape != shapes[name]:
            raise ValueError(
                f"{label} must have shape {shapes[name]} to agree with the other "
                f"parameters of model={kind.name!r}; got {array.shape}."
            )
        if name in ("startprob", "transmat"):
            arrays[name] = check_probabilities(array, label)
        elif "covariance" in name and name != "initial_lag_covariances":
            definite = name == kind.noise_name and not kind.has_hidden_state
            arrays[name] = check_covariances(array, label, definite)
        elif name == "df" and not array > 0:
            raise ValueError(f"{label} must be positive; got {array}.")
    parameters = Parameters.from_arrays(kind, _with_defaults(arrays, sizes))
    if "initial_lag_covariances" in given:
        label = f"initial_covariances{suffix} with initial_lag_covariances{suffix}"
        check_covariances(parameters.stacked_initial_covariances, label, False)
    if kind.has_hidden_state and not is_positive_definite(parameters.noise_covariance):
        _check_singular_noise(parameters, suffix)
    return parameters


def _check_singular_noise(parameters: Parameters, suffix: str) -> None:
    """The state must vary in each direction of the channels that has no noise."""
    loadings = parameters.loadings
    with np.errstate(all="ignore"):
        totals = parameters.one_step_covariances
        first = loadings @ parameters.initial_covariances @ loadings.mT
        if not any(
            is_positive_definite(correlations(x), 1e-12)
            for x in (totals, totals + first)
        ):
            raise ValueError(
                f"noise_covariance{suffix} must be positive definite wherever the "
                "state does not move the channels, or else the rows have no density."
            )


def _read_sizes(kind: ModelKind, arrays: dict[str, NDArray], suffix: str) -> Sizes:
    ranks = {"transmat": 2, "state_covariances": 3}
    if kind.has_hidden_state:
        ranks |= {"noise_covariance": 2, "loadings": 2 + kind.has_process_per_regime}
    has_lags = kind.has_hidden_state or arrays.get("ar_coefs", np.empty(0)).size > 0
    if has_lags:
        ranks["ar_coefs"] = 4
    ranks |= {name: 3 for name in ("exog_coefs", "transition_slopes") if name in arrays}
    for name, rank in ranks.items():
        if name not in arrays:
            raise ValueError(f"model={kind.name!r} needs {name}{suffix}.")
        if arrays[name].ndim != rank or arrays[name].size == 0:
            raise ValueError(
                f"{name}{suffix} must be a non-empty array with {rank} dimensions in "
                f"model={kind.name!r}; got shape {arrays[name].shape}."
            )
    dim = arrays["state_covariances"].shape[-1]
    order = arrays["ar_coefs"].shape[1] if has_lags else 0
    n_exog, n_covariates = (
        arrays[name].shape[2] if name in arrays else 0
        for name in ("exog_coefs", "transition_slopes")
    )
    return Sizes(
        kind,
        len(arrays["transmat"]),
        order,
        dim,
        len(arrays["noise_covariance"]) if kind.has_hidden_state else dim,
        n_exog,
        n_covariates,
        "df" in arrays and not kind.has_hidden_state,
    )


def _with_defaults(arrays: dict[str, NDArray], sizes: Sizes) -> dict[str, NDArray]:
    ar_coefs, shapes = arrays["ar_coefs"], sizes.shapes()
    arrays.setdefault("intercepts", np.zeros(shapes["intercepts"]))
    if "startprob" not in arrays:
        arrays["startprob"] = start_distribution(arrays["transmat"])
    if "initial_means" not in arrays and not sizes.kind.has_hidden_state:
        means = stationary_means(ar_coefs, arrays["intercepts"])
        arrays["initial_means"] = np.nan_to_num(means)
    arrays.setdefault("initial_means", np.zeros(shapes["initial_means"]))
    if not sizes.kind.has_hidden_state and "initial_covariances" not in arrays:
        noises = arrays["state_covariances"]
        arrays["initial_covariances"] = stationary_covariances(ar_coefs, noises)
    if shapes.keys() - arrays.keys():
        first = _first_state(arrays)
        given = arrays.setdefault("initial_covariances", first.covariances)
        # Lags are jointly stationary, unless another law was given for each.
        is_stationary = (
            np.abs(given - first.covariances).max() <= 1e-9 * np.abs(given).max()
        )
        arrays.setdefault(
            "initial_lag_covariances", first.lag_covariances * is_stationary
        )
    return arrays


def _first_state(arrays: dict[str, NDArray]) -> FirstState:
    loadings = arrays["loadings"]
    signal = diagonals(loadings @ arrays["state_covariances"] @ loadings.mT)
    errors = signal.max(axis=0) + diagonals(arrays["noise_covariance"])
    return FirstState(arrays, _SPREAD_STEPS * np.where(errors > 0, errors, 1))


def check_probabilities(array: NDArray, name: str) -> NDArray:
    """Rows that sum to 1. A row with NaN, for free entries, may sum to less."""
    totals = np.nansum(array, axis=-1, keepdims=True)
    is_open = np.isnan(array).any(axis=-1, keepdims=True)
    excess = np.where(is_open, np.maximum(totals - 1, 0), np.abs(totals - 1))
    if (array < 0).any() or excess.max() > _TOLERANCE:
        rows = " in each row" if array.ndim == 2 else ""
        raise ValueError(f"{name} must hold probabilities that sum to 1{rows}.")
    return array / np.where(excess > 1e-12, totals, 1)
