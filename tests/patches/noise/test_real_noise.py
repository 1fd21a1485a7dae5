"""denoise_image on the noise of microscopes, scanners and cameras."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from patches.noise.scenes import (
    as_jpeg,
    cells,
    field,
    head,
    photograph,
    rician,
)
from patches.oracle import SCENE, correlated, psnr, white
from skimage import data

from skssm import denoise_image
from skssm.patches import Noise, estimate_noise


def fast(image, sigma=None, **settings):
    return denoise_image(image, sigma, quality="fast", **settings)


def error(estimate, clean):
    return np.sqrt(np.mean((estimate - clean) ** 2))


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("shape", [(96, 96), (16, 32, 32)])
@pytest.mark.parametrize("peak", [1, 30])
def test_photons_do_as_well_as_anscombe_and_keep_their_sum(peak, shape, rng):
    clean = cells(rng, shape, peak)
    counts = rng.poisson(clean)
    by_hand = fast(2 * np.sqrt(counts + 3 / 8), 1) ** 2 / 4 - 1 / 8
    result = fast(counts, dtype=float)
    assert error(result, clean) < 1.03 * error(by_hand, clean)
    assert result.mean() == pytest.approx(counts.mean(), rel=0.005)
    assert result.min() >= 0


def test_a_camera_s_gain_and_offset_need_not_be_known(rng):
    clean = 100 + 3 * SCENE[:160, :160] / 12
    noisy = 100 + 3 * rng.poisson((clean - 100) / 3) + rng.normal(0, 2, clean.shape)
    told = fast(noisy, noise=Noise("poisson", sigma=2, gain=3, offset=100))
    for result in [fast(noisy), fast(noisy, 2, noise="poisson")]:
        assert psnr(result, clean) > psnr(told, clean) - 0.15
        assert result.mean() - 100 == pytest.approx(clean.mean() - 100, rel=0.01)


def test_saturated_photons_get_their_brightness_back(rng):
    clean = np.where(np.arange(96) < 48, 20.0, 97.0) + np.zeros((96, 1))
    result = fast(rng.poisson(clean).clip(0, 100), noise=Noise("poisson"), dtype=float)
    assert result[:, 52:].mean() == pytest.approx(97, abs=0.5)  # the pixels' is 94.4


@pytest.mark.parametrize("shape", [(96, 96), (24, 40, 40)])
def test_the_background_of_a_magnitude_image_loses_its_bias(shape, rng):
    clean = head(rng, shape)
    noisy, tissue = rician(clean, 15, rng), clean > 0
    told = error(fast(noisy, 15)[tissue], clean[tissue])
    for result in [fast(noisy), fast(noisy, 15, noise="rician")]:
        assert result[~tissue].mean() < 5  # the pixels' is 18.8
        assert error(result[tissue], clean[tissue]) < 1.1 * told


@pytest.mark.parametrize("shape", [(96, 96), (16, 24, 96)])
def test_a_level_that_varies_is_found_or_given(shape, rng):
    clean = 1e4 + 60 * np.tanh(2 * field(shape, 4, rng))
    level = np.broadcast_to(np.linspace(3, 30, 96), shape)
    noisy = clean + level * rng.normal(size=shape)
    given, quiet = fast(noisy, level), level < 8
    assert error(given[quiet], clean[quiet]) < 0.95 * error(
        fast(noisy, 20)[quiet], clean[quiet]
    )
    assert error(fast(noisy), clean) < 1.1 * error(given, clean)


def test_a_map_is_cut_with_the_blocks_and_its_zeros_leave_pixels_alone():
    level = np.zeros((60, 1700))
    level[:, 200:900], level[:, 900:] = 1, 20
    noisy = white(level.shape, 1) * np.maximum(level, 0.1)
    result = fast(noisy, level)
    assert_array_equal(result[:, :200], noisy[:, :200])
    assert result[:, 210:880].std() < 0.15
    assert result[:, 920:].std() < 0.15 * 20


@pytest.mark.parametrize(("photons", "quality"), [(150, 95), (200, 88)])
def test_a_camera_s_jpeg(photons, quality, rng):
    noisy, clean = photograph(data.astronaut()[:192, 128:320], photons, quality, rng)
    assert psnr(fast(noisy, channel_axis=-1), clean) > psnr(noisy, clean) + 1.5
    noisy, clean = noisy.mean(axis=2).round(), clean.mean(axis=2)
    assert psnr(fast(noisy), clean) > psnr(noisy, clean) + 1


def test_a_jpeg_with_flat_spots_is_not_taken_for_a_graphic(rng):
    wall = np.linspace(120, 200, 160)[:, None, None] * np.ones((160, 3)) * [1, 0.9, 0.7]
    noisy, clean = photograph(wall, 3000, 75, rng)
    result = fast(noisy, channel_axis=-1, dtype=float)
    assert psnr(result, clean) > psnr(noisy, clean) + 0.3


@pytest.mark.parametrize(("pattern", "least"), [("[fw]*", 35.1), ("[cp]*", 37.4)])
def test_real_pairs(pattern, least, reference_data):
    scores = []
    for path in (reference_data / "patches" / "real").glob(f"{pattern}.npz"):
        noisy, clean = (
            np.load(path)[name].astype(float) for name in ["noisy", "clean"]
        )
        scores.append(
            psnr(fast(noisy, channel_axis=-1 if noisy.ndim == 3 else None), clean)
        )
    assert np.mean(scores) > least


@pytest.mark.parametrize(("sigma", "quality"), [(15, 75), (25, 90)])
def test_the_jpeg_of_a_noisy_furry_picture_keeps_its_fur(sigma, quality):
    clean = data.chelsea()[60:188, 120:248].astype(float)
    noisy = as_jpeg((clean + white(clean.shape, sigma)).clip(0, 255), quality)
    assert psnr(fast(noisy, channel_axis=-1), clean) > psnr(noisy, clean) + 2.5


def test_padding_below_the_offset_does_not_darken_photons(rng):
    padded = np.pad(20.0 + 4 * rng.poisson(10, (48, 48)), 24)
    result = fast(padded, noise=Noise("poisson", gain=4, offset=20))
    assert result[24:72, 24:72].mean() == pytest.approx(60, rel=0.02)
    assert not result[:24].any()


@pytest.mark.filterwarnings("ignore:.*cannot be told from texture")
def test_the_jpeg_of_a_dark_picture_holds_no_plain_counts(rng):
    clean = 5 + 250 * (field((128, 128), 2, rng) > 2.5)
    noisy = as_jpeg((clean + white(clean.shape, 12)).clip(0, 255), 50)
    assert estimate_noise(noisy).gain != 1


@pytest.mark.filterwarnings("ignore:.*cannot be told from texture")
@pytest.mark.parametrize(("load", "sigma"), [(data.gravel, 15), (data.chelsea, 5)])
def test_texture_under_correlated_noise_is_not_made_worse(load, sigma):
    clean = np.atleast_3d(load())[54:246, 130:322].mean(axis=2)
    noisy = clean + correlated(clean.shape, sigma)
    assert psnr(fast(noisy), clean) > psnr(noisy, clean)
