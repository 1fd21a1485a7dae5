import numpy as np
import pytest
from numpy.testing import assert_allclose

from skssm import GSMPatchCovariance
from skssm.datasets import make_patches
from skssm.patches import EigenpatchDisplay

pytestmark = pytest.mark.usefixtures("plt")


def fit(n_features):
    X, _ = make_patches(500, n_features, n_components=2, random_state=0)
    return GSMPatchCovariance(2, tol=1e-2, random_state=0).fit(X)


def test_the_leading_eigenvectors_and_the_scale_weights_are_drawn():
    model = fit(9)
    display = EigenpatchDisplay.from_estimator(model, n_eigenpatches=2)
    for k, covariance in enumerate(model.covariances_):
        vectors = display.eigenpatches[k].reshape(2, 9)
        values = np.linalg.svdvals(covariance)[:2]
        assert_allclose(vectors @ covariance, values[:, None] * vectors, atol=1e-12)
        assert_allclose(display.variance_shares[k], values / np.trace(covariance))
        tops = np.array(display.axes_[k, -1].collections[0].get_segments())[:, 1]
        assert_allclose(tops.T, [model.scales_[k], model.scale_weights_[k]])


def test_colour_and_oblong_patches(plt):
    model = fit(12)
    assert EigenpatchDisplay.from_estimator(model).eigenpatches.shape[2:] == (2, 2, 3)
    figure, ax = plt.subplots()
    display = EigenpatchDisplay.from_estimator(model, patch_shape=(3, 4), ax=ax)
    assert display.figure_ is figure
    assert display.axes_[0, 0].images[0].get_array().shape == (3, 4)


def test_rows_that_are_not_square_need_a_shape():
    with pytest.raises(ValueError, match=r"patch_shape.*10 entries"):
        EigenpatchDisplay.from_estimator(fit(10))
