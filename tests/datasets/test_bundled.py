import numpy as np
import skimage.data
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.datasets import macrodata

from skssm.datasets import load_camera, load_macrodata, load_produc


def test_macrodata_equals_its_source():
    bunch = load_macrodata()
    assert_allclose(bunch.data, macrodata.load_pandas().data[bunch.feature_names])
    frame = load_macrodata(as_frame=True).frame
    assert_array_equal(frame, bunch.data)
    assert list(frame.index[[0, -1]].strftime("%Y-%m")) == ["1959-01", "2009-07"]


def test_camera_equals_its_source():
    assert_array_equal(load_camera(), skimage.data.camera(), strict=True)


def test_produc_is_the_same_balanced_panel_in_both_forms():
    X, y = load_produc(return_X_y=True, as_frame=True)
    assert set(X.groupby("state")["year"].nunique()) == {17}
    assert_allclose(X["pcap"], X["hwy"] + X["water"] + X["util"], rtol=1e-4)
    bunch = load_produc()
    assert_array_equal(bunch.target, y)
    assert_array_equal(bunch.data[:, 1:], X.drop(columns="state"))
    assert_array_equal(
        np.take(bunch.state_names, bunch.data[:, 0].astype(int)), X.state
    )
