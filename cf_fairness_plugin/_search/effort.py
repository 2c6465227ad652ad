"""How much a search may spend, and the user's options that say so."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import check_whole

_SMALL_AUDIT_ROWS, _LARGE_AUDIT_ROWS = 2_400_000, 40_000_000
_LEAST_ROWS_A_PERSON = 1_500, 4_000
"""The fewest rows for each person in the largest audits, and in all others."""
_MOST_ROWS_A_PERSON = 60_000
_NARROW_TABLE = 10
"""With more features than this, the least rows grow with the square root of their number."""


@dataclass(frozen=True)
class Effort:
    """How much a search may spend, and how it runs."""

    budget: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    progress: bool = False
    rows_a_person: int | None = None
    """If set, it replaces the `budget`, and a search stops sooner when more rows gain little."""
    explores: bool = True
    """Whether the batched search walks and probes for people who have a point already."""

    @property
    def spends_all(self) -> bool:
        """Whether a search goes on for as long as it has rows and anyone is unproven."""
        return self.budget is not None and self.rows_a_person is None

    def rows_for(self, people: int, features: int = 1) -> int:
        """The budget for this many distinct people, who may change this many features."""
        if self.rows_a_person is not None:
            return people * self.rows_a_person
        if self.budget is not None:
            return self.budget
        return people * _default_rows_a_person(people, features)

    def after(self, spent: int) -> Effort:
        """What is left of a budget that the user gave."""
        return self if self.budget is None else replace(self, budget=max(self.budget - spent, 0))


def _default_rows_a_person(people: int, features: int) -> int:
    """Small audits and wide tables get more model rows for each distinct person."""
    least = np.clip(_LARGE_AUDIT_ROWS / people, *_LEAST_ROWS_A_PERSON)
    least *= np.sqrt(max(features / _NARROW_TABLE, 1))
    return int(np.clip(_SMALL_AUDIT_ROWS / people, least, _MOST_ROWS_A_PERSON))


def checked_seed(argument: str, seed: Any) -> int:
    """The seed. None stands for 0, so that every call can be repeated."""
    if seed is not None:
        check_whole(argument, seed, 0)
    return int(seed or 0)


def checked_effort(budget: Any, random_state: Any, n_jobs: Any, progress: Any) -> Effort:
    """The user's options for a search."""
    if budget is not None:
        budget = int(budget) if isinstance(budget, float) and budget.is_integer() else budget
        check_whole("budget", budget, 1, 10**12)
        budget = int(budget)
    if n_jobs is not None:
        check_whole("n_jobs", n_jobs, -1_000, 10_000)
        if n_jobs == 0:
            raise InputError("n_jobs=0 cannot be used. Give a number of workers, or -1 for all.")
        n_jobs = int(n_jobs)
    return Effort(budget, checked_seed("random_state", random_state), n_jobs, bool(progress))
