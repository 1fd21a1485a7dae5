"""The scikit-learn contract, workers, progress, interruption and storage."""

import _thread
import pickle
import signal
import threading
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.callback import ProgressBar
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from switching.oracle import MODELS, random_model, with_gaps

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching._fit import problem as _problem
from skssm.switching._fit import restarts as _restarts
from skssm.switching._model import inference as _inference

# The checks fit regimes to a few rows of noise.
on_noise = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"n_init": 2, "tol": 1e-4, "random_state": 0}


@on_noise
def test_estimator_checks_with_the_defaults():
    estimator_checks.check_estimator(SwitchingStateSpace(), on_skip=None)


@on_noise
@pytest.mark.parametrize("name", ["dynamics", "var"])
def test_estimator_checks_of_the_other_models(name):
    model = SwitchingStateSpace(model=name, n_init=1, max_iter=1)
    estimator_checks.check_estimator(model, on_skip=None)


@on_noise
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_frame_checks(check):
    check("SwitchingStateSpace", SwitchingStateSpace(n_init=1, max_iter=1))


@on_noise
@pytest.mark.parametrize("routing", [False, True])
def test_search_in_a_pipeline_finds_the_number_of_regimes(routing):
    X, _ = make_switching(600, 4, model="var", stay_probability=0.95, random_state=0)
    pipeline = make_pipeline(
        StandardScaler(), SwitchingStateSpace(model="var", **QUICK)
    )
    grid = {"switchingstatespace__n_components": [1, 2, 4]}
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(2)).fit(X)
        scores = cross_val_score(pipeline, X, cv=TimeSeriesSplit(2))
    assert search.best_estimator_[-1].n_components == 2
    assert scores.mean() == pytest.approx(search.best_score_)


@pytest.mark.parametrize("routing", [False, True])
def test_search_by_subject_finds_the_model(routing):
    X, _ = make_switching(600, 4, stay_probability=0.95, random_state=0)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        subject=np.repeat(list("wxyz"), 150)
    )
    model = SwitchingStateSpace(
        sequence_column="subject", n_init=1, tol=1e-3, random_state=0
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            model, {"model": ["var", "observations"]}, cv=GroupKFold(2), refit=False
        )
        search.fit(frame, groups=frame["subject"])
    assert search.best_params_ == {"model": "observations"}


def test_known_regimes_are_routed():
    X, regimes = make_switching(300, 2, model="var", random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = SwitchingStateSpace(model="var").set_fit_request(regimes=True)
        pipeline = make_pipeline(StandardScaler(), model).fit(X, regimes=1 - regimes)
    assert (pipeline.predict(X) == 1 - regimes).mean() > 0.9


@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.parametrize(("name", "n_init"), [("dynamics", 1), ("var", 3)])
def test_workers_give_the_serial_answer(monkeypatch, backend, name, n_init):
    monkeypatch.setattr(_inference, "_BATCH_WORK", 1e4)
    X = with_gaps(make_switching(600, 3, model=name, random_state=0)[0], 0.05)
    X = np.column_stack([X, np.arange(600) // 130])
    serial = SwitchingStateSpace(
        model=name, sequence_column=3, n_init=n_init, tol=1e-3, random_state=0
    )
    expected = serial.fit(X).bootstrap(X, 2).replicates["covariance"]
    monkeypatch.setattr(_restarts, "_ROUND_SECONDS", 0)  # pauses after each iteration
    with joblib.parallel_config(backend=backend):
        model = clone(serial).set_params(n_jobs=2).fit(X)
        assert_allclose(
            model.log_likelihood_history_, serial.log_likelihood_history_, atol=1e-10
        )
        assert_allclose(model.smooth(X).states, serial.smooth(X).states, atol=1e-8)
        assert_allclose(
            model.bootstrap(X, 2).replicates["covariance"], expected, atol=1e-8
        )


@pytest.mark.parametrize("name", MODELS)
def test_batches_add_up_to_the_whole(monkeypatch, name):
    model = random_model(name).set_params(sequence_column=3)
    X = np.column_stack(
        [with_gaps(model.sample(90, random_state=0)[0]), np.arange(90) % 7]
    )
    whole = model.sufficient_statistics(X)
    monkeypatch.setattr(_inference, "_BATCH_WORK", 1)
    for field, value in vars(model.sufficient_statistics(X)).items():
        assert_allclose(value, getattr(whole, field), atol=1e-10)


def test_a_start_that_breaks_down_does_not_sink_the_others(monkeypatch):
    starts = _problem.Problem.starts

    def fragile(problem, index, rng):
        if index < 2:
            raise np.linalg.LinAlgError("singular")
        return starts(problem, index, rng)

    monkeypatch.setattr(_problem.Problem, "starts", fragile)
    X, regimes = make_switching(300, 3, model="var", random_state=0)
    model = SwitchingStateSpace(model="var", n_init=4, n_jobs=2, random_state=0)
    with pytest.warns(ConvergenceWarning, match="2 of 8 starts broke down") as caught:
        model.fit(X)
    assert [warning.filename for warning in caught] == [__file__]
    assert (model.predict(X) == regimes).mean() > 0.9
    broken = clone(model).set_params(n_init=2)
    with pytest.raises(ValueError, match="every start"):
        broken.fit(X)
    assert not [name for name in vars(broken) if name.endswith("_")]


def test_progress_is_shown_only_on_request(capsys):
    X, _ = make_switching(200, 2, model="var", random_state=0)
    model = SwitchingStateSpace(model="var", **QUICK).fit(X)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit(X)
    assert "SwitchingStateSpace [###" in capsys.readouterr().err
    model.set_params(verbose=0).set_callbacks(ProgressBar()).fit(X)
    assert "SwitchingStateSpace" in capsys.readouterr().out


@pytest.fixture
def ctrl_c():
    """Python's usual handler, which a process started in the background lacks."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_reaches_the_kernel(ctrl_c):
    """Uninterrupted, this one call into the kernel would run for many minutes."""
    model = random_model("observations", regimes=6, order=12, dim=3)
    X = np.zeros((200_000, 3))
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.score(X)


@pytest.mark.parametrize("method", ["score", "transform"])
def test_filtering_keeps_no_covariances(method):
    model, X = random_model("observations", order=3, dim=3), np.zeros((5000, 3))
    tracemalloc.start()
    getattr(model, method)(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * 9**2  # less than one state covariance per row


@pytest.mark.parametrize("name", MODELS)
def test_stored_models_predict_the_same(name, tmp_path):
    X = pd.DataFrame(
        make_switching(200, 3, model=name, random_state=0)[0], columns=list("abc")
    )
    model = SwitchingStateSpace(model=name, n_init=1, tol=1e-3, random_state=0).fit(X)
    joblib.dump(model, tmp_path / "model")
    copies = [
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model", mmap_mode="r"),
        skops.io.loads(skops.io.dumps(model), trusted=[SwitchingStateSpace]),
    ]
    for copy in copies:
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert copy.summary().equals(model.summary())


def test_a_refit_with_another_model_leaves_nothing_behind():
    X, _ = make_switching(200, 3, random_state=0)
    model = SwitchingStateSpace(n_init=1, tol=1e-3, random_state=0).fit(X)
    assert not hasattr(model.set_params(model="var").fit(X), "loadings_")
