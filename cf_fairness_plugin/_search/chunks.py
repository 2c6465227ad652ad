"""Run a search over many people, in chunks that do not depend on the number of workers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, distinct_rows
from cf_fairness_plugin._core.recourse import Found, Recourse, Scorer
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._search.meter import Meter
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._search.request import Effort, Request
from cf_fairness_plugin._search.survey import Survey, survey

_CHUNK = 1_024
_SURVEY_ROWS = 1_500


class ChunkSearch(Protocol):
    """A search for one chunk of distinct people."""

    def __call__(
        self,
        space: FeatureSpace,
        people: FloatArray,
        meter: Meter,
        accepted: FloatArray,
        rng: np.random.Generator,
        *,
        spend_all: bool,
    ) -> Recourse: ...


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
    points, found, proven = distinct.copy(), *np.zeros((2, len(distinct)), dtype=bool)
    share = meter.left / len(distinct)
    run = partial(_search_chunk, search, space, scorer, known, effort)
    jobs = [(distinct[who], int(share * len(who)), number) for number, who in enumerate(chunks)]
    results = in_parallel("Searching", run, jobs, [len(who) for who in chunks], effort)
    for who, (result, _) in zip(chunks, results, strict=True):
        points[who], found[who], proven[who] = result.points, result.found, result.proven
    spent = meter.spent + sum(rows for _, rows in results)
    return Found(
        Recourse.of(space, distinct, points, found, proven).take(inverse),
        points[:0],
        spent,
        known.edge,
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
    heartbeat: Callable[[], object] | None,
) -> tuple[Recourse, int]:
    meter = Meter(scorer, budget, known.edge, heartbeat)
    rng = np.random.default_rng([effort.seed, 1, number])
    result = search(space, people, meter, known.accepted, rng, spend_all=effort.budget is not None)
    return result, meter.spent
