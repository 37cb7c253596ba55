"""Reads a column as numbers or as labels."""

import re
import unicodedata
from functools import partial

import numpy as np
import pandas as pd

from recurra.errors import require_choice
from recurra.io.notes import Tally
from recurra.io.table import ERROR_MARKS, MISSING_MARKS, Table, as_text, is_text, without_categories

LARGEST = 1e100  # squares and sums of anything larger may overflow

_SPACE = " '\u00a0\u202f\u2009\u2019"
_CURRENCY = "$€£¥"
_UNSEEN = "[\u200b\ufeff]"
_SPACES = "[ \t\n\r\u00a0\u2000-\u200a\u2028\u202f\u3000]+"
_WHOLE = r"^(-?(?:0|[1-9]\d*))\.0$"
# A publisher's flag after a value, as in "18.2 b", "7.1 (p)" or "212.5#". Billions, credits and debits are not flags.
_FLAGGED = r"^(.*\d)(?:\s+[bcdefnprsuz]{1,3}|[epr]|\s*[\[(][a-z]{1,2}[\])]|\s*[*#†‡^]+)$"
_NOT_FLAGS = r"\s(?:bn|cr|dr|db)$"
_STAND_INS = (-9.99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999)  # for a missing measurement
_TRUTH = {"true": "1", "false": "0"}
_FLAGS = _TRUTH | dict.fromkeys(("yes", "y", "t", "x"), "1") | dict.fromkeys(("no", "n", "f"), "0")


def _pattern(decimal: str) -> str:
    group = f"[{_SPACE}{'.' if decimal == ',' else ','}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})"
    return rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?".replace(r"\d", "[0-9]")


def _cleaned(table: Table, column: pd.Series) -> pd.Series:
    """The cells that are not missing, without currency and per cent signs."""
    text = as_text(column).str.lower()
    marks = [*MISSING_MARKS, *(str(mark).strip().lower() for mark in table.reading.missing)]
    text = text[~text.isin(marks)]
    if text.str.contains(r"[^0-9.,\-]").any():
        text = text.replace(_TRUTH).str.replace("\u2212", "-")
        text = text.str.replace(r"^\((.*)\)$|^([0-9.,]+)-$", r"-\1\2", regex=True)  # as accountants write a minus
        text = text.str.replace(rf"^([-+]?)[{_CURRENCY}][{_SPACE}]?|[{_SPACE}]?[{_CURRENCY}%]$", r"\1", regex=True)
    return text


def _fits(text: pd.Series, decimal: str) -> pd.Series:
    return text.str.fullmatch(_pattern(decimal)).astype(bool)


def _convert(text: pd.Series, decimal: str) -> np.ndarray:
    text = text.str.replace(f"[{_SPACE}{'.' if decimal == ',' else ','}]", "", regex=True).str.replace(",", ".")
    return text.astype("float64[pyarrow]").to_numpy(float)


def looks_numeric(table: Table, name: str) -> bool:
    """Whether a column is of numbers, perhaps with a stray word, and not of labels."""
    column = table.cells[name]
    if not is_text(column):
        return pd.api.types.is_numeric_dtype(column)
    text = _cleaned(table, column.iloc[:: max(1, len(column) // 2000)])
    text = text[~text.isin(ERROR_MARKS)]
    if text.str.contains(r"\.\d+\D|\d[*#†‡^]").any():  # without a fraction, "12 b" is as likely a label
        text = text.str.replace(_FLAGGED, r"\1", regex=True)
    return bool(len(text)) and (_fits(text, ".") | _fits(text, ",")).mean() >= 0.5


def read_numbers(table: Table, name: str, advice: str = "") -> np.ndarray:
    """A column as float64, with NaN where it is missing. `advice` is a further fix for a stray word."""
    column = table.cells[name]
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan, copy=True)
    else:
        values, column = np.full(len(column), np.nan), column.reset_index(drop=True)
        if pd.api.types.is_object_dtype(column):
            typed = column.map(lambda cell: isinstance(cell, int | float | np.number)).to_numpy(bool)
            values[typed] = column[typed].astype(float)
            column = column[~typed]
        text = _without_flags(table, name, _cleaned(table, column))
        values[text.index] = _convert(text, _decimal_mark(table, name, text, advice))
        _blank_stand_in(table, name, values)
    if table.reading.missing:
        values[np.isin(values, pd.to_numeric(pd.Series(list(table.reading.missing), dtype=object), "coerce"))] = np.nan
    if (huge := np.abs(values) > LARGEST).any():
        problem = f"{values[huge.argmax()]} is too large to use. Correct it, or leave the cell empty."
        raise table.error(name, table.cells.index[huge.argmax()], problem)
    return values


def _without_flags(table: Table, name: str, text: pd.Series) -> pd.Series:
    odd = text[text.str.contains(r"[^0-9]$").to_numpy(bool)]
    if not len(odd):
        return text
    withheld = odd.str.startswith(":")
    flagged = odd[odd.str.fullmatch(_FLAGGED) & ~odd.str.contains(_NOT_FLAGS) & ~withheld]
    if len(flagged):
        example = f" in '{name}', such as '{str(table.cells[name].iloc[flagged.index[0]]).strip()}'."
        table.notes.append(Tally(f"flags in {name}", "Dropped the flags of ", len(flagged), "value", example))
        text = text.copy()
        text[flagged.index] = flagged.str.replace(_FLAGGED, r"\1", regex=True)
    return text.drop(index=odd.index[withheld])


def _blank_stand_in(table: Table, name: str, values: np.ndarray) -> None:
    """Take a number such as -999 as missing, if it lies further from all the other values than they span."""
    key, lowest = f"stand-in in {name}", np.fmin.reduce(values, initial=0)
    if (
        lowest in _STAND_INS
        and -lowest not in values  # or else it is a refund
        and len(rest := values[values > lowest])
        and rest.min() - lowest > max(np.ptp(rest), -lowest / 2)
    ):
        table.settled.setdefault(key, f"{lowest:g}")
    if key in table.settled and (found := values == float(table.settled[key])).any():
        words = f" of {table.settled[key]} in '{name}' as missing."
        table.notes.append(Tally(key, "Took ", found.sum(), "value", words))
        values[found] = np.nan


def _decimal_mark(table: Table, name: str, text: pd.Series, advice: str) -> str:
    """The mark that the column's values settle on, or else the table's other columns."""
    marks = ".,"
    if table.reading.decimal is not None:
        require_choice("decimal", table.reading.decimal, marks)
        marks = table.reading.decimal
    fits = {mark: _fits(text, mark) for mark in marks}
    possible = [mark for mark in marks if fits[mark].all()]

    def error(where: pd.Series, problem: str) -> Exception:
        at = where.idxmax()
        return table.error(name, table.cells.index[at], f"'{str(table.cells[name].iloc[at]).strip()}' {problem}")

    if not possible:
        misfits = ~max(fits.values(), key=pd.Series.sum)
        raise error(
            misfits, f"is not a number. Correct it, or name it as a missing value with missing= (--missing).{advice}"
        )
    marked = text.str.contains("[.,]").astype(bool)
    if len(possible) == 1 and marked.any():
        table.settled.setdefault("decimal", possible[0])
    if len(possible) == 1 or not marked.any():
        return possible[0]
    if "decimal" in table.settled and (table.comma_free or text.str.contains(",").any()):
        return table.settled["decimal"]
    # Every mark has three digits after it. A point is taken at its word, except among semicolons.
    if not table.comma_free and not text.str.contains(",").any():
        return "."
    others = pd.concat(_cleaned(table, other.head(1000)) for _, other in table.cells.items() if is_text(other))
    point, comma = map(partial(_fits, others), ".,")
    if (point & ~comma).any() != (comma & ~point).any():
        return "." if (point & ~comma).any() else ","
    raise error(
        marked,
        "could have a decimal mark or a thousands separator. Say which mark is decimal with decimal= (--decimal).",
    )


def plain_label(label: str) -> str:
    """A label without invisible characters, with a plain space for any other kind, and with one form of each accent."""
    spaced = re.sub(_SPACES, lambda run: " " if run[0].strip(" ") else run[0], re.sub(_UNSEEN, "", label))
    return unicodedata.normalize("NFC", spaced.strip())


def read_labels(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among a column's sorted labels, -1 where it is empty, and those labels.

    Text stays as it is written: "007" is not 7, and "NA" is not missing. Only what looks the same is made the same,
    by `plain_label`.
    """
    column = table.cells[name]
    codes, labels = pd.factorize(as_text(column) if pd.api.types.is_object_dtype(column) else column)
    labels = without_categories(pd.Series(labels))
    if is_text(labels):
        labels = as_text(labels)
        if labels.str.contains("[^ -~]").any():
            labels = labels.map(plain_label).astype(labels.dtype)
        if (failed := labels.str.lower().isin(ERROR_MARKS) & ~labels.isin(list(map(str, table.reading.missing)))).any():
            row = table.cells.index[(codes == failed.argmax()).argmax()]
            raise table.error(name, row, f"'{labels[failed.argmax()]}' is a spreadsheet's error. Correct the cell.")
        labels = labels.mask(labels.eq("") | labels.str.lower().isin(ERROR_MARKS))
    elif pd.api.types.is_float_dtype(labels) and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)  # whole numbers that a missing value made floats
    order, labels = pd.factorize(labels, sort=True)
    return np.r_[order, -1][codes], np.asarray(labels)


def read_ids(table: Table, name: str, noun: str = "series") -> tuple[np.ndarray, np.ndarray]:
    """`read_labels` for a column that must name the series, or the case, of every row."""
    codes, ids = read_labels(table, name)
    if (codes < 0).any():
        raise table.error(name, table.cells.index[codes.argmin()], f"the {noun} is not named. Fill it in.")
    return codes, ids


def stable_order(codes: np.ndarray) -> np.ndarray:
    """What sorts codes from 0 up. NumPy does so in linear time if they are given in 16 bits."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def read_categories(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A covariate's labels as text, and each row's position among them as a float, with NaN where it is empty."""
    codes, labels = read_labels(table, name)
    # A frame's 1 is written "1.0" once its column has a missing value.
    labels, same = np.unique([re.sub(_WHOLE, r"\1", text) for text in labels.astype(str)], return_inverse=True)
    return np.r_[same, np.nan][codes], labels.astype(str)


def read_flags(table: Table, name: str) -> np.ndarray:
    """A column of numbers, or of words such as "yes" and "no", as 1 where it is set and otherwise 0."""
    codes, labels = read_categories(table, name)
    words = pd.Series(labels, dtype=object).str.lower()
    numbers = pd.to_numeric(words.map(lambda word: "0" if word in MISSING_MARKS else _FLAGS.get(word, word)), "coerce")
    if (odd := ~(numbers >= 0)).any():
        row = table.cells.index[(codes == odd.argmax()).argmax()]
        raise table.error(name, row, f"'{labels[odd.argmax()]}' is not a flag. Write 1 or 0, or yes or no.")
    return np.r_[numbers > 0, 0.0][np.nan_to_num(codes, nan=-1).astype(int)]


def label_key(label: str) -> str:
    """What the spellings of one label share: "Yes" and "yes", or "1" and "1.0", have the same key."""
    return re.sub(_WHOLE, r"\1", " ".join(plain_label(label).split())).casefold()
