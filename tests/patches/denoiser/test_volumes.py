"""Volumes, films and thin stacks."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from patches.oracle import SCENE, psnr, white
from scipy.ndimage import gaussian_filter, shift

from skssm import denoise_image
from skssm.patches import Noise
from skssm.patches._denoiser import blocks

FILM = np.array([shift(SCENE, (0.6 * t, t))[60:108, 60:108] for t in range(8)])
GAUSSIAN = Noise("gaussian", 25)


def fast(volume, noise=GAUSSIAN, **settings):
    return denoise_image(volume, noise=noise, quality="fast", **settings)


def test_a_scan_beats_the_published_figure_of_bm4d(reference_data):
    scan = np.load(reference_data / "patches" / "real" / "volume_t1.npz")
    assert psnr(denoise_image(scan["noisy"].astype(float)), scan["clean"]) > 33.2


@pytest.mark.parametrize(("depth", "gain"), [(1, -0.4), (2, 0.5), (3, 1), (8, 2)])
def test_frames_help_each_other(depth, gain):
    clean = FILM[:depth, ..., None]
    noisy = clean + white(clean.shape)
    apart = psnr([fast(frame, channel_axis=-1) for frame in noisy], clean)
    assert psnr(fast(noisy, channel_axis=-1), clean) > apart + gain


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_unrelated_slices_do_not_harm_each_other(axis):
    clean = (
        SCENE[64:192, 32:224].reshape(2, 64, 3, 64).swapaxes(1, 2).reshape(6, 64, 64)
    )
    noisy = clean + white(clean.shape)
    apart = psnr([fast(image) for image in noisy], clean)
    together = np.moveaxis(fast(np.moveaxis(noisy, 0, axis)), axis, 0)
    assert psnr(together, clean) > apart - 0.3


def test_a_film_in_colour_with_any_channel_axis():
    clean = FILM[..., None] * [1, 0.8, 0.5]
    noisy = clean + white(clean.shape)
    last = fast(noisy, channel_axis=-1)
    assert psnr(last[..., 0], FILM) > psnr(fast(noisy[..., 0]), FILM) + 0.4
    moved = fast(np.moveaxis(noisy, -1, 1), channel_axis=1)
    assert_array_equal(np.moveaxis(moved, 1, -1), last)


@pytest.mark.parametrize("kind", ["poisson", "rician", "uneven"])
def test_every_noise_model_serves_a_volume(kind):
    rng, levels = np.random.default_rng(0), np.linspace(5, 40, 48) + 0 * FILM
    noisy, noise = {
        "poisson": (8.0 * rng.poisson(FILM.clip(0) / 8), Noise("poisson", gain=8)),
        "rician": (
            np.hypot(FILM + white(FILM.shape), white(FILM.shape, seed=1)),
            Noise("rician", 25),
        ),
        "uneven": (FILM + white(FILM.shape, levels), Noise("gaussian", levels)),
    }[kind]
    result = fast(noisy, noise)
    assert psnr(result, FILM) > psnr(noisy, FILM) + 8
    assert result.mean() == pytest.approx(FILM.mean(), rel=0.01)


@pytest.mark.parametrize("shape", [(3, 20, 20), (20, 20, 4)])
def test_a_short_outer_axis_is_ambiguous(shape):
    with pytest.raises(ValueError, match="colours or a thin volume"):
        fast(white(shape))


def test_blocks_leave_no_seam_and_ignore_n_jobs(monkeypatch):
    monkeypatch.setitem(blocks._BLOCK_PIXELS, 3, 24**3)
    clean = gaussian_filter(white((48, 48, 48), 900, seed=1), 2.5)
    noisy = clean + white(clean.shape)
    serial = fast(noisy)
    assert_array_equal(fast(noisy, n_jobs=2), serial)
    errors = np.square(serial - clean).mean(axis=(1, 2))
    assert errors[20:28].max() < 1.2 * np.median(errors)


def test_memory_is_the_result_and_a_block(monkeypatch):
    monkeypatch.setitem(blocks._BLOCK_PIXELS, 3, 32**3)

    def peak(length):
        volume = white((length, 32, 64)).astype(np.float32)
        tracemalloc.start()
        try:
            fast(volume)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(192) - peak(96) < 4 * 96 * 32 * 64 * 4
