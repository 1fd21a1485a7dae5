"""The networks' losses, and their training by AdamW."""

from itertools import pairwise

import numpy as np
from scipy.special import expit, log_softmax

from skssm.patches._noise_estimation.network import DAMPING, Network, Prediction

BATCH, RATE = 384, 3e-3
# Uniform jitter of the standardized features. Real images differ from simulated ones
# in every detail, so no decision may rest on a narrow margin.
JITTER = 0.3
# The share of the noise that the denoiser leaves even in a blank image.
RESIDUE = 0.025
# The denoiser also drops what exceeds the noise by less than this factor.
SLACK = 1.2
# Extra weight on a result that is worse than the input.
HARM = 3.0
# Weight of the distance from the true spectrum, which users read and the risk ignores.
TRUTH = 0.6
# In nats of risk. White noise is the plainer description, and quicker to remove.
WHITE_LEAD = 0.02


def wiener_risk(logs, rows):
    """Return the log of a filter's error over the input's, and its gradient.

    The filter stands in for the denoiser. It takes the share noise / power from each
    band of each group of blocks, for the noise whose log power is ``logs``.
    """
    yy, yn, nn, sizes = np.moveaxis(rows["sums"], 1, 0)
    cut = np.minimum(
        SLACK * np.exp(logs.clip(max=25))[:, None] * sizes / (yy + 1e-15), 1
    )
    before = np.vecdot(nn.sum(axis=1), rows["shares"])
    floor = rows["invisible"] + RESIDUE * before
    errors = np.sum(nn - 2 * cut * yn + cut**2 * yy, axis=1)
    after = np.vecdot(errors, rows["shares"]).clip(0) + floor
    gradient = np.sum(2 * cut * (cut * yy - yn) * (cut < 1), axis=1) * rows["shares"]
    return np.log(after / (before + floor)), gradient / after[:, None]


def spectrum_loss(logs, rows, ramp=1.0):
    """Return the loss of these log powers, its gradient, and the error in log sigma.

    Noise with a margin is left behind as if it were that much stronger.
    """
    margin = rows["margin"][:, None] ** 2
    risk, gradient = wiener_risk(logs, rows)
    leak, by_leak = wiener_risk(logs - np.log(margin), rows)
    gradient = np.where((leak > risk)[:, None], by_leak, gradient)
    risk = np.maximum(risk, leak)
    weight = ramp * (1 + np.float32(HARM) * (risk > 0))
    truth = margin * rows["sums"][:, 2].sum(axis=1)
    variance, invisible = np.vecdot(truth, rows["shares"]), rows["invisible"]
    power = np.exp(logs.clip(-40, 25))
    floored = power + (faint := (0.02 * variance + 0.1 * invisible)[:, None])
    misses = np.log(floored / (truth + faint))
    distances, pull = np.hypot(misses, 0.03), TRUTH * (rows["shares"] + 1 / 8) / 2
    gradient = weight[:, None] * gradient + pull * misses / distances * power / floored
    found = np.vecdot(power, rows["shares"])
    error = np.log((found + invisible) / (variance + invisible)) / 2
    return weight * risk + np.vecdot(pull, distances), gradient, np.abs(error)


def spectrum_gradient(outputs, rows, progress):
    """Return the mean loss of the spectrum network, and each row's gradient."""
    said, ramp = Prediction.read(outputs, rows["anchors"]), min(6 * progress, 1)
    bands = said.logs[:, :-1]
    coloured, by_band, coloured_error = spectrum_loss(bands, rows, ramp)
    white, by_level, white_error = spectrum_loss(
        said.logs[:, -1:] + 0 * bands, rows, ramp
    )
    # Weighted by what is at stake, the odds favour the choice of lower expected loss.
    chance, lead = expit(said.whiteness), np.clip(coloured + WHITE_LEAD - white, -1, 1)
    by_logs = np.column_stack(
        [(1 - 0.6 * chance)[:, None] * by_band, (0.05 + chance) * by_level.sum(axis=1)]
    )
    anchors = np.pad(rows["anchors"], [(0, 0), (0, 1)])[:, None]
    gradient, heads = np.empty_like(outputs), outputs[:, 3:].reshape(*by_logs.shape, -1)
    by_shift = 1 - DAMPING / np.cosh(heads[..., :1].clip(-9, 9)) ** 2
    by_share = said.shares * (anchors - np.vecdot(said.shares, anchors)[..., None])
    heads = np.concatenate([by_shift, by_share], axis=2) * by_logs[..., None]
    gradient[:, 3:] = heads.reshape(len(outputs), -1)
    gradient[:, 0] = 2 * np.abs(lead) * (chance - (lead > 0))
    gradient[:, 1] = 0.3 * np.tanh(10 * (said.depth - rows["depth"]))
    error = np.where(chance > 0.5, white_error, coloured_error)
    gradient[:, 2] = 0.5 * (said.error - error.clip(max=1.5))
    return np.mean(np.where(chance > 0.5, white, coloured)), gradient


def level_gradient(outputs, rows, progress):
    """Return the mean cross-entropy of the level network, and each row's gradient."""
    logs = log_softmax(outputs, axis=1)
    truth = rows["label"][:, None] == np.arange(outputs.shape[1])
    return -logs[truth].mean(), np.exp(logs) - truth


def backward(network, layers, gradient):
    """Return the gradient of each weight, given that of the outputs."""
    gradients = []
    for layer, matrix in zip(layers[-2::-1], network.weights[-2::-2], strict=True):
        gradients = [layer.T @ gradient, gradient.sum(axis=0), *gradients]
        if layer is not layers[0]:
            gradient = gradient @ matrix.T * (layer > 0)
    return gradients


def train(features, rows, widths, objective, n_epochs, decay):
    """Return a new network with layers of these ``widths``, and its final loss."""
    rng, weights = np.random.default_rng(0), []
    for inputs, outputs in pairwise([features.shape[1], *widths]):
        matrix = rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5
        weights += [matrix, np.zeros(outputs, np.float32)]
    weights[-2] *= 0.1
    network = Network(features.mean(axis=0), features.std(axis=0) + 0.02, weights)
    loss = descend(network, features, rows, objective, rng, n_epochs, RATE, decay)
    return network, loss


def descend(network, features, rows, objective, rng, n_epochs, top_rate, decay):
    """Improve the ``network`` in place, and return its final loss."""
    weights, spread = network.weights, network.spread
    means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))
    jitters = (
        JITTER
        * spread
        * np.float32(rng.uniform(-1.73, 1.73, (16 * BATCH, len(spread))))
    )
    n_steps, losses = 1 + n_epochs * len(features) // BATCH, []
    for step in range(1, n_steps + 1):
        chosen, start = (
            rng.integers(len(features), size=BATCH),
            rng.integers(15 * BATCH),
        )
        layers = network.activations(features[chosen] + jitters[start : start + BATCH])
        batch = {name: column[chosen] for name, column in rows.items()}
        loss, gradient = objective(layers[-1], batch, step / n_steps)
        losses.append(loss)
        # Denormal numbers would slow every product down.
        gradient *= np.abs(gradient) > 1e-9
        rate = top_rate * min(step / 200, 1 - step / (n_steps + 1))
        gradients = backward(network, layers, gradient / BATCH)
        for weight, own, mean, square in zip(
            weights, gradients, means, squares, strict=True
        ):
            mean += 0.1 * (own - mean + 1e-15)
            square += 0.005 * (own**2 + 1e-16 - square)
            weight -= rate * (mean / np.sqrt(square) + decay * weight)
    return float(np.mean(losses[-200:]))
