"""Run a search over many people, in chunks that do not depend on the number of workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, distinct_rows
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._search.recourse import (
    Effort,
    Found,
    Recourse,
    Request,
    Scorer,
    with_fallback,
)
from cf_fairness_plugin._search.regions import Incumbents, Regions
from cf_fairness_plugin._search.seeds import Survey, survey

_CHUNK = 1_024
_SURVEY_ROWS = 1_500
_FIRST_PASS = 2 / 3
"""With overshoot, the share of the budget that goes to finding points, before they must hold."""
_SECOND_PASS_ROWS, _SECOND_PASS_ROWS_A_PERSON = 60_000, 1_500
"""By default the second pass spends no more than the first did, or than these if that was less."""
_FURTHER = 1 + np.geomspace(0.02, 30, 16)
"""Multiples of a change that does not hold, from which to look for one that does."""


class ChunkSearch(Protocol):
    """Improves `best` for one chunk of distinct people, and returns for whom that is proven.

    `accepted` are rows to start from. Unless `spend_all`, it stops when rows no longer pay.
    """

    def __call__(
        self,
        regions: Regions,
        gate: Gate,
        best: Incumbents,
        accepted: FloatArray,
        rng: np.random.Generator,
        *,
        spend_all: bool,
    ) -> BoolArray: ...


def search_in_chunks(search: ChunkSearch, request: Request) -> Found:
    """Search once for each distinct person."""
    space, scorer, people, effort = request.space, request.scorer, request.people, request.effort
    first, inverse = distinct_rows(people)
    distinct = people[first]
    budget = effort.rows_for(len(distinct), len(space.movable))
    meter = Meter(scorer, budget)
    rng = np.random.default_rng([effort.seed, 0])
    known = survey(space, meter, request.training, distinct, min(_SURVEY_ROWS, budget // 20), rng)

    # Each chunk takes every nth person, so that no group gets a different effort from another.
    count = -(-len(distinct) // _CHUNK)
    chunks = [np.arange(at, len(distinct), count) for at in range(count)]
    share = meter.left / len(distinct)
    run = partial(_search_chunk, search, space, scorer, known, effort)
    jobs = [(distinct[who], int(share * len(who)), number) for number, who in enumerate(chunks)]
    results = in_parallel("Searching", run, jobs, [len(who) for who in chunks], effort)
    recourse = Recourse.joined([result for result, _ in results])
    spent = meter.spent + sum(rows for _, rows in results)
    return Found(
        recourse.take(np.argsort(np.concatenate(chunks))[inverse]),
        people[:0],
        spent,
        known.boundary,
    )


def _search_chunk(
    search: ChunkSearch,
    space: FeatureSpace,
    scorer: Scorer,
    known: Survey,
    effort: Effort,
    people: FloatArray,
    budget: int,
    number: int,
    heartbeat: Callable[[float], object] | None,
) -> tuple[Recourse, int]:
    """Most cheapest points hold as they are, so only the rest are searched for again."""
    meter = Meter(scorer, int(budget * _FIRST_PASS) if space.overshoot else budget, known.boundary)
    if heartbeat is not None:
        meter.heartbeat = lambda _: heartbeat(meter.spent / max(budget, 1))
    rng, gate = np.random.default_rng([effort.seed, 1, number]), Gate(space, meter)

    def run(regions: Regions, gate: Gate, best: Incumbents) -> Recourse:
        proven = search(
            regions, gate, best, known.accepted, rng, spend_all=effort.budget is not None
        )
        points = regions.complete(np.arange(len(regions)), best.points)
        return Recourse.of(space, regions.members, points, best.found, proven)

    regions = Regions.alone(space, people)
    best = Incumbents.none(regions)
    cheapest = run(regions, gate.without_overshoot(), best)
    holds = best.found
    # This check is outside the budget, so that `holds` never depends on what is left of it.
    holds[holds] = Gate(space, Meter(scorer, boundary=known.boundary)).holds(
        people[holds], cheapest.points[holds]
    )
    who = np.flatnonzero(best.found & ~holds)
    if not len(who):
        return cheapest, meter.spent

    meter.budget, meter.ran_out = budget, False
    if effort.budget is None:
        rows = max(meter.spent, _SECOND_PASS_ROWS, _SECOND_PASS_ROWS_A_PERSON * len(who))
        meter.budget = min(budget, meter.spent + rows)
    again = regions.take(who)
    best_holding, owner = Incumbents.none(again), np.repeat(np.arange(len(who)), len(_FURTHER))
    change = (best.points[who] - again.start)[owner]
    times = np.where(space.categorical, 1, np.tile(_FURTHER, len(who))[:, None])
    gate.offer(again, best_holding, owner, again.snap(owner, again.start[owner] + change * times))
    holding = Recourse.nobody(people).updated(who, run(again, gate, best_holding))
    return with_fallback(space, people, holding, replace(cheapest, holds=holds)), meter.spent
