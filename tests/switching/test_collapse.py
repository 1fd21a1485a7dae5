"""Which filter a model of "observations" gets, and that it keeps it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from switching.oracle import kim, random_parameters

from skssm import SwitchingStateSpace


@pytest.mark.parametrize(
    ("name", "sizes", "settings", "expected"),
    [
        ("observations", (3, 2, 3), {}, "joint"),
        ("observations", (4, 1, 3), {}, "joint"),
        ("observations", (4, 2, 2), {}, "factored"),
        ("observations", (4, 2, 2), {"smoother": "kim"}, "joint"),
        ("observations", (4, 2, 2), {"collapse": "joint"}, "joint"),
        ("observations", (2, 1, 2), {"collapse": "factored"}, "factored"),
        ("dynamics", (4, 2, 2), {"collapse": "factored"}, "joint"),
    ],
)
def test_the_choice_of_filter(name, sizes, settings, expected):
    arrays = random_parameters(name, 0, *sizes)
    model = SwitchingStateSpace.from_parameters(name, **arrays, **settings)
    assert model.collapse_ == expected
    X = model.sample(8, random_state=0)[0]
    terms = kim(name, arrays, X, factored=expected == "factored").log_likelihoods
    model = pickle.loads(pickle.dumps(model.set_params(collapse="auto")))
    assert_allclose(model.filter(X).log_likelihoods, terms, atol=1e-10)
    stream = model.stream()
    assert_allclose([stream.update(row).log_likelihood for row in X], terms, atol=1e-10)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_reports_the_likelihood_of_its_own_filter():
    arrays = random_parameters("observations", regimes=4, dim=4, channels=5)
    model = SwitchingStateSpace.from_parameters(**arrays, warm_start=True, max_iter=3)
    X = model.sample(300, random_state=0)[0]
    for collapse, expected in (("joint", "joint"), ("auto", "factored")):
        model.set_params(collapse=collapse).fit(X)
        assert model.collapse_ == expected
        assert np.isclose(model.log_likelihood_, 300 * model.score(X), rtol=1e-10)
