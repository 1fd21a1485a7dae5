"""GSMPatchCovariance beside GaussianMixture: held-out likelihood and time.

Also how much mixing over scales adds to `transform`, with few and many components.

python benchmarks/patches.py
"""

import warnings
from functools import partial

import numpy as np
from _measure import cpu_seconds
from scipy.linalg import null_space
from skimage import data
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from skssm import GSMPatchCovariance
from skssm.datasets import load_camera
from skssm.patches import extract_patches

N_ROWS, N_ITER = 20_000, 20


def patches(sigma, image=None, side=8, n_rows=N_ROWS):
    """Return patches of alternate strips of a photograph, for fit and test.

    The mean is projected out, since a direction without variance would score each
    model by its floor.
    """
    image = load_camera() if image is None else image
    noisy = np.random.default_rng(0).normal(image, sigma)
    strips = [
        extract_patches(strip, side, max_patches=n_rows // 8, random_state=0)
        for strip in np.array_split(noisy, 16)
    ]
    basis = null_space(np.ones((1, side**2)))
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


def whole_fits():
    print("\nDefault fits of 3 components, from 3 seeds: mean and worst")
    print(
        f"{'':40}{'time over the peer':>20}{'nats over tol=1e-4':>20}{'the peer':>10}"
    )
    for name, sigma, side, n_rows in [
        ("camera", 25, 8, 20_000),
        ("astronaut", 25, 8, 10_000),
        ("coffee", 15, 6, 10_000),
        ("brick", 25, 7, 5_000),
        ("coins", 40, 5, 30_000),
        ("chelsea", 10, 4, 2_000),
    ]:
        image = getattr(data, name)()
        image = image if image.ndim == 2 else image.mean(axis=2)
        (train, test), rows = patches(sigma, image, side, n_rows), []
        for seed in range(3):
            ours = GSMPatchCovariance(noise_covariance=sigma**2, random_state=seed)
            peer = GaussianMixture(3, random_state=seed)
            seconds = cpu_seconds(
                *(partial(m.fit, train) for m in (ours, peer)), repeat=1
            )
            longer = clone(ours).set_params(tol=1e-4).fit(train)
            gains = [ours.score(test) - m.score(test) for m in (longer, peer)]
            rows.append([seconds[0] / seconds[1], *gains])
        ratio, gain, lead = np.transpose(rows)
        values = [ratio.mean(), ratio.max(), gain.mean(), gain.min(), lead.mean()]
        label = f"{name}, sigma {sigma}, {train.shape}"
        print(f"{label:40}" + "".join(f"{value:10.3f}" for value in values))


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
    whole_fits()
    compare()
    scale_mixing()
