"""Count model rows against a budget, so that results never depend on the clock."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray
from cf_fairness_plugin._core.recourse import AT_ZERO, Edge, Scorer

UNSCORED = -1e200


@dataclass
class Meter:
    """A scorer that stops at its budget. Rows beyond it, or on the edge, count as rejected."""

    scorer: Scorer
    budget: float = np.inf
    edge: Edge = AT_ZERO
    heartbeat: Callable[[], object] | None = None
    spent: int = 0
    ran_out: bool = False

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def accepts(self, points: FloatArray) -> BoolArray:
        accepted = np.zeros(len(points), dtype=bool)
        paid = self._pay(len(points))
        accepted[paid] = self.scorer.accepts(points[paid])
        if self.edge.clearance:
            margin = self.margin(points[accepted])
            accepted[accepted] = (margin >= 0) | (
                (margin < -2 * self.edge.clearance) & (margin > UNSCORED)
            )
        return accepted

    def margin(self, points: FloatArray) -> FloatArray:
        margin = np.full(len(points), UNSCORED)
        paid = self._pay(len(points))
        margin[paid] = self.scorer.margin(points[paid]) - self.edge.offset - self.edge.clearance
        return margin

    def _pay(self, rows: int) -> slice | IntArray:
        if self.heartbeat is not None:
            self.heartbeat()
        afforded = int(min(rows, self.left))
        self.spent += afforded
        self.ran_out |= afforded < rows
        # Rows come sorted by person, so keeping the first ones would favour one group.
        return slice(None) if afforded == rows else np.arange(afforded) * rows // max(afforded, 1)
