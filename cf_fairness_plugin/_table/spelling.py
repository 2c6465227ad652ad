"""Tell a misspelling of a known category from a category that is new."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_lowercase
from typing import Any

from cf_fairness_plugin._table.labels import meaning

_FEW_CATEGORIES = 50
"""Among more names than this, such as towns, real ones are often a letter apart."""
_SHORTEST_WORD = 4
"""Shorter words are codes, as in "grade A" or "XXL", where every letter counts."""
_VOWELS = "aeiou"


def misspelt(new: Sequence[Any], known: Sequence[Any]) -> list[str]:
    """The `new` texts that look like a `known` one.

    They differ from it only in case, accents, spaces or how a number is written, or, among few
    categories, by one slip in one word.
    """
    texts = [label for label in known if isinstance(label, str)]
    folded = set(map(_folded, texts))
    if len(folded) < len(texts):
        # The training data has no one spelling itself, as with text that people typed.
        return []
    slips = (
        {slip for text in texts for slip in _slips(text)} if len(known) <= _FEW_CATEGORIES else ()
    )
    return [
        label
        for label in new
        if isinstance(label, str) and (_folded(label) in folded or _words(label) in slips)
    ]


def _folded(text: str) -> float | str:
    """A hyphen counts as a space only between letters, since "A-" is not "A"."""
    said = meaning(text)
    if not isinstance(said, str):
        return said
    spaces = r"[\s_]|(?<=[^\W\d])-(?=[^\W\d])|\.$"
    return re.sub(spaces, "", _unaccented(text).strip()).casefold()


def _unaccented(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))


def _words(text: str) -> tuple[str, ...]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\s_]", _unaccented(text))
    return tuple(word.casefold() for word in words)


def _slips(text: str) -> Iterator[tuple[str, ...]]:
    """The text's words with a letter dropped or added, two swapped, or a vowel mistaken."""
    words = _words(text)
    for place, word in enumerate(words):
        for at in range(len(word) + 1 if len(word) >= _SHORTEST_WORD else 0):
            head, letter, tail = word[:at], word[at : at + 1], word[at + 1 :]
            rests = [tail, tail[:1] + letter + tail[1:]]
            rests += [added + letter + tail for added in ascii_lowercase]
            rests += [vowel + tail for vowel in _VOWELS if letter in _VOWELS]
            for rest in rests:
                yield (*words[:place], head + rest, *words[place + 1 :])
