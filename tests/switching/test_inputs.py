"""Inputs, covariate-driven transitions and Student-t noise in SwitchingStateSpace."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from switching.models import driven_model, driven_table
from switching.oracle import MODELS, random_parameters

from skssm import SwitchingStateSpace
from skssm.switching._input.attributes import ATTRIBUTES

build = SwitchingStateSpace.from_parameters
every_model = pytest.mark.parametrize("name", MODELS)


@every_model
@pytest.mark.filterwarnings("ignore:Of .* bootstrap")
def test_inputs_and_covariates_are_estimated(name):
    truth = driven_model(name, order=1, channels=3, initial_state="conditional")
    X, _ = driven_table(truth, 700)
    model = clone(truth).set_params(n_init=2, random_state=0).fit(X)
    assert model.channel_names_ == ["x0", "x1", "x2"]
    assert model.n_parameters_ == truth.n_parameters_
    assert model.log_likelihood_ > truth.filter(X).log_likelihood
    assert_allclose(model.filter(X).log_likelihood, model.log_likelihood_)
    ours, theirs = (np.sort(m.exog_coefs_, axis=0) for m in (model, truth))
    assert_allclose(ours, theirs, atol=0.25)
    result = model.bootstrap(X, 4)
    assert result.summary("exog_coefs").index[0] == (0, "x0", "u")
    assert result.summary("transition_coefs").index[1] == (0, 0, "z")
    assert_allclose(
        result.replicates["exog_coefs"].mean(axis=0), model.exog_coefs_, atol=0.2
    )


@every_model
def test_a_forecast_is_the_prediction_of_rows_that_are_missing(name):
    model = driven_model(name)
    X, _ = driven_table(model, 30)
    blank = X.mask(np.outer(X.index >= 26, X.columns.str.startswith("x")))
    expected = model.one_step(blank)
    for future in X[26:], X[26:].to_numpy(), X[26:][["u", "z"]].to_numpy():
        forecast = model.forecast(X[:26], 4, future)
        assert_allclose(forecast.mean, expected.mean[26:])
        assert_allclose(forecast.covariance, expected.covariance[26:])


def test_missing_inputs_are_refused_by_name():
    model = driven_model("var")
    X, _ = driven_table(model, 30)
    for column in "uz":
        broken = X.assign(**{column: X[column].mask(X.index == 7)})
        for method in clone(model).fit, model.score:
            with pytest.raises(
                ValueError, match=f"'{column}' of X is missing .* row 7"
            ):
                method(broken)
        with pytest.raises(ValueError, match=f"'{column}' of future contains NaN"):
            model.forecast(X, 30, broken)
    with pytest.raises(ValueError, match=r"coming values of \['u', 'z'\]"):
        model.forecast(X, 2)
    with pytest.raises(ValueError, match=r"lacks the columns \['z'\]"):
        model.sample(30, future=X[["u"]])
    with pytest.raises(ValueError, match="future has 30 rows, but 2"):
        model.forecast(X, 2, X)


def test_a_rows_own_covariate_moves_the_chain_into_it():
    coefs = [[[0.0, -50.0]], [[0.0, -50.0]]]
    model = build(
        "var",
        state_covariances=np.ones((2, 1, 1)),
        transition_coefs=coefs,
        transition_columns=[1],
    )
    covariates = np.array([1, -1, -1, 1, -1, 1, 1])
    assert (model.sample(7, 0, covariates)[1] == (covariates > 0)).all()
    assert (model.decode(np.c_[np.zeros(7), covariates]) == (covariates > 0)).all()


def test_covariates_keep_forbidden_moves_forbidden():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(60, 20))
    has_moved = np.maximum.accumulate(
        rng.logistic(size=z.shape) < 1.5 * z - 2.5, axis=1
    )
    has_moved[:, 0] = False
    y = rng.normal(size=z.shape) + 5 * has_moved
    X = pd.DataFrame({"y": y.ravel(), "z": z.ravel(), "id": np.arange(60).repeat(20)})
    fixed = {"transmat": [[np.nan, np.nan], [0, 1]], "startprob": [1, 0]}
    roles = {"transition_columns": "z", "sequence_column": "id"}
    model = SwitchingStateSpace(
        model="var", order=0, fixed=fixed, random_state=0, **roles
    )
    table = model.fit(X).coefficients(X).loc["transition_coefs"]
    assert model.transmat_[1].tolist() == [0, 1]
    assert len(table) == 2
    assert (abs(table["estimate"] - [2.5, -1.5]) < 3 * table["std_error"]).all()


def test_student_densities_are_those_of_scipy():
    arrays = random_parameters("var", regimes=1, order=0)
    model = build("var", **arrays, df=3.0)
    X = model.sample(6, 0)[0]
    X[3, 1] = np.nan
    mean, scale = arrays["intercepts"][0], arrays["state_covariances"][0]
    expected = stats.multivariate_t(mean, scale, df=3).logpdf(X)
    expected[3] = stats.multivariate_t(mean[::2], scale[::2, ::2], df=3).logpdf(
        X[3, ::2]
    )
    assert_allclose(model.filter(X).log_likelihoods, expected)
    assert_allclose(model.regime_moments().covariance[0], 3 * scale)
    forecast = model.forecast(X, 1)
    assert_allclose(forecast.covariance[0], 3 * scale)
    ends = stats.t.interval(0.99, 3, mean, np.sqrt(np.diag(scale)))
    assert_allclose(np.vstack(forecast.interval(0.99)), ends)


def test_student_noise_keeps_regimes_from_chasing_single_rows():
    scales = [[[1.0]], [[6.0]]]
    truth = build(
        "var", transmat=[[0.99, 0.01], [0.01, 0.99]], state_covariances=scales, df=3
    )
    X, _ = truth.sample(3000, 0)
    heavy = clone(truth).set_params(random_state=0, outlier_ratio=None).fit(X)
    normal = clone(heavy).set_params(distribution="normal").fit(X)
    assert 2.5 < heavy.df_ < 3.7
    assert heavy.expected_durations_[1] > max(50, 3 * normal.expected_durations_[1])
    assert not hasattr(normal, "df_")
    with pytest.raises(ValueError, match="needs model='var'"):
        SwitchingStateSpace(distribution="student_t").fit(X)


def test_noise_without_a_variance_still_has_intervals():
    model = build("var", transmat=[[1.0]], state_covariances=[[[4.0]]], df=1.0)
    forecast = model.forecast([[0.0]], 1)
    assert (
        forecast.covariance.item()
        == model.one_step([[0.0]]).covariance.item()
        == np.inf
    )
    assert_allclose(forecast.interval(0.5).upper, 2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("columns", [["z"], ["z", "u", "w"]])
def test_the_zero_of_a_transition_column_does_not_matter(columns):
    table = driven_table(driven_model("var"), 150)[0]
    X = table.assign(w=table["u"] ** 2)[["x0", "x1", *columns]]
    settings = {"model": "var", "transition_columns": columns}
    model = SwitchingStateSpace(n_init=1, random_state=0, **settings)
    expected = model.fit(X).transform(X)
    for shifted in X, X.assign(z=X["z"] + 1e7):
        arrays = vars(model.fit(shifted))
        arrays = {name: arrays.get(name + "_") for name in ATTRIBUTES}
        rebuilt = SwitchingStateSpace.from_parameters(
            **arrays, **settings, starts_stationary=model.starts_stationary_
        )
        assert_allclose(model.transform(shifted), expected, atol=1e-6)
        assert_allclose(rebuilt.transform(shifted), expected, atol=1e-6)


def test_standard_errors_count_the_imagined_rows():
    X = np.random.default_rng(0).normal(size=(60, 2)) @ [[1, 1], [0, 1]]
    model = SwitchingStateSpace(1, model="var", shrinkage=20).fit(X)
    gram = np.cov(X[:-1].T, bias=True) * (59 + 20 * np.eye(2))
    variances = np.outer(
        np.diag(model.state_covariances_[0]), np.diag(np.linalg.inv(gram))
    )
    errors = model.coefficients(X).loc["ar_coefs", "std_error"]
    assert_allclose(errors, np.sqrt(variances).ravel(), rtol=1e-3)
