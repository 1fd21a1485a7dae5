"""The blind denoiser where noise is easily taken for picture, or picture for noise."""

from dataclasses import replace

import numpy as np
import pytest
from patches.noise.scenes import as_jpeg, field, rician
from patches.oracle import SCENE, psnr, white
from scipy import ndimage
from skimage import color, data
from skimage.transform import iradon, radon

from skssm import denoise_image
from skssm.patches import estimate_noise
from skssm.patches._noise_estimation import levels
from skssm.patches._noise_estimation.survey import survey

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be told from texture")


def fast(image, **settings):
    axis = -1 if image.shape[-1] == 3 else None
    return denoise_image(
        image, quality="fast", channel_axis=axis, dtype=float, **settings
    )


def gain(noisy, reference, reference_variance=0.0, **settings):
    """Return the decibels by which denoising lowers the error."""
    before, after = (
        np.mean((1.0 * image - reference) ** 2) - reference_variance
        for image in (noisy, fast(noisy, **settings))
    )
    return 10 * np.log10(before / after)


def gain_on_repeat(first, second):
    return gain(first, second, np.mean((1.0 * first - second) ** 2) / 2)


def tissue(shape, radius, width, rng):
    """A disc with structure from -1 to 1 all over it, and its mask."""
    rows, columns = np.indices(shape)[:2] - shape[0] / 2
    inside = np.hypot(rows, columns) < radius * shape[0]
    return np.tanh(3 * field(shape, width, rng)) * inside, inside


@pytest.fixture
def real(reference_data):
    return lambda name: np.load(
        reference_data / "patches" / "field" / f"{name}.npz"
    ).values()


def test_photographs_from_phones(real):
    gains = [gain(*real(f"phone_{name}")) for name in "abcdef"]
    assert min(gains) > 6
    assert np.mean(gains) > 10


def test_anatomy_is_not_noise(real):
    assert min(map(gain_on_repeat, *real("epi"))) > -1


def test_each_repeat_of_a_ct_scan(real):
    (repeats,) = real("ct")
    for index, scan in enumerate(repeats):
        others = np.delete(repeats, index, axis=0)
        assert (
            gain(scan, others.mean(axis=0), others.var(axis=0, ddof=1).mean() / 3) > 19
        )


def test_a_bone_scan(real):
    first, second = (1.0 * half for half in real("bone_scan"))
    variance = np.mean((first - second) ** 2) / 2
    assert np.mean((denoise_image(first) - second) ** 2) - variance < variance / 10**1.3


@pytest.mark.parametrize("load", [data.brick, data.chelsea, data.grass])
def test_texture_with_weak_noise_or_none(load):
    clean = load()[100:292, 160:352]
    assert np.mean((fast(clean) - clean) ** 2) < 255**2 / 10**4.3
    for sigma in [2, 5]:
        assert gain(clean + white(clean.shape, sigma), clean) > -1


@pytest.mark.parametrize("side", [4, 6, 9, 16, 32])
def test_tiny_crops_of_texture_are_not_smoothed_away(side):
    rng, crops = np.random.default_rng(side), []
    for picture in [data.grass(), data.brick(), data.chelsea()[..., 1]]:
        for top, left in rng.integers(250, size=(8, 2)):
            crops.append(1.0 * picture[top : top + side, left : left + side])
    gains = [gain(rng.normal(crop, sigma), crop) for crop in crops for sigma in (2, 5)]
    assert min(gains) > -1


@pytest.mark.parametrize("share", [0.06, 0.15])
def test_weakly_correlated_noise_is_not_white(share):
    clean = ndimage.gaussian_filter(SCENE, 3)
    noise = ndimage.convolve1d(white(SCENE.shape), [share, 1, share])
    found = estimate_noise(clean + noise)
    assert found.neighbour_correlation == pytest.approx(2 * share, abs=0.04)


def bayer_sites(shape):
    rows, columns = np.indices(shape[:2]) % 2
    return np.dstack([rows + columns == k for k in range(3)]) * 1.0


def interpolated(raw, sites):
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    return ndimage.convolve(raw * sites, tent) / ndimage.convolve(sites, tent)


def test_demosaicked_noise_is_removed_about_as_well_as_by_a_tuned_blur():
    clean = ndimage.gaussian_filter(data.chelsea()[40:232, 100:292] * 1.0, (2, 2, 0))
    raw, sites = white((192, 192, 1), 20), bayer_sites(clean.shape)
    green = np.where(sites[..., 1:2], raw, interpolated(raw, sites[..., 1:2]))
    noisy = (clean + green + interpolated(raw - green, sites)).clip(0, 255).round()
    blurred = ndimage.gaussian_filter(noisy, (2, 2, 0))
    assert psnr(fast(noisy), clean) > psnr(blurred, clean) - 1


def test_fur_in_a_camera_s_jpeg_is_not_noise():
    clean = data.chelsea()[60:252, 120:312] / 255
    noise = np.sqrt(clean**2.2 / 300 + 1e-5) * white(clean.shape, 1, seed=2)
    light = clean**2.2 + interpolated(noise, bayer_sites(clean.shape))
    noisy = as_jpeg(255 * light.clip(0, 1) ** (1 / 2.2), 92)
    assert gain(noisy, as_jpeg(255 * clean, 92)) > 0


def test_a_camera_s_clipped_shadows_are_not_darkened():
    sites = bayer_sites((128, 128))
    raw = (0.004 + white((128, 128, 1), 0.01)).clip(0)
    noisy = np.rint(255 * interpolated(raw, sites) ** (1 / 2.2))
    assert fast(noisy).mean() == pytest.approx(noisy.mean(), rel=0.02)


def test_bricks_under_correlated_noise_are_no_photons():
    noise = 15 * field((192, 192), 0.8, np.random.default_rng(212))
    assert estimate_noise(data.brick()[:192, :192] + noise).kind == "gaussian"


def test_bright_texture_under_white_noise_is_no_photons():
    clean = data.coins()[160:290, 20:150]
    noisy = clean + white(clean.shape, 20)
    assert gain(noisy, clean) > gain(noisy, clean, sigma=20) - 0.2


def test_a_dim_magnitude_image_is_no_empty_background():
    clean = 255 * color.rgb2gray(data.hubble_deep_field()[200:392, 300:492])
    noisy = rician(clean, 15, np.random.default_rng(406))
    assert gain(noisy, clean) > gain(noisy, clean, sigma=15, noise="rician") - 1.5


def test_photons_that_were_scaled_to_start_at_zero_are_no_magnitude():
    rng = np.random.default_rng(0)
    noisy = rng.poisson(6 + field((192, 192), 8, rng).clip(0)) + white((192, 192), 0.7)
    assert estimate_noise(noisy - noisy.min()).kind != "rician"


@pytest.mark.parametrize("side", [64, 86, 96])
def test_zero_filled_mri_does_as_well_as_added_noise(side):
    def enlarged(values):
        spectrum = np.pad(np.fft.fftshift(np.fft.fft2(values)), (128 - side) // 2)
        return np.fft.ifft2(np.fft.ifftshift(spectrum)) * (128 / side) ** 2

    rng = np.random.default_rng(side)
    structure, inside = tissue((side, side), 0.36, 2.5, rng)
    signal = enlarged(140 * inside + 35 * structure)
    noise = enlarged(rng.normal(0, 15, (side, side, 2)) @ [1, 1j])
    clean = np.abs(signal)
    core = ndimage.binary_erosion(clean > 70, iterations=3)
    magnitude, added = fast(np.abs(signal + noise)), fast(clean + noise.real)
    assert psnr(magnitude[core], clean[core]) > psnr(added[core], clean[core]) - 1.9


@pytest.mark.parametrize("window", ["ramp", "hann"])
def test_a_ct_slice_full_of_structure_beats_a_tuned_blur(window):
    rng = np.random.default_rng(0)
    structure, inside = tissue((128, 128), 0.44, 3, rng)
    rays = radon(5 / 128 * (inside + structure / 4))
    measured = -np.log(rng.poisson(2e4 * np.exp(-rays)) / 2e4)
    clean, noisy = (iradon(part, filter_name=window) for part in (rays, measured))
    core = ndimage.binary_erosion(inside, iterations=4)
    blurs = [ndimage.gaussian_filter(noisy, width) for width in (0.5, 0.8, 1.2, 1.6)]
    ours, *others = (psnr(image[core], clean[core]) for image in [fast(noisy), *blurs])
    assert ours > max(others)


@pytest.mark.parametrize("seed", range(2))
def test_a_small_diffusion_volume_is_rician(seed):
    rng, shape = np.random.default_rng(seed), (40, 40, 6)
    structure, inside = tissue(shape, 0.42, 2, rng)
    along = np.cos(1.5 * field(shape, 3, rng)[..., None] + np.linspace(0, np.pi, 20))
    clean = (140 * inside + 35 * structure)[..., None] * np.exp(-0.3 - 1.4 * along**2)
    noise = estimate_noise(rician(clean, 10, rng), channel_axis=-1)
    assert (noise.kind, noise.sigma.mean()) == ("rician", pytest.approx(10, rel=0.15))


def test_channels_whose_noise_shows_in_different_places():
    image = white((96, 96, 2), 1) * [5, 20]
    image[:48, :, 0] = image[48:, :, 1] = np.nan
    assert estimate_noise(image, channel_axis=-1).sigma == pytest.approx(
        [5, 20], rel=0.08
    )


def test_a_dark_coat_does_not_raise_a_rician_sigma():
    noisy = rician(1.0 * data.camera()[128:384, 128:384], 20, np.random.default_rng(0))
    assert estimate_noise(noisy).sigma == pytest.approx(20, rel=0.07)


def test_a_magnitude_image_without_a_background_loses_its_bias():
    picture = data.cell()[202:458, 147:403]
    noisy = rician(255.0 * picture / picture.max(), 20, np.random.default_rng(0))
    noise = estimate_noise(noisy)
    assert (noise.kind, noise.sigma) == ("rician", pytest.approx(20, rel=0.04))


def test_a_few_photons_from_a_microscope_are_no_magnitude(reference_data):
    noisy = np.load(reference_data / "patches" / "real" / "w2s_031_2.npz")["noisy"]
    assert estimate_noise(noisy).kind == "poisson"


def test_photons_on_a_dim_cell_are_no_curve():
    rng, picture = np.random.default_rng(0), data.cell()[202:458, 147:403]
    noisy = rng.normal(2.3 * rng.poisson(20 * (picture / picture.max())), 2)
    assert estimate_noise(noisy).kind == "poisson"


@pytest.mark.parametrize("photons", [3, 5])
def test_a_photomultiplier_under_even_light_is_no_magnitude(photons):
    rng = np.random.default_rng(photons)
    light = photons * np.exp(0.2 * field((192, 192), 4, rng))
    assert estimate_noise(rng.gamma(4 * rng.poisson(light))).kind != "rician"


@pytest.mark.parametrize("seed", range(3))
def test_a_small_shaded_frame_with_faint_detail_is_denoised(seed):
    rng, radii = np.random.default_rng(seed), np.hypot(*(np.indices((60, 60)) - 25))
    detail = ndimage.gaussian_filter(1.0 * data.grass(), 0.6)[:120:2, seed::2]
    clean = 60 + 170 * np.exp(-((radii / 30) ** 2)) + 0.12 * detail[:, :60]
    noisy = rng.normal(clean, 2.5).round()
    assert gain(noisy, clean) > gain(noisy, clean, sigma=2.5) - 0.6


@pytest.mark.parametrize("seed", range(2))
def test_a_phantom_under_several_coils_whose_gain_was_evened_out(seed):
    rng, radii = np.random.default_rng(seed), np.hypot(*(np.indices((192, 192)) - 96))
    signal = ndimage.gaussian_filter(1000.0 * (radii < 65), 0.7)
    sigma = 3 + 14 * np.exp(-((radii / 110) ** 2))
    coils = sigma * np.array([field(radii.shape, 0.5, rng) for _ in range(8)])
    noisy = np.sqrt((signal + coils[0]) ** 2 + np.sum(coils[1:] ** 2, axis=0))
    assert gain(noisy, np.sqrt(signal**2 + 7.5 * sigma**2)) > 3.5


@pytest.mark.parametrize("quality", [75, 90])
def test_a_reduced_colour_photograph_stays_as_it_is(quality):
    pixels = data.stereo_motorcycle()[1][:288, :352]
    clean = as_jpeg(pixels.reshape(144, 2, 176, 2, 3).mean(axis=(1, 3)), quality)
    assert np.mean((fast(clean) - clean) ** 2) < 255**2 / 10**4.3


@pytest.mark.parametrize("side", [2, 3])
def test_a_code_of_random_squares_is_no_enlarged_noise(side):
    squares = np.random.default_rng(0).integers(2, size=(48, 48))
    clean = 40 + 170.0 * squares.repeat(side, axis=0).repeat(side, axis=1)
    assert gain(clean + white(clean.shape, 8), clean) > -1


def test_a_raw_frame_of_fur_has_no_map_of_noise():
    colours = data.chelsea()[150:278, 200:328]
    raw = np.sum(colours * bayer_sites(colours.shape), axis=2) + white((128, 128), 2)
    assert np.ndim(estimate_noise(raw).sigma) == 0


def test_a_lattice_is_not_cut_off_at_the_offset_of_its_photons():
    rows, columns = np.indices((128, 128))
    phases = [1.5 * columns, 0.75 * columns + 1.3 * rows, 0.75 * columns - 1.3 * rows]
    clean = 100 + 40 * np.cos(phases).sum(axis=0)
    assert gain(np.random.default_rng(2).poisson(clean), clean, noise="poisson") > 0


@pytest.mark.parametrize(("share", "expected"), [(0.5, 1), (0.1, 0.1)])
def test_integers_whose_noise_is_far_too_weak_are_no_counts(share, expected):
    (channel,) = survey(np.random.default_rng(0).poisson(SCENE / 10)[None, ..., None])
    fit = channel.fit("counts")
    found = replace(fit, knots=share * fit.knots).fields()
    assert found["gain"] == pytest.approx(expected, rel=0.1)


def test_padding_is_no_dark_detail_that_bounds_the_offset(monkeypatch):
    padded = np.pad(100 + 4 * np.random.default_rng(0).poisson(SCENE / 10), 30)
    bounded = estimate_noise(padded)
    monkeypatch.setattr(levels, "_UNDERSHOOT", np.inf)
    assert bounded == estimate_noise(padded)
