"""The hidden-state filter with singular noise, inputs and a carried state."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_acf
from switching.oracle import MODELS, kim, random_model, random_parameters, with_gaps

from skssm import SwitchingStateSpace
from skssm.switching._input.parameters import check_parameters
from skssm.switching._model.inference import Smoother, infer
from skssm.switching._model.kinds import KINDS
from skssm.switching._model.rows import Rows

pytestmark = pytest.mark.parametrize("name", MODELS[:2])


def one_sequence(X):
    return Rows(X, np.array([0, len(X)]))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("dim", "noise"),
    [(3, np.zeros((3, 3))), (2, np.ones((3, 3))), (2, np.diag([1.0, 0, 2]))],
)
def test_singular_noise(name, gaps, dim, noise):
    arrays = random_parameters(name, dim=dim) | {"noise_covariance": noise}
    model = SwitchingStateSpace.from_parameters(name, **arrays)
    X = model.sample(20, random_state=0)[0]
    X = with_gaps(X) if gaps else X
    expected, found = kim(name, arrays, X), model.filter(X)
    assert (model.noise_covariance_ == noise).all()
    assert_allclose(found.log_likelihoods, expected.log_likelihoods, atol=1e-5)
    assert_allclose(found.states, expected.filtered_states, atol=1e-5)
    assert np.isfinite(model.impute(X)).all()


def test_a_moving_average_as_a_state_larger_than_the_channel(name):
    y = np.random.default_rng(0).normal(size=40)
    peer = ARIMA(y, order=(1, 0, 1), trend="n").smooth([0.6, 0.4, 1.0])
    loadings = [[1.0, 0.0]]
    model = SwitchingStateSpace.from_parameters(
        name,
        transmat=[[1.0]],
        ar_coefs=[[[[0.6, 1.0], [0.0, 0.0]]]],
        state_covariances=[np.outer([1, 0.4], [1, 0.4])],
        loadings=loadings if name == "dynamics" else [loadings],
        noise_covariance=[[0.0]],
    )
    assert_allclose(model.smooth(y[:, None]).log_likelihoods, peer.llf_obs, atol=1e-7)


@pytest.mark.parametrize(("regimes", "order", "dim"), [(3, 1, 4), (2, 2, 3), (5, 1, 5)])
def test_every_compiled_size_follows_kims_recursions(name, regimes, order, dim):
    arrays = random_parameters(name, regimes=regimes, order=order, dim=dim, channels=5)
    model = SwitchingStateSpace.from_parameters(name, smoother="kim", **arrays)
    X = with_gaps(model.sample(70, random_state=0)[0], 0.1)
    expected, found = kim(name, arrays, X), model.smooth(X)
    assert_allclose(found.log_likelihoods, expected.log_likelihoods, atol=1e-10)
    assert_allclose(found.states, expected.states, atol=1e-8)


def test_inputs_common_to_the_regimes_only_shift_the_rows(name):
    rng = np.random.default_rng(0)
    arrays, exog, coefs = (
        random_parameters(name),
        rng.normal(size=(20, 2)),
        rng.normal(size=(3, 2)),
    )
    X = with_gaps(random_model(name).sample(20, random_state=0)[0])
    plain = infer(
        one_sequence(X), check_parameters(KINDS[name], arrays), Smoother(True)
    )
    rows = replace(one_sequence(X + exog @ coefs.T), inputs=np.c_[exog, np.ones(20)])
    parameters = check_parameters(KINDS[name], arrays | {"exog_coefs": [coefs] * 2})
    moved = infer(rows, parameters, Smoother(True))
    assert_allclose(
        moved.chain.log_likelihoods, plain.chain.log_likelihoods, atol=1e-12
    )
    assert_allclose(moved.filled(), plain.filled() + exog @ coefs.T)


def test_a_carry_continues_the_filter(name):
    parameters = check_parameters(
        KINDS[name], random_parameters(name, regimes=3, order=2)
    )
    X = with_gaps(np.random.default_rng(0).normal(size=(20, 3)))
    whole = infer(one_sequence(X), parameters, None, 20)
    carry = infer(one_sequence(X[:7]), parameters, None).carry()
    rest = infer(one_sequence(X[7:]), parameters, None, 13, carry)
    assert_allclose(rest.proba, whole.proba[7:])
    assert_allclose(rest.states()[1], whole.states()[1][7:])


def test_predictions_give_each_rows_density(name):
    arrays = random_parameters(name, regimes=3, order=2, channels=1)
    X = np.random.default_rng(0).normal(size=(15, 1))
    inference = infer(one_sequence(X), check_parameters(KINDS[name], arrays), None, 15)
    weights, means, variances, noise, spread = inference.predictions()
    parts = norm.logpdf(X, means[..., 0], np.sqrt(variances[..., 0]))
    assert_allclose(logsumexp(parts, 1, weights), inference.chain.log_likelihoods)
    assert_allclose((noise + spread).ravel(), (weights * variances[..., 0]).sum(axis=1))


def test_lags_start_from_their_joint_stationary_law(name):
    y = np.random.default_rng(0).normal(size=(10, 1))
    peer = ARIMA(y, order=(3, 0, 0), trend="n").smooth([1.2, -0.6, 0.2, 1.0])
    arrays = {
        "transmat": [[1.0]],
        "ar_coefs": np.reshape([1.2, -0.6, 0.2], (1, 3, 1, 1)),
        "state_covariances": [[[1.0]]],
        "loadings": np.ones((1, 1) if name == "dynamics" else (1, 1, 1)),
        "noise_covariance": [[0.0]],
    }
    model = SwitchingStateSpace.from_parameters(name, **arrays)
    assert_allclose(model.filter(y).log_likelihoods, peer.llf_obs, atol=1e-6)
    arrays["initial_covariances"] = model.initial_covariances_
    assert SwitchingStateSpace.from_parameters(name, **arrays).score(y) == model.score(
        y
    )
    firsts = np.hstack([model.sample(2, seed)[0] for seed in range(300)])
    assert np.corrcoef(firsts)[0, 1] == pytest.approx(
        arma_acf(peer.polynomial_ar, [1])[1], abs=0.06
    )
