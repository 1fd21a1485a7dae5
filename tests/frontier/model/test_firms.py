"""The firm densities of the newer models: derivatives, grids and limiting cases."""

from functools import cache

import numpy as np
import pytest
from frontier.oracle import EXTENDED, FOUR, MODELS, PANEL, JointGrid, jacobian, simulate
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from skssm import StochasticFrontierRegressor
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._input.settings import read_settings
from skssm.frontier._model.distributions import DISTRIBUTIONS
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.layout import Variables
from skssm.frontier._model.least_squares import least_squares
from skssm.frontier._model.quadrature import FirmEffects
from skssm.frontier._model.sample import Runs

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")


def weighted_objective(settings):
    X, y = simulate(settings, 60, 3)
    X["w"] = 1 + X["firm"] % 3 if "firm" in X else np.linspace(0.5, 2, len(X))
    model = StochasticFrontierRegressor(**settings, weight_column="w")
    _, sample = model._prepare(*model._read_training(X, y))
    subsets = np.array([[0, 1, 2], [0, 2, 3]])[:, not sample.fit_intercept :]
    objective = FrontierObjective.around(
        least_squares(sample, subsets), sample, read_settings(model, with_prior=True)
    )
    return objective, np.random.default_rng(0).normal(
        0, 0.3, (2, objective.layout.size)
    )


@pytest.mark.parametrize("name", EXTENDED)
def test_weighted_derivatives_away_from_the_maximum(name):
    objective, theta = weighted_objective(EXTENDED[name])
    _, gradient, hessian = objective(theta)
    zero = np.zeros(theta.shape[1])
    differences = jacobian(lambda change: objective(theta + change).value, zero, 1e-4)
    assert_allclose(gradient, differences.T, rtol=1e-6, atol=1e-5)
    curvatures = jacobian(lambda change: objective(theta + change).gradient, zero, 1e-4)
    assert_allclose(hessian, curvatures.swapaxes(0, 1), rtol=1e-6, atol=1e-4)
    likelihood = objective.likelihood
    value, gradient, _ = likelihood(theta, objective.models)
    scores = likelihood.scores(*likelihood.firm_terms(theta, objective.models))
    assert_allclose(scores.sum(axis=-1), gradient, atol=1e-10)
    alone = likelihood(theta[1:], np.array([1])).value
    assert alone == pytest.approx(value[1], abs=1e-10)


@pytest.mark.parametrize("name", [n for n in MODELS if n.endswith(("rows", "panel"))])
def test_the_compiled_row_loop_equals_the_general_density(name):
    objective, theta = weighted_objective(MODELS[name])
    assert objective.likelihood.cohorts is not None
    compiled = objective(theta)
    objective.likelihood.cohorts = None
    for found, expected in zip(compiled, objective(theta), strict=True):
        assert_allclose(found, expected, atol=1e-9)


@cache
def fitted(name):
    X, y = simulate(EXTENDED[name], 500, seed=4)
    return StochasticFrontierRegressor(**EXTENDED[name]).fit(X, y), X, y


@pytest.mark.parametrize("name", EXTENDED)
def test_a_firm_matches_sums_over_grids(name):
    model, X, y = fitted(name)
    total = model._log_likelihoods(X, y).sum()
    assert total == pytest.approx(model.log_likelihood_, abs=1e-6)
    rows = (X["firm"] == 7).to_numpy() if "firm" in X else np.arange(len(X)) == 7
    X, y = X[rows], y[rows]
    grid = JointGrid(model.summary()["estimate"], EXTENDED[name], X, y)
    found = model._log_likelihoods(X, y).sum()
    assert found == pytest.approx(np.log(grid.density), abs=3e-4)
    gap = np.abs(model.predict_frontier(X) - model.predict(X))
    assert_allclose(gap, grid.prior_mean, rtol=1e-3)
    parts = ["transient", "persistent"] if model.sigma_h_ else []
    assert bool(parts) == (model.panel == "four_component")
    for component in "overall", *parts:
        u, p = grid.law(0, component)
        found = [
            model.efficiency(X, y, method, component=component).iloc[0]
            for method in ("battese_coelli", "jlms")
        ]
        assert_allclose(found, [p @ np.exp(-u), np.exp(-p @ u)], atol=2e-5)
        ends = np.interp([0.95, 0.05], np.cumsum(p), u + (u[1] - u[0]) / 2)
        interval = model.efficiency_interval(
            X, y, 0.9, component=component, parameters="known"
        )
        atol = 1e-3 if parts and component == "overall" else 2e-4
        assert_allclose(interval.iloc[0], np.exp(-ends), atol=atol)


@pytest.mark.parametrize("sigma_v", [1e-4, 0.02, 1, 30])
@pytest.mark.parametrize("sigma_w", [1e-7, 0.05, 3])
@pytest.mark.parametrize("size", [1, 2, 40])
def test_the_rule_copes_with_cliffs(sigma_v, sigma_w, size):
    rng = np.random.default_rng(size)
    e = rng.normal(0, sigma_v, size) - np.abs(rng.normal(size=size)) - 0.3

    def log_integrand(c):
        rows = stats.norm.logpdf(e - c, 0, np.hypot(sigma_v, 1))
        rows += special.log_ndtr((c - e) / sigma_v / np.hypot(sigma_v, 1))
        effect = stats.norm.logpdf(c, 0, np.hypot(sigma_w, 1))
        effect += special.log_ndtr(-c / sigma_w / np.hypot(sigma_w, 1))
        return rows.sum() + effect + (size + 1) * np.log(2)

    noise, effect = (Jet(np.log([[sigma]])) for sigma in (sigma_v, sigma_w))
    panel = DISTRIBUTIONS["half_normal"], "four_component", Runs(np.array([size])), None
    density = FirmEffects(*panel, Jet(e[None]), Variables(noise, effect=effect))
    found = density.log_densities().item()
    steps = np.array([-8, 0, 8])
    points = np.r_[e.max() + sigma_v * steps, sigma_w * steps].clip(-25, 25)
    ratio, _ = integrate.quad(
        lambda c: np.exp(log_integrand(c) - found), -30, 30, points=points, epsabs=1e-9
    )
    assert ratio == pytest.approx(1, abs=2e-7)


@pytest.mark.parametrize(
    ("zeros", "simpler"),
    [
        (["sigma_w_", "sigma_h_"], {"terms": ["a", "b"]}),
        (["sigma_w_", "sigma_u_"], PANEL),
        (["sigma_h_", "sigma_u_"], PANEL | {"distribution": "random_effects"}),
    ],
)
def test_limits_of_four_components_are_the_closed_forms(zeros, simpler):
    X, y = simulate(FOUR, 150)
    plain = StochasticFrontierRegressor(**simpler).fit(X, y)
    model = StochasticFrontierRegressor(**FOUR).fit(X, y)
    assert model.log_likelihood_ > plain.log_likelihood_
    model.intercept_, model.coef_ = plain.intercept_, plain.coef_
    model.sigma_v_ = plain.sigma_v_
    for name in "sigma_u_", "sigma_w_", "sigma_h_":
        setattr(model, name, 0.0 if name in zeros else plain.sigma_u_)
    total = model._log_likelihoods(X, y).sum()
    assert total == pytest.approx(plain.log_likelihood_, abs=1e-6)
    if hasattr(plain, "efficiency"):
        assert_allclose(model.efficiency(X, y), plain.efficiency(X, y), atol=1e-6)
        ends = (m.efficiency_interval(X, y, parameters="known") for m in (model, plain))
        assert_allclose(*ends, atol=1e-3)


def test_a_truncated_normal_whose_u_vanishes_in_some_rows_does_not_cancel():
    data = np.random.default_rng(26).normal(size=(344, 5))
    X, y = data[:, :4], data[:, 4]
    model = StochasticFrontierRegressor(
        "truncated_normal", determinants=[1], scale_determinants=[2], terms=[0]
    ).fit(X, y)
    assert model.log_likelihood_ < model.null_log_likelihood_ + 15
    model.sigma_v_, model.sigma_u_ = 1.0, 1.0
    for mu in -1e14, 0.5:  # u is zero, or it is mu
        model.determinant_coef_ = np.array([mu, 0])
        model.scale_determinant_coef_ = np.array([-50.0 * (mu > 0), 0])
        exact = stats.norm.logpdf(y, model.predict_frontier(X) - max(mu, 0))
        assert_allclose(model._log_likelihoods(X, y), exact, atol=1e-3)


def test_rayleigh_far_into_both_tails():
    law = DISTRIBUTIONS["rayleigh"].law
    z = np.array([-1e4, -50.0, 40.0])
    # Far to the left, x is gamma with shape 2 and rate -z; to the right, nearly normal.
    assert_allclose(law.moments(z)[0], [2e-4, 0.04, 40.025], rtol=2e-3)
    assert_allclose(np.exp(law.log_laplace(z[:2], -z[:2])), 0.25, rtol=2e-3)
    assert_allclose(law.log_mass(z)[1], [1e4, 50.04, 1 / 40], rtol=1e-4)
