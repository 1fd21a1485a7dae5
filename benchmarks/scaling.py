"""Time and peak memory of each family, at its usual size and at ten times that."""

import warnings
from functools import partial

import numpy as np
from _measure import cpu_seconds, peak_megabytes
from sklearn.exceptions import ConvergenceWarning

import skssm
from skssm.datasets import load_camera, make_frontier, make_patches, make_switching


def switching(factor):
    X, _ = make_switching(10_000 * factor, 10, random_state=0)
    return partial(skssm.SwitchingStateSpace(random_state=0).fit, X)


def patches(factor):
    X, _ = make_patches(20_000 * factor, 36, noise_covariance=0.1, random_state=0)
    model = skssm.GSMPatchCovariance(noise_covariance=0.1, random_state=0)
    return partial(model.fit, X)


def denoiser(factor):
    clean = np.tile(load_camera(), (1, 1) if factor == 1 else (2, factor // 2))
    noisy = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
    return partial(skssm.denoise_image, noisy, 25)


def frontier(factor):
    X, y = make_frontier(1000 * factor, 10, random_state=0)
    return partial(skssm.StochasticFrontierSelector(search="exhaustive").fit, X, y)


WORK = {
    "regimes, 10,000 rows": switching,
    "patch mixture, 20,000 rows": patches,
    "denoiser, 512 x 512": denoiser,
    "1,024 frontiers, 1,000 rows": frontier,
}

if __name__ == "__main__":
    warnings.simplefilter("error", ConvergenceWarning)
    print(f"{'':30}{'1x, s':>8}{'10x, s':>8}{'ratio':>8}{'1x, MB':>8}{'10x, MB':>9}")
    for name, make in WORK.items():
        jobs = make(1), make(10)
        short, long = cpu_seconds(*jobs)
        small, large = map(peak_megabytes, jobs)
        times = f"{short:8.2f}{long:8.2f}{long / short:8.1f}"
        print(f"{name:30}{times}{small:8.0f}{large:9.0f}", flush=True)
