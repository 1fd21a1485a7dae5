"""The noise models' formulas, against quadrature, SciPy and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import white
from scipy import ndimage, signal
from scipy.stats import norm, poisson, rice

from skssm.patches import Noise
from skssm.patches._denoiser.coarse import _halved, _halved_lags
from skssm.patches._noise.anscombe import anscombe, inverse_anscombe
from skssm.patches._noise.clipping import clipping_limits, kept_variance, unclip
from skssm.patches._noise.covariance import stationary_covariance
from skssm.patches._noise.record import noise_model
from skssm.patches._noise.rician import rician_amplitude, rician_variance
from skssm.patches._noise_estimation.basis import block_basis
from skssm.patches._noise_estimation.quiet import WIDE_BANDS, QuietSpectrum
from skssm.patches._noise_estimation.sample import sampled_noise
from skssm.patches._noise_estimation.spectrum import autocorrelation


def model_of(noise, values):
    return noise_model(noise, values[None], -1)


def kernel_lags(kernel, reach):
    lags = signal.correlate(kernel, kernel)
    return np.pad(lags, [(reach - side // 2,) * 2 for side in lags.shape])


@pytest.mark.parametrize("read_noise", [0, 0.5, 3])
def test_inverse_anscombe_is_unbiased(read_noise):
    rates, counts = np.array([0, 0.1, 0.7, 3, 12, 29, 31, 200]), np.arange(400)
    read = read_noise * norm.ppf((np.arange(5000) + 0.5) / 5000) + read_noise**2
    transformed = anscombe(counts[:, None] + read).mean(axis=1)
    means = poisson.pmf(counts, rates[:, None]) @ transformed
    assert_allclose(
        inverse_anscombe(means, read_noise) - read_noise**2, rates, atol=0.01
    )


def test_rician_moments_are_scipys():
    amplitudes = np.array([0, 0.3, 1, 2.5, 8, 20])
    means, variances = rice.stats(amplitudes)
    assert_allclose(rician_amplitude(means), amplitudes, atol=1e-3)
    assert_allclose(rician_variance(means), variances, atol=1e-3)
    assert rician_amplitude(np.array([1.0, 1e9])).tolist() == [0, 1e9]


def test_clipping_formulas_match_quadrature():
    noise = norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    for share in [0.0, 0.2, 0.7]:
        clipped = np.maximum(noise, norm.ppf(share))
        assert kept_variance(np.array(share)) == pytest.approx(clipped.var(), 1e-3)
    levels = np.array([0, 3, 20, 128, 250, 255])
    for sigma, high in [(10, 255), (75, 255), (25, np.inf)]:
        means = np.clip(levels[:, None] + sigma * noise, 0, high).mean(axis=1)
        assert_allclose(unclip(means, 0, high, np.full(2, sigma)), levels, atol=0.05)


def test_only_clipping_counts_as_clipping():
    noise = white(10_000, 1)
    counts = np.random.default_rng(0).poisson(0.5, 10_000).astype(float)
    assert clipping_limits(np.minimum(noise, 1.5), 1) == (-np.inf, 1.5)
    for values in [noise, counts, np.append(noise, [-99] * 500)]:
        assert clipping_limits(values, 1) == (-np.inf, np.inf)


def test_a_pile_of_photon_counts_is_clipping_only_at_the_bright_end():
    counts = np.random.default_rng(0).poisson(np.linspace(0, 120, 20_000)).clip(0, 100)
    assert clipping_limits(1.0 * counts, sigma=0, gain=1) == (-np.inf, 100)


@pytest.mark.parametrize("shape", [(120, 120, 2), (24, 25, 26, 2)])
def test_stabilized_noise_has_unit_variance(shape):
    rng = np.random.default_rng(0)
    gain, offset, sigma = np.array([0.5, 7]), np.array([100, -3]), np.array([1, 0])
    for rate in [6, 500]:
        values = offset + gain * rng.poisson(rate, shape) + sigma * white(shape, 1)
        model = model_of(Noise("poisson", sigma, gain, offset), values)
        assert_allclose(
            model.stabilize(values).reshape(-1, 2).std(axis=0), 1, atol=0.02
        )
        variance = model.variance(offset + gain * rate)
        assert_allclose(variance, values.reshape(-1, 2).var(axis=0), rtol=0.04)
    level = np.broadcast_to(np.linspace(1, 9, shape[-2]), shape[:-1])
    values = 1e4 + level[..., None] * white(shape, 1)
    model = model_of(Noise("gaussian", level), values)
    assert model.stabilize(values).std() == pytest.approx(1, abs=0.02)
    assert_allclose(model.invert(model.stabilize(values), values), values)
    span = (slice(3, 9),) * level.ndim
    assert_array_equal(model.crop(span).sigma[..., 1], level[span])


def test_zero_counts_are_data_and_padding_is_not():
    values = np.random.default_rng(0).poisson(9, (30, 30, 1)).astype(float)
    values[:10], values[20:] = 0, -9999
    noisy = model_of(Noise("poisson"), values).is_noisy(values)
    assert_array_equal(noisy, values >= 0)
    noisy = model_of(Noise("gaussian", 3), values).is_noisy(values)
    assert_array_equal(np.flatnonzero(noisy.any(axis=(1, 2))), range(10, 20))


@pytest.mark.parametrize("shape", [(8, 8), (3, 16), (1, 5)])
def test_blocks_keep_the_variance_of_white_noise_despite_gaps(shape):
    basis = block_basis(shape)
    whole = np.vstack([basis.shading[:1], basis.vectors])
    assert_allclose(whole @ whole.T, np.eye(len(whole)), atol=np.finfo("f4").eps)
    blocks = 50 + white((4000, len(whole)), 1)
    blocks[white(blocks.shape, 1, seed=1) > 0.8] = np.nan
    detail = basis.transform(blocks)[1][:, len(basis.shading) - 1 :]
    assert np.mean(detail**2) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    "kernel", [np.outer([1, 2, 1], [1, 1]), np.eye(2), np.eye(2)[::-1]]
)
def test_quiet_blocks_give_the_autocovariance_without_bias(kernel):
    blocks = signal.fftconvolve(white((3000, 20, 20), 1), kernel[None], "valid")
    basis = block_basis((16, 16))
    coefficients = basis.transform(blocks[:, :16, :16].reshape(3000, -1))[1]
    quiet = QuietSpectrum.measure(coefficients, basis, WIDE_BANDS)
    variance, truth = np.exp(quiet.levels) @ quiet.shares, kernel_lags(kernel, 15)
    lags = variance * autocorrelation(quiet, quiet.levels)
    assert lags[15, 15] == pytest.approx(truth.max(), rel=0.04)
    assert_allclose(lags, truth, atol=0.1 * truth.max())


def test_a_sample_gives_the_covariance_of_a_cube():
    kernel = np.random.default_rng(0).random((2, 3, 1))
    sample = 50 + ndimage.convolve(white((60, 60, 60), 1), kernel, mode="wrap")
    measured = sampled_noise(sample, None, (9, 9, 9, 1))
    cubes = np.lib.stride_tricks.sliding_window_view(sample, (2, 3, 2)).reshape(-1, 12)
    result = stationary_covariance(measured.autocorrelation[None], (2, 3, 2))
    assert_allclose(measured.sigma**2 * result, np.cov(cubes.T), atol=0.04)


def test_the_lags_of_halved_noise():
    kernel = np.outer([1, 3, 3, 1], [1, 2, 1]) / 10
    halved = _halved(ndimage.convolve(white((900, 900), 1), kernel), [0, 1])
    lags = _halved_lags(kernel_lags(kernel, 15), [0, 1])
    for lag in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]:
        seen = np.mean(halved * np.roll(halved, lag, (0, 1)))
        assert lags[15 + lag[0], 15 + lag[1]] == pytest.approx(seen, abs=0.01)
