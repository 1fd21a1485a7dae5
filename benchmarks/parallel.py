"""The gain from a second worker, and the data that a fit sends to a Dask cluster.

Needs two idle cores.
"""

import pickle
import time
from unittest.mock import patch

import joblib
import numpy as np
from dask.distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import skssm
from skssm.datasets import load_camera, make_frontier, make_patches, make_switching

SERIES = make_switching(50_000, 10, random_state=0)[0]
SHORT_SERIES = make_switching(10_000, 10, n_components=3, random_state=1)[0]
SUBJECTS = np.c_[np.arange(200_000) // 5000, np.tile(SERIES, (4, 1))]
PATCHES = make_patches(200_000, 64, noise_covariance=0.1, random_state=0)[0]
IMAGE = np.tile(load_camera(), 2) + np.random.default_rng(0).normal(0, 25, (512, 1024))
FIRMS = make_frontier(2000, 13, random_state=0)


def restarts(n_jobs):
    skssm.SwitchingStateSpace(n_jobs=n_jobs, random_state=0).fit(SERIES)


def eight_starts(n_jobs):
    skssm.SwitchingStateSpace(n_init=8, n_jobs=n_jobs, random_state=0).fit(SERIES)


def three_regimes(n_jobs):
    skssm.SwitchingStateSpace(3, n_jobs=n_jobs, random_state=0).fit(SHORT_SERIES)


def sequences(n_jobs):
    settings = {"sequence_column": 0, "n_init": 1, "random_state": 0}
    skssm.SwitchingStateSpace(n_jobs=n_jobs, **settings).fit(SUBJECTS)


def bootstrap(n_jobs):
    model = skssm.SwitchingStateSpace(n_jobs=n_jobs, n_init=1, random_state=0)
    model.fit(SERIES[:2000]).bootstrap(SERIES[:2000], 60)


def patch_chunks(n_jobs):
    settings = {"noise_covariance": 0.1, "random_state": 0}
    skssm.GSMPatchCovariance(n_jobs=n_jobs, **settings).fit(PATCHES)


def image_blocks(n_jobs):
    skssm.denoise_image(IMAGE, 25, n_jobs=n_jobs)


def model_batches(n_jobs):
    skssm.StochasticFrontierSelector(search="exhaustive", n_jobs=n_jobs).fit(*FIRMS)


JOBS = {
    restarts: SERIES,
    eight_starts: SERIES,
    three_regimes: SHORT_SERIES,
    sequences: SUBJECTS,
    bootstrap: SERIES[:2000],
    patch_chunks: PATCHES,
    image_blocks: IMAGE,
    model_batches: FIRMS[0],
}


def wall_seconds(job, n_jobs, blas_threads):
    with threadpool_limits(blas_threads):
        start = time.perf_counter()
        job(n_jobs)
        return time.perf_counter() - start


def print_speed_ups():
    print(f"{'':15}{'serial, s':>10}{'BLAS at 1':>11}{'BLAS left alone':>17}")
    for job in JOBS:
        settings = [(n_jobs, blas) for blas in (1, None) for n_jobs in (1, 2)]
        rounds = [[wall_seconds(job, *s) for s in settings] for _ in range(3)]
        one, two, free_one, free_two = np.median(rounds, axis=0)
        gains = f"{one / two:10.2f}x{free_one / free_two:16.2f}x"
        print(f"{job.__name__:15}{one:10.1f}{gains}", flush=True)


def print_traffic(client):
    print(f"\n{'':15}{'data, MB':>10}{'scattered':>11}{'tasks':>7}{'their MB':>10}")
    for job, data in JOBS.items():
        with (
            patch.object(client, "scatter", wraps=client.scatter) as scatter,
            patch.object(client, "submit", wraps=client.submit) as submit,
            joblib.parallel_config("dask"),
        ):
            job(2)
        once = sum(len(pickle.dumps(call.args)) for call in scatter.call_args_list)
        tasks = [len(pickle.dumps(c.kwargs["tasks"])) for c in submit.call_args_list]
        print(
            f"{job.__name__:15}{data.nbytes / 1e6:10.1f}{once / 1e6:11.1f}"
            f"{len(tasks):7}{sum(tasks) / 1e6:10.1f}"
        )


if __name__ == "__main__":
    print_speed_ups()
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        print_traffic(client)
