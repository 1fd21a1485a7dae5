"""Frontier models by quadrature over u, sharing no code with the package."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import stats

from skssm.datasets import make_frontier

PANEL = {"entity_column": "firm", "time_column": "year"}
DECAY = PANEL | {"time_decay": True}
DRIVEN = {"determinants": ["z"]}
ONE_SIDED = "half_normal", "exponential", "truncated_normal"
# Every structure that the estimators accept, by name.
MODELS = {
    f"{distribution}-{name}": {"distribution": distribution} | structure
    for distribution in ONE_SIDED
    for name, structure in {
        "rows": {},
        "panel": PANEL,
        "decay": DECAY,
        "determinants": DRIVEN,
        "clustered-determinants": PANEL | DRIVEN,
    }.items()
} | {
    "random_effects": {"distribution": "random_effects"} | PANEL,
    "normal": {"distribution": "normal"},
    "normal-panel": {"distribution": "normal"} | PANEL,
    "cost-decay": {"distribution": "half_normal", "frontier": "cost"} | DECAY,
    "no-intercept": {"distribution": "exponential", "fit_intercept": False},
}
INEFFICIENT = [name for name, m in MODELS.items() if m["distribution"] in ONE_SIDED]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(400)


def simulate(settings, n_rows=400, n_features=2, seed=1, **truth):
    """Return a shuffled, unbalanced table from the model that `settings` describe."""
    distribution = settings.get("distribution", "half_normal")
    panel, driven = "entity_column" in settings, "determinants" in settings
    defaults = {
        "distribution": distribution,
        "frontier": settings.get("frontier", "production"),
        "mu": 0.3 * (distribution == "truncated_normal"),
        "n_periods": 5 if panel else 1,
        "eta": 0.1 * settings.get("time_decay", False),
        "determinant_coef": [0.5] * driven,
        "n_informative": 2,
    }
    X, y = make_frontier(n_rows, n_features, random_state=seed, **defaults | truth)
    names = ["firm", "year"] * panel + list("abcdefghij"[:n_features]) + ["z"] * driven
    X = pd.DataFrame(X, columns=names)
    rows = np.random.default_rng(seed).permutation(n_rows)[: int(0.85 * n_rows)]
    return X.iloc[rows], y[rows] - (not settings.get("fit_intercept", True))


class Quadrature:
    """The joint density of each firm's y and u, on a grid of u."""

    def __init__(self, estimates, settings, X, y):
        get, name = estimates.get, settings["distribution"]
        terms = [column for column in X if column not in ("firm", "year", "z")]
        e = y - get("intercept", 0) - X[terms].to_numpy() @ estimates[terms].to_numpy()
        e = -e if settings.get("frontier") == "cost" else e
        shared = "firm" in X and "z" not in X
        self.firm = pd.factorize(X["firm"])[0] if shared else np.arange(len(X))
        ages = (X["year"].max() - X["year"]).to_numpy() if "year" in X else 0 * e
        exposure = np.exp(get("eta", 0) * ages)[:, None]

        mu, scale = get("mu", 0), get("sigma_u", 0)
        if "z" in X:
            index = get("delta[intercept]") + get("delta[z]") * X[["z"]].to_numpy()
            truncated = name == "truncated_normal"
            mu, scale = (index, scale) if truncated else (0, np.exp(index / 2))
        # Cubes crowd the nodes near zero, and still reach far into the tail.
        t, mass = _NODES, _WEIGHTS
        if name != "random_effects":
            t, mass = (t + 1) / 2, mass / 2
        reach = 3 if name == "random_effects" else 20
        u, mass = reach * t**3, 3 * reach * t**2 * mass
        if name == "normal":
            u, mass = np.zeros(1), np.ones(1)
        elif name == "exponential":
            mass = mass * stats.expon.pdf(u, scale=scale)
        else:
            kept = 1 if name == "random_effects" else stats.norm.sf(0, mu, scale)
            mass = mass * stats.norm.pdf(u, mu, scale) / kept
        self.u = exposure * u
        sd = get("sigma_v")
        noise = -(((e[:, None] + self.u) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2
        members = self.firm == np.arange(self.firm.max() + 1)[:, None]
        self.prior = mass
        self.joint = np.exp(members @ noise) * mass
        self.log_likelihoods = np.log(self.joint.sum(axis=1))

    def expect(self, function):
        """Return the expectation of a function of each row's u, given y."""
        joint = self.joint[self.firm]
        return (joint * function(self.u)).sum(axis=1) / joint.sum(axis=1)


def assert_described_by(values, expected, atol):
    values = np.asarray(values)
    assert_allclose(values[:5], expected["first"], atol=atol)
    for name in "mean", "min", "max":
        assert_allclose(getattr(values, name)(), expected[name], atol=atol)


def jacobian(function, point, step=1e-5):
    """Differentiate by central differences; the variable is the first axis."""
    steps = step * np.eye(len(point))
    return np.array([function(point + s) - function(point - s) for s in steps]) / (
        2 * step
    )
