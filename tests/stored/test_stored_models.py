import io
import pickle

import joblib
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone
from stored.record import FOLDER, cases, encode, load, outputs

from skssm import StochasticFrontierSelector
from skssm._utils import persistence
from skssm._utils.persistence import Estimator

FILES = sorted(FOLDER.glob("format_*/*.json"))


def through_joblib(model):
    joblib.dump(model, buffer := io.BytesIO())
    return joblib.load(io.BytesIO(buffer.getvalue()))


def through_skops(model):
    stored = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=stored)
    assert all(name.startswith("skssm.") for name in untrusted)
    return skops.io.loads(stored, trusted=untrusted)


def through_pickle(model):
    return pickle.loads(pickle.dumps(model))


STORES = [through_pickle, through_joblib, through_skops]
CASES = {name: rest for name, *rest in cases()}
released = pytest.mark.parametrize(
    "path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}"
)


@released
@pytest.mark.parametrize("store", STORES)
def test_a_released_model_opens_whole(path, store, monkeypatch):
    with monkeypatch.context() as past:  # carry the released state into the file as is
        past.setattr(Estimator, "__setstate__", lambda m, s: vars(m).update(s))
        record = load(path)
    with monkeypatch.context() as past:
        past.setattr(Estimator, "__getstate__", lambda m: dict(vars(m)))
        model = store(record["model"])
    found = outputs(model, record["X"], record["y"])
    for name, expected in record["outputs"].items():
        assert_allclose(found[name], expected, rtol=1e-8, atol=1e-12, err_msg=name)
    assert repr(clone(model)) == repr(model)


@released
def test_a_released_model_can_be_refitted(path):
    model, (_, X, y) = load(path)["model"], CASES[path.stem]
    expected = encode(outputs(clone(model).fit(X, y), X, y))
    assert repr(encode(outputs(model.fit(X, y), X, y))) == repr(expected)


@released
def test_a_released_model_that_was_never_fitted_stays_so(path, monkeypatch):
    with monkeypatch.context() as past:
        past.setattr(Estimator, "__setstate__", lambda m, s: vars(m).update(s))
        stored = load(path)["model"]
    names = {*stored._get_param_names(), "_format_version"}
    model = object.__new__(type(stored))
    model.__setstate__({k: v for k, v in vars(stored).items() if k in names})
    assert vars(model).keys() == model.get_params(deep=False).keys()


@pytest.mark.parametrize("store", STORES)
def test_parameters_may_be_pandas_objects(store):
    _, X, y = CASES["selector"]
    model = StochasticFrontierSelector(entity_column="firm", forced=X.columns[2:4])
    copy = store(model.fit(X, y))
    assert copy.forced == ["a", "b"]
    assert_allclose(clone(copy).fit(X, y).predict(X), model.predict(X))


@pytest.mark.parametrize("case", list(cases()), ids=lambda case: case[0])
def test_a_new_fit_round_trips_in_the_current_format(case):
    name, model, X, y = case
    expected = encode(outputs(model.fit(X, y), X, y))
    for copy in (store(model) for store in STORES):
        assert repr(encode(outputs(copy, X, y))) == repr(expected)  # NaN equals NaN
    for path in FOLDER.glob(f"format_*/{name}.json"):
        assert vars(model).keys() == vars(load(path)["model"]).keys()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_newer_format_is_refused(path, monkeypatch):
    model = load(path)["model"]
    with monkeypatch.context() as future:
        future.setattr(persistence, "FORMAT_VERSION", 99)
        stored = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade skssm"):
        pickle.loads(stored)
