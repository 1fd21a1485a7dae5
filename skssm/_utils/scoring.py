"""A scorer that can tell error laws apart."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skssm._utils.frames import read_target
from skssm._utils.pipelines import transformed, unwrap
from skssm._utils.validation import check_sample_weight

# Balances a central difference's truncation error against its rounding error.
_RELATIVE_STEP = 1e-5


def log_likelihood_scorer(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean log density of y per row, for ``scoring=``.

    R² sees only the mean of y, which all distributions fit about equally well. This
    score sees the whole density; for a selector, that of the mixture over its models.
    In a panel a firm's rows are scored jointly, so split by firm (``GroupKFold``).

    Parameters
    ----------
    estimator : fitted estimator
        A frontier estimator or a switching regressor. It may be inside a Pipeline, a
        search, a ``FrozenEstimator`` or a ``TransformedTargetRegressor``. With the
        last, the density is still that of y, so that transformations compare fairly.
    X : table of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), default=None
        None only for a distance function, which has no target.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights of the rows, each of which has an equal share of its firm's score.

    Returns
    -------
    score : float
        Higher is better.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skssm import StochasticFrontierRegressor, log_likelihood_scorer
    >>> from skssm.datasets import make_frontier
    >>> X, y = make_frontier(2000, distribution="exponential", random_state=0)
    >>> grid = {"distribution": ["normal", "half_normal", "exponential"]}
    >>> search = GridSearchCV(
    ...     StochasticFrontierRegressor(), grid, scoring=log_likelihood_scorer
    ... )
    >>> search.fit(X, y).best_params_
    {'distribution': 'exponential'}
    """
    steps, model, target_wrappers = unwrap(estimator)
    if not hasattr(model, "_log_likelihoods"):
        raise TypeError(
            "log_likelihood_scorer needs a stochastic frontier estimator or a "
            f"MarkovSwitchingRegressor, alone or wrapped; got {model!r}."
        )
    log_jacobian = np.zeros(1)
    for wrapper in target_wrappers:
        y, slopes = _transform(wrapper.transformer_, read_target(X, y, len(y), wrapper))
        log_jacobian = log_jacobian + np.log(slopes)
    scores = model._log_likelihoods(transformed(steps, X), y) + log_jacobian
    weights = check_sample_weight(sample_weight, len(scores), X)
    # Rows that a model does not score, as at a gap in y, come masked.
    return float(np.ma.average(scores, weights=weights))


def _transform(transformer: Any, y: NDArray) -> tuple[NDArray, NDArray]:
    """Return the transformed target, and the size of the transformation's slope."""
    # A step must not take a positive target, whose logarithm may be due, below zero.
    size = y if y.min() > 0 else np.maximum(np.abs(y), np.abs(y).mean() or 1)
    step = _RELATIVE_STEP * size
    below, at, above = (
        np.ravel(transformer.transform(values[:, None]))
        for values in (y - step, y, y + step)
    )
    return at, np.abs(above - below) / (2 * step)
