"""Decoded paths, visits, and predictions one step ahead."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from switching.models import driven_model, driven_table
from switching.oracle import MODELS, random_model, random_parameters, with_gaps

from skssm import SwitchingStateSpace

build = SwitchingStateSpace.from_parameters
every_model = pytest.mark.parametrize("name", MODELS)


@pytest.mark.parametrize("regimes", [2, 3, 7])
@pytest.mark.parametrize("stretch", [1, 40])
def test_hmmlearn_has_the_same_path_and_probabilities(regimes, stretch):
    """Stretched rows and one-way moves make probabilities underflow."""
    arrays = random_parameters("var", regimes, regimes, order=0)
    if stretch > 1:
        moves = np.triu(arrays["transmat"])
        arrays["transmat"] = moves / moves.sum(axis=1, keepdims=True)
    model, peer = build("var", **arrays), GaussianHMM(regimes, "full")
    peer.startprob_, peer.transmat_ = arrays["startprob"], arrays["transmat"]
    peer.means_, peer.covars_ = arrays["intercepts"], arrays["state_covariances"]
    X = stretch * np.random.default_rng(0).normal(size=(300, 3))
    assert_array_equal(model.decode(X), peer.predict(X))
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-8)
    assert_allclose(300 * model.score(X), peer.score(X))
    counts = model.sufficient_statistics(X).transition_counts
    assert_allclose(
        counts.sum(axis=1), peer.predict_proba(X)[:-1].sum(axis=0), atol=1e-7
    )
    assert_allclose(
        counts.sum(axis=0), peer.predict_proba(X)[1:].sum(axis=0), atol=1e-7
    )


@every_model
def test_a_decoded_path_makes_no_forbidden_move(name):
    arrays = random_parameters(name, regimes=3)
    arrays["transmat"] = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]])
    model = build(name, **arrays)
    X, regimes = model.sample(400, 0)
    path, labels = model.decode(with_gaps(X)), model.predict(with_gaps(X))
    assert model.transmat_[path[:-1], path[1:]].all()
    assert name != "var" or not model.transmat_[labels[:-1], labels[1:]].all()
    assert (path == regimes).mean() > (labels == regimes).mean() - 0.05


def test_visits_count_each_sequences_stays():
    model = build(
        "var",
        transmat=np.full((2, 2), 0.5),
        intercepts=[[0.0], [9.0]],
        state_covariances=np.ones((2, 1, 1)),
        sequence_column="who",
    )
    X = pd.DataFrame({"y": [0, 9, 0, 9, 9, 0, 9, 0], "who": [*"babbaabb"]})
    X.loc[5, "y"] = 9
    table = model.visits(X)
    assert table.index.tolist() == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]
    assert_allclose(table, [[0, 0, np.nan], [1, 1, 3], [0.6, 2, 1.5], [0.4, 1, 2]])


@pytest.mark.parametrize(
    ("name", "df"), [*((name, None) for name in MODELS), ("var", 3)]
)
@pytest.mark.parametrize("share", [0, 0.1])
def test_pit_is_uniform_under_the_true_model(name, df, share):
    model = driven_model(name, df=df)
    X, _ = driven_table(model, 4000)
    X[["x0", "x1"]] = with_gaps(X[["x0", "x1"]].to_numpy(), share)
    result = model.one_step(X)
    assert_array_equal(np.isnan(result.pit), X[["x0", "x1"]].isna())
    assert_allclose(result.residuals, X[["x0", "x1"]] - result.mean)
    for pit in pd.DataFrame(result.pit).T.to_numpy():
        assert stats.kstest(pit[~np.isnan(pit)], "uniform").pvalue > 0.002
        assert abs(pd.Series(pit).autocorr()) < 0.05


@every_model
def test_one_step_is_the_forecast_from_each_row(name):
    model = random_model(name, order=2, regimes=3).set_params(
        initial_state="conditional"
    )
    X = with_gaps(model.sample(12, 0)[0])
    result = model.one_step(X)
    assert np.isnan(result.covariance[:2]).all() == (name == "var")
    for t in range(3, 12):
        forecast = model.forecast(X[:t])
        assert_allclose(result.mean[t], forecast.mean[0])
        assert_allclose(result.covariance[t], forecast.covariance[0])


def test_rows_that_are_conditioned_on_make_no_forbidden_move_either():
    arrays = random_parameters("var", order=3) | {"transmat": [[0, 1], [0.5, 0.5]]}
    model = build("var", **arrays, initial_state="conditional")
    for seed in range(8):
        path = model.decode(model.sample(6, seed)[0])
        assert model.transmat_[path[:-1], path[1:]].all()
