"""Given models with inputs and covariates, tables to run them on, and regressors."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax
from switching.oracle import random_parameters

from skssm import SwitchingStateSpace
from skssm.switching import MarkovSwitchingRegressor


def driven_model(name, order=2, regimes=2, channels=2, seed=0, **settings):
    """A model of the columns x0, x1, ..., with the input "u" and the covariate "z"."""
    rng = np.random.default_rng(seed)
    arrays = random_parameters(name, seed, regimes, order, channels=channels)
    del arrays["startprob"], arrays["transmat"]
    coefs = rng.normal(size=(regimes, regimes - 1, 2))
    coefs[:, :, 0] = 2 * (np.eye(regimes)[:, :-1] - np.eye(regimes)[:, -1:])
    return SwitchingStateSpace.from_parameters(
        name,
        **arrays,
        exog_coefs=rng.normal(size=(regimes, channels, 1)),
        transition_coefs=coefs,
        exog_columns=["u"],
        transition_columns=["z"],
        **settings,
    )


def driven_table(model, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    inputs = pd.DataFrame(
        {"u": rng.normal(size=n_rows), "z": 1 + rng.normal(size=n_rows)}
    )
    values, regimes = model.sample(n_rows, seed, future=inputs)
    return pd.DataFrame(values).add_prefix("x").join(inputs), regimes


def simulate_regression(n_rows, form="intercept", seed=0, lags=(0.5,)):
    """Two regimes with a regressor "x"; the column "z" drives nothing."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["x", "z"])
    regimes = np.cumsum(rng.random(n_rows) < 0.06) % 2
    means = np.where(regimes, 2.0, -1.0) + np.where(regimes, -0.5, 1.0) * X["x"]
    shocks = np.where(regimes, 1.0, 0.5) * rng.normal(size=n_rows)
    y = np.array(shocks + means * (form == "intercept"))
    for t in range(len(lags), n_rows):
        y[t] += np.dot(lags, y[t - len(lags) : t][::-1])
    return X, pd.Series(y + means * (form == "mean"), name="rate"), regimes


def regressor_at(X, y, attributes, **settings):
    """A regressor whose fitted attributes are replaced by the given ones."""
    model = MarkovSwitchingRegressor(n_init=1, max_iter=1, random_state=0, **settings)
    model.fit(X, y)
    for name, value in attributes.items():
        setattr(model, name, np.array(value))
    return model


def path_log_densities(model, x, z, y):
    """log p(y after the first lags, path) for every path, by the definitions."""
    count, order = model.ar_coefs_.shape
    logits = np.einsum(
        "ijc,tc->tij", model.transition_coefs_, np.c_[np.ones(len(z)), z]
    )
    transmats = softmax(np.dstack([logits, np.zeros((len(z), count))]), axis=2)
    first = 0 if model.form == "mean" else order
    start = np.linalg.matrix_power(transmats[first], 4096)[0]
    paths = np.array(list(product(range(count), repeat=len(y))))
    paths = paths[(paths[:, :first] == 0).all(axis=1)]
    means = model.intercept_[paths] + model.coef_[paths, 0] * x
    lagged = y - means if model.form == "mean" else np.broadcast_to(y, means.shape)
    totals = np.log(start[paths[:, first]] / start.sum())
    for t in range(first + 1, len(y)):
        totals += np.log(transmats[t, paths[:, t - 1], paths[:, t]])
    law = stats.norm if model.df_ == np.inf else stats.t(model.df_)
    for t in range(order, len(y)):
        regime = paths[:, t]
        past = (model.ar_coefs_[regime] * lagged[:, t - order : t][:, ::-1]).sum(axis=1)
        scale = np.sqrt(model.variances_[regime])
        totals += law.logpdf((y[t] - means[:, t] - past) / scale) - np.log(scale)
    return paths, totals
