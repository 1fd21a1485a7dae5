"""Inference on panels whose noise is correlated over time."""

import pickle

import numpy as np
import pandas as pd
import pytest
from frontier.oracle import PANEL, SERIAL, TRUE_FIXED, jacobian, simulate
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone

from skssm import (
    StochasticFrontierRegressor,
    StochasticFrontierSelector,
    log_likelihood_scorer,
)
from skssm.datasets import load_produc
from skssm.frontier import BoundaryWarning, ResidualWarning, compare
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._input.settings import read_settings
from skssm.frontier._model.least_squares import least_squares

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
both = pytest.mark.parametrize(
    "estimator", [StochasticFrontierRegressor, StochasticFrontierSelector]
)


def autoregression(rng, shape, rho):
    values = rng.standard_normal(shape)
    for t in range(1, shape[-1]):
        values[..., t] = rho * values[..., t - 1] + np.sqrt(1 - rho**2) * values[..., t]
    return values


def panel(seed, n_firms=30, rho=0.8, sigma_u=0.25, n_years=15):
    """Of four persistent columns, only the first counts, with slope 0.5."""
    rng, shape = np.random.default_rng(seed), (n_firms, n_years)
    x = rng.normal(size=(4, n_firms, 1)) + autoregression(rng, (4, *shape), 0.9) / 2
    X = pd.DataFrame(x.reshape(4, -1).T, columns=list("abcd"))
    X["firm"], X["year"] = np.indices(shape).reshape(2, -1)
    u = sigma_u * np.abs(rng.standard_normal(n_firms)).repeat(n_years)
    return X, X["a"] / 2 + autoregression(rng, shape, rho).ravel() / 10 - u, u


def firm_integral(estimates, settings, rows, y, function=np.ones_like):
    """Integrate a function of u against the joint density of u and one firm's y."""
    years, get = rows["year"].to_numpy(), estimates.get
    e = np.asarray(y - get("intercept") - rows[["a"]] @ estimates[["a"]])
    e = -e if settings.get("frontier") == "cost" else e
    covariance = get("sigma_v") ** 2 * get("rho") ** abs(years[:, None] - years)
    noise = stats.multivariate_normal(cov=covariance)
    laws = {"exponential": stats.expon, "rayleigh": stats.rayleigh}
    law = laws.get(settings.get("distribution"), stats.halfnorm)(0, get("sigma_u"))
    exposure, u = np.exp(get("eta", 0) * (5 - years)), np.linspace(0, 3, 1501)
    joint = noise.pdf(e + u[:, None] * exposure) * law.pdf(u)
    return integrate.simpson(joint * function(u), x=u)


@pytest.mark.parametrize(
    ("rho", "settings"),
    [
        (0.7, {}),
        (-0.5, {"distribution": "exponential", "frontier": "cost"}),
        (0.5, {"distribution": "rayleigh", "time_decay": True}),
    ],
)
def test_ar1_model_matches_a_multivariate_normal(rho, settings):
    X, y, _ = panel(0, 14, rho, 0.4, 6)
    X = X.sample(frac=0.8, random_state=0)  # shuffled, with gaps
    y = y[X.index] * (-1 if "frontier" in settings else 1)
    model = StochasticFrontierRegressor(**SERIAL, **settings, terms=["a"])
    estimates = model.fit(X, y).summary()["estimate"]
    firms = [(rows, y[rows.index]) for _, rows in X.groupby("firm")]

    def log_likelihood(point):
        return np.log([firm_integral(point, settings, *firm) for firm in firms]).sum()

    assert model.rho_ == pytest.approx(rho, abs=0.3)
    assert model.log_likelihood_ == pytest.approx(log_likelihood(estimates), abs=1e-5)
    total = log_likelihood_scorer(model, X, y) * len(y)
    assert total == pytest.approx(model.log_likelihood_)
    # Along a column of the covariance's root, the slope is 0 and the curvature -1.
    step = np.linalg.cholesky(model.covariances_["hessian"]).sum(axis=1) / 100
    above, at, below = (log_likelihood(estimates + k * step) for k in (1, 0, -1))
    assert (2 * at - above - below) * 1e4 == pytest.approx(len(step), rel=1e-2)
    assert abs(above - below) < 1e-4
    if "time_decay" not in settings:
        mass = firm_integral(estimates, settings, *firms[0])
        mean = firm_integral(estimates, settings, *firms[0], lambda u: np.exp(-u))
        assert_allclose(model.efficiency(*firms[0]), mean / mass, rtol=1e-6)


def test_derivatives_of_the_ar1_likelihood():
    settings = SERIAL | {"time_decay": True, "noise_determinants": ["s"]}
    model = StochasticFrontierRegressor("truncated_normal", **settings)
    _, sample = model._prepare(*model._read_training(*simulate(settings, 60)))
    fits = least_squares(sample, np.array([[0, 1], [0, 2]]))
    objective = FrontierObjective.around(fits, sample, read_settings(model, True))
    theta = np.random.default_rng(0).normal(0, 0.4, (2, objective.layout.size))
    (_, gradient, hessian), zero = objective(theta), 0 * theta[0]
    found = jacobian(lambda change: objective(theta + change).value, zero)
    assert_allclose(gradient, found.T, atol=1e-6)
    found = jacobian(lambda change: objective(theta + change).gradient, zero)
    assert_allclose(hessian, found.swapaxes(0, 1), atol=1e-6)


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: 1950 + 5 * t,
        lambda t: 1e-6 * t,
        lambda t: pd.date_range("2001-01-31", periods=15, freq="ME")[t],
        lambda t: pd.period_range("2001Q1", periods=15, freq="Q").astype(str)[t],
    ],
    ids=["five years apart", "other units", "months", "quarters"],
)
def test_rho_is_per_step_of_the_panel(spell):
    X, y, _ = panel(0, 12)
    X = X.sample(frac=0.7, random_state=0)
    y, spelled = y[X.index], X.assign(year=spell(X["year"].to_numpy()))
    numbered = StochasticFrontierRegressor(**SERIAL).fit(X, y)
    model = clone(numbered).fit(spelled, y)
    assert model.rho_ == pytest.approx(numbered.rho_)
    one = (X["firm"] == 3).to_numpy()
    assert_allclose(
        model.efficiency(spelled[one], y[one]), numbered.efficiency(X, y)[one]
    )


def test_a_random_walk_is_named():
    X, y, _ = panel(0, rho=0.99995, sigma_u=0)
    with pytest.warns(BoundaryWarning, match="noise never fades"):
        model = StochasticFrontierRegressor("normal", **SERIAL).fit(X, y)
    assert model.boundary_ == "unit_root"


@pytest.mark.parametrize(("n_firms", "rho"), [(10, 0), (10, 0.8), (30, 0), (30, 0.8)])
def test_default_intervals_cover_slopes(n_firms, rho):
    truth, hits = pd.Series([0.5, 0, 0, 0], list("abcd")), []
    for seed in range(50):
        model = StochasticFrontierRegressor(**PANEL).fit(*panel(seed, n_firms, rho)[:2])
        table = model.summary().loc[truth.index]
        hits.append(truth.between(table["lower"], table["upper"]))
    assert 0.91 < np.mean(hits) <= 0.99


@both
def test_efficiency_intervals_cover(estimator):
    hits = []
    for seed in range(10):
        X, y, u = panel(seed)
        model = estimator(**PANEL, terms=["a", "b"]).fit(X, y)
        lower, upper = model.efficiency_interval(X, y).to_numpy().T
        hits.append((lower <= np.exp(-u)) & (np.exp(-u) <= upper))
    assert np.mean(hits) > 0.88


def test_correlated_noise_is_not_inefficiency():
    def rejections(sigma_u, **settings):
        model = StochasticFrontierRegressor(**PANEL, **settings)
        fits = (model.fit(*panel(seed, sigma_u=sigma_u)[:2]) for seed in range(15))
        return sum(fit.inefficiency_test().pvalue < 0.05 for fit in fits)

    assert rejections(0) <= 2 < 12 <= rejections(0, standard_errors="hessian")
    assert rejections(0.4) == 15


def test_a_small_panel_simulates_correlated_noise():
    X, y, _ = panel(2, 15, sigma_u=0.4, n_years=6)
    default, serial = (
        StochasticFrontierRegressor(**settings, terms=["a"]).fit(X, y)
        for settings in (PANEL, SERIAL)
    )
    assert serial.null_design_["rho"] > 0.8
    statistic, pvalue = default.inefficiency_test()
    assert (statistic, pvalue) == pytest.approx(serial.inefficiency_test())
    assert pvalue == pytest.approx(stats.chi2.sf(statistic, 1) / 2, abs=0.05)
    assert_allclose(default.efficiency_interval(X, y), serial.efficiency_interval(X, y))


@both
def test_the_postponed_fit_is_stored_without_rows_and_ignores_later_settings(estimator):
    X, y, _ = panel(0)
    model = estimator(**PANEL, terms=["a"]).fit(X, y)
    expected = clone(model).fit(X, y).efficiency_interval(X, y)
    stored = pickle.dumps(model.set_params(distribution="exponential"))
    assert b"Sample" not in stored
    assert_allclose(pickle.loads(stored).efficiency_interval(X, y), expected)


def test_compare_holds_its_level():
    p_values = []
    for seed in range(40):
        X, y, _ = panel(seed)
        small = StochasticFrontierRegressor(**PANEL, terms=["a"]).fit(X, y)
        large = StochasticFrontierRegressor(**PANEL).fit(X, y)
        table = compare({"s": small, "l": large})["l"]
        p_values.append(table["lr_p_value[s]"])
    assert np.sum(np.less(p_values, 0.05)) <= 4
    hessian, robust = (large.covariances_[k][2:5, 2:5] for k in ("hessian", "robust"))
    effect = np.trace(np.linalg.solve(hessian, robust)) / 3
    assert table["lr_design_effect[s]"] == pytest.approx(effect)


def test_independent_noise_nests_in_ar1_noise():
    X, y, _ = panel(0)
    small, large = (StochasticFrontierRegressor(**s).fit(X, y) for s in (PANEL, SERIAL))
    table = compare({"s": small, "l": large})["l"]
    assert table["lr_df[s]"] == 1
    assert table["lr_p_value[s]"] < 1e-6


def test_another_states_inputs_are_not_selected():
    data, rng = load_produc(as_frame=True).frame, np.random.default_rng(0)
    inputs, found = ["pc", "pcap", "emp"], []
    X = data[["state", "year"]].join(np.log(data[inputs])).assign(trend=data["year"])
    ids = {"entity_column": "state", "time_column": "year"}
    selector = StochasticFrontierSelector(**ids, forced=[*inputs, "trend"])
    for _ in range(10):
        for name in inputs:
            by_state = X[name].to_numpy().reshape(48, -1)
            X[f"other_{name}"] = rng.permutation(by_state).ravel()
        found.append(selector.fit(X, np.log(data["gsp"])).inclusion_probabilities_[-3:])
    assert np.mean(np.greater(found, 0.5)) < 0.08


def test_the_selector_tempers_bic_by_the_design_effect():
    X, y, _ = panel(0)
    selector = StochasticFrontierSelector(**PANEL, criterion="bic").fit(X, y)
    effect = StochasticFrontierRegressor(**PANEL).fit(X, y).design_effect_
    assert selector.design_effect_ == pytest.approx(effect, rel=1e-4)
    table = selector.models()
    penalty = table["columns"].map(len) * np.log(len(y) / effect) / 2
    weights = np.exp(table["log_likelihood"] / effect - penalty)
    assert_allclose(table["weight"], weights / weights.sum(), atol=1e-4)


@pytest.mark.parametrize("errors", ["auto", "robust"])
def test_a_selector_of_one_model_has_the_regressors_errors(errors):
    X, y, _ = panel(0, rho=0.3)
    settings = PANEL | {"standard_errors": errors}
    selector = StochasticFrontierSelector(**settings, criterion="bic", forced=[*"abcd"])
    expected = StochasticFrontierRegressor(**settings).fit(X, y).summary()["std_error"]
    assert_allclose(selector.fit(X, y).summary()["std_error"], expected, rtol=1e-3)


@both
@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"entity_column": "firm"}, "with a time_column of numbers or dates"),
        (PANEL | {"time_column": "wave"}, "with a time_column of numbers or dates"),
        (TRUE_FIXED, "with panel='persistent'"),
    ],
)
def test_noise_that_cannot_be_allowed_for_is_named(estimator, settings, remedy):
    def fit(rho, **more):
        X, y, _ = panel(0, rho=rho, n_years=10)
        X["wave"] = X["year"].map("wave {}".format)
        if "time_column" in settings:
            X = X.sample(frac=1, random_state=0)
        return estimator(**settings, **more, terms=["a"]).fit(X, y[X.index])

    with pytest.warns(ResidualWarning, match=rf"about 0\.[7-9].*{remedy}"):
        table = fit(0.8).summary()
    assert remedy in repr(table.round(2)) and remedy in table.attrs["notes"][0]
    assert fit(0).residual_notes_ == fit(0.8, standard_errors="hessian").residual_notes_
    assert type(fit(0).summary()) is pd.DataFrame


@both
def test_uneven_noise_is_named(estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "<size>"])
    noise = 0.3 * np.exp(X["<size>"] / 2) * rng.normal(size=400)
    y = X.sum(axis=1) + noise - np.abs(rng.normal(0, 0.3, 400))
    with pytest.warns(ResidualWarning, match="'<size>'.*noise_determinants"):
        assert "&lt;size&gt;&#x27;" in estimator().fit(X, y).summary()._repr_html_()
    model = estimator(terms=X.columns, noise_determinants=["<size>"]).fit(X, y)
    assert model.residual_notes_ == []
