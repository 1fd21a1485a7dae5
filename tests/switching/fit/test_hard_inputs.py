"""Data that break other packages give a sensible fit, or a message with the cause."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from switching.oracle import MODELS, simulate, with_gaps

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching import OutlierWarning

every_model = pytest.mark.parametrize("name", MODELS)
may_warn = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit(X, name, **changes):
    """A fit whose outputs are all finite."""
    quick = {"n_init": 2, "tol": 1e-3, "random_state": 0}
    model = SwitchingStateSpace(model=name, **(quick | changes)).fit(X)
    stored = [value for value in vars(model).values() if isinstance(value, np.ndarray)]
    smoothed = model.smooth(X)
    stored += [smoothed.proba, smoothed.states, smoothed.covariances]
    for array in (*stored, smoothed.log_likelihoods, model.forecast(X).covariance):
        assert np.isfinite(array).all()
    return model


def accuracy(model, X, regimes):
    agreement = (model.predict(X) == regimes).mean()
    return max(agreement, 1 - agreement)


@may_warn
@every_model
def test_trending_price_levels(name):
    rng = np.random.default_rng(0)
    regimes = np.arange(600) // 100 % 2
    steps = 0.5 + rng.normal(size=(600, 2)) * (1 + 3 * regimes[:, None])
    X = 1e4 + steps.cumsum(axis=0)
    model = fit(X, name, max_iter=60)
    walk = -np.log(2 * np.pi * np.e * steps.var(axis=0)).sum() / 2
    assert model.score(X) > walk
    assert_allclose(model.forecast(X, 1).mean[0], X[-1], atol=5)
    assert accuracy(model, X, regimes) > 0.9


@every_model
@pytest.mark.parametrize("scale", [1e-9, 1e9, [1e-9, 1, 1e4, 1e9]], ids=str)
def test_extreme_units(name, scale):
    X, regimes = make_switching(400, 4, model=name, random_state=0)
    X = (X + 1000) * scale
    assert accuracy(fit(X, name), X, regimes) > 0.9


@every_model
def test_an_outlier_of_a_thousand_deviations_counts_as_missing(name):
    X, regimes = make_switching(600, 4, model=name, random_state=0)
    X[300, 1] = X[10, 1] = np.nan
    spiked = X.copy()
    spiked[300, 1] = 1000 * np.nanstd(X[:, 1])
    with pytest.warns(OutlierWarning, match="channel 'x1' at row 300") as caught:
        model = fit(spiked, name)
    assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(model.outlier_channels_, [1])
    assert accuracy(model, spiked, regimes) > 0.95
    assert model.bic(spiked) == pytest.approx(fit(X, name).bic(X))
    filled = model.impute(spiked)
    assert (filled[300, 1], filled[10, 1]) == (spiked[300, 1], model.impute(X)[10, 1])


def test_a_regime_that_only_holds_a_kept_outlier_is_reported():
    X, _ = make_switching(600, 4, model="var", random_state=0)
    X[300, 1] = 1000 * X[:, 1].std()
    with pytest.warns(ConvergenceWarning, match="too few distinct rows"):
        model = fit(X, "var", outlier_ratio=None)
    assert model.occupancy_[model.predict(X)[300]] < 0.02


@may_warn
@every_model
def test_a_stretch_of_repeated_values(name):
    X, regimes = make_switching(600, 4, model=name, random_state=0)
    X[200:240] = X[200]
    assert accuracy(fit(X, name, n_init=3), X, regimes) > 0.85


def test_a_regime_of_repeated_values_is_floored_and_reported():
    X = np.random.default_rng(0).normal(size=(200, 1))
    X[50:150] = 0.3
    with pytest.warns(ConvergenceWarning, match=r"Regimes \[0\] hold too few distinct"):
        model = fit(X, "var", order=0)
    assert 1e-7 < model.state_covariances_[0, 0, 0] < 1e-5


@every_model
@pytest.mark.parametrize(("extra", "gaps"), [("constant", True), ("duplicate", False)])
def test_a_redundant_channel(name, extra, gaps):
    X, regimes = make_switching(400, 4, model=name, random_state=0)
    X = np.column_stack([X, np.full(400, 7.0) if extra == "constant" else X[:, 0]])
    X = with_gaps(X, 0.02) if gaps else X
    model = fit(X, name)
    assert accuracy(model, X, regimes) > 0.9
    with pytest.warns(match="undefined") if extra == "duplicate" else nullcontext():
        undefined = np.isnan(model.regime_moments().partial_correlation[:, 1])
    assert (undefined == (extra == "duplicate") * np.array([1, 0, 0, 0, 1])).all()


@may_warn
@pytest.mark.parametrize("name", MODELS[:2])
def test_six_hundred_channels(name):
    X, regimes = make_switching(800, 600, model=name, noise=0.1, random_state=0)
    assert accuracy(fit(X, name, n_init=1, max_iter=2), X, regimes) > 0.85


@may_warn
def test_six_hundred_channels_in_var():
    regimes = np.arange(800) // 200 % 2
    X = np.random.default_rng(0).normal(size=(800, 600)) * (1 + regimes[:, None])
    model = SwitchingStateSpace(model="var", order=0, random_state=0).fit(X)
    assert np.isfinite(model.score(X))
    assert accuracy(model, X, regimes) > 0.9


@may_warn
@every_model
def test_more_regimes_than_the_data_support(name):
    X, _, truth = simulate(500, 2, n_components=1, model=name, random_state=0)
    model = fit(X[:300], name, n_components=4, max_iter=20)
    assert model.score(X[300:]) > truth.score(X[300:]) - 0.5


def test_a_hidden_state_converges_on_few_rows_of_noise():
    X = np.random.RandomState(0).uniform(size=(20, 5))
    model = SwitchingStateSpace(random_state=0).fit(X)
    assert model.converged_
    assert model.score(X) > fit(X, "observations", n_components=1).score(X)


@every_model
def test_an_empty_channel_is_named(name):
    X = pd.DataFrame(make_switching(50, 3, random_state=0)[0], columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="'b' of X is all NaN"):
        SwitchingStateSpace(model=name).fit(X.assign(b=np.nan))


@may_warn
@every_model
def test_more_channels_than_rows(name):
    X, regimes = make_switching(
        80, 100, stay_probability=0.9, noise=0.1, random_state=0
    )
    with pytest.raises(ValueError, match="too few rows for its 100 channels"):
        SwitchingStateSpace(model=name).fit(X)
    if name == "observations":
        assert accuracy(fit(X, name, noise_type="diag"), X, regimes) > 0.9


@every_model
def test_a_series_shorter_than_the_order(name):
    with pytest.raises(ValueError, match="too short for order=5"):
        SwitchingStateSpace(model=name, order=5).fit(np.arange(8.0).reshape(4, 2))


def test_unusable_values_are_named():
    with pytest.raises(ValueError, match="Reshape your data"):
        SwitchingStateSpace().fit(np.arange(50.0))
    X, _, model = simulate(50, 2, random_state=0)
    with pytest.raises(ValueError, match=r"'x0' of X spans .* Rescale"):
        SwitchingStateSpace().fit(1e200 * X)
    X[7] = 1e200
    for method in (model.score, model.predict, model.sufficient_statistics):
        with pytest.raises(ValueError, match="overflows at row 7"):
            method(X)


@may_warn
@settings(max_examples=30)
@given(
    name=st.sampled_from(MODELS),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 4)),
    n_components=st.integers(1, 3),
    order=st.integers(1, 3),
    noise_type=st.sampled_from(["full", "diag", "spherical"]),
    shared=st.sets(st.sampled_from(["ar_coefs", "state_covariances", "intercepts"])),
    fit_intercept=st.booleans(),
    scale=st.sampled_from([1e-30, 1.0, 1e30]),
    decimals=st.sampled_from([-1, 0, 9]),
    share=st.sampled_from([0, 0.1, 0.6]),
    seed=st.integers(0, 99),
)
def test_any_small_problem_fits_or_is_refused(
    name, shape, scale, decimals, share, seed, **changes
):
    X = scale * np.random.default_rng(seed).standard_t(3, shape).round(decimals)
    X = with_gaps(X, share, seed) if share else X
    original = X.copy()
    try:
        model = fit(X, name, max_iter=4, **changes)
    except ValueError as error:
        assert any(cause in str(error) for cause in ("short", "few", "all NaN"))
        return
    assert_array_equal(X, original)
    for proba in (model.transform(X), model.predict_proba(X), model.transmat_):
        assert proba.min() >= 0
        assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(model.impute(X)[~np.isnan(X)], X[~np.isnan(X)])
