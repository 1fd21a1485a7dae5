"""Efficiency intervals that carry the parameters' uncertainty."""

import pickle

import numpy as np
import pytest
from frontier.oracle import EXTENDED, MODELS, simulate
from numpy.testing import assert_allclose
from scipy import special, stats

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import make_frontier

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
ESTIMATORS = StochasticFrontierRegressor, StochasticFrontierSelector


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("truth", "settings"),
    [
        ({"n_samples": 50, "sigma_u": 0.2}, {}),
        (
            {"n_samples": 300, "n_periods": 10, "sigma_v": 0.03},
            {"entity_column": 0, "time_column": 1},
        ),
    ],
    ids=["small and noisy", "few firms on the frontier"],
)
def test_coverage_where_known_parameters_fail(estimator, truth, settings):
    shares = {"uncertain": [], "known": []}
    for seed in range(30):
        X, y, true = make_frontier(
            n_features=2, return_truth=True, random_state=seed, **truth
        )
        model, actual = estimator(**settings).fit(X, y), np.exp(-true.inefficiency)
        for parameters, found in shares.items():
            lower, upper = model.efficiency_interval(X, y, parameters=parameters).T
            found.append(np.mean((lower <= actual) & (actual <= upper)))
    assert 0.91 < np.mean(shares["uncertain"]) < 0.985
    assert np.mean(shares["known"]) < np.mean(shares["uncertain"]) - 0.03


def test_intervals_are_those_of_the_posterior_on_a_grid():
    """With no columns to speak of, the posterior has only three dimensions."""
    rng = np.random.default_rng(0)
    firm, u = np.arange(15).repeat(8), np.abs(rng.normal(0, 0.3, 15))
    y = rng.normal(0, 0.05, 120) - u[firm]
    means = y.reshape(15, 8).mean(axis=1)
    level, sigma_v, sigma_u = (
        axis.ravel()[:, None]
        for axis in np.meshgrid(
            means.max() + np.linspace(-0.08, 0.25, 80),
            np.geomspace(0.035, 0.07, 12),
            np.geomspace(0.1, 0.9, 25),
        )
    )
    s, m = sigma_v / np.sqrt(8), means - level
    total = np.hypot(s, sigma_u)
    z, scale = -m * sigma_u / s / total, s * sigma_u / total
    log_posterior = (stats.norm.logpdf(m, 0, total) + special.log_ndtr(z)).sum(axis=1)
    within = np.sum((y - means[firm]) ** 2) / sigma_v**2 / 2 + 105 * np.log(sigma_v)
    log_posterior -= (within + np.log(sigma_u / sigma_v) ** 2 / 2)[:, 0]

    model = StochasticFrontierRegressor(entity_column=0).fit(firm[:, None], y)
    ends = -np.log(model.efficiency_interval(firm[:, None], y, level=0.9)[::8])
    for x, tail in zip(ends.T, (0.05, 0.95), strict=True):
        survival = np.exp(special.log_ndtr(z - x / scale) - special.log_ndtr(z))
        assert_allclose(special.softmax(log_posterior) @ survival, tail, atol=0.02)


def test_a_fit_on_a_boundary_has_intervals_of_some_width():
    X, y = make_frontier(400, 2, frontier="cost", random_state=0)
    model = StochasticFrontierRegressor().fit(X, y)
    lower, upper = model.efficiency_interval(X, y).T
    assert model.boundary_ == "no_inefficiency"
    assert lower.max() < 0.95 and (upper == 1).all()


@pytest.mark.parametrize(
    "settings",
    [
        MODELS["truncated_normal-decay"],
        EXTENDED["rayleigh-both"],
        EXTENDED["true_fixed"],
    ],
)
def test_a_large_sample_leaves_the_known_intervals(settings):
    X, y = simulate(settings, 10_000)
    model = StochasticFrontierRegressor(**settings).fit(X, y)
    uncertain, known = (
        model.efficiency_interval(X[:40], y[:40], parameters=parameters)
        for parameters in ("uncertain", "known")
    )
    assert_allclose(uncertain, known, atol=0.01)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_training_rows_are_stored(estimator):
    small, large = (
        len(pickle.dumps(estimator().fit(*make_frontier(n, 3, random_state=0))))
        for n in (400, 20_000)
    )
    assert large <= small


def test_an_interval_depends_on_no_other_firm_and_no_order():
    settings = EXTENDED["four_component"]
    X, y = simulate(settings, 100)
    model = StochasticFrontierRegressor(**settings).fit(X, y)
    whole, rows = model.efficiency_interval(X, y), (X["firm"] == 3).to_numpy()
    assert_allclose(model.efficiency_interval(X[rows], y[rows]), whole[rows], atol=1e-6)
    other = X.iloc[::-1, ::-1].assign(a=100 * X["a"] + 7)
    again = model.fit(other, y[::-1]).efficiency_interval(other, y[::-1])
    assert_allclose(again[::-1], whole, atol=1e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_model_stored_without_draws_uses_its_covariance(estimator):
    settings = MODELS["half_normal-decay"]
    X, y = simulate(settings)
    model = estimator(**settings).fit(X, y)
    drawn = model.efficiency_interval(X, y)
    model.draws_ = None
    known = model.efficiency_interval(X, y, parameters="known")
    found = model.efficiency_interval(X, y)
    assert (
        np.abs(found - drawn).mean(axis=None)
        < np.abs(known - drawn).mean(axis=None) / 2
    )


def test_a_model_stored_on_a_boundary_without_draws_asks_for_a_refit():
    X, y = make_frontier(400, 2, frontier="cost", random_state=0)
    model = StochasticFrontierRegressor().fit(X, y)
    model.draws_ = None
    with pytest.warns(UserWarning, match="Fit it again"):
        assert (model.efficiency_interval(X, y) == 1).all()
