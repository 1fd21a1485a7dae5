"""Tempered densities, against all paths and against finite differences."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from switching.fit.test_free_parameters import check_gradient, problem
from switching.oracle import MODELS, random_parameters

from skssm.switching._input.parameters import check_parameters
from skssm.switching._model.inference import Smoother, decode, infer
from skssm.switching._model.kinds import VAR
from skssm.switching._model.rows import Rows


def test_a_tempered_chain_weighs_every_path_rightly():
    arrays = random_parameters("var", regimes=3, order=0, channels=2)
    model = check_parameters(replace(VAR, duration=100), arrays)
    temperature = 0.3 * 10 * 2 ** (2 / 3)
    X = 3 * np.random.default_rng(0).normal(size=(6, 2))
    laws = map(multivariate_normal, model.intercepts, model.state_covariances)
    densities = np.array([law.logpdf(X) for law in laws])
    paths = np.array(list(product(range(3), repeat=6)))
    scores = densities[paths, np.arange(6)].sum(axis=1) / temperature
    scores += np.log(model.startprob[paths[:, 0]])
    scores += np.log(model.transmat[paths[:, :-1], paths[:, 1:]]).sum(axis=1)

    rows = Rows(X, np.array([0, 6]))
    found = infer(rows, model, Smoother(True))
    assert_allclose(
        np.sum(found.chain.log_likelihoods), temperature * logsumexp(scores)
    )
    assert_allclose(found.proba, np.tensordot(softmax(scores), np.eye(3)[paths], 1))
    assert (decode(rows, model, None).path() == paths[scores.argmax()]).all()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("inputs", [False, True])
def test_the_gradient_of_a_tempered_likelihood(name, gaps, inputs):
    rows, free, parameters = problem(name, gaps=gaps, inputs=inputs)
    parameters = replace(parameters, kind=replace(parameters.kind, duration=50))
    check_gradient(rows, free, parameters)
