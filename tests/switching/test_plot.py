import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.tsa.stattools import acf
from switching.models import simulate_regression

from skssm import MarkovSwitchingRegressor, SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching import (
    ConnectivityDisplay,
    ImpulseResponseDisplay,
    RegimeDisplay,
    ResidualDisplay,
    SpectrumDisplay,
)

pytestmark = pytest.mark.usefixtures("plt")
NAMES = ["US$ per A$", r"<b>$\nonsense{$", "_x"]


@pytest.fixture(scope="module")
def fitted():
    values, _ = make_switching(200, 3, model="var", random_state=0)
    X = pd.DataFrame(values, pd.date_range("2001", periods=200, freq="MS"), NAMES)
    return SwitchingStateSpace(model="var", random_state=0).fit(X), X


def test_each_row_is_shaded_by_its_regime(fitted):
    model, X = fitted
    shades = RegimeDisplay.from_estimator(model, X).axes_[0].collections
    points = np.column_stack([date2num(X.index[1:-1]), np.full(198, 0.5)])
    for regime, shade in enumerate(shades):
        inside = shade.get_paths()[0].contains_points(points)
        assert_array_equal(inside, model.predict(X)[1:-1] == regime)


def test_the_fan_continues_the_dates_at_the_forecast_intervals(fitted):
    model, X = fitted
    display = RegimeDisplay.from_estimator(model, X, channels="_x", steps=6)
    assert pd.Timestamp(display.times[-1]).strftime("%Y-%m") == "2018-02"
    heights = display.axes_[0].collections[-1].get_paths()[0].vertices[:, 1]
    lower, upper = model.forecast(X, 6).interval(0.95)
    assert_allclose(np.unique(heights), np.unique([lower[:, 2], upper[:, 2]]))


@pytest.mark.parametrize(("freq", "zone"), [("B", None), ("MS", "CET"), ("h", "CET")])
def test_the_fan_lies_on_the_dates_of_the_forecast(fitted, freq, zone):
    model, X = fitted
    dates = pd.date_range("2001", periods=206, freq=freq, tz=zone)
    display = RegimeDisplay.from_estimator(model, X.set_axis(dates[:200]), steps=6)
    assert_array_equal(display.times, dates.tz_localize(None))


def test_filtered_probabilities_are_those_of_transform(fitted):
    model, X = fitted
    display = RegimeDisplay.from_estimator(model, X, probabilities="filtered")
    assert_array_equal(display.proba, model.transform(X))


@pytest.mark.parametrize(
    "respell", [lambda t: t.to_period("M"), lambda t: t.strftime("%b %Y")]
)
def test_other_spellings_of_dates_give_the_same_axis(fitted, respell):
    model, X = fitted
    display = RegimeDisplay.from_estimator(model, X.set_axis(respell(X.index)))
    assert_array_equal(display.times, X.index)


def test_a_pipeline_keeps_the_dates(fitted):
    _, X = fitted
    pipeline = make_pipeline(StandardScaler(), SwitchingStateSpace(model="var")).fit(X)
    assert_array_equal(RegimeDisplay.from_estimator(pipeline, X).times, X.index)


def test_several_sequences_are_refused():
    model = SwitchingStateSpace.from_parameters(
        "var", transmat=[[1.0]], state_covariances=[[[1.0]]], sequence_column=0
    )
    with pytest.raises(ValueError, match="several sequences"):
        RegimeDisplay.from_estimator(model, [[0, 1.0], [1, 2.0]])


def test_connectivity_shows_the_moments_on_one_scale(fitted):
    model, _ = fitted
    display = ConnectivityDisplay.from_estimator(model, quantity="covariance")
    expected = model.regime_moments().covariance
    images = [ax.images[0] for ax in display.axes_]
    assert_array_equal([image.get_array() for image in images], expected)
    assert {image.get_clim() for image in images} == {(-expected.max(), expected.max())}


def test_names_stay_text(fitted, drawn_text):
    model, X = fitted
    for display in (
        RegimeDisplay.from_estimator(model, X),
        ConnectivityDisplay.from_estimator(model),
    ):
        assert set(NAMES) <= set(drawn_text(display.figure_))


def test_given_axes_are_used(fitted, plt):
    model, X = fitted
    figure, axes = plt.subplots(3)
    assert RegimeDisplay.from_estimator(model, X, ax=axes[0]).figure_ is figure
    display = ConnectivityDisplay.from_estimator(model, ax=axes[1:])
    assert list(display.axes_) == list(axes[1:])
    with pytest.raises(ValueError, match="one Axes, or 1 x 2"):
        display.plot(axes)


def test_a_regressor_draws_its_target_and_a_scenario():
    X, y, _ = simulate_regression(150)
    pipeline = make_pipeline(StandardScaler(), MarkovSwitchingRegressor(random_state=0))
    scaler, model = pipeline.fit(X, y)
    display = RegimeDisplay.from_estimator(pipeline, X, y, steps=3, future=X[:3])
    seen = scaler.transform(X)
    assert display.axes_[0].get_ylabel() == "rate"
    assert_allclose(display.axes_[0].lines[0].get_ydata(), y)
    assert_allclose(display.proba[:150], model.smooth(seen, y).proba)
    assert_allclose(display.forecast.mean, model.forecast(seen, y, 3, seen[:3]).mean)


def test_residual_diagnostics(fitted):
    model, X = fitted
    display = ResidualDisplay.from_estimator(model, X, channels=NAMES[1], max_lag=4)
    display.figure_.canvas.draw()
    residuals = model.one_step(X).quantile_residuals[:, 1]
    heights = [bar.get_height() for bar in display.axes_[0, 2].patches[1:]]
    assert_allclose(heights, np.r_[acf(residuals)[1:5], acf(residuals**2)[1:5]])
    assert display.axes_[0, 0].get_ylabel() == NAMES[1]


def test_responses_and_spectra_have_the_bootstraps_bands(fitted):
    model, X = fitted
    result = model.bootstrap(X, 5)
    responses = ImpulseResponseDisplay.from_estimator(model, 4, bootstrap=result)
    spectra = SpectrumDisplay.from_estimator(model, [0.1, 0.3], bootstrap=result)
    for panel, draws, quantity, entries in [
        (responses.axes_[2, 0], result.impulse_responses(4), "orthogonalized", (2, 0)),
        (spectra.axes_[1, 1], result.regime_spectra([0.1, 0.3]), "power", (1,)),
    ]:
        panel.figure.canvas.draw()
        place = 1, slice(None), *entries
        assert_allclose(panel.lines[-1].get_ydata(), draws.estimates[quantity][place])
        band = panel.collections[1].get_paths()[0].vertices[:, 1]
        assert_allclose(band.max(), draws.interval(quantity, 0.9).upper[place].max())
    other = SwitchingStateSpace(model="var", order=2, random_state=0).fit(X)
    with pytest.raises(ValueError, match="own bootstrap"):
        SpectrumDisplay.from_estimator(other, bootstrap=result)
