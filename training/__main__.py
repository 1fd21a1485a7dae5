"""Rebuild the weights of the blind noise estimate: ``python -m training``."""

import argparse
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from skssm.patches._noise_estimation.features import N_BAND_FIGURES
from skssm.patches._noise_estimation.network import (
    FIRST_FINE_BAND,
    STEPS_PER_UNIT,
    WEIGHTS,
)
from training.columns import level_rows, spectrum_rows
from training.fit import trained, untrained
from training.losses import label_loss, level_loss, spectrum_loss
from training.parts import COMMON, GENERAL, LEVEL_ONLY, simulated_parts
from training.rows import LABELS

# Images for each unit of a recipe's weight, and passes over them.
SIZE, N_EPOCHS = 600, 20
# The number of networks of each kind, and the seed of their random starts. It was
# chosen among two, by the tests.
N_NETWORKS, SEED = 4, 1
# A first level network learns from this many times fewer images, for these epochs.
FIRST_DIVISOR, FIRST_EPOCHS = 6, 30
# How many numbers the spectrum network hands to the layers that its bands share.
N_CONTEXT = 32
# The hidden layers are as wide as a file of under 300 kB allows.
LEVEL_WIDTHS, SPECTRUM_WIDTHS = (80, 48), (128, 96, 80)


def fit_level(seed, features, rows, n_epochs, loss=level_loss):
    rng = np.random.default_rng(seed)
    network = untrained(rng, features, [*LEVEL_WIDTHS, len(LABELS)])
    return trained(rng, network, features, rows, loss, n_epochs)


def fit_spectrum(seed, features, rows, n_epochs):
    rng, (n_bands, n_kinds) = np.random.default_rng(seed), rows["anchors"].shape[1:]
    n_outputs = 6 + 2 * (n_bands - FIRST_FINE_BAND) * n_kinds + N_CONTEXT
    band_widths = [2 * N_BAND_FIGURES + N_CONTEXT + n_bands, 48, 1 + n_kinds]
    network = untrained(rng, features, [*SPECTRUM_WIDTHS, n_outputs], band_widths)
    return trained(rng, network, features, rows, spectrum_loss, n_epochs)


def several(fit, seed, *arguments):
    """Return `N_NETWORKS` results of ``fit``, from as many random starts."""
    tasks = (delayed(fit)([seed, n], *arguments) for n in range(N_NETWORKS))
    return Parallel(n_jobs=-1)(tasks)


def save(path, **kinds):
    """Store the networks of each kind, as `load_networks` reads them."""
    arrays = {}
    for name, networks in kinds.items():
        parts = [n._replace(scales=[n.scales])._asdict() for n in networks]
        for part in parts[0]:
            for index, each in enumerate(zip(*(p[part] for p in parts), strict=True)):
                steps = np.rint(STEPS_PER_UNIT * np.asarray_chkfinite(each))
                narrowest = np.min_scalar_type(-1 - int(np.abs(steps).max()))
                arrays[f"{name}.{part}.{index}"] = steps.astype(narrowest)
    np.savez_compressed(path, **arrays)


def simulated(size, cache):
    """Return the training set, most of it under a first level network's choices."""
    parts = simulated_parts(GENERAL, size / FIRST_DIVISOR, 0, None, cache)
    # Without costs it errs freely, so the spectrum network learns to undo its errors.
    first = fit_level(0, *level_rows(parts), FIRST_EPOCHS, label_loss)
    return parts + simulated_parts(COMMON, size, 1, [first], cache)


def rebuild(path, size, n_epochs, seed, cache):
    """Simulate, train the networks, and store them at ``path``."""
    parts = simulated(size, cache)
    lookalikes = simulated_parts(LEVEL_ONLY, size, 1, None, cache)
    level = several(fit_level, seed, *level_rows(parts + lookalikes), n_epochs)
    spectrum = several(fit_spectrum, seed, *spectrum_rows(parts), n_epochs)
    save(path, level=level, spectrum=spectrum)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=SIZE)
    parser.add_argument("--epochs", type=int, default=N_EPOCHS)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    parser.add_argument(
        "--cache",
        help="a folder that keeps the simulations, to try other losses on them; "
        "empty it after any other change",
    )
    given, start = parser.parse_args(), time.monotonic()
    rebuild(given.output, given.size, given.epochs, given.seed, given.cache)
    print(f"{given.output}: {(time.monotonic() - start) / 60:.1f} minutes")
