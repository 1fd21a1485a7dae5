"""Every name and recipe in the tables of "Coming from another package" works."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

import skssm
from skssm.datasets import make_frontier

PAGE = (Path(__file__).parents[1] / "doc" / "migrating.rst").read_text("utf-8")


def our_literals(title):
    """The code in the last column of the tables under a heading."""
    section = PAGE.split(f"\n{title}\n~")[1]
    section = re.split(r"\n.+\n[~-]{5,}\n", section)[0]
    found = []
    for table in re.findall(r":header-rows: 1\n\n((?:   .*\n)+)", section):
        for row in table.split("   * -")[2:]:
            found += re.findall(r"``(.+?)``", row.split("\n     -")[-1], re.DOTALL)
    return found


def page_names():
    names = {}
    for example in doctest.DocTestParser().get_examples(PAGE):
        exec(example.source, names)
    return names


def state_space():
    names = page_names()
    X, S = names["X"], names["regimes"] + 1
    names["model"].set_params(n_init=1, tol=1e-2, random_state=0).fit(X)
    return names | {"y": X.T, "S": S}, [names["model"], skssm.switching.Bootstrap]


def hidden_markov():
    X = np.random.default_rng(0).poisson(np.repeat([[3], [9]], 50, axis=0))
    model = skssm.SwitchingStateSpace(model="var", order=0, random_state=0).fit(X)
    counts = skssm.SwitchingStateSpace(model="var", order=0, distribution="poisson")
    return {"X": X, "model": model, "lengths": [60, 40]}, [model, counts.fit(X)]


def regression():
    X = np.random.default_rng(0).normal(size=(100, 1))
    y = X[:, 0] + np.repeat([0, 3], 50) + np.random.default_rng(1).normal(size=100)
    model = skssm.MarkovSwitchingRegressor(random_state=0).fit(X, y)
    return {"X": X, "y": y}, [model]


def images():
    image = np.random.default_rng(0).normal(size=(12, 12, 5))
    names = {"image": image, "volume": image, "sigma": 1.0, "mask": image > 2, "np": np}
    names["psf"] = np.ones((3, 3, 3))
    functions = {"GridSearchCV": GridSearchCV} | vars(skssm)
    return names | functions, [skssm.ImageDenoiser()]


def selector():
    X, y = make_frontier(100, 3, random_state=0)
    model = skssm.StochasticFrontierSelector(search="forward_backward").fit(X, y)
    tables = pd.concat([model.summary(), model.models(), model.path()])
    names = {"X": X, "init_var": 2} | dict.fromkeys(tables.columns)
    return names, [model, model.best_estimator_]


def frontier():
    X, y = make_frontier(200, 2, n_periods=5, eta=0.1, random_state=0)
    model = skssm.StochasticFrontierRegressor(
        entity_column=0, time_column=1, time_decay=True
    )
    return {}, [model.fit(X, y)]


@pytest.mark.parametrize(
    ("title", "make"),
    [
        ("switch-ssm (MATLAB)", state_space),
        ("statsmodels and Stata", regression),
        ("hmmlearn", hidden_markov),
        ("bm3d, bm4d and scikit-image", images),
        ("SF-BMA (MATLAB)", selector),
        ("R and Stata", frontier),
    ],
)
def test_the_tables_name_what_exists(title, make):
    names, owners = make()
    members = {
        name: getattr(owner, name, None)
        for owner in owners[::-1]
        for name in dir(owner)
    }
    calls = {name: call for name, call in members.items() if inspect.ismethod(call)}
    # What the docstrings offer: the settings, and the choices in quotes.
    offered = "\n".join(inspect.getdoc(x) or "" for x in (*owners, *calls.values()))
    literals = our_literals(title)
    assert len(literals) > 5
    for code in literals:
        if setting := re.fullmatch(r"(\w+)=(.+)", code):
            assert re.search(rf"\b{setting[1]}\b.* : ", offered), code
            eval(setting[2], dict(names))
            assert all(word in offered for word in re.findall(r'"\w+"', code)), code
        elif code.startswith('"'):
            assert code in offered
        else:
            eval(code, {"np": np} | members | names)
