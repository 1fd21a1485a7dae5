"""The two small networks that read an image's statistics.

Their weights come from simulations alone, by ``python -m training`` in the repository.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

WEIGHTS = Path(__file__).with_name("weights.npz")
# The share that is taken off a small shift.
DAMPING = 0.9


@dataclass(frozen=True)
class Network:
    """A perceptron with rectified hidden layers."""

    centre: NDArray  # (features,), as in training
    spread: NDArray  # (features,)
    weights: list[NDArray]  # each layer's matrix, then its bias

    def activations(self, features: NDArray) -> list[NDArray]:
        """Return the values of each layer for rows of ``features``; the output last."""
        # Far outside its training a linear unit would run away.
        layers = [np.clip((features - self.centre) / self.spread, -6, 6)]
        for matrix, bias in zip(self.weights[:-2:2], self.weights[1:-2:2], strict=True):
            layers.append(np.maximum(layers[-1] @ matrix + bias, 0))
        return [*layers, layers[-1] @ self.weights[-2] + self.weights[-1]]


@dataclass(frozen=True)
class Prediction:
    """What the spectrum network says of each source of noise."""

    logs: NDArray  # (sources, bands + 1): log power in each band, and if it is white
    whiteness: NDArray  # (sources,): the log odds that white noise denoises better
    depth: NDArray  # (sources,): the correlation between adjacent planes of a volume
    error: NDArray  # (sources,): the expected error in log sigma
    shares: NDArray  # (sources, bands + 1, anchors)

    @classmethod
    def read(cls, outputs: NDArray, anchors: NDArray) -> "Prediction":
        """Read each log power as a weighted mean of measured ones, plus a shift.

        A last share goes to 0, the fitted level itself. Small shifts are damped, so
        that noise which is plain to see is found as exactly as it is measured.
        """
        heads = outputs[:, 3:].reshape(len(outputs), -1, 2 + anchors.shape[1])
        shares, shifts = softmax(heads[..., 1:], axis=2), heads[..., 0]
        means = np.vecdot(shares[..., :-1], anchors[:, None])
        logs = means + shifts - DAMPING * np.tanh(shifts)
        return cls(logs, outputs[:, 0], outputs[:, 1], outputs[:, 2], shares)


@cache
def load_network(name: str) -> Network:
    """Return the network "level" or "spectrum"."""
    with np.load(WEIGHTS) as file:
        keys = sorted(key for key in file if key.startswith(name))
        centre, spread, *weights = (file[key].astype(np.float32) for key in keys)
    return Network(centre, spread, weights)
