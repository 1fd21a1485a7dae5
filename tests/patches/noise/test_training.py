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

from training import fit, losses, noises, pictures
from training.__main__ import N_PARTS, rebuild, simulated_part, spectrum_rows
from training.rows import simulated_rows
from training.simulate import example


@pytest.fixture(scope="module")
def photographs():
    return pictures.bundled_photographs()


@pytest.fixture(scope="module")
def rows(photographs):
    """Rows from a seed that the shipped weights have not seen."""
    gallery = pictures.Gallery(np.random.default_rng(2), photographs, 40)
    part = simulated_rows(2, 200, example, gallery, load_network("level"))
    return part | spectrum_rows([part])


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
    said = Prediction.read(outputs, rows["anchors"], rows["shares"])
    logs = np.where(said.whiteness[:, None] > 0, said.white[:, None], said.bands)
    assert np.median(losses.band_loss(logs, rows)[2]) < 0.12
    harmed = losses.filter_risk(logs - rows["margin"][:, None], rows)[0] > 0.23  # 1 dB
    assert harmed[rows["kind"] != "noiseless"].mean() < 0.03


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
    up, down = (losses.band_loss(logs + sign * step, rows)[0] for sign in (1, -1))
    predicted = np.vecdot(losses.band_loss(logs, rows)[1], step)
    assert_allclose((up - down) / 2, predicted, rtol=1e-3, atol=1e-10)


def test_the_gradient_of_the_heads(rows):
    rng, n_heads = np.random.default_rng(0), 10 * (2 + rows["anchors"].shape[1])
    outputs, step = rng.normal(size=(2, len(rows["anchors"]), 3 + n_heads))
    slopes = rng.normal(size=(len(outputs), 9))

    def value(outputs):
        said = Prediction.read(outputs, rows["anchors"], rows["shares"])
        return np.vecdot(slopes, np.column_stack([said.white, said.bands]))

    change = (value(outputs + 1e-6 * step) - value(outputs - 1e-6 * step)) / 2e-6
    gradient = losses.head_gradient(outputs, rows, slopes[:, 0], slopes[:, 1:])
    assert_allclose(np.vecdot(gradient, step[:, 3:]), change, rtol=1e-4, atol=1e-6)


def test_backpropagation():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in [(3, 5), 5, (5, 4), 4, (4, 10), 10]]
    network, features = (
        Network(np.zeros(3), np.ones(3), weights),
        rng.normal(size=(9, 3)),
    )
    labels = {"label": rng.integers(10, size=9), "costs": rng.random((9, 10))}

    def loss(weights):
        layers = replace(network, weights=weights).activations(features)
        return layers, *losses.level_loss(layers[-1], labels, 1)

    layers, value, gradient = loss(weights)
    for index, own in enumerate(fit.backward(network, layers, gradient / 9)):
        moved, step = list(weights), 1e-7 * rng.normal(size=own.shape)
        moved[index] = weights[index] + step
        assert loss(moved)[1] - value == pytest.approx(np.sum(own * step), rel=1e-4)
