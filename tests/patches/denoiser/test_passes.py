"""The parts of the denoiser, against direct computations with dense matrices."""

from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import white
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from scipy.stats import multivariate_normal

from skssm.patches._denoiser import group_pass as tuning
from skssm.patches._denoiser.blocks import block_spans, stitch
from skssm.patches._denoiser.group_pass import GroupPass, find_groups, group_pass
from skssm.patches._denoiser.mixture_pass import (
    Halves,
    MixturePass,
    _learn,
    _noise_alone,
)
from skssm.patches._denoiser.patching import Patching, box_within

# (channels, images, *spatial): an image, a narrow stack in colour, and a volume.
SHAPES = [(1, 1, 21, 30), (2, 3, 12, 6), (1, 1, 7, 9, 11)]


def patching_of(block, side, neighbours=0.0):
    """The noise has this correlation between neighbours along the last axis."""
    n_axes = block.ndim - 2
    lags = np.zeros([3] * n_axes)
    lags[(1,) * (n_axes - 1)] = neighbours, 1, neighbours
    lags = np.multiply.outer(np.eye(len(block)), lags)
    return Patching(block, [side] * n_axes, lags)


def groups_of(block, patching, step):
    lines, aspect = patching.lines(step.stride), np.ones(block.ndim - 2)
    return find_groups(block, patching, step, aspect, lines, lines)


def patches_at(block, patching, corners):
    return block.ravel()[corners[..., None] + patching.offsets]


def average(patching, corners, estimates, weights):
    sums, totals = np.zeros((2, len(patching.lags) * np.prod(patching.block_shape)))
    indices = corners[..., None] + patching.offsets
    weights = np.broadcast_to(weights[..., None] * patching.window, indices.shape)
    np.add.at(sums, indices, weights * estimates)
    np.add.at(totals, indices, weights)
    return (sums / totals).reshape(-1, *patching.block_shape)


@pytest.mark.parametrize("shape", [(700, 530), (3, 50_000), (100, 130, 99)])
def test_stitching_restores_an_image_from_its_blocks(shape):
    image, cuts = white((*shape, 2)), block_spans(shape)
    blocks = [image[span][None].copy() for span in product(*cuts)]
    result = np.zeros_like(image)
    for span, piece in stitch(blocks, cuts):
        result[span] += piece[0]
    assert len(blocks) > 1
    assert_array_equal(result, image)


@pytest.mark.parametrize(
    ("limits", "aspect", "expected"),
    [
        ([16, 16, 16], [1, 1, 1], [4, 4, 4]),
        ([16, 1, 16], [1, 1, 1], [8, 1, 8]),
        ([16, 16, 16], [1, 99, 99], [1, 8, 8]),
        ([16, 16, 2], [1, 2, 2], [4, 8, 2]),
        ([2, 2, 3], [1, 1, 1], [2, 2, 3]),
    ],
)
def test_a_box_keeps_its_size_where_it_can(limits, aspect, expected):
    assert box_within(4, np.array(limits), np.array(aspect)) == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_patches_and_their_means_are_those_of_a_sliding_window(shape):
    block = white(shape)
    patching = patching_of(block, 4)
    corners = patching.corners(patching.lines())
    windows = sliding_window_view(block, (len(block), *patching.shape))
    windows = windows.reshape(len(corners), len(block), -1)
    assert_array_equal(patches_at(block, patching, corners).ravel(), windows.ravel())
    assert_allclose(patching.means(block)[:, corners].T, windows.mean(axis=2))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("row_step", [1, 2])
def test_groups_are_the_nearest_patches_of_the_same_image(shape, row_step):
    block = white(shape, 1)
    patching = patching_of(block, 3)
    step = GroupPass(3, 7, stride=2, window=99, row_step=row_step)
    groups = groups_of(block, patching, step)
    references = patching.corners(patching.lines(2))
    everywhere = patching.corners(patching.lines()).reshape(shape[1], -1)
    for reference, group in zip(references, groups, strict=True):
        candidates = everywhere[reference // np.prod(shape[2:])]
        steps = patches_at(block, patching, candidates)
        steps -= patches_at(block, patching, reference)
        steps = steps.reshape(len(steps), -1, 3, 3)[:, :, ::row_step]
        nearest = candidates[np.argsort(np.square(steps).sum(axis=(1, 2, 3)))[:7]]
        assert_array_equal(np.sort(group), np.sort(nearest))


def test_equal_patches_make_groups_of_distinct_ones_with_their_reference():
    block = np.ones((1, 1, 40, 40), np.float32)
    patching = patching_of(block, 5)
    groups = groups_of(block, patching, GroupPass(5, 9, stride=4, window=16))
    assert np.all(np.diff(np.sort(groups)) > 0)
    assert np.all((patching.corners(patching.lines(4)) == groups.T).any(axis=0))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("size", "side", "neighbours"),
    [(1, 3, 0), (5, 3, 0.4), (19, 3, 0), (5, 5, 0), (5, 6, 0)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_group_pass_averages_wiener_estimates(shape, size, side, neighbours, dtype):
    guide = white(shape, 1)
    noisy = guide + white(shape, 1, seed=1)
    arrays = noisy.astype(dtype), guide.astype(dtype)
    patching = patching_of(arrays[0], side, neighbours)
    step = GroupPass(side, size, stride=3, window=5)
    groups = groups_of(arrays[1], patching, step)
    Y, G = patches_at(noisy, patching, groups), patches_at(guide, patching, groups)
    noisy_mean, guide_mean = (A.mean(axis=1, keepdims=True) for A in (Y, G))
    Y, G, d = Y - noisy_mean, G - guide_mean, len(patching.offsets)
    noise = patching.noise_covariance if neighbours else np.eye(d)
    ridge = size * tuning._NOISE_VARIANCE * patching.grain**tuning._NOISE_POWER
    coefficients = Y @ np.linalg.solve(G.mT @ G + ridge * noise, G.mT)
    power = np.einsum("gma,ab,gmb->g", G, np.linalg.inv(noise), G) / (size * d)
    flat = tuning._FLAT_VARIANCE * patching.grain**tuning._FLAT_POWER
    trust = (flat / (flat + power))[:, None, None]
    estimates = coefficients @ G + trust * guide_mean + (1 - trust) * noisy_mean
    weights = (2 + np.square(coefficients).sum(axis=(1, 2))[:, None]) ** -2
    assert_allclose(
        group_pass(*arrays, patching, groups, joint=True),
        average(patching, groups, estimates, weights),
        atol=1000 * np.finfo(dtype).eps,
    )


@pytest.fixture(params=product(SHAPES, [3, 4], [0, 0.4]), ids=str)
def learned(request):
    """A block's halves, its mixture, and the same as matrices on whitened patches."""
    shape, side, neighbours = request.param
    block = gaussian_filter(white(shape, 12), [0, 0] + [1] * (len(shape) - 2))
    patching = patching_of(block, side, neighbours)
    halves, corners = Halves(block, patching), patching.corners(patching.lines())
    step = MixturePass((side,) * 3, 2, (200,), stride=1)
    mixture = _learn(halves, step, 2, 1.0, np.random.default_rng(0))
    area, d = patching.area, len(patching.offsets)
    centring = np.kron(np.eye(len(block)), np.eye(area) - 1 / area)
    first, second = centring[halves.pairs]
    forward = np.hstack(
        np.stack([first + second, first - second]).mT @ halves.whitening
    )
    noise = patching.noise_covariance if neighbours else np.eye(d)
    assert_allclose(np.trace(forward.T @ noise @ forward), d - len(block))
    rows, size = patches_at(block, patching, corners) @ forward, len(first)
    signal = mixture.scales[..., None, None] * mixture.covariances[:, None]
    dense = np.zeros((signal.shape[0], 2 * size, 2 * size))
    dense[:, :size, :size] = np.concatenate(signal[::2])
    dense[:, size:, size:] = np.concatenate(signal[1::2])
    return halves, corners, mixture, rows, dense, np.linalg.pinv(forward, 1e-9)


def test_votes_follow_the_posterior(learned):
    halves, corners, mixture, rows, signals, _ = learned
    identity = np.eye(rows.shape[1])
    joint = [multivariate_normal(cov=s + identity).logpdf(rows) for s in signals]
    posterior = softmax(joint + np.log(mixture.weights[::2]).reshape(-1, 1), axis=0)
    votes = halves.votes(mixture, corners, np.full(len(corners), 0.5), 250)
    assert_array_equal(votes.sum(axis=0), 250)
    assert_allclose(votes / 250, posterior, atol=0.006)
    single = halves.votes(mixture, corners[:1].repeat(999), np.arange(999) / 999, 1)
    assert_allclose(single.mean(axis=1), posterior[:, 0], atol=0.003)


def test_mixture_pass_averages_wiener_estimates(learned):
    halves, corners, mixture, rows, signals, backward = learned
    votes = halves.votes(mixture, corners, np.full(len(corners), 0.5), 4)
    gains = np.linalg.solve(signals + np.eye(rows.shape[1]), signals)
    means = halves.means[:, corners].T.repeat(halves.patching.area, axis=1)
    weights = votes / (1 + np.square(gains).sum(axis=(1, 2))[:, None])
    everywhere = np.broadcast_to(corners, votes.shape)
    assert_allclose(
        halves.filtered(mixture, corners, votes, halves.means),
        average(halves.patching, everywhere, rows @ gains @ backward + means, weights),
        atol=1e-9,
    )


def test_m_step_from_noise_gives_the_sample_covariances_less_the_noise(learned):
    halves, corners, _, rows, _, _ = learned
    votes = np.random.default_rng(0).integers(4, size=(3, len(rows)), dtype=np.uint8)
    fitted = halves.m_step(_noise_alone(3, halves), corners, votes, cut=0)
    for index, covariance in enumerate(fitted.covariances):
        half, weights = np.hsplit(rows, 2)[index % 2], votes[index // 2]
        values, vectors = np.linalg.eigh(half.T * weights @ half / weights.sum())
        expected = vectors * np.maximum(values - 1, 0) @ vectors.T
        assert_allclose(covariance, expected, atol=1e-8)
