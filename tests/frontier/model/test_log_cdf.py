"""The tabulated normal distribution function, against SciPy's."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import erfcx, log_ndtr

from skssm.frontier._model.kernel import cumulants, log_cdf


def test_log_cdf_and_its_derivatives():
    z = np.r_[np.linspace(-12, 9, 20_001), -np.logspace(1, 2, 50)]
    value, ratio, curvature = log_cdf(z)
    exact = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    assert_allclose(value, log_ndtr(z), rtol=1e-14, atol=5e-16)
    assert_allclose(ratio, exact, rtol=1e-13, atol=1e-17)
    assert_allclose(curvature, exact * (z + exact), rtol=2e-11, atol=1e-16)


def test_far_tails():
    z = -np.logspace(4, 12, 9)
    _, mean, variance = cumulants(z)
    assert_allclose(mean, -1 / z, rtol=1e-7)
    assert_allclose(variance, 1 / z**2, rtol=1e-7)
    assert_allclose(log_cdf(z)[2], 1, atol=2e-8)
    assert_allclose(log_cdf(np.array([31, 1e300, np.inf])), 0, atol=1e-190)
    with np.errstate(invalid="ignore"):  # as in a fit
        assert np.isnan(log_cdf(np.array([np.nan]))).all()


def test_any_shape_and_order():
    z = np.random.default_rng(0).normal(size=(3, 4)).T[::-1]
    assert_allclose(log_cdf(z)[0], log_ndtr(z), rtol=1e-13)
