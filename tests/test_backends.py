"""Every kind of parallel work, on threads, processes and a real Dask cluster."""

import os
import pickle
import warnings
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, KilledWorker, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

from skssm import (
    GSMPatchCovariance,
    StochasticFrontierSelector,
    SwitchingStateSpace,
    denoise_image,
)
from skssm._utils.parallel import Workers
from skssm.datasets import load_camera, make_frontier, make_patches, make_switching

SERIES = make_switching(400, 4, random_state=0)[0]
SUBJECTS = np.c_[
    np.arange(12_000) // 1500, make_switching(12_000, 8, random_state=0)[0]
]
PATCHES = make_patches(20_000, random_state=0)[0]
FIRMS = make_frontier(600, 9, random_state=0)


def restarts(n_jobs):
    model = SwitchingStateSpace(tol=1e-4, n_jobs=n_jobs, random_state=0)
    return model.fit(SERIES).predict_proba(SERIES)


def sequences(n_jobs):
    model = SwitchingStateSpace(
        sequence_column=0, n_init=1, tol=1e-3, n_jobs=n_jobs, random_state=0
    )
    return model.fit(SUBJECTS).transform(SUBJECTS[:3000])


def bootstrap_replicates(n_jobs):
    model = SwitchingStateSpace(model="var", random_state=0, n_jobs=1).fit(SERIES)
    return model.set_params(n_jobs=n_jobs).bootstrap(SERIES, 6).replicates["covariance"]


def patch_chunks(n_jobs):
    model = GSMPatchCovariance(tol=1e-3, n_jobs=n_jobs, random_state=0)
    return model.fit(PATCHES).covariances_


def patch_restarts(n_jobs):
    model = GSMPatchCovariance(n_init=3, tol=1e-2, n_jobs=n_jobs, random_state=0)
    return model.fit(PATCHES[:2000]).transform(PATCHES)


def image_blocks(n_jobs):
    clean = load_camera()[100:300]
    noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    return denoise_image(noisy, 20, quality="fast", n_jobs=n_jobs)


def model_batches(n_jobs):
    return StochasticFrontierSelector(n_jobs=n_jobs).fit(*FIRMS).summary()


JOBS = [
    restarts,
    sequences,
    bootstrap_replicates,
    patch_chunks,
    patch_restarts,
    image_blocks,
    model_batches,
]


@cache
def serial(job):
    with joblib.parallel_config("sequential"):
        return job(1)


def start_cluster(**scheduler):
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs="CRITICAL",
        scheduler_kwargs={"dashboard": False, **scheduler},
    )


@pytest.fixture(scope="module")
def client():
    with start_cluster() as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(params=["threading", "loky", "dask"])
def backend(request):
    if request.param == "dask":
        request.getfixturevalue("client")
    with joblib.parallel_config(request.param):
        yield


@pytest.mark.parametrize("job", JOBS)
def test_workers_give_the_serial_result_and_leave_no_trace(
    job, backend, monkeypatch, two_blas_threads
):
    dispatched, call = [], joblib.Parallel.__call__

    def count(parallel, tasks):
        dispatched.append(parallel.n_jobs)
        return call(parallel, tasks)

    monkeypatch.setattr(joblib.Parallel, "__call__", count)
    before = threadpool_info(), list(warnings.filters)
    result = job(2)
    assert (threadpool_info(), warnings.filters) == before
    assert 2 in dispatched
    assert_allclose(result, serial(job), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("job", [bootstrap_replicates, model_batches])
def test_work_that_prefers_processes_runs_in_shared_memory(job):
    with joblib.parallel_config(require="sharedmem"):
        assert_allclose(job(2), serial(job), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_calls_from_the_users_threads_leave_no_trace(n_jobs, two_blas_threads):
    days = pd.date_range("2020", periods=len(SERIES)).strftime("%d %b %Y")
    X = pd.DataFrame(SERIES, days)

    def fit_and_predict(n_rows):
        model = SwitchingStateSpace(model="var", n_jobs=n_jobs, random_state=0)
        return len(model.fit(X[:n_rows]).predict(X))

    before = threadpool_info(), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fit_and_predict, range(400, 200, -25))) == {len(X)}
    assert (threadpool_info(), warnings.filters) == before


def test_only_this_machines_workers_count_towards_its_memory(backend, request):
    workers = Workers(2)
    is_cluster = request.node.callspec.params["backend"] == "dask"
    assert (workers.n_workers, workers.n_local) == (2, 1 if is_cluster else 2)


@pytest.mark.parametrize(
    ("estimator", "grid", "data"),
    [
        (
            SwitchingStateSpace(model="var", random_state=0),
            {"order": [0, 1]},
            (SERIES,),
        ),
        (
            GSMPatchCovariance(tol=1e-2, random_state=0),
            {"n_components": [1, 2]},
            (PATCHES,),
        ),
        (StochasticFrontierSelector(), {"prior_inclusion": [0.1, 0.5]}, FIRMS),
    ],
    ids=["switching", "patches", "frontier"],
)
def test_workers_nest_inside_a_parallel_search(estimator, grid, data, backend):
    def scores(n_jobs):
        inner = clone(estimator).set_params(n_jobs=n_jobs)
        search = GridSearchCV(
            inner, grid, cv=2, n_jobs=n_jobs, refit=False, error_score="raise"
        )
        with warnings.catch_warnings():  # the search's own threads race on the filters
            return search.fit(*data).cv_results_["mean_test_score"]

    with joblib.parallel_config("sequential"):
        expected = scores(1)
    assert_allclose(scores(2), expected, rtol=1e-8)


@pytest.mark.parametrize(("job", "X"), [(sequences, SUBJECTS), (patch_chunks, PATCHES)])
def test_dask_is_sent_the_data_once_per_fit(job, X, client, monkeypatch):
    messages = []
    for name in ("scatter", "submit"):

        def measure(*args, send=getattr(client, name), **kwargs):  # noqa: B008
            messages.append(len(pickle.dumps(kwargs.get("tasks", args))))
            return send(*args, **kwargs)

        monkeypatch.setattr(client, name, measure)
    with joblib.parallel_config("dask"):
        job(2)
    assert len(messages) > 10
    assert sum(size > X.nbytes / 2 for size in messages) == 1
    assert sum(messages) < 2 * X.nbytes


@pytest.mark.parametrize("shared", [(), (0,)], ids=["no data", "scattered data"])
def test_dask_workers_that_keep_dying_give_an_error(shared):
    def die(*_):
        os._exit(1)

    with (
        start_cluster(allowed_failures=0) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
        pytest.raises((KilledWorker, CancelledError)),
        Workers(2, *shared) as workers,
    ):
        list(workers.map(die, [(), ()]))


def test_a_dead_process_gives_an_error():
    with (
        joblib.parallel_config("loky"),
        pytest.raises(BrokenExecutor, match="unexpectedly terminated"),
        Workers(2) as workers,
    ):
        list(workers.map(os._exit, [(1,), (1,)]))


def test_dask_repeats_the_task_of_a_worker_that_dies_once(client, tmp_path):
    def die_once(values, index):
        if index == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return values[index]

    # Dask's memory manager drops spare copies on a timer, and the last copy of the data
    # could then die with the worker.
    client.amm.stop()
    with joblib.parallel_config("dask"), Workers(2, np.arange(8)) as workers:
        assert list(workers.map(die_once, [(i,) for i in range(8)])) == list(range(8))
    assert (tmp_path / "died").exists()
    client.amm.start()
    client.wait_for_workers(2)
