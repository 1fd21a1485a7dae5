"""Agreement with numbers from other programs."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skssm import SwitchingStateSpace

MODEL_NAMES = {"obs": "observations", "dyn": "dynamics", "var": "var"}
CASES = """
obs_p1 obs_p1_annealed obs_p2 obs_p1_outlier obs_p1_missing obs_p2_forced_path
dyn_p1 dyn_p1_annealed dyn_p2 dyn_p1_outlier dyn_p1_missing dyn_p2_forced_path
dyn_p2_one_regime dyn_p2_one_regime_missing dyn_p3_near_singular var_p2 var_p2_outlier
statsmodels_gdp_growth statsmodels_fedfunds"""


@pytest.fixture(scope="module")
def cases(reference_data):
    return json.loads((reference_data / "switching" / "reference.json").read_text())


def load(case, **settings):
    name = MODEL_NAMES[case["model"]]
    model = SwitchingStateSpace.from_parameters(
        name, **case["params"], initial_state="conditional", **settings
    )
    return model, np.array(case["X"], dtype=float)


@pytest.mark.parametrize("name", CASES.split())
def test_outputs(cases, name):
    case = cases[name]
    is_exact = case["model"] == "var" or "exact" in case["source"]
    for smoother in ["kim", "lookahead"][: 1 + is_exact]:
        model, X = load(case, smoother=smoother)
        skipped = model.order * (model.model == "var")
        filtered, smoothed = model.filter(X), model.smooth(X)
        found = vars(model.sufficient_statistics(X, case["beta"])) | {
            "filtered_proba": filtered.proba[skipped:],
            "filtered_states": filtered.states,
            "smoothed_proba": smoothed.proba[skipped:],
            "smoothed_states": smoothed.states,
        }
        for key, expected in case["outputs"].items():
            if case["beta"] == 1 or not key.startswith("smoothed"):
                assert_allclose(
                    found[key], expected, rtol=1e-10, atol=1e-8, err_msg=key
                )


def test_lookahead_is_closer_to_the_exact_posterior_than_kim(cases):
    def error(case, smoother):
        model, X = load(case, smoother=smoother)
        return np.abs(model.predict_proba(X) - case["outputs"]["smoothed_proba"]).mean()

    exact = [case for name, case in cases.items() if name.startswith("exact")]
    errors = {
        s: np.mean([error(case, s) for case in exact]) for s in ("kim", "lookahead")
    }
    assert errors["lookahead"] < 0.6 * errors["kim"]


def test_nearly_singular_innovations_leave_the_states_bounded(cases):
    model, X = load(cases["dyn_p3_near_singular"])
    assert np.abs(model.smooth(X).states).max() < 3


@pytest.mark.parametrize(("prefix", "target"), [("dyn", 0.97), ("obs", 0.99)])
def test_regimes_are_recovered(reference_data, prefix, target):
    def accuracy(name, fit_intercept):
        model = SwitchingStateSpace(
            model=MODEL_NAMES[prefix],
            order=2,
            fit_intercept=fit_intercept,
            random_state=0,
        )
        X, regimes = data[f"{name}_X"], data[f"{name}_regimes"]
        agreement = (model.fit(X).predict(X) == regimes).mean()
        return max(agreement, 1 - agreement)

    with np.load(reference_data / "switching" / "recovery.npz") as data:
        plain = [accuracy(f"{prefix}{k}", fit_intercept=False) for k in range(4)]
        assert np.mean(plain) >= target
        assert accuracy(f"{prefix}0", fit_intercept=True) >= plain[0] - 0.01


@pytest.mark.parametrize("seed", [0, 6, 20])
@pytest.mark.parametrize(
    ("name", "target"), [("gdp_growth", -229.0), ("fedfunds", -226.6)]
)
def test_default_fit_finds_the_best_known_optimum(cases, name, target, seed):
    best, X = load(cases[f"statsmodels_{name}"])
    model = SwitchingStateSpace(model="var", random_state=seed).fit(X)
    assert model.log_likelihood_ >= target
    assert_allclose(
        model.state_covariances_.ravel(),
        np.sort(best.state_covariances_.ravel()),
        rtol=0.05,
    )
