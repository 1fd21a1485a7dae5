"""The small networks that read an image's statistics.

Their weights come from simulations alone, by ``python -m training`` in the repository.
That differentiates the functions below, so they take NumPy or JAX arrays.

Several networks of each kind were trained alike, from other random starts. Each has
whims of its own on images unlike the simulations, and their mean has far fewer.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skssm.patches._noise_estimation.features import N_BAND_FIGURES

WEIGHTS = Path(__file__).with_name("weights.npz")
# The file holds whole numbers, which are this many times the weights.
STEPS_PER_UNIT = 80
# Features beyond the inverse of this count by their logarithm.
_GAIN = 3.0
# The share that is taken off a small shift.
_DAMPING = 0.9
# The variance rests on the bands from this one up, which hold 92% of the frequencies.
FIRST_FINE_BAND = 3


class Network(NamedTuple):
    """A perceptron with rectified hidden layers, and the scales of its features."""

    scales: NDArray  # (2, features): their mean and their spread in training
    layers: list[NDArray]  # each is a matrix, with the bias as its last row
    band_layers: list[NDArray]  # a second perceptron, which all bands share

    def inputs(self, features: NDArray) -> NDArray:
        """Standardize rows of ``features``. Far out, a linear unit would run away."""
        return ((squashed(features) - self.scales[0]) / self.scales[1]).clip(-6, 6)


class Prediction(NamedTuple):
    """What the spectrum network says of each source of noise."""

    white: NDArray  # (sources,): the log variance, if the noise is white
    bands: NDArray  # (sources, bands): the log power, if it is not
    whiteness: NDArray  # (sources,): the log odds that white noise denoises better
    depth: NDArray  # (sources,): the correlation between adjacent planes of a volume
    error: NDArray  # (sources,): the expected error in log sigma


def squashed(features: NDArray) -> NDArray:
    """Resolve small figures, and draw in the rare large ones."""
    return features.__array_namespace__().asinh(_GAIN * features)


def perceptron(values: NDArray, layers: list[NDArray]) -> NDArray:
    """Return the outputs for rows of inputs."""
    for layer in layers[:-1]:
        values = (values @ layer[:-1] + layer[-1]).clip(0)
    return values @ layers[-1][:-1] + layers[-1][-1]


def predict(
    network: Network, inputs: NDArray, anchors: NDArray, shares: NDArray
) -> tuple[Prediction, list[tuple[NDArray, NDArray]]]:
    """Read each log power as a weighted mean of measured ones, plus a shift.

    The ``anchors`` are those measurements, (sources, bands, kinds), and the bands have
    these ``shares`` of the frequencies. The ``inputs`` begin with each band's figures.
    For training, the two variances' weights and anchors are returned too.
    """
    xp, (n_sources, n_bands, _) = inputs.__array_namespace__(), anchors.shape
    fine = anchors[:, FIRST_FINE_BAND:].reshape(n_sources, -1)
    ends = np.cumsum([3, 1 + fine.shape[1], 2 + fine.shape[1]])
    direct, white, total, context = xp.split(
        perceptron(inputs, network.layers), ends, axis=1
    )
    # Texture gives itself away alike in every band, so they learn that together.
    own = inputs[:, : n_bands * N_BAND_FIGURES].reshape(n_sources, n_bands, -1)
    parts = [own, xp.roll(own, -1, axis=1), context[:, None], xp.eye(n_bands)]
    parts = [xp.broadcast_to(p, (n_sources, n_bands, p.shape[-1])) for p in parts]
    heads = perceptron(xp.concat(parts, axis=2), network.band_layers)
    bands = _anchored(heads, anchors)[0]
    # The bands are then raised together, to a variance that may rest on their own sum.
    summed = xp.log(xp.sum(shares * xp.exp(bands.clip(-60, 60)), axis=1, keepdims=True))
    widened = xp.concat([fine, summed], axis=1)
    level, white_weights = _anchored(white, fine)
    variance, total_weights = _anchored(total, widened)
    whiteness, depth, error = direct.T
    supports = [(white_weights, fine), (total_weights, widened)]
    bands = bands + variance[:, None] - summed
    return Prediction(level, bands, whiteness, depth, error), supports


def level_logits(networks: list[Network], features: NDArray) -> NDArray:
    """Return the level ``networks``' mean output for rows of ``features``."""
    return np.mean([perceptron(n.inputs(features), n.layers) for n in networks], axis=0)


def consensus(
    networks: list[Network], features: NDArray, anchors: NDArray, shares: NDArray
) -> Prediction:
    """Return the mean of what the spectrum ``networks`` `predict`."""
    said = [predict(n, n.inputs(features), anchors, shares)[0] for n in networks]
    return Prediction(*(np.mean(each, axis=0) for each in zip(*said, strict=True)))


def _anchored(outputs: NDArray, anchors: NDArray) -> tuple[NDArray, NDArray]:
    """Return the mean of ``anchors`` plus a shift, and their weights in it.

    Small shifts are damped, so that noise which is plain to see is found as exactly as
    it is measured.
    """
    xp, shift, logits = outputs.__array_namespace__(), outputs[..., 0], outputs[..., 1:]
    weights = xp.exp(logits - logits.max(axis=-1, keepdims=True))
    weights = weights / weights.sum(axis=-1, keepdims=True)
    mean = xp.sum(weights * anchors, axis=-1)
    return mean + shift - _DAMPING * xp.tanh(shift), weights


@cache
def load_networks(name: str) -> list[Network]:
    """Return the networks for "level" or "spectrum"."""
    with np.load(WEIGHTS) as file:  # Each array has an entry for each network.
        stored = {key: file[key].astype("f4") / STEPS_PER_UNIT for key in file}
    (scales,), layers, band_layers = (
        [array for key, array in stored.items() if key.startswith(f"{name}.{part}")]
        for part in Network._fields
    )
    return [
        Network(own, [each[n] for each in layers], [each[n] for each in band_layers])
        for n, own in enumerate(scales)
    ]
