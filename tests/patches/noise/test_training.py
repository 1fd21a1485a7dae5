"""The script that makes the networks' weights, at a toy size."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skssm.patches._noise_estimation.network import (
    WEIGHTS,
    Network,
    Prediction,
    load_network,
)

# At the end, so that an installed skssm comes before the sources.
sys.path.append(str(Path(__file__).parents[3]))

from training import fit, noises, pictures
from training.__main__ import N_PARTS, rebuild, simulated_part
from training.rows import simulated_rows
from training.simulate import USUAL


@pytest.fixture(scope="module")
def photographs():
    return pictures.bundled_photographs()


@pytest.fixture(scope="module")
def rows(photographs):
    """Rows from a seed that the shipped weights have not seen."""
    gallery = pictures.Gallery(np.random.default_rng(2), photographs, 40)
    rows = simulated_rows(2, 200, gallery, USUAL, load_network("level"))
    return rows | {"margin": np.array([noises.MARGINS.get(k, 1) for k in rows["kind"]])}


def test_a_toy_run_makes_networks_like_the_shipped_ones(photographs, tmp_path):
    rebuild(path := tmp_path / "weights.npz", photographs, N_PARTS, n_epochs=20)
    with np.load(path) as made, np.load(WEIGHTS) as shipped:
        assert list(made) == list(shipped)
        for name, array in made.items():
            assert array.shape == shipped[name].shape
            assert np.isfinite(array).all()
    assert WEIGHTS.stat().st_size < 300_000


def test_the_shipped_weights_suit_the_simulator_and_the_features(rows):
    chosen = load_network("level").activations(rows["channel"])[-1].argmax(axis=1)
    assert np.mean(chosen == rows["label"]) > 0.8
    outputs = load_network("spectrum").activations(rows["source"])[-1]
    logs = Prediction.read(outputs, rows["anchors"]).logs[:, :-1]
    assert np.median(fit.spectrum_loss(logs, rows)[2]) < 0.12
    harmed = fit.wiener_risk(logs, rows)[0] > 0.23  # 1 dB
    assert harmed[rows["kind"] != "noiseless"].mean() < 0.05


def test_the_same_seed_gives_the_same_rows(photographs):
    first, second = (simulated_part(0, 4, photographs, None) for _ in range(2))
    for name, column in first.items():
        assert_array_equal(second[name], column)


@pytest.mark.parametrize("kind", noises.KINDS, ids=lambda kind: kind.__name__)
def test_each_kind_of_noise_has_a_mean_of_zero(kind):
    rng = np.random.default_rng(0)
    noisy = kind(rng, rng.uniform(0.2, 0.8, (4, 64, 64, 3)).astype("f4"), 0)
    assert noisy.noise.shape == noisy.picture.shape
    assert abs(noisy.noise.mean()) <= 0.15 * noisy.noise.std()


def test_the_gradient_of_the_loss(rows):
    rng = np.random.default_rng(0)
    logs = rows["anchors"][:, :8] - rng.uniform(0, 3, (len(rows["anchors"]), 8))
    step = 1e-6 * rng.normal(size=logs.shape)
    up, down = (fit.spectrum_loss(logs + sign * step, rows)[0] for sign in (1, -1))
    predicted = np.vecdot(fit.spectrum_loss(logs, rows)[1], step)
    assert_allclose((up - down) / 2, predicted, rtol=1e-3, atol=1e-10)


def test_backpropagation():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in [(3, 5), 5, (5, 4), 4, (4, 2), 2]]
    network, features = (
        Network(np.zeros(3), np.ones(3), weights),
        rng.normal(size=(9, 3)),
    )
    labels = {"label": rng.integers(2, size=9)}

    def loss(weights):
        layers = replace(network, weights=weights).activations(features)
        return layers, *fit.level_gradient(layers[-1], labels, 1)

    layers, value, gradient = loss(weights)
    for index, own in enumerate(fit.backward(network, layers, gradient / 9)):
        moved, step = list(weights), 1e-7 * rng.normal(size=own.shape)
        moved[index] = weights[index] + step
        assert loss(moved)[1] - value == pytest.approx(np.sum(own * step), rel=1e-4)
