"""Frontier models by quadrature over u, sharing no code with the package."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import signal, stats

from skssm.datasets import make_frontier

PANEL = {"entity_column": "firm", "time_column": "year"}
DECAY = PANEL | {"time_decay": True}
SERIAL = PANEL | {"serial_correlation": True}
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

TRUE_RANDOM, TRUE_FIXED, FOUR = (
    PANEL | {"panel": name} for name in ("true_random", "true_fixed", "four_component")
)
NOISY = {"noise_determinants": ["s"]}
WANG = {"distribution": "truncated_normal", "scale_determinants": ["z", "s"]} | DRIVEN
# The models that `Quadrature` does not cover, for `JointGrid`.
EXTENDED = {
    "rayleigh": {"distribution": "rayleigh"},
    "rayleigh-decay": {"distribution": "rayleigh"} | DECAY,
    "rayleigh-both": {"distribution": "rayleigh"} | DRIVEN | NOISY,
    "noise": NOISY,
    "noise-panel": {"distribution": "exponential"} | PANEL | NOISY,
    "noise-decay": {"distribution": "truncated_normal"} | DECAY | NOISY,
    "wang": WANG | NOISY,
    "true_random": TRUE_RANDOM,
    "true_random-both": {"distribution": "exponential"} | TRUE_RANDOM | DRIVEN | NOISY,
    "true_random-mu": {"distribution": "truncated_normal"} | TRUE_RANDOM | DRIVEN,
    "true_fixed": TRUE_FIXED,
    "true_fixed-cost": {"distribution": "exponential", "frontier": "cost"} | TRUE_FIXED,
    "true_fixed-both": TRUE_FIXED | DRIVEN | NOISY,
    "four_component": FOUR,
    "four_component-cost": {"frontier": "cost"} | FOUR | DRIVEN,
}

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
    if kind := settings.get("panel"):
        sigma_h = 0.5 * (kind == "four_component")
        defaults |= {"panel": kind, "sigma_w": 0.15, "sigma_h": sigma_h}
    X, y = make_frontier(n_rows, n_features, random_state=seed, **defaults | truth)
    names = ["firm", "year"] * panel + list("abcdefghij"[:n_features]) + ["z"] * driven
    X = pd.DataFrame(X, columns=names)
    if "noise_determinants" in settings:
        X["s"], more = np.random.default_rng(seed + 1).normal(size=(2, n_rows))
        y = y + 0.1 * np.exp(X["s"].to_numpy() / 2) * more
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


class JointGrid:
    """One firm's y, inefficiency and effect, summed on grids, for any of the models.

    A row's own u and the firm's h lie on the midpoints `u`. Axes are the effect c, and
    then u.
    """

    def __init__(self, estimates, settings, X, y, last_year=4, step=0.004):
        get, name = estimates.get, settings.get("distribution", "half_normal")
        self.panel, self.step = settings.get("panel", "persistent"), step
        e = y - get("intercept", 0) - X[["a", "b"]].to_numpy() @ estimates[["a", "b"]]
        e = np.asarray(-e if settings.get("frontier") == "cost" else e)

        def driven(prefix, otherwise, link):
            if f"{prefix}[intercept]" not in estimates:
                return np.full(len(X), otherwise)
            slopes = sum(get(f"{prefix}[{c}]", 0) * X[c].to_numpy() for c in X)
            return link(get(f"{prefix}[intercept]") + slopes)

        def root(index):
            return np.exp(index / 2)

        truncated = name == "truncated_normal"
        sd = driven("log_var_v", get("sigma_v"), root)
        scale = driven("log_var_u" if truncated else "delta", get("sigma_u"), root)[
            :, None
        ]
        mu = driven("delta", get("mu"), np.array)[:, None] if truncated else 0
        self.u = u = step * (np.arange(round(6 / step)) + 0.5)
        laws = {
            "exponential": stats.expon(0, scale),
            "rayleigh": stats.rayleigh(0, scale),
        }
        law = laws.get(name, stats.truncnorm(-mu / scale, np.inf, mu, scale))
        prior = law.cdf(u + step / 2) - law.cdf(u - step / 2)
        self.exposure = np.exp(get("eta", 0) * (last_year - np.array(X.get("year", 0))))
        self.exposure = self.exposure * np.ones(len(X))
        self.prior_mean = (
            self.exposure * law.mean()[:, 0] + get("sigma_h", 0) * (2 / np.pi) ** 0.5
        )
        if self.panel == "persistent":  # one row, or rows that share u
            errors = e[:, None] + self.exposure[:, None] * u
            joint = stats.norm.pdf(errors, 0, sd[:, None]).prod(axis=0) * prior[0]
            self.density, self.joint = joint.sum(), joint / joint.sum()
            return
        self.c = c = e.max() + np.arange(-2, 2, 5 * step)
        errors = e[:, None, None] - c[:, None] + u
        self.own = np.exp(-((errors / sd[:, None, None]) ** 2) / 2) * prior[:, None]
        rows = self.own.sum(axis=-1)
        self.own /= np.maximum(rows[..., None], 1e-300)
        self.h = np.zeros((len(c), len(u)))
        if self.panel == "four_component":
            self.h = stats.norm.pdf(c[:, None] + u, 0, get("sigma_w"))
            self.h *= stats.halfnorm.pdf(u, 0, get("sigma_h")) * step
            effect = self.h.sum(axis=1)
            self.h /= np.maximum(effect[:, None], 1e-300)
        else:
            fixed = self.panel == "true_fixed"
            effect = len(X) if fixed else stats.norm.pdf(c, 0, get("sigma_w"))
        joint = (
            (rows / sd[:, None] / np.sqrt(2 * np.pi)).prod(axis=0) * effect * 5 * step
        )
        self.density, self.joint = joint.sum(), joint / joint.sum()

    def law(self, row, component="overall"):
        """Return the values and probabilities of a row's inefficiency, given y."""
        if self.panel == "persistent":
            return self.exposure[row] * self.u, self.joint
        if component == "persistent":
            return self.u, self.joint @ self.h
        if component == "transient" or not self.h.any():
            return self.u, self.joint @ self.own[row]
        total = self.joint @ signal.fftconvolve(self.own[row], self.h, axes=1)
        return self.step * (1 + np.arange(len(total))), total.clip(0)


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
