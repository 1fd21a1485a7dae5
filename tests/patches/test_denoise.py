"""denoise_image: its quality, and its results on images as users hold them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import BLUR, FACE, SCENE, correlated, psnr, white
from skimage import data, io
from skimage.restoration import calibrate_denoiser, denoise_nl_means

from skssm import denoise_image
from skssm.patches import Noise

NOISY = FACE + white(FACE.shape)
COLOUR = data.astronaut()[80:144, 180:244].astype(float)
NOISY_COLOUR = COLOUR + white(COLOUR.shape)


def fast(image, sigma=None, **settings):
    return denoise_image(image, sigma, quality="fast", **settings)


@pytest.fixture(scope="module")
def usual():
    return fast(NOISY, 25)


def test_house_beats_the_published_figures_of_bm3d(reference_data):
    clean = io.imread(reference_data / "patches" / "images" / "house.png").astype(float)
    assert psnr(denoise_image(clean + white(clean.shape)), clean) > 32.86 + 0.3
    assert psnr(denoise_image(clean + correlated(clean.shape)), clean) > 28.68 + 0.9


@pytest.mark.parametrize(
    ("clean", "sigma"), [(FACE, 5), (SCENE[:96, :96], 50), (COLOUR, 25)]
)
def test_best_beats_fast_beats_nl_means(clean, sigma):
    noisy, axis = clean + white(clean.shape, sigma), -1 if clean.ndim == 3 else None
    peer = denoise_nl_means(noisy, 7, 11, sigma / 2, sigma=sigma, channel_axis=axis)
    quick = psnr(fast(noisy, sigma, channel_axis=axis), clean)
    assert psnr(denoise_image(noisy, sigma, channel_axis=axis), clean) > quick
    assert quick > psnr(peer, clean) + 0.4


def test_correlated_noise_with_and_without_a_sample():
    clean = SCENE[:128, :128]
    noisy, sample = clean + correlated(clean.shape), correlated((100, 90), seed=1)
    informed = psnr(fast(noisy, noise_sample=sample), clean)
    assert informed > psnr(fast(noisy, noise_sample=white((99, 99))), clean) + 3
    for estimate in [
        fast(noisy),
        fast(noisy, 25),
        fast(noisy, 25, noise_sample=sample / 9),
    ]:
        assert psnr(estimate, clean) > informed - 0.3


@pytest.mark.parametrize(
    "spoil",
    [lambda dark: np.where(np.abs(dark) > 80, 6e4, dark), lambda dark: dark.clip(0)],
    ids=["hot pixels", "clipped"],
)
def test_a_flawed_dark_frame_serves_as_a_sample(spoil, usual):
    result = fast(NOISY, noise_sample=spoil(white((128, 128), seed=1)))
    assert psnr(result, FACE) > psnr(usual, FACE) - 0.2


@pytest.mark.parametrize("sigma", [None, 25])
def test_grey_stored_as_rgb(sigma, usual):
    result = fast(np.dstack([NOISY] * 3), sigma, channel_axis=-1)
    assert_allclose(result[..., 0], result[..., 2])
    assert psnr(result[..., 0], FACE) > psnr(usual, FACE) - 0.2


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e200, 0), (-3, 1e6)])
def test_units_and_offsets_change_nothing(unit, offset, usual):
    given = fast(unit * NOISY + offset, abs(unit) * 25)
    assert_allclose((given - offset) / unit, usual, atol=1e-8)
    assert_allclose(
        (fast(unit * NOISY + offset) - offset) / unit, fast(NOISY), atol=1e-8
    )


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [("<u2", 6e4), (">u2", 200), ("i4", -2e9), ("f2", 0), ("f4", 1e6), (">f8", 0)],
)
def test_dtype_and_units_are_kept(dtype, offset, usual):
    result = fast((NOISY.round() + offset).astype(dtype), 25)
    assert result.dtype == dtype
    assert psnr(result.astype(float) - offset, FACE) > psnr(usual, FACE) - 0.1


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i8"])
@pytest.mark.parametrize("peak", [2, 50])
def test_counts_of_few_photons_are_not_rounded(dtype, peak):
    counts = np.random.default_rng(0).poisson(SCENE[:128, :128] / 255 * peak)
    result = fast(counts.astype(dtype))
    assert result.dtype == np.float32
    assert_array_equal(result, fast(counts, dtype="float32"))


@pytest.mark.filterwarnings("ignore:.*(other units|Rounding):UserWarning")
@pytest.mark.parametrize(
    "noise",
    [
        Noise("poisson", gain=8),
        Noise("poisson", gain=0.1),
        Noise("poisson", gain=0.5, autocorrelation=BLUR[None] * 1.5),
    ],
    ids=["strong", "many photons", "photograph"],
)
def test_other_integers_with_photon_noise_keep_their_dtype(noise):
    assert fast(FACE.astype("u1"), noise=noise).dtype == np.uint8


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_integers_cannot_hold_missing_pixels(value):
    image = np.where(np.eye(64), value, NOISY)
    with pytest.raises(ValueError, match="fill=True"):
        fast(image, 25, dtype="u1")
    assert psnr(fast(image, 25, dtype="u1", fill=True), FACE) > 26
    masked = fast(np.ma.masked_invalid(image), 25, dtype="u1")
    assert_array_equal(masked.mask, np.eye(64))


@pytest.mark.parametrize("sigma", [None, 25])
def test_clipped_graphics_get_their_black_and_white_back(sigma):
    clean = 255.0 * (data.page()[:96, 200:296] > 130)
    result = fast(
        np.clip(clean + white(clean.shape), 0, 255).round().astype("u1"), sigma
    )
    assert result.dtype == np.uint8
    assert result[clean == 255].mean() > 251  # the noisy pixels average 245
    assert np.abs(result - clean).max() < 128


@pytest.mark.parametrize(
    "noise", [{}, {"sigma": 25}, {"noise_sample": white((64, 64), seed=1)}]
)
@pytest.mark.parametrize(
    "alpha", [0 * FACE + 255, 255.0 * (FACE > 99), np.add.outer(range(64), range(64))]
)
def test_alpha_comes_back_unchanged(alpha, noise):
    result = fast(np.dstack([NOISY_COLOUR, alpha]), channel_axis=-1, **noise)
    assert_array_equal(result[..., 3], alpha)
    assert psnr(result[..., :3], COLOUR) > 29


def test_any_channel_axis_and_a_sigma_for_each():
    sigma = np.array([10, 0, 40])
    noisy = COLOUR + sigma * white(COLOUR.shape, 1)
    last = fast(noisy, sigma, channel_axis=-1)
    assert np.all(np.std(last - COLOUR, axis=(0, 1)) <= 0.6 * sigma)
    for axis in [0, 1]:
        moved = fast(np.moveaxis(noisy, 2, axis).copy(), sigma, channel_axis=axis)
        assert_array_equal(np.moveaxis(moved, axis, 2), last)


def test_many_channels_help_each_other():
    clean = COLOUR @ np.random.default_rng(0).dirichlet([1, 1, 1], 7).T
    noisy = clean + white(clean.shape)
    alone = psnr(fast(noisy[..., 0], 25), clean[..., 0])
    assert psnr(fast(noisy, 25, channel_axis=-1)[..., 0], clean[..., 0]) > alone + 2


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, 1e5])
def test_bad_pixels_stay_and_do_not_spread(value, usual):
    bad = np.zeros(FACE.shape, dtype=bool)
    bad[:9, :12] = bad[30, 30] = bad[50, 20] = True
    result = fast(np.where(bad, value, NOISY))
    assert_allclose(result[bad], value, rtol=2e-3)
    assert psnr(result[~bad], FACE[~bad]) > psnr(usual[~bad], FACE[~bad]) - 1


@pytest.mark.parametrize("value", [0, -9999, -1.7e308])
def test_a_mostly_padded_image_keeps_its_padding_and_its_quality(value, usual):
    result = fast(np.pad(NOISY, [(0, 70), (0, 0)], constant_values=value))
    assert np.all(result[64:] == value)
    assert psnr(result[:64], FACE) > psnr(usual, FACE) - 0.3  # seeds span 0.15


def test_masked_pixels_are_treated_as_nan():
    hidden = FACE > 200
    result = fast(np.ma.array(np.where(hidden, 999, NOISY), mask=hidden), 25)
    expected = fast(np.where(hidden, np.nan, NOISY), 25)
    assert_array_equal(result.filled(np.nan), expected)
    assert np.all(result.data[hidden] == 999)


def test_a_step_of_ten_thousand_sigmas():
    clean = np.zeros((48, 48)) + 1e4 * (np.arange(48) > 20)
    assert np.std(denoise_image(clean + white(clean.shape, 1)) - clean) < 0.1


def test_images_without_noise_are_returned():
    blank, text = np.full((30, 30), 0.1), 255 * (data.page() > 130).astype(np.uint8)
    for image, sigma in [(NOISY, 0), (blank, None), (blank, 1), (text, None)]:
        result = denoise_image(image, sigma)
        assert_array_equal(result, image)
        assert not np.shares_memory(result, image)


@pytest.mark.parametrize(
    ("shape", "sigma"), [((1, 400), None), ((400, 1), 1), ((3, 99), None), ((7, 5), 1)]
)
def test_thin_and_tiny_images_are_denoised(shape, sigma):
    assert np.std(denoise_image(white(shape, 1), sigma)) < 0.4


def test_any_container_gives_the_same_result(usual):
    for held in [
        NOISY.tolist(),
        np.asfortranarray(NOISY),
        NOISY.repeat(2, axis=1)[:, ::2],
        pd.DataFrame(NOISY, dtype="Float64"),
    ]:
        assert_array_equal(fast(held, 25), usual)


def test_blocks_leave_no_seam_and_ignore_n_jobs(capsys):
    noisy = white((100, 1000), 1)
    serial = fast(noisy, 1)
    assert capsys.readouterr() == ("", "")
    assert_array_equal(fast(noisy, 1, n_jobs=2, verbose=1), serial)
    assert "2/2" in capsys.readouterr().err
    jumps = np.abs(np.diff(serial, axis=1)).mean(axis=0)
    assert jumps[480:520].max() < 2 * np.median(jumps)


def test_calibration_finds_the_true_sigma():
    grid = {"sigma": [8, 25, 70]}
    _, (tried, losses) = calibrate_denoiser(NOISY, fast, grid, extra_output=True)
    assert tried[np.argmin(losses)] == {"sigma": 25}


@pytest.mark.parametrize(("image", "sigma"), [(NOISY / 255, 25), (NOISY, 25 / 255)])
def test_sigma_in_other_units_is_pointed_out(image, sigma):
    with pytest.warns(UserWarning, match="other units"):
        fast(image, sigma)
    with pytest.warns(UserWarning, match="other units"):
        fast(image, noise_sample=white((64, 64), sigma))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": COLOUR}, "channel_axis"),
        ({"channel_axis": -1}, "channel_axis"),
        ({"image": np.ones(9)}, "2-D"),
        ({"image": np.ones((0, 9))}, "empty"),
        ({"image": FACE > 0}, "integers or floats"),
        ({"image": FACE + 1j}, "integers or floats"),
        ({"sigma": -1}, "sigma"),
        ({"sigma": np.nan}, "sigma"),
        ({"sigma": [1, 2]}, "sigma"),
        ({"quality": "good"}, "quality"),
        ({"noise_sample": white((5, 5))}, "noise_sample"),
        ({"noise_sample": np.ones((50, 50))}, "noise_sample"),
        ({"noise_sample": white((50, 50, 2))}, "noise_sample"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        denoise_image(**{"image": NOISY} | arguments)


@pytest.mark.filterwarnings("ignore:.*(noise sample|other units|Rounding):UserWarning")
@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 24), st.integers(1, 24), st.integers(1, 4)),
    dtype=st.sampled_from(["u1", "i2", "u8", "f2", "f4", "f8"]),
    noise=st.sampled_from([white, correlated]),
    level=st.sampled_from([0.3, 5, 300]),
    gaps=st.sampled_from([0, 0.3, 1]),
    known=st.booleans(),
    kind=st.sampled_from(["auto", "gaussian"]),
    quality=st.sampled_from(["best", "fast"]),
)
def test_any_image_has_a_defined_result(
    shape, dtype, noise, level, gaps, known, kind, quality
):
    image = np.clip(100 + noise(shape, level), 0, 255).astype(dtype)
    if image.dtype.kind == "f":
        image[np.random.default_rng(0).random(shape) < gaps] = np.nan
    image.flags.writeable = False
    sigma = level if known else None
    result = denoise_image(image, sigma, noise=kind, quality=quality, channel_axis=-1)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert_array_equal(np.isfinite(result), np.isfinite(image))
    assert not np.any(np.abs(result.astype(float) - image) > 10 * level + 1)
