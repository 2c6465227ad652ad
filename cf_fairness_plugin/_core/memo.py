"""Keep the results of slow set-up between calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """The `size` values that were asked for last, under keys that are compared and never hashed.

    Threads may share it: at worst, two of them build the same value. A copy or a pickle is empty.
    """

    def __init__(self, size: int = 8) -> None:
        self.size = size
        self._entries: tuple[tuple[Any, Any], ...] = ()

    def get(self, key: Any, build: Callable[[], T]) -> T:
        """The value under this key, which is built if need be. Nothing is kept under None."""
        if key is None:
            return build()
        entry = next((one for one in self._entries if one[0] == key), None) or (key, build())
        self._entries = (entry, *(one for one in self._entries if one is not entry))[: self.size]
        value: T = entry[1]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self.size,)
