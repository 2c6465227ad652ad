"""Follow a function that never turns with straight pieces, each with a bound on its error."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray

_SHARES = np.array([0.23, 0.5, 0.79])
"""Where a piece is tested. They are uneven, so that no regular staircase passes for a line."""
_SAFETY = 4
"""A piece is kept if it misses its tests by this many times less than the error that it claims."""
_MOST_VALUES = 200_000
_MOST_ROUNDS = 40


class Polyline:
    """Monotone functions of one value. The caller gives their heights at `wanted` to `learn`.

    A piece that is not `refined`, or not in time, claims its whole rise as its error.
    """

    def __init__(
        self,
        values: FloatArray,
        heights: FloatArray,
        refined: BoolArray,
        tolerance: FloatArray,
        onto_grid: Callable[[FloatArray], FloatArray] = np.positive,
        relative: float = 0.0,
    ) -> None:
        self.values, self.heights, self._onto_grid = values, heights, onto_grid
        self._tolerance, self._relative, self._rounds = tolerance, relative, 0
        self._open = np.append(refined, False)
        self._claimed = np.full(heights.shape, np.inf)
        self._plan()

    @property
    def slopes(self) -> FloatArray:
        """(values, functions): the slope from each value to the next."""
        with np.errstate(invalid="ignore", over="ignore"):
            slopes = np.diff(self.heights, axis=0) / np.diff(self.values)[:, None]
        return np.vstack([slopes, 0 * self.heights[:1]])

    @property
    def errors(self) -> FloatArray:
        """(values, functions): how far each function may lie from that straight piece."""
        with np.errstate(invalid="ignore"):
            rise = np.abs(np.diff(self.heights, axis=0, append=self.heights[-1:]))
        errors: FloatArray = np.minimum(rise, self._claimed)
        return errors

    def learn(self, heights: FloatArray) -> None:
        """Keep the pieces that pass their tests, and cut the others where they were tested."""
        piece = np.searchsorted(self.values, self.wanted) - 1
        expected = (
            self.heights[piece] + self.slopes[piece] * (self.wanted - self.values[piece])[:, None]
        )
        allowed = np.maximum(self._tolerance, self._relative * np.abs(self.heights))
        fails = (np.abs(heights - expected) * _SAFETY > allowed[piece]).any(axis=1)
        failed = np.bincount(piece[fails], minlength=len(self.values)) > 0
        self._claimed[self._open & ~failed] = allowed[self._open & ~failed]
        new = failed[piece]
        at = piece[new] + 1
        self.values = np.insert(self.values, at, self.wanted[new])
        self.heights = np.insert(self.heights, at, heights[new], axis=0)
        self._claimed = np.insert(self._claimed, at, np.inf, axis=0)
        self._open, self._rounds = np.insert(failed, at, True), self._rounds + 1
        self._plan()

    def _plan(self) -> None:
        self._open &= (self.errors > 0).any(axis=1)
        if len(self.values) > _MOST_VALUES or self._rounds == _MOST_ROUNDS:
            self._open[:] = False
        at = np.flatnonzero(self._open)
        low, high = self.values[at, None], self.values[at + 1, None]
        tests = self._onto_grid(low + (high - low) * _SHARES)
        inside = (tests > low) & (tests < high)
        # A piece with no value inside it has no error.
        empty = at[~inside.any(axis=1)]
        self._claimed[empty], self._open[empty] = 0, False
        self.wanted: FloatArray = np.unique(tests[inside])
