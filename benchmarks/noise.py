"""Blind denoising of real and simulated noise, beside NL-means and a Gaussian blur.

    python benchmarks/noise.py [SECTION ...] [--quality fast]

The section "real" uses pairs of noisy and clean images that cannot be distributed: set
SKSSM_REFERENCE_DATA to a folder that holds them in patches/real/ and patches/field/.
"""

import argparse
import os
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from _measure import cpu_seconds
from scipy import ndimage
from skimage import color, data, restoration

from skssm import denoise_image
from skssm.patches import Noise, estimate_noise

PICTURES = ["astronaut", "brick", "camera", "cell", "coffee", "coins"]
UNSEEN = ["brick", "chelsea", "grass"]


def pictures():
    """Yield central grey crops of 256 x 256 pixels, from 0 to 1."""
    for name in PICTURES:
        image = getattr(data, name)()
        image = color.rgb2gray(image) if image.ndim == 3 else image
        top, left = ((side - 256) // 2 for side in image.shape)
        crop = image[top : top + 256, left : left + 256]
        yield crop / crop.max()


def psnr(estimate, clean, peak):
    return 10 * np.log10(peak**2 / np.mean((estimate - clean) ** 2))


def axis(image):
    return -1 if image.ndim == 3 else None


def nl_means(noisy):
    sigma = restoration.estimate_sigma(noisy, True, channel_axis=axis(noisy))
    return restoration.denoise_nl_means(
        noisy, 7, 11, 0.6 * sigma, sigma=sigma, channel_axis=axis(noisy)
    )


def row(label, values, style="10.2f"):
    print(f"{label[:30]:32}" + "".join(f"{value:{style}}" for value in values))


def real_pairs():
    """Yield a source, a noisy image, its reference, and the variance of that."""
    folder = Path(os.environ["SKSSM_REFERENCE_DATA"], "patches")
    for source, pattern in [
        ("Fluorescence", "real/[fw]*_*.npz"),
        ("Camera JPEGs", "real/[cp]*.npz"),
        ("Phones", "field/phone_*.npz"),
    ]:
        for path in sorted(folder.glob(pattern)):
            yield source, np.load(path)["noisy"], np.load(path)["clean"], 0
    repeats = np.load(folder / "field" / "ct.npz")["repeats"]
    for index, scan in enumerate(repeats):
        others = np.delete(repeats, index, axis=0)
        variance = others.var(axis=0, ddof=1).mean() / len(others)
        yield "CT phantom", scan, others.mean(axis=0), variance
    for source, name in [("Brain slices", "epi"), ("Bone scan", "bone_scan")]:
        first, second = np.load(folder / "field" / f"{name}.npz").values()
        shape = (-1, *first.shape[-2:])
        for one, other in zip(first.reshape(shape), second.reshape(shape), strict=True):
            yield source, one, other, np.mean((1.0 * one - other) ** 2) / 2


def gains(denoise, noisy, reference, variance=0):
    """Return the dB gained blind, by NL-means, and by the best Gaussian blur."""
    noisy, widths = noisy.astype(float), [0, 0.4, 0.5, 0.7, 1, 1.4, 2, 3, 4]
    results = [denoise(noisy, channel_axis=axis(noisy)), nl_means(noisy)]
    results += [ndimage.gaussian_filter(noisy, width, axes=(0, 1)) for width in widths]
    errors = np.array([np.mean((r - reference) ** 2) - variance for r in results])
    blind, peer, *blurs = 10 * np.log10(errors[2] / errors)
    return blind, peer, max(blurs)


def gain_table(title, scores):
    row(f"\n{title}", ["blind", "worst", "NL-means", "best blur"], ">10")
    for name, values in scores.items():
        blind, peer, blur = np.transpose(values)
        row(
            f"{name} ({len(blind)})",
            [blind.mean(), blind.min(), peer.mean(), blur.mean()],
        )


def real(denoise):
    scores = {}
    for source, *pair in real_pairs():
        scores.setdefault(source, []).append(gains(denoise, *pair))
    gain_table("Real noise, dB gained", scores)


def weak(denoise):
    """Pictures that the networks were not trained on, with little noise or none."""
    rng, cuts = np.random.default_rng(0), [np.s_[:192, :192], np.s_[-192:, -192:]]
    crops = [getattr(data, name)()[cut] for name in UNSEEN for cut in cuts]
    scores = {
        f"sigma {sigma}": [gains(denoise, rng.normal(c, sigma), c) for c in crops]
        for sigma in [2, 5]
    }
    gain_table("Weak noise, dB gained", scores)
    changes = [np.std(denoise(1.0 * c, channel_axis=axis(c)) - c) for c in crops]
    row("no noise: lowest PSNR", [20 * np.log10(255 / max(changes))])


def small(denoise):
    """Tiny crops of the same pictures, in which noise is hard to tell from detail."""
    rng, images = np.random.default_rng(0), [getattr(data, name)() for name in UNSEEN]
    scores = {}
    for side, sigma, image, _ in product([6, 9, 16, 32], [2, 5, 25], images, range(4)):
        top, left = rng.integers(np.subtract(image.shape[:2], side))
        crop = np.atleast_3d(image)[top : top + side, left : left + side].mean(axis=2)
        score = gains(denoise, rng.normal(crop, sigma), crop)
        scores.setdefault(f"{side} x {side}", []).append(score)
    gain_table("Small images, dB gained", scores)


def simulations(rng):
    """Yield a name, the peak, a function that adds the noise, and its description."""
    for peak in [5, 20, 100]:
        yield f"counts, peak {peak}", peak, rng.poisson, Noise("poisson")
    for peak in [5, 20, 100]:
        yield (
            f"with gain and read noise, {peak}",
            2.3 * peak,
            lambda x: 2.3 * rng.poisson(x / 2.3) + rng.normal(0, 2, x.shape),
            Noise("poisson", sigma=2, gain=2.3),
        )
    yield (
        "Rician, sigma 20",
        255,
        lambda x: np.hypot(rng.normal(x, 20), rng.normal(0, 20, x.shape)),
        Noise("rician", 20),
    )
    ramp = np.broadcast_to(np.linspace(5, 35, 256), (256, 256))
    levels = {"sigma from 5 to 35": ramp} | {
        f"white, sigma {s}": s for s in [15, 25, 50]
    }
    for name, sigma in levels.items():
        yield name, 255, partial(rng.normal, scale=sigma), Noise("gaussian", sigma)


def simulated(denoise):
    columns = ["noisy", "blind", "told", "worst gap", "NL-means", "bias, %"]
    row(f"\nMean of {len(PICTURES)} pictures, dB", columns, ">10")
    for name, peak, spoil, noise in simulations(np.random.default_rng(0)):
        scores, biases = [], []
        for picture in pictures():
            clean = peak * picture
            noisy = spoil(clean).astype(float)
            results = [
                noisy,
                denoise(noisy),
                denoise(noisy, noise=noise),
                nl_means(noisy),
            ]
            scores.append([psnr(result, clean, peak) for result in results])
            biases.append(100 * (results[1].mean() / clean.mean() - 1))
        before, blind, told, peer = np.transpose(scores)
        means = [before.mean(), blind.mean(), told.mean()]
        row(name, [*means, np.max(told - blind), peer.mean(), max(biases, key=abs)])


def speed(denoise):
    rng = np.random.default_rng(0)
    grey, colour = data.camera(), data.astronaut()
    grain = ndimage.gaussian_filter(rng.normal(0, 40, colour.shape), (1, 1, 0))
    images = {
        "white, 64 x 64": rng.normal(grey[100:164, 200:264], 25),
        "white, 512 x 512": rng.normal(grey, 25),
        "photons, 512 x 512": 1.0 * rng.poisson(grey / 10),
        "white, colour": rng.normal(colour, 25),
        "correlated, colour": colour + grain,
    }
    row("\nCPU time over blind NL-means'", ["estimate", "in all"], ">10")
    for name, noisy in images.items():
        *ours, peer = cpu_seconds(
            partial(estimate_noise, noisy, channel_axis=axis(noisy)),
            partial(denoise, noisy, channel_axis=axis(noisy)),
            partial(nl_means, noisy),
        )
        row(name, np.divide(ours, peer))


if __name__ == "__main__":
    sections = {each.__name__: each for each in [real, weak, small, simulated, speed]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--quality", default="best")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*cannot be told from texture")
    for name in arguments.sections or sections:
        sections[name](partial(denoise_image, quality=arguments.quality))
