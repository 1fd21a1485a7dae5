"""Indexes as files give them: newest first, with footers, or of several series."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from switching.oracle import random_model, random_parameters

from skssm import SwitchingStateSpace

MODEL = random_model("var")
VALUES = MODEL.sample(48, random_state=0)[0]
MONTHS = pd.date_range("1967-01-31", periods=48, freq="ME")
YEARS = range(1975, 2023)
TICKS = pd.date_range("2021-10-30 20:00", periods=48, freq="20min", tz="Europe/Paris")

TIMES = {
    "iso": MONTHS.strftime("%Y-%m-%d"),
    "month first": MONTHS.strftime("%m/%d/%Y"),
    "two digits": MONTHS.strftime("%m/%d/%y"),
    "Excel months": MONTHS.strftime("%b-%y"),
    "Stata days": MONTHS.strftime("%d%b%Y").str.lower(),
    "month numbers": MONTHS.strftime("%Y%m").astype(int),
    "a century's end": [f"01/{year % 100:02}" for year in YEARS],
    "fiscal years": [f"{year}-{(year + 1) % 100:02}" for year in YEARS],
    "FY": [f"FY{year}" for year in YEARS],
    "weeks": [f"2020-W{week:02}" for week in range(1, 49)],
    "quarters": [f"{2000 + k // 4}:{k % 4 + 1}" for k in range(48)],
    "years": YEARS,
    "samples": range(0, 480, 10),
    "seconds": np.arange(48) / 4,
    "decimal commas": [f"{k / 4}".replace(".", ",") for k in range(48)],
    "clocks go back": TICKS.astype(str),
    "twelve hours": TICKS.tz_convert("UTC").strftime("%m/%d/%Y %I:%M %p"),
    "comma in seconds": [
        f"2020-01-01 10:00:{k // 4:02},{k % 4 * 25}" for k in range(48)
    ],
    "time of day": pd.date_range("2020", periods=48, freq="s").strftime("%H:%M:%S"),
}
ENDINGS = {"plain": "", "empty": ",,,\n,,,\n", "source": "Source: Survey 2024,,,\n"}


def saved(frame, ending):
    return pd.read_csv(io.StringIO(frame.to_csv() + ending), index_col=0)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("times", TIMES)
def test_a_file_gives_the_clean_result_unless_newest_first(times, ending):
    frame = pd.DataFrame(VALUES, pd.Index(TIMES[times], name="Zeit (s)"))
    table = saved(frame, ENDINGS[ending]).set_axis(range(3), axis=1)
    assert_allclose(MODEL.forecast(table, 2).mean, MODEL.forecast(VALUES, 2).mean)
    with pytest.raises(ValueError, match="time index of X is not sorted"):
        MODEL.score(saved(frame[::-1], ENDINGS[ending]).set_axis(range(3), axis=1))


@pytest.mark.parametrize("times", ["iso", "years", "decimal commas"])
def test_no_number_of_empty_rows_hides_the_order(times):
    frame = pd.DataFrame(VALUES, pd.Index(TIMES[times], name="t"))
    empty = ",,,\n" * 100
    text = frame[::-1].to_csv().replace("\n", "\n" + empty, 1) + empty
    table = pd.read_csv(io.StringIO(text), index_col=0).set_axis(range(3), axis=1)
    with pytest.raises(ValueError, match="not sorted"):
        MODEL.score(table)
    assert MODEL.score(table[::-1]) == pytest.approx(MODEL.score(VALUES))


def test_blank_rows_are_no_steps_but_keep_their_places():
    table = pd.DataFrame(VALUES, MONTHS).reindex(
        MONTHS.insert(20, None).insert(0, None)
    )
    steps = table.index.notna()
    posterior, expected = MODEL.filter(table), MODEL.filter(VALUES)
    assert_allclose(posterior.proba[steps], expected.proba)
    assert_array_equal(posterior.proba[21], posterior.proba[20])
    assert posterior.log_likelihood == pytest.approx(expected.log_likelihood)
    assert MODEL.bic(table) == pytest.approx(MODEL.bic(VALUES))
    assert MODEL.impute(table).equals(table)


def test_a_row_with_a_time_and_no_value_is_a_gap():
    gappy = np.vstack([VALUES[:-1], np.full(3, np.nan)])
    expected = MODEL.forecast(VALUES[:-1], 2).mean[1:]
    for table in gappy, pd.DataFrame(gappy), pd.DataFrame(gappy, TIMES["iso"]):
        assert_allclose(MODEL.forecast(table, 1).mean, expected)


def test_empty_lines_between_sequences_are_no_steps():
    model = SwitchingStateSpace.from_parameters(
        "var", sequence_column=3, **random_parameters("var")
    )
    clean = np.c_[VALUES, np.arange(48) // 24]
    spaced = np.insert(clean, [24, 48], np.nan, axis=0)
    assert model.score(spaced) == pytest.approx(model.score(clean))


@pytest.mark.parametrize("label", ["Total", None])
def test_values_without_a_time_are_refused(label):
    with pytest.raises(ValueError, match="missing times: a row with values"):
        MODEL.score(pd.DataFrame(VALUES, [*TIMES["iso"][1:], label]))


def test_row_numbers_are_no_times():
    newest_first = pd.DataFrame(VALUES[::-1], np.arange(1950, 1998))
    for table in newest_first[::-1], newest_first.reset_index(drop=True)[::-1]:
        assert MODEL.score(table) == MODEL.score(VALUES)


@pytest.mark.parametrize(
    "index", [TIMES["month numbers"], 1_700_000_000 + np.arange(48)]
)
def test_numbers_that_are_no_row_numbers_need_no_name(index):
    with pytest.raises(ValueError, match="not sorted"):
        MODEL.score(pd.DataFrame(VALUES, index[::-1]))


@pytest.mark.parametrize(
    "levels",
    [
        {"date": MONTHS[:12], "id": list("pqrs")},
        {"date": TIMES["iso"][:12], "id": [1, 2, 3, 4]},
        {"year": YEARS[:12], "firm": [1, 2, 3, 4]},
        {"t": range(12), "id": [1, 2, 3, 4]},
        {"t": range(12), "id": list("pqrs")},
        {"id": [1, 2, 3, 4], "t": range(12)},
        {"id": [1, 2, 3, 4], "day": range(12)},
        {"id": [2001, 2002, 2003, 2004], "date": MONTHS[:12]},
    ],
    ids=lambda levels: " ".join(levels),
)
def test_stacked_series_need_a_sequence_column(levels):
    index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    table = pd.DataFrame(VALUES, index)
    with pytest.raises(ValueError, match="sequence_column"):
        MODEL.score(table)
    model = SwitchingStateSpace.from_parameters(
        "var", sequence_column=3, **random_parameters("var")
    )
    table[3] = index.get_level_values("firm" if "firm" in levels else "id")
    assert model.score(table) == model.score(table.reset_index(drop=True))


@pytest.mark.parametrize(
    "levels",
    [
        {"year": YEARS[:12], "Quarter": [1, 2, 3, 4]},
        {"date": pd.date_range("1967", periods=2), "hour": range(24)},
        {"date": MONTHS[:16], "when": ["8:00", "12:30", "16:00"]},
        {"date": MONTHS, "id": ["only"]},
    ],
    ids=lambda levels: " ".join(levels),
)
def test_a_time_may_be_split_over_levels(levels):
    index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    assert MODEL.score(pd.DataFrame(VALUES, index)) == MODEL.score(VALUES)
    with pytest.raises(ValueError, match="not sorted"):
        MODEL.score(pd.DataFrame(VALUES, index[::-1]))


@pytest.mark.parametrize(
    ("parts", "names"),
    [
        ((MONTHS.year, MONTHS.strftime("%b")), ["year", "month"]),
        ((MONTHS.year, "Q" + MONTHS.quarter.astype(str)), ["year", "quarter"]),
        ((MONTHS.day, MONTHS.month, MONTHS.year), ["day", "month", "year"]),
        ((MONTHS.year, MONTHS.month), ["date", "date"]),
    ],
    ids=["month names", "quarter names", "day first", "groupby"],
)
def test_the_parts_of_a_date_may_come_in_any_form(parts, names):
    index = pd.MultiIndex.from_arrays(parts, names=names)
    assert MODEL.score(pd.DataFrame(VALUES, index)) == MODEL.score(VALUES)
    with pytest.raises(ValueError, match="not sorted"):
        MODEL.score(pd.DataFrame(VALUES, index[::-1]))


def test_a_sorted_index_is_not_told_to_sort_itself():
    index = pd.MultiIndex.from_arrays([MONTHS.year, MONTHS.month], names=["an", "mois"])
    with pytest.raises(ValueError, match=r"^By the index.*1967 / 12 and 1968 / 1"):
        MODEL.score(pd.DataFrame(VALUES, index))


@pytest.mark.parametrize("name", ["year", "trial"])
def test_a_level_may_name_the_sequences(name):
    model = SwitchingStateSpace.from_parameters(
        "var", sequence_column=3, **random_parameters("var")
    )
    index = pd.MultiIndex.from_product([[2001, 2002], range(24)], names=[name, None])
    values = np.c_[VALUES, index.get_level_values(0)]
    assert model.score(pd.DataFrame(values, index)) == model.score(values)
