"""The short cuts of the search are taken where they are safe, and only there."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.metrics import adjusted_rand_score

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching
from skssm.switching._fit.cheaper_rows import cheaper_rows
from skssm.switching._fit.quasi_newton import InverseHessian
from skssm.switching._fit.restarts import Restarts
from skssm.switching._fit.starts.recipes import _k_means
from skssm.switching._model.kinds import VAR


@pytest.mark.filterwarnings("ignore:The best start did not converge")
@pytest.mark.parametrize(
    ("n_rows", "n_regimes", "is_filled"),
    [(600, 2, False), (1000, 2, True), (700, 3, False), (1200, 3, True)],
)
def test_gaps_are_filled_for_the_search_only_where_they_are_costly(
    monkeypatch, n_rows, n_regimes, is_filled
):
    X, _ = make_switching(n_rows, 4, model="var", order=2, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    found = []
    monkeypatch.setattr(
        "skssm.switching._fit.search.cheaper_rows",
        lambda problem: found.append(cheaper_rows(problem)),
    )
    settings = {"order": 2, "n_init": 1, "max_iter": 1, "random_state": 0}
    SwitchingStateSpace(n_regimes, model="var", **settings).fit(X)
    assert (found[0] is not None) == is_filled


def test_k_means_seldom_merges_the_regimes_of_wide_rows():
    labels, rng = np.arange(300) % 6, np.random.default_rng(0)
    points = 8 * np.eye(6)[labels] + rng.normal(size=(300, 6))
    features = SimpleNamespace(
        n_regimes=6, levels=np.empty((0, 40)), neutral=SimpleNamespace(kind=VAR)
    )
    found = [_k_means(points, features, rng) for _ in range(30)]
    assert sum(adjusted_rand_score(labels, x) < 0.95 for x in found) <= 1


def test_many_parameters_do_not_cut_the_first_steps_of_em_short(monkeypatch):
    monkeypatch.setattr("skssm.switching._fit.problem._TOL_PER_PARAMETER", 1e9)
    X, _ = make_switching(300, 2, model="var", random_state=0)
    assert SwitchingStateSpace(model="var", n_init=1, random_state=0).fit(X).n_iter_ > 2


@pytest.mark.parametrize(("n_rows", "goes_on"), [(300, True), (2000, False)])
def test_a_move_back_to_the_leaders_regimes_ends_if_the_rows_are_many(
    monkeypatch, n_rows, goes_on
):
    rng, lengths, race = np.random.default_rng(0), [], Restarts.race
    levels = 30 * (np.arange(n_rows) // 50 % 2)

    def race_with_a_move(restarts, starts, families=()):
        race(restarts, starts, families)
        if restarts.problem.sizes.kind.has_hidden_state and not lengths:
            model = restarts.leader.parameters
            moved = restarts.problem.constraints.tie(model, ar_coefs=0 * model.ar_coefs)
            race(restarts, [moved])
            lengths.append(len(restarts.runs[len(restarts.families) - 1].history))

    monkeypatch.setattr(Restarts, "race", race_with_a_move)
    y = (
        levels
        + lfilter([1], [1, -0.9], rng.normal(size=n_rows))
        + rng.normal(size=n_rows)
    )
    SwitchingStateSpace(model="dynamics", n_init=1, random_state=0).fit(y[:, None])
    assert (lengths[0] > 5) == goes_on


@pytest.mark.parametrize(
    ("name", "n_rows", "is_bold"),
    [("dynamics", 100, True), ("dynamics", 1500, False), ("var", 100, False)],
)
def test_steps_are_bold_only_for_a_hidden_state_on_few_rows(
    monkeypatch, name, n_rows, is_bold
):
    X, _ = make_switching(n_rows, 1, model=name, state_dim=1, random_state=0)
    model, made = SwitchingStateSpace(1, model=name, order=2, random_state=0), []
    monkeypatch.setattr(
        "skssm.switching._fit.run.InverseHessian",
        lambda *call: made.append(InverseHessian(*call)) or made[-1],
    )
    model.fit(X)
    assert made[-1].has_ridges == is_bold
