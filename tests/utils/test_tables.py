import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from skssm._utils.dates import parse_dates
from skssm._utils.frames import as_frame, column_position, numeric_values
from skssm._utils.labels import label_codes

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
        pl.DataFrame({"a": [1, None, 5], "b": [2, 4, 6]}),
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


def test_label_codes_ignore_row_order_and_refuse_gaps():
    codes, labels = label_codes(pd.Series(["b", 3, "a", "b"]), "entity_column")
    assert_array_equal(codes, [2, 0, 1, 2])
    assert list(labels) == [3, "a", "b"]
    with pytest.raises(ValueError, match=r"no label.*row 1"):
        label_codes(pd.Series(["a", None]), "entity_column")


DATES = pd.to_datetime(["2001-03-04", "2001-12-25", "2001-03-04"])


@pytest.mark.parametrize(
    "values",
    [
        DATES,
        DATES.tz_localize("Asia/Tokyo"),
        DATES.to_period("D"),
        [datetime.date(d.year, d.month, d.day) for d in DATES],
        pd.Categorical(DATES),
        *(
            DATES.strftime(spelling)
            for spelling in [
                "%Y-%m-%d",
                "%Y/%m/%d",
                "%Y%m%d",
                "%d/%m/%Y",
                "%m/%d/%Y",
                "%d.%m.%Y",
                "%d %b %Y",
                "%B %d, %Y",
            ]
        ),
    ],
)
def test_every_spelling_gives_the_same_dates(values):
    assert list(parse_dates(pd.Series(values), "t")) == list(DATES)


@pytest.mark.parametrize(
    "text", ["2001Q2", "2001-q2", "Q2 2001", "2001m4", "2001M04", "Apr 2001", "2001-04"]
)
def test_quarters_and_months_are_dates(text):
    assert parse_dates(pd.Index([text]), "t")[0] == pd.Timestamp("2001-04-01")


def test_other_labels_are_not_dates():
    assert parse_dates(pd.Index(["first", "second"]), "t") is None
    assert parse_dates(pd.Index([2001, 2002]), "t") is None


def test_ambiguous_dates_are_refused():
    with pytest.raises(ValueError, match=r"'01/04/2001'.*day first or month first"):
        parse_dates(pd.Index(["01/01/2001", "01/04/2001"]), "t")
