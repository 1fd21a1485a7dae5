"""Weights, averages and searches, against models fitted one at a time."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from frontier.oracle import MODELS, PANEL, Quadrature, jacobian, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skssm import StochasticFrontierRegressor, StochasticFrontierSelector
from skssm.datasets import make_frontier
from skssm.frontier import BoundaryWarning, log_likelihood_scorer
from skssm.frontier._fit import newton
from skssm.frontier._model.least_squares import least_squares


def fit_each(settings, X, y, free, forced=()):
    """Fit every subset with the regressor. Return each with its table."""
    kept = [column for column in X if column not in free or column in forced]
    optional = [column for column in free if column not in forced]
    subsets = (
        c for size in range(len(optional) + 1) for c in combinations(optional, size)
    )
    tables = (X[[c for c in X if c in (*kept, *subset)]] for subset in subsets)
    return [(StochasticFrontierRegressor(**settings).fit(T, y), T) for T in tables]


@pytest.mark.parametrize(
    ("name", "criterion"),
    [
        ("half_normal-rows", "aic"),
        ("exponential-panel", "bic"),
        ("truncated_normal-decay", "aic"),
        ("truncated_normal-determinants", "bic"),
        ("half_normal-clustered-determinants", "aic"),
        ("cost-decay", "bic"),
        ("no-intercept", "aic"),
    ],
)
def test_average_of_separate_fits(name, criterion):
    settings = MODELS[name] | {"standard_errors": "hessian"}
    X, y = simulate(settings, n_features=3, n_informative=1)
    selector = StochasticFrontierSelector(
        **settings, criterion=criterion, forced=["a"], prior_inclusion=0.7
    ).fit(X, y)
    fits = fit_each(settings, X, y, "abc", forced="a")
    weights = special.softmax(
        [T.shape[1] * np.log(7 / 3) - getattr(m, f"{criterion}_") / 2 for m, T in fits]
    )

    def mean(function):
        return np.tensordot(weights, [function(*fit) for fit in fits], axes=1)

    table = selector.summary()

    def column(model, name):
        return model.summary()[name].reindex(table.index, fill_value=0)

    estimate = mean(lambda m, _: column(m, "estimate"))
    variance = mean(
        lambda m, _: (
            column(m, "std_error") ** 2 + (column(m, "estimate") - estimate) ** 2
        )
    )
    positive = mean(
        lambda m, _: special.ndtr(m.summary()["z"]).reindex(table.index, fill_value=0)
    )
    assert_allclose(table["estimate"], estimate, atol=1e-5)
    assert_allclose(table["std_error"], np.sqrt(variance), rtol=1e-3)
    assert_allclose(table["prob_positive"], positive, atol=1e-4)
    assert_allclose(
        selector.inclusion_probabilities_,
        mean(lambda _, T: [c in T for c in "abc"]),
        atol=1e-6,
    )
    assert_allclose(selector.predict(X), mean(lambda m, T: m.predict(T)), atol=1e-5)
    assert_allclose(
        selector.efficiency(X, y), mean(lambda m, T: m.efficiency(T, y)), atol=1e-5
    )
    if "determinants" in settings:
        effects = mean(lambda m, T: m.marginal_effects(T))
        assert_allclose(selector.marginal_effects(X), effects, atol=1e-5)


def test_interval_and_score_are_those_of_the_mixture():
    X, y = simulate({}, 300, 3, n_informative=1)
    y = y + 0.03 * X["b"].to_numpy()
    selector = StochasticFrontierSelector(criterion="aic", forced="a").fit(X, y)
    fits = fit_each({}, X, y, "abc", forced="a")
    weights = special.softmax([-model.aic_ / 2 for model, _ in fits])
    ends = -np.log(
        selector.efficiency_interval(X, y, level=0.9, parameters="known").to_numpy().T
    )
    mass = density = 0
    for weight, (model, T) in zip(weights, fits, strict=True):
        u, v, e = model.sigma_u_, model.sigma_v_, y - model.predict_frontier(T)
        total = np.hypot(u, v)
        centre, scale = -e * (u / total) ** 2, u * v / total
        mass += weight * stats.truncnorm.cdf(
            ends, -centre / scale, np.inf, centre, scale
        )
        density += weight * stats.skewnorm.pdf(e, -u / v, scale=total)
    assert_allclose(mass.T - [0.95, 0.05], 0, atol=1e-5)
    assert log_likelihood_scorer(selector, X, y) == pytest.approx(
        np.log(density).mean()
    )


def test_least_squares_models_put_mass_on_full_efficiency():
    X, y = make_frontier(
        300, 1, frontier="cost", sigma_u=0.3, n_informative=0, random_state=0
    )
    X = np.exp(2 * X)
    with pytest.warns(BoundaryWarning, match="wrong skew"):
        selector = StochasticFrontierSelector(criterion="bic").fit(X, y)
    assert_array_equal(selector.efficiency_interval(X, y, parameters="known"), 1)
    assert_allclose(selector.efficiency(X, y), 1)


@pytest.mark.parametrize(
    "name", ["exponential-rows", "half_normal-decay", "random_effects"]
)
def test_marginal_likelihood_is_laplace_under_the_stated_prior(name):
    settings = MODELS[name]
    X, y = simulate(settings, 60, n_features=1)
    X = X.assign(a=7 + 3 * X["a"])
    selector = StochasticFrontierSelector(**settings, forced="a").fit(X, y)
    mode = selector.summary()["estimate"]
    ages = X["year"].max() - X["year"] if "eta" in mode else pd.Series([0.0, 0.0])

    def log_posterior(theta):
        intercept, slope, noise, scale, *decay = theta
        eta = [rate / ages.std(ddof=0) for rate in decay]
        last = np.exp(scale - sum(eta) * ages.mean())
        point = pd.Series([intercept, slope, np.exp(noise), last, *eta], mode.index)
        return (
            Quadrature(point, settings, X, y).log_likelihoods.sum()
            + stats.norm.logpdf(slope, scale=y.std() / X["a"].std(ddof=0))
            + stats.norm.logpdf([scale - noise, *decay]).sum()
        )

    theta = np.r_[mode[:2], np.log(mode[2:4]), mode[4:] * ages.std(ddof=0)]
    theta[3] += mode.get("eta", 0) * ages.mean()
    assert_allclose(jacobian(log_posterior, theta), 0, atol=1e-3)
    hessian = jacobian(lambda t: jacobian(log_posterior, t, 1e-4), theta, 1e-4)
    laplace = log_posterior(theta) - np.linalg.slogdet(-hessian / (2 * np.pi))[1] / 2
    row = selector.models().iloc[0]
    assert row["log_posterior"] == pytest.approx(log_posterior(theta), abs=1e-6)
    assert row["log_marginal_likelihood"] == pytest.approx(laplace, abs=1e-3)
    assert row["bic"] == pytest.approx(selector.best_estimator_.bic_, abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_default_finds_the_columns_of_every_model(name):
    X, y = simulate(MODELS[name], n_features=3)
    selector = StochasticFrontierSelector(**MODELS[name]).fit(X, y)
    kept = selector.transform(X)
    assert list(kept) == [column for column in X if column != "c"]
    alone = StochasticFrontierRegressor(**MODELS[name]).fit(kept, y)
    assert_allclose(
        selector.best_estimator_.predict(kept), alone.predict(kept), atol=1e-5
    )
    assert selector.models()["bic"][0] == pytest.approx(alone.bic_, abs=1e-4)


def test_best_estimator_follows_columns_that_move():
    X, y = simulate(MODELS["half_normal-clustered-determinants"], n_features=3)
    X = X[["c", "z", "a", "year", "b", "firm"]].to_numpy()
    selector = StochasticFrontierSelector(
        entity_column=-1, time_column=3, determinants=[1]
    )
    kept, best = selector.fit_transform(X, y), selector.best_estimator_
    assert_array_equal(kept, X[:, 1:])
    assert (best.entity_column, best.time_column, best.determinants) == (4, 2, [0])
    assert_allclose(
        best.efficiency(kept, y), clone(best).fit(kept, y).efficiency(kept, y)
    )


def test_best_estimator_takes_the_frame_that_set_output_makes_of_an_array():
    X, y = make_frontier(300, 3, n_informative=2, random_state=0)
    X = X[:, ::-1]
    selector = StochasticFrontierSelector().set_output(transform="pandas")
    kept, best = selector.fit_transform(X, y), selector.best_estimator_
    assert_array_equal(best.predict(kept), best.predict(X[:, 1:]))
    with pytest.warns(UserWarning, match="feature names"):
        best.predict(kept.iloc[:, ::-1])


@pytest.mark.parametrize("shift", [0, 20])
def test_a_column_of_ones_selects_like_an_intercept(shift):
    X, y = simulate({}, n_features=3)
    y = y + 0.04 * X["c"].to_numpy()
    usual = StochasticFrontierSelector().fit(X, y).inclusion_probabilities_
    own = StochasticFrontierSelector(fit_intercept=False, forced="ones")
    own.fit(X.assign(ones=1), y + shift)
    assert 0.05 < usual[2] < 0.95
    assert_allclose(own.inclusion_probabilities_[:3], usual, atol=1e-3)


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
@pytest.mark.parametrize(
    ("n_columns", "settings", "expected"),
    [
        (9, {}, "exhaustive"),
        (12, {}, "sampler"),
        (10, {"criterion": "bic"}, "sampler"),
        (9, {"distribution": "truncated_normal"}, "sampler"),
    ],
)
def test_auto_enumerates_only_while_that_is_quick(n_columns, settings, expected):
    X, y = make_frontier(100, n_columns, random_state=0)
    selector = StochasticFrontierSelector(prior_inclusion=1e-3, **settings).fit(X, y)
    assert selector.search_ == expected
    assert expected == "sampler" or not selector.inclusion_std_errors_.any()


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_no_candidate_left(wrap):
    X, y = make_frontier(300, 2, n_informative=0, random_state=1)
    selector = StochasticFrontierSelector().fit(wrap(X), y)
    kept = selector.transform(wrap(X))
    assert kept.shape == (300, 0)
    assert_allclose(selector.best_estimator_.predict(kept), y.mean(), atol=0.01)
    all_forced = StochasticFrontierSelector(forced=[0, 1], search="sampler").fit(X, y)
    assert all_forced.n_models_ == len(all_forced.path()) == 1
    assert_array_equal(all_forced.inclusion_probabilities_, 1)


@pytest.mark.parametrize("search", ["exhaustive", "sampler"])
@pytest.mark.parametrize("criterion", ["bic", "marginal_likelihood"])
def test_singular_subsets_get_no_weight(search, criterion):
    X, y = simulate({})
    group = np.arange(len(y)) % 3
    dummies = pd.get_dummies(group, prefix="is").set_axis(X.index)
    X = X.assign(copy=3 * X["a"], ones=1, tenth=0.1, single="same", **dummies)
    selector = StochasticFrontierSelector(search=search, criterion=criterion)
    selector.fit(X, y + group)
    expected = [0.5, 1, 0.5, 0, 0, 0, 2 / 3, 2 / 3, 2 / 3]
    assert_allclose(selector.inclusion_probabilities_, expected, atol=1e-6)
    assert selector.models()["columns"][0] == ("a", "b", "is_0", "is_1")


def test_more_columns_than_rows():
    X, y = make_frontier(
        25, 30, n_informative=2, sigma_u=0.2, sigma_v=0.1, random_state=0
    )
    selector = StochasticFrontierSelector(prior_inclusion=0.02).fit(X, y)
    assert_array_equal(np.flatnonzero(selector.inclusion_probabilities_ > 0.5), [0, 1])


def test_categorical_is_selected_as_a_whole():
    X, y = simulate({})
    rng = np.random.default_rng(0)
    X = X.assign(
        soil=rng.choice(["clay", "loam", "sand"], len(y)),
        colour=rng.choice(list("rgb"), len(y)),
    )
    selector = StochasticFrontierSelector().fit(X, y + (X["soil"] == "sand"))
    assert list(selector.frontier_columns_) == list(X)
    assert_allclose(selector.inclusion_probabilities_, [1, 1, 1, 0], atol=0.05)
    table = selector.summary()
    assert_allclose(
        table.loc[["soil[loam]", "soil[sand]"], "estimate"], [0, 1], atol=0.1
    )
    assert table.loc["soil[loam]", "inclusion"] == pytest.approx(1)
    assert selector.n_models_ == 16


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")  # greedy's fit
def test_sampler_finds_columns_that_matter_only_together():
    X, y = make_frontier(300, 8, n_informative=1, random_state=0)
    X[:, 0] = 30 * X[:, 1:4].sum(axis=1) + X[:, 0]
    sampler, exhaustive, greedy = (
        StochasticFrontierSelector(search=search, prior_inclusion=0.01).fit(X, y)
        for search in ("sampler", "exhaustive", "forward_backward")
    )
    assert greedy.inclusion_probabilities_.max() < 0.1
    assert exhaustive.inclusion_probabilities_[:4].min() > 0.99
    assert_allclose(
        sampler.inclusion_probabilities_, exhaustive.inclusion_probabilities_, atol=0.01
    )


def test_path_records_a_removal():
    X, y = simulate({}, n_features=3)
    X = X.assign(c=X["a"] + 0.5 * X["b"] + 0.3 * X["c"])
    path = StochasticFrontierSelector().fit(X, y).path()
    assert list(path["action"]) == ["start", "add", "add", "add", "remove"]
    assert list(path["column"][[1, 4]]) == ["c", "c"]
    assert path["log_marginal_likelihood"].is_monotonic_increasing


def test_a_hundred_columns_within_a_budget():
    X, y = make_frontier(300, 100, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_models=1,000") as caught:
        selector = StochasticFrontierSelector(search="sampler", max_models=1000)
        selector.fit(X[:, ::-1], y)
    assert [warning.filename for warning in caught] == [__file__]
    assert selector.n_models_ <= 1000
    assert not selector.converged_
    assert selector.inclusion_probabilities_[97:].min() > 0.99
    assert selector.models()["columns"].is_unique
    with pytest.raises(ValueError, match=rf"{2**100:,} models.*search='sampler'"):
        StochasticFrontierSelector(search="exhaustive").fit(X, y)
    with pytest.raises(ValueError, match=r"GB of memory.*max_models"):
        StochasticFrontierSelector(max_models=10**12).fit(X, y)


def test_prior_keeps_small_samples_off_the_boundary():
    X, y = make_frontier(30, 4, sigma_v=0.1, random_state=1)
    with pytest.warns(BoundaryWarning, match="of the weight.*no noise"):
        StochasticFrontierSelector(criterion="bic").fit(X, y)
    assert StochasticFrontierSelector().fit(X, y).sigma_v_ > 0.05


def test_wrong_skew_is_reported_under_the_prior_too():
    X, y = make_frontier(300, 2, frontier="cost", random_state=0)
    with pytest.warns(BoundaryWarning, match="rest on the prior"):
        StochasticFrontierSelector().fit(X, y)


def test_one_diverging_model_does_not_sink_the_others(monkeypatch):
    def spoiled(sample, subsets, *target):
        fits = least_squares(sample, subsets, *target)
        fits.residuals[[s == [0, 1, 3] for s in subsets.tolist()]] = np.nan
        return fits

    X, y = simulate({}, n_features=3)
    expected = StochasticFrontierSelector().fit(X, y)
    monkeypatch.setattr("skssm.frontier._fit.estimate.least_squares", spoiled)
    with pytest.warns(ConvergenceWarning, match="1 models diverged") as caught:
        selector = StochasticFrontierSelector().fit(X, y)
    assert (len(caught), selector.n_models_) == (1, 7)
    assert_allclose(selector.coef_, expected.coef_)


@pytest.fixture
def stacks(monkeypatch):
    """The number of problems in each Newton iteration."""
    sizes, step = [], newton.newton_step

    def counted(objective, theta, *derivatives):
        sizes.append(len(theta))
        return step(objective, theta, *derivatives)

    monkeypatch.setattr(newton, "newton_step", counted)
    return sizes


@pytest.mark.parametrize(
    ("criterion", "height", "atol"),
    [
        ("marginal_likelihood", "log_marginal_likelihood", 0.01),
        ("bic", "log_likelihood", 1e-4),
    ],
)
def test_models_far_behind_take_few_steps(criterion, height, atol, stacks, monkeypatch):
    X, y = make_frontier(1000, 11, n_informative=3, random_state=0)
    selector = StochasticFrontierSelector(criterion=criterion, search="exhaustive")
    selector.fit(X, y)
    n_quick, quick = sum(stacks), selector.models()
    stacks.clear()
    monkeypatch.setattr("skssm.frontier._selection.search._FAR_BEHIND", np.inf)
    selector.fit(X, y)
    assert n_quick < 0.55 * sum(stacks)
    both = quick.merge(selector.models(), on="columns")
    assert_allclose(both[f"{height}_x"], both[f"{height}_y"], rtol=0, atol=atol)
    assert_allclose(both["weight_x"], both["weight_y"], rtol=0, atol=1e-12)


def test_a_leading_model_owes_nothing_to_its_neighbors():
    X, y = make_frontier(400, 3, n_informative=1, random_state=0)
    X[:, 0] += 30 * X[:, 1]  # so these two matter only together
    selector = StochasticFrontierSelector().fit(X, y)
    alone = StochasticFrontierSelector(forced=[0, 1]).fit(X[:, :2], y)
    best, only = (s.models().iloc[0] for s in (selector, alone))
    assert best["columns"] == only["columns"]
    key = "log_marginal_likelihood"
    assert best[key] == pytest.approx(only[key], abs=1e-9)


@pytest.mark.filterwarnings("ignore::skssm.frontier.BoundaryWarning")
def test_neighbors_do_not_lead_to_a_lesser_maximum(monkeypatch):
    rng = np.random.default_rng(829)
    noise, u = rng.normal(size=(9, 400))[7:]
    X = rng.lognormal(size=(400, 7))
    y = 2 * X[:, 0] - X[:, 1] + 0.1 * noise - 0.3 * np.abs(u)
    selector = StochasticFrontierSelector(criterion="bic", search="exhaustive")
    guessed = selector.fit(X, y).models()
    monkeypatch.setattr("skssm.frontier._selection.search.has_few_rows", lambda _: True)
    both = guessed.merge(selector.fit(X, y).models(), on="columns")
    assert_allclose(both["log_likelihood_x"], both["log_likelihood_y"], 0, 1e-4)


def test_an_overflow_gives_only_its_own_message():
    X, y = make_frontier(100, 2, random_state=0)
    with pytest.raises(ValueError, match="estimates overflow"):
        StochasticFrontierRegressor().fit(X * [1e-200, 1], y)


def test_models_without_skew_do_not_creep(stacks, monkeypatch):
    X, y = make_frontier(500, 14, n_informative=4, random_state=0)
    selector = StochasticFrontierSelector(criterion="bic", search="exhaustive")
    selector.fit(X[:, :11], y)
    n_curved = len(stacks)
    stacks.clear()
    monkeypatch.setattr(newton, "_noise_correction", lambda noise, scale: 0)
    selector.fit(X[:, :11], y)
    assert n_curved < 0.8 * len(stacks)


def test_stored_size_does_not_grow_with_the_rows():
    small, large = (
        len(
            pickle.dumps(
                StochasticFrontierSelector(**PANEL).fit(*simulate(PANEL, n, 4))
            )
        )
        for n in (400, 8000)
    )
    assert large < 1.1 * small


def test_a_model_at_the_exponential_limit_does_not_swamp_mu():
    settings = {"distribution": "truncated_normal"}
    X, y = simulate(settings, n_informative=1, mu=-0.3)
    outliers = np.arange(len(y)) < 2
    X, y = X.assign(b=outliers), y - 2.5 * outliers
    with pytest.warns(BoundaryWarning, match="exponential"):
        StochasticFrontierRegressor(**settings).fit(X[["a"]], y)
    selector = StochasticFrontierSelector(**settings, criterion="bic", forced="a")
    assert 1e-9 < selector.fit(X, y).models()["weight"][1] < 0.25
    assert selector.mu_ == pytest.approx(selector.best_estimator_.mu_, abs=1e-4)


def test_best_summary_is_the_posterior_mode_of_the_best_model():
    X, y = simulate({}, n_features=4)
    selector = StochasticFrontierSelector().fit(X, y)
    alone = StochasticFrontierSelector(forced=["a", "b"]).fit(X[["a", "b"]], y)
    expected = alone.summary()[["estimate", "std_error"]]
    pd.testing.assert_frame_equal(selector.best_summary(), expected, rtol=1e-6)


def test_visits_are_numbered_in_order():
    X, y = simulate({}, n_features=3)
    selector = StochasticFrontierSelector(search="forward_backward").fit(X, y)
    table = selector.models().sort_values("visit")
    assert list(table["visit"]) == list(range(7))
    visited = ["".join(columns) for columns in table["columns"]]
    assert visited == ["", "a", "b", "c", "ab", "ac", "abc"]


def test_covariance_of_the_averaged_slopes():
    X, y = simulate({}, n_features=3, n_informative=1)
    X = X.assign(b=X["a"] + 0.1 * X["b"])
    selector = StochasticFrontierSelector(criterion="aic", forced="c").fit(X, y)
    fits = [model for model, _ in fit_each({}, X, y, "abc", forced="c")]
    weights = special.softmax([-model.aic_ / 2 for model in fits])
    second = np.zeros((3, 3))
    for weight, model in zip(weights, fits, strict=True):
        own = X.columns.get_indexer(model.term_names_)
        within = model.covariance_[1:-2, 1:-2]
        second[np.ix_(own, own)] += weight * (within + np.outer(*[model.coef_] * 2))
    expected = second - np.outer(selector.coef_, selector.coef_)
    assert_allclose(selector.coef_covariance_, expected, rtol=1e-3, atol=1e-7)


def test_a_fit_ignores_later_settings():
    settings = MODELS["cost-decay"]
    X, y = simulate(settings, n_features=3)
    selector = StochasticFrontierSelector(**settings).fit(X, y)

    def answers():
        tables = selector.summary(), selector.best_summary(), selector.transform(X)
        return *tables, selector.models(), selector.path(), selector.efficiency(X, y)

    before = answers()
    selector.set_params(**StochasticFrontierSelector("normal").get_params())
    selector.set_params(criterion="aic", fit_intercept=False, forced="c")
    assert all(a.equals(b) for a, b in zip(before, answers(), strict=True))


@pytest.mark.parametrize("criterion", ["marginal_likelihood", "bic"])
def test_sampling_weights_do_not_admit_useless_columns(criterion):
    X, y = make_frontier(1500, 8, n_informative=1, random_state=0)
    sampled = np.arange(1500) < 250
    settings = {"criterion": criterion, "forced": [0], "search": "exhaustive"}
    alone = StochasticFrontierSelector(**settings).fit(X[sampled], y[sampled])
    weighted = StochasticFrontierSelector(**settings, weight_column=8)
    weighted.set_params(standard_errors="hessian")
    weighted.fit(np.c_[X, np.where(sampled, 1, 1e-9)], y)
    assert_allclose(
        weighted.inclusion_probabilities_, alone.inclusion_probabilities_, atol=0.02
    )


def test_a_stored_window_search_refits_with_the_sampler():
    X, y = simulate({}, n_features=4)
    fitted = StochasticFrontierSelector().fit(X, y)
    old = {"search": "window", "search_": "window", "_format_version": 2}
    stored = object.__new__(StochasticFrontierSelector)
    stored.__setstate__(fitted.__getstate__() | old)
    assert_array_equal(stored.predict(X), fitted.predict(X))
    assert stored.fit(X, y).search_ == "sampler"


@pytest.mark.parametrize("criterion", ["marginal_likelihood", "bic"])
def test_weightless_models_show_their_maxima(criterion):
    X, y = make_frontier(400, 3, distribution="exponential", random_state=0)
    selector = StochasticFrontierSelector("exponential", criterion=criterion).fit(X, y)
    # Storing it must finish any fits that wait, and leave the training rows behind.
    selector = pickle.loads(pickle.dumps(selector))
    assert isinstance(selector.models_["log_likelihood"], np.ndarray)
    table = selector.models()
    assert table["weight"].min() < 1e-50
    for columns, height in zip(table["columns"], table["log_likelihood"], strict=True):
        terms = [int(name[1:]) for name in columns]
        alone = StochasticFrontierRegressor("exponential", terms=terms).fit(X, y)
        assert height == pytest.approx(alone.log_likelihood_, abs=1e-5)


def test_a_balanced_fixed_effects_model_without_any_term():
    X, y = make_frontier(150, 1, n_informative=0, n_periods=5, random_state=0)
    selector = StochasticFrontierSelector(entity_column=0, time_column=1)
    assert (
        selector.set_params(panel="true_fixed").fit(X, y).inclusion_probabilities_ < 0.5
    )
