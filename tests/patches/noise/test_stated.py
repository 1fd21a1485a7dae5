"""Noise that the user states: the record, what overrides what, and the warnings."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from patches.noise.scenes import cells
from patches.oracle import FACE, SCENE, correlated, white
from scipy.ndimage import gaussian_filter

from skssm import denoise_image
from skssm.patches import Noise, estimate_noise
from skssm.patches._noise_estimation import resolve
from skssm.patches._noise_estimation.resolve import resolve_noise

RNG = np.random.default_rng(0)
NOISY = FACE + white(FACE.shape)
COUNTS = RNG.poisson(cells(RNG, peak=10))
IMAGES = {
    "white": NOISY[..., None],
    "correlated": np.dstack(
        [correlated((70, 70)) + correlated((70, 70), seed=s) for s in (1, 2)]
    ),
    "photons": np.dstack([COUNTS, 0 * COUNTS, 3.5 * COUNTS.T]),
    "map": white((96, 96, 2), 1) * np.linspace(2, 30, 96)[:, None],
}


def fast(image, sigma=None, **settings):
    return denoise_image(image, sigma, quality="fast", **settings)


def resolved(image, sigma=None, noise="auto", sample=None):
    return resolve_noise(image[None, ..., None], sigma, noise, sample, None)


@pytest.mark.parametrize("name", IMAGES)
def test_the_estimate_is_all_that_the_blind_call_uses(name):
    image = np.moveaxis(IMAGES[name], 2, 0)
    noise = estimate_noise(image, channel_axis=0)
    assert Noise(**noise.to_dict()) == noise
    assert_array_equal(
        fast(image, noise=noise, channel_axis=0), fast(image, channel_axis=0)
    )


def test_noise_prints_readably():
    assert repr(Noise("rician", 14.98765)) == "Noise('rician', sigma=15)"
    assert repr(Noise("poisson", gain=[1, 2.5], offset=1000)) == (
        "Noise('poisson', sigma=0, gain=[1, 2.5], offset=1000)"
    )
    assert repr(Noise("gaussian", [[1, 2], [3, 4]])) == (
        "Noise('gaussian', sigma=<map from 1 to 4>)"
    )
    noise = Noise(
        "gaussian", 1, mixing=[[1, 1], [0, 1]], autocorrelation=[[[0.4, 1, 0.4]]]
    )
    assert repr(noise) == (
        "Noise('gaussian', sigma=1, mixing=<up to 0.71 between channels>, "
        "autocorrelation=<up to 0.40 between neighbours>)"
    )


def test_sigma_overrides_and_the_rest_stays():
    image = SCENE + correlated(SCENE.shape)
    found = estimate_noise(image)
    assert resolved(image, 30, found) == replace(found, sigma=30)
    stated = resolved(image, 25)
    assert stated.sigma == 25
    assert_allclose(stated.autocorrelation, found.autocorrelation, atol=1e-3)
    assert resolved(image, noise=Noise("gaussian", 25)).autocorrelation is None
    assert resolved(1.0 * COUNTS, 2).kind == "gaussian"


def test_a_stated_read_noise_separates_the_offset():
    image = 100 + 2 * RNG.poisson(SCENE / 8) + white(SCENE.shape, 5)
    noise = resolved(image, 5, "poisson")
    assert (noise.sigma, noise.offset) == (5, pytest.approx(100, abs=1.5))


def test_a_sample_gives_photon_noise_its_correlation_only():
    noise = resolved(COUNTS, noise=Noise("poisson"), sample=correlated((99, 99)))
    assert (noise.gain, noise.sigma) == (1, 0)
    assert noise.neighbour_correlation == pytest.approx(2 / 3, abs=0.03)


def test_texture_is_kept_where_white_noise_explains_sigma():
    texture = gaussian_filter(white(SCENE.shape, 100, seed=1), 1)
    noisy = texture + 4.0 * np.arange(256) + white(SCENE.shape)
    assert resolved(noisy, 25).autocorrelation is None


@pytest.mark.parametrize(
    ("image", "sigma", "numbers"),
    [
        (NOISY, 625, r"625.* 2[45]"),
        (SCENE + white(SCENE.shape, 5), 25, r"25.* (4\.9|5)"),
        (NOISY / 125, 0.04, r"0\.04.* 0\.(19|2)"),
        (NOISY * 257, 25, r"25.* 6\d\d\d"),
        (COUNTS / 255, 2, r"2.* 0\.00"),
    ],
)
def test_a_far_off_sigma_is_named_beside_the_measured_one(image, sigma, numbers):
    with pytest.warns(UserWarning, match=numbers) as caught:
        fast(image, sigma)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_whole_noise_is_used_without_an_estimate(monkeypatch):
    monkeypatch.delattr(resolve, "estimate")
    noise = Noise("gaussian", 625)
    assert resolved(NOISY, noise=noise) == noise
    assert resolved(NOISY, 25, noise) == Noise("gaussian", 25)
    assert fast(NOISY, noise=noise).std() < NOISY.std()


@pytest.mark.parametrize("sigma", [10, 60])
def test_a_deliberately_low_or_high_sigma_is_taken_in_silence(sigma):
    assert resolved(NOISY, sigma) == Noise("gaussian", sigma)


def test_costly_rounding_is_pointed_out_and_dtype_avoids_it():
    with pytest.warns(UserWarning, match="dtype="):
        rounded = fast(COUNTS.astype(np.uint16), dtype=np.uint16)
    exact = fast(COUNTS.astype(np.uint16), dtype="float32")
    assert (rounded.dtype, exact.dtype) == (np.uint16, np.float32)
    assert_allclose(rounded, exact, atol=0.5001)
    assert fast(NOISY, dtype=np.uint8).dtype == np.uint8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "pink", "sigma": 1}, "kind"),
        ({"kind": "gaussian"}, "needs sigma"),
        ({"kind": "rician", "sigma": -1}, "sigma must not be negative"),
        ({"kind": "poisson", "gain": np.inf}, "gain"),
        ({"kind": "poisson", "offset": "dark"}, "offset"),
        ({"kind": "gaussian", "sigma": 1, "gain": 2}, "belong to 'poisson'"),
        ({"kind": "poisson", "sigma": np.ones((64, 64))}, "not a map"),
        ({"kind": "gaussian", "sigma": np.ones((64, 63))}, r"shape \(64, 63\)"),
        ({"kind": "poisson", "gain": [1, 2]}, "gain has shape"),
        ({"kind": "gaussian", "sigma": 25, "mixing": np.eye(3)}, "mixing"),
        (
            {"kind": "gaussian", "sigma": 25, "autocorrelation": np.ones((3, 3))},
            "autoc",
        ),
    ],
)
def test_a_bad_description_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fast(NOISY, noise=Noise(**arguments))


@pytest.mark.parametrize(
    "settings", [{"noise": "pink"}, {"noise": 25}, {"dtype": bool}, {"dtype": "real"}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        fast(NOISY, **settings)
