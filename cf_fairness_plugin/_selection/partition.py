"""Cut people into parts of bounded size, so that no matrix of people by points is ever large.

People and points can go together only within a block, in which all immutable values are equal.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cf_fairness_plugin._core.arrays import FloatArray, IntArray, members_of, slices
from cf_fairness_plugin._rules.similarity import spread
from cf_fairness_plugin._rules.space import FeatureSpace

LARGEST_PART = 1_280
# Small blocks share a matrix up to this many people. More would fill it with impossible pairs.
_PEOPLE_A_MATRIX = 96


@dataclass(frozen=True)
class Part:
    """Some whole blocks, or else similar people from one block that is too large."""

    people: IntArray
    points: IntArray
    """The points that lie in these people's blocks."""
    block: int | None = None
    """The block, where the part holds only some of its people."""


def partition(
    space: FeatureSpace, people: FloatArray, points: FloatArray, together: int = _PEOPLE_A_MATRIX
) -> list[Part]:
    """Parts that hold every person once. Small blocks go together, up to `together` people."""
    parts: list[Part] = []
    batches: list[list[IntArray]] = []
    room = 0
    for block, rows in enumerate(members_of(space.blocks(np.vstack([people, points])))):
        own = rows[rows < len(people)]
        if len(own) > LARGEST_PART:
            theirs = rows[len(own) :] - len(people)
            parts += [Part(piece, theirs, block) for piece in _halved(space, people, own)]
        elif len(own):
            if len(own) > room:
                batches.append([])
                room = together
            batches[-1].append(rows)
            room -= len(own)
    for rows in map(np.concatenate, batches):
        parts.append(Part(rows[rows < len(people)], rows[rows >= len(people)] - len(people)))
    return parts


def burden_matrices(
    space: FeatureSpace, people: FloatArray, points: FloatArray
) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    """Some people, all the points of their blocks, and the burdens between them, piece by piece."""
    for part in partition(space, people, points):
        for piece in slices(len(part.people) if len(part.points) else 0, len(part.points)):
            who = part.people[piece]
            yield who, part.points, space.burden_matrix(people[who], points[part.points])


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
