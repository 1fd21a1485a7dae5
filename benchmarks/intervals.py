"""Switching models: do forecast and bootstrap intervals hold their level?

Run ``python benchmarks/intervals.py [forecast] [bootstrap]``.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace
from skssm.datasets import load_macrodata, make_switching

LEVELS = (0.2, 0.5, 0.8, 0.9, 0.95, 0.99)
MACRO = load_macrodata(as_frame=True).data
GROWTH = (400 * np.log(MACRO[["realgdp", "cpi", "m1", "realinv"]]).diff())[1:]
RATES = MACRO[["tbilrate", "unemp"]][1:]


def fitted(X, n_components=2, **settings):
    return SwitchingStateSpace(n_components, random_state=0, **settings).fit(X)


def own_paths(model, X, y, steps, n_paths, rng):
    """Continue a series by the model's equations, without the package's simulator.

    A hidden state is not known at the end of X, so this serves models without one.
    """
    data = (X,) if y is None else (X, y)
    if y is None:
        coefs, means, past = model.ar_coefs_, model.intercepts_, X.to_numpy()
        roots = np.linalg.cholesky(model.state_covariances_)
    else:
        coefs, means = model.ar_coefs_[..., None, None], model.intercept_[:, None]
        roots, past = np.sqrt(model.variances_)[:, None, None], y.to_numpy()[:, None]
    regimes = rng.choice(len(means), n_paths, p=model.filter(*data).proba[-1])
    lags = past[None, : -coefs.shape[1] - 1 : -1].repeat(n_paths, axis=0)
    is_mean = (
        getattr(model, "form", "") == "mean"
    )  # with one lag, whose regime is known
    lags -= is_mean * means[regimes, None]
    df = getattr(model, "df_", np.inf)
    for _ in range(steps):
        thresholds = model.transmat_.cumsum(axis=1)[regimes, :-1]
        regimes = (rng.random((n_paths, 1)) > thresholds).sum(axis=1)
        shocks = rng.normal(size=(n_paths, means.shape[1]))
        if df < np.inf:
            shocks *= np.sqrt(df / rng.chisquare(df, (n_paths, 1)))
        rows = np.einsum("nlij,nlj->ni", coefs[regimes], lags) + means[regimes]
        rows += np.einsum("nij,nj->ni", roots[regimes], shocks)
        lags = np.hstack([(rows - is_mean * means[regimes])[:, None], lags[:, :-1]])
        yield rows


def forecast(steps=24, n_paths=200_000):
    print("Largest error of coverage, over 6 levels, 24 steps and all channels")
    rng, rate = np.random.default_rng(1), RATES["tbilrate"]
    cases = {
        "var": (fitted(RATES, model="var", order=2), RATES, None),
        "var, 3 regimes": (fitted(GROWTH, 3, model="var"), GROWTH, None),
        "var, t": (fitted(RATES, model="var", distribution="student_t"), RATES, None),
    }
    for form in "intercept", "mean":
        for law in "normal", "student_t":
            model = MarkovSwitchingRegressor(
                order=1, form=form, distribution=law, random_state=0
            )
            cases[f"regressor, {form}, {law}"] = model.fit(None, rate), None, rate
    for name in "dynamics", "observations":
        cases[name] = fitted(RATES, model=name), RATES, None
    for name, (model, X, y) in cases.items():
        result = model.forecast(*((X,) if y is None else (X, y)), steps)
        ends = np.array([result.interval(level) for level in LEVELS])
        if hasattr(model, "loadings_"):
            paths = result.sample(n_paths, 1).swapaxes(0, 1)
        else:
            paths = own_paths(model, X, y, steps, n_paths, rng)
        held = [
            [((low < rows) & (rows < high)).mean(axis=0) for low, high in ends[:, :, k]]
            for k, rows in enumerate(paths)
        ]
        print(f"  {name:32} {np.abs(held - np.array(LEVELS)[:, None]).max():.4f}")


def designs():
    """Models taken as true, with their series' length. The first shaped the default."""
    for name, X, settings in [
        (
            "growth, inflation, rate",
            GROWTH[["realgdp", "cpi"]].join(RATES["tbilrate"]),
            {},
        ),
        ("money, unemployment", GROWTH[["m1"]].join(RATES["unemp"]), {}),
        ("inflation, 2 lags", GROWTH[["cpi"]], {"order": 2}),
        (
            "investment, rate, t",
            GROWTH[["realinv"]].join(RATES["tbilrate"]),
            {"distribution": "student_t"},
        ),
    ]:
        yield name, fitted(X.to_numpy(), model="var", **settings), len(X)
    for name in "var", "dynamics":
        X = make_switching(400, 3, model=name, stay_probability=0.95, random_state=7)[0]
        size = {} if name == "var" else {"state_dim": 2}
        yield f"simulated {name}", fitted(X, model=name, **size), len(X)


def parts(result):
    frequencies = np.linspace(0, 0.5, 6)
    for part in result, result.impulse_responses(8), result.regime_spectra(frequencies):
        yield from ((name, part) for name in part.estimates)


def bootstrap():
    print("95% intervals: mean and worst entry's coverage, by default | by percentiles")
    for design, truth, n_rows in designs():
        # A hidden state takes ten times as long to fit.
        n_series, n_resamples = (100, 100) if truth.model == "var" else (30, 40)
        start = truth.bootstrap(truth.sample(n_rows, 0)[0], 5, random_state=0)
        true = {name: part.estimates[name] for name, part in parts(start)}
        hits, widths = defaultdict(list), []
        for seed in range(1000, 1000 + n_series):
            X, regimes = truth.sample(n_rows, seed)
            model = SwitchingStateSpace(**truth.get_params() | {"outlier_ratio": None})
            overlap = (regimes == [[0], [1]]) @ model.fit(X).predict_proba(X)
            order = linear_sum_assignment(overlap, maximize=True)[1]
            for name, part in parts(model.bootstrap(X, n_resamples)):
                ends = [part.interval(name), part.interval(name, method="percentile")]
                ends = np.array(ends)[:, :, order]
                lower, upper = (
                    ends[..., order] if name == "transmat" else ends
                ).swapaxes(0, 1)
                # An entry that is constant, or that does not exist, has no interval.
                is_open = (upper - lower > 1e-9).all(axis=0) & np.isfinite(true[name])
                is_hit = (lower <= true[name]) & (true[name] <= upper)
                hits[name].append(np.where(is_open, is_hit, np.nan).reshape(2, -1))
                widths.extend(np.divide(*(upper - lower))[is_open])
        print(f"{design}: the default is {np.nanmedian(widths):.2f} times as wide")
        for name, found in hits.items():
            shares = np.nanmean(found, axis=0)
            if np.isfinite(shares).any():
                figures = (f"{np.nanmean(x):.2f} {np.nanmin(x):.2f}" for x in shares)
                print(f"  {name:20}", " | ".join(figures), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in sys.argv[1:] or ["forecast", "bootstrap"]:
        {"forecast": forecast, "bootstrap": bootstrap}[job]()
