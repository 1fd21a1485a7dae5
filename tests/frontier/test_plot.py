import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import make_frontier
from skssm.frontier import EfficiencyDisplay, InclusionDisplay

pytestmark = pytest.mark.usefixtures("plt")
NAMES = ["US$ per A$", r"<b>$\nonsense{$", "idle"]
PANEL = {"entity_column": "firm", "time_column": "year"}


@pytest.fixture(scope="module")
def panel():
    values, y = make_frontier(
        100, 3, n_informative=2, n_periods=5, eta=0.1, random_state=0
    )
    X = pd.DataFrame(values, columns=["firm", "year", *NAMES])
    X["firm"] = [f"${firm:.0f}^$" for firm in X["firm"]]
    order = np.random.default_rng(0).permutation(100)
    return X.iloc[order], y[order]


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_inclusion_shows_the_summary(panel, fit_intercept, drawn_text):
    X, y = panel
    selector = StochasticFrontierSelector(fit_intercept=fit_intercept, **PANEL)
    display = InclusionDisplay.from_estimator(selector.fit(X, y - 1), level=0.9)
    left, right = display.axes_
    widths = [bar.get_width() for bar in left.patches]
    assert_allclose(widths, selector.inclusion_probabilities_)
    ends = np.array(right.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends[:, 1], selector.coef_ + 1.6448536 * selector.coef_se_)
    assert left.get_ylim() == right.get_ylim()
    assert set(NAMES) <= set(drawn_text(display.figure_))


@pytest.mark.parametrize("time_decay", [False, True])
def test_each_firm_is_ranked_once_in_its_last_period(panel, time_decay, drawn_text):
    X, y = panel
    model = StochasticFrontierRegressor(time_decay=time_decay, **PANEL).fit(X, y)
    display = EfficiencyDisplay.from_estimator(model, X, y)
    efficiency = model.efficiency(X, y).set_axis(X["firm"])
    last = efficiency[X["year"].to_numpy() == X["year"].max()].sort_values()[::-1]
    assert_allclose(display.ax_.lines[0].get_xdata(), last)
    assert [t for t in drawn_text(display.figure_) if "$" in t] == list(last.index)


def test_many_firms_go_unnamed_on_the_given_axes(plt):
    X, y = make_frontier(200, 2, random_state=0)
    model, (_, ax) = StochasticFrontierRegressor().fit(X, y), plt.subplots()
    display = EfficiencyDisplay.from_estimator(model, X, y, ax=ax)
    assert display.ax_ is ax
    assert len(ax.get_yticks()) < 20
    assert_allclose(
        display.table.sort_index().iloc[:, 1:], model.efficiency_interval(X, y)
    )


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
def test_a_component_of_efficiency_is_drawn_once_for_each_firm():
    settings = {"n_periods": 5, "panel": "four_component", "random_state": 0}
    X, y = make_frontier(200, 1, sigma_v=0.1, sigma_w=0.1, sigma_h=0.5, **settings)
    model = StochasticFrontierRegressor(entity_column=0, panel="four_component").fit(
        X, y
    )
    table = EfficiencyDisplay.from_estimator(model, X, y, component="persistent").table
    expected = model.efficiency(X, y, component="persistent")[::5]
    assert_allclose(table["efficiency"].sort_index(), expected)


def test_a_logged_target_is_drawn_like_its_logarithm(panel):
    X, y = panel
    model = StochasticFrontierRegressor(**PANEL).fit(X, y)
    logged = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
    display = EfficiencyDisplay.from_estimator(logged.fit(X, np.exp(y)), X, np.exp(y))
    expected = EfficiencyDisplay.from_estimator(model, X, y)
    assert_allclose(display.table, expected.table, rtol=1e-6)


def test_efficiency_in_levels_is_drawn_in_the_last_period(panel):
    X, y = panel[0], panel[1] + 9
    model = StochasticFrontierRegressor(**PANEL, log_target=False).fit(X, y)
    last = model.efficiency(X, y)[X["year"] == 4]
    table = EfficiencyDisplay.from_estimator(model, X, y).table
    assert_allclose(table["efficiency"], last.sort_values(ascending=False))


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
def test_intervals_that_alone_vary_are_those_of_the_last_period():
    X, y = make_frontier(200, 3, n_periods=5, random_state=0)
    roles = {"entity_column": 0, "time_column": 1, "panel": "true_random"}
    model = StochasticFrontierRegressor(**roles).fit(X, y)
    table = EfficiencyDisplay.from_estimator(model, X[::-1], y[::-1]).table
    assert model.sigma_u_ == 0
    last = model.efficiency_interval(X, y)[4::5, 0]
    assert_allclose(table["lower"].sort_index(), last, atol=1e-6)
