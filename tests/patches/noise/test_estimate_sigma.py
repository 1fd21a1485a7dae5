"""Blind estimation of an image's noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from patches.oracle import SCENE, correlated, white
from scipy.ndimage import gaussian_filter
from skimage import data, io

from skssm.patches import estimate_sigma

ROWS, COLUMNS = np.indices(SCENE.shape)
RADIUS = np.hypot(ROWS - 128, COLUMNS - 128)
TEXT = 255.0 * (data.page() > 130)


@pytest.mark.parametrize("sigma", [15, 25, 75])
@pytest.mark.parametrize("make_noise", [white, correlated])
def test_white_and_correlated_noise(make_noise, sigma):
    noisy = SCENE + make_noise(SCENE.shape, sigma)
    assert estimate_sigma(noisy) == pytest.approx(sigma, rel=0.04)


@pytest.mark.parametrize("name", ["barbara", "boat", "fingerprint", "house"])
def test_customary_images(name, reference_data):
    clean = io.imread(reference_data / "patches" / "images" / f"{name}.png")
    for sigma in [15, 25, 50]:
        noisy = clean + white(clean.shape, sigma)
        assert estimate_sigma(noisy) == pytest.approx(sigma, rel=0.04)


def test_fingerprint_under_weak_noise_is_not_blurred(reference_data):
    clean = io.imread(reference_data / "patches" / "images" / "fingerprint.png")
    assert estimate_sigma(clean + white(clean.shape, 10)) == pytest.approx(10, rel=0.06)


def test_ridges_are_not_read_as_noise():
    ridges = 80 * np.sin(RADIUS * 0.6 + 30 * gaussian_filter(white(SCENE.shape, 1), 9))
    assert estimate_sigma(ridges + white(SCENE.shape)) == pytest.approx(25, rel=0.04)


@pytest.mark.parametrize(
    ("clean", "sigma"),
    [(data.gravel(), 15), (data.immunohistochemistry()[128:384, 128:384, 1], 10)],
)
def test_texture_on_white_noise_is_not_read_as_correlated_noise(clean, sigma):
    noisy = clean + white(clean.shape, sigma)
    assert estimate_sigma(noisy) == pytest.approx(sigma, rel=0.04)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_a_colour_bar_does_not_hide_the_noise(dtype):
    image = np.where(COLUMNS < 60, 0.9 * ROWS, SCENE + white(SCENE.shape))
    assert estimate_sigma(image.astype(dtype)) == pytest.approx(25, rel=0.04)


def test_pixels_repeated_twice_are_correlated_noise():
    noisy = (SCENE[:128, :128] + white((128, 128))).repeat(2, axis=0).repeat(2, axis=1)
    assert estimate_sigma(noisy) == pytest.approx(25, rel=0.08)


@pytest.mark.parametrize("factor", [3, 4])
def test_noise_with_repeated_pixels_is_found(factor):
    noisy = (SCENE[:64, :64] + white((64, 64))).repeat(factor, axis=0)
    assert estimate_sigma(noisy.repeat(factor, axis=1)) == pytest.approx(25, rel=0.2)


def test_correlated_noise_on_texture_asks_for_a_sample():
    with pytest.warns(UserWarning, match="noise sample"):
        estimate_sigma(data.gravel() + correlated((512, 512), 10))


def test_shading_does_not_add_to_correlated_noise():
    noisy = RADIUS**2 / 30 + correlated(SCENE.shape, 20)
    assert estimate_sigma(noisy) == pytest.approx(20, rel=0.06)


def test_saturated_text():
    noisy = np.clip(TEXT + white(TEXT.shape), 0, 255).round().astype(np.uint8)
    assert estimate_sigma(noisy) == pytest.approx(25, rel=0.04)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda image: np.where(white(image.shape, 1, seed=1) > 0.8, np.nan, image),
        lambda image: np.where(RADIUS < 60, np.inf, image),
        lambda image: np.where(RADIUS < 3, -1.7e308, image),
        lambda image: np.pad(image, 150),
    ],
    ids=["scattered NaN", "infinity", "sentinel", "padding"],
)
def test_pixels_without_noise_are_ignored(spoil):
    assert estimate_sigma(spoil(SCENE + white(SCENE.shape))) == pytest.approx(25, 0.04)


@pytest.mark.parametrize(
    "clean",
    [
        np.full((50, 50), 0.1),
        TEXT,
        data.shepp_logan_phantom(),
        (ROWS + COLUMNS) % 2,
        0.7 * COLUMNS,
        np.round(2.3 * COLUMNS + 0.4 * ROWS),
        np.exp(-(RADIUS**2) / 3000),
        gaussian_filter(1.0 * (RADIUS < 80), 2),
    ],
)
def test_graphics_have_no_noise(clean):
    assert estimate_sigma(clean) == 0


def test_channels_in_their_own_units_and_with_shared_noise():
    noise = white((*SCENE.shape, 3), 20) @ np.linalg.cholesky(0.6 + 0.4 * np.eye(3)).T
    units = np.array([1e-12, 1, 1e12])
    noisy = (SCENE[..., None] + noise) * units
    assert_allclose(estimate_sigma(noisy, channel_axis=2), 20 * units, rtol=0.04)
