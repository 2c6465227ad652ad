"""The errors that users see, which are DiCE's own kind, and the words that they share."""

from __future__ import annotations

from collections.abc import Sequence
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


def some(values: Sequence[object]) -> str:
    """The first few values, and how many more there are."""
    more = f" and {len(values) - 12} more" if len(values) > 12 else ""
    return ", ".join(map(repr, values[:12])) + more
