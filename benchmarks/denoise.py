"""Quality, time and memory of denoise_image, beside NL-means and, if installed, bm3d.

    python benchmarks/denoise.py [SECTION ...] [--no-bm3d]

The sections "targets", "correlated" and "blind" use the customary test images,
which cannot be distributed: set SKSSM_REFERENCE_DATA to a folder that holds them in
patches/images/. "large" takes ten minutes and runs only when named.
"""

import argparse
import os
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from _measure import cpu_seconds, peak_megabytes
from scipy.ndimage import convolve
from skimage import color, data, io
from skimage.restoration import denoise_nl_means
from sklearn.datasets import load_sample_image

from skssm import denoise_image
from skssm.patches import estimate_sigma

CUSTOMARY = ["barbara", "boat", "fingerprint", "house", "peppers256"]


def customary(name):
    folder = Path(os.environ["SKSSM_REFERENCE_DATA"], "patches", "images")
    return io.imread(folder / f"{name}.png").astype(float)


def held_out():
    """Return central 256 x 256 crops of photographs that no setting was tuned on."""
    names = ["brick", "chelsea", "coffee", "coins", "gravel", "hubble_deep_field"]
    names += ["immunohistochemistry", "moon", "rocket"]
    images = {name: getattr(data, name)() for name in names}
    images["motorcycle"] = data.stereo_motorcycle()[0]
    images |= {name: load_sample_image(f"{name}.jpg") for name in ["china", "flower"]}
    crops = {}
    for name, image in images.items():
        top, left = ((side - 256) // 2 for side in image.shape[:2])
        crops[name] = image[top : top + 256, left : left + 256]
    return crops


def grey(image):
    return np.round(255 * color.rgb2gray(image)) if image.ndim == 3 else image


def noise(shape, sigma, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def psnr(estimate, clean):
    return 10 * np.log10(255**2 / np.mean((estimate - clean) ** 2))


def axis(image):
    return -1 if image.ndim == 3 else None


def best(noisy, sigma):
    return denoise_image(noisy, sigma, channel_axis=axis(noisy))


def fast(noisy, sigma):
    return denoise_image(noisy, sigma, quality="fast", channel_axis=axis(noisy))


def nl_means(noisy, sigma):
    h = (0.4 if noisy.ndim == 3 else 0.5) * sigma
    return denoise_nl_means(noisy, 7, 11, h, sigma=sigma, channel_axis=axis(noisy))


def bm3d(noisy, sigma):
    import bm3d as package

    profile = package.BM3DProfile()
    profile.num_threads = 1
    return (package.bm3d_rgb if noisy.ndim == 3 else package.bm3d)(
        noisy, sigma, profile
    )


def table(title, images, sigma, methods):
    """Print each method's PSNR per image, and its CPU time over NL-means'."""
    print(f"\n{title}, sigma {sigma}: dB")
    print(f"{'':22}" + "".join(f"{method.__name__:>10}" for method in methods))
    scores, seconds = np.zeros((2, len(images), len(methods)))
    for row, (name, clean) in enumerate(images.items()):
        noisy = clean + noise(clean.shape, sigma)
        for column, method in enumerate(methods):
            start = time.process_time()
            scores[row, column] = psnr(method(noisy, sigma), clean)
            seconds[row, column] = time.process_time() - start
        print(f"{name:22}" + "".join(f"{score:10.2f}" for score in scores[row]))
    ratios = seconds.sum(axis=0) / seconds[:, methods.index(nl_means)].sum()
    for label, values in [("mean", scores.mean(axis=0)), ("time / NL-means", ratios)]:
        print(f"{label:22}" + "".join(f"{value:10.2f}" for value in values))


def targets(methods):
    table("Customary images", {n: customary(n) for n in CUSTOMARY}, 25, methods)


def speed(methods):
    noisy = data.camera() + noise((512, 512), 25)
    seconds = cpu_seconds(*(lambda m=m: m(noisy, 25) for m in methods))
    print("\nCPU time at 512 x 512")
    for method, value in zip(methods, seconds, strict=True):
        ratio = value / seconds[methods.index(nl_means)]
        print(f"{method.__name__:22}{value:8.2f} s{ratio:8.2f} x NL-means")


def colour(methods):
    table("Colour", {"astronaut": data.astronaut()}, 25, methods)
    crops = held_out()
    names = ["chelsea", "china", "coffee", "motorcycle"]
    table("Held-out colour crops", {n: crops[n] for n in names}, 25, methods)


def unseen(methods):
    crops = {name: grey(crop) for name, crop in held_out().items()}
    table("Held-out crops", crops, 25, methods)
    for sigma in [5, 15, 50, 75]:
        names = ["brick", "chelsea", "china", "coins"]
        table("Held-out crops", {n: crops[n] for n in names}, sigma, methods)


def graphics(methods):
    images = {
        "phantom": 255 * data.shepp_logan_phantom(),
        "binarised text": 255.0 * (data.page() > 130),
        "chessboard": data.checkerboard(),
        "small crop": data.camera()[120:184, 230:294],
    }
    table("Graphics and a 64 x 64 crop", images, 25, methods)


def correlated(_):
    clean, kernel = customary("house"), np.outer([1, 2, 1], [1, 2, 1]) / 6
    added, sample = (
        convolve(noise(clean.shape, 25, seed), kernel, mode="wrap") for seed in (0, 1)
    )
    print("\nHouse with correlated noise, sigma 25: dB")
    for label, estimate in [
        ("noise sample", denoise_image(clean + added, noise_sample=sample)),
        ("blind", denoise_image(clean + added)),
        ("nl_means", nl_means(clean + added, 25)),
    ]:
        print(f"{label:22}{psnr(estimate, clean):10.2f}")


def blind(_):
    print("\nError of estimate_sigma, %")
    sigmas = [5, 15, 25, 50, 75]
    print(f"{'':22}" + "".join(f"{sigma:10}" for sigma in sigmas) + "   dB lost at 15")
    images = {name: customary(name) for name in CUSTOMARY}
    for name, clean in (images | {n: grey(c) for n, c in held_out().items()}).items():
        noisy = {sigma: clean + noise(clean.shape, sigma) for sigma in sigmas}
        errors = [100 * (estimate_sigma(noisy[s]) / s - 1) for s in sigmas]
        lost = psnr(best(noisy[15], 15), clean) - psnr(best(noisy[15], None), clean)
        print(f"{name:22}" + "".join(f"{e:10.1f}" for e in errors) + f"{lost:10.2f}")


def memory(_):
    noisy = np.tile(data.camera(), (2, 2)) + noise((1024, 1024), 25)
    print(f"\nAdded at 1024 x 1024: {peak_megabytes(lambda: best(noisy, 25)):.0f} MB")


def large(_):
    print("\nColour uint8, the same photograph tiled")
    for height, width in [(512, 512), (3000, 4000)]:
        clean = np.tile(data.astronaut(), (6, 8, 1))[:height, :width]
        noisy = np.clip(clean + noise(clean.shape, 25), 0, 255).round().astype(np.uint8)
        results, start = [], time.process_time()
        peak = peak_megabytes(lambda n=noisy, r=results: r.append(best(n, None)))
        rate = (time.process_time() - start) / (height * width / 1e6)
        print(
            f"{height} x {width}: {psnr(results[0].astype(float), clean):.2f} dB, "
            f"{rate:.0f} s per megapixel, {peak:.0f} MB added to "
            f"{noisy.nbytes / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    usual = [targets, speed, colour, unseen, graphics, correlated, blind, memory]
    sections = {section.__name__: section for section in [*usual, large]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--no-bm3d", action="store_true")
    arguments = parser.parse_args()
    with_bm3d = find_spec("bm3d") and not arguments.no_bm3d
    for section in [sections[name] for name in arguments.sections] or usual:
        section([best, fast, nl_means] + ([bm3d] if with_bm3d else []))
