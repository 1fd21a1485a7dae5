"""The parameters as users see them, which differ from the record in the logit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm._utils.validation import as_finite
from skssm.switching._input.parameters import check_parameters
from skssm.switching._model.kinds import ModelKind
from skssm.switching._model.parameters import PARAMETER_NAMES, Parameters
from skssm.switching._model.poisson import count_covariances
from skssm.switching._model.transitions import from_logit_coefs, logit_coefs

ATTRIBUTES = (*(name.replace("slopes", "coefs") for name in PARAMETER_NAMES), "rates")
_OF_COUNTS = "startprob", "transmat", "transition_coefs", "rates"


def to_attributes(parameters: Parameters, centre: NDArray) -> dict[str, Any]:
    """Copies of the arrays that the model has. `centre` is that of the covariates."""
    arrays: dict[str, Any] = parameters.arrays()
    if arrays.pop("transition_slopes", None) is not None:
        arrays["transition_coefs"] = logit_coefs(parameters, centre)
    if parameters.kind.has_counts:
        arrays["rates"] = parameters.intercepts
        arrays = {name: arrays[name] for name in _OF_COUNTS if name in arrays}
    return {
        name: float(array) if name == "df" else np.array(array, order="C")
        for name, array in arrays.items()
    }


def from_attributes(
    kind: ModelKind, given: dict[str, Any], centre: NDArray, suffix: str = ""
) -> Parameters:
    """The inverse of `to_attributes`, with checks whose messages add `suffix`."""
    arrays = _as_gaussian(given, suffix) if kind.has_counts else dict(given)
    if "transition_coefs" in arrays:
        coefs, stated = _read_logit(arrays, suffix, len(centre))
        transmat, arrays["transition_slopes"] = from_logit_coefs(
            coefs, centre, stated > 0
        )
        # The stated matrix has the digits that a large centre takes from the logit.
        arrays["transmat"] = stated if _agree(stated, coefs, centre) else transmat
        del arrays["transition_coefs"]
    return check_parameters(kind, arrays, suffix)


def _as_gaussian(given: dict[str, Any], suffix: str) -> dict[str, Any]:
    """Poisson rates as the means and the variances that they are."""
    if others := [name + suffix for name in given if name not in _OF_COUNTS]:
        raise ValueError(f"distribution='poisson' has no parameter {others[0]}.")
    arrays = dict(given)
    rates = as_finite(arrays.pop("rates", []), f"rates{suffix}")
    if rates.ndim != 2 or (rates < 0).any():
        raise ValueError(
            f"distribution='poisson' needs rates{suffix} of shape (n_components, "
            "n_channels), which are not negative."
        )
    return arrays | {"intercepts": rates, "state_covariances": count_covariances(rates)}


def implied_centre(given: dict[str, Any]) -> NDArray:
    """The covariates at which the logit gives `transmat`, if any do; or else zeros.

    A fitted model's `transmat_` and `startprob_` are those at its training means.
    """
    if "transition_coefs" not in given:
        return np.empty(0)
    coefs, stated = _read_logit(given, "")
    allowed = stated > 0
    last = len(stated) - 1 - allowed[:, ::-1].argmax(axis=1)
    logs = np.log(np.where(allowed, stated, 1))
    odds = (logs - np.take_along_axis(logs, last[:, None], axis=1))[:, :-1]
    moves = coefs[allowed[:, :-1]]
    centre = np.linalg.lstsq(moves[:, 1:], odds[allowed[:, :-1]] - moves[:, 0])[0]
    return centre if _agree(stated, coefs, centre) else np.zeros(len(centre))


def _agree(transmat: NDArray, coefs: NDArray, centre: NDArray) -> bool:
    """Whether the logit gives `transmat` at `centre`, to its rounding error."""
    slack = 1e-13 * (1 + np.abs(coefs) @ np.abs(np.r_[1, centre])).max(initial=1)
    implied = from_logit_coefs(coefs, centre, transmat > 0)[0]
    return np.allclose(implied, transmat, rtol=slack, atol=0)


def _read_logit(
    given: dict[str, Any], suffix: str, n_columns: int | None = None
) -> tuple[NDArray, NDArray]:
    """`transition_coefs`, and `transmat` or else ones."""
    label = f"transition_coefs{suffix}"
    coefs = as_finite(given["transition_coefs"], label)
    size, width = coefs.shape[::2] if coefs.ndim == 3 else (0, 0)
    stated = as_finite(given.get("transmat", np.ones((size, size))), "transmat")
    shape = (size, size - 1, width if n_columns is None else 1 + n_columns)
    if coefs.shape != shape or stated.shape != (size, size) or width < 2:
        raise ValueError(
            f"{label} must have shape (n_components, n_components - 1, "
            f"1 + the number of transition_columns); got {coefs.shape}."
        )
    return coefs, stated
