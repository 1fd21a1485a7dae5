"""The two small networks that read an image's statistics.

Their weights come from simulations alone, by ``python -m training`` in the repository.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp, softmax

WEIGHTS = Path(__file__).with_name("weights.npz")
# Features beyond the inverse of this count by their logarithm.
GAIN = 3.0
# The share that is taken off a small shift.
DAMPING = 0.9


@dataclass(frozen=True)
class Network:
    """A perceptron with rectified hidden layers."""

    centre: NDArray  # (features,), as in training
    spread: NDArray  # (features,)
    weights: list[NDArray]  # each layer's matrix, then its bias

    def activations(self, features: NDArray, jitter: ArrayLike = 0) -> list[NDArray]:
        """Return the values of each layer for rows of ``features``; the output last."""
        # The arcsinh resolves small figures, and draws in the rare large ones.
        values = (np.arcsinh(GAIN * features) - self.centre) / self.spread
        layers = [values.clip(-6, 6) + jitter]
        for matrix, bias in zip(self.weights[:-2:2], self.weights[1:-2:2], strict=True):
            layers.append(np.maximum(layers[-1] @ matrix + bias, 0))
        return [*layers, layers[-1] @ self.weights[-2] + self.weights[-1]]


@dataclass(frozen=True)
class Prediction:
    """What the spectrum network says of each source of noise."""

    white: NDArray  # (sources,): the log variance, if the noise is white
    bands: NDArray  # (sources, bands): the log power, if it is not
    whiteness: NDArray  # (sources,): the log odds that white noise denoises better
    depth: NDArray  # (sources,): the correlation between adjacent planes of a volume
    error: NDArray  # (sources,): the expected error in log sigma

    @classmethod
    def read(cls, outputs: NDArray, anchors: NDArray, shares: NDArray) -> "Prediction":
        """Read each log power as a weighted mean of measured ones, plus a shift.

        The bands are then raised together, to a variance that may also rest on their
        sum; they have these ``shares`` of the frequencies. Small shifts are damped, so
        that noise which is plain to see is found as exactly as it is measured.
        """
        heads = outputs[:, 3:].reshape(len(outputs), -1, 2 + anchors.shape[1])
        weights, shifts = softmax(heads[..., 1:], axis=2), heads[..., 0]
        means = np.vecdot(weights[..., :-1], anchors[:, None])
        logs = means + shifts - DAMPING * np.tanh(shifts)
        total = logsumexp(logs[:, 2:], axis=1, b=shares)
        rise = logs[:, 1] + (weights[:, 1, -1] - 1) * total
        return cls(logs[:, 0], logs[:, 2:] + rise[:, None], *outputs[:, :3].T)


@cache
def load_network(name: str) -> Network:
    """Return the network "level" or "spectrum"."""
    with np.load(WEIGHTS) as file:
        keys = sorted(key for key in file if key.startswith(name))
        centre, spread, *weights = (file[key].astype(np.float32) for key in keys)
    return Network(centre, spread, weights)
