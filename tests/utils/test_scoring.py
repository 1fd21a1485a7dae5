import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skssm import (
    StochasticFrontierRegressor,
    StochasticFrontierSelector,
    log_likelihood_scorer,
)
from skssm.datasets import make_frontier

X, y = make_frontier(200, 4, random_state=0)


@pytest.mark.parametrize(
    "estimator", [StochasticFrontierRegressor, StochasticFrontierSelector]
)
def test_wrappers_do_not_change_the_score(estimator):
    model = estimator().fit(X, y)
    expected = log_likelihood_scorer(model, X, y)
    for wrapper in (
        FrozenEstimator(model),
        make_pipeline(FrozenEstimator(model)),
        FrozenEstimator(make_pipeline(StandardScaler(), estimator()).fit(X, y)),
        GridSearchCV(estimator(), {}, cv=2),
    ):
        score = log_likelihood_scorer(wrapper.fit(X, y), X, y)
        assert score == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("transformation", "target", "log_slope"),
    [
        ({"func": np.log, "inverse_func": np.exp}, np.exp(y), -y.mean()),
        ({"transformer": StandardScaler()}, y - y[0], 0),
    ],
    ids=["logarithm", "change of units"],
)
def test_a_transformed_target_is_scored_by_its_own_density(
    transformation, target, log_slope
):
    plain = log_likelihood_scorer(StochasticFrontierRegressor().fit(X, y), X, y)
    model = TransformedTargetRegressor(StochasticFrontierRegressor(), **transformation)
    score = log_likelihood_scorer(model.fit(X, target), X, target)
    assert score == pytest.approx(plain + log_slope, abs=1e-8)


def test_other_estimators_are_refused():
    with pytest.raises(TypeError, match="got LinearRegression"):
        log_likelihood_scorer(LinearRegression().fit(X, y), X, y)
