"""The modern panels, both variances, weights and Rayleigh against reference values."""

import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from frontier.oracle import assert_described_by
from numpy.testing import assert_allclose

from skssm import StochasticFrontierRegressor, log_likelihood_scorer
from skssm.frontier import BoundaryWarning

CASES = """
    rice_true_random_half_normal rice_true_random_exponential
    rice_unbalanced_true_random rice_true_fixed_half_normal rice_true_fixed_exponential
    rice_unbalanced_true_fixed rice_trend_true_fixed rice_four_component
    rice_two_inputs_four_component simulated_four_component
    rice_noise_determinants_half_normal rice_both_variances_half_normal
    rice_both_variances_exponential electricity_noise_determinants_half_normal
    rice_wang rice_wang_all_three electricity_wang rice_whole_weights_half_normal
    rice_area_weights_exponential electricity_weights_half_normal rice_rayleigh
    front41_rayleigh electricity_rayleigh
""".split()  # noqa: SIM905
PREFIXES = {
    "delta": "delta",
    "log_var_v_coef": "log_var_v",
    "log_var_u_coef": "log_var_u",
}


def load(reference_data, name):
    folder = reference_data / "frontier"
    case = json.loads((folder / "extensions.json").read_text())["single"][name]
    data = pd.read_csv(folder / case["data"])
    if "rows" in case:
        data = data[data.eval(case["rows"])]
    wang = case["dist"] == "truncated_normal"
    lists = {
        "terms": case["X"],
        "determinants": case.get("Z_mu" if wang else "Z_u"),
        "scale_determinants": case.get("Z_u") if wang else None,
        "noise_determinants": case.get("Z_v"),
    }
    single = {"entity_column": case.get("group"), "weight_column": case.get("weights")}
    columns = [c for names in lists.values() for c in names or ()]
    columns += filter(None, single.values())
    X = pd.DataFrame({column: data.eval(column) for column in columns})
    model = StochasticFrontierRegressor(
        case["dist"],
        frontier="cost" if case["cost"] else "production",
        panel=case.get("model", "persistent"),
        **lists | single,
    )
    return case, model, X, data.eval(case["y"])


@pytest.mark.parametrize("name", CASES)
def test_case(reference_data, name):
    case, model, X, y = load(reference_data, name)
    expected, wang = case["expected"], case["dist"] == "truncated_normal"
    atol, rtol = (1e-3, 1e-2) if wang else (1e-5, 1e-4)
    rtol = 1e-2 if name == "rice_two_inputs_four_component" else rtol  # flat in sigma_w
    k = len(expected["coef"])

    def fit(X=X, **settings):
        on_limit = pytest.warns(BoundaryWarning, match="sigma_w = 0")
        with on_limit if "boundary" in case else nullcontext():
            return model.set_params(**settings).fit(X, y).summary()

    # Weights, even equal ones, give the plain sandwich.
    weights, model.standard_errors = model.weight_column, "hessian"
    robust = fit() if weights else fit(X.assign(one=1), weight_column="one")
    assert_allclose(robust["std_error"][:k], expected["coef_se_robust"], rtol)
    table = fit(weight_column=weights)
    assert model.converged_
    weight = X[case["weights"]].mean() if "weights" in case else 1
    assert model.log_likelihood_ * weight == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose(table["estimate"][:k], expected["coef"], atol=atol)
    scales = [key for key in expected if key.startswith("sigma")]
    assert_allclose(table["estimate"][scales], [expected[s] for s in scales], rtol)
    if "weights" in case:
        pd.testing.assert_frame_equal(table, robust)
    else:
        total = log_likelihood_scorer(model, X, y) * len(y)
        assert total == pytest.approx(expected["loglik"], abs=1e-6)
        assert_allclose(table["std_error"][:k], expected["coef_se"], rtol)
        for key in filter(expected.get, scales):
            relative = table["std_error"][key] / table["estimate"][key]
            assert relative == pytest.approx(expected[f"log_{key}_se"], rel=rtol)
    for key in expected.keys() & PREFIXES.keys():
        prefix = PREFIXES[key] if wang or key != "log_var_u_coef" else "delta"
        rows = table[table.index.str.startswith(prefix)]
        assert_allclose(rows["estimate"], expected[key], rtol)
        assert_allclose(rows["std_error"], expected[f"{key}_se"], rtol)

    interval = model.efficiency_interval(X, y, parameters="known")
    found = {"te_lower95": interval["lower"], "te_upper95": interval["upper"]}
    found["te_bc"] = model.efficiency(X, y)
    found["te_jlms"] = model.efficiency(X, y, "jlms")
    found["u_mean"] = -np.log(found["te_jlms"])
    for part in "transient", "persistent":
        found[f"te_{part}"] = model.efficiency(X, y, component=part)
        found[f"u_{part}_mean"] = -np.log(
            model.efficiency(X, y, "jlms", component=part)
        )
    for key in expected.keys() & found.keys():
        assert_described_by(found[key], expected[key], atol)
