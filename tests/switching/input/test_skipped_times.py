"""A time that the index skips is a gap, exactly as a row of NaN is."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from switching.models import driven_model, driven_table, simulate_regression
from switching.oracle import MODELS, random_model

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace
from skssm.datasets import load_macrodata
from skssm.switching import RegimeDisplay, ResidualDisplay

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N = 120
KEPT = ~np.isin(np.arange(N), [7, 30, 31, *range(60, 85), 100])
MODEL = random_model("var", order=2)
VALUES = MODEL.sample(N, random_state=0)[0]
WITH_NAN = np.where(KEPT[:, None], VALUES, np.nan)


def dates(freq, start="2019-10-01", **options):
    return pd.date_range(start, periods=N + 3, freq=freq, **options)


MONTHS, QUARTERS = dates("MS", "1990"), pd.period_range("1990", periods=N + 3, freq="Q")
JITTER = pd.to_timedelta(np.random.default_rng(0).uniform(0, 0.05, N + 3), "s")
TYPED = {
    "years": pd.period_range("1900", periods=N + 3, freq="Y"),
    "quarters": QUARTERS,
    "quarter ends": dates("QE", name="when"),
    "month ends": dates("ME", tz="Asia/Tokyo"),
    "business month ends": dates("BME"),
    "mid-month": MONTHS + pd.Timedelta(days=14),
    "weeks": dates("W-FRI"),
    "four weeks": dates("28D"),
    "days across a clock change": dates("D", "2019-07-01", tz="Europe/Paris"),
    "hours across a clock change": dates("h", "2019-10-26", tz="Europe/Paris"),
    "milliseconds": dates("4ms"),
    "durations": pd.timedelta_range(0, periods=N + 3, freq="10s"),
    "whole years": pd.Index(np.arange(1900, 2023), name="Jahr"),
    "samples": pd.Index(np.arange(N + 3) * 5, name="t"),
}
OTHERS = {
    "third Fridays": dates("WOM-3FRI"),
    "a logger's jitter": dates("s") + JITTER,
    "seconds": pd.Index(np.arange(N + 3) / 30),
    "decimal years": pd.Index((1990 + np.arange(N + 3) / 12).round(3)),
    "iso": MONTHS.strftime("%Y-%m-%d"),
    "iso months": MONTHS.strftime("%Y-%m"),
    "month first": MONTHS.strftime("%m/%d/%Y"),
    "day first": MONTHS.strftime("%d/%m/%Y"),
    "packed months": MONTHS.strftime("%Y%m").astype(int),
    "packed quarters": pd.Index(QUARTERS.year + QUARTERS.quarter / 10),
    "counted quarters": QUARTERS.strftime("%Y:%q"),
    "offsets": dates("h", "2019-10-26", tz="Europe/Paris").astype(str),
    "id and date": pd.MultiIndex.from_product([["only"], MONTHS]),
    "year and quarter": pd.MultiIndex.from_arrays(
        [QUARTERS.year, QUARTERS.quarter], names=["year", "quarter"]
    ),
    "date and hour": pd.MultiIndex.from_arrays(
        [dates("h").floor("D"), dates("h").hour], names=["date", "hour"]
    ),
}


def dated(values, index=MONTHS):
    return pd.DataFrame(values).set_axis(index[: len(values)])


@pytest.mark.parametrize("name", TYPED | OTHERS)
def test_any_index_of_times_shows_its_gaps(name):
    X = dated(VALUES, (TYPED | OTHERS)[name])[KEPT]
    assert_allclose(MODEL.predict_proba(X), MODEL.predict_proba(WITH_NAN)[KEPT])


@pytest.mark.parametrize("name", TYPED)
def test_a_forecast_carries_the_index_on(name):
    X = dated(VALUES, TYPED[name])
    for table in X, X[KEPT]:
        found = MODEL.forecast(table, 3).index
        assert (found.tolist(), found.name) == (TYPED[name][N:].tolist(), X.index.name)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(N),
        pd.Index(np.arange(N), name="id"),
        pd.Timestamp("2020") + pd.to_timedelta(np.arange(N) ** 1.5, "h"),
        # Events that are stamped to the second, and several to a day.
        pd.to_datetime(np.random.default_rng(0).geometric(0.03, N).cumsum(), unit="s"),
        pd.to_datetime(np.random.default_rng(0).poisson(1, N).cumsum(), unit="D"),
        pd.Index([f"{2000 + k // 52}-W{k % 52 + 1:02}" for k in range(N)]),
        pd.Index(dates("B")[:N].strftime("%y%m%d").astype(int), name="date"),
        pd.Index(dates("min")[:N].shift(30).strftime("%H%M").astype(int), name="time"),
        pd.Index(np.float32(MONTHS.year + MONTHS.month / 100)[:N]),
    ],
    ids=[
        "rows",
        "ids",
        "uneven",
        "events",
        "ties",
        "weeks",
        "yymmdd",
        "hhmm",
        "yyyy.mm",
    ],
)
def test_rows_on_no_grid_are_consecutive(index):
    assert MODEL.score(dated(VALUES, index)[KEPT]) == MODEL.score(VALUES[KEPT])


@pytest.mark.parametrize("week", ["Mon Tue Wed Thu Fri", "Sun Mon Tue Wed Thu"])
def test_only_a_break_of_weeks_is_a_gap_in_trading_days(week):
    days = pd.bdate_range("2020", periods=N + 13, freq="C", weekmask=week)
    days = days.delete([5, 6, 20, *range(40, 47)])  # holidays
    is_open = ~np.isin(np.arange(N), range(60, 85))
    expected = MODEL.score(np.where(is_open[:, None], VALUES, np.nan))
    X = dated(VALUES, days)[is_open]
    assert MODEL.score(X) == pytest.approx(expected)
    assert MODEL.forecast(X, 3).index.equals(days[N:])
    stamped = dated(VALUES, days + 1000 * JITTER)[is_open]
    assert MODEL.score(stamped) == pytest.approx(expected)


@pytest.mark.parametrize("name", MODELS)
def test_every_method_takes_skipped_times_as_rows_of_nan(name):
    X, full = dated(VALUES)[KEPT], dated(WITH_NAN)
    known = np.where(np.arange(N) % 10 == 1, MODEL.predict(VALUES), -1)
    known[~KEPT] = -1
    settings = {"model": name, "n_init": 1, "max_iter": 5, "random_state": 0}
    model = SwitchingStateSpace(**settings).fit(X, regimes=known[KEPT])
    twin = SwitchingStateSpace(**settings).fit(full, regimes=known)
    assert (model.time_grid_, model.log_likelihood_) == (
        ("month", 1),
        twin.log_likelihood_,
    )
    for method in "transform", "predict_proba", "decode":
        assert_array_equal(getattr(model, method)(X), getattr(twin, method)(full)[KEPT])
    assert model.bic(X) == pytest.approx(twin.bic(full))
    assert_frame_equal(model.visits(X), twin.visits(full))
    assert_frame_equal(model.impute(X), X)
    for method in "filter", "smooth", "one_step":
        found, expected = getattr(model, method)(X), getattr(twin, method)(full)
        assert_frame_equal(found.to_frame(), expected.to_frame()[KEPT])
    assert_array_equal(model.forecast(X[:62], 2).mean, twin.forecast(full[:90], 2).mean)
    assert_array_equal(
        model.bootstrap(X, 2, regimes=known[KEPT]).replicates["transmat"],
        twin.bootstrap(full, 2, regimes=known).replicates["transmat"],
    )


def test_displays_leave_a_gap_open():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    X = dated(VALUES)[KEPT]
    shown = RegimeDisplay.from_estimator(MODEL, X, steps=2, ax=Figure().subplots())
    assert_array_equal(shown.values, WITH_NAN)
    text = dated(VALUES, OTHERS["month first"])
    shown = RegimeDisplay.from_estimator(MODEL, text, ax=Figure().subplots())
    assert_array_equal(shown.times, MONTHS[:N])
    found, expected = (
        ResidualDisplay.from_estimator(MODEL, table, ax=Figure().subplots())
        for table in (X, WITH_NAN)
    )
    assert_allclose(found.autocorrelations, expected.autocorrelations)


def test_dropped_years_do_not_inflate_a_variance():
    levels = load_macrodata(as_frame=True).data
    X = levels[["unemp"]].assign(output=100 * np.log(levels["realgdp"]))
    kept = pd.Series(~X.index.year.isin(range(1980, 1985)), X.index)
    model = SwitchingStateSpace(model="var", random_state=0)
    right = model.fit(X.where(kept, axis=0)).state_covariances_
    assert_allclose(model.fit(X[kept]).state_covariances_, right)
    assert model.fit(X[kept].reset_index(drop=True)).state_covariances_.max() > 5


def test_each_sequence_has_its_own_gaps():
    model = random_model("var", order=2).set_params(sequence_column=3)
    first, second = (
        dated(VALUES)[KEPT],
        dated(VALUES[::-1], MONTHS.shift(7))[KEPT[::-1]],
    )
    X = pd.concat([first.assign(id="a"), second.assign(id="b")]).sort_index(
        kind="stable"
    )
    expected = MODEL.filter(WITH_NAN).log_likelihood
    expected += MODEL.filter(WITH_NAN[::-1]).log_likelihood
    assert model.filter(X).log_likelihood == pytest.approx(expected)
    assert MODEL.filter([first, second]).log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("initial_state", ["stationary", "conditional"])
def test_a_long_gap_starts_a_new_stretch_at_no_cost(initial_state):
    model = random_model("var", order=2).set_params(initial_state=initial_state)
    times = dates("ms")[:N] + pd.to_timedelta(365 * (np.arange(N) >= 50), "D")
    X = dated(VALUES, times)
    tracemalloc.start()
    found = model.predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    assert_allclose(found, model.predict_proba([VALUES[:50], VALUES[50:]]))
    assert_allclose(
        model.forecast(X[:55], 2).mean, model.forecast(VALUES[50:55], 2).mean
    )
    assert np.isfinite(model.forecast(X[:51], 2).interval()).all()
    assert model.visits(X).index.tolist() == [(0, 0), (0, 1)]


def test_a_gap_with_unknown_inputs_starts_a_new_stretch():
    model = driven_model("dynamics")
    X = dated(driven_table(model, N)[0])
    parts = [X[:40], X[42:]]
    assert_allclose(model.predict_proba(pd.concat(parts)), model.predict_proba(parts))


@pytest.mark.parametrize(
    ("form", "order"), [("intercept", 0), ("mean", 1), ("intercept", 1)]
)
def test_a_regression_bridges_a_gap_unless_its_lags_need_the_regressors(form, order):
    X, y, _ = simulate_regression(N, form)
    X, y = dated(X[["x"]]), y.set_axis(MONTHS[:N])
    model = MarkovSwitchingRegressor(order=order, form=form, n_init=2, random_state=0)
    found = model.fit(X[KEPT], y[KEPT]).log_likelihood_
    proba = model.smooth(X[KEPT], y[KEPT]).proba
    assert len(model.predict(X[KEPT])) == len(proba) == KEPT.sum()
    if (form, order) == ("intercept", 1):
        stretch = np.cumsum(~KEPT)[KEPT]
        model.set_params(sequence_column=1).fit(
            np.c_[X[KEPT], stretch], y[KEPT].to_numpy()
        )
    else:
        assert_allclose(model.smooth(X, y.where(KEPT)).proba[KEPT], proba)
        model.fit(X, y.where(KEPT))
    assert found == pytest.approx(model.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize("X", [None, pd.DataFrame(index=range(KEPT.sum()))])
def test_without_regressors_the_target_has_the_times(X):
    y, model = dated(VALUES)[0], MarkovSwitchingRegressor(1, order=1)
    expected = model.fit(None, y.where(KEPT)).log_likelihood_
    assert model.fit(X, y[KEPT]).log_likelihood_ == pytest.approx(expected)


def test_stretches_that_are_all_too_short_are_named():
    X = dated(VALUES)[np.arange(N) % 3 > 0]
    with pytest.raises(ValueError, match=r"index skips times.*order=2"):
        MarkovSwitchingRegressor(order=2).fit(X[[0]], X[1])


@pytest.mark.parametrize("name", ["var", "dynamics"])
def test_end_of_fit_counts_the_time_since_the_training_rows(name):
    X, cv = dated(VALUES), TimeSeriesSplit(2, gap=4, test_size=1)
    model = SwitchingStateSpace(
        model=name, initial_state="end_of_fit", n_init=1, max_iter=3, random_state=0
    )
    scores = cross_val_score(model, X, cv=cv)
    model.fit(X[:-5])
    later = np.vstack([np.full((4, 3), np.nan), VALUES[-1:]])
    assert scores[-1] == pytest.approx(model.score(later))
    assert model.stream(X[-1:]).log_likelihood == pytest.approx(scores[-1])
    # Neither earlier rows nor far later ones continue the training rows.
    for table in X[:20], dated(VALUES, MONTHS.shift(500)):
        afresh = model.set_params(initial_state="stationary").score(table)
        assert model.set_params(initial_state="end_of_fit").score(table) == afresh


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize("initial_state", ["stationary", "conditional"])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_stream_counts_the_time_between_updates(is_fitted, initial_state, size):
    times = dates("h")[:N] + pd.to_timedelta(30 * (np.arange(N) >= 38), "D")
    X, model = dated(VALUES, times)[KEPT][:45], random_model("var", order=2)
    if is_fitted:
        model.set_params(warm_start=True, max_iter=1).fit(X)
    stream = model.set_params(initial_state=initial_state).stream()
    parts = [stream.update(X[k : k + size]).to_frame() for k in range(0, 45, size)]
    assert_frame_equal(pd.concat(parts), model.filter(X).to_frame())
    stream = pickle.loads(pickle.dumps(stream))
    assert_frame_equal(stream.forecast(2).to_frame(), model.forecast(X, 2).to_frame())
    with pytest.raises(ValueError, match="must arrive in time order"):
        stream.update(X.iloc[3])


def test_a_model_of_format_2_still_joins_its_rows():
    X = dated(VALUES)[KEPT]
    model = SwitchingStateSpace(1, model="var", initial_state="end_of_fit").fit(X)
    state = model.__getstate__() | {"_format_version": 2}
    del state["time_grid_"], state["end_of_fit_"]["clocks"]
    model.__setstate__(state)
    assert model.score(X) == model.score(X.to_numpy())
    assert model.forecast(X, 3).index.equals(MONTHS[N:])


def test_times_may_have_arrow_types():
    pytest.importorskip("pyarrow")
    for dtype in "timestamp[us][pyarrow]", "date32[pyarrow]":
        X = dated(VALUES, pd.Index(MONTHS, dtype=dtype))[KEPT]
        assert MODEL.score(X) == pytest.approx(MODEL.score(WITH_NAN))


def test_no_date_stops_a_forecast():
    nights = pd.date_range(end="2021-03-27 02:30", periods=N, tz="Europe/Paris")
    assert MODEL.forecast(dated(VALUES, nights), 2).index.hour.tolist() == [3, 2]
    last = pd.date_range(end="2262-04-10", periods=N, unit="ns")
    assert len(MODEL.forecast(dated(VALUES, last), 5).index) == 5


def test_a_duration_counts_skipped_times_too():
    settings = {
        "duration": 20,
        "initial_state": "end_of_fit",
        "n_init": 1,
        "max_iter": 3,
    }
    model = SwitchingStateSpace(model="var", random_state=0, **settings)
    expected = model.fit(WITH_NAN[:60]).transform(WITH_NAN[60:])[KEPT[60:]]
    X = dated(VALUES)[KEPT]
    model.fit(X[:57])
    assert_allclose(model.transform(X[57:]), expected)
    stream = model.stream(X[57:72])
    assert_allclose(stream.update(X[72:]).proba, expected[15:])
