"""The dearer points that parity may give each person, from slightly dearer to the dearest."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray, distinct_rows, slices
from cf_fairness_plugin._search.gate import Gate
from cf_fairness_plugin._search.holding import probe_rows
from cf_fairness_plugin._search.regions import Regions
from cf_fairness_plugin._search.seeds import random_points
from cf_fairness_plugin._selection.partition import partition
from cf_fairness_plugin._selection.task import Task

MOST_SOLVER_PAIRS = 3_000
"""With at most this many pairs, the solver gets the whole problem."""

_MOST_UNTHINNED_PAIRS = 8 * MOST_SOLVER_PAIRS
"""Up to this many pairs are all kept, since most of them break a rule."""
_CANDIDATES_A_PERSON = 20
"""In a larger problem, each person keeps this many points, out of `_POINTS_A_PART`."""
_POINTS_A_PART = 3_000

_DRAWN = 6_000
"""This many dearer points are drawn in all, within the limits for each that they start from."""
_FEWEST_DRAWN_A_POINT = 6
_MOST_DRAWN_A_POINT = 60
_OCTAVES = -3, 6
"""Their distances lie between these powers of two, times the burden that each person must add."""
_ANYWHERE = 0.15
"""This share of them is drawn from everything that can be reached."""


@dataclass(frozen=True)
class Candidates:
    """Feasible (person, point) pairs, sorted by person and then by burden."""

    points: FloatArray
    person: IntArray
    point: IntArray
    burden: FloatArray
    is_base: BoolArray
    """Marks the one pair of each person that the selection without parity uses."""

    def that_count(self, cap: float, has_weight: BoolArray) -> Candidates:
        """Without the pairs that cannot raise a level: above `cap`, or of people with no weight.

        Each base pair stays, with a burden of at most `cap`.
        """
        kept = ((self.burden <= cap) & has_weight[self.person]) | self.is_base
        burden = np.minimum(self.burden[kept], cap)
        return Candidates(
            self.points, self.person[kept], self.point[kept], burden, self.is_base[kept]
        )


def dearer_points(
    task: Task, base: FloatArray, gate: Gate, reach: float, rng: np.random.Generator
) -> FloatArray:
    """Accepted points near those in `base`, from far less than `reach` away to far more.

    Each is drawn within the limits of everyone who shares the point that it comes from.
    """
    people = task.people[task.least.found]
    first, label = distinct_rows(base)
    order = np.argsort(label, kind="stable")
    cluster = Regions.together(task.space, people[order], np.ones(len(order)), np.bincount(label))
    origin = base[first]
    around = cluster.around(origin)
    if task.space.overshoot:
        # A change against the trend seldom holds, so the way to a dearer point is further along.
        trend = gate.trend(origin)
        low = np.where(trend > 0, np.maximum(around.low, origin), around.low)
        around = replace(
            around, low=low, high=np.where(trend < 0, np.minimum(around.high, origin), around.high)
        )
    each = int(np.clip(_DRAWN / len(first), _FEWEST_DRAWN_A_POINT, _MOST_DRAWN_A_POINT))
    found = []
    for batch in slices(len(first), each * people.shape[1]):
        owner = np.repeat(np.arange(len(first))[batch], each)
        radius = reach * 2 ** rng.uniform(*_OCTAVES, len(owner))
        radius[rng.random(len(owner)) < _ANYWHERE] = np.inf
        points = random_points(around, owner, radius, rng)
        points = probe_rows(task.space, origin[owner], cluster.few_enough(owner, points, rng))
        found.append(points[gate.meter.accepts(points)])
    return np.vstack(found)


def candidates_of(
    task: Task,
    base: FloatArray,
    extra: FloatArray,
    shared: bool,
    gate: Gate | None,
    rng: np.random.Generator,
) -> Candidates:
    """Pair those with recourse with the points of `base`, the pool and `extra`.

    With a `gate`, a pair must hold. A large problem keeps only a spread of pairs for each person.
    """
    space, served = task.space, task.least.found
    people = task.people[served]
    everything = np.vstack([base, task.least.points[served], task.pool, extra])
    first, inverse = distinct_rows(everything)
    points, current, own = everything[first], *np.split(inverse[: 2 * len(base)], 2)

    pieces = []
    parts = partition(space, people, points)
    keeps_all = sum(len(part.people) * len(part.points) for part in parts) <= _MOST_UNTHINNED_PAIRS
    for part in parts:
        who, offered = part.people, part.points
        if shared and not keeps_all:
            # People's own points would each need an opening.
            offered = np.setdiff1d(offered, own)
        if len(offered) > _POINTS_A_PART:
            offered = rng.choice(offered, _POINTS_A_PART, replace=False)
        offered = np.union1d(offered, current[who])
        burden = space.burden_matrix(people[who], points[offered])
        is_base = offered == current[who, None]
        kept = np.isfinite(burden)
        if not keeps_all:
            in_use = np.isin(offered, current) & shared
            kept = _thinned(burden, is_base) | _thinned(np.where(in_use, burden, np.inf), is_base)
            if gate is not None:
                further = _further_along(gate.trend(base), base[who], points[offered])
                kept |= _thinned(np.where(further, burden, np.inf), is_base)
        if gate is not None:
            row, column = np.nonzero(kept & ~is_base)
            kept[row, column] = gate.holds_for_pairs(people, points, who[row], offered[column])
        row, column = np.nonzero(kept | is_base)
        pieces.append((who[row], offered[column], burden[row, column], is_base[row, column]))
    person, point, burden, is_base = (np.concatenate(piece) for piece in zip(*pieces, strict=True))
    order = np.lexsort((burden, person))
    return Candidates(points, person[order], point[order], burden[order], is_base[order])


def _further_along(trend: FloatArray, base: FloatArray, points: FloatArray) -> BoolArray:
    """Whether each point departs from each base only in the helpful directions."""
    further = np.ones((len(base), len(points)), dtype=bool)
    for j in np.flatnonzero(trend):
        further &= trend[j] * points[:, j] >= trend[j] * base[:, j, None]
    return further


def _thinned(burden: FloatArray, is_base: BoolArray) -> BoolArray:
    """Mark some of each row's burdens above its base: the lowest few, the highest, some between."""
    kept = np.zeros(burden.shape, dtype=bool)
    used = np.flatnonzero(np.isfinite(burden).any(axis=0))
    if not len(used):
        return kept
    dearer = np.where(burden > burden[is_base][:, None], burden, np.inf)[:, used]
    order = np.argsort(dearer, axis=1, kind="stable")
    rising = np.take_along_axis(dearer, order, axis=1)
    is_new = np.isfinite(rising)
    is_new[:, 1:] &= rising[:, 1:] > rising[:, :-1] * (1 + 1e-9)
    row, column = np.nonzero(is_new)
    count = is_new.sum(axis=1)
    ranks = np.rint(count[:, None] ** np.linspace(0, 1, _CANDIDATES_A_PERSON)).astype(np.intp) - 1
    picked = ((np.cumsum(count) - count)[:, None] + ranks)[count > 0].ravel()
    kept[row[picked], used[order[row[picked], column[picked]]]] = True
    return kept
