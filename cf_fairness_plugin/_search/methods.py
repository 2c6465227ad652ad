"""The one table of searches, which audits, the explainers and comparisons all read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.reading import read_structure
from cf_fairness_plugin._search.batched.search import least_burden
from cf_fairness_plugin._search.chunks import search_in_chunks
from cf_fairness_plugin._search.cloud import Cloud
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.recourse import Boundary, Found, Recourse, Request, Searcher

Method = Literal["counterfair", "pymoo"]
Search = Literal["auto", "exact", "batched", "paper"] | Cloud

_ROWS_A_BRANCH = 6_000
"""What a black box may be shown for each set of frozen features, in looking for further ways."""


def _batched(request: Request) -> Found:
    return replace(search_in_chunks(least_burden, _quickened(request)), search="batched")


def _quickened(request: Request) -> Request:
    """The request with a model that answers sooner. The last check asks the user's own."""
    if not isinstance(model := request.scorer, Model):
        return request
    quick = request.memo.get(
        "quick", lambda: model.with_quick_steps(model.estimator_frame(model.example))
    )
    return replace(request, scorer=quick)


def _auto(request: Request) -> Found:
    try:
        return _proven(request)
    except Unreadable as doubt:
        return replace(_batched(request), reason=f"the model cannot be read, since {doubt}")


def _exact(request: Request) -> Found:
    try:
        return _proven(request)
    except Unreadable as doubt:
        raise InputError(
            f"search='exact' cannot read the model, since {doubt}. "
            "Use search='auto' or 'batched', which work with any model."
        ) from doubt


def _proven(request: Request) -> Found:
    if isinstance(exact := request.memo.get("exact", lambda: _read(request)), str):
        raise Unreadable(exact)
    found: Found = exact.prove(request, _batched)
    return found


def _read(request: Request) -> Any:
    """The exact search for the request's model, or why there is none."""
    if not isinstance(request.scorer, Model):
        return "this search asks it as a black box"
    try:
        structure = read_structure(request.scorer)
        # Numba is loaded only for a model that can be read.
        from cf_fairness_plugin._search.exact.search import ExactSearch

        return ExactSearch.of(structure, request.space, request.scorer, request.training)
    except Unreadable as doubt:
        return str(doubt)


def _genetic(request: Request) -> Found:
    # pymoo is loaded only when it is asked for.
    from cf_fairness_plugin._search.genetic.search import evolve

    return replace(search_in_chunks(evolve, _quickened(request)), search="pymoo")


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
    search: str
    """As in `Found`. The paper's search is followed up by the batched one."""
    boundary: Boundary

    @property
    def is_exact(self) -> bool:
        return False

    def without_overshoot(self) -> FollowUp:
        """The same search, for advice that need not hold."""
        space = replace(self.request.space, overshoot=0)
        return replace(self, request=replace(self.request, space=space))

    def solve(self, people: FloatArray, frozen: BoolArray) -> Recourse:
        """Each person's least burden among the points that keep their `frozen` features."""
        rows = min(_ROWS_A_BRANCH, self.request.effort.budget or _ROWS_A_BRANCH)
        effort = replace(self.request.effort, progress=False, rows_a_person=rows)
        request = replace(self.request, people=people, frozen=frozen, effort=effort)
        return (_genetic if self.search == "pymoo" else _batched)(request).recourse

    def holds(self, gate: Gate, people: FloatArray, points: FloatArray) -> BoolArray:
        """Whether these accepted points hold, as surely as this search can tell."""
        return gate.holds(people, points)
