"""deconvolve_image: its quality, its borders, and images as users hold them."""

from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import SCENE, correlated, psnr, white
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.restoration import richardson_lucy, wiener

from skssm import deconvolve_image
from skssm.patches import Noise
from skssm.patches._denoiser import deconvolution
from skssm.patches._denoiser.deconvolution import Blur, Stabilizer
from skssm.patches._denoiser.jpeg import compression_sigma

# The picture goes on beyond the crop, and its light is blurred into it.
CROP = np.s_[60:140, 50:130]
SHARP = SCENE[CROP]
STREAK = np.tril(np.triu(np.ones((8, 6)), -2)) * np.arange(1, 7)


def gaussian(width, n_axes=2):
    point = np.pad(np.ones([1] * n_axes), int(3 * width) + 1)
    return ndimage.gaussian_filter(point, width, mode="constant")


def blurred(psf, scene=SCENE):
    return ndimage.convolve(scene, psf / psf.sum())[CROP]


def fast(image, psf, sigma=None, **settings):
    return deconvolve_image(image, psf, sigma, quality="fast", **settings)


def tuned(method, settings, image, psf, sharp):
    """Return a peer's best PSNR, on an image that is mirrored to spare its borders."""
    inside = (slice(12, -12),) * image.ndim
    padded = np.pad(1.0 * image, 12, "symmetric")
    return max(
        psnr(method(padded, psf, s, clip=False)[inside], sharp) for s in settings
    )


PSF = gaussian(1.6)
IMAGE = blurred(PSF) + white(SHARP.shape, 2)


@pytest.fixture(scope="module")
def usual():
    return fast(IMAGE, PSF, 2)


@pytest.mark.parametrize("shape", [(3, 5), (4, 2), (9, 12), (2, 3, 4)])
def test_the_blur_is_scipys_convolution(shape):
    psf, image = white(shape, 1), white((9, 12, 7)[: len(shape)], 1, seed=1)
    blur = Blur(psf, image.shape)
    for adjoint, expected in [(False, ndimage.convolve), (True, ndimage.correlate)]:
        result = blur(blur.extend(image[None]), adjoint)[blur.window()][0]
        assert_allclose(result, expected(image, psf, mode="constant"), atol=1e-4)


def test_a_fit_solves_the_normal_equations():
    blur, rng = Blur(STREAK[:3, :2] / 8, (4, 3)), np.random.default_rng(0)
    residuals, weights, spreads = rng.uniform(0.5, 1, (3, 1, *blur.shape)).astype("f4")
    points = np.eye(spreads.size).reshape(-1, *blur.shape)
    design = (np.sqrt(weights) * blur(spreads * points)).reshape(len(points), -1).T
    expected = np.linalg.solve(
        design.T @ design + 0.1 * np.eye(len(points)),
        design.T @ np.ravel(np.sqrt(weights) * residuals),
    )
    result = blur.solve(residuals, weights, spreads, 0.1)
    assert_allclose(result.ravel(), expected, atol=2e-3)


def test_a_blur_that_passes_more_noise_is_held_harder():
    line, bell = (Blur(psf, (64, 64)).pull(2) for psf in (np.ones((1, 9)) / 9, PSF))
    assert line > 1.15 * bell


@pytest.mark.parametrize("slope", [0, 0.3])
def test_the_root_evens_out_the_noise_and_can_be_undone(slope):
    root, x = Stabilizer(np.array(slope)), np.linspace(-3, 50, 9)
    derivative = (root.forward(x + 1e-6) - root.forward(x - 1e-6)) / 2e-6
    assert_allclose(derivative, (1 + slope * x) ** -0.5, rtol=1e-6)
    assert_allclose(root.backward(root.forward(x)), x)


def test_it_beats_tuned_filters_under_gaussian_blur(usual):
    best = psnr(deconvolve_image(IMAGE, PSF), SHARP)
    assert best > tuned(wiener, np.geomspace(1e-4, 0.1, 10), IMAGE, PSF, SHARP) + 1.5
    assert best > tuned(richardson_lucy, [10, 20, 40, 80], IMAGE, PSF, SHARP) + 1.5
    assert best > psnr(usual, SHARP) > best - 1


def test_a_scene_gains_from_its_shrunken_copy(monkeypatch, usual):
    monkeypatch.setattr(deconvolution, "_SCENE_PASSES", deconvolution._PASSES[2])
    assert psnr(usual, SHARP) > psnr(fast(IMAGE, PSF, 2), SHARP) + 0.1


def test_dim_beads_are_not_sharpened_beyond_their_size():
    rng = np.random.default_rng(0)
    beads = ndimage.gaussian_filter(1.0 * (rng.random(SCENE.shape) < 2e-3), 1)
    scene = 0.3 + 190 * beads
    counts = rng.poisson(blurred(PSF, scene))
    peer = tuned(richardson_lucy, [10, 20, 50], counts, PSF, scene[CROP])
    result = deconvolve_image(counts, PSF, noise=Noise("poisson", gain=1))
    assert psnr(result, scene[CROP]) > peer + 0.5


@pytest.mark.parametrize("peak", [30, 30_000])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_it_beats_tuned_richardson_lucy_on_photon_counts(peak, is_sparse):
    curves = ndimage.gaussian_filter(white(SCENE.shape, 200), 7)
    scene = peak * (0.01 + np.exp(-(curves**2)) if is_sparse else SCENE / 255)
    counts = np.random.default_rng(0).poisson(blurred(PSF, scene))
    result = deconvolve_image(counts, PSF)
    peer = tuned(richardson_lucy, [5, 10, 20, 50, 150], counts, PSF, scene[CROP])
    assert psnr(result, scene[CROP]) > peer + 0.5
    assert result.mean() == pytest.approx(scene[CROP].mean(), rel=0.02)


@pytest.mark.parametrize("background", [0, 500])
def test_objects_on_a_dark_background_under_gaussian_noise(background):
    scene = 255 * np.exp(-(ndimage.gaussian_filter(white(SCENE.shape, 200), 7) ** 2))
    image = blurred(PSF, scene) + white(SHARP.shape, 2)
    peer = tuned(richardson_lucy, [50, 150], image.clip(0), PSF, scene[CROP])
    result = deconvolve_image(image + background, PSF) - background
    assert psnr(result, scene[CROP]) > peer + 1.5


@pytest.mark.parametrize("psf", [STREAK, -3 * STREAK.T, np.ones((1, 10), bool)])
def test_lopsided_even_and_unnormalized_kernels(psf):
    image = blurred(psf) + white(SHARP.shape, 1)
    seen = np.s_[3:-3, 3:-3]  # a lopsided blur moves a border's light out of the image
    assert psnr(fast(image, psf)[seen], SHARP[seen]) > psnr(image, SHARP) + 8


@pytest.mark.filterwarnings("ignore:.*cannot be told from texture")
def test_a_doubtful_level_under_motion_is_not_left_too_low():
    scene, psf = 1.0 * data.coins()[:256, :256], np.ones((1, 9))
    image = blurred(psf, scene) + white(SHARP.shape, 1)
    blind, told = (psnr(fast(image, psf, sigma), scene[CROP]) for sigma in (None, 1))
    assert blind > told - 0.6


def test_a_kernels_empty_margins_change_nothing(usual):
    assert_array_equal(fast(IMAGE, np.pad(PSF, (35, 34)), 2), usual)


def test_the_borders_do_not_ring():
    ramp = np.add.outer(np.arange(256.0), 2 * np.arange(256))
    image = blurred(STREAK, ramp) + white(SHARP.shape, 1)
    assert np.abs(fast(image, STREAK, 1) - ramp[CROP]).max() < 6


@pytest.mark.parametrize("spoil", [lambda x: x, np.rint, lambda x: np.rint(x) / 255])
def test_an_image_without_noise_is_sharpened(spoil, usual):
    image = spoil(blurred(PSF))
    result = fast(image, PSF, 0) * SHARP.mean() / image.mean()
    assert psnr(result, SHARP) > psnr(usual, SHARP) + 0.5


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e200, 0), (-3, 1e4)])
def test_units_and_offsets_change_nothing(unit, offset, usual):
    result = fast(unit * IMAGE + offset, PSF, 2 * abs(unit))
    assert_allclose((result - offset) / unit, usual, atol=1e-3)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f4"])
def test_the_dtype_is_kept(dtype, usual):
    result = fast(IMAGE.round().clip(0).astype(dtype), PSF, 2)
    assert result.dtype == dtype
    assert psnr(result, SHARP) > psnr(usual, SHARP) - 0.2


def test_peaks_beyond_the_integers_range_are_not_cut_off():
    star = ndimage.convolve(np.pad([[3000.0]], 24), PSF)
    image = np.rint(10 + star + white(star.shape, 1)).astype("u1")
    assert fast(image, PSF, 1).max() > 400
    assert fast(image, PSF, 1, dtype="u1").max() == 255


def test_missing_pixels_stay_and_do_not_spread(usual):
    missing = white(SHARP.shape, 1, seed=1) > 1.3
    missing[20:26, 30:36] = True
    result = fast(np.where(missing, np.nan, IMAGE), PSF, 2)
    assert_array_equal(np.isnan(result), missing)
    assert psnr(result[~missing], SHARP[~missing]) > psnr(usual, SHARP) - 0.5
    masked = fast(np.ma.array(np.where(missing, 999, IMAGE), mask=missing), PSF, 2)
    assert_array_equal(masked.filled(np.nan), result)
    with pytest.raises(ValueError, match="NaN"):
        fast(np.where(missing, np.nan, IMAGE), PSF, 2, dtype="u1")


def test_hot_pixels_do_not_ring(usual):
    image = IMAGE.copy()
    image[10::25, 10::25] = 6e4
    assert psnr(fast(image, PSF, 2), SHARP) > psnr(usual, SHARP) - 0.2


def test_saturated_pixels_are_only_lower_bounds():
    dim = ndimage.maximum_filter(SHARP, 5) < 180
    clipped, whole = (
        psnr(fast(image, PSF, 2)[dim], SHARP[dim])
        for image in (IMAGE.clip(max=180), IMAGE)
    )
    assert clipped > whole - 0.5


def test_a_stated_map_and_correlated_noise_help():
    levels, lags = (
        np.tile(np.geomspace(1, 12, 80), (80, 1)),
        np.array([1, 4, 6, 4, 1]) / 6,
    )
    for added, noise in [
        (levels * white(SHARP.shape, 1), Noise("gaussian", levels)),
        (
            correlated(SHARP.shape, 4),
            Noise("gaussian", 4, autocorrelation=np.outer(lags, lags)[None]),
        ),
    ]:
        image, plain = blurred(PSF) + added, Noise("gaussian", added.std())
        informed, naive = (fast(image, PSF, noise=n) for n in (noise, plain))
        assert psnr(informed, SHARP) > psnr(naive, SHARP) + 0.2


def test_the_bias_of_a_magnitude_is_removed():
    scene = np.where(SCENE > 100, SCENE, 0)
    image = np.hypot(
        blurred(PSF, scene) + white(SHARP.shape, 8), white(SHARP.shape, 8, 1)
    )
    empty = ndimage.maximum_filter(scene, 7)[CROP] == 0
    assert fast(image, PSF, 8, noise="rician")[empty].mean() < 4


def test_colours_help_each_other_on_any_axis_and_alpha_stays():
    scene = 1.0 * data.astronaut()[20:276, 130:386]
    image = ndimage.convolve(scene, PSF[..., None])[CROP] + white((80, 80, 3), 4)
    rgba = np.dstack([image, np.full((80, 80), 255)])
    result = fast(rgba, PSF, channel_axis=-1)
    alone = np.dstack([fast(image[..., c], PSF) for c in range(3)])
    assert psnr(result[..., :3], scene[CROP]) > psnr(alone, scene[CROP]) + 0.3
    assert np.all(result[..., 3] == 255)
    first = fast(np.moveaxis(rgba, 2, 0).copy(), PSF, channel_axis=0)
    assert_array_equal(np.moveaxis(first, 0, 2), result)


def test_a_volume():
    scene = 100 * np.tanh(ndimage.gaussian_filter(white((32, 44, 44), 300), 3))
    psf, inside = gaussian(1.2, 3), (slice(6, -6),) * 3
    image = ndimage.gaussian_filter(scene, 1.2)[inside] + white((20, 32, 32), 4)
    peer = tuned(wiener, np.geomspace(1e-3, 0.1, 5), image, psf, scene[inside])
    assert psnr(deconvolve_image(image, psf), scene[inside]) > peer + 1.5


def test_blocks_ignore_n_jobs(capsys):
    image, psf = np.tile(IMAGE, (2, 9)), np.ones((1, 3))
    serial = fast(image, psf, 2)
    assert_array_equal(fast(image, psf, 2, n_jobs=2, verbose=1), serial)
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 2), (5, 5, 5)])
@pytest.mark.parametrize("value", [0, 7.5, np.nan])
def test_blank_and_tiny_images(shape, value):
    image = np.full(shape, value, float)
    assert_array_equal(fast(image, np.ones(shape)), image)
    assert np.isfinite(fast(white(shape, 1), np.ones(shape), 1)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"psf": [[1, np.nan]]}, "psf must be finite"),
        ({"psf": [[0.1, 0.2, -0.3]]}, "psf sums to zero"),
        ({"psf": np.ones((0, 3))}, "psf sums to zero"),
        ({"psf": np.ones((81, 3))}, "psf .* must not exceed"),
        ({"psf": np.ones(3)}, "psf .* one axis for each"),
        ({"psf": PSF + 1j}, "psf must be .* real"),
        ({"image": np.ones((80, 80, 3))}, "channel_axis"),
        ({"sigma": -1}, "sigma"),
        ({"quality": "good"}, "quality"),
        ({"dtype": "bool"}, "dtype"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        deconvolve_image(**{"image": IMAGE, "psf": PSF} | arguments)


def as_jpeg(image, quality):
    file = BytesIO()
    Image.fromarray(np.uint8(image.round())).save(file, "jpeg", quality=quality)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("psf", [gaussian(1.3), np.ones((1, 9))])
def test_the_errors_of_a_cropped_jpeg_are_not_amplified(psf):
    image, sharp = as_jpeg(blurred(psf), 60)[3:, 5:], SHARP[3:, 5:]
    assert psnr(fast(image, psf), sharp) > psnr(image, sharp) + 1.5


def test_compression_is_measured_only_where_it_can_be():
    steps = np.kron(np.random.default_rng(0).normal(0, 2, (30, 30)), np.ones((8, 8)))
    ramp = np.linspace(0, 200, 240)[:, None]
    assert compression_sigma(np.round(ramp + steps)) == pytest.approx(2, rel=0.15)
    assert compression_sigma(ramp + steps) == 0
    assert compression_sigma(np.round(ramp + white(steps.shape, 2))) == 0
    assert compression_sigma(100.0 * (steps > 0)) == pytest.approx(4)


@pytest.mark.parametrize("side", [40, 48, 96])
@pytest.mark.parametrize("name", ["gravel", "brick", "camera"])
def test_clean_pictures_do_not_pass_for_compressed(name, side):
    soft = ndimage.gaussian_filter(1.0 * getattr(data, name)(), 1).round()[:480, :480]
    tiles = soft.reshape(-1, side, 480 // side, side).swapaxes(1, 2)
    assert not any(map(compression_sigma, tiles.reshape(-1, side, side)))
