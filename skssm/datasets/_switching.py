"""A simulator of series that switch between regimes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

from skssm._utils.validation import (
    Seed,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    spawn_generators,
)
from skssm.switching import SwitchingStateSpace


def make_switching(
    n_samples: int = 500,
    n_features: int = 6,
    *,
    n_components: int = 2,
    model: str = "observations",
    state_dim: int | None = None,
    order: int = 1,
    stay_probability: float = 0.98,
    noise: float = 0.3,
    return_truth: bool = False,
    random_state: Seed = None,
) -> tuple[Any, ...]:
    """Simulate a series from a random Markov-switching state-space model.

    Each regime has its own stable, oscillating dynamics, in which every lag matters.
    Regimes run from calm to turbulent, as `SwitchingStateSpace` numbers them. All
    intercepts are zero.

    Parameters
    ----------
    n_samples : int, default=500
        The number of rows.
    n_features : int, default=6
        The number of channels.
    n_components : int, default=2
        The number of regimes.
    model : {"observations", "dynamics", "var"}, default="observations"
        What switches, as in `SwitchingStateSpace`.
    state_dim : int, default=None
        The dimension of a hidden state. None is 2, or 1 for one channel.
    order : int, default=1
        The number of lags.
    stay_probability : float, default=0.98
        The probability that a row has the regime of the row before it.
    noise : float, default=0.3
        The standard deviation of the observation noise, beside about 1 for the
        calmest regime's innovations. Unused by "var".
    return_truth : bool, default=False
        Whether to return what generated the data.
    random_state : int, RandomState or Generator, default=None
        The seed of both the model and the series.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The series.
    regimes : ndarray of shape (n_samples,)
        Each row's regime.
    truth : Bunch
        Only if `return_truth`: ``model``, the true `SwitchingStateSpace`, and its
        arrays under the names that `from_parameters` takes.

    Examples
    --------
    >>> from skssm.datasets import make_switching
    >>> X, regimes = make_switching(200, 4, model="var", random_state=0)
    >>> X.shape, regimes.shape
    ((200, 4), (200,))
    """
    check_choice(model, "model", ("observations", "dynamics", "var"))
    check_integer(n_features, "n_features", 1)
    check_integer(n_components, "n_components", 1)
    check_integer(order, "order", 0 if model == "var" else 1)
    check_real(stay_probability, "stay_probability", 0, 1)
    check_real(noise, "noise", 0, closed="neither")
    dim = min(2, n_features) if state_dim is None else state_dim
    dim = (
        n_features if model == "var" else check_integer(dim, "state_dim", 1, n_features)
    )
    rng, series_rng = spawn_generators(random_state, 2)

    stays = np.eye(n_components)
    moves = (1 - stay_probability) / max(n_components - 1, 1)
    transmat = (
        stay_probability * stays + moves * (1 - stays) if n_components > 1 else stays
    )
    axes = _orthonormal(rng, n_components, dim, dim)
    variances = (
        np.geomspace(0.5, 2, dim + 2)[1:-1] * 3.0 ** np.arange(n_components)[:, None]
    )
    arrays = {
        "transmat": transmat,
        "ar_coefs": _stable_lags(rng, n_components, order, dim),
        "state_covariances": (axes * variances[:, None]) @ axes.mT,
    }
    if model != "var":
        loadings = _orthonormal(rng, n_components, n_features, dim)
        arrays["loadings"] = loadings if model == "observations" else loadings[0]
        arrays["noise_covariance"] = noise**2 * np.eye(n_features)
    truth = SwitchingStateSpace.from_parameters(model, **arrays)
    X, regimes = truth.sample(n_samples, series_rng)
    if check_flag(return_truth, "return_truth"):
        return X, regimes, Bunch(model=truth, **arrays)
    return X, regimes


def _orthonormal(rng: np.random.Generator, *shape: int) -> NDArray:
    """Uniformly random matrices with orthonormal columns."""
    left, _, right = np.linalg.svd(rng.standard_normal(shape), full_matrices=False)
    return left @ right


def _stable_lags(
    rng: np.random.Generator, n_regimes: int, order: int, dim: int
) -> NDArray:
    """Rotations whose sizes sum to less than 1, which makes them stable."""
    weights = np.arange(1, order + 1) / max(order * (order + 1) / 2, 1)
    sizes = rng.uniform(0.7, 0.9, (n_regimes, 1)) * weights
    return sizes[:, :, None, None] * _orthonormal(rng, n_regimes, order, dim, dim)
