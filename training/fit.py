"""Training a network by gradient descent."""

import os
from itertools import pairwise

import jax
import numpy as np
import optax

from skssm.patches._noise_estimation.network import STEPS_PER_UNIT, Network, squashed

BATCH, RATE, DECAY = 512, 6e-3, 0.2
# JAX splits its sums among this many threads, and their order changes the result.
os.environ["NPROC"] = "1"


def untrained(rng, features, widths, band_widths=()):
    """Return a network for these ``features``, whose layers have these widths."""

    def layers(widths):
        made = [rng.normal(0, n**-0.5, (n + 1, m)) for n, m in pairwise(widths)]
        return [np.float32(layer) for layer in made[:-1] + [x / 10 for x in made[-1:]]]

    values = squashed(features)
    scales = np.array([values.mean(axis=0), values.std(axis=0) + 0.05])
    scales = np.rint(STEPS_PER_UNIT * scales) / STEPS_PER_UNIT  # as they are stored
    return Network(scales, layers([features.shape[1], *widths]), layers(band_widths))


def trained(rng, network, features, rows, loss, n_epochs):
    """Return the ``network`` after it has learned the ``rows`` under this ``loss``.

    Each row's standardized features get normal noise of its "jitter".
    """
    n_steps = 1 + n_epochs * len(features) // BATCH
    optimizer = optax.chain(
        optax.clip_by_global_norm(1),
        optax.contrib.muon(
            lambda step: RATE * jax.numpy.minimum(step / 100, 1 - step / n_steps),
            beta=0.9,
            weight_decay=DECAY,
            consistent_rms=0.2,
        ),
    )

    @jax.jit
    def descend(weights, state, inputs, batch, progress):
        gradient = jax.grad(lambda w: loss(Network(None, *w), inputs, batch, progress))
        updates, state = optimizer.update(gradient(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    weights, inputs = network[1:], network.inputs(features)
    state = optimizer.init(weights)
    normal = rng.standard_normal((32 * BATCH, inputs.shape[1]), np.float32)
    for step in range(n_steps):
        chosen, first = rng.integers(len(inputs), size=BATCH), rng.integers(31 * BATCH)
        batch = {name: column[chosen] for name, column in rows.items()}
        shaken = inputs[chosen] + batch["jitter"][:, None] * normal[first:][:BATCH]
        weights, state = descend(weights, state, shaken, batch, step / n_steps)
    return Network(network.scales, *jax.device_get(weights))
