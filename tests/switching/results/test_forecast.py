"""Forecasts, samples and stationary moments, against enumeration and simulation."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from switching.oracle import (
    MODELS,
    enumerate_paths,
    random_model,
    random_parameters,
    simulate,
)

from skssm import SwitchingStateSpace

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
        lower, upper = model.forecast(stretch[:10], 10).interval(0.8)
        hits.append((lower < stretch[10:]) & (stretch[10:] < upper))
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
