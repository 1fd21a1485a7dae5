"""Series on which a fit easily stops short, or is led astray, reach their maximum."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.signal import lfilter
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from statsmodels.datasets import macrodata
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor
from statsmodels.tsa.statespace.structural import UnobservedComponents
from switching.oracle import MODELS, simulate

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching._fit.problem import Problem
from skssm.switching._fit.restarts import Restarts

nan = np.nan
seeds = pytest.mark.parametrize("seed", [0, 1])


def accuracy(model, X, regimes):
    agreement = (model.predict(X) == regimes).mean()
    return max(agreement, 1 - agreement)


@pytest.mark.parametrize("shared", [(), ("ar_coefs", "state_covariances")])
@pytest.mark.parametrize("seed", range(3))
def test_switching_means_under_a_hidden_autoregression(seed, shared):
    truth = SwitchingStateSpace.from_parameters(
        "dynamics",
        transmat=[[0.75, 0.25], [0.1, 0.9]],
        ar_coefs=np.tile([0.01, -0.06, -0.25, -0.21], 2).reshape(2, 4, 1, 1),
        state_covariances=[[[0.55]]] * 2,
        loadings=[[1.0]],
        noise_covariance=[[0.04]],
        intercepts=[[-0.36], [1.16]],
    )
    X, _ = truth.sample(1000, random_state=seed)
    model = SwitchingStateSpace(model="dynamics", order=4, shared=shared)
    model.set_params(random_state=seed).fit(X)
    assert model.score(X) > truth.score(X)
    assert_allclose(np.sort(model.intercepts_.ravel()), [-0.36, 1.16], atol=0.3)


@seeds
def test_a_smooth_signal_is_told_from_white_noise(seed):
    rng = np.random.default_rng(seed)
    signal = lfilter([1], [1, -1.7, 0.85**2], rng.normal(size=1200))[200:]
    X = (signal / signal.std() + rng.normal(0, 0.3, 1000))[:, None]
    model = SwitchingStateSpace(1, model="dynamics", order=2, random_state=0).fit(X)
    assert_allclose(model.ar_coefs_.ravel(), [1.7, -(0.85**2)], atol=0.1)
    assert model.noise_covariance_.item() == pytest.approx(0.09, rel=0.15)


@pytest.mark.parametrize(
    "settings",
    [
        {"order": 2, "fixed": {"ar_coefs": [[[2]], [[-1]]], "loadings": [[1]]}},
        {
            "fixed": {
                "ar_coefs": [[[1, 1], [0, 1]]],
                "loadings": [[1, 0]],
                "state_covariances": [[0, nan], [nan, nan]],
            }
        },
    ],
    ids=["lags", "velocity"],
)
def test_a_smooth_trend_starts_diffuse(settings):
    rng = np.random.default_rng(0)
    y = 500 + rng.normal(0, 0.1, 300).cumsum().cumsum() + rng.normal(0, 3, 300)
    peer = UnobservedComponents(y, "smooth trend", use_exact_diffuse=True)
    model = SwitchingStateSpace(1, model="dynamics", random_state=0, **settings)
    model.fit(y[:, None])
    found = model.noise_covariance_.item(), model.state_covariances_[0, -1, -1]
    assert_allclose(found, peer.fit(disp=False).params, rtol=0.01)


def test_a_state_larger_than_the_channels_fits_a_moving_average():
    y = lfilter([1, 0.8], [1, -0.5], np.random.default_rng(0).normal(size=600))
    truth = SwitchingStateSpace.from_parameters(
        "dynamics",
        transmat=[[1.0]],
        ar_coefs=[[[[0.5, 1], [0, 0]]]],
        state_covariances=[np.outer([1, 0.8], [1, 0.8])],
        loadings=[[1, 0]],
        noise_covariance=[[0]],
    )
    model = SwitchingStateSpace(1, model="dynamics", state_dim=2, random_state=0)
    assert model.fit(y[:, None]).score(y[:, None]) > truth.score(y[:, None])


@seeds
@pytest.mark.parametrize("is_cycle", [False, True])
def test_stages_that_follow_each_other(seed, is_cycle):
    rng, count = np.random.default_rng(seed), 6
    transmat = np.where(np.eye(count) + np.roll(np.eye(count), 1, axis=1), nan, 0)
    transmat[-1, 0] = nan if is_cycle else 0
    paths = [np.repeat(np.arange(count), rng.integers(4, 12, count)) for _ in range(20)]
    stages, angles = np.concatenate(paths), 2 * np.pi * rng.permutation(count) / count
    X = 4 * np.c_[np.cos(angles), np.sin(angles)][stages]
    runs = np.repeat(np.arange(20), [len(path) for path in paths])
    X = np.c_[X + rng.normal(size=X.shape), runs * (not is_cycle)]
    fixed = {"transmat": transmat} | (
        {} if is_cycle else {"startprob": np.eye(count)[0]}
    )
    model = SwitchingStateSpace(
        count, model="var", order=0, sequence_column=2, fixed=fixed, random_state=seed
    )
    labels = model.fit(X).predict(X)
    assert ((labels - labels[0]) % count == stages).mean() > 0.95


@pytest.mark.filterwarnings("ignore:Maximum Likelihood optimization failed")
@pytest.mark.parametrize(("dim", "order"), [(1, 2), (2, 1)])
def test_one_regime_is_a_dynamic_factor_model(dim, order):
    columns = ["realgdp", "realcons", "realinv", "realdpi", "cpi"]
    X = np.log(macrodata.load_pandas().data[columns]).diff().dropna().to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = SwitchingStateSpace(1, model="dynamics", state_dim=dim, noise_type="diag")
    model.set_params(order=order, fit_intercept=False, random_state=0).fit(X)
    assert (
        model.log_likelihood_ > DynamicFactor(X, dim, order).fit(disp=False).llf - 1e-3
    )


def test_a_maximum_on_the_stability_bound():
    y = lfilter([1], [1, -1.2, 0.25], np.random.default_rng(0).normal(size=300))
    model = SwitchingStateSpace(1, model="var", order=2, max_spectral_radius=0.8)
    model.set_params(fit_intercept=False).fit(y[:, None])

    def squares(root):  # of the lags with roots 0.8 and this one
        return np.square(y[2:] - (0.8 + root) * y[1:-1] + 0.8 * root * y[:-2]).mean()

    best = minimize(squares, 0.0)
    assert model.converged_
    assert model.state_covariances_.item() == pytest.approx(best.fun, rel=1e-4)


def test_switches_that_never_happen_are_not_expected():
    part = make_switching(200, 2, n_components=1, model="var", random_state=0)[0]
    X = np.vstack([np.c_[part + 50 * k, np.full(200, k)] for k in range(4)])
    model = SwitchingStateSpace(4, model="var", order=0, sequence_column=2, max_iter=40)
    assert model.set_params(random_state=0).fit(X).expected_durations_.min() > 1e4


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("share", [0.03, 0.5, "weekend"])
def test_a_two_valued_channel_does_no_harm(name, share):
    X, regimes = make_switching(500, 3, model=name, random_state=0)
    flag = np.arange(500) % 7 < 2
    if share != "weekend":
        flag = np.random.default_rng(0).random(500) < share
    frame = pd.DataFrame(X, columns=list("abc"))
    model = SwitchingStateSpace(model=name, n_init=3, tol=1e-3, random_state=0)
    expected = accuracy(model.fit(frame), frame, regimes)
    frame["gauge"] = np.float32(14.35) - np.float32(0.01) * flag
    assert accuracy(model.fit(frame), frame, regimes) > expected - 0.02


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("switches", [[300], [40, 90, 130, 250, 280, 420, 500]])
def test_a_lasting_flag_does_no_harm(name, switches):
    rng = np.random.default_rng(1)
    regimes = np.cumsum(rng.random(600) < 0.02) % 2
    flag = np.searchsorted(switches, np.arange(600)) % 2
    X = np.c_[rng.normal(size=(600, 3)) + 1.5 * regimes[:, None], flag]
    model = SwitchingStateSpace(model=name, order=int(name != "var"), random_state=0)
    assert accuracy(model.fit(X), X, regimes) > 0.97


def test_flags_alone_still_tell_the_regimes():
    rng = np.random.default_rng(0)
    regimes = np.cumsum(rng.random(600) < 0.02) % 2
    X = rng.random((600, 4)) < 0.2 + 0.6 * regimes[:, None]
    model = SwitchingStateSpace(model="var", order=0, random_state=0).fit(X)
    assert accuracy(model, X, regimes) > 0.95


@pytest.mark.parametrize("step", [0.01, 0.015, 0.02])
def test_rounded_channels_of_deficient_rank_are_no_collapsed_regime(step):
    rng = np.random.default_rng(0)
    regimes = np.cumsum(rng.random(1200) < 0.02) % 2
    sources = rng.normal(size=(1200, 5))
    sources[:, :2] *= np.where(regimes, 2.5, 1)[:, None]
    X = np.round(sources @ rng.normal(size=(5, 8)) / step) * step
    model = SwitchingStateSpace(model="var", order=0, random_state=0).fit(X)
    assert accuracy(model, X, regimes) > 0.95
    with pytest.warns(match="undefined"):
        partial = model.regime_moments().partial_correlation
    assert np.isnan(partial[:, ~np.eye(8, dtype=bool)]).all()


@pytest.mark.parametrize("name", MODELS[:2])
@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.filterwarnings("ignore:The best start did not converge")
def test_the_states_size_follows_the_data(name, dim):
    X, _, _ = simulate(1500, 8, model=name, state_dim=dim, random_state=1)
    model = SwitchingStateSpace(model=name, n_init=2, max_iter=4, random_state=0)
    assert model.fit(X).state_dim_ == model.ar_coefs_.shape[-1] == dim
    assert model.set_params(warm_start=True).fit(X[:100]).state_dim_ == dim


@pytest.mark.filterwarnings("ignore:The best start did not converge")
def test_a_state_that_is_too_small_for_the_data_is_reported():
    X = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(600, 10)), axis=0)
    with pytest.warns(UserWarning, match="10 or more directions"):
        model = SwitchingStateSpace(1, max_iter=1, random_state=0).fit(X)
    assert model.state_dim_ == 8


def test_the_starts_tell_whether_the_regimes_are_real():
    X, _ = make_switching(500, 2, model="var", random_state=0)
    model = SwitchingStateSpace(model="var", random_state=0).fit(X)
    assert model.start_log_likelihoods_[0] == model.log_likelihood_
    assert_allclose(model.start_log_likelihoods_[1], model.log_likelihood_, atol=0.01)
    assert model.start_agreements_.min() > 0.99
    noise = np.random.default_rng(0).normal(size=(500, 4))
    assert model.fit(noise).start_agreements_.min() < 0.9


@pytest.mark.parametrize("start", [3010, 7777])
def test_a_brief_regime_of_a_long_series_is_found(start):
    regimes = np.arange(12_000) // 500 % 2
    regimes[start : start + 40] = 2
    noise = np.random.default_rng(0).normal(size=(12_000, 1))
    X = noise * np.array([1, 3, 20])[regimes, None]
    model = SwitchingStateSpace(3, model="var", order=0, random_state=0).fit(X)
    assert (model.predict(X) == regimes)[start : start + 40].mean() > 0.9


def test_short_sequences_of_a_smooth_state_start_stationary():
    rng = np.random.default_rng(0)
    signal = lfilter([1], [1, -1.7, 0.85**2], rng.normal(size=(100, 225)))[:, 200:]
    y = signal / signal.std() + rng.normal(0, 0.2, signal.shape)
    X = np.c_[y.ravel(), np.repeat(np.arange(100), 25)]
    models = [
        SwitchingStateSpace(1, model="dynamics", order=order, sequence_column=1)
        for order in (1, 2, 3)
    ]
    scores = [model.set_params(random_state=0).fit(X).bic(X) for model in models]
    assert np.argmin(scores) == 1
    assert_allclose(models[1].ar_coefs_.ravel(), [1.7, -(0.85**2)], atol=0.1)


def test_a_brief_regime_that_is_not_loud_is_found():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        regimes, start = np.cumsum(rng.random(8000) < 0.02) % 2, rng.integers(7000)
        regimes[start : start + 40] = 2
        X = np.array([[-3, 0], [3, 0], [0, 3.5]])[regimes] + rng.normal(size=(8000, 2))
        model = SwitchingStateSpace(3, model="var", order=0, random_state=seed).fit(X)
        assert model.intercepts_[:, 1].max() > 3


def test_channels_that_start_late_or_end_early_are_no_regime():
    X, regimes = make_switching(400, 4, random_state=2)
    X[:200, 0] = X[200:, 1] = nan
    assert accuracy(SwitchingStateSpace(random_state=0).fit(X), X, regimes) > 0.98


def test_fixed_loadings_leave_the_fit_free_of_units():
    X, _ = make_switching(400, 4, model="dynamics", random_state=2)
    fixed = {"loadings": np.r_[np.eye(2), np.full((2, 2), nan)]}
    model = SwitchingStateSpace(model="dynamics", fixed=fixed, n_init=2, random_state=0)
    scores = [
        model.fit(X * [1, u, 1, 1]).log_likelihood_ + 400 * np.log(u) for u in (1, 1e6)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


ONE_ZERO = np.where(np.arange(16).reshape(4, 4) == 1, 0, nan)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("var", {"max_spectral_radius": 0.5}),
        ("dynamics", {"fixed": {"noise_covariance": ONE_ZERO}}),
        ("observations", {}),  # of levels, whose noise vanishes
    ],
)
def test_a_maximum_on_a_bound_counts_as_converged(name, settings):
    X, _ = make_switching(400, 4, model=name, random_state=2)
    model = SwitchingStateSpace(model=name, random_state=0, **settings)
    assert model.fit(X if settings else X.cumsum(axis=0)).converged_


def test_a_transient_in_the_first_rows_does_not_roughen_the_state():
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=400)
    shocks[0] = 60
    y = lfilter([1], [1, -1.9, 0.95**2], shocks) + rng.normal(0, 0.5, 400)
    model = SwitchingStateSpace(1, model="dynamics", order=2, random_state=0)
    model.fit(y[:, None])
    assert not model.initial_lag_covariances_.any()
    variance = model.state_covariances_.item() * model.loadings_.item() ** 2
    assert variance == pytest.approx(1, rel=0.3)


def lam_series(seed, n_rows=150):
    """Lam's model of growth: a switching drift, plus the change in a hidden cycle."""
    arrays = {
        "loadings": [[1, -1]],
        "ar_coefs": [[[[1.26, -0.35], [1, 0]]]] * 2,
        "state_covariances": [[[0.64, 0], [0, 0]]] * 2,
        "noise_covariance": [[0]],
    }
    truth = SwitchingStateSpace.from_parameters(
        "dynamics",
        transmat=[[0.45, 0.55], [0.05, 0.95]],
        intercepts=[[-1.3], [0.95]],
        **arrays,
    )
    fixed = arrays | {
        "ar_coefs": [[[nan, nan], [1, 0]]],
        "state_covariances": [[nan, 0], [0, 0]],
    }
    shared = "ar_coefs", "state_covariances"
    model = SwitchingStateSpace(model="dynamics", fixed=fixed, shared=shared)
    return truth, model, truth.sample(n_rows, seed)[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_low_mean_is_found_under_a_state_without_noise(seed):
    truth, model, X = lam_series(seed)
    model.set_params(random_state=seed).fit(X)
    assert model.noise_covariance_.item() == 0
    assert model.score(X) > truth.score(X)
    assert model.log_likelihood_ == pytest.approx(len(X) * model.score(X), abs=1e-4)


def test_a_state_without_noise_is_an_autoregression_of_levels():
    y = lfilter([1], [1, -0.99], np.random.default_rng(0).normal(size=500))
    fixed = {"loadings": [[1]], "noise_covariance": 0}
    model = SwitchingStateSpace(1, model="dynamics", fixed=fixed).fit(y[:, None])
    peer = ARIMA(y, order=(1, 0, 0)).fit()
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(peer.llf, abs=0.01)


@pytest.mark.parametrize("name", MODELS[:2])
def test_a_hidden_state_reaches_the_markov_model_that_it_contains(name):
    rng = np.random.default_rng(0)
    regimes = np.cumsum(rng.random(200) > 0.05) % 4
    X = (8 * regimes + rng.normal(size=200))[:, None]
    settings = {"n_init": 2, "tol": 1e-3, "random_state": 0}
    plain = SwitchingStateSpace(4, model="var", order=0, shared="state_covariances")
    model = SwitchingStateSpace(4, model=name, **settings).fit(X)
    assert model.log_likelihood_ > plain.fit(X, regimes=regimes).log_likelihood_ - 0.5


def test_twin_regimes_are_reported():
    X = np.random.default_rng(0).normal(size=(100, 1))
    arrays = {"transmat": [[0.9, 0.1]] * 2, "state_covariances": [[[1.0]]] * 2}
    model = SwitchingStateSpace.from_parameters("var", warm_start=True, **arrays)
    with pytest.warns(ConvergenceWarning, match="Two regimes came out alike"):
        model.fit(X)


def test_three_regimes_of_a_short_table_reach_the_best_known_maximum():
    data = macrodata.load_pandas().data
    X = (400 * np.log(data[["realgdp", "cpi"]]).diff()).assign(rate=data["tbilrate"])[
        1:
    ]
    fits = [SwitchingStateSpace(3, model="var", random_state=k) for k in range(3)]
    assert np.median([fit.fit(X).log_likelihood_ for fit in fits]) > -1042.5 - 5


def test_moves_part_regimes_that_every_start_has_merged(monkeypatch):
    rng = np.random.default_rng(0)
    regimes = np.cumsum(rng.random(600) < 0.05) % 4
    X = np.array([-30, 0, 30, 36])[regimes, None] + rng.normal(size=(600, 1))
    halves = np.where(regimes == 0, np.arange(600) > 300, np.minimum(regimes + 1, 3))
    monkeypatch.setattr(Problem, "labellings", lambda *_: [halves])
    model = SwitchingStateSpace(4, model="var", order=0, random_state=0)
    for n_init, is_found in (2, False), (20, True):
        monkeypatch.setattr(Restarts, "n_agreeing", lambda _: 0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(n_init=n_init).fit(X)
        assert (model.intercepts_.max() > 35) == is_found


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_no_start_is_trapped_at_a_unit_root(seed):
    data = macrodata.load_pandas().data[["realgdp", "m1", "cpi"]][:136]
    settings = {"state_dim": 3, "n_init": 1, "max_iter": 30, "random_state": seed}
    assert SwitchingStateSpace(1 + seed, **settings).fit(data).n_iter_ > 10


def test_the_search_on_filled_rows_reaches_the_maximum(monkeypatch):
    X, _ = make_switching(3000, 4, model="var", order=2, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = nan
    model = SwitchingStateSpace(model="var", order=2, n_init=2, random_state=0)
    found = model.fit(X).log_likelihood_
    monkeypatch.setattr("skssm.switching._fit.search.cheaper_rows", lambda *_: None)
    assert found == pytest.approx(model.fit(X).log_likelihood_, abs=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_many_regimes_on_few_rows_get_a_smaller_state():
    X = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(600, 5)), axis=0)
    model = SwitchingStateSpace(8, n_init=1, max_iter=1, random_state=0)
    with pytest.warns(UserWarning, match="at most 4 for these rows"):
        assert model.fit(X).state_dim_ == 4


def test_regimes_that_alternate_under_a_trend_are_found():
    rng, quarters = np.random.default_rng(0), np.arange(120) % 4
    trends = 20 + rng.normal(0.5, 0.5, (120, 4)).cumsum(axis=0)
    X = trends * (1 + rng.normal(0, 0.2, (4, 4))[quarters])
    model = SwitchingStateSpace(model="var", n_init=10, random_state=0)
    given = SwitchingStateSpace(model="var").fit(X, regimes=quarters % 2)
    assert model.fit(X).log_likelihood_ > given.log_likelihood_ - 0.1


def test_steep_trends_are_not_lost_in_rounding():
    """Steps have a deviation of 0.05. Without a floor, the fit loses 340 nats."""
    steps = 1 + 0.05 * np.random.default_rng(0).normal(size=(1500, 2))
    model = SwitchingStateSpace(1, state_dim=2, outlier_ratio=None)
    ideal = -steps.size * (np.log(0.05) + np.log(2 * np.pi * np.e) / 2)
    assert model.fit(steps.cumsum(axis=0)).log_likelihood_ > ideal - 200


def test_a_model_with_many_parameters_stops_before_it_only_overfits():
    X = make_switching(600, 30, random_state=0)[0]
    model = SwitchingStateSpace(3, state_dim=3, n_init=1, random_state=0).fit(X[:300])
    assert model.converged_
    score, total = model.score(X[300:]), model.log_likelihood_
    with pytest.warns(ConvergenceWarning):
        model.set_params(tol=1e-5, max_iter=100, warm_start=True).fit(X[:300])
    assert model.log_likelihood_ > total + 1
    assert model.score(X[300:]) < score + 0.05


def test_regimes_that_differ_only_in_many_lags_are_found_at_once():
    truth = simulate(1, 40, n_components=3, model="var", random_state=0)[2]
    truth.state_covariances_ = np.tile(np.eye(40), (3, 1, 1))
    truth.ar_coefs_ = 0.4 * truth.ar_coefs_
    X, regimes = truth.sample(3000, 0)
    model = SwitchingStateSpace(3, model="var", n_init=1, random_state=0).fit(X)
    assert adjusted_rand_score(regimes, model.predict(X)) > 0.9
    assert model.n_iter_ < 10


@pytest.mark.parametrize(
    ("distance", "noise", "n_starts"),
    [
        (6, "normal", 2),
        (1.2, "normal", 6),
        (6, "seasonal", 6),
        (30, "spiked", 6),
        (30, "merged", 6),
    ],
)
def test_two_starts_suffice_only_where_the_model_plainly_fits(
    monkeypatch, distance, noise, n_starts
):
    rng, starts = np.random.default_rng(0), []
    regimes, errors = np.cumsum(rng.random(1500) < 0.03) % 2, rng.normal(size=1500)
    if noise == "seasonal":
        errors[::12] *= 2.5
    elif noise == "spiked":
        errors[rng.integers(1500, size=8)] = 9
    elif noise == "merged":
        errors += np.cumsum(rng.random(1500) < 0.03) % 2
    labellings = Problem.labellings
    monkeypatch.setattr(
        Problem, "labellings", lambda *call: starts.append(None) or labellings(*call)
    )
    model = SwitchingStateSpace(model="var", order=0, random_state=0)
    model.fit((distance * regimes + errors)[:, None])
    assert len(starts) == n_starts


def test_a_run_with_the_leaders_regimes_is_not_finished_again():
    X, _ = make_switching(3000, 2, model="var", random_state=0)
    totals = (
        SwitchingStateSpace(model="var", random_state=0).fit(X).start_log_likelihoods_
    )
    assert len(totals) == 2
    assert 1e-4 < totals[0] - totals[1] < 3


@pytest.mark.parametrize("n_agreeing", [0, 32])
def test_moves_follow_filled_rows_whose_starts_disagree(monkeypatch, n_agreeing):
    X, _ = make_switching(1000, 4, model="var", order=2, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = nan
    has_gaps = []
    monkeypatch.setattr(Restarts, "n_agreeing", lambda _: n_agreeing)
    monkeypatch.setattr(
        "skssm.switching._fit.search.race_moves",
        lambda restarts, _: has_gaps.append(restarts.problem.rows.missing.size > 0),
    )
    SwitchingStateSpace(model="var", order=2, n_init=2, random_state=0).fit(X)
    assert has_gaps == ([] if n_agreeing else [False, True])


@pytest.mark.parametrize("seed", [0, 10, 14])
def test_a_quiet_regime_beside_vast_jumps_converges(seed):
    rng = np.random.default_rng(seed)
    steps = np.where(rng.random(400) < 0.15, 2e4, 1) * rng.normal(size=400)
    y = lfilter([1], [1, -1], steps)[:, None]
    model = SwitchingStateSpace(n_init=2, outlier_ratio=None, random_state=0).fit(y)
    assert model.converged_
