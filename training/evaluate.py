"""Run the denoiser itself on new simulations: ``python -m training.evaluate``.

Patterns, crops and noise are new. The photographs are those of the training.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np

from skssm import denoise_image
from skssm.patches._noise_estimation.resolve import resolve_noise
from training.draws import pick
from training.parts import RECIPES
from training.pictures import Gallery, all_photographs
from training.rows import INVISIBLE


def noisy_examples(rng, photographs, count):
    """Yield ``count`` examples that have noise, in the proportions of the training."""
    gallery = Gallery(rng, photographs, 1 + count // 10)
    while count:
        drawn = pick(rng, dict(RECIPES.values()))(rng, gallery)
        if drawn.noise.any() and drawn.intact[:3].any():
            count -= 1
            yield drawn


def gain(drawn):
    """Return the decibels gained on the intact pixels of the first few images."""
    noise = resolve_noise(drawn.seen, None, "auto", None, -1)
    seen, picture, intact = drawn.seen[:3], drawn.picture[:3], drawn.intact[:3]
    settings = {"noise": noise, "quality": "fast", "channel_axis": -1}
    result = np.array([denoise_image(image, **settings) for image in seen])
    before, after = (np.mean((x - picture)[intact] ** 2) for x in (seen, result))
    return 10 * np.log10((before + INVISIBLE) / (after + INVISIBLE))


def report(seed, count):
    rng, gains = np.random.default_rng([2, seed]), defaultdict(list)
    for drawn in noisy_examples(rng, all_photographs(), count):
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
