"""Series that are longer than the blocks in which the kernels take their rows."""

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal
from switching.fit.test_free_parameters import check_gradient, problem
from switching.oracle import MODELS, kim, random_parameters

from skssm import SwitchingStateSpace
from skssm.switching._model.rows import Rows


@pytest.mark.parametrize("regimes", [2, 3, 4, 5, 12])
def test_the_chain_agrees_with_hmmlearn_in_logarithms(regimes):
    """The rows fit no stay, so the filter's unscaled masses fall fast."""
    arrays = random_parameters("var", regimes=regimes, order=0, channels=2)
    arrays["transmat"] = 1e-6 * arrays["transmat"] + (1 - 1e-6) * np.eye(regimes)
    model = SwitchingStateSpace.from_parameters("var", **arrays)
    peer = GaussianHMM(regimes, "full", init_params="", params="t", n_iter=1)
    peer.startprob_, peer.transmat_ = arrays["startprob"], arrays["transmat"]
    peer.means_, peer.covars_ = arrays["intercepts"], arrays["state_covariances"]
    X = 4 * np.random.default_rng(0).normal(size=(1500, 2))
    sums = model.sufficient_statistics(X)
    assert sums.log_likelihood == pytest.approx(peer.score(X), rel=1e-12)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-9)
    assert_array_equal(model.decode(X), peer.predict(X))
    moves = sums.transition_counts / sums.transition_counts.sum(axis=1, keepdims=True)
    assert_allclose(moves, peer.fit(X).transmat_, atol=1e-8)


@pytest.mark.parametrize("name", MODELS[:2])
def test_a_channel_that_is_missing_for_long(name):
    arrays = random_parameters(name)
    model = SwitchingStateSpace.from_parameters(name, **arrays)
    X = model.sample(160, random_state=0)[0]
    X[70:150, 1] = np.nan
    expected = kim(name, arrays, X).log_likelihoods
    assert_allclose(model.filter(X).log_likelihoods, expected, atol=1e-10)
    _, free, parameters = problem(name)
    check_gradient(Rows(X, np.array([0, 160])), free, parameters)
