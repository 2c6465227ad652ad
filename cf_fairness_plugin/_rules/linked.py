"""The rules that link features, as the feature space takes them."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray


class Requirement(Protocol):
    """A condition on a point and its person. Rows are paired, with derived columns complete."""

    @property
    def words(self) -> str:
        """The rule, to name it as an obstacle."""

    @property
    def features(self) -> tuple[int, ...]:
        """Those that a search moves to meet it. No proof rests on this."""

    def obeyed(self, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether each point meets it."""

    def gap(self, people: FloatArray, points: FloatArray) -> FloatArray | None:
        """For a comparison of numbers, one side less the other. It only guides a search."""


class Cap(Protocol):
    """What a requirement comes to when it only limits one number, by each person's own row."""

    @property
    def feature(self) -> int:
        """Its position."""

    @property
    def words(self) -> str:
        """Those of the requirement."""

    def interval(self, people: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each person's lowest and highest value that meets it."""


class Derivation(Protocol):
    """A column that follows others."""

    @property
    def feature(self) -> int:
        """Its position."""

    @property
    def tolerance(self) -> float:
        """How far a cell may lie from `values` through rounding."""

    def values(self, points: FloatArray) -> FloatArray:
        """What each point should hold, or MISSING where that is not defined."""


def agrees(given: FloatArray, due: FloatArray, tolerance: FloatArray | float) -> BoolArray:
    """Whether a derived column's cells are what is due, up to `tolerance` and 32-bit rounding."""
    near: BoolArray = np.abs(given - due) <= tolerance + 1e-6 * (np.abs(due) + tolerance)
    near &= due != MISSING
    return near
