"""What holds for any data: results follow units, shifts and row order."""

import numpy as np
import pytest
from frontier.oracle import INEFFICIENT, MODELS, simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.frontier import log_likelihood_scorer

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
estimators = st.sampled_from([StochasticFrontierRegressor, StochasticFrontierSelector])
units = st.sampled_from([1e-9, 1e-6, 0.3, 1e3, 1e9])


@settings(max_examples=12)
@given(
    estimators, st.sampled_from(list(MODELS)), units, units, units, st.integers(0, 99)
)
def test_units_shifts_and_row_order(estimator, name, a, b, unit, seed):
    X, y = simulate(MODELS[name], 350, 3, seed)
    before = estimator(**MODELS[name]).fit(X, y)
    shift = 1000.0 * before.fit_intercept
    moved = X.assign(a=a * (X["a"] + shift), c=-b * X["c"])
    for column in {"z", "year"} & set(X):
        moved[column] = b * (X[column] + 1990)
    order = np.random.default_rng(seed).permutation(len(y))
    moved, target = moved.iloc[order], unit * (y[order] - shift)
    after = estimator(**MODELS[name]).fit(moved, target)

    factors = np.array([a, 1, -b]) / unit
    assert_allclose(after.coef_ * factors, before.coef_, atol=1e-7)
    assert_allclose(after.coef_se_ * abs(factors), before.coef_se_, rtol=1e-5)
    assert_allclose(
        after.predict(moved) / unit + shift, before.predict(X)[order], atol=1e-6
    )
    score = log_likelihood_scorer(after, moved, target) + np.log(unit)
    assert score == pytest.approx(log_likelihood_scorer(before, X, y), abs=1e-6)
    if estimator is StochasticFrontierSelector:
        assert_allclose(
            after.inclusion_probabilities_, before.inclusion_probabilities_, atol=1e-7
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=10)
@given(
    estimators,
    st.sampled_from(INEFFICIENT),
    st.integers(15, 60),
    st.sampled_from([0, 1e-3, 0.2, 5]),
    st.sampled_from([0, -1e3, 1e3]),
    st.sampled_from(["float32", "float64"]),
)
def test_results_are_finite_and_inputs_untouched(
    estimator, name, n_rows, noise, outlier, dtype
):
    X, y = simulate(MODELS[name], n_rows, 1, seed=n_rows, sigma_v=noise)
    X = X.astype(dtype)
    y[0] += outlier
    y.flags.writeable = False
    original = X.copy()
    model = estimator(**MODELS[name], max_iter=40).fit(X, y)
    assert np.isfinite([*model.coef_, *model.coef_se_, *model.predict(X)]).all()
    assert np.isfinite(log_likelihood_scorer(model, X, y))
    values = np.c_[model.efficiency(X, y), model.efficiency_interval(X, y)]
    assert values.min() > 0 and values.max() <= 1
    assert (values[:, 1] <= values[:, 2]).all()
    if estimator is StochasticFrontierSelector:
        assert model.models()["weight"].sum() == pytest.approx(1)
    assert_frame_equal(X, original)
