"""Warnings point at the user's line, through every wrapper."""

import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skssm import (
    GSMPatchCovariance,
    StochasticFrontierRegressor,
    StochasticFrontierSelector,
    SwitchingStateSpace,
)
from skssm.datasets import make_frontier, make_patches, make_switching


@pytest.mark.parametrize(
    "call",
    [
        lambda model, data: model.fit(*data),
        lambda model, data: make_pipeline(model).fit(*data),
        lambda model, data: cross_val_score(model, *data, cv=2),
    ],
    ids=["fit", "pipeline", "cross-validation"],
)
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SwitchingStateSpace(random_state=0), make_switching(random_state=0)),
        (GSMPatchCovariance(random_state=0), make_patches(random_state=0)),
        (StochasticFrontierRegressor(), make_frontier(random_state=0)),
        (StochasticFrontierSelector(), make_frontier(random_state=0)),
    ],
    ids=["switching", "patches", "regressor", "selector"],
)
def test_a_warning_names_the_callers_file(model, data, call):
    with pytest.warns(ConvergenceWarning) as caught:
        call(model.set_params(max_iter=1), data)
    assert {warning.filename for warning in caught} == {__file__}
