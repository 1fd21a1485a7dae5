"""Bad settings and parameters are refused, by name, before they reach the kernel."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from switching.oracle import MODELS, random_model, random_parameters, with_gaps

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching._model import memory

nan = np.nan
X = make_switching(60, 3, random_state=0)[0]
INDEFINITE = [[1.0, 2.0], [2.0, 1.0]]
BAD_ARRAYS = [
    ("startprob", [0.5, 0.6], "sum to 1"),
    ("startprob", [1.0], "shape"),
    ("transmat", [[1.5, -0.5], [0.5, 0.5]], "probabilities"),
    ("transmat", np.zeros((0, 0)), "non-empty"),
    ("transmat", [[1.0], [0.5, 0.5]], "real numbers"),
    ("ar_coefs", np.zeros((2, 2, 2)), "4 dimensions"),
    ("ar_coefs", np.zeros((2, 1, 2, 3)), "shape"),
    ("ar_coefs", np.full((2, 1, 2, 2), nan), "finite"),
    ("state_covariances", [INDEFINITE] * 2, "semi-definite"),
    ("state_covariances", [[[1, 0.5], [0, 1]]] * 2, "symmetric"),
    ("initial_covariances", [-1e-20 * np.eye(2)] * 2, "semi-definite"),
    ("initial_means", np.zeros((2, 2), complex), "real numbers"),
    ("loadings", np.zeros((2, 4, 2)), "shape"),
    ("noise_covariance", np.zeros((3, 3)), "positive definite"),
    ("intercepts", np.full((2, 3), np.inf), "finite"),
]


@pytest.mark.parametrize(("name", "value", "cause"), BAD_ARRAYS)
def test_bad_arrays_are_refused_whether_given_or_edited(name, value, cause):
    with pytest.raises(ValueError, match=f"{name} .*{cause}"):
        SwitchingStateSpace.from_parameters(
            **random_parameters("observations") | {name: value}
        )
    model = random_model("observations")
    setattr(model, name + "_", value)
    for method in (
        "smooth",
        "score",
        "forecast",
        "impute",
        "sufficient_statistics",
        "bootstrap",
    ):
        with pytest.raises(ValueError, match=f"{name}_ .*{cause}"):
            getattr(model, method)(X)
    for method in (model.sample, model.regime_moments, model.summary):
        with pytest.raises(ValueError, match=f"{name}_ .*{cause}"):
            method()


@settings(max_examples=100)
@given(
    model=st.sampled_from(MODELS),
    claimed=st.sampled_from(MODELS),
    index=st.integers(0, 6),
    shape=st.none() | st.lists(st.integers(0, 3), max_size=4),
    factor=st.sampled_from([0, 1e-300, 1, -1, 1e150, 1e300]),
)
def test_any_edit_gives_finite_results_or_a_message(
    model, claimed, index, shape, factor
):
    estimator = random_model(model).set_params(model=claimed if shape else model)
    name = list(random_parameters(model))[index] + "_"
    value = getattr(estimator, name)
    setattr(
        estimator, name, factor * (value if shape is None else np.resize(value, shape))
    )
    try:
        proba = estimator.predict_proba(with_gaps(X))
    except ValueError as error:
        assert any(
            word in str(error) for word in ("must", "needs", "has no", "overflows")
        )
    else:
        assert_allclose(proba.sum(axis=1), 1)


def test_from_parameters_reads_sizes_and_copies_arrays():
    arrays = random_parameters("dynamics", regimes=3, order=2, dim=1)
    for name in ("startprob", "intercepts", "initial_means", "initial_covariances"):
        del arrays[name]
    model = SwitchingStateSpace.from_parameters("dynamics", **arrays)
    assert (model.n_components, model.order, model.state_dim) == (3, 2, 1)
    assert not np.shares_memory(model.loadings_, arrays["loadings"])
    assert not model.intercepts_.any()
    assert_allclose(model.startprob_ @ model.transmat_, model.startprob_)
    a, b = model.ar_coefs_[:, :, 0, 0].T
    variances = (
        model.state_covariances_.ravel() * (1 - b) / (1 + b) / ((1 - b) ** 2 - a**2)
    )
    assert_allclose(model.initial_covariances_.ravel(), variances)
    with pytest.raises(ValueError, match="order=1, but the arrays have 2"):
        SwitchingStateSpace.from_parameters("dynamics", order=1, **arrays)
    with pytest.raises(ValueError, match="has no parameter loadings"):
        SwitchingStateSpace.from_parameters("var", **arrays)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "obs"}, "model must be one of"),
        ({"n_components": 0}, "n_components"),
        ({"n_components": 61}, "fewer than n_components"),
        ({"order": 0}, "model='var'"),
        ({"state_dim": 0}, "state_dim"),
        ({"noise_type": "tied"}, "noise_type"),
        ({"smoother": "exact"}, "smoother"),
        ({"anneal": 0}, "anneal"),
        ({"tol": nan}, "tol"),
        ({"reg_covar": -1}, "reg_covar"),
        ({"max_spectral_radius": "none"}, "max_spectral_radius"),
        ({"shared": ("means",)}, "shared"),
        ({"model": "var", "shared": ("loadings",)}, "shared"),
        ({"fixed": {"A": 0}}, "key of fixed"),
        ({"fixed": {"transmat": np.eye(3)}}, "shape"),
        ({"fixed": {"transmat": [[0.7, 0.7], [nan, nan]]}}, "sum to 1"),
        ({"fixed": {"state_covariances": INDEFINITE}}, "semi-definite"),
        ({"fixed": {"initial_covariances": INDEFINITE}}, "semi-definite"),
        (
            {"fixed": {"noise_covariance": [[1, 2, nan], [2, 1, nan], [nan] * 3]}},
            "No positive",
        ),
        ({"fixed": {"noise_covariance": 0}}, "positive definite"),
        (
            {"fixed": {"noise_covariance": 1 + np.eye(3)}, "noise_type": "diag"},
            "no covariances",
        ),
        (
            {"fixed": {"intercepts": [[1] * 3, [2] * 3]}, "shared": "intercepts"},
            "unequal",
        ),
    ],
    ids=str,
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        SwitchingStateSpace(**changes).fit(X)


@pytest.mark.parametrize(
    ("regimes", "message"),
    [
        ([0, 1], "shape"),
        ([0] * 59 + [2], "row 59 has 2"),
        ([0.5] * 60, "integers"),
        (["calm", "wild", "odd"] * 20, "3 labels.*n_components=2"),
        ([1] * 10 + [-1] * 30 + [0] * 20, "impossible at row 40"),
    ],
)
def test_bad_known_regimes_are_named(regimes, message):
    model = SwitchingStateSpace(fixed={"transmat": [[nan, nan], [0, 1]]})
    with pytest.raises(ValueError, match=message):
        model.fit(X, regimes=regimes)


def test_what_cannot_fit_in_memory_is_refused_with_its_size():
    model, long = random_model("var"), np.zeros((100_000, 3))
    jobs = [
        lambda: SwitchingStateSpace(200, state_dim=3, order=50).fit(long),
        lambda: SwitchingStateSpace(10**6, model="var").fit(X),
        lambda: random_model("observations", regimes=40, order=20).smooth(long),
        lambda: model.forecast(X, 10**12),
        lambda: model.sample(10**13),
        lambda: model.bootstrap(X, 10**12),
        lambda: model.regime_moments(10**13),
    ]
    for job in jobs:
        with pytest.raises(ValueError, match=r"needs about [\d,.]+ GB"):
            job()


@pytest.mark.parametrize("name", MODELS)
def test_a_constant_input_changes_nothing(name):
    series = make_switching(300, 3, model=name, random_state=0)[0]
    table = np.c_[series, np.full(300, 0.1)]
    plain = SwitchingStateSpace(model=name, random_state=0).fit(series)
    model = SwitchingStateSpace(model=name, exog_columns=[3], random_state=0)
    with pytest.warns(UserWarning, match=r"\['x3'\] of X are constant"):
        model.fit(table)
    assert not model.exog_coefs_.any()
    assert model.n_parameters_ == plain.n_parameters_
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("order", [1, 3])
def test_the_memory_check_covers_the_starts_of_a_wide_fit(order, monkeypatch):
    sizes, X = [], np.random.default_rng(0).normal(size=(7000, 40))
    monkeypatch.setattr(memory, "check_memory", lambda size, *_: sizes.append(size))
    tracemalloc.start()
    SwitchingStateSpace(model="var", order=order, n_init=1, max_iter=1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < max(sizes) < 3 * peak
