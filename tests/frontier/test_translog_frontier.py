"""The whole study: against hand-built fits, simulated technologies and its contract."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from skssm import StochasticFrontierRegressor as Regressor
from skssm import StochasticFrontierSelector as Selector
from skssm.frontier import (
    EfficiencyDisplay,
    InclusionDisplay,
    Translog,
    TranslogFrontier,
    compare,
    elasticities,
    log_likelihood_scorer,
)

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.ResidualWarning")
PANEL = {"entity_column": "firm", "time_column": "year"}
FUNCTIONS = {
    "production": {},
    "cost": {"prices": ["a", "b"]},
    "input_distance": {"outputs": ["c", "d"]},
    "output_distance": {"outputs": ["a", "b"]},
}


def simulate(function, n_firms=40, noise=0.02, seed=0):
    """Return a shuffled panel with gaps, y, and the true log productivity by source.

    The columns c and d enter as an index q, and a and b as an index p. They are inputs,
    outputs or prices as the function needs. Returns to scale fall with size.
    """
    rng, n = np.random.default_rng(seed), 6 * n_firms
    firm, t = np.divmod(np.arange(n), 6)
    mix, c, d = rng.normal(0, 0.4, (3, n)) + 0.05 * t
    u = rng.exponential(0.2, n_firms)[firm] * np.exp(0.1 * (5 - t))
    technology, q = 0.03 * t - 0.002 * t**2, 0.6 * c + 0.4 * d
    level = technology - u + rng.normal(0, noise, n)
    scale = 0.2 * q - 0.05 * q**2
    # Productivity is the index of outputs over that of inputs.
    of_outputs = function in ("cost", "input_distance")
    p = q - scale - level if of_outputs else q + scale + level
    logs, y = {"a": p - 0.3 * mix, "b": p + 0.7 * mix, "c": c, "d": d}, None
    if function == "production":
        logs, y = {"c": c, "d": d}, np.exp(p)
    elif function == "cost":
        a, b = rng.normal(0, 0.4, (2, n))
        logs, y = logs | {"a": a, "b": b}, np.exp(p + 0.7 * a + 0.3 * b)
    X = np.exp(pd.DataFrame(logs)).assign(firm=firm, year=2000 + t)
    truth = pd.DataFrame({"efficiency": -u, "technical": technology, "scale": scale})
    truth["returns"] = 1 / (0.8 + 0.1 * q) if of_outputs else 1.2 - 0.1 * q
    rows = rng.permutation(n)[: int(0.9 * n)]
    return X.iloc[rows], None if y is None else y[rows], truth.iloc[rows]


def study(function, estimator=None, **settings):
    estimator = Regressor(**PANEL) if estimator is None else estimator
    settings = FUNCTIONS[function] | settings
    return TranslogFrontier(estimator, function=function, **settings)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_known_technology_is_recovered(function):
    X, y, truth = simulate(function, noise=1e-3)
    errors = Regressor("exponential", time_decay=True, **PANEL)
    model = study(function, errors, trend=True).fit(X, y)
    table = model.elasticities(X)
    assert_allclose(table["returns_to_scale"], truth["returns"], atol=0.005)
    assert not table["breaks_monotonicity"].any()
    progress = 0.03 - 0.004 * (X["year"] - 2000)
    sign = -1 if function in ("cost", "output_distance") else 1
    assert_allclose(table["technical_change"], sign * progress, atol=0.002)
    if function != "production":
        assert_allclose(table[["a", "b"]], np.tile([0.7, 0.3], (len(X), 1)), atol=0.005)
        assert (np.sign(table[["c", "d"]]) == (-1) ** (y is None)).all(axis=None)

    order = X.sort_values("year").index
    expected = truth.loc[order].iloc[:, :3].groupby(X["firm"]).diff().loc[X.index]
    expected["productivity"] = expected.sum(axis=1, skipna=False)
    expected = expected.add_suffix("_change")
    assert_frame_equal(model.productivity(X, y), expected, atol=0.003)


def test_productivity_is_the_measured_change_less_the_noise():
    X, y, _ = simulate("production", noise=0.1)
    X, y = X.sort_index(), pd.Series(y, X.index).sort_index()
    X = X.assign(wet=X["year"] % 2, age=np.cos(X["firm"] + X["year"]))
    errors = Regressor(determinants="age", **PANEL)
    model = TranslogFrontier(errors, trend=True).fit(X, y * np.exp(X["wet"] / 10))
    slopes = model.elasticities(X)
    shares = slopes[["c", "d"]].div(slopes["returns_to_scale"], axis=0)

    def change(values):
        return values.groupby(X["firm"]).diff()

    index = ((shares - change(shares) / 2) * change(np.log(X[["c", "d"]]))).sum(axis=1)
    frontier = model.estimator_.predict_frontier(model._table(X))
    noiseless = frontier + np.log(model.efficiency(X, y))
    parts = model.productivity(X, y)
    assert_allclose(parts["productivity_change"], change(noiseless) - index, atol=1e-9)
    with pytest.raises(ValueError, match="Duplicate rows"):
        model.productivity(X.assign(year=2001), y)
    with pytest.raises(ValueError, match="needs an entity_column and a time_column"):
        TranslogFrontier().fit(X[["c", "d"]], y).productivity(X[["c", "d"]], y)


def test_it_equals_the_pipeline_built_by_hand():
    X, y, _ = simulate("cost")
    model = study("cost", trend=True).fit(X, y)
    translog = Translog(prices=["a"], numeraire="b", trend=True, **PANEL)
    target = np.log(y / X["b"])
    pipeline = make_pipeline(translog, Regressor(frontier="cost", **PANEL))
    terms, frontier = translog.fit_transform(X), pipeline.fit(X, target)[-1]
    assert_allclose(model.predict(X), np.exp(pipeline.predict(X)) * X["b"])
    assert_allclose(model.efficiency(X, y), frontier.efficiency(terms, target))
    assert_frame_equal(
        model.efficiency_interval(X, y, 0.9, parameters="known"),
        frontier.efficiency_interval(terms, target, 0.9, parameters="known"),
    )
    values = ["a", "b", "c", "d", "returns_to_scale", "technical_change"]
    expected = elasticities(pipeline, X)[values]
    assert_frame_equal(model.elasticities(X)[values], expected, atol=1e-7)
    wrapped = make_pipeline(FunctionTransformer(), model)
    assert_frame_equal(elasticities(wrapped, X), model.elasticities(X))


def test_scores_are_those_of_the_levels():
    X, y, _ = simulate("production")
    pipeline = make_pipeline(Translog(**PANEL), Regressor(**PANEL))
    logged = TransformedTargetRegressor(pipeline, func=np.log, inverse_func=np.exp)
    fits = study("production").fit(X, y), logged.fit(X, y)
    assert_allclose(*(fit.score(X, y, sample_weight=X["c"]) for fit in fits))
    assert_allclose(*(log_likelihood_scorer(fit, X, y) for fit in fits))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_units_and_the_order_of_columns_change_nothing(function):
    X, y, _ = simulate(function)
    model = study(function).fit(X, y)
    other = X.iloc[:, ::-1].assign(c=X["c"] * 1e60, d=X["d"] * 1e-9)
    scaled = None if y is None else y * 1e70
    twin = study(function, **{k: v[::-1] for k, v in FUNCTIONS[function].items()})
    twin.fit(other, scaled)
    assert_allclose(twin.efficiency(other, scaled), model.efficiency(X, y), rtol=1e-6)
    expected = model.productivity(X, y)
    assert_frame_equal(twin.productivity(other, scaled), expected, atol=1e-7)
    assert not expected["technical_change"].any()


def test_progress_in_a_tiny_unit_of_time_is_not_rounded_away():
    X, y, _ = simulate("production")
    seconds = X.assign(year=(X["year"] - 2000.5) * 1e8 + 0.5)
    model = study("production", trend=True, monotonic=True)
    yearly, other = (model.fit(Z, y).elasticities(Z) for Z in (X, seconds))
    assert_allclose(1e8 * other["technical_change"], yearly["technical_change"], 1e-3)


def test_a_logarithm_is_never_taken_for_levels():
    logs = np.random.default_rng(0).normal(0, 3, (3, 200))
    X, y = np.exp(logs[:1].T), np.exp(100 + logs[0] + logs[1] / 3 - abs(logs[2]))
    assert TranslogFrontier().fit(X, y).efficiency(X, y).max() < 1


def test_tables_as_users_hold_them():
    X, y, _ = simulate("cost")
    X = X.assign(wet=X["year"] % 2, soil=np.where(X["firm"] % 3, "clay", "sand"))
    model = study("cost").fit(X, y)
    assert list(model.summary().index[-4:-2]) == ["wet", "soil[sand]"]
    expected = model.efficiency(X, y)
    assert expected.index.equals(X.index)
    by_position = Regressor(entity_column=-4, time_column=5)
    by_label = Regressor(entity_column=3, time_column=2)
    for table, estimator, prices in [
        (pl.DataFrame(X.to_dict("list")), Regressor(**PANEL), ["a", "b"]),
        (X.to_numpy(), by_position, [0, 1]),
        (X.to_numpy().tolist(), by_position, np.arange(2)),
        (X.set_axis(range(7, -1, -1), axis=1), by_label, [7, 6]),
        (X.convert_dtypes().astype({"soil": "category"}), by_position, X.columns[:2]),
        (X.astype({"wet": bool}).set_axis([0] * len(X)), by_position, ["a", 1]),
    ]:
        twin = study("cost", estimator, prices=prices).fit(table, list(y))
        found = twin.efficiency(table, y)
        assert isinstance(found, pd.Series) == isinstance(table, pd.DataFrame)
        assert_allclose(found, expected)
        assert_allclose(twin.predict(table), model.predict(X))
        assert_allclose(
            twin.elasticities(table).iloc[:, :5], model.elasticities(X).iloc[:, :5]
        )


def test_columns_with_other_roles():
    X, y, _ = simulate("production", noise=0.1)
    X = X.assign(age=np.cos(X["firm"]), rain=np.sin(X["year"]), note="unused")
    roles = {"determinants": ["age", "c"], "noise_determinants": ["log(d)"]}
    errors = Regressor(terms=["c", "d", "rain"], **roles, **PANEL)
    model = TranslogFrontier(errors, passthrough="rain").fit(X, y)
    table = X.join(Translog().fit_transform(X[["c", "d"]]))
    expected = clone(errors).set_params(terms=[*table.columns[-5:], "rain"])
    assert_frame_equal(model.summary(0.9), expected.fit(table, np.log(y)).summary(0.9))
    assert_frame_equal(model.marginal_effects(X), expected.marginal_effects(table))
    assert errors.terms == ["c", "d", "rain"]


@pytest.mark.parametrize("function", ["cost", "output_distance"])
def test_rows_without_weight_shape_nothing(function):
    X, y, _ = simulate(function)
    X = X.assign(w=X["firm"] % 3)
    kept = (X["w"] > 0).to_numpy()
    model = study(function, Regressor(weight_column="w", **PANEL), monotonic=True)
    expected = model.fit(X[kept], y if y is None else y[kept]).summary()
    model.fit(X.assign(c=X["c"] * kept), y if y is None else y * kept)
    assert_frame_equal(model.summary(), expected)


def test_an_elasticity_that_rests_on_an_omitted_term_has_no_error():
    X, y, _ = simulate("production")
    with pytest.warns(UserWarning, match="held at 0"):
        model = study("production", monotonic=True).fit(X.assign(e=2.0), y)
    table = model.elasticities(X.assign(e=2.0))
    assert table["e_se"].isna().all()
    expected = study("production").fit(X, y).elasticities(X)
    assert_frame_equal(table[["c", "c_se"]], expected[["c", "c_se"]], atol=1e-6)


def test_a_selector_keeps_the_hierarchy():
    X, y, _ = simulate("cost")
    X = X.drop(columns="d").assign(wet=X["year"] % 2)
    errors = Selector(forced=["a", "c"], requires={"wet": "b"}, **PANEL)
    model = study("cost", errors).fit(X, y)
    for columns in model.estimator_.models()["columns"]:
        assert "log(c)" in columns
        assert "log(b/a)" in columns or set(columns) <= {"log(c)", "log(c)^2/2"}
    assert model.estimator_.n_models_ == 18
    assert model.elasticities(X)["a"].mean() == pytest.approx(0.7, abs=0.1)


def test_requirements_may_be_positions_or_the_numeraire():
    X, y, _ = simulate("cost")
    X = X[["a", "b", "c"]].to_numpy()

    def models(**settings):
        model = TranslogFrontier(Selector(**settings), function="cost", prices=[0, 1])
        return set(model.fit(X, y).estimator_.models()["columns"])

    free = models()
    assert models(requires={1: [0, 2]}) == {
        m for m in free if "log(x2)" in m or "log(x1/x0)" not in m
    }
    assert models(requires={0: 2}) == {m for m in free if "log(x2)" in m}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"function": "profit"}, "function"),
        ({"prices": ["a", "b"]}, "prices must be listed for function='cost', and only"),
        ({"function": "cost"}, "prices must be listed"),
        ({"function": "input_distance"}, "outputs must be listed"),
        ({"function": "input_distance", "outputs": ["c"]}, "takes no y"),
        ({"function": "output_distance", "outputs": []}, "some, but not all"),
        ({"function": "input_distance", "outputs": list("abcd")}, "some, but not all"),
        ({"function": "cost", "prices": ["a", "e"]}, "prices='e' is not a column"),
        ({"estimator": Regressor(frontier="cost")}, "set function='cost'"),
        ({"estimator": Regressor(log_target=False)}, "log_target"),
        ({"estimator": Regressor(fit_intercept=False)}, "fit_intercept"),
        ({"estimator": Translog()}, "no frontier regressor"),
        ({"estimator": Selector(), "monotonic": True}, "monotonic=True needs"),
        ({"estimator": Selector(requires=["a"])}, "requires must be a dict"),
        ({"trend": True}, "needs time_column"),
    ],
)
def test_contradictions_are_refused(settings, message):
    X, y, _ = simulate("cost")
    model = TranslogFrontier(**settings)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X[list("abcd")], y)
    assert not hasattr(model, "function_")


@pytest.mark.parametrize("value", [0, -2])
@pytest.mark.parametrize("column", ["a", "b", "c", "y"])
def test_levels_without_a_logarithm_are_named(column, value):
    X, y, _ = simulate("cost")
    model, data = study("cost").fit(X, y), X.assign(y=y)
    data.loc[X.index[7], column] = value
    message = f"Column '{column}' of .* is {value} in row {X.index[7]}"
    for method in model.efficiency, model.score, model.fit:
        with pytest.raises(ValueError, match=message):
            method(data[X.columns], data["y"])


def test_a_code_for_missing_output_is_refused():
    X, y, _ = simulate("production")
    y[:3] = 9999
    with pytest.raises(ValueError, match="'y' holds 9999"):
        study("production").fit(X, y)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks_on_data_without_zeros(monkeypatch):
    """The checks make positive data by subtracting its minimum, which leaves a zero."""
    enforce = estimator_checks._enforce_estimator_tags_X

    def positive(*args, **kwargs):
        found = enforce(*args, **kwargs)
        return tuple(X + 1 for X in found) if isinstance(found, tuple) else found + 1

    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_X", positive)
    model = TranslogFrontier()
    results = estimator_checks.check_estimator(model, on_skip=None, on_fail=None)
    failures = [str(r["exception"]) for r in results if r["status"] == "failed"]
    # Some checks have fewer rows than a translog of their columns has terms.
    assert all("more than the rows of X" in failure for failure in failures)
    assert len(failures) < len(results) / 5
    estimator_checks.check_dataframe_column_names_consistency("translog", model)


@pytest.mark.parametrize("function", ["cost", "input_distance"])
def test_model_selection(function):
    X, y, _ = simulate(function)
    grid = {"trend": [False, True], "estimator__time_decay": [False, True]}
    search = GridSearchCV(
        study(function), grid, cv=GroupKFold(2), scoring=log_likelihood_scorer
    ).fit(X, y, groups=X["firm"])
    assert all(search.best_params_.values())
    best = search.best_estimator_
    folds = {"groups": X["firm"], "cv": GroupKFold(2)}
    levels = X["a"] if y is None else y
    predicted = cross_val_predict(best, X, y, **folds)
    tests = (test for _, test in GroupKFold(2).split(X, groups=X["firm"]))
    expected = [r2_score(np.array(levels)[test], predicted[test]) for test in tests]
    assert_allclose(cross_val_score(best, X, y, **folds), expected)
    table = compare({"plain": study(function).fit(X, y), "best": search})
    assert table.loc["lr_df[plain]", "best"] == 6
    assert table.loc["lr_p_value[plain]", "best"] < 0.001


@pytest.mark.usefixtures("plt")
def test_displays():
    X, _, _ = simulate("output_distance")
    X = X.drop(columns="d")
    model = study("output_distance", Selector(**PANEL)).fit(X)
    table = EfficiencyDisplay.from_estimator(model, X).table
    expected = model.efficiency(X).groupby(X["firm"]).first()
    assert_allclose(table["efficiency"].sort_index(), expected)
    assert "log(b/a)" in InclusionDisplay.from_estimator(model).table.index


def test_a_stored_model_answers_as_it_was_fitted():
    X, y, _ = simulate("cost")
    model = study("cost", prices=X.columns[:2], trend=True, monotonic=True).fit(X, y)
    expected = model.productivity(X, y), model.efficiency_interval(X, y)
    stored = skops.io.dumps(model)
    unknown = skops.io.get_untrusted_types(data=stored)
    assert {name.split(".")[-1] for name in unknown} == {
        kind.__name__ for kind in (Regressor, Translog, TranslogFrontier)
    }
    for twin in (
        pickle.loads(pickle.dumps(model)),
        skops.io.loads(stored, trusted=unknown),
        model.set_params(**TranslogFrontier(function="input_distance").get_params()),
    ):
        assert_frame_equal(twin.productivity(X, y), expected[0])
        assert_frame_equal(twin.efficiency_interval(X, y), expected[1])


def test_an_input_distance_function_of_independent_quantities():
    rng = np.random.default_rng(0)
    mix, milk, meat = rng.normal(0, 0.5, (3, 1000))
    error = rng.normal(0, 0.05, 1000) + np.abs(rng.normal(0, 0.15, 1000))
    land = 0.5 * milk + 0.3 * meat - 0.6 * mix + error
    X = np.exp(pd.DataFrame({"land": land, "labor": land + mix, "a": milk, "b": meat}))
    model = TranslogFrontier(function="input_distance", outputs=["a", "b"]).fit(X)
    table = model.elasticities(X)
    assert table["returns_to_scale"].median() == pytest.approx(1.25, abs=0.03)
    assert table["breaks_monotonicity"].mean() < 0.01
    assert np.log(model.predict(X) / X["land"]).mean() == pytest.approx(0, abs=0.01)


def test_railway_costs(reference_data):
    data = pd.read_csv(reference_data / "frontier" / "railways.csv")
    X, ids = data.drop(columns="CT"), {"entity_column": "ID", "time_column": "YEAR"}
    model = TranslogFrontier(
        Regressor(**ids), function="cost", prices=["PL", "PK", "PE"]
    )
    share = model.fit(X, data["CT"]).elasticities(X)["PL"].mean()
    assert share == pytest.approx(0.662, abs=0.001)
    translog = Translog(prices=["PL", "PK"], numeraire="PE", **ids)
    undivided = make_pipeline(translog, Regressor(frontier="cost", **ids))
    with pytest.raises(ValueError, match="not divided"):
        elasticities(undivided.fit(X, np.log(data["CT"])), X)


def test_rice_productivity(reference_data):
    data = pd.read_csv(reference_data / "frontier" / "rice_philippines.csv")
    X = data[["FMERCODE", "YEARDUM", "AREA", "LABOR", "NPK"]]
    errors = Regressor(entity_column=0, time_column=1, time_decay=True)
    model = TranslogFrontier(errors, trend=True).fit(X, data["PROD"])
    means = model.productivity(X, data["PROD"]).mean()
    assert_allclose(means[:3], [0.02058, -0.00576, -0.00105], atol=1e-5)
