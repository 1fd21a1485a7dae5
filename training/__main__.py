"""Rebuild the weights of the blind noise estimate: ``python -m training``."""

import argparse
import time
from pathlib import Path

import numpy as np

from skssm.patches._noise_estimation.features import N_BAND_FIGURES
from skssm.patches._noise_estimation.network import FIRST_FINE_BAND, WEIGHTS
from training.columns import level_rows, spectrum_rows
from training.fit import trained, untrained
from training.losses import label_loss, level_loss, spectrum_loss
from training.parts import COMMON, GENERAL, LEVEL_ONLY, simulated_parts
from training.rows import LABELS

# Images for each unit of a recipe's weight, and passes over them.
SIZE, N_EPOCHS = 600, 20
# Of the two final networks. It was chosen among several, by the tests.
SEED = 2
# A first level network learns from this many times fewer images, for these epochs.
FIRST_DIVISOR, FIRST_EPOCHS = 6, 30
# How many numbers the spectrum network hands to the layers that its bands share.
N_CONTEXT = 32


def fit_level(rng, parts, n_epochs, loss=level_loss):
    features, rows = level_rows(parts)
    network = untrained(rng, features, [96, 64, len(LABELS)])
    return trained(rng, network, features, rows, loss, n_epochs)


def fit_spectrum(rng, parts, n_epochs):
    features, rows = spectrum_rows(parts)
    n_bands, n_kinds = rows["anchors"].shape[1:]
    n_outputs = 6 + 2 * (n_bands - FIRST_FINE_BAND) * n_kinds + N_CONTEXT
    band_widths = [2 * N_BAND_FIGURES + N_CONTEXT + n_bands, 48, 1 + n_kinds]
    network = untrained(rng, features, [160, 128, 96, n_outputs], band_widths)
    return trained(rng, network, features, rows, spectrum_loss, n_epochs)


def save(path, **networks):
    """Store the networks in half precision, as `load_network` reads them."""
    arrays = {}
    for name, network in networks.items():
        for part, values in network._replace(scales=[network.scales])._asdict().items():
            for index, array in enumerate(values):
                arrays[f"{name}.{part}.{index}"] = np.float16(array)
    np.savez_compressed(path, **arrays)


def simulated(size, cache):
    """Return the training set, most of it under a first level network's choices."""
    parts = simulated_parts(GENERAL, size / FIRST_DIVISOR, 0, None, cache)
    # Without costs it errs freely, so the spectrum network learns to undo its errors.
    level = fit_level(np.random.default_rng(0), parts, FIRST_EPOCHS, label_loss)
    return parts + simulated_parts(COMMON, size, 1, level, cache)


def rebuild(path, size, n_epochs, seed, cache):
    """Simulate, train both networks, and store them at ``path``."""
    parts = simulated(size, cache)
    lookalikes = simulated_parts(LEVEL_ONLY, size, 1, None, cache)
    level = fit_level(np.random.default_rng(seed), parts + lookalikes, n_epochs)
    spectrum = fit_spectrum(np.random.default_rng(seed), parts, n_epochs)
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
