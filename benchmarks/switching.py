"""Speed, memory and bootstrap coverage of SwitchingStateSpace, beside its peers.

    python benchmarks/switching.py [speed] [memory] [coverage]

Times are CPU seconds on one thread. The default is the first two.
"""

import logging
import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from _measure import cpu_seconds, peak_megabytes
from hmmlearn.hmm import GaussianHMM
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching


def report(work, ours, peer, target):
    print(
        f"{work:58} {1e3 * ours:8.1f} ms, peer {1e3 * peer:8.1f} ms:"
        f" {peer / ours:5.1f}x (target {target})"
    )


def one_regime_smoother(model, X):
    """statsmodels' smoother for the first regime alone."""
    n_channels, dim = model.loadings_.shape[-2:]
    smoother = KalmanSmoother(n_channels, dim)
    smoother.bind(X)
    smoother["design"] = model.loadings_.reshape(-1, n_channels, dim)[0]
    smoother["obs_cov"] = model.noise_covariance_
    smoother["transition"] = model.ar_coefs_[0, 0]
    smoother["selection"] = np.eye(dim)
    smoother["state_cov"] = model.state_covariances_[0]
    smoother.initialize_known(model.initial_means_[0], model.initial_covariances_[0])
    return smoother


def time_smoothing(name, n_regimes, dim, n_channels, n_rows, target):
    X, _, truth = make_switching(
        n_rows,
        n_channels,
        n_components=n_regimes,
        model=name,
        state_dim=dim,
        return_truth=True,
        random_state=0,
    )
    model = truth.model
    peer = one_regime_smoother(model, X).smooth
    times = cpu_seconds(
        lambda: model.smooth(X), peer, repeat=1 if n_channels > 99 else 15
    )
    work = f"smooth, {name}, {n_regimes} regimes, state {dim}, {n_rows} x {n_channels}"
    report(work, *times, target)


def time_switching_autoregression():
    truth = SwitchingStateSpace.from_parameters(
        "var",
        transmat=[[0.98, 0.02], [0.04, 0.96]],
        intercepts=[[0.5], [-0.5]],
        ar_coefs=[[[[0.7]]], [[[0.2]]]],
        state_covariances=[[[0.5]], [[2.0]]],
    )
    X, _ = truth.sample(10_000, random_state=0)
    model, fits = SwitchingStateSpace(model="var", random_state=0), []

    def peer():
        fits.append(
            MarkovRegression(X[1:], 2, exog=X[:-1], switching_variance=True).fit()
        )

    times = cpu_seconds(lambda: model.fit(X), peer)
    report("default fit, switching AR(1), 10000 rows", *times, "20x")
    print(
        f"  log-likelihood {model.filter(X).log_likelihood:.4f}, peer {fits[0].llf:.4f}"
    )


def time_hidden_markov_iteration(n_iterations=30):
    X, _ = make_switching(
        15_000, 14, n_components=4, model="var", order=0, random_state=0
    )
    model = SwitchingStateSpace(
        4, model="var", order=0, n_init=1, max_iter=n_iterations, tol=0, random_state=0
    )
    # The peer starts from given parameters, so only our time includes a start.
    peer = GaussianHMM(4, "full", n_iter=n_iterations, tol=-np.inf, init_params="")
    model.fit(X)
    peer.startprob_, peer.transmat_ = model.startprob_, model.transmat_
    peer.means_, peer.covars_ = model.intercepts_, model.state_covariances_
    times = np.divide(
        cpu_seconds(lambda: model.fit(X), lambda: peer.fit(X)), n_iterations
    )
    report("EM iteration, var of order 0, 4 regimes, 15000 x 14", *times, "2x")


def speed():
    for name in ("observations", "dynamics"):
        time_smoothing(name, 2, 2, 10, 1000, "1.5x")
        time_smoothing(name, 3, 4, 64, 2000, "2.5x")
        time_smoothing(name, 3, 4, 256, 2000, "none")
    time_switching_autoregression()
    time_hidden_markov_iteration()


def memory():
    for name in ("observations", "dynamics", "var"):
        X, _ = make_switching(1_000_000, 10, model=name, random_state=0)
        model = SwitchingStateSpace(model=name, n_init=1, max_iter=2, random_state=0)
        peaks = [
            f"{method} {peak_megabytes(partial(getattr(model, method), X)):.0f} MB"
            for method in ("fit", "smooth", "score")
        ]
        print(f"1000000 x 10, {name}:", ", ".join(peaks), "(target 2000 MB)")


def coverage(n_series=25, n_resamples=100, level=0.9):
    """How often the intervals hold the truth, over all entries and series."""
    for name in ("observations", "dynamics", "var"):
        drawn = make_switching(1, 4, model=name, return_truth=True, random_state=0)
        truth = drawn[2].model
        noise_type = "full" if name == "var" else "spherical"
        moments, above = truth.regime_moments(), np.triu_indices(4, 1)
        targets = {
            "transmat": (truth.transmat_, np.diag_indices(2)),
            "covariance": (moments.covariance, (..., *np.triu_indices(4))),
            "correlation": (moments.correlation, (..., *above)),
            "partial_correlation": (moments.partial_correlation, (..., *above)),
        }
        hits = defaultdict(list)
        for seed in range(n_series):
            X, _ = truth.sample(1000, random_state=seed)
            model = clone(truth).set_params(noise_type=noise_type, random_state=seed)
            result = model.fit(X).bootstrap(X, n_resamples)
            for method in ("percentile", "basic", "normal"):
                for quantity, (value, entries) in targets.items():
                    lower, upper = result.interval(quantity, level, method)
                    hits[quantity, method].append(
                        ((lower <= value) & (value <= upper))[entries]
                    )
        print(f"{name}: coverage of {level:.0%} intervals over {n_series} series")
        print(
            pd.Series({key: np.mean(x) for key, x in hits.items()}).unstack().round(3)
        )


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", ConvergenceWarning)
    parts = {job.__name__: job for job in (speed, memory, coverage)}
    for part in sys.argv[1:] or ["speed", "memory"]:
        parts[part]()
