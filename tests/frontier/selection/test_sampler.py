"""The sampler and its surrogate, against enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from frontier.oracle import EXTENDED, MODELS, simulate
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from skssm import StochasticFrontierSelector
from skssm.datasets import make_frontier
from skssm.frontier._selection import sampler
from skssm.frontier._selection.chains import GibbsChain
from skssm.frontier._selection.moves import make_moves
from skssm.frontier._selection.space import Space, as_subsets
from skssm.frontier._selection.surrogate import Surrogate

pytestmark = pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")


def sampled_and_exact(X, y, **settings):
    return (
        StochasticFrontierSelector(search=search, **settings).fit(X, y)
        for search in ("sampler", "exhaustive")
    )


def assert_agrees(sampled, exact, atol=0.01):
    errors = np.abs(sampled.inclusion_probabilities_ - exact.inclusion_probabilities_)
    assert sampled.converged_
    assert errors.max() < atol
    assert (errors < 4 * sampled.inclusion_std_errors_ + 1e-3).all()
    assert sampled.models()["columns"][0] == exact.models()["columns"][0]


def weak_columns(n_rows, n_columns, seed=0):
    """Return data whose weight is spread over most subsets."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1))
    errors = rng.normal(0, 0.3, n_rows) - np.abs(rng.normal(0, 0.7, n_rows))
    return X, X.sum(axis=1) * 0.8 / np.sqrt(n_rows) + errors


def test_chains_draw_from_the_surrogate():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 8))
    values[:, 6] = values[:, 0] - values[:, 1]
    owners = np.array([0, 1, 2, 2, 3, 4, 5])
    space = Space.of(owners, np.zeros(6, bool), [(4, 3), (4, 2)])
    surrogate = Surrogate(
        gram=values.T @ values,
        first_term=np.array([0, 1, 2, 4, 5, 6, 7]),
        power=np.linspace(3, 2, 6),
        column_score=rng.normal(size=6) / 2,
        min_squares=1e-12,
    )
    masks = space.masks(list(range(64)))
    scores = np.full(64, -np.inf)
    for subset, mask in enumerate(masks):
        terms = values[:, :-1][:, mask[owners]]
        k, (coef, _, rank, _) = terms.shape[1], np.linalg.lstsq(terms, values[:, -1])
        if rank == k <= 5 and mask[4] <= mask[2] & mask[3]:
            squares = np.sum((values[:, -1] - terms @ coef) ** 2)
            scores[subset] = mask @ surrogate.column_score
            scores[subset] -= surrogate.power[k] * np.log(squares)
    moves = make_moves(space, surrogate.similarity(), [0b100011], rng)
    seeds = rng.integers(2**63, size=4, dtype=np.uint64)
    draws, log_squares = GibbsChain(surrogate, moves).run(
        masks[[0] * 4], seeds, 10_000, np.full(4, 20)
    )
    subsets = as_subsets(draws.reshape(-1, 6))
    assert_allclose(surrogate.scores(draws, log_squares).ravel(), scores[subsets])
    assert_allclose(
        np.bincount(subsets, minlength=64) / 40_000, softmax(scores), atol=0.007
    )


ERROR_MODELS = {name: m for name, m in MODELS.items() if "clustered" not in name} | {
    name: EXTENDED[name]
    for name in ("rayleigh", "wang", "true_random", "true_fixed", "four_component")
}


@pytest.mark.parametrize("name", ERROR_MODELS)
def test_every_error_model(name):
    X, y = simulate(ERROR_MODELS[name], 200, n_features=5)
    X = X.assign(c=X["a"] + 0.1 * X["c"], d=X["b"] + 0.1 * X["d"])
    sampled, exact = sampled_and_exact(X, y, **ERROR_MODELS[name])
    assert_agrees(sampled, exact, 0.003)


@pytest.fixture(scope="module")
def spread_out():
    X, y = weak_columns(150, 13)
    return X, y, StochasticFrontierSelector(search="exhaustive").fit(X, y)


@pytest.mark.parametrize("correction", ["weights", "delayed_acceptance"])
def test_weight_spread_over_thousands_of_models(spread_out, correction, monkeypatch):
    if correction == "delayed_acceptance":
        monkeypatch.setattr(sampler, "_POOR", 1.0)
    X, y, exact = spread_out
    sampled = StochasticFrontierSelector().fit(X, y)
    assert sampled.n_models_ < exact.n_models_ / 2
    assert_agrees(sampled, exact, 0.02)
    assert_allclose(sampled.coef_, exact.coef_, atol=0.002)
    assert_allclose(sampled.coef_se_, exact.coef_se_, rtol=0.05)
    assert_allclose(sampled.efficiency(X, y), exact.efficiency(X, y), atol=0.002)
    table = sampled.models()
    has = [[f"x{j}" in columns for j in range(13)] for columns in table["columns"]]
    assert_allclose(table["weight"] @ np.array(has), sampled.inclusion_probabilities_)
    both = table.merge(exact.models(), on="columns")
    assert_allclose(both["bic_x"], both["bic_y"], atol=1e-3)
    assert table["weight"][0] == pytest.approx(exact.models()["weight"][0], rel=0.05)


def test_reported_errors_are_the_true_ones(spread_out):
    X, y, exact = spread_out
    fits = [StochasticFrontierSelector(random_state=s).fit(X, y) for s in range(4)]
    errors = [f.inclusion_probabilities_ - exact.inclusion_probabilities_ for f in fits]
    ratios = np.divide(errors, [fit.inclusion_std_errors_ for fit in fits])
    assert 0.7 < np.sqrt(np.mean(ratios**2)) < 1.35


def test_a_wrong_surrogate_is_corrected(spread_out, monkeypatch):
    def spoiled(surrogate, masks, exact):
        return surrogate._replace(column_score=np.linspace(-3.5, -2, 13))

    monkeypatch.setattr(Surrogate, "calibrated", spoiled)
    X, y, exact = spread_out
    assert_agrees(StochasticFrontierSelector().fit(X, y), exact, 0.03)


@pytest.mark.parametrize("criterion", ["marginal_likelihood", "bic", "aic"])
def test_forced_categorical_and_collinear_columns(criterion):
    values, y = weak_columns(300, 5)
    X = pd.DataFrame(values, columns=list("abcde"))
    soil = np.array(["clay", "loam", "sand"])[np.arange(300) % 3]
    X = X.assign(copy=2 * X["b"], total=X["c"] + X["d"], ones=1, soil=soil, one="level")
    y = y + 0.5 * X["b"] + 0.15 * (soil == "sand")
    sampled, exact = sampled_and_exact(X, y, forced="a", criterion=criterion)
    assert_agrees(sampled, exact)
    assert_allclose(sampled.inclusion_probabilities_[[0, 7, 9]], [1, 0, 0])
    assert_array_equal(sampled.inclusion_std_errors_[[0, 7, 9]], 0)


def test_more_columns_than_rows():
    X, y = weak_columns(10, 11)
    assert_agrees(*sampled_and_exact(X, y, distribution="normal"), 0.02)


def test_bic_that_interpolates_claims_no_precision():
    X, y = weak_columns(20, 40)
    with pytest.warns(ConvergenceWarning, match="as many parameters as X has rows"):
        selector = StochasticFrontierSelector("normal", criterion="bic").fit(X, y)
    assert np.isnan(selector.inclusion_std_errors_).all()


def test_columns_that_matter_only_together():
    X, y = make_frontier(300, 9, n_informative=1, random_state=0)
    X[:, 0] = 30 * X[:, 1:4].sum(axis=1) + X[:, 0]
    sampled, exact = sampled_and_exact(X, y, prior_inclusion=0.01)
    assert exact.inclusion_probabilities_[:4].min() > 0.99
    assert_agrees(sampled, exact)


def test_every_backend_gives_one_answer(monkeypatch):
    monkeypatch.setattr(sampler, "_SHARED_WORK", 0)
    X, y = weak_columns(400, 14)
    alone = StochasticFrontierSelector().fit(X, y)
    for backend in "threading", "loky":
        with parallel_config(backend):
            shared = StochasticFrontierSelector(n_jobs=2).fit(X, y)
        assert_allclose(shared.models()["weight"], alone.models()["weight"], rtol=1e-9)


def test_a_small_budget_is_reported():
    X, y = weak_columns(400, 30)
    with pytest.warns(ConvergenceWarning, match="Monte Carlo errors of up to"):
        short = StochasticFrontierSelector(max_models=1000, inclusion_tol=0.006).fit(
            X, y
        )
    assert short.n_models_ <= 1000
    assert not short.converged_
    with pytest.warns(ConvergenceWarning, match="others still to try"):
        shorter = StochasticFrontierSelector(max_models=100).fit(X, y)
    assert np.isnan(shorter.inclusion_std_errors_).all()


REQUIRES = {"d": ["a", "c"], "e": "d", "f": ["g"], "g": ["f"]}


@pytest.mark.parametrize("search", ["exhaustive", "sampler"])
def test_requirements_renormalize_the_prior(search):
    values, y = weak_columns(200, 7)
    X = pd.DataFrame(values, columns=list("abcdefg"))
    y = y + 0.15 * X["e"]
    table = StochasticFrontierSelector(prior_inclusion=0.6).fit(X, y).models()
    has = pd.DataFrame([X.columns.isin(c) for c in table["columns"]], columns=X.columns)
    allowed = has.eval("(d <= (a & c)) & (e <= d) & (f == g)")
    weights = table["weight"] * allowed
    selector = StochasticFrontierSelector(
        search=search, requires=REQUIRES, prior_inclusion=0.6
    ).fit(X, y)
    assert_allclose(
        selector.inclusion_probabilities_,
        weights @ has.astype(float) / weights.sum(),
        atol=1e-6 if search == "exhaustive" else 0.003,
    )
    assert set(selector.models()["columns"]) <= set(table["columns"][allowed])
    assert (
        selector.path()["columns"]
        .map(set(table["columns"][allowed]).__contains__)
        .all()
    )


def test_space_lists_exactly_the_allowed_subsets():
    rng = np.random.default_rng(0)
    for _ in range(20):
        pairs = rng.integers(6, size=(5, 2)).tolist()
        space = Space.of(np.arange(6), np.arange(6) == 0, pairs)
        expected = {
            mask
            for mask in product([False, True], repeat=6)
            if mask[0] and all(mask[a] <= mask[b] for a, b in pairs)
        }
        subsets = space.all_subsets(64)
        assert sorted(map(tuple, space.columns(subsets))) == sorted(expected)
        assert [
            s
            for s in range(2 ** len(space.free))
            if all(n & s == n for bit, n in enumerate(space.needs) if s >> bit & 1)
        ] == sorted(subsets)
        assert space.all_subsets(len(subsets) - 1) is None


def test_bad_requirements_are_named():
    X, y = simulate(MODELS["half_normal-panel"])
    for requires, error, message in [
        (["a", "b"], TypeError, "must be a dict"),
        ({"a": "q"}, ValueError, "requires='q' is not a column"),
        ({"a": "firm"}, ValueError, r"requires names \['firm'\]"),
    ]:
        with pytest.raises(error, match=message):
            StochasticFrontierSelector(entity_column="firm", requires=requires).fit(
                X, y
            )
