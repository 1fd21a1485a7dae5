"""Patches, their noise covariance, and the simulator."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import BLUR, NOISE, correlated, white
from scipy.signal import correlate2d
from sklearn.feature_extraction.image import extract_patches_2d

from skssm.datasets import make_patches
from skssm.patches import extract_patches, patch_covariance

IMAGE = white((9, 11, 3))


def test_patches_are_those_of_scikit_learn():
    expected = extract_patches_2d(IMAGE, (2, 3))
    colour = extract_patches(np.moveaxis(IMAGE, 2, 0), (2, 3), channel_axis=0)
    assert_array_equal(colour, expected.reshape(72, 18))
    grey = extract_patches(IMAGE[..., 0], (2, 3), stride=2)
    assert_array_equal(grey, expected[..., 0].reshape(8, 9, 6)[::2, ::2].reshape(-1, 6))


def test_mean_removal_by_channel_and_without_wrapping():
    image = (IMAGE + 128).astype(np.uint8)
    expected = extract_patches_2d(image.astype(float), (3, 3))
    expected -= expected.mean(axis=(1, 2), keepdims=True)
    result = extract_patches(image, 3, remove_mean=True, channel_axis=-1)
    assert_allclose(result, expected.reshape(-1, 27))


def test_patches_are_drawn_without_replacement():
    image = np.arange(100, dtype=np.float32).reshape(10, 10)
    drawn = extract_patches(image, 2, max_patches=70, random_state=0)
    assert drawn.dtype == np.float32
    assert len(np.unique(drawn[:, 0])) == len(drawn) == 70
    assert len(extract_patches(image, 2, max_patches=1000)) == 81


def test_noise_covariances_match_the_kernel():
    lags = np.pad(correlate2d(BLUR[1:], BLUR[1:]), [(2, 2), (2, 2)])
    rows, columns = np.indices((2, 4)).reshape(2, -1)
    expected = lags[3 + rows[:, None] - rows, 4 + columns[:, None] - columns]
    noise = correlate2d(white((300, 300), 1), BLUR[1:], "valid") + 50
    assert_allclose(patch_covariance(noise, (2, 4)), expected, atol=0.02)


def test_mean_free_covariance_is_the_projection():
    noise, projection = correlated((40, 40)), np.eye(9) - 1 / 9
    expected = projection @ patch_covariance(noise, 3) @ projection
    assert_allclose(patch_covariance(noise, 3, remove_mean=True), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: extract_patches(IMAGE, 3), "channel_axis"),
        (lambda: extract_patches(IMAGE[..., 0], 10), "does not fit"),
        (lambda: extract_patches(IMAGE[..., 0], (1, 2, 3)), "patch_size"),
        (lambda: extract_patches(np.zeros((2000, 2000)), 1000), "GB of memory"),
        (lambda: patch_covariance(np.full((9, 9), np.nan), 3), "NaN"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_simulated_patches_have_the_stated_moments():
    X, components, truth = make_patches(
        40_000,
        n_components=2,
        noise_covariance=NOISE,
        return_truth=True,
        random_state=0,
    )
    assert_allclose(np.cov((X - truth.clean).T), NOISE, atol=0.01)
    for k, covariance in enumerate(truth.covariances):
        assert_allclose(np.cov(truth.clean[components == k].T), covariance, atol=0.1)


def test_patches_of_a_volume_are_its_boxes():
    volume = white((5, 6, 7, 2))
    rows = extract_patches(volume, (2, 3, 1), stride=2, channel_axis=-1)
    corners = product(range(0, 4, 2), range(0, 4, 2), range(0, 7, 2))
    boxes = np.array([volume[i : i + 2, j : j + 3, k : k + 1] for i, j, k in corners])
    assert_array_equal(rows, boxes.reshape(16, -1))
    cubes = extract_patches(volume[..., 0], 3, remove_mean=True)
    assert cubes.shape == (60, 27)
    assert_allclose(cubes.mean(axis=1), 0, atol=1e-12)


def test_covariance_of_noise_that_is_correlated_between_slices():
    noise = white((41, 40, 40), 1)
    expected = np.kron([[2, 1], [1, 2]], np.eye(2))
    measured = patch_covariance(noise[1:] + noise[:-1] + 9, (2, 1, 2))
    assert_allclose(measured, expected, atol=0.04)
