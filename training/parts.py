"""The training set, in parts that each have one recipe and a seed of their own."""

from functools import cache, partial
from math import ceil
from zlib import crc32

import numpy as np
from joblib import Memory, Parallel, delayed
from threadpoolctl import threadpool_limits

from training.noises import KINDS
from training.pictures import Gallery, all_photographs
from training.rows import simulated_rows
from training.simulate import example, graphic
from training.trials import LOOKALIKES, TRIALS, trial


def _recipes(trials):
    return {
        f"{scene.__name__}, {kind.__name__}": (
            partial(trial, scene=scene, kind=kind),
            n,
        )
        for kind, scenes in trials.items()
        for scene, n in scenes.items()
    }


# The function that draws an example, and its weight in the training set.
GENERAL = {"graphic": (graphic, 5)}
GENERAL |= {k.__name__: (partial(example, kind=k), n) for k, n in KINDS.items()}
COMMON, LEVEL_ONLY = GENERAL | _recipes(TRIALS), _recipes(LOOKALIKES)
RECIPES = COMMON | LEVEL_ONLY
IMAGES_PER_PART, IMAGES_PER_PATTERN = 400, 5

photographs = cache(all_photographs)


@threadpool_limits.wrap(1)  # The order of sums, and so the result, depends on threads.
def simulated_part(recipe, seed, count, level_networks):
    rng = np.random.default_rng([crc32(recipe.encode()), *seed])
    gallery = Gallery(rng, photographs(), ceil(count / IMAGES_PER_PATTERN))
    return simulated_rows(rng, count, RECIPES[recipe][0], gallery, level_networks)


def simulated_parts(recipes, size, seed, level_networks, folder):
    """Simulate ``size`` images for each unit of weight; a ``folder`` keeps them."""
    simulated, tasks = delayed(Memory(folder, verbose=0).cache(simulated_part)), []
    for recipe, (_, weight) in recipes.items():
        total = ceil(size * weight)
        for first in range(0, total, IMAGES_PER_PART):
            count = min(total - first, IMAGES_PER_PART)
            tasks.append(simulated(recipe, (seed, first), count, level_networks))
    return Parallel(n_jobs=-1)(tasks)
