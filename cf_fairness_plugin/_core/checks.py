"""Checks of arguments, so that errors are worded alike everywhere."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError, plain, some


def suggestion(value: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known value, or else lists some."""
    options = [plain(option) for option in known]
    folded = {str(option).strip().casefold(): option for option in options}
    nearest = difflib.get_close_matches(str(value).strip().casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Choose from {some(options)}."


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


def check_flag(argument: str, value: Any) -> None:
    """Refuse anything but True or False, since text such as "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{argument}={value!r} cannot be used. Give True or False.")
