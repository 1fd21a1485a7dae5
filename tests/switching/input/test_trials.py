"""Lists of trials, lengths in the place of y, and known regimes as words."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from switching.models import simulate_regression

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace
from skssm.datasets import make_switching

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, REGIMES = make_switching(240, 2, model="var", stay_probability=0.9, random_state=0)
CUTS = [70, 150]
IDS = np.searchsorted(CUTS, np.arange(240), side="right")
WORDS = np.array(["walk", "run"], dtype=object)


def quick(n_components=2, **settings):
    return SwitchingStateSpace(
        n_components, model="var", n_init=1, random_state=0, **settings
    )


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.ndarray.tolist, lambda x: pd.DataFrame(x).add_prefix("c")],
)
def test_a_list_of_trials_is_a_table_with_a_sequence_column(convert):
    trials, stacked = [*map(convert, np.split(X, CUTS))], np.c_[X, IDS]
    known = np.where(np.arange(240) % 9, -1, REGIMES)
    model = quick().fit(trials, regimes=np.split(known, CUTS))
    twin = quick(sequence_column=2).fit(stacked, regimes=known)
    assert model.log_likelihood_ == twin.log_likelihood_
    for method in "predict", "transform", "decode", "visits", "score", "bic":
        assert_allclose(getattr(model, method)(trials), getattr(twin, method)(stacked))
    assert_array_equal(model.impute(trials), X)
    assert_allclose(
        model.coefficients(trials, regimes=known),
        twin.coefficients(stacked, regimes=known),
    )
    assert model.smooth(trials).to_frame().loc[1].index.tolist() == [*range(80)]
    assert model.one_step(trials).to_frame().loc[1].shape == (80, 8)
    assert_allclose(model.forecast(trials[1:2]).mean, model.forecast(trials[1]).mean)
    with pytest.raises(ValueError, match="3 sequences"):
        model.forecast(trials)


def test_a_matlab_cell_array_is_a_list():
    trials = np.split(X, CUTS)
    model = quick().fit(
        np.array(trials, dtype=object), regimes=WORDS.astype("S")[REGIMES]
    )
    assert model.score(trials) == quick().fit(trials, regimes=1 - REGIMES).score(trials)
    with pytest.raises(ValueError, match="A stream follows one sequence"):
        model.stream(trials)


def test_cross_validation_splits_a_list_by_trial():
    trials = np.split(X, CUTS)
    scores = cross_val_score(quick(), trials, ["a", "b", "c"], cv=3)
    assert scores[2] == quick().fit(trials[:2]).score(trials[2])


@pytest.mark.parametrize("has_regressors", [True, False])
def test_a_regression_takes_lists(has_regressors):
    table, y, _ = simulate_regression(240)
    table, y = table.to_numpy()[:, : int(has_regressors)], y.to_numpy()
    data = np.split(table, CUTS) if has_regressors else None, np.split(y, CUTS)
    model = MarkovSwitchingRegressor(order=1, n_init=2, random_state=0)
    found = model.fit(*data).log_likelihood_, model.score(*data), model.bic(*data)
    stacked = np.c_[table, IDS], y
    model.set_params(sequence_column=-1).fit(*stacked)
    assert_allclose(
        found, [model.log_likelihood_, model.score(*stacked), model.bic(*stacked)]
    )


@pytest.mark.parametrize("method", ["filter", "decode", "score", "aic", "bic"])
def test_lengths_are_not_ignored_after_the_fit(method):
    with pytest.raises(ValueError, match=r"y has 2 entries.*numpy.split"):
        getattr(quick().fit(X), method)(X, [120, 120])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, [120, 120]), r"y has 2 entries.*numpy.split\(X"),
        ((X.reshape(4, 60, 2),), r"3 dimensions.*list\(X\)"),
        (([X[:70].T, X[70:].T],), r"X\[1\] has shape \(2, 170\).*x.T"),
        (([X, X[:0]],), r"X\[1\] has shape \(0, 2\)"),
        (([X[:70, 0], X[70:, 0]],), r"\(x\)\[:, None\]"),
        (([pd.DataFrame(X, columns=[*names]) for names in ("ab", "ac")],), "'b', 'c'"),
    ],
)
def test_other_habits_are_told_the_right_call(data, message):
    for method in quick().fit, quick().fit_transform, quick().fit(X).score:
        with pytest.raises(ValueError, match=message):
            method(*data)


def test_a_list_has_no_use_for_a_sequence_column():
    with pytest.raises(ValueError, match="sequence_column must be None"):
        quick(sequence_column=2).fit(np.split(np.c_[X, IDS], CUTS))


@pytest.mark.parametrize("unknown", [None, np.nan, "", -1])
@pytest.mark.parametrize("convert", [list, pd.Series])
def test_known_regimes_may_be_words(convert, unknown):
    is_known = np.arange(240) % 3 == 0
    model = quick().fit(X, regimes=convert(np.where(is_known, WORDS[REGIMES], unknown)))
    twin = quick().fit(X, regimes=np.where(is_known, 1 - REGIMES, -1))
    assert model.regime_names_.tolist() == ["run", "walk"]
    assert (model.log_likelihood_, twin.regime_names_) == (twin.log_likelihood_, None)


def test_words_keep_their_order_and_their_places():
    words = pd.Categorical(WORDS[REGIMES], WORDS)
    model = quick(warm_start=True).fit(X, regimes=words)
    assert np.mean(model.regime_names_[model.predict(X)] == words) > 0.9
    model.fit(X, regimes=np.where(REGIMES, "run", None))
    assert model.regime_names_.tolist() == ["walk", "run"]
    assert np.mean(model.predict(X) == REGIMES) > 0.9
    spare = quick().fit(X, regimes=np.where(REGIMES, "run", None))
    assert spare.regime_names_.tolist() == ["run", "1"]


def test_slices_of_one_table_keep_their_row_numbers():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)))
    trials = [table[:25], table[25:]]
    model = SwitchingStateSpace(1, model="var").fit(trials)
    assert model.filter(trials).index[24:26].tolist() == [(0, 24), (1, 25)]
