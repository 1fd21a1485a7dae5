"""The special functions, the derivatives and the solver's view of a model."""

import numpy as np
import pytest
from frontier.oracle import MODELS, jacobian, simulate
from numpy.testing import assert_allclose
from scipy import special, stats

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import make_frontier
from skssm.frontier import log_likelihood_scorer
from skssm.frontier._fit.objective import FrontierObjective
from skssm.frontier._input.settings import read_settings
from skssm.frontier._model import kernel
from skssm.frontier._model.cut_normal import CUT_NORMAL
from skssm.frontier._model.distributions import DISTRIBUTIONS, HalfNormal, Shape
from skssm.frontier._model.jet import Jet
from skssm.frontier._model.least_squares import least_squares


def test_jet_follows_the_chain_rule():
    def function(point):
        x, y = Jet.variable(point[0], "x"), Jet.variable(point[1], "y")
        return ((y * x).exp(2, factor=3) + x * x).log() * (y - x) + 1.0

    def gradient(point):
        return np.array([function(point).first[name] for name in "xy"])

    point = np.array([0.3, -0.7])
    assert_allclose(gradient(point), jacobian(lambda p: function(p).value, point))
    second = [function(point).second[tuple(pair)] for pair in ("xx", "xy", "yy")]
    assert_allclose(second, jacobian(gradient, point)[np.triu_indices(2)])


def test_log_cdf_far_into_both_tails():
    z = np.array([-1e6, -300, -37, -10.01, -9.99, -1, 0, 3, 8, 50, 1e6])
    value, ratio, _ = kernel.log_cdf(z)
    assert_allclose(value, special.log_ndtr(z), rtol=1e-13, atol=1e-15)
    expected = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    assert_allclose(ratio, expected, rtol=1e-12, atol=1e-100)


def test_cumulants_of_the_cut_normal():
    z = np.array([-12, -10.01, -9.99, -2, 0, 4])
    _, mean, variance = kernel.cumulants(z)
    assert_allclose([mean, variance], stats.truncnorm.stats(-z, np.inf, z), rtol=1e-8)
    # Far out, the cut normal is an exponential with rate -z.
    far = np.array([-1e6])
    assert_allclose(kernel.cumulants(far)[1:], [[1e-6], [1e-12]], rtol=1e-10)
    assert_allclose(CUT_NORMAL.log_laplace(far, -far), np.log(0.5), rtol=1e-10)


@pytest.mark.parametrize("name", ["half_normal", "exponential", "truncated_normal"])
def test_starting_shapes_have_the_right_cumulants(name):
    for mu, *cumulants in DISTRIBUTIONS[name].shapes:
        law = (
            stats.expon() if name == "exponential" else stats.truncnorm(-mu, np.inf, mu)
        )
        mean, variance, skew = law.stats("mvs")
        assert_allclose(cumulants, [mean, variance, skew * variance**1.5], rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_away_from_the_maximum(name):
    model = StochasticFrontierRegressor(**MODELS[name])
    _, sample = model._prepare(*model._read_training(*simulate(MODELS[name], 60, 3)))
    fits = least_squares(
        sample, np.array([[0, 1, 2], [0, 2, 3]])[:, not model.fit_intercept :]
    )
    objective = FrontierObjective.around(fits, sample, read_settings(model, True))
    size = objective.layout.size
    theta = np.random.default_rng(0).normal(0, 0.4, (2, size))
    _, gradient, hessian = objective(theta)
    zero = np.zeros(size)
    slopes = jacobian(lambda change: objective(theta + change).value, zero)
    assert_allclose(gradient, slopes.T, atol=1e-6)
    curvatures = jacobian(lambda change: objective(theta + change).gradient, zero)
    assert_allclose(hessian, curvatures.swapaxes(0, 1), atol=1e-6)
    likelihood, at = objective.likelihood, (theta, objective.models)
    scores = likelihood.scores(*likelihood.firm_terms(*at))
    assert_allclose(scores.sum(axis=-1), likelihood(*at).gradient, atol=1e-10)


def test_a_distribution_needs_only_its_class(monkeypatch):
    class Doubled(HalfNormal):
        """Twice a half-normal, so that its sigma_u is half as large."""

        shapes = (Shape(*np.multiply(HalfNormal.shapes[0], [1, 2, 4, 8])),)

        def density(self, log_noise, log_scale, mu):
            return super().density(log_noise, log_scale + np.log(2), mu)

    monkeypatch.setitem(DISTRIBUTIONS, "doubled", Doubled())
    X, y = make_frontier(200, 2, n_periods=4, eta=0.1, random_state=0)
    settings = {"entity_column": 0, "time_column": 1, "time_decay": True}
    new, old = (
        StochasticFrontierSelector(name, criterion="bic", **settings).fit(X, y)
        for name in ("doubled", "half_normal")
    )
    assert new.sigma_u_ == pytest.approx(old.sigma_u_ / 2)
    assert_allclose(new.predict(X), old.predict(X), atol=1e-6)
    assert_allclose(new.efficiency(X, y), old.efficiency(X, y), atol=1e-6)
    scores = [log_likelihood_scorer(model, X, y) for model in (new, old)]
    assert scores[0] == pytest.approx(scores[1])
