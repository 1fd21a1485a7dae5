"""GSMPatchCovariance among scikit-learn's tools, and with input as users hold it."""

import copy
import pickle
import threading
import time

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import NOISE
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skssm import GSMPatchCovariance
from skssm.datasets import make_patches
from skssm.patches._fit import em

X, _ = make_patches(600, noise_covariance=NOISE, random_state=0)
QUICK = GSMPatchCovariance(noise_covariance=NOISE, tol=1e-2, random_state=0)


@pytest.fixture(scope="module")
def model():
    return clone(QUICK).fit(X)


@pytest.mark.filterwarnings("ignore:.* components rest on no more rows")
@pytest.mark.filterwarnings("ignore:Skipping check check_array_api_input")
def test_check_estimator():
    estimator_checks.check_estimator(GSMPatchCovariance())


# These checks mix named and unnamed input on purpose.
@pytest.mark.filterwarnings("ignore:.* components rest on no more rows")
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_names_and_set_output(check):
    getattr(estimator_checks, check)("GSMPatchCovariance", GSMPatchCovariance(tol=0.1))


@pytest.mark.parametrize("routing", [False, True])
def test_search_picks_the_generating_settings(routing):
    rows, _ = make_patches(1500, n_components=2, noise_covariance=0.01, random_state=0)
    pipeline = make_pipeline(StandardScaler(with_std=False), clone(QUICK))
    pipeline[-1].set_params(noise_covariance=0.01)
    grid = {
        "gsmpatchcovariance__n_components": [1, 2, 6],
        "gsmpatchcovariance__scales": [1, 8],
    }
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(pipeline, grid, cv=2).fit(rows)
        scores = cross_val_score(search.best_estimator_, rows, cv=2)
    assert list(search.best_params_.values()) == [2, 8]
    assert scores.mean() == pytest.approx(search.best_score_)


@pytest.mark.parametrize(("n_rows", "n_init"), [(9000, 1), (500, 3)])
def test_workers_give_the_serial_answer(n_rows, n_init):
    rows, _ = make_patches(n_rows, noise_covariance=NOISE, random_state=0)
    serial = clone(QUICK).set_params(n_init=n_init).fit(rows)
    parallel = clone(serial).set_params(n_jobs=2).fit(rows)
    assert_allclose(parallel.covariances_, serial.covariances_, rtol=1e-10)
    assert_allclose(parallel.transform(rows), serial.transform(rows), rtol=1e-10)


def test_more_starts_are_no_worse(model):
    assert clone(QUICK).set_params(n_init=4).fit(X).score(X) >= model.score(X)


def test_a_failing_start_does_not_sink_the_others(monkeypatch):
    failures, m_step = iter([True, True]), em.m_step

    def fragile(*arguments):
        if next(failures, False):
            raise np.linalg.LinAlgError
        return m_step(*arguments)

    monkeypatch.setattr(em, "m_step", fragile)
    with pytest.warns(ConvergenceWarning, match="2 of 3 starts") as caught:
        assert clone(QUICK).set_params(n_init=3).fit(X).converged_
    assert len(caught) == 1


def test_an_interrupted_fit_stops_its_other_starts(monkeypatch):
    m_step, steps, interrupted = em.m_step, [], threading.Event()

    def interrupting(*arguments):
        steps.append(threading.current_thread())
        if len(set(steps)) == 2 and not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt
        time.sleep(0.01)
        return m_step(*arguments)

    monkeypatch.setattr(em, "m_step", interrupting)
    endless = clone(QUICK).set_params(n_init=2, n_jobs=2, tol=0, max_iter=10_000)
    with pytest.raises(KeyboardInterrupt):
        endless.fit(X)
    steps_so_far = len(steps)
    time.sleep(0.3)
    assert len(steps) <= steps_so_far + 1


@pytest.mark.parametrize("n_init", [1, 3])
def test_a_monitor_scores_every_step(n_init, monitored_fit):
    model = clone(QUICK).set_params(n_init=n_init)
    scores = monitored_fit(model, X)
    assert len(scores) == 1 + (model.n_iter_ if n_init == 1 else n_init)
    assert max(scores) == pytest.approx(model.score(X))


def test_progress_only_on_request(capsys):
    clone(QUICK).fit(X)
    assert capsys.readouterr() == ("", "")
    loud = clone(QUICK).set_params(verbose=1).fit(X)
    assert f"{loud.n_iter_}/{loud.n_iter_}" in capsys.readouterr().err


def test_stored_models_predict_identically(model, tmp_path):
    joblib.dump(model, tmp_path / "model")
    stored = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=stored)
    assert len(trusted) == 1
    for loaded in [
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model"),
        skops.io.loads(stored, trusted=trusted),
    ]:
        assert_array_equal(loaded.transform(X), model.transform(X))


def memory_mapped(values, folder):
    np.save(folder / "X.npy", values)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "convert",
    [
        memory_mapped,
        lambda values, _: values.tolist(),
        lambda values, _: np.asfortranarray(values),
        lambda values, _: values.repeat(2, axis=1)[:, ::2],
        lambda values, _: values.astype(">f8"),
        lambda values, _: pd.DataFrame(values, dtype="Float64"),
        lambda values, _: pl.DataFrame(values),
    ],
)
def test_any_container_gives_the_clean_result(convert, model, tmp_path):
    held = convert(X, tmp_path)
    assert_array_equal(clone(QUICK).fit_transform(held), model.transform(X))


@pytest.mark.parametrize(
    "setting",
    [
        {"n_components": 0},
        {"scales": 0},
        {"scales": 2.5},
        {"scales": [1, -1]},
        {"noise_covariance": -1},
        {"noise_covariance": np.nan},
        {"noise_covariance": np.ones(9)},
        {"noise_covariance": np.triu(NOISE)},
        {"noise_covariance": NOISE - 0.1 * np.eye(9)},
        {"reg_covar": -1},
        {"assume_centered": "yes"},
    ],
)
def test_a_bad_setting_is_named_and_leaves_no_fit(setting):
    estimator = GSMPatchCovariance(**setting)
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        estimator.fit(X)
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("covariances_", lambda values: -values),
        ("covariances_", lambda values: values[:, 1:]),
        ("location_", lambda values: values * np.nan),
        ("weights_", lambda values: 2 * values),
        ("noise_covariance_", lambda values: 0 * values),
    ],
)
def test_edited_attributes_are_checked(model, name, edit):
    edited = copy.deepcopy(model)
    setattr(edited, name, edit(getattr(model, name)))
    with pytest.raises(ValueError, match=name):
        edited.score(X)


def test_requests_past_the_limits_are_refused(model):
    with pytest.raises(ValueError, match="GB of memory"):
        GSMPatchCovariance(10**4).fit(np.ones((2, 1000)))
    with pytest.raises(ValueError, match="GB of memory"):
        model.sample(10**13)
    with pytest.raises(ValueError, match="Rescale X"):
        GSMPatchCovariance().fit(X * 1e200)
