"""Match new people to the shared counterfactuals or actions that an audit found."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.actions import recorded_actions
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.subgroups.tables import first_members
from cf_fairness_plugin._core.arrays import FloatArray, IntArray, distinct_rows, slices
from cf_fairness_plugin._search.gate import Gate, Meter
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._selection.actions.action import Action, burdens, carried_out
from cf_fairness_plugin._selection.partition import burden_matrices
from cf_fairness_plugin._solve import Searched


def match(
    searched: Searched, recourse: Recourse, record: Record, rows: pd.DataFrame
) -> pd.DataFrame:
    """Each row's cheapest subgroup whose advice obeys their rules, is accepted and holds."""
    searched.verify(recourse)
    problem = searched.problem.read("rows", rows)
    scorer, everyone = searched.scorer.with_codec(problem.codec), problem.rows
    # A margin is asked of advice, and not of someone whom the model accepts as they are.
    accepted = scorer.is_favorable(problem.predicted)
    rejected = np.flatnonzero(~accepted)
    first, inverse = distinct_rows(everyone[rejected])
    people = everyone[rejected[first]]
    gate = Gate(
        problem.space, Meter(scorer, boundary=searched.task.boundary), searched.task.lower_bounds
    )
    if record.info.share == "actions":
        taken, cost = _to_actions(gate, people, recorded_actions(record, problem.codec))
    else:
        taken, cost = _to_points(gate, people, recourse.points[first_members(record)])

    subgroup, burden = np.zeros(len(rows), dtype=np.int64), np.full(len(rows), np.inf)
    subgroup[rejected], burden[rejected] = taken[inverse] + 1, cost[inverse]
    matched = np.isfinite(burden)
    columns = {
        "status": np.select([accepted, matched], ["accepted", "matched"], "unmatched"),
        "subgroup": pd.arrays.IntegerArray(subgroup, ~matched),
        "burden": np.where(matched, burden, np.nan),
    }
    return pd.DataFrame(columns, index=problem.table.index)


def _to_actions(
    gate: Gate, people: FloatArray, actions: list[Action]
) -> tuple[IntArray, FloatArray]:
    taken, cost = np.zeros(len(people), dtype=np.intp), np.full(len(people), np.inf)
    point_of = partial(carried_out, gate.space, actions)
    for part in slices(len(people), len(actions)):
        burden = burdens(gate.space, people[part], actions)
        taken[part], cost[part] = _cheapest(gate, people[part], burden, point_of)
    return taken, cost


def _to_points(gate: Gate, people: FloatArray, points: FloatArray) -> tuple[IntArray, FloatArray]:
    taken, cost = np.zeros(len(people), dtype=np.intp), np.full(len(people), np.inf)
    for who, offered, burden in burden_matrices(gate.space, people, points):
        at, cost[who] = _cheapest(gate, people[who], burden, partial(_rows, points[offered]))
        taken[who] = offered[at]
    return taken, cost


def _rows(points: FloatArray, people: FloatArray, at: IntArray) -> FloatArray:
    return points[at]


def _cheapest(
    gate: Gate,
    people: FloatArray,
    burden: FloatArray,
    point_of: Callable[[FloatArray, IntArray], FloatArray],
) -> tuple[IntArray, FloatArray]:
    """Each person's cheapest column that the gate admits, and its burden, or infinity for none.

    Most people take their first choice, so one is tried, then two more, then four.
    """
    taken, cost = np.zeros(len(people), dtype=np.intp), np.full(len(people), np.inf)
    waiting, start = np.arange(len(people)), 0
    while len(waiting) and start < burden.shape[1]:
        ranked = (
            np.argsort(burden[waiting], kind="stable") if start else burden.argmin(axis=1)[:, None]
        )
        choices = ranked[:, start : 2 * start + 1]
        row, place = np.nonzero(np.isfinite(burden[waiting[:, None], choices]))
        person, column, passed = waiting[row], choices[row, place], np.zeros(len(row), dtype=bool)
        for part in slices(len(row), people.shape[1]):
            own = people[person[part]]
            passed[part] = gate.admits(own, point_of(own, column[part]))
        served, first = np.unique(person[passed], return_index=True)
        taken[served] = column[passed][first]
        cost[served] = burden[served, taken[served]]
        waiting, start = np.setdiff1d(person, served), 2 * start + 1
    return taken, cost
