"""The bias-reduced sandwich, against the textbook's matrices for least squares."""

import numpy as np
import pytest
import statsmodels.api as sm
from frontier.oracle import EXTENDED, MODELS, PANEL, simulate
from numpy.testing import assert_allclose
from scipy import linalg, stats

from skssm import StochasticFrontierRegressor


def bell_mccaffrey(design, y, groups):
    """Return CR2 standard errors, and their exact Satterthwaite degrees of freedom."""
    inverse = np.linalg.pinv(design)
    annihilator = np.eye(len(y)) - design @ inverse
    loadings = []  # of each group's influence on the errors: (coefficients, rows)
    for rows in groups == np.unique(groups)[:, None]:
        root = linalg.sqrtm(annihilator[np.ix_(rows, rows)]).real
        loadings.append(inverse[:, rows] @ np.linalg.solve(root, annihilator[rows]))
    by_coefficient = np.swapaxes(loadings, 0, 1)
    moments = by_coefficient @ by_coefficient.mT
    freedom = np.trace(moments, 0, 1, 2) ** 2 / (moments**2).sum(axis=(1, 2))
    return np.linalg.norm(by_coefficient @ y, axis=1), freedom


@pytest.mark.parametrize(("n_rows", "n_features"), [(40, 2), (50, 6), (300, 2)])
def test_clusters_of_least_squares(n_rows, n_features):
    X, y = simulate(PANEL, n_rows, n_features)
    model = StochasticFrontierRegressor("normal", standard_errors="robust", **PANEL)
    table = model.fit(X, y).summary()[:-1]
    design = sm.add_constant(X.drop(columns=["firm", "year"])).to_numpy()
    errors, freedom = bell_mccaffrey(design, y, X["firm"].to_numpy())
    assert_allclose(table["std_error"], errors, rtol=3e-3)
    # The squares off the diagonal are averaged, which errs on the safe side.
    ratios = model.degrees_of_freedom_[:-1] / freedom
    assert 0.8 < ratios.min() <= ratios.max() < 1.05
    quantile = stats.t.isf(0.025, model.degrees_of_freedom_[:-1])
    assert_allclose(table["upper"] - table["estimate"], quantile * table["std_error"])


def test_rows_of_least_squares_get_hc2():
    X, y = simulate({}, 30)
    model = StochasticFrontierRegressor("normal", standard_errors="robust").fit(X, y)
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC2")
    assert_allclose(model.covariance_[:3, :3], peer.cov_params())


@pytest.mark.parametrize(
    "settings",
    [
        MODELS["exponential-rows"],
        MODELS["truncated_normal-decay"],
        MODELS["half_normal-clustered-determinants"],
        EXTENDED["true_fixed"],
        EXTENDED["true_random"],
    ],
)
def test_many_firms_leave_the_plain_sandwich(settings):
    X, y = simulate(settings, 2500)
    model = StochasticFrontierRegressor(**settings, weight_column="one")
    covariances = model.fit(X.assign(one=1), y).covariances_
    ratios = np.diag(covariances["robust"]) / np.diag(covariances["hessian"])
    assert 1 < ratios.min() <= ratios.max() < 1.04


@pytest.mark.parametrize("settings", [{}, PANEL, EXTENDED["true_fixed"]])
def test_a_dummy_for_one_row_keeps_its_noise(settings):
    X, y = simulate(settings)
    X["one"] = np.arange(len(X)) == 7
    model = StochasticFrontierRegressor(**settings, standard_errors="robust").fit(X, y)
    nominal = np.sqrt(np.diag(model.covariances_["hessian"]))
    assert model.coef_se_[-1] > model.sigma_v_
    at = list(model.parameter_names_).index("one")
    assert model.coef_se_[-1] == pytest.approx(nominal[at], rel=0.2)


def test_the_default_is_the_wider_of_the_two():
    X, y = simulate(PANEL, 60, 5)
    auto, *others = (
        StochasticFrontierRegressor(**PANEL, standard_errors=errors).fit(X, y)
        for errors in ("auto", "hessian", "robust")
    )
    table, tables = auto.summary(0.8), [model.summary(0.8) for model in others]
    assert 0 < np.mean(tables[0]["std_error"] > tables[1]["std_error"]) < 1
    for column in "std_error", "p_value", "upper":
        assert_allclose(table[column], np.maximum(*(t[column] for t in tables)))
    assert_allclose(table["lower"], np.minimum(*(t["lower"] for t in tables)))
    assert_allclose(np.diag(auto.covariance_), table["std_error"] ** 2)
    assert_allclose(auto.coef_se_, table["std_error"][1:6])
    assert np.linalg.eigvalsh(auto.covariance_).min() > 0


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
@pytest.mark.parametrize("firms", [None, 0], ids=["no panel", "one firm"])
def test_without_clusters_the_default_is_the_hessian(firms):
    X, y = simulate({})
    X["firm"] = np.arange(len(X)) if firms is None else firms
    model = StochasticFrontierRegressor(entity_column="firm").fit(X, y)
    assert (list(model.covariances_), model.design_effect_) == (["hessian"], 1)
