"""Data as users hold it: the clean result, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frontier.oracle import DECAY, PANEL, simulate
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import make_frontier

both = pytest.mark.parametrize(
    "estimator", [StochasticFrontierRegressor, StochasticFrontierSelector]
)
X, y = simulate(DECAY, 200)
CLEAN = StochasticFrontierRegressor(**DECAY).fit(X, y)


def memory_mapped(frame, folder):
    np.save(folder / "X.npy", frame.to_numpy())
    return np.load(folder / "X.npy", mmap_mode="r")


KINDS = {
    "list": lambda X, _: X.to_numpy().tolist(),
    "fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(X.to_numpy(), 2, axis=0)[::2],
    "big-endian": lambda X, _: X.to_numpy().astype(">f8"),
    "memory-mapped": memory_mapped,
    "object": lambda X, _: X.assign(firm=X["firm"].map("firm {}".format)).to_numpy(),
    "strings": lambda X, _: X.to_numpy().astype(str),
    "text columns": lambda X, _: X.astype(str),
    "nullable": lambda X, _: X.convert_dtypes(),
    "categorical ids": lambda X, _: X.astype({"firm": "category", "year": "category"}),
    "tuple ids": lambda X, _: X.assign(firm=[("north", firm) for firm in X["firm"]]),
    "mixed ids": lambda X, _: X.assign(firm=[f or "none" for f in X["firm"]]),
    "repeated index": lambda X, _: X.set_axis([0] * len(X)),
    "polars": lambda X, _: pl.DataFrame(X.to_dict("list")),
}


@both
@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_table(estimator, kind, tmp_path):
    model = estimator(entity_column=0, time_column=1, time_decay=True)
    expected = model.fit(X, y).efficiency(X, y)
    table = KINDS[kind](X, tmp_path)
    assert_allclose(model.fit(table, y).efficiency(table, y), expected, rtol=1e-8)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pl.Series,
        lambda y: pd.array(y, "Float64"),
        lambda y: y.astype(">f8"),
        lambda y: y.astype(object),
    ],
)
def test_kinds_of_target(convert):
    model = StochasticFrontierRegressor(**DECAY).fit(X, convert(y))
    assert_allclose(model.coef_, CLEAN.coef_)


SPELLINGS = {
    "periods": lambda p: p,
    "first days": lambda p: p.to_timestamp(),
    "last moments": lambda p: p.to_timestamp(how="end"),
    "business days": lambda p: p.to_timestamp() + pd.offsets.BMonthEnd(),
    "zoned": lambda p: p.to_timestamp().tz_localize("Asia/Tokyo"),
    "dates": lambda p: p.to_timestamp().date,
    "period text": lambda p: p.astype(str),
    "iso text": lambda p: p.strftime("%Y-%m-%d"),
    "day first": lambda p: p.strftime("%d/%m/%Y"),
    "month first": lambda p: p.strftime("%m/%d/%Y"),
    "compact": lambda p: p.strftime("%Y%m%d"),
    "compact numbers": lambda p: p.strftime("%Y%m%d").astype(int),
    "month numbers": lambda p: p.strftime("%Y%m").astype(float),
    "month names": lambda p: p.strftime("%b %Y"),
}


@pytest.mark.parametrize("frequency", ["Y", "Q", "M"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_count_like_numbers(frequency, spelling):
    periods = pd.period_range("1999-11", periods=5, freq=frequency)
    dated = X.assign(year=SPELLINGS[spelling](periods[X["year"].astype(int)]))
    model = StochasticFrontierRegressor(**DECAY).fit(dated, y)
    assert model.eta_ == pytest.approx(CLEAN.eta_)
    one = (X["year"] == 2).to_numpy()  # a single date cannot show its own unit
    assert_allclose(model.predict(dated[one]), CLEAN.predict(X[one]))


@pytest.mark.parametrize(
    ("dates", "unit"),
    [
        (
            ["2001-12-29", "2003-01-04", "2004-01-03", "2005-01-01", "2005-12-31"],
            "year",
        ),
        (
            ["2001-03-31", "2001-06-30", "2001-09-29", "2002-01-05", "2002-04-06"],
            "quarter",
        ),
        (
            ["2001-11-30", "2002-01-02", "2002-01-31", "2002-03-01", "2002-04-01"],
            "month",
        ),
        (
            ["2001-12-14", "2001-12-21", "2001-12-27", "2002-01-04", "2002-01-11"],
            "week",
        ),
        ([20013, 20014, 20021, 20022, 20023], "quarter"),
        ([2001.3, 2001.4, 2002.1, 2002.2, 2002.3], "quarter"),
    ],
)
def test_dates_that_straddle_the_calendar(dates, unit):
    dated = X.assign(year=np.take(dates, X["year"].astype(int)))
    model = StochasticFrontierRegressor(**DECAY).fit(dated, y)
    assert model.design_["period_unit"] == unit
    assert model.eta_ == pytest.approx(CLEAN.eta_)


def test_new_dates_count_the_time_elapsed():
    ends = pd.date_range("2001-12-31", periods=5, freq="YE")
    dated = X.assign(year=ends[X["year"].astype(int)])
    model = StochasticFrontierRegressor(**DECAY).fit(dated, y)
    for date, year in ("2006-01-02", 4), ("2006-07-01 15:00", 4.5), ("2007-01-02", 5):
        expected = CLEAN.predict(X.assign(year=year))
        assert_allclose(model.predict(X.assign(year=date)), expected)
    with pytest.raises(ValueError, match="unclear which year"):
        model.predict(X.assign(year=pd.Period("2005")))


@pytest.mark.parametrize(
    ("days", "unit", "length"),
    [
        (365.25 * (X["year"] + X["firm"] % 4 / 4), "year", 365.25),
        (np.take([0, 30, 91, 200, 366], X["year"].astype(int)), "day", 1),
        (np.take([0, 1, 2, 31, 32], X["year"].astype(int)), "day", 1),
    ],
    ids=["fiscal years that differ", "uneven", "days in two months"],
)
def test_uneven_dates_keep_their_distances(days, unit, length):
    dated = X.assign(year=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    model = StochasticFrontierRegressor(**DECAY).fit(dated, y)
    numbered = StochasticFrontierRegressor(**DECAY).fit(X.assign(year=days / length), y)
    assert model.design_["period_unit"] == unit
    assert model.eta_ == pytest.approx(numbered.eta_)


@pytest.mark.parametrize(
    ("days", "unit", "steps"), [(7, "week", 1), (1, "day", 1), (3, "day", 3)]
)
def test_weeks_and_days(days, unit, steps):
    dated = X.assign(
        year=pd.Timestamp("2020-01-30") + pd.to_timedelta(X["year"] * days, "D")
    )
    model = StochasticFrontierRegressor(**DECAY).fit(dated, y)
    assert model.design_["period_unit"] == unit
    assert model.eta_ * steps == pytest.approx(CLEAN.eta_)
    with pytest.raises(ValueError, match="held dates in fit"):
        model.predict(X)


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_text_equals_its_dummies(dtype):
    soil = pd.Series(np.resize(["sand", "clay", "loam"], len(X)), X.index, dtype)
    table = X.assign(soil=soil)
    model = StochasticFrontierRegressor(**PANEL).fit(table, y)
    dummies = pd.get_dummies(table, drop_first=True)
    plain = StochasticFrontierRegressor(**PANEL).fit(dummies, y)
    assert list(model.term_names_) == ["a", "b", "soil[loam]", "soil[sand]"]
    assert_allclose(model.coef_, plain.coef_)
    assert_allclose(model.predict(table[:1]), plain.predict(dummies[:1]))
    with pytest.warns(UserWarning, match=r"'soil' has the levels \['peat'\]"):
        unseen = model.predict(X.assign(soil="peat"))
    assert_allclose(unseen, model.predict(X.assign(soil="clay")))


def test_categories_keep_their_order_and_need_not_be_text():
    size = pd.cut(X["b"], [-9, 0, 1, 9])
    code = pd.Categorical(np.resize([10, 2], len(X)), [10, 5, 6, 7, 2])
    table = X.assign(b=size, code=code)
    model = StochasticFrontierRegressor(**PANEL).fit(table, y)
    assert list(model.term_names_) == ["a", "b[(0, 1]]", "b[(1, 9]]", "code[2]"]
    dummies = np.c_[X["a"], size.cat.codes == 1, size.cat.codes == 2, code == 2]
    expected = model.intercept_ + dummies @ model.coef_
    assert_allclose(model.predict_frontier(table), expected)
    assert_allclose(model.predict_frontier(table.astype({"code": float})), expected)


@pytest.mark.parametrize(
    "constant", [{"ones": 1.0}, {"side": np.resize(["l", "r"], len(X))}]
)
def test_the_users_own_constant(constant):
    table = X.assign(**constant)
    model = StochasticFrontierRegressor(**DECAY, fit_intercept=False).fit(table, y)
    usual = (
        CLEAN if "ones" in table else StochasticFrontierRegressor(**DECAY).fit(table, y)
    )
    assert model.log_likelihood_ == pytest.approx(usual.log_likelihood_)
    assert model.coef_[2] == pytest.approx(usual.intercept_)


def test_the_period_can_be_a_determinant():
    model = StochasticFrontierRegressor(**PANEL, determinants="year").fit(X, y)
    assert list(model.summary().index[-2:]) == ["delta[intercept]", "delta[year]"]
    assert model.determinant_coef_[1] < 0


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
@both
def test_fifteen_rows_and_one_regressor(estimator):
    X, y = make_frontier(15, 1, random_state=0)
    model = estimator().fit(X, y)
    assert model.converged_
    assert abs(model.coef_[0] - 1) < 3 * model.coef_se_[0] < 0.5


def spoil(column, value):
    return X.assign(**{column: [value, *X[column][1:]]})


@both
@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (spoil("b", -np.inf), PANEL, rf"'b'.*log\(0\).*row {X.index[0]}"),
        (spoil("a", np.nan), PANEL, "'a'.*NaN"),
        (spoil("a", "n/a"), PANEL, "'a'.*'n/a'"),
        (spoil("firm", None), PANEL, "entity_column 'firm' has no label"),
        (spoil("year", np.nan), DECAY, "time_column 'year' has no label"),
        (
            X.assign(c=[None, *np.resize(["u", "v"], len(X) - 1)]),
            PANEL,
            "'c' has no label",
        ),
        (
            X.assign(year=X["year"] // 2),
            PANEL,
            r"firm=\d+.0 is repeated in period year",
        ),
        (X.assign(year=X["year"].map("wave {}".format)), DECAY, "numbers or dates"),
        (X.assign(when=pd.Timestamp("2020")), PANEL, "'when'.*not times"),
        (X, {"entity_column": "farm"}, "entity_column='farm' is not a column"),
        (X, {"time_decay": True, "entity_column": "firm"}, "needs both.*time_column"),
        (X, {"time_decay": True, "time_column": "year"}, "needs both entity_column"),
        (X, {"distribution": "random_effects"}, "needs entity_column"),
        (X, {"distribution": "random_effects", "entity_column": "a"}, "appears once"),
        (X.assign(firm=X["a"], year=1), DECAY, "two or more periods"),
        (X, DECAY | {"determinants": ["b"]}, "cannot be combined"),
        (X, {"distribution": "normal", "determinants": ["b"]}, "no inefficiency"),
        (X, PANEL | {"determinants": ["firm"]}, "cannot also be"),
        (
            X.assign(firm=1),
            {"entity_column": 0, "standard_errors": "robust"},
            "two or more entities",
        ),
        (X, {"distribution": "gamma"}, "distribution must be one of"),
        (X, {"frontier": "profit"}, "frontier must be one of"),
        (X, {"max_iter": 0}, "max_iter"),
    ],
)
def test_refusals_name_the_cause_and_leave_nothing(estimator, table, settings, message):
    model = estimator(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(table, y)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


def test_more_columns_than_rows_are_refused():
    table = X.assign(name=X["a"].map("#{}".format))
    with pytest.raises(ValueError, match="more than the rows"):
        StochasticFrontierRegressor().fit(table, y)
    with pytest.raises(ValueError, match="more than the rows"):
        StochasticFrontierSelector(forced=table.columns).fit(table, y)


def test_bad_targets_are_named():
    output = pd.Series([-np.inf, *y[1:]], X.index, name="output")
    with pytest.raises(ValueError, match=rf"'output'.*log\(0\).*row {X.index[0]}"):
        CLEAN.efficiency(X, output)
    with pytest.raises(ValueError, match="170 rows, but y has 169"):
        CLEAN.efficiency(X, y[1:])


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (StochasticFrontierRegressor, "more than the rows"),
        (StochasticFrontierSelector, "GB of memory"),
    ],
)
def test_an_undeclared_identifier_is_refused_at_once(estimator, cause):
    names = pd.DataFrame({"name": [f"#{i}" for i in range(100_000)]})
    with pytest.raises(ValueError, match=rf"{cause}.*entity_column"):
        estimator().fit(names, np.zeros(len(names)))
