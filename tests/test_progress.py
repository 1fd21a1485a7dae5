import numpy as np
import pytest
import rich
from sklearn.base import clone
from sklearn.callback import ProgressBar
from sklearn.model_selection import GridSearchCV

from skssm import (
    GSMPatchCovariance,
    StochasticFrontierRegressor,
    StochasticFrontierSelector,
    SwitchingStateSpace,
)
from skssm.datasets import make_frontier, make_patches, make_switching

FIRMS = make_frontier(random_state=0)
CASES = [
    (SwitchingStateSpace(model="var", random_state=0), make_switching(random_state=0)),
    (GSMPatchCovariance(tol=1e-2, random_state=0), make_patches(random_state=0)),
    (StochasticFrontierRegressor(), FIRMS),
    (StochasticFrontierSelector(), FIRMS),
]


@pytest.fixture(params=CASES, ids=lambda case: type(case[0]).__name__)
def case(request):
    estimator, data = request.param
    return clone(estimator), data


def test_a_fit_is_silent_until_given_a_bar(case, capsys):
    estimator, data = case
    estimator.fit(*data)
    assert capsys.readouterr() == ("", "")
    estimator.set_callbacks(ProgressBar()).fit(*data)
    shown = capsys.readouterr().out
    assert type(estimator).__name__ in shown
    assert "100%" in shown


def test_the_bar_of_a_search_reaches_its_fits(case, capsys, monkeypatch):
    monkeypatch.setattr(rich.get_console(), "width", 200)  # one console per process
    estimator, data = case
    search = GridSearchCV(estimator, {"max_iter": [300]}, cv=2, error_score="raise")
    search.set_callbacks(ProgressBar()).fit(*data)
    assert capsys.readouterr().out.count(f"{type(estimator).__name__} - fit") == 3


def test_a_monitor_scores_every_step_and_the_finished_model(case, monitored_fit):
    estimator, data = case
    scores = monitored_fit(estimator, *data)
    steps = scores.drop("fit")
    assert len(steps) >= 1
    assert np.isfinite(steps).all()
    assert scores["fit"] == estimator.score(*data)
    assert steps.iloc[-1] == pytest.approx(scores["fit"], abs=0.01)
