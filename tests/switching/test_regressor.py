import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)
from switching.models import path_log_densities, regressor_at, simulate_regression

from skssm import SwitchingStateSpace, log_likelihood_scorer
from skssm.switching import MarkovSwitchingRegressor, OutlierWarning

both_forms = pytest.mark.parametrize("form", ["intercept", "mean"])
tolerant = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fitted(form="intercept", n_rows=300, columns=("x",), **settings):
    X, y, _ = simulate_regression(n_rows, form)
    settings = {"order": 1, "form": form, "random_state": 0} | settings
    X = X[list(columns)]
    return MarkovSwitchingRegressor(**settings).fit(X, y), X, y


@tolerant
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    check_estimator(MarkovSwitchingRegressor())
    check_dataframe_column_names_consistency("regressor", MarkovSwitchingRegressor())


@tolerant
@both_forms
@pytest.mark.parametrize(("count", "order", "df"), [(2, 2, np.inf), (3, 1, 4.0)])
def test_inference_equals_the_enumeration_of_paths(form, count, order, df):
    rng, (X, y, _) = np.random.default_rng(1), simulate_regression(60, form)
    attributes = {
        "intercept_": rng.normal(size=count),
        "coef_": rng.normal(size=(count, 1)),
        "ar_coefs_": rng.normal(size=(count, order)) / 3,
        "variances_": rng.uniform(1, 3, count),
        "transition_coefs_": rng.normal(size=(count, count - 1, 2)),
        "df_": df,
    }
    settings = {"n_components": count, "order": order, "form": form}
    settings |= {"transition_columns": "z", "initial_state": "conditional"}
    model, X, y = regressor_at(X, y, attributes, **settings), X[:8], y[:8]
    paths, totals = path_log_densities(model, X["x"].values, X["z"].values, y.values)
    proba = np.tensordot(softmax(totals), paths[..., None] == np.arange(count), 1)
    smoothed = model.smooth(X, y)
    assert_allclose(smoothed.log_likelihood, logsumexp(totals))
    assert_allclose(smoothed.proba[order:], proba[order:])
    assert_array_equal(model.decode(X, y)[order:], paths[totals.argmax(), order:])


@pytest.mark.parametrize("method", ["hessian", "robust"])
def test_one_regime_is_least_squares(method):
    model, X, y = fitted(n_components=1, columns="xz", standard_errors=method)
    design = np.c_[np.ones(len(y) - 1), X[1:], y[:-1]]
    peer = sm.OLS(y.values[1:], design).fit()
    errors = peer.HC0_se if method == "robust" else peer.bse * np.sqrt(295 / 299)
    table = model.summary().drop("variance")
    assert_allclose(model.log_likelihood_, peer.llf)
    assert_allclose(table["estimate"], peer.params, rtol=1e-6)
    assert_allclose(table["std_error"], errors, rtol=1e-4)
    assert table.index.get_level_values("term").tolist() == ["", "x", "z", "lag 1"]


def test_one_regime_with_gaps_is_a_regression_with_autoregressive_errors():
    X, y, _ = simulate_regression(120, "mean", lags=(0.5, 0.2))
    y[[0, 7, 8, 30, 32, 119]] = np.nan
    model = MarkovSwitchingRegressor(1, order=2, form="mean").fit(X, y)
    values = np.r_[
        model.intercept_, model.coef_[0], model.ar_coefs_[0], model.variances_
    ]
    peer = sm.tsa.SARIMAX(y, sm.add_constant(X), order=(2, 0, 0)).smooth(values)
    assert_allclose(model.filter(X, y).log_likelihoods, peer.llf_obs, atol=1e-8)
    assert_allclose(model.one_step(X, y).mean[:, 0], peer.fittedvalues, atol=1e-8)
    future = X[:3] + 1
    expected = peer.get_forecast(3, exog=np.c_[np.ones(3), future])
    forecast = model.forecast(X, y, 3, future[["z", "x"]])
    assert_allclose(forecast.mean[:, 0], expected.predicted_mean)
    assert_allclose(np.hstack(forecast.interval(0.95)), expected.conf_int())
    assert_allclose(model.predict(X), model.intercept_ + X @ model.coef_[0])


@both_forms
def test_the_truth_is_recovered_through_gaps_and_sequences(form):
    parts = [simulate_regression(250, form, seed)[:2] for seed in range(4)]
    X = pd.concat(x[["x"]].assign(firm=f"f{k}") for k, (x, _) in enumerate(parts))
    y = np.concatenate([y for _, y in parts])
    y[::17] = np.nan
    model = MarkovSwitchingRegressor(
        order=1, form=form, shared="ar_coefs", sequence_column="firm", random_state=0
    ).fit(X.reset_index(drop=True), y)
    table = model.summary()
    truth = [-1, 2, 1, -0.5, 0.5, 0.25, 1, 0.94, 0.06]
    assert model.converged_
    assert len(table) == model.n_parameters_
    assert (abs(table["estimate"] - truth) < 3.5 * table["std_error"]).all()
    assert table.loc["ar_coefs"].index.tolist() == [("all", "lag 1")]


@both_forms
def test_units_and_offsets_change_nothing(form):
    model, X, y = fitted(form, columns="xz", transition_columns="z")
    moved = clone(model).fit(X * [1e-4, 1e3] + [5, 2e6], 1e5 * y + 3e8)
    assert_allclose(moved.log_likelihood_ + 299 * np.log(1e5), model.log_likelihood_)
    assert_allclose(moved.coef_, 1e9 * model.coef_, rtol=1e-4)
    assert_allclose(moved.transmat_, model.transmat_, atol=1e-5)
    assert_allclose(*(m.summary().loc["coef", "z"] for m in (moved, model)), rtol=1e-3)


@both_forms
def test_predict_is_the_forecast_from_the_end_of_the_fit(form):
    model, X, y = fitted(form, columns="xz", transition_columns="z", order=2)
    later = X[:6] + 1
    expected = model.forecast(X, y, 6, later).mean[:, 0]
    assert_allclose(
        model.set_params(initial_state="end_of_fit").predict(later), expected
    )


def test_without_lags_predict_is_the_stationary_mean_and_score_skips_gaps():
    model, X, y = fitted(order=0)
    shares = np.linalg.matrix_power(model.transmat_, 2048)[0]
    expected = (model.intercept_ + X.values @ model.coef_.T) @ shares
    assert_allclose(model.predict(X), expected)
    assert_allclose(model.score(X, y.mask(y.index < 5)), model.score(X[5:], y[5:]))


def test_without_regressors_x_is_none_or_has_no_columns():
    model, X, y = fitted(columns=())
    twin = clone(model).fit(None, y.tolist())
    assert model.coef_.shape == (2, 0)
    assert twin.bic(None, y) == model.bic(X, y)
    assert twin.score(None, y) == model.score(X, y)
    assert np.isfinite(
        cross_val_score(model, X, y, scoring=log_likelihood_scorer)
    ).all()
    with pytest.raises(ValueError, match="DataFrame without columns"):
        model.predict(None)
    with pytest.raises(ValueError, match="not sorted"):
        model.fit(None, y.set_axis(pd.date_range("2000", periods=300))[::-1])


@tolerant
def test_a_search_and_bic_find_the_order_and_the_regimes():
    X, y, _ = simulate_regression(400)
    model = MarkovSwitchingRegressor(random_state=0, initial_state="end_of_fit")
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {"markovswitchingregressor__n_components": [1, 2]},
        scoring=log_likelihood_scorer,
        cv=TimeSeriesSplit(2),
    )
    assert search.fit(X, y).best_index_ == 1
    criteria = {
        (count, order): MarkovSwitchingRegressor(
            count, order=order, n_init=6, random_state=0
        )
        .fit(X, y)
        .bic(X, y)
        for count in (1, 2, 3)
        for order in (0, 1, 2)
    }
    assert min(criteria, key=criteria.get) == (2, 1)


def test_a_regressor_may_be_missing_only_where_it_is_not_used():
    model, X, y = fitted()
    lagged = X.mask(np.c_[X.index == 0])
    twin = clone(model).fit(lagged, y)
    assert_allclose(twin.log_likelihood_, model.log_likelihood_)
    assert_allclose(twin.filter(lagged, y).log_likelihood, model.log_likelihood_)
    with pytest.raises(ValueError, match=r"'x' of X is missing \(NaN\) in row 1"):
        clone(model).fit(X.mask(np.c_[X.index == 1]), y)
    with pytest.raises(ValueError, match=r"'x' of X is missing \(NaN\) in row 0"):
        clone(model).set_params(form="mean").fit(lagged, y)
    with pytest.raises(ValueError, match="missing"):
        model.predict(lagged)
    with pytest.raises(ValueError, match="missing"):
        model.set_params(initial_state="end_of_fit").filter(lagged, y)


def test_a_probability_of_zero_is_named_and_has_no_error():
    regimes = np.arange(360) // 20 % 3
    y = 10.0 * regimes + np.random.default_rng(0).normal(size=360)
    model = MarkovSwitchingRegressor(3, shared="variance", n_init=8, random_state=0)
    with pytest.warns(ConvergenceWarning, match=r"transmat\[1, to 0\].*zero"):
        errors = model.fit(None, y).summary()["std_error"]
    lacking = [("transmat", 1, "to 0"), ("transmat", 2, "to 1")]
    assert errors.index[errors.isna()].tolist() == lacking
    assert_allclose(errors["transmat", 1, "to 1"], np.sqrt(0.95 * 0.05 / 120), rtol=0.1)


def test_separation_is_named():
    X, y, regimes = simulate_regression(300)
    model = MarkovSwitchingRegressor(order=1, transition_columns="z", random_state=0)
    with pytest.warns(ConvergenceWarning, match="separate"):
        table = model.fit(X.assign(z=regimes), y).summary()
    assert np.isfinite(table["estimate"]).all()
    assert table["std_error"].isna().tolist() == [False] * 8 + [True] * 4


def test_constant_and_collinear_columns_are_left_out():
    model, X, y = fitted()
    wider = X.assign(year=2019.7, twice=2 * X["x"] + 1)
    with pytest.warns(UserWarning, match=r"\['year', 'twice'\] of X are constant or"):
        twin = clone(model).fit(wider, y)
    assert not twin.coef_[:, 1:].any()
    assert_allclose(twin.summary(), model.summary(), rtol=1e-3, atol=1e-6)
    assert_allclose(twin.bic(wider, y), model.bic(X, y))


@pytest.mark.parametrize("seed", range(4))
def test_jumps_in_a_persistent_series_are_found(seed):
    rng = np.random.default_rng(seed)
    regimes = np.cumsum(rng.random(600) < 0.01) % 2
    y = 3 * regimes + lfilter([0.4], [1, -0.97], rng.normal(size=600))
    model = MarkovSwitchingRegressor(order=1, form="mean", random_state=0).fit(None, y)
    agreement = (model.decode(None, y) == regimes).mean()
    assert max(agreement, 1 - agreement) > 0.99


def test_both_estimators_give_one_model_the_same_criteria():
    regimes = np.arange(300) // 50 % 2
    y = 2 * regimes + np.random.default_rng(0).normal(size=300) * (1 + regimes)
    settings = {"order": 4, "initial_state": "conditional", "random_state": 0}
    model = MarkovSwitchingRegressor(**settings).fit(None, y)
    deviance = -2 * model.log_likelihood_ * 300 / 296
    assert_allclose(model.aic(None, y), deviance + 2 * 14)
    assert_allclose(model.bic(None, y), deviance + np.log(300) * 14)
    twin = SwitchingStateSpace(model="var", **settings).fit(y[:, None])
    assert_allclose(twin.aic(y[:, None]), model.aic(None, y), atol=0.01)
    assert_allclose(twin.bic(y[:, None]), model.bic(None, y), atol=0.01)


def test_a_future_row_is_read_by_name():
    model, X, y = fitted(columns="xz")
    expected = model.forecast(X, y, 1, X[5:6]).mean
    for row in X.iloc[5][["z", "x"]], dict(X.iloc[5]):
        assert_allclose(model.forecast(X, y, 1, row).mean, expected)


def test_a_few_rows_on_a_line_do_not_get_a_regime():
    X, y, regimes = simulate_regression(150, lags=())
    y[60:65] = 0.3 + 0.1 * X["x"][60:65]
    model = MarkovSwitchingRegressor(n_init=60, random_state=0).fit(X[["x"]], y)
    assert (model.decode(X[["x"]], y) == regimes).mean() > 0.9


def test_an_expanded_chain_beyond_memory_is_refused_with_its_size():
    y = np.random.default_rng(0).normal(size=500)
    with pytest.raises(ValueError, match=r"31,381,059,609 states.*GB"):
        MarkovSwitchingRegressor(3, order=21, form="mean").fit(None, y)


def test_the_model_answers_from_what_fit_stored():
    model, X, y = fitted("mean", columns="xz", transition_columns="z")
    before, table = model.smooth(X, y).proba, model.summary()
    model.set_params(form="intercept", order=4, transition_columns=None, n_components=5)
    stored = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=stored)
    assert trusted == ["skssm.switching._regressor.MarkovSwitchingRegressor"]
    for twin in (
        model,
        pickle.loads(pickle.dumps(model)),
        skops.io.loads(stored, trusted),
    ):
        assert_array_equal(twin.smooth(X, y).proba, before)
        assert twin.summary().equals(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"form": "level"}, "form must be one of"),
        ({"shared": ["variances"]}, "'intercept', 'coef', 'ar_coefs', 'variance'"),
        ({"shared_columns": "w"}, "shared_columns='w' is not a column"),
        ({"shared_columns": "z", "transition_columns": "z"}, "not regressors"),
        ({"standard_errors": "hac"}, "standard_errors must be"),
        ({"initial_state": "last"}, "initial_state must be"),
        ({"n_init": "many"}, "n_init"),
        ({"order": 30}, "too few"),
    ],
)
def test_bad_settings_are_named(settings, message):
    X, y, _ = simulate_regression(50)
    with pytest.raises(ValueError, match=message):
        MarkovSwitchingRegressor(**settings).fit(X, y)


def test_a_wild_value_and_a_categorical_column_are_named():
    X, y, _ = simulate_regression(300)
    model = MarkovSwitchingRegressor(outlier_ratio=None, random_state=0)
    with pytest.warns(OutlierWarning, match="Row 100 lies far"):
        model.fit(X, y.mask(y.index == 100, -500))
    with pytest.raises(ValueError, match="'region' of X is categorical"):
        model.fit(X.assign(region=pd.Categorical([1, 2, 3] * 100)), y)


@pytest.mark.parametrize("row", [0, 150])
def test_a_wild_y_counts_as_missing(row):
    X, y, _ = simulate_regression(300, lags=())
    spiked, gapped = y.mask(y.index == row, 500), y.mask(y.index == row)
    with pytest.warns(OutlierWarning, match=f"500 at row {row}"):
        model = MarkovSwitchingRegressor(random_state=0).fit(X, spiked)
    assert_allclose(model.coef_, clone(model).fit(X, gapped).coef_)
    assert model.bic(X, spiked) == model.bic(X, gapped)


def test_a_spike_that_a_regressor_explains_stays():
    X, y, _ = simulate_regression(300, lags=())
    X.loc[150, "z"] = 300
    model = MarkovSwitchingRegressor(shared_columns="z", random_state=0)
    assert not model.fit(X, y + X["z"]).outlier_values_.size
