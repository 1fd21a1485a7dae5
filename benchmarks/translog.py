"""Monotonic translog frontiers: their time, their intervals, and new firms' fit.

Run ``python benchmarks/translog.py [speed] [coverage] [prediction]``.
"""

import sys
import warnings
from functools import partial

import numpy as np
from _measure import cpu_seconds
from sklearn.model_selection import GroupKFold, cross_val_score

from skssm import StochasticFrontierRegressor, log_likelihood_scorer
from skssm.datasets import load_produc
from skssm.frontier import TranslogFrontier


def simulate(n_rows, slopes, seed):
    """Return a Cobb-Douglas sample in levels, and its true efficiencies."""
    rng = np.random.default_rng(seed)
    logs = rng.normal(0, 0.5, (n_rows, len(slopes)))
    u = np.abs(rng.normal(0, 0.3, n_rows))
    y = np.exp(logs @ slopes + rng.normal(0, 0.1, n_rows) - u)
    return np.exp(logs), y, np.exp(-u)


def speed():
    for n_rows, n_inputs in (100, 3), (1000, 3), (1000, 8), (100_000, 3):
        times = []
        for seed in range(3):
            X, y, _ = simulate(n_rows, np.linspace(0, 0.3, n_inputs), seed)
            models = (TranslogFrontier(monotonic=m) for m in (False, True))
            times.append(cpu_seconds(*(partial(m.fit, X, y) for m in models)))
        free, held = np.transpose(times)
        print(
            f"{n_rows:,} rows, {n_inputs} inputs: {1e3 * np.median(held):.0f} ms, at "
            f"worst {np.max(held / free):.1f} times the free fit"
        )


def coverage():
    """The last input's true elasticity is on its constraint, or near it."""
    for n_rows, last in (100, 0.0), (100, 0.05), (400, 0.0), (400, 0.05):
        slopes, hits = np.array([0.6, 0.3, last]), []
        for seed in range(1000, 1200):
            X, y, truth = simulate(n_rows, slopes, seed)
            model = TranslogFrontier(monotonic=True).fit(X, y)
            values, errors = np.hsplit(model.elasticities(X).to_numpy(float)[:, :8], 2)
            covers = np.abs(values - [*slopes, slopes.sum()]) < 1.96 * errors
            lower, upper = model.efficiency_interval(X, y).T
            hits.append(
                [*covers.mean(axis=0), np.mean((lower < truth) & (truth < upper))]
            )
        *of_slopes, of_efficiency = np.mean(hits, axis=0)
        print(
            f"{n_rows} rows, elasticity {last}: elasticities {min(of_slopes):.3f} to "
            f"{max(of_slopes):.3f}, efficiencies {of_efficiency:.3f}"
        )


def prediction():
    states, y = load_produc(return_X_y=True, as_frame=True)
    X = states[["state", "year", "pc", "pcap", "emp"]]
    panel = StochasticFrontierRegressor(entity_column="state", time_column="year")
    folds = {"groups": X["state"], "cv": GroupKFold(6)}
    for monotonic in False, True:
        model = TranslogFrontier(panel, trend=True, monotonic=monotonic)
        scores = cross_val_score(model, X, y, scoring=log_likelihood_scorer, **folds)
        print(f"monotonic={monotonic}: {scores.mean():.3f} per row of held-out states")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, coverage, prediction)}
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or parts:
        parts[name]()
