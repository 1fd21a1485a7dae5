"""Training a network by AdamW."""

from itertools import pairwise

import numpy as np

from skssm.patches._noise_estimation.network import GAIN, Network

BATCH, RATE, POLISHING_RATE = 384, 3e-3, 3e-4


def backward(network, layers, gradient):
    """Return the gradient of each weight, given that of the outputs."""
    gradients = []
    for layer, matrix in zip(layers[-2::-1], network.weights[-2::-2], strict=True):
        gradients = [layer.T @ gradient, gradient.sum(axis=0), *gradients]
        if layer is not layers[0]:
            gradient = gradient @ matrix.T * (layer > 0)
    return gradients


def untrained(rng, features, widths):
    """Return a network for these ``features``, with layers of these ``widths``."""
    weights, values = [], np.arcsinh(GAIN * features)
    for inputs, outputs in pairwise([features.shape[1], *widths]):
        matrix = rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5
        weights += [matrix, np.zeros(outputs, np.float32)]
    weights[-2] *= 0.1
    return Network(values.mean(axis=0), values.std(axis=0) + 0.05, weights)


def train(features, rows, start, objective, n_epochs, jitter, decay, seed=0):
    """Return a trained network, and its final loss.

    ``start`` is the widths of a new one, or a network to polish at a lower rate. The
    standardized features are shaken by ``jitter``. Real images differ from simulated
    ones in every detail, so no decision may rest on a narrow margin.
    """
    rng, is_new = np.random.default_rng(seed), not isinstance(start, Network)
    network = untrained(rng, features, start) if is_new else start
    top_rate = RATE if is_new else POLISHING_RATE
    means, squares = ([np.zeros_like(w) for w in network.weights] for _ in range(2))
    shakes = jitter * rng.standard_normal((32 * BATCH, features.shape[1]), np.float32)
    n_steps, losses = 1 + n_epochs * len(features) // BATCH, []
    for step in range(1, n_steps + 1):
        chosen, first = (
            rng.integers(len(features), size=BATCH),
            rng.integers(31 * BATCH),
        )
        layers = network.activations(features[chosen], shakes[first : first + BATCH])
        batch = {name: column[chosen] for name, column in rows.items()}
        loss, gradient = objective(layers[-1], batch, step / n_steps)
        losses.append(loss)
        # Denormal numbers would slow every product down.
        gradient *= np.abs(gradient) > 1e-9
        rate = top_rate * min(step / 200, 1 - step / (n_steps + 1))
        gradients = backward(network, layers, gradient / BATCH)
        for weight, own, mean, square in zip(
            network.weights, gradients, means, squares, strict=True
        ):
            mean += 0.1 * (own - mean + 1e-15)
            square += 0.005 * (own**2 + 1e-16 - square)
            weight -= rate * (mean / np.sqrt(square) + decay * weight)
    return network, float(np.mean(losses[-200:]))
