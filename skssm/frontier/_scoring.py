"""A scorer that can tell distributions apart."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from skssm._utils.validation import check_sample_weight
from skssm.frontier._base import BaseFrontier


def log_likelihood_scorer(
    estimator: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """Return the mean log density of y per row, for ``scoring=``.

    R² sees only the mean of y, which all distributions fit about equally well. This
    score sees the whole density; for a selector, that of the mixture over its models.
    In a panel a firm's rows are scored jointly, so split by firm (``GroupKFold``).

    Parameters
    ----------
    estimator : fitted estimator
        A frontier regressor or selector, or a Pipeline or search that ends in one.
    X : table of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows, each of which has an equal share of its firm's score.

    Returns
    -------
    score : float
        Higher is better.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skssm import StochasticFrontierRegressor
    >>> from skssm.datasets import make_frontier
    >>> from skssm.frontier import log_likelihood_scorer
    >>> X, y = make_frontier(2000, distribution="exponential", random_state=0)
    >>> grid = {"distribution": ["normal", "half_normal", "exponential"]}
    >>> search = GridSearchCV(
    ...     StochasticFrontierRegressor(), grid, scoring=log_likelihood_scorer
    ... )
    >>> search.fit(X, y).best_params_
    {'distribution': 'exponential'}
    """
    while not isinstance(estimator, BaseFrontier):
        if isinstance(estimator, Pipeline):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            raise TypeError(
                "log_likelihood_scorer needs a stochastic frontier estimator, or a "
                f"Pipeline or fitted search ending in one; got {estimator!r}."
            )
    scores = estimator._log_likelihoods(X, y)
    weights = check_sample_weight(sample_weight, len(scores))
    return float(np.average(scores, weights=weights))
