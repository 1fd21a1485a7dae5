"""The parts of the denoiser, against direct computations."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from patches.oracle import white

from skssm.patches._denoiser.blocks import block_spans, stitch
from skssm.patches._denoiser.group_pass import _filter_groups, find_groups
from skssm.patches._denoiser.patching import Canvas, Patching
from skssm.patches._noise.covariance import impulse

WHITE_LAGS = impulse()[None, None]


@pytest.mark.parametrize("shape", [(700, 530), (3, 50_000), (100, 130, 99)])
def test_stitching_restores_an_image_from_its_blocks(shape):
    image, cuts = white((*shape, 2)), block_spans(shape)
    blocks = [image[span].copy() for span in product(*cuts)]
    result = np.zeros_like(image)
    for span, piece in stitch(blocks, cuts):
        result[span] += piece
    assert len(blocks) > 1
    assert_array_equal(result, image)


@pytest.mark.parametrize("side", [4, 5])
def test_any_weighted_average_of_true_patches_is_the_block(side):
    block = white((2, 17, 23))
    patching = Patching(block, side, np.multiply.outer(np.eye(2), impulse()), False)
    indices = patching.indices(patching.corners(*patching.lines(3)))
    canvas = Canvas(patching)
    canvas.add(indices, block.take(indices), np.exp(white(len(indices), 1)))
    assert_allclose(canvas.average(), block)


def test_groups_are_the_exact_repeats():
    block = np.tile(white((1, 6, 6)), (1, 5, 5))
    patching = Patching(block, 5, WHITE_LAGS, mean_free=False)
    groups = find_groups(block, block, patching, size=9, stride=4, radius=30)
    assert not np.ptp(block.take(patching.indices(groups)), axis=1).any()
    assert np.all(np.diff(np.sort(groups)) > 0)


def test_group_filter_is_the_wiener_filter():
    noisy, guide = white((2, 1, 6, 10), 1)
    centred = guide[0] - guide[0].mean(axis=0)
    noisy += guide.mean(axis=1) - noisy.mean(axis=1)
    covariance = centred.T @ centred / 6
    gain = np.linalg.solve(covariance + 1.4 * np.eye(10), covariance)
    expected = (noisy[0] - noisy[0].mean(axis=0)) @ gain + noisy[0].mean(axis=0)
    estimates, kept_noise = _filter_groups(noisy, guide, grain=1)
    assert_allclose(estimates[0], expected)
    assert kept_noise[0] == pytest.approx(np.sum(gain**2))
