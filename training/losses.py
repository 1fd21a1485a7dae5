"""What each answer of the two networks costs, with the gradients of those costs."""

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

from skssm.patches._noise_estimation.levels import LEVEL_MODELS
from skssm.patches._noise_estimation.network import DAMPING, Prediction

LABELS = [*LEVEL_MODELS, "none"]

# The next three make a simple filter's error follow the denoiser's, as measured on
# simulations: too low a level costs it much more than too high a one. They are the
# share of the noise that it leaves in a blank image, the factor by which what it drops
# may exceed the noise, and the power with which it spares what is stronger.
RESIDUE, SLACK, STEEPNESS = 0.015, 1.13, 1.5
# Extra weight on a result that is worse than the input by more than a trifle.
HARM, TRIFLE = 10.0, 0.05
# A network errs more on new pictures than on those it has learned, so its answer must
# be harmless even if raised by this many times the error that it expects.
DOUBT = 1.0
# Weights of the distances from the true spectrum and from the true sigma, which users
# read and the risk ignores. The second grows as a logarithm beyond the relative error
# in variance given last: it asks for exactness where that can be had, and lets the
# risk decide where it cannot.
BANDS, SIGMA, EXACT = 0.6, 0.25, 0.05
# Too high a sigma counts this many times as much as too low a one.
EXCESS = 1.25
# Weight of the reward for resting the level on measurements that are right by
# themselves. Without it, one that is seldom needed is never found.
TRUST = 0.5
# Weight on white noise that exceeds the power of all blocks in the finest bands.
CEILING = 3.0
# In nats. White noise is the plainer description, and quicker to remove.
# It leads by the first number, and by the second more if it is the truth.
WHITE_LEAD = 0.02, 0.3


def confusion_cost(true, chosen):
    """Return the cost of the level model ``chosen`` for one that is ``true``."""
    kinds = [LEVEL_MODELS.get(name, [name])[0] for name in (true, chosen)]
    if true == chosen:
        return 0
    if kinds[0] == kinds[1] and not {true, chosen} & {"constant", "curve", "counts"}:
        return 0.3
    if {true, chosen} <= {"counts", "photons", "clipped photons"}:
        return 4 if true == "counts" else 0.3
    if "rician" in kinds and kinds[0] != kinds[1]:  # It moves all dark pixels.
        return 6 if kinds[1] == "rician" else 2
    # A needless map follows the texture, and a curve is less exact than a line.
    if true == "constant" or chosen == "curve":
        return 4 if chosen == "photons" else 2.5
    return 1.5 if kinds[0] == "poisson" else 1


COSTS = np.float32([[confusion_cost(t, c) for c in LABELS] for t in LABELS])


def level_loss(outputs, rows, progress):
    """Return the cross-entropy plus the expected cost, and each row's gradient."""
    logs, costs = log_softmax(outputs, axis=1), rows["costs"]
    chances, truth = np.exp(logs), rows["label"][:, None] == np.arange(len(LABELS))
    expected = np.vecdot(chances, costs)
    gradient = chances * (1 + costs - expected[:, None]) - truth
    return np.mean(expected - logs[truth]), gradient


def filter_risk(logs, rows):
    """Return the log of a filter's error over the input's, and its gradient.

    The filter stands in for the denoiser. From each band of each group of blocks it
    takes a share that grows with noise / power, for noise whose log power is ``logs``.
    """
    yy, yn, nn, sizes = np.moveaxis(rows["sums"], 1, 0)
    ratios = SLACK * np.exp(logs.clip(max=25))[:, None] * sizes / (yy + 1e-15)
    cut, shares = np.minimum(ratios, 1) ** STEEPNESS, rows["shares"]
    before = np.vecdot(nn.sum(axis=1), shares)
    floor = rows["invisible"] + RESIDUE * before
    errors = np.sum(nn - 2 * cut * yn + cut**2 * yy, axis=1)
    after = np.vecdot(errors, shares).clip(0) + floor
    slopes = np.sum(2 * STEEPNESS * cut * (cut * yy - yn) * (cut < 1), axis=1)
    return np.log(after / (before + floor)), slopes * shares / after[:, None]


def band_loss(logs, rows, ramp=1.0, doubt=0.0):
    """Return the loss of these log powers, its gradient, and the error in log sigma.

    Harm is judged as if the log powers were higher by ``doubt``.
    """
    logs = logs - rows["margin"][:, None]
    risk, gradient = filter_risk(logs, rows)
    harm, by_harm = filter_risk(logs + doubt, rows)
    loss = ramp * (risk + HARM * np.maximum(harm - TRIFLE, 0))
    gradient = ramp * (gradient + HARM * by_harm * (harm > TRIFLE)[:, None])
    truth, shares = rows["sums"][:, 2].sum(axis=1), rows["shares"]
    power, faint = np.exp(logs.clip(-40, 25)), 0.1 * rows["invisible"]
    variance, found = np.vecdot(truth, shares), np.vecdot(power, shares)

    floor = (0.02 * variance + faint)[:, None]
    misses = np.log((power + floor) / (truth + floor))
    distances, pull = np.hypot(misses, 0.03), BANDS * (shares + 1 / 8) / 2
    loss += np.vecdot(pull, distances)
    gradient += pull * misses / distances * power / (power + floor)

    miss = np.log((found + faint) / (variance + faint))
    weight = SIGMA * rows["exactness"] * np.where(miss > 0, np.float32(EXCESS), 1)
    loss += weight / 2 * np.log1p((miss / EXACT) ** 2)
    slope = weight * miss / (miss**2 + EXACT**2) / (found + faint)
    gradient += slope[:, None] * power * shares
    visible = np.log((found + 10 * faint) / (variance + 10 * faint))
    return loss, gradient, np.abs(visible) / 2


def spectrum_loss(outputs, rows, progress, white_doubt=DOUBT, ceiling=CEILING):
    """Return the mean loss of the spectrum network, and each row's gradient."""
    said = Prediction.read(outputs, rows["anchors"], rows["shares"])
    ramp = min(6 * progress, 1)
    errors = (rows["is_plain"] * said.error.clip(0, 1))[:, None]
    flat = said.white[:, None] + 0 * said.bands
    coloured, by_bands, coloured_error = band_loss(
        said.bands, rows, ramp, DOUBT * errors
    )
    white, by_flat, white_error = band_loss(flat, rows, ramp, white_doubt * errors)
    # Each description learns most from the rows on which it is chosen.
    chance = expit(said.whiteness)
    effort = np.column_stack([0.05 + chance, 1 - 0.7 * chance])
    by_white, by_bands = effort[:, 0] * by_flat.sum(axis=1), effort[:, 1:] * by_bands
    by_white += ceiling * (said.white > rows["ceiling"])
    # Weighted by what is at stake, the odds favour the choice of lower expected loss.
    truth = np.log(rows["sums"][:, 2].sum(axis=1) + 1e-20)
    is_white = (
        np.abs(truth - truth[:, 4:].mean(axis=1)[:, None])[:, 2:].mean(axis=1) < 0.08
    )
    lead = np.clip(coloured - white + WHITE_LEAD[0] + WHITE_LEAD[1] * is_white, -2, 2)
    error = np.where(chance > 0.5, white_error, coloured_error)
    gradients = [
        2 * np.abs(lead) * (chance - (lead > 0)),
        (1 + 3 * (rows["depth"] > 0.1)) * np.tanh(20 * (said.depth - rows["depth"])),
        said.error - error.clip(max=1.5),
        head_gradient(outputs, rows, by_white, by_bands, TRUST * effort[..., None]),
    ]
    loss = np.mean(np.where(chance > 0.5, white, coloured))
    return loss, np.float32(np.column_stack(gradients))


def head_gradient(outputs, rows, by_white, by_bands, trust=0.0):
    """Take the gradients of the log powers back through `Prediction.read`."""
    anchors = np.pad(rows["anchors"], [(0, 0), (0, 1)])[:, None]
    heads = outputs[:, 3:].reshape(len(outputs), -1, 1 + anchors.shape[2])
    weights, shifts = softmax(heads[..., 1:], axis=2), heads[..., 0]
    logs = np.vecdot(weights, anchors) + shifts - DAMPING * np.tanh(shifts)
    total = logsumexp(logs[:, 2:], axis=1, b=rows["shares"], keepdims=True)
    portions = rows["shares"] * np.exp((logs[:, 2:] - total).clip(max=20))
    by_rise = by_bands.sum(axis=1)
    by_total = ((weights[:, 1, -1] - 1) * by_rise)[:, None]
    by_logs = np.column_stack([by_white, by_rise, by_bands + portions * by_total])
    anchors = anchors.repeat(heads.shape[1], axis=1)
    anchors[:, 1, -1:] = total
    by_weight = weights * (anchors - np.vecdot(weights, anchors)[..., None])
    by_shift = 1 - DAMPING * (1 - np.tanh(shifts) ** 2)
    gradient = np.dstack([by_shift, by_weight]) * by_logs[..., None]

    variance = np.vecdot(rows["sums"][:, 2].sum(axis=1), rows["shares"])
    misses = anchors[:, :2] - (np.log(variance + 1e-20) + rows["margin"])[:, None, None]
    right = weights[:, :2] * (0.002 + 1 / (1 + (misses / 0.07) ** 2))
    gradient[:, :2, 1:] += trust * (
        weights[:, :2] - right / right.sum(2, keepdims=True)
    )
    return gradient.reshape(len(outputs), -1)
