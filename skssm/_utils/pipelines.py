"""Our estimator, found inside scikit-learn's wrappers."""

from typing import Any, NamedTuple

from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skssm._utils.persistence import FormatVersionMixin


class Unwrapped(NamedTuple):
    """The parts of a wrapped estimator, each list in the order of application."""

    steps: list  # the transformers of X
    model: Any
    target_wrappers: list[TransformedTargetRegressor]  # the transformers of y


def unwrap(estimator: Any) -> Unwrapped:
    """See through pipelines, searches, frozen models and transformed targets."""
    check_is_fitted(estimator)
    *steps, model = steps_of(estimator)
    if not isinstance(model, TransformedTargetRegressor):
        return Unwrapped(steps, model, [])
    inner = unwrap(model.regressor_)
    return Unwrapped(steps + inner.steps, inner.model, [model, *inner.target_wrappers])


def steps_of(estimator: Any) -> list:
    """List the fitted steps inside pipelines, searches and frozen wrappers."""
    if isinstance(estimator, FrozenEstimator):
        return steps_of(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = (s for _, s in estimator.steps if s not in (None, "passthrough"))
        return [inner for step in steps for inner in steps_of(step)]
    # A selector has a best_estimator_ too, but answers for all its models.
    is_ours = isinstance(estimator, FormatVersionMixin)
    if not is_ours and hasattr(estimator, "best_estimator_"):
        return steps_of(estimator.best_estimator_)
    return [estimator]


def last_step(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the last of those steps, and X as that step sees it."""
    check_is_fitted(estimator)
    *steps, last = steps_of(estimator)
    for step in steps if X is not None else ():
        X = step.transform(X)
    return last, X
