"""The vector of free parameters, and the exact gradient along it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from switching.oracle import MODELS, random_parameters, with_gaps

from skssm import SwitchingStateSpace
from skssm.switching._fit.free_parameters import FreeParameters
from skssm.switching._fit.preconditioner import Preconditioner
from skssm.switching._fit.quasi_newton import InverseHessian
from skssm.switching._fit.scaling import Scaling
from skssm.switching._input.parameters import check_parameters
from skssm.switching._input.settings import read_constraints
from skssm.switching._model.inference import Smoother, differentiate, expect, infer
from skssm.switching._model.kinds import KINDS
from skssm.switching._model.rows import Rows
from skssm.switching._model.stationary import root_gradients, spectral_radius

nan = np.nan
HIDDEN = MODELS[:2]


def problem(name, sizes=None, gaps=0.0, known=False, inputs=False, **settings):
    """Two short sequences, and parameters that obey the settings."""
    rng, arrays = np.random.default_rng(0), random_parameters(name, **(sizes or {}))
    model = SwitchingStateSpace.from_parameters(name, **arrays)
    X, regimes = model.sample(30, random_state=0)
    X, count = with_gaps(X, gaps) if gaps else X, model.n_components
    known = np.where(rng.random(30) < 0.3, regimes, -1) if known else None
    rows = Rows(X, np.array([0, 18, 30]), known)
    if inputs:
        arrays["exog_coefs"] = rng.normal(size=(count, X.shape[1], 2)) / 3
        arrays["transition_slopes"] = rng.normal(size=(count, count, 1))
        exog, covariates = rng.normal(size=(30, 2)) + 1, rng.normal(size=(30, 1))
        rows = replace(rows, inputs=np.c_[exog, np.ones(30)], covariates=covariates)
    parameters = check_parameters(KINDS[name], arrays)
    constraints = read_constraints(model.set_params(**settings), parameters.sizes)
    scaling = Scaling(rows, constraints)
    return (
        scaling.rows,
        FreeParameters(scaling.constraints),
        scaling.start_from(parameters),
    )


def check_gradient(rows, free, parameters, rtol=2e-6):
    def log_likelihood(vector):
        moved = free.unpack(vector, parameters)
        return np.sum(infer(rows, moved, None).chain.log_likelihoods)

    vector = free.pack(parameters)
    unpacked = free.unpack(vector, parameters)
    for name, array in unpacked.arrays().items():
        assert_allclose(array, parameters.arrays()[name], rtol=1e-8, atol=1e-10)
    found = free.gradient(vector, unpacked, differentiate(rows, unpacked))
    # A random direction within each parameter misses no entry, and is quick.
    rng = np.random.default_rng(1)
    for name, places in free.positions.items():
        step = 1e-5 * rng.normal(size=free.size) * np.isin(np.arange(free.size), places)
        expected = (log_likelihood(vector + step) - log_likelihood(vector - step)) / 2
        assert found @ step == pytest.approx(expected, rel=rtol, abs=1e-5 * rtol), name


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize(
    ("regimes", "order", "dim", "channels"),
    [
        (1, 2, 2, 3),
        (2, 1, 1, 1),
        (2, 1, 2, 3),
        (3, 2, 3, 4),
        (2, 1, 4, 2),
        (5, 3, 5, 6),
    ],
)
def test_gradient_of_kims_filter(name, gaps, regimes, order, dim, channels):
    sizes = {"regimes": regimes, "order": order, "dim": dim, "channels": channels}
    check_gradient(*problem(name, sizes, gaps))


SETTINGS = [
    {"known": True},
    {"inputs": True},
    {"inputs": True, "shared": ("exog_coefs", "transmat")},
    {"noise_type": "diag", "shared": ("ar_coefs", "intercepts")},
    {"noise_type": "spherical", "shared": ("state_covariances", "transmat")},
    {"fixed": {"transmat": [[nan, nan], [0, 1]]}},
    {"fixed": {"startprob": [0.3, nan], "intercepts": [1, nan, nan]}},
]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_gradient_under_constraints(name, settings):
    check_gradient(*problem(name, gaps=0.15, **settings))


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.parametrize(
    "fixed",
    [
        {"loadings": [[1, 0], [nan, 1], [nan, nan]]},
        {"state_covariances": [[0, nan], [nan, nan]]},
        {"state_covariances": [[1, nan], [nan, nan]], "initial_means": [1, 2]},
        {"noise_covariance": [[nan, nan, 0], [nan, nan, 0], [0, 0, 1]]},
        {"initial_covariances": np.eye(2)},
        {"ar_coefs": [[[1, 0], [0, nan]]]},  # a diffuse start
    ],
    ids=str,
)
def test_gradient_with_fixed_entries_of_a_hidden_state(name, fixed):
    rows, free, parameters = problem(name, fixed=fixed)
    check_gradient(rows, free, parameters, 1e-3 if "ar_coefs" in fixed else 2e-6)


def test_gradient_through_a_partly_fixed_start():
    fixed = {"startprob": [0.2, nan, nan]}
    check_gradient(*problem("var", {"regimes": 3}, fixed=fixed))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_preconditioner_is_positive_definite(name, settings):
    rows, free, parameters = problem(name, **settings)
    precondition = Preconditioner(
        free, parameters, expect(rows, parameters, Smoother(True))
    )
    matrix = np.array([precondition(unit) for unit in np.eye(free.size)])
    assert_allclose(matrix, matrix.T, atol=1e-9)
    assert np.linalg.eigvalsh(matrix).min() > 0


def test_inverse_hessian_is_that_of_bfgs():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5, 9))
    hessian, vectors = root @ root.T / 9, rng.normal(size=(4, 5))
    found = InverseHessian(lambda gradient: gradient, 5)
    for step in np.diff(vectors, axis=0):
        found.update(step, hessian @ step)
    expected = found.scale * np.eye(5)
    for step in np.diff(vectors, axis=0):
        drop = hessian @ step
        turn = np.eye(5) - np.outer(step, drop) / (step @ drop)
        expected = turn @ expected @ turn.T + np.outer(step, step) / (step @ drop)
    assert_allclose([found(unit) for unit in np.eye(5)], expected)
    gradient = rng.normal(size=5)
    assert gradient @ found.direction(gradient, gradient[None]) == pytest.approx(
        0, abs=1e-7
    )
    assert_allclose(found.direction(gradient, -gradient[None]), expected @ gradient)


@pytest.mark.parametrize("seed", range(4))
def test_direction_in_which_a_root_grows(seed):
    lags = random_parameters("dynamics", seed, regimes=1, order=2)["ar_coefs"]
    ((_, found),) = root_gradients(lags, spectral_radius(lags) - 1e-9)
    steps = 1e-6 * np.eye(lags.size).reshape(-1, *lags.shape[1:])
    expected = spectral_radius(lags + steps) - spectral_radius(lags - steps)
    assert_allclose(
        found.ravel() / np.linalg.norm(found),
        expected / np.linalg.norm(expected),
        atol=1e-6,
    )


@pytest.mark.parametrize("name", HIDDEN)
def test_the_gradient_survives_a_nearly_singular_noise(name):
    arrays = random_parameters(name, dim=3)
    # One direction of the state is all but known, and the others are very uncertain.
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    arrays["state_covariances"] = [axes * [k, 1e3, 1e-6] @ axes.T for k in (1, 30)]
    arrays["ar_coefs"] = np.tile(0.9 * np.eye(3), (2, 1, 1, 1))
    arrays["noise_covariance"] = 1e-6 * np.eye(3)
    X = SwitchingStateSpace.from_parameters(name, **arrays).sample(100, 0)[0]
    rows, parameters = (
        Rows(X, np.array([0, 100])),
        check_parameters(KINDS[name], arrays),
    )

    def log_likelihood(factor):
        moved = replace(parameters, noise_covariance=factor * 1e-6 * np.eye(3))
        return np.sum(infer(rows, moved, None).chain.log_likelihoods)

    found = 1e-6 * differentiate(rows, parameters)["noise_covariance"].trace()
    expected = (log_likelihood(1.001) - log_likelihood(0.999)) / 0.002
    assert found == pytest.approx(expected, abs=0.01)


def test_a_ridge_of_many_directions_is_climbed_in_few_steps():
    curvatures = np.geomspace(1e-5, 1, 150)
    known, x, n_steps = InverseHessian(lambda g: g, 150, True), curvatures**-0.5, 0
    while curvatures @ x**2 > 1e-3:
        step = known(-curvatures * x)
        known.update(step, curvatures * step)
        x, n_steps = x + step, n_steps + 1
    assert n_steps < 430


def test_the_quietest_regime_sets_the_step_of_the_noise():
    arrays = random_parameters("observations", dim=1, channels=1)
    arrays["state_covariances"] = np.reshape([0.01, 1e6], (2, 1, 1))
    model = SwitchingStateSpace.from_parameters("observations", **arrays)
    rows = Rows(model.sample(300, random_state=0)[0], np.array([0, 300]))
    parameters = check_parameters(KINDS["observations"], arrays)
    free = FreeParameters(read_constraints(model, parameters.sizes))
    vector, place = free.pack(parameters), free.positions["noise_covariance"].item()
    unit = np.eye(free.size)[place]

    def slope(vector):
        moved = free.unpack(vector, parameters)
        return free.gradient(vector, moved, differentiate(rows, moved))[place]

    curvature = (slope(vector - 1e-4 * unit) - slope(vector + 1e-4 * unit)) / 2e-4
    sums = expect(rows, parameters, Smoother(True))
    assert 0.2 < curvature * Preconditioner(free, parameters, sums)(unit)[place] < 5
