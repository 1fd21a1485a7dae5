import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skssm.datasets import make_frontier


def test_four_components_have_their_scales():
    scales = {"sigma_v": 0, "sigma_u": 0.2, "sigma_w": 0.3, "sigma_h": 0.4}
    X, y, truth = make_frontier(
        20_000,
        1,
        distribution="rayleigh",
        n_periods=2,
        panel="four_component",
        return_truth=True,
        random_state=0,
        **scales,
    )
    effect = y - 1 - X[:, 2] + truth.inefficiency
    assert_allclose(effect[::2], effect[1::2], atol=1e-12)
    assert_array_equal(truth.persistent[::2], truth.persistent[1::2])
    found = effect.std(), truth.persistent.mean(), truth.transient.mean()
    expected = 0.3, 0.4 * np.sqrt(2 / np.pi), 0.2 * np.sqrt(np.pi / 2)
    assert_allclose(found, expected, rtol=0.03)


@pytest.mark.parametrize("name", ["sigma_w", "sigma_h"])
def test_a_scale_needs_its_panel(name):
    with pytest.raises(ValueError, match=name):
        make_frontier(n_periods=2, **{name: 0.1})
