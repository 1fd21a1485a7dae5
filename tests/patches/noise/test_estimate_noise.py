"""estimate_noise: which kind it finds, and how exactly."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from patches.noise.scenes import cells, field, head, photograph, rician
from patches.oracle import SCENE, correlated, white
from PIL import Image
from scipy import ndimage
from skimage import data
from sklearn.datasets import load_digits, load_sample_image

from skssm import denoise_image
from skssm.patches import Noise, estimate_noise
from skssm.patches._noise_estimation.resolve import resolve_noise

SHAPES = [(96, 96), (12, 48, 48)]
RAMP = np.linspace(3, 30, 96)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("name", ["brick", "camera", "gravel", "moon", "text"])
@pytest.mark.parametrize("sigma", [15, 50])
def test_white_noise_is_nothing_more(name, sigma):
    clean = getattr(data, name)()[:256, :256]
    noisy = clean + white(clean.shape, sigma)
    for image in [noisy, noisy.clip(0, 255).round()]:
        noise = estimate_noise(image)
        assert noise == Noise("gaussian", noise.sigma)
        assert noise.sigma == pytest.approx(sigma, rel=0.06)


@pytest.mark.parametrize("peak", [0.3, 5, 100])
@pytest.mark.parametrize("shape", SHAPES)
def test_plain_counts_are_recognized(shape, peak, rng):
    noise = estimate_noise(rng.poisson(cells(rng, shape, peak)) / 7)
    assert noise.kind == "poisson"
    assert (noise.gain, noise.offset, noise.sigma) == pytest.approx((1 / 7, 0, 0))


@pytest.mark.parametrize(("offset", "read_noise"), [(0, 6), (500, 3), (-40, 0)])
def test_gain_offset_and_read_noise(offset, read_noise, rng):
    clean = offset + 2.5 * SCENE / 5
    noisy = (
        offset + 2.5 * rng.poisson(SCENE / 5) + rng.normal(0, read_noise, clean.shape)
    )
    noise = estimate_noise(noisy)
    assert noise.gain == pytest.approx(2.5, rel=0.06)
    found = noise.gain * (clean - noise.offset) + noise.sigma**2
    truth = 2.5 * (clean - offset) + read_noise**2
    assert np.median(np.abs(found / truth - 1)) < 0.05


def test_each_channel_has_its_gain(rng):
    counts = rng.poisson(np.array([cells(rng, (128, 128)) for _ in range(5)]))
    gains = np.array([1, 0, 3, 0.1, 20])
    noisy = (counts + rng.normal(0, 0.3, counts.shape)) * gains[:, None, None]
    assert_allclose(estimate_noise(noisy, channel_axis=0).gain, gains, rtol=0.1)


@pytest.mark.parametrize("shape", SHAPES)
def test_magnitude_images(shape, rng):
    noise = estimate_noise(rician(head(rng, shape), 15, rng).round())
    assert (noise.kind, noise.sigma) == ("rician", pytest.approx(15, rel=0.03))


def test_a_magnitude_image_whose_level_varies(rng):
    level = np.broadcast_to(np.linspace(6, 24, 160), (160, 160))
    noise = estimate_noise(rician(head(rng, level.shape), level, rng))
    assert noise.kind == "rician"
    assert np.median(np.abs(noise.sigma / level - 1)) < 0.06


def test_dim_photons_have_no_rician_bias(rng):
    counts = rng.poisson(3.7 + cells(rng, peak=6))
    assert estimate_noise(counts + rng.uniform(0, 0.5, counts.shape)).kind == "poisson"


@pytest.mark.parametrize("shape", [(96, 96), (30, 30, 96)])
def test_a_level_that_varies(shape, rng):
    noise = estimate_noise(40 * field(shape, 4, rng) + RAMP * rng.normal(size=shape))
    assert (noise.kind, noise.sigma.shape) == ("gaussian", shape)
    assert np.median(np.abs(noise.sigma / RAMP - 1)) < 0.07


def test_a_map_has_the_image_s_layout():
    noise = estimate_noise(RAMP * white((3, 96, 96), 1), channel_axis=0)
    assert_allclose(np.median(noise.sigma / RAMP, axis=(1, 2)), 1, atol=0.05)


def test_the_kind_can_be_forced(rng):
    counts = rng.poisson(cells(rng))
    for kind in ["gaussian", "poisson", "rician"]:
        assert estimate_noise(counts, kind=kind).kind == kind
    noise = estimate_noise(white((99, 99), 5), kind="poisson")
    assert noise.sigma**2 - noise.gain * noise.offset == pytest.approx(25, rel=0.08)
    with pytest.raises(ValueError, match="kind"):
        estimate_noise(counts, kind="speckle")


def test_correlated_photon_noise():
    noise = estimate_noise(SCENE + np.sqrt(4 * SCENE) * correlated(SCENE.shape, 1))
    assert (noise.kind, noise.gain) == ("poisson", pytest.approx(4, rel=0.15))
    assert noise.neighbour_correlation == pytest.approx(2 / 3, abs=0.05)


@pytest.mark.parametrize("axis", range(3))
def test_a_volume_s_noise_correlated_along_one_axis(axis):
    noise = estimate_noise(ndimage.convolve1d(white((40, 41, 42), 1), [1, 2, 1], axis))
    assert noise.sigma == pytest.approx(6**0.5, rel=0.06)
    beside = noise.autocorrelation[0][*(7 + np.eye(3, dtype=int))]
    assert_allclose(beside, 2 / 3 * np.eye(3)[axis], atol=0.08)


def test_the_grain_of_a_still_scene_is_not_a_film_s_noise():
    film = data.grass()[:64, :64] + white((10, 64, 64), 5)
    assert estimate_noise(film).sigma == pytest.approx(5, rel=0.08)


def test_a_stack_of_small_images_is_pooled(rng):
    stack = cells(rng, (300, 28, 28), peak=20)[..., None]
    noise = resolve_noise(stack + white(stack.shape, 3), None, "auto", None, None)
    assert (noise.kind, noise.sigma) == ("gaussian", pytest.approx(3, rel=0.03))
    noise = resolve_noise(rng.poisson(stack), None, "auto", None, None)
    assert (noise.kind, noise.gain) == ("poisson", pytest.approx(1, rel=0.04))


@pytest.mark.parametrize(("share", "value"), [(0.005, 900), (0.5, np.nan)])
def test_hot_and_missing_pixels(share, value, rng):
    noisy = np.where(rng.random(SCENE.shape) < share, value, SCENE + white(SCENE.shape))
    noise = estimate_noise(noisy)
    assert (noise.kind, noise.sigma) == ("gaussian", pytest.approx(25, rel=0.05))


@pytest.mark.parametrize("quality", [70, 95])
def test_camera_noise_is_wider_in_colour_than_in_brightness(quality, rng):
    noisy, _ = photograph(data.astronaut()[:192, 128:320], 400, quality, rng)
    noise = estimate_noise(noisy, channel_axis=-1)
    areas = noise.autocorrelation.sum(axis=(1, 2))
    luma = np.abs(noise.mixing.sum(axis=1)).argmax()
    assert areas.argmin() == luma
    assert noise.neighbour_correlation > 0.3


def test_units_scale_the_estimate(rng):
    for noisy in [
        rng.poisson(cells(rng)) + white((96, 96), 1),
        rician(head(rng), 15, rng),
        RAMP * white((96, 96), 1),
    ]:
        noise = estimate_noise(noisy)
        for unit in [1e-200, 1e200]:
            scaled = estimate_noise(unit * noisy)
            for name in ["sigma", "gain", "offset"]:
                assert_allclose(
                    getattr(scaled, name) / unit, getattr(noise, name), 1e-4
                )


def chart():
    figure = Figure(figsize=(3, 3))
    axes = figure.subplots()
    axes.plot(np.sin(np.arange(40) / 3), "o-", label="a smooth curve")
    axes.legend()
    figure.savefig(file := io.BytesIO(), format="png")
    return np.asarray(Image.open(file))


def bars(colour, hatch):
    figure = Figure(figsize=(4, 3))
    figure.subplots().bar([1, 2, 3], [3, 2, 3], color=colour, hatch=hatch)
    figure.savefig(file := io.BytesIO(), format="png")
    return np.asarray(Image.open(file))


@pytest.mark.parametrize(("colour", "hatch"), [("grey", "xxxx"), ("tab:blue", "///")])
def test_hatching_is_neither_noise_nor_photons(colour, hatch):
    noise = estimate_noise(bars(colour, hatch), channel_axis=-1)
    assert not np.any([noise.sigma, noise.gain * np.ones(4)])


@pytest.mark.parametrize("load", [chart, data.logo, data.colorwheel, data.checkerboard])
def test_clean_graphics_come_back_unchanged(load):
    image = load()
    result = denoise_image(image, channel_axis=-1 if image.ndim == 3 else None)
    assert np.array_equal(result, image)


@pytest.mark.parametrize(("background", "read_noise"), [(0, 0), (2, 3)])
def test_a_few_spots_in_the_dark_tell_the_gain(background, read_noise, rng):
    spots = ndimage.gaussian_filter(2500.0 * (rng.random((700, 700)) < 3e-4), 2)
    noise = estimate_noise(
        rng.normal(2.2 * rng.poisson(background + spots), read_noise)
    )
    assert (noise.kind, noise.gain) == ("poisson", pytest.approx(2.2, rel=0.15))


def test_magnitude_images_that_were_padded_filtered_or_zero_filled(rng):
    clean = head(rng, (128, 128))
    noise = rng.normal(0, 10, clean.shape) + 1j * rng.normal(0, 10, clean.shape)
    filtered = ndimage.gaussian_filter(noise, 0.5)
    k_space = np.pad(np.fft.fftshift(np.fft.fft2(clean + noise)), 64)
    for image, sigma in [
        (np.pad(np.abs(clean + noise).round(), 30), 10),
        (np.abs(clean + filtered), filtered.real.std()),
        (4 * np.abs(np.fft.ifft2(k_space)), 10),
    ]:
        found = estimate_noise(image)
        assert (found.kind, found.sigma) == ("rician", pytest.approx(sigma, rel=0.05))


@pytest.mark.parametrize("level", [np.sqrt(4 * (260 - SCENE)), 1 + SCENE / 5])
def test_a_level_that_follows_brightness_in_another_way_is_a_map(level):
    noise = estimate_noise(SCENE + level * white(SCENE.shape, 1))
    assert noise.kind == "gaussian"
    assert np.median(np.abs(noise.sigma / level - 1)) < 0.08


def test_a_dark_coat_is_no_empty_background(rng):
    noise = estimate_noise(rician(SCENE, 25, rng))
    assert (noise.kind, noise.sigma) == ("rician", pytest.approx(25, rel=0.08))


@pytest.mark.parametrize("sigma", [3, 8])
def test_foliage_beside_a_lake_is_no_map_of_noise(sigma):
    clean = load_sample_image("china.jpg")[192:384, 224:416].mean(axis=2)
    noise = estimate_noise(clean + white(clean.shape, sigma))
    assert noise == Noise("gaussian", noise.sigma)
    assert noise.sigma == pytest.approx(sigma, rel=0.1)


def test_a_level_that_jumps():
    level = np.where(np.arange(192) > 115, 25, 8)
    noise = estimate_noise(data.moon()[160:352, 160:352] + level * white((192, 192), 1))
    assert np.median(noise.sigma[:, :90]) == pytest.approx(8, rel=0.1)
    assert np.median(noise.sigma[:, 140:]) == pytest.approx(25, rel=0.1)


def test_correlated_noise_whose_level_varies():
    level = np.linspace(4, 29, 172)[:, None]
    noise = estimate_noise(data.text()[:, 128:320] + level * correlated((172, 192), 1))
    assert np.median(np.abs(noise.sigma / level - 1)) < 0.15


def test_a_photomultiplier_s_sparse_pulses_are_no_drawing(rng):
    spots = ndimage.gaussian_filter(80.0 * (rng.random((160, 160)) < 0.003), 1.5)
    noise = estimate_noise(rng.gamma(4 * rng.poisson(0.15 + spots), 5).round())
    # Pulses of mean 20 and variance 100 have a variance of 25 times their mean.
    assert (noise.kind, noise.gain) == ("poisson", pytest.approx(25, rel=0.15))


def test_a_magnitude_image_whose_background_is_not_quite_empty(rng):
    noise = estimate_noise(rician(cells(rng, (192, 192), 200) + 2, 15, rng).round())
    assert (noise.kind, noise.sigma) == ("rician", pytest.approx(15, rel=0.06))


@pytest.mark.parametrize(("side", "sigma"), [(8, 0.5), (8, 2), (12, 0.2)])
def test_tiny_images_that_are_all_edges(side, sigma):
    digits = ndimage.zoom(load_digits().images[:400], (1, side / 8, side / 8), order=1)
    stack = (digits + white(digits.shape, sigma))[..., None]
    noise = resolve_noise(stack, None, "auto", None, None)
    assert noise == Noise("gaussian", noise.sigma)
    assert noise.sigma == pytest.approx(sigma, rel=0.15)


def test_the_colour_filters_of_a_raw_frame_are_no_noise(rng):
    scene = data.coffee()[100:292, 200:392] * [0.5, 1, 0.6]
    colours = np.add.outer(np.arange(192) % 2, np.arange(192) % 2)
    raw = np.choose(colours, np.moveaxis(scene, -1, 0))
    noise = estimate_noise(rng.normal(3 * rng.poisson(raw / 3), 1))
    assert (noise.kind, noise.autocorrelation) == ("poisson", None)
    assert noise.gain == pytest.approx(3, rel=0.15)


def test_the_frames_of_a_short_film_may_differ_in_level(rng):
    level = np.array([5, 15, 8, 20, 6])[:, None, None]
    noise = estimate_noise(rng.normal(40 * field((5, 96, 96), 4, rng), level))
    assert_allclose(np.median(noise.sigma, axis=(1, 2)), level.ravel(), rtol=0.1)


def test_the_dark_margins_of_a_stack_do_not_bound_its_photon_noise(rng):
    stack = 1 + cells(rng, (60, 24, 24), peak=60) + 40 * (np.arange(24) > 5)
    stack[..., :5] = 1
    noisy = rng.normal(3 * rng.poisson(stack), 1)[..., None]
    noise = resolve_noise(noisy, None, "poisson", None, None)
    assert noise.gain == pytest.approx(3, rel=0.2)


def test_missing_pixels_do_not_flatten_a_map_that_follows_brightness():
    rng, level = np.random.default_rng(0), 1 + SCENE / 5
    noisy = np.where(rng.random(SCENE.shape) < 0.4, np.nan, rng.normal(SCENE, level))
    ratios = estimate_noise(noisy).sigma / level
    assert np.median(ratios[SCENE < 40]) < 1.4 * np.median(ratios[SCENE > 150])


def test_every_other_column_may_be_missing():
    noisy = SCENE + white(SCENE.shape)
    noisy[:, ::2] = np.nan
    assert estimate_noise(noisy).sigma == pytest.approx(25, rel=0.15)
