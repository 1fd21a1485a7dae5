"""Regimes with few rows for their coefficients neither win nor overfit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning

from skssm import SwitchingStateSpace
from skssm.datasets import load_macrodata, make_switching


def var(*count, **settings):
    return SwitchingStateSpace(*count, model="var", random_state=0, **settings)


def own_lags(n_rows, n_channels, seed):
    """Channels that follow their own lags, in two regimes that differ in loudness."""
    truth = SwitchingStateSpace.from_parameters(
        "var",
        transmat=[[0.97, 0.03], [0.03, 0.97]],
        ar_coefs=np.multiply.outer([[0.6], [0.2]], np.eye(n_channels)),
        state_covariances=np.multiply.outer([1, 2], np.eye(n_channels)),
    )
    return truth.sample(n_rows, seed)


def test_ample_rows_get_none():
    X, _ = make_switching(90, 3, model="var", random_state=0)
    model = var().fit(X)
    assert model.shrinkage_ == 0
    assert model.log_likelihood_ == var(shrinkage=0).fit(X).log_likelihood_
    assert 0 < model.fit(X[:70]).shrinkage_ < 7


def test_one_regime_is_least_squares_with_the_imagined_rows():
    X, _ = make_switching(60, 2, n_components=1, model="var", random_state=0)
    model = var(1, shrinkage=20).fit(X)
    table = np.c_[X[:-1], X[1:]]
    is_own = np.tile(np.eye(2), (2, 2))
    pooled = np.cov(table.T, bias=True) * (59 + 20 * is_own) / 79
    lags = np.linalg.solve(pooled[:2, :2], pooled[:2, 2:]).T
    noise = pooled[2:, 2:] - lags @ pooled[:2, 2:]
    assert_allclose(model.ar_coefs_[0, 0], lags, atol=1e-6)
    assert_allclose(model.state_covariances_[0], noise, atol=1e-6)
    errors = X[1:] - X[:-1] @ lags.T - model.intercepts_[0]
    assert_allclose(
        model.log_likelihood_, multivariate_normal(cov=noise).logpdf(errors).sum()
    )
    assert_allclose(model.log_likelihood_history_[-1] * 59, model.log_likelihood_)


def test_two_regimes_maximize_the_likelihood_with_the_imagined_rows():
    X = own_lags(150, 1, 0)[0]
    settings = {"order": 0, "initial_state": "conditional"}
    model = var(shrinkage=10, tol=1e-12, **settings).fit(X)

    def loss(vector):
        means, variances = vector[:2], vector[2:]
        other = SwitchingStateSpace.from_parameters(
            "var",
            transmat=model.transmat_,
            intercepts=means[:, None],
            state_covariances=variances[:, None, None],
        )
        imagined = np.log(variances) + (X.var() + (X.mean() - means) ** 2) / variances
        return 10 * imagined.sum() / 2 - other.filter(X).log_likelihood

    found = np.r_[model.intercepts_.ravel(), model.state_covariances_.ravel()]
    assert_allclose(minimize(loss, found).x, found, atol=1e-3)


def test_a_wide_series_scores_better_on_new_rows():
    X, later = own_lags(300, 30, 0)[0], own_lags(300, 30, 1)[0]
    model = var(n_init=2).fit(X)
    assert model.shrinkage_ == 61
    assert model.score(later) > var(n_init=2, shrinkage=0).fit(X).score(later) + 5


def test_the_rarest_known_regime_sets_the_amount():
    X = own_lags(600, 10, 0)[0]
    assert var().fit(X, regimes=np.arange(600) % 2).shrinkage_ == 0
    assert var().fit(X, regimes=1 * (np.arange(600) < 40)).shrinkage_ == 21


def test_replicates_get_the_shrinkage_of_the_fit():
    X, _ = make_switching(200, 2, n_components=1, model="var", random_state=0)
    lags = var(1, shrinkage=1e6).fit(X).bootstrap(X, 3).replicates["ar_coefs"]
    assert np.abs(lags[..., [0, 1], [1, 0]]).max() < 1e-3


def test_more_starts_do_not_buy_a_saturated_regime():
    data = load_macrodata(as_frame=True).data
    X = (400 * np.log(data[["realgdp", "cpi"]]).diff()).assign(rate=data["tbilrate"])[
        1:
    ]
    model = var(order=4, n_init=100, shrinkage=0).fit(X)
    assert np.bincount(model.predict(X)).min() >= 20


def test_a_falling_last_row_makes_no_wild_forecast():
    X = np.r_[np.random.default_rng(1).normal(0, 0.2, 300), -15][:, None]
    with pytest.warns(ConvergenceWarning, match="too few distinct rows"):
        model = var().fit(X)
    lower, upper = model.forecast(X, 1).interval(0.9)
    assert -60 < lower.item() < upper.item() - 2 < 60


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "var", "shrinkage": -1}, "shrinkage"),
        ({"model": "var", "shrinkage": "some"}, "shrinkage, unless a number"),
        ({"shrinkage": 3}, "needs model='var'"),
    ],
)
def test_a_bad_amount_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        SwitchingStateSpace(**settings).fit(own_lags(50, 2, 0)[0])
