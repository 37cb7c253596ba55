"""The names of the months, in English and in the other languages that tables are commonly exported in."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ENGLISH = "january february march april may june july august september october november december"
_LANGUAGES = "en de de_AT fr es pt it nl sv da nb fi pl cs sk sl hr hu ro tr el ru uk bg ca id"
_SHORTEST = 3  # letters of a name that is cut short
_WORD = re.compile(r"[^\W\d_]{3,}\.?")


def _plain(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.strip().casefold().removeprefix("de ").rstrip("."))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@cache
def _spellings(language: str) -> dict[str, int]:
    """The number from 1 of the month that each name, or start of a name, can only mean."""
    names = list(enumerate(_ENGLISH.split(), 1))
    if language != "en":
        from babel import Locale  # slow to import, and English does without it

        forms = (
            widths[width] for widths in Locale.parse(language).months.values() for width in ("wide", "abbreviated")
        )
        names = [(number, _plain(name)) for form in forms for number, name in form.items()]
        names += [(3, "mrz"), (3, "maerz")] * language.startswith("de")  # as Excel and plain keyboards write März
    meanings: dict[str, set[int]] = {}
    for number, name in names:
        for length in range(_SHORTEST, len(name) + 1):
            meanings.setdefault(name[:length], set()).add(number)
    starts = {start: min(numbers) for start, numbers in meanings.items() if len(numbers) == 1}
    return starts | {name: number for number, name in names}


def month_numbers(words: Iterable[str], fewest: int = 1) -> dict[str, int]:
    """The number from 1 of each word that is a month, in the language that has most of them, if it has the `fewest`."""
    plain = {word: _plain(word) for word in words if _WORD.fullmatch(word)}
    best: dict[str, int] = {}
    for language in _LANGUAGES.split() if len(plain) >= fewest else ():
        spellings = _spellings(language)
        best = max(best, {word: spellings[key] for word, key in plain.items() if key in spellings}, key=len)
        if len(best) == len(plain):
            break
    return best if len(best) >= fewest else {}


def in_english(cells: list[str]) -> list[str]:
    """Dates such as "5. März 2023", "janv.-23" and "5 de enero de 2023", as "5 Mar 2023" and so on. Others stay."""
    words = {word for cell in cells for word in _WORD.findall(cell)}
    if not (numbers := month_numbers(words)):
        return cells

    def translated(cell: str) -> str:
        cell = _WORD.sub(lambda word: MONTHS[numbers[word[0]] - 1].title() if word[0] in numbers else word[0], cell)
        return re.sub(r"(?:\.| de)? +", " ", cell)

    return list(map(translated, cells))
