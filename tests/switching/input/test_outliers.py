"""Spikes, missing-value codes and clocks among the channels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from skssm import SwitchingStateSpace
from skssm.switching import OutlierWarning

STEPS = np.arange(400)
NOISE = np.random.default_rng(0).normal(size=400)
MONTHS = pd.date_range("1985", periods=400, freq="ME")
DAYS = pd.bdate_range("1985", periods=400)
may_warn = pytest.mark.filterwarnings(
    "ignore::skssm.switching.OutlierWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
)


def fit(X, **settings):
    return SwitchingStateSpace(1, model="var", **settings).fit(X)


@may_warn
@pytest.mark.parametrize(
    ("added", "expected"),
    [
        (1e3 * np.isin(STEPS, [0, 50, 51, 397]), [0, 50, 51, 397]),
        (1e3 * np.isin(STEPS, [50, 398, 399]), [50]),
        (5.0 * STEPS - 1e3 * (STEPS == 300), [300]),
        (1e3 * (STEPS == 9) + 1e6 * (STEPS == 99), [9, 99]),
        (20.0 * (STEPS == 9), []),
        (1e3 * (STEPS > 200), []),
        (1e3 * (STEPS >= 200) * 0.5 ** np.abs(STEPS - 200), []),
        (1e3 * (STEPS % 20 == 0), []),
    ],
    ids=["ends", "last", "trend", "masked", "modest", "shift", "shock", "frequent"],
)
def test_only_rare_and_gross_spikes_are_outliers(added, expected):
    series = NOISE + added
    model = fit(np.column_stack([STEPS == 7, series]))  # the first marks an event
    assert_array_equal(model.outlier_values_, np.sort(series[expected]))


def test_a_collapse_in_the_last_row_reaches_the_forecast():
    X = np.r_[0.2 * NOISE, -14.6][:, None]
    model, unscreened = fit(X), fit(X, outlier_ratio=None)
    assert_array_equal(
        model.forecast(X).interval(0.9), unscreened.forecast(X).interval(0.9)
    )


def test_the_last_rows_of_every_sequence_are_kept():
    X = np.c_[STEPS // 100, NOISE - 1e3 * np.isin(STEPS, [99, 150, 298])]
    with pytest.warns(OutlierWarning, match="1 outlier.*at row 150") as caught:
        fit(X, sequence_column=0)
    assert caught[0].filename == __file__
    assert not issubclass(OutlierWarning, ConvergenceWarning)


@pytest.mark.parametrize(
    ("code", "rows"),
    [
        (-999, STEPS[5::36]),
        (-999, STEPS[100:160]),
        (-999, [20, 399]),
        (-99, [3, 70, 200]),
        (9999.9, STEPS[::3]),
        (-32768, STEPS[::9]),
        (-9999999, STEPS[::9]),
        (-999, [399]),
    ],
)
def test_a_code_for_missing_values_is_refused(code, rows):
    X = pd.DataFrame({"rain": NOISE[::-1], "heat": 15 + 4 * NOISE})
    X.loc[rows, "heat"] = code
    with pytest.raises(
        ValueError, match=f"'heat' of X holds {code} in {len(rows)} row"
    ):
        fit(X)
    assert not fit(X, outlier_ratio=None).outlier_values_.size
    assert not fit(X.replace(code, np.nan)).outlier_values_.size


@pytest.mark.parametrize(
    "signal",
    [
        STEPS % 12 == 0,
        NOISE.round().clip(-2, 2),
        1000 + 250 * NOISE,
        np.select([STEPS % 30 == 1, STEPS % 30 == 2], [-998, -997], NOISE),
    ],
    ids=["flag", "rating", "wide", "three codes"],
)
def test_a_code_is_found_in_any_kind_of_channel(signal):
    with pytest.raises(ValueError, match="holds -999 in 14 row"):
        fit(np.where(STEPS % 30 == 5, -999, signal)[:, None])


def test_zero_is_a_code_if_it_comes_in_single_rows():
    with pytest.raises(ValueError, match="holds 0 in 14 row"):
        fit(np.where(STEPS % 30 == 5, 0, 230 + NOISE)[:, None])


def test_codes_on_both_sides_do_not_hide_each_other():
    X = np.select([STEPS % 17 == 0, STEPS % 19 == 0], [-888, 888], NOISE)[:, None]
    with pytest.raises(ValueError, match="holds -888"):
        fit(X)


@pytest.mark.parametrize(
    "clock",
    [
        STEPS,
        -STEPS / 128,
        MONTHS.year,
        MONTHS.month,
        MONTHS.day_of_year // 92 + 1,
        (MONTHS.year + MONTHS.month / 12).to_numpy().round(3),
        MONTHS.strftime("%Y%m").astype(int),
        MONTHS.strftime("%Y%m%d").astype(int),
        (MONTHS - MONTHS[0]).total_seconds(),
        DAYS.day_of_week,
        DAYS.day,
        (DAYS - DAYS[0]).days,
        10 * (2000 + STEPS // 4) + STEPS % 4 + 1,
        STEPS // 100,
        STEPS / 10 + NOISE / 1000,
        np.cumsum(0.1 + NOISE / 500 + 5 * (STEPS % 90 == 0)),  # a logger with pauses
        1.7e9 + np.cumsum(60 * NOISE**2),  # Unix times of events
        np.round(1.4e12 + np.cumsum(1e7 * NOISE**2)),
    ],
)
def test_a_clock_is_refused_by_name(clock):
    with pytest.raises(ValueError, match="'when' of X counts steadily"):
        fit(pd.DataFrame({"y": NOISE, "when": clock}))


def test_a_running_count_can_be_fitted_on_request():
    X = np.c_[NOISE, (NOISE[::-1] > 1).cumsum()]
    with pytest.raises(ValueError, match=r"steadily.*outlier_ratio=None"):
        fit(X)
    assert fit(X, outlier_ratio=None).n_features_in_ == 2


@may_warn
@pytest.mark.parametrize(
    "signal",
    [
        NOISE.round(),
        NOISE.clip(0),
        NOISE.clip(-1, 1),
        STEPS % 12 == 0,
        STEPS % 2,
        STEPS > 200,
        0.25 * (NOISE > 2).cumsum(),  # a policy rate
        np.where(STEPS // 50 % 2, 230 + NOISE, 0),  # a machine that is off at times
        10 * STEPS + NOISE,
        1.1e12 * np.exp(np.abs(NOISE).cumsum() / 100),  # a nominal GDP
        np.abs(NOISE).cumsum().round(1),
        (NOISE.cumsum() + 96).round().clip(max=99),
        np.random.default_rng(0).poisson(0.3, 400),
    ],
)
def test_coarse_clipped_and_trending_signals_are_data(signal):
    assert not fit(np.c_[NOISE[::-1], signal]).outlier_values_.size
