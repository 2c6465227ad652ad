"""Match categories and class labels across types: 1, 1.0, True and "1" are one label."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cf_fairness_adapters.errors import InputError, plain
from cf_fairness_plugin._core.checks import suggestion

ABSENT = -1
UNKNOWN = -2


def meaning(label: object) -> float | str:
    """What a label says, whatever its type."""
    label = plain(label)
    if isinstance(label, Real):
        return float(label)
    text = str(label)
    if text in ("True", "False"):
        return float(text == "True")
    try:
        number = float(text)
    except ValueError:
        return text
    return number if np.isfinite(number) else text


def in_order(labels: Iterable[Any]) -> list[Any]:
    """Labels in an order that depends on neither their type nor the order of rows."""

    def key(label: object) -> tuple[bool, float | str, str]:
        said = meaning(label)
        return isinstance(said, str), said, str(label)

    return sorted(map(plain, labels), key=key)


def as_key(label: Any) -> str | int | float:
    """A group's label as a number or as text, so that it can be saved."""
    return label if isinstance(label, str | int | float) else str(label)


def positions(values: Any, known: Sequence[Any]) -> NDArray[np.intp]:
    """Each value's position in `known`, ABSENT where it is missing, or else UNKNOWN."""
    codes, distinct = pd.factorize(values)
    distinct = distinct.tolist()
    exact = {label: position for position, label in enumerate(known)}
    alike: dict[float | str, list[int]] = {}
    if any(label not in exact for label in distinct):
        for position, label in enumerate(known):
            alike.setdefault(meaning(label), []).append(position)

    def across_types(label: object) -> int:
        # Text never stands for other text: "1.10" is not "1.1".
        matches = [
            position
            for position in alike.get(meaning(label), ())
            if not (isinstance(label, str) and isinstance(known[position], str))
        ]
        # "01" and "1" may both be categories, and then 1 is neither.
        return matches[0] if len(matches) == 1 else UNKNOWN

    found = [exact[label] if label in exact else across_types(label) for label in distinct]
    result: NDArray[np.intp] = np.array([*found, ABSENT], dtype=np.intp)[codes]
    return result


def position_of(argument: str, value: object, known: Sequence[Any], kind: str) -> int:
    """One value's position in `known`, or an error that offers the nearest."""
    scalar = pd.api.types.is_scalar(value)
    position = int(positions(pd.Series([value], dtype=object), known)[0]) if scalar else UNKNOWN
    if position < 0:
        raise InputError(
            f"{argument} names {plain(value)!r}, which is not {kind}. {suggestion(value, known)}"
        )
    return position


def misspelt(new: Sequence[Any], known: Sequence[Any]) -> list[str]:
    """The `new` texts that differ from a `known` one only in case, accents or spaces."""
    texts = [label for label in known if isinstance(label, str)]
    folded = set(map(_folded, texts))
    if len(folded) < len(texts):
        # The known labels already spell one value in two ways, as text that people typed does.
        return []
    return [label for label in new if isinstance(label, str) and _folded(label) in folded]


def _folded(text: str) -> float | str:
    """The text without case, accents or spaces, or the number that it spells."""
    said = meaning(text)
    if not isinstance(said, str):
        return said
    return re.sub(r"[\s\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()


def are_flags(labels: Iterable[Any]) -> bool:
    """Whether every label says 0 or 1, as False and True do."""
    return all(meaning(label) in (0, 1) for label in labels)


def cell(column: pd.Series, flagged: NDArray[np.bool_]) -> str:
    """Words for the first flagged cell of a column."""
    at = int(np.argmax(flagged))
    return f"{plain(column.iloc[at])!r} in row {plain(column.index[at])!r}, column {column.name!r}"
