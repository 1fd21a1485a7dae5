"""Regimes on a time scale that the user gives."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from switching.oracle import MODELS, with_gaps

from skssm import SwitchingStateSpace
from skssm.switching._model.transitions import with_duration

nan = np.nan


def exercises(n_rows=1200, seed=0):
    """Stays of 150 rows. Both exercises have a calm and a violent phase of 10 rows."""
    rng, times = np.random.default_rng(seed), np.arange(n_rows)
    labels, phases = times // 150 % 2, times // 10 % 2
    shocks = rng.normal(size=(n_rows, 2))
    shocks[:, 1] += np.where(labels, 0.8, -0.8) * shocks[:, 0]
    return shocks * np.where(phases, 4, 1)[:, None], labels


def model_of(name="var", **settings):
    settings = {"duration": 150, "random_state": 0} | settings
    return SwitchingStateSpace(model=name, state_dim=1, **settings)


@pytest.mark.parametrize("name", MODELS)
def test_exercises_are_found_and_not_their_phases(name):
    X, labels = exercises()
    model = model_of(name).fit(with_gaps(X, 0.05))
    assert model.converged_
    assert_allclose(model.expected_durations_, 150)
    if name != "dynamics":  # one set of loadings cannot turn the correlation
        assert adjusted_rand_score(labels, model.predict(X)) > 0.8
    assert model.visits(X)["n_stays"].sum() <= 10


def test_the_phases_win_without_it():
    X, labels = exercises()
    assert adjusted_rand_score(labels, model_of(duration=None).fit(X).predict(X)) < 0.1


@pytest.mark.parametrize("duration", [50, 450])
def test_a_rough_duration_serves(duration):
    X, labels = exercises()
    found = model_of(duration=duration).fit(X).decode(X)
    assert adjusted_rand_score(labels, found) > 0.7


def test_a_brief_event_takes_no_regime():
    X, labels = exercises()
    X[500:525] *= 0.01
    assert adjusted_rand_score(labels, model_of().fit(X).predict(X)) > 0.8


def test_unlabelled_rows_do_not_spoil_labelled_ones():
    (X, labels), (held, truth) = exercises(), exercises(seed=1)
    known = np.where(np.arange(len(X)) // 10 % 7 == 0, labels, -1)
    assert np.mean(model_of().fit(X, regimes=known).predict(held) == truth) > 0.95


def test_likelihoods_and_forecasts_are_those_of_the_plain_model():
    X, _ = exercises()
    model = model_of(order=0).fit(X)
    names = "transmat", "intercepts", "state_covariances"
    arrays = {name: getattr(model, f"{name}_") for name in names}
    plain = SwitchingStateSpace.from_parameters("var", **arrays)
    assert_allclose(model.score(X), plain.score(X))
    assert_allclose(model.log_likelihood_, len(X) * plain.score(X))
    assert_allclose(model.smooth(X).log_likelihoods, plain.smooth(X).log_likelihoods)
    assert_allclose(model.forecast(X, 3).covariance, plain.forecast(X, 3).covariance)
    assert_allclose(model.sample(50, 0)[0], plain.sample(50, 0)[0])
    assert np.abs(model.predict_proba(X) - plain.predict_proba(X)).max() > 0.3
    twin = SwitchingStateSpace.from_parameters("var", duration=150, **arrays)
    assert_allclose(twin.predict_proba(X), model.smooth(X).proba)


@pytest.mark.parametrize("name", ["var", "observations"])
def test_streams_and_later_rows_keep_the_time_scale(name):
    X, _ = exercises(640)
    model = model_of(name, n_init=1).fit(X[:600])
    expected, forecast = model.filter(X), model.forecast(X, 2)
    assert_allclose(model.transform(X), expected.proba)
    stream = pickle.loads(pickle.dumps(model.stream(X[:600])))
    assert_allclose(
        [stream.update(row).proba[0] for row in X[600:]], expected.proba[600:]
    )
    assert_allclose(stream.log_likelihood, expected.log_likelihood)
    assert_allclose(stream.forecast(2).covariance, forecast.covariance)
    later = model.set_params(initial_state="end_of_fit", duration=5).filter(X[600:])
    assert_allclose(later.proba, expected.proba[600:])
    assert_allclose(later.log_likelihoods, expected.log_likelihoods[600:])


def test_it_works_in_a_search_a_warm_start_and_a_bootstrap():
    X, _ = exercises()
    grid = {"duration": [None, 50, 150]}
    search = GridSearchCV(model_of(n_init=2), grid, cv=TimeSeriesSplit(2)).fit(X)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    model = model_of().fit(X).set_params(duration=100, warm_start=True).fit(X)
    assert_allclose(model.expected_durations_, 100)
    assert_allclose(model.bootstrap(X, 3).replicates["expected_durations"], 100)
    assert "transmat" not in model.coefficients(X).index


def test_fixed_moves_are_kept():
    fixed = np.array([[nan, nan, 0], [0.5, nan, nan], [0, 0, nan]])
    expected = [[0.9, 0.1, 0], [0.5, 0.5, 0], [0, 0, 1]]
    assert_allclose(with_duration(fixed, 10), expected)
    fixed = np.array([[0.6, nan, nan], [nan, nan, 0.02], [nan, nan, nan]])
    expected = [[0.6, 0.2, 0.2], [0.08, 0.9, 0.02], [0.05, 0.05, 0.9]]
    assert_allclose(with_duration(fixed, 10), expected)


@pytest.mark.parametrize(
    "settings",
    [{"duration": d} for d in (1, -5, np.inf, nan, "2s")] + [{"shared": ["transmat"]}],
    ids=str,
)
def test_bad_settings_are_named(settings):
    with pytest.raises((TypeError, ValueError), match="duration"):
        model_of(**settings).fit(exercises(300)[0])


@pytest.mark.parametrize(
    ("name", "settings", "least"),
    [
        ("watch1", {"duration": 300, "order": 2}, 0.65),
        ("track", {"distribution": "poisson", "order": 0}, 0.42),
    ],
)
def test_real_recordings(name, settings, least, reference_data):
    with np.load(reference_data / "switching" / "recordings.npz") as file:
        X, labels = file[f"{name}_train_X"][:, 1:], file[f"{name}_train_labels"]
    model = SwitchingStateSpace(
        labels.max() + 1, model="var", random_state=0, **settings
    )
    assert adjusted_rand_score(labels, model.fit(X).predict(X)) > least
