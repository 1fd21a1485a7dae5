"""The test for inefficiency holds its level."""

import numpy as np
import pytest
from frontier.oracle import FOUR, NOISY, PANEL, TRUE_FIXED, TRUE_RANDOM, simulate
from scipy import stats

from skssm import StochasticFrontierRegressor
from skssm.datasets import make_frontier
from skssm.frontier._results import null_law

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")


def test_size_with_few_rows_for_each_term():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(40, 4)), np.eye(4)[np.arange(40) % 4, 1:]]
    model = StochasticFrontierRegressor()
    statistics, pvalues = np.transpose(
        [model.fit(X, y).inefficiency_test() for y in rng.normal(size=(120, 40))]
    )
    assert np.mean(statistics > stats.chi2.isf(0.1, 1)) > 0.3
    assert np.mean(pvalues < 0.05) <= 0.075
    assert 0.1 < np.mean(pvalues < 0.2) < 0.3


def test_the_simulated_law_tends_to_the_chi_squares():
    design = {
        "firms": [[1, 300]],
        "cells": [],
        "n_continuous": 1,
        "light_tails": False,
        "determinants": [],
        "decays": False,
        "is_large": False,
    }
    model = {"panel": "persistent", "fit_intercept": True, "effect": 0.0}
    found = [
        null_law.pvalue(statistic, 1, design, distribution="half_normal", **model)
        for statistic in (0.5, 2.7, 25, 60)
    ]
    assert found[:2] == pytest.approx(stats.chi2.sf([0.5, 2.7], 1) / 2, rel=0.3)
    assert found[3] < found[2] < 1e-4


def test_strong_inefficiency_shows_in_a_small_sample():
    X, y = make_frontier(100, 2, distribution="exponential", random_state=0)
    model = StochasticFrontierRegressor("exponential").fit(X, y)
    assert model.null_design_ is not None
    assert model.inefficiency_test().pvalue < 0.01


@pytest.mark.parametrize(
    ("settings", "null"),
    [
        (NOISY, {"distribution": "normal"} | NOISY),
        (TRUE_RANDOM, {"distribution": "random_effects"} | PANEL),
        (FOUR, {"distribution": "random_effects"} | PANEL),
        (FOUR | NOISY, {"distribution": "random_effects"} | PANEL | NOISY),
    ],
)
def test_the_null_keeps_firm_effects_and_uneven_noise(settings, null):
    X, y = simulate(settings, 600)
    full, null = (StochasticFrontierRegressor(**s).fit(X, y) for s in (settings, null))
    statistic, pvalue = full.inefficiency_test()
    gain = full.log_likelihood_ - null.log_likelihood_
    assert statistic == pytest.approx(2 * gain, abs=1e-5)
    assert pvalue < 0.05


@pytest.mark.parametrize("settings", [TRUE_RANDOM, TRUE_FIXED])
def test_a_small_panel_is_simulated(settings, monkeypatch):
    monkeypatch.setattr(null_law, "_BATCHES", (1, 1))
    X, y = simulate(settings, 60, distribution="exponential", sigma_u=1.0, seed=2)
    model = StochasticFrontierRegressor(**settings).fit(X, y)
    statistic, pvalue = model.inefficiency_test()
    assert stats.chi2.sf(statistic, 1) / 2 < pvalue < 0.5


def test_uneven_noise_is_no_effect_on_inefficiency():
    X, noise = np.random.default_rng(0).normal(size=(2, 1000, 2))
    y = X[:, 0] + np.exp(X[:, 1] / 2) * noise[:, 0]
    misled = StochasticFrontierRegressor(determinants=[1]).fit(X, y)
    assert misled.inefficiency_test().pvalue < 1e-3
    model = StochasticFrontierRegressor(determinants=[1], noise_determinants=[1])
    assert model.fit(X, y).inefficiency_test().pvalue > 0.05
    assert model.noise_determinant_coef_[1] == pytest.approx(1, abs=0.2)
