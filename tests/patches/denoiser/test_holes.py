"""fill=True and remove_impulses=True."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import FACE, SCENE, psnr, white
from scipy.ndimage import gaussian_filter, laplace
from skimage import data
from skimage.restoration import inpaint_biharmonic

from skssm import denoise_image
from skssm.patches._denoiser import interpolation
from skssm.patches._denoiser.impulses import find_impulses
from skssm.patches._noise.covariance import Covariance
from skssm.patches._noise.model import NoiseModel

CLEAN = SCENE[20:148, 40:168]
HALF = np.random.default_rng(0).random(CLEAN.shape) < 0.5
LINES = np.zeros(CLEAN.shape, dtype=bool)
LINES[[9, 50, 51]] = LINES[:, [0, 30, 77]] = True
HOT = np.random.default_rng(1).random(CLEAN.shape) < 0.005


def white_noise(sigma, n_axes):
    sigma, unclipped = np.array([sigma]), np.array([[-np.inf], [np.inf]])
    return NoiseModel(Covariance.white(sigma, n_axes), sigma, unclipped)


def fill(image, holes, sigma=0, quality="fast", **settings):
    holed = np.where(holes, np.nan, image)
    return denoise_image(holed, sigma, fill=True, quality=quality, **settings)


@pytest.mark.parametrize(("holes", "gain"), [(HALF, 1), (LINES, 0)])
@pytest.mark.parametrize("blur", [0, 2])
def test_fill_beats_the_biharmonic_surface(holes, gain, blur):
    clean = gaussian_filter(CLEAN, blur)
    result = fill(clean, holes, quality="best")
    assert_array_equal(result[~holes], clean[~holes])
    assert psnr(result, clean) > psnr(inpaint_biharmonic(clean, holes), clean) + gain


def test_a_noisy_image_is_filled_and_denoised():
    noisy = CLEAN + white(CLEAN.shape, 15)
    in_turn = denoise_image(inpaint_biharmonic(noisy, HALF), 15, quality="fast")
    assert psnr(fill(noisy, HALF, 15), CLEAN) > psnr(in_turn, CLEAN) + 0.3


def test_channels_fill_each_other():
    clean = data.astronaut()[80:144, 180:244].astype(float)
    holes = np.random.default_rng(0).random(clean.shape) < 0.5
    apart = np.dstack([fill(clean[..., c], holes[..., c]) for c in range(3)])
    assert psnr(fill(clean, holes, channel_axis=-1), clean) > psnr(apart, clean) + 2


def test_a_missing_slice_of_a_volume():
    clean = gaussian_filter(white((12, 24, 24), 900), 2)
    holes = np.arange(12)[:, None, None] == 5
    between = (clean[4] + clean[6]) / 2
    assert psnr(fill(clean, holes)[5], clean[5]) > psnr(between, clean[5]) + 3


def test_a_hole_larger_than_a_block_has_no_seam():
    ramp = np.tile(np.linspace(0, 100, 9000), (20, 1))
    result = fill(ramp, (ramp > 20) & (ramp < 80))
    assert np.abs(result - ramp).max() < 6  # a tenth of the rise across the hole
    assert np.abs(np.diff(result)).max() < 0.1


def test_the_surface_has_the_least_bending_energy():
    values = np.where(LINES, np.nan, CLEAN / 2)[..., None]
    values[100, 100], values[110, 110] = -500, 500  # so that nothing is clipped
    curvature = laplace(interpolation.interpolate_whole(values)[..., 0])
    gradient = laplace(curvature) - interpolation._TENSION * curvature
    assert np.abs(gradient[LINES]).max() < 0.01 * np.abs(gradient[:90]).max()


@pytest.mark.parametrize("hard", [False, True])
def test_masked_integers_are_filled_and_unmasked(hard):
    holes = HALF[:64, :64]
    image = np.ma.array(
        np.where(holes, 0, FACE).astype("u1"), mask=holes, hard_mask=hard
    )
    result = denoise_image(image, 0, fill=True, quality="fast")
    assert not np.ma.is_masked(result)
    assert_array_equal(image.mask, holes)
    assert_array_equal(result, fill(FACE, holes).round())


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (-1e200, 0), (3, 1e6)])
def test_fill_ignores_units(unit, offset):
    holes = HALF[:64, :64]
    result = (fill(unit * FACE + offset, holes) - offset) / unit
    assert_allclose(result, fill(FACE, holes), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 2), (1, 50), (3, 3), (40, 40)])
def test_one_known_pixel_fills_the_image_and_none_is_refused(shape):
    holes = np.arange(np.prod(shape)).reshape(shape) != 1
    assert_allclose(fill(np.full(shape, 7.0), holes), 7)
    with pytest.raises(ValueError, match="needs a known pixel"):
        fill(np.ones(shape), True)


@pytest.mark.parametrize("value", [255, -100, 1e300])
def test_impulses_cost_little(value):
    noisy = CLEAN + white(CLEAN.shape, 10)
    without = psnr(denoise_image(noisy, 10, quality="fast"), CLEAN)
    spoiled = np.where(HOT, value, noisy)
    result = denoise_image(spoiled, 10, quality="fast", remove_impulses=True)
    assert psnr(result, CLEAN) > without - 0.5


def test_impulses_are_replaced_but_gaps_stay_without_fill():
    image = np.where(LINES, np.nan, np.where(HOT, 999, CLEAN))
    result = denoise_image(image, 0, remove_impulses=True)
    assert_array_equal(np.isnan(result), LINES)
    assert np.nanmax(result) < 256


def test_a_stuck_level_is_found_even_where_it_blends_in():
    image, noise = CLEAN + white(CLEAN.shape, 10), white_noise(10.0, 2)
    found = find_impulses(np.where(HOT, 255, image)[..., None], noise)
    assert found[HOT].all()
    assert found[~HOT].mean() < 1e-3


def test_glints_are_spared_where_the_faulty_pixels_are_stuck():
    image = data.coffee()[200:328, 300:428].mean(axis=2) + white(HOT.shape, 10)
    noise = white_noise(10.0, 2)
    found = find_impulses(np.where(HOT, 255, image)[..., None], noise)[..., 0]
    assert found[HOT].all()
    assert found[~HOT].sum() < find_impulses(image[..., None], noise).sum() / 5


def test_a_hot_pixel_in_every_frame_is_found_and_noise_is_not():
    film = white((9, 40, 40, 1), 1)
    film[:, 7, 7] = film[3, 20, 20:22] = 30
    assert_array_equal(find_impulses(film, white_noise(1.0, 3)), film == 30)


@pytest.mark.parametrize("name", ["fill", "remove_impulses"])
def test_flags_are_checked(name):
    with pytest.raises(TypeError, match=name):
        denoise_image(FACE, 1, **{name: HALF})
