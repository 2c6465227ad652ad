"""The one table of searches, which audits, the explainers and comparisons all read."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from cf_fairness_adapters.errors import InputError
from cf_fairness_adapters.reading.forms import Unreadable
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._model.model import Model
from cf_fairness_plugin._model.reading import read_structure
from cf_fairness_plugin._search.batched.search import least_burden
from cf_fairness_plugin._search.chunks import search_in_chunks
from cf_fairness_plugin._search.cloud import Cloud
from cf_fairness_plugin._search.recourse import Found, Request, Searcher

Method = Literal["counterfair", "pymoo"]
Search = Literal["auto", "exact", "batched", "paper"] | Cloud


def _batched(request: Request) -> Found:
    return replace(search_in_chunks(least_burden, request), search="batched")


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
    if not isinstance(request.scorer, Model):
        raise Unreadable("this search asks it as a black box")
    structure = read_structure(request.scorer)
    # Numba is loaded only for a model that can be read.
    from cf_fairness_plugin._search.exact.search import prove

    return prove(request, structure, _batched)


def _genetic(request: Request) -> Found:
    # pymoo is loaded only when it is asked for.
    from cf_fairness_plugin._search.genetic.search import evolve

    return replace(search_in_chunks(evolve, request), search="pymoo")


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
