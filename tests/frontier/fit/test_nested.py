"""No fit ends below a model nested in it, and vanished components are named."""

import numpy as np
import pytest
from frontier.oracle import (
    DECAY,
    FOUR,
    NOISY,
    PANEL,
    TRUE_FIXED,
    TRUE_RANDOM,
    WANG,
    simulate,
)
from numpy.testing import assert_allclose, assert_array_equal

from skssm import StochasticFrontierRegressor
from skssm.datasets import make_frontier
from skssm.frontier import BoundaryWarning

TERMS = {"terms": ["a", "b"]}
TRUNCATED = {"distribution": "truncated_normal"}
EXPONENTIAL = {"distribution": "exponential"}
NESTS = {
    "decay": (
        TRUNCATED | DECAY,
        [DECAY, EXPONENTIAL | DECAY, TRUNCATED | PANEL, PANEL],
    ),
    "wang": (
        WANG | NOISY,
        [
            WANG,
            TRUNCATED | {"determinants": ["z"]} | NOISY,
            {"determinants": ["z", "s"]},
            EXPONENTIAL | {"determinants": ["z", "s"]} | NOISY,
            {"distribution": "normal"} | NOISY,
        ],
    ),
    "four": (
        FOUR,
        [TRUE_RANDOM, PANEL, {}, {"distribution": "random_effects"} | PANEL],
    ),
}


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NESTS)
def test_no_fit_is_below_a_nested_one(name, seed):
    full, nested = NESTS[name]
    X, y = simulate(full, 100, seed=seed, sigma_u=0.2)
    first, *others = (
        StochasticFrontierRegressor(**settings, **TERMS).fit(X, y).log_likelihood_
        for settings in (full, *nested)
    )
    assert first > max(others) - 1e-6


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
@pytest.mark.parametrize(("seed", "sigma_u"), [(14, 0.1), (89, 0.4)])
def test_decay_where_the_usual_starts_end_too_low(seed, sigma_u):
    X, y = make_frontier(
        90, 2, distribution="normal", n_periods=6, sigma_u=sigma_u, random_state=seed
    )
    ids = {"entity_column": 0, "time_column": 1}
    first, *others = (
        StochasticFrontierRegressor(law, time_decay=decay, **ids)
        .fit(X, y)
        .log_likelihood_
        for law in ("truncated_normal", "half_normal", "exponential")
        for decay in (True, False)
    )
    assert first > max(others) - 1e-6


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
def test_a_nested_fit_that_owes_its_height_to_one_within_it():
    X, y = make_frontier(60, 4, n_informative=2, sigma_u=0.3, random_state=38)
    wang = {"determinants": [2], "scale_determinants": [2], "terms": [0, 1]} | TRUNCATED
    small = StochasticFrontierRegressor(**wang).fit(X, y)
    large = StochasticFrontierRegressor(**wang, noise_determinants=[3]).fit(X, y)
    assert large.log_likelihood_ > small.log_likelihood_ - 1e-6


def test_without_persistent_inefficiency_four_components_are_true_random():
    X, y = simulate(TRUE_RANDOM, 300)
    y += 0.3 * (X["firm"] % 7 == 0)  # skews the firms' effects the wrong way
    with pytest.warns(BoundaryWarning, match="sigma_h = 0"):
        model = StochasticFrontierRegressor(**FOUR).fit(X, y)
    simpler = StochasticFrontierRegressor(**TRUE_RANDOM).fit(X, y)
    assert (model.boundary_, model.sigma_h_) == ("no_persistent_inefficiency", 0)
    assert_allclose(model.summary().iloc[:-1, :2], simpler.summary().iloc[:, :2], 1e-4)
    assert np.isnan(model.summary().loc["sigma_h", "std_error"])
    assert_array_equal(model.efficiency(X, y, component="persistent"), 1)
    assert model.efficiency_interval(X, y, component="persistent")["lower"].max() < 0.99


@pytest.mark.parametrize(
    ("settings", "boundary"), [(TRUE_RANDOM, "no_firm_effect"), (FOUR, "pooled")]
)
def test_without_lasting_differences_the_fit_is_the_pooled_one(settings, boundary):
    X, y = simulate(TRUE_RANDOM, 300, sigma_w=0)
    residuals = y - X["a"] - X["b"] / 2
    y -= 0.3 * residuals.groupby(X["firm"]).transform("mean").to_numpy()
    with pytest.warns(BoundaryWarning, match="no lasting differences"):
        model = StochasticFrontierRegressor(**settings, standard_errors="hessian").fit(
            X, y
        )
    pooled = StochasticFrontierRegressor(**TERMS).fit(X, y)
    assert (model.boundary_, model.sigma_w_, model.sigma_h_) == (boundary, 0, 0)
    assert model.log_likelihood_ == pytest.approx(pooled.log_likelihood_, abs=1e-6)
    assert_allclose(model.summary().iloc[:5, :2], pooled.summary().iloc[:, :2], 1e-4)


def wrong_skew_within(settings):
    X, y = simulate(settings, 300, frontier="cost")
    return X, y - np.random.default_rng(0).exponential(0.6, 60)[X["firm"].astype(int)]


def test_all_inefficiency_is_persistent():
    X, y = wrong_skew_within(TRUE_RANDOM)
    with pytest.warns(BoundaryWarning, match="all of it is persistent"):
        model = StochasticFrontierRegressor(**FOUR).fit(X, y)
    assert (model.boundary_, model.sigma_u_) == ("no_transient_inefficiency", 0)
    assert_array_equal(model.efficiency(X, y, component="transient"), 1)
    total = model._log_likelihoods(X, y).sum()
    assert total == pytest.approx(model.log_likelihood_, abs=1e-6)


def test_wrong_skew_leaves_random_effects():
    X, y = wrong_skew_within(TRUE_RANDOM)
    with pytest.warns(BoundaryWarning, match="wrong skew"):
        model = StochasticFrontierRegressor(**TRUE_RANDOM).fit(X, y)
    null = StochasticFrontierRegressor("random_effects", **PANEL).fit(X, y)
    assert model.log_likelihood_ == pytest.approx(null.log_likelihood_, abs=1e-6)
    assert model.inefficiency_test() == (0, 1)
    found = model.summary().drop("sigma_u")
    assert_allclose(found.iloc[:, :2], null.summary().iloc[:, :2], rtol=1e-4)


def test_wrong_skew_leaves_the_within_estimator():
    X, y = wrong_skew_within(TRUE_FIXED)
    with pytest.warns(BoundaryWarning, match="wrong skew"):
        model = StochasticFrontierRegressor(**TRUE_FIXED).fit(X, y)
    dummies = X["firm"].to_numpy()[:, None] == X["firm"].unique()
    coef, (squares,), *_ = np.linalg.lstsq(np.c_[X[["a", "b"]], dummies], y)
    assert_allclose(model.coef_, coef[:2])
    assert model.n_observations_ == len(y) - dummies.shape[1]
    assert model.sigma_v_**2 == pytest.approx(squares / model.n_observations_)
    total = model._log_likelihoods(X, y).sum()
    assert total == pytest.approx(model.log_likelihood_, abs=1e-6)
    assert model.predict(X).mean() == pytest.approx(y.mean())
