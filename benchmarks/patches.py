"""GSMPatchCovariance beside GaussianMixture: held-out likelihood and time.

Also how much mixing over scales adds to `transform`, with few and many components.

python benchmarks/patches.py
"""

import warnings

import numpy as np
from _measure import cpu_seconds
from scipy.linalg import null_space
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from skssm import GSMPatchCovariance
from skssm.datasets import load_camera
from skssm.patches import extract_patches

N_ROWS, N_ITER = 20_000, 20


def patches(sigma):
    """Return 8 x 8 patches of alternate strips of a photograph, for fit and test.

    The mean is projected out, since a direction without variance would score each
    model by its floor.
    """
    noisy = load_camera() + np.random.default_rng(0).normal(0, sigma, (512, 512))
    strips = [
        extract_patches(strip, 8, max_patches=N_ROWS // 8, random_state=0)
        for strip in np.split(noisy, 16)
    ]
    basis = null_space(np.ones((1, 64)))
    return np.vstack(strips[::2]) @ basis, np.vstack(strips[1::2]) @ basis


def seconds_per_iteration(models, train):
    """Fit the models, and return their CPU time over their number of iterations."""
    totals = cpu_seconds(*(lambda m=m: m.fit(train) for m in models), repeat=2)
    return [total / model.n_iter_ for total, model in zip(totals, models, strict=True)]


def compare():
    print("                 held-out nats per patch     seconds per iteration")
    print("sigma   K       skssm  GaussianMixture     skssm  GaussianMixture  ratio")
    for sigma in [0, 25]:
        train, test = patches(sigma)
        for k in [1, 3, 10]:
            settings = {"max_iter": N_ITER, "tol": 0, "random_state": 0}
            models = [
                GSMPatchCovariance(k, noise_covariance=sigma**2, **settings),
                GaussianMixture(k, **settings),
            ]
            ours, theirs = seconds_per_iteration(models, train)
            scores = [model.score(test) for model in models]
            print(
                f"{sigma:5}{k:4}{scores[0]:12.2f}{scores[1]:17.2f}"
                f"{ours:10.3f}{theirs:17.3f}{ours / theirs:7.2f}"
            )


def scale_mixing():
    draw = {"max_patches": N_ROWS, "remove_mean": True, "random_state": 0}
    image = load_camera().astype(np.float32)
    noise = np.random.default_rng(0).normal(0, 25, image.shape).astype(np.float32)
    clean, noisy = (extract_patches(i, 6, **draw) for i in (image, image + noise))
    print("\nPSNR of single 6 x 6 patches at sigma 25, dB\n   K   1 scale  8 scales")
    for k in [1, 3, 20]:
        scores = []
        for scales in [1, 8]:
            model = GSMPatchCovariance(
                k, scales=scales, noise_covariance=625, max_iter=N_ITER, random_state=0
            )
            error = np.mean((model.fit_transform(noisy) - clean) ** 2)
            scores.append(10 * np.log10(255**2 / error))
        print(f"{k:4}{scores[0]:10.2f}{scores[1]:10.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    compare()
    scale_mixing()
