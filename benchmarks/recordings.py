"""How well regimes agree with the labels of real recordings, beside hmmlearn's.

    python benchmarks/recordings.py [agreement] [tolerance] [labels] [counts] [FILE.npz]

The file holds <name>_train_X, whose first column labels the sequences, and
<name>_train_labels; "labels" also needs <name>_test_X and <name>_test_labels. By
default it is switching/recordings.npz in SKSSM_REFERENCE_DATA.
"""

import logging
import os
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _measure import cpu_seconds
from hmmlearn.hmm import GaussianHMM, PoissonHMM
from sklearn.metrics import adjusted_rand_score

from skssm import SwitchingStateSpace


def read(path, part="train"):
    with np.load(path) as file:
        names = [key[: -len(part) - 3] for key in file if key.endswith(f"_{part}_X")]
        return {
            name: (
                file[f"{name}_{part}_X"].astype(float),
                file[f"{name}_{part}_labels"].astype(int),
            )
            for name in names
        }


def count_stays(labels):
    return 1 + np.count_nonzero(np.diff(labels))


def are_counts(X):
    return bool((X[:, 1:] >= 0).all() and (X[:, 1:] % 1 == 0).all())


def our_model(X, labels, factor=1.0):
    """The guide's settings. `duration` is the labels' mean stay, times the factor."""
    n_channels = X.shape[1] - 1
    settings = {"order": 8 if n_channels == 1 else 2 if n_channels <= 8 else 1}
    if are_counts(X):
        settings = {"order": 0, "distribution": "poisson"}
    return SwitchingStateSpace(
        labels.max() + 1,
        model="var",
        duration=factor and factor * len(labels) / count_stays(labels),
        sequence_column=0,
        random_state=0,
        **settings,
    )


def peer_labels(X, labels):
    """Those of the likeliest of three starts, on standardized channels."""
    lengths = np.unique(X[:, 0], return_counts=True)[1]
    values = X[:, 1:].astype(int) if are_counts(X) else X[:, 1:] / X[:, 1:].std(axis=0)
    fits = []
    for seed in range(3):
        settings = {"n_iter": 100, "random_state": seed, "implementation": "scaling"}
        if are_counts(X):
            peer = PoissonHMM(labels.max() + 1, **settings)
        else:
            peer = GaussianHMM(labels.max() + 1, "full", **settings)
        try:
            peer.fit(values, lengths)
            fits.append((peer.score(values, lengths), peer.predict(values, lengths)))
        except ValueError:  # a start has broken down
            continue
    return max(fits, key=lambda fit: fit[0])[1] if fits else 0 * labels


def show(rows):
    table = pd.DataFrame(rows).T
    summary = table.agg(["mean", "median", "min"])
    print(pd.concat([table, summary]).round(2).to_string(), end="\n\n")


def agreement(path):
    """The adjusted Rand index, and the number of stays over that of the labels."""
    rows = {}
    for name, (X, labels) in read(path).items():
        found = our_model(X, labels).fit(X).predict(X)
        plain = our_model(X, labels, None).fit(X).predict(X)
        rows[name] = {
            "duration": adjusted_rand_score(labels, found),
            "without": adjusted_rand_score(labels, plain),
            "hmmlearn": adjusted_rand_score(labels, peer_labels(X, labels)),
            "stays": count_stays(found) / count_stays(labels),
        }
    show(rows)


def tolerance(path):
    """The adjusted Rand index when `duration` is off by a factor of three."""
    rows = {}
    for name, (X, labels) in read(path).items():
        rows[name] = {
            column: adjusted_rand_score(
                labels, our_model(X, labels, factor).fit(X).predict(X)
            )
            for column, factor in {"a third": 1 / 3, "three times": 3}.items()
        }
    show(rows)


def partial_labels(path):
    """Held-out accuracy, with 10 rows of every 100 labelled."""
    rows, training = {}, read(path)
    for name, (held, truth) in read(path, "test").items():
        X, labels = training[name]
        if X.shape[1] > 50:  # a tenth of the rows is too few for so many channels
            continue
        is_known = np.arange(len(X)) // 10 % 10 == 0
        known = np.where(is_known, labels, -1)
        alone = np.c_[np.arange(len(X)) // 100, X[:, 1:]][is_known]
        fits = {
            "duration": our_model(X, labels).fit(X, regimes=known),
            "without": our_model(X, labels, None).fit(X, regimes=known),
            "labelled rows alone": our_model(X, labels, None).fit(
                alone, regimes=labels[is_known]
            ),
        }
        rows[name] = {
            column: np.mean(model.predict(held) == truth)
            for column, model in fits.items()
        }
    show(rows)


def counts(path):
    """Default fits to simulated counts, against one start of PoissonHMM."""
    rows = {}
    sizes = [(500, 1, 2, 3.0), (2500, 27, 3, 0.1), (20_000, 10, 4, 1.0)]
    sizes += [(10_000, 100, 6, 0.3), (100_000, 3, 2, 5.0)]
    for seed, (n_rows, n_channels, n_regimes, rate) in enumerate(sizes):
        rng = np.random.default_rng(seed)
        regimes = np.cumsum(rng.random(n_rows) < 0.02) % n_regimes
        X = rng.poisson(
            rng.lognormal(np.log(rate), 0.8, (n_regimes, n_channels))[regimes]
        )
        ours = SwitchingStateSpace(
            n_regimes, model="var", order=0, distribution="poisson", random_state=0
        )
        peer = PoissonHMM(
            n_regimes, n_iter=100, implementation="scaling", random_state=0
        )
        fit = cpu_seconds(partial(ours.fit, X), partial(peer.fit, X), repeat=1)
        label = cpu_seconds(*(partial(m.predict_proba, X) for m in (ours, peer)))
        rows[f"{n_rows} x {n_channels}, {n_regimes} regimes"] = {
            "fit, times as fast": fit[1] / fit[0],
            "predict_proba": label[1] / label[0],
            "nats above the peer": ours.log_likelihood_ - peer.score(X),
        }
    show(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    parts = {"agreement": agreement, "tolerance": tolerance}
    parts |= {"labels": partial_labels, "counts": counts}
    folder = Path(os.environ.get("SKSSM_REFERENCE_DATA", "."), "switching")
    files = [word for word in sys.argv[1:] if word not in parts]
    for name in [word for word in sys.argv[1:] if word in parts] or parts:
        print(parts[name].__doc__)
        parts[name](files[0] if files else folder / "recordings.npz")
