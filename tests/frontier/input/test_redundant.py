"""Constant and collinear columns, and missing levels, are held at zero."""

import numpy as np
import pandas as pd
import pytest
from frontier.oracle import DRIVEN, NOISY, PANEL, TRUE_FIXED, simulate
from numpy.testing import assert_allclose
from sklearn.ensemble import BaggingRegressor
from sklearn.model_selection import GroupKFold, cross_val_score

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import load_produc, make_frontier
from skssm.frontier import compare

X, y = simulate(PANEL | DRIVEN | NOISY, 250)
X = X.assign(
    twin=X["a"],
    ones=1,
    total=X["a"] + X["b"] / 3,
    low=X["a"] < 0,
    high=X["a"] >= 0,
    size=X["firm"] % 3,
)
folds_warn = pytest.mark.filterwarnings("ignore:.*held at 0")


@pytest.mark.parametrize("selects", [False, True])
@pytest.mark.parametrize(
    ("settings", "role", "columns", "redundant", "name"),
    [
        ({}, "terms", ["a", "twin", "b"], "twin", "twin"),
        (PANEL, "terms", ["ones", "a", "b"], "ones", "ones"),
        (PANEL, "terms", ["a", "b", "total"], "total", "total"),
        ({}, "terms", ["low", "high", "a", "b"], "high", "high"),
        (TRUE_FIXED, "terms", ["a", "size", "b"], "size", "size"),
        ({}, "determinants", ["ones", "z"], "ones", "delta[ones]"),
        (PANEL, "noise_determinants", ["low", "high", "s"], "high", "log_var_v[high]"),
    ],
)
def test_the_rest_is_the_fit_without_it(
    selects, settings, role, columns, redundant, name
):
    def fit(columns):
        given = settings | {"terms": ["a", "b"]} | {role: columns}
        if selects:
            return StochasticFrontierSelector(**given, forced=given["terms"]).fit(X, y)
        return StochasticFrontierRegressor(**given).fit(X, y)

    with pytest.warns(UserWarning, match=rf"{redundant}\]?'\] are constant.*held at 0"):
        model = fit(columns)
    without, table = fit([c for c in columns if c != redundant]), model.summary()
    assert table.loc[name, "estimate"] == 0
    assert np.isnan(table.loc[name, "std_error"])
    assert np.isnan(model.coef_se_).sum() == (role == "terms")
    assert_allclose(table.drop(name), without.summary(), rtol=1e-5, atol=1e-8)
    assert_allclose(model.efficiency(X, y), without.efficiency(X, y), rtol=1e-6)
    assert_allclose(*(m.efficiency_interval(X, y) for m in (model, without)), rtol=1e-5)
    if not selects:
        assert model.bic_ == pytest.approx(without.bic_)


@folds_warn
def test_a_determinant_that_is_all_there_is():
    model = StochasticFrontierRegressor(terms=["a", "b"], determinants=["ones"])
    plain = StochasticFrontierRegressor(terms=["a", "b"]).fit(X, y)
    assert model.fit(X, y).aic_ == pytest.approx(plain.aic_)
    assert_allclose(model.inefficiency_test(), plain.inefficiency_test())


@folds_warn
def test_compare_counts_only_the_terms_that_are_fitted():
    small, large, clean = (
        StochasticFrontierRegressor(**PANEL, terms=terms).fit(X, y)
        for terms in (["a", "ones"], ["a", "twin", "s"], ["a", "s"])
    )
    tests = compare({"s": small, "large": large, "clean": clean}).filter(
        like="[s]", axis=0
    )
    assert tests.loc["lr_df[s]", "large"] == 1
    assert_allclose(tests["large"], tests["clean"])


@pytest.mark.parametrize(
    "estimator", [StochasticFrontierRegressor, StochasticFrontierSelector]
)
@pytest.mark.parametrize(
    "order", [["west", "north", "south"], ["north", "south", "west"]]
)
def test_a_declared_level_that_the_rows_lack(estimator, order):
    region = np.resize(["north", "south"], len(X))
    table = X[["a", "b"]].assign(region=pd.Categorical(region, order))
    target = y + (region == "south")
    with pytest.warns(UserWarning, match=r"\['region\[west\]'\] are constant"):
        model = estimator().fit(table, target)
    plain = estimator().fit(table.assign(region=region), target)
    assert np.isnan(model.summary().loc["region[west]", "std_error"])
    assert_allclose(model.summary().drop("region[west]"), plain.summary(), atol=1e-8)
    west, north = (table.assign(region=level) for level in ("west", "north"))
    assert_allclose(model.predict(west), plain.predict(north))


@folds_warn
def test_folds_and_bootstrap_samples_that_lack_a_dummy_or_a_level():
    table = X[["firm", "year", "a", "b"]].assign(rare=X["firm"] == 5)
    model = StochasticFrontierRegressor(**PANEL)
    scores = cross_val_score(model, table, y, groups=X["firm"], cv=GroupKFold(3))
    assert scores.min() > 0.7
    values, target = make_frontier(150, 3, random_state=0)
    model, rare = StochasticFrontierRegressor(), np.arange(150) < 2
    bagged = BaggingRegressor(model, 10, random_state=0).fit(
        np.c_[values, rare], target
    )
    assert bagged.score(np.c_[values, rare], target) > 0.7
    region = np.where(rare, "west", np.resize(["north", "south"], 150))
    for column in region, pd.Categorical(region):
        table = pd.DataFrame(values, columns=[*"abc"]).assign(region=column)
        assert cross_val_score(model, table, target, cv=3).min() > 0.7


@pytest.mark.parametrize("forces", [False, True])
def test_a_cubic_in_the_calendar_year(forces):
    data = load_produc(as_frame=True).frame
    target, year = np.log(data["gsp"]), data["year"].astype(float)
    raw, centered = (
        np.c_[np.log(data["emp"]), t, t**2, t**3] for t in (year, year - 1978)
    )
    model = StochasticFrontierRegressor("normal", standard_errors="hessian")
    if forces:
        model = StochasticFrontierSelector(**model.get_params(), forced=[1, 2, 3])
    expected = model.fit(centered, target).predict(centered), model.coef_se_[[0, 3]]
    assert_allclose(model.fit(raw, target).predict(raw), expected[0], atol=1e-7)
    assert_allclose(model.coef_se_[[0, 3]], expected[1], rtol=1e-5)


def test_a_determinant_whose_other_level_the_rows_lack():
    table = X[["a", "b"]].assign(owner="private")
    with pytest.warns(UserWarning, match=r"delta\[owner\[private\]\]'\] are constant"):
        model = StochasticFrontierRegressor(determinants=["owner"]).fit(table, y)
    with pytest.warns(UserWarning, match="'public'.*held at 0"):
        found = model.efficiency(table.assign(owner="public"), y)
    plain = StochasticFrontierRegressor(terms=["a", "b"]).fit(table, y)
    assert_allclose(found, plain.efficiency(table, y), rtol=1e-6)
