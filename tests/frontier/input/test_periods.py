"""Periods that could mean two things give the clean decay rate, or a refusal."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frontier.oracle import DECAY, simulate
from numpy.testing import assert_allclose

from skssm import StochasticFrontierRegressor

X, y = simulate(DECAY, 200)
CLEAN = StochasticFrontierRegressor(**DECAY).fit(X, y)


def dated(labels):
    return X.assign(year=pd.Index(labels)[X["year"].astype(int)])


@pytest.mark.parametrize(
    "labels",
    [
        [f"12/31/{year}" for year in range(74, 79)],
        ["Nov-19", "Dec-19", "Jan-20", "Feb-20", "Mar-20"],
        ["11/19", "12/19", "01/20", "02/20", "03/20"],
        [f"{year}-{year % 100 + 1:02}" for year in range(2001, 2006)],
        [200102, 200203, 200304, 200405, 200506],
        ["2005-1", "2005-2", "2005-3", "2005-4", "2006-1"],
        [200501, 200502, 200503, 200504, 200601],
        [20051, 20052, 20061, 20062, 20071],
        [200550, 200551, 200552, 200601, 200602],
        [97, 98, 99, 0, 1],
        ["90", "95", "00", "05", "10"],
        [92001, 102001, 112001, 122001, 12002],
        [6302001, 9302001, 12312001, 3312002, 6302002],
        [9210, 9211, 9212, 9301, 9302],
        [921, 922, 923, 924, 931],
        [92003, 92004, 93001, 93002, 93003],
        [2001364, 2001365, 2002001, 2002002, 2002003],
    ],
    ids=lambda labels: str(labels[0]),
)
def test_ambiguous_periods_are_refused_with_the_line_that_settles_them(labels):
    with pytest.raises(ValueError, match=r"time_column 'year' holds.*X\['year'\] = "):
        StochasticFrontierRegressor(**DECAY).fit(dated(labels), y)


@pytest.mark.parametrize(
    "labels",
    [
        [97, 98, 99, 0, 1],
        [200102, 200203, 200304, 200405, 200506],
        [122001, 12002, 22002, 32002, 42002],
    ],
)
def test_a_refusal_quotes_the_column_and_its_line_gives_the_clean_result(labels):
    scope = {"X": dated(labels), "pd": pd}
    with pytest.raises(ValueError, match=f"such as '?(99|{labels[0]})") as caught:
        StochasticFrontierRegressor(**DECAY).fit(scope["X"], y)
    exec(str(caught.value).split("write ")[1].split(". ")[0], scope)
    model = StochasticFrontierRegressor(**DECAY).fit(scope["X"], y)
    assert_allclose(model.eta_, CLEAN.eta_)


@pytest.mark.parametrize(
    "labels",
    [
        [1991, 1992, 2001, 2002, 2003],
        [1, 2, 11, 12, 13],
        [98, 99, 100, 101, 102],
        [36526, 36892, 37257, 37622, 37987],
        [150, 151, 152, 310, 311],
    ],
    ids=str,
)
def test_counts_with_gaps_are_numbers(labels):
    model = StochasticFrontierRegressor(**DECAY).fit(dated(labels), y)
    assert model.design_["period_unit"] == "number"


def test_periods_that_look_like_one_years_quarters_are_numbers():
    early = (X["year"] < 4).to_numpy()
    numbered = X.assign(year=X["year"] + 20001)
    model = StochasticFrontierRegressor(**DECAY).fit(numbered[early], y[early])
    expected = StochasticFrontierRegressor(**DECAY).fit(X[early], y[early])
    assert_allclose(model.predict(numbered), expected.predict(X))


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_zoned_dates_mean_the_same_from_pandas_polars_and_text(zone):
    table = dated(pd.date_range("2001-03-01", periods=5, freq="MS", tz=zone))
    kinds = table, table.astype({"year": str}), pl.from_pandas(table)
    for fitted in kinds:
        model = StochasticFrontierRegressor(**DECAY).fit(fitted, y)
        for new in kinds:
            assert_allclose(model.predict(new), CLEAN.predict(X))
        assert model.design_["last_period"] == np.datetime64("2001-07-01").astype(int)


def test_one_month_of_a_monthly_fit_is_no_fiscal_year():
    table = dated([f"2001-{month:02}" for month in range(2, 7)])
    model = StochasticFrontierRegressor(**DECAY).fit(table, y)
    first = (X["year"] == 0).to_numpy()
    assert_allclose(model.predict(table[first]), CLEAN.predict(X[first]))


def test_a_fit_that_held_zoned_dates_in_utc_still_reads_them():
    starts = pd.date_range("2001", periods=5, freq="YS", tz="Asia/Tokyo")
    model = StochasticFrontierRegressor(**DECAY).fit(dated(starts.tz_convert(None)), y)
    assert_allclose(model.predict(dated(starts.astype(str))), CLEAN.predict(X))
