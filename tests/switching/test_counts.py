"""Poisson regimes, against hmmlearn and closed forms."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import PoissonHMM
from numpy.testing import assert_allclose
from scipy import stats
from switching.oracle import with_gaps

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace

RATES = np.array([[0.2, 1.0, 3.0], [2.0, 0.5, 8.0]])
TRANSMAT = np.array([[0.95, 0.05], [0.1, 0.9]])
TRUTH = SwitchingStateSpace.from_parameters("var", transmat=TRANSMAT, rates=RATES)
X, REGIMES = TRUTH.sample(2000, random_state=0)


def counts_model(n_components=2, **settings):
    settings = {"order": 0, "distribution": "poisson", "model": "var"} | settings
    return SwitchingStateSpace(n_components, random_state=0, **settings)


def peer_of(model, channels=slice(None)):
    peer = PoissonHMM(len(model.rates_), init_params="", n_iter=50, tol=1e-8)
    peer.startprob_, peer.transmat_ = model.startprob_, model.transmat_
    peer.lambdas_ = model.rates_[:, channels]
    return peer


def test_inference_equals_hmmlearns():
    peer, counts, lengths = peer_of(TRUTH), X.astype(int), [700, 1, 1299]
    trials = np.split(X, [700, 701])
    assert_allclose(TRUTH.filter(trials).log_likelihood, peer.score(counts, lengths))
    assert_allclose(TRUTH.predict_proba(trials), peer.predict_proba(counts, lengths))
    assert (TRUTH.decode(trials) == peer.predict(counts, lengths)).all()


def test_a_missing_count_drops_out_of_its_row():
    gapped = np.where([False, True, False], np.nan, X)
    peer, counts = peer_of(TRUTH, [0, 2]), X[:, [0, 2]].astype(int)
    found, proba = TRUTH.smooth(gapped), peer.predict_proba(counts)
    assert_allclose(found.log_likelihood, peer.score(counts))
    mean = proba @ RATES[:, 1]
    assert_allclose(TRUTH.impute(gapped)[:, 1], mean)
    variance = mean + proba @ RATES[:, 1] ** 2 - mean**2
    assert_allclose(found.covariances[:, 1, 1], variance)


def test_the_fit_reaches_hmmlearns_maximum():
    model = counts_model().fit(X)
    peer = peer_of(model).fit(X.astype(int))
    assert model.converged_ and model.n_parameters_ == 8
    assert_allclose(model.rates_, peer.lambdas_, rtol=2e-3)
    assert_allclose(model.rates_, RATES, rtol=0.15)
    assert not hasattr(model, "state_covariances_")
    assert_allclose(
        model.regime_moments().covariance, model.rates_[..., None] * np.eye(3)
    )


def test_the_fit_with_gaps_and_a_transition_column_is_a_maximum():
    table = pd.DataFrame(with_gaps(X), columns=[*"abc"])
    table["z"] = np.roll(REGIMES, 1) * np.random.default_rng(0).normal(size=len(X))
    model = counts_model(transition_columns=["z"]).fit(table)
    fitted = {"rates": model.rates_, "transition_coefs": model.transition_coefs_}
    rng = np.random.default_rng(1)
    for name, array in fitted.items():
        step = 0.01 * rng.normal(size=array.shape)
        for moved in (array + step, array - step):
            other = SwitchingStateSpace.from_parameters(
                "var", transition_columns=["z"], **fitted | {name: moved}
            )
            assert other.score(table) < model.score(table)


def test_known_regimes_give_the_textbook_errors():
    model = counts_model().fit(X, regimes=REGIMES)
    means = np.array([X[j == REGIMES].mean(axis=0) for j in range(2)])
    table = model.coefficients(X, regimes=REGIMES).loc["rates"]
    assert_allclose(table["estimate"], means.ravel(), rtol=1e-5)
    errors = np.sqrt(means / np.bincount(REGIMES)[:, None])
    assert_allclose(table["std_error"], errors.ravel(), rtol=1e-3)
    result = model.bootstrap(X, 30, regimes=REGIMES)
    assert_allclose(result.summary("rates")["estimate"], means.ravel(), rtol=1e-5)
    draws = result.replicates
    assert_allclose(draws["rates"].std(axis=0), errors, rtol=0.4)
    assert_allclose(draws["covariance"], draws["rates"][..., None] * np.eye(3))
    sums = model.sufficient_statistics(X).sum_next
    assert_allclose(sums.sum(axis=0), X.T @ X)


def test_a_silent_channel_leaves_later_counts_possible():
    model = counts_model().fit(np.c_[X, np.zeros(len(X))])
    assert_allclose(model.rates_[:, 3], 1e-6, rtol=1e-3)
    assert model.score([[0, 1, 3, 1]]) > -20


def test_predictions_are_those_of_counts():
    assert stats.kstest(TRUTH.one_step(X).pit.ravel(), "uniform").pvalue > 0.01
    forecast = TRUTH.forecast(X, 3)
    assert_allclose(forecast.mean, forecast.proba @ RATES)
    assert (forecast.sample(5) % 1 == 0).all()
    counts = np.arange(40)[:, None, None]
    law = forecast.proba[-1] @ stats.poisson.cdf(counts, RATES)
    for end, share in zip(forecast.interval(0.8), (0.1, 0.9), strict=True):
        assert (end[-1] == (law < share).sum(axis=0)).all()


def test_a_stream_equals_the_filter_and_checks_its_rows():
    stream = TRUTH.stream(X[:10])
    proba = [stream.update(row).proba[0] for row in X[10:30]]
    assert_allclose(proba, TRUTH.transform(X[:30])[10:])
    assert_allclose(stream.log_likelihood, TRUTH.filter(X[:30]).log_likelihood)
    with pytest.raises(ValueError, match=r"needs counts.*holds 0\.5"):
        stream.update(np.array([1, 0.5, 2]))


def test_sparse_spikes_are_refused_by_a_gaussian_and_found_as_counts():
    rng, stages = np.random.default_rng(0), np.arange(2400) // 80 % 3
    spikes = rng.poisson(rng.lognormal(np.log(0.1), 0.8, (3, 27))[stages])
    with pytest.raises(ValueError, match=r"are counts.*distribution='poisson'"):
        SwitchingStateSpace(3).fit(spikes)
    overlap = pd.crosstab(stages, counts_model(3).fit(spikes).predict(spikes))
    assert overlap.max().sum() > 0.95 * len(stages)


def test_whole_amounts_beside_dummies_are_no_sparse_counts():
    rng, stages = np.random.default_rng(0), np.arange(600) // 75 % 2
    table = np.c_[rng.poisson(100 + 50 * stages), rng.random((600, 4)) < 0.1]
    model = SwitchingStateSpace(model="var", order=0, random_state=0).fit(table)
    assert pd.crosstab(stages, model.predict(table)).max().sum() > 0.95 * len(stages)


@pytest.mark.parametrize("value", [-1, 0.5])
def test_other_numbers_are_no_counts(value):
    table = pd.DataFrame(X.copy(), columns=[*"abc"])
    model = counts_model().fit(table)
    table.loc[7, "b"] = value
    for method in (counts_model().fit, model.predict):
        with pytest.raises(ValueError, match=f"'b' holds {value} at row 7"):
            method(table)


@pytest.mark.parametrize(
    "setting",
    [
        {"order": 1},
        {"model": "dynamics"},
        {"exog_columns": [0]},
        {"fit_intercept": False},
        {"noise_type": "spherical"},
        {"shared": ["intercepts"]},
        {"shrinkage": 5},
        {"fixed": {"state_covariances": 1}},
    ],
    ids=str,
)
def test_settings_that_counts_cannot_serve_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        counts_model(**setting).fit(X)


def test_the_regressor_has_no_counts():
    with pytest.raises(ValueError, match="distribution must be one of"):
        MarkovSwitchingRegressor(distribution="poisson").fit(None, X[:, 0])
