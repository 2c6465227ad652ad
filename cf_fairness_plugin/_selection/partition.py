"""Cut people into cells of bounded size, so that no people-by-points matrix is ever large."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, members_of
from cf_fairness_plugin._core.space import FeatureSpace

LARGEST_CELL = 640
_SMALL_BLOCKS_TOGETHER = 96


@dataclass(frozen=True)
class Cell:
    """Whole blocks, or else a compact part of one block that is too large."""

    people: IntArray
    pool: IntArray
    """The points of the pool that lie in these people's blocks."""
    part_of: int | None = None
    """The block, where the cell holds only part of it."""


def cells_of(space: FeatureSpace, people: FloatArray, pool: FloatArray) -> list[Cell]:
    """Cells that hold every person once."""
    cells: list[Cell] = []
    waiting: list[IntArray] = []

    def flush() -> None:
        rows = np.concatenate(waiting)
        cells.append(Cell(rows[rows < len(people)], rows[rows >= len(people)] - len(people)))
        waiting.clear()

    gathered = 0
    for block, rows in enumerate(members_of(space.blocks(np.vstack([people, pool])))):
        own = rows[rows < len(people)]
        if len(own) > LARGEST_CELL:
            points = rows[len(own) :] - len(people)
            cells += [Cell(part, points, block) for part in _halved(space, people, own)]
        elif len(own):
            if waiting and gathered + len(own) > _SMALL_BLOCKS_TOGETHER:
                flush()
                gathered = 0
            waiting.append(rows)
            gathered += len(own)
    if waiting:
        flush()
    return cells


def _halved(space: FeatureSpace, people: FloatArray, who: IntArray) -> list[IntArray]:
    """Split on the feature that costs most to bridge, until the parts are small enough."""
    parts = -(-len(who) // LARGEST_CELL)
    if parts == 1:
        return [np.sort(who)]
    rows = people[who]
    centre = np.quantile(rows, 0.5, axis=0, method="lower")
    widest = int(space.feature_burden(rows, centre).mean(axis=0).argmax())
    order = np.argsort(rows[:, widest], kind="stable")
    cut = len(who) * (parts // 2) // parts
    # Equal values stay together where that leaves the sides near enough in size.
    steps = np.flatnonzero(np.diff(rows[order, widest])) + 1
    if len(steps) and abs((nearest := steps[np.abs(steps - cut).argmin()]) - cut) < len(who) // 4:
        cut = int(nearest)
    return _halved(space, people, who[order[:cut]]) + _halved(space, people, who[order[cut:]])
