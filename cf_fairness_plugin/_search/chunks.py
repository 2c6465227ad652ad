"""Run a search over many people, in chunks that do not depend on the number of workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from cf_fairness_plugin._core.arrays import FloatArray, distinct_rows
from cf_fairness_plugin._core.recourse import Found, Recourse, Scorer
from cf_fairness_plugin._core.space import FeatureSpace
from cf_fairness_plugin._search.meter import Meter
from cf_fairness_plugin._search.progress import progress_bar
from cf_fairness_plugin._search.survey import Survey, survey

T = TypeVar("T")

_CHUNK = 1_024
_SURVEY_ROWS = 1_500


@dataclass(frozen=True)
class Effort:
    """How much a search may spend, and how it runs."""

    budget: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    progress: bool = False

    def rows_for(self, people: int, features: int = 1) -> int:
        """The budget for this many distinct people, who may change this many features."""
        return default_budget(people, features) if self.budget is None else self.budget

    def after(self, spent: int) -> Effort:
        """What is left of a budget that the user gave."""
        return self if self.budget is None else replace(self, budget=max(self.budget - spent, 0))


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


def default_budget(people: int, features: int) -> int:
    """Model rows for this many distinct people. Small audits and wide tables get more for each."""
    least = np.clip(40_000_000 / people, 1_500, 4_000) * np.sqrt(max(features / 10, 1))
    return people * int(np.clip(2_400_000 / people, least, 60_000))


def search_in_chunks(
    search: ChunkSearch,
    space: FeatureSpace,
    scorer: Scorer,
    people: FloatArray,
    training: FloatArray,
    effort: Effort,
) -> Found:
    """Search once for each distinct person."""
    first, inverse = distinct_rows(people)
    distinct = people[first]
    budget = effort.rows_for(len(distinct), len(space.movable))
    meter = Meter(scorer, budget)
    rng = np.random.default_rng([effort.seed, 0])
    known = survey(space, meter, training, distinct, min(_SURVEY_ROWS, budget // 20), rng)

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
    return Found(Recourse(points, found, proven).take(inverse), points[:0], spent, known.edge)


def in_parallel(
    task: str, run: Callable[..., T], jobs: Sequence[Any], people: Sequence[int], effort: Effort
) -> list[T]:
    """`run(*job, heartbeat)` for each job through joblib, in order, behind a progress bar."""
    n_jobs = effective_n_jobs(effort.n_jobs) if len(jobs) > 1 else 1
    results = []
    with progress_bar(task, int(sum(people)), "people", effort.progress) as bar:
        heartbeat = partial(bar.update, 0) if n_jobs == 1 else None
        calls = (delayed(run)(*job, heartbeat) for job in jobs)
        for at, result in enumerate(Parallel(n_jobs=n_jobs, return_as="generator")(calls)):
            results.append(result)
            bar.update(int(people[at]))
    return results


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
