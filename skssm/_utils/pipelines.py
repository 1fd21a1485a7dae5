"""Our estimator, found inside scikit-learn's wrappers."""

from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skssm._utils.persistence import Estimator


def unwrap(estimator: Any) -> tuple[list, Any, list[TransformedTargetRegressor]]:
    """Return the transformers of X, the model, and the wrappers that transform y."""
    check_is_fitted(estimator)
    *steps, model = steps_of(estimator)
    if not isinstance(model, TransformedTargetRegressor):
        return steps, model, []
    more_steps, inner, wrappers = unwrap(model.regressor_)
    return steps + more_steps, inner, [model, *wrappers]


def steps_of(estimator: Any) -> list:
    """List the fitted steps inside pipelines, searches and frozen wrappers."""
    if isinstance(estimator, FrozenEstimator):
        return steps_of(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = (s for _, s in estimator.steps if s not in (None, "passthrough"))
        return [inner for step in steps for inner in steps_of(step)]
    # A selector has a best_estimator_ too, but answers for all its models.
    if hasattr(estimator, "best_estimator_") and not isinstance(estimator, Estimator):
        return steps_of(estimator.best_estimator_)
    return [estimator]


def last_step(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the last of those steps, and X as that step sees it."""
    check_is_fitted(estimator)
    *steps, last = steps_of(estimator)
    return last, X if X is None else transformed(steps, X)


def transformed(steps: list, X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X
