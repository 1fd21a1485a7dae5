"""The table of models: what it shows, and which pairs it tests."""

from types import SimpleNamespace

import numpy as np
import pytest
from frontier.oracle import PANEL, simulate
from scipy.stats import chi2
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.frontier import Translog, compare

# Most of these models leave out z, which drives the size of inefficiency.
pytestmark = pytest.mark.filterwarnings(
    "ignore::skssm.frontier.BoundaryWarning", "ignore::skssm.frontier.ResidualWarning"
)

X, y = simulate(PANEL | {"determinants": ["z"]}, 300)


def fit(terms="ab", X=X, y=y, **settings):
    return StochasticFrontierRegressor(terms=list(terms), **settings).fit(X, y)


def pairs_tested(table):
    rows = table.filter(like="lr_df[", axis=0).stack().dropna()
    return {(row[6:-1], large): df for (row, large), df in rows.items()}


def test_rows_and_a_plain_test():
    inputs = np.exp(X[["a", "b"]])
    translog = make_pipeline(Translog(), StochasticFrontierRegressor()).fit(inputs, y)
    plain = fit(X=3 * X[::-1], y=y[::-1])
    selector = StochasticFrontierSelector().fit(X[["a", "b"]], y)
    table = compare({"plain": plain, "translog": translog, "average": selector})
    assert list(table) == ["plain", "translog", "average"]
    assert list(table["plain"][["a", "a_se"]]) == [plain.coef_[0], plain.coef_se_[0]]
    assert table.loc["a", "average"] == selector.coef_[0]
    assert np.isnan(table.loc["a", "translog"])
    assert table.loc["bic", "translog"] == translog[-1].bic_
    assert pairs_tested(table) == {("plain", "translog"): 3}
    statistic = 2 * (translog[-1].log_likelihood_ - plain.log_likelihood_)
    assert table.loc["lr_p_value[plain]", "translog"] == pytest.approx(
        chi2.sf(statistic, 3)
    )


def test_which_error_models_nest(monkeypatch):
    unsimulated = SimpleNamespace(pvalue=0.5)
    monkeypatch.setattr(
        StochasticFrontierRegressor, "inefficiency_test", lambda _: unsimulated
    )
    models = {
        "normal": fit(distribution="normal"),
        "effects": fit(distribution="random_effects", **PANEL),
        "half": fit(),
        "exponential": fit(distribution="exponential"),
        "truncated": fit(distribution="truncated_normal"),
        "driven": fit(determinants=["z"]),
        "lasting": fit(**PANEL),
        "decay": fit(time_decay=True, **PANEL),
        "random": fit(panel="true_random", **PANEL),
        "four": fit(panel="four_component", **PANEL),
        "fixed": fit(panel="true_fixed", **PANEL),
        "smaller fixed": fit("a", panel="true_fixed", **PANEL),
    }
    table = compare(models)
    assert {pair for pair in pairs_tested(table) if pair[0] != "normal"} == {
        ("effects", "random"),
        ("effects", "four"),
        ("half", "truncated"),
        ("half", "driven"),
        ("half", "random"),
        ("half", "four"),
        ("lasting", "decay"),
        ("lasting", "four"),
        ("random", "four"),
        ("smaller fixed", "fixed"),
    }
    within = table.columns.str.contains("fixed")
    assert list(table.loc["bic"].isna()) == list(within)
    assert list(table.loc["within_bic"].notna()) == list(within)
    assert list(table.loc["lr_df[normal]"].notna()) == [False, *~within[1:]]


def test_no_inefficiency_has_its_own_test():
    models = {"null": fit(distribution="normal"), "half": fit(), "more": fit("abz")}
    p_values = compare(models).loc["lr_p_value[null]"]
    assert p_values["half"] == models["half"].inefficiency_test().pvalue
    assert np.isnan(p_values["more"])


def test_a_scale_at_zero_halves_the_p_value():
    X, y = simulate(PANEL, 100, sigma_u=0.15)
    small = fit(X=X, y=y, distribution="normal")
    large = fit(X=X, y=y, distribution="random_effects", **PANEL)
    statistic, _, p_value = compare({"s": small, "l": large})["l"][-3:]
    assert statistic > 0
    assert p_value == pytest.approx(chi2.sf(statistic, 1) / 2)


def test_other_data_are_never_tested():
    weighted = X.assign(w=1 + (X["z"] > 0))
    large = fit("abz", **PANEL)
    others = [
        fit(X=X[1:], y=y[1:], **PANEL),
        fit(y=2 * y, **PANEL),
        fit(X=X.assign(b=X["b"] ** 2), **PANEL),
        fit(frontier="cost", **PANEL),
        fit(entity_column="year"),
    ]
    assert pairs_tested(compare({"s": fit(**PANEL), "l": large}))
    for small in others:
        assert not pairs_tested(compare({"s": small, "l": large}))
    small, large = (fit(t, weighted, weight_column="w") for t in ("a", "ab"))
    assert not pairs_tested(compare({"s": small, "l": large}))


def test_a_logged_target_is_seen_through():
    large = StochasticFrontierRegressor(terms=["a", "b"])
    logged = TransformedTargetRegressor(large, func=np.log, inverse_func=np.exp)
    table = compare({"a": fit("a"), "ab": fit(), "logged": logged.fit(X, np.exp(y))})
    np.testing.assert_allclose(table["logged"], table["ab"], rtol=1e-6)


def test_bad_input():
    with pytest.raises(TypeError, match="needs a dict"):
        compare([fit()])
    with pytest.raises(TypeError, match="'t' is not a frontier"):
        compare({"t": Translog().fit(np.exp(X[["a"]]))})
