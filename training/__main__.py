"""Rebuild the weights of the blind noise estimate: ``python -m training``."""

import argparse
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from skssm.patches._noise_estimation.network import WEIGHTS
from skssm.patches._noise_estimation.quiet import WIDE_BANDS
from training.fit import descend, level_gradient, spectrum_gradient, train
from training.noises import MARGINS
from training.pictures import Gallery, all_photographs
from training.rows import LABELS, simulated_rows
from training.simulate import GREY, RARE, USUAL

N_EPOCHS = 50
# Each part has its own seed and patterns. The first few train a first level network.
MIXES = 10 * [USUAL] + 6 * [RARE] + 2 * [GREY]
N_PARTS, N_FIRST_PARTS = len(MIXES), 4
# The later parts only fine-tune the spectrum network, for these epochs at this rate.
N_MAIN_PARTS, FINE_TUNING = 15, (2, 1.7e-4)
HOLD = 0.008  # the weight of its earlier answers
N_IMAGES = N_PARTS * 3000
IMAGES_PER_PATTERN = 15


def simulated_part(part, n_images, photographs, level_network):
    rng = np.random.default_rng([0, part])
    gallery = Gallery(rng, photographs, 1 + n_images // IMAGES_PER_PATTERN)
    return simulated_rows([1, part], n_images, gallery, MIXES[part], level_network)


def joined(parts, names):
    return {
        name: np.concatenate([part[name] for part in parts if name in part])
        for name in names
    }


def fit_level(parts, n_epochs):
    rows = joined(parts, ["channel", "label"])
    widths = [80, 48, len(LABELS)]
    network, loss = train(
        rows.pop("channel"), rows, widths, level_gradient, n_epochs, 0.1
    )
    print(f"level network: {len(rows['label'])} rows, loss {loss:.3f}", flush=True)
    return network


def spectrum_rows(parts):
    rows = joined(parts, ["source", "anchors", "sums", "shares", "invisible", "depth"])
    kinds = joined(parts, ["kind"])["kind"]
    rows["margin"] = np.float32([MARGINS.get(kind, 1) for kind in kinds])
    # Nobody minds a change of one step in a clean picture, or of its own grain.
    rows["invisible"][kinds == "noiseless"] *= 5
    return rows


def fit_spectrum(parts, n_epochs):
    rows = spectrum_rows(parts)
    n_outputs = 3 + (len(WIDE_BANDS) + 1) * (2 + rows["anchors"].shape[1])
    widths = [176, 128, 96, n_outputs]
    network, loss = train(
        rows.pop("source"), rows, widths, spectrum_gradient, n_epochs, 0.3
    )
    print(f"spectrum network: {len(rows['sums'])} rows, loss {loss:.3f}", flush=True)
    return network


def fine_tune(network, parts):
    """Teach a trained spectrum network the later ``parts``, in place.

    On the main parts it is held to its own answers, so that it forgets nothing.
    """
    rows, rng = spectrum_rows(parts), np.random.default_rng(1)
    features = rows.pop("source")
    rows["before"] = network.activations(features)[-1]
    n_main = sum(len(part.get("kind", [])) for part in parts[:N_MAIN_PARTS])
    rows["is_new"] = np.arange(len(features))[:, None] >= n_main

    def objective(outputs, rows, progress):
        loss, gradient = spectrum_gradient(outputs, rows, 1.0)
        held = HOLD * (outputs - rows["before"])
        return loss, np.where(rows["is_new"], gradient, held)

    descend(network, features, rows, objective, rng, *FINE_TUNING, 0.0)


def save(path, **networks):
    """Store the networks in half precision, as `load_network` reads them."""
    arrays = {
        f"{name}_{index:02}": np.float16(array)
        for name, network in networks.items()
        for index, array in enumerate(
            [network.centre, network.spread, *network.weights]
        )
    }
    np.savez_compressed(path, **arrays)


@threadpool_limits.wrap(1)  # The order of sums, and so the result, depends on threads.
def rebuild(path, photographs, n_images=N_IMAGES, n_epochs=N_EPOCHS):
    """Simulate ``n_images``, train both networks, and store them at ``path``."""
    parts, level = [], None
    for part in range(N_PARTS):
        if part == N_FIRST_PARTS:
            level = fit_level(parts, n_epochs)
        parts.append(simulated_part(part, n_images // N_PARTS, photographs, level))
    main = parts[:N_MAIN_PARTS]
    level, spectrum = fit_level(main, n_epochs), fit_spectrum(main, n_epochs)
    fine_tune(spectrum, parts)
    save(path, level=level, spectrum=spectrum)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=N_IMAGES)
    parser.add_argument("--epochs", type=int, default=N_EPOCHS)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    arguments = parser.parse_args()
    rebuild(arguments.output, all_photographs(), arguments.images, arguments.epochs)
