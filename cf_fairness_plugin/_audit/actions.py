"""Turn a selection's subgroups and actions into the tables that record them, and back."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

from cf_fairness_plugin._audit.population import Population
from cf_fairness_plugin._audit.record import Record
from cf_fairness_plugin._audit.subgroups import actions
from cf_fairness_plugin._core.arrays import IntArray, distinct_rows
from cf_fairness_plugin._search.recourse import Recourse
from cf_fairness_plugin._selection.actions.action import AT_LEAST, AT_MOST, EQUAL, Action, Change
from cf_fairness_plugin._selection.task import Selection
from cf_fairness_plugin._solve import Searched
from cf_fairness_plugin._table.fields import Number

_RELATIONS = {AT_LEAST: actions.AT_LEAST, AT_MOST: actions.AT_MOST, EQUAL: actions.EQUAL}


def subgroup_numbers(recourse: Recourse, selection: Selection | None, back: IntArray) -> IntArray:
    """Each person's subgroup (equation 10), numbered from 1 by falling size, or 0 for none."""
    if selection is not None and selection.shared is not None:
        return selection.shared.taken[back] + 1
    label = distinct_rows(recourse.points[recourse.found])[1]
    number = np.argsort(np.argsort(-np.bincount(label), kind="stable")) + 1
    subgroup = np.zeros(len(recourse.found), dtype=np.intp)
    subgroup[recourse.found] = number[label]
    return subgroup


def action_tables(
    population: Population, searched: Searched, selection: Selection
) -> dict[str, pd.DataFrame]:
    """The record's `actions` and `action_effects`, which are empty for shared points."""
    if (shared := selection.shared) is None:
        return actions.no_actions()
    groups, changes, effects = population.groups.take(population.affected), [], []
    for at, action in enumerate(shared.actions):
        for j, side, code in action:
            field = population.codec.fields[j]
            value = code if isinstance(field, Number) else str(field.labels[int(code)])
            changes.append((at + 1, field.name, _RELATIONS[side], value, code))
    # Counts are of people, and shares and means are weighted.
    taken, sizes = shared.taken[searched.back], groups.sizes
    members = np.zeros((len(shared.actions) + 1, len(sizes)))
    np.add.at(members, (taken[:, None], groups.member), groups.unweighted.cells)
    for at, burden in enumerate(shared.burdens):
        count = share = mean = np.full(len(sizes), np.nan)
        if burden is not None:
            works = np.isfinite(burden := burden[searched.back])
            count, share = groups.take(works).sizes, groups.mean(1.0 * works)
            mean = groups.mean(np.where(works, burden, np.nan))
        figures = zip(groups.keys, sizes, count, share, mean, members[at], strict=True)
        effects += [(at + 1, *key, *rest) for key, *rest in figures]
    return actions.tables(changes, effects, expected=bool(groups.probable))


def recorded_actions(record: Record) -> list[Action]:
    """The actions, in the order of the subgroups."""
    sides, found = {word: side for side, word in _RELATIONS.items()}, defaultdict(list)
    for (subgroup, name), relation, code in record.actions[["relation", "code"]].itertuples():
        found[subgroup].append(Change(record.before.columns.get_loc(name), sides[relation], code))
    return [tuple(changes) for changes in found.values()]
