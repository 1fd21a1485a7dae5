"""Default fits of published switching regressions, against their best known maxima."""

import json
import re
import warnings
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skssm.switching import MarkovSwitchingRegressor

CASES = [
    "hamilton_ar4",
    "hamilton_ar2_switching",
    "hamilton_ar1_switching",
    "hamilton_ar1_tvtp",
    "hamilton_ar4_switching_variance",
    "gnp_intercept_ar4",
    "filardo",
    "fedfunds_constant",
    "fedfunds_lag",
    "taylor_2",
    "taylor_3",
    "taylor_mixed",
    "areturns",
    "mumps",
    "taylor_student",
]
WARNINGS = {"hamilton_ar1_tvtp": "separate", "taylor_3": "zero"}
ATTRIBUTES = {
    "intercept": "intercept_",
    "coef": "coef_",
    "ar": "ar_coefs_",
    "variance": "variances_",
    "transmat": "transmat_",
    "transition_coef": "transition_coefs_",
    "df": "df_",
}


@pytest.fixture(scope="module")
def reference(reference_data):
    path = reference_data / "switching" / "regression_reference.json"
    return json.loads(path.read_text())


def set_up(reference, name):
    case = reference["cases"][name]
    spec = case["model"]
    table = pd.DataFrame(reference["data"][case["data"]]["columns"], dtype=float)
    table = table[spec["first_row"] :]
    switches = {"ar_coefs": spec["ar_switches"], "variance": spec["variance_switches"]}
    own = dict(zip(spec["exog"], spec["exog_switches"], strict=True))
    model = MarkovSwitchingRegressor(
        spec["n_regimes"],
        order=spec["order"],
        form=spec["form"],
        fit_intercept=spec["intercept"] != "none",
        shared=[name for name in switches if not switches[name]],
        shared_columns=[name for name in own if not own[name]],
        transition_columns=spec["transition_covariates"],
        distribution="normal" if spec["noise"] == "gaussian" else "student_t",
        initial_state="conditional",
        random_state=0,
    )
    X = table[spec["exog"] + spec["transition_covariates"]]
    return case, model, X, table[spec["y"]]


def fit(model, X, y):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y)
    return " ".join(str(warning.message) for warning in caught)


def row_of(name, order, columns):
    """Our row for one of the reference's names, and the sign that maps its value."""
    quantity, *place = re.findall(r"[\w:]+", name)
    regime = "all" if place[:1] in ([], [":"]) else order[int(place[0])]
    if quantity == "transition_coef":
        term = ["intercept", *columns][int(place[2])]
        return ("transition_coefs", regime, f"to 0: {term}"), 1 - 2 * order[0]
    terms = {
        "coef": lambda: columns[int(place[1])],
        "ar": lambda: f"lag {int(place[1]) + 1}",
        "transmat": lambda: f"to {order[int(place[1])]}",
    }
    return (
        quantity.replace("ar", "ar_coefs", quantity == "ar"),
        regime,
        terms.get(quantity, str)(),
    ), 1


def estimate_and_error(model, row):
    table = model.summary()
    if row in table.index:
        return table.loc[row, ["estimate", "std_error"]]
    others = table.index.get_locs(row[:2])  # a row's last probability
    covariance = np.nan_to_num(model.covariance_[np.ix_(others, others)])
    return 1 - table["estimate"].iloc[others].sum(), np.sqrt(covariance.sum())


@pytest.mark.parametrize("name", CASES)
def test_the_default_fit_is_the_best_known(reference, name):
    case, model, X, y = set_up(reference, name)
    best, lags, said = case["best"], model.order, fit(model, X, y)
    assert WARNINGS[name] in said if name in WARNINGS else not said
    assert_allclose(model.log_likelihood_, best["log_likelihood"], atol=1e-3)
    sums = model.smooth(X, y).proba[lags:].sum(axis=0)
    order = min(
        map(list, permutations(range(model.n_components))),
        key=lambda order: np.abs(sums[order] - best["smoothed_sum"]).sum(),
    )
    assert_allclose(sums[order], best["smoothed_sum"], atol=0.05)
    path = np.argsort(order)[model.decode(X, y)[lags:]]
    assert "".join(map(str, path)) == best["viterbi"]["path"]
    if "se_hessian" not in best:
        return
    robust = clone(model).set_params(standard_errors="robust")
    fit(robust, X, y)
    for fitted, errors in (model, best["se_hessian"]), (robust, best["se_sandwich"]):
        rows = zip(best["free_names"], best["free_values"], errors, strict=True)
        for free_name, value, expected in rows:
            row, sign = row_of(free_name, order, list(X))
            estimate, error = estimate_and_error(fitted, row)
            if expected is None:
                assert estimate < 1e-4
                assert not error > 0
            else:
                assert_allclose(error, expected, rtol=0.01, err_msg=free_name)
                assert abs(sign * estimate - value) < 0.02 * expected, free_name


@pytest.mark.parametrize("name", CASES)
def test_inference_at_given_parameters(reference, name):
    case, model, X, y = set_up(reference, name)
    fit(model.set_params(n_init=1, max_iter=1), X, y)
    given = case["published" if name == "hamilton_ar1_tvtp" else "best"]
    for key, value in given["parameters"].items():
        setattr(model, ATTRIBUTES[key], np.array(value))
    total = given.get("log_likelihood_recomputed", given["log_likelihood"])
    for kind, method in ("filtered", model.filter), ("smoothed", model.smooth):
        result = method(X, y)
        assert_allclose(result.log_likelihood, total, atol=1e-6)
        assert_allclose(
            result.proba[model.order :][:5], given[f"{kind}_first"], atol=1e-6
        )
        assert_allclose(result.proba[-5:], given[f"{kind}_last"], atol=1e-6)
