"""What every search is given, and what every search returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._core.memo import Memo
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._rules.words import Obstacles
from cf_fairness_plugin._search.effort import Effort

PROVEN_WITHIN = 1e-3
"""A burden this near to its lower bound, as a share of it, is proven minimal."""


class Scorer(Protocol):
    """The model and the desired outcome."""

    def accepts(self, points: FloatArray) -> BoolArray:
        """Whether the model gives each point the desired outcome."""

    def margin(self, points: FloatArray) -> FloatArray:
        """A guide that rises with acceptance, and is usually positive where it holds."""


@dataclass(frozen=True)
class Boundary:
    """Where on the margin the model starts to accept."""

    offset: float = 0.0
    """It is 0 unless a threshold was moved."""
    clearance: float = 0.0
    """Nearer to the offset than this, rounding decides, and may do so differently in each batch."""


AT_ZERO = Boundary()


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
    def nobody(cls, people: FloatArray) -> Recourse:
        """The result before any search: nothing is found, and nothing is known."""
        return cls.unproven(people, people, np.zeros(len(people), dtype=bool))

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
        burden = result.burden(space, people)
        return replace(result, proven=proven, lower_bound=np.where(proven, burden, 0))

    @classmethod
    def bounded(
        cls,
        space: FeatureSpace,
        people: FloatArray,
        points: FloatArray,
        found: BoolArray,
        bound: FloatArray,
    ) -> Recourse:
        """The result of a method that knows that nothing is cheaper than `bound`."""
        result = cls.unproven(people, points, found)
        burden = result.burden(space, people)
        proven = burden <= bound * (1 + PROVEN_WITHIN)
        return replace(result, proven=proven, lower_bound=np.minimum(bound, burden))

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

    def updated(self, who: IntArray, other: Recourse) -> Recourse:
        """The same result, except that the people `who` get the rows of `other`."""
        choice = np.arange(len(self.found))
        choice[who] = len(self.found) + np.arange(len(who))
        return Recourse.joined([self, other]).take(choice)

    def burden(self, space: FeatureSpace, people: FloatArray) -> FloatArray:
        """Each person's burden, which is infinite where nothing was found."""
        return np.where(self.found, space.burden(people, self.points), np.inf)


def with_fallback(
    space: FeatureSpace, people: FloatArray, holding: Recourse, accepted: Recourse
) -> Recourse:
    """Each person's cheapest point that holds or, if none was found, their cheapest accepted one.

    `holding` comes from a search among points that hold. `accepted` comes from a search among all
    accepted points, and its `holds` says which of them happen to hold. For anyone whom either
    search left out, give the rows of `Recourse.nobody`.
    """
    cheaper = accepted.burden(space, people) < holding.burden(space, people)
    points = np.where(
        (holding.found & ~(accepted.holds & cheaper))[:, None], holding.points, accepted.points
    )
    holds = holding.found | accepted.holds
    holding_bound = np.maximum(holding.lower_bound, accepted.lower_bound)
    bound = np.where(holds, holding_bound, accepted.lower_bound)
    result = Recourse.bounded(space, people, points, holding.found | accepted.found, bound)
    # A point that does not hold is the least burden only if nothing holds.
    return replace(result, holds=holds, proven=result.proven & (holds | (holding_bound == np.inf)))


@dataclass(frozen=True)
class Found:
    """A search's result: each person's cheapest point, and more accepted points to select from."""

    recourse: Recourse
    pool: FloatArray
    model_rows: int
    boundary: Boundary = AT_ZERO
    search: str = "none"
    """Which search ran."""
    reason: str = ""
    """Why that search ran, where there was a choice."""
    closed: bool = False
    """Whether selection must keep to these points, as the paper's does."""
    obstacles: tuple[Obstacles, ...] = ()
    """For each person, the rules that make recourse impossible, if the search knows."""


@dataclass(frozen=True)
class Request:
    """People who need an accepted point, and all that a search may draw on."""

    space: FeatureSpace
    scorer: Scorer
    people: FloatArray
    training: FloatArray
    """Empty where `Data` holds only metadata."""
    effort: Effort
    groups: Groups | None = None
    positive: IntArray | None = None
    """The training rows whose label is the desired outcome."""
    frozen: BoolArray | None = None
    """For each person, the features that must keep their own values in this search."""
    memo: Memo = field(default_factory=Memo)
    """What earlier searches learnt about this model in this space, which depends on no person."""


class Searcher(Protocol):
    """A way to find each person's cheapest point. `methods.SEARCHERS` lists them all."""

    def __call__(self, request: Request) -> Found: ...
