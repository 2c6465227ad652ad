"""Choose the search that the user names, and follow it up for further ways."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._core.memo import Memo
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.reading import KnockoutsAlone, read_structure
from cf_fairness_plugin._search.batched.search import least_burden
from cf_fairness_plugin._search.chunks import search_in_chunks
from cf_fairness_plugin._search.cloud import Cloud
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.holding import LowerBounds
from cf_fairness_plugin._search.recourse import Effort, Found, Recourse, Request, Searcher

if TYPE_CHECKING:
    from cf_fairness_plugin._search.exact.search import ExactSearch

Method = Literal["counterfair", "pymoo"]
Search = Literal["auto", "exact", "batched", "paper"] | Cloud

_ROWS_A_BRANCH = 6_000
"""What a black box may be shown for each set of frozen features, in looking for further ways."""
_ROWS_A_SECOND_LOOK = 15_000
"""The same, for the few sets that give a way or come close."""


def _batched(request: Request) -> Found:
    return replace(search_in_chunks(least_burden, _with_quick_model(request)), search="batched")


def _with_quick_model(request: Request) -> Request:
    """The request with a model that answers sooner. The last check asks the user's own."""
    if not isinstance(request.scorer, Model):
        return request
    return replace(request, scorer=request.scorer.with_quick_steps())


def _auto(request: Request) -> Found:
    try:
        return _proven(request)
    except Unreadable as doubt:
        found = replace(_batched(request), reason=f"the model cannot be read, since {doubt}")
    with suppress(Unreadable):
        return _with_knockout_proofs(request, found)
    return found


def _with_knockout_proofs(request: Request, found: Found) -> Found:
    """A black box's result, with a proof and obstacles for those whom its knock-outs alone bar."""
    model, who = request.scorer, np.flatnonzero(~found.recourse.found)
    if not isinstance(model, Model) or model.declined in model.favorable:
        return found
    if not (model.knockouts and len(who)):
        return found
    from cf_fairness_plugin._search.exact.search import ExactSearch

    alone, space = KnockoutsAlone(model.conditions), replace(request.space, overshoot=0)
    exact = request.memo.get(
        "knock-outs", lambda: ExactSearch.of(alone.structure, space, alone, request.training)
    )
    result = exact.prove(
        replace(request, people=request.people[who], effort=Effort()),
        lambda rest: Found(Recourse.nobody(rest.people), rest.people[:0], 0),
    )
    barred = np.flatnonzero(result.recourse.lower_bound == np.inf)
    obstacles = np.full(len(request.people), "", dtype=object)
    obstacles[who] = result.obstacles
    recourse = found.recourse.updated(who[barred], result.recourse.take(barred))
    return replace(found, recourse=recourse, obstacles=tuple(obstacles))


def _exact(request: Request) -> Found:
    try:
        return _proven(request)
    except Unreadable as doubt:
        raise InputError(
            f"search='exact' cannot read the model, since {doubt}. "
            "Use search='auto' or 'batched', which work with any model."
        ) from doubt


def _proven(request: Request) -> Found:
    found = (exact := _exact_search(request)).prove(request, _batched)
    return replace(found, recourse=_without_idle_changes(exact, request.people, found.recourse))


def _exact_search(request: Request) -> ExactSearch:
    """The exact search for the request's model, which is read only once. Raises `Unreadable`."""

    def read() -> ExactSearch | str:
        if not isinstance(request.scorer, Model):
            return "this search asks it as a black box"
        try:
            structure = read_structure(request.scorer)
            # Numba is loaded only for a model that can be read.
            from cf_fairness_plugin._search.exact.search import ExactSearch

            return ExactSearch.of(structure, request.space, request.scorer, request.training)
        except Unreadable as doubt:
            return str(doubt)

    if isinstance(exact := request.memo.get("exact", read), str):
        raise Unreadable(exact)
    return exact


def as_black_box(doubt: Unreadable) -> Memo:
    """A memo with which searches take the model to be unreadable, for this reason."""
    memo = Memo()
    memo.get("exact", lambda: str(doubt))
    return memo


def _exact_gate(exact: ExactSearch) -> Gate:
    return Gate(exact.space, Meter(exact.scorer, boundary=exact.boundary), exact_holds=exact.holds)


def _without_idle_changes(exact: ExactSearch, people: FloatArray, recourse: Recourse) -> Recourse:
    """Undo idle changes. Only a change that costs less than the gap to the bound can be one."""
    space, bound = exact.space, recourse.lower_bound
    costs = space.feature_burden(people, recourse.points)
    cheapest = costs.min(axis=1, where=costs > 0, initial=np.inf)
    if not len(who := np.flatnonzero(recourse.holds & (cheapest <= costs.sum(axis=1) - bound))):
        return recourse
    points = _exact_gate(exact).without_idle_changes(people[who], recourse.points[who])
    tidied = Recourse.bounded(space, people[who], points, recourse.found[who], bound[who])
    return recourse.updated(who, tidied)


def _genetic(request: Request) -> Found:
    # pymoo is loaded only when it is asked for.
    from cf_fairness_plugin._search.genetic.search import evolve

    return replace(search_in_chunks(evolve, _with_quick_model(request)), search="pymoo")


SEARCHERS: dict[str, dict[str, Searcher]] = {
    "counterfair": {"auto": _auto, "exact": _exact, "batched": _batched, "paper": Cloud()},
    "pymoo": {"auto": _genetic, "batched": _genetic},
}
"""By `method`, and then by `search`."""


def searcher_for(method: str, search: str | Cloud = "auto") -> Searcher:
    """The search that the user's `method` and `search` name."""
    check_choice("method", method, SEARCHERS)
    if not isinstance(search, Cloud):
        check_choice("search", search, SEARCHERS["counterfair"])
    if ("paper" if isinstance(search, Cloud) else search) not in SEARCHERS[method]:
        raise InputError(f"search={search!r} has no part in method={method!r}. Leave one out.")
    return search if isinstance(search, Cloud) else SEARCHERS[method][search]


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
            return _exact_gate(_exact_search(self.request))
        meter = Meter(_with_quick_model(self.request).scorer, boundary=self.first.boundary)
        return Gate(self.request.space, meter, lower_bounds)

    def solve(self, people: FloatArray, frozen: BoolArray) -> Recourse:
        """Each person's cheapest point that holds and keeps their `frozen` features.

        Nothing falls back on a point that does not hold.
        """
        if not self.is_exact:
            return self._as_black_box(people, frozen, explores=not self.is_batched)
        space, exact = self.request.space, _exact_search(self.request)
        result = self._only_holding(people, exact.solve(people, frozen))
        if space.overshoot == exact.space.overshoot:
            result = _without_idle_changes(exact, people, result)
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
        search = _genetic if self.first.search == "pymoo" else _batched
        return self._only_holding(people, search(request).recourse)

    def _only_holding(self, people: FloatArray, result: Recourse) -> Recourse:
        space = self.request.space
        usable = result.holds if space.overshoot else result.found
        bound = np.where(result.proven & ~usable, np.inf, result.lower_bound)
        return Recourse.bounded(space, people, result.points, usable, bound)
