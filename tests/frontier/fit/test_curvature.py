"""The algebra of Newton's method by blocks, against that of whole matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skssm.frontier._fit.curvature import bounded_steps, invert


def negative_definite(size, rng):
    values = rng.normal(size=(5, 3 * size, size))
    return -values.mT @ values


@pytest.mark.parametrize(("block", "rest"), [(0, 1), (3, 2), (40, 5)])
def test_inverse_and_step(block, rest):
    rng = np.random.default_rng(0)
    hessian = negative_definite(block + rest, rng)
    inverse, log_determinant, response = invert(hessian, np.ones((5, rest), bool))
    assert_allclose(inverse, np.linalg.inv(-hessian), atol=1e-10)
    assert_allclose(log_determinant, np.linalg.slogdet(-hessian)[1], atol=1e-9)
    own, side = hessian[:, :block, :block], hessian[:, :block, block:]
    assert_allclose(response, np.linalg.solve(-own, side), atol=1e-10)

    gradient = rng.normal(size=(5, block + rest)) / 100
    metric, far = np.tile(np.eye(block), (5, 1, 1)), np.full((5, rest), np.inf)
    step, gain, _ = bounded_steps(gradient, hessian, metric, np.zeros(rest), -far, far)
    assert_allclose(step, np.vecdot(inverse, gradient[:, None]), atol=1e-12)
    assert_allclose(gain, np.vecdot(step, gradient) / 2)


@np.errstate(invalid="ignore")  # as in a fit
def test_held_parameters_saddles_and_overflow():
    hessian = negative_definite(5, np.random.default_rng(0))
    hessian[1] = np.diag([-1, -1, -1, 4, -1])
    hessian[2, 0, 0] = np.nan
    inverse, _, _ = invert(hessian, np.tile([True, True, False], (5, 1)))
    expected = np.pad(np.linalg.inv(-hessian[0, :4, :4]), (0, 1))
    assert_allclose(inverse[0], expected, atol=1e-10)
    assert_allclose(inverse[1], np.diag([1, 1, 1, 0.25, 0]))
    assert np.isfinite(inverse).all(axis=(1, 2)).tolist() == [1, 1, 0, 1, 1]


def test_a_block_that_rounding_left_indefinite_still_ascends():
    hessian, gradient = np.diag([-1, 1e-6, -1])[None], np.ones((1, 3))
    far = np.full((1, 1), np.inf)
    step, gain, _ = bounded_steps(gradient, hessian, np.eye(2)[None], 0.0, -far, far)
    assert gain > 0
    assert (step > 0).all()
