"""Stored models as JSON, which no version of NumPy or pickle can make unreadable.

Run this file to record the fixtures of a new format version.
"""

import json
import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

import skssm
from skssm._utils.persistence import FORMAT_VERSION
from skssm.datasets import load_camera, make_frontier, make_patches, make_switching
from skssm.frontier import Translog, TranslogFrontier

FOLDER = Path(__file__).parent


def encode(value):
    """Turn a value into JSON's types; an estimator goes as pickle takes it."""
    if isinstance(value, BaseEstimator):
        name = f"{type(value).__module__}:{type(value).__name__}"
        return {"@class": name, "state": encode(value.__getstate__())}
    if isinstance(value, np.ndarray | np.generic):
        entries = encode(value.ravel().tolist())
        return {"@array": entries, "dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, pd.DataFrame):
        return {"@frame": value.to_dict("list")}
    if isinstance(value, tuple):
        return {"@tuple": encode(list(value))}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return value


def decode(record):
    if "@class" in record:
        estimator = object.__new__(pkgutil.resolve_name(record["@class"]))
        estimator.__setstate__(record["state"])
        return estimator
    if "@array" in record:
        return np.array(record["@array"], record["dtype"]).reshape(record["shape"])[()]
    if "@frame" in record:
        return pd.DataFrame(record["@frame"])
    return tuple(record["@tuple"]) if "@tuple" in record else record


def load(path):
    return json.loads(path.read_text(), object_hook=decode)


def outputs(model, X, y):
    """Everything that the model says about the data, as arrays."""
    calls = {
        "predict predict_proba predict_frontier transform score_samples": (X,),
        "bic": (X,) if y is None else (X, y),
        "score efficiency": (X, y),
        "summary models": (),
    }
    found = {
        name: getattr(model, name)(*arguments)
        for names, arguments in calls.items()
        for name in names.split()
        if hasattr(model, name)
    }
    if hasattr(model, "efficiency_interval"):
        found["efficiency_interval"] = model.efficiency_interval(
            X, y, parameters="known"
        )
    return {name: _numbers(result) for name, result in found.items()}


def _numbers(result):
    if isinstance(result, pd.DataFrame):
        result = result.select_dtypes("number")
    return np.asarray(result, dtype=float)


def cases():
    series = pd.DataFrame(make_switching(300, 3, random_state=0)[0], columns=[*"abc"])
    series.insert(0, "subject", np.repeat(["first", "second"], 150))
    for name in ("observations", "dynamics", "var"):
        settings = {"sequence_column": "subject", "tol": 1e-4, "random_state": 0}
        yield name, skssm.SwitchingStateSpace(model=name, **settings), series, None

    inputs = series.assign(z=np.sin(np.arange(300) / 9), push=np.cos(np.arange(300)))
    roles = {
        "sequence_column": "subject",
        "transition_columns": ["z"],
        "random_state": 0,
    }
    heavy = {"model": "var", "distribution": "student_t", "exog_columns": ["push"]}
    yield "var_inputs", skssm.SwitchingStateSpace(**heavy, **roles), inputs, None
    hamilton = skssm.MarkovSwitchingRegressor(order=1, form="mean", **roles)
    yield "hamilton", hamilton, inputs[["subject", "b", "z"]], inputs["a"].to_numpy()

    days = pd.date_range("2001", periods=330).delete(slice(100, 130))
    dated = series[[*"abc"]].set_axis(days)
    lasting = {"duration": 60, "tol": 1e-4, "random_state": 0}
    factored = skssm.SwitchingStateSpace(state_dim=2, collapse="factored", **lasting)
    yield "factored", factored, dated, None
    poisson = {"model": "var", "order": 0, "distribution": "poisson"}
    events = np.round(series[[*"abc"]].abs())
    yield "poisson", skssm.SwitchingStateSpace(**poisson, **lasting), events, None

    # Small images share the mixtures that fit learns, and so the model stores them.
    tiles = load_camera()[96:192, 192:288].reshape(12, 8, 12, 8).swapaxes(1, 2)
    counts = np.random.default_rng(0).poisson(tiles.reshape(-1, 8, 8) / 8) * 1.0
    yield "denoiser", skssm.ImageDenoiser(quality="fast"), counts, None

    patches, _ = make_patches(500, 4, noise_covariance=0.1, random_state=0)
    mixture = skssm.GSMPatchCovariance(2, noise_covariance=0.1, random_state=0)
    yield "patches", mixture, patches, None

    values, y = make_frontier(300, 3, n_periods=5, eta=0.1, random_state=0)
    firms = pd.DataFrame(values, columns=["firm", "year", *"abc"])
    firms["region"] = np.where(firms["firm"] % 2, "north", "south")
    panel = {"entity_column": "firm", "time_column": "year"}
    regressor = skssm.StochasticFrontierRegressor(time_decay=True, **panel)
    yield "regressor", regressor, firms, y
    yield "selector", skssm.StochasticFrontierSelector(forced=["a"], **panel), firms, y
    components = {"panel": "four_component", "noise_determinants": ["c"]}
    yield "four_component", type(regressor)(**components, **panel), firms, y
    yield "serial", type(regressor)(serial_correlation=True, **panel), firms, y
    levels = firms.assign(**np.exp(firms[[*"abc"]]))
    yield "translog", Translog(**panel), levels, None
    study = TranslogFrontier(type(regressor)(**panel), trend=True, monotonic=True)
    yield "translog_frontier", study, levels, np.exp(y)


if __name__ == "__main__":
    folder = FOLDER / f"format_{FORMAT_VERSION}"
    folder.mkdir()  # refuses to overwrite a released format
    for name, model, X, y in cases():
        model.fit(X, y)
        X, y = X[:12], None if y is None else y[:12]
        record = {"model": model, "X": X, "y": y, "outputs": outputs(model, X, y)}
        (folder / f"{name}.json").write_text(json.dumps(encode(record)) + "\n")
