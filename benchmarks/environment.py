"""Whether speed depends on the process's settings: the allocator and BLAS's threads.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_=65536, under which glibc hands
every freed temporary back to the system. Serial calls leave BLAS's threads alone.
Needs two idle cores.
"""

import os
import subprocess
import sys
import time
from functools import partial
from statistics import median

import numpy as np

import skssm
from skssm.datasets import load_camera, make_frontier, make_patches, make_switching

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SETTINGS = {
    "usual": ONE_THREAD,
    "trimming": ONE_THREAD | {"MALLOC_TRIM_THRESHOLD_": "65536"},
    "BLAS left alone": {},
}


def regimes(model):
    X, _ = make_switching(10_000, 10, model=model, random_state=0)
    return partial(skssm.SwitchingStateSpace(model=model, random_state=0).fit, X)


def patch_mixture():
    X, _ = make_patches(20_000, 36, noise_covariance=0.1, random_state=0)
    return partial(
        skssm.GSMPatchCovariance(noise_covariance=0.1, random_state=0).fit, X
    )


def denoiser():
    noise = np.random.default_rng(0).normal(0, 25, (512, 512))
    return partial(skssm.denoise_image, load_camera() + noise)


def frontier():
    data = make_frontier(100_000, 14, random_state=0)
    return partial(skssm.StochasticFrontierRegressor().fit, *data)


def selector(search, n_features):
    data = make_frontier(500, n_features, random_state=0)
    return partial(skssm.StochasticFrontierSelector(search=search).fit, *data)


WORK = {
    "regimes, hidden state": partial(regimes, "observations"),
    "regimes, var": partial(regimes, "var"),
    "patch mixture": patch_mixture,
    "denoiser": denoiser,
    "one frontier": frontier,
    "exhaustive search": partial(selector, "exhaustive", 12),
    "default search": partial(selector, "auto", 30),
}


def wall_seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def in_a_new_process(name, variables):
    rest = {k: v for k, v in os.environ.items() if k not in SETTINGS["trimming"]}
    command = [sys.executable, __file__, name]
    return float(subprocess.check_output(command, env=rest | variables))


if __name__ == "__main__" and sys.argv[1:]:
    job = WORK[sys.argv[1]]()
    print(median(wall_seconds(job) for _ in range(5)))
elif __name__ == "__main__":
    print(f"{'':24}{'seconds':>8}{'trimming':>10}{'BLAS left alone':>17}")
    for name in WORK:
        usual, trimmed, free = (in_a_new_process(name, v) for v in SETTINGS.values())
        ratios = f"{trimmed / usual:9.2f}x{free / usual:16.2f}x"
        print(f"{name:24}{usual:8.2f}{ratios}", flush=True)
