"""What every search is given."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.recourse import Found, Scorer

_SMALL_AUDIT_ROWS, _LARGE_AUDIT_ROWS = 2_400_000, 40_000_000
_LEAST_ROWS_A_PERSON = 1_500, 4_000
"""In the largest audits, and in all others."""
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

    def rows_for(self, people: int, features: int = 1) -> int:
        """The budget for this many distinct people, who may change this many features."""
        return default_budget(people, features) if self.budget is None else self.budget

    def after(self, spent: int) -> Effort:
        """What is left of a budget that the user gave."""
        return self if self.budget is None else replace(self, budget=max(self.budget - spent, 0))


def default_budget(people: int, features: int) -> int:
    """Model rows for this many distinct people. Small audits and wide tables get more for each."""
    least = np.clip(_LARGE_AUDIT_ROWS / people, *_LEAST_ROWS_A_PERSON)
    least *= np.sqrt(max(features / _NARROW_TABLE, 1))
    return people * int(np.clip(_SMALL_AUDIT_ROWS / people, least, _MOST_ROWS_A_PERSON))


@dataclass(frozen=True)
class Request:
    """People who need an accepted point, and all that a search may draw on."""

    space: FeatureSpace
    scorer: Scorer
    people: FloatArray
    training: FloatArray
    """Empty where `Data` holds only metadata."""
    effort: Effort
    groups: Groups | None = None
    positive: IntArray | None = None
    """The training rows whose label is the desired outcome."""


class Searcher(Protocol):
    """A way to find each person's cheapest point. `methods.SEARCHERS` lists them all."""

    def __call__(self, request: Request) -> Found: ...
