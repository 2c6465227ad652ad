"""What a selection is given, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, ratio
from cf_fairness_plugin._core.groups import Groups
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.effort import Effort
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.holding import LowerBounds
from cf_fairness_plugin._search.recourse import AT_ZERO, Boundary, Recourse, Scorer
from cf_fairness_plugin._selection.actions.action import SharedActions

OPTIMAL_WITHIN = 1e-4
TRACE = 1e-9
"""Stands in for a weight of zero on burden, so that burden still breaks ties."""


@dataclass(frozen=True)
class Task:
    """The affected people, their least-burden recourse, and what may be chosen instead."""

    space: FeatureSpace
    people: FloatArray
    least: Recourse
    pool: FloatArray
    """More accepted points than those in `least`."""
    groups: Groups
    positives: FloatArray
    """AWB's denominator for each group, which is the weight of its actual positives."""
    scorer: Scorer | None = None
    """Without a scorer, selection keeps to the points given, and cannot check that they hold."""
    boundary: Boundary = AT_ZERO
    effort: Effort = Effort()  # noqa: RUF009 (frozen)
    solver: Any = None
    closed: bool = False
    """Whether selection keeps to the points given, and proposes none of its own."""

    @property
    def proposes(self) -> bool:
        return self.scorer is not None and not self.closed

    def gate(self, budget: float) -> Gate:
        """A gate that may show the model this many rows."""
        assert self.scorer is not None
        return Gate(self.space, Meter(self.scorer, budget, self.boundary), self.lower_bounds)

    @cached_property
    def lower_bounds(self) -> LowerBounds | None:
        return LowerBounds.of(self.people, self.least.lower_bound) if len(self.people) else None

    @property
    def weight(self) -> FloatArray:
        """Each person's factor in the total AWB (equation 3)."""
        weight: FloatArray = self.groups.matrix @ np.nan_to_num(ratio(np.ones(1), self.positives))
        return weight

    @property
    def sample_weight(self) -> FloatArray:
        """How much each person counts, whatever their groups."""
        return np.ones(len(self.people)) if self.groups.weight is None else self.groups.weight

    @property
    def solver_weight(self) -> FloatArray:
        """`weight`, with a trace for those who have none, so that they too get cheap advice."""
        weight = self.weight
        return np.maximum(weight, TRACE * (weight.max(initial=0) or 1))


@dataclass(frozen=True)
class Selection:
    """A point for each person, and how near the best choice among the candidates it is."""

    points: FloatArray
    value: float
    """The objective over those with recourse: Z1, or Z3 for effectiveness."""
    bound: float
    model_rows: int = 0
    shared: SharedActions | None = None
    """This is set where people share actions in place of points."""

    @property
    def gap(self) -> float:
        return max(0.0, (self.value - self.bound) / abs(self.value)) if self.value else 0.0

    @property
    def status(self) -> str:
        return "optimal" if self.gap <= OPTIMAL_WITHIN else "feasible"


def floor_of(task: Task, alpha: float) -> float:
    """A lower bound for any points: Z1 at the least burden, with one point for each block.

    It is the only bound left when a budget runs out, since an untried pair counts as failing.
    """
    served = task.least.found
    burden = (task.weight * task.space.burden(task.people, task.least.points))[served].sum()
    blocks = task.space.blocks(task.people[served]).max() + 1
    return float(alpha * burden + (1 - alpha) * blocks / len(served))


def burden_and_sharing(task: Task, points: FloatArray, alpha: float) -> float:
    """Z1 (equation 9), over those with recourse."""
    served = task.least.found
    burden = (task.weight * task.space.burden(task.people, points))[served].sum()
    distinct = len(np.unique(points[served], axis=0))
    return float(alpha * burden + (1 - alpha) * distinct / len(served))
