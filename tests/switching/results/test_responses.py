"""Coefficients, impulse responses and spectra, against statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from sklearn.exceptions import ConvergenceWarning
from statsmodels.tsa.api import VAR
from switching.oracle import MODELS, random_model

from skssm import SwitchingStateSpace


@pytest.fixture(scope="module")
def fits():
    values = random_model("var", regimes=1, order=2).sample(300, 0)[0]
    X = pd.DataFrame(values * [1, 100, 0.01], columns=[*"abc"])
    model = SwitchingStateSpace(1, model="var", order=2).fit(X)
    return model, VAR(X).fit(2), X


def test_coefficients_are_those_of_least_squares(fits):
    model, peer, X = fits
    table, correction = model.coefficients(X), np.sqrt(peer.df_resid / peer.nobs)
    assert len(table) == model.n_parameters_
    row = table.loc["ar_coefs", 0, "b", "c lag 2"]
    assert_allclose(row["estimate"], peer.params.loc["L2.c", "b"], rtol=1e-6)
    assert_allclose(
        row["std_error"], correction * peer.stderr.loc["L2.c", "b"], rtol=1e-5
    )
    errors = table.loc["intercepts", "std_error"]
    assert_allclose(errors, correction * peer.stderr.loc["const"], rtol=1e-5)
    row = table.loc["state_covariances", 0, "b", "b"]
    assert_allclose(row["std_error"], row["estimate"] * np.sqrt(2 / 298), rtol=1e-5)
    assert_allclose(row["lower"] * row["upper"], row["estimate"] ** 2)
    with pytest.raises(ValueError, match="needs model='var'"):
        random_model("dynamics").coefficients(X)


def test_impulse_responses_are_those_of_statsmodels(fits):
    model, peer, _ = fits
    result, expected = model.impulse_responses(6), peer.irf(6)
    assert_allclose(np.asarray(result)[0], expected.irfs, rtol=1e-5, atol=1e-12)
    scaled = expected.orth_irfs * np.sqrt(peer.df_resid / peer.nobs)
    assert_allclose(result.orthogonalized[0], scaled, rtol=1e-5, atol=1e-12)
    assert result.to_frame().loc[(0, 2, "a"), "c"] == result.responses[0, 2, 0, 2]


@pytest.mark.parametrize("name", MODELS)
def test_a_response_is_the_revision_of_the_forecast(name):
    model = random_model(name, regimes=1, order=2)
    X = model.sample(200, 0)[0]
    moved = X.copy()
    moved[-1, 1] += 1
    revision = model.forecast(moved, 5).mean - model.forecast(X, 5).mean
    result = model.impulse_responses(5)
    assert_allclose(result.responses[0, 1:, :, 1], revision, atol=1e-9)
    root = result.orthogonalized[0, 0]
    assert_allclose(root @ root.T, model.forecast(X).covariance[0])


@pytest.mark.parametrize("name", MODELS)
def test_spectra_are_what_welchs_method_estimates(name):
    model = random_model(name, regimes=1, order=2)
    X = model.sample(100_000, 0)[0]
    options = {"fs": 250, "nperseg": 64, "axis": 0}
    grid, power = signal.welch(X, **options)
    coherence = signal.coherence(X[:, 0], X[:, 2], **options)[1]
    result = model.regime_spectra(grid, sampling_rate=250)
    assert_allclose(result.power[0, 2:-1], power[2:-1], rtol=0.1)
    assert_allclose(result.coherence[0, 2:, 0, 2], coherence[2:], atol=0.04)
    variances = model.regime_moments().covariance[0].diagonal()
    assert_allclose(np.trapezoid(result.power[0], grid, axis=0), variances)
    assert result.to_frame().loc[(0, grid[3]), "x1"] == result.power[0, 3, 1]
    with pytest.raises(ValueError, match="half of sampling_rate=1"):
        model.regime_spectra(grid)


def test_the_bootstrap_covers_responses_and_spectra(fits):
    model, peer, X = fits
    result = model.bootstrap(X, 150, random_state=0)
    errors = result.impulse_responses(2).standard_error("responses")
    assert_allclose(errors[0], peer.irf(2).stderr(), rtol=0.3, atol=1e-12)
    table = result.regime_spectra([0.1, 0.2]).summary("power")
    assert_allclose(table["estimate"], model.regime_spectra([0.1, 0.2]).power.ravel())
    assert table.index[4] == (0, 0.2, "b")
    assert table.eval("lower < estimate < upper").all()


def test_errors_are_withheld_at_a_bound_and_off_the_maximum(fits):
    walk = np.random.default_rng(0).normal(size=(400, 1)).cumsum(axis=0)
    model = SwitchingStateSpace(1, model="var", max_spectral_radius=0.9).fit(walk)
    with pytest.warns(ConvergenceWarning, match="ar_coefs.*a bound holds"):
        assert model.coefficients(walk).loc["ar_coefs", "std_error"].isna().all()
    model, _, X = fits
    with pytest.warns(ConvergenceWarning, match="do not maximize"):
        model.coefficients(X[:100])


def test_means_are_those_at_the_mean_input():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) @ [[1, 0], [2, 1]] + [3, 100]
    model = SwitchingStateSpace(1, model="var", order=0, exog_columns=[1]).fit(X)
    assert_allclose(model.regime_moments().mean, X[:, 0].mean())
