"""Run a search over many people, in chunks that do not depend on the number of workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import MISSING, BoolArray, FloatArray, distinct_rows
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._search.recourse import Found, Recourse, Request, Scorer, with_fallback
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._search.seeds import Survey, survey

_CHUNK = 1_024
_SURVEY_ROWS = 1_500
_FIRST_PASS = 2 / 3
"""With overshoot, the share of the budget that goes to finding points, before they must hold."""
_SECOND_PASS_ROWS, _SECOND_PASS_ROWS_A_PERSON = 60_000, 1_500
"""By default the second pass spends no more than the first did, or than these if that was less."""
_FURTHER = 1 + np.geomspace(0.02, 30, 16)
"""The search for a point that holds starts from these multiples of a change that does not."""


class ChunkSearch(Protocol):
    """Improves `best` for one chunk of distinct people, and returns for whom that is proven.

    Unless `effort.spends_all`, it stops when more rows gain little.
    """

    def __call__(
        self,
        regions: Regions,
        gate: Gate,
        best: Incumbents,
        known: Survey,
        rng: np.random.Generator,
        effort: Effort,
    ) -> BoolArray: ...


def search_in_chunks(search: ChunkSearch, request: Request) -> Found:
    """Search once for each distinct person."""
    space, scorer, people, effort = request.space, request.scorer, request.people, request.effort
    frozen = np.zeros(people.shape, dtype=bool) if request.frozen is None else request.frozen
    first, inverse = distinct_rows(
        people if request.frozen is None else np.hstack([people, frozen])
    )
    distinct, frozen = people[first], frozen[first]
    known, spent = _surveyed(request, distinct)
    budget = effort.after(spent).rows_for(len(distinct), len(space.movable))

    # Each chunk takes every nth person, so that no group gets a different effort from another.
    count = -(-len(distinct) // _CHUNK)
    chunks = [np.arange(at, len(distinct), count) for at in range(count)]
    share = budget / len(distinct)
    run = partial(_search_chunk, search, space, scorer, known, effort)
    jobs = [
        (distinct[who], frozen[who], int(share * len(who)), number)
        for number, who in enumerate(chunks)
    ]
    results = in_parallel("Searching", run, jobs, [len(who) for who in chunks], effort)
    recourse = Recourse.joined([result for result, _ in results])
    spent += sum(rows for _, rows in results)
    return Found(
        recourse.take(np.argsort(np.concatenate(chunks))[inverse]),
        people[:0],
        spent,
        known.boundary,
    )


def _surveyed(request: Request, people: FloatArray) -> tuple[Survey, int]:
    """The survey of the model, and the rows that it took when it was made."""
    budget, seed = request.effort.budget, request.effort.seed

    def run() -> tuple[Survey, int]:
        meter = Meter(request.scorer, np.inf if budget is None else budget)
        size, rng = int(min(_SURVEY_ROWS, meter.budget / 20)), np.random.default_rng([seed, 0])
        return survey(request.space, meter, request.training, people, size, rng), meter.spent

    # With no complete training row, the survey draws points around these very people.
    is_general = request.memo.get("complete", lambda: (request.training != MISSING).all(1).any())
    return request.memo.get(("survey", budget, seed) if is_general else None, run)


def _search_chunk(
    search: ChunkSearch,
    space: FeatureSpace,
    scorer: Scorer,
    known: Survey,
    effort: Effort,
    people: FloatArray,
    frozen: BoolArray,
    budget: int,
    number: int,
    heartbeat: Callable[[float], object] | None,
) -> tuple[Recourse, int]:
    """Find the cheapest accepted points. Most of them hold, so only the rest are searched again."""
    meter = Meter(scorer, int(budget * _FIRST_PASS) if space.overshoot else budget, known.boundary)
    if heartbeat is not None:
        meter.heartbeat = lambda _: heartbeat(meter.spent / max(budget, 1))
    rng, gate = np.random.default_rng([effort.seed, 1, number]), Gate(space, meter)

    # The last checks are outside the budget, so that no promise depends on what is left of it.
    unmetered = Meter(scorer, boundary=known.boundary)

    def run(regions: Regions, gate: Gate, best: Incumbents) -> Recourse:
        proven = search(regions, gate, best, known, rng, effort)
        points = regions.complete(np.arange(len(regions)), best.points)
        unproven = best.found & ~proven
        points[unproven] = Gate(gate.space, unmetered).without_idle_changes(
            regions.members[unproven], points[unproven]
        )
        return Recourse.of(space, regions.members, points, best.found, proven)

    regions = Regions.alone(space, people, frozen)
    best = Incumbents.none(regions)
    cheapest = run(regions, gate.without_overshoot(), best)
    holds = best.found
    holds[holds] = Gate(space, unmetered).holds(people[holds], cheapest.points[holds])
    who = np.flatnonzero(best.found & ~holds)
    if not len(who):
        return cheapest, meter.spent

    meter.budget, meter.ran_out = budget, False
    if not effort.spends_all:
        rows = max(meter.spent, _SECOND_PASS_ROWS, _SECOND_PASS_ROWS_A_PERSON * len(who))
        meter.budget = min(budget, meter.spent + rows)
    again = regions.take(who)
    best_holding, owner = Incumbents.none(again), np.repeat(np.arange(len(who)), len(_FURTHER))
    change = (cheapest.points[who] - again.start)[owner]
    times = np.where(again.flat[owner], 1, np.tile(_FURTHER, len(who))[:, None])
    gate.offer(again, best_holding, owner, again.snap(owner, again.start[owner] + change * times))
    holding = Recourse.nobody(people).updated(who, run(again, gate, best_holding))
    return with_fallback(space, people, holding, replace(cheapest, holds=holds)), meter.spent
