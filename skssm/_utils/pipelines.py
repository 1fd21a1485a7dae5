"""Our estimator, found inside scikit-learn's wrappers."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skssm._utils.persistence import FormatVersionMixin


def last_step(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the fitted estimator inside pipelines, searches and frozen wrappers.

    X is returned too, as that estimator sees it.
    """
    check_is_fitted(estimator)
    if isinstance(estimator, FrozenEstimator):
        return last_step(estimator.estimator, X)
    if isinstance(estimator, Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return last_step(estimator[-1], X)
    # A selector has a best_estimator_ too, but answers for all its models.
    is_ours = isinstance(estimator, FormatVersionMixin)
    if not is_ours and hasattr(estimator, "best_estimator_"):
        return last_step(estimator.best_estimator_, X)
    return estimator, X
