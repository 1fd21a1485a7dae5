"""Bootstrap intervals, against textbook standard errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.exceptions import ConvergenceWarning
from switching.oracle import MODELS, simulate, with_gaps

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching import Bootstrap
from skssm.switching._results import bootstrap as _bootstrap


def test_standard_errors_match_least_squares_and_count_the_gaps():
    X, _ = make_switching(400, 1, n_components=1, model="var", random_state=0)
    model = SwitchingStateSpace(1, model="var").fit(X)
    expected = np.sqrt((1 - model.ar_coefs_**2) / 400)
    result = model.bootstrap(X, 100, random_state=1)
    assert_allclose(result.standard_error("ar_coefs"), expected, rtol=0.2)
    assert_array_equal(result.interval("expected_durations"), [[np.inf], [np.inf]])
    X[100:] = np.nan
    sparse = model.set_params(tol=1e-4).bootstrap(X, 20, random_state=0)
    assert_allclose(sparse.standard_error("ar_coefs"), 2 * expected, rtol=0.35)


@pytest.mark.parametrize("name", MODELS)
def test_intervals_surround_the_estimates_of_identified_quantities(name):
    X, regimes, model = simulate(
        400, 3, model=name, stay_probability=0.9, random_state=0
    )
    X = pd.DataFrame(with_gaps(X, 0.02), columns=["a", "b", "c"]).assign(
        id=np.arange(400) % 2
    )
    model.set_params(sequence_column="id", tol=1e-3, fit_intercept=False)
    result = model.bootstrap(
        X, 12, regimes=np.where(X.index < 50, regimes, -1), random_state=0
    )
    assert ("ar_coefs" in result.estimates) == (name == "var")
    table = result.summary("covariance", level=0.99)
    assert len(table) == 2 * 6
    assert (
        table.loc[(1, "a", "c"), "estimate"]
        == model.regime_moments().covariance[1, 0, 2]
    )
    assert table["estimate"].between(table["lower"], table["upper"]).mean() > 0.8
    for quantity, estimate in result.estimates.items():
        assert result.replicates[quantity].shape == (12, *estimate.shape)
        assert result.summary(quantity).notna().all(axis=None)


def test_regimes_are_matched_even_if_a_replicate_swaps_them(monkeypatch):
    start_from = _bootstrap.Scaling.start_from
    monkeypatch.setattr(
        _bootstrap.Scaling,
        "start_from",
        lambda fit, p: start_from(fit, p.permuted([1, 2, 0])),
    )
    X, _, model = simulate(
        600,
        2,
        n_components=3,
        model="var",
        stay_probability=0.9,
        random_state=0,
    )
    volumes = np.linalg.det(
        model.bootstrap(X, 5, random_state=0).replicates["state_covariances"]
    )
    assert (np.diff(volumes, axis=1) > 0).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_replicates_of_a_change_point_start_before_it():
    deviations = np.repeat([3, 1], 150)[:, None]
    X = deviations * np.random.default_rng(0).normal(size=(300, 1))
    fixed = {"transmat": [[np.nan, np.nan], [0, 1]]}
    model = SwitchingStateSpace(model="var", order=0, fixed=fixed, random_state=0)
    variances = model.fit(X).bootstrap(X, 20).replicates["covariance"][:, 0, 0, 0]
    assert (np.abs(np.log(variances / 9)) < np.log(2)).mean() >= 0.85


def test_a_regime_that_a_replicate_misses_is_left_out():
    model = SwitchingStateSpace.from_parameters(
        "var",
        transmat=[[0.99, 0.01], [0.05, 0.95]],
        intercepts=[[0.0], [50.0]],
        state_covariances=[[[1.0]], [[1.0]]],
    )
    X = model.sample(60, random_state=0)[0]
    with pytest.warns(ConvergenceWarning, match="regime with too few rows") as caught:
        result = model.bootstrap(X, 20, random_state=0)
    assert "stationary" not in str(caught[0].message)
    assert np.isnan(result.replicates["mean"][:, 1]).any()
    assert np.isfinite(result.replicates["transmat"]).all()
    assert_allclose(np.array(result.interval("mean"))[:, 1], 50, atol=1.5)


def test_the_four_methods():
    draws = np.append(np.arange(101.0), np.nan).reshape(-1, 1, 1)
    result = Bootstrap({"mean": np.array([[40.0]])}, {"mean": draws}, ["a"])
    assert_allclose(np.ravel(result.interval("mean", 0.9, "percentile")), [5, 95])
    assert_allclose(np.ravel(result.interval("mean", 0.9, "basic")), [-15, 75])
    reach = 1.6448536 * np.arange(101).std(ddof=1)
    assert_allclose(
        np.ravel(result.interval("mean", 0.9, "normal")), [40 - reach, 40 + reach]
    )
    assert_allclose(np.ravel(result.interval("mean", 0.9)), [20 - reach, 50 + reach])
    with pytest.raises(ValueError, match="quantity must be one of 'mean'"):
        result.interval("loadings")


@pytest.mark.parametrize(
    ("quantity", "back"),
    [
        ("state_covariances", np.exp),
        ("correlation", np.tanh),
        ("transmat", lambda angle: np.sin(angle) ** 2),
        ("expected_durations", lambda angle: np.sin(angle) ** -2),
    ],
)
def test_the_default_is_symmetric_on_the_scale_of_its_quantity(quantity, back):
    scaled = np.linspace(0.4, 0.6, 21).reshape(-1, 1, 1, 1)
    result = Bootstrap({quantity: back(scaled[10])}, {quantity: back(scaled)}, ["a"])
    ends = back(0.5 + 1.959964 * scaled.std(ddof=1) * np.array([-1, 1]))
    assert_allclose(np.ravel(result.interval(quantity)), np.sort(ends), rtol=1e-6)


def test_the_default_allows_for_the_bias_of_a_persistent_lag():
    """Replicates of an AR(1) by least squares, which are those of `bootstrap`."""
    rng, hits = np.random.default_rng(0), []

    def lags(coef, count):
        X = lfilter([1], [1, -coef], rng.normal(size=(count, 100)))
        past = X[:, :-1] - X[:, :-1].mean(axis=1, keepdims=True)
        return (past * X[:, 1:]).sum(axis=1, keepdims=True) / (past**2).sum(axis=1)[
            :, None
        ]

    for estimate in lags(0.95, 100):
        draws = {"spectral_radius": lags(estimate.item(), 100)}
        result = Bootstrap({"spectral_radius": estimate}, draws, ["a"])
        ends = (
            result.interval("spectral_radius"),
            result.interval("spectral_radius", method="percentile"),
        )
        hits.append([lower < 0.95 < upper for lower, upper in ends])
    default, percentile = np.mean(hits, axis=0)
    assert default > 0.9 > 0.8 > percentile


def test_failures_are_reported_once(monkeypatch, capsys):
    X, _, model = simulate(200, 2, model="var", stay_probability=0.9, random_state=0)
    outcomes, advance = iter(["diverged"]), _bootstrap.advance
    monkeypatch.setattr(
        _bootstrap, "advance", lambda *task: next(outcomes, None) or advance(*task)
    )
    with pytest.warns(
        ConvergenceWarning, match="1 failed.*3 did not converge"
    ) as caught:
        result = model.set_params(max_iter=1, verbose=1).bootstrap(X, 4, random_state=0)
    assert len(caught) == 1
    assert len(result.replicates["mean"]) == 3
    assert "4/4" in capsys.readouterr().err


def test_differences_between_regimes_are_taken_within_replicates():
    common = np.linspace(0, 0.5, 11)[:, None, None]
    draws = {"transmat": common + np.array([[0.4, 0.1], [0.1, 0.3]])}
    result = Bootstrap({"transmat": draws["transmat"][5]}, draws, [])
    table = result.relative_to(0).summary("transmat")
    assert list(table.index) == [(1, 0), (1, 1)]
    assert_allclose(table, [[-0.3, 0, -0.3, -0.3], [0.2, 0, 0.2, 0.2]], atol=1e-12)
