"""Speed, maxima and memory of SwitchingStateSpace.

    python benchmarks/switching.py [part ...]

The parts are speed, regimes, diagonal, dynamax, gaps, methods, maxima and memory;
the default is "speed" and "memory". Times are CPU seconds on one thread.
"maxima" needs series that cannot be distributed, in the folder that
SKSSM_REFERENCE_DATA names. Whole fits on large inputs are in search.py.
"""

import json
import logging
import os
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from _measure import cpu_seconds, peak_megabytes
from hmmlearn.hmm import GaussianHMM
from scipy.optimize import linear_sum_assignment
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import confusion_matrix
from statsmodels.datasets import macrodata
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from skssm import SwitchingStateSpace
from skssm._utils.buffers import reusing_buffers
from skssm.datasets import make_switching
from skssm.switching._fit.m_step import m_step
from skssm.switching._fit.scaling import Scaling
from skssm.switching._model.inference import Smoother, expect

N_STEPS = 5  # of EM, timed together


def report(work, ours, peer, target):
    print(
        f"{work:58} {1e3 * ours:8.1f} ms, peer {1e3 * peer:8.1f} ms:"
        f" {peer / ours:5.1f}x (target {target})"
    )


def simulate(n_rows, n_channels, count, seed, **settings):
    """A model, and rows from it."""
    X, _, truth = make_switching(
        n_rows,
        n_channels,
        n_components=count,
        return_truth=True,
        random_state=seed,
        **settings,
    )
    return truth.model, X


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
    model, X = simulate(n_rows, n_channels, n_regimes, 0, model=name, state_dim=dim)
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
    report("default fit, switching AR(1), 10000 rows", *times, "50x")
    print(f"  log-likelihood {model.log_likelihood_:.4f}, peer {fits[0].llf:.4f}")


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
    for name, target in (("observations", "9x"), ("dynamics", "15x")):
        time_smoothing(name, 2, 2, 10, 1000, "5x")
        time_smoothing(name, 3, 4, 64, 2000, target)
        time_smoothing(name, 3, 4, 256, 2000, "none")
    time_switching_autoregression()
    time_hidden_markov_iteration()


def show_ratios(title, measure, names, sizes, seeds=(0, 1, 2)):
    """Print the range over the seeds of each ratio that `measure` gives, by size."""
    ratios = {
        (*size, seed): measure(*size, seed) for size, seed in product(sizes, seeds)
    }
    table = pd.DataFrame(ratios.values(), pd.MultiIndex.from_tuples(ratios))
    ranges = table.rename_axis([*names, "seed"]).groupby(names).agg(["min", "max"])
    print(title, ranges.round(2).to_string(), sep="\n")
    print("Over all:", table.agg(["min", "max"]).round(2).to_string(), sep="\n")


def regimes():
    def measure(n_rows, n_channels, count, dim, seed):
        jobs = []
        for name in ("observations", "dynamics"):
            model, X = simulate(
                n_rows, n_channels, count, seed, model=name, state_dim=dim
            )
            jobs.append(partial(model.smooth, X))
        return {"smooth": np.divide(*cpu_seconds(*jobs, repeat=5))}

    show_ratios(
        'The time of "observations" over that of "dynamics" (target 2)',
        measure,
        ["rows", "channels", "regimes", "state"],
        [(500, 12, 12, 8), (1420, 30, 12, 8), (4200, 6, 7, 6), (500, 12, 20, 4)],
    )


def em_steps(model, X):
    """Steps as a fit takes them. A fit's own iterations mix these with L-BFGS."""
    passes, constraints = model._as_fitted(X, None)
    scaling = Scaling(passes.series.rows, constraints)
    start, is_diagonal = (
        scaling.start_from(passes.parameters),
        model.noise_type != "full",
    )

    @reusing_buffers()
    def steps():
        for _ in range(N_STEPS):
            sums = expect(scaling.rows, start, Smoother(True), is_diagonal)
            m_step(start, sums, scaling.constraints)

    return steps


def diagonal():
    def measure(n_rows, n_channels, count, seed):
        X = simulate(n_rows, n_channels, count, seed, model="var", order=0)[1]
        model = SwitchingStateSpace(count, model="var", order=0, noise_type="diag")
        model.set_params(n_init=1, max_iter=2, random_state=seed).fit(X)
        options = {"n_iter": N_STEPS, "tol": -np.inf, "implementation": "scaling"}
        peer = GaussianHMM(count, "diag", init_params="", **options)
        peer.startprob_, peer.transmat_ = model.startprob_, model.transmat_
        peer.means_ = model.intercepts_
        peer.covars_ = model.state_covariances_.diagonal(0, 1, 2)
        steps, peer_fit, proba, peer_proba = cpu_seconds(
            em_steps(model, X),
            partial(peer.fit, X),
            partial(model.predict_proba, X),
            partial(peer.predict_proba, X),
            repeat=7,
        )
        return {"EM step": peer_fit / steps, "predict_proba": peer_proba / proba}

    show_ratios(
        "A diagonal hidden Markov model: times as fast as hmmlearn's faster variant",
        measure,
        ["rows", "channels", "regimes"],
        [
            (2000, 3, 3),
            (10_000, 8, 4),
            (25_000, 20, 5),
            (20_000, 30, 8),
            (100_000, 5, 3),
        ],
    )


def dynamax_jobs(model, X):
    """dynamax's compiled smoother and EM step for the same model, in its float32."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    import jax
    from dynamax.hidden_markov_model import GaussianHMM, LinearAutoregressiveHMM

    count, order, n_channels, _ = model.ar_coefs_.shape
    arrays = {
        "initial_probs": model.startprob_,
        "transition_matrix": model.transmat_,
        "emission_covariances": model.state_covariances_,
    }
    rows, lags = jax.numpy.asarray(X), None
    if order:
        peer = LinearAutoregressiveHMM(count, n_channels, order)
        arrays["emission_biases"] = model.intercepts_
        arrays["emission_weights"] = np.dstack(model.ar_coefs_.swapaxes(0, 1))
        lags = peer.compute_inputs(rows)
    else:
        peer, arrays["emission_means"] = (
            GaussianHMM(count, n_channels),
            model.intercepts_,
        )
    start, properties = peer.initialize(**jax.tree.map(jax.numpy.asarray, arrays))
    state = peer.initialize_m_step_state(start, properties)

    def proba(parameters, rows, lags):
        return peer.smoother(parameters, rows, lags).smoothed_probs

    def step(parameters, rows, lags):
        sums = jax.tree.map(lambda x: x[None], peer.e_step(parameters, rows, lags)[0])
        return peer.m_step(parameters, properties, sums, state)[0]

    def compiled(function):
        run = jax.jit(function).lower(start, rows, lags).compile()
        return lambda: jax.block_until_ready(run(start, rows, lags))

    return compiled(proba), compiled(step)


def dynamax():
    def measure(n_rows, count, order, seed):
        model, X = simulate(n_rows, 64, count, seed, model="var", order=order)
        X = X.astype(np.float32)
        steps, proba, peer_proba, peer_step = cpu_seconds(
            em_steps(model, X),
            partial(model.predict_proba, X),
            *dynamax_jobs(model, X),
            repeat=7,
        )
        step = steps / N_STEPS
        return {"EM step": peer_step / step, "predict_proba": peer_proba / proba}

    show_ratios(
        "64 channels of float32: times as fast as dynamax, once compiled (target 1)",
        measure,
        ["rows", "regimes", "order"],
        [(10_000, 4, 0), (5000, 10, 0), (40_000, 3, 0), (10_000, 4, 1), (10_000, 2, 2)],
        seeds=(0, 1),
    )


def gaps():
    def measure(n_rows, n_channels, count, order, seed):
        model, X = simulate(n_rows, n_channels, count, seed, model="var", order=order)
        holed = np.where(np.random.default_rng(seed).random(X.shape) < 0.1, np.nan, X)
        methods = model.score, model.predict_proba, model.smooth
        return {
            job.__name__: np.divide(*cpu_seconds(partial(job, holed), partial(job, X)))
            for job in methods
        }

    show_ratios(
        '"var" with a tenth of the entries missing: its time over that without',
        measure,
        ["rows", "channels", "regimes", "order"],
        [(5000, 12, 2, 2), (3000, 6, 3, 1), (20_000, 4, 2, 2)],
    )


def methods():
    """Milliseconds for each public method, without gaps and with a tenth missing."""
    calls = {
        name: partial(lambda name, model, X: getattr(model, name)(X), name)
        for name in (
            *("score", "transform", "predict", "decode", "filter", "smooth", "impute"),
            *("one_step", "sufficient_statistics", "forecast", "visits"),
        )
    }
    calls["sample"] = lambda model, X: model.sample(len(X))
    calls["summary"] = lambda model, X: model.summary()
    calls["regime_moments"] = lambda model, X: model.regime_moments()
    times = {}
    for name in ("observations", "dynamics", "var"):
        for shape in ((50, 5), (10_000, 12)):
            sizes = {"n_components": 3, "model": name, "order": 2, "state_dim": 3}
            X, _, truth = make_switching(
                *shape, **sizes, return_truth=True, random_state=0
            )
            gaps = np.random.default_rng(0).random(shape) < 0.1
            for label, data in (("full", X), ("gaps", np.where(gaps, np.nan, X))):
                jobs = [partial(call, truth.model, data) for call in calls.values()]
                times[name[:3], shape[0], label] = 1e3 * np.array(cpu_seconds(*jobs))
    print(pd.DataFrame(times, list(calls)).round(1).to_string())


def timed_fit(model, X):
    return cpu_seconds(lambda: model.fit(X), repeat=1)[0]


def hard_series(data, name):
    """The default fit's gap to the best known and its quality, per 1,000 rows."""
    settings, X = json.loads(str(data[f"{name}_settings"])), data[f"{name}_X"]
    keys = "transmat", "ar_coefs", "state_covariances", "loadings", "noise_covariance"
    arrays = {key: data[f"{name}_{key}"] for key in keys}
    truth = SwitchingStateSpace.from_parameters(settings["model"], **arrays)
    model = SwitchingStateSpace(**settings, random_state=0)
    seconds, new = timed_fit(model, X), truth.sample(4000, random_state=99)[0]
    overlap = confusion_matrix(data[f"{name}_regimes"], model.predict(X))
    return {
        "gap": 1e3 * (data[f"{name}_best_log_likelihood"] / len(X) - model.score(X)),
        "accuracy": overlap[linear_sum_assignment(-overlap)].sum() / len(X),
        "held out, less the truth": 1e3 * (model.score(new) - truth.score(new)),
        "seconds": seconds,
    }


def dynamic_factors():
    columns = ["realgdp", "realcons", "realinv", "realgovt", "realdpi", "cpi"]
    X = np.log(macrodata.load_pandas().data[columns]).diff().dropna().to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    for dim, order in ((1, 1), (1, 2), (2, 1), (2, 2), (3, 1)):
        model = SwitchingStateSpace(
            1, model="dynamics", state_dim=dim, order=order, noise_type="diag"
        ).set_params(fit_intercept=False, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            peer = DynamicFactor(X, dim, order).fit(disp=False)
        print(
            f"{dim} factors, {order} lags: log-likelihood "
            f"{model.fit(X).log_likelihood_:.3f}, DynamicFactor {peer.llf:.3f}"
        )


def maxima():
    dynamic_factors()
    folder = Path(os.environ["SKSSM_REFERENCE_DATA"], "switching")
    with np.load(folder / "hard.npz") as data:
        rows = {name: hard_series(data, name) for name in data["names"]}
    print(pd.DataFrame(rows).T.round(3).to_string())
    X = np.load(folder / "eeg_eye_state.npz")["signals"][:4000]
    for name in ("observations", "dynamics"):
        model = SwitchingStateSpace(model=name, state_dim=2, random_state=0)
        seconds = timed_fit(model, X)
        print(f"EEG, {name}: {seconds:.1f} s, converged {model.converged_}")


def memory():
    for name in ("observations", "dynamics", "var"):
        X, _ = make_switching(1_000_000, 10, model=name, random_state=0)
        model = SwitchingStateSpace(
            model=name, state_dim=2, n_init=1, max_iter=2, random_state=0
        )
        peaks = [
            f"{method} {peak_megabytes(partial(getattr(model, method), X)):.0f} MB"
            for method in ("fit", "smooth", "score")
        ]
        print(f"1000000 x 10, {name}:", ", ".join(peaks), "(target 2000 MB)")


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", ConvergenceWarning)
    jobs = speed, regimes, diagonal, dynamax, gaps, methods, maxima, memory
    parts = {job.__name__: job for job in jobs}
    for part in sys.argv[1:] or ["speed", "memory"]:
        parts[part]()
