"""Cut people into parts of bounded size, so that no people-by-points matrix is ever large."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, members_of
from cf_fairness_plugin._rules.similarity import spread
from cf_fairness_plugin._rules.space import FeatureSpace

LARGEST_PART = 640
_SMALL_BLOCKS_TOGETHER = 96


@dataclass(frozen=True)
class Part:
    """Whole blocks, or else a compact part of one block that is too large."""

    people: IntArray
    pool: IntArray
    """The points of the pool that lie in these people's blocks."""
    block: int | None = None
    """The block, where the part holds only part of it."""


def partition(space: FeatureSpace, people: FloatArray, pool: FloatArray) -> list[Part]:
    """Parts that hold every person once."""
    parts: list[Part] = []
    waiting: list[IntArray] = []

    def flush() -> None:
        rows = np.concatenate(waiting)
        parts.append(Part(rows[rows < len(people)], rows[rows >= len(people)] - len(people)))
        waiting.clear()

    gathered = 0
    for block, rows in enumerate(members_of(space.blocks(np.vstack([people, pool])))):
        own = rows[rows < len(people)]
        if len(own) > LARGEST_PART:
            points = rows[len(own) :] - len(people)
            parts += [Part(piece, points, block) for piece in _halved(space, people, own)]
        elif len(own):
            if waiting and gathered + len(own) > _SMALL_BLOCKS_TOGETHER:
                flush()
                gathered = 0
            waiting.append(rows)
            gathered += len(own)
    if waiting:
        flush()
    return parts


def _halved(space: FeatureSpace, people: FloatArray, who: IntArray) -> list[IntArray]:
    """Split on the feature in which people differ most, until the pieces are small enough."""
    pieces = -(-len(who) // LARGEST_PART)
    if pieces == 1:
        return [np.sort(who)]
    rows = people[who]
    widest = int(spread(space, rows).argmax())
    order = np.argsort(rows[:, widest], kind="stable")
    cut = len(who) * (pieces // 2) // pieces
    # Equal values stay together where that leaves the sides near enough in size.
    steps = np.flatnonzero(np.diff(rows[order, widest])) + 1
    if len(steps) and abs((nearest := steps[np.abs(steps - cut).argmin()]) - cut) < len(who) // 4:
        cut = int(nearest)
    return _halved(space, people, who[order[:cut]]) + _halved(space, people, who[order[cut:]])
