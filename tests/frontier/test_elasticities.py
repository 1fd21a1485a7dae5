"""Elasticities, against differences of the frontier and the delta method by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.frontier import Translog, elasticities


def simulate(sign=1):
    rng = np.random.default_rng(0)
    k, n, m = logs = rng.normal(size=(3, 400))
    X = pd.DataFrame(np.exp(logs.T + 2), rng.permutation(400), ["K", "L", "M"])
    X = X.assign(year=rng.integers(2000, 2008, 400), soil=rng.choice(["a", "b"], 400))
    errors = rng.normal(0, 0.1, 400) - sign * np.abs(rng.normal(0, 0.3, 400))
    y = 0.6 * k + 0.2 * n + 0.8 * m + 0.1 * k * n + 0.02 * (X["year"] - 2000) + errors
    return X, y


def slope(frontier, X, columns, step=1e-4):
    up, down = (
        frontier(X.assign(**{name: X[name] * np.exp(s) for name in columns}))
        for s in (step, -step)
    )
    return (up - down) / (2 * step)


@pytest.mark.parametrize(
    "estimator", [StochasticFrontierRegressor, StochasticFrontierSelector]
)
def test_production(estimator):
    X, y = simulate()
    translog = Translog(time_column="year", trend=True)
    pipeline = make_pipeline(translog, estimator(time_column="year")).fit(X, y)
    table = elasticities(pipeline, X)
    assert table.index.equals(X.index)

    def frontier(X):
        return pipeline[-1].predict_frontier(translog.transform(X))

    slopes = np.array([slope(frontier, X, name) for name in "KLM"])
    assert_allclose(table[list("KLM")].T, slopes, atol=1e-8)
    assert_allclose(table["returns_to_scale"], slopes.sum(axis=0), atol=1e-8)
    later, earlier = (frontier(X.assign(year=X["year"] + t)) for t in (1, -1))
    assert_allclose(table["technical_change"], (later - earlier) / 2, atol=1e-9)
    assert list(table["breaks_monotonicity"]) == list((slopes < 0).any(axis=0))
    assert 0 < table["breaks_monotonicity"].mean() < 0.1
    # At the sample's center, an elasticity is one coefficient.
    center = X[:1].assign(
        **np.exp(np.log(X[list("KLM")]).mean()), year=X["year"].mean()
    )
    errors = elasticities(pipeline, center)[["K_se", "technical_change_se"]].iloc[0]
    assert_allclose(
        errors, pipeline[-1].summary()["std_error"][["log(K)", "trend(year)"]]
    )


def test_errors_by_the_delta_method():
    X, y = simulate()
    X = X[["K", "L"]]
    pipeline = make_pipeline(Translog(), StochasticFrontierRegressor()).fit(X, y)
    k, n = pipeline[0].transform(X).to_numpy().T[:2]
    gradient = np.c_[k**0, k**0, k, k + n, n]
    variance = np.vecdot(gradient @ pipeline[-1].covariance_[1:6, 1:6], gradient)
    assert_allclose(elasticities(pipeline, X)["returns_to_scale_se"], np.sqrt(variance))


def test_cost_shares_and_scale_economies():
    X, y = simulate(-1)
    X = X[list("KLM")]
    translog = Translog(numeraire="L", prices=["M"])
    pipeline = make_pipeline(translog, StochasticFrontierRegressor(frontier="cost"))
    table = elasticities(pipeline.fit(X, y - np.log(X["L"])), X)

    def cost(X):
        return pipeline[-1].predict_frontier(translog.transform(X)) + np.log(X["L"])

    for name in "KLM":
        assert_allclose(table[name], slope(cost, X, name), atol=1e-8)
    assert_allclose(table["L_se"], table["M_se"])
    assert_allclose(table["returns_to_scale"], 1 / table["K"])
    assert_allclose(table["returns_to_scale_se"], table["K_se"] / table["K"] ** 2)
    pipeline.set_params(translog=Translog()).fit(X, y)
    assert "returns_to_scale" not in elasticities(pipeline, X)


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
@pytest.mark.parametrize("distribution", ["half_normal", "normal"])
def test_slopes_of_levels_are_no_elasticities(distribution):
    X, y = simulate()
    X = X[list("KLM")]
    pipeline = make_pipeline(Translog(), StochasticFrontierRegressor(distribution))
    with pytest.raises(ValueError, match="elasticities only if y is a natural log"):
        elasticities(pipeline.fit(X, np.exp(y) / 100), X)


def test_other_steps_and_wrappers_change_nothing():
    X, y = simulate()
    X, regressor = X[list("KLM")].to_numpy(), StochasticFrontierRegressor
    plain = make_pipeline(Translog(), regressor()).fit(X, y)
    scaled = make_pipeline(make_pipeline(Translog(), StandardScaler()), regressor())
    logged = TransformedTargetRegressor(plain, func=np.log, inverse_func=np.exp)
    for other in FrozenEstimator(plain), scaled.fit(X, y), logged.fit(X, np.exp(y)):
        pd.testing.assert_frame_equal(
            elasticities(other, X), elasticities(plain, X), atol=1e-7
        )
    with pytest.raises(TypeError, match="has a Translog"):
        elasticities(regressor().fit(np.log(X), y), X)


def test_a_forgotten_cost_frontier_is_refused():
    X, y = simulate()
    X, target = X[list("KLM")], y - np.log(X["L"])
    pipeline = make_pipeline(
        Translog(numeraire="L", prices=["M"]), StochasticFrontierRegressor()
    )
    with pytest.raises(ValueError, match="lacks frontier='cost'"):
        elasticities(pipeline.fit(X, target), X)
    # Dividing every input is how a production function gets constant returns.
    pipeline.set_params(translog__prices=["K", "M"]).fit(
        X[list("KLM")], target - np.log(X["M"] * X["L"]) / 3
    )
    assert_allclose(elasticities(pipeline, X)["returns_to_scale"], 1)


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("role", ["entity_column", "time_column"])
def test_an_identifier_that_only_the_translog_knows_is_refused(role, as_array):
    X, y = simulate()
    X = X[["K", "year", "L"]].to_numpy() if as_array else X[["K", "year", "L"]]
    pipeline = make_pipeline(Translog(**{role: 1}), StochasticFrontierRegressor())
    with pytest.raises(ValueError, match=f"{role} .* is a term of the frontier"):
        elasticities(pipeline.fit(X, y), X)
    pipeline.set_params(translog=Translog(passthrough=1))
    assert len(elasticities(pipeline.fit(X, y), X)) == len(X)


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
def test_a_distance_function_is_refused():
    X, y = simulate()
    X = X[list("KLM")].assign(Q=np.exp(y))
    translog = Translog(numeraire="Q", prices=["M"])
    pipeline = make_pipeline(translog, StochasticFrontierRegressor(frontier="cost"))
    with pytest.raises(ValueError, match="distance function"):
        elasticities(pipeline.fit(X, -y), X)


def test_an_undivided_cost_that_fit_cannot_be_sure_of_is_refused():
    rng = np.random.default_rng(0)
    output, wage, fuel, noise, u = rng.normal(size=(5, 200))
    wage, fuel = 0.05 * wage, 0.3 * fuel
    X = np.exp(pd.DataFrame({"output": output, "wage": wage, "fuel": fuel}))
    log_cost = output + 0.6 * wage + 0.4 * fuel + 0.15 * noise + 0.4 * np.abs(u)
    translog = Translog(numeraire="fuel", prices=["wage"])
    pipeline = make_pipeline(translog, StochasticFrontierRegressor(frontier="cost"))
    with pytest.raises(ValueError, match="not divided by the numeraire"):
        elasticities(pipeline.fit(X, log_cost), X)
    shares = elasticities(pipeline.fit(X, log_cost - fuel), X)["wage"]
    assert shares.mean() == pytest.approx(0.6, abs=0.1)
