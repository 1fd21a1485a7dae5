"""What each answer of a network costs."""

import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.lax import stop_gradient

from skssm.patches._noise_estimation.levels import LEVEL_MODELS
from skssm.patches._noise_estimation.network import perceptron, predict
from training.risk import filter_risk, true_power, variance
from training.rows import LABELS

# Extra weight on a result that is worse than the input by more than a trifle, in nats.
HARM, TRIFLE = 20.0, 0.05
# That weight doubles at this many pixels. A tiny image has little to gain, and too few
# pixels to show that it is no texture.
FEW_PIXELS = 1200
# A network errs more on new pictures than on those it has learned, so its answer must
# be harmless even if raised by this many times the error that it expects.
DOUBT = 0.7
# Weights of the distances from the true spectrum and from the true variance, which
# users read and the risk ignores. The second grows as a logarithm beyond the relative
# error given last: it asks for exactness where that can be had, and lets the risk
# decide where it cannot.
BANDS, VARIANCE, EXACT = 0.3, 0.25, 0.035
# Weight of the reward for resting the level on measurements that are right by
# themselves. Without it, one that is seldom needed is never found.
TRUST = 0.5
# In nats. White noise is the plainer description, and quicker to remove. It leads by
# the first number, and by the second more if it is the truth.
WHITE_LEAD = 0.02, 0.2
# Without this, the log variance of white noise on photographs is as much too high.
WHITE_BIAS = 0.012


def confusion_cost(true, chosen):
    """Return the cost of the level model ``chosen`` for one that is ``true``."""
    kinds = [LEVEL_MODELS.get(name, [name])[0] for name in (true, chosen)]
    if true == chosen:
        return 0
    if {true, chosen} == {"photons", "clipped photons"}:  # Dark areas get a bias.
        return 2
    if kinds[0] == kinds[1] and not {true, chosen} & {"constant", "curve", "counts"}:
        return 0.3
    if {true, chosen} <= {"counts", "photons", "clipped photons"}:
        return 4 if true == "counts" else 0.3
    if "rician" in kinds and kinds[0] != kinds[1]:  # A false bias costs 10 dB.
        return 25 if kinds[1] == "rician" else 2
    # A needless line does less harm than a needless map, which follows the texture.
    return 1.8 if chosen == "photons" else 2.5


COSTS = np.float32([[confusion_cost(t, c) for c in LABELS] for t in LABELS])


def label_loss(network, inputs, rows, progress):
    """Return the cross-entropy of the level network."""
    logs = nn.log_softmax(perceptron(inputs, network.layers))
    return -jnp.take_along_axis(logs, rows["label"][:, None], axis=1).mean()


def level_loss(network, inputs, rows, progress):
    """Return that, plus the expected cost of its choice."""
    chances = nn.softmax(perceptron(inputs, network.layers))
    expected = jnp.vecdot(chances, jnp.asarray(COSTS)[rows["label"]]).mean()
    return label_loss(network, inputs, rows, progress) + expected


def band_loss(logs, rows, doubt, ramp):
    """Return the loss of these log powers, and their error in log sigma.

    Harm is judged as if they were higher by ``doubt``. At first the risk counts less,
    by ``ramp``, as it would teach the untrained network to see no noise at all.
    """
    logs = logs - rows["margin"][:, None]
    smallness = 1 + FEW_PIXELS / rows["pixels"]
    harm = nn.relu(filter_risk(logs + doubt[:, None], rows) - TRIFLE)
    risk = filter_risk(logs, rows) + HARM * smallness * harm

    power, truth = jnp.exp(logs.clip(-40, 25)), true_power(rows)
    found, true = variance(power, rows), variance(truth, rows)
    faint = 0.1 * rows["invisible"]
    floor = (0.02 * true + faint)[:, None]
    misses = jnp.hypot(jnp.log((power + floor) / (truth + floor)), 0.03)
    shape = jnp.vecdot(rows["shares"] + 1 / logs.shape[1], misses)
    miss = jnp.log((found + faint) / (true + faint))
    level = jnp.log1p((miss / EXACT) ** 2)
    # With a margin, any sigma from the true one up to the raised one is right.
    error = jnp.log((found + rows["invisible"]) / (true + rows["invisible"]))
    error = jnp.maximum(error, -error - rows["margin"]).clip(0) / 2
    exactness = VARIANCE * rows["exactness"] / smallness
    return ramp * risk + BANDS * shape + exactness * level, error


def spectrum_loss(network, inputs, rows, progress):
    """Return the mean loss of the spectrum network, over all that it says."""
    said, supports = predict(network, inputs, rows["anchors"], rows["shares"])
    doubt = DOUBT * rows["is_plain"] * stop_gradient(said.error.clip(0, 1))
    flat = jnp.broadcast_to(said.white[:, None] + WHITE_BIAS, said.bands.shape)
    (white, white_error), (coloured, coloured_error) = (
        band_loss(logs, rows, doubt, jnp.minimum(6 * progress, 1))
        for logs in (flat, said.bands)
    )
    chance = stop_gradient(nn.sigmoid(said.whiteness))
    error = stop_gradient(jnp.where(chance > 0.5, white_error, coloured_error))
    losses = [
        # Each description learns most from the rows on which it is chosen.
        (0.05 + chance) * (white - TRUST * _log_trust(*supports[0], rows)),
        (1 - 0.7 * chance) * (coloured - TRUST * _log_trust(*supports[1], rows)),
        _choice_loss(said.whiteness, stop_gradient(coloured - white), rows),
        (1 + 3 * (rows["depth"] > 0.1)) * jnp.hypot(said.depth - rows["depth"], 0.05),
        (said.error - error.clip(max=1.5)) ** 2 / 2,
    ]
    return jnp.average(sum(losses), weights=rows["importance"])


def _log_trust(weights, anchors, rows):
    """Return the log of the weight on those anchors that are about right."""
    truth = jnp.log(variance(true_power(rows), rows) + 1e-20) + rows["margin"]
    misses = stop_gradient(anchors) - truth[:, None]
    return jnp.log(jnp.vecdot(weights, 0.002 + 1 / (1 + (misses / 0.07) ** 2)))


def _choice_loss(whiteness, lead, rows):
    """Weighted by what is at stake, the odds favour the lower expected loss."""
    truth = jnp.log(true_power(rows) + 1e-20)
    slopes = truth[:, 2:] - truth[:, 4:].mean(axis=1, keepdims=True)
    is_white = jnp.abs(slopes).mean(axis=1) < 0.04 + 4 / jnp.sqrt(rows["pixels"])
    lead = (lead + WHITE_LEAD[0] + WHITE_LEAD[1] * is_white).clip(-2, 2)
    return 2 * jnp.abs(lead) * nn.softplus(-jnp.sign(lead) * whiteness)
