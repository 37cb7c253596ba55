"""Turns strings into tokens, and tokens into numbers."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from recurra.errors import InputError, require_choice, require_counts
from recurra.store.records import stored

UNKNOWN = 0
_WORD = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]|(?:\w|[\u0300-\u0dff])+?(?=n't\b)|n't\b|(?:\w|[\u0300-\u0dff])+|[^\w\s]"
)


@stored("text")
@dataclass(frozen=True, eq=False)
class Text:
    """How strings are read.

    Attributes:
        unit: "word" or "character". By default, characters if no training string has two words.
        vocabulary: The tokens to know; by default those of `embeddings`, or the commonest in training.
        embeddings: Vectors to start from: by token, or a row for each of `vocabulary`.
        size: The width of learned embeddings.
        trainable: Whether training may change the embeddings.
        most_tokens: The size of a learned vocabulary.
    """

    unit: str | None = None
    vocabulary: Sequence[str] | None = None
    embeddings: Any = field(default=None, repr=False)
    size: int = 64
    trainable: bool = True
    most_tokens: int = 30_000

    def __post_init__(self) -> None:
        if self.unit is not None:
            require_choice("unit", self.unit, ("word", "character"))
        require_counts(size=self.size, most_tokens=self.most_tokens)
        if isinstance(self.embeddings, Mapping):
            tokens = [token for token in self.vocabulary or self.embeddings if token in self.embeddings]
            object.__setattr__(self, "vocabulary", tokens)
            object.__setattr__(self, "embeddings", [self.embeddings[token] for token in tokens])
        if self.embeddings is not None:
            if (
                len({np.shape(row) for row in self.embeddings}) != 1
                or np.ndim(self.embeddings[0]) != 1
                or len(self.embeddings) != len(self.vocabulary or ())
            ):
                raise InputError("embeddings must have one vector, of one size, for each token of the vocabulary.")
            object.__setattr__(self, "embeddings", np.asarray(self.embeddings, np.float32))


def tokens(case: str | list[str], unit: str) -> list[str]:
    """Words in lower case, with signs as words of their own; or characters. A list is taken as it is."""
    if not isinstance(case, str):
        return case
    case = unicodedata.normalize("NFC", case)
    return list(case) if unit == "character" else _WORD.findall(case.lower().replace("\u2019", "'"))


def unit_of(sample: Sequence[str | list[str]], text: Text) -> str:
    """The unit that was asked for, or that suits these cases."""
    words = text.vocabulary is not None and any(len(token) > 1 for token in text.vocabulary)
    return text.unit or (
        "word" if words or any(isinstance(case, list) or len(case.split()) > 1 for case in sample) else "character"
    )


@stored("vocabulary")
@dataclass(frozen=True)
class TokenVocabulary:
    """Token `i` has code `i + 1`, and any other `UNKNOWN`."""

    unit: str
    known: list[str]

    @classmethod
    def fit(cls, counts: Mapping[str, int], unit: str, text: Text) -> Self:
        """The vocabulary that was given, or the commonest tokens."""
        if text.vocabulary is not None:
            return cls(unit, list(map(str, text.vocabulary)))
        return cls(unit, sorted(counts, key=lambda token: (-counts[token], token))[: text.most_tokens])

    @cached_property
    def _codes(self) -> dict[str, int]:
        folded = {token.lower(): code for code, token in enumerate(self.known, 1) if self.unit == "word"}
        return folded | {token: code for code, token in enumerate(self.known, 1)}

    def encode(self, case: str | list[str]) -> list[int]:
        """The code of each token."""
        return [self._codes.get(token, UNKNOWN) for token in tokens(case, self.unit)]
