import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skssm._utils.labels import label_codes, learn_levels


def test_label_codes_ignore_row_order_and_refuse_gaps():
    codes, labels = label_codes(pd.Series(["b", 3, "a", "b"]), "entity_column")
    assert_array_equal(codes, [2, 0, 1, 2])
    assert list(labels) == [3, "a", "b"]
    with pytest.raises(ValueError, match=r"no label.*row 1"):
        label_codes(pd.Series(["a", None]), "entity_column")


@pytest.mark.parametrize(
    "pair",
    [
        ("Firm 3", "Firm 3 "),
        ("Firm 3", "FIRM 3"),
        ("Firm 3", "Firm\N{NO-BREAK SPACE}3"),
        ("Acme Inc", "Acme Inc."),
        (3, "3"),
        (3.0, "03"),
        (3.0, "3"),
        ("3", "3.0"),
        ("Firm 3", "Firm 3\t"),
    ],
)
def test_twin_labels_are_named_unless_categorical(pair):
    column = pd.Series([*pair, "east", "north", "west"], name="id")
    for read in (
        lambda: label_codes(column, "column"),
        lambda: learn_levels(column, False),
    ):
        with pytest.raises(ValueError, match="differ only by") as caught:
            read()
        assert all(repr(label) in str(caught.value) for label in pair)
    assert len(label_codes(column.astype("category"), "column")[1]) == 5
    scope = {"X": column.to_frame()}
    exec(str(caught.value).split("alike: ")[1].split(". If")[0], scope)
    assert len(label_codes(scope["X"]["id"], "column")[1]) == 4


def test_identifiers_made_of_two_numbers_are_no_twins():
    assert len(label_codes(pd.Series(["1 11", "11 1"]), "column")[1]) == 2


def test_a_blank_label_is_a_missing_one():
    with pytest.raises(ValueError, match=r"no label.*row 1"):
        label_codes(pd.Series(["a", " "]), "entity_column")


@pytest.mark.parametrize("repeats", [1, 2, 50])
@pytest.mark.parametrize(
    ("values", "named"),
    [
        (["3,1", "2,75", "3"], "2,75"),
        (["31%", "7 %"], "31%"),
        (["20,086", "1,234,567.5", "12"], "1,234,567.5"),
        (["1.234,5", "1 234,5"], "1 234,5"),
        (["$5", "-$2.50", "(3)"], "$5"),
        (["5 kg", "7 kg"], "5 kg"),
        (["12kg", "40kg"], "12kg"),
        (["EUR 2.50", "EUR 3.10"], "EUR 2.50"),
        (["21.5°", "22°"], "21.5°"),
        (["4.5 m2", "5.1[a]"], "4.5 m2"),
        (["1.5M", "2.5k"], "1.5M"),
        (["12", "13", "."], "."),
        (["1", "-"], "-"),
        (["12", "13", "withheld"], "withheld"),
        ([12, 13.5, "<5"], "<5"),
        (["11", "12", "13"], "11"),
    ],
)
def test_text_that_may_be_numbers_is_refused_at_any_length(values, named, repeats):
    column = pd.Series(values * repeats, name="k")
    message = rf"'k'.*{re.escape(repr(named))}.*to_numeric.*astype\('category'\)"
    with pytest.raises(ValueError, match=message):
        learn_levels(column, False)
    assert len(learn_levels(column.astype("category"), False)) == len(values)


@pytest.mark.parametrize("repeats", [1, 50])
@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "z"],
        ["0", "1-9", "10-49", "50+"],
        ["01", "02", "13"],
        ["0", "1"],
        ["1st", "2nd"],
        ["1 - poor", "2 - fair"],
        ["1 small", "2 large"],
        ["1. poor", "2. fair"],
        ["10-50", "<10", ">50"],
        ["3G", "4G"],
        ["C10.1", "C10.2"],
        ["10A", "10B", "11A", "11B"],
        ["-", "a", "b"],
        ["01.02.2001", "01.02.2002"],
        ["2001Q1", "2001Q2", "2002Q1"],
        ["#1", "#2"],
    ],
)
def test_plain_labels_are_levels_at_any_length(values, repeats):
    assert learn_levels(pd.Series(values * repeats), False) == values


def test_plain_measurements_are_numbers():
    assert learn_levels(pd.Series(["1.5", " 2", "", "3e2"]), False) is None
    assert learn_levels(pd.Series(np.array(["1", "2"])), True) is None


def test_cells_that_are_neither_text_nor_numbers_are_no_levels():
    assert learn_levels(pd.Series([{"a": 1}, 2.0]), False) is None
