import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from switching.models import driven_model, driven_table
from switching.oracle import MODELS, random_model, with_gaps

from skssm import SwitchingStateSpace


def assert_streams_like_filter(model, X, cuts, pickles=False):
    stream, parts = model.stream(), []
    for start, end in zip([0, *cuts], [*cuts, len(X)], strict=True):
        parts.append(stream.update(X[start:end]))
        stream = (
            pickle.loads(pickle.dumps(stream)) if pickles and end % 7 == 0 else stream
        )
    whole = model.filter(X)
    for name in "proba", "states", "covariances", "log_likelihoods":
        found = np.concatenate([getattr(part, name) for part in parts])
        assert_allclose(found, getattr(whole, name), atol=1e-9, err_msg=name)
    assert_allclose(stream.log_likelihood, whole.log_likelihood)
    return stream


@pytest.mark.parametrize("start", ["stationary", "conditional"])
@pytest.mark.parametrize(
    ("name", "order"), [*((name, 2) for name in MODELS), ("var", 0), ("var", 1)]
)
def test_any_chunking_gives_one_filter(name, order, start):
    model = random_model(name, order=order, regimes=3).set_params(initial_state=start)
    X = with_gaps(model.sample(60, 0)[0], 0.04)
    X[0, 0] = np.nan
    assert_streams_like_filter(model, X, [0, 1, 2, 9, 9, 10, 11, 12, 31, 32, 50])
    stream = assert_streams_like_filter(model, X, range(1, 60), pickles=True)
    assert_allclose(stream.forecast(3).covariance, model.forecast(X, 3).covariance)


@pytest.mark.parametrize("name", MODELS)
def test_rows_with_inputs_come_as_frames_series_or_arrays(name):
    settings = {"df": 4.0} if name == "var" else {}
    model = driven_model(name, **settings)
    X, _ = driven_table(model, 20)
    expected = model.filter(X).proba
    assert_streams_like_filter(model, X, range(1, 20))
    assert_allclose(model.stream(X[:5]).update(X.iloc[5]).proba[0], expected[5])
    model.set_params(exog_columns=[2], transition_columns=[3])
    stream = assert_streams_like_filter(model, X.to_numpy(), range(1, 20))
    assert_allclose(
        stream.forecast(2, X[:2]).mean, model.forecast(X.values, 2, X[:2]).mean
    )


def test_a_stream_continues_the_fit_and_ignores_later_changes():
    X = pd.DataFrame(random_model("var").sample(150, 0)[0], columns=[*"abc"])
    model = SwitchingStateSpace(model="var", random_state=0).fit(X[:100])
    expected, expected_next = model.filter(X).proba[100:], model.forecast(X[:100]).proba
    stream = model.set_params(initial_state="end_of_fit").stream()
    assert_allclose(stream.forecast().proba, expected_next)
    model.fit(X[::-1].reset_index(drop=True))
    sizes, found = set(), []
    for row in X[100:].to_numpy():
        found.append(stream.update(row).proba[0])
        sizes.add(len(pickle.dumps(stream)))
    assert_allclose(found, expected)
    assert len(sizes) == 1


def test_a_refused_row_leaves_the_stream_as_it_was():
    model = random_model("var").set_params(sequence_column=3)
    X = np.c_[random_model("var").sample(9, 0)[0], np.ones(9)]
    stream = model.stream()
    with pytest.raises(ValueError, match="too few"):
        stream.forecast()
    for row in X[:8]:
        stream.update(row)
    for row, cause in [
        ([1, 2, 3, 2], "one sequence"),
        ([1, np.inf, 3, 1], "infinity"),
        ([1e200, 2, 3, 1], "overflows"),
        ([1, 2, 3, 1, 1], "features"),
    ]:
        with pytest.raises(ValueError, match=cause):
            stream.update(np.array(row))
    assert_allclose(stream.update(X[8]).proba, model.filter(X).proba[8:])
