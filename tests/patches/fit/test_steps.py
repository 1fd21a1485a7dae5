"""The E and M steps in whitened coordinates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from skssm.patches._fit.m_step import (
    accumulate,
    expected_log_likelihood,
    expected_statistics,
    m_step,
    sparse_m_step,
)
from skssm.patches._model.mixture import Mixture, e_step, log_joint


def random_mixture(seed, n_components=2, n_scales=3, n_features=4, rank=4, size=3):
    rng = np.random.default_rng(seed)
    roots = size * rng.normal(size=(n_components, n_features, rank))
    weights = rng.dirichlet(np.full(n_components * n_scales, 5))
    scales = np.tile(np.geomspace(0.2, 3, n_scales), (n_components, 1))
    mixture = Mixture.from_covariances(
        weights.reshape(scales.shape), scales, roots @ roots.mT
    )
    mixture.variances[:, rank:] = 0
    return mixture


@pytest.mark.parametrize(("rank", "size"), [(4, 3), (2, 3), (2, 200), (0, 1)])
def test_log_joint_is_the_dense_normal_at_any_rank(rank, size):
    mixture = random_mixture(0, rank=rank, size=size)
    patches = np.random.default_rng(1).normal(size=(20, 4))
    result = log_joint(mixture, patches)
    for k, j in np.ndindex(2, 3):
        total = mixture.scales[k, j] * mixture.covariances[k] + np.eye(4)
        expected = multivariate_normal(cov=total).logpdf(patches)
        assert_allclose(result[k, j] - np.log(mixture.weights[k, j]), expected, 1e-9)


@pytest.mark.parametrize(("n_pairs", "n_features"), [(2, 5), (40, 5), (40, 6), (40, 1)])
def test_statistics_of_few_and_of_many_active_pairs(n_pairs, n_features):
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(1500, n_features))
    posterior = rng.uniform(0.01, 1, (2, n_pairs // 2, 1500))
    statistics = accumulate(patches, posterior)
    expected = np.einsum("kjn,na,nb->kjab", posterior, patches, patches)
    assert_allclose(statistics.scatter, expected, atol=1e-10)
    assert_allclose(statistics.counts, posterior.sum(axis=2))


def test_repeated_m_steps_reach_the_numerical_maximum():
    mixture = random_mixture(0, n_components=1)
    patches = np.random.default_rng(1).standard_t(4, size=(400, 4)) * [4, 2, 1, 0.3]
    statistics = accumulate(patches, e_step(mixture, patches)[0])

    def loss(root):
        signal = root.reshape(4, 4) @ root.reshape(4, 4).T
        totals = mixture.scales[0, :, None, None] * signal + np.eye(4)
        fit = np.einsum("jaa->", np.linalg.solve(totals, statistics.scatter[0]))
        return (fit + statistics.counts[0] @ np.linalg.slogdet(totals)[1]) / 2

    values = []
    for _ in range(300):
        mixture = m_step(mixture, statistics)
        values.append(expected_log_likelihood(mixture, statistics)[0])
    assert np.diff(values).min() > -1e-8
    assert values[-1] == pytest.approx(-minimize(loss, np.eye(4).ravel()).fun, abs=0.02)


def test_a_mixture_is_the_fixed_point_of_its_own_statistics():
    mixture = random_mixture(2, rank=3)
    updated = m_step(mixture, expected_statistics(mixture, 1000 * mixture.weights))
    assert_allclose(updated.covariances, mixture.covariances, atol=1e-6)
    assert_allclose(updated.weights, mixture.weights)


def test_m_step_revives_a_zero_eigenvalue():
    truth = random_mixture(3, n_components=1)
    start = Mixture(truth.weights, truth.scales, np.zeros((1, 4)), truth.bases)
    updated = m_step(start, expected_statistics(truth, 1000 * truth.weights))
    assert_allclose(updated.covariances, truth.covariances, atol=1e-8)


def test_sparse_step_keeps_only_the_signal():
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(3000, 30)) * np.sqrt([5, 3] + [1] * 28)
    start = Mixture.from_covariances(np.ones((1, 1)), np.ones((1, 1)), np.eye(30)[None])
    statistics = accumulate(patches, np.ones((1, 1, 3000), dtype=bool))
    variances = sparse_m_step(start, statistics, cut=3.5).variances[0]
    assert_allclose(variances, [4, 2] + [0] * 28, rtol=0.1)
