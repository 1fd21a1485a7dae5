"""The filter and the smoothers, against plain NumPy and against exact posteriors."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from switching.oracle import (
    MODELS,
    enumerate_paths,
    kim,
    random_model,
    random_parameters,
    stacked_form,
    with_gaps,
)

from skssm import SwitchingStateSpace

build = partial(SwitchingStateSpace.from_parameters, initial_state="conditional")
CYCLE = {"startprob": np.array([0.0, 1.0]), "transmat": np.array([[0.0, 1], [1, 0]])}
# Regimes, order, state dimension and channels: each unrolled shape, and BLAS sizes.
SIZES = [
    (2, 1, 1, 1),
    (2, 1, 2, 3),
    (3, 1, 2, 2),
    (2, 2, 2, 4),
    (2, 3, 1, 2),
    (3, 1, 4, 5),
    (1, 2, 3, 3),
    (2, 3, 5, 24),
    (2, 1, 3, 2),
]


@pytest.mark.parametrize("name", MODELS[:2])
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("gaps", [False, True])
def test_kernel_agrees_with_plain_recursions(name, sizes, gaps):
    parameters = random_parameters(name, 1, *sizes)
    model = build(name, smoother="kim", **parameters)
    X = model.sample(8, random_state=0)[0]
    X = with_gaps(X, 0.4) if gaps else X
    expected = kim(name, parameters, X)
    filtered, smoothed = model.filter(X), model.smooth(X)
    assert_allclose(filtered.log_likelihoods, expected.log_likelihoods, atol=1e-9)
    assert_allclose(filtered.proba, expected.filtered_proba, atol=1e-9)
    assert_allclose(filtered.states, expected.filtered_states, atol=1e-9)
    assert_allclose(smoothed.proba, expected.proba, atol=1e-9)
    assert_allclose(smoothed.states, expected.states, atol=1e-8)
    lookahead = model.set_params(smoother="lookahead").predict_proba(X)
    assert_allclose(
        lookahead, kim(name, parameters, X, lookahead=True).proba, atol=1e-9
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("smoother", ["lookahead", "kim"])
@pytest.mark.parametrize(("order", "channels"), [(1, 3), (2, 3), (3, 9), (1, 36)])
def test_a_forced_path_with_gaps_is_exact(name, smoother, order, channels):
    parameters = random_parameters(name, order=order, channels=channels) | CYCLE
    model = build(name, smoother=smoother, **parameters)
    X = with_gaps(model.sample(8, random_state=0)[0], 0.3)
    exact, found = enumerate_paths(name, parameters, X), model.smooth(X)
    scored = slice(-len(exact.proba), None)
    assert_allclose(found.log_likelihood, exact.log_likelihood, rtol=1e-10)
    assert_allclose(found.proba[scored], exact.proba, atol=1e-12)
    assert_allclose(found.states[scored], exact.states, atol=1e-9)
    assert_allclose(found.covariances[scored], exact.covariances, atol=1e-9)
    assert_allclose(model.impute(X)[scored], exact.rows, atol=1e-9)


def test_var_fills_gaps_in_the_rows_that_it_conditions_on():
    model = build(
        "var",
        transmat=[[1.0]],
        ar_coefs=[[[[0.5]]]],
        state_covariances=[[[1.0]]],
        initial_means=[[2.0]],
        initial_covariances=[[[4.0]]],
    )
    X = [[np.nan], [3.0]]
    # The second row has variance 1 + 4 / 4, and covariance 4 / 2 with the first.
    assert_allclose(model.impute(X), [[2 + 2 / 2 * (3 - 1)], [3]])
    assert_allclose(model.smooth(X).covariances[0], 4 - 2**2 / 2)
    assert_allclose(model.filter(X).states[0], 2)


def test_var_smooths_a_gap_beside_a_missing_lag_that_has_no_variance():
    model = build(
        "var",
        transmat=[[1.0]],
        ar_coefs=[[[[0.5]], [[0.25]]]],
        state_covariances=[[[1.0]]],
        initial_means=[[2.0]],
        initial_covariances=[[[0.0]]],
    )
    posterior = model.smooth([[4.0], [np.nan], [np.nan], [4.0]])
    # The third row is N(2, 1). The last has mean 1.5, variance 1.25 and covariance 0.5.
    assert_allclose(posterior.states[:, 0], [4, 2, 2 + 0.5 / 1.25 * (4 - 1.5), 4])
    assert_allclose(posterior.covariances[:, 0, 0], [0, 0, 1 - 0.5**2 / 1.25, 0])


@pytest.mark.parametrize("name", MODELS)
def test_approximation_is_close_to_enumeration(name):
    errors = {"kim": [], "lookahead": []}
    for seed in range(3):
        parameters = random_parameters(name, seed, channels=2)
        X = with_gaps(
            build(name, **parameters).sample(7, random_state=seed)[0], seed=seed
        )
        exact = enumerate_paths(name, parameters, X)
        for smoother, found in errors.items():
            posterior = build(name, smoother=smoother, **parameters).smooth(X)
            found.append(
                np.abs(posterior.proba[-len(exact.proba) :] - exact.proba).mean()
            )
            assert posterior.log_likelihood == pytest.approx(
                exact.log_likelihood, abs=0.05
            )
            # The states' error is small beside their own uncertainty.
            misses = np.square(posterior.states[-len(exact.proba) :] - exact.states)
            assert misses.sum() < 0.1 * np.einsum("...aa->...", exact.covariances).sum()
    assert np.mean(errors["lookahead"]) < min(0.02, 0.6 * np.mean(errors["kim"]))


@pytest.mark.parametrize(("order", "gaps"), [(0, False), (0, True), (2, False)])
def test_var_is_exact_when_no_lag_is_missing(order, gaps):
    parameters = random_parameters("var", order=order)
    model = build("var", **parameters)
    X = model.sample(7, random_state=0)[0]
    X = with_gaps(X) if gaps else X
    exact, found = enumerate_paths("var", parameters, X), model.smooth(X)
    assert_allclose(found.log_likelihood, exact.log_likelihood)
    assert_allclose(found.proba[order:], exact.proba, atol=1e-12)
    assert_allclose(found.states[order:], exact.states, atol=1e-10)
    assert_allclose(found.covariances[order:], exact.covariances, atol=1e-10)
    assert_array_equal(
        found.proba[:order], [found.proba[order]] * order or np.empty((0, 2))
    )
    assert (model.transform(X)[:order] == model.startprob_).all()
    assert (found.log_likelihoods[:order] == 0).all()


def test_var_with_gaps_filters_like_a_state_that_is_seen_without_noise():
    parameters = random_parameters("var") | {"intercepts": np.zeros((2, 3))}
    model = build("var", **parameters)
    X = with_gaps(model.sample(20, random_state=0)[0], 0.4)
    X[0] = 1
    parameters |= {
        "loadings": np.eye(3),
        "noise_covariance": 1e-12 * np.eye(3),
        "initial_means": parameters["ar_coefs"][:, 0] @ X[0],
        "initial_covariances": parameters["state_covariances"],
    }
    expected, found = kim("dynamics", parameters, X[1:]), model.filter(X)
    assert_allclose(found.log_likelihoods[1:], expected.log_likelihoods, atol=1e-8)
    assert_allclose(found.states[1:], expected.filtered_states, atol=1e-8)


def test_var_smooths_isolated_gaps_exactly():
    parameters = random_parameters("var")
    model = build("var", **parameters)
    X = model.sample(8, random_state=0)[0]
    X[2], X[5, 1] = np.nan, np.nan
    exact, found = enumerate_paths("var", parameters, X), model.smooth(X)
    assert_allclose(found.proba[1:], exact.proba, atol=1e-12)
    assert_allclose(found.states[1:], exact.states, atol=1e-10)
    assert_allclose(found.covariances[1:], exact.covariances, atol=1e-10)


def test_var_agrees_with_statsmodels():
    parameters = random_parameters("var", channels=1)
    del parameters["startprob"]
    model = build("var", **parameters)
    X = model.sample(100, random_state=0)[0]
    peer = MarkovRegression(X[1:], 2, exog=X[:-1], switching_variance=True)
    arrays = [
        model.transmat_[:, 0],
        model.intercepts_,
        model.ar_coefs_,
        model.state_covariances_,
    ]
    expected = peer.smooth(np.concatenate(arrays, axis=None))
    assert_allclose(model.filter(X).log_likelihood, expected.llf)
    assert_allclose(
        model.predict_proba(X)[1:], expected.smoothed_marginal_probabilities
    )


@pytest.mark.parametrize("name", MODELS)
def test_sufficient_statistics_are_the_exact_moments(name):
    parameters = random_parameters(name, order=2) | CYCLE
    model = build(name, **parameters)
    X = with_gaps(model.sample(9, random_state=0)[0], 0.3)
    exact, form = enumerate_paths(name, parameters, X), stacked_form(name, parameters)
    found, regimes = model.sufficient_statistics(X), exact.proba.argmax(axis=1)
    size, dim = len(form.m[0]), model.ar_coefs_.shape[2]

    def moment(times, *blocks):
        return sum(
            exact.moments[np.ix_(*(block(t) for block in blocks))] for t in times
        )

    for j in range(2):
        start = j * form.d * (name == "observations") + np.arange(2 * dim)
        own = np.flatnonzero(regimes == j)
        steps = {"observations": range(1, 9), "dynamics": own[own > 0], "var": own}[
            name
        ]

        def x(t, start=start):
            return t * size + start[:dim]

        def lags(t, start=start):
            return t * size + start + (dim if name == "var" else -size)

        def y(t):
            return len(regimes) * size + 3 * t + np.arange(3)

        assert_allclose(found.sum_next[j], moment(steps, x, x), atol=1e-9)
        assert_allclose(found.sum_cross[j], moment(steps, x, lags), atol=1e-9)
        assert_allclose(found.sum_lag[j], moment(steps, lags, lags), atol=1e-9)
        assert_allclose(found.sum_xx[j], moment(own, x, x), atol=1e-9)
        assert_allclose(found.sum_xy[j], moment(own, x, y), atol=1e-9)
    assert_allclose(found.first_moment[1], moment([0], x, x), atol=1e-9)
    assert found.transition_counts.sum() == pytest.approx(len(regimes) - 1)


@pytest.mark.parametrize("name", MODELS)
def test_filtered_outputs_never_see_the_future(name):
    model = random_model(name, order=2)
    X = with_gaps(model.sample(30, random_state=0)[0], 0.3)
    whole = model.filter(X)
    assert_array_equal(model.transform(X), whole.proba)
    for end in (1, 2, 3, 16, 17, 29):
        past = model.filter(X[:end])
        for field in ("proba", "states", "covariances", "log_likelihoods"):
            assert_allclose(
                getattr(past, field), getattr(whole, field)[:end], atol=1e-12
            )


def test_a_regime_is_not_lost_to_underflow():
    """An outlier makes the first regime e^-4000 as likely, and it cannot be entered."""
    model = build(
        "var",
        startprob=[1, 0],
        transmat=[[0.99, 0.01], [0, 1]],
        state_covariances=[[[1.0]], [[1e4]]],
    )
    X = np.zeros((2000, 1))
    X[1] = 90
    assert model.transform(X)[2, 0] == 0
    assert (model.predict(X) == 0).all()


def test_damping_keeps_the_smoother_bounded():
    largest = {"kim": 0, "lookahead": 0}
    for seed in range(20):
        parameters = random_parameters("dynamics", seed, order=3)
        values, vectors = np.linalg.eigh(parameters["state_covariances"])
        parameters["state_covariances"] = (
            vectors * (values * [1e-8, 1])[:, None]
        ) @ vectors.mT
        X = build("dynamics", **parameters).sample(100, random_state=seed)[0]
        for smoother in largest:
            states = build("dynamics", smoother=smoother, **parameters).smooth(X).states
            largest[smoother] = max(largest[smoother], np.abs(states).max())
    assert largest["lookahead"] < 10 < largest["kim"]


@pytest.mark.parametrize("name", MODELS[:2])
def test_equal_regimes_are_not_damped(name):
    single = random_parameters(name, regimes=1, order=2)
    double = {
        k: v if v.shape[0] != 1 else v.repeat(2, axis=0) for k, v in single.items()
    }
    double |= {"startprob": [0.5, 0.5], "transmat": np.eye(2)}
    X = build(name, **single).sample(30, random_state=0)[0]
    expected, found = (build(name, **p).smooth(X) for p in (single, double))
    assert_allclose(found.log_likelihood, expected.log_likelihood)
    if name == "dynamics":
        assert_allclose(found.states, expected.states, atol=1e-10)


def test_a_state_without_noise_is_allowed():
    """With no innovations and a known start, the state is the recursion itself."""
    model = build(
        "dynamics",
        transmat=[[1.0]],
        ar_coefs=[[[[0.5]]]],
        state_covariances=[[[0.0]]],
        loadings=[[1.0]],
        noise_covariance=[[1.0]],
        initial_means=[[8.0]],
    )
    assert_allclose(model.smooth(np.zeros((4, 1))).states[:, 0], [8, 4, 2, 1])


@pytest.mark.parametrize("name", MODELS)
def test_score_is_a_weighted_mean_over_scored_rows(name):
    model = random_model(name, order=2).set_params(initial_state="conditional")
    X = with_gaps(model.sample(20, random_state=0)[0])
    terms, weights = model.filter(X).log_likelihoods, np.arange(20.0)
    scored = ~np.isnan(X).all(axis=1) & (np.arange(20) >= 2 * (name == "var"))
    assert_array_equal(terms != 0, scored)
    assert_allclose(model.score(X), terms[scored].mean())
    assert_allclose(
        model.score(X, sample_weight=weights),
        np.average(terms, weights=weights * scored),
    )
    n_rows, count = (~np.isnan(X).all(axis=1)).sum(), model.n_parameters_
    assert_allclose(model.aic(X), -2 * n_rows * model.score(X) + 2 * count)
    assert_allclose(model.bic(X) - model.aic(X), (np.log(n_rows) - 2) * count)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("smoother", ["lookahead", "kim"])
def test_probabilities_need_no_smoothing_of_the_states(name, smoother):
    model = random_model(name, smoother=smoother, regimes=3, order=2)
    X = with_gaps(model.sample(40, random_state=0)[0], 0.1)
    assert_allclose(model.predict_proba(X), model.smooth(X).proba, atol=1e-14)
