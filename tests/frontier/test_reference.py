"""Agreement with sfaR, frontier, statsmodels and full enumerations on real data."""

import json

import pandas as pd
import pytest
from frontier.oracle import assert_described_by
from numpy.testing import assert_allclose

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.frontier import BoundaryWarning

INTERIOR = """
    front41_half_normal front41_exponential front41_truncated_normal
    rice_pooled_half_normal rice_pooled_exponential rice_bc95
    rice_scale_determinants_half_normal rice_scale_determinants_exponential
    rice_panel_half_normal rice_bc92_half_normal rice_panel_truncated_normal
    rice_bc92_truncated_normal rice_unbalanced_half_normal
    rice_unbalanced_bc92_half_normal electricity_cost_half_normal
    electricity_cost_exponential rice_panel_exponential rice_panel_random_effects
    rice_unbalanced_exponential rice_unbalanced_random_effects
""".split()  # noqa: SIM905
SELECTION = [
    "simulated_exponential",
    "simulated_half_normal",
    "simulated_panel_exponential",
    "rice_translog_half_normal",
]


@pytest.fixture(scope="module")
def load(reference_data):
    folder = reference_data / "frontier"
    reference = json.loads((folder / "reference.json").read_text())

    def load(name):
        case = (reference["single"] | reference["selection"])[name]
        data = pd.read_csv(folder / case["data"])
        if "rows" in case:
            data = data[data.eval(case["rows"])]
        identifiers = [case[key] for key in ("group", "time") if key in case]
        columns = case["X"] + case.get("Z", []) + identifiers
        X = pd.DataFrame({column: data.eval(column) for column in columns})
        settings = {
            "distribution": case["dist"],
            "frontier": "cost" if case["cost"] else "production",
            "entity_column": case.get("group"),
            "time_column": case.get("time"),
            "time_decay": case.get("time_decay", False),
            "determinants": case.get("Z"),
            "standard_errors": "hessian",
        }
        return case, X, data.eval(case["y"]), settings

    return load


@pytest.mark.parametrize("name", INTERIOR)
def test_single_model(load, name):
    case, X, y, settings = load(name)
    model = StochasticFrontierRegressor(**settings).fit(X, y)
    expected, table = case["expected"], model.summary()
    atol, rtol = (1e-3, 1e-2) if case["dist"] == "truncated_normal" else (1e-5, 1e-4)
    assert model.log_likelihood_ == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose([model.intercept_, *model.coef_], expected["coef"], atol=atol)
    assert_allclose([model.intercept_se_, *model.coef_se_], expected["coef_se"], rtol)
    for key in expected.keys() & {"sigma_v", "sigma_u", "mu", "eta"}:
        estimate, error = table.loc[key, ["estimate", "std_error"]]
        assert estimate == pytest.approx(expected[key], rel=rtol)
        if key.startswith("sigma"):
            key, error = f"log_{key}", error / estimate
        assert error == pytest.approx(expected[f"{key}_se"], rel=rtol)
    for key in expected.keys() & {"delta", "log_var_u_coef"}:
        assert_allclose(model.determinant_coef_, expected[key], rtol)
        assert_allclose(table["std_error"][-3:], expected[f"{key}_se"], rtol)
    if "te_bc" in expected:
        interval = model.efficiency_interval(X, y, parameters="known")
        assert_described_by(model.efficiency(X, y), expected["te_bc"], atol)
        assert_described_by(model.efficiency(X, y, "jlms"), expected["te_jlms"], atol)
        assert_described_by(interval["lower"], expected["te_lower95"], atol)
        assert_described_by(interval["upper"], expected["te_upper95"], atol)


def test_wrong_skew_gives_least_squares(load):
    case, X, y, settings = load("front41_wrong_skew")
    with pytest.warns(BoundaryWarning, match="wrong skew"):
        model = StochasticFrontierRegressor(**settings).fit(X, y)
    expected = case["expected"]
    assert model.sigma_u_ == 0
    assert model.log_likelihood_ == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose([model.intercept_, *model.coef_], expected["coef"], atol=1e-8)
    assert_allclose([model.intercept_se_, *model.coef_se_], expected["coef_se"], 1e-6)
    assert (model.efficiency(X, y) == 1).all()


@pytest.mark.parametrize("name", ["rice_pooled", "electricity_cost"])
def test_truncated_normal_reaches_its_supremum(load, name):
    case, X, y, settings = load(f"{name}_truncated_normal")
    with pytest.warns(BoundaryWarning, match="exponential"):
        model = StochasticFrontierRegressor(**settings).fit(X, y)
    assert model.log_likelihood_ == pytest.approx(case["loglik_supremum"], abs=1e-6)


def assert_average(selector, expected):
    table = selector.summary()
    assert_allclose(selector.inclusion_probabilities_, expected["inclusion"], atol=1e-4)
    assert_allclose(table["estimate"][:-2], expected["mean"], atol=1e-4)
    assert_allclose(table["std_error"][:-2], expected["sd"], atol=1e-4)


@pytest.mark.parametrize("name", SELECTION)
def test_greedy_path(load, name):
    case, X, y, settings = load(name)
    settings |= {"criterion": "bic", "search": "forward_backward"}
    selector = StochasticFrontierSelector(**settings).fit(X, y)
    expected, path = case["forward_backward_bic"], selector.path()
    steps = pd.DataFrame(expected["path"])
    assert list(path["columns"]) == [tuple(X.columns[c]) for c in steps["columns"]]
    assert_allclose(
        path[["log_likelihood", "bic"]], steps[["loglik", "bic"]], atol=1e-6
    )
    assert selector.n_models_ == expected["n_distinct_models"]
    assert_average(selector, expected)


@pytest.mark.parametrize(
    ("name", "criterion"),
    [
        ("simulated_panel_exponential", "bic"),
        ("simulated_panel_exponential", "marginal_likelihood"),
    ],
)
def test_enumeration(load, name, criterion):
    case, X, y, settings = load(name)
    settings |= {"criterion": criterion, "search": "exhaustive"}
    selector = StochasticFrontierSelector(**settings).fit(X, y)
    expected = case[f"enumeration_{criterion}"]
    assert selector.n_models_ == 2**14
    assert_average(selector, expected)
    assert_allclose(selector.prob_positive_, expected["prob_positive"], atol=1e-4)
    for scale in "sigma_v", "sigma_u":
        assert getattr(selector, f"{scale}_") == pytest.approx(
            expected[scale], abs=1e-5
        )
    top, models = pd.DataFrame(expected["top_models"]), selector.models()[:5]
    assert list(models["columns"]) == [tuple(X.columns[c]) for c in top["columns"]]
    shared = [column for column in top.columns[1:] if column in models]
    assert_allclose(models[shared], top[shared], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "criterion"),
    [(name, "bic") for name in SELECTION] + [(SELECTION[0], "marginal_likelihood")],
)
def test_searches_are_close_to_enumeration(load, name, criterion):
    case, X, y, settings = load(name)
    settings |= {"criterion": criterion}
    selector = StochasticFrontierSelector(**settings).fit(X, y)
    expected = case[f"enumeration_{criterion}"]["inclusion"]
    assert_allclose(selector.inclusion_probabilities_, expected, atol=0.005)
