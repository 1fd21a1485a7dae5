"""The simulator behind the networks' weights. CI runs the training at a toy size."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skssm.patches._noise_estimation.network import (
    WEIGHTS,
    consensus,
    level_logits,
    load_networks,
)

# At the end, so that an installed skssm comes before the sources.
sys.path.append(str(Path(__file__).parents[3]))

from training import noises, pictures, risk
from training.columns import level_rows, spectrum_rows
from training.draws import pick
from training.parts import RECIPES
from training.rows import simulated_rows
from training.simulate import Example


@pytest.fixture(scope="module")
def gallery():
    rng = np.random.default_rng(2)
    return pictures.Gallery(rng, pictures.bundled_photographs(), 40)


def simulated(seed, count, gallery, draw=None):
    def any_recipe(rng, gallery):
        return pick(rng, dict(RECIPES.values()))(rng, gallery)

    rng, level = np.random.default_rng(seed), load_networks("level")
    return simulated_rows(rng, count, draw or any_recipe, gallery, level)


def added(picture, sigma):
    def draw(rng, gallery):
        clean = np.float32(picture)[None, ..., None]
        noise = np.float32(rng.normal(0, sigma, clean.shape))
        seen = (clean + noise).astype(float)
        return Example(seen, clean, noise, seen == seen, "constant", 0.0, "gaussian")

    return draw


def test_the_shipped_weights_suit_the_simulator_and_the_features(gallery):
    assert WEIGHTS.stat().st_size < 300_000
    parts = [simulated(2, 200, gallery)]  # a seed that they have not seen
    features, rows = level_rows(parts)
    chosen = level_logits(load_networks("level"), features).argmax(axis=1)
    assert np.mean(chosen == rows["label"]) > 0.8

    (features, rows), networks = spectrum_rows(parts), load_networks("spectrum")
    said = consensus(networks, features, rows["anchors"], rows["shares"])
    logs = np.where(said.whiteness[:, None] > 0, said.white[:, None], said.bands)
    logs -= rows["margin"][:, None]
    found, true = (
        risk.variance(power, rows) + rows["invisible"]
        for power in (np.exp(logs), risk.true_power(rows))
    )
    assert np.median(np.abs(np.log(found / true) / 2)) < 0.12
    assert np.mean(risk.filter_risk(logs, rows) > 0.23) < 0.03  # 1 dB


def test_the_same_seed_gives_the_same_rows(gallery):
    first, second = (simulated(0, 4, gallery) for _ in range(2))
    for name, column in first.items():
        assert_array_equal(second[name], column)


def test_the_risk_of_removing_nothing_and_everything(gallery):
    rows = spectrum_rows([simulated(0, 1, gallery, added(np.zeros((96, 96)), 0.1))])[1]
    nothing, everything = (
        risk.filter_risk(np.full((1, 8), level), rows) for level in (-30.0, 30.0)
    )
    assert_allclose(nothing, 0, atol=1e-6)
    assert_allclose(np.exp(everything), risk.RESIDUE / (1 + risk.RESIDUE), rtol=0.03)


def test_a_picture_s_own_white_grain_is_not_taught_but_a_weave_is(gallery):
    grain = np.random.default_rng(1).normal(0.5, 0.05, (96, 96))
    weave = grain + 0.2 * np.cos(2.1 * np.indices(grain.shape)).sum(axis=0)
    for picture, n_rows in [(grain, 0), (weave, 1), (grain / 20, 1)]:
        part = simulated(0, 1, gallery, added(picture, 0.01))
        assert len(spectrum_rows([part])[0]) == n_rows


@pytest.mark.parametrize("kind", noises.KINDS, ids=lambda kind: kind.__name__)
def test_each_kind_of_noise_has_a_mean_of_zero(kind):
    rng = np.random.default_rng(0)
    noisy = kind(rng, rng.uniform(0.2, 0.8, (4, 64, 64, 3)).astype("f4"), 0)
    assert noisy.noise.shape == noisy.picture.shape
    assert abs(noisy.noise.mean()) <= 0.15 * noisy.noise.std()
