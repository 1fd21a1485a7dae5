"""The Markov chain of the regimes."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from skssm.switching._model.kernel.loops import Chain
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows


def is_irreducible(transmat: NDArray) -> bool:
    """Whether every regime can be reached from every other."""
    return bool(
        transmat.all()
        or connected_components(transmat > 0, connection="strong")[0] == 1
    )


def start_distribution(transmat: NDArray) -> NDArray:
    """The stationary distribution if the chain is irreducible, else the uniform one.

    A stationary start would never visit a regime that cannot be entered again, such
    as the one before a change point.
    """
    size = len(transmat)
    if not is_irreducible(transmat):
        return np.full(size, 1 / size)
    # State reduction (Grassmann, Taksar and Heyman) never subtracts, so it stays
    # accurate when switches are very rare.
    reduced, weights = transmat.copy(), np.ones(size)
    for last in range(size - 1, 0, -1):
        reduced[:last, last] /= reduced[last, :last].sum()
        reduced[:last, :last] += reduced[:last, last, None] * reduced[last, :last]
    for j in range(1, size):
        weights[j] = weights[:j] @ reduced[:j, j]
    return weights / weights.sum()


def stationary_gradient(transmat: NDArray, start_counts: NDArray) -> NDArray:
    """The gradient of ``start_counts @ log(start_distribution)`` by log `transmat`."""
    if not is_irreducible(transmat):
        return np.zeros(transmat.shape)
    stationary = start_distribution(transmat)
    fundamental = np.eye(len(transmat)) - transmat + stationary
    worth = np.linalg.solve(fundamental, start_counts / stationary)
    return stationary[:, None] * transmat * worth


def gradient(chain: Chain, rows: Rows, parameters: Parameters) -> dict[str, NDArray]:
    """The derivatives by the logarithms of the chain's probabilities."""
    firsts = rows.bounds[:-1] + parameters.sizes.n_conditioned
    starts = np.asarray(chain.proba)[firsts[firsts < rows.bounds[1:]]]
    return {"transmat": np.array(chain.counts), "startprob": starts.sum(axis=0)}


def expected_durations(transmat: NDArray) -> NDArray:
    """The mean length of a stay in each regime; infinite if it is never left."""
    with np.errstate(divide="ignore"):
        return 1 / (transmat * (1 - np.eye(len(transmat)))).sum(axis=1)
