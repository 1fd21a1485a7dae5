"""Rebuild the weights of the blind noise estimate: ``python -m training``."""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Memory
from threadpoolctl import threadpool_limits

from skssm.patches._noise_estimation.network import WEIGHTS, Network
from skssm.patches._noise_estimation.quiet import WIDE_BANDS
from training.fit import train
from training.losses import COSTS, LABELS, level_loss, spectrum_loss
from training.noises import MARGINS
from training.pictures import Gallery, all_photographs
from training.rows import simulated_rows
from training.simulate import example
from training.trials import close_call, trial

N_IMAGES, N_EPOCHS = 60_800, 50
# Each part has its own seed and patterns. The first few train a first level network,
# and the last few are plain trials.
N_PARTS, N_FIRST_PARTS, N_TRIAL_PARTS = 19, 3, 6
IMAGES_PER_PATTERN = 12
# Polishing repeats the close calls this often, for this many epochs. It also raises the
# margins, and is stricter with white noise.
REPEATS, POLISHING_EPOCHS, EXTRA_MARGIN = 5, 3, 0.2
POLISHING_LOSS = partial(spectrum_loss, white_doubt=2.55, ceiling=12)
POLISHING_SEED = 1
# The level feature that measures the pile of darkest pixels, and the extra cost of
# taking pixels that got no photon for clipped ones, which are then darkened.
PILE, PILE_COST = 84, 12
# Nobody minds a change of one step in a clean picture, as it takes only its own grain.
CLEAN_TOLERANCE = 6


def simulated_part(part, n_images, photographs, level_network):
    rng = np.random.default_rng([0, part])
    gallery = Gallery(rng, photographs, 1 + n_images // IMAGES_PER_PATTERN)
    draw = example if part < N_PARTS - N_TRIAL_PARTS else trial
    draw = close_call if part == N_PARTS else draw
    return simulated_rows([1, part], n_images, draw, gallery, level_network)


def joined(parts, names):
    return {
        name: np.concatenate([part[name] for part in parts if name in part])
        for name in names
    }


def fit_level(parts, n_epochs, start=None, costs=COSTS, seed=0, pile_cost=0):
    rows = joined(parts, ["channel", "label"])
    start = start or [88, 48, len(LABELS)]
    piled = rows["channel"][:, PILE] * (rows["label"] == LABELS.index("photons"))
    rows["costs"] = costs[rows["label"]] * (1 + pile_cost * piled[:, None])
    network, loss = train(
        rows.pop("channel"), rows, start, level_loss, n_epochs, 0.35, 0.1, seed
    )
    print(f"level network: {len(rows['label'])} rows, loss {loss:.3f}", flush=True)
    return network


def spectrum_rows(parts, extra_margin=0.0):
    rows = joined(parts, ["source", "anchors", "sums", "shares", "invisible", "depth"])
    kinds, is_first = joined(parts, ["kind", "is_first"]).values()
    table = {kind: np.add(pair, extra_margin) for kind, pair in MARGINS.items()}
    margins = np.float32([table.get(kind, (0, 0)) for kind in kinds])
    rows["margin"] = np.where(is_first, *margins.T)
    # A Rician sigma also sets the bias that is removed.
    rows["exactness"] = np.float32(np.where(kinds == "magnitude", 2, 1))
    rows["is_plain"] = (rows["margin"] == 0) & (kinds != "noiseless")
    # Hot pixels that were dropped may hold more. A dark magnitude shows less.
    finest = rows["anchors"][:, 2 * len(WIDE_BANDS) - 3 : 2 * len(WIDE_BANDS)]
    truth = np.log(np.vecdot(rows["sums"][:, 2].sum(axis=1), rows["shares"]) + 1e-20)
    others = np.maximum(finest[:, 1:].mean(axis=1), truth + rows["margin"])
    rows["ceiling"] = np.where(kinds == "magnitude", finest.max(axis=1), others)
    rows["invisible"][kinds == "noiseless"] *= CLEAN_TOLERANCE
    rows["invisible"][kinds == "faint"] *= 1e-6  # Such data has many more than 8 bits.
    return rows


def fit_spectrum(rows, n_epochs, start=None, objective=spectrum_loss, seed=0):
    n_outputs = 3 + (len(WIDE_BANDS) + 2) * (2 + rows["anchors"].shape[1])
    start = start or [160, 128, 88, n_outputs]
    network, loss = train(
        rows.pop("source"), rows, start, objective, n_epochs, 0.35, 0.2, seed
    )
    print(f"spectrum network: {len(rows['sums'])} rows, loss {loss:.3f}", flush=True)
    return network


def polished(level, spectrum, parts, close_calls):
    """Return both networks, trained a little further with the ``close_calls``."""
    parts, seed = parts + REPEATS * [close_calls], POLISHING_SEED
    rows = spectrum_rows(parts, EXTRA_MARGIN)
    return {
        "level": fit_level(
            parts, POLISHING_EPOCHS, _as_stored(level), seed=seed, pile_cost=PILE_COST
        ),
        "spectrum": fit_spectrum(
            rows, POLISHING_EPOCHS, _as_stored(spectrum), POLISHING_LOSS, seed
        ),
    }


def _as_stored(network):
    arrays = [network.centre, network.spread, *network.weights]
    centre, spread, *weights = (np.float32(np.float16(array)) for array in arrays)
    return Network(centre, spread, weights)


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
def rebuild(path, photographs, n_images=N_IMAGES, n_epochs=N_EPOCHS, cache=None):
    """Simulate ``n_images``, train both networks, and store them at ``path``."""
    memory = Memory(cache, verbose=0)
    simulated = memory.cache(simulated_part, ignore=["photographs", "level_network"])
    parts, level = [], None
    for part in range(N_PARTS):
        if part == N_FIRST_PARTS:
            # Without costs it errs freely, so the other network learns to undo errors.
            level = fit_level(parts, n_epochs, costs=0 * COSTS)
        parts.append(simulated(part, n_images // N_PARTS, photographs, level))
    close_calls = simulated(
        N_PARTS, 1 + (5 * n_images - 1) // (8 * N_PARTS), photographs, level
    )
    level, spectrum = (
        fit_level(parts, n_epochs),
        fit_spectrum(spectrum_rows(parts), n_epochs),
    )
    save(path, **polished(level, spectrum, parts, close_calls))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=N_IMAGES)
    parser.add_argument("--epochs", type=int, default=N_EPOCHS)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    parser.add_argument(
        "--cache",
        help="a folder that keeps the simulations, to try other losses on them; "
        "empty it after any other change",
    )
    given = parser.parse_args()
    rebuild(given.output, all_photographs(), given.images, given.epochs, given.cache)
    print(f"{time.process_time() / 60:.1f} minutes of CPU time")
