"""The parameters as users see them, which differ from the record in the logit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skssm._utils.validation import as_numbers
from skssm.switching._input.parameters import check_parameters
from skssm.switching._model.kinds import ModelKind
from skssm.switching._model.parameters import PARAMETER_NAMES, Parameters
from skssm.switching._model.transitions import from_logit_coefs, logit_coefs

ATTRIBUTES = tuple(
    name.replace("transition_slopes", "transition_coefs") for name in PARAMETER_NAMES
)


def to_attributes(parameters: Parameters, centre: NDArray) -> dict[str, Any]:
    """Copies of the arrays that the model has. `centre` is that of the covariates."""
    arrays: dict[str, Any] = parameters.arrays()
    if arrays.pop("transition_slopes", None) is not None:
        arrays["transition_coefs"] = logit_coefs(parameters, centre)
    return {
        name: float(array) if name == "df" else np.array(array, order="C")
        for name, array in arrays.items()
    }


def from_attributes(
    kind: ModelKind,
    given: dict[str, Any],
    centre: NDArray | None = None,
    suffix: str = "",
) -> Parameters:
    """The inverse of `to_attributes`, with checks whose messages add `suffix`."""
    arrays = dict(given)
    if "transition_coefs" in arrays:
        label = f"transition_coefs{suffix}"
        coefs = as_numbers(arrays.pop("transition_coefs"), label)
        size = len(coefs) if coefs.ndim == 3 else 0
        allowed = as_numbers(arrays.get("transmat", np.ones((size, size))), "transmat")
        if centre is None:
            centre = np.zeros(max(coefs.shape[2] - 1, 0) if size else 0)
        shape = (size, size - 1, 1 + len(centre))
        is_sound = coefs.shape == shape and allowed.shape == (size, size)
        if not (is_sound and len(centre) and np.isfinite(coefs).all()):
            raise ValueError(
                f"{label} must be finite, with shape (n_components, n_components - 1, "
                f"1 + the number of transition_columns); got {coefs.shape}."
            )
        arrays["transmat"], arrays["transition_slopes"] = from_logit_coefs(
            coefs, centre, allowed > 0
        )
    return check_parameters(kind, arrays, suffix)
