"""A frontier, found inside scikit-learn's wrappers."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.utils.validation import check_is_fitted

from skssm._utils.pipelines import steps_of
from skssm.frontier._base import BaseFrontier


class Unwrapped(NamedTuple):
    steps: list  # the transformers before the model
    model: Any
    logs_target: bool  # whether a wrapper takes the logarithm of y for the model


def unwrap(estimator: Any, name: str) -> Unwrapped:
    """See through pipelines, searches, frozen models and a logged target."""
    check_is_fitted(estimator)
    *steps, model = steps_of(estimator)
    logs_target = isinstance(model, TransformedTargetRegressor) and model.func is np.log
    if logs_target:
        *steps, model = *steps, *steps_of(model.regressor_)
    if not isinstance(model, BaseFrontier):
        raise TypeError(
            f"{name} is not a frontier, and does not end in one; got "
            f"{type(model).__name__}. A TransformedTargetRegressor needs func=np.log."
        )
    return Unwrapped(steps, model, logs_target)
