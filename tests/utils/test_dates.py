import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skssm._utils.dates import parse_dates, read_labels, spell_as_dates
from skssm._utils.frames import as_frame

DATES = pd.to_datetime(["2001-03-04", "2001-12-25", "2001-03-04"])


@pytest.mark.parametrize(
    "values",
    [
        DATES,
        DATES.tz_localize("Asia/Tokyo"),
        DATES.to_period("D"),
        [datetime.date(d.year, d.month, d.day) for d in DATES],
        pd.Categorical(DATES),
        ["2001-03-04", "25 Dec 2001", "March 4, 2001"],
        as_frame(
            pl.DataFrame({"t": DATES.to_numpy()}).select(
                pl.col("t").dt.replace_time_zone("Asia/Tokyo")
            )
        )["t"],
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
                "%a, %dth %b. %Y",
                "%dth of %B %Y at 00:00",
                "%d%b%Y",
                "%d-%b-%Y %I:%M:%S %p",
                "%Y-%m-%dT00:00+09:00",
                "%a %b %d 00:00:00 CET %Y",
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


@given(
    st.lists(st.datetimes(datetime.datetime(1000, 1, 1)), min_size=1),
    st.sampled_from(["%Y/%m/%d %H:%M:%S.%f", "%d %B %Y, %I:%M:%S.%f %p"]),
    st.sampled_from([-570, 0, 60]),
)
def test_written_times_read_back_as_local_times_and_instants(moments, spelling, zone):
    offset = f"{'-' if zone < 0 else '+'}{abs(zone) // 60:02}:{abs(zone) % 60:02}"
    text = pd.Index([moment.strftime(spelling) + offset for moment in moments])
    assert list(parse_dates(text, "t")) == moments
    ((instants, _),) = read_labels(text)
    assert (instants + np.timedelta64(zone, "m")).tolist() == moments


@pytest.mark.parametrize(
    ("labels", "doubt"),
    [
        (["12/31/70", "12/31/79"], "four-digit year"),
        (["Jan-19", "Feb-19"], "four-digit year"),
        (["01/19", "02/19"], "four-digit year"),
        (["1Q19", "2Q19"], "four-digit year"),
        (["31-Dec-99"], "four-digit year"),
        (["2001-02", "2002-03"], "fiscal years or months"),
        (["2010/11"], "fiscal years or months"),
        (["1998-99", "1999-00"], "no day, month or quarter"),
        (["2001-2002"], "no day, month or quarter"),
        (["2005-1", "2005-4", "2006-1"], "quarters, half-years or months"),
        (["2005-01", "2005-02", "2006-01"], "quarters, half-years or months"),
    ],
)
def test_labels_with_two_readings_are_refused(labels, doubt):
    with pytest.raises(ValueError, match=rf"{labels[0]!r}.*{doubt}.*X\['t'\] = "):
        parse_dates(pd.Index(labels, name="t"), "The column")


def test_a_fit_can_settle_the_century_and_the_months():
    dates = parse_dates(pd.Index(["12/31/70", "12/31/05"]), "t", near=1999)
    assert list(dates.year) == [1970, 2005]
    assert parse_dates(pd.Index(["2001-02"]), "t", has_months=True)[0].month == 2


@pytest.mark.parametrize(
    ("numbers", "dates"),
    [
        ([20001, 20002, 20003, 20004], None),
        ([2000.1, 2000.2], None),
        ([2000.25, 2000.5, 2001], None),
        ([2000, 2001], None),
        (range(200090, 200110), None),
        ([20003, 20004, 20011], ["2000Q3", "2000Q4", "2001Q1"]),
        ([2000.4, 2001.1], ["2000Q4", "2001Q1"]),
        ([2000.1, 2000.2, 2001.1], ["2000-1", "2000-2", "2001-1"]),
        ([1871.09, 1871.1, 1872.01], ["1871-09", "1871-10", "1872-01"]),
        ([200112], ["2001-12"]),
        ([200152, 200201], ["2001-52", "2002-01"]),
        ([20010430], ["20010430"]),
    ],
)
def test_a_number_is_itself_unless_the_column_shows_a_calendar(numbers, dates):
    assert spell_as_dates(np.array(numbers, float)) == dates
