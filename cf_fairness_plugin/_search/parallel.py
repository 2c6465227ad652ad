"""Run jobs through joblib, behind a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs

from cf_fairness_plugin._search.progress import progress_bar
from cf_fairness_plugin._search.request import Effort

T = TypeVar("T")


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
