"""Run the denoiser itself on fresh simulations: ``python -m training.evaluate``."""

import argparse
import warnings
from collections import defaultdict

import numpy as np

from skssm.patches._denoiser.denoise import denoise_stack
from skssm.patches._noise.record import noise_model
from skssm.patches._noise_estimation.resolve import resolve_noise
from training.pictures import Gallery, all_photographs
from training.rows import INVISIBLE
from training.simulate import example


def gain(drawn):
    """Return the decibels gained on the intact pixels of the first few images."""
    noise = resolve_noise(drawn.seen, None, "auto", None, -1)
    model = noise_model(noise, drawn.seen, -1)
    seen, picture, intact = drawn.seen[:3], drawn.picture[:3], drawn.intact[:3]
    result = denoise_stack(seen, model, quality="fast")
    before, after = (np.mean((x - picture)[intact] ** 2) for x in (seen, result))
    return 10 * np.log10((before + INVISIBLE) / (after + INVISIBLE))


def report(seed, count):
    rng, gains = np.random.default_rng([2, seed]), defaultdict(list)
    gallery = Gallery(rng, all_photographs(), 1 + count // 10)
    while len(gains["all"]) < count:
        drawn = example(rng, gallery)
        if drawn.noise.any() and drawn.intact[:3].any():
            size = "under 400 pixels" if drawn.seen[..., 0].size < 400 else "larger"
            value = gain(drawn)
            for group in ["all", size, drawn.kind]:
                gains[group].append(value)
    print(f"{'':18}{'images':>8}{'mean dB':>9}{'worst':>8}{'lose 1 dB':>11}")
    for group, values in gains.items():
        mean, worst, harmed = np.mean(values), min(values), np.sum(np.less(values, -1))
        print(f"{group:18}{len(values):8}{mean:9.2f}{worst:8.2f}{harmed:11}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", type=int, default=1000)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".*cannot be told from texture")
    report(given.seed, given.images)
