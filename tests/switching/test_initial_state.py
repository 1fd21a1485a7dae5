"""Where a sequence starts: stationary, conditional, or at the end of the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from statsmodels.tsa.api import VARMAX
from switching.oracle import MODELS, random_model, random_parameters, with_gaps

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching

build = SwitchingStateSpace.from_parameters
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(("order", "channels"), [(1, 2), (3, 2), (4, 4)])
def test_one_regime_has_the_exact_likelihood(order, channels):
    arrays = random_parameters("var", 0, 1, order, channels=channels)
    model = build("var", **arrays)
    X = with_gaps(model.sample(30, 0)[0])
    values = np.r_[
        arrays["intercepts"][0],
        np.hstack(arrays["ar_coefs"][0]).ravel(),
        np.linalg.cholesky(arrays["state_covariances"][0])[np.tril_indices(channels)],
    ]
    expected = VARMAX(X, order=(order, 0)).loglikeobs(values)
    assert_allclose(model.filter(X).log_likelihoods, expected, atol=1e-8)


def test_the_first_row_has_the_moments_of_a_long_run():
    arrays = random_parameters("var", 3, regimes=3, order=2, channels=2)
    del arrays["startprob"]
    model = build("var", **arrays)
    first, far = model.one_step([[0, 0]]), model.forecast(np.zeros((3, 2)), 400)
    assert_allclose(first.mean[0], far.mean[-1])
    assert_allclose(first.covariance[0], far.covariance[-1])


def test_the_fit_reports_its_conditional_likelihood():
    X, _ = make_switching(200, 2, model="var", order=2, random_state=0)
    model = SwitchingStateSpace(model="var", order=2, random_state=0).fit(X)
    assert model.filter(X).log_likelihoods[:2].all()
    model.set_params(initial_state="conditional")
    assert_allclose(model.filter(X).log_likelihood, model.log_likelihood_)


def short_sequences(lags, seed, start=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(200, 25 + start))
    for t in range(len(lags), rows.shape[1]):
        rows[:, t] += rows[:, t - len(lags) : t] @ lags[::-1]
    return np.c_[rows[:, start:].ravel(), np.arange(200).repeat(25)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("lags", "start"), [([0.6], 50), ([0.4, -0.2, 0.3], 50), ([1.0], 1)], ids=str
)
def test_bic_finds_the_order_of_many_short_sequences(lags, start, seed):
    X = short_sequences(lags, seed, start)
    models = [
        SwitchingStateSpace(1, model="var", order=order, sequence_column=1)
        for order in range(5)
    ]
    assert np.argmin([model.fit(X).bic(X) for model in models]) == len(lags)


@pytest.mark.parametrize("name", MODELS)
def test_a_held_out_stretch_has_its_terms_within_the_whole_series(name):
    X = with_gaps(make_switching(150, 3, model=name, random_state=0)[0])
    X = pd.DataFrame(X).add_prefix("x").assign(id=np.tile(["a", "b", "c"], 50))
    X.loc[120:, "id"] = X["id"].replace("c", "new")
    settings = {"order": 2, "state_dim": 1, "n_init": 1, "max_iter": 5}
    model = SwitchingStateSpace(model=name, sequence_column="id", **settings)
    whole = model.set_params(random_state=0).fit(X[:120]).filter(X)
    model.set_params(initial_state="end_of_fit")
    held_out = model.filter(X[120:])
    assert_allclose(held_out.log_likelihoods, whole.log_likelihoods[120:], atol=1e-10)
    assert_allclose(held_out.states, whole.states[120:], atol=1e-10)
    assert_allclose(model.transform(X[121:122]), whole.proba[121:122])
    assert_allclose(model.fit_transform(X[:120]), whole.proba[:120])


def test_single_held_out_rows_are_scored():
    X, _ = make_switching(100, 2, model="var", order=3, random_state=0)
    model = SwitchingStateSpace(1, model="var", order=3, initial_state="end_of_fit")
    scores = cross_val_score(model, X, cv=TimeSeriesSplit(2, test_size=1))
    model.set_params(initial_state="conditional").fit(X[:-1])
    assert_allclose(scores[-1], model.filter(X).log_likelihoods[-1])


def test_the_model_answers_from_what_fit_stored():
    X = np.c_[
        make_switching(200, 2, model="var", random_state=0)[0], np.arange(200) // 100
    ]
    settings = {"model": "var", "sequence_column": 2, "shared": ["ar_coefs"]}
    model = SwitchingStateSpace(**settings, random_state=0).fit(X)

    def answers():
        return (
            model.bic(X),
            model.coefficients(X),
            model.bootstrap(X, 3).replicates["mean"],
        )

    before = answers()
    model.set_params(model="dynamics", sequence_column=None, shared=(), order=3)
    model.set_params(exog_columns=[0], noise_type="diag", distribution="student_t")
    for old, new in zip(before, answers(), strict=True):
        assert_allclose(new, old)


def test_a_hidden_state_of_format_1_starts_with_independent_lags():
    model = random_model("dynamics", order=2)
    X = model.sample(20, random_state=0)[0]
    state = model.__getstate__() | {"_format_version": 1}
    del state["initial_lag_covariances_"]
    old = object.__new__(type(model))
    old.__setstate__(state)
    model.initial_lag_covariances_ = np.zeros_like(model.initial_lag_covariances_)
    assert old.score(X) == model.score(X)
    assert not old.initial_lag_covariances_.any()
