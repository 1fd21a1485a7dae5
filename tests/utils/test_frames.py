import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from skssm._utils.frames import (
    as_frame,
    column_position,
    like,
    numeric_values,
    read_target,
)
from skssm._utils.labels import learn_levels

SIZES = ["large", "small", "large"]
GAPPY = np.array([[1.0, 2.0], [np.nan, 4.0], [5.0, 6.0]])


@pytest.mark.parametrize(
    "table",
    [
        [[1, 2], [None, 4], [5, 6]],
        GAPPY.astype(">f4"),
        GAPPY.astype(np.float16),
        GAPPY.astype(str),
        np.asfortranarray(GAPPY),
        np.ma.masked_equal([[1, 2], [-9, 4], [5, 6]], -9),
        pd.DataFrame(GAPPY.astype(">f8")),
        pd.DataFrame(GAPPY).astype("Int64"),
        pd.DataFrame(GAPPY).astype("Float32").astype(object),
        pd.DataFrame(GAPPY).astype("category"),
        pd.DataFrame({"a": ["1", None, " 5"], "b": [2, 4, 6]}),
        pd.DataFrame({"a": ["1", " ", "5"], "b": [2, 4, 6]}),
        pl.DataFrame({"a": [1, None, 5], "b": [2, 4, 6]}),
        pa.table({"a": [1, None, 5], "b": [2, 4, 6]}),
        pd.DataFrame(GAPPY).convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_every_kind_of_table_gives_the_same_numbers(table):
    values = numeric_values(as_frame(table), allow_nan=True)
    assert_array_equal(values, GAPPY)
    assert values.dtype == np.float64
    assert values.flags.c_contiguous


def test_a_clean_array_is_not_copied():
    assert np.shares_memory(numeric_values(as_frame(GAPPY), allow_nan=True), GAPPY)


def test_text_in_a_list_leaves_the_numbers_alone():
    assert as_frame([["a", 1.5], ["b", 2.5]]).dtypes.iloc[1] == np.float64


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, -np.inf], "'bad' of X contains infinity.*row y"),
        ([1.0, np.nan], "'bad' of X contains NaN in row y"),
        (["1", "one"], "'bad' of X must hold real numbers.*'one'"),
        ([1j, 2j], "'bad'.*Complex"),
        (pd.to_datetime(["2001", "2002"]), "'bad'.*not times"),
    ],
)
def test_bad_values_are_named(column, message):
    frame = pd.DataFrame({"good": [1, 2], "bad": column}, index=["x", "y"])
    with pytest.raises(ValueError, match=message):
        numeric_values(frame)


def test_columns_are_found_by_label_then_by_position():
    frame = pd.DataFrame([[0, 0, 0]], columns=["a", "b", 0]).rename_axis("firm")
    assert [column_position(frame, c, "p") for c in ("b", 0, 1, -3)] == [1, 2, 1, 0]
    with pytest.raises(ValueError, match="p='c' is not a column"):
        column_position(frame, "c", "p")
    with pytest.raises(ValueError, match="reset_index"):
        column_position(frame, "firm", "p")
    with pytest.raises(ValueError, match="no column names"):
        column_position(as_frame(GAPPY), "a", "p")


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame({"size": pl.Series(SIZES, dtype=pl.Enum(["small", "large"]))}),
        pa.table(
            {"size": pa.DictionaryArray.from_arrays([1, 0, 1], ["small", "large"])}
        ),
    ],
    ids=["polars", "arrow"],
)
def test_levels_keep_their_order_and_columns_their_names(table):
    assert learn_levels(as_frame(table)["size"], False) == ["small", "large"]
    assert as_frame(table)["size"].tolist() == SIZES


def test_an_arrow_dictionary_of_numbers_is_categorical():
    codes = pd.arrays.ArrowExtensionArray(pa.array([30, 10, 30]).dictionary_encode())
    frame = as_frame(pd.DataFrame({"region": codes, "x": 1.5}, index=[7, 8, 9]))
    assert learn_levels(frame["region"], False) == ["30", "10"]
    assert frame.to_dict("index")[8] == {"region": 10, "x": 1.5}


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_results_go_back_in_the_users_library(library):
    X = library({"id": ["a", "b"], "x": [1, None]})
    result = like(X, pd.DataFrame({"new": [0.5, 2], "id": ["a", "b"]}), {1: 0})
    assert result.equals(library({"new": [0.5, 2], "id": ["a", "b"]}))


def test_polars_needs_no_pyarrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import polars as pl
from skssm._utils.frames import as_frame, like
X = pl.select(id=pl.lit("a", pl.Categorical), t=pl.datetime(2001,1,1, time_zone="UTC"))
assert like(X, as_frame(X), {0: 0, 1: 1}).equals(X)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "index", [[2, 0, 1], ["b", "c", "a"], [(1, "x"), (2, "x"), (1, "y")], [0, 0, 1]]
)
def test_a_target_with_the_labels_of_X_in_another_order_is_refused(index):
    X = pd.DataFrame(GAPPY, pd.Index(index))
    y = pd.Series([1.0, 2, 3], X.index)
    with pytest.raises(ValueError, match=r"another order.*y.loc\[X.index\].*to_numpy"):
        read_target(X, y[::-1], 3, None)
    # By position, where the labels agree, are absent, or are other ones.
    for table, target in [
        (X, y),
        (X, y.set_axis([7, 8, 9])),
        (X.to_numpy(), y.set_axis([2, 1, 0])),
    ]:
        assert_array_equal(read_target(table, target, 3, None), [1, 2, 3])


def test_a_file_read_with_the_wrong_separator_is_recognized():
    table = pd.read_csv(io.StringIO("year;gdp\n2001;1.5\n"), index_col=0)
    with pytest.raises(ValueError, match=r"no columns.*'2001;1.5'.*sep=';'"):
        as_frame(table)
