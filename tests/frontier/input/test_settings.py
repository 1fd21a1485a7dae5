"""Roles of columns, weights, levels, and the combinations that are refused."""

import numpy as np
import pytest
import statsmodels.api as sm
from frontier.oracle import (
    DECAY,
    DRIVEN,
    EXTENDED,
    FOUR,
    NOISY,
    PANEL,
    SERIAL,
    TRUE_FIXED,
    TRUE_RANDOM,
    WANG,
    jacobian,
    simulate,
)
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from skssm import (
    StochasticFrontierRegressor,
    StochasticFrontierSelector,
    log_likelihood_scorer,
)

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
both = pytest.mark.parametrize(
    "estimator", [StochasticFrontierRegressor, StochasticFrontierSelector]
)


@both
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"panel": "fixed"}, "panel"),
        ({"panel": "true_random"}, "panel='true_random' needs entity_column"),
        (TRUE_FIXED | {"entity_column": "z"}, "needs an entity with several rows"),
        (TRUE_RANDOM | DECAY, "time_decay and panel='true_random' cannot be combined"),
        (
            FOUR | {"distribution": "rayleigh"},
            "four_component.*distribution='rayleigh'",
        ),
        (TRUE_FIXED | {"distribution": "normal"}, "true_fixed.*distribution='normal'"),
        ({"scale_determinants": ["z"]}, "scale_determinants needs.*truncated_normal"),
        (WANG | DECAY | {"determinants": None}, "time_decay and scale_determinants"),
        ({"serial_correlation": True}, "serial_correlation needs both entity_column"),
        (FOUR | SERIAL, "serial_correlation and panel='four_component' cannot be"),
        (DRIVEN | SERIAL, "serial_correlation and determinants cannot be combined"),
        (SERIAL | {"entity_column": "z"}, "needs an entity with several rows"),
        ({"standard_errors": "cluster"}, "standard_errors must be one of"),
        (PANEL | {"terms": ["firm"]}, "entity_column 'firm' cannot also be"),
        ({"terms": ["c"]}, "terms='c' is not a column"),
        ({"weight_column": "z"}, "weight_column 'z' must hold weights that are"),
        (PANEL | {"weight_column": "year"}, "one weight per firm"),
        ({"log_target": "no"}, "log_target"),
    ],
)
def test_refusals(estimator, settings, message):
    X, y = simulate(PANEL | DRIVEN | NOISY, 60)
    model = estimator(**{"terms": ["a", "b"]} | settings)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, y)


@both
def test_a_column_in_several_roles_equals_its_copies(estimator):
    X, y = simulate(DRIVEN)
    X["group"] = np.where(X["a"] > 0, "p", "q")
    roles = {"determinants": ["z", "group"], "noise_determinants": ["b"]}
    model = estimator(terms=["b", "group", "a"], **roles)
    model.fit(X.assign(note="unused", gaps=np.nan), y)
    copied = X[["b", "group", "a", "z"]].assign(g=X["group"], s=X["b"])
    twin = estimator(determinants=["z", "g"], **NOISY).fit(copied, y)
    assert list(model.term_names_) == ["b", "group[q]", "a"]
    assert list(model.summary().index[-2:]) == ["log_var_v[intercept]", "log_var_v[b]"]
    assert_allclose(model.summary(), twin.summary(), atol=1e-8)


def test_the_selector_keeps_a_determinant_that_is_no_term():
    X, y = simulate(DRIVEN | NOISY, n_features=3)
    roles = {"terms": ["a", "b", "s"]} | DRIVEN | NOISY
    selector = StochasticFrontierSelector(**roles).fit(X, y)
    best, kept = selector.best_estimator_, selector.transform(X)
    assert list(kept) == ["a", "b", "z", "s"]
    assert list(best.term_names_) == ["a", "b"]
    again = StochasticFrontierRegressor(**best.get_params()).fit(kept, y)
    assert_frame_equal(again.summary(), best.summary())


@pytest.mark.parametrize("criterion", ["marginal_likelihood", "bic"])
@pytest.mark.parametrize(
    "name",
    ["rayleigh-decay", "wang", "true_random-both", "true_fixed", "four_component"],
)
def test_the_selector_takes_every_model(name, criterion):
    X, y = simulate(EXTENDED[name], 300, n_features=3)
    selector = StochasticFrontierSelector(**EXTENDED[name], criterion=criterion)
    best = selector.set_params(forced=["a"]).fit(X, y).best_estimator_
    assert list(best.term_names_) == ["a", "b"]
    rows = X["firm"] < 3 if "firm" in X else X.index < 9
    kept, y = selector.transform(X[rows]), y[rows]
    if criterion == "bic":  # the marginal likelihood averages modes, not maxima
        assert selector.models()["bic"][0] == pytest.approx(best.bic_)
        found, expected = selector.efficiency(X[rows], y), best.efficiency(kept, y)
        assert_allclose(found, expected, atol=0.02)
    # The best model has most of the weight, so the two posteriors nearly agree.
    ends = selector.efficiency_interval(X[rows], y)
    assert_allclose(ends, best.efficiency_interval(kept, y), atol=0.05)


def test_marginal_effects_sum_over_both_roles():
    X, y = simulate(EXTENDED["wang"])
    model = StochasticFrontierRegressor(**EXTENDED["wang"]).fit(X, y)
    slopes = jacobian(
        lambda d: model.predict(X.assign(z=X["z"] + d[0], s=X["s"] + d[1])), np.zeros(2)
    )
    assert_allclose(model.marginal_effects(X)[["z", "s"]], -slopes.T, atol=1e-8)
    with pytest.raises(ValueError, match="Those of the noise"):
        StochasticFrontierRegressor(**NOISY).fit(X, y).marginal_effects(X)


@pytest.mark.parametrize("settings", [{}, DRIVEN | NOISY, DECAY, TRUE_FIXED, FOUR])
def test_whole_weights_are_repeated_firms(settings):
    X, y = simulate(settings, 400, seed=4)
    X["w"] = counts = (X.get("firm", X.index.to_series()) % 4).astype(int)
    model = StochasticFrontierRegressor(**settings, weight_column="w")
    model.fit(X.assign(w=1e9 * X["w"]), y)
    copies = X.loc[X.index.repeat(counts)].drop(columns="w")
    if "firm" in X:
        copies["firm"] += 1000 * copies.groupby(level=0).cumcount()
    plain = StochasticFrontierRegressor(**settings).fit(copies, y.repeat(counts))
    assert_allclose(model.summary()["estimate"], plain.summary()["estimate"], atol=1e-5)
    assert model.n_samples_ == np.count_nonzero(counts)
    scaled = model.log_likelihood_ * len(copies) / model.n_samples_
    assert scaled == pytest.approx(plain.log_likelihood_)
    assert_allclose(model.predict(X.assign(w=np.nan)), model.predict(X))
    with pytest.raises(ValueError, match="cannot be combined with weight_column"):
        model.inefficiency_test()


@pytest.mark.parametrize(("errors", "kind"), [("hessian", "HC0"), ("robust", "HC2")])
def test_weights_always_give_a_sandwich(errors, kind):
    X, y = simulate({})
    weights = np.exp(X["a"])
    model = StochasticFrontierRegressor(
        "normal", weight_column="w", standard_errors=errors
    )
    table = model.fit(X.assign(w=weights), y).summary()[:3]
    peer = sm.WLS(y, sm.add_constant(X), weights).fit(cov_type=kind)
    assert_allclose(table[["estimate", "std_error"]], np.c_[peer.params, peer.bse])


@both
@pytest.mark.parametrize("sign", [1, -1])
def test_output_in_levels(estimator, sign):
    rng = np.random.default_rng(0)
    X = rng.uniform(10, 100, (1000, 1))
    frontier, u = 900 + 20 * X[:, 0], np.abs(rng.normal(0, 200, 1000))
    y = frontier + rng.normal(0, 50, 1000) - sign * u
    model = estimator(frontier="production" if sign > 0 else "cost").fit(X, y)
    for method in model.efficiency, model.efficiency_interval:
        with pytest.raises(ValueError, match=r"natural logarithm.*log_target=False"):
            method(X, y)
    model.set_params(log_target=False).fit(X, y)
    actual = (1 - sign * u / frontier) ** sign
    assert model.efficiency(X, y).mean() == pytest.approx(actual.mean(), abs=0.01)
    lower, upper = model.efficiency_interval(X, y).T
    assert np.mean((lower < actual) & (actual < upper)) == pytest.approx(0.95, abs=0.03)
    with pytest.raises(ValueError, match="relative to the frontier, but that is -"):
        model.efficiency(-X - 50, y)


def test_levels_in_large_units_are_refused_until_centered():
    X, y = simulate({}, sigma_u=0.4)
    y = 20 + 5 * y
    with pytest.raises(ValueError, match=r"natural logarithm.*y - y.mean"):
        StochasticFrontierRegressor().fit(X, y).efficiency(X, y)
    y -= y.mean()
    assert StochasticFrontierRegressor().fit(X, y).efficiency(X, y).mean() < 0.5


@both
@pytest.mark.parametrize("inputs", [np.exp, np.array])
@pytest.mark.parametrize("unit", [1e-6, 0.05])
@pytest.mark.filterwarnings("ignore::skssm.frontier.ResidualWarning")
def test_a_forgotten_logarithm_is_refused_in_small_units(estimator, inputs, unit):
    X, y = simulate({})
    X, y = inputs(X), unit * np.exp(y)
    with pytest.raises(ValueError, match=r"natural logarithm.*log\(y\) far better"):
        estimator().fit(X, y).efficiency(X, y)


@pytest.mark.parametrize("slopes", [0, 1])
def test_a_skewed_logarithm_just_above_zero_is_not_refused(slopes):
    settings = {"distribution": "exponential", "frontier": "cost"}
    X, y = simulate(settings, sigma_v=0.05, sigma_u=1)
    y = y - (1 - slopes) * (X["a"] + X["b"] / 2)
    model = StochasticFrontierRegressor(**settings)
    expected = model.fit(X, y).efficiency(X, y)
    y += 0.05 - y.min()
    assert_allclose(model.fit(X, y).efficiency(X, y), expected, rtol=1e-5)


def test_in_levels_a_firm_has_its_own_frontier():
    X, y = simulate(TRUE_FIXED, 300)
    level = 20 + 10 * (X["firm"] % 2)
    model = StochasticFrontierRegressor(**TRUE_FIXED).fit(X, y)
    u, frontier = -np.log(model.efficiency(X, y, "jlms")), model.predict_frontier(X)
    model.set_params(log_target=False).fit(X, y + level)
    shortfall = 1 - model.efficiency(X, y + level)
    assert_allclose(shortfall, u / (frontier + level), rtol=0.04)


def test_a_shifted_logarithm_is_not_refused():
    X, y = simulate({})
    model = StochasticFrontierRegressor()
    expected = model.fit(X, y).efficiency(X, y)
    assert_allclose(model.fit(X, y + 1000).efficiency(X, y + 1000), expected)


@both
def test_set_params_leaves_a_fitted_model_alone(estimator):
    X, y = simulate(DECAY, 150)
    model = estimator(**DECAY).fit(X, y)

    def answers():
        tables = (
            model.summary(),
            model.efficiency(X, y),
            model.efficiency_interval(X, y),
        )
        test = getattr(model, "best_estimator_", model).inefficiency_test()
        scores = model.score(X, y), log_likelihood_scorer(model, X, y)
        return *tables, test, scores

    before = answers()
    model.set_params(
        distribution="normal",
        frontier="cost",
        time_decay=False,
        entity_column=None,
        panel="true_fixed",
        fit_intercept=False,
        log_target=False,
        terms=["a"],
        weight_column="b",
    )
    for found, expected in zip(answers(), before, strict=True):
        assert_array_equal(found, expected)
