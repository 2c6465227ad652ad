"""Search again for further ways, by the search that found the first points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.holding import LowerBounds
from cf_fairness_plugin._search.methods import (
    exact_search,
    search_batched,
    search_genetic,
    with_quick_model,
)
from cf_fairness_plugin._search.recourse import Found, Recourse, Request

_ROWS_A_BRANCH = 6_000
"""What a black box may be shown for each set of frozen features, in looking for further ways."""
_ROWS_A_SECOND_LOOK = 15_000
"""The same, for the few sets that give a way or come close."""


@dataclass(frozen=True)
class FollowUp:
    """Searches again, with some features frozen, by the search that found the first points."""

    request: Request
    first: Found
    """The answer to `request`. The paper's search is followed up by the batched one."""

    @property
    def is_exact(self) -> bool:
        return self.first.search == "exact"

    @property
    def is_batched(self) -> bool:
        """Whether `solve` only descends, so that its best results deserve a `second_look`."""
        return self.first.search not in ("exact", "pymoo")

    def without_overshoot(self) -> FollowUp:
        """The same search, for advice that need not hold."""
        space = replace(self.request.space, overshoot=0)
        return replace(self, request=replace(self.request, space=space))

    def gate(self, lower_bounds: LowerBounds) -> Gate:
        """A gate with no budget, which tells whether points hold as surely as this search can."""
        if self.is_exact:
            return exact_search(self.request).gate()
        meter = Meter(with_quick_model(self.request).scorer, boundary=self.first.boundary)
        return Gate(self.request.space, meter, lower_bounds)

    def solve(self, people: FloatArray, frozen: BoolArray) -> Recourse:
        """Each person's cheapest point that holds and keeps their `frozen` features.

        Nothing falls back on a point that does not hold.
        """
        if not self.is_exact:
            return self._as_black_box(people, frozen, explores=not self.is_batched)
        space, exact = self.request.space, exact_search(self.request)
        result = self._only_holding(people, exact.solve(people, frozen))
        if space.overshoot == exact.space.overshoot:
            result = exact.without_idle_changes(people, result)
        if not len(who := np.flatnonzero(~result.proven)):
            return result
        own, ours, theirs = (
            people[who],
            result.take(who),
            self._as_black_box(people[who], frozen[who]),
        )
        better = theirs.burden(space, own) < ours.burden(space, own)
        if space.overshoot:
            better[better] = exact.holds(own[better], theirs.points[better])
        points = np.where(better[:, None], theirs.points, ours.points)
        bound = np.maximum(ours.lower_bound, theirs.lower_bound)
        return result.updated(who, Recourse.bounded(space, own, points, ours.found | better, bound))

    def second_look(self, people: FloatArray, frozen: BoolArray) -> Recourse:
        """As `solve`, by the whole batched search."""
        return self._as_black_box(people, frozen, _ROWS_A_SECOND_LOOK)

    def _as_black_box(
        self,
        people: FloatArray,
        frozen: BoolArray,
        rows: int = _ROWS_A_BRANCH,
        explores: bool = True,
    ) -> Recourse:
        effort = self.request.effort
        rows = min(rows, effort.budget or rows)
        effort = replace(effort, progress=False, rows_a_person=rows, explores=explores)
        request = replace(self.request, people=people, groups=None, frozen=frozen, effort=effort)
        search = search_genetic if self.first.search == "pymoo" else search_batched
        return self._only_holding(people, search(request).recourse)

    def _only_holding(self, people: FloatArray, result: Recourse) -> Recourse:
        space = self.request.space
        usable = result.holds if space.overshoot else result.found
        bound = np.where(result.proven & ~usable, np.inf, result.lower_bound)
        return Recourse.bounded(space, people, result.points, usable, bound)
