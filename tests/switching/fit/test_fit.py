"""EM finds the maximum of the likelihood, under every kind of constraint."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from switching.oracle import (
    MODELS,
    path_posterior,
    random_parameters,
    simulate,
    with_gaps,
)

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching._fit.m_step import m_step
from skssm.switching._fit.run import _line_search
from skssm.switching._input.parameters import check_parameters
from skssm.switching._input.settings import read_constraints
from skssm.switching._model.inference import Smoother, differentiate, expect, infer
from skssm.switching._model.kinds import KINDS
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import spectral_radius

nan = np.nan
unconverged = pytest.mark.filterwarnings("ignore:The best start did not converge")


def fitted_arrays(model):
    names = ("transmat", "ar_coefs", "state_covariances", "intercepts")
    names += () if model.model == "var" else ("loadings", "noise_covariance")
    return {name: getattr(model, name + "_") for name in names}


def free_directions(model):
    """Yield the name and a step for each free entry, moving tied entries together."""
    for name, array in fitted_arrays(model).items():
        fixed = np.broadcast_to((model.fixed or {}).get(name, nan), array.shape)
        is_noise = name == (
            "state_covariances" if model.model == "var" else "noise_covariance"
        )
        kind = model.noise_type if is_noise else "full"
        for index in np.ndindex(array.shape):
            step = np.zeros(array.shape)
            step[(slice(None), *index[1:]) if name in model.shared else index] = 1
            if "covariance" in name:
                step = step + step.mT
                step *= 1 if kind == "full" else np.eye(step.shape[-1])
                if kind == "spherical":
                    step = step.max(axis=(-2, -1), keepdims=True) * np.eye(
                        step.shape[-1]
                    )
            if name == "transmat":
                step -= np.roll(step, 1, axis=1)
            if step.any() and np.isnan(fixed[step != 0]).all():
                yield name, step


def largest_derivative(model, X, regimes=None):
    """The steepest derivative of the total log-likelihood, by central differences."""
    rows, arrays = Rows(X, np.array([0, len(X)]), regimes), fitted_arrays(model)
    if model.model == "var":
        arrays["initial_means"] = model.initial_means_
        arrays["initial_covariances"] = model.initial_covariances_

    def log_likelihood(name, step):
        parameters = check_parameters(
            KINDS[model.model], arrays | {name: arrays[name] + step}
        )
        return np.sum(infer(rows, parameters, None).chain.log_likelihoods)

    return max(
        abs(log_likelihood(name, 1e-6 * step) - log_likelihood(name, -1e-6 * step))
        / 2e-6
        for name, step in free_directions(model)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"order": 0},
        {"noise_type": "diag"},
        {"noise_type": "spherical", "shared": ("intercepts",)},
        {"shared": ("ar_coefs",)},
        {"shared": ("state_covariances",)},
        {"shared": ("transmat",)},
        {"fixed": {"ar_coefs": [[[[nan, 0], [nan, nan]]], [[[nan, nan], [0.1, nan]]]]}},
        {
            "fixed": {
                "state_covariances": [[nan, 0.2], [0.2, nan]],
                "intercepts": [0.1, nan],
            }
        },
        {
            "fixed": {"state_covariances": [[2, nan], [nan, nan]]},
            "shared": ("ar_coefs",),
        },
        {"fixed": {"transmat": [[0.9, 0.1], [nan, nan]]}},
    ],
    ids=str,
)
def test_var_reaches_a_constrained_maximum(settings):
    X, _ = make_switching(300, 2, model="var", stay_probability=0.9, random_state=0)
    model = SwitchingStateSpace(
        model="var", tol=1e-13, n_init=1, random_state=0, **settings
    )
    model.fit(X)
    assert largest_derivative(model, X) < 0.05
    assert np.diff(model.log_likelihood_history_).min() > -1e-12
    for name, value in settings.get("fixed", {}).items():
        array = getattr(model, name + "_")
        assert_array_equal(array, np.where(np.isnan(value), array, value))
    for name in model.shared:
        assert_allclose(*getattr(model, name + "_"), rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("var", {"order": 2}),
        ("var", {"shared": ("ar_coefs",)}),
        ("dynamics", {"order": 2, "noise_type": "spherical"}),
        ("dynamics", {"shared": ("ar_coefs", "intercepts"), "noise_type": "diag"}),
        (
            "observations",
            {
                "fixed": {
                    "loadings": [[nan], [0.5], [nan]],
                    "noise_covariance": np.eye(3),
                }
            },
        ),
        (
            "observations",
            {"shared": ("loadings", "state_covariances"), "noise_type": "diag"},
        ),
    ],
    ids=str,
)
def test_fit_with_gaps_reaches_a_maximum(name, settings):
    """Known regimes make the E-step exact."""
    X, regimes = make_switching(
        200, 3, model=name, state_dim=1, stay_probability=0.9, noise=1, random_state=1
    )
    X = with_gaps(X, 0.1)
    model = SwitchingStateSpace(model=name, state_dim=1, tol=1e-13, **settings)
    model.fit(X, regimes=regimes)
    assert largest_derivative(model, X, regimes) < 0.05
    assert np.diff(model.log_likelihood_history_).min() > -1e-12


def test_m_step_with_gaps_equals_numerical_maximisation():
    arrays = random_parameters("dynamics", regimes=1, dim=1)
    model = SwitchingStateSpace.from_parameters("dynamics", **arrays)
    X = with_gaps(model.sample(20, random_state=0)[0], 0.3)
    _, mean, covariance = path_posterior("dynamics", arrays, X, [0] * 20)
    lower = np.tril_indices(3)

    def loss(vector):
        """Minus the expected log density of the rows, given the states."""
        root = np.zeros((3, 3))
        root[lower] = vector[6:]
        to_errors = np.hstack([-np.kron(np.eye(20), vector[:3, None]), np.eye(60)])
        errors = to_errors @ mean - np.tile(vector[3:6], 20)
        moments = to_errors @ covariance @ to_errors.T + np.outer(errors, errors)
        scatter = np.einsum("tatb->ab", moments.reshape(20, 3, 20, 3))
        return (
            np.trace(root @ scatter @ root.T) / 2
            - 20 * np.log(abs(np.diag(root))).sum()
        )

    best = minimize(loss, np.r_[np.zeros(6), np.eye(3)[lower]], tol=1e-9).x
    old = check_parameters(KINDS["dynamics"], arrays)
    statistics = expect(Rows(X, np.array([0, 20])), old, Smoother(True))
    new = m_step(old, statistics, read_constraints(model, old.sizes))
    root = np.zeros((3, 3))
    root[lower] = best[6:]
    assert_allclose(np.r_[new.loadings.ravel(), new.intercepts[0]], best[:6], atol=1e-4)
    assert_allclose(new.noise_covariance, np.linalg.inv(root.T @ root), atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("gaps", [False, True])
def test_simulated_model_is_recovered_in_order(name, gaps):
    X, regimes, truth = simulate(1500, 4, model=name, random_state=2)
    X = with_gaps(X, 0.1) if gaps else X
    model = SwitchingStateSpace(model=name, n_init=2, tol=1e-3, random_state=0).fit(X)
    assert (model.predict(X) == regimes).mean() > (
        truth.predict(X) == regimes
    ).mean() - 0.02
    assert model.score(X) > truth.score(X)
    conditional = model.set_params(initial_state="conditional").filter(X)
    assert model.log_likelihood_ == pytest.approx(conditional.log_likelihood, abs=1e-7)
    assert_allclose(
        model.regime_moments().correlation, truth.regime_moments().correlation, atol=0.2
    )
    assert_allclose(model.startprob_ @ model.transmat_, model.startprob_)
    assert_allclose(model.occupancy_, model.predict_proba(X).mean(axis=0), atol=1e-3)


def test_one_regime_var_is_least_squares():
    X, _ = make_switching(200, 3, n_components=1, model="var", order=2, random_state=0)
    model = SwitchingStateSpace(1, model="var", order=2).fit(X + 50)
    design = np.column_stack([X[1:-1] + 50, X[:-2] + 50, np.ones(198)])
    coefs = np.linalg.lstsq(design, X[2:] + 50)[0]
    assert_allclose(
        np.hstack([*model.ar_coefs_[0], model.intercepts_.T]), coefs.T, atol=1e-8
    )
    residuals = X[2:] + 50 - design @ coefs
    assert_allclose(model.state_covariances_[0], residuals.T @ residuals / 198)


@pytest.mark.parametrize("name", MODELS)
def test_fit_is_equivariant_to_each_channels_unit_and_zero(name):
    X = with_gaps(make_switching(300, 3, model=name, random_state=0)[0], 0.05)
    scale = np.array([1e-9, -3.0, 1e9])
    shift = scale * [100, -7, 1e3]
    model = SwitchingStateSpace(model=name, n_init=2, tol=1e-3, random_state=0)
    plain, moved = clone(model).fit(X), model.fit(X * scale + shift)
    assert_allclose(
        moved.predict_proba(X * scale + shift), plain.predict_proba(X), atol=1e-7
    )
    assert_allclose(
        (moved.impute(X * scale + shift) - shift) / scale, plain.impute(X), atol=1e-7
    )
    assert_allclose(
        moved.regime_moments().covariance / np.outer(scale, scale),
        plain.regime_moments().covariance,
        atol=1e-7,
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_few_known_regimes_name_the_rest(name):
    X, regimes = make_switching(500, 4, model=name, random_state=0)
    known = np.where(np.arange(500) % 25 == 0, 1 - regimes, -1)
    model = SwitchingStateSpace(model=name, n_init=2, tol=1e-3, random_state=0)
    assert (model.fit(X, regimes=known).predict(X) == 1 - regimes).mean() > 0.9


def test_all_known_regimes_give_each_its_sample_moments():
    X, regimes = make_switching(300, 2, model="var", order=0, random_state=0)
    model = SwitchingStateSpace(model="var", order=0).fit(X, regimes=regimes)
    for j in range(2):
        assert_allclose(model.intercepts_[j], X[regimes == j].mean(axis=0))
        assert_allclose(
            model.state_covariances_[j], np.cov(X[regimes == j].T, bias=True)
        )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("transmat", [None, [[nan, nan], [0, nan]]])
def test_a_regime_that_is_never_left(name, transmat):
    _, _, truth = simulate(1, 4, model=name, random_state=0)
    truth.transmat_ = np.eye(2)
    parts = []
    for truth.startprob_ in ([0, 1], [1, 0]):
        parts.append(truth.sample(200, random_state=0)[0])
    X = np.vstack(parts)
    fixed = transmat and {"transmat": transmat}
    model = SwitchingStateSpace(
        model=name, fixed=fixed, n_init=2, tol=1e-3, random_state=0
    )
    late = model.fit(X).predict(X) == (1 if fixed else 0)
    assert (late == (np.arange(400) >= 200)).mean() > 0.97
    if fixed:
        assert_array_equal(model.transmat_[1], [0, 1])
        assert_array_equal(model.startprob_, [0.5, 0.5])
        assert model.expected_durations_[1] == np.inf


@unconverged
@pytest.mark.parametrize("name", MODELS)
def test_stability_bound_holds(name):
    X = np.random.default_rng(0).normal(size=(200, 2)).cumsum(axis=0)
    model = SwitchingStateSpace(
        1, model=name, order=2, max_spectral_radius=0.8, max_iter=15, random_state=0
    )
    assert 0.79 < spectral_radius(model.fit(X).ar_coefs_)[0] <= 0.8
    assert np.diff(model.log_likelihood_history_).min() > -1e-12


@unconverged
@pytest.mark.parametrize("name", MODELS)
def test_warm_start_continues(name):
    X, _ = make_switching(300, 3, model=name, random_state=0)
    model = SwitchingStateSpace(
        model=name, n_init=1, max_iter=3, warm_start=True, random_state=0
    )
    before = model.fit(X).score(X)
    assert model.set_params(max_iter=1).fit(X).score(X) > before
    assert model.n_iter_ == 1
    with pytest.raises(ValueError, match="warm_start"):
        model.set_params(order=2).fit(X)


@pytest.mark.parametrize("name", MODELS)
def test_annealing_ends_at_the_same_optimum(name):
    X, _ = make_switching(400, 4, model=name, random_state=0)
    plain = SwitchingStateSpace(
        model=name, noise_type="spherical", n_init=1, tol=1e-4, random_state=0
    )
    annealed = clone(plain).set_params(anneal=0.5).fit(X)
    assert annealed.score(X) == pytest.approx(plain.fit(X).score(X), abs=1e-3)
    assert annealed.n_iter_ > 10
    assert annealed.log_likelihood_history_[0] != plain.log_likelihood_history_[0]


def test_an_em_step_that_loses_is_not_taken(monkeypatch):
    calls = []

    def worsening(parameters, statistics, constraints):
        calls.append(None)
        new = m_step(parameters, statistics, constraints)
        return replace(new, intercepts=new.intercepts + 0.3 * (len(calls) > 2))

    monkeypatch.setattr("skssm.switching._fit.problem.m_step", worsening)
    X, _ = make_switching(300, 2, model="var", random_state=0)
    model = SwitchingStateSpace(model="var", n_init=1, random_state=0).fit(X)
    assert len(calls) == 3
    assert np.diff(model.log_likelihood_history_).min() > 0
    assert largest_derivative(model, X) < 0.5


def test_a_gradient_that_leads_nowhere_warns(monkeypatch):
    def swamped(*call):
        partials = differentiate(*call)
        noise = -1e4 * partials.get("noise_covariance", 0)
        return partials | {"noise_covariance": noise}

    X, _ = make_switching(300, 3, model="dynamics", random_state=0)
    monkeypatch.setattr("skssm.switching._model.inference.differentiate", swamped)
    with pytest.warns(ConvergenceWarning, match="Rounding errors"):
        SwitchingStateSpace(model="dynamics", n_init=1, random_state=0).fit(X)


def test_a_step_far_too_long_is_shortened_though_its_loss_is_bounded(monkeypatch):
    def evaluate(problem, vector, origin):  # the peak is at 1e-7
        return SimpleNamespace(value=-min(1e14 * (vector[0] - 1e-7) ** 2, 100))

    monkeypatch.setattr("skssm.switching._fit.run._evaluate", evaluate)
    run = SimpleNamespace(vector=0, value=-1, gradient=np.array([2e7]), parameters=None)
    assert _line_search(None, run, np.ones(1)).value > -1


def test_an_unconverged_fit_warns():
    X, _ = make_switching(100, 2, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SwitchingStateSpace(max_iter=2, n_init=1, random_state=0).fit(X)
    assert (model.n_iter_, model.converged_) == (2, False)


def test_equal_noises_are_ordered_by_mean():
    rng = np.random.default_rng(0)
    X = (np.repeat([5, -5, 0], 60) + rng.normal(size=180))[:, None]
    model = SwitchingStateSpace(
        3, model="var", order=0, shared="state_covariances", random_state=0
    )
    assert_allclose(model.fit(X).intercepts_[:, 0], [-5, 0, 5], atol=0.3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        # Transitions, lags, innovations, intercepts, loadings, noise, less the bases.
        ("var", {}, 2 + 18 + 12 + 6),
        ("var", {"order": 0, "noise_type": "spherical", "fit_intercept": False}, 2 + 2),
        (
            "var",
            {"shared": ("ar_coefs", "transmat"), "noise_type": "diag"},
            1 + 9 + 6 + 6,
        ),
        ("var", {"fixed": {"transmat": [[nan, nan], [0, nan]]}}, 1 + 18 + 12 + 6),
        ("dynamics", {}, 2 + 8 + 6 + 6 + 6 + 6 - 4),
        ("observations", {"noise_type": "diag"}, 2 + 8 + 6 + 6 + 12 + 3 - 8),
        ("observations", {"shared": ("loadings",)}, 2 + 8 + 6 + 6 + 6 + 6 - 4),
        # Constraints that only pick a basis remove nothing.
        ("observations", {"fixed": {"state_covariances": np.eye(2)}}, 32),
        ("observations", {"shared": ("state_covariances",)}, 32),
        ("dynamics", {"fixed": {"loadings": [[1, 0], [0, 1], [nan, nan]]}}, 30),
        ("dynamics", {"fixed": {"loadings": [[1, 0], [0, 1], [0, nan]]}}, 29),
    ],
    ids=str,
)
def test_parameters_are_counted_if_free_and_identified(name, settings, expected):
    X, _ = make_switching(300, 3, model=name, random_state=0)
    model = SwitchingStateSpace(
        model=name, n_init=1, max_iter=2, random_state=0, **settings
    )
    assert model.fit(X).n_parameters_ == expected


def test_bic_picks_the_true_order_in_any_units():
    X, _ = make_switching(600, 2, model="var", order=2, random_state=0)
    models = [
        SwitchingStateSpace(model="var", order=p, n_init=2, random_state=0)
        for p in (1, 2, 3)
    ]
    plain, scaled = ([m.fit(data).bic(data) for m in models] for data in (X, 1e9 * X))
    assert np.argmin(plain) == 1
    assert_allclose(np.diff(plain), np.diff(scaled), atol=1e-6)
