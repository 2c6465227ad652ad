"""Choose the search that the user names, and fall back on another where it cannot run."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._core.memo import Memo
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.reading import KnockoutsAlone, read_structure
from cf_fairness_plugin._search.batched.search import least_burden
from cf_fairness_plugin._search.chunks import search_in_chunks
from cf_fairness_plugin._search.cloud import Cloud
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.recourse import Found, Recourse, Request, Searcher

if TYPE_CHECKING:
    from cf_fairness_plugin._search.exact.search import ExactSearch

Method = Literal["counterfair", "pymoo"]
Search = Literal["auto", "exact", "batched", "paper"] | Cloud


def search_batched(request: Request) -> Found:
    """The black-box search of `method="counterfair"`."""
    return replace(search_in_chunks(least_burden, with_quick_model(request)), search="batched")


def with_quick_model(request: Request) -> Request:
    """The request with a model that answers sooner. The last check asks the user's own."""
    if not isinstance(request.scorer, Model):
        return request
    return replace(request, scorer=request.scorer.with_quick_steps())


def _auto(request: Request) -> Found:
    try:
        return _proven(request)
    except Unreadable as doubt:
        found = replace(search_batched(request), reason=f"the model cannot be read, since {doubt}")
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
    named = dict(zip(who, result.obstacles, strict=True))
    obstacles = (named.get(at, ()) for at in range(len(request.people)))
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
    found = (exact := exact_search(request)).prove(request, search_batched)
    return replace(found, recourse=exact.without_idle_changes(request.people, found.recourse))


def exact_search(request: Request) -> ExactSearch:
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


def search_genetic(request: Request) -> Found:
    """The search of `method="pymoo"`."""
    # pymoo is loaded only when it is asked for.
    from cf_fairness_plugin._search.genetic.search import evolve

    return replace(search_in_chunks(evolve, with_quick_model(request)), search="pymoo")


SEARCHERS: dict[str, dict[str, Searcher]] = {
    "counterfair": {"auto": _auto, "exact": _exact, "batched": search_batched, "paper": Cloud()},
    "pymoo": {"auto": search_genetic, "batched": search_genetic},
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
