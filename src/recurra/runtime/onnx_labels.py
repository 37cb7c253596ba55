"""The nodes that turn strings into codes, and take the same spellings for one label as `predict` does.

ONNX cannot trim a string or fold its case. But it can match a regular expression, so each label gets one for all its
spellings.
"""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from onnx import NodeProto, numpy_helper

from recurra.io.numbers import label_key, plain_label
from recurra.runtime.tracing import Tracer

OPSET_WITH_PATTERNS = 20
_UNPRINTABLE = ("Cc", "Cf", "Zs", "Zl", "Zp")  # Unicode's categories of control characters and spaces

# A token is matched as it is. An id may have spaces around it. A label may also differ in case and inner spaces.
Matching = Literal["token", "id", "label"]


class Coder:
    """Adds to `nodes` those that look up one input of strings."""

    def __init__(self, tracer: Tracer, strings: str) -> None:
        self._tracer = tracer
        self._strings = strings
        self.nodes: list[NodeProto] = []

    def codes(self, labels: Sequence[str], matching: Matching, kind: int) -> str:
        """The name of each string's position in `labels`, from 1, in the ONNX type `kind`.

        It is 0 for any other string, and NaN for a label that is blank.
        """
        table = {"keys_strings": list(labels) or [""], "values_int64s": list(range(1, len(labels) + 1)) or [0]}
        found = self._add("LabelEncoder", self._strings, domain="ai.onnx.ml", default_int64=0, **table)
        if matching != "token":
            found = self._or_else(found, self._matches(_patterns(labels, plain_label, _plain_pattern)))
        if matching == "label":
            found = self._or_else(found, self._matches(_patterns(labels, label_key, _loose_pattern)))
        found = self._add("Cast", found, to=kind)
        if matching == "label":
            blank = self._add("RegexFullMatch", self._strings, pattern=f"{_blank()}*")
            found = self._add("Where", blank, self._constant(np.nan), found)
        return found

    def _matches(self, patterns: dict[int, str]) -> str:
        """The code of the pattern that each string matches, or 0.

        A node for each pattern would be too many. So the codes are laid out in a square, and one node tests each of
        its rows and columns.
        """
        side = math.isqrt(len(patterns)) + 1
        shares: dict[int, list[str]] = {}
        for code, pattern in patterns.items():
            column = code % side
            shares.setdefault(code - column, []).append(pattern)
            shares.setdefault(column, []).append(pattern)
        total = zero = self._constant(0)
        for share, own in shares.items():
            if share:
                pattern = f"{_blank()}*(?:{'|'.join(own)}){_blank()}*"
                matched = self._add("RegexFullMatch", self._strings, pattern=pattern)
                total = self._add("Add", total, self._add("Where", matched, self._constant(share), zero))
        return total

    def _or_else(self, codes: str, others: str) -> str:
        return self._add("Where", self._add("Equal", codes, self._constant(0)), others, codes)

    def _constant(self, value: float) -> str:
        array = np.array(value, np.int64 if isinstance(value, int) else np.float64)
        return self._tracer.constant(numpy_helper.from_array(array))

    def _add(self, operator: str, *inputs: str, **attributes: object) -> str:
        output = self._tracer.name()
        self.nodes.append(self._tracer.node(operator, inputs, [output], **attributes))
        return output


def _patterns(labels: Sequence[str], key: Callable[[str], str], pattern: Callable[[str], str]) -> dict[int, str]:
    """By code, the pattern of the first of the labels that share each key. So no string matches two."""
    firsts: dict[str, int] = {}
    for code, label in enumerate(labels, 1):
        firsts.setdefault(key(label), code)
    return {code: pattern(plain_label(labels[code - 1])) for code in firsts.values()}


def _plain_pattern(label: str) -> str:
    return "".join(_space() if character == " " else _forms(character) for character in label)


def _loose_pattern(label: str) -> str:
    unseen = f"{_unseen()}*"
    key = label_key(label)
    if label_key(f"{key}.0") == key:  # a whole number
        return unseen.join(map(_escaped, key)) + r"(?:\.0)?"
    words = [unseen.join(_forms(each, each.casefold()) for each in word) for word in label.split()]
    space = f"{unseen}{_space()}{_blank()}*"
    return f"(?i:{space.join(words)})"


def _forms(*texts: str) -> str:
    """A pattern for any of these texts, with their accents composed or not."""
    forms = dict.fromkeys(unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD"))
    return f"(?:{'|'.join(''.join(map(_escaped, form)) for form in forms)})"


def _escaped(character: str) -> str:
    return character if re.fullmatch("[0-9A-Za-z]", character) else rf"\x{{{ord(character):x}}}"


@functools.cache
def _blank() -> str:
    """The characters that are trimmed from the ends of a label."""
    return _class_of(lambda character: plain_label(character) == "")


@functools.cache
def _space() -> str:
    """Those that stand for a space within it."""
    return _class_of(lambda character: plain_label(f"a{character}a") == "a a")


@functools.cache
def _unseen() -> str:
    """Those that are dropped from within it."""
    return _class_of(lambda character: plain_label(f"a{character}a") == "aa")


def _class_of(belongs: Callable[[str], bool]) -> str:
    unprintable = [each for each in map(chr, range(0x10000)) if unicodedata.category(each) in _UNPRINTABLE]
    return f"[{''.join(map(_escaped, filter(belongs, unprintable)))}]"
