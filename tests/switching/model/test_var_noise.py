"""Student's t beside gaps, and the quicker ways to the residuals of wide rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import quad
from switching.oracle import random_parameters

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace
from skssm.switching._input.parameters import check_parameters
from skssm.switching._model.inference import Smoother, expect
from skssm.switching._model.kinds import VAR
from skssm.switching._model.rows import Rows

build = SwitchingStateSpace.from_parameters
nan = np.nan


def test_missing_rows_have_the_variance_of_the_t_law():
    arrays = {"ar_coefs": [[[[0.8]]]], "state_covariances": [[[1.0]]]}
    model = build("var", transmat=[[1.0]], df=4, **arrays)
    X = [[0.0], [1.0], [nan], [nan], [2.0]]
    expected = 4 / (4 - 2) * np.cumsum(0.64 ** np.arange(3))
    assert_allclose(model.filter(X).covariances[2:4].ravel(), expected[:2])
    assert_allclose(model.one_step(X).covariance[2:].ravel(), expected)
    assert_allclose(model.forecast(X[:4]).covariance.ravel(), expected[2])
    # The smoother is linear, so its error grows as the noise's variance does.
    gaussian = build("var", transmat=[[1.0]], **arrays)
    assert_allclose(model.smooth(X).covariances, 2 * gaussian.smooth(X).covariances)


@pytest.mark.parametrize("df", [2.0, 5.0])
def test_a_missing_entry_has_its_variance_given_the_rest_of_its_row(df):
    arrays = random_parameters("var", order=0)
    model, row = build("var", df=df, **arrays), [0.5, nan, -4.0]
    laws = zip(arrays["intercepts"], arrays["state_covariances"], strict=True)
    laws = [stats.multivariate_t(*law, df=df) for law in laws]

    def weighted(x, power):
        return x**power * (
            arrays["startprob"] @ [law.pdf([0.5, x, -4]) for law in laws]
        )

    mass, first, second = (quad(weighted, -np.inf, np.inf, k)[0] for k in range(3))
    for posterior in model.filter([row]), model.smooth([row]):
        expected = np.diag([0, second / mass - (first / mass) ** 2, 0])
        assert_allclose(posterior.covariances[0], expected, rtol=1e-6)


def test_an_empty_row_has_no_variance_up_to_two_degrees_of_freedom():
    model = build("var", df=2, **random_parameters("var", channels=2))
    covariances = model.filter([[0, 1], [nan, nan], [1, 1]]).covariances
    assert_array_equal(covariances[1], [[np.inf, nan], [nan, np.inf]])
    assert (covariances[[0, 2]] == 0).all()


def test_hamiltons_form_with_a_gap_and_a_sequence_no_longer_than_the_order():
    y = np.random.default_rng(0).normal(size=121) + 3 * (np.arange(121) // 20 % 2)
    y[50] = nan
    X = pd.DataFrame({"country": ["long"] * 120 + ["short"]})
    model = MarkovSwitchingRegressor(order=1, form="mean", n_init=1, random_state=0)
    model.set_params(sequence_column="country", initial_state="conditional").fit(X, y)
    proba = model.smooth(X, y).proba
    assert_allclose(proba[:120], model.smooth(X[:120], y[:120]).proba)
    assert_allclose(proba[120] @ model.transmat_, proba[120])
    assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("start", ["stationary", "conditional"])
@pytest.mark.parametrize(
    ("order", "channels", "is_diagonal"),
    [(0, 7, True), (1, 9, True), (0, 33, False), (2, 33, False)],
)
def test_diagonal_and_triangular_products_equal_the_full_one(
    order, channels, is_diagonal, start
):
    """A gap anywhere, here in a last row, sends all rows through the full product."""
    arrays = random_parameters("var", 0, 3, order, channels=channels)
    arrays["state_covariances"] *= np.eye(channels) if is_diagonal else 1
    model = build("var", initial_state=start, **arrays)
    X = model.sample(300, random_state=0)[0]
    expected = model.filter(np.vstack([X, np.full(channels, nan)])).log_likelihoods
    assert_allclose(model.filter(X).log_likelihoods, expected[:-1], rtol=1e-12)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("order", [0, 1])
def test_wide_float32_rows_lose_little_more_than_their_own_rounding(order, wrap):
    model = build("var", **random_parameters("var", order=order, channels=40))
    X = model.sample(300, random_state=0)[0].astype(np.float32)
    found, expected = model.smooth(wrap(X)), model.smooth(wrap(X.astype(float)))
    assert 0 < np.abs(found.log_likelihoods - expected.log_likelihoods).max() < 1e-4
    assert_allclose(found.proba, expected.proba, atol=1e-5)


def test_float32_rows_far_from_zero_are_computed_in_float64():
    arrays = random_parameters("var", order=0, channels=40)
    arrays["initial_means"] = arrays["intercepts"] = arrays["intercepts"] + 1e4
    model = build("var", **arrays)
    X = model.sample(50, random_state=0)[0].astype(np.float32)
    assert model.score(X) == model.score(X.astype(float))


def test_wide_float32_rows_are_summed_in_float32_block_by_block():
    model = build("var", **random_parameters("var", channels=32))
    X = model.sample(2000, random_state=0)[0].astype(np.float32)
    found, expected = (model.sufficient_statistics(x) for x in (X, X.astype(float)))
    error = np.abs(found.sum_lag - expected.sum_lag).max() / expected.sum_lag.max()
    assert 1e-9 < error < 1e-6


def test_float32_rows_too_few_for_their_lags_keep_their_sums_singular():
    model = build(
        "var", initial_state="conditional", **random_parameters("var", channels=32)
    )
    X = model.sample(20, random_state=0)[0].astype(np.float32)
    values = np.linalg.eigvalsh(model.sufficient_statistics(X).sum_lag)
    assert np.abs(values[:, :10]).max() < 1e-13 * values.max()


def test_float32_rows_with_inputs_are_summed_in_float64():
    """Two inputs that differ by a millionth stay apart."""
    rng = np.random.default_rng(0)
    arrays = random_parameters("var", regimes=1, order=0, channels=32)
    parameters = check_parameters(VAR, arrays | {"exog_coefs": np.zeros((1, 32, 2))})
    exog = rng.normal(size=(500, 1)) + 1e-6 * rng.normal(size=(500, 2))
    inputs = np.c_[exog, np.ones(500)]
    rows = Rows(
        rng.normal(size=(500, 32)), np.array([0, 500]), None, inputs, was_float32=True
    )
    gram = expect(rows, parameters, Smoother(True)).dynamics.gram[0]
    assert_allclose(gram, inputs.T @ inputs, rtol=1e-12)
