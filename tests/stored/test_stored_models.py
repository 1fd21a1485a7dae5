import io
import pickle

import joblib
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone
from stored.record import FOLDER, cases, encode, load, outputs

from skssm._utils import persistence

FILES = sorted(FOLDER.glob("format_*/*.json"))


def through_joblib(model):
    joblib.dump(model, buffer := io.BytesIO())
    return joblib.load(io.BytesIO(buffer.getvalue()))


def through_skops(model):
    stored = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=stored)
    assert all(name.startswith("skssm.") for name in untrusted)
    return skops.io.loads(stored, trusted=untrusted)


@pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_released_model_opens_whole(path):
    record = load(path)
    model = record["model"]
    found = outputs(model, record["X"], record["y"])
    for name, expected in record["outputs"].items():
        assert_allclose(found[name], expected, rtol=1e-8, atol=1e-12, err_msg=name)
    assert repr(clone(model)) == repr(model)


@pytest.mark.parametrize("case", list(cases()), ids=lambda case: case[0])
def test_a_new_fit_round_trips_in_the_current_format(case):
    name, model, X, y = case
    expected = encode(outputs(model.fit(X, y), X, y))
    for copy in (
        pickle.loads(pickle.dumps(model)),
        through_joblib(model),
        through_skops(model),
    ):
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
