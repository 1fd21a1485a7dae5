"""Quality, time and memory of denoise_image, beside NL-means and, if installed, bm3d.

    python benchmarks/denoise.py [SECTION ...] [--no-bm3d]
    python benchmarks/denoise.py --standard FOLDER [FOLDER ...]

The second form runs blind on folders of grey PNG files, such as testsets/Set12 and
testsets/BSD68 of github.com/cszn/DnCNN. The sections "targets", "fluorescence",
"correlated" and "volumes" use images that cannot be distributed: set
SKSSM_REFERENCE_DATA to a folder that holds them in patches/. "large" takes minutes and
runs only when named. Times are CPU times on one thread.
"""

import argparse
import os
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path

import numpy as np
from _measure import cpu_seconds, peak_megabytes
from scipy.ndimage import convolve, gaussian_filter
from skimage import color, data, io
from skimage.restoration import denoise_nl_means, inpaint_biharmonic
from sklearn.datasets import load_sample_image
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from skssm import ImageDenoiser, denoise_image
from skssm.patches import estimate_noise

CUSTOMARY = ["barbara", "boat", "fingerprint", "house", "peppers256"]


def customary(name):
    folder = Path(os.environ["SKSSM_REFERENCE_DATA"], "patches", "images")
    return io.imread(folder / f"{name}.png").astype(float)


def other_crops():
    """Return central 256 x 256 crops of the photographs in two packages."""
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


def timed(function, *arguments):
    """Return a call's result and its CPU seconds."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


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
            estimate, seconds[row, column] = timed(method, noisy, sigma)
            scores[row, column] = psnr(estimate, clean)
        print(f"{name:22}" + "".join(f"{score:10.2f}" for score in scores[row]))
    ratios = seconds.sum(axis=0) / seconds[:, methods.index(nl_means)].sum()
    for label, values in [("mean", scores.mean(axis=0)), ("time / NL-means", ratios)]:
        print(f"{label:22}" + "".join(f"{value:10.2f}" for value in values))


def targets(methods):
    table("Customary images", {n: customary(n) for n in CUSTOMARY}, 25, methods)


def speed(methods):
    print("\nCPU time over NL-means', on three photographs and seeds: mean, worst")
    names = [method.__name__ for method in methods] + ["best, blind", "fast, blind"]
    print(f"{'':12}" + "".join(f"{name:>16}" for name in names))
    images = [data.camera(), grey(data.astronaut()), data.brick()]
    for side in [256, 512, 768]:
        ratios = []
        for seed, image in enumerate(images):
            clean = np.pad(image, (0, 256), "reflect")[:side, :side]
            noisy = clean + noise(clean.shape, 25, seed)
            jobs = [partial(method, noisy, 25) for method in methods]
            jobs += [partial(method, noisy, None) for method in (best, fast)]
            seconds = np.array(cpu_seconds(*jobs, repeat=2))
            ratios.append(seconds / seconds[methods.index(nl_means)])
        pairs = zip(np.mean(ratios, axis=0), np.max(ratios, axis=0), strict=True)
        print(f"{side:<12}" + "".join(f"{a:10.3f}{b:6.3f}" for a, b in pairs))


def standard(folder):
    """Print the blind mean PSNR on the images of a test set, such as Set12 or BSD68."""
    images = [io.imread(path) * 1.0 for path in sorted(folder.glob("*.png"))]
    print(f"\n{folder.name}, {len(images)} images, blind: dB{'best':>10}{'fast':>10}")
    for sigma in [25, 15, 50]:
        scores = []
        for seed, clean in enumerate(images):
            noisy = clean + noise(clean.shape, sigma, seed)
            scores.append([psnr(method(noisy, None), clean) for method in (best, fast)])
        means = "".join(f"{score:10.2f}" for score in np.mean(scores, axis=0))
        print(f"sigma {sigma:<21}{means}", flush=True)


def fluorescence(methods):
    """Each peer gets its best setting for each image, against the clean one."""
    folder = Path(os.environ["SKSSM_REFERENCE_DATA"], "patches", "real")
    peers = methods[2:]
    names = ["input", "best", "fast", "blur"] + [peer.__name__ for peer in peers]
    print(f"\n{'Real fluorescence, dB':22}" + "".join(f"{n:>10}" for n in names))
    scores = []
    for path in sorted(folder.glob("[fw]*.npz")):
        noisy, clean = (np.load(path)[key].astype(float) for key in ["noisy", "clean"])
        blurs = [gaussian_filter(noisy, width) for width in np.arange(0.5, 3, 0.1)]
        trials = [[noisy], [best(noisy, None)], [fast(noisy, None)], blurs]
        # The peers assume even noise, so they work in Anscombe's transform.
        found = estimate_noise(noisy, kind="poisson")
        dark = found.offset - found.sigma**2 / found.gain
        roots = 2 * np.sqrt(np.maximum((noisy - dark) / found.gain + 3 / 8, 0))
        for peer in peers:
            results = [peer(roots, sigma) for sigma in [1, 1.15, 1.3]]
            trials.append([dark + found.gain * (r**2 / 4 - 1 / 8) for r in results])
        scores.append([max(psnr(result, clean) for result in t) for t in trials])
        print(f"{path.stem:22}" + "".join(f"{score:10.2f}" for score in scores[-1]))
    print(f"{'mean':22}" + "".join(f"{s:10.2f}" for s in np.mean(scores, axis=0)))


def colour(methods):
    table("Colour", {"astronaut": data.astronaut()}, 25, methods)
    crops = other_crops()
    names = ["chelsea", "china", "coffee", "motorcycle"]
    table("Colour crops", {n: crops[n] for n in names}, 25, methods)


def others(methods):
    crops = {name: grey(crop) for name, crop in other_crops().items()}
    table("Other crops", crops, 25, methods)
    for sigma in [5, 15, 50, 75]:
        names = ["brick", "chelsea", "china", "coins"]
        table("Other crops", {n: crops[n] for n in names}, sigma, methods)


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


def volumes(_):
    folder = Path(os.environ["SKSSM_REFERENCE_DATA"], "patches", "real")
    scan = np.load(folder / "volume_t1.npz")
    noisy, clean = scan["noisy"].astype(float), scan["clean"]
    jobs = {
        "best, blind": lambda: denoise_image(noisy),
        "fast, blind": lambda: denoise_image(noisy, quality="fast"),
        "best, slice by slice": lambda: np.array([best(s, 15) for s in noisy]),
        "nl_means": lambda: denoise_nl_means(noisy, 3, 4, 9, sigma=15),
    }
    if find_spec("bm4d"):
        jobs["bm4d"] = lambda: import_module("bm4d").bm4d(noisy, 15)
    print("\nA T1 scan of 40 x 64 x 64 voxels, sigma 15")
    for label, job in jobs.items():
        estimate, seconds = timed(job)
        print(f"{label:22}{psnr(estimate, clean):8.2f} dB{seconds:8.2f} s")


def holes(_):
    rng, crops = np.random.default_rng(0), other_crops()
    half, lines, hot = (rng.random((256, 256)) < share for share in (0.5, 0.02, 0.005))
    lines[rng.choice(256, 4)] = lines[:, rng.choice(256, 4)] = True
    print(
        "\ndB gained by fill=True over inpaint_biharmonic, and by remove_impulses=True"
    )
    print("with 0.5% of the pixels at 255 over the same image without them, sigma 10")
    print(f"{'':22}{'half':>10}{'lines':>10}{'impulses':>10}")
    gains = []
    for name, crop in crops.items():
        clean, row = grey(crop).astype(float), []
        for missing in (half, lines):
            filled = denoise_image(np.where(missing, np.nan, clean), 0, fill=True)
            peer = inpaint_biharmonic(clean * ~missing, missing)
            row.append(psnr(filled, clean) - psnr(peer, clean))
        noisy = clean + noise(clean.shape, 10)
        mended = denoise_image(np.where(hot, 255, noisy), 10, remove_impulses=True)
        gains.append([*row, psnr(mended, clean) - psnr(best(noisy, 10), clean)])
        print(f"{name:22}" + "".join(f"{gain:10.2f}" for gain in gains[-1]))
    print(f"{'mean':22}" + "".join(f"{gain:10.2f}" for gain in np.mean(gains, axis=0)))


def stacks(_):
    crops = np.array([grey(crop) for crop in other_crops().values()], dtype=float)
    tiles = crops[:, :252, :252].reshape(-1, 9, 28, 9, 28).swapaxes(2, 3)
    clean = tiles.reshape(-1, 28, 28)
    noisy, some = clean + noise(clean.shape, 25), np.s_[::9]
    print(
        f"\n{len(clean)} images of 28 x 28, sigma 25: dB on every ninth, ms per image"
    )
    for method in [best, fast]:
        model = ImageDenoiser(25, quality=method.__name__)
        shared, seconds = timed(model.fit_transform, noisy)
        alone, more = timed(list, map(method, noisy[some], repeat(25)))
        print(
            f"{method.__name__:6}shared {psnr(shared[some], clean[some]):.2f} dB, "
            f"{1e3 * seconds / len(clean):.1f} ms; one by one "
            f"{psnr(alone, clean[some]):.2f} dB, {1e3 * more / len(alone):.1f} ms"
        )
    print("dB lost by the sigma that GridSearchCV chooses among 18, 21.5, ..., 39")
    grid = np.arange(18, 40, 3.5)
    for label, truth in [("28 x 28", clean[::4]), ("128 x 128", crops[:6, :128, :128])]:
        X, model = truth + noise(truth.shape, 25), ImageDenoiser(quality="fast")
        search = GridSearchCV(model, {"sigma": grid}, cv=2, refit=False).fit(X)
        scores = [psnr(model.set_params(sigma=s).fit_transform(X), truth) for s in grid]
        print(f"{label:22}{max(scores) - scores[search.best_index_]:8.2f}")


def calls(_):
    grey_image, colour_image = data.camera(), data.astronaut()
    print(f"\nCPU ms{'best':>26}{'fast':>10}{'nl_means':>10}")
    for label, clean, sigma in [
        ("grey 512, blind", grey_image, None),
        ("colour 512", colour_image, 25),
        ("colour 512, blind", colour_image, None),
        ("grey 64", grey_image[120:184, 230:294], 25),
        ("grey 64, blind", grey_image[120:184, 230:294], None),
        ("grey 16", grey_image[120:136, 230:246], 25),
    ]:
        noisy = clean + noise(clean.shape, 25)
        jobs = partial(best, noisy, sigma), partial(fast, noisy, sigma)
        seconds = cpu_seconds(*jobs, partial(nl_means, noisy, 25), repeat=2)
        print(f"{label:22}" + "".join(f"{1e3 * value:10.1f}" for value in seconds))


def memory(_):
    noisy = np.tile(data.camera(), (2, 2)) + noise((1024, 1024), 25)
    print(f"\nAdded at 1024 x 1024: {peak_megabytes(lambda: best(noisy, 25)):.0f} MB")


def large(_):
    print("\nThe same photograph tiled, uint8, sigma 25, blind")
    colour_image = np.tile(data.astronaut(), (6, 8, 1))[:3000, :4000]
    volume = np.array([data.camera()[t : t + 256, 128:384] for t in range(256)])
    for clean, channel_axis in [(colour_image, -1), (volume, None)]:
        noisy = np.clip(clean + noise(clean.shape, 25), 0, 255).round().astype(np.uint8)
        for quality in ["fast", "best"]:
            job = partial(
                denoise_image, noisy, quality=quality, channel_axis=channel_axis
            )
            results = []
            peak, seconds = timed(
                peak_megabytes, lambda j=job, r=results: r.append(j())
            )
            print(
                f"{clean.shape} {quality}: {psnr(results[0] * 1.0, clean):.2f} dB, "
                f"{seconds:.0f} s, {peak:.0f} MB added to {noisy.nbytes / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    usual = [targets, speed, calls, colour, others, graphics, correlated]
    usual += [fluorescence, volumes, holes, stacks, memory]
    sections = {section.__name__: section for section in [*usual, large]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--no-bm3d", action="store_true")
    parser.add_argument(
        "--standard", nargs="+", type=Path, default=[], metavar="FOLDER"
    )
    arguments = parser.parse_args()
    for folder in arguments.standard:
        standard(folder)
    with_bm3d = find_spec("bm3d") and not arguments.no_bm3d
    named = [sections[name] for name in arguments.sections]
    for section in named if named or arguments.standard else usual:
        with threadpool_limits(1):
            section([best, fast, nl_means] + ([bm3d] if with_bm3d else []))
