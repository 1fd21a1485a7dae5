"""Identifiers and categorical columns, read as codes."""

import re
import unicodedata
from collections import Counter
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skssm._utils.frames import NUMBER_ADVICE

# A whole number as people write it: 31 or 31% or $5 or (5). <5 and #5 are labels.
_WHOLE = re.compile(r"[^\w<>#]*\d+\W*")
# A number with a decimal or thousands mark is an amount, whatever stands beside it:
# 3,1 or 20,086 or <0.5 or EUR 2.50 or 1.5M.
_MARKED = re.compile(
    r"""([A-Z]{1,3}[$\s])? [^\w#]*
    (\d+(,\d\d)*([.,'\N{RIGHT SINGLE QUOTATION MARK}\s]\d{3})+([.,]\d+)? | \d*[.,]\d+)
    ([^\d.,-].* | -)?""",
    re.VERBOSE,
)
# After a single digit, as in 2A or 4G, letters make a code.
_UNIT = re.compile(r"(?:\d\s+|\d\d)([^\W\d]\D*)$")


def factorize(column: pd.Series, role: str) -> tuple[NDArray, NDArray]:
    """Return each row's code, and the distinct labels in sorted order.

    Missing and blank labels are refused.
    """
    codes, labels = pd.factorize(column, sort=True)
    labels = np.asarray(labels)
    missing = codes < 0
    if labels.dtype == object and len(labels):
        missing |= np.array([not str(label).strip() for label in labels])[codes]
    if missing.any():
        raise ValueError(
            f"The {role} {column.name!r} has no label (NaN) in row "
            f"{column.index[missing.argmax()]}. Label or drop such rows."
        )
    return codes, labels


def label_codes(column: pd.Series, role: str) -> tuple[NDArray, NDArray]:
    """Factorize identifiers, and refuse two that may be spellings of one."""
    codes, labels = factorize(column, role)
    if labels.dtype == object and not isinstance(column.dtype, pd.CategoricalDtype):
        _check_spellings(labels.tolist(), column, role)
    return codes, labels


def _check_spellings(labels: list, column: pd.Series, role: str) -> None:
    """Refuse labels that differ only by spaces, case, type or a full stop."""
    # A space between digits counts, as "1 11" and "11 1" are often made of two keys.
    ignored = r"(?<!\d)\s+|\s+(?!\d)|\.0*\s*$"
    if any(issubclass(kind, Real) for kind in set(map(type, labels))):
        ignored += r"|^0+(?=\d)"  # beside the number 3, "03" is that number
    strip, seen = re.compile(ignored).sub, dict[str, Any]()
    for label in labels:
        key = strip("", unicodedata.normalize("NFKC", level_name(label))).casefold()
        twin = seen.setdefault(key, label)
        if twin is not label:
            name = f"X[{column.name!r}]"
            raise ValueError(
                f"The {role} {column.name!r} has the labels {twin!r} and {label!r}, "
                "which differ only by spaces, case, type or a full stop. If they are "
                f"one, spell them alike: {name} = {name}.astype(str).str.normalize("
                f"'NFKC').str.replace(r'{ignored}', '', regex=True).str.casefold(). "
                f"If they are two, say so: {name} = {name}.astype('category')."
            )


def is_untyped(X: Any) -> bool:
    """Tell whether X is an array of strings, in which even numbers are text."""
    return isinstance(X, np.ndarray) and X.dtype.kind in "US"


def learn_levels(column: pd.Series, untyped: bool) -> list[str] | None:
    """Return the levels of a categorical or text column, and None for numbers.

    Text that may hold numbers is refused. Only the distinct values decide, so that
    folds of any size read a column alike.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.dropna().unique().sort_values()
        return list(dict.fromkeys(map(level_name, used)))
    if column.dtype.kind in "biuf":
        return None
    entries = column.dropna()
    if not any(isinstance(entry, str | bytes) and entry.strip() for entry in entries):
        return None
    values = [value for value in entries.unique() if str(value).strip()]
    names = sorted(set(map(level_name, values)))
    if _are_numbers(names, column, untyped):
        return None
    _check_spellings(values, column, "column")
    return names


def _are_numbers(names: list[str], column: pd.Series, untyped: bool) -> bool:
    """Tell numbers from labels, and refuse text that could be either."""
    text = pd.Series(names).str.strip()
    numbers = pd.to_numeric(text, errors="coerce")
    name = f"X[{column.name!r}]"
    as_labels = f"If they are labels, say so: {name} = {name}.astype('category')."
    if numbers.notna().all():
        if untyped or not text.str.fullmatch(r"-?\d+").all():
            return True
        # Only codes have leading zeros, and 0 and 1 give one model either way.
        if text.str.match(r"0\d").any() or set(numbers) <= {0, 1}:
            return False
        raise ValueError(
            f"Column {column.name!r} of X holds whole numbers as text, such as "
            f"{names[0]!r}. If they are amounts, convert them: {name} = "
            f"pandas.to_numeric({name}). {as_labels}"
        )
    # A mark such as "." stands for a missing value, and is evidence of neither.
    words = [word for word in text if any(map(str.isalnum, word))]
    if all(len(word) == 1 and word.isalnum() for word in text):
        return False  # digits and letters together are codes, such as 1, 2 and z
    if _count_amounts(words) > len(words) / 2:
        raise ValueError(
            f"Column {column.name!r} of X looks numeric, but holds text such as "
            f"{text[numbers.isna()].iloc[0]!r}. {NUMBER_ADVICE} {as_labels}"
        )
    return False


def _count_amounts(words: list[str]) -> int:
    """Count the numbers as people write them. 5 kg is one, but 1 poor, 2 fair are not.

    What tells a unit from the rest of a label is that it recurs.
    """
    units = Counter(found[1] for word in words if (found := _UNIT.search(word)))
    unit = next((unit for unit, count in units.most_common(1) if count > 1), "")
    return sum(
        bool(_WHOLE.fullmatch(word.removesuffix(unit)) or _MARKED.fullmatch(word))
        for word in words
    )


def level_name(value: Any) -> str:
    """Return a label as text, alike for 3, 3.0, "3" and b"3"."""
    if isinstance(value, str | bytes):
        return value.decode() if isinstance(value, bytes) else str(value)
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)
