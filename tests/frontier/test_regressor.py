"""One model: estimates, inference and efficiencies against independent values."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from frontier.oracle import (
    DECAY,
    INEFFICIENT,
    MODELS,
    PANEL,
    Quadrature,
    jacobian,
    simulate,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skssm import StochasticFrontierRegressor
from skssm.datasets import make_frontier
from skssm.frontier import BoundaryWarning, log_likelihood_scorer


@cache
def fitted(name):
    X, y = simulate(MODELS[name], 250)
    model = StochasticFrontierRegressor(**MODELS[name], standard_errors="hessian")
    return model.fit(X, y), X, y


@pytest.mark.parametrize("name", MODELS)
def test_likelihood_and_robust_errors_match_quadrature(name):
    model, X, y = fitted(name)
    estimates = model.summary()["estimate"]
    exact = Quadrature(estimates, MODELS[name], X, y)
    assert model.log_likelihood_ == pytest.approx(exact.log_likelihoods.sum())
    assert log_likelihood_scorer(model, X, y) * len(y) == pytest.approx(
        model.log_likelihood_
    )
    assert model.aic_ == pytest.approx(2 * len(estimates) - 2 * model.log_likelihood_)
    assert model.bic_ - model.aic_ == pytest.approx(
        len(estimates) * (np.log(len(y)) - 2)
    )

    scores = jacobian(
        lambda p: Quadrature(p, MODELS[name], X, y).log_likelihoods, estimates
    )
    assert_allclose(scores.sum(axis=1), 0, atol=1e-4)
    if name.endswith("clustered-determinants"):
        scores = scores @ pd.get_dummies(X["firm"]).to_numpy()
    robust = clone(model).set_params(weight_column="one").fit(X.assign(one=1), y)
    influence = model.covariance_ @ scores
    assert_allclose(robust.covariance_, influence @ influence.T, 1e-3, 1e-8)


@pytest.mark.parametrize(
    "name", ["truncated_normal-decay", "truncated_normal-determinants", "cost-decay"]
)
def test_covariance_is_the_inverse_hessian(name):
    model, X, y = fitted(name)
    estimates = model.summary()["estimate"]
    # Along each column of a square root of the covariance, the curvature is -1.
    for direction in 1e-3 * np.linalg.cholesky(model.covariance_).T:
        fall = sum(
            model.log_likelihood_
            - Quadrature(point, MODELS[name], X, y).log_likelihoods.sum()
            for point in (estimates + direction, estimates - direction)
        )
        assert fall == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize("name", INEFFICIENT)
def test_efficiency_and_prediction_match_quadrature(name):
    model, X, y = fitted(name)
    exact = Quadrature(model.summary()["estimate"], MODELS[name], X, y)
    assert_allclose(model.efficiency(X, y), exact.expect(lambda u: np.exp(-u)))
    assert_allclose(model.efficiency(X, y, "jlms"), np.exp(-exact.expect(lambda u: u)))
    gap = model.predict_frontier(X) - model.predict(X)
    sign = -1 if model.frontier == "cost" else 1
    assert_allclose(
        sign * gap,
        (exact.prior * exact.u).sum(axis=1),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    "distribution", ["half_normal", "exponential", "truncated_normal"]
)
def test_recovery_and_coverage_on_new_firms(distribution):
    mu = 0.4 * (distribution == "truncated_normal")
    truth = {"distribution": distribution, "n_periods": 4, "eta": 0.1, "mu": mu}
    model = StochasticFrontierRegressor(
        distribution, entity_column=0, time_column=1, time_decay=True
    ).fit(*make_frontier(12_000, 2, random_state=0, **truth))
    expected = {"intercept": 1, "x2": 1, "x3": 0.5, "sigma_v": 0.2, "sigma_u": 0.5}
    table = model.summary(level=0.999)
    expected = pd.Series(expected | {"mu": mu, "eta": 0.1})[table.index]
    assert expected.between(table["lower"], table["upper"]).all()

    X, y, new = make_frontier(12_000, 2, random_state=1, return_truth=True, **truth)
    lower, upper = model.efficiency_interval(X, y, level=0.8).T
    actual = np.exp(-new.inefficiency)
    assert np.mean(actual < lower) == pytest.approx(0.1, abs=0.025)
    assert np.mean(actual > upper) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize(
    "distribution", ["half_normal", "exponential", "truncated_normal"]
)
def test_marginal_effects_are_derivatives_of_the_mean(distribution):
    model, X, _ = fitted(f"{distribution}-determinants")
    (slope,) = jacobian(
        lambda dz: model.predict(X.assign(z=X["z"] + dz[0])), np.zeros(1)
    )
    effects = model.marginal_effects(X)
    assert effects.index.equals(X.index)
    assert_allclose(effects["z"], -slope, rtol=1e-6)


@pytest.mark.parametrize("clustered", [False, True])
def test_normal_model_is_least_squares(clustered):
    X, y = simulate(PANEL)
    settings = PANEL if clustered else {}
    model = StochasticFrontierRegressor("normal", terms=["a", "b"], **settings)
    model.set_params(standard_errors="hessian", weight_column="w").fit(X.assign(w=1), y)
    groups = {"groups": X["firm"].astype(int), "use_correction": False}
    options = (
        {"cov_type": "cluster", "cov_kwds": groups}
        if clustered
        else {"cov_type": "HC0"}
    )
    peer = sm.OLS(y, sm.add_constant(X[["a", "b"]])).fit(**options)
    expected = np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()]
    assert_allclose(model.summary()[:3], expected, rtol=1e-8)
    assert model.log_likelihood_ == pytest.approx(peer.llf)
    for method in "efficiency", "efficiency_interval", "inefficiency_test":
        assert not hasattr(model, method)


def test_inefficiency_test_halves_the_chi_square_tail():
    model, X, y = fitted("half_normal-rows")
    statistic, pvalue = model.inefficiency_test()
    plain = sm.OLS(y, sm.add_constant(X)).fit()
    assert statistic == pytest.approx(2 * (model.log_likelihood_ - plain.llf))
    assert pvalue == pytest.approx(stats.chi2.sf(statistic, 1) / 2)
    statistic, pvalue = fitted("truncated_normal-rows")[0].inefficiency_test()
    assert pvalue == pytest.approx(stats.chi2.sf(statistic, [1, 2]).mean())


def test_labels_carry_over():
    model, X, y = fitted("half_normal-decay")
    rows = ["intercept", "a", "b", "sigma_v", "sigma_u", "eta"]
    assert list(model.summary().index) == rows
    assert list(model.covariance().columns) == list(model.parameter_names_) == rows
    assert_array_equal(model.covariance().loc[rows, rows], model.covariance_)
    efficiency, interval = model.efficiency(X, y), model.efficiency_interval(X, y)
    assert efficiency.index.equals(X.index) and interval.index.equals(X.index)
    assert efficiency.between(interval["lower"], interval["upper"]).all()


def test_new_rows_count_from_the_last_period_of_the_fit():
    model, X, _ = fitted("half_normal-decay")
    early = X[X["year"] == 1]
    expected = np.sqrt(2 / np.pi) * model.sigma_u_ * np.exp(3 * model.eta_)
    assert_allclose(model.predict_frontier(early) - model.predict(early), expected)


@pytest.mark.parametrize("distribution", ["half_normal", "exponential"])
@pytest.mark.parametrize("errors", ["hessian", "robust"])
def test_wrong_skew_is_least_squares_exactly(distribution, errors):
    X, y = make_frontier(400, 2, frontier="cost", random_state=0)
    with pytest.warns(BoundaryWarning, match="wrong skew") as caught:
        model = StochasticFrontierRegressor(distribution, standard_errors=errors).fit(
            X, y
        )
    assert [warning.filename for warning in caught] == [__file__]
    plain = StochasticFrontierRegressor("normal", standard_errors=errors).fit(X, y)
    assert_allclose(model.summary()[:4], plain.summary())
    assert (model.sigma_u_, model.boundary_) == (0, "no_inefficiency")
    assert model.inefficiency_test() == (0, 1)
    assert_array_equal(model.efficiency_interval(X, y, parameters="known"), 1)
    assert log_likelihood_scorer(model, X, y) == pytest.approx(
        plain.log_likelihood_ / 400
    )


def test_interior_maximum_beats_least_squares_despite_wrong_skew():
    X, y = make_frontier(
        150, 1, distribution="exponential", sigma_v=0.1, random_state=0
    )
    y[0] += 4
    plain = sm.OLS(y, sm.add_constant(X)).fit()
    model = StochasticFrontierRegressor("exponential").fit(X, y)
    assert stats.skew(plain.resid) > 0
    assert model.log_likelihood_ > plain.llf + 0.01


def test_no_interior_maximum_is_missed(monkeypatch):
    folder = Path(__file__).parents[2] / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    shortfalls = runpy.run_path(folder / "frontier.py")["shortfalls"]
    for distribution in "half_normal", "exponential":
        # The exponential's maximum for seed 146 lies barely above least squares.
        gaps = shortfalls(distribution, [0, 1, 146], [0.3, 0.95])
        assert abs(gaps.max()) < 1e-6


def test_almost_no_inefficiency_keeps_its_tiny_maximum():
    noise = stats.norm.ppf(np.linspace(0.001, 0.999, 2000))
    y = noise - 0.002 * noise**2
    model = StochasticFrontierRegressor("exponential", fit_intercept=False)
    model.fit(np.ones((len(y), 1)), y)
    u, v = model.sigma_u_, model.sigma_v_
    exact = stats.exponnorm.logpdf(model.coef_ - y, u / v, scale=v).sum()
    assert model.log_likelihood_ == pytest.approx(exact, abs=1e-8)
    assert 0 < u < 0.1 * v
    assert 0.3 < model.inefficiency_test().pvalue < 0.5


@pytest.mark.parametrize("distribution", ["half_normal", "exponential"])
def test_no_noise_gives_the_envelope(distribution):
    X, y = make_frontier(40, 2, distribution=distribution, sigma_v=0, random_state=0)
    with pytest.warns(BoundaryWarning, match="no noise"):
        model = StochasticFrontierRegressor(distribution).fit(X, y)
    gap = model.predict_frontier(X) - y
    assert gap.min() == pytest.approx(0, abs=1e-3)
    assert_allclose(model.efficiency(X, y), np.exp(-gap), atol=1e-3)
    plain = StochasticFrontierRegressor("normal").fit(X, y)
    assert_allclose(model.coef_se_, plain.coef_se_)


@pytest.mark.parametrize("slope", [0, 3])
def test_exact_fit(slope):
    X = np.random.default_rng(0).normal(size=(20, 2))
    y = 2 + slope * X[:, 0]
    with pytest.warns(BoundaryWarning, match="exactly"):
        model = StochasticFrontierRegressor().fit(X, y)
    assert_allclose(model.predict(X), y)
    assert 0 < model.sigma_v_ < 1e-7


def test_truncated_normal_runs_off_to_the_exponential():
    X, y = make_frontier(400, 2, distribution="exponential", random_state=0)
    y[:3] -= 3
    with pytest.warns(BoundaryWarning, match="exponential"):
        model = StochasticFrontierRegressor("truncated_normal").fit(X, y)
    limit = StochasticFrontierRegressor("exponential").fit(X, y)
    assert model.log_likelihood_ == pytest.approx(limit.log_likelihood_, abs=1e-6)
    assert_allclose(model.coef_se_, limit.coef_se_, rtol=1e-4)
    assert_allclose(model.predict(X), limit.predict(X), atol=1e-6)
    intervals = [
        m.efficiency_interval(X, y, parameters="known") for m in (model, limit)
    ]
    assert_allclose(*intervals, atol=1e-6)


def test_symmetric_firm_effects_leave_the_truncated_normal_uncut():
    X, y = simulate(PANEL, frontier="cost")
    with pytest.warns(BoundaryWarning, match="not truncated"):
        model = StochasticFrontierRegressor("truncated_normal", **PANEL).fit(X, y)
    limit = StochasticFrontierRegressor("random_effects", **PANEL).fit(X, y)
    assert 0 <= model.log_likelihood_ - limit.log_likelihood_ < 1e-3


def test_inefficiency_that_is_a_function_of_a_determinant():
    X, y = make_frontier(300, 2, n_informative=1, distribution="normal", random_state=0)
    with pytest.warns(BoundaryWarning, match="fixed function"):
        model = StochasticFrontierRegressor("truncated_normal", determinants=[1])
        model.fit(X, y - np.maximum(X[:, 1], 0))
    assert_allclose(model.determinant_coef_, [0, 1], atol=0.1)


def test_inefficiency_in_one_period_only():
    X, y = simulate(DECAY, distribution="normal")
    y -= np.select([X["year"] == 0, X["year"] == 1], [1, -0.2]) * (X["firm"] % 3 == 0)
    with pytest.warns(BoundaryWarning, match="eta has no finite maximum"):
        model = StochasticFrontierRegressor(**DECAY).fit(X, y)
    assert model.efficiency(X, y)[X["year"] > 1].min() > 0.99


@pytest.mark.parametrize(
    "distribution", ["half_normal", "exponential", "truncated_normal"]
)
def test_a_group_without_inefficiency(distribution):
    X, y, truth = make_frontier(
        400, 1, distribution=distribution, return_truth=True, random_state=0
    )
    spared = np.arange(400) < 100
    y[spared] += truth.inefficiency[spared] + 0.1
    X = np.c_[X, spared]
    with pytest.warns(BoundaryWarning, match="single out rows"):
        model = StochasticFrontierRegressor(distribution, determinants=[1]).fit(X, y)
    assert model.boundary_ == "separation"
    assert model.efficiency(X, y)[spared].min() > 0.999
    assert model.coef_se_[0] < 0.05


def test_inefficiency_in_the_most_extreme_rows_alone_is_separation():
    X, y = make_frontier(80, 3, distribution="normal", random_state=1)
    model = StochasticFrontierRegressor(determinants=[2], terms=[0, 1, 2])
    with pytest.warns(BoundaryWarning, match="single out rows"):
        assert model.fit(X, y).boundary_ == "separation"
    assert np.median(model.efficiency(X, y)) > 0.999


def test_an_extreme_determinant_is_no_separation():
    X, y = make_frontier(400, 1, determinant_coef=[4], random_state=0)
    X[0, 1] = -10
    model = StochasticFrontierRegressor(determinants=[1]).fit(X, y)
    assert model.efficiency(X, y)[0] > 0.9999
    assert model.boundary_ is None


@pytest.mark.parametrize("frontier", ["production", "cost"])
def test_efficiency_stays_in_range_far_from_the_frontier(frontier):
    X, y = make_frontier(300, 2, frontier=frontier, random_state=0)
    model = StochasticFrontierRegressor(frontier=frontier).fit(X, y)
    y[:4] += [1e6, -1e6, 30, -30]
    values = np.c_[model.efficiency(X, y), model.efficiency_interval(X, y)]
    assert values.min() > 0 and values.max() <= 1


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = StochasticFrontierRegressor(max_iter=2).fit(
            *make_frontier(random_state=0)
        )
    assert not model.converged_


def test_a_fit_that_stalls_on_a_boundary_names_it():
    truth = {"distribution": "normal", "n_periods": 6}
    X, y = make_frontier(90, 2, random_state=29, **truth)
    model = StochasticFrontierRegressor(
        "truncated_normal", time_decay=True, entity_column=0, time_column=1
    )
    with pytest.warns(UserWarning) as caught:
        model.fit(X, y)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "can hardly be told from the intercept" in messages
    assert "Raise max_iter" not in messages


def test_convergence_does_not_turn_on_the_last_bit():
    X, y = make_frontier(60, 4, n_informative=2, sigma_u=0.3, random_state=38)
    roles = {"determinants": [2], "scale_determinants": [2], "noise_determinants": [3]}
    model = StochasticFrontierRegressor("truncated_normal", terms=[0, 1], **roles)
    for seed in range(1, 5):
        nudge = 2e-16 * np.random.default_rng(seed).normal(size=60)
        with pytest.warns(BoundaryWarning, match="no noise"):
            assert model.fit(X, y * (1 + nudge)).converged_


@pytest.mark.parametrize("settings", [{}, PANEL, PANEL | {"panel": "true_fixed"}])
def test_efficiency_refuses_y_on_another_scale(settings):
    X, y = simulate(settings)
    model, y = StochasticFrontierRegressor(**settings), y / 3 + 2
    model.fit(X, y)
    for wrong in np.exp(y), y + np.log(1000):
        for method in model.efficiency, model.efficiency_interval:
            with pytest.raises(ValueError, match="another scale than in fit"):
                method(X, wrong)
    assert model.efficiency(X[:1], y[:1] - 1.5).shape == (1,)  # may be an outlier
