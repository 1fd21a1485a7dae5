"""Stochastic frontiers: do the intervals and the test of inefficiency hold their level?

Run ``python benchmarks/frontier_inference.py [coverage] [panels] [size] [nested]``.
"""

import sys
import warnings
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import load_produc, make_frontier
from skssm.frontier import BoundaryWarning, Translog

PANEL = {"entity_column": 0, "time_column": 1}


def produc_design():
    """Return the guide's model, and a simulator of data from its fit."""
    data = load_produc(as_frame=True).frame
    panel = {"entity_column": "state", "time_column": "year"}
    X = Translog(**panel).fit_transform(data[["state", "year", "pc", "pcap", "emp"]])
    model = StochasticFrontierRegressor(**panel).fit(X, np.log(data["gsp"]))
    frontier, states = model.predict_frontier(X), data["state"].factorize()[0]

    def simulate(seed):
        rng = np.random.default_rng(seed)
        u = np.abs(rng.normal(0, model.sigma_u_, states.max() + 1))[states]
        return X, frontier + rng.normal(0, model.sigma_v_, len(X)) - u, {"overall": u}

    return panel, simulate


def synthetic(seed, n_rows, n_columns=2, **truth):
    X, y, truth = make_frontier(
        n_rows, n_columns, random_state=seed, return_truth=True, **truth
    )
    parts = {name: truth[name] for name in ("transient", "persistent")}
    both = all(part.any() for part in parts.values())
    return X, y, {"overall": truth.inefficiency} | (parts if both else {})


def covered(model, simulate, seeds, parameters=("uncertain", "known")):
    """Return the share of each sample's rows that the 95% intervals cover."""
    shares = {}
    for seed in seeds:
        X, y, truth = simulate(seed)
        model.fit(X, y)
        for component, u in truth.items():
            for kind in parameters:
                ends = model.efficiency_interval(
                    X, y, component=component, parameters=kind
                )
                lower, upper = np.asarray(ends).T
                inside = (lower <= np.exp(-u)) & (np.exp(-u) <= upper)
                shares.setdefault(f"{component} {kind}", []).append(inside.mean())
    return shares


def report(title, shares):
    figures = (
        f"{name} {np.mean(values):.3f} ({np.std(values) / len(values) ** 0.5:.3f})"
        for name, values in shares.items()
    )
    print(f"{title}: {', '.join(figures)}", flush=True)


def coverage(n_samples=300):
    designs = {"the guide's Produc fit": produc_design()} | {
        f"{n} rows, sigma_u / sigma_v = {ratio}": (
            {},
            partial(synthetic, n_rows=n, sigma_v=0.2, sigma_u=0.2 * ratio),
        )
        for ratio in (2, 1)
        for n in (50, 200)
    }
    for title, (settings, simulate) in designs.items():
        model = StochasticFrontierRegressor(**settings)
        report(title, covered(model, simulate, range(n_samples)))
        model = StochasticFrontierSelector(**settings)
        report(
            "  selector", covered(model, simulate, range(n_samples // 3), ["uncertain"])
        )


def panels(n_samples=60):
    designs = {
        "true_random": {"sigma_w": 0.2},
        "true_fixed": {"sigma_w": 0.2},
        "four_component": {"sigma_w": 0.15, "sigma_h": 0.3},
    }
    for panel, truth in designs.items():
        simulate = partial(synthetic, n_rows=240, n_periods=6, panel=panel, **truth)
        model = StochasticFrontierRegressor(panel=panel, **PANEL)
        report(panel, covered(model, simulate, range(n_samples), ["uncertain"]))
    simulate = partial(synthetic, n_rows=240, n_periods=8, eta=0.05, sigma_v=0.05)
    model = StochasticFrontierRegressor(time_decay=True, **PANEL)
    report("time decay", covered(model, simulate, range(n_samples)))


def translog(inputs):
    pairs = combinations_with_replacement(inputs.T, 2)
    return np.column_stack([inputs, *(a * b for a, b in pairs)])


def rejected(make_columns, seeds, sigma_u=0.0, **settings):
    """Return the share of samples in which the 5% test finds inefficiency."""
    model, count = StochasticFrontierRegressor(**settings), 0
    for seed in seeds:
        X = make_columns(rng := np.random.default_rng(seed))
        y = rng.normal(size=len(X)) - np.abs(rng.normal(0, sigma_u, len(X)))
        count += model.fit(X, y).inefficiency_test().pvalue < 0.05
    return count / len(seeds)


def size(n_samples=1000):
    def normal(*shape):
        return lambda rng: rng.normal(size=shape)

    designs = {
        "30 rows, 2 terms": normal(30, 2),
        "60 rows, 2 terms": normal(60, 2),
        "60 rows, translog of 3 inputs": lambda rng: translog(rng.normal(size=(60, 3))),
        "60 rows, 9 uniform terms": lambda rng: rng.random((60, 9)),
        "60 rows, 9 dummies": lambda rng: np.eye(10)[np.arange(60) % 10, 1:],
        "150 rows, 2 terms (chi-squares)": normal(150, 2),
    }
    for title, columns in designs.items():
        print(f"{title}: size {rejected(columns, range(n_samples)):.3f}", flush=True)
    share = rejected(normal(1000, 4), range(n_samples // 2), determinants=[2, 3])
    print(f"1,000 rows, 2 determinants: size {share:.3f}")
    for n_rows in 100, 500:
        share = rejected(normal(n_rows, 2), range(n_samples // 5), sigma_u=2.0)
        print(f"{n_rows} rows, sigma_u / sigma_v = 2: power {share:.3f}")


def gaps_to_nested(X, y):
    """Return how far the truncated normal with decay lies below each nested model."""
    fits = [
        StochasticFrontierRegressor(law, time_decay=decay, **PANEL).fit(X, y)
        for law in ("truncated_normal", "half_normal", "exponential")
        for decay in (True, False)
    ]
    return [fit.log_likelihood_ - fits[0].log_likelihood_ for fit in fits[1:]]


def nested(n_samples=150):
    gaps = []
    for seed in range(n_samples):
        law = ("half_normal", "exponential", "normal")[seed % 3]
        shape = {"n_periods": 2 + seed % 5, "sigma_u": (0.1, 0.4)[seed % 2]}
        X, y = make_frontier(90, 2, distribution=law, random_state=seed, **shape)
        gaps.append(max(gaps_to_nested(X, y)))
    print(f"{np.sum(np.array(gaps) > 1e-6)} of {n_samples} fits are below a nested one")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, panels, size, nested)}
    warnings.simplefilter("ignore", BoundaryWarning)
    for name in sys.argv[1:] or parts:
        parts[name]()
