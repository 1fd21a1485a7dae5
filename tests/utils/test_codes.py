import numpy as np
import pandas as pd
import pytest

from skssm import (
    MarkovSwitchingRegressor,
    StochasticFrontierRegressor,
    StochasticFrontierSelector,
    SwitchingStateSpace,
)
from skssm._utils.codes import refuse_codes
from skssm.frontier import Translog

NOISE = np.random.default_rng(0).normal(size=(200, 3))


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("code", [-99, -999, 999.9, -9999.99, 9999999])
def test_a_far_row_of_nines_is_refused(code, dtype):
    values = NOISE.astype(dtype)
    values[[3, 50, 70, 90], 1] = code, code, np.nan, 99 * np.sign(code + 99)
    with pytest.raises(ValueError, match=f"'b' holds {code} in 2 row"):
        refuse_codes(values.astype(float), "abc")


@pytest.mark.parametrize(
    "column",
    [
        np.arange(1000),
        np.r_[np.arange(18, 60), 99],  # ages
        [0, 99, 0, 99],
        [99, 999],
        [1, 2, 1000, 1e300],
        np.repeat([0, 0.01, 0.1, 1, 10, 100, 1000], 6),  # doses
        [np.nan, np.nan],
    ],
)
def test_nines_among_their_like_are_data(column):
    assert refuse_codes(np.array(column, dtype=float)[:, None], ["x"]) is None


@pytest.mark.parametrize("name", ["y", "x", "z"])
@pytest.mark.parametrize("is_regressor", [True, False])
def test_switching_fits_refuse_a_code_in_any_role(name, is_regressor):
    table = pd.DataFrame(NOISE, columns=[*"yxz"], copy=True)
    table.loc[5::18, name] = -999
    with pytest.raises(ValueError, match=f"'{name}'.* holds -999 in 11 row"):
        if is_regressor:
            model = MarkovSwitchingRegressor(transition_columns=["z"])
            model.fit(table[["x", "z"]], table["y"])
        else:
            SwitchingStateSpace(exog_columns=["x"], transition_columns=["z"]).fit(table)


@pytest.mark.parametrize("name", ["y", "x", "z"])
@pytest.mark.parametrize(
    "estimator", [StochasticFrontierRegressor, StochasticFrontierSelector]
)
def test_frontiers_refuse_a_code_in_any_role(name, estimator):
    table = pd.DataFrame(NOISE, columns=[*"yxz"], copy=True)
    table.loc[7, name] = -99
    with pytest.raises(ValueError, match=f"'{name}' holds -99 in 1 row"):
        estimator(determinants=["z"]).fit(table[["x", "z"]], table["y"])


def test_a_translog_refuses_a_code_before_its_logarithm_hides_it():
    inputs = pd.DataFrame(np.exp(NOISE), columns=["land", "labor", "seed"])
    inputs.loc[7, "labor"] = 9999
    with pytest.raises(ValueError, match="'labor' holds 9999 in 1 row"):
        Translog().fit(inputs)


@pytest.mark.parametrize("code", [-888, 8888, -32768, 1e20])
def test_every_estimator_refuses_any_far_and_recurring_code(code):
    X, y = NOISE[:, :2], np.where(np.arange(200) % 15, NOISE[:, 2], code)
    for fit in (
        lambda: MarkovSwitchingRegressor().fit(X, y),
        lambda: MarkovSwitchingRegressor().fit(y[:, None], X[:, 0]),
        lambda: SwitchingStateSpace().fit(y[:, None]),
        lambda: StochasticFrontierRegressor().fit(X, y),
    ):
        with pytest.raises(ValueError, match=r"holds \S+ in 14 row"):
            fit()


@pytest.mark.parametrize(
    ("floor", "level"), [(0, 2000), (0, -2000), (1, 2000), (np.log(1e-50), 0)]
)
def test_the_floor_of_a_regressor_is_data(floor, level):
    column = np.where(np.arange(200) % 15, level + NOISE[:, 0], floor)
    assert refuse_codes(column[:, None], ["x"]) is None
