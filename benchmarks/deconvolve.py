"""Blind deconvolve_image beside Wiener and Richardson-Lucy filters.

    python benchmarks/deconvolve.py FOLDER [--every N] [--first N] [SECTION ...]

FOLDER holds sharp photographs, such as BSD68, whose central 256 x 256 pixels are used.
The blur brings in light from beyond the crop. The peers get a mirrored image, which
spares their borders, and their best setting for each image against the sharp one.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from _measure import cpu_seconds
from scipy import ndimage
from scipy.signal import fftconvolve
from skimage import color, data, io
from skimage.restoration import wiener

from skssm import deconvolve_image, denoise_image


def gaussian(*widths):
    point = np.pad(np.ones([1] * len(widths)), [(int(3 * w) + 1,) * 2 for w in widths])
    return ndimage.gaussian_filter(point, widths, mode="constant")


def shake():
    """Return the curved path of a shaken camera, about 13 pixels long."""
    t = np.linspace(-1, 1, 500)
    counts = np.histogram2d(6 * t, 4 * t**3 + 2 * t**2, 15, [(-7.5, 7.5)] * 2)[0]
    return counts / counts.sum()


def psnr(estimate, sharp):
    return 10 * np.log10(np.ptp(sharp) ** 2 / np.mean((estimate - sharp) ** 2))


def peers(image, psf, sharp):
    """Return the best PSNR of each peer."""
    padded = np.pad(1.0 * image, [(side, side) for side in psf.shape], "symmetric")
    inside = tuple(slice(side, -side) for side in psf.shape)
    balances = np.geomspace(1e-4, 100, 19)
    linear = [psnr(wiener(padded, psf, b, clip=False)[inside], sharp) for b in balances]
    estimate, scores = np.full(padded.shape, padded.mean()), [-np.inf]
    while len(scores) < 500 and scores[-1] >= max(scores) - 0.1:
        ratios = padded.clip(0) / fftconvolve(estimate, psf, "same").clip(1e-12)
        estimate *= fftconvolve(ratios, np.flip(psf), "same")
        scores.append(psnr(estimate[inside], sharp))
    return max(linear), max(scores)


def row(label, scenes, side, psf, sigma=None, peak=None):
    """Print mean PSNRs, and the lead of "best" over the better peer."""
    rng, scores = np.random.default_rng(1), []
    for scene in scenes:
        scene = scene if peak is None else scene * (peak / scene.max())
        crop = tuple(slice((n - side) // 2, (n + side) // 2) for n in scene.shape)
        sharp, light = scene[crop], fftconvolve(scene, psf, "same")[crop]
        image = 1.0 * rng.poisson(light.clip(0)) if peak else rng.normal(light, sigma)
        ours = [deconvolve_image(image, psf, quality=q) for q in ["fast", "best"]]
        before, fast, best = (psnr(result, sharp) for result in [image, *ours])
        scores.append([before, *peers(image, psf, sharp), fast, best])
    leads = [score[-1] - max(score[1:3]) for score in scores]
    values = [*np.mean(scores, axis=0), np.mean(leads), min(leads)]
    print(f"{label:32}" + "".join(f"{value:8.2f}" for value in values), flush=True)


def specimens(shape):
    """Return simulated filaments and beads on a dim background, from two seeds."""
    scenes = []
    for rng in map(np.random.default_rng, [21, 22]):
        fields = [ndimage.gaussian_filter(rng.normal(size=shape), 6) for _ in shape[1:]]
        filaments = np.exp(-40 * sum((field / field.std()) ** 2 for field in fields))
        beads = ndimage.gaussian_filter(1.0 * (rng.random(shape) < 1e-3), 1)
        scenes += [0.01 + filaments, 0.01 + beads / beads.max()]
    return scenes


def photographs(scenes):
    for width, sigma in [(1.6, 2), (1.6, 8), (1, 2), (2.5, 2)]:
        psf = gaussian(width, width)
        row(f"Gaussian {width}, sigma {sigma}", scenes, 256, psf, sigma)
    row("Shake, sigma 2.5", scenes, 256, shake(), 2.5)


def photons(scenes):
    for name, images in [("Photographs", scenes), ("Specimens", specimens((288, 288)))]:
        for peak in [30, 1000]:
            row(f"{name}, {peak} photons", images, 256, gaussian(1.6, 1.6), peak=peak)


def dark(_):
    scenes = [255 * scene for scene in specimens((288, 288))]
    row("Specimens, sigma 2", scenes, 256, gaussian(1.6, 1.6), 2)


def volumes(_):
    scenes, psf = specimens((56, 56, 56)), gaussian(2, 1.2, 1.2)
    row("Volumes, sigma 2", [255 * scene for scene in scenes], 40, psf, 2)
    row("Volumes, 100 photons", scenes, 40, psf, peak=100)


def speed(_):
    rng, camera, plane = (
        np.random.default_rng(0),
        1.0 * data.camera(),
        gaussian(1.6, 1.6),
    )
    print('\nCPU time over that of denoise_image at "best": best, fast; seconds')
    for label, scene, psf, sigma in [
        ("512 x 512", camera, plane, 2),
        ("512 x 512, sigma 0.2", camera, plane, 0.2),
        ("256 x 256, wide kernel", camera[:256, :256], gaussian(5, 5), 2),
        ("64 x 64", camera[120:184, 230:294], plane, 2),
        ("256 x 256, colour", 1.0 * data.astronaut()[:256, :256], plane, 2),
        ("64 x 64 x 64", 255 * specimens((64, 64, 64))[0], gaussian(2, 1.2, 1.2), 2),
    ]:
        axis = -1 if scene.ndim > psf.ndim else None
        kernel = psf if axis is None else psf[..., None]
        image = rng.normal(ndimage.convolve(scene, kernel), sigma)
        job = partial(deconvolve_image, image, psf, channel_axis=axis)
        best, fast, unit = cpu_seconds(
            job,
            partial(job, quality="fast"),
            partial(denoise_image, image, channel_axis=axis),
            repeat=2,
        )
        print(f"{label:32}{best / unit:8.2f}{fast / unit:8.2f}{best:8.2f}")


if __name__ == "__main__":
    sections = {s.__name__: s for s in [photographs, photons, dark, volumes, speed]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--every", type=int, default=1, help="take every Nth image")
    parser.add_argument("--first", type=int, default=1, help="begin with the Nth")
    arguments = parser.parse_intermixed_args()
    paths = sorted(arguments.folder.glob("*.png"))
    paths = paths[arguments.first - 1 :: arguments.every]
    images = [io.imread(path) for path in paths]
    scenes = [255 * color.rgb2gray(i) if i.ndim == 3 else 1.0 * i for i in images]
    columns = ["input", "Wiener", "R-L", "fast", "best", "lead", "least"]
    print(f"{'dB':32}" + "".join(f"{column:>8}" for column in columns))
    for name in arguments.sections or sections:
        sections[name](scenes)
