"""The errors that users see, and the checks that word them alike everywhere."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from raiutils.exceptions import UserConfigValidationException


class InputError(UserConfigValidationException, ValueError):  # type: ignore[misc]
    """An argument cannot be used. Code that catches DiCE's input errors catches this too."""


class ModelError(InputError):
    """The user's model raised, returned NaN or contradicted itself."""


def plain(value: Any) -> Any:
    """The Python value behind a NumPy scalar, so that messages show 1 and not np.int64(1)."""
    return value.item() if isinstance(value, np.generic) else value


def suggestion(value: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known value, or else lists some."""
    options = [plain(option) for option in known]
    folded = {str(option).strip().casefold(): option for option in options}
    nearest = difflib.get_close_matches(str(value).strip().casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Choose from {some(options)}."


def some(values: Sequence[object]) -> str:
    """The first few values, and how many more there are."""
    more = f" and {len(values) - 12} more" if len(values) > 12 else ""
    return ", ".join(map(repr, values[:12])) + more


def check_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of the named choices."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{argument}={value!r} is not known. {suggestion(value, choices)}")


def check_whole(argument: str, value: Any, low: int, high: int | None = None) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        allowed = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{argument}={plain(value)!r} cannot be used. Give an integer {allowed}.")


def check_number(argument: str, value: Any, low: float, high: float) -> None:
    """Refuse anything but a number from `low` to `high`."""
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not number or not low <= value <= high:
        raise InputError(
            f"{argument}={plain(value)!r} cannot be used. Give a number from {low:g} to {high:g}."
        )


def as_names(argument: str, value: Any) -> tuple[Any, ...]:
    """Column names without repeats. A lone string is one name, not a list of letters."""
    if isinstance(value, str):
        return (value,)
    try:
        ordered = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return tuple(dict.fromkeys(ordered))
    except TypeError:
        raise InputError(f"{argument}={value!r} cannot be used. Give a list of names.") from None
