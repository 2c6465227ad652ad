"""What every method is given, and what every method returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._rules.space import FeatureSpace

PROVEN_WITHIN = 1e-3
"""A burden this near to its lower bound, as a share of it, is proven minimal."""


class Scorer(Protocol):
    """The model and the desired outcome."""

    def accepts(self, points: FloatArray) -> BoolArray:
        """Whether the model gives each point the desired outcome."""

    def margin(self, points: FloatArray) -> FloatArray:
        """A guide that rises with acceptance, and is usually positive where it holds."""


@dataclass(frozen=True)
class Edge:
    """Where on the margin the model starts to accept."""

    offset: float = 0.0
    """It is 0 unless a threshold was moved."""
    clearance: float = 0.0
    """Nearer to the offset than this, rounding decides, and may do so differently in each batch."""


AT_ZERO = Edge()


@dataclass(frozen=True)
class Recourse:
    """One point for each person. Where none was `found`, the row is the person's own."""

    points: FloatArray
    found: BoolArray
    proven: BoolArray
    """The point is minimal or, if none was found, none exists."""
    holds: BoolArray
    """A point was found, and the model also accepts going further than it."""
    lower_bound: FloatArray
    """No least burden is below this. It is 0 if nothing is known, and infinite if impossible."""

    @classmethod
    def unproven(cls, people: FloatArray, points: FloatArray, found: BoolArray) -> Recourse:
        """The result of a method that proves nothing."""
        return cls(
            np.where(found[:, None], points, people),
            found,
            np.zeros_like(found),
            found,
            np.zeros(len(found)),
        )

    @classmethod
    def of(
        cls,
        space: FeatureSpace,
        people: FloatArray,
        points: FloatArray,
        found: BoolArray,
        proven: BoolArray,
    ) -> Recourse:
        """The result of a method that proves a burden outright or not at all."""
        result = cls.unproven(people, points, found)
        burden = np.where(found, space.burden(people, result.points), np.inf)
        return replace(result, proven=proven, lower_bound=np.where(proven, burden, 0))

    @classmethod
    def joined(cls, parts: Sequence[Recourse]) -> Recourse:
        """The results of several sets of people, one after another."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def status(self) -> list[str]:
        """``found``, ``impossible`` or ``not_found`` for each person."""
        unserved = np.where(self.proven, "impossible", "not_found")
        return [str(word) for word in np.where(self.found, "found", unserved)]

    def take(self, people: IntArray) -> Recourse:
        """The result for these people, in this order."""
        return Recourse(*(column[people] for column in vars(self).values()))


@dataclass(frozen=True)
class Found:
    """A search's result: each person's cheapest point, and more accepted points to select from."""

    recourse: Recourse
    pool: FloatArray
    model_rows: int
    edge: Edge = AT_ZERO
    search: str = "none"
    """Which search ran."""
    reason: str = ""
    """Why that one, where there was a choice."""
    closed: bool = False
    """Whether selection must keep to these points, as the paper's does."""
    obstacles: tuple[str, ...] = ()
    """If known, for each person: the rules that make recourse impossible, in words, or ""."""
