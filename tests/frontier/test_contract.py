"""scikit-learn's conventions: checks, model selection, workers, progress, storage."""

import pickle

import joblib
import numpy as np
import pytest
import skops.io
from frontier.oracle import DECAY, PANEL, simulate
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn import config_context
from sklearn.callback import FitCallback, ProgressBar
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import make_frontier
from skssm.frontier import Translog, log_likelihood_scorer

# The checks' data, and a grid's wrong settings, have no inefficiency to find.
pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
ESTIMATORS = [StochasticFrontierRegressor, StochasticFrontierSelector]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.filterwarnings("ignore::skssm.frontier.ResidualWarning")
def test_estimator_checks(estimator):
    estimator_checks.check_estimator(estimator(), on_skip=None)
    estimator_checks.check_dataframe_column_names_consistency("frontier", estimator())


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_output_checks(check):
    check("frontier", StochasticFrontierSelector("normal", forced=[0, 1]))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_grid_search_picks_the_generating_model(estimator, routing):
    X, y = simulate(DECAY, 800, 1, eta=0.2, frontier="cost")
    X = X.assign(a=np.exp(X["a"]))
    pipeline = make_pipeline(Translog(**PANEL), estimator(**PANEL))
    step = pipeline.steps[-1][0]
    grid = {
        f"{step}__frontier": ["production", "cost"],
        f"{step}__time_decay": [False, True],
    }
    search = GridSearchCV(
        pipeline, grid, cv=GroupKFold(2), scoring=log_likelihood_scorer
    )
    groups = {"groups": X["firm"]}
    with config_context(enable_metadata_routing=routing):
        search.fit(X, y, **groups)
        passed = {"params": groups} if routing else groups
        scores = cross_val_score(
            search.best_estimator_, X, y, cv=GroupKFold(2), **passed
        )
    assert list(search.best_params_.values()) == ["cost", True]
    assert scores.min() > 0.7
    assert log_likelihood_scorer(search, X, y) == search.score(X, y)


@pytest.mark.parametrize("distribution", ["half_normal", "exponential"])
def test_scorer_tells_distributions_apart(distribution):
    X, y = make_frontier(
        4000, 2, distribution=distribution, sigma_v=0.1, random_state=0
    )
    grid = {"distribution": ["normal", "half_normal", "exponential"]}
    search = GridSearchCV(
        StochasticFrontierRegressor(), grid, cv=2, scoring=log_likelihood_scorer
    )
    assert search.fit(X, y).best_params_ == {"distribution": distribution}
    first = np.arange(4000) < 10
    weighted = log_likelihood_scorer(search, X, y, sample_weight=first)
    assert weighted == pytest.approx(log_likelihood_scorer(search, X[:10], y[:10]))


def test_selector_feeds_a_later_step_by_name():
    X, y = simulate(PANEL, n_features=4)
    pipeline = make_pipeline(*(estimator(**PANEL) for estimator in ESTIMATORS[::-1]))
    assert list(pipeline.fit(X, y)[-1].term_names_) == ["a", "b"]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_give_the_serial_result(backend):
    X, y = simulate(PANEL, n_features=7)
    selector = StochasticFrontierSelector(**PANEL, search="sampler")
    serial = selector.fit(X, y).models()
    with joblib.parallel_config(backend=backend):
        parallel = selector.set_params(n_jobs=2).fit(X, y).models()
    assert_frame_equal(parallel, serial, rtol=1e-10)


def test_storing_starts_no_workers(monkeypatch):
    """joblib pickles tasks in the thread that feeds its workers, which would hang."""
    with joblib.parallel_config(backend="threading"):
        selector = StochasticFrontierSelector(**PANEL, n_jobs=2)
        selector.fit(*simulate(PANEL, n_features=4))
        monkeypatch.delattr(joblib.Parallel, "__call__")
        stored = pickle.loads(pickle.dumps(selector))
    assert_frame_equal(stored.models(), selector.models())


def test_deferred_results_change_no_attribute():
    X, y = simulate(PANEL, n_features=3)
    selector = StochasticFrontierSelector(**PANEL).fit(X, y)
    attributes, record = dict(vars(selector)), dict(selector.models_)
    assert all(isinstance(value, np.ndarray) for value in record.values())
    digest = joblib.hash(vars(StochasticFrontierSelector(**PANEL).fit(X, y)))
    selector.models()
    selector.efficiency_interval(X, y)
    assert joblib.hash(vars(selector)) == digest
    pickle.dumps(selector)
    for before, after in (attributes, vars(selector)), (record, selector.models_):
        assert before.keys() == after.keys()
        assert all(before[name] is after[name] for name in before)


def test_progress_only_on_request(capsys):
    X, y = make_frontier(300, 7, random_state=0)
    StochasticFrontierSelector().fit(X, y)
    assert capsys.readouterr() == ("", "")
    StochasticFrontierSelector(verbose=1).fit(X, y)
    assert "#]" in capsys.readouterr().err
    for estimator in ESTIMATORS:
        estimator().set_callbacks(ProgressBar()).fit(X, y)
        assert "100%" in capsys.readouterr().out


def test_a_callback_can_stop_the_search():
    class Stop(FitCallback):
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context):
            return True

    selector = StochasticFrontierSelector().set_callbacks(Stop())
    with pytest.warns(ConvergenceWarning, match="stopped after"):
        selector.fit(*make_frontier(300, 8, random_state=0))
    assert selector.n_models_ < 128
    assert selector.path().empty


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_round_trips(estimator, tmp_path):
    X, y = simulate(DECAY, 200)
    X = X.assign(a=np.exp(X["a"]), b=np.where(X["b"] > 0, "high", "low"))
    pipeline = make_pipeline(Translog(**PANEL), estimator(**DECAY)).fit(X, y)
    stored = skops.io.dumps(pipeline)
    unknown = skops.io.get_untrusted_types(data=stored)
    assert {name.split(".")[-1] for name in unknown} <= {
        kind.__name__ for kind in (*ESTIMATORS, Translog)
    }
    joblib.dump(pipeline, tmp_path / "model")
    for copy in (
        pickle.loads(pickle.dumps(pipeline)),
        joblib.load(tmp_path / "model", mmap_mode="r"),
        skops.io.loads(stored, trusted=unknown),
    ):
        assert_array_equal(copy.predict(X), pipeline.predict(X))
        assert_frame_equal(copy[-1].summary(), pipeline[-1].summary())
        assert_allclose(*(log_likelihood_scorer(p, X, y) for p in (copy, pipeline)))
