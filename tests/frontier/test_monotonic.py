"""The constrained maximum, against SciPy's optimizer and reference values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.optimize import minimize
from scipy.special import log_ndtr
from sklearn.exceptions import ConvergenceWarning

from skssm import StochasticFrontierRegressor as Regressor
from skssm.datasets import load_produc
from skssm.frontier import BoundaryWarning, TranslogFrontier, compare
from skssm.frontier._model.constraints import LinearConstraints

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.ResidualWarning")


def simulate(n=300, seed=0, skew=1, noise=0.1):
    """The second input has an elasticity of 0.05 + 0.2 a, which is often negative."""
    rng = np.random.default_rng(seed)
    a, b = logs = rng.normal(0, 0.5, (2, n))
    errors = rng.normal(0, noise, n) - skew * np.abs(rng.normal(0, 0.25, n))
    return logs - logs.mean(axis=1, keepdims=True), 0.8 * a + (
        0.05 + 0.2 * a
    ) * b + errors


def scipy_maximum(a, b, y, sign, distribution, restrict):
    """Maximize the textbook likelihood of a translog in a and b, by SLSQP."""
    terms = np.c_[a**0, a, b, a * a / 2, a * b, b * b / 2]

    def loss(theta):
        e, (v, u) = sign * (y - terms @ theta[:6]), np.exp(theta[6:])
        if distribution == "exponential":
            return -np.mean(
                e / u + (v / u) ** 2 / 2 + log_ndtr(-e / v - v / u) - np.log(u)
            )
        s = np.hypot(u, v)
        normal = -((e / s) ** 2) / 2 - np.log(s * np.sqrt(np.pi / 2))
        return -np.mean(normal + log_ndtr(-e * u / (v * s)))

    def slopes(t):
        return np.hstack(
            restrict(t[1] + t[3] * a + t[4] * b, t[2] + t[4] * a + t[5] * b)
        )

    start = np.r_[np.linalg.lstsq(terms, y)[0], -2, -2]
    constraints = {"type": "ineq", "fun": slopes}
    found = minimize(loss, start, jac="3-point", constraints=constraints, tol=1e-14)
    assert slopes(found.x).min() == pytest.approx(0, abs=1e-9)
    return found.x, -found.fun * len(y)


@pytest.mark.parametrize("distribution", ["half_normal", "exponential"])
@pytest.mark.parametrize(
    "function", ["production", "cost", "input_distance", "output_distance"]
)
def test_the_maximum_is_scipys(function, distribution):
    sign = 1 if function in ("production", "input_distance") else -1
    (a, b), target = simulate(skew=sign)
    settings, y = {}, None
    if function == "production":
        logs, y, restrict = [a, b], np.exp(target), lambda p, q: (p, q)
    elif function == "cost":
        price = np.cos(np.arange(len(a)))
        logs, y = [price, a + price, b], np.exp(target + price)
        settings, restrict = {"prices": [0, 1]}, lambda p, q: (p, 1 - p, q)
    else:
        b = -b
        logs, restrict = [-target, a - target, b], lambda p, q: (p, 1 - p, -q)
        settings = {"outputs": [2] if sign > 0 else [0, 1]}
    X = np.exp(np.transpose(logs))
    model = TranslogFrontier(Regressor(distribution), function=function, **settings)
    assert model.fit(X, y).elasticities(X)["breaks_monotonicity"].any()
    fitted = model.set_params(monotonic=True).fit(X, y).estimator_
    assert model.converged_
    assert not model.elasticities(X)["breaks_monotonicity"].any()
    theta, height = scipy_maximum(a, b, target, sign, distribution, restrict)
    assert fitted.log_likelihood_ == pytest.approx(height, abs=1e-6)
    assert_allclose(fitted.coef_, theta[1:6], atol=1e-5)


def test_constraints_that_do_not_bind_change_nothing():
    logs, target = simulate()
    X, y = np.exp(logs.T), np.exp(target + logs[1])
    free, held = (TranslogFrontier(monotonic=m).fit(X, y) for m in (False, True))
    assert_frame_equal(held.summary(), free.summary(), atol=1e-6)
    assert_allclose(
        held.efficiency_interval(X, y), free.efficiency_interval(X, y), atol=1e-4
    )


def test_a_harmful_input_is_left_out_but_keeps_its_error():
    logs, target = simulate()
    X, y = np.exp(logs.T), np.exp(target - (0.3 + 0.2 * logs[0]) * logs[1])
    model = TranslogFrontier(monotonic=True).fit(X, y)
    alone = TranslogFrontier().fit(X[:, :1], y).estimator_
    assert model.estimator_.log_likelihood_ == pytest.approx(alone.log_likelihood_)
    assert model.estimator_.null_log_likelihood_ == pytest.approx(
        alone.null_log_likelihood_
    )
    table = model.elasticities(X)
    assert not table["x1"].any()
    assert table["x1_se"].min() > 0.01


def test_without_inefficiency_it_is_constrained_least_squares():
    logs, target = simulate(skew=-1)
    X, y = np.exp(logs.T), np.exp(target)
    with pytest.warns(BoundaryWarning, match="sigma_u = 0"):
        model = TranslogFrontier(monotonic=True).fit(X, y)
    normal = TranslogFrontier(Regressor("normal"), monotonic=True).fit(X, y)
    assert_allclose(model.predict(X), normal.predict(X))
    assert model.elasticities(X)["x1"].min() == 0


def test_a_fit_that_is_cut_short_says_so_and_is_still_monotonic():
    logs, target = simulate()
    model = TranslogFrontier(Regressor(max_iter=2), monotonic=True)
    with pytest.warns(ConvergenceWarning):
        model.fit(np.exp(logs.T), np.exp(target))
    assert not model.converged_
    assert not model.elasticities(np.exp(logs.T))["breaks_monotonicity"].any()


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
@pytest.mark.parametrize(
    ("settings", "height"),
    [
        ({}, 1390.435),
        ({"distribution": "truncated_normal", "time_decay": True}, None),
        ({"panel": "true_fixed"}, None),
        ({"noise_determinants": ["log(emp)"]}, None),
    ],
)
def test_the_states_panel(settings, height):
    data = load_produc(as_frame=True).frame
    X, y = data[["state", "year", "pc", "pcap", "emp"]], data["gsp"]
    errors = Regressor(entity_column="state", time_column="year", **settings)
    free, held = (
        TranslogFrontier(errors, monotonic=m).fit(X, y) for m in (False, True)
    )
    assert held.converged_
    assert held.elasticities(X)[["pc", "pcap", "emp"]].min(axis=None) == 0
    assert held.estimator_.log_likelihood_ < free.estimator_.log_likelihood_
    if height:
        assert held.estimator_.log_likelihood_ == pytest.approx(height, abs=1e-3)


def test_compare_does_not_blame_the_constraints_on_a_column():
    logs, target = simulate()
    X, y = np.exp(logs.T), np.exp(target)
    wider = np.c_[X, np.arange(len(X)) % 2]
    models = {
        "small": TranslogFrontier(monotonic=True).fit(X, y),
        "held": TranslogFrontier(monotonic=True).fit(wider, y),
        "free": TranslogFrontier().fit(wider, y),
    }
    p_values = compare(models).loc["lr_p_value[small]"]
    assert p_values["held"] > 0.05
    assert np.isnan(p_values["free"])


def test_nearly_collinear_terms_are_constrained_too():
    logs, target = simulate()
    year = 2000.0 + np.arange(len(target)) % 7
    model = TranslogFrontier(passthrough=[2, 3, 4], monotonic=True)
    raw, centered = (
        model.fit(np.c_[np.exp(logs.T), t, t**2, t**3], np.exp(target)).summary()
        for t in (year, year - 2003)
    )
    assert_allclose(raw["estimate"][1:6], centered["estimate"][1:6], atol=1e-5)


def test_projection_among_more_constraints_than_one_batch():
    angles = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    scales = np.exp(3 * np.cos(7 * angles))
    matrix = scales[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    disc, point = LinearConstraints(matrix, -scales), np.array([3.0, 4.0])
    assert_allclose(point + disc.project(point, np.eye(2))[0], [0.6, 0.8], atol=1e-3)


def test_rice(reference_data):
    data = pd.read_csv(reference_data / "frontier" / "rice_philippines.csv")
    X = data[["AREA", "LABOR", "NPK"]]
    model = TranslogFrontier(monotonic=True).fit(X, data["PROD"])
    assert not model.elasticities(X)["breaks_monotonicity"].any()
    assert model.estimator_.log_likelihood_ == pytest.approx(-79.0100, abs=1e-4)
    slopes = [0.4290, 0.2980, 0.2466, -0.1980, 0.3396, 0.0044, -0.2502, -0.1270, 0.0375]
    assert_allclose(model.estimator_.coef_, slopes, atol=1e-4)
