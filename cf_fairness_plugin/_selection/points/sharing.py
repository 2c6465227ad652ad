"""Choose shared points to minimise burden with sharing (Z1, equation 9), by column generation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cf_fairness_plugin._core.arrays import (
    FloatArray,
    IntArray,
    distinct_rows,
    slices,
    unique_rows,
)
from cf_fairness_plugin._rules.space import FeatureSpace
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.parallel import in_parallel
from cf_fairness_plugin._search.recourse import Boundary, Scorer
from cf_fairness_plugin._selection.facility import ascend
from cf_fairness_plugin._selection.master import Demand, RestrictedMaster
from cf_fairness_plugin._selection.partition import Part, partition
from cf_fairness_plugin._selection.points.idle import without_idle_changes
from cf_fairness_plugin._selection.points.proposals import Proposer, points_taken
from cf_fairness_plugin._selection.points.steps import (
    add,
    allowed_pairs,
    close,
    holding_checks,
    recall,
    settle,
    start,
)
from cf_fairness_plugin._selection.task import Selection, Task, burden_and_sharing, floor_of

_PEOPLE_A_BATCH = 1_280
"""Whole blocks are solved together, up to this many people, so that they share model calls."""
_WIDE_TABLE = 100
"""With more features than this, the default budget shrinks in proportion, to bound its cells."""
_CHECKING_SHARE = 0.75
"""With overshoot, this share of the budget is kept for checking whether pairs hold."""

_FEWEST_ROUNDS = 6
_MOST_ROUNDS = 30
_ROUNDS_FACTOR = 25
"""The rounds are this many times the people in a typical block, over the features."""
_PEOPLE_TIMES_ROUNDS = 28_000
"""A large audit gets fewer rounds, to keep within this, but may have `_LARGE_AUDIT_ROUNDS`."""
_LARGE_AUDIT_ROUNDS = 14
_PATIENCE = 6
"""The rounds end after this many in a row without a worthwhile gain, or two thirds of all."""
_WORTHWHILE_GAIN = 1e-4
"""A share of Z1."""
_RESERVE_CELLS = 1_000_000
"""Points that leave play are kept in reserve, while it has fewer cells than this."""

# A block that is too large is solved in parts, which are then joined.
_CHOICES_ACROSS_PARTS = 12
"""Each person may then choose among this many of the parts' points."""
_REVISIONS = 4
"""Failed checks may change the choice of a part, or of the joined block, this many times."""
_ASCENT_STEPS = 60
"""The bound of the joined block comes from this many steps of its duals."""


class _Outcome(NamedTuple):
    """What was chosen for some people."""

    points: FloatArray
    bound: float
    model_rows: int
    ran_out: bool
    """Whether the budget left pairs unchecked. They count as failing, so `bound` may be wrong."""


def select_shared(task: Task, alpha: float, emphasis: FloatArray | float = 1.0) -> Selection:
    """The points with the lowest Z1.

    `emphasis` multiplies each person's burden during the search. The bound then means nothing.
    """
    served, points = task.least.found, task.least.points.copy()
    if alpha == 1 or not served.any():
        value = burden_and_sharing(task, points, alpha)
        return Selection(points, value, value)
    demand, inverse = Demand.of(task, alpha, emphasis=emphasis)
    count = len(demand.people)
    budget = float(task.effort.rows_for(count))
    if task.effort.budget is None:
        budget *= min(1, _WIDE_TABLE / len(task.space.features))
    rounds = int(np.clip(_PEOPLE_TIMES_ROUNDS / count, _LARGE_AUDIT_ROUNDS, _MOST_ROUNDS))
    model = task.space, task.scorer, task.boundary
    search = _Search(*model, task.proposes, task.solver, budget / count, rounds)
    parts = partition(task.space, demand.people, task.pool, _PEOPLE_A_BATCH)
    jobs = [
        (demand.take(part.people), task.pool[part.points], part, [task.effort.seed, 2, number])
        for number, part in enumerate(parts)
    ]
    sizes = [len(part.people) for part in parts]
    outcomes = in_parallel("Selecting", search.run, jobs, sizes, task.effort)

    chosen, bound = demand.own.copy(), demand.base
    split: dict[int, list[IntArray]] = {}
    for part, outcome in zip(parts, outcomes, strict=True):
        chosen[part.people] = outcome.points
        if part.block is None:
            bound += outcome.bound
        else:
            split.setdefault(part.block, []).append(part.people)
    for who in map(np.concatenate, split.values()):
        left = task.effort.after(sum(outcome.model_rows for outcome in outcomes)).rows_for(count)
        outcomes.append(search.rejoin(demand.take(who), chosen[who], left))
        chosen[who], bound = outcomes[-1].points, bound + outcomes[-1].bound

    rows = sum(outcome.model_rows for outcome in outcomes)
    if task.proposes:
        gate = task.gate(task.effort.after(rows).rows_for(count))
        chosen = without_idle_changes(gate, demand, chosen)
        rows += gate.meter.spent
    points[served] = chosen[inverse]
    ran_out = any(outcome.ran_out for outcome in outcomes)
    return Selection(
        points,
        burden_and_sharing(task, points, alpha),
        floor_of(task, alpha) if ran_out else bound * demand.unit,
        rows,
    )


@dataclass(frozen=True)
class _Search:
    """All that the search of one part needs beside its people. Workers get a copy."""

    space: FeatureSpace
    scorer: Scorer | None
    boundary: Boundary
    proposes: bool
    solver: Any
    rows_a_person: float
    most_rounds: int

    def run(
        self,
        demand: Demand,
        pool: FloatArray,
        part: Part,
        seed: list[int],
        heartbeat: Callable[[float], object] | None,
    ) -> _Outcome:
        """Propose and choose points for the people of one part, round after round."""
        space, budget = self.space, int(self.rows_a_person * len(demand.people))
        checking = int(budget * _CHECKING_SHARE) if space.overshoot else 0
        gate = self._gate(budget - checking)
        checker = self._gate(checking) if space.overshoot else None
        burdens = partial(allowed_pairs, space, demand.people)
        master = RestrictedMaster(
            demand, unique_rows(demand.own), burdens, holding_checks(checker, demand, demand.own)
        )
        reserve = unique_rows(np.vstack([demand.own, pool]))
        block_sizes = np.bincount(space.blocks(demand.people))
        proposer = None
        if gate is not None and self.proposes and block_sizes.max() > 1 and space.movable:
            proposer = Proposer(gate, demand, np.random.default_rng(seed))

        start(master, proposer, gate)
        chance, _ = settle(master)

        rounds, idle, stalled = self._rounds(block_sizes, proposer is not None), 0, False
        patience = 1 if proposer is None else min(_PATIENCE, 2 * rounds // 3)
        for done in range(rounds):
            before = master.value
            if proposer is not None:
                add(master, proposer.for_round(master, chance, idle), gate)
            if proposer is None or len(pool):
                recall(master, reserve)
            chance, retired = settle(master)
            if checker is None:
                # With checks, a point that came back would have lost what is known of its pairs.
                room = max(_RESERVE_CELLS // reserve.shape[1] - len(reserve), 0)
                reserve = np.vstack([reserve, retired[:room]])
            gain = before - master.value
            idle = 0 if gain > _WORTHWHILE_GAIN * (master.value + demand.base) else idle + 1
            stalled |= idle > 0
            ran_out = checker is not None and checker.meter.ran_out
            if ran_out or idle == patience:
                break
            if heartbeat is not None:
                heartbeat((done + 1) / (rounds + 1))

        # While rounds still gain much, the last digits of each point are not worth the rows.
        if proposer is not None and stalled:
            add(master, proposer.polished(master), gate)
        if part.block is not None:
            # The parts of a block are revised when they are joined, so they need no proof.
            master.choose(master.opened, _REVISIONS)
            return _outcome(master, -np.inf, gate, checker)
        bound = close(master, reserve, self.solver)
        return _outcome(master, bound, gate, checker)

    def rejoin(self, demand: Demand, chosen: FloatArray, budget: float) -> _Outcome:
        """Let the people of a split block use each other's points, and close those not needed.

        The bound holds among the points that the block's parts chose.
        """
        first, current = distinct_rows(chosen)
        points, count = chosen[first], min(_CHOICES_ACROSS_PARTS, len(first))
        nearest, burden = np.zeros((len(chosen), count), np.intp), np.zeros((len(chosen), count))
        for piece in slices(len(chosen), len(points)):
            matrix = self.space.burden_matrix(demand.people[piece], points)
            rank = np.where(np.arange(len(points)) == current[piece, None], -1, matrix)
            nearest[piece] = np.argpartition(rank, count - 1, axis=1)[:, :count]
            burden[piece] = np.take_along_axis(matrix, nearest[piece], axis=1)
        everyone, checker = np.arange(len(chosen)), self._gate(budget)
        listed = everyone.repeat(count), nearest.ravel(), burden.ravel()
        master = RestrictedMaster(
            demand, points, lambda _: listed, holding_checks(checker, demand, chosen)
        )
        master.screen(True)
        master.confirm(master.pairs.candidate == current[master.pairs.person])
        master.opened[:] = True
        master.choose(master.opened, _REVISIONS)

        pairs = master.pairs
        duals, _ = ascend(pairs, pairs.shares(master.opened), master.value, _ASCENT_STEPS)
        if count < len(points):
            # A dual above the dearest of the nearest points would need pairs that were not listed.
            duals = np.minimum(duals, demand.cost(everyone, np.sort(burden)[:, max(count - 2, 0)]))
        return _outcome(master, pairs.bound(duals), None, checker)

    def _rounds(self, block_sizes: IntArray, proposes: bool) -> int:
        """Larger blocks can be grouped in more ways, and more features make a round dearer."""
        if not proposes:
            return self.most_rounds
        typical = block_sizes @ block_sizes / block_sizes.sum()
        rounds = int(_ROUNDS_FACTOR * typical / len(self.space.movable))
        return max(min(rounds, self.most_rounds), _FEWEST_ROUNDS)

    def _gate(self, budget: float) -> Gate | None:
        if self.scorer is None:
            return None
        return Gate(self.space, Meter(self.scorer, budget, self.boundary))


def _outcome(
    master: RestrictedMaster, bound: float, gate: Gate | None, checker: Gate | None
) -> _Outcome:
    rows = sum(one.meter.spent for one in (gate, checker) if one is not None)
    return _Outcome(
        points_taken(master), bound, rows, checker is not None and checker.meter.ran_out
    )
