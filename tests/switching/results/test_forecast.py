"""Forecasts, samples and stationary moments, against enumeration and simulation."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.stats import cauchy, norm
from switching.models import (
    driven_model,
    driven_table,
    regressor_at,
    simulate_regression,
)
from switching.oracle import (
    MODELS,
    enumerate_paths,
    random_model,
    random_parameters,
    simulate,
    with_gaps,
)

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace

build = partial(SwitchingStateSpace.from_parameters, initial_state="conditional")
every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_forecast_has_the_exact_moments(name):
    """The past is short enough for the filter to be exact."""
    parameters = random_parameters(name, order=2)
    model = build(name, **parameters)
    X = model.sample(3 if name == "var" else 1, random_state=0)[0]
    exact = enumerate_paths(name, parameters, np.vstack([X, np.full((4, 3), np.nan)]))
    forecast = model.forecast(X, 4)
    assert_allclose(forecast.mean, exact.rows[-4:], atol=1e-10)
    assert_allclose(forecast.covariance, exact.row_covariances[-4:], atol=1e-10)
    assert_allclose(forecast.proba, exact.proba[-4:])


@every_model
def test_intervals_cover_simulated_futures(name):
    model, hits = random_model(name), []
    X = model.sample(100 * 20, random_state=0)[0]
    for stretch in X.reshape(100, 20, 3):
        lower, upper = model.forecast(stretch[:10], 3).interval(0.8)
        hits.append((lower < stretch[10:13]) & (stretch[10:13] < upper))
    assert np.mean(hits) == pytest.approx(0.8, abs=0.03)
    assert np.mean(hits, axis=(0, 2))[0] == pytest.approx(0.8, abs=0.06)


def test_intervals_are_quantiles_of_the_mixture():
    model = build(
        "var",
        transmat=[[0.9, 0.1], [0.9, 0.1]],
        intercepts=[[0], [10]],
        state_covariances=[[[1]], [[4]]],
    )
    ends = np.ravel(model.forecast([[0.0]]).interval(0.9))
    assert_allclose(0.9 * norm.cdf(ends) + 0.1 * norm.cdf(ends, 10, 2), [0.05, 0.95])


@every_model
def test_regime_moments_match_a_long_stay(name):
    parameters = random_parameters(name, order=2)
    model = build(name, **parameters | {"transmat": np.eye(2), "startprob": [0, 1]})
    X, regimes = model.sample(100_000, random_state=0)
    moments, centred = model.regime_moments(max_lag=2), X - X.mean(axis=0)
    assert (regimes == 1).all()
    assert_allclose(moments.mean[1], X.mean(axis=0), atol=0.03)
    assert_allclose(moments.covariance[1], np.cov(X.T), atol=0.03, rtol=0.02)
    assert_allclose(moments.correlation[1], np.corrcoef(X.T), atol=0.01)
    lagged = (centred[2:] * centred[:-2]).mean(axis=0) / X.var(axis=0)
    assert_allclose(moments.autocorrelation[1, [0, 2]], [np.ones(3), lagged], atol=0.01)
    residuals = (
        centred[:, :2]
        - centred[:, 2:] @ np.linalg.lstsq(centred[:, 2:], centred[:, :2])[0]
    )
    assert moments.partial_correlation[1, 0, 1] == pytest.approx(
        np.corrcoef(residuals.T)[0, 1], abs=0.01
    )
    assert moments.to_frame().loc[1].loc["x0", "x2"] == moments.correlation[1, 0, 2]
    assert moments.to_frame("mean").loc[1, "x2"] == moments.mean[1, 2]
    assert model.summary().loc[("standard deviation", "x1"), 1] == pytest.approx(
        X[:, 1].std(), rel=0.01
    )


@every_model
def test_samples_follow_the_chain_and_the_seed(name):
    model = random_model(name, regimes=3)
    X, regimes = model.sample(30_000, random_state=0)
    counts = np.zeros((3, 3))
    np.add.at(counts, (regimes[:-1], regimes[1:]), 1)
    assert_allclose(
        counts / counts.sum(axis=1, keepdims=True), model.transmat_, atol=0.02
    )
    assert_allclose(
        counts.sum(axis=1) / (counts.sum(axis=1) - np.diag(counts)),
        model.expected_durations_,
        rtol=0.06,
    )
    assert_allclose(counts.sum(axis=1) / len(X), model.occupancy_, atol=0.02)
    assert_array_equal(model.set_params(random_state=0).sample(30_000)[0], X)


def test_an_explosive_regime_has_no_moments_and_says_so():
    model = build(
        "var",
        transmat=np.eye(2),
        startprob=[0, 1],
        ar_coefs=[[[[0.5]]], [[[1.5]]]],
        state_covariances=np.ones((2, 1, 1)),
    )
    with pytest.warns(UserWarning, match=r"Regimes \[1\] are not stationary"):
        assert_allclose(model.regime_moments().covariance.ravel(), [4 / 3, np.nan])
    with pytest.raises(ValueError, match="explosive"):
        model.sample(5000)
    with pytest.raises(ValueError, match="explosive"):
        model.forecast([[1.0]], 5000)


@every_model
def test_the_simulator_returns_its_model(name):
    X, regimes, model = simulate(
        300, 5, n_components=3, model=name, order=2, random_state=0
    )
    assert (X.shape, model.order, model.n_components) == ((300, 5), 2, 3)
    assert (model.predict(X) == regimes).mean() > 0.9
    assert (model.summary().loc["spectral radius"] < 1).all(axis=None)


def test_intervals_hold_their_level_after_many_steps():
    """A random walk is normal given its count of turbulent steps."""
    transmat, variances = np.array([[0.98, 0.02], [0.1, 0.9]]), np.array([0.01, 1.0])
    model = build(
        "var",
        transmat=transmat,
        ar_coefs=np.ones((2, 1, 1, 1)),
        state_covariances=variances[:, None, None],
    )
    X, counts = np.zeros((30, 1)), np.arange(13)
    law = np.outer(model.filter(X).proba[-1], counts == 0)
    for _ in range(12):
        law = transmat.T @ law
        law[1] = np.roll(law[1], 1)
    scales = np.sqrt(variances @ [12 - counts, counts])
    # Empty rows at the end are steps of the forecast like any other.
    for past, steps in (X, 12), (np.r_[X, np.full((11, 1), np.nan)], 1):
        for level, slack in (0.5, 0.01), (0.8, 0.01), (0.99, 0.002):
            ends = np.array(model.forecast(past, steps).interval(level))[:, -1]
            held = np.diff(norm.cdf(ends / scales) @ law.sum(axis=0))
            assert held == pytest.approx(level, abs=slack)


def test_intervals_hold_under_heavy_tails():
    """Sums of Cauchy shocks are Cauchy, and their scales add."""
    model = build(
        "var", transmat=[[1]], ar_coefs=[[[[0.9]]]], state_covariances=[[[1]]], df=1
    )
    scales = np.cumsum(0.9 ** np.arange(20))[:, None]
    for level in 0.5, 0.95:
        ends = model.forecast(np.zeros((5, 1)), 20).interval(level)
        held = np.diff(cauchy.cdf(ends / scales), axis=0)
        assert_allclose(held, level, atol=0.012)
        assert held[0, 0] == pytest.approx(level)


@every_model
def test_one_gaussian_regime_has_exact_intervals(name):
    model = random_model(name, regimes=1, order=2)
    forecast = model.forecast(with_gaps(model.sample(20, 0)[0]), 4)
    scales = np.sqrt(forecast.covariance.diagonal(axis1=1, axis2=2))
    assert_allclose(forecast.interval(0.9), norm.interval(0.9, forecast.mean, scales))


def assert_paths_have_the_moments(forecast):
    paths = forecast.sample(20_000, random_state=0)
    for step, (mean, covariance) in enumerate(
        zip(forecast.mean, forecast.covariance, strict=True)
    ):
        white = np.linalg.solve(
            np.linalg.cholesky(covariance), (paths[:, step] - mean).T
        )
        assert_allclose(white.mean(axis=1), 0, atol=0.03)
        assert_allclose(white @ white.T / len(paths), np.eye(len(mean)), atol=0.06)
    lower, upper = forecast.interval(0.6)
    assert_allclose(((lower < paths) & (paths < upper)).mean(axis=0), 0.6, atol=0.02)


@every_model
@pytest.mark.parametrize("n_rows", [2, 30])
def test_paths_have_the_moments_of_the_filter(name, n_rows):
    model = driven_model(name, regimes=3, channels=3, initial_state="conditional")
    X = driven_table(model, 34)[0]
    X.iloc[28, [1, 2]] = X.iloc[29, 0] = np.nan
    assert_paths_have_the_moments(model.forecast(X[:n_rows], 4, X[-4:]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("form", ["intercept", "mean"])
def test_a_regressions_paths_have_the_moments_of_the_filter(form):
    X, y, _ = simulate_regression(80, form)
    y[[74, 77]] = np.nan
    attributes = {
        "intercept_": [0, 2],
        "coef_": [[1], [-1]],
        "variances_": [1, 2],
        "ar_coefs_": [[0.6, -0.3, 0.4], [0.1, 0.5, -0.2]],
        "transition_coefs_": [[[1, 1]], [[-1, 0.5]]],
    }
    model = regressor_at(X, y, attributes, order=3, form=form, transition_columns=["z"])
    assert_paths_have_the_moments(model.forecast(X[:76], y[:76], 4, X[76:]))


def test_paths_hang_together_and_follow_their_seed():
    model = build(
        "var", transmat=[[1]], ar_coefs=[[[[0.5]]]], state_covariances=[[[1]]]
    )
    forecast = model.forecast([[0.0], [0.0]], 3)
    paths = forecast.sample(20_000, random_state=0)
    assert paths.sum(axis=1).var() == pytest.approx(1.75**2 + 1.5**2 + 1, rel=0.03)
    assert_array_equal(forecast.sample(20_000, random_state=0), paths)
    assert forecast.sample(1).shape == (1, 3, 1)
    with pytest.raises(ValueError, match="n_paths"):
        forecast.sample(10**13)


def test_intervals_depend_neither_on_the_call_nor_on_the_horizon():
    model = random_model("dynamics")
    X = model.sample(20, random_state=0)[0]
    ends = np.array(model.forecast(X, 5).interval())
    assert_allclose(
        pickle.loads(pickle.dumps(model.forecast(X, 3))).interval(), ends[:, :3]
    )


@every_model
def test_results_have_the_names_and_dates_of_the_data(name):
    model, months = random_model(name), pd.period_range("2020", periods=22, freq="M")
    X = pd.DataFrame(model.sample(20, random_state=0)[0], months[:20], [*"abc"])
    forecast, posterior, checks = (
        model.forecast(X, 2),
        model.smooth(X),
        model.one_step(X),
    )
    table = forecast.to_frame(0.5)
    assert table.index.equals(months[20:])
    assert_array_equal(table["mean"][[*"abc"]], forecast.mean)
    assert_array_equal(table["upper", "b"], forecast.interval(0.5).upper[:, 1])
    assert_frame_equal(
        checks.to_frame()["residuals"],
        X - checks.mean,
        check_names=False,
        check_column_type=False,
    )
    assert_array_equal(posterior.to_frame().loc["2020-03"], posterior.proba[2])
    states = posterior.to_frame("states")
    assert_array_equal(states, posterior.states.reshape(20, -1))
    assert states.equals(X) == (name == "var")
    assert posterior.to_frame("log_likelihoods").sum().item() == pytest.approx(
        posterior.log_likelihood
    )
    assert model.forecast(X.to_numpy(), 2).index.tolist() == [20, 21]


def test_heavy_tails_reach_the_doubt_about_missing_rows():
    model = build(
        "var", transmat=[[1]], ar_coefs=[[[[0.8]]]], state_covariances=[[[1]]], df=4
    )
    X = [[0.0], [1.0], [np.nan], [np.nan]]
    for forecast in model.forecast(X), model.stream(X).forecast():
        assert forecast.covariance.item() == pytest.approx(2 * (1 + 0.8**2 + 0.8**4))
        paths = model.forecast(X[:2], 3).sample(20_000, random_state=0)[:, -1]
        lower, upper = forecast.interval(0.95)
        assert np.mean((lower < paths) & (paths < upper)) == pytest.approx(
            0.95, abs=0.01
        )


def test_paths_in_hamiltons_form_keep_their_mean_just_after_a_break():
    rng = np.random.default_rng(0)
    y = pd.Series(100 + np.convolve(rng.normal(size=202), [1, 1, 1], "valid"))
    model = MarkovSwitchingRegressor(1, order=2, form="mean").fit(None, y)
    y.index = pd.Index([*range(199), 1000], name="time")
    forecast = model.forecast(None, y, 2)
    assert_allclose(forecast.sample(4000, 0).mean(axis=0), forecast.mean, atol=0.1)
