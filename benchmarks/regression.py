"""MarkovSwitchingRegressor and the autoregressions' filter, beside their peers.

    python benchmarks/regression.py [part ...]

The parts are cases, long, hmm, methods, coverage, selection and orders; the default is
the first three. Times are CPU seconds on one thread. "cases" needs the folder of
reference data in SKSSM_REFERENCE_DATA.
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
from _measure import cpu_seconds
from hmmlearn.hmm import GaussianHMM
from scipy.special import expit
from sklearn.model_selection import GridSearchCV, GroupKFold
from statsmodels.tsa.api import MarkovAutoregression, MarkovRegression

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace
from skssm.datasets import make_switching

TRUTH = {
    "intercept": [-1.0, 1.5],
    "coef": [1.0, -0.5],
    "ar_coefs": [0.5, 0.2],
    "variance": [0.5, 1.5],
    "transmat": [0.95, 0.1],
    "transition_coefs": [3.0, 1.0, -2.2, 0.7],
}


def report(work, ours, peer, target, remark=""):
    print(
        f"{work:56} {1e3 * ours:9.3f} ms, peer {1e3 * peer:9.3f} ms:"
        f" {peer / ours:6.1f}x (target {target}) {remark}"
    )


def simulate(n_rows, form, has_covariate, seed, second_lag=0.0):
    """Draw X and y from TRUTH."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["x", "z"])
    to_first = np.tile(TRUTH["transmat"], (n_rows, 1))
    if has_covariate:
        logits = np.reshape(TRUTH["transition_coefs"], (2, 2))
        to_first = expit(logits[:, 0] + np.outer(X["z"], logits[:, 1]))
    regimes, uniforms = np.zeros(n_rows, dtype=int), rng.random(n_rows)
    for t in range(1, n_rows):
        regimes[t] = uniforms[t] >= to_first[t, regimes[t - 1]]
    intercepts, coefs, lags, variances = (
        np.take(TRUTH[name], regimes) for name in list(TRUTH)[:4]
    )
    means = intercepts + coefs * X["x"].to_numpy()
    y = np.sqrt(variances) * rng.normal(size=n_rows) + means * (form == "intercept")
    for t in range(2, n_rows):
        y[t] += lags[t] * y[t - 1] + second_lag * y[t - 2]
    return X if has_covariate else X[["x"]], y + means * (form == "mean")


def statsmodels_fit(model, X, y):
    """The peer's default fit of the same model, with Gaussian noise."""
    y, order, covariates = np.asarray(y), model.order, model.transition_columns
    exog = X.drop(columns=covariates)
    switches = [name not in (model.shared_columns or ()) for name in exog]
    lags_switch = "ar_coefs" not in model.shared
    first = 0 if model.form == "mean" else order
    options = {
        "k_regimes": model.n_components,
        "trend": "c" if model.fit_intercept else "n",
        "switching_variance": "variance" not in model.shared,
        "exog_tvtp": np.c_[np.ones(len(y)), X[covariates]][first:]
        if covariates
        else None,
    }
    if model.form == "mean":
        options |= {"order": order, "switching_ar": lags_switch}
    else:
        lags = [np.roll(y, lag) for lag in range(1, order + 1)]
        exog, switches = (
            np.column_stack([exog, *lags]),
            switches + [lags_switch] * order,
        )
    if switches:
        options |= {"exog": np.asarray(exog)[first:], "switching_exog": switches}
    peer = MarkovAutoregression if model.form == "mean" else MarkovRegression
    return peer(y[first:], **options).fit()


def time_fit(work, model, X, y, target, repeat):
    fits = []
    times = cpu_seconds(
        lambda: model.fit(X, y),
        lambda: fits.append(statsmodels_fit(model, X, y)),
        repeat=repeat,
    )
    remark = f"log-likelihood {model.log_likelihood_:.3f}, peer {fits[0].llf:.3f}"
    report(work, *times, target, remark)


def cases():
    folder = Path(os.environ["SKSSM_REFERENCE_DATA"], "switching")
    reference = json.loads((folder / "regression_reference.json").read_text())
    for name, case in reference["cases"].items():
        spec = case["model"]
        table = pd.DataFrame(reference["data"][case["data"]]["columns"], dtype=float)
        table = table[spec["first_row"] :]
        switches = {
            "ar_coefs": spec["ar_switches"],
            "variance": spec["variance_switches"],
        }
        own = dict(zip(spec["exog"], spec["exog_switches"], strict=True))
        model = MarkovSwitchingRegressor(
            spec["n_regimes"],
            order=spec["order"],
            form=spec["form"],
            fit_intercept=spec["intercept"] != "none",
            shared=[key for key in switches if not switches[key]],
            shared_columns=[key for key in own if not own[key]],
            transition_columns=spec["transition_covariates"],
            distribution="normal" if spec["noise"] == "gaussian" else "student_t",
            random_state=0,
        )
        X = table[spec["exog"] + spec["transition_covariates"]]
        target = "5x" if spec["form"] == "mean" else "1x"
        time_fit(name, model, X, table[spec["y"]], target, repeat=3)


def regressor(form, has_covariate, **settings):
    settings = {"order": 1, "random_state": 0} | settings
    return MarkovSwitchingRegressor(
        form=form, transition_columns=["z"] * has_covariate, **settings
    )


def long():
    for form, has_covariate in product(("intercept", "mean"), (False, True)):
        work = f"fit, 10000 rows, form={form}{', with a covariate' * has_covariate}"
        data = simulate(10_000, form, has_covariate, 0)
        time_fit(
            work,
            regressor(form, has_covariate),
            *data,
            "30x",
            1 if has_covariate else 2,
        )


def hidden_markov(n_rows, n_channels, count, diagonal=False, **options):
    """One model, as ours and as hmmlearn's, and rows from it."""
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(count, n_channels, 2 * n_channels))
    covariances = roots @ roots.mT / (2 * n_channels) + 0.1 * np.eye(n_channels)
    model = SwitchingStateSpace.from_parameters(
        "var",
        transmat=0.95 * np.eye(count) + 0.05 / count,
        intercepts=rng.normal(size=(count, n_channels)) * 3 / np.sqrt(n_channels),
        state_covariances=covariances * np.eye(n_channels) if diagonal else covariances,
    )
    peer = GaussianHMM(count, "full", **options)
    peer.startprob_, peer.transmat_ = model.startprob_, model.transmat_
    peer.means_, peer.covars_ = model.intercepts_, model.state_covariances_
    return model, peer, model.sample(n_rows, 0)[0]


def time_calls(work, ours, peer, target, count):
    def repeated(job):
        return lambda: [job() for _ in range(count)]

    times = cpu_seconds(repeated(ours), repeated(peer), repeat=5)
    report(work, *np.divide(times, count), target)


def hmm():
    model, peer, X = hidden_markov(20, 30, 8)
    jobs = partial(model.score, X), partial(peer.score, X)
    time_calls("score, 20 x 30, 8 regimes", *jobs, "1.5x", 100)
    model, peer, X = hidden_markov(50_000, 1, 30, implementation="scaling")
    jobs = partial(model.predict_proba, X), partial(peer.predict_proba, X)
    time_calls("predict_proba, 50000 x 1, 30 regimes", *jobs, "2x", 1)
    for sizes in (200, 2, 2), (50_000, 1, 2), (20_000, 10, 4), (50_000, 1, 30):
        model, peer, X = hidden_markov(*sizes)
        jobs = partial(model.decode, X), partial(peer.predict, X)
        time_calls("decode, {} x {}, {} regimes".format(*sizes), *jobs, "1x", 5)
    model, peer, X = hidden_markov(20, 3, 2)
    for name in ("var", "dynamics", "observations"):
        truth = make_switching(1, 3, model=name, return_truth=True, random_state=0)[2]
        jobs = partial(truth.model.stream(X).update, X[0]), partial(peer.score, X[:1])
        time_calls(f"stream, one row of 3 channels, {name}", *jobs, "10x", 200)
    X = hidden_markov(20_000, 30, 8, diagonal=True)[2]
    model = SwitchingStateSpace(
        8, model="var", order=0, noise_type="diag", random_state=0
    )
    peer = partial(GaussianHMM, 8, "diag", random_state=0)
    times = cpu_seconds(lambda: model.fit(X), lambda: peer().fit(X))
    remark = (
        f"log-likelihood {model.log_likelihood_:.0f}, peer {peer().fit(X).score(X):.0f}"
    )
    report("default fit, 20000 x 30, diagonal, 8 regimes", *times, "2x", remark)


def methods():
    """Milliseconds of the methods of "var", without and with missing cells."""
    table = {}
    for sizes, share in product([(200, 3, 1), (20_000, 1, 4), (5000, 12, 2)], (0, 0.1)):
        n_rows, n_channels, order = sizes
        X, _ = make_switching(
            n_rows, n_channels, model="var", order=order, random_state=0
        )
        X[np.random.default_rng(0).random(X.shape) < share] = np.nan
        model = SwitchingStateSpace(model="var", order=order, random_state=0)
        names = ["fit", "score", "smooth", "impute", "decode", "one_step", "forecast"]
        times = cpu_seconds(*(partial(getattr(model, name), X) for name in names))
        table[*sizes, share] = dict(zip(names, np.multiply(times, 1e3), strict=True))
    table = pd.DataFrame(table).T.rename_axis(["rows", "channels", "order", "missing"])
    print(table.round(1).to_string())


def coverage(n_series=400):
    """How often 95% intervals hold the truth at 500 rows; the target is 92 to 97%."""
    for form, has_covariate, method in [
        ("intercept", False, "hessian"),
        ("intercept", False, "robust"),
        ("mean", False, "hessian"),
        ("intercept", True, "hessian"),
    ]:
        model, hits = regressor(form, has_covariate, standard_errors=method), []
        for seed in range(n_series):
            table = model.fit(*simulate(500, form, has_covariate, seed)).summary()
            truth = np.concatenate([TRUTH[name] for name in table.index.unique(0)])
            hits.append((table["lower"] <= truth) & (truth <= table["upper"]))
        shares = pd.DataFrame(hits).mean()
        print(
            f"form={form}, covariate={has_covariate}, {method}: {shares.mean():.3f}",
            shares.groupby(level=0, sort=False).mean().round(3).to_dict(),
        )


def selection(n_series=10):
    """How often `bic` picks the true two regimes and two lags, from 1-3 and 0-3."""
    for form in ("intercept", "mean"):
        hits = 0
        for seed in range(n_series):
            data = simulate(500, form, False, seed, second_lag=0.3)
            criteria = {
                (count, order): regressor(form, False, n_components=count, order=order)
                .fit(*data)
                .bic(*data)
                for count, order in product((1, 2, 3), range(4))
            }
            hits += min(criteria, key=criteria.get) == (2, 2)
        print(f"form={form}: {hits} of {n_series}")


def short_sequences(count, order, seed):
    """200 sequences of 25 rows and 3 channels, from stationary autoregressions."""
    rng = np.random.default_rng(seed)
    lags = np.array([[0.5], [-0.3]] if order == 1 else [[0.4, 0, 0.3], [-0.2, 0, 0.3]])
    x, regime = np.zeros((200, 125, 3)), rng.integers(count, size=200)
    for t in range(order, 125):
        regime = (regime + (rng.random(200) < 0.05)) % count
        past = np.einsum("sl,slc->sc", lags[regime], x[:, t - order : t][:, ::-1])
        x[:, t] = past + (1 + regime[:, None]) * rng.normal(size=(200, 3))
    return np.c_[np.arange(200).repeat(25), x[:, -25:].reshape(-1, 3)]


def orders(n_series=20):
    """How often `bic` and cross-validation pick the true order, from 0 to 4."""
    for count, order in product((1, 2), (1, 3)):
        model = SwitchingStateSpace(
            count, model="var", sequence_column=0, random_state=0
        )
        by_bic = by_folds = 0
        for seed in range(n_series):
            X = short_sequences(count, order, seed)
            criteria = [model.set_params(order=p).fit(X).bic(X) for p in range(5)]
            by_bic += np.argmin(criteria) == order
            grid = {"order": range(5)}
            search = GridSearchCV(model, grid, cv=GroupKFold(3), refit=False)
            by_folds += search.fit(X, groups=X[:, 0]).best_params_["order"] == order
        hits = f"bic {by_bic}, GroupKFold {by_folds}, of {n_series}"
        print(f"{count} regime(s), order {order}: {hits}", flush=True)


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    jobs = cases, long, hmm, methods, coverage, selection, orders
    parts = {job.__name__: job for job in jobs}
    for part in sys.argv[1:] or ["cases", "long", "hmm"]:
        parts[part]()
