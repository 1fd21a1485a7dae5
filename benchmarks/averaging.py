"""Model averaging: the time of a default fit, and the error of its answer.

Run ``python benchmarks/averaging.py [OLD]``. OLD is a folder with a built copy of
another version of skssm, which then takes turns with this one on the same data.
``python benchmarks/averaging.py enumeration`` times each model beside a peer's fit.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from itertools import product

import numpy as np
from _measure import cpu_seconds

import skssm
from skssm import StochasticFrontierSelector
from skssm.datasets import make_frontier

# Rows, columns, and the correlation of neighboring columns.
DESIGNS = (500, 14, 0.7), (500, 50, 0.5), (300, 100, 0.5), (500, 40, 0.97)
REPEATS = 3
PEER_OPTIONS = (1, "exponential"), (2, "half_normal")
CRITERIA = "marginal_likelihood", "bic"


def simulate(n_rows, n_columns, correlation, seed=1):
    """Return correlated columns, of which eight have slopes from clear to doubtful."""
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(range(n_columns), range(n_columns)))
    X = rng.normal(size=(n_rows, n_columns)) @ np.linalg.cholesky(correlation**lags).T
    slopes = np.r_[0.4, 0.3, 0.2, 0.1, 0.08, 0.06, 0.05, 0.04] * np.sqrt(500 / n_rows)
    signal = X[:, rng.choice(n_columns, 8, replace=False)] @ slopes
    noise = rng.normal(0, 0.3, n_rows)
    return X, 1 + signal + noise - np.abs(rng.normal(0, 0.7, n_rows))


def measure(design, settings):
    """Fit once, after a small fit that loads whatever is loaded on first use."""
    warnings.simplefilter("ignore")
    X, y = simulate(*design)
    StochasticFrontierSelector().fit(X[:, :3], y)
    start = time.process_time()
    selector = StochasticFrontierSelector(**settings).fit(X, y)
    middle = time.process_time()
    selector.efficiency_interval(X, y)
    return {
        "fit": middle - start,
        "interval": time.process_time() - middle,
        "n_models": selector.n_models_,
        "inclusion": selector.inclusion_probabilities_.tolist(),
    }


def in_new_process(design, settings, **variables):
    """Measure with one thread, and with these environment variables."""
    here = os.path.dirname(os.path.dirname(skssm.__file__))
    usual = {"PYTHONPATH": here, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--measure", json.dumps([design, settings])]
    output = subprocess.check_output(command, env=os.environ | usual | variables)
    return json.loads(output)


def report(design, settings, variants, truth=None):
    """Print medians for this version and each variant, which take turns."""
    runs = {name: [] for name in ("this version", *variants)}
    for _ in range(REPEATS):
        for name, results in runs.items():
            results.append(in_new_process(design, settings, **variants.get(name, {})))
    print("{} rows, {} columns, correlation {}".format(*design), settings or "")
    ours = np.median([run["fit"] for run in runs["this version"]])
    for name, results in runs.items():
        fit, interval = (
            np.median([r[k] for r in results]) for k in ("fit", "interval")
        )
        line = f"  {name}: {fit:.2f} s ({fit / ours:.2f} times), "
        line += f"{results[0]['n_models']:,} models, intervals {interval:.2f} s"
        if truth is not None:
            line += f", worst error {np.abs(results[0]['inclusion'] - truth).max():.4f}"
        print(line, flush=True)


def reference(design):
    """Enumerate if that can be done, or else sample far longer from another seed."""
    longer = {"inclusion_tol": 0.002, "max_models": 10**6, "random_state": 1}
    settings = {"search": "exhaustive"} if design[1] < 16 else longer
    return np.array(measure(design, settings)["inclusion"])


def enumeration():
    """Time all subsets of 14 columns, against the peer's fit of the whole table."""
    from sfa import sf_model

    warnings.simplefilter("ignore")
    for (option, distribution), n_rows in product(PEER_OPTIONS, (300, 500, 2000)):
        ratios = []
        for seed in range(3):
            X, y = make_frontier(
                n_rows,
                14,
                n_informative=4,
                distribution=distribution,
                random_state=seed,
            )
            with_ones = np.c_[np.ones(n_rows), X]
            peer = partial(sf_model.fit, with_ones, y, n_rows, 1, option)
            selector = partial(
                StochasticFrontierSelector, distribution, search="exhaustive"
            )
            (before,) = cpu_seconds(peer, repeat=5)
            fits = (partial(selector(criterion=c).fit, X, y) for c in CRITERIA)
            ours = np.array(cpu_seconds(*fits, repeat=1)) / 2**14
            ratios.append((before + cpu_seconds(peer, repeat=5)[0]) / 2 / ours)
        for criterion, values in zip(CRITERIA, np.transpose(ratios), strict=True):
            print(
                f"{distribution}, {n_rows:,} rows, {criterion}: "
                f"{np.median(values):.0f} times as fast, at worst {values.min():.0f}",
                flush=True,
            )


def main(old=None):
    # Dask gives its workers this setting, under which freed memory is not reused.
    variants = {"trimmed heap": {"MALLOC_TRIM_THRESHOLD_": "65536"}}
    if old:
        variants["old version"] = {"PYTHONPATH": old}
    report(DESIGNS[0], {"search": "exhaustive"}, variants)
    for design in DESIGNS:
        report(design, {}, variants, reference(design))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    elif sys.argv[1:] == ["enumeration"]:
        enumeration()
    else:
        main(*sys.argv[1:])
