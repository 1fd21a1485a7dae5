"""Simulated stochastic frontiers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import truncnorm
from sklearn.utils import Bunch

from skssm._utils.validation import (
    Seed,
    check_choice,
    check_integer,
    check_real,
    spawn_generators,
)
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.sample import PANELS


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
    u = _draw(rng, distribution, sigma_u, mu, determinants @ slopes)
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


def _draw(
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
