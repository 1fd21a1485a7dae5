"""The filter of "observations" that drops the covariances between processes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from switching.fit.test_free_parameters import check_gradient, problem
from switching.oracle import (
    enumerate_paths,
    kim,
    random_model,
    random_parameters,
    with_gaps,
)

from skssm.switching._input.parameters import check_parameters
from skssm.switching._model.inference import Smoother, decode, expect, infer
from skssm.switching._model.kinds import OBSERVATIONS
from skssm.switching._model.rows import Rows

FACTORED = replace(OBSERVATIONS, is_factored=True)
# Regimes, order, state dimension and channels: unrolled and tiled, with an idle lane.
SIZES = [(1, 2, 2, 3), (2, 1, 1, 1), (3, 1, 2, 3), (4, 2, 3, 4), (5, 1, 8, 9)]


def make_case(sizes, n_rows, seed=0, gaps=0.2, **given):
    arrays = random_parameters("observations", seed, *sizes) | given
    names = ("regimes", "order", "dim", "channels")
    model = random_model("observations", seed, **dict(zip(names, sizes, strict=True)))
    X = model.sample(n_rows, random_state=seed)[0]
    rows = Rows(with_gaps(X, gaps, seed), np.array([0, n_rows]))
    return arrays, rows, check_parameters(FACTORED, arrays)


@pytest.mark.parametrize("sizes", SIZES)
def test_it_follows_the_plain_recursions(sizes):
    arrays, rows, parameters = make_case(sizes, 12)
    expected = kim("observations", arrays, rows.values, factored=True)
    filtered = infer(rows, parameters, None, 12)
    assert_allclose(filtered.chain.log_likelihoods, expected.log_likelihoods, atol=1e-9)
    assert_allclose(filtered.states()[0], expected.filtered_states, atol=1e-9)
    smoothed = infer(rows, parameters, Smoother(False))
    assert_allclose(smoothed.proba, expected.proba, atol=1e-9)
    assert_allclose(smoothed.states()[0], expected.states, atol=1e-8)


def test_it_is_as_close_to_enumeration_as_the_joint_filter():
    errors = {FACTORED: [], OBSERVATIONS: []}
    for seed in range(4):
        arrays, rows, parameters = make_case((3, 1, 2, 2), 5, seed)
        exact = enumerate_paths("observations", arrays, rows.values)
        for kind, found in errors.items():
            result = infer(rows, replace(parameters, kind=kind), Smoother(True))
            total = np.sum(result.chain.log_likelihoods)
            found.append(abs(total - exact.log_likelihood))
            assert_allclose(result.proba, exact.proba, atol=0.05)
    assert np.mean(errors[FACTORED]) < min(0.02, 1.5 * np.mean(errors[OBSERVATIONS]))


def test_a_certain_path_is_exact():
    cycle = {"startprob": np.eye(3)[1], "transmat": np.roll(np.eye(3), 1, axis=1)}
    arrays, rows, parameters = make_case((3, 2, 2, 3), 7, **cycle)
    exact = enumerate_paths("observations", arrays, rows.values)
    found = infer(rows, parameters, Smoother(True))
    assert_allclose(np.sum(found.chain.log_likelihoods), exact.log_likelihood)
    assert_allclose(found.states()[1], exact.covariances, atol=1e-9)
    assert_allclose(found.filled(), exact.rows, atol=1e-9)
    sums, joint = (
        expect(rows, replace(parameters, kind=kind), Smoother(True))
        for kind in (FACTORED, OBSERVATIONS)
    )
    assert_allclose(sums.dynamics.moments(), joint.dynamics.moments(), atol=1e-9)
    assert_allclose(sums.channels.cross, joint.channels.cross, atol=1e-9)


def test_viterbi_collapses_nothing_and_so_equals_the_joint_filter():
    _, rows, parameters = make_case((5, 2, 2, 3), 40)
    found, joint = (
        decode(rows, replace(parameters, kind=kind), None)
        for kind in (FACTORED, OBSERVATIONS)
    )
    assert (found.path() == joint.path()).all()
    assert_allclose(found.chain.log_likelihoods, joint.chain.log_likelihoods, atol=1e-9)


@pytest.mark.parametrize("duration", [None, 100])
@pytest.mark.parametrize("extras", [{}, {"gaps": 0.3, "known": True, "inputs": True}])
@pytest.mark.parametrize("sizes", SIZES[1:])
def test_the_gradient_is_that_of_the_filter(sizes, extras, duration):
    sizes = dict(zip(("regimes", "order", "dim", "channels"), sizes, strict=True))
    rows, free, parameters = problem("observations", sizes, **extras)
    kind = replace(FACTORED, duration=duration)
    check_gradient(rows, free, replace(parameters, kind=kind))


def test_a_carry_continues_it():
    _, rows, parameters = make_case((3, 2, 2, 3), 20)
    X, whole = rows.values, infer(rows, parameters, None, 20)
    carry = infer(Rows(X[:15], np.array([0, 15])), parameters, None).carry()
    assert carry.states.shape == (1, *parameters.first_states.shape)
    rest = infer(Rows(X[15:], np.array([0, 5])), parameters, None, 5, carry)
    assert_allclose(rest.proba, whole.proba[15:])
    assert_allclose(rest.states()[1], whole.states()[1][15:], atol=1e-12)


def test_an_improbable_regime_revives():
    """Neither regime can be left, and the first rows all but rule out the true one."""
    y = np.r_[np.zeros(40), np.full(100, 4.0)][:, None]
    arrays = {
        "ar_coefs": np.zeros((2, 1, 1, 1)),
        "loadings": np.ones((2, 1, 1)),
        "state_covariances": np.full((2, 1, 1), 0.5),
        "noise_covariance": [[0.5]],
        "intercepts": [[0.0], [4.0]],
        "startprob": [0.5, 0.5],
        "transmat": np.eye(2),
    }
    parameters = check_parameters(FACTORED, arrays)
    found = infer(Rows(y, np.array([0, 140])), parameters, None).chain.log_likelihoods
    totals = -0.5 * ((y - [0, 4]) ** 2 + np.log(2 * np.pi)).sum(axis=0)
    assert np.sum(found) == pytest.approx(np.logaddexp(*totals) + np.log(0.5))
