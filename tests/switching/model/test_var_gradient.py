"""The gradient of the autoregressions' filter, against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from switching.oracle import random_parameters, with_gaps

from skssm.switching._model import transitions
from skssm.switching._model.hamilton import HAMILTON
from skssm.switching._model.inference import differentiate, infer
from skssm.switching._model.kinds import VAR
from skssm.switching._model.parameters import Parameters
from skssm.switching._model.rows import Rows


def make_case(kind, order, regimes, channels, gaps, df, n_covariates, known=False):
    rng = np.random.default_rng(order + regimes)
    arrays = random_parameters("var", 1, regimes, order, channels=channels) | {
        "exog_coefs": rng.normal(size=(regimes, channels, 2)),
        "transition_slopes": rng.normal(size=(regimes, regimes, n_covariates)),
        "df": np.array(df),
    }
    arrays["startprob"] = transitions.start_distribution(arrays["transmat"])
    values = 2 * rng.normal(size=(40, channels))
    labels = np.where(rng.random(40) < 0.3, rng.integers(regimes, size=40), -1)
    rows = Rows(
        with_gaps(values, gaps) if gaps else values,
        np.array([0, 14, 15, 40]),
        labels if known else None,
        np.c_[rng.normal(size=(40, 2)), np.ones(40)],
        rng.normal(size=(40, n_covariates)),
    )
    return rows, Parameters.from_arrays(kind, arrays)


def assert_gradient_is_exact(rows, parameters):
    def moved(name, step):
        value = getattr(parameters, name)
        if name != "transmat":
            return replace(parameters, **{name: value + step})
        odds = value * np.exp(step)
        transmat = odds / odds.sum(axis=1, keepdims=True)
        start = transitions.start_distribution(transmat)
        return replace(parameters, transmat=transmat, startprob=start)

    def log_likelihood(name, step):
        return np.sum(infer(rows, moved(name, step), None).chain.log_likelihoods)

    partials, rng = differentiate(rows, parameters), np.random.default_rng(0)
    transmat = parameters.transmat
    logs = partials["transmat"]
    logs = logs + transitions.stationary_gradient(transmat, partials["startprob"])
    partials["transmat"] = logs - transmat * logs.sum(axis=1, keepdims=True)
    names = parameters.arrays().keys()
    for name in names - {"startprob", "initial_means", "initial_covariances"}:
        step = 1e-6 * rng.normal(size=getattr(parameters, name).shape)
        step = step + step.mT if "covariance" in name else step
        change = (log_likelihood(name, step) - log_likelihood(name, -step)) / 2
        found = np.sum(partials[name] * step)
        assert_allclose(found, change, rtol=1e-5, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("df", [np.inf, 3.5])
@pytest.mark.parametrize("gaps", [0, 0.25])
@pytest.mark.parametrize(
    ("order", "regimes", "channels", "n_covariates", "known"),
    [
        (0, 3, 2, 0, False),
        (1, 2, 1, 1, False),
        (2, 3, 3, 2, False),
        (3, 2, 6, 0, True),
        (2, 1, 2, 0, False),
    ],
)
def test_the_gradient_is_that_of_the_filter(
    order, regimes, channels, n_covariates, known, gaps, df
):
    case = make_case(VAR, order, regimes, channels, gaps, df, n_covariates, known)
    assert_gradient_is_exact(*case)


@pytest.mark.parametrize("df", [np.inf, 3.5])
@pytest.mark.parametrize("gaps", [0, 0.25])
@pytest.mark.parametrize(
    ("order", "regimes", "n_covariates"), [(0, 2, 1), (1, 3, 0), (3, 2, 2)]
)
def test_the_gradient_in_hamiltons_form(order, regimes, n_covariates, gaps, df):
    assert_gradient_is_exact(
        *make_case(HAMILTON, order, regimes, 1, gaps, df, n_covariates)
    )


@pytest.mark.parametrize("df", [np.inf, 3.5])
@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("order", [0, 1])
def test_the_shortcuts_for_diagonal_noise_change_nothing(order, gaps, df):
    rows, parameters = make_case(VAR, order, 2, 13, gaps, df, 0)
    noises = parameters.state_covariances * np.eye(13)
    exact = differentiate(rows, replace(parameters, state_covariances=noises + 1e-200))
    found = differentiate(rows, replace(parameters, state_covariances=noises), True)
    for partials in exact, found:
        partials["state_covariances"] *= np.eye(13)
    for name in exact:
        assert_allclose(found[name], exact[name], atol=1e-9, err_msg=name)
