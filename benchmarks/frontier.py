"""Stochastic frontiers: speed beside two peers, memory, and missed maxima.

Run ``python benchmarks/frontier.py [speed] [panels] [inference] [memory] [maxima]``.
"""

import sys
import time
import warnings
from functools import partial
from itertools import product

import numpy as np
from _measure import cpu_seconds, peak_megabytes
from scipy.optimize import minimize
from scipy.special import log_ndtr
from sklearn.base import clone

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import make_frontier
from skssm.frontier import BoundaryWarning
from skssm.frontier._results import null_law

PANELS = "persistent", "true_random", "true_fixed", "four_component"
PEER_OPTIONS = {"exponential": 1, "half_normal": 2}


def simulate(n_rows, n_columns=14, distribution="half_normal"):
    return make_frontier(
        n_rows, n_columns, n_informative=4, distribution=distribution, random_state=0
    )


def speed():
    from panelsfa import CrossSectionalSFA
    from sfa import sf_model

    def peer(X, y, distribution):
        with_ones = np.c_[np.ones(len(y)), X]
        return sf_model.fit(with_ones, y, len(y), 1, PEER_OPTIONS[distribution])

    def peer_on_subsets(X, y, distribution):
        for subset in subsets:
            peer(X[:, subset], y, distribution)

    subsets = np.random.default_rng(0).random((32, 14)) < 0.5
    for distribution in PEER_OPTIONS:
        print(distribution)
        X, y = simulate(500, distribution=distribution)
        selector = partial(
            StochasticFrontierSelector, distribution, search="exhaustive"
        )
        bic, marginal, some, full = cpu_seconds(
            partial(selector(criterion="bic").fit, X, y),
            partial(selector().fit, X, y),
            partial(peer_on_subsets, X, y, distribution),
            partial(peer, X, y, distribution),
        )
        compare("all 16,384 models, per model", bic / 2**14, some / len(subsets))
        compare("the same, against the peer's fit of all columns", bic / 2**14, full)
        print(f"  marginal likelihood: {marginal / bic:.2f} times BIC's time")
        model = StochasticFrontierRegressor(distribution)
        for n_rows, repeat in (500, 20), (100_000, 3):
            X, y = simulate(n_rows, distribution=distribution)
            jobs = partial(model.fit, X, y), partial(peer, X, y, distribution)
            compare(f"one fit, {n_rows:,} rows", *cpu_seconds(*jobs, repeat=repeat))
    X, y = simulate(500)
    jobs = (
        partial(StochasticFrontierRegressor().fit, X, y),
        partial(CrossSectionalSFA().fit, np.c_[np.ones(500), X], y),
    )
    compare("one fit, 500 rows", *cpu_seconds(*jobs, repeat=10), peer="panelsfa")


def compare(work, ours, theirs, peer="stochastic-frontier-analysis"):
    print(
        f"  {work}: {ours * 1e3:.2f} ms, {peer} {theirs * 1e3:.1f} ms "
        f"({theirs / ours:.1f} times as fast)"
    )


def panels():
    """Time the models with firm effects beside the persistent one, on 43 firms."""
    truth = {"panel": "four_component", "sigma_w": 0.1, "sigma_h": 0.25}
    X, y = make_frontier(344, 3, n_periods=8, sigma_v=0.12, random_state=0, **truth)
    models = [
        StochasticFrontierRegressor(entity_column=0, time_column=1, panel=kind)
        for kind in PANELS
    ]
    fits = cpu_seconds(*(partial(model.fit, X, y) for model in models), repeat=10)
    intervals = cpu_seconds(*(partial(m.efficiency_interval, X, y) for m in models))
    for kind, fit, interval in zip(PANELS, fits, intervals, strict=True):
        print(
            f"{kind}: fit {fit * 1e3:.1f} ms ({fit / fits[0]:.1f} times the first), "
            f"intervals {interval * 1e3:.0f} ms"
        )


def inference():
    """Time the default errors, the first intervals and the slowest tests."""
    ids = {"entity_column": 0, "time_column": 1}
    shapes = (344, 3, 8), (816, 14, 17), (3000, 6, 5), (50_000, 10, 10)
    for kind, (n_rows, n_columns, n_periods) in product(PANELS, shapes):
        if n_rows > 3000 and kind in ("true_random", "four_component"):
            continue
        truth = {"panel": kind, "sigma_w": 0.1 * (kind != "persistent")}
        truth["sigma_h"] = 0.25 * (kind == "four_component")
        X, y = make_frontier(
            n_rows, n_columns, n_periods=n_periods, random_state=1, **truth
        )
        model = StochasticFrontierRegressor(panel=kind, **ids)
        plain = clone(model).set_params(standard_errors="hessian")
        hessian, fit, interval = cpu_seconds(
            partial(plain.fit, X, y),
            partial(model.fit, X, y),
            partial(model.efficiency_interval, X, y),
        )
        print(
            f"{kind}, {n_rows:,} rows: fit {fit * 1e3:.0f} ms, {fit / hessian:.2f} "
            f"times the Hessian's; intervals {interval / fit:.1f} times the fit"
        )
    wang = {"distribution": "truncated_normal", "scale_determinants": [2]}
    slow = [(wang, 58, 1), (ids | {"panel": "four_component"}, 150, 5)]
    slow += [(ids | {"distribution": "truncated_normal", "time_decay": True}, 150, 5)]
    for (settings, n_rows, n_periods), seed in product(slow, range(3)):
        X, y = make_frontier(n_rows, 3, n_periods=n_periods, random_state=seed)
        model = StochasticFrontierRegressor(**settings).fit(X, y)
        null_law._simulate.cache_clear()
        (seconds,) = cpu_seconds(model.inefficiency_test, repeat=1)
        print(f"test, {n_rows} rows, {settings}: {seconds:.1f} s")


def memory():
    X, y = simulate(100_000, 30)
    selector = StochasticFrontierSelector()
    start = time.process_time()
    peak = peak_megabytes(partial(selector.fit, X, y))
    print(
        f"selector, 100,000 rows and 30 columns: {peak:.0f} MB, "
        f"{selector.n_models_:,} models, {time.process_time() - start:.0f} s"
    )


def negative_log_likelihood(theta, X, y, distribution):
    """The textbook densities, written apart from the package's."""
    e = y - X @ theta[:-2]
    v, u = np.exp(np.clip(theta[-2:], -12, 5))
    if distribution == "exponential":
        return -np.sum(e / u + (v / u) ** 2 / 2 + log_ndtr(-e / v - v / u) - np.log(u))
    s = np.hypot(u, v)
    log_normal = -((e / s) ** 2) / 2 - np.log(s * np.sqrt(np.pi / 2))
    return -np.sum(log_normal + log_ndtr(-e * u / (v * s)))


def best_interior_maximum(X, y, distribution, shares):
    """Run BFGS from starts that give inefficiency these shares of the variance."""
    X = np.c_[np.ones(len(y)), X]
    coef = np.linalg.lstsq(X, y)[0]
    spread = np.std(y - X @ coef)
    mean, sd = (1, 1) if distribution == "exponential" else (0.8, 0.6)
    best = -np.inf
    for share in shares:
        v, u = spread * np.sqrt(1 - share), spread * np.sqrt(share) / sd
        start = np.r_[coef[0] + mean * u, coef[1:], np.log([v, u])]
        found = minimize(negative_log_likelihood, start, (X, y, distribution))
        stationary = np.abs(found.jac).max() < 1e-3
        if stationary and np.exp(found.x[-2:]).min() > 0.01 * spread:
            best = max(best, -found.fun)
    return best


def shortfalls(distribution, seeds, shares):
    """Return how far each fit to 30 rows lies below the best interior maximum."""
    gaps = []
    for seed in seeds:
        X, y = make_frontier(30, 2, distribution=distribution, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=BoundaryWarning):
            model = StochasticFrontierRegressor(distribution).fit(X, y)
        best = best_interior_maximum(X, y, distribution, shares)
        gaps.append(best - model.log_likelihood_)
    return np.array(gaps)


def maxima():
    shares = np.r_[np.linspace(0.05, 0.95, 16), 0.97, 0.98, 0.99, 0.997]
    for distribution in PEER_OPTIONS:
        gaps = shortfalls(distribution, range(200), shares)
        print(
            f"{distribution}, 200 fits to 30 rows, {len(shares)} starts each: "
            f"{np.isfinite(gaps).sum()} have an interior maximum, "
            f"{(gaps > 1e-6).sum()} missed"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, panels, inference, memory, maxima)}
    # Models that lack a needed column can end on a boundary.
    warnings.simplefilter("ignore", BoundaryWarning)
    for name in sys.argv[1:] or parts:
        parts[name]()
