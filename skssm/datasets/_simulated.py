"""A simulator for each family."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import truncnorm
from sklearn.utils import Bunch

from skssm._utils.validation import (
    Seed,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    spawn_generators,
)
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.sample import PANELS
from skssm.patches._input.parameters import check_noise_covariance, check_scales
from skssm.switching import SwitchingStateSpace


def make_frontier(
    n_samples: int = 200,
    n_features: int = 5,
    *,
    n_informative: int = 3,
    distribution: str = "half_normal",
    frontier: str = "production",
    sigma_v: float = 0.2,
    sigma_u: float = 0.5,
    mu: float = 0.0,
    n_periods: int = 1,
    eta: float = 0.0,
    panel: str = "persistent",
    sigma_w: float = 0.0,
    sigma_h: float = 0.0,
    determinant_coef: ArrayLike = (),
    return_truth: bool = False,
    random_state: Seed = None,
) -> tuple[Any, ...]:
    """Simulate ``y = 1 + X coef + v - u``, or ``+ u`` for a cost frontier.

    Parameters
    ----------
    n_samples : int, default=200
        The number of rows.
    n_features : int, default=5
        The number of the frontier's candidate columns, which are standard normal.
    n_informative : int, default=3
        How many of them, from the first, have a slope: 1, 1/2, 1/3, ....
    distribution, frontier : str
        As in :class:`~skssm.StochasticFrontierRegressor`.
    sigma_v, sigma_u, mu : float, default=0.2, 0.5 and 0
        The scale of the noise, the scale of u, and the truncated normal's location.
    n_periods : int, default=1
        If above 1, each firm has this many rows (the last may have fewer), and X
        begins with two more columns: the firm and the period.
    eta : float, default=0
        A firm's u is multiplied by ``exp(-eta (period - last period))``.
    panel : str, default="persistent"
        As in :class:`~skssm.StochasticFrontierRegressor`. Under the other three kinds,
        each row has its own u.
    sigma_w, sigma_h : float, default=0
        The scales of a firm's normal effect, which those kinds have, and of its
        half-normal persistent inefficiency, which only "four_component" has.
    determinant_coef : array-like of shape (n_determinants,), default=()
        Slopes of standard normal determinants, which become the last columns of X.
        They add to `mu` for the truncated normal, and otherwise to ``log sigma_u^2``.
        Each row then has its own u.
    return_truth : bool, default=False
        Whether to return what generated the data.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    X : ndarray of shape (n_samples, n_columns)
    y : ndarray of shape (n_samples,)
    truth : Bunch
        Only if `return_truth`: ``intercept``, ``coef`` and each row's ``inefficiency``,
        which is the sum of its ``transient`` and ``persistent`` parts.

    Examples
    --------
    >>> from skssm.datasets import make_frontier
    >>> X, y = make_frontier(120, 3, n_periods=6, random_state=0)
    >>> X.shape, y.shape
    ((120, 5), (120,))
    """
    check_integer(n_samples, "n_samples", 1)
    check_integer(n_features, "n_features", 1)
    check_integer(n_informative, "n_informative", 0)
    check_integer(n_periods, "n_periods", 1)
    check_choice(distribution, "distribution", DISTRIBUTIONS)
    check_choice(frontier, "frontier", ("production", "cost"))
    check_real(sigma_v, "sigma_v", 0)
    check_real(sigma_u, "sigma_u", 0, closed="neither")
    if check_real(mu, "mu") and distribution != "truncated_normal":
        raise ValueError("mu applies only to distribution='truncated_normal'.")
    check_choice(panel, "panel", PANELS)
    if check_real(sigma_w, "sigma_w", 0) and panel == "persistent":
        raise ValueError("sigma_w does not apply to panel='persistent'.")
    if check_real(sigma_h, "sigma_h", 0) and panel != "four_component":
        raise ValueError("sigma_h applies only to panel='four_component'.")
    (rng,) = spawn_generators(random_state, 1)

    ranks = np.arange(1, n_features + 1)
    coef = (ranks <= n_informative) / ranks
    features = rng.standard_normal((n_samples, n_features))
    slopes = np.atleast_1d(np.asarray(determinant_coef, dtype=float))
    determinants = rng.standard_normal((n_samples, len(slopes)))
    firm, period = np.divmod(np.arange(n_samples), n_periods)
    u = _inefficiency(rng, distribution, sigma_u, mu, determinants @ slopes)
    is_shared = panel == "persistent" and n_periods > 1 and not slopes.size
    if is_shared:
        u = u[firm]
    u = u * np.exp(-check_real(eta, "eta") * (period - period.max()))
    y = 1 + features @ coef + sigma_v * rng.standard_normal(n_samples)
    w, h = rng.standard_normal((2, n_samples))[:, firm] * [[sigma_w], [sigma_h]]
    transient, persistent = (0 * u, u) if is_shared else (u, np.abs(h))
    u = transient + persistent
    y += w + (u if frontier == "cost" else -u)
    identifiers = [firm, period] if n_periods > 1 else []
    X = np.column_stack([*identifiers, features, determinants])
    if return_truth:
        parts = {"transient": transient, "persistent": persistent}
        return X, y, Bunch(intercept=1.0, coef=coef, inefficiency=u, **parts)
    return X, y


def _inefficiency(
    rng: np.random.Generator, name: str, sigma_u: float, mu: float, index: NDArray
) -> NDArray:
    if name == "truncated_normal":
        center = mu + index
        return truncnorm.ppf(
            rng.random(len(index)), -center / sigma_u, np.inf, center, sigma_u
        )
    scale = sigma_u * np.exp(index / 2)
    if name == "exponential":
        return rng.exponential(scale)
    if name == "rayleigh":
        return rng.rayleigh(scale)
    u = rng.normal(0, scale) * (name != "normal")
    return np.abs(u) if name == "half_normal" else u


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


def make_patches(
    n_samples: int = 1000,
    n_features: int = 9,
    *,
    n_components: int = 3,
    scales: int | ArrayLike = 8,
    noise_covariance: float | ArrayLike | None = None,
    return_truth: bool = False,
    random_state: Seed = None,
) -> tuple[NDArray, NDArray] | tuple[NDArray, NDArray, Bunch]:
    """Draw heavy-tailed vectors from the model of `GSMPatchCovariance`.

    Each component has its own random orientation, and eigenvalues that fall by a
    factor of 100 and average 1. Components are equally likely, and so are scales.

    Parameters
    ----------
    n_samples : int, default=1000
        Number of rows.
    n_features : int, default=9
        Length of a flattened patch, d.
    n_components : int, default=3
        Number of components, K.
    scales : int or array-like of shape (J,), default=8
        The grid of scales or its size, as in :class:`~skssm.GSMPatchCovariance`.
    noise_covariance : float or array-like of shape (d, d), default=None
        Variance or covariance of the added noise. None adds none.
    return_truth : bool, default=False
        Whether to return the clean rows and the parameters too.
    random_state : int, RandomState or Generator, default=None
        Seed of the parameters and the draws.

    Returns
    -------
    X : ndarray of shape (n_samples, d)
        The noisy rows, with mean zero.
    components : ndarray of shape (n_samples,)
        The component of each row.
    truth : Bunch
        Only with `return_truth`: ``clean`` (n_samples, d), ``covariances``
        (K, d, d) and ``scales`` (J,), whose mean is 1.

    Examples
    --------
    >>> from skssm.datasets import make_patches
    >>> X, components = make_patches(500, noise_covariance=0.1, random_state=0)
    >>> X.shape
    (500, 9)
    """
    n = check_integer(n_samples, "n_samples", 1)
    d = check_integer(n_features, "n_features", 1)
    k = check_integer(n_components, "n_components", 1)
    grid, noise = check_scales(scales), check_noise_covariance(noise_covariance, d)
    grid = grid / grid.mean()
    (rng,) = spawn_generators(random_state, 1)

    spectrum = np.geomspace(100, 1, d)
    roots = np.linalg.qr(rng.normal(size=(k, d, d))).Q
    roots *= np.sqrt(spectrum / spectrum.mean())
    components = rng.integers(k, size=n)
    clean = rng.normal(size=(n, d)) * np.sqrt(rng.choice(grid, (n, 1)))
    for component, root in enumerate(roots):
        clean[components == component] = clean[components == component] @ root.T
    X = clean + rng.multivariate_normal(np.zeros(d), noise, n, check_valid="ignore")
    if not return_truth:
        return X, components
    return X, components, Bunch(clean=clean, covariances=roots @ roots.mT, scales=grid)
