"""The translog expansion."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline

from skssm import StochasticFrontierRegressor
from skssm.datasets import make_frontier
from skssm.frontier import Translog

X = pd.DataFrame({"K": [1.0, 2.0, 4.0], "L": [9, 3, 1]}, index=[7, 5, 6])


def test_terms_and_names():
    k, n = np.log(2) * np.array([-1, 0, 1]), np.log(3) * np.array([1, 0, -1])
    names = ["log(K)", "log(L)", "log(K)^2/2", "log(K)*log(L)", "log(L)^2/2"]
    expected = pd.DataFrame(np.c_[k, n, k * k / 2, k * n, n * n / 2], X.index, names)
    translog = Translog().fit(X)
    assert_frame_equal(translog.transform(X), expected)
    assert_frame_equal(translog.transform(X[:1]), expected[:1])
    assert_allclose(
        Translog().fit_transform(X.to_numpy() * [1e-6, 1e9]), expected, atol=1e-13
    )
    assert_allclose(Translog().fit_transform(pl.DataFrame(X.to_dict("list"))), expected)
    assert_allclose(Translog(center=False).fit_transform(X)[names[:2]], np.log(X))


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_other_columns_pass_through(output):
    others = pd.DataFrame(
        {
            "firm": [0, 1, 1],
            "trend": [-1.0, 0.0, 1.0],
            "soil": ["clay", "sand", "clay"],
            "size": pd.Categorical([1, 2, 2]),
            "wet": [True, False, True],
            "date": pd.date_range("2020", periods=3),
        },
        X.index,
    )
    translog = Translog(entity_column="firm", passthrough="trend")
    result = translog.set_output(transform=output).fit_transform(X.join(others))
    assert_frame_equal(result, others.join(Translog().fit_transform(X)))


def test_values_without_a_logarithm_are_named():
    with pytest.raises(ValueError, match=r"'L' of X is 0 in row 5"):
        Translog().fit(X).transform(X.assign(L=[1, 0, 1]))
    with pytest.raises(ValueError, match="no numeric column"):
        Translog(passthrough=["K", "L"]).fit(X)


def test_first_order_coefficients_are_elasticities_at_the_mean():
    logs, y = make_frontier(300, 2, random_state=0)
    inputs = np.exp(logs + 3)
    pipeline = make_pipeline(Translog(), StochasticFrontierRegressor())
    pipeline.fit(inputs, y + 0.2 * logs.prod(axis=1))
    mean, steps = np.exp(np.log(inputs).mean(axis=0)), np.exp(1e-4 * np.eye(2))
    slopes = (pipeline.predict(mean * steps) - pipeline.predict(mean / steps)) / 2e-4
    assert_allclose(pipeline[-1].coef_[:2], slopes)
