from numpy.testing import assert_allclose

from skssm._utils.plotting import panels


def test_panels_fill_axes_that_were_placed_by_hand(plt):
    ax = plt.figure().add_axes((0.1, 0.2, 0.5, 0.6))
    (top,), (bottom,) = panels(ax, (2, 1), (4, 4), hspace=0)
    assert_allclose(top.get_position().extents, (0.1, 0.5, 0.6, 0.8))
    assert_allclose(bottom.get_position().extents, (0.1, 0.2, 0.6, 0.5))
