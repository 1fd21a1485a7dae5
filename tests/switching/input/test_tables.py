"""Tables as users hold them: sequences, time indexes and every kind of array."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from switching.oracle import MODELS, random_model, random_parameters, with_gaps

from skssm import SwitchingStateSpace
from skssm.datasets import make_switching

COLUMNS = ["a", "$b$", "<c>"]
DATES = pd.date_range("2001-01-01", periods=60, freq="D")


def quick(name="var", **settings):
    return SwitchingStateSpace(
        model=name, n_init=1, tol=1e-3, random_state=0, **settings
    )


def interleaved(frame, column):
    """Rows in a random order, except within each sequence."""
    keys = pd.Series(np.random.default_rng(0).random(len(frame)), frame.index)
    return frame.iloc[
        np.argsort(keys.groupby(frame[column].to_numpy()).cumsum().to_numpy())
    ]


@pytest.mark.parametrize("name", MODELS)
def test_sequences_are_independent_however_they_are_interleaved(name):
    single = random_model(name, order=2)
    model = SwitchingStateSpace.from_parameters(
        name, sequence_column="id", **random_parameters(name, order=2)
    )
    lengths = {"s": 9, "t": 1, "u": 2, "v": 14}
    frame = pd.DataFrame(
        with_gaps(single.sample(26, random_state=0)[0]), columns=COLUMNS
    )
    frame.insert(1, "id", np.repeat(list(lengths), list(lengths.values())))
    frame = interleaved(frame, "id")
    counts = 0
    for label in lengths:
        rows = (frame["id"] == label).to_numpy()
        alone = frame.loc[rows, COLUMNS].to_numpy()
        for method in ("filter", "smooth"):
            together, expected = (
                getattr(model, method)(frame),
                getattr(single, method)(alone),
            )
            for field in ("proba", "states", "covariances", "log_likelihoods"):
                assert_allclose(
                    getattr(together, field)[rows], getattr(expected, field), atol=1e-10
                )
        assert_allclose(model.impute(frame).loc[rows, COLUMNS], single.impute(alone))
        counts += single.sufficient_statistics(alone).transition_counts
    assert_allclose(model.sufficient_statistics(frame).transition_counts, counts)
    with pytest.raises(ValueError, match="4 sequences"):
        model.forecast(frame)


@pytest.mark.parametrize("name", MODELS)
def test_fit_ignores_the_labels_and_the_order_of_sequences(name):
    X, regimes = make_switching(
        240, 3, model=name, stay_probability=0.9, random_state=0
    )
    ids = np.repeat([0, 1, 2, 3], [100, 1, 79, 60])
    known = np.where(np.arange(240) % 9 == 0, regimes, -1)
    plain = quick(name, sequence_column=3).fit(np.column_stack([X, ids]), regimes=known)
    labels = pd.Categorical(np.take(["z", "y", "x", "w"], ids))
    frame = interleaved(pd.DataFrame(X, columns=COLUMNS).assign(id=labels), "id")
    model = quick(name, sequence_column="id").fit(frame, regimes=known[frame.index])
    assert_allclose(model.ar_coefs_, plain.ar_coefs_, atol=1e-10)
    assert model.channel_names_ == COLUMNS
    assert list(model.summary().loc["mean"].index) == COLUMNS


def test_fit_ignores_the_order_and_units_of_standardised_sequences():
    X = make_switching(360, 3, model="var", stay_probability=0.9, random_state=0)[0]
    parts = X.reshape(6, 60, 3)
    parts = (parts - parts.mean(axis=1)[:, None]) / parts.std(axis=1)[:, None]
    ids = np.arange(360) // 60
    scores = []
    for moved, unit in [(parts, 1), (parts[::-1], 1), (parts, -3.7)]:
        table = np.column_stack([unit * moved.reshape(360, 3), ids])
        model = quick(sequence_column=3).fit(table)
        scores.append(model.log_likelihood_history_[0] + 3 * np.log(abs(unit)))
    assert_allclose(scores, scores[0], rtol=1e-10)


def memory_mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


KINDS = {
    "list": lambda X, _: X.tolist(),
    "read-only map": memory_mapped,
    "Fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(X, 2, axis=0)[::2],
    "big-endian": lambda X, _: X.astype(">f8"),
    "float32": lambda X, _: X.astype(np.float32),
    "masked": lambda X, _: np.ma.masked_invalid(X),
    "nullable": lambda X, _: pd.DataFrame(X).astype("Int64"),
    "polars": lambda X, _: pl.DataFrame(X, schema=COLUMNS).fill_nan(None),
}


@pytest.mark.parametrize("name", ["dynamics", "var"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_gives_the_clean_result(name, kind, tmp_path):
    X = (100 * make_switching(200, 3, model=name, random_state=0)[0]).round()
    for clean in (X, with_gaps(X, 0.05)):
        table, before = KINDS[kind](clean, tmp_path), clean.copy()
        model, expected = quick(name, max_iter=1), quick(name, max_iter=1)
        with pytest.warns(UserWarning, match="converge"):
            model.fit(table), expected.fit(clean)
        assert_array_equal(model.predict_proba(table), expected.predict_proba(clean))
        filled = model.impute(table)
        assert_array_equal(np.asarray(filled, dtype=float), expected.impute(clean))
        assert type(filled) is (
            type(table) if hasattr(table, "columns") else np.ndarray
        )
        assert_array_equal(clean, before)
        del table


@pytest.mark.parametrize(
    "index",
    [
        DATES,
        DATES.tz_localize("Europe/Paris"),
        DATES.to_period("D"),
        DATES - DATES[0],
        pd.Index(DATES.date),
        DATES.strftime("%d %b %Y"),
        pd.date_range("2001", periods=60, freq="MS").strftime("%d/%m/%Y"),
        pd.Index(np.arange(1950, 2010), name="Year"),
        pd.MultiIndex.from_product([["only"], DATES]),
        pd.MultiIndex.from_product([DATES[:1], DATES - DATES[0]]),
        pd.Index(np.arange(60) / 128),
    ],
    ids=lambda index: str(index[0]),
)
def test_an_unsorted_time_index_is_refused(index):
    model = random_model("var")
    frame = pd.DataFrame(model.sample(60, random_state=0)[0], index)
    with_holes = frame.iloc[np.r_[:20, 40:60]]  # as cross-validation makes them
    with_nan = frame.to_numpy(copy=True)
    with_nan[20:40] = np.nan
    assert_array_equal(
        model.transform(with_holes), model.transform(with_nan)[np.r_[:20, 40:60]]
    )
    for method in (quick().fit, model.transform):
        with pytest.raises(ValueError, match="time index of X is not sorted"):
            method(frame[::-1])


def test_ambiguous_dates_must_be_in_order_under_one_reading():
    model = SwitchingStateSpace.from_parameters(
        "var", sequence_column="id", transmat=[[1.0]], state_covariances=[[[1.0]]]
    )
    # Day first, each sequence is in order; month first, the table is more so.
    index = ["02/01/2001", "02/01/2001", "01/02/2001", "01/03/2001", "02/02/2001"]
    frame = pd.DataFrame({"y": 0.0, "id": [0, 1, 0, 0, 1]}, index)
    assert model.score(frame) == pytest.approx(-np.log(2 * np.pi) / 2)
    with pytest.raises(ValueError, match="time index of X is not sorted"):
        model.score(frame[::-1])


def test_indexes_may_restart_between_sequences_or_not_be_times():
    X = make_switching(120, 2, model="var", stay_probability=0.9, random_state=0)[0]
    stacked = pd.DataFrame(X, DATES.append(DATES), ["a", "b"])
    with pytest.raises(ValueError, match="sequence_column"):
        quick().fit(stacked)
    assert (
        quick(sequence_column="id").fit(stacked.assign(id=np.arange(120) // 60)).n_iter_
    )
    expected = quick().fit(X).transmat_
    for index in (
        np.arange(120) % 60,
        np.arange(120)[::-1],
        [f"row {-k}" for k in range(120)],
    ):
        assert_array_equal(quick().fit(stacked.set_axis(index)).transmat_, expected)


def test_other_columns_are_named():
    frame = pd.DataFrame(make_switching(60, 3, random_state=0)[0], columns=COLUMNS)
    with pytest.raises(
        ValueError, match="'when' of X must hold real numbers, not times"
    ):
        quick().fit(frame.assign(when=DATES))
    with pytest.raises(ValueError, match="'subject' is not a column"):
        quick(sequence_column="subject").fit(frame)
