"""Count model rows against a budget, so that results never depend on the clock."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, merge_equal
from cf_fairness_plugin._search.recourse import AT_ZERO, Edge, Scorer

UNSCORED = -1e200


@dataclass
class Meter:
    """A scorer that stops at its budget, and asks about equal rows once.

    Rows beyond the budget, or on the edge, count as rejected.
    """

    scorer: Scorer
    budget: float = np.inf
    edge: Edge = AT_ZERO
    heartbeat: Callable[[float], object] | None = None
    spent: int = 0
    ran_out: bool = False

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def accepts(self, points: FloatArray) -> BoolArray:
        first, inverse = merge_equal(points)
        accepted, paid = np.zeros(len(first), dtype=bool), self._pay(len(first))
        accepted[paid] = self.scorer.accepts(points[first[paid]])
        if self.edge.clearance:
            margin = self.margin(points[first[accepted]])
            accepted[accepted] = (margin >= 0) | (
                (margin < -2 * self.edge.clearance) & (margin > UNSCORED)
            )
        return accepted[inverse]

    def margin(self, points: FloatArray) -> FloatArray:
        first, inverse = merge_equal(points)
        margin, paid = np.full(len(first), UNSCORED), self._pay(len(first))
        measured = self.scorer.margin(points[first[paid]])
        margin[paid] = measured - self.edge.offset - self.edge.clearance
        return margin[inverse]

    def _pay(self, rows: int) -> slice | IntArray:
        if self.heartbeat is not None:
            self.heartbeat(self.spent / max(self.budget, 1))
        afforded = int(min(rows, self.left))
        self.spent += afforded
        self.ran_out |= afforded < rows
        # Rows come sorted by person, so keeping the first ones would favour one group.
        return slice(None) if afforded == rows else np.arange(afforded) * rows // max(afforded, 1)
