"""The translog expansion."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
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


def test_polars_stays_polars():
    table = pl.DataFrame({"firm": ["a", "b"], "k": [1.0, 4.0]})
    for output in "default", "polars":
        translog = Translog(entity_column="firm").set_output(transform=output)
        result = translog.fit_transform(table)
        assert result["firm"].to_list() == ["a", "b"]
        assert_allclose(result["log(k)"], [-np.log(2), np.log(2)])


def test_identifiers_are_not_judged_as_numbers():
    ids = ["1,001", "1,002", "7"]
    result = Translog(entity_column="firm").fit_transform(X.assign(firm=ids))
    assert list(result["firm"]) == ids
    with pytest.raises(ValueError, match="'M'"):
        Translog().fit(X.assign(M=ids))


@pytest.mark.parametrize("prices", [["L"], ["L", "M"]])
def test_a_numeraire_makes_the_terms_homogeneous(prices):
    table = X.assign(M=[2.0, 7.0, 3.0])
    translog = Translog(numeraire="M", prices=prices).fit(table)
    expected = Translog().fit_transform(X.assign(L=X["L"] / table["M"]))
    expected.columns = expected.columns.str.replace("L", "L/M")
    assert_frame_equal(translog.transform(table), expected)
    assert_frame_equal(translog.transform(table * [1, 5, 5]), expected)


@pytest.mark.parametrize(
    "periods",
    [[2001, 2002, 2006], pd.to_datetime(["2001-03-31", "2001-06-30", "2002-06-30"])],
)
def test_trend(periods):
    table = X.assign(t=periods)
    translog = Translog(time_column="t", trend=True).fit(table)
    t, logs = np.array([-2, -1, 3]), Translog().fit_transform(X)
    expected = {
        "trend(t)": t,
        "trend(t)^2/2": t**2 / 2,
        "trend(t)*log(K)": t * logs["log(K)"],
        "trend(t)*log(L)": t * logs["log(L)"],
    }
    expected = table[["t"]].join(logs).assign(**expected)
    assert_frame_equal(translog.transform(table), expected, check_dtype=False)
    assert_frame_equal(translog.transform(table[:1]), expected[:1], check_dtype=False)
    uncentered = translog.set_params(center=False).fit_transform(table)
    assert list(uncentered["trend(t)"]) == [1, 2, 6]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"numeraire": "K"}, "numeraire needs prices"),
        ({"prices": "K", "passthrough": "K"}, r"prices \['K'\]"),
        ({"trend": True}, "needs time_column"),
    ],
)
def test_incomplete_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Translog(**settings).fit(X)


def test_prices_that_move_together_leave_no_rounding_to_fit():
    prices = np.random.default_rng(0).lognormal(size=(50, 1)) * [1, 3]
    assert not Translog(prices=[1], numeraire=0).fit_transform(prices).any()


def test_a_fit_ignores_later_settings():
    table = X.assign(M=[2.0, 7.0, 3.0], t=[1, 2, 3])
    translog = Translog(numeraire="M", prices="L", time_column="t", trend=True)
    before, requires = translog.fit_transform(table), translog.requirements()
    translog.set_params(**Translog(center=False).get_params())
    assert_frame_equal(translog.transform(table), before)
    assert translog.requirements() == translog.requirements(table) == requires


def test_requirements():
    table = X[["K"]].assign(t=[1, 2, 3])
    expected = {
        "log(K)^2/2": ["log(K)"],
        "trend(t)^2/2": ["trend(t)"],
        "trend(t)*log(K)": ["trend(t)", "log(K)"],
    }
    translog = Translog(time_column="t", trend=True)
    assert translog.requirements(table.columns) == expected
    assert translog.requirements(table.assign(soil=list("aba"))) == expected
    output = translog.fit_transform(table)
    assert translog.requirements() == translog.requirements(["K", "t"]) == expected
    assert Translog().requirements(output.columns) == expected
    assert Translog().requirements(X.to_numpy()) == {2: [0], 3: [0, 1], 4: [1]}


def test_requirements_make_the_selection_ignore_the_centering():
    logs, y = make_frontier(300, 2, n_informative=1, random_state=0)
    inputs, y = np.exp(logs + 3), y + 0.05 * logs.prod(axis=1)
    requires = Translog().requirements(inputs)
    centered, raw = (
        make_pipeline(
            Translog(center=center), StochasticFrontierSelector(requires=requires)
        ).fit(inputs, y)[-1]
        for center in (True, False)
    )
    assert centered.n_models_ == 13
    assert_allclose(
        centered.inclusion_probabilities_, raw.inclusion_probabilities_, atol=1e-5
    )


@pytest.mark.parametrize("position", [2, -1])
def test_a_term_is_not_taken_for_the_firm(position):
    table, y = make_frontier(200, 2, n_periods=5, random_state=0)
    array = np.c_[np.exp(table[:, 2:]), table[:, 0]]
    translog = Translog(entity_column=position)
    frontier = StochasticFrontierRegressor(entity_column=position)
    with pytest.raises(ValueError, match="is a term of a translog"):
        make_pipeline(translog, frontier).fit(array, y)
    terms = translog.transform(array)
    expected = frontier.set_params(entity_column=0).fit(terms, y).sigma_u_
    terms[:, 0] = np.sqrt(2 + terms[:, 0])  # fractions are labels like any other
    assert frontier.fit(terms, y).sigma_u_ == pytest.approx(expected)


def test_a_cost_that_is_not_divided_by_the_numeraire_is_refused():
    logs, y = make_frontier(100, 3, n_informative=2, frontier="cost", random_state=0)
    table = pd.DataFrame(np.exp(logs), columns=["output", "wage", "fuel"])
    log_cost = y + 0.5 * logs[:, 2]
    translog = Translog(prices=["wage"], numeraire="fuel")
    with pytest.raises(ValueError, match=r"y - np.log\(X\['fuel'\]\)"):
        translog.fit(table, log_cost)
    translog.fit(table, log_cost - logs[:, 2])
    translog.fit(table.assign(fuel=2.0), log_cost)
    translog.fit(table[:5], log_cost[:5])
